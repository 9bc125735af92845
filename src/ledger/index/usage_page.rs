//! What each job or run was, how it ended and what it spent, in some twenty bytes.
//!
//! Each list page has a usage page with the same number and a row for the same jobs or runs. A report or a
//! filter reads these pages, and no record. An erasure takes nothing from them.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::ListPage;
use crate::contract::Spend;
use crate::value::Time;

/// Longer text is no name, and is not kept.
const NAME_BYTES_MAX: usize = 1024;
/// A page drops the names that no row has any more once it holds this many.
const NAMES_MAX: usize = 2 * NAME_KINDS * ListPage::ROWS_MAX as usize;
const NAME_KINDS: usize = 5;

#[derive(Clone, Debug, Default)]
pub(in crate::ledger) struct UsagePage {
    /// In the order of their positions.
    pub rows: Vec<UsageRow>,
    /// Most commits copy the page, and few add a name.
    names: Arc<Vec<Arc<str>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::ledger) struct UsageRow {
    /// The position of the job's or run's first event.
    pub position: u64,
    pub created_at: Time,
    /// For a run's job: the `position` of that run.
    pub run: Option<u64>,
    /// For a run: the `position` of its latest job.
    pub last_job: Option<u64>,
    pub ending: Option<Ending>,
    /// Once it has ended: how long a job was at work, or a run was open.
    pub millis: u64,
    /// For a run, this is only what it recorded beyond its jobs' contracts.
    pub spend: Spend,
    /// For a run: the position of the last event that `spend` counts, so that none counts twice.
    pub spend_position: u64,
    /// The job is a question or a wait, so its time is no work.
    pub only_waits: bool,
    /// For each kind of [`Name`], its number among the page's names, from 1. It is 0 if the row has none.
    names: [u16; NAME_KINDS],
}

/// The kinds of name that a row may have. A run's job leaves its workflow and its actor to the run's row.
#[derive(Clone, Copy, Debug)]
pub(in crate::ledger) enum Name {
    Workflow,
    Capability,
    Model,
    Actor,
    Session,
}

/// How a job or a run ended for good.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) enum Ending {
    Succeeded,
    Degraded,
    Failed,
    Cancelled,
}

/// A page as the index has it. Pages with the same rows have the same form, whatever their past.
#[derive(PartialEq, Serialize, Deserialize)]
struct StoredPage {
    names: Vec<Arc<str>>,
    rows: Vec<StoredRow>,
}

/// Positions and times are differences, which take fewer bytes.
#[derive(PartialEq, Serialize, Deserialize)]
struct StoredRow {
    positions_after_previous: u64,
    micros_after_previous: i64,
    /// The distance to a job's run or to a run's last job, which `flags` tell apart.
    link: u64,
    ending: Option<Ending>,
    millis: u64,
    tokens: u64,
    usd: Option<f64>,
    spend_position: u64,
    flags: u8,
    names: [u16; NAME_KINDS],
}

const HAS_RUN: u8 = 1;
const HAS_JOBS: u8 = 2;
const UNPRICED: u8 = 4;
const ESTIMATED: u8 = 8;
const ONLY_WAITS: u8 = 16;

impl UsagePage {
    /// The index of the row with this position.
    pub fn find(&self, position: u64) -> Option<usize> {
        self.rows.binary_search_by_key(&position, |row| row.position).ok()
    }

    /// Adds a row, unless the page has it already.
    pub fn add(&mut self, position: u64, created_at: Time) {
        if let Err(index) = self.rows.binary_search_by_key(&position, |row| row.position) {
            self.rows.insert(index, UsageRow { position, created_at, ..UsageRow::default() });
        }
    }

    pub fn name(&self, row: &UsageRow, kind: Name) -> Option<&str> {
        self.numbered(row.names[kind as usize])
    }

    pub fn set_name(&mut self, index: usize, kind: Name, name: Option<&str>) {
        let name = name.filter(|name| (1..=NAME_BYTES_MAX).contains(&name.len()));
        if self.name(&self.rows[index], kind) == name {
            return;
        }
        if self.names.len() >= NAMES_MAX {
            *self = self.stored().into();
        }
        self.rows[index].names[kind as usize] = name.map_or(0, |name| self.number_of(name));
    }

    /// A rough measure of the memory that a full page with these names takes.
    pub fn memory_bytes(&self) -> u64 {
        (size_of::<UsageRow>() * usize::from(ListPage::ROWS_MAX) + 100 * self.names.len()) as u64
    }

    fn numbered(&self, number: u16) -> Option<&str> {
        self.names.get(usize::from(number).checked_sub(1)?).map(|name| &**name)
    }

    /// The number of a name, which is added if it is new.
    fn number_of(&mut self, name: &str) -> u16 {
        let index = self.names.iter().rposition(|known| **known == *name).unwrap_or_else(|| {
            Arc::make_mut(&mut self.names).push(name.into());
            self.names.len() - 1
        });
        index as u16 + 1
    }

