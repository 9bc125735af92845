//! Files on their way to a ledger, or from it.
//!
//! A ledger and a server are read and written by the same code, in `ledger/artifacts`, so that folders, links
//! and digests get the same checks.

use std::collections::BTreeMap;
use std::{io::Write, path::Path};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Client, Target};
use crate::api::{Request, Route, Subject, block_on};
use crate::ledger::{self, ArtifactSource, Attachments, Ledger, Unstored};
use crate::value::{Digest, FileKind, FileRef};
use crate::{Code, Result};

/// Enough for the small files of a folder to share the server's syncs.
const UPLOADS_AT_ONCE: usize = 16;

/// The files that a request refers to. [`Client::files`] makes one, and [`Client::send_with`] sends it.
#[derive(Default)]
pub struct Files {
    /// The client's ledger, if it is local.
    pub(crate) ledger: Option<Ledger>,
    /// For a local ledger: what rides in the request's commit.
    pub(crate) attachments: Attachments,
    /// For a server: what is uploaded before the request.
    uploads: BTreeMap<Digest, Unstored>,
}

impl Files {
    /// Adds the file or folder at `source`, to appear as `path`. It must stay as it is until it is sent.
    pub fn add_path(&mut self, path: &str, source: &Path) -> Result<FileRef> {
        match &self.ledger {
            Some(ledger) => ledger.attach_path(&mut self.attachments, path, source),
            None => {
                ledger::scan_path(path, source, &mut |sha256, found| _ = self.uploads.insert(sha256, found))
            }
        }
    }

    /// Adds `bytes` as the file `path`.
    pub fn add_bytes(&mut self, path: &str, bytes: &[u8]) -> Result<FileRef> {
        if let Some(ledger) = &self.ledger {
            return ledger.attach_bytes(&mut self.attachments, path, bytes);
        }
        let sha256 = Digest::of(bytes);
        self.uploads.insert(sha256, Unstored::Bytes(bytes.to_owned()));
        Ok(FileRef { path: path.to_owned(), sha256, size: Some(bytes.len() as u64), kind: FileKind::File })
    }
}

impl Client {
    /// A place for the files that a request will refer to.
    pub fn files(&self) -> Result<Files> {
        let Target::Local(service, actor) = &self.0 else { return Ok(Files::default()) };
        Route::STORE_ARTIFACT.access.check(actor)?;
        Ok(Files { ledger: Some(service.ledger().clone()), ..Files::default() })
    }

    /// Sends a request together with the files that it refers to.
    pub fn send_with<R: Request>(&self, request: R, files: Files) -> Result<R::Reply> {
        match &self.0 {
            Target::Local(service, actor) => {
                service.admit(actor, &R::ROUTE)?.with(files.attachments).wait_for_answer(request)
            }
            Target::Remote(_) => {
                self.store(files)?;
                self.send(request)
            }
        }
    }

    /// Stores files for later requests to refer to.
    pub fn store(&self, files: Files) -> Result<()> {
        match &self.0 {
            Target::Local(service, actor) => {
                Route::STORE_ARTIFACT.access.check(actor)?;
                service.ledger().store_uploads(actor, files.attachments)
            }
            Target::Remote(remote) => {
                let uploads = stream::iter(files.uploads).map(|(sha256, bytes)| remote.upload(sha256, bytes));
                block_on(uploads.buffer_unordered(UPLOADS_AT_ONCE).try_collect())
            }
        }
    }

    /// Writes an artifact to `target` and returns its length. Damage is an error, after the last byte.
    pub fn copy_artifact(&self, sha256: &Digest, target: &mut dyn Write) -> Result<u64> {
        match &self.0 {
            Target::Local(service, actor) => {
                let call = service.admit(actor, &Route::GET_ARTIFACT)?.about(&[Subject::File(sha256)])?;
                call.ledger().copy_artifact(sha256, target)
            }
            Target::Remote(remote) => block_on(remote.download(sha256, target)),
        }
    }

    /// Like [`Ledger::files_of`].
    pub fn files_of(&self, file: &FileRef) -> Result<Vec<FileRef>> {
        ledger::files_of(self, file)
    }

    /// Like [`Ledger::restore`].
    pub fn restore(&self, file: &FileRef, folder: &Path) -> Result<()> {
        ledger::restore(self, file, folder)
    }
}

/// A client finds only the artifacts that its caller may read.
impl ArtifactSource for Client {
    fn has_artifact(&self, sha256: &Digest) -> Result<bool> {
        match &self.0 {
            Target::Local(service, actor) => {
                match service.admit(actor, &Route::GET_ARTIFACT)?.about(&[Subject::File(sha256)]) {
                    Err(error) if error.code() == Code::UnknownArtifact => Ok(false),
                    call => call?.ledger().has_artifact(sha256),
                }
            }
            Target::Remote(remote) => block_on(remote.has_artifact(sha256)),
        }
    }

    fn copy_artifact(&self, sha256: &Digest, target: &mut dyn Write) -> Result<u64> {
        Client::copy_artifact(self, sha256, target)
    }
}
