//! Writes stored files and folders to disk. Whoever made their references and manifests is not trusted.
//!
//! Two rules keep everything inside the destination, in whatever order things are restored:
//! - Nothing is written through a link, so each path has the depth that it spells.
//! - A link climbs no higher than its own depth, and only before it descends.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use super::{ArtifactSource, files_of};
use crate::ledger::store::failed;
use crate::value::{FileKind, FileRef, ManifestEntry, is_inside};
use crate::{Code, Error, Result};

/// No system takes a target this long.
const LINK_BYTES_MAX: usize = 4096;

/// [`crate::ledger::Ledger::restore`], for any source.
pub(crate) fn restore(source: &dyn ArtifactSource, file: &FileRef, folder: &Path) -> Result<()> {
    let top = relative(file)?;
    let members = files_of(source, file)?;
    fs::create_dir_all(folder).map_err(failed("write in", folder))?;
    if file.kind == FileKind::Folder {
        make_folders(folder, &top)?;
    }
    let mut made = PathBuf::new();
    for member in members {
        let path = relative(&member)?;
        if path.as_os_str().is_empty() && member.kind != FileKind::Folder {
            return Err(Error::new(
                Code::BadInput,
                format!("the path `{}` gives a file no name", member.path),
            ));
        }
        let parent = path.parent().unwrap_or(&path);
        if parent != made {
            make_folders(folder, parent)?;
            made = parent.to_owned();
        }
        let place = folder.join(&path);
        match member.kind {
            FileKind::Folder => make_folders(folder, &path)?,
            FileKind::Link => restore_link(source, &member, &place)?,
            FileKind::File => restore_file(source, &member, &place, 0o666)?,
            FileKind::Executable => restore_file(source, &member, &place, 0o777)?,
        }
    }
    Ok(())
}

/// The file takes its place only once it is whole and has the right digest. Renaming follows no link.
fn restore_file(source: &dyn ArtifactSource, file: &FileRef, place: &Path, mode: u32) -> Result<()> {
    let unfinished = place.with_file_name(format!(".{:016x}.tmp", rand::random::<u64>()));
    let created = File::options().write(true).create_new(true).mode(mode).open(&unfinished);
    let copied = source.copy_artifact(&file.sha256, &mut created.map_err(failed("write", place))?);
    let placed = copied.and_then(|_| fs::rename(&unfinished, place).map_err(failed("write", place)));
    if placed.is_err() {
        _ = fs::remove_file(&unfinished);
    }
    placed
}

fn restore_link(source: &dyn ArtifactSource, link: &FileRef, place: &Path) -> Result<()> {
    let mut buffer = [0; LINK_BYTES_MAX];
    let mut room = &mut buffer[..];
    let copied = source.copy_artifact(&link.sha256, &mut room);
    if room.is_empty() {
        return Err(Error::new(Code::BadInput, format!("`{}` is not a stored link", link.path)));
    }
    let target = str::from_utf8(&buffer[..copied? as usize]).unwrap_or_default();
    if !ManifestEntry::link_stays_inside(&link.path, target) {
        return Err(Error::new(Code::BadInput, format!("the link `{}` leaves its folder", link.path)));
    }
    _ = fs::remove_file(place);
    symlink(target, place).map_err(failed("write", place))
}

/// A reference's path, with nothing in it but names.
fn relative(file: &FileRef) -> Result<PathBuf> {
    if !is_inside(&file.path) {
        return Err(Error::new(Code::BadInput, format!("the path `{}` leaves its folder", file.path)));
    }
    Ok(Path::new(&file.path).components().filter(|part| *part != Component::CurDir).collect())
}

/// Makes each folder of `path` under `root`, unless it is there already as a real folder.
fn make_folders(root: &Path, path: &Path) -> Result<()> {
    let mut folder = root.to_owned();
    for name in path {
        folder.push(name);
        match fs::create_dir(&folder) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            made => made.map_err(failed("make", &folder))?,
        }
        if !folder.symlink_metadata().is_ok_and(|facts| facts.is_dir()) {
            let message = format!("{} is a link or a file, where a folder must go", folder.display());
            return Err(Error::new(Code::BadInput, message).with_hint("remove it, or write to a new folder"));
        }
    }
    Ok(())
}
