//! The projections as this process sees them: memory laid over the index.
//!
//! Memory holds every item that changed since `indexed`, and a bounded cache of older ones. The
//! index reaches at least `indexed`, or is brought there when opened. Each item knows its last
//! position, so it does no harm if another process has taken the index further.

mod agenda;
mod compare;
mod history;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use compare::{Comparison, IndexCopy};
pub(super) use upkeep::lost_events;

use super::index::{
    Block, Index, Item, Key, List, ListPage, ListRow, PageHeader, Root, StateSet, StreamRecord, key_hash,
};
use super::log::{self, Logged, Mark, Place};
use super::{HashMap, HashSet, store::Store};
use crate::contract::{
    Capability, Content, Event, EventType, Id, Phase, Pin, Policy, RunState, Status, Stream,
};
use crate::{Result, value::Digest};

/// Compiled schemas are worth keeping, but a ledger may see any number of them.
const CAPABILITIES_CACHED_MAX: usize = 4096;

pub(super) struct Projection {
    pub store: Arc<dyn Store>,
    pub root: Root,
    /// The lines of commits that are applied here but not yet appended. They end at the head.
    pub unwritten: Vec<u8>,
    /// Folders whose files were all found. Only an erasure changes that, and it ends these projections.
    pub whole_folders: HashSet<Digest>,
    /// How long to wait for the index while another process has it.
    pub patience: Duration,

    items: HashMap<Key, Slot>,
    /// Nothing has been left out of `items`, so what it lacks does not exist.
    is_whole: bool,
    /// For each job that has been asked about an idempotency key, the positions by their keys' hashes.
    keys: HashMap<Id, HashMap<u64, u64>>,
    capabilities: HashMap<Pin, Arc<Capability>>,
    policies: HashMap<(u64, bool), Arc<Policy>>,

    indexed: Mark,
    /// The latest position in any item read from the index. Events up to it may never count as our changes.
    borrowed: u64,
    /// The bytes of the events since `indexed`, large values included.
    unindexed_bytes: u64,
    /// About the memory of the items added since memory was last trimmed.
    added_bytes: u64,
    index_folder: PathBuf,
    index: Option<Arc<Index>>,
    index_used_at: Instant,
    may_use_index: bool,
}

struct Slot {
    item: Item,
    /// The position of the last event that changed the item in this process.
    changed_at: u64,
}

impl Projection {
    /// The projections of an empty log.
    pub fn new(store: Arc<dyn Store>, index_folder: PathBuf, patience: Duration) -> Self {
        Self {
            store,
            root: Root::default(),
            unwritten: Vec::new(),
            whole_folders: Default::default(),
            items: HashMap::default(),
            is_whole: true,
            keys: HashMap::default(),
            capabilities: HashMap::default(),
            policies: HashMap::default(),
            indexed: Mark::default(),
            borrowed: 0,
            may_use_index: true,
            unindexed_bytes: 0,
            added_bytes: 0,
            index_folder,
            index: None,
            index_used_at: Instant::now(),
            patience,
        }
    }

    pub fn head(&self) -> Mark {
        self.root.head
    }

    /// Folds in the event after the head. After an error the projections must be thrown away.
    pub fn apply(&mut self, logged: &Logged) -> Result<()> {
        let (event, place) = (&*logged.event, logged.place);
        self.add_to_block(event)?;
        self.add_to_record(&event.stream, logged)?;
        if let Some(run_id) = &event.run_id {
            self.add_to_record(&Stream::Run(run_id.clone()), logged)?;
        }
        if event.phase.is_some()
            || event.approval.is_some()
            || event.state.is_some()
            || matches!(event.kind, EventType::Created | EventType::RunStarted | EventType::Erased)
            || event.kind == EventType::Changed && event.touches("/launch") && self.is_started(event)
        {
            self.update_list_row(&event.stream, event.position)?;
        }
        // Any event may wake a waiting run, or show that it has read everything.
        if let Some(run_id) = event.run()
            && event.kind != EventType::RunStarted
            && let Some(record) = self.record(&Key::Run(run_id.clone()))?
            && record.run().is_some_and(|run| run.state == RunState::Waiting)
        {
            self.update_list_row(&Stream::Run(run_id.clone()), event.position)?;
        }
        self.update_offers(event)?;
        match (&event.key, event.job_id()) {
            (Some(key), Some(job_id)) => {
                _ = self.keys.get_mut(job_id).map(|keys| keys.insert(key_hash(key), place.position))
            }
            (Some(key), None) => {
                self.insert(Key::request(&event.stream, key), Item::Place(place), place.position)
            }
            (None, _) => {}
        }
        match &event.content {
            Content::Ledger { ledger_id, .. } => self.root.catalog.ledger_id.clone_from(ledger_id),
            Content::Policy { .. } => self.root.catalog.policies.push(place),
            Content::Workflow { name, sha256, .. } => {
                _ = self.root.catalog.workflows.insert(name.clone(), (*sha256, place))
            }
            Content::Token { token } => {
                _ = self.root.catalog.tokens.insert(token.token_id.clone(), (**token).clone())
            }
            Content::Revocation { token_id } => _ = self.root.catalog.tokens.remove(token_id),
            Content::Artifact { sha256, .. } => {
                self.insert(Key::Artifact(*sha256), Item::Place(place), place.position)
            }
            Content::Capability { pin, listed, capability } => {
                self.insert(Key::Capability(pin.digest), Item::Place(place), place.position);
                self.cache_capability(pin, capability);
                if *listed {
                    self.root.catalog.capabilities.insert(pin.name.clone(), pin.clone());
                }
            }
            _ => {}
        }
        self.root.head = logged.mark();
        if event.end.is_some() {
            self.root.committed = event.position;
        }
        self.unindexed_bytes += logged.bytes;
        Ok(())
    }

