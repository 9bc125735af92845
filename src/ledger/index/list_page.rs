//! Jobs and runs in the order of their creation, so that a page of a list costs a page.

use serde::{Deserialize, Serialize};

use super::{StreamRecord, StreamState, key_hash};
use crate::contract::{ApprovalState, Id, Lease, Phase, RunState, Waiting};
use crate::value::Time;

/// Which list a list page is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ledger) enum List {
    Jobs,
    Runs,
}

/// A stretch of one list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct ListPage {
    pub rows: Vec<ListRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct ListRow {
    pub created_position: u64,
    pub id: Id,
    pub states: StateSet,
    /// For a job that is [`StateSet::TIMED`]: when its lease, its wait or its approval ends.
    pub due_micros: Option<i64>,
    /// For a run: its workflow. For a call: its caller and its session.
    pub names: NameSet,
    /// Only a list that asks for them has such rows.
    pub is_pruned: bool,
}

/// What lets a search skip a list page without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct PageHeader {
    pub first_position: u64,
    pub rows: u16,
    /// Those of the rows that are not pruned.
    pub states: StateSet,
    pub names: NameSet,
    /// The latest time at which one of the page's runs ended.
    pub last_end_micros: i64,
}

/// A Bloom filter of names. It may seem to hold a name that was never added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct NameSet(u64);

/// A set of jobs' phases with their approvals, or of runs' states, as one bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct StateSet(u64);

impl ListPage {
    pub const ROWS_MAX: u16 = 256;

    /// Adds or updates a row, which stays pruned if it was. It is safe to repeat.
    pub fn put(&mut self, row: ListRow) {
        match self.find(row.created_position) {
            Ok(at) => self.rows[at] = ListRow { is_pruned: self.rows[at].is_pruned, ..row },
            Err(at) => self.rows.insert(at, row),
        }
    }

    pub fn row(&self, created_position: u64) -> Option<&ListRow> {
        self.find(created_position).ok().map(|at| &self.rows[at])
    }

    pub fn mark_pruned(&mut self, created_position: u64) {
        if let Ok(at) = self.find(created_position) {
            self.rows[at].is_pruned = true;
        }
    }

    /// The states for the page's header.
    pub fn states(&self) -> StateSet {
        self.rows.iter().filter(|row| !row.is_pruned).map(|row| row.states).collect()
    }

    fn find(&self, created_position: u64) -> Result<usize, usize> {
        self.rows.binary_search_by_key(&created_position, |row| row.created_position)
    }
}

impl ListRow {
    pub fn of(record: &StreamRecord) -> (List, Self) {
        let mut due = None;
        let (list, id, states) = match &record.state {
            StreamState::Job(job) => {
                let mut states = StateSet::job(job.status.phase, job.status.approval.state);
                if let Some(waiting) = Waiting::of_open(job).filter(|waiting| !waiting.expired) {
                    due = waiting.due;
                    if waiting.question.is_some() {
                        states.0 |= StateSet::QUESTION.0;
                    }
                } else if job.status.phase == Phase::Started
                    && let Some(lease) = Lease::of(job)
                {
                    due = Some(lease.until.min(lease.deadline));
                    states.0 |= StateSet::LEASED.0;
                }
                // Only a job that has not started has this one.
                due = due.or(job.status.approval.due);
                if due.is_some() {
                    states.0 |= StateSet::TIMED.0;
                }
                (List::Jobs, job.id(), states)
            }
            StreamState::Run(run) => {
                let mut states = StateSet::run(run.summary.state);
                if run.is_awake() {
                    states.0 |= StateSet::AWAKE.0;
                }
                (List::Runs, &run.summary.run_id, states)
            }
        };
        let names = match &record.state {
            StreamState::Job(job) => {
                NameSet::of_call(job.status.caller.as_deref(), job.status.session.as_ref())
            }
            StreamState::Run(run) => NameSet::of(&run.summary.workflow),
        };
        let created_position = record.history.first_position;
        let due_micros = due.map(Time::micros);
        (list, Self { created_position, id: id.clone(), states, due_micros, names, is_pruned: false })
    }
}

impl StateSet {
    /// A started job that a worker has a lease on.
    pub const LEASED: Self = Self(1 << (Phase::ALL.len() * ApprovalState::ALL.len()));
    /// A job whose lease, wait or approval ends at a time, unless something else ends it first.
    pub const TIMED: Self = Self(Self::LEASED.0 << 1);
    /// A question that waits for its answer.
    pub const QUESTION: Self = Self(Self::LEASED.0 << 2);
    /// A run that a driver has, or may have, something to do for.
    pub const AWAKE: Self = Self(1 << RunState::ALL.len());

    pub fn job(phase: Phase, approval: ApprovalState) -> Self {
        Self(1 << (phase as usize * ApprovalState::ALL.len() + approval as usize))
    }

    pub fn run(state: RunState) -> Self {
        Self(1 << state as usize)
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl NameSet {
    /// The set of this one name. A run whose start is erased has none until its erasure gives it.
    pub fn of(name: &str) -> Self {
        if name.is_empty() {
            return Self::default();
        }
        let hash = key_hash(name).to_le_bytes();
        Self(hash[..4].iter().fold(0, |bits, byte| bits | 1 << (byte % 64)))
    }

    /// The set of whichever of these is given.
    pub fn of_call(caller: Option<&str>, session: Option<&Id>) -> Self {
        let names = caller.into_iter().chain(session.map(Id::as_str));
        Self(names.fold(0, |bits, name| bits | Self::of(name).0))
    }

    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn may_hold(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl FromIterator<StateSet> for StateSet {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        Self(sets.into_iter().fold(0, |all, set| all | set.0))
    }
}
