//! What the index holds, under which keys, and as which bytes.
//!
//! A key is a job, a run, a chunk, a block or a page, and never a job's event.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Block, Chunk, JobSummary, List, ListPage, PageHeader, StreamRecord, StreamState, record::History,
    record::RunRecord, unreadable,
};
use super::{Entry, OfferDirectory, OfferPage, ReferencePage, UsagePage, entries};
use crate::Result;
use crate::contract::{Id, Job, Pin, Stream, Token};
use crate::ledger::log::{Mark, Place, large, read_lines};
use crate::ledger::merkle::Frontier;
use crate::ledger::store::Store;
use crate::value::{self, Digest};

/// An index with any other layout is rebuilt. Raise this when a stored type changes.
const LAYOUT: u32 = 11;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::ledger) enum Key {
    Job(Id),
    Run(Id),
    Chunk(Stream, u64),
    Block(u64),
    ListPage(List, usize),
    Usage(List, usize),
    References(u64),
    /// The page of offers for the block with this number.
    Offers(u64),
    Artifact(Digest),
    Capability(Digest),
    /// The digest of a stream and an idempotency key, for the rare keyed writes outside jobs.
    Request(Digest),
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::ledger) enum Item {
    Record(Arc<StreamRecord>),
    Chunk(Arc<Chunk>),
    Block(Arc<Block>),
    ListPage(Arc<ListPage>),
    Usage(Arc<UsagePage>),
    References(Arc<ReferencePage>),
    Offers(Arc<OfferPage>),
    Place(Place),
}

/// An item as the index gives it back.
pub(in crate::ledger) enum Stored {
    Whole(Item),
    /// Most jobs have few events. Folding those again costs little, and their state would double the index.
    ShortJob(Id, History),
}

/// How far the projections reach, and the little that every process needs from them. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct Root {
    pub head: Mark,
    /// The position of the last event that ended a commit. A rebuild may save the index within a commit.
    pub committed: u64,
    pub catalog: Arc<Catalog>,
    /// The store's generation when the log was read. Under any other, the projections may hold erased values.
    pub generation: u64,
    pub offers: Arc<OfferDirectory>,
    /// The Merkle tree over the events' hashes.
    pub frontier: Arc<Frontier>,
    /// The erased small artifacts that no erasure lists, as in a log that was cut short before that erasure.
    pub unexplained_blanks: Arc<BTreeSet<u64>>,
    /// The jobs and runs whose pruning was interrupted.
    pub half_pruned: Arc<BTreeSet<Id>>,
    headers: [Arc<Vec<PageHeader>>; 2],
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct Catalog {
    pub ledger_id: String,
    /// Every policy that was set, oldest first.
    pub policies: Vec<Place>,
    /// The latest version of each listed capability.
    pub capabilities: BTreeMap<String, Pin>,
    /// The digest of the latest version of each declared workflow, and its event.
    pub workflows: BTreeMap<String, (Digest, Place)>,
    /// The tokens that have not been revoked, by id.
    pub tokens: BTreeMap<String, Token>,
    /// For each receiver of notifications, the position up to which it has been told of the log.
    pub cursors: BTreeMap<String, u64>,
}

/// A job as JSON, less the large values that the log has already stored as artifacts.
#[derive(Serialize, Deserialize)]
struct JobText {
    large: BTreeMap<String, Digest>,
    json: String,
}

/// A chunk as it is stored.
#[derive(Serialize, Deserialize)]
struct ChunkText {
    #[serde(with = "entries")]
    entries: Vec<Entry>,
    checkpoint: Option<JobText>,
}

impl Key {
    /// No key sorts before this, and the root's does.
    pub(super) const FIRST: &[u8] = b"a";

    pub fn listed(list: List, id: &Id) -> Self {
        match list {
            List::Jobs => Self::Job(id.clone()),
            List::Runs => Self::Run(id.clone()),
        }
    }

    /// The key of a job's or run's record.
    pub fn record(stream: &Stream) -> Option<Self> {
        match stream {
            Stream::Job(id) => Some(Self::Job(id.clone())),
            Stream::Run(id) => Some(Self::Run(id.clone())),
            Stream::Ledger => None,
        }
    }

