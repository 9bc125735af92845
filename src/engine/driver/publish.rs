//! Publishes the work in a run's checkout whenever the run stops or waits.

use std::path::Path;

use super::Driver;
use crate::Result;
use crate::engine::{Worktree, off_thread};

impl Driver {
    /// Copies the checkout's work to the user's repository. The run's status says how that went.
    pub(super) async fn publish(&mut self) -> Result<()> {
        if let Some(worktree) = self.worktree.clone() {
            self.kept = Some(off_thread(move || worktree.publish()).await?);
        }
        Ok(())
    }

    /// Notes, once between two publications, that a job is at work in the checkout.
    pub(super) async fn note_unpublished(&mut self) -> Result<()> {
        if let Some(worktree) = &self.worktree
            && self.kept.take().is_some()
        {
            let worktree = worktree.clone();
            off_thread(move || worktree.note_unpublished()).await?;
        }
        Ok(())
    }

    /// Whether a run that is over left work in its checkout alone, as it does if publishing failed or the
    /// driver was killed. Publishing twice would bring back a branch that the user has merged and deleted.
    pub(super) async fn has_work_to_publish(&mut self) -> Result<bool> {
        if !self.pinned().worktree {
            return Ok(false);
        }
        let ledger = self.engine.ledger.clone();
        let run_id = self.id().clone();
        self.kept = off_thread(move || Ok(Worktree::status(&ledger, &run_id))).await?;
        Ok(self.kept.as_ref().is_some_and(|kept| kept.branch.is_none() && Path::new(&kept.checkout).exists()))
    }
}
