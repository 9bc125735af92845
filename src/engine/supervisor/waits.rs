//! The timers of questions and waits.
//!
//! When one is due, any process records that in the job's contract. That is news for the job's run like any other,
//! so the run wakes wherever it is or next goes, and its machine ends the job.

use super::{Supervisor, timers::Timer};
use crate::Result;
use crate::contract::{Actor, Job, LEDGER, Waiting};
use crate::ledger::Commit;

impl Supervisor {
    /// Sets the timer of a job that waits, if it has a due time.
    pub(super) fn watch_wait(&self, job: &Job) {
        if let Some(Waiting { due: Some(due), expired: false, .. }) = Waiting::of_open(job) {
            self.timers.set(Timer::Due(job.id().clone()), due);
        }
    }

    /// Records that the job's time has come, or else sets its timer again.
    pub(super) async fn check_wait(&self, job: &Job, waiting: &Waiting) -> Result<()> {
        if waiting.expired || !waiting.is_over(self.ledger.now()) {
            self.watch_wait(job);
            return Ok(());
        }
        // Whoever got there first may only have changed the job, so it is looked at once more.
        self.check_again_later(job.id());
        self.commit_unless_overtaken(Commit::new(&Actor::local(LEDGER)?).with(Waiting::expire(job))).await
    }
}
