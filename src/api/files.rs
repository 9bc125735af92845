//! Files on their way to a ledger, or from it.
//!
//! For a server they pass through a scratch ledger on this machine, so that folders, links and
//! digests are handled by the same code wherever the real one is.

use std::collections::BTreeSet;
use std::io::{Read, Seek};

use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Admission, Subject, block_on, client::remote::Remote};
use crate::contract::{Actor, LEDGER};
use crate::ledger::{Attachments, Commit, Ledger, TempFolder, TempKind};
use crate::value::{Digest, FileKind, FileRef};
use crate::{Code, Error, Result};

/// Enough for the small files of a folder to share the server's syncs.
const UPLOADS_AT_ONCE: usize = 16;

/// Attach files with `files.ledger.attach_path(&mut files.attachments, …)`, and bring fetched ones
/// back with `files.ledger.restore(…)`. Use that ledger for nothing else: it may be a scratch one.
pub struct Files {
    pub ledger: Ledger,
    pub attachments: Attachments,
    _scratch: Option<TempFolder>,
}

/// A stored artifact. With a `path` added, it is a reference to a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stored {
    pub sha256: Digest,
    pub size: u64,
}

impl Files {
    pub(super) fn within(ledger: &Ledger) -> Self {
        Self { ledger: ledger.clone(), attachments: Attachments::default(), _scratch: None }
    }

    pub(super) fn apart() -> Result<Self> {
        let scratch = TempFolder::new(TempKind::Other).map_err(no_room)?;
        let ledger = Ledger::init(scratch.path(), &Actor::local(LEDGER)?)?;
        Ok(Self { ledger, attachments: Attachments::default(), _scratch: Some(scratch) })
    }

    /// Commits the attachments that are waiting.
    fn settle(&mut self) -> Result<()> {
        let attachments = std::mem::take(&mut self.attachments);
        self.ledger.commit(Commit { attachments, ..Commit::new(&Actor::local(LEDGER)?) }).map(drop)
    }

    /// Sends those of the `named` that are here. The others are taken to be on the server already.
    pub(super) fn upload(&mut self, remote: &Remote, named: &[FileRef]) -> Result<()> {
        self.settle()?;
        let mut digests = BTreeSet::new();
        for file in named {
            if self.ledger.has_artifact(&file.sha256)? {
                digests.extend(self.ledger.files_of(file)?.iter().chain([file]).map(|file| file.sha256));
            }
        }
        let upload = async |sha256| remote.upload(self.ledger.open_artifact(&sha256)?).await.map(drop);
        block_on(stream::iter(digests).map(upload).buffer_unordered(UPLOADS_AT_ONCE).try_collect())
    }

    pub(super) fn download(&mut self, remote: &Remote, named: &[FileRef]) -> Result<()> {
        // A folder may list one artifact many times, as it does for its empty folders.
        let mut seen = BTreeSet::new();
        for file in named.iter().filter(|file| seen.insert((file.sha256, file.kind))) {
            let mut copy = tempfile::tempfile().map_err(no_room)?;
            match block_on(remote.download(&file.sha256, &mut copy)) {
                // A value can look like a reference to something that was never stored.
                Err(error) if error.code() == Code::UnknownArtifact => continue,
                copied => copied?,
            };
            copy.rewind().map_err(no_room)?;
            self.ledger.attach_reader(&mut self.attachments, &file.path, &mut copy)?;
            if file.kind == FileKind::Folder {
                self.settle()?;
                self.download(remote, &self.ledger.files_of(file)?)?;
            }
        }
        self.settle()
    }
}

impl Admission {
    /// Answers [`super::Route::STORE_ARTIFACT`]. The digest is of the bytes that arrived, never a claim.
    pub(crate) fn store_artifact(self, source: &mut dyn Read) -> Result<Stored> {
        let mut call = self.about(&[])?;
        let ledger = call.ledger().clone();
        let file = ledger.attach_reader(&mut call.attachments, "the upload", source)?;
        ledger.store_uploads(&call.actor, call.attachments)?;
        Ok(Stored { sha256: file.sha256, size: file.size.unwrap_or(0) })
    }

    /// Answers [`super::Route::GET_ARTIFACT`].
    pub(crate) fn open_artifact(self, sha256: &Digest) -> Result<Box<dyn Read + Send>> {
        self.about(&[Subject::File(sha256)])?.ledger().open_artifact(sha256)
    }
}

fn no_room(cause: std::io::Error) -> Error {
    Error::io("use the temporary folder", cause)
}