    /// A job's or a run's record.
    pub fn record(&mut self, key: &Key) -> Result<Option<Arc<StreamRecord>>> {
        Ok(self.item(key)?.and_then(|item| if let Item::Record(record) = item { Some(record) } else { None }))
    }

    /// The status of a job whose event was just applied.
    pub fn applied_status(&self, job_id: &Id) -> Option<&Status> {
        let Item::Record(record) = &self.items.get(&Key::Job(job_id.clone()))?.item else { return None };
        Some(&record.job()?.status)
    }

    pub fn job_record(&mut self, job_id: &Id) -> Result<Arc<StreamRecord>> {
        self.record(&Key::Job(job_id.clone()))?.ok_or_else(|| job_id.unknown_job())
    }

    /// Where the event is that stored an artifact, declared a capability or used a key.
    pub fn place(&mut self, key: &Key) -> Result<Option<Place>> {
        Ok(self.item(key)?.and_then(|item| if let Item::Place(place) = item { Some(place) } else { None }))
    }

    pub fn has_artifact(&mut self, sha256: &Digest) -> Result<bool> {
        Ok(self.place(&Key::Artifact(*sha256))?.is_some() || self.store.has_artifact(sha256)?)
    }

    pub fn block(&mut self, number: u64) -> Result<Arc<Block>> {
        self.expected(
            &Key::Block(number),
            |item| if let Item::Block(block) = item { Some(block) } else { None },
        )
    }

    pub fn event(&self, place: &Place) -> Result<Event> {
        let unwritten_offset = self.root.head.offset - self.unwritten.len() as u64;
        let unwritten = (!self.unwritten.is_empty()).then_some((unwritten_offset, &*self.unwritten));
        log::read_line(&*self.store, place, unwritten)
    }

    /// The position of the policy that new jobs get, or 0 for the default one.
    pub fn current_policy(&self) -> u64 {
        self.root.catalog.policies.last().map_or(0, |place| place.position)
    }

    pub fn policy(&mut self, position: u64, for_run: bool) -> Result<Arc<Policy>> {
        if let Some(policy) = self.policies.get(&(position, for_run)) {
            return Ok(policy.clone());
        }
        let place = self.root.catalog.policies.iter().find(|place| place.position == position);
        let policy = match place.map(|place| self.event(place)).transpose()?.map(|event| event.content) {
            Some(Content::Policy { policy, .. }) => policy,
            _ if position == 0 => Arc::default(),
            _ => return Err(log::damaged(position, "a job names this as its policy, and it is none")),
        };
        let policy = if for_run { Arc::new(policy.for_runs()) } else { policy };
        self.policies.insert((position, for_run), policy.clone());
        Ok(policy)
    }

    pub fn capability(&mut self, wanted: &Pin) -> Result<Option<Arc<Capability>>> {
        if let Some(capability) = self.capabilities.get(wanted) {
            return Ok(Some(capability.clone()));
        }
        if let Some(place) = self.place(&Key::Capability(wanted.digest))?
            && let Content::Capability { pin, capability, .. } = self.event(&place)?.content
        {
            self.cache_capability(&pin, &capability);
        }
        Ok(self.capabilities.get(wanted).cloned())
    }

    pub fn list_page(&mut self, list: List, number: usize) -> Result<Arc<ListPage>> {
        self.expected(&Key::ListPage(list, number), |item| {
            if let Item::ListPage(page) = item { Some(page) } else { None }
        })
    }

    /// The summary of a record that exists. It is not cached, so a long list does not flush memory.
    pub fn summary<T: serde::de::DeserializeOwned>(
        &mut self,
        key: &Key,
        summarise: fn(&StreamRecord) -> Option<T>,
    ) -> Result<T> {
        match self.items.get(key) {
            Some(Slot { item: Item::Record(record), .. }) => summarise(record).ok_or_else(|| missing(key)),
            _ => self.ask_index(|index, _| index.summary(key)?.ok_or_else(|| missing(key))),
        }
    }

    fn item(&mut self, key: &Key) -> Result<Option<Item>> {
        self.load(key, false)
    }

