//! Writes one group of commits: lock, catch up, decide, append, sync, publish, unlock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::refused::account_for_files;
use super::stage::{Decided, Verdict, decide_commit};
use super::{Commit, Committed, Reply, Writer, Written, writer_lost};
use crate::Result;
use crate::ledger::log::{Logged, line};
use crate::ledger::projection::{Projection, needs_index};
use crate::ledger::replica::Locked;
use crate::ledger::store::{Purpose, is_lock_lost};
use crate::value::{Digest, Time};

/// Up to this size, a group also takes the commits that arrive while it is decided. Past it, a shared sync
/// saves little, and its callers had better be making their next commits meanwhile.
const OPEN_GROUP_BYTES_MAX: usize = 64 << 10;
/// Beside an append that takes longer than this, a switch of threads costs nothing to speak of.
const QUICK_APPEND_MAX: Duration = Duration::from_millis(1);
/// How often a group is decided again because the lock was lost before it was stored.
const RETRIES_MAX: usize = 3;

/// The commits of one sync.
#[derive(Default)]
pub(super) struct Group {
    pub commits: Vec<Prepared>,
    /// One for each commit, unless the group is the leader's own commit.
    pub senders: Vec<oneshot::Sender<Reply>>,
    /// How long to wait for the index. With `None`, a commit that needs it fails.
    pub index_timeout: Option<Duration>,
}

/// A commit that has passed the checks which need no lock.
pub(super) struct Prepared {
    commit: Commit,
    /// The fingerprint of each write that has a key.
    requests: Vec<Option<Digest>>,
}

/// A commit's events, whose lines are waiting to be written, and what became of each of its writes.
struct Encoded {
    events: Vec<Logged>,
    verdicts: Vec<Verdict>,
}

impl Group {
    pub fn of(own: Prepared, index_timeout: Option<Duration>) -> Self {
        Self { commits: vec![own], index_timeout, ..Self::default() }
    }
}

impl Prepared {
    pub fn new(commit: Commit) -> Result<Self> {
        let mut requests = Vec::with_capacity(commit.writes.len());
        for (index, write) in commit.writes.iter().enumerate() {
            requests.push(write.prepare(&commit.actor).map_err(|error| commit.locate(index, error))?);
        }
        Ok(Self { commit, requests })
    }
}

impl Writer {
    /// Returns a result for each commit.
    pub(super) fn write_group(&self, group: &mut Group) -> Vec<Result<Committed>> {
        let mut retries = 0;
        loop {
            let locked = self.replica.lock(Purpose::Append, group.index_timeout.unwrap_or_default());
            match locked.and_then(|locked| self.try_write(locked, group)) {
                Err(error) if is_lock_lost(&error) && retries < RETRIES_MAX => retries += 1,
                Err(error) => return vec![Err(error); group.commits.len()],
                Ok(results) => {
                    self.replica.bound_memory();
                    return results;
                }
            }
        }
    }

    /// The same for a caller who has the lock already.
    pub(super) fn write_locked(&self, locked: Locked, group: &mut Group) -> Vec<Result<Committed>> {
        self.try_write(locked, group).unwrap_or_else(|error| vec![Err(error); group.commits.len()])
    }

    fn try_write(&self, mut locked: Locked, group: &mut Group) -> Result<Vec<Result<Committed>>> {
        // A bug in a rule must not leave every later caller waiting for a leader that is gone.
        let written = catch_unwind(AssertUnwindSafe(|| self.decide_and_append(&mut locked, group)));
        written.unwrap_or_else(|_| {
            locked.fail(&writer_lost());
            Err(writer_lost())
        })
    }

    fn decide_and_append(&self, locked: &mut Locked, group: &mut Group) -> Result<Vec<Result<Committed>>> {
        let mut projection = locked.projection(group.index_timeout);
        let synced = projection.head().position;
        let mut now = (self.clock)();
        let mut results = Vec::new();
        let mut events = Vec::new();
        while let Some(prepared) = group.commits.get(results.len()) {
            let result = match self.decide(prepared, &mut projection, now, synced) {
                Ok(encoded) => Ok(apply(encoded, &mut projection, &mut events)?),
                Err(refusal) => Err(refusal),
            };
            // A later commit that needs the index may build on this one, so it must not go first.
            if result.as_ref().is_err_and(needs_index) {
                projection.index_timeout = None;
            }
            results.push(result);
            // The lock may have been lost before a late commit came. An append would find that out, so a group
            // with nothing to append takes in no more.
            let is_open = (1..OPEN_GROUP_BYTES_MAX).contains(&projection.scratch.unwritten.len());
            if is_open && results.len() == group.senders.len() {
                self.queue.lock().move_to(group);
                // A commit is never judged as of a time before it came, when its token may still have held.
                if results.len() < group.commits.len() {
                    now = (self.clock)();
                }
            }
        }
        let began_at = (!events.is_empty()).then(Instant::now);
        locked.append(projection, events)?;
        if let Some(began_at) = began_at {
            self.is_disk_slow.store(began_at.elapsed() > QUICK_APPEND_MAX, Ordering::Relaxed);
        }
        Ok(results)
    }

    /// Decides a commit, in a group that follows the position `synced`.
    fn decide(
        &self,
        prepared: &Prepared,
        projection: &mut Projection,
        now: Time,
        synced: u64,
    ) -> Result<Encoded> {
        let Prepared { commit, requests } = prepared;
        commit.fence.check()?;
        let decided = decide_commit(commit, requests, projection, now);
        encode(account_for_files(&self.replica, commit, decided)?, projection, synced)
    }
}

/// Adds a commit's lines to those waiting to be written, all or none.
fn encode(
    Decided { mut events, writes }: Decided,
    projection: &mut Projection,
    synced: u64,
) -> Result<Encoded> {
    if let Some(last) = events.last_mut() {
        last.envelope.end = Some(synced);
    }
    let mut head = projection.head();
    let lines = &mut projection.scratch.unwritten;
    let length = lines.len();
    let mut encoded = Encoded { events: Vec::with_capacity(events.len()), verdicts: writes };
    for event in events {
        let written = line::write(event, &head, &*projection.projector.store, lines);
        let logged = written.inspect_err(|_| lines.truncate(length))?;
        head = logged.mark();
        encoded.events.push(logged);
    }
    Ok(encoded)
}

/// Folds a commit's events into the projection, and adds them to those of its group.
fn apply(commit: Encoded, projection: &mut Projection, events: &mut Vec<Logged>) -> Result<Committed> {
    let mut recorded = Vec::with_capacity(commit.events.len());
    for logged in commit.events {
        projection.apply(&logged)?;
        let status = logged.event.job_id().and_then(|id| projection.applied_status(id));
        recorded.push(Written { event: Some(logged.event.clone()), status, repeated: false });
        events.push(logged);
    }
    let writes = commit.verdicts.into_iter().map(|verdict| match verdict {
        Verdict::Records(index) => std::mem::take(&mut recorded[index]),
        Verdict::Answered(written) => *written,
    });
    Ok(Committed { writes: writes.collect(), position: projection.head().position })
}
