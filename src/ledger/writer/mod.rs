//! Group commit: the commits that arrive during one sync share the next.
//!
//! One thread leads at a time. A caller who finds no leader writes on its own thread, so a lone
//! writer pays for no thread switch. Under load the lead passes to a background thread.
//!
//! Invariants:
//! - Commits are decided in the order of their arrival, under the log's lock, each on what those before it left.
//! - A commit applies whole or not at all, and its refusal fails no other commit of its group.
//! - A group is one append. Its view is published after the sync, and its callers are answered after that.
//! - After any error but `outcome-unknown`, nothing of the commit is stored, and it may be sent again.
//! - While a commit is waiting there is a leader, so every caller gets an answer.

mod commit;
pub(super) mod refused;
mod stage;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;

pub use commit::{Commit, Committed, RunWrite, Write, Written};

use super::background::Background;
use super::log::{Logged, line};
use super::projection::Projection;
use super::replica::{Locked, Replica};
use super::store::{Purpose, is_lock_lost};
use crate::value::{Digest, Time};
use crate::{Code, Error, Result};
use refused::account_for_files;
use stage::{Decided, Verdict, decide_commit};

/// Past this many waiting commits, callers are told to come back.
const WAITING_MAX: usize = 65_536;
/// Bounds how long one group keeps the lock from other processes.
const GROUP_COMMITS_MAX: usize = 1024;
/// Up to this size, a group also takes the commits that arrive while it is decided. Past it, a shared sync
/// saves little, and its callers had better be making their next commits meanwhile.
const OPEN_GROUP_BYTES_MAX: usize = 64 << 10;
/// How often a group is decided again because the lock was lost before it was stored.
const RETRIES_MAX: usize = 3;
/// Yielding wakes another of the runtime's threads, which is too dear for each commit of a lone caller.
const YIELD_EVERY: u32 = 7;

pub(super) struct Writer {
    replica: Arc<Replica>,
    clock: Arc<dyn Fn() -> Time + Send + Sync>,
    thread: Background<Self>,
    waiting: Mutex<Waiting>,
    /// Each call of [`Writer::commit_async`] in progress holds a clone.
    callers: Arc<()>,
    lone_calls: AtomicU32,
}

#[derive(Default)]
struct Waiting {
    commits: VecDeque<(Prepared, oneshot::Sender<Reply>)>,
    leader: Leader,
    /// Whether the background writer's last group held several commits.
    was_shared: bool,
    /// For the threads that are blocked on these commits.
    bell: Bell,
}

#[derive(Default, PartialEq)]
enum Leader {
    #[default]
    Nobody,
    Caller,
    Background,
}

struct Prepared {
    commit: Commit,
    requests: Vec<Option<Digest>>,
}

/// The commits of one sync.
#[derive(Default)]
struct Group {
    commits: Vec<Prepared>,
    /// One for each commit, unless the group is the leader's own commit.
    senders: Vec<oneshot::Sender<Reply>>,
    bells: Vec<Bell>,
}

/// Wakes all who wait for it when it is dropped. Woken one by one, they would keep interrupting the writer.
#[derive(Default)]
struct Bell(Arc<OnceLock<()>>);

/// A commit goes back with its result, because memory is freed fastest by the thread that took it.
type Reply = (Result<Committed>, Prepared);

impl Writer {
    pub fn new(replica: Arc<Replica>, clock: Arc<dyn Fn() -> Time + Send + Sync>) -> Arc<Self> {
        Arc::new(Self {
            replica,
            clock,
            thread: Background::new("jobledger-writer", Self::write_handed_over),
            waiting: Mutex::default(),
            callers: Arc::default(),
            lone_calls: AtomicU32::new(0),
        })
    }

    pub fn commit(self: &Arc<Self>, commit: Commit) -> Result<Committed> {
        let prepared = prepare(commit)?;
        let mut waiting = self.waiting.lock();
        if !waiting.may_write_alone() {
            let reply = self.enqueue(&mut waiting, prepared)?;
            let bell = waiting.bell.0.clone();
            drop(waiting);
            bell.wait();
            return result_of(reply.recv());
        }
        waiting.leader = Leader::Caller;
        drop(waiting);
        let result = self.write_group(&mut Group::of(prepared)).pop().unwrap_or_else(|| Err(writer_lost()));
        self.step_down();
        result
    }

    pub async fn commit_async(self: &Arc<Self>, commit: Commit) -> Result<Committed> {
        let prepared = prepare(commit)?;
        let callers = self.callers.clone();
        let is_alone = || Arc::strong_count(&callers) == 2;
        if is_alone() && self.lone_calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(YIELD_EVERY) {
            // Tasks that are ready to commit too get to show themselves.
            let_ready_tasks_run().await;
        }
        let mut own = Group::of(prepared);
        if is_alone()
            && let Some(written) = self.write_at_once(&mut own)
        {
            return written;
        }
        let reply = self.enqueue(&mut self.waiting.lock(), own.commits.remove(0))?;
        result_of(reply.await)
    }

