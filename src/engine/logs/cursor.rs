//! How far a reader has come in the logs of a job or a run.
//!
//! The reader carries it, so any process or server can go on from it. It holds none of the text.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use crate::ledger::CONTEXT_BYTES;
use crate::{Code, Error, Result};

/// A place in the logs of a job or a run.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LogCursor {
    /// The jobs that finished up to this position of the ledger have been read whole.
    pub(super) position: u64,
    /// The jobs that have been read in part, by their live keys.
    pub(super) jobs: BTreeMap<String, JobCursor>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct JobCursor {
    /// The first part of its live output that may have more.
    pub part: u64,
    pub logs: BTreeMap<String, Place>,
}

/// The end of what has been read of one log.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Place {
    pub offset: u64,
    /// The checksum of the last [`CONTEXT_BYTES`] that were read.
    context_crc: u32,
}

impl LogCursor {
    /// The place that leaves out the jobs which finished up to `position`.
    pub fn after(position: u64) -> Self {
        Self { position, jobs: BTreeMap::new() }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok();
        bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).ok_or_else(|| {
            Error::new(Code::BadInput, "`after` is not a place in the logs")
                .with_hint("pass the `next` of the previous page, or leave it out to begin at the start")
        })
    }

    pub fn to_text(&self) -> String {
        URL_SAFE_NO_PAD.encode(postcard::to_stdvec(self).expect("postcard encodes any text, number and map"))
    }
}

impl Place {
    /// The place at `offset`, where the log so far ends with `before`.
    pub fn new(offset: u64, before: &[u8]) -> Self {
        let context = &before[before.len().saturating_sub(CONTEXT_BYTES)..];
        Self { offset, context_crc: crc32fast::hash(context) }
    }

    /// Where to go on in a stored log. That is at the same offset, unless the stored text differs from the live
    /// one: a long log loses its middle, and a model that was asked again keeps only its last reply. If what
    /// was read last is nowhere in it, all of it is news.
    pub fn find_in(self, stored: &str) -> usize {
        let offset = usize::try_from(self.offset).unwrap_or(usize::MAX);
        let context_bytes = offset.min(CONTEXT_BYTES);
        let is_here = |end: &usize| {
            stored.is_char_boundary(*end)
                && crc32fast::hash(&stored.as_bytes()[end - context_bytes..*end]) == self.context_crc
        };
        if is_here(&offset) {
            return offset;
        }
        // A shorter context would also match by chance.
        if context_bytes < CONTEXT_BYTES {
            return 0;
        }
        (context_bytes..=stored.len()).rfind(is_here).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rest<'s>(read: &str, stored: &'s str) -> &'s str {
        &stored[Place::new(read.len() as u64, read.as_bytes()).find_in(stored)..]
    }

    #[test]
    fn a_reader_goes_on_in_the_stored_log_after_what_it_read_live() {
        let line = "a line that is longer than the context is\n";
        assert_eq!(rest("", "all"), "all");
        assert_eq!(rest("one\n", "one\none\n"), "one\n");
        assert_eq!(rest(&format!("start, middle, {line}"), &format!("start […] {line}end")), "end");
        assert_eq!(rest(&format!("a bad reply, {line}"), "a good reply"), "a good reply");
        assert_eq!(rest("no", "yes or no"), "yes or no");
    }
}
