//! Contracts and the rules that govern them. Pure: the caller passes in every fact.
//!
//! `decide` may refuse a command and changes nothing. `Job::evolve` applies the resulting event,
//! cannot refuse and evaluates no rule, so an old log folds the same way for ever.

mod actor;
mod amendment;
mod approval;
mod approval_rule;
mod authority;
mod capability;
mod command;
mod compile;
mod conversation;
#[cfg(feature = "engine")]
mod csv;
mod decide;
mod erasure;
mod event;
mod id;
mod job;
mod lease;
mod ownership;
mod policy;
mod proposal;
mod report;
mod shape;
mod spend;
mod step_scope;
mod token;
mod waiting;

pub use actor::{ADMIN, APPROVER, Actor, CALLER, GROUP_APPROVER, READER, WORKER};
pub use approval::{Approval, ApprovalState, GivenApproval};
pub use approval_rule::{ApprovalRule, Requirement, Terms};
pub(crate) use authority::starters;
pub use capability::{Capability, Env, McpTool, Pin, Program, Retry, Span, Wait, WorkKind};
pub use command::{Action, Command};
pub use conversation::{CallResult, ModelTurn, OfferedTool, ToolCall};
#[cfg(feature = "engine")]
pub(crate) use csv::events_csv;
pub(crate) use decide::{
    CALL_NUMBERS, Facts, StaleRead, check_answerer, check_approver, decide, unmet_needs,
};
pub use erasure::{ErasedJob, ErasedWork, ErasureSummary};
pub use event::{Content, Envelope, Event, EventType, Failure, Outcome, RunState, Stream};
pub use id::Id;
pub(crate) use id::check_key;
pub(crate) use id::{REASON_BYTES_MAX, check_reason};
pub use job::{Job, Phase, Snapshot, SnapshotKind, Status};
pub use lease::Lease;
pub(crate) use policy::is_ledgers;
pub use policy::{ApprovalPolicy, Field, Pointers, Policy, Transitions};
pub use policy::{DISPATCHER, LAUNCHER, LEDGER, MATERIALIZER, RUNNER};
pub use report::{Report, ReportPaths};
pub use shape::Contract;
pub(crate) use shape::needs;
pub use spend::Spend;
#[cfg(feature = "engine")]
pub(crate) use step_scope::restore_scope;
pub use token::Token;
pub use waiting::Waiting;
