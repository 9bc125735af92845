//! A new run that starts from another's results.

use std::{collections::BTreeSet, sync::Arc};

use super::node::{NodeId, NodePhase};
use super::{Run, Start};
use crate::contract::Id;
use crate::{Code, Error, Result};

impl Run {
    /// The run `id`, with every settled result of this one that is not `from`'s or downstream of it.
    pub(crate) fn fork(mut self, id: Id, start: Arc<Start>, from: &str) -> Result<Self> {
        let mut lost = vec![self.find_step(from)?];
        lost.extend(self.all_nodes().into_iter().filter(|node| {
            let state = &self.nodes[*node];
            let is_current = state.phase.is_settled() || matches!(state.phase, NodePhase::Planning);
            !state.is_called() && (state.doomed_by > 0 || !is_current)
        }));
        let lost = self.downstream(lost, &BTreeSet::new());
        for &node in &lost {
            let state = &mut self.nodes[node];
            state.result = None;
            state.frozen_at = None;
        }
        self.reset_all(&lost);
        for node in self.all_nodes() {
            let state = &mut self.nodes[node];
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
                && self.capability(*node).is_some_and(|work| !work.write_scope.is_empty())
        };
        if let Some(node) = self.all_nodes().into_iter().find(wrote).filter(|_| start.worktree) {
            let name = &self.nodes[node].name;
            let message =
                format!("a fork gets a fresh checkout, without what {name} wrote in that of {}", self.id);
            return Err(Error::new(Code::BadInput, message)
                .with_hint(format!("fork from {name}, or a step upstream of it")));
        }
        let Self { nodes, groups, names, agenda, .. } = self;
        Ok(Self { nodes, groups, names, agenda, ..Self::new(id, start) })
    }
}
