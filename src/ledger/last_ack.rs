//! The last commit that any process acknowledged, noted after each sync.
//!
//! The note is never synced, so it may lag, but it is never ahead. A log that falls short of it has lost
//! acknowledged events. It lies outside the index, so that deleting the index takes no proof away.
//!
//! While a process has the log's lock, readers in other processes take the note for the end of what is durable.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::store::disk::{Cursor, Disk, DiskFile, RealDisk};
use crate::value::Digest;

pub(super) const FILE: &str = "acknowledged";
const BYTES: usize = 8 + 32 + 4;

/// The last event of an acknowledged commit. The default is the point before the log's first event.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ack {
    pub position: u64,
    pub hash: Digest,
}

pub(super) struct LastAck {
    disk: Arc<RealDisk>,
    path: PathBuf,
    /// Where a ledger of version 0.1.0 has its note.
    path_in_index: PathBuf,
    file: Option<Arc<dyn DiskFile>>,
}

impl Ack {
    /// Whether another event stands in this one's place.
    pub fn contradicts(&self, position: u64, hash: &Digest) -> bool {
        position == self.position && *hash != self.hash
    }
}

impl LastAck {
    pub fn new(disk: Arc<RealDisk>, path: PathBuf, index_folder: &Path) -> Self {
        Self { disk, path, path_in_index: index_folder.join(FILE), file: None }
    }

    /// The note, if there is one and it is intact.
    pub fn read(&self) -> Option<Ack> {
        self.read_at(&self.path).max(self.read_at(&self.path_in_index))
    }

    /// The commit is durable even if this fails. The old note must then go, or readers would stop short at it.
    pub fn note(&mut self, ack: Ack) {
        if self.write(ack).is_err() {
            self.close();
            _ = self.disk.remove(&self.path);
        }
    }

    /// Takes a note out of the index, if there is one. Needs the log's lock.
    pub fn move_out_of_index(&mut self) {
        if self.read_at(&self.path_in_index).is_some()
            && let Some(ack) = self.read()
            && self.write(ack).is_ok()
        {
            _ = self.disk.remove(&self.path_in_index);
        }
    }

    /// Makes the next note open the file again, which someone may have deleted to accept a loss.
    pub fn close(&mut self) {
        self.file = None;
    }

    fn read_at(&self, path: &Path) -> Option<Ack> {
        let mut bytes = [0; BYTES];
        Cursor { file: self.disk.open(path, false).ok()?, offset: 0 }.read_exact(&mut bytes).ok()?;
        let (position, rest) = bytes.split_first_chunk()?;
        let noted = Ack { position: u64::from_le_bytes(*position), hash: Digest(*rest.first_chunk()?) };
        (encode(noted) == bytes).then_some(noted)
    }

    fn write(&mut self, ack: Ack) -> std::io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(match self.disk.open(&self.path, true) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => self.disk.create(&self.path, 0o666)?,
                opened => opened?,
            }),
        };
        file.write(0, &encode(ack))
    }
}

fn encode(Ack { position, hash }: Ack) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    bytes[..8].copy_from_slice(&position.to_le_bytes());
    bytes[8..40].copy_from_slice(&hash.0);
    let crc = crc32fast::hash(&bytes[..40]);
    bytes[40..].copy_from_slice(&crc.to_le_bytes());
    bytes
}
