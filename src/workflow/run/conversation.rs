//! The loop of a step with tools: a job for a turn of the model, a job for each call that the turn asks for,
//! and then the next turn. The first turn that asks for nothing is the item's result.
//!
//! Invariants:
//! - The item's own slot stands for the latest turn, which is replaced and interrupted as any job is.
//! - While the calls of a turn are being made, that slot has no ending, so nothing takes the turn for a result.
//! - Meanwhile the item is among the `troubled` exactly when [`Run::next_move`] has a move for it.
//! - The next turn gets one result for each call, in the order in which the model asked.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::decide::{Next, Remedy, remedy};
use super::node::{Doer, Ending, ItemSlot, NodeId, NodePhase, OpenJob, RoundJobs};
use super::tool_files::ToolFiles;
use super::{Decision, ReadLogEnd, Run};
use crate::contract::{CallResult, Capability, Id, ModelTurn, Outcome, Span, ToolCall};
use crate::value::footprint;
use crate::workflow::OnError;

/// The most calls of one turn that are made. Each is a job that may ask a person for an approval.
const CALLS_MAX: usize = 64;
/// A shell's exit status for a program that it cannot find. In a call, the model may have named that program, and
/// then each resume would fail in the same way.
const NOT_FOUND: i64 = 127;

/// What a job is in the conversation of a step with tools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum ConversationPart {
    /// The model's turn of this number, from 1.
    Turn(u32),
    /// The call at `index`, from 0, among those that `turn` asked for. `tool` is the name that the model used.
    Call { turn: u32, index: usize, tool: Arc<str> },
}

/// Where an item's conversation stands.
#[derive(Clone, Default)]
pub(super) struct Conversation {
    /// What the latest turn was given, apart from the tools.
    pub turn: ModelTurn,
    /// The jobs that it rests on: the turn before it, and those of that turn's calls that succeeded.
    needs: Vec<Id>,
    /// Its outcome, once it has asked for tools.
    request: Option<Arc<Outcome>>,
    /// One for each of its first [`CALLS_MAX`] calls.
    pub calls: Vec<CallSlot>,
    pub files: ToolFiles,
}

/// What has become of one call so far.
#[derive(Clone, Default)]
pub(super) struct CallSlot {
    pub work: ItemSlot,
    /// The name of its tool, once it has had a job.
    pub tool: Option<Arc<str>>,
    /// Which of its tool's fixed results it gets, if the tool is stubbed.
    pub stub: Option<usize>,
    refusal: Option<String>,
}

/// What is due in a conversation whose latest turn has asked for tools.
enum Move {
    /// Make a job for the call at this index, or refuse the call.
    Call(usize, Option<Span>),
    /// The machinery failed in the call at this index.
    Interrupt(usize),
    NextTurn,
    /// The turn was the last that the step may take, so no turn would read the results of its calls.
    GiveUp,
}

impl Run {
    /// Whether the step's jobs are turns and calls. A stub stands in for the whole conversation.
    pub(super) fn converses(&self, node: NodeId) -> bool {
        !self.step(node).tools.is_empty() && self.stubs_of(node).is_none()
    }

    /// The next decision for an item whose latest turn has asked for tools.
    pub(super) fn decide_calls(
        &self,
        node: NodeId,
        work: &RoundJobs,
        item: usize,
        excerpt: ReadLogEnd,
    ) -> Option<Next> {
        let conversation = work.slots[item].conversation.as_deref()?;
        let step = self.nodes[node].name.clone();
        Some(match self.next_move(node, conversation).filter(|_| !self.is_held(node))? {
            Move::Call(index, backoff) => self.decide_call(node, work, item, index, backoff),
            Move::Interrupt(index) => (self.interruption(node, &conversation.calls[index].work), None),
            Move::NextTurn => self.create(node, Some(work), item, None, excerpt),
            Move::GiveUp => {
                let turn = conversation.turn.number;
                let failure = format!("the model still calls tools in turn {turn}, which is its `max_turns`");
                (Decision::GaveUp { step, item, failure, after_turn: false }, None)
            }
        })
    }

    /// Makes `number` an item's latest turn. A job that replaces another has the number that it had.
    pub(super) fn begin_model_turn(&mut self, node: NodeId, item: usize, number: u32) {
        let Some(work) = self.work_with(node, item) else { return };
        let slot = &mut work.slots[item];
        let turn = slot.next_model_turn();
        let needs = slot.needs_of_next_turn().into_iter().cloned().collect();
        let conversation = slot.conversation.get_or_insert_default();
        if conversation.turn.number == number {
            return;
        }
        for (index, call) in conversation.calls.drain(..).enumerate() {
            if let Some(outcome) = call.work.outcome() {
                conversation.files.add_result(conversation.turn.number, index, outcome);
            }
        }
        conversation.request = None;
        conversation.needs = needs;
        conversation.turn = ModelTurn { number, ..turn };
        slot.doer = Doer::Nobody;
        slot.failures = 0;
        slot.cut_offs = 0;
    }

