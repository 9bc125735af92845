//! The next decision: what to start, retry or judge.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::node::{Doer, EndCause, ItemSlot, NodeId, NodePhase, RoundJobs, StepResult};
use super::scope::StepScope;
use super::{Decision, Draft, Edition, Priority, ReadLogEnd, Run};
use crate::contract::{Capability, Failure, Id, Span, WorkKind};
use crate::value::weight;
use crate::workflow::measures::{Judged, measures, unjudged_failure};
use crate::workflow::{OnError, Workflow};
use crate::{Code, Error, Result, error::listed};

/// The most items in one `for_each`, and the most steps that plans may grow a run to.
const ITEMS_MAX: usize = 100_000;
const STEPS_MAX: usize = 100_000;
/// The most plans within plans.
const PLAN_DEPTH_MAX: usize = 16;
/// The open jobs of a `for_each` that waits for people, workers or timers rather than for the engine.
const OFFERED_MAX: u32 = 1000;
/// The contracts of those jobs together. Each has its own copy in memory of any value that they share.
const OFFERED_BYTES_MAX: usize = 32 << 20;
/// Smaller contracts cannot reach that limit, so their size is not recorded.
const CONTRACT_BYTES_NOTED_MIN: usize = OFFERED_BYTES_MAX / OFFERED_MAX as usize;
/// After this many cut-offs in a row, the job itself is the likely cause.
const CUT_OFFS_MAX: u32 = 5;
const BACKOFF: Duration = Duration::from_secs(1);
const BACKOFF_MAX: Duration = Duration::from_hours(1);

/// A decision, with the contract of the job that it creates.
pub(crate) type Next = (Decision, Option<Draft>);

/// A job that takes the place of one that did not succeed.
pub(super) struct Remedy {
    pub backoff: Option<Span>,
}

impl Run {
    /// The next decision, or `None` until the run takes an ending or an order.
    pub(crate) fn decide(&mut self, excerpt: ReadLogEnd) -> Option<Next> {
        if self.is_over() {
            return None;
        }
        // Results go first, so that a rework has heard every request, and dooms a step before it starts.
        self.first_decision(Priority::Result, excerpt)
            .or_else(|| self.due_rework().filter(|_| !self.is_stopping()).map(|rework| (rework, None)))
            .or_else(|| self.first_decision(Priority::Start, excerpt))
            .or_else(|| self.decide_end().map(|ending| (ending, None)))
    }

    /// Whether `node` may create no job, because its work is obsolete or the run is stopping.
    pub(super) fn is_held(&self, node: NodeId) -> bool {
        let is_obsolete = self.nodes[node].doomed_by > 0 || self.is_shut(node);
        self.is_stopping() || is_obsolete || self.stuck.contains_key(&node)
    }

    fn first_decision(&mut self, priority: Priority, excerpt: ReadLogEnd) -> Option<Next> {
        while let Some(&(_, node)) = self.agenda.first().filter(|(first, _)| *first == priority) {
            let state = &self.nodes[node];
            let next = match &state.phase {
                phase if phase.priority() != priority => None,
                NodePhase::Pending => self.decide_start(node, excerpt),
                NodePhase::Working(work) => self.decide_work(node, work, excerpt),
                NodePhase::Routing(from) => {
                    self.decide_route(node, *from, excerpt).map(|route| (route, None))
                }
                NodePhase::Planning => {
                    let is_done = state.plan.is_none_or(|group| self.groups[group].unsettled == 0);
                    (is_done && !self.is_held(node))
                        .then(|| (Decision::Settled { step: state.name.clone() }, None))
                }
                NodePhase::Calling { .. } | NodePhase::Spent | NodePhase::Settled | NodePhase::Skipped => {
                    None
                }
            };
            if next.is_some() {
                return next;
            }
            self.agenda.pop_first();
        }
        None
    }

