//! Group commit: the commits that arrive during one sync share the next.
//!
//! One thread leads at a time. A caller who finds no leader writes on its own thread, so a lone
//! writer pays for no thread switch. Under load the lead passes to a background thread.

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

use super::Ledger;
use super::log::{Logged, line};
use super::projection::Projection;
use super::replica::{Locked, Shared, State};
use super::store::{Purpose, is_lock_lost};
use crate::contract::{Actor, Capability, Command, Pin, Policy, Status};
use crate::value::Digest;
use crate::{Code, Error, Result};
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

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    /// Each call of [`Ledger::commit_async`] in progress holds a clone.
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

impl Ledger {
    /// Applies all of a commit's writes or none, and returns once they are durable.
    pub fn commit(&self, commit: Commit) -> Result<Committed> {
        let (shared, prepared) = (&self.shared, prepare(commit)?);
        let mut waiting = shared.queue.waiting.lock();
        if !waiting.may_write_alone() {
            let (reply, bell) = (shared.enqueue(&mut waiting, prepared)?, waiting.bell.0.clone());
            drop(waiting);
            bell.wait();
            return result_of(reply.recv());
        }
        waiting.leader = Leader::Caller;
        drop(waiting);
        let result = shared.write_group(&mut Group::of(prepared)).pop().unwrap_or_else(|| Err(writer_lost()));
        shared.step_down();
        result
    }

    /// Like [`Ledger::commit`], from a Tokio runtime. A caller who has nobody to share a sync with
    /// keeps its thread for that sync, since two thread switches would cost as much again. It never
    /// keeps it to wait for another thread or process.
    pub async fn commit_async(&self, commit: Commit) -> Result<Committed> {
        let (shared, prepared) = (&self.shared, prepare(commit)?);
        let callers = shared.queue.callers.clone();
        let is_alone = || Arc::strong_count(&callers) == 2;
        if is_alone() && shared.queue.lone_calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(YIELD_EVERY) {
            // Tasks that are ready to commit too get to show themselves.
            let_ready_tasks_run().await;
        }
        let mut own = Group::of(prepared);
        if is_alone()
            && let Some(written) = shared.write_at_once(&mut own)
        {
            return written;
        }
        let reply = shared.enqueue(&mut shared.queue.waiting.lock(), own.commits.remove(0))?;
        result_of(reply.await)
    }

    /// Like [`Ledger::commit`], without blocking. The commit goes ahead even if the future is dropped.
    pub fn submit(&self, commit: Commit) -> impl Future<Output = Result<Committed>> + Send + use<> {
        let reply = prepare(commit)
            .and_then(|prepared| self.shared.enqueue(&mut self.shared.queue.waiting.lock(), prepared));
        async move { result_of(reply?.await) }
    }

    /// Commits one command, and returns its job's status.
    pub fn send(&self, actor: &Actor, command: Command) -> Result<Status> {
        let mut committed = self.commit(Commit::new(actor).with(command))?;
        Ok(committed
            .writes
            .pop()
            .and_then(|written| written.status)
            .expect("a job's command returns a status"))
    }

    /// Sets the policy of jobs created from now on.
    pub fn set_policy(&self, actor: &Actor, policy: Policy, reason: &str) -> Result<()> {
        let write = Write::Policy { policy: Arc::new(policy), reason: reason.to_owned(), key: None };
        self.commit(Commit::new(actor).with(write)).map(drop)
    }

