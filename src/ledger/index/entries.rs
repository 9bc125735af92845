//! How a list of a history's entries is stored: each as its difference from the one before, in half the bytes.
//!
//! The arithmetic wraps, so that a damaged index gives wrong places, which fail their checks, and no panic.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Entry;
use crate::ledger::log::Place;

const BEFORE_THE_FIRST: Entry = Entry {
    place: Place { position: 0, offset: 0, length: 0, crc: 0 },
    revision: 0,
    at_micros: 0,
    key_hash: None,
};

#[derive(Serialize, Deserialize)]
struct Difference {
    positions: u64,
    /// The bytes between the two lines, which are often none.
    gap: u64,
    length: u32,
    revisions: i64,
    micros: i64,
    key_hash: Option<[u8; 8]>,
}

/// The checksums are random, and stand apart so that the rest compresses well.
type StoredEntries = (Vec<Difference>, Vec<[u8; 4]>);

pub(super) fn serialize<S: Serializer>(entries: &[Entry], target: S) -> Result<S::Ok, S::Error> {
    let previous = std::iter::once(&BEFORE_THE_FIRST).chain(entries);
    let store = |(entry, previous): (&Entry, &Entry)| {
        let difference = Difference {
            positions: entry.place.position.wrapping_sub(previous.place.position),
            gap: entry.place.offset.wrapping_sub(end_of(previous)),
            length: entry.place.length,
            revisions: entry.revision.wrapping_sub(previous.revision) as i64,
            micros: entry.at_micros.wrapping_sub(previous.at_micros),
            key_hash: entry.key_hash.map(u64::to_le_bytes),
        };
        (difference, entry.place.crc.to_le_bytes())
    };
    entries.iter().zip(previous).map(store).collect::<StoredEntries>().serialize(target)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<Entry>, D::Error> {
    let (differences, checksums) = StoredEntries::deserialize(source)?;
    let mut previous = BEFORE_THE_FIRST;
    let restore = |(difference, crc): (Difference, [u8; 4])| {
        previous = Entry {
            place: Place {
                position: previous.place.position.wrapping_add(difference.positions),
                offset: end_of(&previous).wrapping_add(difference.gap),
                length: difference.length,
                crc: u32::from_le_bytes(crc),
            },
            revision: previous.revision.wrapping_add_signed(difference.revisions),
            at_micros: previous.at_micros.wrapping_add(difference.micros),
            key_hash: difference.key_hash.map(u64::from_le_bytes),
        };
        previous
    };
    Ok(differences.into_iter().zip(checksums).map(restore).collect())
}

fn end_of(entry: &Entry) -> u64 {
    entry.place.offset.wrapping_add(u64::from(entry.place.length))
}