    fn decide_start(&self, node: NodeId, excerpt: ReadLogEnd) -> Option<Next> {
        let state = &self.nodes[node];
        let definition = self.step(node);
        let is_due = if state.is_called() { state.caller.is_some() } else { state.unsettled_needs == 0 };
        if !is_due || self.is_held(node) {
            return None;
        }
        let step = state.name.clone();
        let anchor = definition.frozen_to.as_ref().and_then(|name| self.sibling(node, name));
        let decision = match self.reason_to_skip(node) {
            Err(error) => self.failed(node, format!("`if`: {error}")),
            Ok(Some(reason)) => Decision::Skipped { step, reason },
            Ok(None) if anchor.is_some_and(|anchor| state.frozen_at == Some(self.nodes[anchor].round)) => {
                Decision::Kept { step }
            }
            Ok(None) if definition.capability.is_none() && definition.workflow.is_none() => {
                self.verdict(node, &[])
            }
            Ok(None) if definition.for_each.is_none() => {
                return Some(self.create(node, None, 0, None, excerpt));
            }
            Ok(None) => match self.items(node) {
                Ok(items) => Decision::Expanded { step, items: items.len() },
                Err(error) => self.failed(node, error.to_string()),
            },
        };
        Some((decision, None))
    }

    fn reason_to_skip(&self, node: NodeId) -> Result<Option<String>> {
        let step = self.step(node);
        let is_skipped = |name: &&String| {
            self.sibling(node, name).is_some_and(|need| matches!(self.nodes[need].phase, NodePhase::Skipped))
        };
        if let Some(need) = step.needs.iter().find(is_skipped) {
            return Ok(Some(format!("{need} was skipped")));
        }
        let has_failed = |name: &&String| {
            self.sibling(node, name).is_some_and(|need| self.nodes[need].final_failure.is_some())
        };
        let has_a_way = step.needs_any.iter().any(|need| !is_skipped(&need) && !has_failed(&need));
        let blocking = step.needs.iter().chain(step.needs_any.iter().filter(|_| !has_a_way)).find(has_failed);
        if let Some(need) = blocking {
            return Ok(Some(format!("{need} failed")));
        }
        if !step.needs_any.is_empty() && step.needs_any.iter().all(|need| is_skipped(&need)) {
            return Ok(Some(format!("all of {} were skipped", listed(&step.needs_any))));
        }
        let Some(condition) = &step.condition else { return Ok(None) };
        Ok((!condition.test(&StepScope::new(self, node))?).then(|| format!("`{condition}` is false")))
    }

    pub(super) fn items(&self, node: NodeId) -> Result<Vec<Value>> {
        let list = self.step(node).for_each.as_ref().map(|list| list.eval(&StepScope::new(self, node)));
        let fault = match list.transpose().map_err(|error| error.within("`for_each`"))?.flatten() {
            None => return Ok(Vec::new()),
            Some(Value::Array(items)) if items.len() <= ITEMS_MAX => return Ok(items),
            Some(Value::Array(items)) => format!("has {} items, and the limit is {ITEMS_MAX}", items.len()),
            Some(_) => "is not a list".to_owned(),
        };
        Err(Error::new(Code::ExpressionFailed, format!("`for_each` {fault}")))
    }

    /// Whether some of a step's jobs wait for people, workers or timers, rather than for the engine.
    fn is_offered(&self, node: NodeId) -> bool {
        let waits =
            |work: &Arc<Capability>| work.needs_approval() || work.worker.is_some() || work.only_waits();
        match self.included(node) {
            Some(workflow) => workflow.all_capabilities().any(waits),
            None => self.all_work_of(node).any(waits),
        }
    }

