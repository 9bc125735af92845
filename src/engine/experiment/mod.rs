//! Experiments: one workflow, run several times under each of several lineups.
//!
//! An experiment stores nothing of its own. It is the runs that carry its label, so it resumes as
//! they do, and its [`Report`] follows from the ledger alone.

pub(crate) mod charts;
mod listing;
mod page;
mod report;
mod stats;
mod tables;
mod trial;

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf, sync::Arc};

use futures_util::{StreamExt, stream};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

pub use listing::Heading;
pub(crate) use listing::latest;
pub use report::{Comparison, GateRate, LineupSummary, Report, ReworkOutcome, Spread};
pub(crate) use tables::{Table, dollars, score, time, tokens};
pub use trial::{Trial, Verdict};

use super::{Drive, Engine, NewRun, model, run_status};
use crate::contract::{Id, RunState};
use crate::ledger::{Attachments, Ledger};
use crate::value::Digest;
use crate::workflow::run::{Ladders, RunStatus, Start};
use crate::workflow::{Budget, Workflow};
use crate::{Code, Error, Result};

/// Far more than anyone can pay for, and few enough to compare exactly.
const REPEAT_MAX: u32 = 1000;

/// The labels of an experiment's run: its id, and the run's number within its lineup.
const EXPERIMENT: &str = "experiment";
const REPEAT: &str = "experiment.repeat";
/// Digests of what all its runs share, and of what the runs of one lineup share.
const SUBJECT: &str = "experiment.subject";
const LINEUP: &str = "experiment.lineup";

/// What to run, and how often.
pub(crate) struct Experiment {
    /// `None` derives it from the workflow and the inputs, so that the same request resumes.
    pub id: Option<Id>,
    pub workflow: Arc<Workflow>,
    /// With their files stored, or among the `attachments`.
    pub inputs: Map<String, Value>,
    pub attachments: Attachments,
    pub lineups: Vec<Ladders>,
    /// The runs of each lineup.
    pub repeat: u32,
    /// The most runs at once.
    pub parallel: NonZeroUsize,
    /// For each run. `None` is the workflow's own.
    pub budget: Option<Budget>,
    /// The runs' shared workspace. `None` is the folder that holds the ledger.
    pub workspace: Option<PathBuf>,
    /// Lets commands write wherever the user can.
    pub unconfined: bool,
}

/// Whether the run is one of an experiment's.
pub(super) fn is_trial(start: &Start) -> bool {
    start.labels.contains_key(EXPERIMENT)
}

/// One run that the experiment calls for.
struct Planned<'a> {
    id: Id,
    lineup: &'a Ladders,
    labels: BTreeMap<String, String>,
}

impl Experiment {
    /// The id that was given, or else one that follows from the workflow and its inputs.
    pub fn id(&self) -> Result<Id> {
        let derived = || Id::new(&format!("{}-{:.8}", path_safe(&self.workflow.name), self.subject()));
        self.id.clone().map_or_else(derived, Ok)
    }

    /// Drives every run that has not ended, and tells `on_run` of each as it stops.
    ///
    /// Lineups take turns, so that a provider's bad hour, or an early stop, falls on all alike.
    pub async fn run(
        &self,
        engine: &Engine,
        stop: &CancellationToken,
        mut on_run: impl FnMut(&RunStatus),
    ) -> Result<Report> {
        let id = self.id()?;
        let budget = self.budget.unwrap_or_default().or(self.workflow.budget);
        for lineup in &self.lineups {
            model::check_steps(lineup, &self.workflow)?;
            engine.runner().models().check_budget(Some(lineup), budget)?;
        }
        let mut open = Vec::new();
        for planned in self.plan(&id)? {
            if planned.is_open(engine.ledger())? {
                open.push(planned);
            }
        }
        // After an error, the runs under way stop as they would for Ctrl-C, and can be resumed.
        let stop = stop.child_token();
        let mut first_error = None;
        let mut runs = stream::iter(open)
            .take_while(|_| std::future::ready(!stop.is_cancelled()))
            .map(|planned| self.drive(engine, planned, &stop))
            .buffer_unordered(self.parallel.get());
        while let Some(stopped) = runs.next().await {
            match stopped {
                Ok(status) => on_run(&status),
                Err(error) => {
                    stop.cancel();
                    first_error.get_or_insert(error);
                }
            }
        }
        first_error.map_or_else(|| Report::read(engine.ledger(), &id), Err)
    }

