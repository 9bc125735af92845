//! Pruning: the erasure of many jobs and runs in one pass, which also takes them off the lists.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Prepared, Strays, erasure_event};
use crate::Result;
use crate::contract::{Actor, Event, Id};
use crate::ledger::projection::Projection;
use crate::ledger::store::{Purpose, despite_erasures};
use crate::ledger::{HashSet, Ledger, References};
use crate::value::words;

/// About how many events are erased under one hold of the log's lock. Writers take their turn between two.
const BATCH_EVENTS: usize = 64 << 10;

/// What a pruning removed, or would remove.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Pruning {
    /// Newest first.
    pub runs: Vec<Id>,
    /// The jobs outside runs, likewise.
    pub jobs: Vec<Id>,
    /// What is old enough, and stays because something needs it.
    pub kept: Vec<Kept>,
    /// The events that lost their content.
    pub events: u64,
    pub artifacts: u64,
    /// The length of those values and artifacts, before any compression.
    pub bytes: u64,
    pub checkouts: u64,
    /// Nothing was changed.
    pub dry_run: bool,
}

/// A run or a job that a pruning passed over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Kept {
    pub id: Id,
    pub cause: KeepCause,
    pub reason: String,
}

words! {
    /// What still needs a run or a job.
    #[non_exhaustive]
    KeepCause {
        /// A fork of the run, or a run that reuses it.
        Fork = "fork",
        /// An input's `from`, in a future run.
        From = "from",
        /// The `needs` of an open job.
        Needs = "needs",
        /// Its checkout has work that is nowhere else.
        Checkout = "checkout",
    }
}

/// One pruning as it goes on.
struct Pruner<'a> {
    ledger: &'a Ledger,
    actor: &'a Actor,
    reason: &'a str,
    done: Pruning,
}

impl Kept {
    pub(crate) fn new(id: &Id, cause: KeepCause, reason: String) -> Self {
        Self { id: id.clone(), cause, reason }
    }
}

impl Ledger {
    /// Prunes these closed runs and jobs, of which the newest is first, and completes any interrupted pruning.
    ///
    /// `release` is asked about each that no fork needs. It says why that one must stay, or gives up what it has
    /// outside the ledger.
    pub(crate) fn prune(
        &self,
        actor: &Actor,
        ids: &[Id],
        reason: &str,
        is_dry_run: bool,
        release: &mut dyn FnMut(&Id) -> Result<Option<Kept>>,
    ) -> Result<Pruning> {
        let done = Pruning { dry_run: is_dry_run, ..Pruning::default() };
        let mut pruner = Pruner { ledger: self, actor, reason, done };
        let unfinished = self.read(|projection| Ok(projection.root.half_pruned.clone()))?;
        let mut batch: Vec<Id> = unfinished.iter().cloned().collect();
        let mut going: HashSet<Id> = batch.iter().cloned().collect();
        let mut batch_events = 0;
        let mut references = None;
        for id in ids {
            let known = match &references {
                Some(known) => known,
                None => references.insert(self.references()?),
            };
            if let Some(kept) =
                kept_for_fork(id, &going, known)?.map_or_else(|| release(id), |kept| Ok(Some(kept)))?
            {
                pruner.done.kept.push(kept);
                continue;
            }
            if !going.insert(id.clone()) {
                continue;
            }
            batch.push(id.clone());
            batch_events += self.read(|projection| {
                let stream = erasure_event(projection, actor, id, reason)?.envelope.stream;
                Ok(projection.places_of(&stream)?.len())
            })?;
            // A dry run is one batch, since only so can it tell which artifacts would go.
            if batch_events >= BATCH_EVENTS && !is_dry_run {
                pruner.prune(&std::mem::take(&mut batch))?;
                batch_events = 0;
            }
        }
        pruner.prune(&batch).map(|()| pruner.done)
    }
}

impl Pruner<'_> {
    fn prune(&mut self, ids: &[Id]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let ledger = self.ledger;
        let part = if self.done.dry_run {
            ledger.read(|projection| Ok(self.prepare(ids, projection)?.0))?
        } else {
            despite_erasures(|| {
                let replica = ledger.replica();
                let mut locked = replica.lock(Purpose::Steps, replica.timeout)?;
                let mut projection = locked.projection(Some(replica.timeout));
                let (part, prepared) = self.prepare(ids, &mut projection)?;
                if !prepared.events.is_empty() {
                    ledger.carry_out(prepared, projection, &mut locked)?;
                }
                Ok(part)
            })?
        };
        let done = &mut self.done;
        done.runs.extend(part.runs);
        done.jobs.extend(part.jobs);
        done.kept.extend(part.kept);
        done.events += part.events;
        done.artifacts += part.artifacts;
        done.bytes += part.bytes;
        Ok(())
    }

    /// Works out one batch. Another process may have forked or pruned one of its runs since they were chosen.
    fn prepare(&self, ids: &[Id], projection: &mut Projection) -> Result<(Pruning, Prepared)> {
        let references = References::load(projection)?;
        let mut part = Pruning::default();
        let mut going = HashSet::default();
        let mut events = Vec::new();
        for id in ids {
            let mut event = erasure_event(projection, self.actor, id, self.reason)?;
            let is_unfinished = projection.root.half_pruned.contains(id);
            if !is_unfinished && is_pruned(&event, projection)? {
                continue;
            }
            if !is_unfinished && let Some(kept) = kept_for_fork(id, &going, &references)? {
                part.kept.push(kept);
                continue;
            }
            let list = if event.job_id().is_some() { &mut part.jobs } else { &mut part.runs };
            list.push(id.clone());
            going.insert(id.clone());
            event.envelope.pruned = true;
            events.push(event);
        }
        let prepared = self.ledger.prepare(events, Strays::Keep, &references, projection)?;
        if !prepared.events.is_empty() {
            part.events = prepared.plan.events;
            part.artifacts = prepared.plan.artifacts.len() as u64;
            part.bytes = prepared.plan.bytes;
        }
        Ok((part, prepared))
    }
}

/// Why a run must stay, if it has a fork that is not `going` too.
fn kept_for_fork(id: &Id, going: &HashSet<Id>, references: &References) -> Result<Option<Kept>> {
    let fork = references.forks(id)?.into_iter().map(|fork| fork.run_id).find(|fork| !going.contains(fork));
    Ok(fork.map(|fork| Kept::new(id, KeepCause::Fork, format!("the run {fork} cannot be read without it"))))
}

fn is_pruned(erasure: &Event, projection: &mut Projection) -> Result<bool> {
    let Some((list, position)) = projection.row_of(&erasure.stream)? else { return Ok(false) };
    let page = projection.list_page(list, projection.page_number(list, position))?;
    Ok(page.row(position).is_some_and(|row| row.is_pruned))
}
