//! Turns a file or folder on disk into artifacts. No link within a folder is followed.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::ledger::FOLDER;
use crate::value::{self, FileKind, FileRef, Manifest, ManifestEntry};
use crate::{Code, Error, Result};

const FOLDER_FILES_MAX: usize = 200_000;

/// Takes in an artifact's bytes, and refers to them by the given path. The last argument is the file that
/// they come from, which a link's target and a folder's listing lack.
type Keep<'a> = &'a mut dyn FnMut(&str, &mut dyn Read, Option<&Path>) -> Result<FileRef>;

/// Something within a folder that its manifest lists.
enum Member {
    File,
    Link { target: String },
    EmptyFolder,
}

/// Passes the bytes of the file or folder at `source` to `store`, and refers to it as `path`.
pub(super) fn refer_to_path(path: &str, source: &Path, store: Keep) -> Result<FileRef> {
    let root = source.canonicalize().map_err(|cause| unusable(source, cause))?;
    if !root.is_dir() {
        return refer_to_file(path, &root, store);
    }
    let mut manifest = Manifest::new();
    // The whole folder is listed first, so that nothing is stored of one that is refused.
    for (name, member) in list(path, &root)? {
        let mut link = None;
        let stored = match member {
            Member::File => refer_to_file(&name, &root.join(&name), store)?,
            Member::Link { target } => store(&name, &mut link.insert(target).as_bytes(), None)?,
            Member::EmptyFolder => FileRef {
                kind: FileKind::Folder,
                ..store(&name, &mut ManifestEntry::EMPTY_FOLDER.as_bytes(), None)?
            },
        };
        let entry = ManifestEntry {
            sha256: stored.sha256,
            size: stored.size.unwrap_or(0),
            executable: stored.kind == FileKind::Executable,
            folder: stored.kind == FileKind::Folder,
            link,
        };
        manifest.insert(name, entry);
    }
    let stored = store(path, &mut value::canonical(&value::to_value(&manifest)).as_slice(), None)?;
    let size = manifest.values().map(|entry| entry.size).sum();
    Ok(FileRef { size: Some(size), kind: FileKind::Folder, ..stored })
}

/// What the folder `root` holds, apart from ledgers, by relative path.
fn list(path: &str, root: &Path) -> Result<Vec<(String, Member)>> {
    let mut members: Vec<(String, Member)> = Vec::new();
    let walk = walkdir::WalkDir::new(root).min_depth(1).into_iter();
    for entry in walk.filter_entry(|entry| entry.file_name() != FOLDER) {
        let entry = entry.map_err(|cause| unusable(root, cause))?;
        let name = entry.path().strip_prefix(root).ok().and_then(Path::to_str);
        let name = name.ok_or_else(|| unusable(entry.path(), "its name is not UTF-8"))?;
        // A folder comes right before its first member, which shows that it is not empty after all.
        members.pop_if(|(last, _)| Path::new(name).parent() == Some(Path::new(last)));
        if members.len() == FOLDER_FILES_MAX {
            return Err(Error::new(Code::TooLarge, format!("{path} has more than {FOLDER_FILES_MAX} files")));
        }
        let member = if entry.file_type().is_symlink() {
            Member::Link { target: link_target(path, root, name)? }
        } else if entry.file_type().is_dir() {
            Member::EmptyFolder
        } else {
            Member::File
        };
        members.push((name.to_owned(), member));
    }
    Ok(members)
}

/// The target to keep for the link `name`. A link that stays inside only while the folder is where it is,
/// such as an absolute one, gets the relative path to the same place.
fn link_target(path: &str, root: &Path, name: &str) -> Result<String> {
    let link = root.join(name);
    let text = |target: PathBuf| {
        target.into_os_string().into_string().map_err(|_| unusable(&link, "its target is not UTF-8"))
    };
    let written = text(fs::read_link(&link).map_err(|cause| unusable(&link, cause))?)?;
    if ManifestEntry::link_stays_inside(name, &written) {
        return Ok(written);
    }
    let real = link.canonicalize().unwrap_or_default();
    for (climbs, folder) in link.ancestors().skip(1).take_while(|folder| folder.starts_with(root)).enumerate()
    {
        if let Ok(descent) = real.strip_prefix(folder) {
            let target: PathBuf = std::iter::repeat_n("..".as_ref(), climbs).chain(descent).collect();
            return if target.as_os_str().is_empty() { Ok(".".into()) } else { text(target) };
        }
    }
    let message = format!("{path} holds `{name}`, which is a symlink that leaves the folder");
    Err(Error::new(Code::BadInput, message).with_hint("put a copy in its place, or remove it"))
}

fn refer_to_file(path: &str, source: &Path, store: Keep) -> Result<FileRef> {
    let metadata = fs::symlink_metadata(source).map_err(|cause| unusable(source, cause))?;
    if !metadata.is_file() {
        return Err(unusable(source, "it is not a regular file"));
    }
    let opened = File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(source);
    let stored = store(path, &mut opened.map_err(|cause| unusable(source, cause))?, Some(source))?;
    let is_executable = metadata.permissions().mode() & 0o100 != 0;
    Ok(FileRef { kind: if is_executable { FileKind::Executable } else { FileKind::File }, ..stored })
}

fn unusable(source: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::BadInput, format!("cannot store {}: {cause}", source.display()))
        .with_hint("check the path and what it leads to")
}
