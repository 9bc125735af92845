//! Holds in a folder: a hold is a name in `drivers/` for a file that its process keeps locked.
//!
//! A handle locks one file of its own, its anchor, and each of its holds is a hard link to that file. So a
//! thousand holds take no more descriptors than one, and they all end when the process does.
//!
//! - A name is held exactly while it leads to a file that is locked exclusively. Release 0.1 locks a file
//!   for each run under the same names, so its processes and ours keep each other out.
//! - Making a link fails if the name exists, which decides between two who want the same name.
//! - A look at a name takes only a shared lock, on a file that nobody here will lock again. It refuses nobody.
//! - A name is removed by its holder or, once that has died, by a sweep. Sweeps take turns under a lock on
//!   the folder, and so does the making of a file, which would look abandoned until it is locked.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, linkat, openat, statat, unlinkat};
use rustix::io::Errno;

use super::disk::{DiskFile, if_found};
use super::{Held, Hold, failed, held_by, lock, owner};
use crate::{Result, value::Digest};

const ANCHOR_SUFFIX: &str = ".holder";

pub(super) struct FolderHolds {
    path: PathBuf,
    timeout: Duration,
    /// Made for the first hold.
    anchor: Mutex<Option<Arc<LockedFile>>>,
}

/// A file that this process has made and keeps locked. It loses its name before its lock.
struct LockedFile {
    folder: File,
    name: String,
    file: File,
}

/// A second name for an anchor.
struct Link {
    anchor: Arc<LockedFile>,
    name: String,
}

impl FolderHolds {
    pub fn new(path: PathBuf, timeout: Duration) -> Self {
        Self { path, timeout, anchor: Mutex::default() }
    }

    /// Takes the hold on `name`, or says who has it. `make_folder` makes `drivers/` if it is missing.
    pub fn hold(&self, name: &str, make_folder: impl Fn() -> io::Result<()>) -> Result<Hold> {
        let file_name = Digest::of(name).hex().as_str().to_owned();
        loop {
            let anchor = self.anchor(&make_folder)?;
            let folder = &anchor.folder;
            match linkat(folder, &anchor.name, folder, &file_name, AtFlags::empty()) {
                Ok(()) => return Ok(Hold(Arc::new(Link { anchor, name: file_name }))),
                Err(Errno::EXIST) => {}
                // The anchor has as many names as a file may have, or someone has deleted it.
                Err(cause) if cause == Errno::NOENT || cause == Errno::MLINK && anchor.has_links() => {
                    self.anchor.lock().take_if(|current| Arc::ptr_eq(current, &anchor));
                    continue;
                }
                // Some file systems have no hard links. There a hold takes a descriptor.
                Err(_) => {
                    let created = LockedFile::create(&self.lock_folder()?, file_name.clone());
                    if let Some(file) = created.map_err(failed("write in", &self.path))? {
                        return Ok(Hold(Arc::new(file)));
                    }
                }
            }
            match open(folder, &file_name).map_err(failed("read", &self.path))? {
                Some(file) if is_locked(&file) => return Err(held_by(name, &lock::holder(&file))),
                Some(_) => {
                    sweep(&self.lock_folder()?, Some(&file_name)).map_err(failed("clear", &self.path))?
                }
                None => {}
            }
        }
    }

    pub fn is_held(&self, name: &str) -> Result<bool> {
        let path = self.path.join(Digest::of(name).hex().as_str());
        let file = if_found(File::open(&path)).map_err(failed("open", &path))?;
        Ok(file.is_some_and(|file| is_locked(&file)))
    }

    fn anchor(&self, make_folder: impl Fn() -> io::Result<()>) -> Result<Arc<LockedFile>> {
        let mut anchor = self.anchor.lock();
        if let Some(anchor) = &*anchor {
            return Ok(anchor.clone());
        }
        make_folder().map_err(failed("create", &self.path))?;
        let locked = self.lock_folder()?;
        // Nobody may ever ask for the names that a dead process left. They only take room, so a failure is harmless.
        if has_abandoned_anchor(&locked.0).unwrap_or(false) {
            _ = sweep(&locked, None);
        }
        let name = format!("{}{ANCHOR_SUFFIX}", uuid::Uuid::new_v4().simple());
        let created = LockedFile::create(&locked, name);
        let created = created.and_then(|file| file.ok_or_else(|| ErrorKind::AlreadyExists.into()));
        Ok(anchor.insert(Arc::new(created.map_err(failed("write in", &self.path))?)).clone())
    }

