//! The materializer: the first contract of a step's job.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::node::{Doer, Feedback, ItemSlot, NodeId, RoundJobs, StepResult};
use super::scope::StepScope;
use super::{ConversationPart, Run, command_scope};
use crate::contract::{Capability, Id, ModelTurn, OfferedTool, Outcome};
use crate::value::{self, FileRef, to_value};
use crate::{Code, Error, Result};

/// Reads the end of a stored log. Logs are stored by content, so it always gives the same text.
pub(crate) type ReadLogEnd<'a> = &'a dyn Fn(&FileRef) -> String;

/// The most jobs that the contract of one item lists, since every item repeats the list.
pub(crate) const ITEM_NEEDS_MAX: usize = 10;

/// The end of a log, as feedback quotes it. Replay depends on its length.
pub(crate) fn excerpt_of(log: &[u8]) -> String {
    const EXCERPT_BYTES: usize = 4000;
    String::from_utf8_lossy(&log[log.len().saturating_sub(EXCERPT_BYTES)..]).into_owned()
}

/// A job to create.
pub(crate) struct Draft {
    pub job_id: Id,
    pub pin: Arc<str>,
    pub capability: Arc<Capability>,
    /// The materializer's fields. The compiler adds those that follow from the capability.
    pub contract: Value,
    /// The pointers of the inputs that hold the capability's default.
    pub defaulted: Vec<String>,
    pub reason: String,
    pub part: Option<ConversationPart>,
    /// The capabilities that a model's first turn is offered, with their pins. The ledger must have them too.
    pub tools: Vec<(Arc<str>, Arc<Capability>)>,
}

/// What is the same for a job and for those that replace it: the id of the first of them.
pub(crate) fn key_of<'j>(job_id: &'j Id, contract: &'j Value) -> &'j str {
    contract["settings"]["key"].as_str().unwrap_or(job_id.as_str())
}

impl Run {
    /// The next job of an item, unless that is a call.
    pub(super) fn draft(
        &self,
        node: NodeId,
        work: Option<&RoundJobs>,
        item: usize,
        excerpt: ReadLogEnd,
    ) -> Result<Draft> {
        let step = self.step(node);
        let key = step.capability.as_deref().unwrap_or_default();
        let (_, capability) = self.pinned(node, key)?;
        let job_id = self.next_job_id(node)?;
        let slot = work.and_then(|work| work.slots.get(item));
        let is_new_turn = slot.is_some_and(|slot| slot.calling().is_some());

        let mut settings = Map::new();
        if let Some(Doer::Job { first, .. }) = slot.map(|slot| &slot.doer)
            && !is_new_turn
        {
            settings.insert("key".into(), first.as_str().into());
        }
        match self.stub_number(node, item) {
            Some(number) => drop(settings.insert("stub".into(), number.into())),
            None => settings.extend(self.model_setting(node, capability)),
        }
        let mut reason = self.reason_to_create(node, item, slot);
        let mut part = None;
        let mut tools = Vec::new();
        if self.converses(node) {
            let mut turn = slot.map_or_else(ModelTurn::first, ItemSlot::next_model_turn);
            part = Some(ConversationPart::Turn(turn.number));
            if let Some(slot) = slot.filter(|_| turn.after.is_some()) {
                if is_new_turn {
                    reason = format!("model turn {} of {}", turn.number, self.subject(node, item));
                }
                // The inputs stand in the first turn alone.
                settings.insert(ModelTurn::SETTING.into(), to_value(&turn));
                let draft = self.draft_of(
                    job_id,
                    node,
                    key,
                    Map::new().into(),
                    settings,
                    &slot.needs_of_next_turn(),
                )?;
                return Ok(Draft { reason, part, ..draft });
            }
            for tool in self.tools(node) {
                let (pin, capability) = self.pinned(node, tool.key)?;
                turn.tools.push(OfferedTool { name: tool.name.to_string(), capability: pin.parse()? });
                tools.push((pin.clone(), capability.clone()));
            }
            settings.insert(ModelTurn::SETTING.into(), to_value(&turn));
        }

        let scope = self.item_scope(node, work, item)?;
        let mut inputs = self.inputs(node, item, slot, &scope, excerpt)?;
        let defaulted =
            capability.input.as_ref().map(|schema| schema.fill_and_list_defaults(&mut inputs, "/inputs"));
        // Bad inputs that are caught here fail only this step. The ledger would refuse the whole commit.
        capability.check_inputs(&inputs, "/inputs")?;
        if step.in_place {
            settings.extend(command_scope::settings(self.start.edition, step, capability, &scope, &inputs));
        }
        let mut needs = self.basis_of_needs(node);
        needs.truncate(if step.for_each.is_some() { ITEM_NEEDS_MAX } else { usize::MAX });
        let draft = self.draft_of(job_id, node, key, inputs, settings, &needs)?;
        Ok(Draft { defaulted: defaulted.unwrap_or_default(), reason, part, tools, ..draft })
    }

