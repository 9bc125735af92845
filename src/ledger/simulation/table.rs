//! A stand-in for sled on the simulated disk. Like sled, it appends each insert to a file that it never
//! syncs, and recovers the inserts up to the first that did not reach the disk whole.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::ledger::store::disk::{Cursor, Disk, DiskFile, if_found};
use crate::ledger::store::table::{Bytes, Table};

pub(super) struct FileTable {
    file: Arc<dyn DiskFile>,
    content: Mutex<Content>,
}

#[derive(Default)]
struct Content {
    entries: BTreeMap<Vec<u8>, Bytes>,
    length: u64,
    /// A checksum of all inserts so far, so that one left over from an earlier life never fits.
    checksum: u32,
}

impl FileTable {
    pub fn open(disk: &dyn Disk, folder: &Path) -> io::Result<Self> {
        disk.create_folder(folder)?;
        let path = folder.join("db");
        let file = if_found(disk.open(&path, true))?.map_or_else(|| disk.create(&path, 0o666), Ok)?;
        let mut bytes = Vec::with_capacity(file.length()?.unwrap_or(0) as usize + 1);
        Cursor { file: file.clone(), offset: 0 }.read_to_end(&mut bytes)?;

        let mut content = Content::default();
        while let Ok(((key, value, checksum), rest)) =
            postcard::take_from_bytes::<(&[u8], &[u8], u32)>(&bytes[content.length as usize..])
            && checksum == content.checksum_with(key, value)
        {
            content.add(key, value, (bytes.len() - rest.len()) as u64);
        }
        if content.length < bytes.len() as u64 {
            file.shorten(content.length)?;
        }
        Ok(Self { file, content: Mutex::new(content) })
    }
}

impl Content {
    fn checksum_with(&self, key: &[u8], value: &[u8]) -> u32 {
        crc32fast::hash(&[&self.checksum.to_le_bytes(), key, value].concat())
    }

    fn add(&mut self, key: &[u8], value: &[u8], end: u64) {
        self.checksum = self.checksum_with(key, value);
        self.entries.insert(key.to_vec(), value.into());
        self.length = end;
    }
}

impl Table for FileTable {
    fn first_from(&self, key: &[u8]) -> io::Result<Option<(Bytes, Bytes)>> {
        let content = self.content.lock();
        let found = content.entries.range(key.to_vec()..).next();
        Ok(found.map(|(key, value)| (key[..].into(), value.clone())))
    }

    fn last_before(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.content.lock().entries.range(..key.to_vec()).next_back().map(|(key, _)| key[..].into()))
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.content.lock().entries.get(key).cloned())
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let mut content = self.content.lock();
        let insert =
            (serde_bytes::Bytes::new(key), serde_bytes::Bytes::new(value), content.checksum_with(key, value));
        let bytes = postcard::to_stdvec(&insert).unwrap();
        self.file.write(content.length, &bytes)?;
        let end = content.length + bytes.len() as u64;
        content.add(key, value, end);
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}