    fn lock_folder(&self) -> Result<LockedFolder> {
        let folder = File::open(&self.path).map_err(failed("open", &self.path))?;
        lock::Wait::new(&folder, &self.path, self.timeout).poll()?;
        Ok(LockedFolder(folder))
    }
}

/// The folder, while no other handle sweeps it or makes a file in it.
struct LockedFolder(File);

impl Drop for LockedFolder {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

impl LockedFile {
    /// `None` if the name exists, or if someone else has locked the new file first.
    fn create(LockedFolder(folder): &LockedFolder, name: String) -> io::Result<Option<Self>> {
        let folder = folder.try_clone()?;
        let file = match owner::create_file(&folder, name.as_ref(), 0o666) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Ok(None),
            created => created?,
        };
        if !file.claim()? {
            return Ok(None);
        }
        Ok(Some(Self { folder, name, file }))
    }

    fn has_links(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() > 1)
    }
}

impl Held for LockedFile {}

impl Held for Link {}

impl Drop for LockedFile {
    fn drop(&mut self) {
        _ = unlinkat(&self.folder, &self.name, AtFlags::empty());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        _ = unlinkat(&self.anchor.folder, &self.name, AtFlags::empty());
    }
}

/// Removes every name whose holder has died. It fails only if it cannot remove `wanted`.
fn sweep(LockedFolder(folder): &LockedFolder, wanted: Option<&str>) -> io::Result<()> {
    // Release 0.1 trusts a file that it has locked if that still has any name. So a file stays locked
    // until all of its names are gone.
    let mut linked = Vec::new();
    for name in names_in(folder)? {
        match remove_if_abandoned(folder, &name) {
            Ok(Some((inode, file))) if !linked.iter().any(|(known, _)| *known == inode) => {
                linked.push((inode, file))
            }
            Err(cause) if Some(name.as_str()) == wanted => return Err(cause),
            Ok(_) | Err(_) => {}
        }
    }
    Ok(())
}

/// If the file has other names too, returns its inode and the file, which is locked against a new holder.
fn remove_if_abandoned(folder: &File, name: &str) -> io::Result<Option<(u64, File)>> {
    let Some(file) = open(folder, name)? else { return Ok(None) };
    if is_locked(&file) {
        return Ok(None);
    }
    // Its holder may have let go since we opened it, and another may have taken the name.
    let opened = file.metadata()?;
    let named = if_found(statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map_err(Into::into))?;
    if named.is_none_or(|named| named.st_ino != opened.ino()) {
        return Ok(None);
    }
    unlinkat(folder, name, AtFlags::empty())?;
    Ok((opened.nlink() > 1).then_some((opened.ino(), file)))
}

fn has_abandoned_anchor(folder: &File) -> io::Result<bool> {
    for name in names_in(folder)? {
        if name.ends_with(ANCHOR_SUFFIX) && open(folder, &name)?.is_some_and(|file| !is_locked(&file)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The holds, and then the anchors. So a sweep that is cut off leaves the anchor that prompts another.
fn names_in(folder: &File) -> io::Result<Vec<String>> {
    let mut holds = Vec::new();
    let mut anchors = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(ANCHOR_SUFFIX) {
            anchors.push(name);
        } else if !name.starts_with('.') {
            holds.push(name);
        }
    }
    holds.append(&mut anchors);
    Ok(holds)
}

fn open(folder: &File, name: &str) -> io::Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    if_found(openat(folder, name, flags, Mode::empty()).map(File::from).map_err(Into::into))
}

/// If nobody holds the file, this keeps a shared lock on it until it is closed.
fn is_locked(file: &File) -> bool {
    file.try_lock_shared().is_err()
}
