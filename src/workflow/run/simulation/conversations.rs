//! The simulated model of a step with tools, and the checks of its turns and calls.

use serde_json::{Value, json};

use super::World;
use crate::contract::{CallResult, Id, ModelTurn, ToolCall};
use crate::value::from_value;
use crate::workflow::OnError;
use crate::workflow::run::ConversationPart;
use crate::workflow::run::node::NodeId;

impl World {
    /// One to three calls, some of which no job can be made for. Each has a token of its own.
    pub(super) fn random_calls(&mut self, job_id: &Id) -> Vec<ToolCall> {
        let count = 1 + self.dice.below(3);
        let call = |index| {
            let id = format!("{job_id}#{index}");
            let (name, arguments) = match self.dice.below(8) {
                0 => ("unheard_of", json!({})),
                1 => ("tool", json!({"token": 1})),
                2 => ("question", json!({})),
                3 => ("retried", json!({})),
                _ => ("tool", json!({"token": id})),
            };
            ToolCall { id, name: name.into(), arguments }
        };
        (0..count).map(call).collect()
    }

    /// A call gets the arguments that its turn gave. A turn follows the one before it, once every call has ended.
    pub(super) fn check_part(&self, node: NodeId, part: &ConversationPart, contract: &Value) {
        match part {
            ConversationPart::Call { index, tool, .. } => {
                let turn: Id = from_value(&contract["needs"][0]).unwrap();
                let call = &self.endings[&turn].outcome.calls[*index];
                assert_eq!((&*call.name, &call.arguments), (&**tool, &contract["inputs"]));
            }
            ConversationPart::Turn(number) => {
                let turn = turn_in(contract).unwrap();
                assert!(turn.number == *number && Some(*number) <= self.run.step(node).max_turns);
                let Some(after) = &turn.after else { return assert_eq!(*number, 1) };
                assert_eq!(turn_in(&self.contracts[after]).unwrap().number + 1, *number);
                let calls = &self.endings[after].outcome.calls;
                assert_eq!(calls.len(), turn.results.len());
                for (call, result) in calls.iter().zip(&turn.results) {
                    self.check_result(node, call, result);
                }
            }
        }
    }

    /// The inputs of a job or, for a model's turn, of its conversation.
    pub(super) fn first_inputs<'w>(&'w self, contract: &'w Value) -> &'w Value {
        match turn_in(contract).and_then(|turn| turn.after) {
            Some(after) => self.first_inputs(&self.contracts[&after]),
            None => &contract["inputs"],
        }
    }

    fn check_result(&self, node: NodeId, call: &ToolCall, result: &CallResult) {
        let is_bad = call.name == "unheard_of" || call.arguments["token"].is_number();
        let CallResult::Job(job_id) = result else { return assert!(is_bad, "{} was refused", call.id) };
        assert_eq!(self.contracts[job_id]["inputs"], call.arguments);
        let is_outage = self.endings[job_id].failure().is_some_and(|failure| failure.machinery);
        assert!(
            !is_outage || self.run.step(node).on_error == OnError::Continue,
            "{job_id} did not interrupt"
        );
    }
}

fn turn_in(contract: &Value) -> Option<ModelTurn> {
    contract.pointer(ModelTurn::PLACE).map(|turn| from_value(turn).unwrap())
}