    /// An item that the projections say exists, so that the index is damaged if it lacks it.
    fn expected<T>(&mut self, key: &Key, unwrap: impl FnOnce(Item) -> Option<T>) -> Result<T> {
        self.load(key, true)?.and_then(unwrap).ok_or_else(|| missing(key))
    }

    fn load(&mut self, key: &Key, must_exist: bool) -> Result<Option<Item>> {
        if let Some(slot) = self.items.get(key) {
            return Ok(Some(slot.item.clone()));
        }
        if self.is_whole {
            return Ok(None);
        }
        let item = self.ask_index(|index, projection| match index.get(key, &*projection.store)? {
            None if must_exist => Err(missing(key)),
            item => Ok(item),
        })?;
        let item = item.map(|item| item.into_item(&*self.store)).transpose()?;
        if let Some(item) = &item {
            self.borrowed = self.borrowed.max(item.position());
            self.insert(key.clone(), item.clone(), 0);
        }
        Ok(item)
    }

    fn insert(&mut self, key: Key, item: Item, changed_at: u64) {
        self.added_bytes += item.memory_bytes();
        self.items.insert(key, Slot { item, changed_at });
    }

    fn add_to_block(&mut self, event: &Event) -> Result<()> {
        let number = Block::number_of(event.position);
        if self.root.head.position.is_multiple_of(Block::EVENTS) {
            self.insert(
                Key::Block(number),
                Item::Block(Arc::new(Block::new(self.root.head))),
                event.position,
            );
            self.insert(Key::Offers(number), Item::Offers(Arc::default()), event.position);
        } else if !self.items.contains_key(&Key::Block(number)) {
            self.block(number)?;
        }
        if let Some(Slot { item: Item::Block(block), changed_at }) = self.items.get_mut(&Key::Block(number)) {
            Arc::make_mut(block).add(event);
            *changed_at = event.position;
        }
        Ok(())
    }

    fn add_to_record(&mut self, stream: &Stream, logged: &Logged) -> Result<()> {
        let (Some(key), position) = (Key::record(stream), logged.place.position) else { return Ok(()) };
        if !self.items.contains_key(&key) {
            // A first event needs no index, whose record could only be this one folded further.
            match StreamRecord::new(&logged.event).filter(|_| *stream == logged.event.stream) {
                Some(first) => {
                    self.added_bytes += 4 * logged.bytes;
                    self.insert(key.clone(), Item::Record(Arc::new(first)), position);
                }
                None if self.item(&key)?.is_some() => {}
                None => return Err(log::damaged(position, "its job or run has no first event")),
            }
        }
        if let Some(Slot { item: Item::Record(record), changed_at }) = self.items.get_mut(&key)
            && record.history.last_position < position
        {
            *changed_at = position;
            let number = record.history.chunks;
            if let Some(chunk) = Arc::make_mut(record).add(logged, self.root.committed) {
                self.insert(Key::Chunk(stream.clone(), number), Item::Chunk(Arc::new(chunk)), position);
            }
        }
        Ok(())
    }

    /// Whether the job of an event that was just applied is started, so that a change may touch its lease.
    fn is_started(&self, event: &Event) -> bool {
        let status = event.job_id().and_then(|job_id| self.applied_status(job_id));
        status.is_some_and(|status| status.phase == Phase::Started)
    }

    fn update_list_row(&mut self, stream: &Stream, position: u64) -> Result<()> {
        let Some(record) = Key::record(stream).map_or(Ok(None), |key| self.record(&key))? else {
            return Ok(());
        };
        let (list, row) = ListRow::of(&record);
        let headers = self.root.headers_mut(list);
        if row.created_position == position {
            match headers.last_mut().filter(|header| header.rows < ListPage::ROWS_MAX) {
                Some(header) => header.rows += 1,
                None => {
                    let key = Key::ListPage(list, headers.len());
                    headers.push(PageHeader {
                        first_position: position,
                        rows: 1,
                        states: StateSet::default(),
                    });
                    self.insert(key, Item::ListPage(Arc::default()), position);
                }
            }
        }
        let number =
            self.root.headers(list).partition_point(|header| header.first_position <= row.created_position)
                - 1;
        self.list_page(list, number)?;
        if let Some(Slot { item: Item::ListPage(page), changed_at }) =
            self.items.get_mut(&Key::ListPage(list, number))
        {
            self.root.headers_mut(list)[number].states = Arc::make_mut(page).put(row);
            *changed_at = position;
        }
        Ok(())
    }

    fn cache_capability(&mut self, pin: &Pin, capability: &Arc<Capability>) {
        if self.capabilities.len() >= CAPABILITIES_CACHED_MAX {
            self.capabilities.clear();
        }
        self.capabilities.entry(pin.clone()).or_insert_with(|| capability.clone());
    }
}

fn missing(key: &Key) -> crate::Error {
    super::index::unreadable(format_args!("it lacks {key:?}"))
}
