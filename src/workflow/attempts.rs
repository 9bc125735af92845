//! A run's jobs round by round, with each failure that its decisions record.
//!
//! A job that succeeds can still fail its gate, and a step can fail without a job. Only the run's own
//! records say so, and its status forgets them at the next rework.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::run::Decision;
use crate::contract::{ApprovalState, Id, Phase};
use crate::value::Time;

/// The fold of a run's decisions into its jobs, which it keeps in the order of their creation.
#[derive(Default)]
pub(crate) struct Attempts {
    jobs: IndexMap<Id, Attempt>,
    /// The failures that no one job accounts for, each after the number of jobs that came before it.
    step_failures: Vec<(usize, RoundEntry)>,
    reworks: u32,
    /// The index of the job that each step at work will be judged on. `None` for a `for_each`, which has many.
    at_work: HashMap<Arc<str>, Option<usize>>,
}

/// One job of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Attempt {
    pub job_id: Id,
    pub step: Arc<str>,
    /// The `index` of its item in a `for_each`, or 0.
    pub item: usize,
    /// From 1. Each rework of the run begins another round.
    #[serde(default)]
    pub round: u32,
    /// Why its step failed on it, such as a gate that its output did not pass.
    #[serde(default, skip_serializing_if = "crate::value::is_default")]
    pub failure: Option<String>,
    pub phase: Phase,
    pub approval: ApprovalState,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub model: Option<String>,
    pub tokens: Option<u64>,
    /// In US dollars.
    pub cost: Option<f64>,
    /// The tokens, and so their cost, are estimated.
    #[serde(default, skip_serializing_if = "crate::value::is_default")]
    pub estimated: bool,
}

/// A job, or a failure of a step that no one job accounts for.
#[derive(Debug, Serialize)]
pub(crate) struct RoundEntry {
    pub round: u32,
    pub step: Arc<str>,
    pub job_id: Option<Id>,
    /// Why the step failed.
    pub failure: Option<String>,
}

impl Attempts {
    /// Applies a decision that was recorded `at` that time.
    pub fn apply(&mut self, decision: &Decision, at: Time) {
        let round = self.reworks + 1;
        match decision {
            Decision::Reworked { .. } => self.reworks += 1,
            Decision::Expanded { step, .. } => drop(self.at_work.insert(step.clone(), None)),
            Decision::Created { step, job_id, item, .. } => {
                if let Some(latest) = self.at_work.entry(step.clone()).or_insert(Some(0)) {
                    *latest = self.jobs.len();
                }
                let attempt = Attempt {
                    job_id: job_id.clone(),
                    step: step.clone(),
                    item: *item,
                    round,
                    failure: None,
                    phase: Phase::Draft,
                    approval: ApprovalState::NotRequired,
                    created_at: at,
                    started_at: None,
                    ended_at: None,
                    model: None,
                    tokens: None,
                    cost: None,
                    estimated: false,
                };
                self.jobs.insert(job_id.clone(), attempt);
            }
            Decision::Judged { step, failure, .. } => {
                let judged = self.at_work.remove(step).flatten();
                if let Some(failure) = failure {
                    self.fail(step, judged, failure);
                }
            }
            Decision::Overturned { step, failure } => {
                let judged = self.jobs.values().rposition(|job| job.step == *step && job.round == round);
                self.fail(step, judged, failure);
            }
            _ => {}
        }
    }

    /// For what only the job's own events tell, such as its phase.
    pub fn get_mut(&mut self, job_id: &Id) -> Option<&mut Attempt> {
        self.jobs.get_mut(job_id)
    }

    /// The jobs and the failures without one, in the order in which the run decided them.
    pub fn into_entries(self) -> Vec<RoundEntry> {
        let mut step_failures = self.step_failures.into_iter().peekable();
        let mut entries = Vec::new();
        for (index, Attempt { round, step, job_id, failure, .. }) in self.jobs.into_values().enumerate() {
            while let Some((_, earlier)) = step_failures.next_if(|(jobs_before, _)| *jobs_before == index) {
                entries.push(earlier);
            }
            entries.push(RoundEntry { round, step, job_id: Some(job_id), failure });
        }
        entries.extend(step_failures.map(|(_, later)| later));
        entries
    }

    /// Records a step's failure on the job at index `judged`, or else on its own.
    fn fail(&mut self, step: &Arc<str>, judged: Option<usize>, failure: &str) {
        let failure = Some(failure.to_owned());
        match judged {
            Some(index) => self.jobs[index].failure = failure,
            None => {
                let entry = RoundEntry { round: self.reworks + 1, step: step.clone(), job_id: None, failure };
                self.step_failures.push((self.jobs.len(), entry));
            }
        }
    }
}

impl Deref for Attempts {
    type Target = IndexMap<Id, Attempt>;

    fn deref(&self) -> &Self::Target {
        &self.jobs
    }
}
