//! Lists of jobs and runs, a page at a time, and of those that need a worker or a driver.

use std::{ops::ControlFlow, sync::Arc};

use super::index::{Key, List, ListPage, ListRow, NameSet, PageHeader, StateSet, StreamRecord};
use super::projection::Projection;
use super::{JobSummary, Ledger, ListFilter, RunSummary};
use crate::Result;
use crate::contract::{ApprovalState, Id, Lease, Phase, RunState};
use crate::value::Time;

/// How many rows of a list are read at a time, when few of them may be kept.
const SEARCH_BATCH_MAX: usize = 256;

/// Which part of a list to return. The bounds are on a summary's `created_position`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Listing {
    pub after: Option<u64>,
    pub before: Option<u64>,
    /// Without a limit, every match is returned.
    pub limit: Option<usize>,
    pub newest_first: bool,
}

/// Which runs of one workflow to look at.
pub(crate) struct RunSearch<'a> {
    pub workflow: &'a str,
    pub states: fn(RunState) -> bool,
    pub id_prefix: &'a str,
    /// Lets the search pass over runs that had ended before this time, or are open. It may still find some.
    pub ended_since: Option<Time>,
}

/// Which calls by agents that run elsewhere to list.
pub(crate) struct CallSearch<'a> {
    pub caller: Option<&'a str>,
    pub session: Option<&'a Id>,
    pub with_pruned: bool,
}

/// The rows of a list that are wanted, as far as rows and page headers can tell.
#[derive(Clone, Copy, Default)]
pub(super) struct Selection<'a> {
    pub states: StateSet,
    pub names: NameSet,
    pub id_prefix: &'a str,
    pub ended_since: Option<Time>,
    pub with_pruned: bool,
}

/// Part of one queue of jobs for outside workers.
#[derive(Clone, Debug, PartialEq)]
pub struct Offers {
    /// Oldest first, each with the position at which it was queued.
    pub jobs: Vec<(u64, Id)>,
    /// The position in the log that the answer is as of.
    pub position: u64,
}

/// A started job that ends at a time, unless something else ends it first.
#[derive(Clone, Debug, PartialEq)]
pub struct TimedJob {
    pub job_id: Id,
    pub due: Time,
    /// Whether the time is that of a worker's [`Lease`], rather than of a question or a wait.
    pub is_leased: bool,
}

/// A run that a driver has, or may have, something to do for.
#[derive(Clone, Debug, PartialEq)]
pub struct AwakeRun {
    pub run_id: Id,
    /// Running or waiting.
    pub state: RunState,
    /// The position of the last event of the run or of its jobs.
    pub position: u64,
}

impl Listing {
    /// Up to `room` of a page's rows that lie within the bounds and that `keep` accepts, in the listing's order.
    pub(super) fn rows_of<'a>(
        &self,
        page: &'a ListPage,
        room: usize,
        keep: impl Fn(&ListRow) -> bool,
    ) -> Vec<&'a ListRow> {
        let is_within =
            |position: u64| self.after < Some(position) && self.before.is_none_or(|end| position < end);
        let mut rows: Vec<_> =
            page.rows.iter().filter(|row| is_within(row.created_position) && keep(row)).collect();
        if self.newest_first {
            rows.reverse();
        }
        rows.truncate(room);
        rows
    }

    /// The rows of a list that `keep` accepts, up to the limit. `read` gives a stretch of the list.
    pub(crate) fn kept<T>(
        mut self,
        read: impl Fn(&Self) -> Result<Vec<T>>,
        position: fn(&T) -> u64,
        mut keep: impl FnMut(&T) -> Result<bool>,
    ) -> Result<Vec<T>> {
        let wanted = self.limit.unwrap_or(usize::MAX);
        let mut kept = Vec::new();
        loop {
            let rows = read(&self)?;
            let is_last_stretch = Some(rows.len()) != self.limit;
            let reached = rows.last().map(position);
            for row in rows {
                if kept.len() < wanted && keep(&row)? {
                    kept.push(row);
                }
            }
            if is_last_stretch || kept.len() == wanted {
                return Ok(kept);
            }
            self.limit = Some(SEARCH_BATCH_MAX);
            if self.newest_first {
                self.before = reached;
            } else {
                self.after = reached;
            }
        }
    }
}