    /// A step's jobs are numbered in the order of their creation, whatever their item or their part.
    pub(super) fn next_job_id(&self, node: NodeId) -> Result<Id> {
        let name = &self.nodes[node].name;
        let number = self.attempts.get(name).map_or(0, Vec::len) + 1;
        Id::new(&format!("{}.{name}.{number}", self.id))
    }

    /// A job of a step, for the capability that its workflow has under `key`. It has no reason yet.
    pub(super) fn draft_of(
        &self,
        job_id: Id,
        node: NodeId,
        key: &str,
        inputs: Value,
        settings: Map<String, Value>,
        needs: &[&Id],
    ) -> Result<Draft> {
        let (pin, capability) = self.pinned(node, key)?;
        let mut contract = Map::new();
        contract.insert("capability".into(), (**pin).into());
        contract.insert("inputs".into(), inputs);
        contract.extend((!settings.is_empty()).then(|| ("settings".into(), settings.into())));
        contract.extend((!needs.is_empty()).then(|| ("needs".into(), to_value(&needs))));
        let contract = contract.into();
        value::check(&contract)?;
        Ok(Draft {
            job_id,
            pin: pin.clone(),
            capability: capability.clone(),
            contract,
            defaulted: Vec::new(),
            reason: String::new(),
            part: None,
            tools: Vec::new(),
        })
    }

    /// The field of `/settings` that names the lineup's model or agent for the step, if `capability` needs one.
    pub(super) fn model_setting(&self, node: NodeId, capability: &Capability) -> Option<(String, Value)> {
        let lineup = self.start.lineup.as_ref().filter(|_| capability.prompt.is_some())?;
        // A lineup can tell an included step from others of its name by its path.
        let path = self.subflows_above(node).next().map(|_| self.path_of(node));
        let name =
            path.as_ref().filter(|path| lineup.steps.contains_key(*path)).unwrap_or(&self.step(node).name);
        let (key, usual) =
            if capability.agent.is_some() { ("agent", &lineup.agents) } else { ("model", &lineup.models) };
        let ladder = lineup.steps.get(name).unwrap_or(usual);
        Some((key.into(), ladder.get(self.nodes[node].rung as usize).or(ladder.last())?.clone()))
    }

    /// The capability that the workflow of a step has under `key`, after its pin.
    fn pinned(&self, node: NodeId, key: &str) -> Result<(&Arc<str>, &Arc<Capability>)> {
        let state = &self.nodes[node];
        let group = &self.groups[state.group];
        let (pin, capability) =
            group.pins.get(key).zip(group.workflow.capabilities.get(key)).ok_or_else(|| {
                Error::new(
                    Code::UnknownCapability,
                    format!("the workflow lacks the capability of {}", state.name),
                )
            })?;
        Ok((pin.get_or_init(|| capability.pin().to_string().into()), capability))
    }

