//! The rules for `needs`, routes and `frozen_to`.

use super::order::StepOrder;
use crate::contract::Id;
use crate::error::listed;
use crate::workflow::findings::{Findings, PROBLEMS_MAX, Place, fault};
use crate::workflow::{Effect, Route};

pub(super) fn check_cycles(order: &StepOrder, root: &Place, findings: &mut Findings) {
    for cycle in &order.cycles {
        let names: Vec<_> = cycle.iter().map(|at| order.steps[*at].name.as_str()).collect();
        // A cycle through a call is reported as a need of a called step, or a call by one.
        if cycle.iter().all(|at| order.callers[*at].is_empty()) {
            let is_any = order.steps[cycle[0]].needs_any.iter().any(|need| need == names[1]);
            let place =
                order.place(cycle[0], root).at(if is_any { "needs_any" } else { "needs" }).near(names[1]);
            let message = format!("`{}` waits for itself: {}", names[0], listed(&names).replace(", ", " → "));
            findings.error(
                place,
                fault(message, "remove one of those needs; to repeat work, use a `rework` route"),
            );
        }
    }
}

/// Checks the names of other steps in one step.
pub(super) struct Links<'a> {
    pub(super) order: &'a StepOrder<'a>,
    pub(super) at: usize,
    /// Whether the step includes a workflow that has a gate.
    pub(super) includes_gates: bool,
    pub(super) findings: &'a mut Findings,
}

impl Links<'_> {
    pub(super) fn check(&mut self, place: &Place) {
        let step = &self.order.steps[self.at];
        for (key, needs) in [("needs", &step.needs), ("needs_any", &step.needs_any)] {
            needs.iter().for_each(|need| self.check_need(need, &place.at(key).near(need)));
        }
        for (key, routes) in [("then", &step.then), ("on_fail", &step.on_fail)] {
            self.check_routes(routes, &place.at(key));
        }
        if let Some(anchor) = &step.frozen_to {
            let place = place.at("frozen_to");
            if !step.gate.is_empty() || self.includes_gates {
                let hint = if self.includes_gates {
                    "remove `frozen_to`, or move the gates of the included workflow to steps of this one"
                } else {
                    "remove `frozen_to`, or move the gate to a step of its own"
                };
                self.findings.error(
                    place.clone(),
                    fault("a gate cannot be frozen: it must judge the current work", hint),
                );
            }
            self.check_upstream(anchor, &place);
        }
        if !step.plan.is_empty() && step.for_each.is_some() {
            let error = fault(
                "a step with `for_each` cannot plan",
                "return one plan with a planning step for each item",
            );
            self.findings.error(place.key("plan"), error);
        }
        if !step.plan.is_empty() && step.repeat.is_some() {
            let hint =
                "let the plan end with a step that plans again, or move both into an included workflow";
            self.findings.error(place.key("repeat"), fault("a step that plans cannot repeat", hint));
        }
        self.check_ignore(place);
        if step.optional && step.gate.is_empty() && !self.includes_gates {
            let hint = "remove it; to go on after a failure, write `on_fail: continue`";
            self.findings.warn(place.key("optional"), fault("`optional` applies only to a gate", hint));
        }
        if step.concurrency.is_some() && step.for_each.is_none() {
            let hint = "move it to the top of the workflow to limit the whole run";
            self.findings
                .warn(place.key("concurrency"), fault("`concurrency` applies only to `for_each`", hint));
        }
    }

    /// `ignore` may set aside a job's failure, and never a gate's verdict.
    fn check_ignore(&mut self, place: &Place) {
        let step = &self.order.steps[self.at];
        let find = |routes: &[Route]| routes.iter().position(|route| route.effect == Effect::Ignore);
        if let Some(at) = find(&step.then) {
            let error = fault("`then` follows a pass, so there is nothing to ignore", "move it to `on_fail`");
            self.findings.error(place.at("then").at(at).near("ignore"), error);
        }
        let Some(at) = find(&step.on_fail) else { return };
        let mut callers = self.order.callers[self.at].iter().map(|caller| &self.order.steps[*caller]);
        let message = if !step.gate.is_empty() {
            "a step with a gate cannot `ignore` its failure".to_owned()
        } else if let Some(caller) = callers.find(|caller| !caller.gate.is_empty()) {
            format!("this step decides for `{}`, whose gate cannot be ignored", caller.name)
        } else {
            return;
        };
        let hint = "write `continue`, which goes on and ends the run `degraded`, or remove the gate";
        self.findings.error(place.at("on_fail").at(at).near("ignore"), fault(message, hint));
    }

    fn check_need(&mut self, name: &str, place: &Place) {
        let Some(need) = self.find(name, place) else { return };
        if let Some(caller) = self.order.callers[need].first() {
            let message = format!("`{name}` runs only when called, so no step can wait for it");
            let hint = format!("wait for its caller, `{}`", self.order.steps[*caller].name);
            self.findings.error(place.clone(), fault(message, hint));
        } else if self.is_called() && !self.order.is_upstream(need, self.at) {
            let message = format!("a called step has its callers' upstream, which does not hold `{name}`");
            self.findings.error(place.clone(), fault(message, "move this need to the caller"));
        }
    }

    fn check_routes(&mut self, routes: &[Route], list: &Place) {
        let own = &self.order.steps[self.at].name;
        for (at, route) in routes.iter().enumerate() {
            match &route.effect {
                Effect::Rework(targets) => {
                    for target in targets.iter().filter(|target| *target != own) {
                        self.check_upstream(target, &list.at(at).at("rework").near(target));
                    }
                }
                Effect::Call(callee) => {
                    let place = list.at(at).at("call").near(callee);
                    if self.find(callee, &place).is_some() && (callee == own || self.is_called()) {
                        let hint =
                            "use `rework` or `halt` here, or leave the call to the caller's next route";
                        self.findings.error(place, fault("a called step cannot call a step", hint));
                    }
                }
                Effect::Continue | Effect::Ignore | Effect::Halt(_) | Effect::Fail
                    if route.condition.is_none() && at + 1 < routes.len() =>
                {
                    let hint = "put it earlier, or give the route before it an `if`";
                    self.findings.warn(list.at(at + 1), fault("this route is never reached", hint));
                }
                Effect::Continue | Effect::Ignore | Effect::Halt(_) | Effect::Fail => {}
            }
        }
    }

    fn check_upstream(&mut self, name: &str, place: &Place) {
        if self.find(name, place).is_some_and(|other| self.order.is_out_of_reach(other, self.at)) {
            self.findings.error(place.clone(), self.order.not_upstream(name, self.at));
        }
    }

    fn find(&mut self, name: &str, place: &Place) -> Option<usize> {
        let found = self.order.index.get(name).copied();
        if found.is_none() && !self.findings.is_full() {
            self.findings.error(place.clone(), self.order.unknown(name));
        }
        let other = found?;
        if self.order.is_final(other) == self.order.is_final(self.at) {
            return found;
        }
        let error = if self.order.is_final(other) {
            self.order.runs_last(name)
        } else {
            let hint = "remove it: `finally` starts when all of `steps` are over, and can read any of them";
            fault(format!("a step of `finally` can name only others of `finally` here, not `{name}`"), hint)
        };
        self.findings.error(place.clone(), error);
        None
    }

    fn is_called(&self) -> bool {
        !self.order.callers[self.at].is_empty()
    }
}