    fn decide_work(&self, node: NodeId, work: &RoundJobs, excerpt: ReadLogEnd) -> Option<Next> {
        if let Some(closed) = work.ending_subflows.iter().find_map(|group| self.decide_close(*group)) {
            return Some((closed, None));
        }
        if let Some(&item) = work.troubled.first() {
            return self.decide_trouble(node, work, item, excerpt);
        }
        if work.done == work.count {
            return Some((self.verdict(node, &work.slots), None));
        }
        let usual = if self.is_offered(node) { OFFERED_MAX } else { self.start.concurrency };
        // A subflow or a conversation counts as one, however many jobs it has.
        let open_jobs = match self.step(node).workflow.is_some() || self.converses(node) {
            true => work.slots.len() - work.done,
            false => self.nodes[node].open_jobs.len(),
        };
        let fits_in_memory =
            work.open_bytes < OFFERED_BYTES_MAX || open_jobs < self.start.concurrency as usize;
        let has_room =
            fits_in_memory && open_jobs < self.step(node).concurrency.unwrap_or(usual).max(1) as usize;
        (has_room && work.slots.len() < work.count && !self.is_held(node))
            .then(|| self.create(node, Some(work), work.slots.len(), None, excerpt))
    }

    /// What to do about an item whose latest job did not succeed, or whose turn is over.
    fn decide_trouble(
        &self,
        node: NodeId,
        work: &RoundJobs,
        item: usize,
        excerpt: ReadLogEnd,
    ) -> Option<Next> {
        let slot = &work.slots[item];
        if slot.calling().is_some() {
            return self.decide_calls(node, work, item, excerpt);
        }
        let definition = self.step(node);
        let step = self.nodes[node].name.clone();
        let is_held = self.is_held(node);
        let replace = |backoff| (!is_held).then(|| self.create(node, Some(work), item, backoff, excerpt));
        let Some(failure) = slot.failure() else {
            return match (&definition.repeat, &slot.ending, &slot.doer) {
                (Some(repeat), Some(_), _) => Some((self.decide_turn(node, repeat, work, item), None)),
                (Some(repeat), None, Doer::Nobody) => replace(repeat.every),
                _ => replace(None),
            };
        };
        if let Some(Remedy { backoff }) = remedy(slot, self.capability(node).map(|work| &**work)) {
            return replace(backoff);
        }
        let goes_on = if failure.machinery {
            definition.on_error == OnError::Continue
        } else {
            !definition.on_fail.is_empty()
        };
        let decision = if failure.machinery && is_held {
            return None;
        } else if failure.machinery && !goes_on {
            self.interruption(node, slot)
        } else if goes_on && definition.for_each.is_some() {
            Decision::ItemFailed { step, item }
        } else {
            self.verdict(node, &work.slots)
        };
        Some((decision, None))
    }

    /// Has a step wait for a resume, because the machinery failed in the work of `slot`.
    pub(super) fn interruption(&self, node: NodeId, slot: &ItemSlot) -> Decision {
        let step = self.nodes[node].name.clone();
        let message = slot.failure().map_or("", |failure| &failure.message);
        let mut reason = format!("{}: {message}", slot.job().map_or(&*step, Id::as_str));
        if end_cause(slot) == EndCause::CutOff && self.start.edition > Edition::First {
            reason += &format!(", {} times in a row; the job itself may be the cause", slot.cut_offs);
        }
        Decision::Interrupted { step, reason }
    }

    pub(super) fn create(
        &self,
        node: NodeId,
        work: Option<&RoundJobs>,
        item: usize,
        backoff: Option<Span>,
        excerpt: ReadLogEnd,
    ) -> Next {
        let definition = self.step(node);
        let next = match self.included(node) {
            Some(workflow) => {
                self.decide_open(node, workflow, work, item, backoff).map(|opened| (opened, None))
            }
            None => self
                .draft(node, work, item, excerpt)
                .map(|draft| self.create_or_reuse(node, work, item, backoff, draft)),
        };
        let error = match next {
            Ok(next) => return next,
            Err(error) => error,
        };
        let others_go_on = self.start.edition > Edition::First && !definition.on_fail.is_empty();
        let decision = match definition.for_each {
            Some(_) if others_go_on => {
                let step = self.nodes[node].name.clone();
                Decision::GaveUp { step, item, failure: error.to_string(), after_turn: false }
            }
            Some(_) => self.failed(node, format!("{}: {error}", self.item_name(item, None))),
            None => self.failed(node, error.to_string()),
        };
        (decision, None)
    }