    /// Takes in the ending of an item's job, if that is a turn which asks for tools. Returns any other.
    pub(super) fn take_request(&mut self, node: NodeId, item: usize, ending: Ending) -> Option<Ending> {
        let Some(conversation) = self.conversation_mut(node, item) else { return Some(ending) };
        if ending.failure().is_some() || ending.outcome.calls.is_empty() {
            return Some(ending);
        }
        conversation.files.add_all(&ending.input_files);
        conversation.calls = vec![CallSlot::default(); ending.outcome.calls.len().min(CALLS_MAX)];
        conversation.request = Some(ending.outcome);
        self.review_calls(node, item);
        None
    }

    /// Gives a call's work to a job. One that replaces another keeps its key.
    pub(super) fn assign_call(
        &mut self,
        node: NodeId,
        item: usize,
        index: usize,
        tool: &Arc<str>,
        job_id: &Id,
    ) {
        let stub = self.deal_call_stub(node, item, index, tool);
        let Some(call) = self.call_mut(node, item, index) else { return };
        call.work.assign(Doer::job(job_id));
        call.tool = Some(tool.clone());
        call.stub = stub;
        self.review_calls(node, item);
    }

    /// Takes in how a call's job ended, unless the conversation is over.
    pub(super) fn end_call(&mut self, node: NodeId, item: usize, index: usize, job_id: &Id, ending: Ending) {
        let Some(call) = self.call_mut(node, item, index) else { return };
        if call.work.job() == Some(job_id) {
            call.work.end(ending);
            self.review_calls(node, item);
        }
    }

    pub(super) fn refuse_call(&mut self, node: NodeId, item: usize, index: usize, reason: &str) {
        let Some(call) = self.call_mut(node, item, index) else { return };
        call.refusal = Some(reason.to_owned());
        self.review_calls(node, item);
    }

    /// Sets aside the failures of the machinery in a step's calls, so that those calls are made again.
    pub(super) fn resume_calls(&mut self, node: NodeId) {
        let NodePhase::Working(work) = &self.nodes[node].phase else { return };
        for item in 0..work.slots.len() {
            let Some(conversation) = self.conversation_mut(node, item) else { continue };
            for call in &mut conversation.calls {
                call.work.forget_machinery_failure();
            }
            self.review_calls(node, item);
        }
    }

    /// Counts the output of a job against the run's memory. That of a call is dropped with the next turn.
    pub(super) fn weigh_output(&mut self, call: Option<usize>, ending: &Ending) {
        if call.is_none() {
            self.outputs_bytes += ending.outcome.output.as_ref().map_or(0, footprint::excess);
        }
    }

    pub(super) fn call_at(&self, node: NodeId, item: usize, index: usize) -> Option<&CallSlot> {
        let NodePhase::Working(work) = &self.nodes[node].phase else { return None };
        work.slots.get(item)?.conversation.as_ref()?.calls.get(index)
    }

    /// The capability that an open job was created with.
    pub(super) fn capability_of_job(&self, job: &OpenJob) -> Option<&Arc<Capability>> {
        match &job.part {
            Some(ConversationPart::Call { tool, .. }) => Some(self.tool(job.node, tool)?.capability),
            Some(ConversationPart::Turn(_)) | None => self.capability(job.node),
        }
    }

    fn decide_call(
        &self,
        node: NodeId,
        work: &RoundJobs,
        item: usize,
        index: usize,
        backoff: Option<Span>,
    ) -> Next {
        match self.draft_call(node, &work.slots[item], item, index) {
            Ok(draft) => self.create_or_reuse(node, Some(work), item, backoff, draft),
            Err(reason) => {
                (Decision::RefusedCall { step: self.nodes[node].name.clone(), item, index, reason }, None)
            }
        }
    }

