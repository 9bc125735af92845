//! Shows files by the bytes on disk, which are what a step runs.
//!
//! Git converts a file as it stores it: line endings, `$Id$`, encodings and filters. The stored file stands
//! for the one on disk only if checking it out gives the same bytes, by the rules that the run began with.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};

use sha2::{Digest as _, Sha256};

use super::git::{Git, TreeEntry};
use super::repository_state::section;
use super::snapshot::{CheckoutSnapshot, WorkingFiles};
use crate::Result;
use crate::value::Digest;

/// The most that one part of the diff shows of files on disk. A review has room for 4 MiB in all.
const SHOWN_BYTES_MAX: u64 = 1 << 20;
/// What a file counts for at least, which bounds the number of files.
const FILE_BYTES_MIN: u64 = 1 << 10;
const NAMED_MAX: usize = 100;
const ATTRIBUTES: &str = ".gitattributes";
/// The attributes that have git convert a file as it checks it out.
const CONVERTING: [&str; 4] = ["eol", "ident", "filter", "working-tree-encoding"];

/// A file or a link in the checkout.
#[derive(Clone)]
pub(super) struct UnconvertedFile {
    pub path: Vec<u8>,
    pub metadata: Metadata,
}

impl CheckoutSnapshot<'_> {
    /// How the files on disk differ from what git would check out for `files`.
    pub fn conversions(&self, files: &WorkingFiles) -> Result<String> {
        let mut stored = TreeEntry::list(&self.git, &["ls-tree", "-r", "-z", &files.tree])?;
        stored.extend(files.linked.iter().cloned());
        stored.retain(|entry| self.disk_file(&entry.path).is_some_and(|file| file.metadata.is_file()));
        let ids = raw_ids(&self.git, &[], stored.iter().map(|entry| &entry.path))?;
        let disk_ids: HashMap<_, _> = stored.iter().map(|entry| &entry.path).zip(ids).collect();

        let (scratch, expected_ids) = self.check_out_converted(files, &stored, &disk_ids)?;
        let in_lfs = with_attribute(&scratch, &stored, &["filter"], |value| value == b"lfs")?;
        let mut unconverted = Vec::new();
        let mut differing = Vec::new();
        for entry in &stored {
            let disk_id = &disk_ids[&entry.path];
            // The scratch folder has only the LFS content that is on disk, so a pointer there stays a pointer.
            let is_pointer = *disk_id == entry.id
                && in_lfs.contains(&entry.path)
                && self.disk_file(&entry.path).is_some_and(|file| file.metadata.len() > 0);
            if !is_pointer && disk_id == expected_ids.get(&entry.path).unwrap_or(&entry.id) {
                continue;
            }
            // The diff already shows the very bytes of such a file, so its name is enough.
            if *disk_id == entry.id {
                unconverted.push(&entry.path[..]);
            } else {
                differing.push(entry);
            }
        }

        let chosen = within_limit(differing.iter().filter_map(|entry| self.disk_file(&entry.path)).collect());
        let chosen_paths: HashSet<_> = chosen.iter().map(|file| &file.path).collect();
        let (shown, left_out): (Vec<_>, Vec<_>) =
            differing.into_iter().partition(|entry| chosen_paths.contains(&entry.path));
        let mut expected: Vec<TreeEntry> = shown.into_iter().cloned().collect();
        let checked_out = expected.iter().map(|entry| &entry.path).filter(|p| expected_ids.contains_key(*p));
        raw_ids(&scratch, &["-w"], checked_out)?;
        for entry in &mut expected {
            if let Some(id) = expected_ids.get(&entry.path) {
                entry.id.clone_from(id);
            }
        }
        let heading = "On disk, these files differ from what git stores, and a step runs what is on disk";
        let mut text = self.show_disk(heading, &expected, &chosen)?.0;

        let mut state = Sha256::new();
        for entry in &left_out {
            state.update([&entry.path[..], b"\0", disk_ids[&entry.path].as_bytes()].concat());
        }
        let names: Vec<_> = left_out.iter().map(|entry| &entry.path[..]).collect();
        text += &self.not_shown("More files that differ on disk", state, &names);

        let state = Sha256::new_with_prefix(unconverted.join(&0));
        let heading = in_state("Files that are on disk as git stores them, not as it checks them out", state);
        Ok(text + &section(&heading, self.name_lines("", &unconverted)))
    }

    /// Checks out, into a scratch folder, those of `stored` that git may convert. Returns git in that
    /// folder, and the id of each file's bytes there. Attributes that steps wrote have no say in this.
    fn check_out_converted(
        &self,
        files: &WorkingFiles,
        stored: &[TreeEntry],
        disk_ids: &HashMap<&Vec<u8>, String>,
    ) -> Result<(Git, HashMap<Vec<u8>, String>)> {
        let scratch = self.with_scratch_tree()?;
        let rules = self.original_rules(files, ATTRIBUTES)?;
        TreeEntry::stage(&scratch, &rules)?;
        let with_attributes = with_attribute(&scratch, stored, &CONVERTING, |value| {
            !matches!(value, b"unspecified" | b"unset" | b"lf")
        })?;
        let converts_all = self.source.settings.iter().any(|(key, value)| {
            matches!(key.as_str(), "core.autocrlf" | "core.eol")
                && !matches!(value.as_str(), "false" | "input" | "lf")
        });

        let mut chosen = Vec::new();
        for entry in stored {
            let is_steps_rule = entry.is_named(ATTRIBUTES) && !rules.contains(entry);
            let may_convert =
                converts_all || with_attributes.contains(&entry.path) || disk_ids[&entry.path] != entry.id;
            if may_convert && !is_steps_rule && entry.mode != TreeEntry::LINK {
                chosen.push(entry);
            }
        }
        if chosen.is_empty() {
            return Ok((scratch, HashMap::new()));
        }
        TreeEntry::stage(&scratch, chosen.iter().copied())?;
        let paths = || chosen.iter().map(|entry| &entry.path);
        scratch.feed(&["checkout-index", "-z", "--stdin"], nul_ended(paths()))?;
        let ids = raw_ids(&scratch, &[], paths())?;
        Ok((scratch, paths().cloned().zip(ids).collect()))
    }

    /// A diff under `heading` from `old` to the bytes of `new`, and the paths that it shows. Git leaves out
    /// a path that it would never store.
    pub(super) fn show_disk(
        &self,
        heading: &str,
        old: &[TreeEntry],
        new: &[UnconvertedFile],
    ) -> Result<(String, HashSet<Vec<u8>>)> {
        if new.is_empty() {
            return Ok(Default::default());
        }
        let before = self.with_new_index("");
        TreeEntry::stage(&before, old)?;

        let after = self.with_new_index("");
        let (links, plain): (Vec<_>, Vec<_>) = new.iter().partition(|file| file.metadata.is_symlink());
        let ids = raw_ids(&after, &["-w"], plain.iter().map(|file| &file.path))?;
        let mut entries = Vec::new();
        for (file, id) in plain.into_iter().zip(ids) {
            let mode =
                if file.metadata.mode() & 0o100 == 0 { TreeEntry::FILE } else { TreeEntry::EXECUTABLE };
            entries.push(TreeEntry { mode: mode.into(), id, path: file.path.clone() });
        }
        TreeEntry::stage(&after, &entries)?;
        let links = nul_ended(links.iter().map(|link| &link.path));
        after.feed(&["update-index", "--add", "-z", "--stdin"], links)?;

        let trees = [before.line(&["write-tree"])?, after.line(&["write-tree"])?];
        let diff = self.compare("diff", &["--full-index", "--no-renames", &trees[0], &trees[1]])?;
        let shown = after.records(&["ls-files", "-z"])?.into_iter().collect();
        Ok((format!("\n# {heading}\n{diff}"), shown))
    }

    /// Names files that the diff covers by `state` alone. A review finds these lines, and warns of them.
    pub(super) fn not_shown(&self, heading: &str, state: Sha256, paths: &[&[u8]]) -> String {
        section(&in_state(heading, state), self.name_lines("not shown: ", paths))
    }

    fn name_lines(&self, label: &str, paths: &[&[u8]]) -> Vec<String> {
        let mut lines = Vec::new();
        for path in paths.iter().take(NAMED_MAX) {
            let name = format!("{}{}", self.source.prefix, String::from_utf8_lossy(path));
            lines.push(format!("{label}{}", serde_json::Value::from(name)));
        }
        if paths.len() > NAMED_MAX {
            lines.push(format!("{label}{} more", paths.len() - NAMED_MAX));
        }
        lines
    }

    fn disk_file(&self, path: &[u8]) -> Option<UnconvertedFile> {
        let metadata = fs::symlink_metadata(self.git.folder().join(OsStr::from_bytes(path))).ok()?;
        Some(UnconvertedFile { path: path.to_vec(), metadata })
    }
}