    /// Creates a job, unless another run's has done the same work.
    pub(super) fn create_or_reuse(
        &self,
        node: NodeId,
        work: Option<&RoundJobs>,
        item: usize,
        backoff: Option<Span>,
        draft: Draft,
    ) -> Next {
        let step = self.nodes[node].name.clone();
        let turn = self.turn_of(node, work, item);
        let part = draft.part.clone();
        if let Some(job_id) = self.reusable_job(node, &draft.capability, &draft.contract) {
            return (Decision::Reused { step, job_id: job_id.clone(), item, turn, part }, None);
        }
        let job_id = draft.job_id.clone();
        let backoff = backoff.or_else(|| self.pause_above(node));
        // A call's inputs are its own, and no copy of a value that the items share.
        let is_call = part.as_ref().is_some_and(|part| part.call().is_some());
        let is_weighed =
            self.start.edition > Edition::First && self.step(node).for_each.is_some() && !is_call;
        let bytes = if is_weighed { weight(&draft.contract) } else { 0 };
        let bytes = if bytes >= CONTRACT_BYTES_NOTED_MIN { bytes } else { 0 };
        (Decision::Created { step, job_id, item, backoff, bytes, turn, part }, Some(draft))
    }

    fn failed(&self, node: NodeId, failure: String) -> Decision {
        let step = self.nodes[node].name.clone();
        Decision::Judged { step, gates: Vec::new(), failure: Some(failure), machinery: false }
    }

    /// Judges a step by its jobs, then by its plan, then by its gate.
    fn verdict(&self, node: NodeId, slots: &[ItemSlot]) -> Decision {
        let definition = self.step(node);
        let step = self.nodes[node].name.clone();
        let is_list = definition.for_each.is_some();
        let failures: Vec<(usize, &Failure)> =
            slots.iter().enumerate().filter_map(|(item, slot)| Some((item, slot.failure()?))).collect();
        if !failures.is_empty() {
            let messages = failures.iter().map(|(item, failure)| match is_list {
                true => format!("{}: {}", self.item_name(*item, slots[*item].job()), failure.message),
                false => failure.message.clone(),
            });
            let machinery = failures.iter().all(|(_, failure)| failure.machinery);
            return Decision::Judged { step, gates: Vec::new(), failure: Some(listed(messages)), machinery };
        }
        if let Some(failure) = self.undecodable_output(node, slots) {
            return self.failed(node, failure);
        }
        let unjudged = self.unjudged_failure(node, slots);
        if let Some(failure) = unjudged.as_ref().filter(|_| definition.gate.is_empty()) {
            return self.failed(node, failure.clone());
        }
        if definition.gate.is_empty() && definition.plan.is_empty() {
            return Decision::Judged { step, gates: Vec::new(), failure: None, machinery: false };
        }
        let result = StepResult { slots: slots.to_vec(), is_list, ..StepResult::default() };
        if let Err(error) = self.plan(node, &result) {
            return self.failed(node, format!("the plan is refused: {error}"));
        }
        let scope = StepScope::new(self, node).with_result(&result);
        let tests: Vec<_> = definition.gate.iter().map(|gate| gate.condition.test(&scope)).collect();
        let mut faults: Vec<_> = (definition.gate.iter().zip(&tests))
            .filter_map(|(gate, test)| match test {
                Ok(true) => None,
                Ok(false) => Some(format!(
                    "gate {}: `{}` is false{}",
                    gate.name,
                    gate.condition,
                    scope.measured(&gate.condition)
                )),
                Err(error) => Some(format!("gate {}: {error}", gate.name)),
            })
            .collect();
        faults.extend(unjudged);
        let gates = tests.iter().map(|test| matches!(test, Ok(true))).collect();
        Decision::Judged {
            step,
            gates,
            failure: (!faults.is_empty()).then(|| faults.join("; ")),
            machinery: false,
        }
    }

