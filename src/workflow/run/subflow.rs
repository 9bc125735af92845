//! Subflows: the steps of an included workflow, which do for one item of a step what a job does otherwise.
//!
//! A subflow opens with its inputs and closes with its outputs, or with the failure of one of its steps.
//! It closes only once none of its jobs is open and no rework of its steps is pending.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::draft::ITEM_NEEDS_MAX;
use super::ending::OUTPUTS_BYTES_MAX;
use super::group::GroupId;
use super::node::{Doer, Ending, NodeId, NodePhase, RoundJobs};
use super::{Decision, Run};
use crate::contract::{Id, Outcome, Span};
use crate::value::{self, weight};
use crate::workflow::Workflow;
use crate::{Code, Error, Result};

/// The steps of all of a run's subflows, in all turns. This leaves 100,000 items ten steps each.
const SUBFLOW_STEPS_MAX: usize = 1_000_000;
/// The inputs and outputs of all of a run's subflows, which whoever reads the run holds in memory.
const SUBFLOW_BYTES_MAX: usize = 256 << 20;

pub(super) struct Subflow {
    pub group: GroupId,
    pub parent: NodeId,
    pub item: usize,
    /// From 1 if the parent repeats, and otherwise 0.
    pub turn: u32,
    pub inputs: Value,
    /// The jobs behind the parent's needs, on which the first steps rest.
    pub basis: Vec<Id>,
    /// Those of its steps, and of the steps below them.
    pub open_jobs: usize,
    /// The wait between two turns. Each job is given it, until the end of one shows that it has passed.
    pub pause: Option<Span>,
    pub failure: Option<SubflowFailure>,
    pub is_closed: bool,
}

/// Why a subflow starts nothing more.
pub(super) struct SubflowFailure {
    /// The step that must run again for the subflow to go on: one of its own, or its parent.
    pub culprit: NodeId,
    pub reason: String,
}

impl Run {
    /// The workflow that a step includes.
    pub(super) fn included(&self, node: NodeId) -> Option<&Arc<Workflow>> {
        self.groups[self.nodes[node].group].workflow.included(self.step(node))
    }

    pub(super) fn subflow(&self, group: GroupId) -> &Subflow {
        self.groups[group].subflow.as_ref().expect("only the group of a subflow is kept as one")
    }

    pub(super) fn subflow_mut(&mut self, group: GroupId) -> &mut Subflow {
        self.groups[group].subflow.as_mut().expect("only the group of a subflow is kept as one")
    }

    /// The groups of [`Run::subflows_above`], for a caller that changes them.
    pub(super) fn subflow_groups_above(&self, node: NodeId) -> Vec<GroupId> {
        self.subflows_above(node).map(|subflow| subflow.group).collect()
    }

    /// Opens the subflow of an item, or of its next turn.
    pub(super) fn decide_open(
        &self,
        node: NodeId,
        workflow: &Workflow,
        work: Option<&RoundJobs>,
        item: usize,
        backoff: Option<Span>,
    ) -> Result<Decision> {
        let mut inputs = Value::Object(self.given_inputs(node, &self.item_scope(node, work, item)?)?);
        if let Some(schema) = &workflow.inputs {
            schema.fill_defaults(&mut inputs);
            schema.validate(&inputs, "/inputs")?;
        }
        self.require_room_for_subflow(&inputs)?;
        if self.subflow_steps + workflow.steps.len() > SUBFLOW_STEPS_MAX {
            let message = format!("included workflows may add {SUBFLOW_STEPS_MAX} steps to a run");
            return Err(Error::new(Code::TooLarge, message));
        }
        Ok(Decision::Opened { step: self.nodes[node].name.clone(), item, inputs, backoff })
    }

    /// Closes a subflow, if it is over.
    pub(super) fn decide_close(&self, group: GroupId) -> Option<Decision> {
        let subflow = self.subflow(group);
        let holds = |target: NodeId| self.subflows_above(target).any(|above| above.group == group);
        if !self.is_at_its_end(group) || self.pending.iter().any(|rework| rework.targets().any(holds)) {
            return None;
        }
        let outputs = match &subflow.failure {
            Some(failure) => Err(failure.reason.clone()),
            None => self.outputs_of(group).and_then(|outputs| {
                let room = self.require_room_for_subflow(&outputs.clone().into());
                room.map(|()| outputs).map_err(|error| format!("its outputs: {error}"))
            }),
        };
        Some(Decision::Closed {
            step: self.nodes[subflow.parent].name.clone(),
            item: subflow.item,
            failure: outputs.as_ref().err().cloned(),
            outputs: outputs.unwrap_or_default(),
        })
    }

