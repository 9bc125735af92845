//! Chooses the route that a step's result takes.

use std::fmt::Write as _;

use super::node::{Feedback, NodeId, StepResult};
use super::scope::StepScope;
use super::{Decision, Excerpt, Run};
use crate::Result;
use crate::value::Template;
use crate::workflow::{Effect, Route};

impl Run {
    /// Takes the first of a step's routes that applies, from index `from` on.
    pub(super) fn decide_route(&self, node: NodeId, from: usize, excerpt: Excerpt) -> Option<Decision> {
        let (state, definition) = (&self.nodes[node], self.step(node));
        let result = state.current().filter(|_| !self.is_stopping())?;
        let (step, is_obsolete) = (state.name.clone(), state.doomed_by > 0);
        let routes = match result.failure {
            _ if result.machinery => &[][..],
            Some(_) => &definition.on_fail,
            None => &definition.then,
        };
        if !is_obsolete && routes.iter().skip(from).any(|route| self.calls_a_busy_step(node, route)) {
            return None;
        }
        let scope = StepScope::new(self, node).with_result(result);
        let mut passed_over = false;
        for (index, route) in routes.iter().enumerate().skip(from) {
            match applies(route, result, &scope) {
                Ok(true) => {}
                Ok(false) => continue,
                Err(_) if is_obsolete => continue,
                Err(error) => {
                    return Some(Decision::Failed { reason: format!("a route of {step}: {error}"), step });
                }
            }
            return Some(match &route.effect {
                Effect::Rework(names) => {
                    let targets: Vec<_> = names.iter().filter_map(|name| self.sibling(node, name)).collect();
                    if !self.may_rework(node, &targets) {
                        passed_over = true;
                        continue;
                    }
                    let to = targets.iter().map(|target| self.nodes[*target].name.clone()).collect();
                    Decision::SentBack { step, to }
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
                Effect::Continue => self.go_on(node),
                Effect::Halt(text) => {
                    Decision::Halted { step, report: self.report(node, text, &scope, excerpt) }
                }
                Effect::Fail => self.fail(node, passed_over),
            });
        }
        Some(match result.failure {
            _ if state.caller.is_some() => Decision::Returned { step },
            _ if is_obsolete => Decision::Dropped { step },
            Some(_) if !result.machinery => self.fail(node, passed_over),
            _ => self.go_on(node),
        })
    }

    /// A step that another has called may send the work back, so its other callers wait to hear.
    fn calls_a_busy_step(&self, node: NodeId, route: &Route) -> bool {
        let Effect::Call(name) = &route.effect else { return false };
        self.sibling(node, name).is_some_and(|callee| self.nodes[callee].caller.is_some())
    }

    /// Lets a step go on, or the caller that it decides for.
    fn go_on(&self, node: NodeId) -> Decision {
        let (step, subject) = (self.nodes[node].name.clone(), self.nodes[node].caller.unwrap_or(node));
        let passed = self.nodes[subject].current().filter(|result| result.failure.is_none());
        match passed.map_or(Ok(None), |result| self.plan(subject, result)) {
            Ok(None) => Decision::Settled { step },
            Ok(Some(plan)) => Decision::Planned { step, plan },
            Err(error) => {
                Decision::Failed { reason: format!("the plan of {step} is refused: {error}"), step }
            }
        }
    }

    fn fail(&self, node: NodeId, passed_over: bool) -> Decision {
        let step = self.nodes[node].name.clone();
        let failed =
            [Some(node), self.nodes[node].caller].into_iter().flatten().find(|n| self.nodes[*n].has_failed());
        let mut reason =
            failed.map_or_else(|| format!("{step} took its `fail` route"), |n| self.describe_fault(n));
        if passed_over {
            let _ = write!(reason, " (max_reworks, {}, is spent)", self.start.workflow.max_reworks);
        }
        Decision::Failed { step, reason }
    }

    /// The route's text, then each failure that led to it, with the end of its log.
    fn report(&self, node: NodeId, text: &Template, scope: &StepScope, excerpt: Excerpt) -> String {
        let mut report = text.render(scope).unwrap_or_else(|error| format!("{text} ({error})"));
        for feedback in self.feedback_from(node) {
            let Feedback::Step { name, result } = feedback else { continue };
            let Some(failure) = &result.failure else { continue };
            let _ = write!(report, "\n\n{name} failed: {failure}");
            if let Some(slot) = result.telling_slot() {
                let _ = write!(report, "\njob: {}\n{}", slot.latest, slot.log(excerpt));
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
