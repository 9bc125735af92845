//! What a step could commit or run that a diff of the working tree does not show.
//!
//! Each part is text that joins the approver's diff, and is empty if there is nothing to tell. So the
//! approval is void once any of them changes.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::git::{Git, Setting, TreeEntry, setting, text};
use super::publish::other_refs;
use super::snapshot::{CheckoutSnapshot, PLAIN_DIFF, WorkingFiles};
use crate::{Code, Error, Result};

/// The settings that git and Git LFS write by themselves, and those that can only name an author.
const HARMLESS: [&str; 12] = [
    "core.repositoryformatversion",
    "core.bare",
    "core.logallrefupdates",
    "core.filemode",
    "core.symlinks",
    "core.ignorecase",
    "core.precomposeunicode",
    "extensions.objectformat",
    "extensions.refstorage",
    "lfs.repositoryformatversion",
    "user.name",
    "user.email",
];
/// Git knows about thirty hooks.
const HOOKS_MAX: usize = 200;
/// Past this many, every commit is shown whole, since the paths would not fit on a command line.
const PATHS_MAX: usize = 500;

impl CheckoutSnapshot<'_> {
    /// Everything but `files` that the next step could commit or run.
    pub fn beyond(&self, head: &str, files: &WorkingFiles) -> Result<String> {
        // These two store files, so they come before the steps' objects are borrowed.
        let mut shown = self.conversions(files)?;
        shown += &self.ignored(files)?;
        let refs = other_refs(self, head)?;
        shown += &self.other_versions(head, refs.values(), &files.tree)?;
        let refs = refs.iter().map(|(name, id)| format!("{name} {id}")).collect();
        shown += &section(&format!("Branches, tags and stashes in {}.git", self.source.prefix), refs);
        shown += &self.controls("", &self.clone)?;
        for path in &files.nested {
            shown += &self.controls(path, &self.worktree.git_in(&self.clone.folder().join(path))?)?;
        }
        Ok(shown)
    }

    /// The commits and staged changes of each file that they hold in another version than `tree` does.
    /// A file that one commit adds and the next removes still reaches the branch.
    fn other_versions<'r>(
        &self,
        head: &str,
        refs: impl Iterator<Item = &'r String>,
        tree: &str,
    ) -> Result<String> {
        self.borrow_commits()?;
        let index = self.with_new_index("");
        TreeEntry::stage(&index, &TreeEntry::list(&self.clone, &["ls-files", "-z", "--stage"])?)?;
        let staged = index.line(&["write-tree"])?;
        let mut tip =
            self.git.line(&["commit-tree", "-p", head, "-m", "Staged, and not committed", &staged])?;
        // A merge in progress gives the next commit more parents.
        if let Some(other) = self.clone.commit_of("MERGE_HEAD") {
            tip = self.git.line(&["commit-tree", "-p", &tip, "-p", &other, "-m", "Being merged", &staged])?;
        }
        let range = format!("{}..{tip}", self.source.base);
        let mut walk = vec![
            "-m",
            "--root",
            "--no-renames",
            "--full-history",
            "--no-show-signature",
            "--no-follow",
            &range,
        ];
        for id in refs {
            walk.push(id);
        }

        let entries = TreeEntry::list(&self.git, &["ls-tree", "-r", "-z", tree])?;
        let present: HashMap<_, _> = entries.iter().map(|entry| (&entry.path, entry)).collect();
        let raw = ["log", "--format=", "--raw", "-z", "--no-abbrev", "--ignore-submodules=none"];
        let mut paths = BTreeSet::new();
        for [change, path] in self.git.records(&[&raw[..], &walk].concat())?.as_chunks().0 {
            // The columns are the old and new mode, the old and new id, and a letter for the change.
            let change = String::from_utf8_lossy(change);
            let is_shown = match (&change.split(' ').collect::<Vec<_>>()[..], present.get(path)) {
                ([_, mode, _, id, _], Some(entry)) => entry.mode == *mode && entry.id == *id,
                ([.., letter], None) => *letter == "D",
                _ => false,
            };
            if !is_shown {
                paths.insert(format!(":(literal){}", String::from_utf8_lossy(path)));
            }
        }
        if paths.is_empty() {
            return Ok(String::new());
        }
        let mut arguments =
            [&["-p", "--reverse", "--full-index", "--format=# %h %s"][..], &walk, &["--"]].concat();
        if paths.len() <= PATHS_MAX && !paths.iter().any(|path| path.contains(char::REPLACEMENT_CHARACTER)) {
            arguments.extend(paths.iter().map(String::as_str));
        }
        let log = self.compare("log", &arguments)?;
        Ok(format!("\n# Committed or staged in another version than the files have\n{log}"))
    }

    /// The settings and hooks of the repository at `within`, which `clone` reads.
    fn controls(&self, within: &str, clone: &Git) -> Result<String> {
        let place = format!("{}{within}", self.source.prefix);
        let mut shown =
            section(&format!("Settings that steps made in {place}.git/config"), self.settings(clone)?);
        for file in self.changed_git_files(clone)? {
            let name = text(file.strip_prefix(&self.worktree.checkout).unwrap_or(&file))?;
            // Confined git reads the file, so this shows nothing that is hidden from steps.
            let options = ["diff", "--no-index", "--full-index", "--src-prefix=a/", "--dst-prefix=b/"];
            let arguments = [&options[..], &PLAIN_DIFF, &["--text", "--", "/dev/null", name]].concat();
            shown += "\n# Git runs or obeys this file\n";
            shown += &self.git.at(&self.worktree.checkout).text(&arguments)?;
        }
        Ok(shown)
    }

    /// The repository's own settings, apart from those that it inherited.
    fn settings(&self, clone: &Git) -> Result<Vec<String>> {
        let remotes = self.source.remote_settings()?;
        let mut own = Vec::new();
        for [scope, record] in clone.records(&["config", "-z", "--list", "--show-scope"])?.as_chunks().0 {
            let found = setting(record);
            let is_own = scope == b"local" || scope == b"worktree";
            if is_own && !HARMLESS.contains(&found.0.as_str()) {
                own.push(found);
            }
        }
        let line = |(key, value): &Setting| format!("{key} = {}", serde_json::Value::from(value.as_str()));
        let is_inherited = |found: &Setting| self.source.settings.contains(found) || remotes.contains(found);
        let mut lines: Vec<String> = own.iter().filter(|found| !is_inherited(found)).map(line).collect();
        // Without its address for pushing, a remote sends a push to the one that it fetches from.
        for missing in remotes.iter().filter(|inherited| !own.contains(inherited)) {
            if let Some(remote) = missing.0.strip_suffix(".pushurl")
                && own.iter().any(|(key, _)| key.strip_suffix(".url") == Some(remote))
            {
                lines.push(format!("removed: {}", line(missing)));
            }
        }
        Ok(lines)
    }

    /// The hooks and attributes that the user's repository does not have, word for word.
    fn changed_git_files(&self, clone: &Git) -> Result<Vec<PathBuf>> {
        let mut files = vec![("info/attributes".to_owned(), clone.path_of("info/attributes")?)];
        // The hooks are wherever `core.hooksPath` says. If the user's own setting names them, they are the user's.
        let hooks = clone.path_of("hooks")?;
        if hooks != self.source.git.path_of("hooks")? {
            for entry in fs::read_dir(&hooks).into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                // No hook has a dot in its name, as the samples do.
                if !name.contains('.') {
                    files.push((format!("hooks/{name}"), entry.path()));
                }
            }
        }
        if files.len() > HOOKS_MAX {
            return Err(Error::new(
                Code::TooLarge,
                format!("{} has more than {HOOKS_MAX} hooks", hooks.display()),
            ));
        }
        files.sort();
        let mut changed = Vec::new();
        for (name, file) in files {
            // Git follows a link, so the approver is shown what it leads to.
            let Some(real) = file.canonicalize().ok().filter(|real| real.is_file()) else { continue };
            if !self.source.read(&name)?.is_some_and(|users| holds(&real, &users)) {
                changed.push(real);
            }
        }
        Ok(changed)
    }
}

/// Whether the file has exactly these bytes.
fn holds(file: &Path, bytes: &[u8]) -> bool {
    let Ok(file) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file) else { return false };
    let mut found = Vec::new();
    file.take(bytes.len() as u64 + 1).read_to_end(&mut found).is_ok() && found == bytes
}

/// A heading with its lines, as comments in a diff, or nothing if there are no lines.
pub(super) fn section(heading: &str, lines: Vec<String>) -> String {
    if lines.is_empty() {
        return String::new();
    }
    format!("\n# {heading}\n#   {}\n", lines.join("\n#   "))
}
