//! Stubs: fixed results that a run pins, and gives to a step's jobs in place of their work.
//!
//! Only the run's `Start` makes a job a stubbed one. The contract's `/settings/stub` tells people so, and an
//! amendment of it changes nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::node::{EndCause, Ending, NodeId, NodePhase};
use super::{ConversationPart, Run};
use crate::contract::Id;
use crate::value::{FileRef, is_default, present};

/// The results of each stubbed step, in order. A step of an included workflow is `CALLER.STEP`, for every item.
/// One of a step's tools is `STEP.TOOL`.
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

/// How many stubbed results each item has had, by its step's full name and its index. A tool counts as
/// `STEP.TOOL`.
pub(super) type StubsUsed = HashMap<(Arc<str>, usize), usize>;

impl Run {
    /// Whether an open job gets a fixed result in place of its work.
    pub(crate) fn is_stubbed(&self, job_id: &Id) -> bool {
        self.stub_of(job_id).is_some()
    }

    /// The fixed result of an open job.
    pub(crate) fn stub_of(&self, job_id: &Id) -> Option<&Stub> {
        let job = self.jobs.get(job_id)?;
        if let Some(ConversationPart::Call { index, tool, .. }) = &job.part {
            let stubs = self.stubs_of_tool(job.node, tool)?;
            // A call that has outlived its conversation must still do no work.
            let number = self.call_at(job.node, job.item, *index).and_then(|call| call.stub);
            return stubs.get(number.unwrap_or(1) - 1);
        }
        let number = self.stub_number(job.node, job.item)?;
        self.stubs_of(job.node)?.get(number - 1)
    }

    /// Which of its step's results an item's next job gets, counting from 1.
    ///
    /// Results are dealt to the items in turn, so the order in which jobs end changes nothing. The last repeats.
    pub(super) fn stub_number(&self, node: NodeId, item: usize) -> Option<usize> {
        Some(self.next_among(self.stubs_of(node)?, self.nodes[node].name.clone(), node, item))
    }

    /// Which of its tool's results the next job of the call at `index` gets. The calls of a turn run together,
    /// so each is dealt its result as it is made.
    pub(super) fn call_stub(&self, node: NodeId, item: usize, index: usize, tool: &str) -> Option<usize> {
        let stubs = self.stubs_of_tool(node, tool)?;
        let unused = self.unused_call_stub(node, item, index);
        Some(unused.unwrap_or_else(|| self.next_among(stubs, self.tool_path(node, tool), node, item)))
    }

    /// The same, and moves the item on to the tool's next result.
    pub(super) fn deal_call_stub(
        &mut self,
        node: NodeId,
        item: usize,
        index: usize,
        tool: &str,
    ) -> Option<usize> {
        let number = self.call_stub(node, item, index, tool)?;
        if self.unused_call_stub(node, item, index).is_none() {
            *self.stubs_used.entry((self.tool_path(node, tool), item)).or_default() += 1;
        }
        Some(number)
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

    fn stubs_of_tool(&self, node: NodeId, tool: &str) -> Option<&Vec<Stub>> {
        if self.start.stubs.is_empty() {
            return None;
        }
        self.start.stubs.get(&format!("{}.{tool}", self.path_of(node))).filter(|stubs| !stubs.is_empty())
    }

    fn tool_path(&self, node: NodeId, tool: &str) -> Arc<str> {
        format!("{}.{tool}", self.nodes[node].name).into()
    }

    /// The result that was dealt to a call whose job was cut off or cancelled.
    fn unused_call_stub(&self, node: NodeId, item: usize, index: usize) -> Option<usize> {
        let call = self.call_at(node, item, index)?;
        let has_finished = call.work.ending.as_ref().is_some_and(|ending| ending.cause == EndCause::Finished);
        if has_finished { None } else { call.stub }
    }

    /// The number of the next of `stubs` for an item, whose use of them is counted under `name`.
    fn next_among(&self, stubs: &[Stub], name: Arc<str>, node: NodeId, item: usize) -> usize {
        let used = self.stubs_used.get(&(name, item)).copied().unwrap_or(0);
        let (index, count) = self.place_among_items(node, item);
        let dealt = used.saturating_mul(count).saturating_add(index);
        dealt.min(stubs.len() - 1) + 1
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
