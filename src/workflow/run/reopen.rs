//! Sets a subflow going again after it has closed or failed, because a person's rework or a fork names one
//! of its steps. The other items keep their results.

use super::Run;
use super::group::GroupId;
use super::node::{NodeId, NodePhase, RoundJobs};
use super::subflow::Subflow;

impl Run {
    /// Adds the steps of `group` that have no settled result to `found`. A parent stands for itself only
    /// if nothing inside it is unfinished or among `targets`.
    pub(super) fn find_unfinished(&self, group: GroupId, targets: &[NodeId], found: &mut Vec<NodeId>) {
        for node in self.groups[group].nodes.clone() {
            let state = &self.nodes[node];
            if state.is_called() || state.phase.is_settled() {
                continue;
            }
            let found_before = found.len();
            for &below in state.plan.iter().chain(state.subflows.values()) {
                self.find_unfinished(below, targets, found);
            }
            let goes_on = match state.phase {
                NodePhase::Pending => false,
                NodePhase::Planning => true,
                _ if state.subflows.is_empty() => false,
                NodePhase::Working(_) => true,
                _ => found.len() > found_before || targets.iter().any(|target| self.is_inside(*target, node)),
            };
            if !goes_on {
                found.push(node);
            }
        }
    }

    /// Adds the steps whose results go when `parent` is set to work again to `found`.
    pub(super) fn find_lost_with(&self, parent: NodeId, targets: &[NodeId], found: &mut Vec<NodeId>) {
        let state = &self.nodes[parent];
        found.extend(&state.dependents);
        if let NodePhase::Calling { callee, .. } = state.phase {
            found.push(callee);
        }
        for &group in state.subflows.values() {
            if is_aborted(self.subflow(group)) {
                self.find_unfinished(group, targets, found);
            }
        }
    }

    /// Reopens each subflow that holds `node`, whose result has been taken away.
    pub(super) fn reopen_above(&mut self, node: NodeId) {
        for group in self.subflow_groups_above(node) {
            if self.is_gone(node) {
                return;
            }
            let parent = self.subflow(group).parent;
            self.reopen_parent(parent);
            self.reopen_subflow(group);
            self.reopen_planners(parent);
        }
    }

    fn reopen_parent(&mut self, parent: NodeId) {
        self.nodes[parent].frozen_at = None;
        let Some(result) = self.nodes[parent].current().cloned() else {
            // A frozen step that waits for its turn will start afresh.
            if matches!(self.nodes[parent].phase, NodePhase::Pending) {
                self.drop_children(parent);
            }
            return;
        };
        if let NodePhase::Calling { callee, .. } = self.nodes[parent].phase {
            self.release(callee);
            self.withdrawn.extend(self.nodes[callee].open_jobs.iter().cloned());
            self.drop_children(callee);
            self.stuck.remove(&callee);
            self.nodes[callee].phase = NodePhase::Pending;
        }
        let mut work = RoundJobs::new(result.count.max(result.slots.len()));
        work.slots = result.slots.clone();
        let repeats = self.step(parent).repeat.is_some();
        for (item, slot) in work.slots.iter().enumerate() {
            let is_open = slot.ending.is_none() && slot.subflow().is_some();
            if slot.product().is_some() && slot.failure().is_none() && !repeats {
                work.done += 1;
            } else if !is_open {
                work.troubled.insert(item);
            }
        }
        self.unsettle(parent, NodePhase::Working(work));
        for group in self.nodes[parent].subflows.clone().into_values() {
            if is_aborted(self.subflow(group)) {
                self.revive(group);
            }
            self.review_subflow(group);
        }
    }

    fn reopen_subflow(&mut self, group: GroupId) {
        let subflow = self.subflow_mut(group);
        let was_closed = std::mem::take(&mut subflow.is_closed);
        let Subflow { parent, item, .. } = *subflow;
        if was_closed && let NodePhase::Working(work) = &mut self.nodes[parent].phase {
            if !work.troubled.remove(&item) {
                work.done -= 1;
            }
            work.slots[item].reopen(group);
        }
        let is_mended = self.subflow(group).failure.as_ref().is_some_and(|failure| {
            let phase = &self.nodes[failure.culprit].phase;
            self.is_gone(failure.culprit) || matches!(phase, NodePhase::Pending | NodePhase::Working(_))
        });
        if is_mended {
            self.revive(group);
        }
        self.review_subflow(group);
    }

    fn revive(&mut self, group: GroupId) {
        self.subflow_mut(group).failure = None;
        for node in self.steps_under(group) {
            self.wake(node);
        }
    }
}

/// Whether the subflow was stopped only because its parent had failed.
fn is_aborted(subflow: &Subflow) -> bool {
    !subflow.is_closed && subflow.failure.as_ref().is_some_and(|failure| failure.culprit == subflow.parent)
}
