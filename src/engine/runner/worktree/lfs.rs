//! The content of Git LFS files, which lies beside git's objects and so travels with no fetch.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::source::SourceRepository;
use crate::value::Digest;
use crate::{Code, Error, Result};

/// Where a repository of ours keeps the content, under its git folder.
pub(super) const STORE: &str = "lfs/objects";

/// Fetches the content that the base commit needs. Returns a file whose content is still missing.
pub(super) fn fetch(source: &SourceRepository) -> Result<Option<String>> {
    let mut files = files_of(source)?;
    if files.is_empty() {
        return Ok(None);
    }
    let store = store_of(source)?;
    files.retain(|(id, _)| !place(&store, id).exists());
    if !files.is_empty() {
        // The fetch's own status is ignored: what counts is whether the LFS content has arrived.
        _ = source.git.run(&["lfs", "fetch", "--include=", "--exclude="]);
    }
    Ok(files.into_iter().find(|(id, _)| !place(&store, id).exists()).map(|(_, path)| path))
}

/// Copies the content that the base commit needs into a new checkout's `store`. Left to itself, Git LFS
/// would make hard links, through which a step could change the user's copies.
pub(super) fn copy_in(source: &SourceRepository, store: &Path) -> Result<()> {
    let files = files_of(source)?;
    if files.is_empty() {
        return Ok(());
    }
    let users = store_of(source)?;
    files.iter().try_for_each(|(id, _)| copy(&place(&users, id), id, store))
}

/// Copies all the content in `store` that the user's repository lacks.
pub(super) fn copy_out(store: &Path, source: &SourceRepository) -> Result<()> {
    let mut found = Vec::new();
    for entry in
        walkdir::WalkDir::new(store).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        if let Ok(id) = entry.file_name().to_string_lossy().parse::<Digest>() {
            found.push((entry.into_path(), id));
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    let users = store_of(source)?;
    found.iter().try_for_each(|(file, id)| copy(file, id, &users))
}

/// The LFS files of the base commit, each as its content's digest and its path.
fn files_of(source: &SourceRepository) -> Result<Vec<(Digest, String)>> {
    let has_filter = source.settings.iter().any(|(key, _)| key.starts_with("filter.lfs."));
    let search = ["grep", "-q", "filter=lfs", &source.base, "--", ":(glob)**/.gitattributes"];
    if !has_filter || source.git.run(&search).is_err() {
        return Ok(Vec::new());
    }
    let listing = source.git.line(&["lfs", "ls-files", "--long", &source.base])?;
    let parse = |line: &str| {
        // The column between them says whether the file is checked out.
        let mut columns = line.splitn(3, ' ');
        Some((columns.next()?.parse().ok()?, columns.nth(1)?.to_owned()))
    };
    // An empty file has no content to store.
    Ok(listing.lines().filter_map(parse).filter(|(id, _)| *id != Digest::of("")).collect())
}

fn store_of(source: &SourceRepository) -> Result<PathBuf> {
    let report = source.git.line(&["lfs", "env"])?;
    let store = report.lines().find_map(|line| line.strip_prefix("LocalMediaDir="));
    let store = store.ok_or_else(|| Error::new(Code::GitFailed, "`git lfs env` does not name its store"))?;
    Ok(source.git.folder().join(store))
}

fn place(store: &Path, id: &Digest) -> PathBuf {
    let name = id.to_string();
    store.join(&name[..2]).join(&name[2..4]).join(&name)
}

/// Adds `file` to a store that lacks it. A step may have written the file, so it must have the digest `id`.
fn copy(file: &Path, id: &Digest, store: &Path) -> Result<()> {
    let target = place(store, id);
    if target.exists() {
        return Ok(());
    }
    let execution = || {
        let folder = target.with_file_name("");
        fs::create_dir_all(&folder)?;
        let mut draft =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        let mut content = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file)?;
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 256 << 10];
        while let length @ 1.. = content.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
            draft.write_all(&buffer[..length])?;
        }
        if Digest(hasher.finalize().into()) != *id {
            return Err(io::Error::other("it does not have the digest in its name"));
        }
        draft.as_file().sync_data()?;
        draft.persist(&target)?;
        Ok(())
    };
    execution().map_err(|cause| Error::io(format_args!("copy {}", file.display()), cause))
}
