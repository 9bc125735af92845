//! Requests that change jobs. Each becomes a [`Command`], and the ledger's rules do the rest.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{ApiCall, Request, finished_files};
use crate::contract::{Action, Command, EventType, Failure, Id, Outcome, Status, check_key};
use crate::ledger::{Commit, Committed, Ledger, Write, Written};
use crate::value::{self, Edit, FileRef, is_default, pointer};
use crate::{Code, Error, Result};

/// Bounds how long one commit keeps every other writer waiting.
const COMMANDS_MAX: usize = 10_000;

/// Declares each command with the fields that all share, and the enum of them all.
macro_rules! commands {
    ($($(#[$meta:meta])* $variant:ident($request:ident) { $($fields:tt)* })*) => {
        $(
            $(#[$meta])*
            #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
            #[serde(deny_unknown_fields)]
            pub struct $request {
                pub job_id: Id,
                /// Why, for whoever audits this later.
                #[schemars(length(min = 1))]
                pub reason: String,
                /// An idempotency key, which makes the request safe to repeat.
                #[serde(default, skip_serializing_if = "is_default")]
                pub key: Option<String>,
                $($fields)*
            }

            impl Request for $request {
                type Reply = JobWritten;
                const ENDS_IN_COMMIT: bool = true;

                async fn answer(self, call: ApiCall) -> Result<JobWritten> {
                    CommitCommands::of(JobCommand::$variant(self)).answer(call).await.map(CommitWritten::only)
                }
            }
        )*

        /// One command of a commit. Its `type` says which.
        #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
        #[serde(tag = "type", rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum JobCommand { $($variant($request),)* }
    };
}

commands! {
    /// Creates a job, from a whole `contract` or from a `capability` and its `inputs`.
    Create(CreateJob) {
        #[serde(default, skip_serializing_if = "is_default")]
        #[schemars(with = "Option<Map<String, Value>>")]
        pub contract: Option<Value>,
        /// A declared capability's name, or a label for someone else's runner.
        #[serde(default, skip_serializing_if = "is_default")]
        pub capability: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub inputs: Option<Map<String, Value>>,
    }

    /// Changes a job's contract, by one of `patch`, `merge`, `contract`, or `set` and `unset`.
    Append(AppendChange) {
        /// The layer that makes the change. It must own every field that differs.
        pub layer: String,
        /// The revision that the caller read.
        pub expected_revision: u64,
        /// An RFC 6902 patch.
        #[serde(default, deserialize_with = "value::present", skip_serializing_if = "is_default")]
        #[schemars(with = "Option<Vec<Map<String, Value>>>")]
        pub patch: Option<Value>,
        /// An RFC 7396 merge patch.
        #[serde(default, skip_serializing_if = "is_default")]
        #[schemars(with = "Option<Map<String, Value>>")]
        pub merge: Option<Value>,
        /// The whole contract, edited.
        #[serde(default, skip_serializing_if = "is_default")]
        #[schemars(with = "Option<Map<String, Value>>")]
        pub contract: Option<Value>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub set: Option<Assignments>,
        /// JSON Pointers to remove, if they are there.
        #[serde(default, skip_serializing_if = "is_default")]
        pub unset: Option<Vec<String>>,
    }

    /// Approves a job's covered fields.
    Approve(ApproveJob) {
        /// The revision that the approver read.
        pub revision: u64,
        /// Approves although the same fields were rejected, or their approval revoked.
        #[serde(default, skip_serializing_if = "is_default")]
        pub overrule: bool,
    }

    /// Refuses a job its approval.
    Reject(RejectJob) {
        /// The revision that the approver read.
        pub revision: u64,
    }

    /// Withdraws the approval of a job that has not started.
    Revoke(RevokeApproval) {
        /// The `position` of the approval's snapshot. With it, a later approval is not revoked unread.
        #[serde(default, skip_serializing_if = "is_default")]
        pub approval: Option<u64>,
    }

    /// Queues a job, if it is approved and its needs have succeeded.
    Queue(QueueJob) {}

    /// Starts a queued job, which seals its covered fields. Of two racing starts, one wins.
    Start(StartJob) {
        /// The revision that the caller read.
        pub revision: u64,
    }

    /// Ends a started job, with what it produced.
    Finish(FinishJob) {
        /// The job failed. Without a `failure`, the reason is its message.
        #[serde(default, skip_serializing_if = "is_default")]
        pub failed: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        pub failure: Option<Failure>,
        #[serde(default, deserialize_with = "value::present", skip_serializing_if = "is_default")]
        pub output: Option<Value>,
        /// Stored files that the job produced, by name.
        #[serde(default, skip_serializing_if = "is_default")]
        pub files: BTreeMap<String, FileRef>,
        /// Stored logs of the work, by name.
        #[serde(default, skip_serializing_if = "is_default")]
        pub logs: BTreeMap<String, FileRef>,
    }

    /// Cancels a job that has not finished.
    Cancel(CancelJob) {}
}

/// Values by JSON Pointer. Missing parents are made as objects.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Assignments {
    ByPointer(Map<String, Value>),
    InOrder(Vec<(String, Value)>),
}

/// Applies commands for any number of jobs, all or none. Each sees the ones before it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitCommands {
    pub commands: Vec<JobCommand>,
    /// An idempotency key. A command without its own gets `KEY#INDEX`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// Where a job stands after a command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct JobWritten {
    #[serde(flatten)]
    pub status: Status,
    /// False if the command changed nothing, and so recorded nothing.
    pub recorded: bool,
    /// This start was recorded earlier under its key. Unless that request was yours, another process has the job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeated: bool,
}

/// Where each job stands after a commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CommitWritten {
    /// One for each command, in order.
    pub results: Vec<JobWritten>,
}

