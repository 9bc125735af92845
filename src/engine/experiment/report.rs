//! An experiment's figures. Only runs that reached a verdict on the work count towards them.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::stats;
use super::trial::{self, Trial, Verdict};
use crate::{Result, contract::Id, ledger::Ledger};

/// The chance, over all pairs together, of calling equal lineups different.
const LEVEL: f64 = 0.05;

/// Everything that the ledger says about an experiment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    pub experiment_id: Id,
    /// The workflow's name.
    pub workflow: String,
    pub lineups: Vec<LineupSummary>,
    /// One for each pair of lineups that both have a run that counts.
    pub comparisons: Vec<Comparison>,
    pub runs: Vec<Trial>,
}

/// How one lineup did. Rates and spreads cover the runs that `succeeded` or `failed`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LineupSummary {
    pub lineup: String,
    pub succeeded: usize,
    pub failed: usize,
    /// The runs that a failure of the machinery stopped.
    pub machinery: usize,
    pub unfinished: usize,
    /// From 0 to 1.
    pub success_rate: Option<f64>,
    /// The rate's Wilson interval, at 95% confidence.
    pub success_interval: Option<(f64, f64)>,
    pub score: Option<Spread>,
    pub tokens: Option<Spread>,
    /// Some of the tokens are estimated.
    pub estimated: bool,
    /// In US dollars. `null` unless every run has a cost.
    pub cost: Option<Spread>,
    pub seconds: Option<Spread>,
    /// By rising count of reworks.
    pub reworks: Vec<ReworkOutcome>,
    pub gates: IndexMap<String, GateRate>,
    /// The workflow's own numbers, each over the runs that have it.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub metrics: IndexMap<String, Spread>,
}

/// The median and range of a measure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

/// How the runs with one count of reworks ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReworkOutcome {
    pub reworks: u32,
    pub succeeded: usize,
    pub failed: usize,
}

/// How often a gate had passed when its run ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GateRate {
    pub passed: usize,
    pub failed: usize,
    pub not_reached: usize,
    /// `passed` over all three, from 0 to 1.
    pub rate: Option<f64>,
}

/// Whether two lineups' success rates can be told apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Comparison {
    /// The lineup with the higher rate, then the other.
    pub lineups: (String, String),
    /// Fisher's exact test, two-sided.
    pub p_value: f64,
    /// The p-value is below 0.05 divided by the number of pairs.
    pub distinguishable: bool,
    /// The runs of each that would tell them apart if their rates held, where 200 would do.
    pub runs_needed: Option<usize>,
}

impl Report {
    /// Computes the report from the ledger. It blocks.
    pub fn read(ledger: &Ledger, id: &Id) -> Result<Self> {
        let (workflow, runs) = trial::read(ledger, id)?;
        let mut by_lineup: IndexMap<&str, Vec<&Trial>> = IndexMap::new();
        for run in &runs {
            by_lineup.entry(&run.lineup).or_default().push(run);
        }
        let gates = runs.iter().flat_map(|run| run.gates.keys()).collect();
        let lineups: Vec<_> =
            by_lineup.iter().map(|(name, runs)| LineupSummary::of(name, runs, &gates)).collect();
        Ok(Self { experiment_id: id.clone(), workflow, comparisons: compare(&lineups), lineups, runs })
    }
}

impl LineupSummary {
    /// The runs that reached a verdict on the work.
    pub fn counted(&self) -> usize {
        self.succeeded + self.failed
    }

    fn of(name: &str, runs: &[&Trial], gates: &IndexSet<&String>) -> Self {
        let with = |verdict| runs.iter().filter(|run| run.verdict == verdict).count();
        let counted: Vec<&Trial> = runs.iter().copied().filter(|run| run.verdict.counts()).collect();
        let succeeded = with(Verdict::Succeeded);
        let total = counted.len();
        let spread = |measure: fn(&Trial) -> Option<f64>| {
            Spread::of(counted.iter().map(|run| measure(run)).collect::<Option<_>>()?)
        };
        let gate = |name: &str| {
            let with = |result| {
                counted.iter().filter(|run| run.gates.get(name).copied().flatten() == result).count()
            };
            let passed = with(Some(true));
            GateRate { passed, failed: with(Some(false)), not_reached: with(None), rate: rate(passed, total) }
        };
        let mut metrics = IndexMap::<String, Vec<f64>>::new();
        for (name, number) in counted.iter().flat_map(|run| &run.metrics) {
            metrics.entry(name.clone()).or_default().push(*number);
        }
        let mut reworks = BTreeMap::new();
        for run in &counted {
            let row = reworks
                .entry(run.reworks)
                .or_insert(ReworkOutcome { reworks: run.reworks, ..Default::default() });
            *(if run.verdict == Verdict::Succeeded { &mut row.succeeded } else { &mut row.failed }) += 1;
        }
        Self {
            lineup: name.to_owned(),
            succeeded,
            failed: with(Verdict::Failed),
            machinery: with(Verdict::Machinery),
            unfinished: with(Verdict::Unfinished),
            success_rate: rate(succeeded, total),
            success_interval: (total > 0).then(|| stats::interval(succeeded, total)),
            score: spread(|run| run.score),
            tokens: spread(|run| Some(run.tokens as f64)),
            estimated: counted.iter().any(|run| run.estimated),
            cost: spread(|run| run.cost),
            seconds: spread(|run| Some(run.seconds)),
            reworks: reworks.into_values().collect(),
            gates: gates.iter().map(|name| ((*name).clone(), gate(name))).collect(),
            metrics: metrics
                .into_iter()
                .filter_map(|(name, numbers)| Some((name, Spread::of(numbers)?)))
                .collect(),
        }
    }
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let min = *values.first()?;
        let max = *values.last()?;
        Some(Self { median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), min, max })
    }
}

fn rate(hits: usize, total: usize) -> Option<f64> {
    (total > 0).then(|| hits as f64 / total as f64)
}

fn compare(lineups: &[LineupSummary]) -> Vec<Comparison> {
    let mut rated: Vec<_> =
        lineups.iter().filter_map(|lineup| Some((lineup, lineup.success_rate?))).collect();
    rated.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let pairs = rated.iter().enumerate().flat_map(|(at, a)| rated[at + 1..].iter().map(move |b| (*a, *b)));
    let pairs: Vec<_> = pairs.collect();
    let level = LEVEL / pairs.len() as f64;
    let comparisons = pairs.into_iter().map(|((a, rate_a), (b, rate_b))| {
        let p_value = stats::p_value((a.succeeded, a.counted()), (b.succeeded, b.counted()));
        let distinguishable = p_value < level;
        let runs = a.counted().min(b.counted());
        Comparison {
            lineups: (a.lineup.clone(), b.lineup.clone()),
            p_value,
            distinguishable,
            runs_needed: if distinguishable {
                None
            } else {
                stats::runs_to_tell(rate_a, rate_b, runs, level)
            },
        }
    });
    comparisons.collect()
}
