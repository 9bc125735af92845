//! The last commit that any process acknowledged, noted beside the index after each sync.
//!
//! It is never synced, so it may lag, but it is never ahead. A log that falls short of it has lost
//! acknowledged events, even if sled has not been written for a while.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::value::Digest;

const BYTES: usize = 8 + 32 + 4;

pub(in crate::ledger) struct Witness {
    path: PathBuf,
    file: Option<File>,
}

impl Witness {
    pub fn new(index_folder: &Path) -> Self {
        Self { path: index_folder.join("acknowledged"), file: None }
    }

    /// The position and hash, if they were noted and are intact.
    pub fn read(&self) -> Option<(u64, Digest)> {
        let bytes: [u8; BYTES] = fs::read(&self.path).ok()?.try_into().ok()?;
        let (position, rest) = bytes.split_first_chunk()?;
        let noted = (u64::from_le_bytes(*position), Digest(*rest.first_chunk()?));
        (encode(noted.0, &noted.1) == bytes).then_some(noted)
    }

    /// A failure is ignored: the commit is durable, and only this extra check is weakened.
    pub fn note(&mut self, position: u64, hash: &Digest) {
        if self.file.is_none() {
            _ = fs::create_dir_all(self.path.with_file_name(""));
            self.file = File::options().write(true).create(true).truncate(false).open(&self.path).ok();
            _ = self.file.as_ref().map(|file| file.set_len(BYTES as u64));
        }
        _ = self.file.as_ref().map(|file| file.write_all_at(&encode(position, hash), 0));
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
