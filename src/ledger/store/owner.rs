//! What root makes in another user's ledger is given to that user.
//!
//! Otherwise one command under `sudo` would leave files that the owner can neither write nor erase.
//! The owner controls the names in the folder, so everything here works on open files and follows no link.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{Dir, Mode, OFlags, mkdirat, openat};

/// Makes a file that must not exist yet, and opens it for writing.
pub(in crate::ledger) fn create_file(folder: &File, name: &OsStr, mode: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::from_raw_mode(mode as _))?);
    if let Some(owner) = other_owner(folder) {
        give(&file, &owner);
    }
    Ok(file)
}

/// Makes a folder, unless it exists.
pub(in crate::ledger) fn create_folder(parent: &File, name: &OsStr) -> io::Result<()> {
    match mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
        Err(rustix::io::Errno::EXIST) => return Ok(()),
        made => made?,
    }
    if let Some(owner) = other_owner(parent) {
        give_all(parent, name, &owner);
    }
    Ok(())
}

/// Gives all that root has made at `path` to the owner of the folder above. It is for files that a library made.
pub(in crate::ledger) fn hand_over(path: &Path) {
    if rustix::process::geteuid().is_root()
        && let Some(name) = path.file_name()
        && let Ok(parent) = File::open(path.with_file_name(""))
        && let Some(owner) = other_owner(&parent)
    {
        give_all(&parent, name, &owner);
    }
}

/// The folder's metadata, if this process is root and the folder is someone else's.
fn other_owner(folder: &File) -> Option<Metadata> {
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    folder.metadata().ok().filter(|folder| folder.uid() != 0)
}

fn give_all(parent: &File, name: &OsStr, owner: &Metadata) {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let Ok(file) = openat(parent, name, flags, Mode::empty()).map(File::from) else { return };
    let Ok(found) = file.metadata() else { return };
    // A file with a second name may be one of the system's.
    if found.uid() == 0 && (found.is_dir() || found.nlink() == 1) {
        give(&file, owner);
    }
    if !found.is_dir() {
        return;
    }
    for entry in Dir::read_from(&file).into_iter().flatten().flatten() {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            give_all(&file, name, owner);
        }
    }
}

/// Some file systems have no owners, and root in a container may lack the right. An erasure names any
/// file that it then cannot remove.
fn give(file: &File, owner: &Metadata) {
    _ = fchown(file, Some(owner.uid()), Some(owner.gid()));
}
