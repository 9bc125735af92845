//! Reworks: what they take away, how requests merge, and the feedback that they carry.
//!
//! A request *dooms* the steps downstream of its targets: their results will be taken away. A doomed step
//! starts nothing, and the rework begins once the doomed steps' jobs have ended.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::{mem, sync::Arc};

use super::group::GroupId;
use super::node::{Feedback, NodeId, NodePhase};
use super::{Decision, Run};
use crate::contract::Id;
use crate::{Code, Error, Result};

/// The most failed subflows whose failures go into the feedback from their parent.
const SUBFLOWS_QUOTED_MAX: usize = 10;

/// Who asks for a rework.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Request {
    Route,
    /// A route with a `max` of its own.
    LimitedRoute,
    Order,
}

/// One or more merged requests, which count as one rework.
#[derive(Default)]
pub(super) struct Rework {
    targets: BTreeMap<NodeId, Vec<Feedback>>,
    requesters: Vec<NodeId>,
    pub doomed: BTreeSet<NodeId>,
    /// The doomed steps' open jobs.
    pub awaited: HashSet<Id>,
    /// A person asked for the rework, which restarts the count behind `stalled`.
    is_ordered: bool,
    /// The frame whose rework it is.
    frame: GroupId,
    /// Whether it counts against that frame's `max_reworks`.
    is_charged: bool,
}

impl Run {
    /// Refuses an order to rework `steps` that would not set the run going.
    pub(crate) fn check_rework(&self, steps: &[String]) -> Result<()> {
        let targets: Vec<_> = steps.iter().map(|name| self.find_step(name)).collect::<Result<_>>()?;
        if self.failure.is_some() {
            return Err(Error::new(Code::RunClosed, format!("{} has failed", self.id)));
        }
        let has_concluded = self.conclusion.is_some();
        if (has_concluded || self.cancel.is_some()) && !targets.iter().all(|node| self.is_final(*node)) {
            let message = format!("{} is over but for its `finally` steps", self.id);
            return Err(Error::new(Code::RunClosed, message).with_hint("fork it from that step"));
        }
        if let Some(&early) = targets.iter().find(|node| !has_concluded && self.is_final(**node)) {
            let message = format!("{} runs only once the run's end is known", self.nodes[early].name);
            return Err(Error::new(Code::BadInput, message).with_hint("name a step that is not in `finally`"));
        }
        let Some((halted, _)) = self.halt else { return Ok(()) };
        let halted = self.nodes[halted].caller.unwrap_or(halted);
        if targets.iter().any(|target| self.is_inside(*target, halted))
            || self.downstream(targets, &BTreeSet::new()).contains(&halted)
        {
            return Ok(());
        }
        let name = &self.nodes[halted].name;
        Err(Error::new(
            Code::BadInput,
            format!("the run halted at {name}, which that rework would not reach"),
        )
        .with_hint(format!("rework {name}, or a step upstream of it")))
    }

    /// The node of a step that a person names, to run it again.
    pub(super) fn find_step(&self, name: &str) -> Result<NodeId> {
        let node = self.names.get(name).copied().ok_or_else(|| {
            let known = self.all_nodes().into_iter().map(|node| &*self.nodes[node].name);
            Error::new(Code::UnknownStep, format!("{} has no step `{name}`", self.id)).suggest(name, known)
        })?;
        match self.called_step_around(node).and_then(|called| self.nodes[called].callers.first()) {
            None => Ok(node),
            Some(caller) => Err(Error::new(Code::BadInput, format!("{name} runs only when it is called"))
                .with_hint(format!("name its caller, {}", self.nodes[*caller].name))),
        }
    }

    /// Whether the limit lets `requester` send the work back to `targets`.
    pub(super) fn may_rework(&self, requester: NodeId, targets: &[NodeId]) -> bool {
        let frame = self.frame(requester);
        let group = &self.groups[frame];
        let charged = || self.pending.iter().filter(|rework| rework.frame == frame && rework.is_charged);
        let spent = group.reworks.charged as usize + charged().count();
        if spent < group.workflow.max_reworks as usize || self.nodes[requester].doomed_by > 0 {
            return true;
        }
        let doomed = self.downstream(targets.to_vec(), &BTreeSet::new());
        charged().any(|rework| rework.is_asked_by_any(&doomed))
    }

