//! Outside workers: they claim queued jobs, hold them by a lease, and hand back what they produced.
//!
//! Who holds a job, and until when, is in its contract. Any process may therefore renew a lease, take
//! the result or end a lease that has run out, and the job's revision settles a race between them.

mod board;
mod claim;
mod lease;

use std::collections::{HashMap, hash_map::Entry};
use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::MissedTickBehavior;

use super::{Host, Limits, runs::off_thread};
use crate::contract::{Capability, Event, EventType, Id, Job, Phase, Pin};
use crate::ledger::{Commit, Committed, Filter, Follower, Ledger, Listing};
use crate::value::Time;
use crate::workflow::run;
use crate::{Code, Result};
use board::Board;
pub(crate) use claim::Wish;

/// How often the held jobs are looked over for leases that have run out.
const SWEEP_PAUSE: Duration = Duration::from_millis(100);
const CAPABILITIES_KEPT_MAX: usize = 1000;

/// Where workers meet a ledger.
pub(crate) struct Workers {
    ledger: Ledger,
    limits: Limits,
    /// When this server began. Workers could not reach it before, so no lease runs out just after.
    serving_since: Option<Time>,
    board: Mutex<Board>,
    /// Whoever holds this keeps the board up to date for all. It is empty until the board is filled.
    follower: tokio::sync::Mutex<Option<Follower>>,
    /// The position up to which the board has read.
    heard: watch::Sender<u64>,
    offers: Notify,
    capabilities: Mutex<HashMap<String, Arc<Capability>>>,
}

impl Workers {
    pub fn new(ledger: &Ledger, serving_since: Option<Time>) -> Result<Self> {
        let (board, follower, heard, offers, capabilities) = Default::default();
        let (limits, ledger) = (Host::load(ledger.root())?.limits, ledger.clone());
        Ok(Self { ledger, limits, serving_since, board, follower, heard, offers, capabilities })
    }

    /// Keeps the board up to date and ends the leases that run out, until the ledger fails. Any number
    /// may call it: one does the work, and another takes over when that one is dropped.
    pub async fn tend(self: &Arc<Self>) -> crate::Error {
        let mut slot = self.follower.lock().await;
        let Err(error) = self.follow(&mut slot).await;
        *slot = None;
        error
    }

    async fn follow(self: &Arc<Self>, slot: &mut Option<Follower>) -> Result<std::convert::Infallible> {
        let follower = match slot {
            Some(follower) => follower,
            None => {
                let workers = self.clone();
                let (board, position) = off_thread(move || workers.read_board()).await?;
                *self.board.lock() = board;
                self.end_overdue().await?;
                self.offers.notify_waiters();
                slot.insert(self.ledger.follow(Filter { after: Some(position), ..Filter::default() }))
            }
        };
        let mut sweeps = tokio::time::interval(SWEEP_PAUSE);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.heard.send_replace(follower.position());
            // It outlives the sweeps, so that a slow read is not begun again and again.
            let mut next = pin!(follower.next());
            let events = loop {
                tokio::select! {
                    events = &mut next => break events?,
                    _ = sweeps.tick() => self.end_overdue().await?,
                }
            };
            self.hear(&events)?;
        }
    }

    fn read_board(&self) -> Result<(Board, u64)> {
        let (mut board, position) = (Board::default(), self.ledger.position()?);
        let is_open = |phase, _| matches!(phase, Phase::Queued | Phase::Started);
        for summary in self.ledger.jobs(&Listing::default(), is_open)? {
            let job = self.ledger.job(&summary.job_id)?;
            let queue = self.queue_of(&job)?;
            board.put(job, queue);
        }
        Ok((board, position))
    }

    /// Folds events into the board. A job that is created and queued at once costs no query.
    fn hear<'e>(&self, events: impl IntoIterator<Item = &'e Arc<Event>>) -> Result<()> {
        let (mut board, mut touched) = (self.board.lock(), HashMap::<&Id, Job>::new());
        for event in events {
            let Some(job_id) = event.job_id().filter(|job_id| !board.has_heard(job_id, event.position))
            else {
                continue;
            };
            let job = match touched.entry(job_id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => unknown.insert(match board.remove(job_id) {
                    Some(job) => job,
                    None if event.kind == EventType::Created => Job::blank(job_id, event),
                    None if event.phase == Some(Phase::Queued) => self.ledger.job(job_id)?,
                    None => continue,
                }),
            };
            // Our own commit may be heard ahead of another process's earlier one. The follower brings both.
            let is_early =
                event.kind == EventType::Changed && event.expected_revision != Some(job.revision());
            if job.revision() == 0 || event.position > job.status.position && !is_early {
                job.evolve(event);
            }
        }
        for job in touched.into_values() {
            let queue = self.queue_of(&job)?;
            if queue.is_some() {
                self.offers.notify_waiters();
            }
            board.put(job, queue);
        }
        Ok(())
    }

    /// The queue in which a job waits. Outside a run, its capability's will do.
    fn queue_of(&self, job: &Job) -> Result<Option<String>> {
        match run::queue_of(job) {
            _ if job.status.phase != Phase::Queued || job.status.erased => Ok(None),
            None if job.status.run_id.is_none() => Ok(self.capability_of(job)?.worker.clone()),
            queue => Ok(queue.map(str::to_owned)),
        }
    }

    /// The capability that a job pins. A mere label demands nothing.
    fn capability_of(&self, job: &Job) -> Result<Arc<Capability>> {
        let pin = job.contract()?["capability"].as_str().unwrap_or_default();
        if let Some(capability) = self.capabilities.lock().get(pin) {
            return Ok(capability.clone());
        }
        let capability = match pin.parse::<Pin>().and_then(|_| self.ledger.capability(pin)) {
            Err(error) if error.code() == Code::UnknownCapability => return Ok(Arc::default()),
            found => found?,
        };
        let mut kept = self.capabilities.lock();
        if kept.len() == CAPABILITIES_KEPT_MAX {
            kept.clear();
        }
        kept.insert(pin.to_owned(), capability.clone());
        Ok(capability)
    }

    /// Commits, and tells the board without waiting for the follower.
    async fn commit(&self, commit: Commit) -> Result<Committed> {
        let committed = self.ledger.commit_async(commit).await?;
        self.hear(committed.events()).map(|()| committed)
    }
}
