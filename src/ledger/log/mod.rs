//! The log's format: lines, their chain, and what an incomplete end looks like. See docs/format.md.

mod beside;
pub(super) mod large;
pub(super) mod line;
mod lookup;
mod reader;

use std::sync::Arc;

pub(super) use beside::read_beside;
pub(super) use lookup::{read_line, read_lines};
pub(super) use reader::Reader;
use serde::{Deserialize, Serialize};

use crate::contract::Event;
use crate::value::{Digest, Time};
use crate::{Code, Error};

/// The version of the format that this build reads and writes.
pub(super) const FORMAT: u32 = 1;

/// A point between two lines: everything needed to go on reading or writing from there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The position, hash and time of the line before the point.
    pub position: u64,
    pub hash: Digest,
    pub at: Time,
    /// Where that line starts, and where the next one does.
    pub line_offset: u64,
    pub offset: u64,
}

/// Where a line is, so that it can be read alone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Place {
    pub position: u64,
    pub offset: u64,
    pub length: u32,
    /// A line read alone cannot be checked against the chain, so this stands in.
    pub crc: u32,
}

/// An event with what is known about its line.
#[derive(Clone, Debug)]
pub(super) struct Logged {
    pub event: Arc<Event>,
    pub place: Place,
    /// The bytes of the line and of its large values.
    pub bytes: u64,
}

impl Logged {
    /// The point after this event.
    pub fn mark(&self) -> Mark {
        let Place { position, offset, length, .. } = self.place;
        Mark {
            position,
            hash: self.event.hash,
            at: self.event.at,
            line_offset: offset,
            offset: offset + u64::from(length),
        }
    }
}

/// Whether the error says that the stored record is not what was written.
pub(super) fn is_damage(error: &Error) -> bool {
    matches!(error.code(), Code::Damaged | Code::LostEvents)
}

pub(super) fn damaged(position: u64, fault: impl std::fmt::Display) -> Error {
    Error::new(Code::Damaged, format!("the log is damaged at position {position}: {fault}"))
        .with("position", position)
}

/// Gives its position to damage that a store found, and lets any other error pass.
pub(super) fn damaged_at(position: u64, cause: Error) -> Error {
    if cause.code() == Code::Damaged { damaged(position, cause) } else { cause }
}
