//! What the core decides, as a run's records store it.
//!
//! A field added later must have a default. A decision holds values only where applying it could not work
//! them out: a plan, and a workflow's inputs and outputs.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ConversationPart;
use crate::contract::{Id, RunState, Span};
use crate::value::{is_default, weight};
use crate::workflow::Workflow;

/// About the size of a decision without its values.
const DECISION_BYTES: usize = 200;

/// One step of the core. A planned step's name is `PLANNER.STEP`. An included step's is `PARENT.STEP` or,
/// under `for_each`, `PARENT.N.STEP`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Decision {
    Skipped {
        step: Arc<str>,
        reason: String,
    },
    /// A frozen step got its last result back.
    Kept {
        step: Arc<str>,
    },
    /// A `for_each` has this many items.
    Expanded {
        step: Arc<str>,
        items: usize,
    },
    /// A job was made for a step or one of its items. It replaces any earlier job of that round.
    Created {
        step: Arc<str>,
        job_id: Id,
        #[serde(default, skip_serializing_if = "is_default")]
        item: usize,
        /// The wait before a retry, or before a turn.
        #[serde(default, skip_serializing_if = "is_default")]
        backoff: Option<Span>,
        /// About the size of an item's contract, if it is large. It limits how many are open at once.
        #[serde(default, skip_serializing_if = "is_default")]
        bytes: usize,
        /// The turn of the nearest loop that the job is in, or 0.
        #[serde(default, skip_serializing_if = "is_default")]
        turn: u32,
        /// What the job is in the conversation of a step with tools. It replaces only a job of the same part.
        #[serde(default, skip_serializing_if = "is_default")]
        part: Option<ConversationPart>,
    },
    /// A step, or one of its items, took the result of another run's job.
    Reused {
        step: Arc<str>,
        job_id: Id,
        #[serde(default, skip_serializing_if = "is_default")]
        item: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        turn: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        part: Option<ConversationPart>,
    },
    /// No job is made for the call at `index` of a model's latest turn. The model is told the reason.
    RefusedCall {
        step: Arc<str>,
        #[serde(default, skip_serializing_if = "is_default")]
        item: usize,
        index: usize,
        reason: String,
    },
    /// The steps of an included workflow were added for a step or one of its items, in place of the last turn's.
    Opened {
        step: Arc<str>,
        #[serde(default, skip_serializing_if = "is_default")]
        item: usize,
        inputs: Value,
        /// The wait before its first jobs.
        #[serde(default, skip_serializing_if = "is_default")]
        backoff: Option<Span>,
    },
    /// Those steps are over.
    Closed {
        step: Arc<str>,
        #[serde(default, skip_serializing_if = "is_default")]
        item: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        outputs: Map<String, Value>,
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<String>,
    },
    /// `until` is false, so the step or its item has this turn next.
    Repeated {
        step: Arc<str>,
        #[serde(default, skip_serializing_if = "is_default")]
        item: usize,
        turn: u32,
    },
    /// `until` holds, so the latest turn's result stands.
    LeftLoop {
        step: Arc<str>,
        #[serde(default, skip_serializing_if = "is_default")]
        item: usize,
    },
    /// An item fails although no job did: its inputs are refused, or its loop or its conversation came
    /// to nothing.
    GaveUp {
        step: Arc<str>,
        #[serde(default, skip_serializing_if = "is_default")]
        item: usize,
        failure: String,
        /// Its latest turn had succeeded.
        #[serde(default, skip_serializing_if = "is_default")]
        after_turn: bool,
    },
    /// An item failed for good, and the others go on.
    ItemFailed {
        step: Arc<str>,
        item: usize,
    },
    /// The machinery failed, so the step waits for a resume.
    Interrupted {
        step: Arc<str>,
        reason: String,
    },
    /// A step has its result.
    Judged {
        step: Arc<str>,
        /// Whether each condition of its gate held. Empty if the gate was not reached.
        #[serde(default, skip_serializing_if = "is_default")]
        gates: Vec<bool>,
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<String>,
        /// The failure is the machinery's, so no route is taken.
        #[serde(default, skip_serializing_if = "is_default")]
        machinery: bool,
    },
    /// A step that had passed fails after all, because the route that it needed is spent or came to nothing.
    Overturned {
        step: Arc<str>,
        failure: String,
    },
    /// The route at index `route` called another step. `stalled` says that it restarts that count.
    Called {
        step: Arc<str>,
        callee: Arc<str>,
        route: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        stalled: bool,
    },
    /// No route of a called step applied, so its caller tries the next.
    Returned {
        step: Arc<str>,
    },
    /// A step asked for a rework of `to`.
    SentBack {
        step: Arc<str>,
        to: Vec<Arc<str>>,
        /// The route's place among all of the step's, if it has a `max` of its own.
        #[serde(default, skip_serializing_if = "is_default")]
        route: Option<usize>,
    },
    /// A step's result was obsolete, so its route was not taken.
    Dropped {
        step: Arc<str>,
    },
    /// The rework of these steps began, once the jobs downstream of them had ended.
    Reworked {
        steps: Vec<Arc<str>>,
    },
    /// A step's output added steps to the run.
    Planned {
        step: Arc<str>,
        plan: Arc<Workflow>,
    },
    /// The steps that need this one may start. For a called step, that is said of its caller.
    Settled {
        step: Arc<str>,
    },
    /// The same for a step that failed, whose failure does not count against the run.
    Ignored {
        step: Arc<str>,
    },
    Halted {
        step: Arc<str>,
        report: String,
    },
    /// The run fails once its running jobs have ended.
    Failed {
        step: Arc<str>,
        reason: String,
    },
    /// A step fails the included workflow that it is in or, in `finally`, the steps that need it.
    GroupFailed {
        step: Arc<str>,
        reason: String,
    },
    /// The run's end is known, so its `finally` steps may start.
    Concluded {
        state: RunState,
        #[serde(default, skip_serializing_if = "is_default")]
        outputs: Map<String, Value>,
        #[serde(default, skip_serializing_if = "is_default")]
        metrics: BTreeMap<String, f64>,
        #[serde(default, skip_serializing_if = "is_default")]
        reason: Option<String>,
    },
    Ended {
        state: RunState,
        #[serde(default, skip_serializing_if = "is_default")]
        outputs: Map<String, Value>,
        #[serde(default, skip_serializing_if = "is_default")]
        metrics: BTreeMap<String, f64>,
        #[serde(default, skip_serializing_if = "is_default")]
        reason: Option<String>,
    },
}

