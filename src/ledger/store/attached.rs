//! Tells the files of a request that was never committed from those that someone stored for later.
//!
//! A file that an attachment brings in gets a mark, `artifacts/SHA256.attached`, and a commit that
//! carries the attachment takes the mark away. For each process that attached the file, the mark
//! names a temporary file which that process keeps locked. Once none of them is locked, nobody can
//! commit the attachment any more.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::disk::{Cursor, Disk, DiskFile, if_found, temporary_name};
use crate::value::Digest;

const MARK: &str = "attached";

pub(super) struct AttachmentMarks {
    disk: Arc<dyn Disk>,
    ledger_folder: PathBuf,
    artifacts: PathBuf,
    /// Made for the first mark.
    process_file: Mutex<Option<ProcessFile>>,
}

struct ProcessFile {
    name: String,
    _locked: Arc<dyn DiskFile>,
}

impl AttachmentMarks {
    pub fn new(disk: Arc<dyn Disk>, ledger_folder: &Path, artifacts: &Path) -> Self {
        let process_file = Mutex::default();
        Self { disk, ledger_folder: ledger_folder.to_owned(), artifacts: artifacts.to_owned(), process_file }
    }

    /// Marks an artifact that is about to be stored for the first time.
    pub fn mark(&self, sha256: &Digest) -> io::Result<()> {
        let line = self.process_line()?;
        match self.disk.create(&self.path(sha256), 0o666) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => self.join(sha256),
            created => created?.write(0, line.as_bytes()),
        }
    }

    /// Adds this process to an artifact's mark, if it has one.
    pub fn join(&self, sha256: &Digest) -> io::Result<()> {
        match if_found(self.disk.open(&self.path(sha256), true)) {
            Ok(Some(mark)) => mark.write(mark.length()?.unwrap_or(0), self.process_line()?.as_bytes()),
            Ok(None) => Ok(()),
            // Another user made the mark. Without one, the file is kept like any upload.
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => self.remove(sha256),
            Err(cause) => Err(cause),
        }
    }

    pub fn remove(&self, sha256: &Digest) -> io::Result<()> {
        self.disk.remove(&self.path(sha256))
    }

    /// The marked artifacts whose processes have all ended.
    pub fn abandoned(&self) -> io::Result<Vec<Digest>> {
        let mut abandoned = Vec::new();
        for path in self.disk.list(&self.artifacts)? {
            if path.extension().is_some_and(|extension| extension == MARK)
                && let Some(sha256) = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok())
                && !self.has_live_process(&path)?
            {
                abandoned.push(sha256);
            }
        }
        Ok(abandoned)
    }

    fn has_live_process(&self, mark: &Path) -> io::Result<bool> {
        // A mark that has just gone was committed.
        let Some(file) = if_found(self.disk.open(mark, false))? else { return Ok(true) };
        let mut names = Vec::new();
        Cursor { file, offset: 0 }.read_to_end(&mut names)?;
        // A power cut may have left zeros in the mark.
        for name in String::from_utf8_lossy(&names).split(['\n', '\0']).filter(|name| !name.is_empty()) {
            if let Some(process_file) = if_found(self.disk.open(&self.ledger_folder.join(name), false))?
                && !process_file.claim()?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn process_line(&self) -> io::Result<String> {
        let mut process_file = self.process_file.lock();
        let process_file = match &mut *process_file {
            Some(process_file) => process_file,
            empty => {
                let name = temporary_name();
                let locked = self.disk.create(&self.ledger_folder.join(&name), 0o444)?;
                locked.claim()?;
                empty.insert(ProcessFile { name, _locked: locked })
            }
        };
        Ok(format!("{}\n", process_file.name))
    }

    fn path(&self, sha256: &Digest) -> PathBuf {
        self.artifacts.join(format!("{sha256}.{MARK}"))
    }
}

impl Drop for AttachmentMarks {
    fn drop(&mut self) {
        if let Some(process_file) = self.process_file.get_mut() {
            _ = self.disk.remove(&self.ledger_folder.join(&process_file.name));
        }
    }
}
