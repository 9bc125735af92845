//! Chooses the route that a step's result takes.

use std::fmt::Write as _;

use super::node::{Feedback, NodeId, StepResult};
use super::scope::StepScope;
use super::{Decision, Edition, ROOT, ReadLogEnd, Run};
use crate::Result;
use crate::value::Template;
use crate::workflow::{Effect, Route};

impl Run {
    /// Takes the first of a step's routes that applies, from index `from` on.
    pub(super) fn decide_route(&self, node: NodeId, from: usize, excerpt: ReadLogEnd) -> Option<Decision> {
        Some(match self.choose_route(node, from, excerpt)? {
            Decision::Failed { step, reason } if self.frame(node) != ROOT => {
                Decision::GroupFailed { step, reason }
            }
            decision => decision,
        })
    }

    fn choose_route(&self, node: NodeId, from: usize, excerpt: ReadLogEnd) -> Option<Decision> {
        let state = &self.nodes[node];
        let definition = self.step(node);
        let result = state.current().filter(|_| !self.is_stopping() && !self.is_shut(node))?;
        let step = state.name.clone();
        let is_obsolete = state.doomed_by > 0;
        let routes: Vec<&Route> = match result.failure {
            _ if result.machinery => Vec::new(),
            Some(_) if result.is_overturned => definition.routes().collect(),
            Some(_) => definition.on_fail.iter().collect(),
            None => definition.then.iter().collect(),
        };
        if !is_obsolete && routes.iter().skip(from).any(|route| self.calls_a_busy_step(node, route)) {
            return None;
        }
        let scope = StepScope::new(self, node).with_result(result);
        // A step that this one called has passed over its own spent routes.
        let mut passed_over =
            routes.iter().take(from).find_map(|route| self.spent_route_of_callee(node, route));
        for (index, route) in routes.iter().enumerate().skip(from) {
            match applies(route, result, &scope) {
                Ok(true) => {}
                Ok(false) => continue,
                Err(_) if is_obsolete => continue,
                Err(error) => {
                    return Some(Decision::Failed { reason: format!("a route of {step}: {error}"), step });
                }
            }
            if self.is_spent(node, route) {
                if let Some(overturned) = self.overturn_for(node, || self.spent_route(node, route, &scope)) {
                    return Some(overturned);
                }
                passed_over = Some(self.spent_limit(node, route));
                continue;
            }
            return Some(match &route.effect {
                Effect::Rework(names) => {
                    let targets = self.siblings(node, names).into_iter();
                    let to = targets.map(|to| self.nodes[to].name.clone()).collect();
                    Decision::SentBack { step, to, route: route.max.and(self.place_of(node, route)) }
                }
                // A later route may still ask for a rework, whose feedback is worth having.
                Effect::Call(_) if is_obsolete => continue,
                _ if is_obsolete => Decision::Dropped { step },
                Effect::Call(name) => {
                    let callee = self.nodes[self.sibling(node, name)?].name.clone();
                    let stalled =
                        route.condition.as_ref().is_some_and(|condition| condition.mentions("stalled"));
                    Decision::Called { step, callee, route: index, stalled }
                }
                Effect::Continue => self.pass_failure_to_caller(node).unwrap_or_else(|| self.go_on(node)),
                Effect::Ignore => self.ignore(node),
                Effect::Halt(text) => {
                    Decision::Halted { step, report: self.report(node, text, &scope, excerpt) }
                }
                Effect::Fail => self.fail(node, passed_over),
            });
        }
        Some(match result.failure {
            _ if state.caller.is_some() => {
                self.pass_failure_to_caller(node).unwrap_or(Decision::Returned { step })
            }
            _ if is_obsolete => Decision::Dropped { step },
            Some(_) if !result.machinery => self.fail(node, passed_over),
            _ => self.go_on(node),
        })
    }

    /// Whether its limit leaves the route nothing to do: it is a rework, or calls a step that only reworks.
    fn is_spent(&self, node: NodeId, route: &Route) -> bool {
        let Some(callee) = self.callee(node, route) else { return self.is_spent_rework(node, node, route) };
        let called = self.step(callee);
        // After a pass, a called step that may find nothing to rework has a verdict to give.
        let is_the_judge =
            !self.nodes[node].has_failed() && called.then.iter().all(|route| route.condition.is_some());
        self.start.edition > Edition::First
            && !is_the_judge
            && called.routes().next().is_some()
            && called.routes().all(|route| self.is_spent_rework(node, callee, route))
    }

    /// The route is one of `owner`'s, which is `node` or a step that it calls.
    fn is_spent_rework(&self, node: NodeId, owner: NodeId, route: &Route) -> bool {
        let Effect::Rework(names) = &route.effect else { return false };
        let Some(max) = route.max else { return !self.may_rework(node, &self.siblings(node, names)) };
        let uses = self.place_of(owner, route).and_then(|place| self.nodes[owner].route_uses.get(&place));
        uses.copied().unwrap_or(0) >= max && self.nodes[node].doomed_by == 0
    }

    /// The limit of a spent route of the step that `route` calls, in words.
    fn spent_route_of_callee(&self, node: NodeId, route: &Route) -> Option<String> {
        let callee = self.callee(node, route).filter(|_| self.start.edition > Edition::First)?;
        let spent = self.step(callee).routes().find(|route| self.is_spent_rework(node, callee, route))?;
        Some(self.spent_limit(node, spent))
    }

    fn callee(&self, node: NodeId, route: &Route) -> Option<NodeId> {
        let Effect::Call(name) = &route.effect else { return None };
        self.sibling(node, name)
    }