    /// The first rework that waits for no job.
    pub(super) fn due_rework(&self) -> Option<Decision> {
        let rework = self.pending.iter().find(|rework| rework.awaited.is_empty())?;
        let steps = rework.targets.keys().map(|node| self.nodes[*node].name.clone()).collect();
        Some(Decision::Reworked { steps })
    }

    /// Requests merge when either makes the other's result obsolete. Others stay apart, so that
    /// neither waits for the other's jobs.
    pub(super) fn request_rework(
        &mut self,
        requester: Option<NodeId>,
        targets: Vec<NodeId>,
        feedback: Vec<Feedback>,
        request: Request,
    ) {
        let joined = requester.and_then(|node| self.pending.iter().position(|r| r.doomed.contains(&node)));
        let mut rework = match joined {
            Some(index) => self.pending.remove(index),
            None => Rework {
                // An outer frame is older than those inside it.
                frame: targets.iter().map(|target| self.frame(*target)).min().unwrap_or_default(),
                is_charged: request != Request::LimitedRoute,
                ..Rework::default()
            },
        };
        let caller = requester.filter(|node| targets != [*node]).and_then(|node| self.nodes[node].caller);
        // A parent that halted the run keeps its other items when a person names a step inside it.
        let holds_a_target = |node: &NodeId| targets.iter().any(|target| self.is_inside(*target, *node));
        let askers = requester.into_iter().chain(caller).filter(|node| !holds_a_target(node));
        let seeds = targets.iter().copied().chain(askers).collect();
        for node in self.downstream(seeds, &rework.doomed) {
            let state = &mut self.nodes[node];
            state.doomed_by += 1;
            rework.doomed.insert(node);
            rework.awaited.extend(state.open_jobs.iter().cloned());
            self.withdrawn.extend(state.open_jobs.iter().cloned());
            self.stuck.remove(&node);
            self.wake(node);
        }
        while let Some(index) = self.pending.iter().position(|other| other.is_asked_by_any(&rework.doomed)) {
            let other = self.pending.remove(index);
            for node in other.doomed {
                self.nodes[node].doomed_by -= u32::from(!rework.doomed.insert(node));
            }
            for (target, feedback) in other.targets {
                rework.targets.entry(target).or_default().extend(feedback);
            }
            rework.awaited.extend(other.awaited);
            rework.requesters.extend(other.requesters);
            rework.is_ordered |= other.is_ordered;
            rework.is_charged |= other.is_charged && other.frame == rework.frame;
        }
        for target in targets {
            rework.targets.entry(target).or_default().extend(feedback.iter().cloned());
        }
        rework.requesters.extend(requester);
        rework.is_ordered |= request == Request::Order;
        self.pending.push(rework);
    }

    pub(super) fn begin_rework(&mut self, steps: &[Arc<str>]) {
        let is_meant = |rework: &Rework| {
            let is_target = |name: &Arc<str>| rework.targets().any(|node| self.nodes[node].name == *name);
            rework.awaited.is_empty() && steps.iter().all(is_target)
        };
        let Some(index) = self.pending.iter().position(is_meant) else { return };
        let rework = self.pending.remove(index);
        self.reworks += 1;
        let counts = &mut self.groups[rework.frame].reworks;
        counts.total += 1;
        counts.charged += u32::from(rework.is_charged);
        if rework.is_ordered {
            counts.calm_at = counts.total;
        }
        let held_open: Vec<_> = rework.targets().flat_map(|node| self.subflow_groups_above(node)).collect();
        for (target, feedback) in rework.targets {
            let target = &mut self.nodes[target];
            target.feedback.append(&mut target.unanswered);
            target.feedback.extend(feedback);
            target.rung += 1;
            target.frozen_at = None;
        }
        for &node in &rework.doomed {
            self.nodes[node].doomed_by -= 1;
        }
        self.reset_all(&rework.doomed);
        if rework.is_ordered {
            for &node in &rework.doomed {
                self.reopen_above(node);
            }
        }
        for group in held_open {
            self.review_subflow(group);
        }
    }

    /// Takes the results of `nodes` away. A frozen step can get its own back when its turn comes.
    pub(super) fn reset_all(&mut self, nodes: &BTreeSet<NodeId>) {
        // A planner or a parent comes before its steps, which either go with its result or are kept with it.
        let mut planned = HashSet::new();
        for &node in nodes {
            planned.extend(self.children(node));
            if planned.contains(&node) || self.is_gone(node) {
                continue;
            }
            let state = &self.nodes[node];
            let step = self.step(node);
            let is_plain = step.plan.is_empty() && step.then.is_empty();
            if !(is_plain || state.phase.is_settled() || matches!(state.phase, NodePhase::Pending)) {
                self.nodes[node].frozen_at = None;
            }
            if self.nodes[node].frozen_at.is_none() {
                self.drop_children(node);
            }
            if self.nodes[node].caller.is_some_and(|caller| nodes.contains(&caller)) {
                self.release(node);
            }
            self.unsettle(node, NodePhase::Pending);
            self.reopen_planners(node);
        }
    }