impl Selection<'_> {
    fn may_be_in(&self, header: &PageHeader) -> bool {
        (self.with_pruned || header.states.meets(self.states))
            && header.names.may_hold(self.names)
            && self.ended_since.is_none_or(|since| since.micros() <= header.last_end_micros)
    }

    pub fn takes(&self, row: &ListRow) -> bool {
        row.states.meets(self.states)
            && (self.with_pruned || !row.is_pruned)
            && row.names.may_hold(self.names)
            && row.id.as_str().starts_with(self.id_prefix)
    }
}

impl From<StateSet> for Selection<'_> {
    fn from(states: StateSet) -> Self {
        Self { states, ..Self::default() }
    }
}

impl AwakeRun {
    fn of(record: Option<Arc<StreamRecord>>) -> Option<Self> {
        let record = record.filter(|record| record.is_awake_run())?;
        let run = record.run()?;
        Some(Self { run_id: run.run_id.clone(), state: run.state, position: record.history.last_position })
    }
}

impl Ledger {
    /// Up to `limit` of the jobs on offer in `queue` that were queued beyond the position `after`.
    ///
    /// A queued job is on offer in the queue at its `/dispatch/queue`. Outside a run, its capability's
    /// `worker` will do. A job that a change moves to another queue keeps its position.
    pub fn offers(&self, queue: &str, after: u64, limit: usize) -> Result<Offers> {
        self.read(|projection| offers(projection, queue, after, limit))
    }

    /// The jobs whose lease or wait has a due time, in the order of their creation. It reads none of them.
    pub fn timed_jobs(&self) -> Result<Vec<TimedJob>> {
        self.list(List::Jobs, &Listing::default(), StateSet::TIMED, |_, row| {
            Ok(TimedJob {
                job_id: row.id.clone(),
                due: Time::from_micros(row.due_micros.unwrap_or_default()),
                is_leased: row.states.meets(StateSet::LEASED),
            })
        })
    }

    /// The questions that wait for an answer, in the order of their creation.
    pub fn open_questions(&self, listing: &Listing) -> Result<Vec<JobSummary>> {
        self.list(List::Jobs, listing, StateSet::QUESTION, job_summary)
    }

    /// The runs that are running, and those that wait although one of their jobs has an event that their
    /// driver has not read. They are in the order of their creation.
    pub fn awake_runs(&self) -> Result<Vec<AwakeRun>> {
        // Unlike a summary, a whole record stays in memory, so asking again needs no index.
        let find = |projection: &mut Projection, row: &ListRow| awake_run(projection, &row.id);
        let found = self.list(List::Runs, &Listing::default(), StateSet::AWAKE, find)?;
        Ok(found.into_iter().flatten().collect())
    }

    /// One run, if it is among the [`Ledger::awake_runs`].
    pub fn awake_run(&self, run_id: &Id) -> Result<Option<AwakeRun>> {
        self.read(|projection| awake_run(projection, run_id))
    }

    /// [`Ledger::awake_run`] for a Tokio task.
    pub async fn awake_run_async(&self, run_id: &Id) -> Result<Option<AwakeRun>> {
        self.read_async(run_id, awake_run).await
    }

    /// [`Ledger::offers`] for a Tokio task.
    pub async fn offers_async(&self, queue: &str, after: u64, limit: usize) -> Result<Offers> {
        self.read_async(queue, move |projection, queue| offers(projection, queue, after, limit)).await
    }

    /// The jobs whose phase and approval `keep` accepts, in the order of their creation.
    pub fn jobs(
        &self,
        listing: &Listing,
        keep: impl Fn(Phase, ApprovalState) -> bool,
    ) -> Result<Vec<JobSummary>> {
        let jobs = self.find_jobs(&ListFilter::default(), listing, keep)?;
        Ok(jobs.into_iter().map(|job| job.summary).collect())
    }

