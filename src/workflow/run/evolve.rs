//! Applies endings, orders and decisions. Nothing here can refuse, or evaluates an expression.

use std::{mem, sync::Arc};

use super::node::{Doer, Feedback, ItemSlot, NodeId, NodePhase, OpenJob, RoundJobs, StepResult};
use super::reuse;
use super::rework::Request;
use super::{ConversationPart, Decision, End, Ending, Order, Run, Spend};
use crate::contract::{Failure, Id};
use crate::workflow::Budget;

/// The most jobs that a contract lists for one of its needs, so that a wide join stays small.
const BASIS_MAX: usize = 100;

impl Run {
    /// Takes in the ending of one of the run's open jobs.
    pub(crate) fn take(&mut self, job_id: &Id, ending: Ending) {
        let Some(job) = self.jobs.remove(job_id) else { return };
        self.spent.add(ending.spend);
        self.note_stub_used(job.node, job.item, &ending);
        self.weigh_output(job.call(), &ending);
        self.withdrawn.remove(job_id);
        for rework in &mut self.pending {
            rework.awaited.remove(job_id);
        }
        for group in self.subflow_groups_above(job.node) {
            let subflow = self.subflow_mut(group);
            subflow.open_jobs -= 1;
            subflow.pause = None;
            self.review_subflow(group);
        }
        let node = &mut self.nodes[job.node];
        node.open_jobs.remove(job_id);
        if let Some(index) = job.call() {
            self.end_call(job.node, job.item, index, job_id, ending);
        } else if let NodePhase::Working(work) = &mut node.phase
            && work.slots.get(job.item).and_then(ItemSlot::job) == Some(job_id)
        {
            work.open_bytes -= job.bytes;
            self.end_item(job.node, job.item, ending);
        }
        self.wake(job.node);
    }

    /// Counts what no job's ending tells of.
    pub(crate) fn spend(&mut self, spent: Spend) {
        self.spent.add(spent);
    }

    pub(crate) fn obey(&mut self, order: &Order) {
        match order {
            _ if self.is_over() => {}
            Order::Pause { reason, cause } => {
                self.pause = Some((reason.clone(), cause.unwrap_or_else(|| Order::cause_in(reason))));
            }
            Order::Resume { budget } => self.resume(*budget),
            Order::Rework { steps, by, reason, budget } => {
                self.resume(*budget);
                let halted = self.halt.take().map(|(node, _)| node);
                let mut feedback = vec![Feedback::Person { name: by.clone(), reason: reason.clone() }];
                feedback.extend(halted.into_iter().flat_map(|node| self.feedback_from(node)));
                self.request_rework(halted, self.named(steps), feedback, Request::Order);
            }
            Order::Cancel { reason } => self.obey_cancel(reason),
        }
    }

