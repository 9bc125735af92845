//! Jobs for calls whose work someone else does, such as an action that a coding agent asks permission for.
//!
//! The caller makes the job, waits for its decision, does the work once it has started, and finishes it. The
//! ordinary rules decide each of those steps, so an approval is of exactly these inputs, and is used once.

use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::contract::{Action, Actor, ApprovalState, Capability, Command, Failure, Id, Job, Outcome};
use crate::ledger::{Commit, Fence, Filter, Ledger, Write};
use crate::{Class, Result};

/// Makes and ends such jobs in the name of one actor.
#[derive(Clone)]
#[doc(hidden)]
pub struct Calls {
    ledger: Ledger,
    actor: Actor,
    /// The run that the jobs belong to.
    run_id: Option<Id>,
    fence: Fence,
}

/// A call to make a job for.
pub(crate) struct NewCall {
    pub job_id: Id,
    /// It says whether the call needs approval.
    pub capability: Capability,
    pub inputs: Value,
    pub reason: String,
}

/// Whether a call may be made.
pub(crate) enum Verdict {
    /// Its job has started, and the caller must finish it.
    Started,
    /// Its job is cancelled, for this reason.
    Refused(String),
}

impl Calls {
    /// For the jobs of a run, whose driver has `fence`.
    pub(crate) fn of_run(ledger: &Ledger, actor: &Actor, run_id: &Id, fence: Fence) -> Self {
        Self { ledger: ledger.clone(), actor: actor.clone(), run_id: Some(run_id.clone()), fence }
    }

    /// Makes the call's job. One that needs no approval starts in the same commit. Any other has no verdict yet.
    pub(crate) async fn open(&self, call: NewCall) -> Result<Option<Verdict>> {
        let job_id = call.job_id.clone();
        let needs_approval = call.capability.needs_approval();
        let mut commit = self.creation(call);
        if !needs_approval {
            push_start(&mut commit, &job_id, 1, "it needs no approval");
        }
        self.ledger.commit_async(commit).await?;
        Ok((!needs_approval).then_some(Verdict::Started))
    }

    /// Records a call that is refused at once.
    pub(crate) async fn refuse(&self, call: NewCall, reason: String) -> Result<Verdict> {
        let withdrawal = withdrawal(&call.job_id, &reason);
        self.ledger.commit_async(self.creation(call).with(withdrawal)).await?;
        Ok(Verdict::Refused(reason))
    }

    /// Waits until the job is approved and starts it, or until it is rejected or cancelled.
    ///
    /// The caller will do what it asked for, so the approval of an amended job counts as a refusal.
    pub(crate) async fn verdict(&self, job_id: &Id) -> Result<Verdict> {
        let after = Some(self.ledger.position_async().await?);
        let mut changes = self.ledger.follow(Filter { after, ..Filter::of(job_id) });
        loop {
            let job = self.ledger.job_async(job_id).await?;
            match self.act_on(&job).await {
                Ok(Some(verdict)) => return Ok(verdict),
                Ok(None) => {}
                // Someone has changed the job since it was read, and that event is on its way.
                Err(_) if self.ledger.job_async(job_id).await?.status.position > job.status.position => {}
                Err(error) => return Err(error),
            }
            changes.next().await?;
        }
    }

    /// Finishes a job that has started, unless someone has cancelled it.
    pub(crate) async fn finish(&self, job_id: &Id, outcome: Outcome, reason: &str) -> Result<()> {
        self.close(Command::new(job_id, Action::Finish(outcome), reason)).await
    }

    /// Cancels a job, unless it is closed.
    pub(crate) async fn withdraw(&self, job_id: &Id, reason: &str) -> Result<()> {
        self.close(withdrawal(job_id, reason)).await
    }

    async fn act_on(&self, job: &Job) -> Result<Option<Verdict>> {
        let approval = &job.status.approval;
        let reason = if job.status.phase.is_closed() {
            return Ok(Some(Verdict::Refused("it was cancelled".into())));
        } else if approval.state == ApprovalState::Rejected {
            super::machine::rejection(job)
        } else if !approval.state.allows_start() {
            return Ok(None);
        } else if job.covered_revision > 1 {
            "it was amended, and the caller can only do what it asked for".to_owned()
        } else {
            let mut commit = self.commit();
            push_start(&mut commit, job.id(), job.revision(), "it is approved");
            self.ledger.commit_async(commit).await?;
            return Ok(Some(Verdict::Started));
        };
        self.withdraw(job.id(), &reason).await?;
        Ok(Some(Verdict::Refused(reason)))
    }

    async fn close(&self, command: Command) -> Result<()> {
        let job_id = command.job_id.clone();
        let Err(error) = self.ledger.commit_async(self.commit().with(command)).await else { return Ok(()) };
        match self.ledger.job_async(&job_id).await {
            Ok(job) if job.status.phase.is_closed() => Ok(()),
            Err(missing) if missing.code().class() == Class::NotFound => Ok(()),
            Ok(_) | Err(_) => Err(error),
        }
    }

    fn creation(&self, NewCall { job_id, capability, inputs, reason }: NewCall) -> Commit {
        let contract = json!({"capability": capability.pin(), "inputs": inputs});
        let mut commit = self.commit();
        commit.push(Write::Capability {
            capability: Arc::new(capability),
            listed: false,
            reason: format!("used by {job_id}"),
            key: None,
        });
        commit.with(Command::new(&job_id, Action::Create { contract, run_id: self.run_id.clone() }, reason))
    }

    fn commit(&self) -> Commit {
        Commit { fence: self.fence.clone(), ..Commit::new(&self.actor) }
    }
}

impl fmt::Debug for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Calls").field("run_id", &self.run_id).finish_non_exhaustive()
    }
}

fn push_start(commit: &mut Commit, job_id: &Id, revision: u64, reason: &str) {
    commit.push(Command::new(job_id, Action::Queue, reason));
    commit.push(Command::new(job_id, Action::Start { revision }, "its caller does the work"));
}

fn withdrawal(job_id: &Id, reason: &str) -> Command {
    let failure = Failure { message: reason.to_owned(), ..Failure::default() };
    Command::new(job_id, Action::Withdraw(failure), reason)
}
