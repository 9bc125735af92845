//! What a run stores: the content of its `run_started` and `run_decided` events.
//!
//! A field added later must have a default. Records name jobs and do not copy their results. They hold
//! values only where applying could not work them out: a plan, and a workflow's inputs and outputs.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Edition, Spend, Stubs};
use crate::contract::{Id, RunState, Span};
use crate::value::{Time, is_default, weight};
use crate::workflow::{Budget, Workflow};

/// The size at which a record's decisions go on in another, well below the limit on one event.
const RECORD_BYTES_MAX: usize = 8 << 20;
/// About the size of a decision without its values.
const DECISION_BYTES: usize = 200;

/// Everything that a run pins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    #[serde(default, skip_serializing_if = "is_default")]
    pub edition: Edition,
    pub workflow: Arc<Workflow>,
    /// An object, with its defaults filled in.
    pub inputs: Value,
    /// For each input that was left to its `from`, the runs whose outputs it got. There may have been none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: BTreeMap<String, Vec<Id>>,
    /// The most jobs that the engine runs at once.
    pub concurrency: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lineup: Option<Ladders>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stubs: Stubs,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The workspace: relative to the folder that holds the ledger if it is within it, so that they move together.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: String,
    /// Whether the run works in a git worktree of that folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fork: Option<Origin>,
    /// The run whose results it takes in place of jobs that would do the same work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reuse: Option<ReuseSource>,
    /// The value of `run.started_at`. A fork keeps that of its source, on which the shared results rest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Time>,
    /// The value of `run.date`, as `2027-01-31`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub date: Option<String>,
}

/// The run whose results another reuses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReuseSource {
    pub run_id: Id,
    /// The last event of that run that counts.
    pub position: u64,
}

/// The models of a lineup. A step climbs one rung each time that a rework names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ladders {
    pub name: String,
    /// The ladder of every step that has none of its own.
    pub models: Vec<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: BTreeMap<String, Vec<Value>>,
}

/// The run whose results a fork shares.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    pub run_id: Id,
    /// The last event of that run that counts.
    pub position: u64,
    /// The first step to run again.
    pub from: String,
}

/// One turn of the core: what it took in, and what it decided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Record {
    /// The driver had read every event of the run up to this position. It is 0 in a record that only notes an
    /// order, a signal or a recovery, which any process may append.
    pub read: u64,
    /// The jobs whose endings were taken, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub took: Vec<Id>,
    /// What jobs had spent when someone cancelled them, which their closed contracts cannot record.
    #[serde(skip_serializing_if = "is_default")]
    pub spent: Spend,
    /// A server is about to take the run up, because its last driver ended without a word.
    #[serde(skip_serializing_if = "is_default")]
    pub recovery: bool,
    /// The machine whose servers may take the run up, if a terminal there drove it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// A signal for one of the run's waits. Its record holds nothing else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<super::Signal>,
    /// Applied after the endings, and before the decisions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<Decision>,
    /// The next record, in the same commit, has more of this turn's decisions.
    #[serde(skip_serializing_if = "is_default")]
    pub continued: bool,
}

/// What a person, or the driver on their behalf, told the run to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Order {
    /// Start nothing until the run is resumed.
    Pause {
        reason: String,
        /// Release 0.1 recorded none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<PauseCause>,
    },
    /// Replace the jobs whose machinery failed, and go on.
    Resume {
        #[serde(default, skip_serializing_if = "is_default")]
        budget: Option<Budget>,
    },
    /// Resume, lift a halt and send the work back to these steps, whatever the limit on reworks.
    Rework {
        steps: Vec<String>,
        by: String,
        reason: String,
        #[serde(default, skip_serializing_if = "is_default")]
        budget: Option<Budget>,
    },
    Cancel {
        reason: String,
    },
}

/// Why a run was paused.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PauseCause {
    /// A person or a program stopped its driver.
    Person,
    /// Its server was stopping. The next server resumes it.
    Shutdown,
    /// Something went wrong that a person should look at.
    Fault,
}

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
    },
    /// A step, or one of its items, took the result of another run's job.
    Reused {
        step: Arc<str>,
        job_id: Id,
        #[serde(default, skip_serializing_if = "is_default")]
        item: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        turn: u32,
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
    /// An item fails although no job did: its inputs are refused, or its loop came to nothing.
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

impl Start {
    /// The run that this one forks or reuses, and the last event of it that counts.
    pub(crate) fn source(&self) -> Option<(&Id, u64)> {
        match (&self.fork, &self.reuse) {
            (Some(origin), _) => Some((&origin.run_id, origin.position)),
            (None, Some(source)) => Some((&source.run_id, source.position)),
            (None, None) => None,
        }
    }
}

impl Record {
    /// Whether it only notes something for the driver, so that the core took no turn for it.
    pub(super) fn is_note(&self) -> bool {
        self.read == 0 || !self.spent.is_nothing()
    }

    /// The record in parts that each fit in an event. Work that needs no job can make any number of decisions.
    pub(crate) fn into_parts(mut self) -> Vec<Self> {
        let decisions = std::mem::take(&mut self.decisions);
        let mut parts = Vec::new();
        let mut bytes = 0;
        for decision in decisions {
            let size = decision.bytes();
            if bytes > 0 && bytes + size > RECORD_BYTES_MAX {
                parts.push(Self { continued: true, ..std::mem::take(&mut self) });
                bytes = 0;
            }
            bytes += size;
            self.decisions.push(decision);
        }
        parts.push(self);
        parts
    }
}

impl Order {
    const STOPPED: &str = "it was stopped before it had finished";

    /// The pause of a run whose driver has been told to stop.
    pub(crate) fn stop(cause: PauseCause) -> Self {
        Self::Pause { reason: Self::STOPPED.to_owned(), cause: Some(cause) }
    }

    /// The cause of a pause that release 0.1 recorded, which marked a stop only by its reason.
    pub(super) fn cause_in(reason: &str) -> PauseCause {
        if reason == Self::STOPPED { PauseCause::Shutdown } else { PauseCause::Fault }
    }
}

/// The reason of the order's event. A pause's own may quote values, and an event's reason outlives erasure.
impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pause { .. } => "stop until resumed",
            Self::Resume { .. } => "resume",
            Self::Rework { reason, .. } | Self::Cancel { reason } => reason,
        })
    }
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
    fn bytes(&self) -> usize {
        let values = match self {
            Self::Opened { inputs, .. } => weight(inputs),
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

impl Ladders {
    pub(super) fn model(&self, step: &str, rung: u32) -> Option<&Value> {
        let ladder = self.steps.get(step).unwrap_or(&self.models);
        ladder.get(rung as usize).or(ladder.last())
    }
}