    pub(super) fn open_subflow(&mut self, node: NodeId, item: usize, inputs: &Value, pause: Option<Span>) {
        let Some(workflow) = self.included(node).cloned() else { return };
        self.begin_unless_working(node);
        if let Some(last_turn) = self.nodes[node].subflows.remove(&item) {
            self.drop_group(last_turn);
        }
        let name = &self.nodes[node].name;
        let prefix = match self.step(node).for_each {
            Some(_) => format!("{name}.{}.", item + 1),
            None => format!("{name}."),
        };
        self.subflow_steps += workflow.steps.len();
        self.subflow_bytes += weight(inputs);
        let group = self.add_group(workflow, prefix, None);
        let turn = self.assign(node, item, Doer::Subflow(group));
        self.groups[group].subflow = Some(Subflow {
            group,
            parent: node,
            item,
            turn,
            inputs: inputs.clone(),
            basis: self.basis_of_needs(node).into_iter().take(ITEM_NEEDS_MAX).cloned().collect(),
            open_jobs: 0,
            pause,
            failure: None,
            is_closed: false,
        });
        self.nodes[node].subflows.insert(item, group);
        if turn <= 1 {
            self.hand_feedback_down(node, item, group);
        }
        self.review_subflow(group);
    }

    pub(super) fn close_subflow(
        &mut self,
        node: NodeId,
        item: usize,
        outputs: &Map<String, Value>,
        failure: Option<&String>,
    ) {
        let Some(&group) = self.nodes[node].subflows.get(&item) else { return };
        let subflow = self.subflow_mut(group);
        subflow.is_closed = true;
        let outcome = match failure {
            Some(reason) => {
                subflow.failure.get_or_insert(SubflowFailure { culprit: node, reason: reason.clone() });
                Outcome::failed(reason.as_str())
            }
            None => Outcome { output: Some(outputs.clone().into()), ..Outcome::default() },
        };
        self.subflow_bytes += outcome.output.as_ref().map_or(0, weight);
        if let NodePhase::Working(work) = &mut self.nodes[node].phase {
            work.ending_subflows.remove(&group);
        }
        self.end_item(node, item, Ending::without_job(outcome));
    }

    /// Stops a subflow. Its jobs that have not started are withdrawn.
    pub(super) fn fail_subflow(&mut self, group: GroupId, culprit: NodeId, reason: &str) {
        self.subflow_mut(group).failure = Some(SubflowFailure { culprit, reason: reason.to_owned() });
        for node in self.steps_under(group) {
            self.withdrawn.extend(self.nodes[node].open_jobs.iter().cloned());
            self.stuck.remove(&node);
        }
        self.review_subflow(group);
    }

    /// Stops the subflows that are still at work when their parent has its result.
    pub(super) fn abort_subflows(&mut self, parent: NodeId) {
        let reason = format!("{} failed before it was done", self.nodes[parent].name);
        for group in self.nodes[parent].subflows.clone().into_values() {
            if self.subflow(group).is_at_work() {
                self.fail_subflow(group, parent, &reason);
            }
        }
    }

    /// Has the parent look at a subflow that may be over. Any other group is left alone.
    pub(super) fn review_subflow(&mut self, group: GroupId) {
        let Some(&Subflow { parent, item, .. }) = self.groups[group].subflow.as_ref() else { return };
        if self.is_at_its_end(group)
            && self.nodes[parent].subflows.get(&item) == Some(&group)
            && let NodePhase::Working(work) = &mut self.nodes[parent].phase
        {
            work.ending_subflows.insert(group);
            self.wake(parent);
        }
    }

    /// The wait that a new job of `node` owes to the turns that hold it.
    pub(super) fn pause_above(&self, node: NodeId) -> Option<Span> {
        self.subflows_above(node).filter_map(|subflow| subflow.pause).max_by_key(|pause| pause.0)
    }

    fn is_at_its_end(&self, group: GroupId) -> bool {
        let subflow = self.subflow(group);
        let has_no_more_to_start = subflow.failure.is_some() || self.groups[group].unsettled == 0;
        has_no_more_to_start && subflow.open_jobs == 0 && !subflow.is_closed
    }

    /// A rework of the parent, or a call of it, is one of the steps with which its subflow starts.
    fn hand_feedback_down(&mut self, parent: NodeId, item: usize, group: GroupId) {
        let state = &self.nodes[parent];
        let feedback = state.feedback.clone();
        let rung = state.rung;
        let earlier = state.result.as_ref().and_then(|result| result.slots.get(item)?.subflow());
        for node in self.groups[group].nodes.clone() {
            if !self.nodes[node].needs.is_empty() || self.nodes[node].is_called() {
                continue;
            }
            let forerunner = earlier.map(|earlier| self.groups[earlier].nodes.start + self.nodes[node].index);
            let last_result = forerunner.and_then(|forerunner| self.nodes[forerunner].result.clone());
            let state = &mut self.nodes[node];
            state.rung = rung;
            state.feedback = feedback.clone();
            state.unrevised = last_result.filter(|_| !feedback.is_empty());
        }
    }

    fn require_room_for_subflow(&self, values: &Value) -> Result<()> {
        value::check(values)?;
        let bytes = weight(values);
        if bytes <= OUTPUTS_BYTES_MAX && self.subflow_bytes + bytes <= SUBFLOW_BYTES_MAX {
            return Ok(());
        }
        let message = format!(
            "an included workflow may take and return {} MiB, and all of a run's {} MiB; hand large values on as files",
            OUTPUTS_BYTES_MAX >> 20,
            SUBFLOW_BYTES_MAX >> 20
        );
        Err(Error::new(Code::TooLarge, message))
    }
}

impl Subflow {
    pub fn is_at_work(&self) -> bool {
        !self.is_closed && self.failure.is_none()
    }
}
