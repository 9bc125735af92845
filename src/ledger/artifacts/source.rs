//! Reading artifacts from a ledger or through a server, with the same checks of digests and listings.

use std::{io::Write, ops::Deref};

use crate::ledger::Ledger;
use crate::ledger::attachments::listed_in;
use crate::value::{Digest, FileKind, FileRef, Manifest};
use crate::{Code, Error, Result};

/// Where artifacts can be read: a [`Ledger`], or a client of one.
pub trait ArtifactSource {
    /// Whether an artifact with this digest is stored.
    fn has_artifact(&self, sha256: &Digest) -> Result<bool>;

    /// Writes an artifact to `target` and returns its length. Damage is an error, after the last byte.
    fn copy_artifact(&self, sha256: &Digest, target: &mut dyn Write) -> Result<u64>;
}

impl ArtifactSource for Ledger {
    fn has_artifact(&self, sha256: &Digest) -> Result<bool> {
        Ledger::has_artifact(self, sha256)
    }

    fn copy_artifact(&self, sha256: &Digest, target: &mut dyn Write) -> Result<u64> {
        Ledger::copy_artifact(self, sha256, target)
    }
}

/// A pointer to a ledger does as well as the ledger, as it would for a parameter of type `&Ledger`.
impl<P: Deref<Target: ArtifactSource>> ArtifactSource for P {
    fn has_artifact(&self, sha256: &Digest) -> Result<bool> {
        (**self).has_artifact(sha256)
    }

    fn copy_artifact(&self, sha256: &Digest, target: &mut dyn Write) -> Result<u64> {
        (**self).copy_artifact(sha256, target)
    }
}

/// [`Ledger::files_of`], for any source.
pub(crate) fn files_of(source: &dyn ArtifactSource, file: &FileRef) -> Result<Vec<FileRef>> {
    if file.kind != FileKind::Folder {
        return Ok(vec![file.clone()]);
    }
    let mut listing = Vec::new();
    source.copy_artifact(&file.sha256, &mut listing)?;
    let manifest: Manifest = serde_json::from_slice(&listing)
        .map_err(|_| Error::new(Code::BadInput, format!("{} is not a stored folder", file.path)))?;
    file.check_manifest(&manifest)?;
    Ok(listed_in(file, manifest))
}
