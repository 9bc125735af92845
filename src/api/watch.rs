//! The request for watching a run, which is answered from a fold that is kept between requests.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Request};
use crate::contract::{EventType, Id};
use crate::ledger::{Filter, Ledger};
use crate::workflow::Diagram;
use crate::workflow::run::{Attempt, Chronicle, GateReading, Moment, RunStatus};
use crate::{Code, Error, Result, engine};

/// The steps in a view. More would make a picture that nobody can read.
pub(crate) const VIEW_STEPS: usize = 60;
/// The latest rounds of each gate that a view holds.
const ROUNDS_MAX: usize = 12;
/// The runs whose folds are kept. Those least recently read go first.
const KEPT_RUNS_MAX: usize = 16;

/// A run for drawing, now or at a moment of its history: 60 of its steps, and a page of its jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRunView {
    pub run_id: Id,
    /// As it stood after this many of its moments: its start is the first, and each decision is another.
    pub moment: Option<usize>,
    /// Only this step's jobs.
    pub step: Option<String>,
    /// How many steps to pass over.
    pub skip_steps: Option<usize>,
    /// How many jobs to pass over.
    pub skip_jobs: Option<usize>,
    /// The most jobs to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
}

/// The part of a run that one page can show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
pub struct GateRounds {
    /// The number of the first of `rounds`, which are the latest 12.
    pub first: usize,
    pub rounds: Vec<Vec<GateReading>>,
}

/// The folds of the runs that people are looking at, so that looking again costs only the new events.
#[derive(Default)]
pub(super) struct Chronicles(Mutex<VecDeque<(Id, Arc<Mutex<Folds>>)>>);

#[derive(Default)]
struct Folds {
    present: Option<Chronicle>,
    past: Option<Chronicle>,
}

impl Request for GetRunView {
    type Reply = RunView;

    async fn answer(self, call: Call) -> Result<RunView> {
        call.blocking(|call| self.read(call)).await
    }
}

impl GetRunView {
    fn read(self, call: Call) -> Result<RunView> {
        let (ledger, chronicles) = (call.ledger(), call.service.chronicles());
        let (moment_count, position) = chronicles.read(ledger, &self.run_id, None, |present| {
            let moment = self.moment.map(|number| present.moments.get(number.wrapping_sub(1)));
            (present.moments.len(), moment.map(|moment| moment.map(|moment| moment.position)))
        })?;
        let missing =
            || Error::new(Code::UnknownRevision, format!("{} has moments 1 to {moment_count}", self.run_id));
        let position = position.map(|position| position.ok_or_else(missing)).transpose()?;
        let limit = call.page_size(self.limit);
        let view = chronicles
            .read(ledger, &self.run_id, position, |chronicle| self.view(chronicle, limit, moment_count))?;
        match position {
            Some(_) => Ok(view),
            None => Ok(RunView { status: engine::note_driver(ledger, view.status)?, ..view }),
        }
    }

    /// The first page of a run as it is now.
    pub fn new(run_id: Id) -> Self {
        Self { run_id, moment: None, step: None, skip_steps: None, skip_jobs: None, limit: None }
    }

    fn view(&self, chronicle: &Chronicle, limit: usize, moment_count: usize) -> RunView {
        let (status, step_count) = chronicle.projection.outline(self.skip_steps.unwrap_or(0), VIEW_STEPS);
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
            jobs: jobs.skip(self.skip_jobs.unwrap_or(0)).take(limit).cloned().collect(),
            moment: chronicle.moments.last().expect("a run's start is a moment").clone(),
            moment_count: moment_count.max(chronicle.moments.len()),
            step_count,
            status,
        }
    }
}

impl Chronicles {
    /// Looks at a run as it is now, or as it stood at `position`.
    pub fn read<T>(
        &self,
        ledger: &Ledger,
        run_id: &Id,
        position: Option<u64>,
        look: impl FnOnce(&Chronicle) -> T,
    ) -> Result<T> {
        ledger.run(run_id)?.ok_or_else(|| run_id.unknown_run())?;
        let folds = self.folds(run_id);
        let mut folds = folds.lock();
        let seen = folds.present.as_ref().map(|present| present.projection.position);
        let erasures =
            Filter { after: seen, kind: Some(EventType::Erased), limit: Some(1), ..Filter::of(run_id) };
        // What has been erased from the ledger must not live on here.
        if seen.is_none() || !ledger.log(&erasures)?.events.is_empty() {
            *folds = Folds::default();
        }
        let slot = if position.is_some() { &mut folds.past } else { &mut folds.present };
        let kept =
            slot.take().filter(|kept| position.is_none_or(|position| kept.projection.position <= position));
        Ok(look(slot.insert(engine::chronicle(ledger, run_id, kept, position)?)))
    }

    fn folds(&self, run_id: &Id) -> Arc<Mutex<Folds>> {
        let mut kept = self.0.lock();
        let found = kept.iter().position(|(id, _)| id == run_id).and_then(|index| kept.remove(index));
        let folds = found.map(|(_, folds)| folds).unwrap_or_default();
        kept.push_front((run_id.clone(), folds.clone()));
        kept.truncate(KEPT_RUNS_MAX);
        folds
    }
}