impl StepOrder<'_> {
    /// Whether to report that `other` is not upstream. A cycle or a misspelt need is the better report,
    /// and so is a missing need further up whose fix would mend this too.
    pub(super) fn is_out_of_reach(&self, other: usize, from: usize) -> bool {
        let mends = |&(need, waiter): &(usize, usize)| {
            self.is_upstream(waiter, from) && (need == other || self.is_upstream(other, need))
        };
        self.cycles.is_empty()
            && !self.is_unsound[from]
            && !self.is_upstream(other, from)
            && !self.proposed.borrow().iter().take(PROBLEMS_MAX).any(mends)
    }

    pub(super) fn unknown(&self, name: &str) -> crate::Error {
        let names = || self.steps.iter().map(|step| &step.name);
        let message = format!("there is no step `{name}`");
        if let Some(meant) = names().find(|known| Id::lookalike_key(known) == Id::lookalike_key(name)) {
            return fault(
                message,
                format!("Unicode writes this differently from the step's name: copy `{meant}`"),
            );
        }
        match name.contains(',') {
            true => fault(message, format!("write a list in brackets: `[{name}]`")),
            false => fault(message, format!("the steps are {}", listed(names()))).suggest(name, names()),
        }
    }

    /// The error for naming a step of `finally` from outside it.
    pub(super) fn runs_last(&self, name: &str) -> crate::Error {
        let message = format!("`{name}` is a step of `finally`, which runs after the run's end is known");
        fault(message, format!("name one of `steps`, or move `{name}` there"))
    }

    pub(super) fn not_upstream(&self, name: &str, of: usize) -> crate::Error {
        let own = &self.steps[of].name;
        let other = self.index[name];
        let waiter = self.callers[of].first().map_or(own, |caller| &self.steps[*caller].name);
        let hint = if other == of {
            "name an earlier step; in a gate or a route, a step's own result is `output`".into()
        } else if !self.callers[other].is_empty() {
            "it runs only when called; after a rework, its result arrives as `feedback`".into()
        } else if self.is_upstream(of, other) {
            format!("it comes after `{own}`; name an earlier step")
        } else {
            self.proposed.borrow_mut().push((other, of));
            let step = &self.steps[of];
            let lost_its_caller = waiter == own && step.all_needs().next().is_none() && !step.then.is_empty();
            let or = if lost_its_caller { ", or `call` that step from a route" } else { "" };
            format!("add `{name}` to the `needs` of `{waiter}`{or}")
        };
        fault(format!("`{name}` is not upstream of `{own}`"), hint)
    }
}
