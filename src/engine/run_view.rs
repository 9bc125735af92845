//! The part of a run that one page can show, now or at a moment of its history.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::chronicles::Chronicles;
use crate::contract::Id;
use crate::ledger::Ledger;
use crate::workflow::Diagram;
use crate::workflow::run::{Attempt, Chronicle, GateReading, Moment, RunStatus};
use crate::{Code, Error, Result};

/// The steps in a view. More would make a picture that nobody can read.
pub(crate) const VIEW_STEPS: usize = 60;
/// The latest rounds of each gate that a view holds.
const ROUNDS_MAX: usize = 12;

/// The part of a run that one page can show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunView {
    /// Its `steps` are those of the diagram, without their outputs, files and lists of jobs.
    pub status: RunStatus,
    pub diagram: Diagram,
    /// How often the diagram's reworks and calls were taken: from, to, and the count.
    pub taken: Vec<(Arc<str>, Arc<str>, u32)>,
    /// The gates of the diagram's steps.
    pub gates: IndexMap<String, GateRounds>,
    /// Oldest first.
    pub jobs: Vec<Attempt>,
    pub step_count: usize,
    /// Of the run, or of the step that was named.
    pub job_count: usize,
    /// The latest moment that the view reflects.
    pub moment: Moment,
    /// How many moments the run has had by now.
    pub moment_count: usize,
}

/// How a step's gates were judged, round by round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GateRounds {
    /// The number of the first of `rounds`, which are the latest 12.
    pub first: usize,
    pub rounds: Vec<Vec<GateReading>>,
}

/// Which part of a run a view shows.
pub(crate) struct Selection {
    /// Counted from 1. `None` is the present.
    pub moment: Option<usize>,
    /// Only this step's jobs.
    pub step: Option<String>,
    pub skip_steps: usize,
    pub skip_jobs: usize,
    pub jobs_max: usize,
}

impl Selection {
    /// The view of that part of a run.
    pub fn read(&self, ledger: &Ledger, chronicles: &Chronicles, run_id: &Id) -> Result<RunView> {
        let mut position = None;
        let moment_count = chronicles.read(ledger, run_id, None, |present| {
            if let Some(number) = self.moment {
                position = present.moments.get(number.wrapping_sub(1)).map(|moment| moment.position);
            }
            present.moments.len()
        })?;
        if self.moment.is_some() && position.is_none() {
            return Err(Error::new(
                Code::UnknownRevision,
                format!("{run_id} has moments 1 to {moment_count}"),
            ));
        }
        chronicles.read(ledger, run_id, position, |chronicle| self.view(chronicle, moment_count))
    }

    fn view(&self, chronicle: &Chronicle, moment_count: usize) -> RunView {
        let (status, step_count) = chronicle.projection.outline(self.skip_steps, VIEW_STEPS);
        let gate = |step: &String| {
            let all = chronicle.rounds.get(step.as_str())?;
            let skipped = all.len().saturating_sub(ROUNDS_MAX);
            Some((step.clone(), GateRounds { first: skipped + 1, rounds: all[skipped..].to_vec() }))
        };
        let taken = chronicle.routes.iter().filter(|((from, _), _)| status.steps.contains_key(&**from));
        let is_wanted = |job: &&Attempt| self.step.as_ref().is_none_or(|step| *job.step == **step);
        let jobs = chronicle.attempts.values().filter(is_wanted);
        RunView {
            diagram: chronicle.diagram(status.steps.keys().map(String::as_str)),
            taken: taken.map(|((from, to), count)| (from.clone(), to.clone(), *count)).collect(),
            gates: status.steps.keys().filter_map(gate).collect(),
            job_count: jobs.clone().count(),
            jobs: jobs.skip(self.skip_jobs).take(self.jobs_max).cloned().collect(),
            moment: chronicle.moments.last().expect("a run's start is a moment").clone(),
            moment_count: moment_count.max(chronicle.moments.len()),
            step_count,
            status,
        }
    }
}