    pub(crate) fn apply(&mut self, decision: &Decision) {
        let node = decision.step().and_then(|name| self.names.get(name).copied());
        match (decision, node) {
            (Decision::Reworked { steps }, _) => self.begin_rework(steps),
            (
                Decision::Concluded { state, outputs, metrics, reason }
                | Decision::Ended { state, outputs, metrics, reason },
                _,
            ) => {
                let end = End {
                    state: *state,
                    outputs: outputs.clone(),
                    metrics: metrics.clone(),
                    reason: reason.clone(),
                };
                match decision {
                    Decision::Concluded { .. } => self.conclude(end),
                    _ => self.end = Some(end),
                }
            }
            (_, None) => {}
            (Decision::Skipped { .. }, Some(node)) => self.skip(node),
            (Decision::Kept { .. }, Some(node)) => self.settle(node, NodePhase::Settled),
            (Decision::Expanded { items, .. }, Some(node)) => self.begin(node, *items),
            (Decision::Created { job_id, item, backoff, bytes, part, .. }, Some(node)) => {
                let part = part.clone();
                self.open(job_id, OpenJob { node, item: *item, backoff: *backoff, bytes: *bytes, part });
            }
            (Decision::Reused { job_id, item, part, .. }, Some(node)) => {
                self.reuse(node, *item, job_id, part.as_ref())
            }
            (Decision::RefusedCall { item, index, reason, .. }, Some(node)) => {
                self.refuse_call(node, *item, *index, reason)
            }
            (Decision::Opened { item, inputs, backoff, .. }, Some(node)) => {
                self.open_subflow(node, *item, inputs, *backoff);
            }
            (Decision::Closed { item, outputs, failure, .. }, Some(node)) => {
                self.close_subflow(node, *item, outputs, failure.as_ref());
            }
            (Decision::Repeated { item, .. }, Some(node)) => self.begin_turn(node, *item),
            (Decision::GaveUp { item, failure, .. }, Some(node)) => self.give_up(node, *item, failure),
            (Decision::ItemFailed { item, .. } | Decision::LeftLoop { item, .. }, Some(node)) => {
                if let NodePhase::Working(work) = &mut self.nodes[node].phase {
                    work.done += usize::from(work.troubled.remove(item));
                }
            }
            (Decision::Interrupted { reason, .. }, Some(node)) => {
                drop(self.stuck.insert(node, reason.clone()))
            }
            (Decision::Judged { gates, failure, machinery, .. }, Some(node)) => {
                let gates = gates.clone();
                let failure = failure.clone();
                self.judge(
                    node,
                    StepResult { gates, failure, machinery: *machinery, ..StepResult::default() },
                );
            }
            (Decision::Overturned { failure, .. }, Some(node)) => self.overturn(node, failure),
            (Decision::Called { callee, route, stalled, .. }, Some(node)) => {
                self.call(node, callee, *route, *stalled);
            }
            (Decision::Returned { .. }, Some(node)) => {
                self.nodes[node].phase = NodePhase::Spent;
                self.release(node);
            }
            (Decision::SentBack { to, route, .. }, Some(node)) => {
                let state = &mut self.nodes[node];
                state.phase = NodePhase::Spent;
                // The request of an obsolete result only joins a rework that is due anyway.
                if let Some(route) = route.filter(|_| state.doomed_by == 0) {
                    *state.route_uses.entry(route).or_default() += 1;
                }
                let request = if route.is_some() { Request::LimitedRoute } else { Request::Route };
                self.request_rework(Some(node), self.named(to), self.feedback_from(node), request);
            }
            (Decision::Dropped { .. }, Some(node)) => self.nodes[node].phase = NodePhase::Spent,
            (Decision::Planned { plan, .. }, Some(node)) => {
                let planner = self.answer_for(node);
                let prefix = format!("{}.", self.nodes[planner].name);
                self.nodes[planner].plan = Some(self.add_group(plan.clone(), prefix, Some(planner)));
                self.enter(planner, NodePhase::Planning);
            }
            (Decision::Settled { .. }, Some(node)) => {
                let node = self.answer_for(node);
                self.settle(node, NodePhase::Settled);
            }
            (Decision::Ignored { .. }, Some(node)) => {
                let node = self.answer_for(node);
                if let Some(result) = &mut self.nodes[node].result {
                    Arc::make_mut(result).is_ignored = true;
                }
                self.settle(node, NodePhase::Settled);
            }
            (Decision::GroupFailed { reason, .. }, Some(node)) if Some(self.frame(node)) == self.finally => {
                self.fail_final_step(node, reason);
            }
            (Decision::GroupFailed { reason, .. }, Some(node)) => {
                self.nodes[node].phase = NodePhase::Spent;
                let frame = self.frame(node);
                if self.groups[frame].subflow.is_some() {
                    self.fail_subflow(frame, self.nodes[node].caller.unwrap_or(node), reason);
                }
            }
            (Decision::Halted { report, .. }, Some(node)) => {
                self.nodes[node].phase = NodePhase::Spent;
                self.halt = Some((node, report.clone()));
            }
            (Decision::Failed { reason, .. }, Some(node)) => {
                self.nodes[node].phase = NodePhase::Spent;
                self.failure = Some(reason.clone());
                self.withdrawn.extend(self.jobs.keys().cloned());
            }
        }
    }

    pub(super) fn named(&self, names: &[impl AsRef<str>]) -> Vec<NodeId> {
        names.iter().filter_map(|name| self.names.get(name.as_ref()).copied()).collect()
    }

    pub(super) fn enter(&mut self, node: NodeId, phase: NodePhase) {
        self.nodes[node].phase = phase;
        self.wake(node);
    }

    /// Ends the call that `callee` is answering. Its caller goes on with the next route.
    pub(super) fn release(&mut self, callee: NodeId) {
        let Some(caller) = self.nodes[callee].caller.take() else { return };
        if let NodePhase::Calling { next_route, .. } = self.nodes[caller].phase {
            self.nodes[caller].phase = NodePhase::Routing(next_route);
        }
        for waiting in self.nodes[callee].callers.clone() {
            self.wake(waiting);
        }
    }