impl Request for CommitCommands {
    type Reply = CommitWritten;
    const ENDS_IN_COMMIT: bool = true;

    async fn answer(self, mut call: ApiCall) -> Result<CommitWritten> {
        if let [JobCommand::Finish(finish)] = self.commands.as_slice()
            && call.is_claimed(&finish.job_id).await
        {
            let key = finish.key.clone().or(self.key);
            return call.finish_claimed(FinishJob { key, ..finish.clone() }).await;
        }
        let reads_policy =
            |command: &JobCommand| matches!(command, JobCommand::Create(CreateJob { contract: None, .. }));
        let commit = if self.commands.iter().any(reads_policy) {
            call.clone().blocking(|mut call| self.into_commit(&mut call)).await?
        } else {
            self.into_commit(&mut call)?
        };
        let commit = finished_files::check(&call, commit).await?;
        call.commit(commit).await.map(CommitWritten::from)
    }
}

impl CommitCommands {
    fn of(command: JobCommand) -> Self {
        Self { commands: vec![command], key: None }
    }

    fn into_commit(self, call: &mut ApiCall) -> Result<Commit> {
        self.key.as_deref().map_or(Ok(()), check_key)?;
        let count = self.commands.len();
        if count > COMMANDS_MAX {
            return Err(Error::new(
                Code::TooLarge,
                format!("a commit holds at most {COMMANDS_MAX} commands"),
            ));
        }
        let write = |(index, command): (usize, JobCommand)| {
            let mut command =
                command.into_command(call.ledger()).map_err(|error| error.at_write(index, count))?;
            command.key = command.key.or_else(|| self.key.as_ref().map(|key| format!("{key}#{index}")));
            Ok(Write::Job(command))
        };
        let writes = self.commands.into_iter().enumerate().map(write).collect::<Result<_>>()?;
        Ok(call.commit_of(writes))
    }
}

