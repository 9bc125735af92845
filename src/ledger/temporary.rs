//! Temporary folders that hold a ledger's values, and must not outlive their process.
//!
//! A killed process cannot remove its folder. So each is locked while in use, and whoever makes the next
//! one removes those that nobody has locked. The ledger also keeps a note of each under `temporary/`,
//! by which an erasure finds it whoever made it and wherever it is.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::store::disk::{Cursor, Disk, DiskFile, RealDisk, if_found};
use crate::{Error, Result, error::listed};

const NOTES: &str = "temporary";

/// The folders that this process has in use.
static IN_USE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A new folder, which is removed when this is dropped.
pub(crate) struct TempFolder {
    path: PathBuf,
    lock: File,
    note: Option<Note>,
}

/// What a folder is for, which its name tells.
#[derive(Clone, Copy)]
pub(crate) enum TempKind {
    /// A runner's job folders.
    Jobs,
    /// A backup that has yet to verify.
    Backup,
    Other,
}

/// A file that holds a folder's path. It is locked too, since another user cannot open the folder.
struct Note {
    disk: Arc<RealDisk>,
    path: PathBuf,
    _locked: Arc<dyn DiskFile>,
}

impl TempFolder {
    /// A private folder in the system's temporary folder.
    pub fn new(kind: TempKind) -> io::Result<Self> {
        Self::new_in(&std::env::temp_dir().canonicalize()?, kind, 0o700)
    }

    pub(super) fn new_in(parent: &Path, kind: TempKind, mode: u32) -> io::Result<Self> {
        sweep(parent);
        // It takes the name that a sweep looks for only once it is locked.
        let unlocked =
            tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempdir_in(parent)?;
        let lock = File::open(&unlocked)?;
        lock.lock()?;
        let path = parent.join(format!("{}{:012x}", kind.prefix(), rand::random::<u64>() >> 16));
        fs::rename(&unlocked, &path)?;
        _ = unlocked.keep();
        IN_USE.lock().insert(path.clone());
        Ok(Self { path, lock, note: None })
    }

    /// Lets an erasure find the folder, should this process be killed. Someone who may only read the ledger
    /// on `disk` leaves no note.
    pub(super) fn noted_on(mut self, disk: &Arc<RealDisk>) -> Self {
        _ = remove_noted(disk);
        self.note = Note::write(disk, &self.path).ok();
        self
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// False once something has cleaned the temporary folder under a long-lived process.
    pub fn exists(&self) -> bool {
        self.lock.metadata().is_ok_and(|folder| folder.nlink() > 0)
    }

    /// Removes every folder that is in use, for a process that is about to end without dropping them.
    pub fn remove_all() {
        /// Another thread may still be adding files.
        const TRIES_MAX: usize = 10;
        for path in IN_USE.lock().iter() {
            _ = (0..TRIES_MAX).any(|_| remove_folder(path).is_ok());
        }
    }
}

impl Drop for TempFolder {
    fn drop(&mut self) {
        match remove_folder(&self.path) {
            Ok(()) => {
                if let Some(note) = &self.note {
                    _ = note.disk.remove(&note.path);
                }
            }
            Err(cause) => tracing::warn!("cannot remove {}: {cause}", self.path.display()),
        }
        IN_USE.lock().remove(&self.path);
    }
}

impl TempKind {
    /// The kind of folder that has this name, if it is one of ours.
    pub fn of(name: &OsStr) -> Option<Self> {
        let kinds = [Self::Jobs, Self::Backup, Self::Other];
        kinds.into_iter().find(|kind| name.as_bytes().starts_with(kind.prefix().as_bytes()))
    }

    /// How the name of such a folder begins.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Jobs => "jobledger-jobs-",
            Self::Backup => ".jobledger-unfinished-",
            Self::Other => "jobledger-temporary-",
        }
    }
}

impl Note {
    fn write(disk: &Arc<RealDisk>, folder: &Path) -> io::Result<Self> {
        let notes = disk.folder().join(NOTES);
        disk.create_folder(&notes)?;
        let path = notes.join(uuid::Uuid::new_v4().simple().to_string());
        let locked = disk.create(&path, 0o444)?;
        locked.claim()?;
        locked.write(0, folder.as_os_str().as_bytes())?;
        Ok(Self { disk: disk.clone(), path, _locked: locked })
    }
}

/// Removes what killed processes have left of the ledger on `disk`, or names what it cannot.
pub(super) fn remove_leftovers(disk: &RealDisk) -> Result<()> {
    sweep(&std::env::temp_dir());
    remove_noted(disk)
}

/// Removes a folder, even if a job made parts of it read-only, as Go does with its modules.
pub(crate) fn remove_folder(folder: &Path) -> io::Result<()> {
    if fs::remove_dir(folder).is_ok() {
        return Ok(());
    }
    match if_found(fs::remove_dir_all(folder)) {
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {}
        removed => return removed.map(drop),
    }
    let mut read_only = vec![folder.to_owned()];
    while let Some(folder) = read_only.pop() {
        _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                read_only.push(entry.path());
            }
        }
    }
    if_found(fs::remove_dir_all(folder)).map(drop)
}

/// Removes this user's abandoned folders in `parent`.
fn sweep(parent: &Path) {
    let me = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if is_temporary(&entry.file_name())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == me)
            && let Err(cause) = remove_unless_locked(&entry.path())
        {
            tracing::warn!("cannot remove {}: {cause}", entry.path().display());
        }
    }
}

fn remove_noted(disk: &RealDisk) -> Result<()> {
    let notes = disk.folder().join(NOTES);
    let mut left = Vec::new();
    for note in disk.list(&notes).map_err(super::store::failed("read", &notes))? {
        let Some(folder) = abandoned_folder(disk, &note).map_err(super::store::failed("read", &note))? else {
            continue;
        };
        match remove_unless_locked(&folder) {
            Ok(()) => _ = disk.remove(&note),
            Err(cause) => left.push(format!("{} ({cause})", folder.display())),
        }
    }
    if left.is_empty() {
        return Ok(());
    }
    Err(Error::io("remove what an interrupted command left", listed(&left)))
}

/// The folder that a note names, if the note's process has ended.
fn abandoned_folder(disk: &RealDisk, note: &Path) -> io::Result<Option<PathBuf>> {
    let Some(file) = if_found(disk.open(note, false))? else { return Ok(None) };
    // An empty note is about to be locked.
    if file.length()?.unwrap_or(0) == 0 || !file.claim()? {
        return Ok(None);
    }
    let mut path = Vec::new();
    Cursor { file, offset: 0 }.read_to_end(&mut path)?;
    let folder = PathBuf::from(OsStr::from_bytes(&path));
    // Whatever a note says, nothing else is ever removed.
    Ok(folder.file_name().is_some_and(is_temporary).then_some(folder))
}

fn remove_unless_locked(folder: &Path) -> io::Result<()> {
    match if_found(File::open(folder))? {
        Some(lock) if lock.claim()? => remove_folder(folder),
        Some(_) | None => Ok(()),
    }
}

fn is_temporary(name: &OsStr) -> bool {
    TempKind::of(name).is_some()
}
