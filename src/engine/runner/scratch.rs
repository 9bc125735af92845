//! Where job folders live: one locked folder for each runner, in the system's temporary folder.
//!
//! Outside the workspace, no tool finds the user's repository or settings by looking upwards. A killed
//! engine cannot remove its folder, so the next runner removes every one that nobody has locked.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

const PREFIX: &str = "jobledger-jobs-";
/// What one command needs: its own folder, and its temporary one.
const SPARES: usize = 2;

pub(super) struct Scratch {
    path: PathBuf,
    made: AtomicU64,
    /// Folders that nothing has used yet.
    spares: Mutex<Vec<PathBuf>>,
    lock: File,
}

/// A new, empty folder, which is removed when this is dropped.
pub(super) struct Fresh {
    pub path: PathBuf,
    within: Arc<Scratch>,
}

impl Scratch {
    pub(super) fn create() -> io::Result<Self> {
        let parent = std::env::temp_dir().canonicalize()?;
        sweep(&parent);
        // It takes the name that a sweep looks for only once it is locked.
        let unlocked =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(&parent)?;
        let lock = File::open(&unlocked)?;
        lock.lock()?;
        let path = parent.join(format!("{PREFIX}{:012x}", rand::random::<u64>() >> 16));
        fs::rename(&unlocked, &path)?;
        let _ = unlocked.keep();
        Ok(Self { path, made: AtomicU64::new(0), spares: Mutex::default(), lock })
    }

    /// False once something has cleaned the temporary folder under a long-lived runner.
    pub(super) fn exists(&self) -> bool {
        self.lock.metadata().is_ok_and(|facts| facts.nlink() > 0)
    }

    pub(super) fn fresh(self: &Arc<Self>) -> io::Result<Fresh> {
        let spare = self.spares.lock().pop();
        let path = spare.filter(|path| path.is_dir()).map_or_else(|| self.make_folder(), Ok)?;
        Ok(Fresh { path, within: self.clone() })
    }

    /// This sets no `errno`, so that it can be called beside a keeper.
    fn make_folder(&self) -> io::Result<PathBuf> {
        let path = self.path.join(self.made.fetch_add(1, Ordering::Relaxed).to_string());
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

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn sweep(parent: &Path) {
    let me = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|facts| facts.is_dir() && facts.uid() == me)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            remove(&entry.path());
        }
    }
}

/// Removes a folder, even if a job made parts of it read-only, as Go does with its modules.
fn remove(folder: &Path) {
    if fs::remove_dir(folder).is_ok() || fs::remove_dir_all(folder).is_ok() {
        return;
    }
    let mut locked = vec![folder.to_owned()];
    while let Some(folder) = locked.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        locked.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()),
        );
    }
    if let Err(cause) = fs::remove_dir_all(folder)
        && cause.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot remove {}: {cause}", folder.display());
    }
}