/// As many of `files` as a diff has room for, the smallest first.
pub(super) fn within_limit(mut files: Vec<UnconvertedFile>) -> Vec<UnconvertedFile> {
    files.sort_by_key(|file| file.metadata.len());
    let mut total_bytes = 0_u64;
    files.retain(|file| {
        total_bytes = total_bytes.saturating_add(file.metadata.len().max(FILE_BYTES_MIN));
        total_bytes <= SHOWN_BYTES_MAX
    });
    files
}

/// The paths for which the attributes in git's index give one of `names` a value that passes `test`.
fn with_attribute(
    git: &Git,
    entries: &[TreeEntry],
    names: &[&str],
    test: impl Fn(&[u8]) -> bool,
) -> Result<HashSet<Vec<u8>>> {
    let ask = [&["check-attr", "--cached", "-z", "--stdin"], names].concat();
    let answer = git.feed(&ask, nul_ended(entries.iter().map(|entry| &entry.path)))?;
    let columns: Vec<_> = answer.split(|byte| *byte == 0).collect();
    let mut paths = HashSet::new();
    for [path, _, value] in columns.as_chunks().0 {
        if test(value) {
            paths.insert(path.to_vec());
        }
    }
    Ok(paths)
}

/// Git's id for the unconverted bytes of each file. The option `-w` also stores them.
fn raw_ids<'p>(git: &Git, options: &[&str], paths: impl Iterator<Item = &'p Vec<u8>>) -> Result<Vec<String>> {
    // This command has no `-z`, so each path is quoted as in C.
    let mut input = Vec::new();
    for path in paths {
        input.push(b'"');
        for &byte in path {
            match byte {
                b'"' | b'\\' | ..b' ' => input.extend(format!("\\{byte:03o}").bytes()),
                _ => input.push(byte),
            }
        }
        input.extend(b"\"\n");
    }
    if input.is_empty() {
        return Ok(Vec::new());
    }
    let output = git.feed(&[&["hash-object", "--no-filters", "--stdin-paths"], options].concat(), input)?;
    Ok(String::from_utf8_lossy(&output).lines().map(String::from).collect())
}

fn nul_ended<'p>(paths: impl Iterator<Item = &'p Vec<u8>>) -> Vec<u8> {
    paths.flat_map(|path| path.iter().copied().chain([0])).collect()
}

fn in_state(heading: &str, state: Sha256) -> String {
    format!("{heading}, in the state {:.32}", Digest(state.finalize().into()))
}