    /// What the expressions of one item of a step see.
    pub(super) fn item_scope<'r>(
        &'r self,
        node: NodeId,
        work: Option<&'r RoundJobs>,
        item: usize,
    ) -> Result<StepScope<'r>> {
        let step = self.step(node);
        let mut scope = StepScope::new(self, node);
        if let Some(work) = work.filter(|_| step.for_each.is_some()) {
            let items = work.items.get_or_init(|| self.items(node)).as_ref().map_err(Error::clone)?;
            scope = scope.with_item(items.get(item).map(|value| (item, value)));
        }
        if step.repeat.is_some() {
            let previous = work.and_then(|work| work.slots.get(item)?.previous.as_deref());
            scope = scope.with_turn(self.turn_of(node, work, item), previous);
        }
        Ok(scope)
    }

    /// The succeeded jobs behind a step's needs.
    pub(super) fn basis_of_needs(&self, node: NodeId) -> Vec<&Id> {
        let state = &self.nodes[node];
        let group = &self.groups[state.group];
        let needs = self.with_planned(state.needs.iter().copied()).into_iter();
        let planner = group.planner.filter(|_| state.needs.is_empty());
        let results = needs.chain(state.caller).chain(planner).filter_map(|need| self.nodes[need].current());
        let mut jobs: indexmap::IndexSet<_> = results.flat_map(|result| &result.basis).collect();
        if let Some(subflow) = group.subflow.as_ref().filter(|_| state.needs.is_empty()) {
            jobs.extend(&subflow.basis);
        }
        jobs.into_iter().collect()
    }

    /// The values of a step's `with`.
    pub(super) fn given_inputs(&self, node: NodeId, scope: &StepScope) -> Result<Map<String, Value>> {
        let mut inputs = Map::new();
        for (name, template) in &self.step(node).with {
            let value = template.eval(scope).map_err(|error| error.within(format_args!("input {name}")))?;
            inputs.extend(value.map(|value| (name.clone(), value)));
        }
        Ok(inputs)
    }

    fn inputs(
        &self,
        node: NodeId,
        item: usize,
        slot: Option<&ItemSlot>,
        scope: &StepScope,
        excerpt: ReadLogEnd,
    ) -> Result<Value> {
        let state = &self.nodes[node];
        let [feedback, previous] = Capability::REWORK_INPUTS;
        let mut inputs = self.given_inputs(node, scope)?;
        if !state.feedback.is_empty() {
            inputs.insert(feedback.into(), state.feedback.iter().map(|entry| entry.value(excerpt)).collect());
            let last = state.unrevised.as_ref().or(state.result.as_ref());
            if let Some(outcome) = last.and_then(|result| result.slots.get(item)?.product()) {
                inputs.insert(previous.into(), as_previous(outcome));
            }
        }
        if self.step(node).repeat.is_some() {
            inputs.entry(Capability::TURN_INPUT).or_insert(slot.map_or(1, |slot| slot.turn).into());
            let last_turn = slot.and_then(|slot| slot.previous.as_deref());
            if let Some(outcome) = last_turn.filter(|_| !self.step(node).with.contains_key(previous)) {
                inputs.insert(previous.into(), as_previous(outcome));
            }
        }
        Ok(inputs.into())
    }

    /// Names a step, or one of its items, in the reason for a job.
    pub(super) fn subject(&self, node: NodeId, item: usize) -> String {
        let name = &self.nodes[node].name;
        match self.step(node).for_each {
            Some(_) => format!("item {} of {name}", item + 1),
            None => format!("step {name}"),
        }
    }

    fn reason_to_create(&self, node: NodeId, item: usize, slot: Option<&ItemSlot>) -> String {
        let state = &self.nodes[node];
        let subject = self.subject(node, item);
        if let Some(slot) = slot {
            return match slot.job() {
                Some(replaced) => format!("takes the place of {replaced}"),
                None => format!("turn {} of {subject}", slot.turn),
            };
        }
        let repeated = self.subflows_above(node).find(|subflow| subflow.turn > 1);
        match (state.caller, state.feedback.first(), repeated) {
            (Some(caller), ..) => format!("called by {}", self.nodes[caller].name),
            (None, Some(feedback), _) => format!("sent back by {}", feedback.name()),
            (None, None, _) if state.result.is_some() => "a step upstream was reworked".into(),
            (None, None, Some(subflow)) => {
                format!("turn {} of step {}", subflow.turn, self.nodes[subflow.parent].name)
            }
            (None, None, None) if self.step(node).for_each.is_some() => subject,
            (None, None, None) => format!("{subject} is ready"),
        }
    }
}

/// An earlier result, as `previous` shows it.
pub(super) fn as_previous(outcome: &Outcome) -> Value {
    json!({"output": outcome.output, "files": outcome.files})
}

impl Feedback {
    fn name(&self) -> &str {
        match self {
            Self::Step { name, .. } => name,
            Self::Person { name, .. } => name,
        }
    }

    /// Every entry has the same fields, so that a prompt or a script need not test for them.
    fn value(&self, excerpt: ReadLogEnd) -> Value {
        let (reason, output, slot) = match self {
            Self::Person { reason, .. } => (reason.as_str(), None, None),
            Self::Step { result, .. } => {
                let reason = result.failure.as_deref().unwrap_or("its output calls for a rework");
                (reason, result.output(), result.telling_slot())
            }
        };
        let job_id = slot.and_then(ItemSlot::job);
        let log = slot.map(|slot| slot.log(excerpt)).unwrap_or_default();
        json!({"step": self.name(), "reason": reason, "output": output, "log": log, "job_id": job_id})
    }
}

impl StepResult {
    /// The job that best explains the result: the first that failed, or the only one.
    pub(super) fn telling_slot(&self) -> Option<&ItemSlot> {
        let failed = self.slots.iter().find(|slot| slot.failure().is_some());
        failed.or(self.slots.first().filter(|_| !self.is_list))
    }
}

impl ItemSlot {
    /// The end of what the job printed.
    pub(super) fn log(&self, excerpt: ReadLogEnd) -> String {
        match (self.outcome().and_then(|outcome| outcome.failure.as_ref()), self.outcome()) {
            (Some(failure), _) => failure.log.clone(),
            (None, Some(outcome)) => {
                ["stdout", "stderr"].iter().filter_map(|name| outcome.logs.get(*name)).map(excerpt).collect()
            }
            (None, None) => String::new(),
        }
    }
}
