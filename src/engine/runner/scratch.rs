//! Where job folders live: one locked folder for each runner, in the system's temporary folder.
//!
//! Outside the workspace, no tool finds the user's repository or settings by looking upwards.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::ledger::{Ledger, TempFolder, TempKind, remove_folder};

/// What one command needs: its own folder, and its temporary one.
const SPARES: usize = 2;
/// Folders that are handed back beyond this many are removed.
const SPARES_MAX: usize = 32;

pub(super) struct Scratch {
    folder: TempFolder,
    made: AtomicU64,
    /// Empty folders that no job has.
    spares: Mutex<Vec<PathBuf>>,
    /// The mode and the owner of a new folder.
    as_made: OnceLock<(u32, u32)>,
}

/// A new, empty folder, which is removed when this is dropped.
pub(super) struct FreshFolder {
    pub path: PathBuf,
    within: Arc<Scratch>,
    is_handed_back: bool,
}

impl Scratch {
    pub(super) fn create(ledger: &Ledger) -> io::Result<Self> {
        let folder = TempFolder::new(TempKind::Jobs)?.noted_in(ledger);
        Ok(Self { folder, made: AtomicU64::new(0), spares: Mutex::default(), as_made: OnceLock::new() })
    }

    /// False once something has cleaned the temporary folder under a long-lived runner.
    pub(super) fn exists(&self) -> bool {
        self.folder.exists()
    }

    pub(super) fn fresh(self: &Arc<Self>) -> io::Result<FreshFolder> {
        let spare = self.spares.lock().pop();
        let path = spare.filter(|path| path.is_dir()).map_or_else(|| self.make_folder(), Ok)?;
        Ok(FreshFolder { path, within: self.clone(), is_handed_back: false })
    }

    /// This sets no `errno`, so that it can be called beside a keeper.
    fn make_folder(&self) -> io::Result<PathBuf> {
        let path = self.folder.path().join(self.made.fetch_add(1, Ordering::Relaxed).to_string());
        rustix::fs::mkdir(&path, rustix::fs::Mode::from_raw_mode(0o777))?;
        if self.as_made.get().is_none() {
            _ = self.as_made.set(mode_and_owner(&path)?);
        }
        Ok(path)
    }
}

impl FreshFolder {
    /// Keeps the folder for another job if it is still as it was made. Most commands leave their temporary
    /// folder so, and removing it is a large part of their cost. No process may still have a right to it.
    pub(super) fn hand_back(mut self) {
        let is_empty = fs::read_dir(&self.path).is_ok_and(|mut entries| entries.next().is_none());
        if !is_empty || mode_and_owner(&self.path).ok().as_ref() != self.within.as_made.get() {
            return;
        }
        let mut spares = self.within.spares.lock();
        if spares.len() < SPARES_MAX {
            spares.push(self.path.clone());
            self.is_handed_back = true;
        }
    }

    /// Makes the next command's folders, for a caller who has time to spare.
    pub(super) fn make_spares(&self) {
        while self.within.spares.lock().len() < SPARES
            && let Ok(path) = self.within.make_folder()
        {
            self.within.spares.lock().push(path);
        }
    }
}

impl Drop for FreshFolder {
    fn drop(&mut self) {
        if !self.is_handed_back
            && let Err(cause) = remove_folder(&self.path)
        {
            tracing::warn!("cannot remove {}: {cause}", self.path.display());
        }
    }
}

fn mode_and_owner(folder: &Path) -> io::Result<(u32, u32)> {
    let facts = rustix::fs::lstat(folder)?;
    Ok((facts.st_mode as _, facts.st_uid))
}
