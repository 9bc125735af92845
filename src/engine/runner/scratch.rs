//! Where job folders live: one locked folder for each runner, in the system's temporary folder.
//!
//! Outside the workspace, no tool finds the user's repository or settings by looking upwards.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::ledger::{Ledger, TempFolder, TempKind, remove_folder};

/// What one command needs: its own folder, and its temporary one.
const SPARES: usize = 2;

pub(super) struct Scratch {
    folder: TempFolder,
    made: AtomicU64,
    /// Folders that nothing has used yet.
    spares: Mutex<Vec<PathBuf>>,
}

/// A new, empty folder, which is removed when this is dropped.
pub(super) struct Fresh {
    pub path: PathBuf,
    within: Arc<Scratch>,
}

impl Scratch {
    pub(super) fn create(ledger: &Ledger) -> io::Result<Self> {
        let folder = TempFolder::new(TempKind::Jobs)?.noted_in(ledger);
        Ok(Self { folder, made: AtomicU64::new(0), spares: Mutex::default() })
    }

    /// False once something has cleaned the temporary folder under a long-lived runner.
    pub(super) fn exists(&self) -> bool {
        self.folder.exists()
    }

    pub(super) fn fresh(self: &Arc<Self>) -> io::Result<Fresh> {
        let spare = self.spares.lock().pop();
        let path = spare.filter(|path| path.is_dir()).map_or_else(|| self.make_folder(), Ok)?;
        Ok(Fresh { path, within: self.clone() })
    }

    /// This sets no `errno`, so that it can be called beside a keeper.
    fn make_folder(&self) -> io::Result<PathBuf> {
        let path = self.folder.path().join(self.made.fetch_add(1, Ordering::Relaxed).to_string());
        rustix::fs::mkdir(&path, rustix::fs::Mode::from_raw_mode(0o777))?;
        Ok(path)
    }
}

impl Fresh {
    /// Makes the next command's folders, for a caller who has time to spare.
    pub(super) fn restock(&self) {
        while self.within.spares.lock().len() < SPARES
            && let Ok(path) = self.within.make_folder()
        {
            self.within.spares.lock().push(path);
        }
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        if let Err(cause) = remove_folder(&self.path) {
            tracing::warn!("cannot remove {}: {cause}", self.path.display());
        }
    }
}
