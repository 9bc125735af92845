//! Artifacts: files, folders, outputs and logs, stored once by SHA-256.
//!
//! A large one is a file of its own, synced before any event names it. A small one is attached to a
//! commit and rides in the log, so it costs no sync.

mod restore;
mod scan;
mod source;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::attachments::{Attachments, attached_bytes};
use super::store::{copy_checked, copy_hashing, failed};
use super::{Ledger, log::large};
use crate::value::{Digest, FileKind, FileRef};
use crate::{Code, Error, Result};
pub(crate) use restore::restore;
use scan::refer_to_path;
pub use source::ArtifactSource;
pub(crate) use source::files_of;

impl Ledger {
    /// Stores `bytes` as the file `path`. The reference holds once `attachments` is committed.
    pub fn attach_bytes(&self, attachments: &mut Attachments, path: &str, bytes: &[u8]) -> Result<FileRef> {
        self.attach_reader(attachments, path, &mut &*bytes)
    }

    /// Like [`Ledger::attach_bytes`], in bounded memory however long `source` is.
    pub fn attach_reader(
        &self,
        attachments: &mut Attachments,
        path: &str,
        source: &mut dyn Read,
    ) -> Result<FileRef> {
        let mut start = Vec::new();
        source
            .take(large::BYTES_MIN as u64)
            .read_to_end(&mut start)
            .map_err(failed("read", path.as_ref()))?;
        let (sha256, size) = if attachments.has_room_for(start.len()) {
            let size = start.len() as u64;
            (attachments.add(start), size)
        } else {
            let (sha256, size) = self.store().put_attached(&mut start.chain(source))?;
            attachments.files.push(sha256);
            (sha256, size)
        };
        Ok(FileRef { path: path.to_owned(), sha256, size: Some(size), kind: FileKind::File })
    }

    /// Stores the file or folder at `source`, to appear as `path`. A folder keeps its empty folders and
    /// its links, but not its ledgers. One with a link that leaves it is refused.
    pub fn attach_path(&self, attachments: &mut Attachments, path: &str, source: &Path) -> Result<FileRef> {
        refer_to_path(path, source, &mut |path, bytes, _| self.attach_reader(attachments, path, bytes))
    }

    /// Whether an artifact with this digest is stored.
    pub fn has_artifact(&self, sha256: &Digest) -> Result<bool> {
        self.read(|projection| projection.has_artifact(sha256))
    }

    /// An artifact's bytes as they are stored. [`Ledger::copy_artifact`] also checks them.
    pub fn open_artifact(&self, sha256: &Digest) -> Result<Box<dyn Read + Send>> {
        if let Some(file) = self.store().open_artifact(sha256)? {
            return Ok(file);
        }
        let event = self.read(|projection| projection.artifact_event(sha256))?;
        let bytes = event.and_then(|event| attached_bytes(&event.content));
        let bytes = bytes
            .ok_or_else(|| Error::new(Code::UnknownArtifact, format!("there is no artifact {sha256}")))?;
        Ok(Box::new(io::Cursor::new(bytes)))
    }

    /// Writes an artifact to `target` and returns its length. Damage is an error, after the last byte.
    pub fn copy_artifact(&self, sha256: &Digest, target: &mut dyn io::Write) -> Result<u64> {
        copy_checked(self.open_artifact(sha256)?, sha256, target)
    }

    /// An artifact's bytes, all in memory.
    pub fn read_artifact(&self, sha256: &Digest) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_artifact(sha256, &mut bytes).map(|_| bytes)
    }

    /// At most the first `bytes_max` of an artifact. They are not checked against its digest.
    pub(crate) fn read_artifact_start(&self, sha256: &Digest, bytes_max: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.open_artifact(sha256)?.take(bytes_max).read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(|cause| Error::io(format_args!("read the artifact {sha256}"), cause))
    }

    /// The files that a reference stands for: itself, or the files, links and empty folders within a
    /// folder, with paths under the folder's.
    pub fn files_of(&self, file: &FileRef) -> Result<Vec<FileRef>> {
        files_of(self, file)
    }

    /// Writes a file or folder to its path under `folder`, replacing files and links of the same names.
    /// It refuses to write through a link beneath `folder`, and to make a link that leaves it.
    pub fn restore(&self, file: &FileRef, folder: &Path) -> Result<()> {
        restore(self, file, folder)
    }
}

/// Where the bytes of an artifact that has yet to be stored can be read.
pub(crate) enum Unstored {
    /// The first `size` bytes of a file, which may be a log that grows.
    File {
        path: PathBuf,
        size: u64,
    },
    Bytes(Vec<u8>),
}

/// The reference that [`Ledger::attach_path`] would give, without storing anything.
pub(crate) fn hash_path(path: &str, source: &Path) -> Result<FileRef> {
    scan_path(path, source, &mut |_, _| {})
}

/// Like [`hash_path`], and tells `found` of each artifact that the reference needs.
pub(crate) fn scan_path(
    path: &str,
    source: &Path,
    found: &mut dyn FnMut(Digest, Unstored),
) -> Result<FileRef> {
    refer_to_path(path, source, &mut |path, reader, on_disk| {
        let mut bytes = Vec::new();
        let copy: &mut dyn io::Write = if on_disk.is_some() { &mut io::sink() } else { &mut bytes };
        let (sha256, size) = copy_hashing(reader, copy).map_err(failed("read", source))?;
        match on_disk {
            Some(file) => found(sha256, Unstored::File { path: file.to_owned(), size }),
            None => found(sha256, Unstored::Bytes(bytes)),
        }
        Ok(FileRef { path: path.to_owned(), sha256, size: Some(size), kind: FileKind::File })
    })
}
