//! Reads the text of a review's files, within a limit.

use crate::ledger::Ledger;
use crate::value::{Digest, FileKind, FileRef, ManifestEntry, words};

/// The most that is read of the files' text, for the contract and again for each comparison.
const TEXT_BYTES_MAX: u64 = 4 << 20;
/// What a file counts for at least, which bounds the number of reads.
const FILE_BYTES_MIN: u64 = 4 << 10;

words! {
    /// Why a review has no text for a file.
    #[non_exhaustive]
    NotShown {
        EmptyFolder = "empty_folder",
        /// It is not UTF-8, or it holds a NUL.
        Binary = "binary",
        /// It does not fit in what is left of the review's 4 MiB of text.
        TooLarge = "too_large",
        /// The ledger does not hold it, or holds other bytes.
        Unreadable = "unreadable",
    }
}

pub(super) struct Texts<'a> {
    pub ledger: &'a Ledger,
    budget_bytes: u64,
}

impl NotShown {
    /// The reason, as words that follow "it is".
    pub(crate) fn phrase(self) -> &'static str {
        match self {
            Self::EmptyFolder => "an empty folder",
            Self::Binary => "not UTF-8 text",
            Self::TooLarge => "more than fits in a review",
            Self::Unreadable => "missing from the ledger, or damaged",
        }
    }
}

impl<'a> Texts<'a> {
    pub fn new(ledger: &'a Ledger) -> Self {
        Self { ledger, budget_bytes: TEXT_BYTES_MAX }
    }

    /// A file's whole text, or a link's target.
    pub fn read(&mut self, file: &FileRef) -> Result<String, NotShown> {
        if file.kind == FileKind::Folder {
            // A folder with members is read through them, unless they cannot be listed.
            return Err(if is_empty_folder(file) { NotShown::EmptyFolder } else { NotShown::Unreadable });
        }
        if file.size.unwrap_or(0).max(FILE_BYTES_MIN) > self.budget_bytes {
            return Err(NotShown::TooLarge);
        }
        // A reference's size is only a claim, so the read itself is bounded.
        let allowed = self.budget_bytes;
        let bytes = self.ledger.read_artifact_start(&file.sha256, allowed + 1);
        let read = bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        self.budget_bytes = allowed.saturating_sub(read.max(FILE_BYTES_MIN));
        let bytes = bytes.map_err(|_| NotShown::Unreadable)?;
        if read > allowed {
            return Err(NotShown::TooLarge);
        }
        if Digest::of(&bytes) != file.sha256 {
            return Err(NotShown::Unreadable);
        }
        match String::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Ok(text),
            Ok(_) | Err(_) => Err(NotShown::Binary),
        }
    }
}

pub(super) fn is_empty_folder(file: &FileRef) -> bool {
    file.kind == FileKind::Folder && file.sha256 == Digest::of(ManifestEntry::EMPTY_FOLDER)
}
