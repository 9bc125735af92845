//! Lists of jobs and runs by what they were and when, each with what it spent.
//!
//! The filters read the usage pages, so only a match costs a look at its record.

use std::ops::Deref;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::index::{List, ListRow, Name, NameSet, UsagePage, UsageRow};
use super::list::{Selection, job_states, job_summary, run_states, run_summary};
use super::projection::Projection;
use super::{HashMap, JobSummary, Ledger, Listing, RunSummary};
use crate::Result;
use crate::contract::{ApprovalState, Id, Job, Phase, Pin, RunState, Spend};
use crate::value::{Time, is_default};

/// Which jobs or runs to look at. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListFilter {
    pub workflow: Option<String>,
    /// A name for all of its versions, or a pin or the start of one. A run matches if one of its jobs does.
    pub capability: Option<String>,
    /// Likewise a run matches by its jobs.
    pub model: Option<String>,
    /// Who started the run, made the call or created the job. A run's job has its run's.
    pub actor: Option<String>,
    /// Only calls have one.
    pub session: Option<Id>,
    /// Created at this time or later.
    pub since: Option<Time>,
    /// Created at this time or earlier.
    pub until: Option<Time>,
    /// Any part of the id.
    pub id: Option<String>,
    /// Also those that have been pruned.
    pub pruned: bool,
}

/// What some jobs have spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Spent {
    pub tokens: u64,
    /// In US dollars, if any of them has a cost.
    pub cost: Option<f64>,
    /// Some of the tokens have no price, so `cost` leaves them out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost_partial: bool,
    /// Some of the tokens, and so their cost, are estimated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub estimated: bool,
}

/// A job in a list, with what it spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ListedJob {
    #[serde(flatten)]
    pub summary: JobSummary,
    /// The model or the coding agent that did it.
    pub model: Option<String>,
    #[serde(flatten)]
    pub spent: Spent,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pruned: bool,
}

/// A run in a list, with what its own jobs spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ListedRun {
    #[serde(flatten)]
    pub summary: RunSummary,
    #[serde(flatten)]
    pub spent: Spent,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pruned: bool,
}

/// The names of a job or a run. A run's job has its run's workflow and actor.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Names<'a> {
    pub workflow: Option<&'a str>,
    pub capability: Option<&'a str>,
    pub model: Option<&'a str>,
    pub actor: Option<&'a str>,
    pub session: Option<&'a str>,
}

/// One usage page, with those that hold the runs of its jobs.
pub(super) struct NamedPage {
    own: Arc<UsagePage>,
    /// In the order of their positions.
    runs: Vec<Arc<UsagePage>>,
}

impl Ledger {
    /// The matching jobs whose phase and approval `keep` accepts, in the order of their creation.
    pub fn find_jobs(
        &self,
        filter: &ListFilter,
        listing: &Listing,
        keep: impl Fn(Phase, ApprovalState) -> bool,
    ) -> Result<Vec<ListedJob>> {
        let names = NameSet::of_call(None, filter.session.as_ref());
        let wanted = Selection { names, with_pruned: filter.pruned, ..job_states(keep).into() };
        self.read_pages(List::Jobs, listing, &wanted, |projection, number, room| {
            let needs_runs = filter.workflow.is_some() || filter.actor.is_some();
            let usage = NamedPage::read(projection, List::Jobs, number, needs_runs)?;
            let matching =
                usage.rows().filter(|(row, names)| filter.takes(row, names) && filter.takes_work(names));
            let matching: HashMap<_, _> = matching.map(|(row, names)| (row.position, (row, names))).collect();
            if matching.is_empty() {
                return Ok(Vec::new());
            }
            let page = projection.list_page(List::Jobs, number)?;
            let is_wanted = |row: &ListRow| {
                matching.contains_key(&row.created_position) && wanted.takes(row) && filter.takes_id(row)
            };
            let mut jobs = Vec::new();
            for row in listing.rows_of(&page, room, is_wanted) {
                let (usage, names) = matching[&row.created_position];
                // A record knows no policy, which may keep the capability elsewhere, and loses it in an erasure.
                let capability = names.capability.map(str::to_owned);
                jobs.push(ListedJob {
                    summary: JobSummary { capability, ..job_summary(projection, row)? },
                    model: names.model.map(str::to_owned),
                    spent: usage.spend.into(),
                    pruned: row.is_pruned,
                });
            }
            Ok(jobs)
        })
    }