    /// The place of one of a step's routes among all of them.
    fn place_of(&self, node: NodeId, route: &Route) -> Option<usize> {
        self.step(node).routes().position(|other| std::ptr::eq(other, route))
    }

    fn siblings(&self, node: NodeId, names: &[String]) -> Vec<NodeId> {
        names.iter().filter_map(|name| self.sibling(node, name)).collect()
    }

    /// Says which route of `node` applies but is spent.
    fn spent_route(&self, node: NodeId, route: &Route, scope: &StepScope) -> String {
        let mut failure = format!("{} still asks for a rework", self.nodes[node].name);
        if let Some(condition) = &route.condition {
            let _ = write!(failure, ", since `{condition}` is true{}", scope.measured(condition));
        }
        failure + &self.spent_limit(node, route)
    }

    /// Names the limit of a spent route or, if it calls a step, of that step's first.
    fn spent_limit(&self, node: NodeId, route: &Route) -> String {
        let of_callee = self.callee(node, route).and_then(|callee| self.step(callee).routes().next());
        match of_callee.unwrap_or(route).max {
            Some(max) => format!(" (the route's max, {max}, is spent)"),
            None => {
                format!(" (max_reworks, {}, is spent)", self.groups[self.frame(node)].workflow.max_reworks)
            }
        }
    }

    /// Goes on, and sets aside the failure of the step that the route is about. That is the caller's if a
    /// called step has passed. A gate's failure always counts.
    fn ignore(&self, node: NodeId) -> Decision {
        let subject = self.nodes[node].caller.filter(|_| !self.nodes[node].has_failed()).unwrap_or(node);
        let state = &self.nodes[subject];
        if state.has_failed() && !state.is_called() && self.step(subject).gate.is_empty() {
            return Decision::Ignored { step: self.nodes[node].name.clone() };
        }
        self.go_on(node)
    }

    /// Fails the step that the routes of `node` decide for, unless it has failed already.
    fn overturn_for(&self, node: NodeId, failure: impl FnOnce() -> String) -> Option<Decision> {
        let subject = &self.nodes[self.nodes[node].caller.unwrap_or(node)];
        if self.start.edition == Edition::First || subject.current()?.failure.is_some() {
            return None;
        }
        Some(Decision::Overturned { step: subject.name.clone(), failure: failure() })
    }

    /// A called step counts in no score or state, so its failure would be lost if its caller went on.
    fn pass_failure_to_caller(&self, node: NodeId) -> Option<Decision> {
        let failed = if self.nodes[node].has_failed() { node } else { self.fault_inside(node)? };
        self.overturn_for(node, || self.describe_fault(failed))
    }

    /// A step that another has called may send the work back, so its other callers wait to hear.
    fn calls_a_busy_step(&self, node: NodeId, route: &Route) -> bool {
        let Effect::Call(name) = &route.effect else { return false };
        self.sibling(node, name).is_some_and(|callee| self.nodes[callee].caller.is_some())
    }

    /// Lets a step go on, or the caller that it decides for.
    fn go_on(&self, node: NodeId) -> Decision {
        let step = self.nodes[node].name.clone();
        let subject = self.nodes[node].caller.unwrap_or(node);
        let passed = self.nodes[subject].current().filter(|result| result.failure.is_none());
        match passed.map_or(Ok(None), |result| self.plan(subject, result)) {
            Ok(None) => Decision::Settled { step },
            Ok(Some(plan)) => Decision::Planned { step, plan },
            Err(error) => {
                Decision::Failed { reason: format!("the plan of {step} is refused: {error}"), step }
            }
        }
    }

    fn fail(&self, node: NodeId, spent_limit: Option<String>) -> Decision {
        let step = self.nodes[node].name.clone();
        let failed =
            [Some(node), self.nodes[node].caller].into_iter().flatten().find(|n| self.nodes[*n].has_failed());
        let mut reason =
            failed.map_or_else(|| format!("{step} took its `fail` route"), |n| self.describe_fault(n));
        let names_the_limit =
            failed.and_then(|node| self.nodes[node].current()).is_some_and(|result| result.is_overturned);
        if let Some(limit) = spent_limit.filter(|_| !names_the_limit) {
            reason += &limit;
        }
        Decision::Failed { step, reason }
    }

    /// The route's text, then each failure that led to it, with the end of its log.
    fn report(&self, node: NodeId, text: &Template, scope: &StepScope, excerpt: ReadLogEnd) -> String {
        let mut report = text.render(scope).unwrap_or_else(|error| format!("{text} ({error})"));
        for feedback in self.feedback_from(node) {
            let Feedback::Step { name, result } = feedback else { continue };
            let Some(failure) = &result.failure else { continue };
            let _ = write!(report, "\n\n{name} failed: {failure}");
            if let Some(slot) = result.telling_slot()
                && let Some(job_id) = slot.job()
            {
                let _ = write!(report, "\njob: {job_id}\n{}", slot.log(excerpt));
                report.truncate(report.trim_end().len());
            }
        }
        report
    }
}

/// A condition on the output does not apply to a job that failed without one.
fn applies(route: &Route, result: &StepResult, scope: &StepScope) -> Result<bool> {
    let Some(condition) = &route.condition else { return Ok(true) };
    let has_no_output = result.failure.is_some() && result.gates.is_empty();
    match condition.test(scope) {
        Err(_) if has_no_output && (condition.mentions("output") || condition.mentions("files")) => Ok(false),
        tested => tested,
    }
}