    /// The matching calls whose phase and approval `keep` accepts, in the order of their creation.
    pub(crate) fn calls(
        &self,
        search: &CallSearch,
        listing: &Listing,
        keep: impl Fn(Phase, ApprovalState) -> bool,
    ) -> Result<Vec<JobSummary>> {
        let names = NameSet::of_call(search.caller, search.session);
        let wanted = Selection { names, with_pruned: search.with_pruned, ..job_states(keep).into() };
        // The filter of names lets a few other jobs through.
        let matches = |job: &JobSummary| {
            job.caller.as_deref().is_some_and(|caller| search.caller.is_none_or(|wanted| wanted == caller))
                && search.session.is_none_or(|session| job.session.as_ref() == Some(session))
        };
        let read = |part: &Listing| self.list(List::Jobs, part, wanted, job_summary);
        listing.kept(read, |job| job.created_position, |job| Ok(matches(job)))
    }

    /// The runs whose state `keep` accepts, in the order of their creation.
    pub fn runs(&self, listing: &Listing, keep: impl Fn(RunState) -> bool) -> Result<Vec<RunSummary>> {
        self.list(List::Runs, listing, run_states(keep), run_summary)
    }

    /// Visits one workflow's runs, the newest first, without reading those of other workflows.
    pub(crate) fn search_runs(
        &self,
        search: &RunSearch,
        mut visit: impl FnMut(RunSummary) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let wanted = Selection {
            states: run_states(search.states),
            names: NameSet::of(search.workflow),
            id_prefix: search.id_prefix,
            ended_since: search.ended_since,
            with_pruned: false,
        };
        let mut before = None;
        // Most searches end at the first run.
        let mut limit = 1;
        loop {
            let listing = Listing { after: None, before, limit: Some(limit), newest_first: true };
            let runs = self.list(List::Runs, &listing, wanted, run_summary)?;
            let is_last_batch = runs.len() < limit;
            for run in runs {
                before = Some(run.created_position);
                if run.workflow == search.workflow && visit(run)?.is_break() {
                    return Ok(());
                }
            }
            if is_last_batch {
                return Ok(());
            }
            limit = SEARCH_BATCH_MAX.min(4 * limit);
        }
    }

    fn list<'a, T>(
        &self,
        list: List,
        listing: &Listing,
        wanted: impl Into<Selection<'a>>,
        summarise: fn(&mut Projection, &ListRow) -> Result<T>,
    ) -> Result<Vec<T>> {
        let wanted: Selection = wanted.into();
        self.read_pages(list, listing, &wanted, |projection, number, room| {
            let page = projection.list_page(list, number)?;
            let rows = listing.rows_of(&page, room, |row| wanted.takes(row));
            rows.into_iter().map(|row| summarise(projection, row)).collect()
        })
    }

    /// Collects what `read` makes of each page that may have wanted rows, given its number and how many more fit.
    /// It takes a view for each, so that a long list keeps no old one in memory.
    pub(super) fn read_pages<T>(
        &self,
        list: List,
        listing: &Listing,
        wanted: &Selection,
        read: impl Fn(&mut Projection, usize, usize) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let after = listing.after.unwrap_or(0);
        let before = listing.before.unwrap_or(u64::MAX);
        let mut numbers = self.read(|projection| {
            let headers = projection.root.headers(list);
            let first = projection.page_number(list, after);
            let is_wanted = |number: &usize| {
                headers[*number].first_position < before && wanted.may_be_in(&headers[*number])
            };
            Ok((first..headers.len()).filter(is_wanted).collect::<Vec<_>>())
        })?;
        if listing.newest_first {
            numbers.reverse();
        }
        let limit = listing.limit.unwrap_or(usize::MAX);
        let mut found = Vec::new();
        for number in numbers {
            let room = limit - found.len();
            if room == 0 {
                break;
            }
            found.extend(self.read(|projection| read(projection, number, room))?);
        }
        Ok(found)
    }
}

fn offers(projection: &mut Projection, queue: &str, after: u64, limit: usize) -> Result<Offers> {
    let jobs = projection.offers(&Lease::queue_key(queue), after, limit)?;
    Ok(Offers { jobs, position: projection.head().position })
}

