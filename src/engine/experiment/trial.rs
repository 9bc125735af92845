//! What the ledger holds of each run of an experiment.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{EXPERIMENT, REPEAT, run_id};
use crate::contract::{Id, Job, RunState, SnapshotKind};
use crate::engine::run_status;
use crate::ledger::{Ledger, Listing};
use crate::value::words;
use crate::workflow::run::{RunStatus, StepState};
use crate::{Code, Error, Result};

/// One run of an experiment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Trial {
    pub run_id: Id,
    pub lineup: String,
    /// Its number within the lineup, from 1.
    pub repeat: u32,
    pub state: RunState,
    pub verdict: Verdict,
    pub score: Option<f64>,
    pub reworks: u32,
    pub tokens: u64,
    /// Some of the tokens are estimated, because a provider gave no count.
    pub estimated: bool,
    /// In US dollars. `null` unless every model that it used has a price.
    pub cost: Option<f64>,
    /// The time during which at least one of its jobs was working. Waits for a person or a resume are left out.
    pub seconds: f64,
    /// Whether each gate passed in the end. `null` if it was not reached.
    pub gates: IndexMap<String, Option<bool>>,
    /// The workflow's own numbers.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub metrics: IndexMap<String, f64>,
    /// Why it did not succeed.
    pub report: Option<String>,
}

words! {
    /// What a run says about its lineup.
    #[non_exhaustive]
    Verdict {
        Succeeded = "succeeded",
        /// The work fell short: a gate or a step failed, or the run halted.
        Failed = "failed",
        /// The machinery failed, which says nothing about the lineup.
        Machinery = "machinery",
        /// It has not ended, or was cancelled.
        Unfinished = "unfinished",
    }
}

/// The name of the experiment's workflow, and its runs in the order of their starts.
pub(super) fn read(ledger: &Ledger, id: &Id) -> Result<(String, Vec<Trial>)> {
    let mut members = Vec::new();
    for run in ledger.runs(&Listing::default(), |_| true)? {
        if run.run_id.as_str().starts_with(&format!("{id}-")) {
            members
                .extend(ExperimentRun::read(ledger, &run.run_id)?.filter(|member| member.experiment == *id));
        }
    }
    let unknown = || {
        Error::new(Code::UnknownExperiment, format!("there is no experiment `{id}`")).with_hint(
            "`jobledger experiment` without a file lists them; if its runs were erased or pruned, use another id",
        )
    };
    let workflow = members.first().ok_or_else(unknown)?.status.workflow.clone();
    Ok((workflow, members.into_iter().map(|member| member.trial(ledger)).collect::<Result<_>>()?))
}

impl Verdict {
    /// Whether the run belongs in its lineup's rates and medians.
    pub fn counts(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// A run that belongs to an experiment.
pub(super) struct ExperimentRun {
    pub experiment: Id,
    pub lineup: String,
    repeat: u32,
    pub status: RunStatus,
}

impl ExperimentRun {
    pub fn read(ledger: &Ledger, run_id: &Id) -> Result<Option<Self>> {
        match run_status(ledger, run_id) {
            Err(error) if error.code() == Code::Erased => Ok(None),
            status => status.map(Self::of),
        }
    }

    /// A fork may carry the labels too, but it has another id.
    fn of(status: RunStatus) -> Option<Self> {
        let experiment = Id::new(status.labels.get(EXPERIMENT)?).ok()?;
        let lineup = status.lineup.clone()?;
        let repeat = status.labels.get(REPEAT)?.parse().ok()?;
        let is_member = status.run_id.as_str() == run_id(experiment.as_str(), &lineup, repeat);
        is_member.then_some(Self { experiment, lineup, repeat, status })
    }

    fn trial(self, ledger: &Ledger) -> Result<Trial> {
        let Self { lineup, repeat, status, .. } = self;
        let mut spans = Vec::new();
        for job_id in status.steps.values().flat_map(|step| &step.jobs) {
            let job = ledger.job(job_id)?;
            let Ok(contract) = job.contract() else { continue };
            spans.extend(working_span(&job, contract["audit"]["duration_ms"].as_i64()));
        }
        Ok(Trial {
            verdict: verdict(ledger, &status)?,
            gates: status.gates().map(|(name, _, gate)| (name, gate.passed)).collect(),
            run_id: status.run_id,
            lineup,
            repeat,
            state: status.state,
            score: status.score,
            reworks: status.reworks,
            tokens: status.tokens,
            estimated: status.estimated,
            cost: if status.cost_partial { None } else { status.cost },
            seconds: covered_micros(spans) as f64 / 1e6,
            metrics: status.metrics,
            report: status.report,
        })
    }
}

fn verdict(ledger: &Ledger, status: &RunStatus) -> Result<Verdict> {
    Ok(match status.state {
        RunState::Succeeded => Verdict::Succeeded,
        RunState::Interrupted => Verdict::Machinery,
        RunState::Running | RunState::Waiting | RunState::Cancelled => Verdict::Unfinished,
        RunState::Degraded | RunState::Failed | RunState::Halted => {
            // With `on_error: continue`, a run goes on past a failure of the machinery.
            let failed =
                status.steps.values().filter(|step| step.state == StepState::Failed && !step.ignored);
            for job_id in failed.filter_map(|step| step.job_id.as_ref()) {
                let outcome = ledger.outcome(job_id)?;
                if outcome
                    .is_some_and(|outcome| outcome.failure.as_ref().is_some_and(|failure| failure.machinery))
                {
                    return Ok(Verdict::Machinery);
                }
            }
            Verdict::Failed
        }
    })
}

/// When a job worked, in microseconds. One that a crash cut off has no duration, and its finish came later.
fn working_span(job: &Job, duration_ms: Option<i64>) -> Option<(i64, i64)> {
    let start = job.snapshot(SnapshotKind::Start)?.at.micros();
    Some((start, start.saturating_add(duration_ms?.saturating_mul(1000))))
}

/// The length of the spans' union.
fn covered_micros(mut spans: Vec<(i64, i64)>) -> i64 {
    spans.sort_unstable();
    let mut total = 0;
    let mut reached = i64::MIN;
    for (start, end) in spans {
        total += end.saturating_sub(start.max(reached)).max(0);
        reached = reached.max(end);
    }
    total
}

#[cfg(test)]
mod tests {
    #[test]
    fn parallel_jobs_count_once_and_pauses_not_at_all() {
        assert_eq!(super::covered_micros(vec![(100, 110), (0, 10), (5, 20), (6, 8)]), 30);
    }
}
