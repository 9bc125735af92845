//! The last commit that any process acknowledged, noted after each sync.
//!
//! The note is never synced, so it may lag, but it is never ahead. A log that falls short of it has lost
//! acknowledged events. It lies outside the index, so that deleting the index takes no proof away.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::store::disk::{Cursor, Disk, DiskFile, RealDisk};
use crate::value::Digest;

pub(super) const FILE: &str = "acknowledged";
const BYTES: usize = 8 + 32 + 4;

pub(super) struct LastAck {
    disk: Arc<RealDisk>,
    path: PathBuf,
    /// Where a ledger of version 0.1.0 has its note.
    path_in_index: PathBuf,
    file: Option<Arc<dyn DiskFile>>,
}

impl LastAck {
    pub fn new(disk: Arc<RealDisk>, path: PathBuf, index_folder: &Path) -> Self {
        Self { disk, path, path_in_index: index_folder.join(FILE), file: None }
    }

    /// The position and hash, if they were noted and are intact.
    pub fn read(&self) -> Option<(u64, Digest)> {
        self.read_at(&self.path).max(self.read_at(&self.path_in_index))
    }

    /// A failure is ignored: the commit is durable, and only this extra check is weakened.
    pub fn note(&mut self, position: u64, hash: &Digest) {
        _ = self.write(position, hash);
    }

    /// Takes a note out of the index, if there is one. Needs the log's lock.
    pub fn move_out_of_index(&mut self) {
        if self.read_at(&self.path_in_index).is_some()
            && let Some((position, hash)) = self.read()
            && self.write(position, &hash).is_ok()
        {
            _ = self.disk.remove(&self.path_in_index);
        }
    }

    /// Makes the next note open the file again, which someone may have deleted to accept a loss.
    pub fn close(&mut self) {
        self.file = None;
    }

    fn read_at(&self, path: &Path) -> Option<(u64, Digest)> {
        let mut bytes = [0; BYTES];
        Cursor { file: self.disk.open(path, false).ok()?, offset: 0 }.read_exact(&mut bytes).ok()?;
        let (position, rest) = bytes.split_first_chunk()?;
        let noted = (u64::from_le_bytes(*position), Digest(*rest.first_chunk()?));
        (encode(noted.0, &noted.1) == bytes).then_some(noted)
    }

    fn write(&mut self, position: u64, hash: &Digest) -> std::io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(match self.disk.open(&self.path, true) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => self.disk.create(&self.path, 0o666)?,
                opened => opened?,
            }),
        };
        file.write(0, &encode(position, hash))
    }
}

fn encode(position: u64, hash: &Digest) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    bytes[..8].copy_from_slice(&position.to_le_bytes());
    bytes[8..40].copy_from_slice(&hash.0);
    let crc = crc32fast::hash(&bytes[..40]);
    bytes[40..].copy_from_slice(&crc.to_le_bytes());
    bytes
}
