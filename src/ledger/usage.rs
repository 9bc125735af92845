//! What jobs and runs have spent and how they ended, added up by group. Erased and pruned ones count too.

use std::collections::BTreeMap;

use chrono::{Datelike, NaiveDate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::find::{NamedPage, Names};
use super::index::{Ending, List, UsageRow};
use super::{HashMap, Ledger, ListFilter, Spent};
use crate::contract::{Pin, Spend};
use crate::value::{Time, is_default, words};
use crate::{Code, Error, Result};

/// Bounds the memory of one report.
const GROUPS_MAX: usize = 100_000;

words! {
    /// What a report of usage can be grouped by.
    #[non_exhaustive]
    Dimension {
        Workflow = "workflow",
        /// A capability's name, for all of its versions.
        Capability = "capability",
        /// A capability's pin.
        Version = "version",
        Model = "model",
        Actor = "actor",
        Session = "session",
        Day = "day",
        Month = "month",
    }
}

/// A report of usage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Usage {
    pub by: Vec<Dimension>,
    /// In the order of their values for `by`.
    pub groups: Vec<UsageGroup>,
    pub total: UsageTotals,
}

/// The jobs and runs that agree in each dimension of a report. A dimension is absent if they have no such name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UsageGroup {
    #[serde(default, skip_serializing_if = "is_default")]
    pub workflow: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capability: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: Option<String>,
    /// The day of their creation, as `2027-01-31`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub day: Option<String>,
    /// As `2027-01`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub month: Option<String>,
    #[serde(flatten)]
    pub totals: UsageTotals,
}

/// What some jobs and runs add up to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UsageTotals {
    /// Absent if the report is grouped or filtered by something that only jobs have, such as a model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs: Option<Outcomes>,
    pub jobs: Outcomes,
    #[serde(flatten)]
    pub spent: Spent,
}

/// How some jobs, or some runs, ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcomes {
    pub count: u64,
    pub succeeded: u64,
    /// Only a run can end so.
    pub degraded: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// Those that have not ended.
    pub open: u64,
    /// For those that have: how long the jobs were at work, or the runs were open, in all.
    pub seconds: f64,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    runs: Count,
    jobs: Count,
    spend: Spend,
}

#[derive(Clone, Copy, Default)]
struct Count {
    /// By [`Ending`], and then the open ones.
    endings: [u64; 5],
    millis: u64,
}

impl Ledger {
    /// Adds up the matching jobs and runs. `date_of` gives the day that a time falls on. The filter's `id` and
    /// `pruned` are not looked at.
    pub fn usage(
        &self,
        by: &[Dimension],
        filter: &ListFilter,
        date_of: impl Fn(Time) -> NaiveDate,
    ) -> Result<Usage> {
        use Dimension::*;
        let has = |dimensions: &[Dimension]| dimensions.iter().any(|dimension| by.contains(dimension));
        let has_runs =
            !has(&[Capability, Version, Model, Session]) && !filter.names_work() && filter.session.is_none();
        let needs_runs = has(&[Workflow, Actor]) || filter.workflow.is_some() || filter.actor.is_some();
        let needs_dates = has(&[Day, Month]);
        let mut sums = BTreeMap::<Vec<Option<String>>, Sum>::new();
        for list in [List::Runs, List::Jobs] {
            for number in 0..self.read(|projection| Ok(projection.root.headers(list).len()))? {
                let page = self.read(|projection| NamedPage::read(projection, list, number, needs_runs))?;
                // Most rows of a page are alike, so each group's text is made once for the page.
                let mut alike = HashMap::<_, Sum>::default();
                for (row, names) in page.rows().filter(|(row, names)| filter.takes(row, names)) {
                    // A run may have spent something that none of its jobs records.
                    let counts = list == List::Jobs || has_runs || row.spend != Spend::default();
                    if counts && filter.takes_work(&names) {
                        let date = needs_dates.then(|| date_of(row.created_at));
                        alike.entry((names, date)).or_default().add_row(list, row);
                    }
                }
                for ((names, date), sum) in alike {
                    let key = by.iter().map(|dimension| dimension.value(&names, date)).collect();
                    sums.entry(key).or_default().add(&sum);
                }
                if sums.len() > GROUPS_MAX {
                    return Err(Error::new(
                        Code::TooLarge,
                        format!("the report has over {GROUPS_MAX} groups"),
                    )
                    .with_hint("group it by less, or give a shorter time"));
                }
            }
        }
        let mut total = Sum::default();
        let mut groups = Vec::with_capacity(sums.len());
        for (key, sum) in sums {
            total.add(&sum);
            let mut group = UsageGroup { totals: sum.totals(has_runs), ..UsageGroup::default() };
            for (dimension, value) in by.iter().zip(key) {
                *group.field_mut(*dimension) = value;
            }
            groups.push(group);
        }
        Ok(Usage { by: by.to_vec(), groups, total: total.totals(has_runs) })
    }
}

impl Dimension {
    fn value(self, names: &Names, date: Option<NaiveDate>) -> Option<String> {
        let name = match self {
            Self::Workflow => names.workflow,
            Self::Capability => names.capability.map(Pin::name_in),
            Self::Version => names.capability,
            Self::Model => names.model,
            Self::Actor => names.actor,
            Self::Session => names.session,
            Self::Day => return date.map(|date| date.to_string()),
            Self::Month => return date.map(|date| format!("{:04}-{:02}", date.year(), date.month())),
        };
        name.map(str::to_owned)
    }
}

impl UsageGroup {
    fn field_mut(&mut self, dimension: Dimension) -> &mut Option<String> {
        match dimension {
            Dimension::Workflow => &mut self.workflow,
            Dimension::Capability => &mut self.capability,
            Dimension::Version => &mut self.version,
            Dimension::Model => &mut self.model,
            Dimension::Actor => &mut self.actor,
            Dimension::Session => &mut self.session,
            Dimension::Day => &mut self.day,
            Dimension::Month => &mut self.month,
        }
    }
}

impl Sum {
    fn add_row(&mut self, list: List, row: &UsageRow) {
        let count = if list == List::Runs { &mut self.runs } else { &mut self.jobs };
        count.endings[row.ending.map_or(Count::OPEN, |ending| ending as usize)] += 1;
        count.millis = count.millis.saturating_add(row.millis);
        self.spend.add(row.spend);
    }

    fn add(&mut self, other: &Self) {
        self.runs.add(&other.runs);
        self.jobs.add(&other.jobs);
        self.spend.add(other.spend);
    }

    fn totals(&self, has_runs: bool) -> UsageTotals {
        UsageTotals {
            runs: has_runs.then(|| self.runs.outcomes()),
            jobs: self.jobs.outcomes(),
            spent: self.spend.into(),
        }
    }
}

impl Count {
    const OPEN: usize = 4;

    fn add(&mut self, other: &Self) {
        for (own, more) in self.endings.iter_mut().zip(other.endings) {
            *own += more;
        }
        self.millis = self.millis.saturating_add(other.millis);
    }

    fn outcomes(&self) -> Outcomes {
        let with = |ending: Ending| self.endings[ending as usize];
        Outcomes {
            count: self.endings.iter().sum(),
            succeeded: with(Ending::Succeeded),
            degraded: with(Ending::Degraded),
            failed: with(Ending::Failed),
            cancelled: with(Ending::Cancelled),
            open: self.endings[Self::OPEN],
            seconds: self.millis as f64 / 1000.0,
        }
    }
}
