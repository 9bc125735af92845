//! The ignored files of a checkout, which a step can run or add by force.
//!
//! A file that only the run's own ignore rules hide is shown whole. The others may be a whole build, so they
//! are named, and their sizes and times stand for their contents.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::disk::{UnconvertedFile, within_limit};
use super::git::{TreeEntry, text};
use super::snapshot::{CheckoutSnapshot, WorkingFiles};
use super::source::write;
use crate::Result;

/// An ignored folder with more files than this is taken for a tool's work, and is only named.
const FOLDER_FILES_MAX: usize = 100;
/// The files by which tools mark a folder as their cache, or as a Python environment.
const TOOL_MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// A file that is not in the tree, or a folder of which no file is.
struct Ignored {
    /// A folder's has a final slash.
    name: Vec<u8>,
    files: Vec<UnconvertedFile>,
}

impl CheckoutSnapshot<'_> {
    /// Shows or names each file on disk that is not among `files`.
    pub fn ignored(&self, files: &WorkingFiles) -> Result<String> {
        let all = self.list_ignored(files)?;
        if all.is_empty() {
            return Ok(String::new());
        }
        let by_user = self.ignored_by_user(files, &all)?;
        let mut hidden = Vec::new();
        for ignored in &all {
            let tool_folders = ignored.tool_folders();
            let mut found: Vec<_> = ignored.files.iter().collect();
            found.retain(|file| {
                let has_content = file.metadata.is_file() || file.metadata.is_symlink();
                has_content && !by_user.contains(&file.path) && outermost(&tool_folders, file).is_none()
            });
            if found.len() <= FOLDER_FILES_MAX {
                hidden.extend(found.into_iter().cloned());
            }
        }
        let heading = "Ignored only by rules that steps added or changed";
        let (text, shown) = self.show_disk(heading, &[], &within_limit(hidden))?;

        let mut state = Sha256::new();
        let mut names = Vec::new();
        for ignored in &all {
            let is_partly_shown = ignored.files.iter().any(|file| shown.contains(&file.path));
            let tool_folders = ignored.tool_folders();
            for file in ignored.files.iter().filter(|file| !shown.contains(&file.path)) {
                let facts = &file.metadata;
                state.update(&file.path);
                // A program can set the time of modification, but not this one.
                state.update(format!("\0{} {} {}\0", facts.len(), facts.ctime(), facts.ctime_nsec()));
                if is_partly_shown {
                    names.push(outermost(&tool_folders, file).unwrap_or(&file.path));
                } else {
                    names.push(&ignored.name[..]);
                }
            }
        }
        names.dedup();
        Ok(text + &self.not_shown("Ignored files", state, &names))
    }

    /// Whatever the tree lacks counts as ignored, so that no file can fall between two sets of rules.
    fn list_ignored(&self, files: &WorkingFiles) -> Result<Vec<Ignored>> {
        let git = self.with_new_index("");
        git.run(&["read-tree", &files.tree])?;
        TreeEntry::stage(&git, &files.linked)?;
        let mut all = Vec::new();
        for name in git.records(&["ls-files", "-z", "--others", "--directory"])? {
            let top: PathBuf = git.folder().join(OsStr::from_bytes(&name)).components().collect();
            let mut found = Vec::new();
            for entry in
                walkdir::WalkDir::new(top).follow_root_links(false).sort_by_file_name().into_iter().flatten()
            {
                let Some(metadata) = entry.metadata().ok().filter(|facts| !facts.is_dir()) else { continue };
                let path = entry.path().strip_prefix(git.folder()).unwrap_or(entry.path());
                found.push(UnconvertedFile { path: path.as_os_str().as_bytes().to_vec(), metadata });
            }
            if !found.is_empty() {
                all.push(Ignored { name, files: found });
            }
        }
        Ok(all)
    }

    /// The paths among `all` that the rules with which the run began would ignore.
    fn ignored_by_user(&self, files: &WorkingFiles, all: &[Ignored]) -> Result<HashSet<Vec<u8>>> {
        let git = self.with_scratch_tree()?;
        TreeEntry::stage(&git, &self.original_rules(files, ".gitignore")?)?;
        git.run(&["checkout-index", "--all"])?;
        // Git matches the paths in its index, and never reads the object that an entry names.
        let mut entries = Vec::new();
        for file in all.iter().flat_map(|ignored| &ignored.files) {
            entries.push(TreeEntry {
                mode: TreeEntry::FILE.into(),
                id: files.tree.clone(),
                path: file.path.clone(),
            });
        }
        TreeEntry::stage(&git, &entries)?;

        // Steps can write the checkout's `info/exclude`, so the user's own stands in for it.
        let excludes = self.git_dir.join("info/users-exclude");
        write(&excludes, self.source.read("info/exclude")?.unwrap_or_default())?;
        let mut arguments =
            vec!["ls-files", "-z", "--cached", "--ignored", "--exclude-per-directory=.gitignore"];
        if let Some((_, file)) = self.source.settings.iter().find(|(key, _)| key == "core.excludesfile") {
            arguments.extend(["--exclude-from", file]);
        }
        arguments.extend(["--exclude-from", text(&excludes)?]);
        Ok(git.records(&arguments)?.into_iter().collect())
    }
}

impl Ignored {
    /// The folders in it that a tool has marked as its own, each with a final slash.
    fn tool_folders(&self) -> HashSet<&[u8]> {
        let mut folders = HashSet::new();
        for file in self.files.iter().filter(|file| file.path != self.name) {
            let name = Path::new(OsStr::from_bytes(&file.path)).file_name().unwrap_or_default();
            if TOOL_MARKERS.iter().any(|marker| name == *marker) {
                folders.insert(&file.path[..file.path.len() - name.len()]);
            }
            if let Some(start) = memchr::memmem::find(&file.path, b"/.git/") {
                folders.insert(&file.path[..start + "/.git/".len()]);
            }
        }
        folders
    }
}

/// The outermost of `folders` that holds `file`.
fn outermost<'f>(folders: &HashSet<&[u8]>, file: &'f UnconvertedFile) -> Option<&'f [u8]> {
    let mut parents = memchr::memchr_iter(b'/', &file.path).map(|slash| &file.path[..=slash]);
    parents.find(|parent| folders.contains(parent))
}
