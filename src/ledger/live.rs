//! Live output: what the jobs at work have printed so far, for every process of the ledger to read.
//!
//! It is no part of the record. It is never synced, and it is removed once the job's logs are stored.
//!
//! A job's output is a series of parts in the store, named `RUN.JOB.NUMBER` by the digests of the ids. A
//! part is the job's id and then lists of [`LivePiece`]s, in postcard's encoding. Only the last part grows, and only
//! at its end. So a reader who meets a write under way sees whole pieces, and at most one that is cut short.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{HashSet, Ledger};
use crate::contract::Id;
use crate::value::Digest;
use crate::{Code, Result};

/// A part is closed once it is this long. The open one is written and read whole each time.
const PART_BYTES: usize = 32 << 10;
/// The oldest parts of a job are removed when it has more than this.
const KEPT_BYTES_MAX: usize = 4 << 20;
/// How much of the text before it a piece repeats.
pub(crate) const CONTEXT_BYTES: usize = 32;
/// How much of an id's digest a name has. 96 bits rule out a collision.
const KEY_CHARS: usize = 24;
/// How often a process looks for the output that killed ones have left.
const SWEEP_PAUSE: Duration = Duration::from_secs(60);

/// Some text of one of a job's logs.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LivePiece {
    pub log: String,
    /// How many bytes of that log came before it.
    pub offset: u64,
    /// The last of those bytes. By them a reader finds its place in the stored log, which may have been cut.
    pub context: Vec<u8>,
    pub text: String,
}

/// One part of a job's live output.
pub(crate) struct LivePart {
    pub job_id: Id,
    pub pieces: Vec<LivePiece>,
    /// Whether it has all the pieces that it will ever have.
    pub is_closed: bool,
}

/// The name of a part in the store. Names sort by run, job and age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartName {
    run: String,
    /// The job's [`live_key`].
    pub job: String,
    pub number: u64,
}

/// Publishes the output of one job.
pub(crate) struct LiveWriter {
    ledger: Ledger,
    job_id: Id,
    open_name: PartName,
    open_bytes: Vec<u8>,
    /// The closed parts that are still kept, oldest first, each with its length.
    closed: VecDeque<(PartName, usize)>,
    /// Where each log ends: its length and its last bytes.
    ends: BTreeMap<&'static str, (u64, Vec<u8>)>,
}

/// When this process last removed the output that others had left.
#[derive(Default)]
pub(super) struct LastSweep(Mutex<Option<Instant>>);

impl Ledger {
    /// The writer of a job's live output. It stores nothing until it is given text.
    pub(crate) fn live_writer(&self, run_id: &Id, job_id: &Id) -> LiveWriter {
        LiveWriter {
            ledger: self.clone(),
            job_id: job_id.clone(),
            open_name: PartName { run: live_key(run_id), job: live_key(job_id), number: 0 },
            open_bytes: Vec::new(),
            closed: VecDeque::new(),
            ends: BTreeMap::new(),
        }
    }

    /// The parts that a job has, or that all the jobs of a run have, in order.
    pub(crate) fn live_parts(&self, id: &Id) -> Result<Vec<PartName>> {
        self.live_parts_of(std::slice::from_ref(id))
    }

    /// A part, unless it has been removed or has only just been begun.
    pub(crate) fn read_live_part(&self, name: &PartName) -> Result<Option<LivePart>> {
        let bytes = self.store().read_live(&name.to_string())?.unwrap_or_default();
        let Ok((job_id, mut rest)) = postcard::take_from_bytes::<&str>(&bytes) else { return Ok(None) };
        let Ok(job_id) = Id::new(job_id) else { return Ok(None) };
        let mut pieces = Vec::new();
        while let Ok((batch, after)) = postcard::take_from_bytes::<Vec<LivePiece>>(rest) {
            pieces.extend(batch);
            rest = after;
        }
        Ok(Some(LivePart { job_id, pieces, is_closed: bytes.len() - rest.len() >= PART_BYTES }))
    }

    /// Removes the live output of a job, or of all the jobs of a run.
    pub(crate) fn remove_live(&self, id: &Id) -> Result<()> {
        self.remove_live_of(std::slice::from_ref(id))
    }

    /// The same for several.
    pub(super) fn remove_live_of(&self, ids: &[Id]) -> Result<()> {
        self.live_parts_of(ids)?.iter().try_for_each(|name| self.store().remove_live(&name.to_string()))
    }