    /// A job's capability and model, which outlive its erasure.
    pub(crate) fn work_of(&self, job: &Job) -> Result<(Option<String>, Option<String>)> {
        let position = job.created_position();
        let page = self.read(|projection| {
            projection.usage_page(List::Jobs, projection.page_number(List::Jobs, position))
        })?;
        let names = page.find(position).map(|index| names_in(&page, &page.rows[index])).unwrap_or_default();
        Ok((names.capability.map(str::to_owned), names.model.map(str::to_owned)))
    }

    /// The matching runs whose state `keep` accepts, in the order of their creation.
    pub fn find_runs(
        &self,
        filter: &ListFilter,
        listing: &Listing,
        keep: impl Fn(RunState) -> bool,
    ) -> Result<Vec<ListedRun>> {
        let names = filter.workflow.as_deref().map(NameSet::of).unwrap_or_default();
        let wanted = Selection { names, with_pruned: filter.pruned, ..run_states(keep).into() };
        self.read_pages(List::Runs, listing, &wanted, |projection, number, room| {
            let usage = NamedPage::read(projection, List::Runs, number, false)?;
            let matching = usage.rows().filter(|(row, names)| filter.takes(row, names));
            let matching: HashMap<_, _> = matching.map(|(row, _)| (row.position, row)).collect();
            if matching.is_empty() {
                return Ok(Vec::new());
            }
            let page = projection.list_page(List::Runs, number)?;
            let is_wanted = |row: &ListRow| {
                matching.contains_key(&row.created_position) && wanted.takes(row) && filter.takes_id(row)
            };
            let rows = listing.rows_of(&page, if filter.names_work() { usize::MAX } else { room }, is_wanted);
            let runs: Vec<_> = rows.iter().map(|row| matching[&row.created_position]).collect();
            let spends = spends_of(&runs, filter, projection)?;
            let found = rows.into_iter().filter_map(|row| Some((row, *spends.get(&row.created_position)?)));
            let listed = |(row, spend): (&ListRow, Spend)| {
                Ok(ListedRun {
                    summary: run_summary(projection, row)?,
                    spent: spend.into(),
                    pruned: row.is_pruned,
                })
            };
            found.take(room).map(listed).collect()
        })
    }
}

impl ListFilter {
    /// Whether a row matches in all but its work and its id.
    pub(super) fn takes(&self, row: &UsageRow, names: &Names) -> bool {
        is_any_or(self.workflow.as_deref(), names.workflow)
            && is_any_or(self.actor.as_deref(), names.actor)
            && is_any_or(self.session.as_ref().map(Id::as_str), names.session)
            && self.since.is_none_or(|since| row.created_at >= since)
            && self.until.is_none_or(|until| row.created_at <= until)
    }

    /// Whether a job's capability and model match.
    pub(super) fn takes_work(&self, names: &Names) -> bool {
        let fits = |wanted: &str, own: &str| match wanted.contains('@') {
            true => own.starts_with(wanted),
            // A step that adds keys to a capability makes a version named `NAME+KEY`.
            false => Pin::name_in(own)
                .strip_prefix(wanted)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('+')),
        };
        self.capability.as_deref().is_none_or(|wanted| names.capability.is_some_and(|own| fits(wanted, own)))
            && is_any_or(self.model.as_deref(), names.model)
    }

    pub(super) fn names_work(&self) -> bool {
        self.capability.is_some() || self.model.is_some()
    }

    fn takes_id(&self, row: &ListRow) -> bool {
        self.id.as_deref().is_none_or(|part| row.id.as_str().contains(part))
    }
}

