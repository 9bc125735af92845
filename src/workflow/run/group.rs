//! The groups of steps in a run, and the ways from a step to those above and below it.
//!
//! A group holds the steps of the workflow, of its `finally`, of a plan, or of a *subflow*: one turn of
//! one item of a step with `workflow`, which is the subflow's *parent*. Every group but a plan's is a
//! *frame*, which has inputs and counts its own reworks. A plan belongs to the frame of its planner.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::node::{Node, NodeId, NodePhase};
use super::subflow::Subflow;
use super::{Priority, ROOT, Run};
use crate::workflow::{Effect, Workflow, measures::Judged};

pub(super) type GroupId = usize;

/// Steps that may name each other.
pub(super) struct StepGroup {
    pub workflow: Arc<Workflow>,
    /// The start of its steps' full names.
    pub prefix: String,
    pub planner: Option<NodeId>,
    pub subflow: Option<Subflow>,
    pub frame: GroupId,
    /// Only a frame's are used.
    pub reworks: ReworkCounts,
    pub nodes: Range<NodeId>,
    pub by_name: HashMap<String, NodeId>,
    /// The steps yet to settle, apart from those that run only when called.
    pub unsettled: usize,
    /// Which outputs the group's gates read. Deciding fills it in, since applying reads no expression.
    pub judged: OnceLock<Judged>,
    /// The pin of each of the workflow's capabilities, once a job has needed it.
    pub pins: HashMap<String, OnceLock<Arc<str>>>,
}

/// The reworks that have begun in a frame.
#[derive(Default)]
pub(super) struct ReworkCounts {
    pub total: u32,
    /// Those that count against `max_reworks`.
    pub charged: u32,
    /// The value of `total` that `stalled` counts from.
    pub calm_at: u32,
}

impl Run {
    /// Adds a workflow's steps, and puts those that need nothing on the agenda.
    pub(super) fn add_group(
        &mut self,
        workflow: Arc<Workflow>,
        prefix: String,
        planner: Option<NodeId>,
    ) -> GroupId {
        let group = self.groups.len();
        let first = self.nodes.len();
        let mut by_name = HashMap::new();
        for (index, step) in workflow.steps.iter().enumerate() {
            let name: Arc<str> = format!("{prefix}{}", step.name).into();
            by_name.insert(step.name.clone(), first + index);
            self.names.insert(name.clone(), first + index);
            self.nodes.push(Node { name, group, index, ..Node::default() });
        }
        for (node, step) in (first..).zip(&workflow.steps) {
            for &need in step.all_needs().filter_map(|name| by_name.get(name)) {
                self.nodes[need].dependents.push(node);
                self.nodes[node].needs.push(need);
                self.nodes[node].unsettled_needs += 1;
            }
            for route in step.routes() {
                if let Effect::Call(name) = &route.effect
                    && let Some(&callee) = by_name.get(name)
                {
                    self.nodes[callee].callers.push(node);
                }
            }
        }
        let nodes = first..self.nodes.len();
        let unsettled = self.nodes[first..].iter().filter(|node| !node.is_called()).count();
        let sources = nodes.clone().filter(|node| self.nodes[*node].needs.is_empty());
        self.agenda.extend(sources.map(|node| (Priority::Start, node)));
        let pins = workflow.capabilities.keys().map(|name| (name.clone(), OnceLock::new())).collect();
        self.groups.push(StepGroup {
            workflow,
            prefix,
            planner,
            subflow: None,
            frame: planner.map_or(group, |planner| self.frame(planner)),
            reworks: ReworkCounts::default(),
            nodes,
            by_name,
            unsettled,
            judged: OnceLock::new(),
            pins,
        });
        group
    }

    /// Forgets the steps of a group, and those below them.
    pub(super) fn drop_group(&mut self, group: GroupId) {
        for node in self.steps_under(group) {
            self.names.remove(&self.nodes[node].name);
            self.stuck.remove(&node);
            self.nodes[node].phase = NodePhase::Spent;
        }
    }

    /// Forgets the steps of a step's plan and of its subflows.
    pub(super) fn drop_children(&mut self, node: NodeId) {
        let state = &mut self.nodes[node];
        let subflows = std::mem::take(&mut state.subflows);
        for group in state.plan.take().into_iter().chain(subflows.into_values()) {
            self.drop_group(group);
        }
    }