    pub(super) fn settle(&mut self, node: NodeId, phase: NodePhase) {
        if mem::replace(&mut self.nodes[node].phase, phase).is_settled() || self.nodes[node].is_called() {
            return;
        }
        for index in 0..self.nodes[node].dependents.len() {
            let dependent = self.nodes[node].dependents[index];
            self.nodes[dependent].unsettled_needs -= 1;
            if self.nodes[dependent].unsettled_needs == 0 {
                self.wake(dependent);
            }
        }
        let group = &mut self.groups[self.nodes[node].group];
        group.unsettled -= 1;
        if let (0, Some(planner)) = (group.unsettled, group.planner) {
            self.wake(planner);
        }
        self.review_subflow(self.nodes[node].group);
    }

    /// A step without `for_each` begins its round with its first job.
    pub(super) fn begin_unless_working(&mut self, node: NodeId) {
        if matches!(self.nodes[node].phase, NodePhase::Pending) {
            self.begin(node, 1);
        }
    }

    /// Gives an item's work to `doer`, and returns the item's turn.
    pub(super) fn assign(&mut self, node: NodeId, item: usize, doer: Doer) -> u32 {
        let Some(work) = self.work_with(node, item) else { return 0 };
        work.troubled.remove(&item);
        let slot = &mut work.slots[item];
        slot.assign(doer);
        slot.turn
    }

    /// Gives a job the work of an item, or that `part` of it.
    pub(super) fn assign_job(
        &mut self,
        node: NodeId,
        item: usize,
        job_id: &Id,
        part: Option<&ConversationPart>,
    ) {
        self.begin_unless_working(node);
        match part {
            Some(ConversationPart::Call { index, tool, .. }) => {
                return self.assign_call(node, item, *index, tool, job_id);
            }
            Some(ConversationPart::Turn(number)) => self.begin_model_turn(node, item, *number),
            None => {}
        }
        self.assign(node, item, Doer::job(job_id));
    }

    /// Takes in how the job or the subflow of an item ended.
    pub(super) fn end_item(&mut self, node: NodeId, item: usize, ending: Ending) {
        let Some(ending) = self.take_request(node, item, ending) else { return };
        let Some(work) = self.work_with(node, item) else { return };
        let slot = &mut work.slots[item];
        if ending.failure().is_some() || slot.turn > 0 {
            work.troubled.insert(item);
        } else {
            work.done += 1;
        }
        slot.end(ending);
        self.wake(node);
    }

    /// The round that a step is at work on, with a slot for `item`. Items get theirs in order.
    pub(super) fn work_with(&mut self, node: NodeId, item: usize) -> Option<&mut RoundJobs> {
        let turn = u32::from(self.step(node).repeat.is_some());
        let NodePhase::Working(work) = &mut self.nodes[node].phase else { return None };
        if work.slots.len() == item {
            work.slots.push(ItemSlot { turn, ..ItemSlot::default() });
        }
        (item < work.slots.len()).then_some(work)
    }

    fn give_up(&mut self, node: NodeId, item: usize, failure: &str) {
        let Some(work) = self.work_with(node, item) else { return };
        work.slots[item].fault =
            Some(Box::new(Failure { message: failure.to_owned(), ..Failure::default() }));
        work.troubled.insert(item);
    }

    fn resume(&mut self, budget: Option<Budget>) {
        self.budget = budget.unwrap_or_default().or(self.budget);
        self.pause = None;
        self.stuck.clear();
        for node in self.all_nodes() {
            if let NodePhase::Working(work) = &mut self.nodes[node].phase {
                for &item in &work.troubled {
                    work.slots[item].forget_machinery_failure();
                }
            }
            self.resume_calls(node);
            self.wake(node);
        }
    }

    fn skip(&mut self, node: NodeId) {
        if self.nodes[node].plan.is_some() || !self.nodes[node].subflows.is_empty() {
            self.nodes[node].frozen_at = None;
            self.drop_children(node);
        }
        self.settle(node, NodePhase::Skipped);
        self.release(node);
    }

    fn begin(&mut self, node: NodeId, items: usize) {
        self.drop_children(node);
        self.nodes[node].frozen_at = None;
        self.enter(node, NodePhase::Working(RoundJobs::new(items)));
    }

