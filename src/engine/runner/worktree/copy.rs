//! Copies the ignored files that a workflow lists, such as `.env`, into a new checkout.
//!
//! Only a file that git ignores is taken, since any other would be published with the run's work.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::{ffi::OsStrExt, fs::symlink};
use std::path::{Path, PathBuf};

use super::git::{TreeEntry, text};
use super::source::{SourceRepository, write};
use crate::engine::runner::host_paths::require_unprotected;
use crate::engine::runner::{Runner, Site};
use crate::{Code, Error, Result};

/// A file or folder of the user's that a checkout gets a copy of.
pub(super) struct IgnoredCopy<'s> {
    /// The repository or submodule that it lies in.
    source: &'s SourceRepository,
    /// From the top of `source`, with a final slash if it is a folder.
    path: String,
    /// Where the user's path really leads.
    real: PathBuf,
}

impl<'s> IgnoredCopy<'s> {
    /// Finds each of `paths`, which lead from the top of the repository. It refuses one that git does not
    /// ignore, or that a step of `site` could not ask to read.
    pub fn find_all(
        runner: &Runner,
        site: &Site,
        top: &'s SourceRepository,
        paths: &[String],
    ) -> Result<Vec<Self>> {
        let find = |named: &String| {
            Self::find(runner, site, top, named).map_err(|error| error.within("worktree.copy"))
        };
        paths.iter().map(find).collect()
    }

    /// Copies it into `checkout`, in which no step has been yet.
    pub fn copy_into(&self, checkout: &Path) -> Result<()> {
        let top = checkout.join(&self.source.prefix);
        let target = top.join(self.path.trim_end_matches('/'));
        let uncopied = |cause: std::io::Error| Error::io(format_args!("copy {}", self.real.display()), cause);
        fs::create_dir_all(target.with_file_name("")).map_err(uncopied)?;
        for entry in walkdir::WalkDir::new(&self.real) {
            let entry = entry.map_err(|cause| uncopied(cause.into()))?;
            let inner = entry.path().strip_prefix(&self.real).unwrap_or(Path::new(""));
            let place: PathBuf = target.join(inner).components().collect();
            if entry.file_type().is_dir() {
                fs::create_dir_all(&place).map_err(uncopied)?;
            } else if place.symlink_metadata().is_ok() {
                // Another entry of the list has brought it.
            } else if entry.file_type().is_symlink() {
                fs::read_link(entry.path()).and_then(|link| symlink(link, &place)).map_err(uncopied)?;
            } else if entry.file_type().is_file() {
                fs::copy(entry.path(), &place).map_err(uncopied)?;
            }
        }

        // It stays ignored even if a step replaces `.gitignore`.
        let excludes = top.join(".git/info/exclude");
        let mut patterns = fs::read(&excludes).unwrap_or_default();
        patterns.extend(format!("\n/{}\n", as_pattern(&self.path)).bytes());
        write(&excludes, patterns)
    }

    fn find(runner: &Runner, site: &Site, top: &'s SourceRepository, named: &str) -> Result<Self> {
        let parts: Vec<&str> = named.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let whole = parts.join("/");
        let users = top.git.folder().join(&whole);
        if !users.exists() {
            return Err(Error::new(Code::BadInput, format!("there is no {}", users.display()))
                .with_hint("create it, or correct the path, which starts from the top of the repository"));
        }
        let executor = runner.executor();
        let real = executor.readable(site, text(&users)?)?;
        let protected = executor.paths.protected()?;
        let limit_bytes = executor.host.limits.file_bytes;
        let mut total_bytes = 0;
        for entry in walkdir::WalkDir::new(&real) {
            let unread = |cause| Error::io(format_args!("read {}", real.display()), cause);
            let entry = entry.map_err(unread)?;
            require_unprotected(entry.path(), &protected)?;
            total_bytes += entry.metadata().map_err(unread)?.len();
            if total_bytes > limit_bytes {
                let message = format!("`{named}` is larger than `limits.file_bytes`, {limit_bytes}");
                return Err(
                    Error::new(Code::TooLarge, message).with_hint("list less, or have a step build it")
                );
            }
        }

        let innermost = top.all().into_iter().rfind(|source| whole.starts_with(&source.prefix));
        let source = innermost.unwrap_or(top);
        let mut path = whole[source.prefix.len()..].to_owned();
        // Git takes a link for a file, wherever it leads.
        if real.is_dir() && !users.is_symlink() {
            path.push('/');
        }
        let copy = Self { source, path, real };
        copy.require_ignored()?;
        Ok(copy)
    }

    /// Refuses it unless the checkout will ignore it, and tracks nothing there. The rules are those of the
    /// base commit, since the checkout lacks the user's uncommitted ones.
    fn require_ignored(&self) -> Result<()> {
        let SourceRepository { git, base, .. } = self.source;
        let entries = TreeEntry::list(git, &["ls-tree", "-r", "-z", base])?;
        let place = Path::new(&self.path);
        let is_tracked = entries.iter().any(|entry| {
            let tracked = Path::new(OsStr::from_bytes(&entry.path));
            tracked.starts_with(place) || place.starts_with(tracked)
        });

        let rules = git.temporary().join(format!("rules-{}", uuid::Uuid::new_v4()));
        fs::create_dir(&rules).map_err(|cause| Error::io("prepare to read the ignore rules", cause))?;
        for folder in place.ancestors().skip(1) {
            let file = folder.join(".gitignore");
            if let Some(entry) = entries.iter().find(|entry| entry.path == file.as_os_str().as_bytes()) {
                write(&rules.join(file), git.feed(&["cat-file", "blob", &entry.id], Vec::new())?)?;
            }
        }
        let git_dir = git.line(&["rev-parse", "--absolute-git-dir"])?;
        let git = git.at(&rules).with("GIT_DIR", git_dir).with("GIT_WORK_TREE", &rules);
        if !is_tracked
            && git.run(&["check-ignore", "-q", "--no-index", "--", &format!("./{}", self.path)]).is_ok()
        {
            return Ok(());
        }
        let name = format!("{}{}", self.source.prefix, self.path);
        let (fault, hint) = if is_tracked {
            ("git tracks", "list only ignored files; the checkout has the committed ones already")
        } else {
            (
                "git does not ignore",
                "list it in .gitignore and commit that, or it would be published with the run's work",
            )
        };
        Err(Error::new(Code::BadInput, format!("{fault} `{name}`")).with_hint(hint))
    }
}

/// The pattern that matches just this path.
fn as_pattern(path: &str) -> String {
    let mut pattern = String::new();
    for c in path.chars() {
        match c {
            '\\' | '*' | '?' | '[' | ' ' => pattern.extend(['\\', c]),
            // A pattern is one line.
            '\n' | '\r' => pattern.push('?'),
            _ => pattern.push(c),
        }
    }
    pattern
}