    /// It numbers the names in the order of their first use, and leaves out those that have none.
    fn stored(&self) -> StoredPage {
        let mut names = Vec::new();
        let mut new_numbers = vec![0; self.names.len() + 1];
        let mut renumber = |old: u16| {
            let Some(name) = self.numbered(old) else { return 0 };
            let new = &mut new_numbers[usize::from(old)];
            if *new == 0 {
                names.push(name.into());
                *new = names.len() as u16;
            }
            *new
        };
        let mut previous = UsageRow::default();
        let mut rows = Vec::with_capacity(self.rows.len());
        for row in &self.rows {
            rows.push(StoredRow::of(&UsageRow { names: row.names.map(&mut renumber), ..*row }, &previous));
            previous = *row;
        }
        StoredPage { names, rows }
    }
}

impl From<StoredPage> for UsagePage {
    fn from(stored: StoredPage) -> Self {
        let mut previous = UsageRow::default();
        let mut rows = Vec::with_capacity(stored.rows.len());
        for row in &stored.rows {
            previous = row.after(&previous);
            rows.push(previous);
        }
        Self { rows, names: Arc::new(stored.names) }
    }
}

// The arithmetic wraps, so that a damaged index gives wrong rows for `verify` to find, and no panic.
impl StoredRow {
    fn of(row: &UsageRow, previous: &UsageRow) -> Self {
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        Self {
            positions_after_previous: row.position.wrapping_sub(previous.position),
            micros_after_previous: row.created_at.micros().wrapping_sub(previous.created_at.micros()),
            link: row.run.or(row.last_job).map_or(0, |linked| linked.abs_diff(row.position)),
            ending: row.ending,
            millis: row.millis,
            tokens: row.spend.tokens,
            usd: row.spend.usd,
            spend_position: row.spend_position,
            flags: flag(row.run.is_some(), HAS_RUN)
                | flag(row.last_job.is_some(), HAS_JOBS)
                | flag(row.spend.unpriced, UNPRICED)
                | flag(row.spend.estimated, ESTIMATED)
                | flag(row.only_waits, ONLY_WAITS),
            names: row.names,
        }
    }

    fn after(&self, previous: &UsageRow) -> UsageRow {
        let has = |bit: u8| self.flags & bit != 0;
        let position = previous.position.wrapping_add(self.positions_after_previous);
        UsageRow {
            position,
            created_at: Time::from_micros(
                previous.created_at.micros().wrapping_add(self.micros_after_previous),
            ),
            run: has(HAS_RUN).then(|| position.wrapping_sub(self.link)),
            last_job: has(HAS_JOBS).then(|| position.wrapping_add(self.link)),
            ending: self.ending,
            millis: self.millis,
            spend: Spend {
                tokens: self.tokens,
                usd: self.usd,
                unpriced: has(UNPRICED),
                estimated: has(ESTIMATED),
            },
            spend_position: self.spend_position,
            only_waits: has(ONLY_WAITS),
            names: self.names,
        }
    }
}

impl PartialEq for UsagePage {
    fn eq(&self, other: &Self) -> bool {
        self.stored() == other.stored()
    }
}

impl Serialize for UsagePage {
    fn serialize<S: Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        self.stored().serialize(target)
    }
}

impl<'de> Deserialize<'de> for UsagePage {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        StoredPage::deserialize(source).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A full page of one run's model jobs, a millisecond apart.
    fn model_jobs() -> UsagePage {
        let mut page = UsagePage::default();
        for index in 0..usize::from(ListPage::ROWS_MAX) {
            page.add(1_000_000 + 7 * index as u64, Time::from_micros((1 << 50) + 1000 * index as i64));
            page.set_name(index, Name::Capability, Some(&format!("draft@sha256:{}", "0".repeat(64))));
            page.set_name(index, Name::Model, Some("small"));
            let row = &mut page.rows[index];
            row.run = Some(900_000);
            row.ending = Some(Ending::Succeeded);
            row.millis = 4000;
            row.spend = Spend { tokens: 9000, usd: Some(0.0123), unpriced: false, estimated: index == 3 };
        }
        page
    }

    #[test]
    fn a_stored_page_is_small_and_gives_the_same_rows() {
        let page = model_jobs();
        let bytes = postcard::to_stdvec(&page).unwrap();
        assert!(bytes.len() < 30 * page.rows.len(), "{} bytes", bytes.len());
        let read: UsagePage = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(read.rows, page.rows);
        assert_eq!(read.name(&read.rows[9], Name::Model), Some("small"));
        assert_eq!(read.name(&read.rows[9], Name::Session), None);
    }

    #[test]
    fn former_names_leave_no_trace_and_take_bounded_room() {
        let mut page = model_jobs();
        for number in 0..2 * NAMES_MAX {
            page.set_name(0, Name::Model, Some(&format!("model-{number}")));
            assert!(page.names.len() <= NAMES_MAX);
        }
        page.set_name(0, Name::Model, Some("small"));
        page.set_name(0, Name::Session, Some(&"x".repeat(NAME_BYTES_MAX + 1)));
        assert_eq!(postcard::to_stdvec(&page).unwrap(), postcard::to_stdvec(&model_jobs()).unwrap());
    }
}
