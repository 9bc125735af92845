//! Stubs: fixed results that a run pins, and gives to a step's jobs in place of their work.
//!
//! Only the run's `Start` makes a job a stubbed one. The contract's `/settings/stub` tells people so, and an
//! amendment of it changes nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Run;
use super::node::{EndCause, Ending, NodeId, NodePhase};
use crate::contract::Id;
use crate::value::{FileRef, is_default, present};

/// The results of each stubbed step, in order. A step of an included workflow is `CALLER.STEP`, for every item.
pub type Stubs = BTreeMap<String, Vec<Stub>>;

/// One fixed result of a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stub {
    #[serde(deserialize_with = "present", skip_serializing_if = "is_default")]
    pub output: Option<Value>,
    /// Each file that the step declares, by name, as a reference to a stored artifact.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, FileRef>,
    /// Fails the job with this message.
    #[serde(skip_serializing_if = "is_default")]
    pub fail: Option<String>,
}

/// How many stubbed results each item has had, by its step's full name and its index.
pub(super) type StubsUsed = HashMap<(Arc<str>, usize), usize>;

impl Run {
    /// Whether an open job gets a fixed result in place of its work.
    pub(crate) fn is_stubbed(&self, job_id: &Id) -> bool {
        self.stub_of(job_id).is_some()
    }

    /// The fixed result of an open job.
    pub(crate) fn stub_of(&self, job_id: &Id) -> Option<&Stub> {
        let job = self.jobs.get(job_id)?;
        let number = self.stub_number(job.node, job.item)?;
        self.stubs_of(job.node)?.get(number - 1)
    }

    /// Which of its step's results an item's next job gets, counting from 1.
    ///
    /// Results are dealt to the items in turn, so the order in which jobs end changes nothing. The last repeats.
    pub(super) fn stub_number(&self, node: NodeId, item: usize) -> Option<usize> {
        let stubs = self.stubs_of(node)?;
        let used = self.stubs_used.get(&(self.nodes[node].name.clone(), item)).copied().unwrap_or(0);
        let (index, count) = self.place_among_items(node, item);
        let dealt = used.saturating_mul(count).saturating_add(index);
        Some(dealt.min(stubs.len() - 1) + 1)
    }

    /// Moves an item on to its next result. A job that was cut off or rejected has not used its own.
    pub(super) fn note_stub_used(&mut self, node: NodeId, item: usize, ending: &Ending) {
        if ending.cause == EndCause::Finished && self.stubs_of(node).is_some() {
            *self.stubs_used.entry((self.nodes[node].name.clone(), item)).or_default() += 1;
        }
    }

    /// The step's results, if it has any.
    pub(super) fn stubs_of(&self, node: NodeId) -> Option<&Vec<Stub>> {
        if self.start.stubs.is_empty() {
            return None;
        }
        self.start.stubs.get(&self.path_of(node)).filter(|stubs| !stubs.is_empty())
    }

    /// An item's index among all those that share the step's results, and how many of them there are.
    fn place_among_items(&self, node: NodeId, item: usize) -> (usize, usize) {
        let count_of = |node: NodeId| match &self.nodes[node].phase {
            NodePhase::Working(work) => work.count,
            _ => 1,
        };
        let mut index = item;
        let mut count = count_of(node);
        for subflow in self.subflows_above(node) {
            index = subflow.item.saturating_mul(count).saturating_add(index);
            count = count.saturating_mul(count_of(subflow.parent));
        }
        (index, count)
    }
}