    pub fn request(stream: &Stream, key: &str) -> Self {
        Self::Request(Digest::of_json(&(stream, key)))
    }

    /// When an encoded key is written in an update. A record counts its chunks, an id leads to its record, and a
    /// list page names ids.
    pub(super) fn stage(encoded: &[u8]) -> u8 {
        match encoded.first() {
            Some(b'l' | b'u') => 3,
            Some(b'j' | b'r') => 2,
            Some(b's') => 1,
            _ => 0,
        }
    }

    /// Where the record is stored whose first event is at `position`.
    pub(super) fn of_record_at(position: u64) -> Vec<u8> {
        [&b"s"[..], &position.to_be_bytes()].concat()
    }

    /// Whether an encoded key is an item's own. A record has that, and the key that it leads to.
    pub(super) fn is_of_item(encoded: &[u8]) -> bool {
        !encoded.starts_with(b"s")
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Job(id) => [b"j", id.as_str().as_bytes()].concat(),
            Self::Run(id) => [b"r", id.as_str().as_bytes()].concat(),
            Self::Chunk(stream, number) => [format!("h{stream}/").as_bytes(), &number.to_be_bytes()].concat(),
            Self::Block(number) => [&b"b"[..], &number.to_be_bytes()].concat(),
            Self::ListPage(list, number) => [&[b'l', *list as u8][..], &number.to_be_bytes()].concat(),
            Self::Usage(list, number) => [&[b'u', *list as u8][..], &number.to_be_bytes()].concat(),
            Self::References(number) => [&b"m"[..], &number.to_be_bytes()].concat(),
            Self::Offers(number) => [&b"o"[..], &number.to_be_bytes()].concat(),
            Self::Artifact(sha256) => [&b"a"[..], &sha256.0].concat(),
            Self::Capability(sha256) => [&b"c"[..], &sha256.0].concat(),
            Self::Request(sha256) => [&b"k"[..], &sha256.0].concat(),
        }
    }
}

impl Item {
    /// The position of the last event that the item is known to reflect.
    pub fn position(&self) -> u64 {
        match self {
            Self::Record(record) => record.history.last_position,
            Self::Chunk(chunk) => chunk.entries.last().map_or(0, |entry| entry.place.position),
            Self::Block(block) => block.start.position,
            Self::ListPage(page) => page.rows.last().map_or(0, |row| row.created_position),
            Self::Usage(page) => page.rows.last().map_or(0, |row| row.position),
            Self::References(page) => page.last_position(),
            Self::Offers(page) => page.last_position(),
            Self::Place(place) => place.position,
        }
    }

    /// A rough measure of the memory that the item takes. Parsed JSON is several times its text.
    pub fn memory_bytes(&self) -> u64 {
        match self {
            Self::Record(record) => 4096 + 4 * record.history.checkpoint_bytes + record.history.open_bytes,
            Self::Chunk(chunk) => 4096 + 400 * chunk.entries.len() as u64,
            Self::Block(_) => 512,
            Self::ListPage(_) => 104 * u64::from(ListPage::ROWS_MAX),
            Self::Usage(page) => page.memory_bytes(),
            Self::References(page) => page.memory_bytes(),
            Self::Offers(page) => 128 + 80 * page.count() as u64,
            Self::Place(_) => 128,
        }
    }

    pub(super) fn encode(&self, store: &dyn Store) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Record(record) => match &record.state {
                StreamState::Job(job) => {
                    let summary = record.job_summary().expect("the subject is a job");
                    let state = (!record.history.is_short()).then(|| to_text(job, store)).transpose()?;
                    encode(&(summary, &record.history, state))
                }
                StreamState::Run(run) => {
                    encode(&(&run.summary, &record.history, run.read_state, run.is_erased))
                }
            },
            Self::Chunk(chunk) => encode(&ChunkText {
                entries: chunk.entries.clone(),
                checkpoint: chunk.checkpoint.as_ref().map(|job| to_text(job, store)).transpose()?,
            }),
            Self::Block(block) => encode(block),
            Self::ListPage(page) => encode(page),
            Self::Usage(page) => encode(page),
            Self::References(page) => encode(page),
            Self::Offers(page) => encode(page),
            Self::Place(place) => encode(place),
        })
    }
}