    fn open(&mut self, job_id: &Id, job: OpenJob) {
        let OpenJob { node, item, bytes, .. } = job;
        let part = job.part.clone();
        self.begin_unless_working(node);
        let Some(work) = self.work_with(node, item) else { return };
        work.open_bytes += bytes;
        for group in self.subflow_groups_above(node) {
            self.subflow_mut(group).open_jobs += 1;
        }
        self.has_acted |= self.capability_of_job(&job).is_some_and(|work| reuse::acts(work));
        let state = &mut self.nodes[node];
        state.open_jobs.insert(job_id.clone());
        self.attempts.entry(state.name.clone()).or_default().push(job_id.clone());
        self.jobs.insert(job_id.clone(), job);
        self.assign_job(node, item, job_id, part.as_ref());
    }

    /// Completes `verdict` with the step's jobs, and makes it the step's result.
    fn judge(&mut self, node: NodeId, verdict: StepResult) {
        let (slots, count) = match mem::take(&mut self.nodes[node].phase) {
            NodePhase::Working(work) => (work.slots, work.count),
            _ => {
                self.drop_children(node);
                (Vec::new(), 0)
            }
        };
        self.abort_subflows(node);
        let step = self.step(node);
        let basis = self.basis_of(node, &slots);
        let result = StepResult { slots, count, basis, is_list: step.for_each.is_some(), ..verdict };
        let anchor = step.frozen_to.as_ref().and_then(|name| self.sibling(node, name));
        let frozen_at = anchor.filter(|_| result.failure.is_none()).map(|anchor| self.nodes[anchor].round);
        let capability = self.groups[self.nodes[node].group].workflow.capability(step);
        let has_no_reply = capability.is_some_and(|capability| capability.prompt.is_some())
            && result.slots.iter().all(|slot| slot.product().is_none());

        let state = &mut self.nodes[node];
        let feedback = mem::take(&mut state.feedback);
        let before = state.unrevised.take().or(state.result.take());
        (state.unanswered, state.unrevised) =
            if has_no_reply && !feedback.is_empty() { (feedback, before) } else { Default::default() };
        state.result = Some(Arc::new(result));
        state.frozen_at = frozen_at;
        state.round += 1;
        self.withdrawn.extend(state.open_jobs.iter().cloned());
        self.enter(node, NodePhase::Routing(0));
    }

    /// The succeeded jobs that a step's result rests on.
    fn basis_of(&self, node: NodeId, slots: &[ItemSlot]) -> Vec<Id> {
        let step = self.step(node);
        let succeeded = slots.iter().filter(|slot| slot.product().is_some());
        if step.capability.is_some() {
            succeeded.filter_map(ItemSlot::job).take(BASIS_MAX).cloned().collect()
        } else if step.workflow.is_some() {
            let groups = succeeded.filter_map(ItemSlot::subflow);
            let steps = groups.flat_map(|group| self.with_planned(self.groups[group].nodes.clone()));
            let results = steps.filter_map(|step| self.nodes[step].current());
            results.flat_map(|result| &result.basis).take(BASIS_MAX).cloned().collect()
        } else {
            self.basis_of_needs(node).into_iter().take(BASIS_MAX).cloned().collect()
        }
    }

    /// Makes a step's result a failure. The step stays where it is among its routes.
    fn overturn(&mut self, node: NodeId, failure: &str) {
        let state = &mut self.nodes[node];
        let Some(result) = state.result.as_mut().map(Arc::make_mut) else { return };
        result.failure = Some(failure.to_owned());
        result.is_overturned = true;
        state.frozen_at = None;
    }

    fn call(&mut self, caller: NodeId, callee: &str, route: usize, stalled: bool) {
        let Some(&callee) = self.names.get(callee) else { return };
        if stalled {
            let frame = self.frame(caller);
            let counts = &mut self.groups[frame].reworks;
            counts.calm_at = counts.total;
        }
        self.nodes[callee].feedback = self.feedback_from(caller);
        self.nodes[callee].caller = Some(caller);
        self.nodes[caller].phase = NodePhase::Calling { callee, next_route: route + 1 };
        self.enter(callee, NodePhase::Pending);
    }

    /// The step that a route of `node` lets go on: its caller, whose call ends, or else itself.
    pub(super) fn answer_for(&mut self, node: NodeId) -> NodeId {
        let Some(caller) = self.nodes[node].caller else { return node };
        self.nodes[node].phase = NodePhase::Spent;
        self.release(node);
        caller
    }
}
