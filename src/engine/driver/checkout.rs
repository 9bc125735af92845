//! Puts a run's checkout into the contracts that need approval, so that the ordinary rules cover it.
//!
//! The materializer writes it with the job, and again whenever it has changed, which voids an approval.
//! An approved job starts only in a turn that began with that check, and runs alone.

use serde_json::{Value, json};

use super::turn::Turn;
use super::{Driver, Progress, runs_here};
use crate::contract::{ApprovalState, Command, Id, Job, MATERIALIZER, Phase};
use crate::engine::{Checkout, Worktree, off_thread};
use crate::ledger::{Attachments, Commit};
use crate::value::{self, Edit};
use crate::{Class, Code, Error, Result};

/// Holds the fields of a [`Checkout`], with the diff as a stored file; or else the `error` in reading it.
pub(crate) const CHECKOUT: &str = "/settings/checkout";

impl Driver {
    /// The next turn, with the run's checkout, if it has one, covered.
    pub(super) async fn prepare_covered(&mut self) -> Result<Turn> {
        let Some(worktree) = self.worktree.clone() else { return self.prepare() };
        self.cover_again(&worktree).await?;
        let mut turn = self.prepare()?;
        let asked = turn.news.iter().filter_map(|news| match news {
            Progress::NeedsApproval { job_id, .. } => Some(job_id.clone()),
            _ => None,
        });
        let new: Vec<_> = asked.filter(|job_id| !self.projection.jobs.contains_key(job_id)).collect();
        if !new.is_empty() {
            let (checkout, attachments) = self.read_checkout(&worktree).await?;
            turn.commit.attachments.extend(attachments);
            for job_id in new {
                turn.commit.push(cover(&job_id, 1, &checkout, "the approval covers the run's checkout"));
            }
        }
        Ok(turn)
    }

    /// Whether the next job in line has to wait, so that no step changes the checkout under an approved one.
    pub(super) fn waits_for_checkout(&self, turn: &Turn) -> bool {
        if self.worktree.is_none() || self.running.is_empty() && turn.started.is_empty() {
            return false;
        }
        let is_approved = |job: &Job| job.status.approval.state == ApprovalState::Valid;
        let starting = turn.started.iter().map(|(job_id, _)| job_id).chain(self.queue.front());
        let starting = starting.filter_map(|job_id| self.projection.jobs.get(job_id));
        starting.chain(self.projection.jobs.values().filter(|job| runs_here(job))).any(is_approved)
    }

    /// Brings the contracts that wait up to date, in a commit of its own, once no job is at work.
    async fn cover_again(&mut self, worktree: &Worktree) -> Result<()> {
        loop {
            let may_differ = |job: &Job| {
                job.status.approval.state == ApprovalState::Valid
                    || self.unreviewed.contains(job.id())
                    || !self.done.is_empty()
            };
            if !self.running.is_empty() || !self.awaiting_start().any(may_differ) {
                return Ok(());
            }
            let (checkout, attachments) = self.read_checkout(worktree).await?;
            let mut commit = Commit { attachments, ..Commit::new(&self.engine.actor) };
            for job in self.awaiting_start() {
                let covered = job.contract()?.pointer(CHECKOUT).unwrap_or(&Value::Null);
                // An error may name a temporary folder, and so never be the same twice.
                let is_unreadable = covered["error"].is_string() && checkout["error"].is_string();
                if !is_unreadable && !value::equal(covered, &checkout) {
                    commit.push(cover(job.id(), job.revision(), &checkout, "the run's checkout has changed"));
                }
            }
            if commit.writes.is_empty() {
                return Ok(());
            }
            let commit = Commit { fence: self.hold.fence(), ..commit };
            let (sent, seen) = (self.engine.ledger.commit_async(commit).await, self.projection.position);
            self.projection = self.engine.load(self.id()).await?;
            self.review_all();
            match sent {
                // Someone else wrote to one of the jobs first.
                Err(error)
                    if self.projection.position > seen
                        && error.code() != Code::RunHeld
                        && matches!(error.code().class(), Class::Conflict | Class::Refused) => {}
                sent => return sent.map(drop),
            }
        }
    }

    /// The unstarted jobs that are approved or wait to be. A change would undo a rejection.
    fn awaiting_start(&self) -> impl Iterator<Item = &Job> {
        use ApprovalState::{Pending, Stale, Valid};
        self.projection.jobs.values().filter(|job| {
            job.status.phase != Phase::Started && matches!(job.status.approval.state, Pending | Stale | Valid)
        })
    }

    fn read_checkout(
        &self,
        worktree: &Worktree,
    ) -> impl Future<Output = Result<(Value, Attachments)>> + use<> {
        let (worktree, ledger) = (worktree.clone(), self.engine.ledger.clone());
        let workflow = self.pinned().workflow.clone();
        off_thread(move || {
            let mut attachments = Attachments::default();
            let checkout = match worktree.inspect(workflow.capabilities.values().map(|shared| &**shared)) {
                Ok(Checkout { base, head, tree, diff }) => {
                    let diff = ledger.attach_bytes(&mut attachments, "checkout.diff", diff.as_bytes())?;
                    json!({"base": base, "head": head, "tree": tree, "diff": diff})
                }
                Err(error) => json!({"error": format!("{:.1000}", error.to_string())}),
            };
            Ok((checkout, attachments))
        })
    }
}

/// Refuses to start a job whose approver could not be shown the checkout.
pub(super) fn require_shown(contract: &Value) -> Result<()> {
    let Some(error) = contract.pointer(CHECKOUT).and_then(|checkout| checkout["error"].as_str()) else {
        return Ok(());
    };
    Err(Error::new(Code::GitFailed, format!("no approval can cover the run's checkout: {error}")))
}

fn cover(job_id: &Id, revision: u64, checkout: &Value, reason: &str) -> Command {
    Command::append(job_id, MATERIALIZER, revision, Edit::set(CHECKOUT, checkout.clone()), reason)
}