impl Stored {
    /// An error here is the log's, not the index's.
    pub fn into_item(self, store: &dyn Store) -> Result<Item> {
        let (job_id, history) = match self {
            Self::Whole(item) => return Ok(item),
            Self::ShortJob(job_id, history) => (job_id, history),
        };
        let places = history.open.iter().map(|entry| entry.place).collect::<Vec<_>>();
        let mut job = None;
        for event in read_lines(store, &places) {
            let event = event?;
            job.get_or_insert_with(|| Job::blank(&job_id, &event)).evolve(&event);
        }
        let state = StreamState::Job(job.ok_or_else(|| unreadable("a job has no events"))?);
        Ok(Item::Record(Arc::new(StreamRecord { state, history })))
    }

    pub(super) fn decode(key: &Key, bytes: &[u8], store: &dyn Store) -> Result<Self> {
        Ok(Self::Whole(match key {
            Key::Job(job_id) => {
                let (_, history, job): (JobSummary, History, Option<JobText>) = decode(bytes)?;
                let Some(job) = job else { return Ok(Self::ShortJob(job_id.clone(), history)) };
                Item::Record(Arc::new(StreamRecord {
                    state: StreamState::Job(from_text(job, store)?),
                    history,
                }))
            }
            Key::Run(_) => {
                let (summary, history, read_state, is_erased) = decode(bytes)?;
                let run = RunRecord { summary, read_state, is_erased };
                Item::Record(Arc::new(StreamRecord { state: StreamState::Run(run), history }))
            }
            Key::Chunk(..) => {
                let ChunkText { entries, checkpoint } = decode(bytes)?;
                Item::Chunk(Arc::new(Chunk {
                    entries,
                    checkpoint: checkpoint.map(|job| from_text(job, store)).transpose()?,
                }))
            }
            Key::Block(_) => Item::Block(decode(bytes)?),
            Key::ListPage(..) => Item::ListPage(decode(bytes)?),
            Key::Usage(..) => Item::Usage(decode(bytes)?),
            Key::References(_) => Item::References(decode(bytes)?),
            Key::Offers(_) => Item::Offers(decode(bytes)?),
            Key::Artifact(_) | Key::Capability(_) | Key::Request(_) => Item::Place(decode(bytes)?),
        }))
    }
}

impl Root {
    pub(super) const KEY: &[u8] = b"/";

    pub fn headers(&self, list: List) -> &[PageHeader] {
        &self.headers[list as usize]
    }

    pub fn headers_mut(&mut self, list: List) -> &mut Vec<PageHeader> {
        Arc::make_mut(&mut self.headers[list as usize])
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        encode(&(LAYOUT, self))
    }

    /// Without bytes, it is the root of an empty index.
    pub(super) fn decode(bytes: Option<&[u8]>) -> Result<Self> {
        let Some(bytes) = bytes else { return Ok(Self::default()) };
        decode(bytes).and_then(|(layout, root): (u32, _)| {
            if layout == LAYOUT { Ok(root) } else { Err(unreadable("it has another layout")) }
        })
    }
}

fn to_text(job: &Job, store: &dyn Store) -> Result<JobText> {
    let json = serde_json::to_string(job).expect("a job has only text keys");
    if json.len() < large::BYTES_MIN {
        return Ok(JobText { large: BTreeMap::new(), json });
    }
    let mut job = value::to_value(job);
    let large = large::take_out(&mut job["contract"], &mut |sha256, _| store.has_artifact(sha256))?;
    Ok(JobText { large, json: job.to_string() })
}

fn from_text(JobText { large, json }: JobText, store: &dyn Store) -> Result<Job> {
    if large.is_empty() {
        return serde_json::from_str(&json).map_err(unreadable);
    }
    let mut job: serde_json::Value = serde_json::from_str(&json).map_err(unreadable)?;
    large::put_back(&mut job["contract"], &large, store)?;
    serde_json::from_value(job).map_err(unreadable)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored types have known lengths")
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(unreadable)
}