    /// Has the settled planners above `node` wait again, as when a person names a step of a finished plan.
    pub(super) fn reopen_planners(&mut self, node: NodeId) {
        let settled: Vec<_> =
            self.planners(node).filter(|planner| self.nodes[*planner].phase.is_settled()).collect();
        for planner in settled {
            self.unsettle(planner, NodePhase::Planning);
        }
    }

    pub(super) fn unsettle(&mut self, node: NodeId, phase: NodePhase) {
        self.nodes[node].final_failure = None;
        let before = mem::replace(&mut self.nodes[node].phase, phase);
        self.wake(node);
        if before.is_settled() && !self.nodes[node].is_called() {
            self.groups[self.nodes[node].group].unsettled += 1;
            for index in 0..self.nodes[node].dependents.len() {
                let dependent = self.nodes[node].dependents[index];
                self.nodes[dependent].unsettled_needs += 1;
            }
        }
    }

    /// `seeds` and every step that rests on them, apart from those `known`.
    pub(super) fn downstream(&self, mut seeds: Vec<NodeId>, known: &BTreeSet<NodeId>) -> BTreeSet<NodeId> {
        let mut found = BTreeSet::new();
        let mut opened = HashSet::new();
        let mut revived = HashSet::new();
        let targets = seeds.clone();
        while let Some(node) = seeds.pop() {
            if known.contains(&node) || !found.insert(node) {
                continue;
            }
            let state = &self.nodes[node];
            seeds.extend(state.dependents.iter().filter(|dependent| !self.nodes[**dependent].is_called()));
            seeds.extend(self.children(node));
            if let NodePhase::Calling { callee, .. } = state.phase {
                seeds.push(callee);
            }
            let mut below = node;
            while let Some(above) = self.step_above(below).filter(|above| !found.contains(above)) {
                match &self.groups[self.nodes[below].group].subflow {
                    None if opened.insert(above) => seeds.extend(&self.nodes[above].dependents),
                    // Nothing rests on a subflow that is at work.
                    Some(subflow) if !subflow.is_at_work() => {
                        if opened.insert(above) {
                            self.find_lost_with(above, &targets, &mut seeds);
                        }
                        if subflow.failure.is_some() && revived.insert(subflow.group) {
                            self.find_unfinished(subflow.group, &targets, &mut seeds);
                        }
                    }
                    None | Some(_) => {}
                }
                below = above;
            }
        }
        found
    }

    /// A step's result, then its caller's, and for a parent or a step that is only a gate the failures behind it.
    pub(super) fn feedback_from(&self, node: NodeId) -> Vec<Feedback> {
        let mut feedback = Vec::new();
        let mut seen = HashSet::new();
        let mut stack = vec![node];
        while let Some(node) = stack.pop() {
            let state = &self.nodes[node];
            let Some(result) = state.current().filter(|_| seen.insert(node)) else { continue };
            feedback.push(Feedback::Step { name: state.name.clone(), result: result.clone() });
            stack.extend(state.caller);
            if self.step(node).workflow.is_some() {
                let failures =
                    state.subflows.values().filter_map(|group| self.subflow(*group).failure.as_ref());
                let culprits = failures.map(|failure| failure.culprit).filter(|culprit| *culprit != node);
                let quoted: Vec<_> = culprits.take(SUBFLOWS_QUOTED_MAX).collect();
                stack.extend(quoted.into_iter().rev());
            } else if self.step(node).capability.is_none() {
                let behind = self.with_planned(state.needs.iter().copied());
                stack.extend(behind.into_iter().rev().filter(|need| self.nodes[*need].has_failed()));
            }
        }
        feedback
    }
}

impl Rework {
    pub fn targets(&self) -> impl Iterator<Item = NodeId> {
        self.targets.keys().copied()
    }

    fn is_asked_by_any(&self, nodes: &BTreeSet<NodeId>) -> bool {
        self.requesters.iter().any(|requester| nodes.contains(requester))
    }
}
