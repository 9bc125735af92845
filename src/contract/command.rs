//! What a layer or an approver can ask of a job.

use serde::Serialize;
use serde_json::Value;

use super::{Actor, Failure, Id, Outcome, check_reason, id::check_key};
use crate::value::{self, Digest, Edit};
use crate::{Code, Error, Result};

/// One request about one job.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub job_id: Id,
    pub action: Action,
    pub reason: String,
    /// The layer that acts. For a step of the lifecycle it defaults to the one that the policy names.
    pub layer: Option<String>,
    /// Makes the request safe to repeat. It is scoped to the job and kept for good.
    pub key: Option<String>,
}

/// Its JSON form is what an idempotency key is compared on, so revisions are left out of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Creates the job. The compiler completes the contract if its capability is declared.
    Create {
        contract: Value,
        /// The run that the job belongs to. Such a job has the default fields.
        #[serde(skip)]
        run_id: Option<Id>,
    },
    /// Creates the job of a tool call, whose caller is the actor. Such a job has the default fields.
    Call {
        contract: Value,
        session: Option<Id>,
    },
    Append {
        #[serde(skip)]
        expected_revision: u64,
        edit: Edit,
    },
    Approve {
        /// The revision that the approver read.
        #[serde(skip)]
        revision: u64,
        overrule: bool,
    },
    Reject {
        #[serde(skip)]
        revision: u64,
    },
    Revoke {
        /// The position of the approval that the approver read. `None` is whichever is valid.
        #[serde(skip)]
        approval: Option<u64>,
    },
    /// Records that the job's `within` or `valid_for` has run out, if it has. The event is the ledger's own, so
    /// anyone may ask for it.
    Expire,
    Queue,
    Start {
        #[serde(skip)]
        revision: u64,
    },
    Finish(Outcome),
    /// Finishes a question with a person's answer. It takes an approver.
    Answer(Outcome),
    Cancel,
    /// Cancels a run's job on its engine's behalf, and says what that means for the job's step.
    Withdraw(Failure),
    /// Keeps what a job had printed and written when it was cancelled at work. The job stays cancelled.
    Salvage(Outcome),
}

impl Command {
    /// A command without an idempotency key. For a change, use [`Command::append`].
    pub fn new(job_id: &Id, action: Action, reason: impl Into<String>) -> Self {
        Self { job_id: job_id.clone(), action, reason: reason.into(), layer: None, key: None }
    }

    /// Creates a job with its first contract.
    pub fn create(job_id: &Id, contract: Value, reason: impl Into<String>) -> Self {
        Self::new(job_id, Action::Create { contract, run_id: None }, reason)
    }

    /// Changes the contract as `layer`, if it is still at `expected_revision`.
    pub fn append(
        job_id: &Id,
        layer: &str,
        expected_revision: u64,
        edit: Edit,
        reason: impl Into<String>,
    ) -> Self {
        Self {
            layer: Some(layer.to_owned()),
            ..Self::new(job_id, Action::Append { expected_revision, edit }, reason)
        }
    }

    /// Records that the job's approval is overdue, if it is.
    pub fn expire(job_id: &Id) -> Self {
        Self::new(job_id, Action::Expire, "its time has come")
    }

    /// Makes a repeat return the first result, and record nothing.
    #[must_use]
    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Refuses what is wrong with the request whatever the job's state.
    pub fn check(&self) -> Result<()> {
        check_reason(&self.reason)?;
        self.key.as_deref().map_or(Ok(()), check_key)?;
        match &self.action {
            Action::Create { contract, .. } | Action::Call { contract, .. } if !contract.is_object() => {
                Err(Error::new(Code::BadInput, "a contract is a JSON object"))
            }
            Action::Create { contract, .. } | Action::Call { contract, .. } => value::check(contract),
            Action::Append { edit, .. } => edit.check(),
            Action::Withdraw(failure) => value::check(&value::to_value(failure)),
            Action::Finish(outcome) | Action::Answer(outcome) | Action::Salvage(outcome) => {
                let Outcome { output, files, logs, calls, failure } = outcome;
                value::check(&value::to_value(&(files, logs, calls, failure)))?;
                output.as_ref().map_or(Ok(()), value::check)
            }
            Action::Approve { .. }
            | Action::Reject { .. }
            | Action::Revoke { .. }
            | Action::Expire
            | Action::Queue
            | Action::Start { .. }
            | Action::Cancel => Ok(()),
        }
    }

    /// What must be the same for a repeat under the same key to count as a retry.
    pub(crate) fn fingerprint(&self, actor: &Actor) -> Digest {
        let mut action = value::to_value(&self.action);
        if let Action::Revoke { .. } = self.action {
            // Stored revocations have their keys' fingerprints in this form, so it must not change.
            action = "revoke".into();
        }
        // A whole contract carries its revision, which a retry may have refreshed.
        value::pointer::remove(&mut action, "/append/edit/replace/contract_revision");
        Digest::of_json(&(actor.name(), &self.layer, &self.reason, action))
    }
}
