//! Jobs for calls whose work someone else does: a tool call by an agent that runs elsewhere, or an action that a
//! coding agent asks permission for.
//!
//! The caller makes the job, waits for its decision, does the work once it has started, and finishes it. The
//! ordinary rules decide each of those steps, so an approval is of exactly these inputs, and is used once.

mod attempt;
mod ending;
mod record;
mod replay;
mod tool;
mod waiters;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::contract::{
    Action, Actor, ApprovalState, Capability, Command, Failure, Id, Job, Lease, Outcome, Phase, Span,
};
use crate::ledger::{At, Attachments, Commit, Fence, Filter, Ledger, Write};
use crate::{Class, Code, Result};
pub(crate) use attempt::{Attempt, require_attempt};
pub(crate) use ending::{finish, lost};
pub(crate) use record::CallContext;
pub use record::{Call, CallState};
pub(crate) use replay::Replay;
pub use replay::ReplayedCall;
pub(crate) use tool::Tool;
pub(crate) use waiters::Waiters;

/// Makes and ends such jobs in the name of one actor.
#[derive(Clone)]
#[doc(hidden)]
pub struct Calls {
    ledger: Ledger,
    actor: Actor,
    origin: Origin,
    fence: Fence,
}

/// Where the calls come from.
#[derive(Clone, Debug)]
enum Origin {
    /// A coding agent's job in this run.
    Run(Id),
    /// An agent that runs elsewhere. It holds a started call by a lease.
    Elsewhere { session: Option<Id>, lease: Span, lease_key: String },
}

/// A call to make a job for.
pub(crate) struct NewCall {
    pub job_id: Id,
    /// It says whether the call needs approval.
    pub capability: Capability,
    pub inputs: Value,
    pub reason: String,
    settings: Option<Value>,
    /// The capability's assets, if the ledger may lack them.
    attachments: Attachments,
}

/// Whether a call may be made.
pub(crate) enum Verdict {
    /// Its job has started, and the caller must finish it.
    Started,
    /// Its job is cancelled, for this reason.
    Refused(String),
}

impl NewCall {
    pub fn new(job_id: Id, capability: Capability, inputs: Value, reason: String) -> Self {
        Self { job_id, capability, inputs, reason, settings: None, attachments: Attachments::default() }
    }
}

impl Calls {
    /// For the jobs of a run, whose driver has `fence`.
    pub(crate) fn of_run(ledger: &Ledger, actor: &Actor, run_id: &Id, fence: Fence) -> Self {
        Self { ledger: ledger.clone(), actor: actor.clone(), origin: Origin::Run(run_id.clone()), fence }
    }

    /// Makes the call's job. One that needs no approval starts in the same commit. Any other has no verdict yet.
    pub(crate) async fn open(&self, call: NewCall) -> Result<Option<Verdict>> {
        if self.start_at_once(&call).await? {
            return Ok(Some(Verdict::Started));
        }
        self.propose(&call).await.map(|()| None)
    }

    /// Records a call that is refused at once.
    pub(crate) async fn refuse(&self, call: NewCall, reason: String) -> Result<Verdict> {
        let withdrawal = withdrawal(&call.job_id, &reason);
        self.ledger.commit_async(self.creation(&call).with(withdrawal)).await?;
        Ok(Verdict::Refused(reason))
    }

    /// Waits until the job is approved and starts it, or until it is rejected or cancelled.
    pub(crate) async fn verdict(&self, job_id: &Id) -> Result<Verdict> {
        let verdict = self.verdict_until(job_id, std::future::pending()).await?;
        Ok(verdict.expect("only a verdict ends this wait"))
    }

    /// Finishes a job that has started, unless someone has cancelled it.
    pub(crate) async fn finish(&self, job_id: &Id, outcome: Outcome, reason: &str) -> Result<()> {
        self.close(Command::new(job_id, Action::Finish(outcome), reason)).await
    }

    /// Cancels a job, unless it is closed.
    pub(crate) async fn withdraw(&self, job_id: &Id, reason: &str) -> Result<()> {
        self.close(withdrawal(job_id, reason)).await
    }

