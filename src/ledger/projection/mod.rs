//! The projections: the state that the log folds to, as this process sees it.
//!
//! An item, such as a job's record, is looked for in three places. The first is a [`Projection`]'s own
//! changes. The second is the view that it began from, which is in memory and shared. The third is the index.
//! The [`Projector`] hands out projections, and has the latest view.
//!
//! Invariants:
//! - A view holds only whole, durable commits, and never changes while anyone has it.
//! - One projection at a time applies events. Nobody else sees them until it is published.
//! - A view has every item that changed after its `indexed`, and a bounded cache of older ones.
//! - The index reaches at least `indexed`, or is brought there when it is opened.
//! - An item from the index is durable, but may be ahead of the view's head. It knows its last position, so
//!   applying an event to it again does no harm.
//! - No lock that a reader of memory takes is held during I/O.
//! - A projector serves one generation of the log. After an erasure it is replaced, with all that it cached.

mod agenda;
mod apply;
mod compare;
mod forget;
mod history;
mod index_handle;
mod positions;
mod projector;
mod references;
mod usage;
mod view;

use std::sync::Arc;
use std::time::Duration;

use apply::Change;
pub(super) use compare::{Comparison, IndexCopy, index_differs_at};
pub(super) use forget::Forgetting;
pub(super) use index_handle::lost_events;
pub(super) use projector::{Projector, next_batch};
pub(crate) use references::Inheritance;
pub(super) use references::runs_named;
use view::{Compiled, View};

use super::index::{Block, Catalog, Index, Item, Key, List, ListPage, ListRow, Root, StreamRecord};
use super::log::{self, Mark, Place};
use super::store::{Store, is_overtaken};
use super::{HashMap, HashSet};
use crate::contract::{Actor, Capability, Content, Event, Id, Job, Pin, Policy, Token};
use crate::value::{Digest, Time};
use crate::{Code, Error, Result};

/// The projections for one query, or for one group of commits.
pub(super) struct Projection {
    pub projector: Arc<Projector>,
    pub root: Root,
    /// How long to wait for the index while another process has it. With `None`, only memory answers.
    pub index_timeout: Option<Duration>,
    pub scratch: Scratch,

    view: Arc<View>,
    /// What was changed here or read from the index, and is not in the view.
    changes: HashMap<Key, Change>,
    compiled: Compiled,
    /// What to add to the view's counts of these names.
    folded_bytes: u64,
    added_bytes: u64,
}

/// What one projection that applies events leaves for the next. It is lost with one that is not published.
#[derive(Default)]
pub(super) struct Scratch {
    /// The lines of commits that are applied but not yet appended. They end at the head.
    pub unwritten: Vec<u8>,
    /// Stored folders whose files were all found.
    pub whole_folders: HashSet<Digest>,
    /// For each job that has been asked about an idempotency key, the positions by their keys' hashes.
    keys: HashMap<Id, HashMap<u64, u64>>,
    /// The view's count of evictions when `keys` was last pruned.
    evictions: u64,
}

/// The cause of an error from a projection that needed the index, and could not wait until it was free.
#[derive(serde::Serialize)]
struct NeedsIndex;

impl Projection {
    pub fn head(&self) -> Mark {
        self.root.head
    }

    pub fn store(&self) -> &dyn Store {
        &*self.projector.store
    }

    /// A job's or a run's record.
    pub fn record(&mut self, key: &Key) -> Result<Option<Arc<StreamRecord>>> {
        match self.load(key, false)? {
            Some(Item::Record(record)) => Ok(Some(record)),
            _ => Ok(None),
        }
    }

    pub fn job_record(&mut self, job_id: &Id) -> Result<Arc<StreamRecord>> {
        self.record(&Key::Job(job_id.clone()))?.ok_or_else(|| job_id.unknown_job())
    }

    pub fn job(&mut self, job_id: &Id) -> Result<Job> {
        self.job_record(job_id)?.job().cloned().ok_or_else(|| job_id.unknown_job())
    }

    /// Where the event is that stored an artifact, declared a capability or used a key.
    pub fn place(&mut self, key: &Key) -> Result<Option<Place>> {
        match self.load(key, false)? {
            Some(Item::Place(place)) => Ok(Some(place)),
            _ => Ok(None),
        }
    }

    pub fn has_artifact(&mut self, sha256: &Digest) -> Result<bool> {
        Ok(self.place(&Key::Artifact(*sha256))?.is_some() || self.store().has_artifact(sha256)?)
    }

    /// The event that stored a small artifact.
    pub fn artifact_event(&mut self, sha256: &Digest) -> Result<Option<Event>> {
        let Some(place) = self.place(&Key::Artifact(*sha256))? else { return Ok(None) };
        self.event(&place).map(Some)
    }

    pub fn block(&mut self, number: u64) -> Result<Arc<Block>> {
        self.expected(&Key::Block(number), |item| match item {
            Item::Block(block) => Some(block),
            _ => None,
        })
    }

    pub fn list_page(&mut self, list: List, number: usize) -> Result<Arc<ListPage>> {
        self.expected(&Key::ListPage(list, number), |item| match item {
            Item::ListPage(page) => Some(page),
            _ => None,
        })
    }

    pub fn event(&self, place: &Place) -> Result<Event> {
        let lines = &*self.scratch.unwritten;
        let unwritten = (!lines.is_empty()).then_some((self.root.head.offset - lines.len() as u64, lines));
        log::read_line(self.store(), place, unwritten)
    }

