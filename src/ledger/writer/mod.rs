//! Group commit: the commits that arrive during one sync share the next.
//!
//! One thread leads at a time. A caller who finds no leader writes on its own thread, so a lone
//! writer pays for no thread switch. Under load the lead passes to a background thread.
//!
//! Invariants:
//! - Commits are decided under the log's lock, each on what those before it left.
//! - They are decided in the order of their arrival, except that one which must wait for the index is deferred,
//!   and lets those pass that memory can decide.
//! - A commit applies whole or not at all, and its refusal fails no other commit of its group.
//! - A group is one append. Its view is published after the sync, and its callers are answered after that.
//! - After any error but `outcome-unknown`, nothing of the commit is stored, and it may be sent again.
//! - While a commit is queued there is a leader, so every caller gets an answer.

mod commit;
mod group;
pub(super) mod refused;
mod stage;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

pub use commit::{Commit, Committed, RunWrite, Write, Written};
use group::{Group, Prepared};
use parking_lot::Mutex;

use super::background::Background;
use super::projection::needs_index;
use super::replica::Replica;
use crate::value::Time;
use crate::{Code, Error, Result};

/// Past this many queued commits, callers are told to come back.
const QUEUED_MAX: usize = 65_536;
/// Bounds how long one group keeps the lock from other processes.
const GROUP_COMMITS_MAX: usize = 1024;
/// How long a commit waits for the index before it is deferred. A process that is at work hands it over sooner.
const INDEX_WAIT_MAX: Duration = Duration::from_millis(100);
/// Yielding wakes another of the runtime's threads, which is too dear for each commit of a lone caller.
const YIELD_EVERY: u32 = 7;

pub(super) struct Writer {
    replica: Arc<Replica>,
    clock: Arc<dyn Fn() -> Time + Send + Sync>,
    queue: Mutex<Queue>,
    thread: Background<Self>,
    /// It waits for the index on behalf of the deferred commits, and holds no lock meanwhile.
    index_waiter: Background<Self>,
    /// Whether the last append took so long that it must not be done on a runtime's thread.
    is_disk_slow: AtomicBool,
    /// Each call of [`Writer::commit_async`] in progress holds a clone.
    callers: Arc<()>,
    lone_calls: AtomicU32,
}

#[derive(Default)]
struct Queue {
    commits: VecDeque<Queued>,
    deferred: Vec<Queued>,
    /// The first commits have been deferred already, so they wait for the index for as long as it takes.
    has_requeued: bool,
    leader: Leader,
}

#[derive(Default, PartialEq)]
enum Leader {
    #[default]
    Nobody,
    Caller,
    Background,
}

type Queued = (Prepared, oneshot::Sender<Reply>);

type Reply = Result<Committed>;

impl Writer {
    pub fn new(replica: Arc<Replica>, clock: Arc<dyn Fn() -> Time + Send + Sync>) -> Arc<Self> {
        Arc::new(Self {
            replica,
            clock,
            queue: Mutex::default(),
            thread: Background::new("jobledger-writer", Self::write_queued),
            index_waiter: Background::new("jobledger-defer", Self::wait_for_index),
            is_disk_slow: AtomicBool::new(false),
            callers: Arc::default(),
            lone_calls: AtomicU32::new(0),
        })
    }

    pub fn commit(self: &Arc<Self>, commit: Commit) -> Result<Committed> {
        let mut own = Group::of(Prepared::new(commit)?, self.brief_index_timeout());
        if self.take_lead() {
            let result = self.write_group(&mut own).remove(0);
            self.step_down();
            if !result.as_ref().is_err_and(needs_index) {
                return result;
            }
        }
        result_of(self.enqueue(own.commits.remove(0))?.recv())
    }

    pub async fn commit_async(self: &Arc<Self>, commit: Commit) -> Result<Committed> {
        let mut own = Group::of(Prepared::new(commit)?, Some(Duration::ZERO));
        let callers = self.callers.clone();
        let is_alone = || Arc::strong_count(&callers) == 2;
        if is_alone() && self.lone_calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(YIELD_EVERY) {
            // Tasks that are ready to commit too get to show themselves.
            tokio::task::yield_now().await;
        }
        if is_alone() && !self.is_disk_slow.load(Ordering::Relaxed) && self.take_lead() {
            let result = self.replica.try_lock().map(|locked| self.write_locked(locked, &mut own).remove(0));
            self.step_down();
            if let Some(result) = result
                && !result.as_ref().is_err_and(needs_index)
            {
                return result;
            }
        }
        result_of(self.enqueue(own.commits.remove(0))?.await)
    }

    pub fn submit(
        self: &Arc<Self>,
        commit: Commit,
    ) -> impl Future<Output = Result<Committed>> + Send + use<> {
        let reply = Prepared::new(commit).and_then(|prepared| self.enqueue(prepared));
        async move { result_of(reply?.await) }
    }

