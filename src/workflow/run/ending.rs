//! How a run ends: its outputs and metrics, a cancel, and the steps of `finally`.
//!
//! A run with `finally` first *concludes*: its end is known, and its other steps start nothing more. It ends
//! once the steps of `finally` have settled.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::group::GroupId;
use super::node::{NodeId, NodePhase};
use super::scope::StepScope;
use super::{Decision, ROOT, Run};
use crate::contract::{Id, RunState};
use crate::error::listed;
use crate::value::{Expr, VALUE_BYTES_MAX, weight};
use crate::workflow::{Metric, Workflow};

/// Leaves room for the rest of the record that holds them.
pub(super) const OUTPUTS_BYTES_MAX: usize = VALUE_BYTES_MAX / 4 * 3;

#[derive(Clone)]
pub(super) struct End {
    pub state: RunState,
    pub outputs: Map<String, Value>,
    pub metrics: BTreeMap<String, f64>,
    pub reason: Option<String>,
}

impl Run {
    /// Whether a cancel would leave the run open, for its `finally` steps.
    pub(crate) fn outlasts_a_cancel(&self) -> bool {
        self.finally.is_some() && self.cancel.is_none() && !self.is_over()
    }

    /// Whether an open job is that of a step of `finally`.
    pub(crate) fn is_final_job(&self, job_id: &Id) -> bool {
        self.jobs.get(job_id).is_some_and(|job| self.is_final(job.node))
    }

    pub(super) fn add_finally(&mut self) {
        let workflow = &self.start.workflow;
        if workflow.finally.is_empty() {
            return;
        }
        let steps = workflow.finally.clone();
        let finally = Workflow { steps, finally: Vec::new(), ..Workflow::clone(workflow) };
        self.finally = Some(self.add_group(Arc::new(finally), String::new(), None));
    }

    /// Concludes or ends the run, once it has nothing else to do.
    pub(super) fn decide_end(&self) -> Option<Decision> {
        if !self.jobs.is_empty() {
            return None;
        }
        let end = match (&self.conclusion, self.finally) {
            (Some(conclusion), Some(finally)) => self.end_after(conclusion, finally)?,
            _ => self.end_of_steps()?,
        };
        let End { state, outputs, metrics, reason } = end;
        if self.finally.is_some() && self.conclusion.is_none() {
            return Some(Decision::Concluded { state, outputs, metrics, reason });
        }
        Some(Decision::Ended { state, outputs, metrics, reason })
    }

    /// The outputs of the workflow whose steps are `group`, or why it has none.
    pub(super) fn outputs_of(&self, group: GroupId) -> Result<Map<String, Value>, String> {
        let scope = StepScope::of_group(self, group);
        let mut outputs = Map::new();
        for (name, template) in &self.groups[group].workflow.outputs {
            match template.eval(&scope) {
                Ok(value) => outputs.extend(value.map(|value| (name.clone(), value))),
                Err(_) if self.reads_a_missing_result(group, template.exprs()) => {}
                Err(error) => return Err(format!("output {name}: {error}")),
            }
        }
        if outputs.values().map(weight).sum::<usize>() > OUTPUTS_BYTES_MAX {
            return Err(format!(
                "the outputs are over {} MiB; return them as files",
                OUTPUTS_BYTES_MAX >> 20
            ));
        }
        Ok(outputs)
    }

    /// The workflow's metrics, and why each that has all of its results is no number all the same.
    pub(super) fn measure(&self) -> (BTreeMap<String, f64>, Vec<String>) {
        let scope = StepScope::of_group(self, ROOT);
        let mut metrics = BTreeMap::new();
        let mut faults = Vec::new();
        for Metric { name, value } in &self.start.workflow.metrics {
            match value.eval(&scope).map(|found| found.as_f64()) {
                Ok(Some(number)) => drop(metrics.insert(name.clone(), number)),
                _ if self.reads_a_missing_result(ROOT, std::iter::once(value)) => {}
                Ok(None) => faults.push(format!("the metric {name} is left out: `{value}` is not a number")),
                Err(error) => faults.push(format!("the metric {name} is left out: {error}")),
            }
        }
        (metrics, faults)
    }

    /// The first cancel of a run with `finally` stops its other steps. Any other ends the run.
    pub(super) fn obey_cancel(&mut self, reason: &str) {
        let cancelled = End::without_outputs(RunState::Cancelled, reason);
        if !self.outlasts_a_cancel() {
            self.end = Some(cancelled);
            return;
        }
        self.cancel = Some(reason.to_owned());
        self.pause = None;
        match &mut self.conclusion {
            Some(conclusion) => {
                *conclusion = End { metrics: std::mem::take(&mut conclusion.metrics), ..cancelled };
                self.wake_all();
            }
            None => self.withdrawn.extend(self.jobs.keys().cloned()),
        }
    }