    async fn drive(
        &self,
        engine: &Engine,
        planned: Planned<'_>,
        stop: &CancellationToken,
    ) -> Result<RunStatus> {
        let run = NewRun {
            id: Some(planned.id),
            inputs: self.inputs.clone(),
            attachments: self.attachments.clone(),
            lineup: Some(planned.lineup.clone()),
            budget: self.budget,
            labels: planned.labels,
            workspace: self.workspace.clone(),
            ..NewRun::new(self.workflow.clone())
        };
        let mut driver = engine.start(run).await?;
        driver.locate(None, self.unconfined).await?;
        driver.drive(Drive { stop: stop.clone(), ..Drive::default() }).await
    }

    fn subject(&self) -> Digest {
        Digest::of_json(&(&self.workflow, &self.inputs))
    }

    fn plan(&self, id: &Id) -> Result<Vec<Planned<'_>>> {
        let bad = |message: String| Err(Error::new(Code::BadInput, message));
        if self.lineups.is_empty() || !(1..=REPEAT_MAX).contains(&self.repeat) {
            return bad(format!("an experiment runs at least one lineup, 1 to {REPEAT_MAX} times"));
        }
        let mut names = std::collections::BTreeSet::new();
        if let Some(twice) = self.lineups.iter().find(|lineup| !names.insert(path_safe(&lineup.name))) {
            return bad(format!("the lineup `{}` is named twice", twice.name));
        }
        let subject = self.subject().to_string();
        let planned = |(repeat, lineup): (u32, _)| {
            let labels = [
                (EXPERIMENT, id.to_string()),
                (REPEAT, repeat.to_string()),
                (SUBJECT, subject.clone()),
                (LINEUP, Digest::of_json(lineup).to_string()),
            ];
            let labels = labels.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
            let Ladders { name, .. } = lineup;
            Ok(Planned { id: Id::new(&run_id(id.as_str(), name, repeat))?, lineup, labels })
        };
        let turns =
            (1..=self.repeat).flat_map(|repeat| self.lineups.iter().map(move |lineup| (repeat, lineup)));
        turns.map(planned).collect()
    }
}

impl Planned<'_> {
    /// Whether there is work left. Refuses to mix runs that were not given the same task.
    fn is_open(&self, ledger: &Ledger) -> Result<bool> {
        let status = match run_status(ledger, &self.id) {
            Err(error) if error.code() == Code::UnknownRun => return Ok(true),
            Err(error) if error.code() == Code::Erased => return Ok(false),
            status => status?,
        };
        let differs = |label: &str| status.labels.get(label) != self.labels.get(label);
        let fault = if differs(EXPERIMENT) {
            "is not part of this experiment".to_owned()
        } else if differs(SUBJECT) {
            "had another workflow or other inputs".to_owned()
        } else if differs(LINEUP) {
            format!("had other models in the lineup `{}`", self.lineup.name)
        } else {
            return Ok(matches!(status.state, RunState::Running | RunState::Waiting | RunState::Interrupted));
        };
        Err(Error::new(Code::AlreadyExists, format!("the run {} {fault}", self.id))
            .with_hint("start a new experiment with --id NAME"))
    }
}

fn run_id(experiment: &str, lineup: &str, repeat: u32) -> String {
    format!("{experiment}-{}-{repeat}", path_safe(lineup))
}

fn path_safe(name: &str) -> String {
    name.replace(['/', '\\'], "-")
}