    /// Reads no expression, so applying may ask too.
    fn next_move(&self, node: NodeId, conversation: &Conversation) -> Option<Move> {
        let step = self.step(node);
        if step.max_turns.is_some_and(|max| conversation.turn.number >= max) {
            return Some(Move::GiveUp);
        }
        let mut is_waiting = false;
        for (index, call) in conversation.calls.iter().enumerate().filter(|(_, call)| call.refusal.is_none())
        {
            if call.work.ending.is_none() {
                if !call.work.job().is_some_and(|job_id| self.jobs.contains_key(job_id)) {
                    return Some(Move::Call(index, None));
                }
                is_waiting = true;
            }
            let Some(failure) = call.work.failure() else { continue };
            let tool = call.tool.as_ref().and_then(|name| self.tool(node, name));
            if let Some(Remedy { backoff }) = remedy(&call.work, tool.map(|tool| &**tool.capability)) {
                return Some(Move::Call(index, backoff));
            }
            // The model can mend its arguments, but not a server that is down or a spent budget.
            let exit_code = call.work.ending.as_ref().and_then(|ending| ending.exit_code);
            if failure.machinery && exit_code != Some(NOT_FOUND) && step.on_error != OnError::Continue {
                return Some(Move::Interrupt(index));
            }
        }
        (!is_waiting).then_some(Move::NextTurn)
    }

    /// Has the step look at an item whose calls are being made, if a move is due there.
    fn review_calls(&mut self, node: NodeId, item: usize) {
        let NodePhase::Working(work) = &self.nodes[node].phase else { return };
        let Some(conversation) = work.slots.get(item).and_then(ItemSlot::calling) else { return };
        let is_due = self.next_move(node, conversation).is_some();
        let Some(work) = self.work_with(node, item) else { return };
        if is_due {
            work.troubled.insert(item);
        } else {
            work.troubled.remove(&item);
        }
        self.wake(node);
    }

    fn conversation_mut(&mut self, node: NodeId, item: usize) -> Option<&mut Conversation> {
        let NodePhase::Working(work) = &mut self.nodes[node].phase else { return None };
        work.slots.get_mut(item)?.conversation.as_deref_mut()
    }

    fn call_mut(&mut self, node: NodeId, item: usize, index: usize) -> Option<&mut CallSlot> {
        self.conversation_mut(node, item)?.calls.get_mut(index)
    }
}

impl ItemSlot {
    /// The item's conversation, while the calls of its latest turn are being made.
    pub(super) fn calling(&self) -> Option<&Conversation> {
        self.conversation
            .as_deref()
            .filter(|conversation| conversation.request.is_some() && self.fault.is_none())
    }

    /// The succeeded jobs that the item's next job rests on, if that is a turn after the first.
    pub(super) fn needs_of_next_turn(&self) -> Vec<&Id> {
        let Some(conversation) = self.calling() else {
            return self.conversation.iter().flat_map(|conversation| &conversation.needs).collect();
        };
        let succeeded = conversation.calls.iter().filter(|call| call.work.product().is_some());
        self.job().into_iter().chain(succeeded.filter_map(|call| call.work.job())).collect()
    }

    /// What the item's next job is given, apart from the tools: a new turn, or the latest one again.
    pub(super) fn next_model_turn(&self) -> ModelTurn {
        let Some(conversation) = &self.conversation else { return ModelTurn::first() };
        if conversation.request.is_none() {
            return conversation.turn.clone();
        }
        let result_of = |index| match conversation.calls.get(index) {
            Some(CallSlot { refusal: Some(reason), .. }) => CallResult::Refused(reason.clone()),
            Some(CallSlot { work: Self { doer: Doer::Job { latest, .. }, .. }, .. }) => {
                CallResult::Job(latest.clone())
            }
            _ => CallResult::Refused(format!("a turn may make {CALLS_MAX} calls; make this one in the next")),
        };
        ModelTurn {
            number: conversation.turn.number + 1,
            tools: Vec::new(),
            after: self.job().cloned(),
            results: (0..conversation.requested().len()).map(result_of).collect(),
        }
    }
}

impl Conversation {
    /// The calls that the latest turn has asked for.
    pub fn requested(&self) -> &[ToolCall] {
        self.request.as_ref().map_or(&[], |outcome| &outcome.calls)
    }
}

impl ConversationPart {
    /// The index of the call, if the job is one.
    pub(crate) fn call(&self) -> Option<usize> {
        match self {
            Self::Call { index, .. } => Some(*index),
            Self::Turn(_) => None,
        }
    }

    /// The name of the tool, if the job is a call.
    pub fn tool(&self) -> Option<&str> {
        match self {
            Self::Call { tool, .. } => Some(tool),
            Self::Turn(_) => None,
        }
    }
}

impl std::fmt::Display for ConversationPart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Turn(number) => write!(f, "model turn {number}"),
            Self::Call { tool, .. } => write!(f, "call of {tool}"),
        }
    }
}
