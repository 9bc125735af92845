//! Neighbouring keys share one value in sled, whose time to open follows its number of keys.
//!
//! A pack is a sorted run of entries, compressed and stored under a name. It holds every key after the previous
//! pack's name, up to its own.
//!
//! A pack splits by moving its first entries to a new pack, so a crash may leave it with stale copies of
//! those entries. Nothing reads those. sled's batches would prevent them, but they take a lock that is global to
//! the process, and that a handle which has failed keeps for ever.

use std::io;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::ledger::store::compression::{compress, decompress};
use crate::ledger::store::table::{self, Table};

/// A change to one entry rewrites its pack, and a read makes sled load about a dozen packs.
const PACK_BYTES: usize = 4 << 10;
/// Above every entry's key, so that the last pack needs no new name as it grows.
const LAST: &[u8] = &[u8::MAX];

/// An encoded key and its value.
pub(super) type Pair = (Vec<u8>, Vec<u8>);
type PairRef<'a> = (&'a [u8], &'a [u8]);

/// A pack as sled has it.
#[derive(Serialize, Deserialize)]
struct StoredPack<'a> {
    /// It shows whether there are stale copies, without decompressing.
    #[serde(with = "serde_bytes")]
    first_key: &'a [u8],
    length: u32,
    #[serde(with = "serde_bytes")]
    frame: &'a [u8],
}

