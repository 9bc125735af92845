//! One small file in front of sled, with the entries that were last written or read.
//!
//! Opening sled takes longer than the rest of a command, and most commands are about jobs in recent use.
//! A save is not synced. If the file is missing or torn, the index is what sled holds, which reaches less far.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::{fs::File, os::unix::fs::FileExt, path::Path};

use serde::{Deserialize, Serialize};

/// Past this many bytes that sled lacks, they are written to it.
const PENDING_BYTES_MAX: usize = 256 << 10;
/// How much is kept of what sled has too.
const COPIED_BYTES_MAX: usize = 192 << 10;
/// About what an entry costs besides its key and value.
const ENTRY_BYTES: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Front {
    /// The encoded root, unless nothing is indexed.
    #[serde(with = "serde_bytes")]
    pub root: Option<Vec<u8>>,
    /// The position of sled's own root.
    pub base: u64,
    entries: BTreeMap<Vec<u8>, Entry>,
    /// The number of entries ever put in.
    count: u64,
    #[serde(skip)]
    added_bytes: usize,
    #[serde(skip)]
    is_saved: bool,
    /// Kept open, so that nothing is written into a new index if someone deletes this one meanwhile.
    #[serde(skip)]
    file: Option<File>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    /// `None` says that sled has nothing under the key.
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
    /// Sled does not have the value yet.
    pub is_pending: bool,
    number: u64,
}

impl Front {
    /// An empty front for a sled that has this root, at the position `base`.
    pub fn over(root: Option<Vec<u8>>, base: u64) -> Self {
        Self { root, base, ..Self::default() }
    }

    /// The file's content, if it is there and intact.
    pub fn load(path: &Path) -> Option<Self> {
        let (mut file, mut bytes) = (File::options().read(true).write(true).open(path).ok()?, Vec::new());
        file.read_to_end(&mut bytes).ok()?;
        let (body, _) = bytes.split_last_chunk().filter(|(body, crc)| **crc == checksum(body))?;
        Some(Self { is_saved: true, file: Some(file), ..postcard::from_bytes(body).ok()? })
    }

    /// Needs the index's lock, since it writes in place.
    pub fn save(&mut self, path: &Path) -> io::Result<()> {
        if self.is_saved || self.root.is_none() {
            return Ok(());
        }
        self.trim();
        let mut bytes = postcard::to_stdvec(self).expect("stored types have known lengths");
        bytes.extend(checksum(&bytes));
        let file = self.file.take().map_or_else(|| File::create(path), Ok)?;
        let file = self.file.insert(file);
        file.write_all_at(&bytes, 0).and_then(|()| file.set_len(bytes.len() as u64))?;
        self.is_saved = true;
        Ok(())
    }

    /// Makes the file unreadable, durably, so that it is never found over a sled that has moved on.
    pub fn spoil(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.set_len(1).and_then(|()| file.sync_data()))
    }

    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Vec<u8>, &Entry)> {
        self.entries.iter()
    }

    /// The entries that sled would lack if `new` were added, if they are too many to keep from it.
    pub fn overflow(&self, new: &[(Vec<u8>, Vec<u8>)]) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
        let pending = self.entries.iter().filter(|(_, entry)| entry.is_pending);
        let pending = pending.filter_map(|(key, entry)| Some((key, entry.value.as_ref()?)));
        let all: BTreeMap<_, _> = pending.chain(new.iter().map(|(key, value)| (key, value))).collect();
        let bytes: usize = all.iter().map(|(key, value)| cost(key, Some(value))).sum();
        // Sled takes the first update too, so an index always has its files.
        (bytes > PENDING_BYTES_MAX || self.base == 0)
            .then(|| all.into_iter().map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// Keeps a copy of what sled has under a key.
    pub fn copy(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.put(key, value, false);
        if self.added_bytes > COPIED_BYTES_MAX {
            self.trim();
        }
    }

    /// Takes an update whose most wanted entries come last. With a new `base`, sled has taken its overflow.
    pub fn update(&mut self, new: Vec<(Vec<u8>, Vec<u8>)>, root: Vec<u8>, base: Option<u64>) {
        new.into_iter().for_each(|(key, value)| self.put(key, Some(value), true));
        if let Some(base) = base {
            self.entries.values_mut().for_each(|entry| entry.is_pending = false);
            self.base = base;
        }
        (self.root, self.is_saved) = (Some(root), false);
    }

    fn put(&mut self, key: Vec<u8>, value: Option<Vec<u8>>, is_pending: bool) {
        self.added_bytes += cost(&key, value.as_ref());
        self.entries.insert(key, Entry { value, is_pending, number: self.count });
        (self.count, self.is_saved) = (self.count + 1, false);
    }

    /// Keeps the newest copies that fit.
    fn trim(&mut self) {
        let copies = self.entries.iter().filter(|(_, entry)| !entry.is_pending);
        let mut copies: Vec<_> = copies.collect();
        copies.sort_unstable_by_key(|(_, entry)| std::cmp::Reverse(entry.number));
        let mut room = COPIED_BYTES_MAX;
        let surplus = copies.into_iter().filter(|(key, entry)| {
            room.checked_sub(cost(key, entry.value.as_ref())).map(|left| room = left).is_none()
        });
        for key in surplus.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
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