impl Decision {
    /// The step that the decision is about, unless it is about the run.
    pub fn step(&self) -> Option<&Arc<str>> {
        match self {
            Self::Skipped { step, .. }
            | Self::Kept { step }
            | Self::Expanded { step, .. }
            | Self::Created { step, .. }
            | Self::Reused { step, .. }
            | Self::RefusedCall { step, .. }
            | Self::Opened { step, .. }
            | Self::Closed { step, .. }
            | Self::Repeated { step, .. }
            | Self::LeftLoop { step, .. }
            | Self::GaveUp { step, .. }
            | Self::ItemFailed { step, .. }
            | Self::Interrupted { step, .. }
            | Self::Judged { step, .. }
            | Self::Overturned { step, .. }
            | Self::Called { step, .. }
            | Self::Returned { step }
            | Self::SentBack { step, .. }
            | Self::Dropped { step }
            | Self::Planned { step, .. }
            | Self::Settled { step }
            | Self::Ignored { step }
            | Self::GroupFailed { step, .. }
            | Self::Halted { step, .. }
            | Self::Failed { step, .. } => Some(step),
            Self::Reworked { .. } | Self::Concluded { .. } | Self::Ended { .. } => None,
        }
    }

    /// About its size in a record.
    pub(super) fn bytes(&self) -> usize {
        let values = match self {
            Self::Opened { inputs, .. } => weight(inputs),
            Self::RefusedCall { reason, .. } => reason.len(),
            Self::Closed { outputs, .. } | Self::Concluded { outputs, .. } | Self::Ended { outputs, .. } => {
                outputs.values().map(weight).sum()
            }
            _ => 0,
        };
        DECISION_BYTES + values
    }
}

/// A few words, with none of the run's values: an event's reason outlives erasure.
impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skipped { step, .. } => write!(f, "skip {step}"),
            Self::Kept { step } => write!(f, "{step} keeps its frozen result"),
            Self::Expanded { step, items } => write!(f, "{step} has {items} items"),
            Self::Created { job_id, .. } => write!(f, "create {job_id}"),
            Self::Reused { job_id, .. } => write!(f, "reuse {job_id}"),
            Self::RefusedCall { step, item, index, .. } => {
                write!(f, "refuse call {} of {}", index + 1, item_of(step, *item))
            }
            Self::Opened { step, item, .. } => write!(f, "begin the workflow of {}", item_of(step, *item)),
            Self::Closed { step, item, .. } => write!(f, "the workflow of {} is over", item_of(step, *item)),
            Self::Repeated { step, item, turn } => write!(f, "turn {turn} of {}", item_of(step, *item)),
            Self::LeftLoop { step, item } => write!(f, "{} needs no more turns", item_of(step, *item)),
            Self::GaveUp { step, item, .. } => write!(f, "give up on {}", item_of(step, *item)),
            Self::ItemFailed { step, item } => write!(f, "item {} of {step} failed", item + 1),
            Self::Interrupted { step, .. } => write!(f, "{step} is interrupted"),
            Self::Judged { step, failure: None, .. } => write!(f, "{step} passed"),
            Self::Judged { step, .. } | Self::Overturned { step, .. } => write!(f, "{step} failed"),
            Self::Called { step, callee, .. } => write!(f, "{step} calls {callee}"),
            Self::Returned { step } => write!(f, "no route of {step} applies"),
            Self::SentBack { step, to, .. } => write!(f, "{step} sends the work back to {}", to.join(", ")),
            Self::Dropped { step } => write!(f, "the result of {step} is obsolete"),
            Self::Reworked { steps } => write!(f, "rework {}", steps.join(", ")),
            Self::Planned { step, plan } => write!(f, "{step} planned {} steps", plan.steps.len()),
            Self::Settled { step } => write!(f, "go on after {step}"),
            Self::Halted { step, .. } => write!(f, "{step} halts the run"),
            Self::Failed { step, .. } => write!(f, "{step} fails the run"),
            Self::Ignored { step } => write!(f, "ignore the failure of {step}"),
            Self::GroupFailed { step, .. } => write!(f, "{step} fails its group"),
            Self::Concluded { state, .. } => write!(f, "the run will end as {state}"),
            Self::Ended { state, .. } => write!(f, "the run ends as {state}"),
        }
    }
}

/// A decision does not say whether its step has a `for_each`, so the first item goes by the step's name.
fn item_of(step: &str, item: usize) -> String {
    if item == 0 { step.to_owned() } else { format!("item {} of {step}", item + 1) }
}