    /// Makes and starts the job in one commit. If the rules want an approval first, it writes nothing.
    async fn start_at_once(&self, call: &NewCall) -> Result<bool> {
        let mut commit = self.creation(call);
        commit.push(Command::new(&call.job_id, Action::Queue, "it needs no approval"));
        self.push_start(&mut commit, &call.job_id, 1);
        match self.ledger.commit_async(commit).await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Code::NotApproved => Ok(false),
            Err(error) => Err(error.without_write()),
        }
    }

    /// Makes the job, to wait for its approval.
    async fn propose(&self, call: &NewCall) -> Result<()> {
        self.ledger.commit_async(self.creation(call)).await.map(drop).map_err(crate::Error::without_write)
    }

    /// Like [`Calls::verdict`], but `None` once `interrupted`. That never cuts a commit short.
    async fn verdict_until(
        &self,
        job_id: &Id,
        interrupted: impl Future<Output = ()>,
    ) -> Result<Option<Verdict>> {
        let after = Some(self.ledger.position_async().await?);
        let mut changes = self.ledger.follow(Filter { after, ..Filter::of(job_id) });
        let mut interrupted = pin!(interrupted);
        loop {
            let job = self.ledger.job_async(job_id).await?;
            if job.status.approval.is_overdue(self.ledger.now()) {
                self.ledger.expire_async(job_id).await?;
                continue;
            }
            match self.act_on(&job).await {
                Ok(Some(verdict)) => return Ok(Some(verdict)),
                Ok(None) => {}
                // The job has changed since it was read, or its approval has just run out.
                Err(_) if self.ledger.job_async(job_id).await?.status.position > job.status.position => {
                    continue;
                }
                Err(_) if job.status.approval.is_overdue(self.ledger.now()) => continue,
                Err(error) => return Err(error),
            }
            let expiry = async {
                match job.status.approval.due {
                    Some(due) => tokio::time::sleep(due.since(self.ledger.now())).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = &mut interrupted => return Ok(None),
                changed = changes.next() => drop(changed?),
                () = expiry => {}
            }
        }
    }

    async fn act_on(&self, job: &Job) -> Result<Option<Verdict>> {
        let approval = &job.status.approval;
        let reason = if job.status.phase.is_closed() {
            return Ok(Some(Verdict::Refused("it was cancelled".into())));
        } else if job.status.phase == Phase::Started {
            return Ok(Some(Verdict::Started));
        } else if approval.state == ApprovalState::Rejected {
            super::machine::rejection(job)
        } else if !approval.state.allows_start() {
            return Ok(None);
        } else if !self.can_follow(job).await? {
            "it was amended, and the caller can only do what it asked for".to_owned()
        } else {
            let mut commit = self.commit();
            if job.status.phase == Phase::Draft {
                commit.push(Command::new(job.id(), Action::Queue, "it is approved"));
            }
            self.push_start(&mut commit, job.id(), job.revision());
            self.ledger.commit_async(commit).await?;
            return Ok(Some(Verdict::Started));
        };
        self.withdraw(job.id(), &reason).await?;
        Ok(Some(Verdict::Refused(reason)))
    }

    /// Whether the caller can do the job as it now stands. A coding agent does only what it asked for. An agent
    /// that runs elsewhere is handed the inputs, but calls the tool that it named.
    async fn can_follow(&self, job: &Job) -> Result<bool> {
        if job.covered_revision == 1 {
            return Ok(true);
        }
        match self.origin {
            Origin::Run(_) => Ok(false),
            Origin::Elsewhere { .. } => {
                let ledger = self.ledger.clone();
                let job_id = job.id().clone();
                let first = super::off_thread(move || ledger.job_at(&job_id, At::Revision(1))).await?;
                Ok(first.contract()?["capability"] == job.contract()?["capability"])
            }
        }
    }

    fn push_start(&self, commit: &mut Commit, job_id: &Id, revision: u64) {
        match &self.origin {
            Origin::Run(_) => {
                commit.push(Command::new(job_id, Action::Start { revision }, "its caller does the work"))
            }
            Origin::Elsewhere { lease, lease_key, .. } => {
                let lease = Lease::for_call(&self.actor, lease_key, *lease, self.ledger.now());
                commit.writes.extend(lease.commands(job_id, revision).map(Write::Job));
            }
        }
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

    fn creation(&self, call: &NewCall) -> Commit {
        let NewCall { job_id, capability, inputs, reason, settings, attachments } = call;
        let mut contract = json!({"capability": capability.pin(), "inputs": inputs});
        if let Some(settings) = settings {
            contract["settings"] = settings.clone();
        }
        let mut commit = Commit { attachments: attachments.clone(), ..self.commit() };
        commit.push(Write::Capability {
            capability: Arc::new(capability.clone()),
            listed: false,
            reason: format!("used by {job_id}"),
            key: None,
        });
        let action = match &self.origin {
            Origin::Run(run_id) => Action::Create { contract, run_id: Some(run_id.clone()) },
            Origin::Elsewhere { session, .. } => Action::Call { contract, session: session.clone() },
        };
        commit.with(Command::new(job_id, action, reason))
    }

    fn commit(&self) -> Commit {
        Commit { fence: self.fence.clone(), ..Commit::new(&self.actor) }
    }
}

impl fmt::Debug for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Calls").field("origin", &self.origin).finish_non_exhaustive()
    }
}

/// The call in `job`, with its result if it has one.
pub(crate) async fn read(ledger: &Ledger, job: &Job) -> Result<Call> {
    let outcome = if job.status.phase.is_closed() { ledger.outcome_async(job.id()).await? } else { None };
    Call::of(job, outcome.as_deref())
}

fn withdrawal(job_id: &Id, reason: &str) -> Command {
    let failure = Failure { message: reason.to_owned(), ..Failure::default() };
    Command::new(job_id, Action::Withdraw(failure), reason)
}
