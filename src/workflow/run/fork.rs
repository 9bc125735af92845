//! A new run that starts from another's results.

use std::{collections::BTreeSet, sync::Arc};

use super::group::ReworkCounts;
use super::node::{NodeId, NodePhase};
use super::{ROOT, Run, Start};
use crate::contract::Id;
use crate::{Code, Error, Result};

impl Run {
    /// The run `id`, with every settled result of this one that is not `from`'s or downstream of it.
    pub(crate) fn fork(mut self, id: Id, start: Arc<Start>, from: &str) -> Result<Self> {
        let from = self.find_step(from)?;
        let mut lost = vec![from];
        self.find_unfinished(ROOT, &[from], &mut lost);
        lost.extend(self.finally.into_iter().flat_map(|group| self.groups[group].nodes.clone()));
        let is_doomed =
            |node: &NodeId| self.nodes[*node].doomed_by > 0 && self.called_step_around(*node).is_none();
        lost.extend(self.all_nodes().into_iter().filter(is_doomed));
        let lost = self.downstream(lost, &BTreeSet::new());
        for &node in &lost {
            let state = &mut self.nodes[node];
            state.result = None;
            state.frozen_at = None;
        }
        self.reset_all(&lost);
        for &node in &lost {
            self.reopen_above(node);
        }
        for group in 0..self.groups.len() {
            self.groups[group].reworks = ReworkCounts::default();
            if let Some(subflow) = &mut self.groups[group].subflow {
                subflow.open_jobs = 0;
                subflow.pause = None;
            }
            self.review_subflow(group);
        }
        for node in self.all_nodes() {
            if self.nodes[node].is_called() {
                self.drop_children(node);
            }
        }
        for node in self.all_nodes() {
            let state = &mut self.nodes[node];
            state.route_uses.clear();
            state.rung = 0;
            state.doomed_by = 0;
            if state.is_called() {
                state.phase = NodePhase::Pending;
                state.result = None;
                state.caller = None;
            }
            (state.feedback, state.unanswered, state.unrevised) = Default::default();
            state.open_jobs.clear();
            self.wake(node);
        }
        let wrote = |node: &NodeId| {
            self.nodes[*node].current().is_some()
                && self.all_work_of(*node).any(|work| !work.write_scope.is_empty())
        };
        if let Some(node) = self.all_nodes().into_iter().find(wrote).filter(|_| start.worktree) {
            let name = &self.nodes[node].name;
            let message =
                format!("a fork gets a fresh checkout, without what {name} wrote in that of {}", self.id);
            return Err(Error::new(Code::BadInput, message)
                .with_hint(format!("fork from {name}, or a step upstream of it")));
        }
        let Self { nodes, groups, names, agenda, subflow_steps, subflow_bytes, .. } = self;
        Ok(Self { nodes, groups, names, agenda, subflow_steps, subflow_bytes, ..Self::new(id, start) })
    }
}
