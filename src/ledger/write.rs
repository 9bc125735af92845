//! The ways to commit.

use std::sync::Arc;

use super::{Commit, Committed, Ledger, Write};
use crate::Result;
use crate::contract::{Actor, Capability, Command, Pin, Policy, Status};

impl Ledger {
    /// Applies all of a commit's writes or none, and returns once they are durable.
    pub fn commit(&self, commit: Commit) -> Result<Committed> {
        self.inner.writer.commit(commit)
    }

    /// Like [`Ledger::commit`], from a Tokio runtime. While syncs take under a millisecond, a caller who has
    /// nobody to share one with keeps its thread for it, since two thread switches would cost as much again.
    /// It never keeps it to wait for another thread or process.
    pub async fn commit_async(&self, commit: Commit) -> Result<Committed> {
        self.inner.writer.commit_async(commit).await
    }

    /// Like [`Ledger::commit`], without blocking. The commit goes ahead even if the future is dropped.
    pub fn submit(&self, commit: Commit) -> impl Future<Output = Result<Committed>> + Send + use<> {
        self.inner.writer.submit(commit)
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

/// What the background threads do, for a simulation to do on its own thread.
#[cfg(test)]
impl Ledger {
    pub(super) fn commit_group(&self, commits: Vec<Commit>) -> Vec<Result<Committed>> {
        self.inner.writer.commit_group(commits)
    }

    /// Keeps the indexer and the sealer from ever running.
    pub(super) fn stop_threads(&self) {
        self.replica().indexer.stop();
        self.replica().sealer.close();
    }

    pub(super) fn update_index(&self) -> Result<()> {
        self.position()?;
        self.replica().projector().update_index(self.replica().timeout)
    }

    pub(super) fn close_index(&self) {
        _ = self.replica().projector().close_index(self.replica().timeout);
    }
}