impl NamedPage {
    /// Without `needs_runs`, a run's job has no workflow and no actor.
    pub fn read(projection: &mut Projection, list: List, number: usize, needs_runs: bool) -> Result<Self> {
        let own = projection.usage_page(list, number)?;
        let mut positions: Vec<_> =
            own.rows.iter().filter_map(|row| row.run).filter(|_| needs_runs).collect();
        positions.dedup();
        let mut numbers: Vec<_> =
            positions.iter().map(|run| projection.page_number(List::Runs, *run)).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let runs = numbers.into_iter().map(|number| projection.usage_page(List::Runs, number));
        Ok(Self { runs: runs.collect::<Result<_>>()?, own })
    }

    pub fn rows(&self) -> impl Iterator<Item = (&UsageRow, Names<'_>)> {
        self.own.rows.iter().map(|row| {
            let mut names = names_in(&self.own, row);
            if let Some(run) = row.run.and_then(|position| self.run_at(position)) {
                names.workflow = run.workflow;
                names.actor = run.actor;
            }
            (row, names)
        })
    }

    fn run_at(&self, position: u64) -> Option<Names<'_>> {
        let is_earlier =
            |page: &Arc<UsagePage>| page.rows.last().is_some_and(|last| last.position < position);
        let page = self.runs.get(self.runs.partition_point(is_earlier))?;
        Some(names_in(page, &page.rows[page.find(position)?]))
    }
}

impl From<Spend> for Spent {
    fn from(Spend { tokens, usd, unpriced, estimated }: Spend) -> Self {
        Self { tokens, cost: usd, cost_partial: unpriced, estimated }
    }
}

impl Deref for ListedJob {
    type Target = JobSummary;

    fn deref(&self) -> &JobSummary {
        &self.summary
    }
}

impl Deref for ListedRun {
    type Target = RunSummary;

    fn deref(&self) -> &RunSummary {
        &self.summary
    }
}

/// By position, what each of these runs has spent. A run is left out if the filter names work that it lacks.
fn spends_of(
    runs: &[&UsageRow],
    filter: &ListFilter,
    projection: &mut Projection,
) -> Result<HashMap<u64, Spend>> {
    let mut found: HashMap<_, _> =
        runs.iter().map(|run| (run.position, (run.spend, !filter.names_work()))).collect();
    let spans = runs.iter().filter_map(|run| Some(projection.job_pages_between(run.position, run.last_job?)));
    let mut spans: Vec<_> = spans.collect();
    spans.sort_unstable_by_key(|span| span.start);
    let mut unread = 0;
    for span in spans {
        for number in span.start.max(unread)..span.end {
            let page = projection.usage_page(List::Jobs, number)?;
            for job in &page.rows {
                if let Some((spend, has_work)) = job.run.and_then(|run| found.get_mut(&run)) {
                    spend.add(job.spend);
                    *has_work = *has_work || filter.takes_work(&names_in(&page, job));
                }
            }
        }
        unread = unread.max(span.end);
    }
    let wanted = found.into_iter().filter(|(_, (_, has_work))| *has_work);
    Ok(wanted.map(|(position, (spend, _))| (position, spend)).collect())
}

fn names_in<'a>(page: &'a UsagePage, row: &UsageRow) -> Names<'a> {
    let name = |kind| page.name(row, kind);
    Names {
        workflow: name(Name::Workflow),
        capability: name(Name::Capability),
        model: name(Name::Model),
        actor: name(Name::Actor),
        session: name(Name::Session),
    }
}

fn is_any_or(wanted: Option<&str>, own: Option<&str>) -> bool {
    wanted.is_none() || wanted == own
}