    /// What a step's tools found wrong, unless some gate reads it.
    fn unjudged_failure(&self, node: NodeId, slots: &[ItemSlot]) -> Option<String> {
        let step = self.step(node);
        let only_measures = match self.start.edition {
            Edition::First => !step.gate.is_empty(),
            Edition::Second => step.gate.iter().any(|gate| gate.condition.source() == "true"),
        };
        let capability = self.capability(node).filter(|work| !only_measures && measures(work))?;
        let name = &self.nodes[node].name;
        let readers = || {
            std::iter::once(node).chain(self.planners(node)).map(|member| {
                let group = &self.groups[self.nodes[member].group];
                group.judged.get_or_init(|| Judged::of(&group.workflow, &group.prefix))
            })
        };
        let is_read = |field: &str| readers().any(|judged| judged.covers(name, field));
        let is_judged = |field: &str| match self.start.edition {
            Edition::First => is_read(field),
            Edition::Second => readers().any(|judged| judged.sees_failures(name, field)),
        };
        let failures = slots.iter().enumerate().filter_map(|(item, slot)| {
            let ending = slot.ending.as_ref()?;
            let failure =
                unjudged_failure(capability, &ending.outcome, ending.exit_code, is_read, is_judged)?;
            if step.for_each.is_none() {
                return Some(failure);
            }
            Some(format!("{}: {failure}", self.item_name(item, slot.job())))
        });
        Some(listed(failures)).filter(|failures| !failures.is_empty())
    }

    /// The steps that a planner's result adds.
    pub(super) fn plan(&self, node: NodeId, result: &StepResult) -> Result<Option<Arc<Workflow>>> {
        let step = self.step(node);
        if step.plan.is_empty() {
            return Ok(None);
        }
        let plan = self.groups[self.nodes[node].group].workflow.plan_in(
            self.start.edition,
            step,
            result.output().unwrap_or(&Value::Null),
        )?;
        let fault = if plan.steps.is_empty() {
            None
        } else if self.planners(node).count() >= PLAN_DEPTH_MAX {
            Some(format!("plans may nest {PLAN_DEPTH_MAX} deep"))
        } else {
            (self.nodes.len() - self.subflow_steps + plan.steps.len() > STEPS_MAX)
                .then(|| format!("a run may grow to {STEPS_MAX} steps"))
        };
        fault.map_or(Ok(Some(Arc::new(plan))), |fault| Err(Error::new(Code::TooLarge, fault)))
    }
}

/// The job that is due for work that has failed, if it was cut off or has a retry left.
pub(super) fn remedy(slot: &ItemSlot, capability: Option<&Capability>) -> Option<Remedy> {
    // A model call retries within its job.
    let retry = capability.filter(|work| work.kind() != WorkKind::Model).and_then(|work| work.retry.as_ref());
    match (end_cause(slot), retry.filter(|retry| slot.failures <= retry.times)) {
        (EndCause::CutOff, _) if slot.cut_offs <= CUT_OFFS_MAX => Some(Remedy { backoff: None }),
        (EndCause::Finished, Some(retry)) => {
            let first = retry.backoff.map_or(BACKOFF, |span| span.0);
            let doubled = first.saturating_mul(2_u32.saturating_pow(slot.failures.saturating_sub(1)));
            Some(Remedy { backoff: Some(Span(doubled.min(BACKOFF_MAX.max(first)))) })
        }
        _ => None,
    }
}

fn end_cause(slot: &ItemSlot) -> EndCause {
    match (&slot.fault, &slot.ending) {
        (None, Some(ending)) => ending.cause,
        _ => EndCause::Stopped,
    }
}
