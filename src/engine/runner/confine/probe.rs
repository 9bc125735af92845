//! Looks at files that may be missing or unreadable, and notices when a look failed for lack of descriptors.
//!
//! The searches pass over what they cannot open. If that was only for lack of descriptors, their result is
//! wrong: a credential would go unseen, or a tool be denied. So such failures are counted, and [`complete`]
//! discards whatever was worked out while the count rose.

use std::fs::{self, DirEntry};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::Result;
use crate::engine::runner::resources::{is_shortage, shortage};

static SHORTAGES: AtomicU64 = AtomicU64::new(0);

/// The result of `work`, unless this process lacked descriptors or processes meanwhile.
pub(super) fn complete<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = SHORTAGES.load(SeqCst);
    let result = work();
    if SHORTAGES.load(SeqCst) == before { result } else { Err(shortage("confine the command")) }
}

/// Counts a failure, if it is a lack of descriptors or processes.
pub(super) fn note(cause: &io::Error) {
    if is_shortage(cause) {
        SHORTAGES.fetch_add(1, SeqCst);
    }
}

/// What a folder holds, or nothing if it cannot be read.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).inspect_err(note).into_iter().flatten().flatten()
}

/// A file's text, if it can be read.
pub(super) fn text(file: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(file).inspect_err(note).ok()
}
