//! What the answer to a request has to work with.
//!
//! An answer is asynchronous, and never blocks a thread of the runtime. A caller who waits for it on a thread of
//! its own lends that thread, so the same code then reads and writes in place, and starts no other.

use std::sync::Arc;

use super::Service;
use crate::Result;
use crate::contract::{Actor, Command, Id, Job, LEDGER, Outcome, Policy};
use crate::ledger::{Attachments, Commit, Committed, Ledger, RunSummary, Write};

const PAGE_ITEMS: usize = 100;
/// Bounds what one request over the network can make the server hold.
const PAGE_ITEMS_MAX: usize = 10_000;

/// One request in progress, whose caller has passed the checks of access.
#[derive(Clone)]
pub struct ApiCall {
    pub(super) service: Service,
    pub(super) actor: Actor,
    /// Small files that the request refers to, which ride in its commit.
    pub(super) attachments: Attachments,
    /// The request holds memory that others may be waiting for, so it must not wait long.
    pub(super) is_large: bool,
    /// The request has its thread to itself, so blocking work needs no other.
    pub(super) may_block: bool,
}

impl ApiCall {
    /// Does work that may block: in place if this thread may, and otherwise on one of the threads for requests.
    pub(super) async fn blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.may_block {
            return work(self);
        }
        self.service.clone().on_thread(move || work(Self { may_block: true, ..self })).await
    }

    /// Returns once the commit is durable.
    pub(super) async fn commit(&self, commit: Commit) -> Result<Committed> {
        if self.may_block { self.ledger().commit(commit) } else { self.ledger().commit_async(commit).await }
    }

    // These reads take no thread if memory can answer them, or if this one may block.

    pub(super) async fn job(&self, job_id: &Id) -> Result<Job> {
        if self.may_block { self.ledger().job(job_id) } else { self.ledger().job_async(job_id).await }
    }

    /// Records the expiry of an approval that is overdue, so that a reader with no server sees how it stands.
    /// Returns whether the job should be read again. Someone who cannot write the ledger sees the due time.
    pub(super) async fn expire_if_overdue(&self, job: &Job) -> Result<bool> {
        if !job.status.approval.is_overdue(self.ledger().now()) {
            return Ok(false);
        }
        let expiry = Commit::new(&Actor::local(LEDGER)?).with(Command::expire(job.id()));
        Ok(self.commit(expiry).await.is_ok())
    }

    pub(super) async fn run(&self, run_id: &Id) -> Result<Option<RunSummary>> {
        if self.may_block { self.ledger().run(run_id) } else { self.ledger().run_async(run_id).await }
    }

    pub(super) async fn policy_of(&self, job: &Job) -> Result<Arc<Policy>> {
        if self.may_block { self.ledger().policy_of(job) } else { self.ledger().policy_of_async(job).await }
    }

    pub(super) async fn outcome(&self, job_id: &Id) -> Result<Option<Arc<Outcome>>> {
        if self.may_block { self.ledger().outcome(job_id) } else { self.ledger().outcome_async(job_id).await }
    }

    pub(super) fn ledger(&self) -> &Ledger {
        self.service.ledger()
    }

    /// The caller's commit of `writes`, with the request's files.
    pub(super) fn commit_of(&mut self, writes: Vec<Write>) -> Commit {
        Commit { writes, attachments: std::mem::take(&mut self.attachments), ..Commit::new(&self.actor) }
    }

    /// How many items a page gets when `limit` are asked for.
    pub(super) fn page_size(&self, limit: Option<usize>) -> usize {
        let most = if self.actor.is_authenticated() { PAGE_ITEMS_MAX } else { usize::MAX };
        limit.unwrap_or(PAGE_ITEMS).clamp(1, most)
    }
}