/// Passes the value under `key` to `read`, if there is one.
pub(super) fn get<T>(table: &dyn Table, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> io::Result<Option<T>> {
    let (_, pack) = pack_of(table, key)?;
    for entry in entries(&pack) {
        let (found, value) = entry?;
        if found == key {
            return Ok(Some(read(value)));
        }
    }
    Ok(None)
}

/// The number of entries from `first` on whose keys `is_counted` accepts.
pub(super) fn count(table: &dyn Table, first: &[u8], is_counted: fn(&[u8]) -> bool) -> io::Result<usize> {
    let mut count = 0;
    visit_stored(table, first, |previous, _, stored| {
        let pack = open(stored)?;
        count += entries(&pack).flatten().filter(|(key, _)| *key > previous && is_counted(key)).count();
        Ok(())
    })?;
    Ok(count)
}

/// Visits the name and the stored bytes of each pack from `first` on, as it would be without stale copies and
/// without the sorted keys `dropped`. No name is such a key either.
pub(super) fn visit_without(
    table: &dyn Table,
    first: &[u8],
    dropped: &[Vec<u8>],
    mut visit: impl FnMut(&[u8], &[u8]),
) -> io::Result<()> {
    visit_stored(table, first, |previous, name, stored| {
        let next_dropped = dropped.get(dropped.partition_point(|key| **key <= *previous));
        if next_dropped.is_none_or(|key| **key > *name) && decode(stored)?.first_key > previous {
            visit(name, stored);
            return Ok(());
        }
        let pack = open(stored)?;
        let mut kept = entries(&pack).collect::<io::Result<Vec<_>>>()?;
        kept.retain(|(key, _)| {
            *key > previous && dropped.binary_search_by(|other| (**other).cmp(key)).is_err()
        });
        if let Some((last_key, _)) = kept.last() {
            visit(if name == LAST { LAST } else { last_key }, &encode(&kept)?);
        }
        Ok(())
    })
}

/// Adds or replaces those of the sorted entries `new` that go into the first one's pack, and returns the
/// rest. Nobody may read meanwhile.
pub(super) fn put<'a>(table: &dyn Table, new: &'a [&'a Pair]) -> io::Result<&'a [&'a Pair]> {
    let (name, pack) = pack_of(table, &new[0].0)?;
    let (within, rest) = new.split_at(new.partition_point(|(key, _)| **key <= *name));
    let mut all: Vec<PairRef> = within.iter().map(|(key, value)| (&**key, &**value)).collect();
    for old in entries(&pack) {
        all.push(old?);
    }
    let previous = table.last_before(&name)?.unwrap_or_default();
    all.retain(|(key, _)| **key > *previous);
    // The sort is stable, so of two entries with one key the new one stays.
    all.sort_by_key(|(key, _)| *key);
    all.dedup_by_key(|(key, _)| *key);

    // The parts are about equal, or random keys would fill sled with tiny packs.
    let size = |(key, value): &PairRef| key.len() + value.len();
    let total: usize = all.iter().map(size).sum();
    let part_bytes = total.div_ceil(total.div_ceil(PACK_BYTES).max(1));
    let mut start = 0;
    let mut bytes = 0;
    for (at, entry) in all.iter().enumerate() {
        bytes += size(entry);
        match all.get(at + 1) {
            Some(next) if bytes < part_bytes && size(next) < PACK_BYTES => continue,
            Some(_) => table.insert(entry.0, &encode(&all[start..=at])?)?,
            None => table.insert(&name, &encode(&all[start..])?)?,
        }
        start = at + 1;
        bytes = 0;
    }
    Ok(rest)
}

/// Visits each pack from `first` on: the name of the one before, its own, and its stored bytes.
fn visit_stored(
    table: &dyn Table,
    first: &[u8],
    mut visit: impl FnMut(&[u8], &[u8], &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut previous = table::Bytes::default();
    let mut next = first.to_vec();
    while let Some((name, stored)) = table.first_from(&next)? {
        visit(&previous, &name, &stored)?;
        next = [&name[..], &[0]].concat();
        previous = name;
    }
    Ok(())
}

/// The name and the entries' bytes of the pack where `key` belongs.
fn pack_of(table: &dyn Table, key: &[u8]) -> io::Result<(table::Bytes, Vec<u8>)> {
    match table.first_from(key)? {
        Some((name, stored)) => Ok((name, open(&stored)?)),
        None => Ok((LAST.into(), Vec::new())),
    }
}

/// The stored form of one or more entries.
fn encode(entries: &[PairRef]) -> io::Result<Vec<u8>> {
    let mut pack = Vec::with_capacity(2 * PACK_BYTES);
    for (key, value) in entries {
        pack = postcard::to_extend(&(Bytes::new(key), Bytes::new(value)), pack).map_err(malformed)?;
    }
    let stored = StoredPack { first_key: entries[0].0, length: pack.len() as u32, frame: &compress(&pack)? };
    postcard::to_stdvec(&stored).map_err(malformed)
}

fn decode(stored: &[u8]) -> io::Result<StoredPack<'_>> {
    postcard::from_bytes(stored).map_err(malformed)
}

/// The entries' bytes in a stored pack.
fn open(stored: &[u8]) -> io::Result<Vec<u8>> {
    let StoredPack { length, frame, .. } = decode(stored)?;
    let mut pack = vec![0; length as usize];
    decompress(frame, &mut pack).map(|()| pack)
}

fn entries(mut pack: &[u8]) -> impl Iterator<Item = io::Result<PairRef<'_>>> {
    std::iter::from_fn(move || {
        if pack.is_empty() {
            return None;
        }
        // After an error `pack` stays empty, which ends the entries.
        let taken = postcard::take_from_bytes(std::mem::take(&mut pack));
        Some(taken.map_err(malformed).map(|(entry, rest)| {
            pack = rest;
            entry
        }))
    })
}

fn malformed(cause: postcard::Error) -> io::Error {
    io::Error::other(format!("a pack is malformed: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    fn put<'a>(table: &dyn Table, mut new: &'a [&'a Pair]) -> io::Result<()> {
        while !new.is_empty() {
            new = super::put(table, new)?;
        }
        Ok(())
    }

    #[test]
    fn what_an_interrupted_split_left_behind_never_comes_back() {
        let folder = tempfile::tempdir().unwrap();
        let db = sled::open(folder.path()).unwrap();
        let entry = |key: &str, byte, length| (key.as_bytes().to_vec(), vec![byte; length]);
        put(&db, &[&entry("a", 1, 10), &entry("b", 1, 10)]).unwrap();
        let unsplit = db.get(LAST).unwrap().unwrap();
        put(&db, &[&entry("a", 2, PACK_BYTES)]).unwrap();
        db.insert(LAST, &unsplit).unwrap();
        assert_eq!(count(&db, b"a", |_| true).unwrap(), 2);
        let mut copied = Vec::new();
        visit_without(&db, b"a", &[b"a".to_vec()], |_, stored| copied.push(open(stored).unwrap())).unwrap();
        let keys: Vec<_> =
            copied.iter().flat_map(|pack| entries(pack)).map(|entry| entry.unwrap().0).collect();
        assert_eq!(keys, [b"b"]);
        put(&db, &[&entry("b", 3, PACK_BYTES)]).unwrap();
        assert_eq!([b"a", b"b"].map(|key| get(&db, key, |value| value[0]).unwrap()), [Some(2), Some(3)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]
        #[test]
        fn packs_behave_as_a_map(updates in vec(btree_map(vec(97..101u8, 1..4), 0..2 * PACK_BYTES, 0..30), 1..6)) {
            let folder = tempfile::tempdir().unwrap();
            let db = sled::open(folder.path()).unwrap();
            let mut model = BTreeMap::new();
            for (round, update) in updates.into_iter().enumerate() {
                // Most values are small enough to share a pack.
                let value = |length: usize| vec![round as u8; if length.is_multiple_of(5) { length } else { length / 10 }];
                let new: Vec<_> = update.into_iter().map(|(key, length)| (key, value(length))).collect();
                put(&db, &new.iter().collect::<Vec<_>>()).unwrap();
                model.extend(new);
                prop_assert_eq!(count(&db, b"a", |_| true).unwrap(), model.len());
                for key in model.keys().flat_map(|key| [key.clone(), [key, &b"z"[..]].concat()]) {
                    prop_assert_eq!(get(&db, &key, <[u8]>::to_vec).unwrap(), model.get(&key).cloned());
                }
            }
        }
    }
}