    /// Declares a capability under its name. Its assets must be stored already.
    pub fn declare(&self, actor: &Actor, capability: Capability, reason: &str) -> Result<Pin> {
        let pin = capability.pin();
        let write = Write::Capability {
            capability: Arc::new(capability),
            listed: true,
            reason: reason.to_owned(),
            key: None,
        };
        self.commit(Commit::new(actor).with(write)).map(|_| pin)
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

impl Shared {
    /// The background writer's round: it leads until nobody is waiting.
    pub fn write_handed_over(self: &Arc<Self>) -> Option<Duration> {
        loop {
            let mut waiting = self.queue.waiting.lock();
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
        let mut waiting = self.queue.waiting.lock();
        if !waiting.may_write_alone() {
            return None;
        }
        waiting.leader = Leader::Caller;
        drop(waiting);
        let written = self.lock_if_free().map(|locked| self.write_locked(locked, own, Duration::ZERO));
        self.step_down();
        let written = written?.and_then(|mut results| results.pop().unwrap_or_else(|| Err(writer_lost())));
        // Another process has the index, which a conflict also needs in order to list what was missed.
        let may_lack_index = |error: &Error| matches!(error.code(), Code::Busy | Code::RevisionConflict);
        Some(written).filter(|written| !written.as_ref().is_err_and(may_lack_index))
    }

    fn step_down(self: &Arc<Self>) {
        let mut waiting = self.queue.waiting.lock();
        waiting.leader = Leader::Nobody;
        self.hand_over(&mut waiting);
    }

    fn hand_over(self: &Arc<Self>, waiting: &mut Waiting) {
        if waiting.leader == Leader::Nobody && !waiting.commits.is_empty() {
            waiting.leader = Leader::Background;
            self.writer.wake(self);
        }
    }

    /// Lock, catch up, decide, append, sync, unlock. Returns a result for each commit.
    fn write_group(self: &Arc<Self>, group: &mut Group) -> Vec<Result<Committed>> {
        let mut written = self.try_write_group(group);
        for _ in 0..RETRIES_MAX {
            if written.as_ref().is_err_and(is_lock_lost) {
                written = self.try_write_group(group);
            }
        }
        written.unwrap_or_else(|error| vec![Err(error); group.commits.len()])
    }

    fn try_write_group(self: &Arc<Self>, group: &mut Group) -> Result<Vec<Result<Committed>>> {
        self.write_locked(self.lock_at_head(Purpose::Append)?, group, self.options.patience)
    }

    /// `patience` is how long to wait for the index, if memory cannot answer.
    fn write_locked(
        self: &Arc<Self>,
        (lock, mut state): Locked,
        group: &mut Group,
        patience: Duration,
    ) -> Result<Vec<Result<Committed>>> {
        state.projection.patience = patience;
        // A bug in a rule must not leave every later caller waiting for a leader that is gone.
        let written = catch_unwind(AssertUnwindSafe(|| self.append_group(group, &mut state)));
        state.projection.patience = self.options.patience;
        let written = self.unless_failed(&mut state, written.unwrap_or_else(|_| Err(writer_lost())));
        drop(lock);
        self.release(state);
        written
    }

    /// The projections run ahead of the log here, and nobody sees them until the two agree again.
    fn append_group(&self, group: &mut Group, state: &mut State) -> Result<Vec<Result<Committed>>> {
        let (projection, mut now) = (&mut state.projection, (self.options.clock)());
        let synced = projection.head();
        let (mut results, mut appended) = (Vec::new(), Vec::new());
        while let Some(Prepared { commit, requests }) = group.commits.get(results.len()) {
            let staged = commit
                .fence
                .check()
                .and_then(|()| {
                    self.account_for_files(commit, decide_commit(commit, requests, projection, now))
                })
                .and_then(|decided| encode(decided, projection, synced.position));
            results.push(match staged {
                Ok((events, verdicts)) => Ok(apply(events, verdicts, projection, &mut appended)?),
                Err(refusal) => Err(refusal),
            });
            // Only an append shows that the lock still held when the late ones came.
            let is_open = (1..OPEN_GROUP_BYTES_MAX).contains(&projection.unwritten.len());
            if is_open && results.len() == group.senders.len() {
                group.take_in(&mut self.queue.waiting.lock());
                // A commit is never judged as of a time before it came, when its token may still have held.
                if results.len() < group.commits.len() {
                    now = (self.options.clock)();
                }
            }
        }
        if !appended.is_empty() {
            self.store.append(synced.offset, synced.position + 1, &projection.unwritten)?;
            projection.unwritten.clear();
            state.witness.note(projection.head().position, &projection.head().hash);
            self.recent.publish(appended);
        }
        Ok(results)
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
    let (mut head, length) = (projection.head(), projection.unwritten.len());
    let logged = events.into_iter().map(|event| {
        line::write(event, &head, &*projection.store, &mut projection.unwritten)
            .inspect(|logged| head = logged.mark())
    });
    let logged: Result<Vec<_>> = logged.collect();
    logged.map(|logged| (logged, writes)).inspect_err(|_| projection.unwritten.truncate(length))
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
        let status = logged.event.job_id().and_then(|id| projection.applied_status(id)).cloned();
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
