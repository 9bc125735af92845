//! The materializer: the first contract of a step's job.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::node::{Feedback, ItemSlot, NodeId, RoundJobs, StepResult};
use super::scope::StepScope;
use super::{Run, command_scope};
use crate::contract::{Capability, Id};
use crate::value::{self, FileRef, to_value};
use crate::{Code, Error, Result};

/// Reads the end of a stored log. Logs are stored by content, so it always gives the same text.
pub(crate) type ReadLogEnd<'a> = &'a dyn Fn(&FileRef) -> String;

/// The most jobs that the contract of one item lists, since every item repeats the list.
const ITEM_NEEDS_MAX: usize = 10;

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
}

/// What is the same for a job and for those that replace it: the id of the first of them.
pub(crate) fn key_of<'j>(job_id: &'j Id, contract: &'j Value) -> &'j str {
    contract["settings"]["key"].as_str().unwrap_or(job_id.as_str())
}

impl Run {
    pub(super) fn draft(
        &self,
        node: NodeId,
        work: Option<&RoundJobs>,
        item: usize,
        excerpt: ReadLogEnd,
    ) -> Result<Draft> {
        let state = &self.nodes[node];
        let step = self.step(node);
        let pin = step.capability.as_ref().and_then(|name| self.groups[state.group].pins.get(name));
        let (capability, pin) = self.capability(node).cloned().zip(pin).ok_or_else(|| {
            Error::new(
                Code::UnknownCapability,
                format!("the workflow lacks the capability of {}", state.name),
            )
        })?;
        let number = self.attempts.get(&state.name).map_or(0, Vec::len) + 1;
        let job_id = Id::new(&format!("{}.{}.{number}", self.id, state.name))?;
        let items =
            work.filter(|_| step.for_each.is_some()).map(|work| work.items.get_or_init(|| self.items(node)));
        let items = items.map(|items| items.as_ref().map_err(Error::clone)).transpose()?;
        let scope =
            StepScope::new(self, node).with_item(items.and_then(|items| Some((item, items.get(item)?))));
        let replaced = work.and_then(|work| work.slots.get(item));

        let mut settings = Map::new();
        settings.extend(replaced.map(|slot| ("key".into(), slot.first.as_str().into())));
        if let Some(lineup) = self.start.lineup.as_ref().filter(|_| capability.prompt.is_some()) {
            settings
                .extend(lineup.model(&step.name, state.rung).map(|model| ("model".into(), model.clone())));
        }
        let mut needs = self.basis_of_needs(node);
        needs.truncate(if items.is_some() { ITEM_NEEDS_MAX } else { usize::MAX });

        let pin = pin.get_or_init(|| capability.pin().to_string().into());
        let mut contract = Map::new();
        contract.insert("capability".into(), (**pin).into());
        let mut inputs = self.inputs(node, item, &scope, excerpt)?;
        let defaulted =
            capability.input.as_ref().map(|schema| schema.fill_and_list_defaults(&mut inputs, "/inputs"));
        // Bad inputs that are caught here fail only this step. The ledger would refuse the whole commit.
        capability.check_inputs(&inputs, "/inputs")?;
        if step.in_place {
            settings.extend(command_scope::settings(self.start.edition, step, &capability, &scope, &inputs));
        }
        contract.insert("inputs".into(), inputs);
        contract.extend((!settings.is_empty()).then(|| ("settings".into(), settings.into())));
        contract.extend((!needs.is_empty()).then(|| ("needs".into(), to_value(&needs))));
        let contract = contract.into();
        value::check(&contract)?;
        let reason = self.reason_to_create(node, item, replaced);
        Ok(Draft {
            job_id,
            pin: pin.clone(),
            capability,
            contract,
            defaulted: defaulted.unwrap_or_default(),
            reason,
        })
    }

    /// The succeeded jobs behind a step's needs.
    pub(super) fn basis_of_needs(&self, node: NodeId) -> Vec<&Id> {
        let state = &self.nodes[node];
        let needs = self.with_descendants(state.needs.iter().copied()).into_iter();
        let planner = self.groups[state.group].planner.filter(|_| state.needs.is_empty());
        let results = needs.chain(state.caller).chain(planner).filter_map(|need| self.nodes[need].current());
        let jobs: indexmap::IndexSet<_> = results.flat_map(|result| &result.basis).collect();
        jobs.into_iter().collect()
    }

    fn inputs(&self, node: NodeId, item: usize, scope: &StepScope, excerpt: ReadLogEnd) -> Result<Value> {
        let state = &self.nodes[node];
        let mut inputs = Map::new();
        for (name, template) in &self.step(node).with {
            let value = template.eval(scope).map_err(|error| error.within(format_args!("input {name}")))?;
            inputs.extend(value.map(|value| (name.clone(), value)));
        }
        if !state.feedback.is_empty() {
            let [feedback, previous] = Capability::REWORK_INPUTS;
            inputs.insert(feedback.into(), state.feedback.iter().map(|entry| entry.value(excerpt)).collect());
            let last = state.unrevised.as_ref().or(state.result.as_ref());
            if let Some(outcome) = last.and_then(|result| result.slots.get(item)?.product()) {
                inputs.insert(previous.into(), json!({"output": outcome.output, "files": outcome.files}));
            }
        }
        Ok(inputs.into())
    }

    fn reason_to_create(&self, node: NodeId, item: usize, replaced: Option<&ItemSlot>) -> String {
        let state = &self.nodes[node];
        match (replaced, state.caller, state.feedback.first()) {
            (Some(slot), ..) => format!("takes the place of {}", slot.latest),
            (None, Some(caller), _) => format!("called by {}", self.nodes[caller].name),
            (None, None, Some(feedback)) => format!("sent back by {}", feedback.name()),
            (None, None, None) if state.result.is_some() => "a step upstream was reworked".into(),
            (None, None, None) if self.step(node).for_each.is_some() => {
                format!("item {} of {}", item + 1, state.name)
            }
            (None, None, None) => format!("step {} is ready", state.name),
        }
    }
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
        let job_id = slot.map(|slot| &slot.latest);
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
        match (self.failure(), self.outcome()) {
            (Some(failure), _) => failure.log.clone(),
            (None, Some(outcome)) => {
                ["stdout", "stderr"].iter().filter_map(|name| outcome.logs.get(*name)).map(excerpt).collect()
            }
            (None, None) => String::new(),
        }
    }
}
