//! Tabs that a busy writer lays down ahead of the log.
//!
//! A sync that neither grows a file nor gives it new blocks is one write to the disk instead of several.
//! Tabs are white space to any reader of JSON, and never occur in a line, where they would be escaped.

use std::io;

use super::disk::DiskFile;

pub(in crate::ledger) const PADDING: u8 = b'\t';
/// The system caches a file in pieces as large as its writes, and a sync walks each piece that it touches.
const PIECE_BYTES: u64 = 64 << 10;

/// When and how far one process pads.
#[derive(Clone, Copy)]
pub(in crate::ledger) struct Padder {
    /// A process that appends no more often than this would not win back the cost.
    unpadded_appends: u32,
    bytes_max: u64,
    appended_bytes: u64,
    /// The offset in the log up to which this process has padded.
    reach: u64,
}

impl Padder {
    pub const USUAL: Self = Self::new(16, 1 << 20);

    pub const fn new(unpadded_appends: u32, bytes_max: u64) -> Self {
        Self { unpadded_appends, bytes_max, appended_bytes: 0, reach: 0 }
    }

    pub fn has_padded(&self) -> bool {
        self.reach > 0
    }

    /// How much padding should follow an append of `bytes` that ends at `end`, and leaves `room` in its segment.
    pub fn after_append(&mut self, bytes: u64, end: u64, room: u64) -> u64 {
        self.appended_bytes += bytes;
        if self.unpadded_appends > 0 {
            self.unpadded_appends -= 1;
            return 0;
        }
        // Padding doubles the bytes written, which pays only if several appends share it.
        if end <= self.reach || bytes > self.bytes_max / 4 {
            return 0;
        }
        let padding = self.appended_bytes.max(PIECE_BYTES).min(self.bytes_max).min(room);
        self.reach = end + padding;
        padding
    }
}

pub(super) fn pad(file: &dyn DiskFile, from: u64, bytes: u64) -> io::Result<()> {
    let piece = vec![PADDING; bytes.min(PIECE_BYTES) as usize];
    let mut starts = (0..bytes).step_by(PIECE_BYTES as usize);
    starts.try_for_each(|at| file.write(from + at, &piece[..piece.len().min((bytes - at) as usize)]))
}

/// The `length` of a file less its padding. It is found at once if it is still `last_seen`.
pub(super) fn unpadded_length(file: &dyn DiskFile, length: u64, last_seen: u64) -> io::Result<u64> {
    if (1..=length).contains(&last_seen) {
        let mut edge = [PADDING; 2];
        file.read(last_seen - 1, &mut edge)?;
        if edge == [b'\n', PADDING] {
            return Ok(last_seen);
        }
    }
    let mut end = length;
    let mut tail = vec![0; 512];
    while end > 0 {
        let start = end.saturating_sub(tail.len() as u64);
        let read = file.read(start, &mut tail[..(end - start) as usize])?;
        // Without an early exit this compiles to wide comparisons.
        if tail[..read].iter().fold(false, |has_text, byte| has_text | (*byte != PADDING)) {
            let text = tail[..read].iter().rposition(|byte| *byte != PADDING);
            return Ok(start + text.map_or(0, |last| last as u64 + 1));
        }
        end = start;
        tail.resize((4 * tail.len()).min(PIECE_BYTES as usize), 0);
    }
    Ok(0)
}
