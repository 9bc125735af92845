//! Reads the log in order, checking the chain, and tells an incomplete final write from damage.

use super::{Logged, Mark, Place, damaged, damaged_at, line::Parts};
use crate::ledger::store::{ReadLog, padding::PADDING};
use crate::{Error, Result};

const WINDOW_BYTES: u64 = 256 << 10;

/// The lines from a mark up to a fixed end.
pub(in crate::ledger) struct Reader<'a> {
    store: &'a dyn ReadLog,
    /// The point after the last whole line returned.
    mark: Mark,
    end: u64,
    window: Vec<u8>,
    /// The log's offset of the window's first byte, and how much of the window is consumed.
    window_offset: u64,
    consumed: usize,
}

impl<'a> Reader<'a> {
    pub fn new(store: &'a dyn ReadLog, from: Mark, end: u64) -> Self {
        Self { store, mark: from, end, window: Vec::new(), window_offset: from.offset, consumed: 0 }
    }

    /// The next event. `None` at the end, or where what remains is a write that never completed.
    pub fn next_event(&mut self) -> Result<Option<Logged>> {
        let store = self.store;
        let previous = self.mark;
        let logged = self.next_with(|parts, place| parts.logged(&previous, place, store))?;
        Ok(logged.inspect(|logged| self.mark = logged.mark()))
    }

    /// Checks the chain of a line that is known to have been acknowledged, and leaves parsing it to `read`.
    pub fn expect_with<T>(&mut self, read: impl Fn(&Parts, Place) -> Result<T>) -> Result<T> {
        self.next_with(read)?.ok_or_else(|| self.cut_short())
    }

    /// The line of the event that was just returned, with its newline.
    pub fn line(&self) -> &[u8] {
        &self.window[self.consumed - (self.mark.offset - self.mark.line_offset) as usize..self.consumed]
    }

    /// The point after the last event returned.
    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// The next whole commit, or nothing.
    pub fn next_commit(&mut self) -> Result<Vec<Logged>> {
        let mut commit = Vec::new();
        while let Some(logged) = self.next_event()? {
            let is_last = logged.event.end.is_some();
            commit.push(logged);
            if is_last {
                return Ok(commit);
            }
        }
        Ok(Vec::new())
    }

    fn cut_short(&self) -> Error {
        damaged(self.mark.position + 1, "its line is cut short")
    }

    fn next_with<T>(&mut self, read: impl Fn(&Parts, Place) -> Result<T>) -> Result<Option<T>> {
        self.read_next(&read).or_else(|_| {
            // An erasure may have changed the line, or removed its large values, halfway through reading it.
            self.store.generation()?;
            *self = Self::new(self.store, self.mark, self.end);
            self.read_next(&read)
        })
    }

    fn read_next<T>(&mut self, read: &impl Fn(&Parts, Place) -> Result<T>) -> Result<Option<T>> {
        let previous = self.mark;
        let position = previous.position + 1;
        let line = self.next_line().map_err(|cause| damaged_at(position, cause))?;
        let parts = line.strip_suffix(b"\n").and_then(Parts::of);
        let Some((hash, parts)) = parts.and_then(|parts| Some((parts.follows(&previous.hash)?, parts)))
        else {
            let is_torn = line.is_empty() || looks_torn(line, &previous) && !self.was_synced(position)?;
            return if is_torn {
                Ok(None)
            } else {
                Err(damaged(position, "its line does not match the hash chain"))
            };
        };
        let place = parts.place(position, previous.offset);
        let found = read(&parts, place)?;
        let offset = previous.offset + u64::from(place.length);
        self.mark = Mark { position, hash, line_offset: previous.offset, offset, ..previous };
        Ok(Some(found))
    }

    /// Whether a later commit says that `position` had been synced, which rules out a torn write.
    fn was_synced(&mut self, position: u64) -> Result<bool> {
        loop {
            let line = self.next_line()?;
            if line.is_empty() {
                return Ok(false);
            }
            if Parts::of(line)
                .and_then(|parts| parts.envelope().ok()?.end)
                .is_some_and(|synced| synced >= position)
            {
                return Ok(true);
            }
        }
    }

    /// With its newline, unless it is the last. Empty at the end.
    fn next_line(&mut self) -> Result<&[u8]> {
        let mut searched = self.consumed;
        let line_end = loop {
            if let Some(found) = memchr::memchr(b'\n', &self.window[searched..]) {
                break searched + found + 1;
            }
            self.window.drain(..self.consumed);
            self.window_offset += std::mem::take(&mut self.consumed) as u64;
            searched = self.window.len();
            let offset = self.window_offset + searched as u64;
            self.window.resize(searched + self.end.saturating_sub(offset).min(WINDOW_BYTES) as usize, 0);
            let read = if self.window.len() == searched {
                0
            } else {
                self.store.read(offset, &mut self.window[searched..])?
            };
            self.window.truncate(searched + read);
            if read == 0 {
                break searched;
            }
        };
        Ok(&self.window[std::mem::replace(&mut self.consumed, line_end)..line_end])
    }
}

/// A crash cuts a write short, or leaves zeros or padding for the sectors that did not reach the disk.
fn looks_torn(line: &[u8], previous: &Mark) -> bool {
    let Some((last, rest)) = line.split_last() else { return true };
    let is_blank = |byte: &u8| [0, PADDING].contains(byte);
    // One such byte can be the edge of a lost sector only at either end of a write.
    let has_hole =
        is_blank(&line[0]) || is_blank(last) || line.windows(2).any(|pair| pair.iter().all(is_blank));
    let is_cut = *last != b'\n' && Parts::of(rest).and_then(|parts| parts.follows(&previous.hash)).is_none();
    has_hole || is_cut
}
