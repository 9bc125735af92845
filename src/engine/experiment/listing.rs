//! The experiments that a ledger holds.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::trial::ExperimentRun;
use crate::ledger::{Ledger, Listing};
use crate::{Result, contract::Id, value::Time};

/// How many runs one page of experiments looks through.
const SEARCHED_RUNS_MAX: usize = 10_000;

/// What an experiment's first runs say about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Heading {
    pub experiment_id: Id,
    pub workflow: String,
    pub lineups: Vec<String>,
    pub started_at: Time,
}

/// The experiments before a position, newest first, and where to go on. It folds only each lineup's first run.
pub(crate) fn latest(
    ledger: &Ledger,
    before: Option<u64>,
    limit: usize,
) -> Result<(Vec<Heading>, Option<u64>)> {
    let runs = ledger
        .runs(&Listing { after: None, before, limit: Some(SEARCHED_RUNS_MAX), newest_first: true }, |_| {
            true
        })?;
    let mut next = runs.last().filter(|_| runs.len() == SEARCHED_RUNS_MAX).map(|run| run.created_position);
    let mut found = IndexMap::new();
    for run in runs.iter().filter(|run| run.run_id.as_str().ends_with("-1")) {
        let Some(ExperimentRun { experiment, lineup, status, .. }) =
            ExperimentRun::read(ledger, &run.run_id)?
        else {
            continue;
        };
        if found.len() == limit && !found.contains_key(&experiment) {
            next = Some(run.created_position + 1);
            break;
        }
        let workflow = status.workflow;
        let started_at = status.started_at;
        let blank = Heading { experiment_id: experiment.clone(), workflow, lineups: Vec::new(), started_at };
        found.entry(experiment).or_insert(blank).lineups.insert(0, lineup);
    }
    Ok((found.into_values().collect(), next))
}