    /// Whether the step has been forgotten with its group.
    pub(super) fn is_gone(&self, node: NodeId) -> bool {
        self.names.get(&self.nodes[node].name) != Some(&node)
    }

    pub(super) fn frame(&self, node: NodeId) -> GroupId {
        self.groups[self.nodes[node].group].frame
    }

    /// What `inputs` means in a group.
    pub(super) fn inputs_of(&self, group: GroupId) -> &Value {
        match &self.groups[self.groups[group].frame].subflow {
            Some(subflow) => &subflow.inputs,
            None => &self.start.inputs,
        }
    }

    /// The subflows that hold `node`, innermost first.
    pub(super) fn subflows_above(&self, node: NodeId) -> impl Iterator<Item = &Subflow> {
        let holder = |node: NodeId| self.groups[self.frame(node)].subflow.as_ref();
        std::iter::successors(holder(node), move |subflow| holder(subflow.parent))
    }

    /// Whether `node` is in one of the subflows of `parent`, at any depth.
    pub(super) fn is_inside(&self, node: NodeId, parent: NodeId) -> bool {
        self.subflows_above(node).any(|subflow| subflow.parent == parent)
    }

    /// Whether the step is one of `finally`, or is below one.
    pub(super) fn is_final(&self, node: NodeId) -> bool {
        let outermost = self.subflows_above(node).last().map_or(node, |subflow| subflow.parent);
        Some(self.frame(outermost)) == self.finally
    }

    /// The step that runs only when it is called, and that `node` is or is inside.
    pub(super) fn called_step_around(&self, node: NodeId) -> Option<NodeId> {
        let parents = self.subflows_above(node).map(|subflow| subflow.parent);
        std::iter::once(node).chain(parents).find(|node| self.nodes[*node].is_called())
    }

    /// The step's full name without the numbers of items, as `each.summarise`.
    pub(super) fn path_of(&self, node: NodeId) -> String {
        let own = &self.step(node).name;
        match self.step_above(node) {
            Some(above) => format!("{}.{own}", self.path_of(above)),
            None => own.clone(),
        }
    }

    /// The planner or the parent of the step's group.
    pub(super) fn step_above(&self, node: NodeId) -> Option<NodeId> {
        let group = &self.groups[self.nodes[node].group];
        group.planner.or(group.subflow.as_ref().map(|subflow| subflow.parent))
    }

    /// The step whose plan added `node`, then the step whose plan added that one, and so on within its frame.
    pub(super) fn planners(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let planner = |node: &NodeId| self.groups[self.nodes[*node].group].planner;
        std::iter::successors(planner(&node), planner)
    }

    /// The steps of a step's plan, or of its subflows.
    pub(super) fn children(&self, node: NodeId) -> impl DoubleEndedIterator<Item = NodeId> {
        let state = &self.nodes[node];
        let groups = state.plan.iter().chain(state.subflows.values());
        groups.flat_map(|group| self.groups[*group].nodes.clone())
    }

    /// `nodes`, each followed by all the steps below it.
    pub(super) fn with_descendants(&self, nodes: impl DoubleEndedIterator<Item = NodeId>) -> Vec<NodeId> {
        self.walk(nodes, |_| true)
    }

    /// `nodes`, each followed by what its plan added. Its cost does not grow with the items of subflows.
    pub(super) fn with_planned(&self, nodes: impl DoubleEndedIterator<Item = NodeId>) -> Vec<NodeId> {
        self.walk(nodes, |node| node.plan.is_some())
    }

    /// The steps of a group, each followed by all those below it.
    pub(super) fn steps_under(&self, group: GroupId) -> Vec<NodeId> {
        self.with_descendants(self.groups[group].nodes.clone())
    }

    pub(super) fn all_nodes(&self) -> Vec<NodeId> {
        std::iter::once(ROOT).chain(self.finally).flat_map(|group| self.steps_under(group)).collect()
    }

    fn walk(
        &self,
        nodes: impl DoubleEndedIterator<Item = NodeId>,
        descends: fn(&Node) -> bool,
    ) -> Vec<NodeId> {
        let mut found = Vec::new();
        let mut stack: Vec<_> = nodes.rev().collect();
        while let Some(node) = stack.pop() {
            found.push(node);
            if descends(&self.nodes[node]) {
                stack.extend(self.children(node).rev());
            }
        }
        found
    }
}
