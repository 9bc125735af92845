//! One small file in front of sled, with the entries that were last written, or fetched from sled.
//!
//! Opening sled takes longer than the rest of a command, and most commands are about jobs in recent use.
//! A save is not synced. If the file is missing or torn, the index is what sled holds, which reaches less far.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pack::Pair;
use crate::ledger::store::disk::{Disk, DiskFile, if_found};

/// Past this many bytes that sled lacks, they are written to it. The simulation's ledgers are tiny, and must
/// reach both limits too.
const PENDING_BYTES_MAX: usize = if cfg!(test) { 3 << 10 } else { 256 << 10 };
/// How much is kept of what sled has too.
const COPIED_BYTES_MAX: usize = if cfg!(test) { 2 << 10 } else { 192 << 10 };
/// About what an entry costs besides its key and value.
const ENTRY_BYTES: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Front {
    /// The encoded root, unless nothing is indexed.
    #[serde(with = "serde_bytes")]
    pub root: Option<Vec<u8>>,
    /// The position of sled's own root.
    pub base: u64,
    /// Whether sled's last update is known to have ended. If it was cut off, sled holds entries that are ahead
    /// of its root, and a power cut could take those away without changing `base`. A front must not rely on
    /// them, so it is not saved until an update has moved sled's root.
    #[serde(skip)]
    is_settled: bool,
    entries: BTreeMap<Vec<u8>, FrontEntry>,
    /// The number of entries ever put in, which orders them by age.
    count: u64,
    #[serde(skip)]
    added_bytes: usize,
    #[serde(skip)]
    is_saved: bool,
    /// The file stays open. So if someone deletes the index, a later save cannot land in the one that replaces it.
    #[serde(skip)]
    file: Option<Arc<dyn DiskFile>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FrontEntry {
    /// `None` says that sled has nothing under the key.
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
    /// Sled does not have the value yet.
    pub is_pending: bool,
    /// What the front's `count` was when this was put in. The lowest are dropped first.
    number: u64,
}

impl Front {
    /// An empty front for a sled that has this root, at the position `base`.
    pub fn over(root: Option<Vec<u8>>, base: u64) -> Self {
        Self { root, base, ..Self::default() }
    }

    /// The file's content, if it is there and intact.
    pub fn load(disk: &dyn Disk, path: &Path) -> Option<Self> {
        let file = disk.open(path, true).ok()?;
        let mut bytes = vec![0; file.length().ok()?? as usize];
        // A short read fails the checksum.
        file.read(0, &mut bytes).ok()?;
        let (body, _) = bytes.split_last_chunk().filter(|(body, crc)| **crc == checksum(body))?;
        Some(Self { is_settled: true, is_saved: true, file: Some(file), ..postcard::from_bytes(body).ok()? })
    }

    /// Writes the file in place, so the caller must have the index's lock.
    pub fn save(&mut self, disk: &dyn Disk, path: &Path) -> io::Result<()> {
        if self.is_saved || !self.is_settled {
            return Ok(());
        }
        self.trim();
        let mut bytes = postcard::to_stdvec(self).expect("stored types have known lengths");
        bytes.extend(checksum(&bytes));
        let file = match self.file.take() {
            Some(file) => file,
            None => if_found(disk.open(path, true))?.map_or_else(|| disk.create(path, 0o666), Ok)?,
        };
        let file = self.file.insert(file);
        file.write(0, &bytes)?;
        file.shorten(bytes.len() as u64)?;
        self.is_saved = true;
        Ok(())
    }

    /// Makes the file fail its checksum, durably. This comes before each change to sled.
    pub fn invalidate(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.shorten(1).and_then(|()| file.sync()))
    }

    pub fn get(&self, key: &[u8]) -> Option<&FrontEntry> {
        self.entries.get(key)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Vec<u8>, &FrontEntry)> {
        self.entries.iter()
    }

    /// The entries that sled lacks.
    pub fn pending(&self) -> Vec<Pair> {
        let pending = self.entries.iter().filter(|(_, entry)| entry.is_pending);
        pending.filter_map(|(key, entry)| Some((key.clone(), entry.value.clone()?))).collect()
    }

    /// `None` if the front can take `new` by itself. Otherwise sled must take `new`, and also the pending entries
    /// that this returns.
    pub fn overflow(&self, new: &[Pair]) -> Option<Vec<Pair>> {
        let replaced: HashSet<_, foldhash::fast::RandomState> = new.iter().map(|(key, _)| key).collect();
        let others = self.entries.iter().filter(|(key, entry)| entry.is_pending && !replaced.contains(key));
        let others = others.filter_map(|(key, entry)| Some((key, entry.value.as_ref()?)));
        let all = others.clone().chain(new.iter().map(|(key, value)| (key, value)));
        let bytes: usize = all.map(|(key, value)| cost(key, Some(value))).sum();
        if self.is_settled && bytes <= PENDING_BYTES_MAX {
            return None;
        }
        Some(others.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// Keeps a copy of what sled has under a key.
    pub fn copy(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.put(key, value, false);
        if self.added_bytes > COPIED_BYTES_MAX {
            self.trim();
        }
    }

    /// Takes an update whose most wanted entries come last. With a new `base`, sled has taken its overflow.
    pub fn update(&mut self, new: Vec<Pair>, root: Vec<u8>, base: Option<u64>) {
        // Readers wait during this, so entries that sled has and that could never fit are not put in.
        let skipped =
            if base.is_some() { new.len().saturating_sub(COPIED_BYTES_MAX / ENTRY_BYTES) } else { 0 };
        for (number, (key, value)) in new.into_iter().enumerate() {
            if number < skipped {
                self.entries.remove(&key);
            } else {
                self.put(key, Some(value), true);
            }
        }
        if let Some(base) = base {
            for entry in self.entries.values_mut() {
                entry.is_pending = false;
            }
            self.base = base;
            self.is_settled = true;
        }
        self.root = Some(root);
        self.is_saved = false;
    }

    fn put(&mut self, key: Vec<u8>, value: Option<Vec<u8>>, is_pending: bool) {
        self.added_bytes += cost(&key, value.as_ref());
        self.entries.insert(key, FrontEntry { value, is_pending, number: self.count });
        self.count += 1;
        self.is_saved = false;
    }

    /// Keeps the newest copies that fit.
    fn trim(&mut self) {
        let copies = self.entries.iter().filter(|(_, entry)| !entry.is_pending);
        let mut copies: Vec<_> = copies.collect();
        copies.sort_unstable_by_key(|(_, entry)| std::cmp::Reverse(entry.number));
        let mut room = COPIED_BYTES_MAX;
        let mut surplus = Vec::new();
        for (key, entry) in copies {
            match room.checked_sub(cost(key, entry.value.as_ref())) {
                Some(left) => room = left,
                None => surplus.push(key.clone()),
            }
        }
        for key in surplus {
            self.entries.remove(&key);
        }
        self.added_bytes = 0;
    }
}

fn cost(key: &[u8], value: Option<&Vec<u8>>) -> usize {
    ENTRY_BYTES + key.len() + value.map_or(0, Vec::len)
}

fn checksum(body: &[u8]) -> [u8; 4] {
    crc32fast::hash(body).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::store::disk::RealDisk;

    fn pair(key: &str, bytes: usize) -> Pair {
        (key.into(), vec![7; bytes])
    }

    #[test]
    fn sled_takes_the_first_update_and_then_only_what_overflows() {
        let mut front = Front::over(Some(vec![1]), 10);
        assert_eq!(front.overflow(&[pair("a", 1)]), Some(Vec::new()));
        front.update(vec![pair("a", 1)], vec![2], Some(20));
        let halves = vec![pair("b", PENDING_BYTES_MAX / 2), pair("c", 1)];
        assert_eq!(front.overflow(&halves), None);
        front.update(halves.clone(), vec![3], None);
        assert_eq!(front.overflow(&halves), None);
        let more = [pair("c", 2), pair("d", PENDING_BYTES_MAX / 2)];
        assert_eq!(front.overflow(&more), Some(halves[..1].to_vec()));
    }

    #[test]
    fn an_update_too_large_to_keep_leaves_no_stale_copy() {
        let mut front = Front::default();
        front.copy("0".into(), None);
        front.update((0..5000).map(|number| pair(&number.to_string(), 1)).collect(), vec![1], Some(10));
        assert!(front.get(b"0").is_none() && front.get(b"4999").is_some());
    }

    #[test]
    fn copies_from_a_sled_that_may_be_half_written_are_not_saved() {
        let folder = tempfile::tempdir().unwrap();
        let mut front = Front::over(Some(vec![1]), 10);
        front.copy("a".into(), Some(vec![7]));
        front.save(&RealDisk::at(folder.path()).unwrap(), &folder.path().join("front")).unwrap();
        assert!(!folder.path().join("front").exists());
    }

    #[test]
    fn a_save_keeps_what_sled_lacks_and_the_newest_copies_until_it_is_invalidated() {
        let folder = tempfile::tempdir().unwrap();
        let mut front = Front::default();
        let disk = RealDisk::at(folder.path()).unwrap();
        let path = folder.path().join("front");
        front.update(Vec::new(), vec![0], Some(10));
        front.update(vec![pair("pending", COPIED_BYTES_MAX)], vec![1], None);
        for (key, value) in ["old", "new"].map(|key| pair(key, COPIED_BYTES_MAX / 2)) {
            front.copy(key, Some(value));
        }
        front.save(&disk, &path).unwrap();
        let loaded = Front::load(&disk, &path).unwrap();
        assert_eq!(loaded.entries().map(|(key, _)| &key[..]).collect::<Vec<_>>(), [&b"new"[..], b"pending"]);
        loaded.invalidate().unwrap();
        assert!(Front::load(&disk, &path).is_none());
    }
}
