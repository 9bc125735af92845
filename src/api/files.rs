//! The requests that store and read an artifact. Their bodies are not JSON.

use std::io::Read;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Admission, Subject};
use crate::{Result, value::Digest};

/// A stored artifact. With a `path` added, it is a reference to a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Stored {
    pub sha256: Digest,
    pub size: u64,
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

    /// The same, with at most the artifact's first `bytes_max`.
    pub(crate) fn read_artifact_start(self, sha256: &Digest, bytes_max: u64) -> Result<Vec<u8>> {
        self.about(&[Subject::File(sha256)])?.ledger().read_artifact_start(sha256, bytes_max)
    }
}
