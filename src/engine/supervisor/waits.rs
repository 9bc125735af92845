//! The timers of questions, waits and approvals.
//!
//! When one is due, any process records that on the job. That is news for the job's run like any other,
//! so the run wakes wherever it is or next goes, and its machine ends the job.

use super::{Supervisor, leases::PAUSE_AFTER_ERROR, timers::Timer};
use crate::Result;
use crate::contract::{Actor, Command, Event, Id, Job, LEDGER, Phase, Waiting};
use crate::ledger::Commit;

impl Supervisor {
    /// Sets the timer of a job that waits, if it has a due time.
    pub(super) fn watch_wait(&self, job: &Job) {
        if let Some(Waiting { due: Some(due), expired: false, .. }) = Waiting::of_open(job) {
            self.timers.set(Timer::Due(job.id().clone()), due);
        }
        if let Some(due) = job.status.approval.due {
            self.timers.set(Timer::Approval(job.id().clone()), due);
        }
    }

    /// Keeps the timer of a job's approval in step with one of the job's events.
    pub(super) fn route_approval_timer(&self, job_id: &Id, event: &Event) {
        let is_past_approval = event.phase.is_some_and(|phase| phase == Phase::Started || phase.is_closed());
        match event.due {
            Some(due) if self.answers_for_due_time(event) => {
                self.timers.set(Timer::Approval(job_id.clone()), due)
            }
            None if is_past_approval || event.terms.is_some() => {
                self.timers.cancel(&Timer::Approval(job_id.clone()))
            }
            Some(_) | None => {}
        }
    }

    /// Records that the job's approval has expired, or else sets its timer again.
    pub(super) async fn check_approval(&self, job: &Job) -> Result<()> {
        if !job.status.approval.is_overdue(self.ledger.now()) {
            self.watch_wait(job);
            return Ok(());
        }
        // The job may have a new time limit after this commit, or after another that came first.
        self.timers.set(Timer::Approval(job.id().clone()), self.ledger.now().plus(PAUSE_AFTER_ERROR));
        self.commit_unless_overtaken(Commit::new(&Actor::local(LEDGER)?).with(Command::expire(job.id())))
            .await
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
