//! Notices that a ledger's folder was moved, deleted or replaced while this process had it open.
//!
//! Workspaces, confinement and the index are all found by path, so a process cannot follow its ledger.
//! It refuses every request instead, until the folder is back.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::failed;
use crate::{Code, Error, Result};

/// Without the same `log`, a write would be lost. Without the same `lock`, two processes could write at once.
const PARTS: [&str; 2] = ["log", "lock"];

pub(super) struct Location {
    folder: PathBuf,
    parts: Vec<Part>,
}

struct Part {
    path: PathBuf,
    /// While it is open, no other file can get its number.
    file: File,
    identity: (u64, u64),
}

impl Location {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let mut parts = Vec::new();
        for path in PARTS.map(|name| folder.join(name)) {
            let file = File::open(&path)?;
            parts.push(Part { identity: identity(&file.metadata()?), file, path });
        }
        Ok(Self { folder: folder.to_owned(), parts })
    }

    /// Fails unless the folder's path still leads to the ledger that was opened.
    pub fn check(&self) -> Result<()> {
        for part in &self.parts {
            if !part.is_in_place().map_err(failed("find", &part.path))? {
                return Err(moved(&self.folder));
            }
        }
        Ok(())
    }
}

impl Part {
    fn is_in_place(&self) -> io::Result<bool> {
        let found = match fs::metadata(&self.path) {
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(false);
            }
            found => identity(&found?),
        };
        // An overlay file system may renumber a file when it is first changed.
        Ok(found == self.identity || found == identity(&self.file.metadata()?))
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

pub(super) fn moved(folder: &Path) -> Error {
    let message = format!("the ledger at {} was moved, deleted or replaced while in use", folder.display());
    Error::new(Code::LedgerMoved, message)
}
