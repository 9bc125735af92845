//! The log's format: lines, their chain, and what an incomplete end looks like. See docs/format.md.

pub(super) mod large;
pub(super) mod line;
mod lookup;
mod mentions;
mod read_ahead;
mod reader;

use std::sync::Arc;
use std::time::Duration;

pub(super) use lookup::{blanks_at, read_line, read_lines, read_parts};
pub(super) use mentions::{Mentions, NOTE_START};
pub(super) use read_ahead::read_ahead;
pub(super) use reader::Reader;
use serde::{Deserialize, Serialize};

use crate::contract::{Content, Event};
use crate::value::{Digest, Time};
use crate::{Code, Error};

/// The version of the format that this build reads and writes.
pub(super) const FORMAT: u32 = 1;

/// A clock that is behind the log by no more than this is taken to agree with it. Machines that share a
/// ledger differ a little, and that should not put their events' times out of order.
const CLOCK_SKEW_MAX: Duration = Duration::from_secs(10);

/// A point between two lines: everything needed to go on reading or writing from there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The position, hash and time of the line before the point.
    pub position: u64,
    pub hash: Digest,
    pub at: Time,
    /// The last position whose time is before that of the line above it, or 0. From there on, times are in order.
    pub ordered_from: u64,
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
    pub mentions: Mentions,
    /// As in [`Mark`], with this event counted.
    ordered_from: u64,
}

/// The cause of an error about one event of the log.
#[derive(Serialize)]
pub(super) struct AtPosition {
    pub position: u64,
}

impl Mark {
    /// The time of an event that is written at this point, when the clock says `now`. If the clock is far
    /// behind the log then it has been set back, and it is believed.
    pub fn next_time(&self, now: Time) -> Time {
        if self.at.since(now) <= CLOCK_SKEW_MAX { now.max(self.at) } else { now }
    }
}

impl Logged {
    /// The event whose line follows `previous`, ends in `body`, and has `large_bytes` of values in artifacts.
    fn new(event: Event, previous: &Mark, place: Place, body: &[u8], large_bytes: u64) -> Self {
        let ordered_from = if event.at < previous.at { place.position } else { previous.ordered_from };
        let mentions = Mentions::of(&event, body, large_bytes > 0);
        let bytes = u64::from(place.length) + large_bytes;
        Self { event: Arc::new(event), place, bytes, mentions, ordered_from }
    }

    /// The same event, as it is read once its body has been erased.
    pub fn erased(&self) -> Self {
        let event = Event {
            envelope: self.event.envelope.clone(),
            request: None,
            content: Content::Erased,
            ..*self.event
        };
        let bytes = u64::from(self.place.length);
        Self { event: Arc::new(event), bytes, mentions: Mentions::default(), ..*self }
    }

    /// The point after this event.
    pub fn mark(&self) -> Mark {
        let Place { position, offset, length, .. } = self.place;
        Mark {
            position,
            hash: self.event.hash,
            at: self.event.at,
            ordered_from: self.ordered_from,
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
        .caused_by(AtPosition { position })
}

/// Gives its position to damage that a store found, and lets any other error pass.
pub(super) fn damaged_at(position: u64, cause: Error) -> Error {
    if cause.code() == Code::Damaged { damaged(position, cause) } else { cause }
}
