//! `repeat`: whether an item whose turn has succeeded is done, or has another. Each item loops by itself.

use super::node::{NodeId, NodePhase, RoundJobs, StepResult};
use super::{Decision, Run};
use crate::workflow::Repeat;

impl Run {
    pub(super) fn decide_turn(
        &self,
        node: NodeId,
        repeat: &Repeat,
        work: &RoundJobs,
        item: usize,
    ) -> Decision {
        let step = self.nodes[node].name.clone();
        let slot = &work.slots[item];
        let result = StepResult { slots: vec![slot.clone()], ..StepResult::default() };
        let scope = match self.item_scope(node, Some(work), item) {
            Ok(scope) => scope.with_result(&result),
            Err(error) => {
                return Decision::GaveUp { step, item, failure: error.to_string(), after_turn: true };
            }
        };
        let until = &repeat.until;
        let failure = match until.test(&scope) {
            Ok(true) => return Decision::LeftLoop { step, item },
            Ok(false) if slot.turn < repeat.max => {
                return Decision::Repeated { step, item, turn: slot.turn + 1 };
            }
            Ok(false) => format!(
                "`{until}` is still false after turn {}, which is its `max`{}",
                slot.turn,
                scope.measured(until)
            ),
            Err(error) => format!("`until`: {error}"),
        };
        Decision::GaveUp { step, item, failure, after_turn: true }
    }

    /// Makes an item due for a job, or a subflow, that shares nothing with the last turn's but its result.
    pub(super) fn begin_turn(&mut self, node: NodeId, item: usize) {
        if let NodePhase::Working(work) = &mut self.nodes[node].phase
            && let Some(slot) = work.slots.get_mut(item)
        {
            *slot = slot.next_turn();
        }
    }

    /// The turn that a new job of an item belongs to: its step's, or else that of the nearest subflow
    /// that repeats. It is 0 outside any loop.
    pub(super) fn turn_of(&self, node: NodeId, work: Option<&RoundJobs>, item: usize) -> u32 {
        if self.step(node).repeat.is_some() {
            return work.and_then(|work| work.slots.get(item)).map_or(1, |slot| slot.turn);
        }
        self.subflows_above(node).map(|subflow| subflow.turn).find(|turn| *turn > 0).unwrap_or(0)
    }
}
