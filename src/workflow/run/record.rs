//! What a run stores: the content of its `run_started` and `run_decided` events.
//!
//! A field added later must have a default. Records name jobs and do not copy their results.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Decision, Edition, Spend, Stubs};
use crate::contract::Id;
use crate::value::{Time, is_default};
use crate::workflow::{Budget, Workflow};

/// The size at which a record's decisions go on in another, well below the limit on one event.
const RECORD_BYTES_MAX: usize = 8 << 20;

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

/// The models and agents of a lineup. A step climbs one rung each time that a rework names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ladders {
    pub name: String,
    /// The ladder of every model step that has none of its own.
    pub models: Vec<Value>,
    /// The same for agent steps. Without it, each has the agent that it names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agents: Vec<Value>,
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