    pub fn submit(
        self: &Arc<Self>,
        commit: Commit,
    ) -> impl Future<Output = Result<Committed>> + Send + use<> {
        let reply = prepare(commit).and_then(|prepared| self.enqueue(&mut self.waiting.lock(), prepared));
        async move { result_of(reply?.await) }
    }

    /// Writes well-formed commits as one group, on this thread.
    #[cfg(test)]
    pub fn commit_group(&self, commits: Vec<Commit>) -> Vec<Result<Committed>> {
        let commits = commits.into_iter().map(|commit| prepare(commit).unwrap()).collect();
        self.write_group(&mut Group { commits, ..Group::default() })
    }

    /// Writes the commits that are waiting, and stops the thread.
    pub fn close(&self) {
        self.thread.stop();
    }

    /// The background writer's round: it leads until nobody is waiting.
    fn write_handed_over(self: &Arc<Self>) -> Option<Duration> {
        loop {
            let mut waiting = self.waiting.lock();
            if waiting.leader != Leader::Background {
                return None;
            }
            if waiting.commits.is_empty() {
                waiting.leader = Leader::Nobody;
                return None;
            }
            let mut group = Group::default();
            group.take_in(&mut waiting);
            drop(waiting);
            let results = self.write_group(&mut group);
            for ((prepared, sender), result) in group.commits.into_iter().zip(group.senders).zip(results) {
                _ = sender.send((result, prepared));
            }
            drop(group.bells);
        }
    }

    fn enqueue(
        self: &Arc<Self>,
        waiting: &mut Waiting,
        prepared: Prepared,
    ) -> Result<oneshot::Receiver<Reply>> {
        if waiting.commits.len() >= WAITING_MAX {
            return Err(Error::new(Code::Busy, format!("{WAITING_MAX} commits are already waiting")));
        }
        let (sender, reply) = oneshot::channel();
        waiting.commits.push_back((prepared, sender));
        self.hand_over(waiting);
        Ok(reply)
    }

    /// Writes a commit on this thread, or writes nothing and returns `None` if that would take a wait.
    fn write_at_once(self: &Arc<Self>, own: &mut Group) -> Option<Result<Committed>> {
        let mut waiting = self.waiting.lock();
        if !waiting.may_write_alone() {
            return None;
        }
        waiting.leader = Leader::Caller;
        drop(waiting);
        let written = self.replica.try_lock().map(|locked| self.write_locked(locked, own, Duration::ZERO));
        self.step_down();
        let written = written?.and_then(|mut results| results.pop().unwrap_or_else(|| Err(writer_lost())));
        match written {
            // Another process may have the index, which a conflict also needs in order to list what was missed.
            Err(error) if matches!(error.code(), Code::Busy | Code::RevisionConflict) => None,
            written => Some(written),
        }
    }

    fn step_down(self: &Arc<Self>) {
        let mut waiting = self.waiting.lock();
        waiting.leader = Leader::Nobody;
        self.hand_over(&mut waiting);
    }

    fn hand_over(self: &Arc<Self>, waiting: &mut Waiting) {
        if waiting.leader == Leader::Nobody && !waiting.commits.is_empty() {
            waiting.leader = Leader::Background;
            self.thread.wake(self);
        }
    }

    /// Lock, catch up, decide, append, sync, publish, unlock. Returns a result for each commit.
    fn write_group(&self, group: &mut Group) -> Vec<Result<Committed>> {
        let mut written = self.try_write_group(group);
        for _ in 0..RETRIES_MAX {
            if written.as_ref().is_err_and(is_lock_lost) {
                written = self.try_write_group(group);
            }
        }
        self.replica.bound_memory();
        written.unwrap_or_else(|error| vec![Err(error); group.commits.len()])
    }

    fn try_write_group(&self, group: &mut Group) -> Result<Vec<Result<Committed>>> {
        self.write_locked(self.replica.lock(Purpose::Append)?, group, self.replica.timeout)
    }

    fn write_locked(
        &self,
        mut locked: Locked,
        group: &mut Group,
        index_timeout: Duration,
    ) -> Result<Vec<Result<Committed>>> {
        // A bug in a rule must not leave every later caller waiting for a leader that is gone.
        let written = catch_unwind(AssertUnwindSafe(|| self.append_group(&mut locked, group, index_timeout)));
        written.unwrap_or_else(|_| {
            locked.fail(&writer_lost());
            Err(writer_lost())
        })
    }

