//! Puts a run's checkout into the contracts that need approval, so that the ordinary rules cover it.
//!
//! The materializer writes it with the job, and again whenever it has changed, which voids an approval.
//! An approved job starts only in a turn that has made that check, and runs alone.

use std::sync::Arc;

use serde_json::Value;

use super::turn::Turn;
use super::{Lookup, RunMachine};
use crate::contract::{ApprovalState, Command, Event, Id, Job, MATERIALIZER};
use crate::ledger::Attachments;
use crate::value::{self, Edit};
use crate::{Code, Error, Result};

/// Where a contract holds the checkout.
pub(crate) const CHECKOUT: &str = "/settings/checkout";

/// A run's checkout at one moment.
pub(crate) struct CheckoutReading {
    /// Its commits, its tree and its diff as a stored file; or else the `error` in reading it.
    pub fields: Value,
    /// The diff.
    pub attachments: Attachments,
    /// The run's first event, which the rules consult about any change to a covered field.
    pub run_started: Arc<Event>,
}

impl RunMachine {
    /// Covers the checkout in each new job that needs approval. While no job is at work in the checkout, it
    /// also brings the older ones up to date.
    pub(super) async fn cover_checkout(&mut self, turn: &mut Turn, lookup: &mut impl Lookup) -> Result<()> {
        if !self.projection.run.start().worktree {
            return Ok(());
        }
        for job_id in self.jobs_to_cover(turn) {
            if turn.checkout.is_none() {
                turn.checkout = Some(lookup.checkout().await?);
            }
            let (Some(job), Some(checkout)) = (self.job(turn, &job_id), &turn.checkout) else { continue };
            let covered = job.contract()?.pointer(CHECKOUT).unwrap_or(&Value::Null);
            // An error may name a temporary folder, and so never be the same twice.
            let is_unreadable = covered["error"].is_string() && checkout.fields["error"].is_string();
            if is_unreadable || value::equal(covered, &checkout.fields) {
                continue;
            }
            let reason = match covered {
                Value::Null => "the approval covers the run's checkout",
                _ => "the run's checkout has changed",
            };
            let edit = Edit::set(CHECKOUT, checkout.fields.clone());
            let command = Command::append(&job_id, MATERIALIZER, job.revision(), edit, reason);
            turn.commit.attachments.extend(checkout.attachments.clone());
            self.apply(turn, command)?;
            self.review(job_id);
        }
        Ok(())
    }

    /// Whether a job has to wait, so that no step changes the checkout under an approved one.
    pub(super) fn waits_for_checkout(&self, turn: &Turn, next: &Id) -> bool {
        if !self.projection.run.start().worktree || self.running.is_empty() && turn.started.is_empty() {
            return false;
        }
        let together = self.running.iter().chain(&turn.started).chain([next]);
        together.filter_map(|job_id| self.job(turn, job_id)).any(is_approved)
    }

    /// The unstarted jobs that are approved or wait to be, if their cover may be out of date. A rejected job
    /// is left alone, since a change would undo the rejection.
    fn jobs_to_cover(&self, turn: &Turn) -> Vec<Id> {
        use ApprovalState::{Pending, Stale, Valid};
        let job_ids = self.projection.jobs.keys().chain(turn.jobs.keys());
        let mut jobs: Vec<&Job> = job_ids.filter_map(|job_id| self.job(turn, job_id)).collect();
        jobs.retain(|job| {
            self.is_unstarted(turn, job.id()) && matches!(job.status.approval.state, Pending | Stale | Valid)
        });
        let is_quiet = self.running.is_empty() && turn.started.is_empty();
        let may_differ = !self.results.is_empty()
            || jobs.iter().any(|job| is_approved(job) || self.unreviewed.contains(job.id()));
        if !is_quiet || !may_differ {
            jobs.retain(|job| !self.projection.jobs.contains_key(job.id()));
        }
        let mut job_ids: Vec<Id> = jobs.into_iter().map(|job| job.id().clone()).collect();
        job_ids.sort_unstable();
        job_ids.dedup();
        job_ids
    }
}

/// Refuses to start a job whose approver could not be shown the checkout.
pub(super) fn require_shown(contract: &Value) -> Result<()> {
    let Some(error) = contract.pointer(CHECKOUT).and_then(|checkout| checkout["error"].as_str()) else {
        return Ok(());
    };
    Err(Error::new(Code::GitFailed, format!("no approval can cover the run's checkout: {error}")))
}

fn is_approved(job: &Job) -> bool {
    job.status.approval.state == ApprovalState::Valid
}
