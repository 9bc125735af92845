//! The check of a plan that a model has written, made while the model can still correct it.

use std::sync::Arc;

use serde_json::Value;

use crate::workflow::run::Edition;
use crate::workflow::{Problem, Severity, Step, Workflow};
use crate::{Code, Error, Result};

/// A step with `plan`, and the workflow whose inputs and capabilities its plan may use.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Planner {
    workflow: Arc<Workflow>,
    step: Step,
    edition: Edition,
}

impl Planner {
    /// The planner that `step` of `workflow` is in a run of that edition, if it plans.
    pub fn of(edition: Edition, workflow: &Arc<Workflow>, step: &Step) -> Option<Self> {
        if step.plan.is_empty() {
            return None;
        }
        Some(Self { workflow: Arc::clone(workflow), step: step.clone(), edition })
    }

    /// Refuses an output that the run would refuse as a plan. The message gives each problem with its fix.
    pub(in crate::engine) fn check(&self, output: &Value) -> Result<()> {
        let Err(refusal) = self.workflow.plan_in(self.edition, &self.step, output) else { return Ok(()) };
        let mut problems = Problem::all_in(&refusal);
        problems.retain(|problem| problem.severity == Severity::Error);
        let lines: Vec<_> = problems.iter().map(Problem::to_string).collect();
        Err(Error::new(Code::BadWorkflow, lines.join("\n")))
    }
}