    /// The position of the policy that new jobs get, or 0 for the default one.
    pub fn current_policy(&self) -> u64 {
        self.root.catalog.policies.last().map_or(0, |place| place.position)
    }

    pub fn policy(&mut self, position: u64, for_run: bool) -> Result<Arc<Policy>> {
        let key = (position, for_run);
        if let Some(policy) = self.view.compiled.policies.get(&key).or(self.compiled.policies.get(&key)) {
            return Ok(policy.clone());
        }
        let place = self.root.catalog.policies.iter().find(|place| place.position == position);
        let policy = match place.map(|place| self.event(place)).transpose()?.map(|event| event.content) {
            Some(Content::Policy { policy, .. }) => policy,
            _ if position == 0 => Arc::default(),
            _ => return Err(log::damaged(position, "a job names this as its policy, and it is none")),
        };
        let policy = if for_run { Arc::new(policy.for_runs()) } else { policy };
        self.compiled.policies.insert(key, policy.clone());
        Ok(policy)
    }

    /// The policy that governs a job: the one in force when it was created.
    pub fn policy_of(&mut self, job: &Job) -> Result<Arc<Policy>> {
        self.policy(job.policy, job.status.has_default_fields())
    }

    pub fn capability(&mut self, wanted: &Pin) -> Result<Option<Arc<Capability>>> {
        if let Some(capability) = self.view.compiled.capabilities.get(wanted) {
            return Ok(Some(capability.clone()));
        }
        if !self.compiled.capabilities.contains_key(wanted)
            && let Some(place) = self.place(&Key::Capability(wanted.digest))?
            && let Content::Capability { pin, capability, .. } = self.event(&place)?.content
        {
            self.compiled.add_capability(pin, capability);
        }
        Ok(self.compiled.capabilities.get(wanted).cloned())
    }

    /// The summary of a record that exists. It is not cached, so a long list does not flush memory.
    pub fn summary<T: serde::de::DeserializeOwned>(
        &mut self,
        list: List,
        row: &ListRow,
        summarise: fn(&StreamRecord) -> Option<T>,
    ) -> Result<T> {
        let key = &Key::listed(list, &row.id);
        match self.in_memory(key) {
            Some(Item::Record(record)) => summarise(&record).ok_or_else(|| missing(key)),
            _ => self.ask_index(|index| index.summary(row.created_position)?.ok_or_else(|| missing(key))),
        }
    }

    /// An item that the projections say exists, so that the index is damaged if it lacks it.
    fn expected<T>(&mut self, key: &Key, unwrap: impl FnOnce(Item) -> Option<T>) -> Result<T> {
        self.load(key, true)?.and_then(unwrap).ok_or_else(|| missing(key))
    }

    fn load(&mut self, key: &Key, must_exist: bool) -> Result<Option<Item>> {
        let item = self.in_memory(key);
        if item.is_some() || !self.view.is_partial {
            return Ok(item);
        }
        let stored = self.ask_index(|index| match self.projector.index.get(index, key)? {
            None if must_exist => Err(missing(key)),
            stored => Ok(stored),
        })?;
        let Some(stored) = stored else { return Ok(None) };
        let item = stored.into_item(self.store())?;
        self.insert(key.clone(), item.clone(), 0);
        Ok(Some(item))
    }

    fn in_memory(&mut self, key: &Key) -> Option<Item> {
        match self.own_change(key) {
            Some(change) => Some(change.item.clone()),
            None => self.view.items.get(key).map(|slot| slot.item.clone()),
        }
    }

    fn ask_index<T>(&self, ask: impl Fn(&Arc<Index>) -> Result<T>) -> Result<T> {
        let answer = match self.index_timeout {
            Some(timeout) => self.projector.index.ask(timeout, ask),
            None => Err(index_in_use()),
        };
        answer.map_err(mark_if_waited)
    }
}

impl Catalog {
    /// Fails if the actor came with a token that no longer holds.
    pub(super) fn check_token(&self, actor: &Actor, now: Time) -> Result<()> {
        let Some(token) = actor.token() else { return Ok(()) };
        self.live_token(&token.token_id, &token.sha256, now).map(drop)
    }

    pub(super) fn live_token(&self, token_id: &str, sha256: &Digest, now: Time) -> Result<&Token> {
        match self.tokens.get(token_id).filter(|token| token.sha256 == *sha256) {
            None => Err(Error::new(Code::Unauthenticated, "the token is unknown, or was revoked")),
            Some(token) if token.has_expired(now) => {
                Err(Error::new(Code::Unauthenticated, "the token has expired"))
            }
            Some(token) => Ok(token),
        }
    }
}

/// Whether the same work may succeed once the index is free.
pub(super) fn needs_index(error: &Error) -> bool {
    error.cause::<NeedsIndex>().is_some()
}

/// Whether a wait for another process or thread ran out.
pub(super) fn is_timeout(error: &Error) -> bool {
    error.code() == Code::Busy && !is_overtaken(error)
}

/// Gives its cause to an error from the index that says only that it was not free.
fn mark_if_waited(error: Error) -> Error {
    if is_timeout(&error) { error.caused_by(NeedsIndex) } else { error }
}

fn index_in_use() -> Error {
    Error::new(Code::Busy, "the ledger's index is in use")
}

fn missing(key: &Key) -> Error {
    super::index::unreadable(format_args!("it lacks {key:?}"))
}