    fn live_parts_of(&self, ids: &[Id]) -> Result<Vec<PartName>> {
        let keys: HashSet<_> = ids.iter().map(live_key).collect();
        let mut names = self.all_live_parts()?;
        names.retain(|name| keys.contains(&name.run) || keys.contains(&name.job));
        Ok(names)
    }

    /// Removes the output of closed jobs, which a process leaves if it is killed. It does so only now and then.
    fn sweep_live(&self) -> Result<()> {
        let mut last_sweep = self.inner.last_live_sweep.0.lock();
        if last_sweep.is_some_and(|at| at.elapsed() < SWEEP_PAUSE) {
            return Ok(());
        }
        *last_sweep = Some(Instant::now());
        drop(last_sweep);
        for names in self.all_live_parts()?.chunk_by(|a, b| a.job == b.job) {
            let Some(part) = self.read_live_part(&names[0])? else { continue };
            match self.job(&part.job_id) {
                Ok(job) if !job.status.phase.is_closed() => {}
                Err(error) if error.code() != Code::UnknownJob => return Err(error),
                Ok(_) | Err(_) => self.remove_live(&part.job_id)?,
            }
        }
        Ok(())
    }

    fn all_live_parts(&self) -> Result<Vec<PartName>> {
        let mut names: Vec<_> =
            self.store().live_names()?.iter().filter_map(|name| PartName::parse(name)).collect();
        names.sort_unstable();
        Ok(names)
    }
}

impl LiveWriter {
    /// Publishes texts, each after the name of its log. After an error the writer can still be used, and
    /// readers may miss those texts.
    pub fn append(&mut self, texts: Vec<(&'static str, String)>) -> Result<()> {
        let pieces: Vec<_> = texts.into_iter().map(|(log, text)| self.next_piece(log, text)).collect();
        if self.open_bytes.is_empty() {
            self.open_bytes = encode(&self.job_id.as_str());
        }
        self.open_bytes.extend(encode(&pieces));
        let written = self.ledger.store().write_live(&self.open_name.to_string(), &self.open_bytes);
        if self.open_bytes.len() >= PART_BYTES {
            self.close_part()?;
        }
        written.and_then(|()| self.ledger.sweep_live())
    }

    fn next_piece(&mut self, log: &'static str, text: String) -> LivePiece {
        let (length, last_bytes) = self.ends.entry(log).or_default();
        let piece = LivePiece { log: log.to_owned(), offset: *length, context: last_bytes.clone(), text };
        *length += piece.text.len() as u64;
        *last_bytes = piece.context_at(piece.text.len());
        piece
    }

    /// Begins the next part, and removes those that there is no more room for.
    fn close_part(&mut self) -> Result<()> {
        self.closed.push_back((self.open_name.clone(), self.open_bytes.len()));
        self.open_name.number += 1;
        self.open_bytes = Vec::new();
        while self.closed.iter().map(|(_, bytes)| bytes).sum::<usize>() > KEPT_BYTES_MAX
            && let Some((oldest, _)) = self.closed.pop_front()
        {
            self.ledger.store().remove_live(&oldest.to_string())?;
        }
        Ok(())
    }
}

impl LivePiece {
    /// The last [`CONTEXT_BYTES`] of the log before byte `end` of this piece's text.
    pub fn context_at(&self, end: usize) -> Vec<u8> {
        let own = &self.text.as_bytes()[end.saturating_sub(CONTEXT_BYTES)..end];
        let earlier = &self.context[self.context.len().saturating_sub(CONTEXT_BYTES - own.len())..];
        [earlier, own].concat()
    }
}

impl PartName {
    fn parse(name: &str) -> Option<Self> {
        let (run, rest) = name.split_once('.')?;
        let (job, number) = rest.split_once('.')?;
        Some(Self { run: run.to_owned(), job: job.to_owned(), number: number.parse().ok()? })
    }
}

impl std::fmt::Display for PartName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}", self.run, self.job, self.number)
    }
}

/// What stands for an id in the name of a part. An id itself may be too long for a file's name.
pub(crate) fn live_key(id: &Id) -> String {
    Digest::of(id.as_str()).hex().as_str()[..KEY_CHARS].to_owned()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("postcard encodes any text, number and list")
}
