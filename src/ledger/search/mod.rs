//! Finds text in ids, reasons, values and stored files, from the newest event backwards.
//!
//! No index of words is kept, since that would outweigh the log and suit only some scripts. The log's bytes are
//! searched as they are, a stretch for each thread, and only a line that matches is parsed.

mod event;
mod files;
mod pattern;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::index::{Block, ReferencePage};
use super::log::{Mark, damaged, damaged_at, line::Parts};
use super::store::{Store, despite_erasures, require_generation};
use super::{Ledger, References};
use crate::Result;
use crate::contract::Id;
use crate::value::{Digest, Time, is_default, words};
use files::Files;
use pattern::Pattern;

/// A page that has a hit ends after this long, so that the first hits are shown at once.
const PAGE_TIME: Duration = Duration::from_millis(100);
/// A page without one ends after this long, so that no request goes on for ever.
const EMPTY_PAGE_TIME: Duration = Duration::from_secs(5);
const THREADS_MAX: usize = 8;

/// One place where the text stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Hit {
    /// The position of the event that holds the text, or names the file.
    pub position: u64,
    pub at: Time,
    pub job_id: Option<Id>,
    /// The run that the event is about, or whose job it is about.
    pub run_id: Option<Id>,
    pub kind: HitKind,
    /// For a value or a file: its JSON Pointer within the contract, the outcome, the run's record or the declaration.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pointer: Option<String>,
    /// For a file or a log: its path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sha256: Option<Digest>,
    /// The line within that file, from 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub line: Option<u64>,
    /// The match, with some of the text around it.
    pub text: String,
}

words! {
    /// What a hit is in.
    #[non_exhaustive]
    HitKind { Id = "id", Reason = "reason", Value = "value", Log = "log", File = "file", }
}

/// Some of the hits of a search, newest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HitPage {
    pub hits: Vec<Hit>,
    /// Unless the search has reached the first event: the `before` that goes on with it, even if there are no hits.
    pub next: Option<u64>,
}

/// One page of a search, as all of its threads see it.
struct Search<'a> {
    ledger: &'a Ledger,
    store: &'a dyn Store,
    pattern: &'a Pattern,
    references: &'a References,
    files: Files<'a>,
    head: Mark,
    before: u64,
    limit: usize,
}

impl Ledger {
    /// The newest hits of `text` in the events before a position. Case counts only if `text` has a capital.
    ///
    /// A page ends with the event that takes it to `limit` hits, or sooner if finding them takes long.
    pub fn search(&self, text: &str, before: Option<u64>, limit: usize) -> Result<HitPage> {
        let pattern = Pattern::new(text)?;
        despite_erasures(|| {
            let (references, root) =
                self.read(|projection| Ok((References::load(projection)?, projection.root.clone())))?;
            let store = self.store();
            let search = Search {
                ledger: self,
                store,
                pattern: &pattern,
                references: &references,
                files: Files::new(&pattern, &references, store),
                head: root.head,
                before: before.unwrap_or(u64::MAX).min(root.head.position + 1),
                limit: limit.max(1),
            };
            let page = search.page();
            require_generation(store, root.generation).and(page)
        })
    }
}