impl JobCommand {
    pub(super) fn into_command(self, ledger: &Ledger) -> Result<Command> {
        macro_rules! command {
            ($request:ident, $action:expr) => {
                Command {
                    action: $action,
                    job_id: $request.job_id,
                    reason: $request.reason,
                    key: $request.key,
                    layer: None,
                }
            };
        }
        Ok(match self {
            Self::Create(mut create) => {
                command!(create, Action::Create { contract: create.take_contract(ledger)?, run_id: None })
            }
            Self::Append(mut append) => {
                let action =
                    Action::Append { expected_revision: append.expected_revision, edit: append.take_edit()? };
                Command { layer: Some(append.layer), ..command!(append, action) }
            }
            Self::Approve(approve) => {
                command!(approve, Action::Approve { revision: approve.revision, overrule: approve.overrule })
            }
            Self::Reject(reject) => command!(reject, Action::Reject { revision: reject.revision }),
            Self::Revoke(revoke) => command!(revoke, Action::Revoke { approval: revoke.approval }),
            Self::Queue(queue) => command!(queue, Action::Queue),
            Self::Start(start) => command!(start, Action::Start { revision: start.revision }),
            Self::Finish(finish) => {
                let mut failure = finish.failure;
                if finish.failed && failure.is_none() {
                    failure = Outcome::failed(&finish.reason).failure;
                }
                let outcome = Outcome {
                    output: finish.output,
                    files: finish.files,
                    logs: finish.logs,
                    calls: Vec::new(),
                    failure,
                };
                command!(finish, Action::Finish(outcome))
            }
            Self::Cancel(cancel) => command!(cancel, Action::Cancel),
        })
    }
}

impl CreateJob {
    fn take_contract(&mut self, ledger: &Ledger) -> Result<Value> {
        match (self.contract.take(), self.capability.take(), self.inputs.take()) {
            (Some(contract), None, None) => Ok(contract),
            (None, Some(capability), inputs) => {
                let policy = ledger.policy()?;
                let mut contract = json!({});
                pointer::set(&mut contract, &policy.pointers.capability, capability.into())?;
                if let Some(inputs) = inputs {
                    pointer::set(&mut contract, &policy.pointers.inputs, inputs.into())?;
                }
                Ok(contract)
            }
            _ => Err(Error::new(Code::BadInput, "give either `contract`, or `capability` with its `inputs`")),
        }
    }
}

impl AppendChange {
    fn take_edit(&mut self) -> Result<Edit> {
        let fields = (self.set.is_some() || self.unset.is_some()).then(|| Edit::Fields {
            set: match self.set.take() {
                Some(Assignments::ByPointer(values)) => values.into_iter().collect(),
                Some(Assignments::InOrder(pairs)) => pairs,
                None => Vec::new(),
            },
            unset: self.unset.take().unwrap_or_default(),
        });
        let patch = self.patch.take().map(Edit::Patch);
        let merge = self.merge.take().map(Edit::Merge);
        let whole = self.contract.take().map(Edit::Replace);
        let mut given = [patch, merge, whole, fields].into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(only), None) => Ok(only),
            _ => Err(Error::new(
                Code::BadInput,
                "give exactly one of `patch`, `merge`, `contract`, or `set` and `unset`",
            )),
        }
    }
}

/// The derived form would copy the values once more, to try each variant on them.
impl<'de> Deserialize<'de> for Assignments {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let misfit = "expected an object of values by pointer, or a list of [pointer, value] pairs";
        match Value::deserialize(source)? {
            Value::Object(values) => Ok(Self::ByPointer(values)),
            pairs => {
                serde_json::from_value(pairs).map(Self::InOrder).map_err(|_| serde::de::Error::custom(misfit))
            }
        }
    }
}

impl CommitWritten {
    pub(super) fn only(mut self) -> JobWritten {
        self.results.pop().expect("a job's command returns a status")
    }
}

impl From<Committed> for CommitWritten {
    fn from(committed: Committed) -> Self {
        let result = |written: Written| {
            let kind = written.event.as_ref().map(|event| event.kind);
            let repeated = written.repeated && kind == Some(EventType::Started);
            Some(JobWritten { status: written.status?, recorded: kind.is_some(), repeated })
        };
        Self { results: committed.writes.into_iter().filter_map(result).collect() }
    }
}
