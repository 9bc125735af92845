//! A run's work round by round, with each failure that its decisions record.
//!
//! A job that succeeds can still fail its gate, and a step can fail without a job. Only the run's own
//! records say so, and its status forgets them at the next rework.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::run::Decision;
use crate::contract::Id;

/// A job, or a failure of a step that no one job accounts for.
#[derive(Debug, Serialize)]
pub(crate) struct Turn {
    /// From 1. Each rework begins another.
    pub round: u32,
    pub step: Arc<str>,
    pub job_id: Option<Id>,
    /// Why the step failed.
    pub failure: Option<String>,
}

#[derive(Default)]
pub(crate) struct Rounds {
    pub turns: Vec<Turn>,
    reworks: u32,
    /// The turn that each step at work will be judged on. `None` for a `for_each`, which has many.
    at_work: HashMap<Arc<str>, Option<usize>>,
}

impl Rounds {
    pub fn apply(&mut self, decision: Decision) {
        let round = self.reworks + 1;
        match decision {
            Decision::Reworked { .. } => self.reworks += 1,
            Decision::Expanded { step, .. } => drop(self.at_work.insert(step, None)),
            Decision::Created { step, job_id, .. } => {
                if let Some(latest) = self.at_work.entry(step.clone()).or_insert(Some(0)) {
                    *latest = self.turns.len();
                }
                self.turns.push(Turn { round, step, job_id: Some(job_id), failure: None });
            }
            Decision::Judged { step, failure, .. } => match self.at_work.remove(&step).flatten() {
                Some(latest) => self.turns[latest].failure = failure,
                None if failure.is_some() => self.turns.push(Turn { round, step, job_id: None, failure }),
                None => {}
            },
            Decision::Overturned { step, failure } => {
                let judged = self.turns.iter_mut().rfind(|turn| turn.step == step && turn.round == round);
                match judged {
                    Some(turn) => turn.failure = Some(failure),
                    None => self.turns.push(Turn { round, step, job_id: None, failure: Some(failure) }),
                }
            }
            _ => {}
        }
    }
}
