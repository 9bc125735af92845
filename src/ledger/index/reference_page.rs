//! Which events name which artifacts, runs and jobs, for one stretch of the log.
//!
//! Pages are kept by position rather than by name, because then folding an event changes only the latest page.

use serde::{Deserialize, Serialize};

use super::key_hash;
use crate::contract::Id;
use crate::ledger::log::Place;
use crate::value::Digest;

/// The first bytes of a digest, or of the digest of an id. They are too many to be equal by chance.
pub(in crate::ledger) type NameHash = [u8; 8];

/// It stays encoded in memory, since a query loads every page and decodes few.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct ReferencePage {
    /// The position and the offset of the last row's event. Each row counts its own from those of the row before.
    last: (u64, u64),
    /// An encoded [`StoredRow`] for each event that names anything.
    #[serde(with = "serde_bytes")]
    rows: Vec<u8>,
    /// The hashes of all rows, in the same order.
    #[serde(with = "serde_bytes")]
    hashes: Vec<u8>,
}

/// What one event names.
#[derive(Clone, Copy)]
pub(in crate::ledger) struct ReferenceRow<'a> {
    pub place: Place,
    pub kind: Relation,
    pub hashes: &'a [NameHash],
    /// How many of the hashes, from the first, may be those of folders.
    pub folders: usize,
}

/// What an event has to do with the things that it names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) enum Relation {
    Uses,
    /// It is a job's result.
    Makes,
    /// It stores the small artifact that it names first, as text. Any others are the members of that folder.
    StoresText,
    /// The same in base64.
    StoresBytes,
}

#[derive(Serialize, Deserialize)]
struct StoredRow {
    positions_after_previous: u64,
    bytes_after_previous: u64,
    length: u32,
    crc: [u8; 4],
    kind: Relation,
    hashes: usize,
    folders: usize,
}

pub(in crate::ledger) fn digest_hash(sha256: &Digest) -> NameHash {
    *sha256.0.first_chunk().expect("a digest has 32 bytes")
}

/// It differs from the hash of an artifact whose bytes are the id.
pub(in crate::ledger) fn id_hash(id: &Id) -> NameHash {
    key_hash(id.as_str()).to_be_bytes()
}

impl ReferenceRow<'_> {
    /// The small artifact that the event stores, if it stores one.
    pub fn stored(&self) -> Option<NameHash> {
        let stores = matches!(self.kind, Relation::StoresText | Relation::StoresBytes);
        self.hashes.first().copied().filter(|_| stores)
    }
}

impl ReferencePage {
    pub const EVENTS: u64 = 2048;

    pub fn number_of(position: u64) -> u64 {
        position.saturating_sub(1) / Self::EVENTS
    }

    /// The position of the last row, or 0.
    pub fn last_position(&self) -> u64 {
        self.last.0
    }

    pub fn memory_bytes(&self) -> u64 {
        (128 + self.rows.len() + self.hashes.len()) as u64
    }

    /// Adds an event's row, unless the page has come that far already.
    pub fn add(&mut self, ReferenceRow { place, kind, hashes, folders }: ReferenceRow) {
        if place.position <= self.last_position() {
            return;
        }
        let row = StoredRow {
            positions_after_previous: place.position - self.last.0,
            bytes_after_previous: place.offset - self.last.1,
            length: place.length,
            crc: place.crc.to_le_bytes(),
            kind,
            hashes: hashes.len(),
            folders,
        };
        self.rows =
            postcard::to_extend(&row, std::mem::take(&mut self.rows)).expect("a Vec takes every write");
        self.hashes.extend_from_slice(hashes.as_flattened());
        self.last = (place.position, place.offset);
    }

    /// The page without the rows at `positions`, which are sorted.
    pub fn without(&self, positions: &[u64]) -> Self {
        let mut page = Self::default();
        for row in self.rows().filter(|row| positions.binary_search(&row.place.position).is_err()) {
            page.add(row);
        }
        page
    }

    /// Whether any row may have this hash. It is much faster than looking at the rows.
    pub fn may_have(&self, hash: &NameHash) -> bool {
        memchr::memmem::find(&self.hashes, hash).is_some()
    }

    /// Every hash on the page, with any repeats.
    pub fn hashes(&self) -> &[NameHash] {
        self.hashes.as_chunks().0
    }

    /// Oldest first.
    pub fn rows(&self) -> impl Iterator<Item = ReferenceRow<'_>> {
        let mut rows = self.rows.as_slice();
        let mut hashes = self.hashes();
        let mut position = 0_u64;
        let mut offset = 0_u64;
        std::iter::from_fn(move || {
            let row: StoredRow;
            (row, rows) = postcard::take_from_bytes(rows).ok()?;
            position = position.checked_add(row.positions_after_previous)?;
            offset = offset.checked_add(row.bytes_after_previous)?;
            Some(ReferenceRow {
                place: Place { position, offset, length: row.length, crc: u32::from_le_bytes(row.crc) },
                kind: row.kind,
                hashes: hashes.split_off(..row.hashes)?,
                folders: row.folders.min(row.hashes),
            })
        })
    }
}
