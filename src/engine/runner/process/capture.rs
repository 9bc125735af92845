//! The start and the end of a stream, in bounded memory.

use std::collections::VecDeque;

/// What a program printed. Past its limit it keeps the first and the last half.
#[derive(Default)]
pub(crate) struct Capture {
    limit_bytes: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped_bytes: u64,
}

impl Capture {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, ..Self::default() }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let room = self.limit_bytes / 2 - self.head.len();
        let (first, rest) = bytes.split_at(room.min(bytes.len()));
        self.head.extend_from_slice(first);
        self.tail.extend(rest);
        let excess = (self.head.len() + self.tail.len()).saturating_sub(self.limit_bytes);
        self.tail.drain(..excess);
        self.dropped_bytes += excess as u64;
    }

    /// Whether the stream was longer than the limit.
    pub(crate) fn is_cut(&self) -> bool {
        self.dropped_bytes > 0
    }

    /// The bytes kept, with a note in place of any that were dropped.
    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.into_bytes_with(|_, _| {})
    }

    /// As [`Self::into_bytes`], but `trim` may first shorten what comes before and after a cut.
    pub(crate) fn into_bytes_with(mut self, trim: impl FnOnce(&mut Vec<u8>, &mut Vec<u8>)) -> Vec<u8> {
        let mut tail = Vec::from(self.tail);
        if self.dropped_bytes > 0 {
            trim(&mut self.head, &mut tail);
            self.head.extend(format!("\n[… {} bytes left out …]\n", self.dropped_bytes).bytes());
        }
        self.head.append(&mut tail);
        self.head
    }
}
