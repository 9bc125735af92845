//! Neighbouring keys share one value in sled, whose time to open follows its number of keys.
//!
//! A pack is a sorted run of entries, stored under a name. It holds every key after the previous pack's name,
//! up to its own.
//!
//! A pack splits by moving its first entries to a new pack, so a crash may leave it with stale copies of
//! those entries. Nothing reads those. sled's batches would prevent them, but they take a lock that is global to
//! the process, and that a handle which has failed keeps for ever.

use std::io;

use serde_bytes::Bytes;

use crate::ledger::store::table::{self, Table};

/// A change to one entry rewrites its pack, and a read makes sled load about a dozen packs.
const PACK_BYTES: usize = 3 << 10;
/// Above every entry's key, so that the last pack needs no new name as it grows.
const LAST: &[u8] = &[u8::MAX];

/// An encoded key and its value.
pub(super) type Pair = (Vec<u8>, Vec<u8>);
type PairRef<'a> = (&'a [u8], &'a [u8]);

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

/// The number of entries from `first` on.
pub(super) fn count(table: &dyn Table, first: &[u8]) -> io::Result<usize> {
    let mut count = 0;
    let mut previous = table::Bytes::default();
    let mut next = first.to_vec();
    while let Some((name, pack)) = table.first_from(&next)? {
        next = [&name[..], &[0]].concat();
        count += entries(&pack).flatten().filter(|(key, _)| **key > *previous).count();
        previous = name;
    }
    Ok(count)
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

    let mut bytes = Vec::with_capacity(2 * PACK_BYTES);
    for (at, entry) in all.iter().enumerate() {
        bytes = postcard::to_extend(&(Bytes::new(entry.0), Bytes::new(entry.1)), bytes).map_err(malformed)?;
        match all.get(at + 1) {
            Some((_, next)) if bytes.len() + next.len() <= PACK_BYTES => continue,
            Some(_) => table.insert(entry.0, &bytes)?,
            None => table.insert(&name, &bytes)?,
        }
        bytes.clear();
    }
    Ok(rest)
}

/// The name and bytes of the pack where `key` belongs.
fn pack_of(table: &dyn Table, key: &[u8]) -> io::Result<(table::Bytes, table::Bytes)> {
    Ok(table.first_from(key)?.unwrap_or_else(|| (LAST.into(), table::Bytes::default())))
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
        assert_eq!(count(&db, b"a").unwrap(), 2);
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
                prop_assert_eq!(count(&db, b"a").unwrap(), model.len());
                for key in model.keys().flat_map(|key| [key.clone(), [key, &b"z"[..]].concat()]) {
                    prop_assert_eq!(get(&db, &key, <[u8]>::to_vec).unwrap(), model.get(&key).cloned());
                }
            }
        }
    }
}
