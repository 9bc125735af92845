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

use super::run::{ConversationPart, Decision};
use crate::contract::{ApprovalState, Id, Phase};
use crate::value::Time;

/// The fold of a run's decisions into its jobs, which it keeps in the order of their creation.
#[derive(Default)]
pub(crate) struct Attempts {
    jobs: IndexMap<Id, Attempt>,
    /// The reused results, and the failures that no one job accounts for, each after the number of jobs
    /// that came before it.
    others: Vec<(usize, RoundEntry)>,
    reworks: u32,
    /// What each step at work will be judged on.
    at_work: HashMap<Arc<str>, Subject>,
}

#[derive(Clone, Copy)]
enum Subject {
    /// The job at this index.
    Job(usize),
    /// The reused result at this index.
    Reused(usize),
    /// A `for_each` has many.
    Items,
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
    /// From 1, for a job of a step that repeats or is in a workflow that does.
    #[serde(default, skip_serializing_if = "crate::value::is_default")]
    pub turn: Option<u32>,
    /// What it is in the conversation of a step with tools.
    #[serde(default, skip_serializing_if = "crate::value::is_default")]
    pub part: Option<ConversationPart>,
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
    #[serde(skip_serializing_if = "crate::value::is_default")]
    pub turn: Option<u32>,
    #[serde(skip_serializing_if = "crate::value::is_default")]
    pub part: Option<ConversationPart>,
    /// The job is another run's, whose result this one took.
    #[serde(skip_serializing_if = "crate::value::is_default")]
    pub reused: bool,
    /// Why the step failed.
    pub failure: Option<String>,
}

impl Attempt {
    /// Whether an approver of `other` would compare it with this job: both are calls of one tool, or both do the
    /// step's own work. A turn after the first has no inputs to compare.
    pub(crate) fn does_the_work_of(&self, other: &Self) -> bool {
        let is_same_part = match (&self.part, &other.part) {
            (Some(ConversationPart::Call { tool, .. }), Some(part)) => part.tool() == Some(tool),
            (part, other) => part == other,
        };
        self.step == other.step && self.item == other.item && is_same_part
    }
}

impl Attempts {
    /// Applies a decision that was recorded `at` that time.
    pub fn apply(&mut self, decision: &Decision, at: Time) {
        let round = self.reworks + 1;
        match decision {
            Decision::Reworked { .. } => self.reworks += 1,
            Decision::Expanded { step, .. } => drop(self.at_work.insert(step.clone(), Subject::Items)),
            Decision::Reused { step, job_id, turn, part, .. } => {
                self.work_on(step, Subject::Reused(self.others.len()));
                let entry = RoundEntry {
                    round,
                    step: step.clone(),
                    job_id: Some(job_id.clone()),
                    turn: (*turn > 0).then_some(*turn),
                    part: part.clone(),
                    reused: true,
                    failure: None,
                };
                self.others.push((self.jobs.len(), entry));
            }
            Decision::Created { step, job_id, item, turn, part, .. } => {
                self.work_on(step, Subject::Job(self.jobs.len()));
                let attempt = Attempt {
                    job_id: job_id.clone(),
                    step: step.clone(),
                    item: *item,
                    round,
                    turn: (*turn > 0).then_some(*turn),
                    part: part.clone(),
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
                let judged = self.at_work.remove(step);
                if let Some(failure) = failure {
                    self.fail(step, judged, failure);
                }
            }
            Decision::Overturned { step, failure } => {
                let judged = self.jobs.values().rposition(|job| job.step == *step && job.round == round);
                self.fail(step, judged.map(Subject::Job), failure);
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
        let mut others = self.others.into_iter().peekable();
        let mut entries = Vec::new();
        for (index, Attempt { round, step, job_id, turn, part, failure, .. }) in
            self.jobs.into_values().enumerate()
        {
            while let Some((_, earlier)) = others.next_if(|(jobs_before, _)| *jobs_before == index) {
                entries.push(earlier);
            }
            entries.push(RoundEntry {
                round,
                step,
                job_id: Some(job_id),
                turn,
                part,
                reused: false,
                failure,
            });
        }
        entries.extend(others.map(|(_, later)| later));
        entries
    }

    fn work_on(&mut self, step: &Arc<str>, subject: Subject) {
        if !matches!(self.at_work.get(step), Some(Subject::Items)) {
            self.at_work.insert(step.clone(), subject);
        }
    }

    /// Records a step's failure on what was `judged`, or else on its own.
    fn fail(&mut self, step: &Arc<str>, judged: Option<Subject>, failure: &str) {
        let failure = Some(failure.to_owned());
        match judged {
            Some(Subject::Job(index)) => self.jobs[index].failure = failure,
            Some(Subject::Reused(index)) => self.others[index].1.failure = failure,
            Some(Subject::Items) | None => {
                let round = self.reworks + 1;
                let entry = RoundEntry {
                    round,
                    step: step.clone(),
                    job_id: None,
                    turn: None,
                    part: None,
                    reused: false,
                    failure,
                };
                self.others.push((self.jobs.len(), entry));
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