    fn append_group(
        &self,
        locked: &mut Locked,
        group: &mut Group,
        index_timeout: Duration,
    ) -> Result<Vec<Result<Committed>>> {
        let mut projection = locked.projection(index_timeout);
        let synced = projection.head().position;
        let mut now = (self.clock)();
        let mut results = Vec::new();
        let mut appended = Vec::new();
        while let Some(prepared) = group.commits.get(results.len()) {
            match self.decide(prepared, &mut projection, now, synced) {
                Ok((events, verdicts)) => {
                    results.push(Ok(apply(events, verdicts, &mut projection, &mut appended)?))
                }
                Err(refusal) => {
                    // One wait in vain for the index is enough for a group.
                    if refusal.code() == Code::Busy {
                        projection.index_timeout = Some(Duration::ZERO);
                    }
                    results.push(Err(refusal));
                }
            }
            // The lock may have been lost before a late commit came. An append would find that out, so a group
            // with nothing to append takes in no more.
            let is_open = (1..OPEN_GROUP_BYTES_MAX).contains(&projection.scratch.unwritten.len());
            if is_open && results.len() == group.senders.len() {
                group.take_in(&mut self.waiting.lock());
                // A commit is never judged as of a time before it came, when its token may still have held.
                if results.len() < group.commits.len() {
                    now = (self.clock)();
                }
            }
        }
        locked.append(projection, appended)?;
        Ok(results)
    }

    /// Decides and encodes a commit that follows the durable position `synced`.
    fn decide(
        &self,
        Prepared { commit, requests }: &Prepared,
        projection: &mut Projection,
        now: Time,
        synced: u64,
    ) -> Result<(Vec<Logged>, Vec<Verdict>)> {
        commit.fence.check()?;
        let decided = decide_commit(commit, requests, projection, now);
        encode(account_for_files(&self.replica, commit, decided)?, projection, synced)
    }
}

impl Group {
    fn of(own: Prepared) -> Self {
        Self { commits: vec![own], ..Self::default() }
    }

    fn take_in(&mut self, waiting: &mut Waiting) {
        let count = waiting.commits.len().min(GROUP_COMMITS_MAX - self.commits.len());
        for (prepared, sender) in waiting.commits.drain(..count) {
            self.commits.push(prepared);
            self.senders.push(sender);
        }
        if Arc::strong_count(&waiting.bell.0) > 1 {
            self.bells.push(std::mem::take(&mut waiting.bell));
        }
        waiting.was_shared = self.commits.len() > 1;
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        _ = self.0.set(());
    }
}

impl Waiting {
    /// After a shared group, its other callers are about to come back and share the next sync too.
    fn may_write_alone(&self) -> bool {
        self.leader == Leader::Nobody && !self.was_shared
    }
}

/// A bare yield ends as soon as anything wakes its task, so this one has a waker to itself.
pub(crate) async fn let_ready_tasks_run() {
    FuturesUnordered::from_iter([tokio::task::yield_now()]).next().await;
}

fn prepare(commit: Commit) -> Result<Prepared> {
    let requests = commit
        .writes
        .iter()
        .enumerate()
        .map(|(index, write)| write.prepare(&commit.actor).map_err(|error| commit.locate(index, error)));
    Ok(Prepared { requests: requests.collect::<Result<_>>()?, commit })
}

/// Adds a commit's lines to those waiting to be written, all or none.
fn encode(
    Decided { mut events, writes }: Decided,
    projection: &mut Projection,
    synced: u64,
) -> Result<(Vec<Logged>, Vec<Verdict>)> {
    if let Some(last) = events.last_mut() {
        last.envelope.end = Some(synced);
    }
    let mut head = projection.head();
    let length = projection.scratch.unwritten.len();
    let logged = events.into_iter().map(|event| {
        line::write(event, &head, &*projection.projector.store, &mut projection.scratch.unwritten)
            .inspect(|logged| head = logged.mark())
    });
    let logged: Result<Vec<_>> = logged.collect();
    logged.map(|logged| (logged, writes)).inspect_err(|_| projection.scratch.unwritten.truncate(length))
}

fn apply(
    events: Vec<Logged>,
    verdicts: Vec<Verdict>,
    projection: &mut Projection,
    appended: &mut Vec<Logged>,
) -> Result<Committed> {
    let mut recorded = Vec::with_capacity(events.len());
    for logged in events {
        projection.apply(&logged)?;
        let status = logged.event.job_id().and_then(|id| projection.applied_status(id));
        recorded.push(Written { event: Some(logged.event.clone()), status, repeated: false });
        appended.push(logged);
    }
    let writes = verdicts.into_iter().map(|verdict| match verdict {
        Verdict::Records(index) => std::mem::take(&mut recorded[index]),
        Verdict::Answered(written) => written,
    });
    Ok(Committed { writes: writes.collect(), position: projection.head().position })
}

fn result_of(reply: Result<Reply, oneshot::RecvError>) -> Result<Committed> {
    reply.map_or_else(|_| Err(writer_lost()), |(result, _)| result)
}

fn writer_lost() -> Error {
    Error::new(Code::OutcomeUnknown, "the ledger's writer stopped before it could answer")
}