    pub(super) fn conclude(&mut self, end: End) {
        self.conclusion = Some(end);
        self.failure = None;
        self.halt = None;
        self.stuck.clear();
        self.pending.clear();
        for node in self.finally.map(|group| self.steps_under(group)).unwrap_or_default() {
            self.wake(node);
        }
    }

    /// A failure in `finally` stops only the steps that need the failed one, so that the rest still tidy up.
    pub(super) fn fail_final_step(&mut self, node: NodeId, reason: &str) {
        let subject = self.answer_for(node);
        self.settle(subject, NodePhase::Settled);
        self.nodes[subject].final_failure = Some(reason.to_owned());
    }

    pub(super) fn describe_fault(&self, node: NodeId) -> String {
        let state = &self.nodes[node];
        match state.current().and_then(|result| result.failure.as_ref()) {
            Some(failure) => format!("{} failed: {failure}", state.name),
            None => format!("the gate of {} was skipped", state.name),
        }
    }

    /// How the workflow's own steps have come out, if that is known.
    fn end_of_steps(&self) -> Option<End> {
        let is_done = self.groups[ROOT].unsettled == 0 && self.pending.is_empty() && !self.is_stopping();
        let end = match (&self.cancel, &self.failure) {
            (Some(reason), _) => End::without_outputs(RunState::Cancelled, reason),
            (None, Some(reason)) => End::without_outputs(RunState::Failed, reason),
            (None, None) if !is_done => return None,
            (None, None) => match self.outputs_of(ROOT) {
                Err(reason) => End::without_outputs(RunState::Failed, &reason),
                Ok(outputs) => {
                    let faults = self.standing(&self.steps_under(ROOT)).faults;
                    let success =
                        End { state: RunState::Succeeded, outputs, metrics: BTreeMap::new(), reason: None };
                    success.with_faults(faults.into_iter().map(|node| self.describe_fault(node)).collect())
                }
            },
        };
        // A metric only describes the work, so its fault is told and changes no state.
        let (metrics, faults) = self.measure();
        let reasons: Vec<_> = end.reason.iter().cloned().chain(faults).collect();
        let reason = (!reasons.is_empty()).then(|| reasons.join("; "));
        Some(End { metrics, reason, ..end })
    }

    /// The end of a run that has concluded, once its `finally` steps are over.
    fn end_after(&self, conclusion: &End, finally: GroupId) -> Option<End> {
        if self.groups[finally].unsettled > 0 || !self.pending.is_empty() || self.is_stopping() {
            return None;
        }
        let nodes = self.steps_under(finally);
        let mut faults: BTreeMap<NodeId, String> =
            self.standing(&nodes).faults.into_iter().map(|node| (node, self.describe_fault(node))).collect();
        faults.extend(
            nodes.into_iter().filter_map(|node| Some((node, self.nodes[node].final_failure.clone()?))),
        );
        Some(conclusion.clone().with_faults(faults.into_values().collect()))
    }

    /// Whether an output or a metric names a step that was skipped or failed, and so is simply left out.
    fn reads_a_missing_result<'e>(&self, group: GroupId, exprs: impl Iterator<Item = &'e Expr>) -> bool {
        let paths = exprs.flat_map(|expr| expr.paths()).filter(|path| path[0] == "steps");
        let read: Vec<_> =
            paths.filter_map(|path| self.groups[group].by_name.get(path.get(1)?).copied()).collect();
        let mut nodes = self.with_descendants(read.into_iter()).into_iter().map(|node| &self.nodes[node]);
        nodes.any(|node| node.current().is_none() || node.has_failed())
    }
}

impl End {
    fn without_outputs(state: RunState, reason: &str) -> Self {
        Self { state, outputs: Map::new(), metrics: BTreeMap::new(), reason: Some(reason.to_owned()) }
    }

    /// Adds faults to the reason. They make a success `degraded`.
    fn with_faults(mut self, faults: Vec<String>) -> Self {
        if faults.is_empty() {
            return self;
        }
        if self.state == RunState::Succeeded {
            self.state = RunState::Degraded;
        }
        self.reason = Some(match self.reason {
            Some(reason) => format!("{reason}; then {}", listed(faults)),
            None => listed(faults),
        });
        self
    }
}