impl Search<'_> {
    fn page(&self) -> Result<HitPage> {
        let stretches = self.before.saturating_sub(1).div_ceil(ReferencePage::EVENTS) as usize;
        let began_at = Instant::now();
        let taken = AtomicUsize::new(0);
        let found = AtomicUsize::new(0);
        let has_failed = AtomicBool::new(false);
        let work = || {
            let mut searched = Vec::new();
            let mut lines = Vec::new();
            while let Some(number) = stretches.checked_sub(1 + taken.fetch_add(1, Ordering::Relaxed)) {
                let hits = self.stretch(number, &mut lines);
                has_failed.fetch_or(hits.is_err(), Ordering::Relaxed);
                let own = hits.as_ref().map_or(0, Vec::len);
                let total = own + found.fetch_add(own, Ordering::Relaxed);
                searched.push((number, hits));
                let time_max = if total > 0 { PAGE_TIME } else { EMPTY_PAGE_TIME };
                if total >= self.limit || began_at.elapsed() >= time_max || has_failed.load(Ordering::Relaxed)
                {
                    break;
                }
            }
            searched
        };
        let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(THREADS_MAX);
        let mut searched = std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads.min(stretches)).map(|_| scope.spawn(work)).collect();
            let mut searched = work();
            for other in others {
                searched.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            searched
        });

        searched.sort_unstable_by_key(|(number, _)| std::cmp::Reverse(*number));
        let mut page = HitPage { hits: Vec::new(), next: None };
        for (number, hits) in searched {
            for of_event in hits?.chunk_by(|a, b| a.position == b.position) {
                page.hits.extend_from_slice(of_event);
                if page.hits.len() >= self.limit {
                    page.next = Some(of_event[0].position).filter(|position| *position > 1);
                    return Ok(page);
                }
            }
            page.next = (number > 0).then(|| number as u64 * ReferencePage::EVENTS + 1);
        }
        Ok(page)
    }

    /// The hits in the events of one page of references, newest first, until there are enough.
    fn stretch(&self, number: usize, buffer: &mut Vec<u8>) -> Result<Vec<Hit>> {
        let start = self.read_stretch(number as u64, buffer)?;
        let lines = &buffer[..];
        let mut candidates = self.matching_lines(lines, &start);
        let page = &self.references.pages()[number];
        let positions: Vec<_> = candidates.iter().map(|(position, _)| *position).collect();
        let rows = || page.rows().filter(|row| row.place.position < self.before);
        // A small file that was just searched as part of its line need not be read again.
        let clear = self.files.known_clear(rows(), &positions);
        let mut naming = Vec::new();
        for row in rows().filter(|row| row.stored().is_none()) {
            if self.files.any_match(&row, &clear)? {
                let line_start = (row.place.offset - start.offset) as usize;
                naming.push((row.place.position, line_start..line_start + row.place.length as usize - 1));
            }
        }
        candidates.extend(naming);
        candidates.sort_unstable_by_key(|(position, _)| std::cmp::Reverse(*position));
        candidates.dedup_by_key(|(position, _)| *position);

        let mut hits = Vec::new();
        for (position, range) in candidates.into_iter().filter(|(position, _)| *position < self.before) {
            let parts = lines.get(range).and_then(Parts::of);
            let parts =
                parts.ok_or_else(|| damaged(position, "its line has changed since it was indexed"))?;
            let (event, _) = parts.event(position, self.store)?;
            hits.extend(event::hits_in(&event, self.pattern, &self.files)?);
            if hits.len() >= self.limit {
                break;
            }
        }
        Ok(hits)
    }

    /// Reads the lines of one page of references, and returns the point before them.
    fn read_stretch(&self, number: u64, lines: &mut Vec<u8>) -> Result<Mark> {
        let first = number * ReferencePage::EVENTS + 1;
        let next = first + ReferencePage::EVENTS;
        let (start, end) = self.ledger.read(|projection| {
            let mut before = |position| projection.block(Block::number_of(position)).map(|block| block.start);
            Ok((before(first)?, if next <= self.head.position { before(next)? } else { self.head }))
        })?;
        lines.resize((end.offset - start.offset) as usize, 0);
        let mut filled = 0;
        while filled < lines.len() {
            let read = self.store.read(start.offset + filled as u64, &mut lines[filled..]);
            match read.map_err(|cause| damaged_at(first, cause))? {
                0 => return Err(damaged(first, "the lines from there on are cut short")),
                read => filled += read,
            }
        }
        Ok(start)
    }

    /// The position and the range of each line that has the text anywhere. `lines` follow the point `start`.
    fn matching_lines(&self, lines: &[u8], start: &Mark) -> Vec<(u64, Range<usize>)> {
        let mut matching = Vec::new();
        let mut position = start.position;
        let mut unread = 0;
        while let Some(found) = self.pattern.find(&lines[unread..]) {
            let at = unread + found.start;
            position += 1 + memchr::memchr_iter(b'\n', &lines[unread..at]).count() as u64;
            let line_start = memchr::memrchr(b'\n', &lines[..at]).map_or(0, |newline| newline + 1);
            let line_end = memchr::memchr(b'\n', &lines[at..]).map_or(lines.len(), |newline| at + newline);
            matching.push((position, line_start..line_end));
            unread = lines.len().min(line_end + 1);
        }
        matching
    }
}