    /// Writes well-formed commits as one group, on this thread.
    #[cfg(test)]
    pub fn commit_group(&self, commits: Vec<Commit>) -> Vec<Result<Committed>> {
        let commits = commits.into_iter().map(|commit| Prepared::new(commit).unwrap()).collect();
        self.write_group(&mut Group {
            commits,
            index_timeout: Some(self.replica.timeout),
            ..Group::default()
        })
    }

    /// Stops the threads, once every commit has its answer.
    pub fn close(self: &Arc<Self>) {
        self.thread.stop();
        self.index_waiter.stop();
        loop {
            self.write_queued();
            if self.queue.lock().deferred.is_empty() {
                return;
            }
            self.wait_for_index();
        }
    }

    /// Makes the caller the leader, if it may write on its own thread.
    fn take_lead(&self) -> bool {
        let mut queue = self.queue.lock();
        let is_free = queue.leader == Leader::Nobody && queue.deferred.is_empty();
        if is_free {
            queue.leader = Leader::Caller;
        }
        is_free
    }

    fn step_down(self: &Arc<Self>) {
        let mut queue = self.queue.lock();
        queue.leader = Leader::Nobody;
        self.hand_over(&mut queue);
    }

    fn enqueue(self: &Arc<Self>, prepared: Prepared) -> Result<oneshot::Receiver<Reply>> {
        let (sender, reply) = oneshot::channel();
        let mut queue = self.queue.lock();
        if queue.commits.len() + queue.deferred.len() >= QUEUED_MAX {
            return Err(Error::new(Code::Busy, format!("{QUEUED_MAX} commits are already waiting")));
        }
        queue.commits.push_back((prepared, sender));
        self.hand_over(&mut queue);
        Ok(reply)
    }

    /// Gives the lead to the background thread, if there are commits and no leader.
    fn hand_over(self: &Arc<Self>, queue: &mut Queue) {
        if queue.leader == Leader::Nobody && !queue.commits.is_empty() {
            queue.leader = Leader::Background;
            self.thread.wake(self);
        }
    }

    fn brief_index_timeout(&self) -> Option<Duration> {
        Some(self.replica.timeout.min(INDEX_WAIT_MAX))
    }

    /// The background thread's round: it leads until the queue is empty.
    fn write_queued(self: &Arc<Self>) -> Option<Duration> {
        loop {
            let mut queue = self.queue.lock();
            if queue.leader != Leader::Background {
                return None;
            }
            if queue.commits.is_empty() {
                queue.leader = Leader::Nobody;
                return None;
            }
            let may_defer = !std::mem::take(&mut queue.has_requeued);
            let mut group = Group::default();
            if !may_defer {
                group.index_timeout = Some(self.replica.timeout);
            } else if queue.deferred.is_empty() {
                group.index_timeout = self.brief_index_timeout();
            }
            queue.move_to(&mut group);
            drop(queue);

            let results = self.write_group(&mut group);
            let mut deferred = Vec::new();
            for ((prepared, sender), result) in group.commits.into_iter().zip(group.senders).zip(results) {
                if may_defer && result.as_ref().is_err_and(needs_index) {
                    deferred.push((prepared, sender));
                } else {
                    _ = sender.send(result);
                }
            }
            if !deferred.is_empty() {
                self.queue.lock().deferred.extend(deferred);
                self.index_waiter.wake(self);
            }
        }
    }

    /// The index waiter's round: it puts the deferred commits back at the front of the queue, or fails them.
    fn wait_for_index(self: &Arc<Self>) -> Option<Duration> {
        if self.queue.lock().deferred.is_empty() {
            return None;
        }
        let opened = self.replica.open_index();
        let mut queue = self.queue.lock();
        for (prepared, sender) in std::mem::take(&mut queue.deferred).into_iter().rev() {
            match &opened {
                Ok(()) => queue.commits.push_front((prepared, sender)),
                Err(error) => _ = sender.send(Err(error.clone())),
            }
        }
        queue.has_requeued |= opened.is_ok();
        self.hand_over(&mut queue);
        None
    }
}

impl Queue {
    /// Moves as many commits to a group as it has room for. Those that were deferred need a new group.
    fn move_to(&mut self, group: &mut Group) {
        if self.has_requeued {
            return;
        }
        let count = self.commits.len().min(GROUP_COMMITS_MAX - group.commits.len());
        for (prepared, sender) in self.commits.drain(..count) {
            group.commits.push(prepared);
            group.senders.push(sender);
        }
    }
}

fn result_of(reply: Result<Reply, oneshot::RecvError>) -> Result<Committed> {
    reply.map_err(|_| writer_lost())?
}

fn writer_lost() -> Error {
    Error::new(Code::OutcomeUnknown, "the ledger's writer stopped before it could answer")
}