fn awake_run(projection: &mut Projection, run_id: &Id) -> Result<Option<AwakeRun>> {
    Ok(AwakeRun::of(projection.record(&Key::Run(run_id.clone()))?))
}

pub(super) fn job_states(keep: impl Fn(Phase, ApprovalState) -> bool) -> StateSet {
    let all =
        Phase::ALL.iter().flat_map(|phase| ApprovalState::ALL.iter().map(|approval| (*phase, *approval)));
    let wanted = all.filter(|(phase, approval)| keep(*phase, *approval));
    wanted.map(|(phase, approval)| StateSet::job(phase, approval)).collect()
}

pub(super) fn run_states(keep: impl Fn(RunState) -> bool) -> StateSet {
    RunState::ALL.iter().copied().filter(|state| keep(*state)).map(StateSet::run).collect()
}

pub(super) fn run_summary(projection: &mut Projection, row: &ListRow) -> Result<RunSummary> {
    projection.summary(List::Runs, row, |record| record.run().cloned())
}

pub(super) fn job_summary(projection: &mut Projection, row: &ListRow) -> Result<JobSummary> {
    projection.summary(List::Jobs, row, StreamRecord::job_summary)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI64, Ordering};

    use serde_json::json;

    use super::*;
    use crate::contract::{Actor, EventType};
    use crate::ledger::{Commit, Options, RunWrite};

    fn write(number: usize, workflow: &str, state: RunState) -> RunWrite {
        let is_start = state == RunState::Running;
        RunWrite {
            run_id: Id::new(&format!("r{number}")).unwrap(),
            expected_revision: Some(if is_start { 0 } else { 1 }),
            kind: if is_start { EventType::RunStarted } else { EventType::RunDecided },
            state: Some(state),
            layer: "dispatcher".into(),
            reason: "a test".into(),
            content: json!({"workflow": {"name": workflow}}),
            key: None,
        }
    }

    #[test]
    fn a_search_reads_only_the_pages_that_may_have_its_runs() {
        static MICROS: AtomicI64 = AtomicI64::new(0);
        let clock = Arc::new(|| Time::from_micros(MICROS.load(Ordering::Relaxed)));
        let folder = tempfile::tempdir().unwrap();
        let actor = Actor::local("aiko").unwrap();
        let ledger =
            Ledger::init_with(folder.path(), &actor, Options { clock, ..Options::default() }).unwrap();
        // Of four pages, the first and the third have the rare runs. The first of those ends last.
        let mut commit = Commit::new(&actor);
        for number in 0..1000 {
            let workflow = if [3, 600, 601].contains(&number) { "rare" } else { "common" };
            commit.push(write(number, workflow, RunState::Running));
            if number != 3 {
                commit.push(write(number, workflow, RunState::Succeeded));
            }
        }
        ledger.commit(commit).unwrap();
        MICROS.store(2_000_000, Ordering::Relaxed);
        ledger.commit(Commit::new(&actor).with(write(3, "rare", RunState::Succeeded))).unwrap();

        let search = |workflow, ended_since| {
            let mut found = Vec::new();
            let search = RunSearch { workflow, states: RunState::is_closed, id_prefix: "", ended_since };
            let keep = |run: RunSummary| {
                found.push(run.run_id.to_string());
                Ok(ControlFlow::Continue(()))
            };
            ledger.search_runs(&search, keep).unwrap();
            found
        };
        assert_eq!(search("rare", None), ["r601", "r600", "r3"]);
        assert_eq!(search("rare", Some(Time::from_micros(1_000_000))), ["r3"]);
        assert_eq!(search("common", None).len(), 997);

        let headers = ledger.read(|projection| Ok(projection.root.headers(List::Runs).to_vec())).unwrap();
        let pages_read = |workflow| {
            let wanted = Selection { names: NameSet::of(workflow), ..run_states(|_| true).into() };
            headers.iter().filter(|header| wanted.may_be_in(header)).count()
        };
        assert_eq!(["common", "rare", "new"].map(pages_read), [4, 2, 0]);
    }
}
