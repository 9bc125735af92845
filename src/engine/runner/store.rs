//! Stores one file or folder that a job produced, unless it holds what must not be kept.

use std::{
    fs::{self, File},
    path::Path,
};

use super::collect::{OutputFolders, unreadable};
use super::confine::Withheld;
use super::{Execution, failed};
use crate::contract::Failure;
use crate::value::FileRef;
use crate::{Class, Error};

impl Execution {
    pub(super) fn store(
        &mut self,
        path: &str,
        places: &OutputFolders,
        subject: &str,
    ) -> Result<FileRef, Failure> {
        let unusable = |fault: String| failed(format_args!("{subject} {fault}"));
        let real = places.find(path).map_err(unusable)?;
        self.require_unhidden(&real).and_then(|()| self.inspect(&real)).map_err(unusable)?;
        let stored = self.executor.shared.ledger.attach_path(&mut self.attachments, path, &real);
        stored.map_err(|error: Error| match error.code().class() {
            Class::BadInput | Class::TooLarge => unusable(format!("cannot be kept: {error}")),
            _ => error.into(),
        })
    }

    /// The engine can read what a confined command cannot, and every token can read what it stores.
    pub(super) fn require_unhidden(&self, real: &Path) -> Result<(), String> {
        match self.confinement.as_ref().and_then(|confinement| confinement.given_away_by(real)) {
            Some(Withheld { path, reason }) => {
                Err(format!("would give away {}, which {}", path.display(), reason.text()))
            }
            None => Ok(()),
        }
    }

    /// Refuses what must not be stored. A secret is not cut out, since that would quietly damage the file.
    fn inspect(&self, top: &Path) -> Result<(), String> {
        let limit_bytes = self.executor.host.limits.file_bytes;
        let mut total_bytes = 0;
        for entry in walkdir::WalkDir::new(top) {
            let entry = entry.map_err(|cause| format!("cannot be read: {cause}"))?;
            let inner = entry.path().strip_prefix(top).unwrap_or(top).to_string_lossy();
            let describe_fault = |fault: String| {
                if inner.is_empty() { fault } else { format!("holds `{inner}`, which {fault}") }
            };
            if let Some(name) = self.secrets.found_in(inner.as_bytes()) {
                return Err(format!("holds a file named after the secret {name}"));
            }
            if entry.file_type().is_symlink() {
                let target = fs::read_link(entry.path()).map_err(unreadable).map_err(describe_fault)?;
                if let Some(name) = self.secrets.found_in(target.as_os_str().as_encoded_bytes()) {
                    return Err(describe_fault(format!("is a link named after the secret {name}")));
                }
                continue;
            }
            if entry.file_type().is_dir() {
                continue;
            }
            if !entry.file_type().is_file() {
                return Err(describe_fault("is a pipe, socket or device, not a regular file".into()));
            }
            let file = File::open(entry.path()).map_err(unreadable).map_err(describe_fault)?;
            total_bytes += file.metadata().map_err(unreadable)?.len();
            if total_bytes > limit_bytes {
                return Err(format!("is larger than `limits.file_bytes`, {limit_bytes}"));
            }
            if !self.secrets.is_empty()
                && let Some(name) = self.secrets.found_in_stream(file).map_err(unreadable)?
            {
                let advice = "if that is no secret, list it under `grants.env` in jobledger.yaml";
                return Err(describe_fault(format!("holds the value of the secret {name}; {advice}")));
            }
        }
        Ok(())
    }
}
