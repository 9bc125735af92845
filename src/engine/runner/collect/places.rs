//! Finds what a job left in its folders, and tells its reports from those that were there before it.

use std::{
    collections::HashSet,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::contract::ReportPaths;
use crate::value::is_inside;

/// The folders in which a job may have left its files: its own first, then its `workdir`.
#[derive(Default)]
pub(in crate::engine::runner) struct OutputFolders {
    roots: Vec<PathBuf>,
    /// The reports that were there before the job ran.
    leftovers: HashSet<WriteStamp>,
}

/// A report that the job wrote.
pub(in crate::engine::runner) struct WrittenReport {
    /// As the job would name it.
    pub path: String,
    pub real: PathBuf,
}

/// Tells one writing of a file from another. A `chmod` or a rename does not make a report new.
#[derive(PartialEq, Eq, Hash)]
struct WriteStamp {
    device: u64,
    inode: u64,
    size_bytes: u64,
    modified: (i64, i64),
}

impl OutputFolders {
    /// To be called before the job runs.
    pub(in crate::engine::runner) fn new<'p>(
        roots: Vec<PathBuf>,
        reports: impl IntoIterator<Item = &'p ReportPaths>,
    ) -> Self {
        let mut leftovers = HashSet::new();
        for pattern in reports.into_iter().flat_map(ReportPaths::as_slice) {
            for root in &roots {
                // What cannot be searched is reported when the job's own reports are looked for.
                let found = matches(root, pattern).into_iter().flatten();
                leftovers.extend(found.filter_map(|path| WriteStamp::of(&path.ok()?)));
            }
        }
        Self { roots, leftovers }
    }

    pub(in crate::engine::runner) fn roots(&self) -> &[PathBuf] {
        &self.roots
    }

    /// The real path of something that the job left.
    pub(in crate::engine::runner) fn find(&self, path: &str) -> Result<PathBuf, String> {
        if !is_inside(path) {
            return Err("is outside the job's folder".into());
        }
        let root = self.roots.iter().find(|root| root.join(path).symlink_metadata().is_ok());
        let root = root.ok_or("is missing")?;
        within(&root.join(path), root)
    }

    /// The files that the job wrote at a path or glob. There is at least one.
    pub(in crate::engine::runner) fn find_reports(
        &self,
        pattern: &str,
    ) -> Result<Vec<WrittenReport>, String> {
        if !is_inside(pattern) {
            return Err("is outside the job's folder".into());
        }
        let mut written = Vec::new();
        let mut has_leftover = false;
        for root in &self.roots {
            for path in matches(root, pattern)? {
                let path = path?;
                let real = within(&path, root)?;
                if WriteStamp::of(&real).is_some_and(|stamp| self.leftovers.contains(&stamp)) {
                    has_leftover = true;
                    continue;
                }
                let path = path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned();
                written.push(WrittenReport { path, real });
            }
        }
        if !written.is_empty() {
            Ok(written)
        } else if has_leftover {
            Err("was there before the job, which did not write it again".into())
        } else {
            Err("is missing".into())
        }
    }
}

impl WriteStamp {
    fn of(path: &Path) -> Option<Self> {
        let facts = path.metadata().ok()?;
        let modified = (facts.mtime(), facts.mtime_nsec());
        Some(Self { device: facts.dev(), inode: facts.ino(), size_bytes: facts.len(), modified })
    }
}

/// What `pattern` names under `root`, in the order of the paths, with a fault for each folder that cannot
/// be searched.
fn matches(root: &Path, pattern: &str) -> Result<Vec<Result<PathBuf, String>>, String> {
    if !ReportPaths::is_glob(pattern) {
        let path = root.join(pattern);
        return Ok(if path.symlink_metadata().is_ok() { vec![Ok(path)] } else { Vec::new() });
    }
    let matcher = ReportPaths::matcher(pattern).map_err(|fault| format!("is not a glob: {fault}"))?;
    let parts: Vec<_> = matcher.glob().glob().split('/').collect();
    // A `workdir` may be a large tree, so the search starts below the pattern's fixed folders,
    // and goes no deeper than the pattern does.
    let fixed_count = parts.iter().take_while(|part| !part.contains(['*', '?', '['])).count();
    let start = root.join(parts[..fixed_count].join("/"));
    if !start.is_dir() {
        return Ok(Vec::new());
    }
    let depth = if parts.contains(&"**") { usize::MAX } else { parts.len() - fixed_count };
    let mut found = Vec::new();
    for entry in WalkDir::new(start).max_depth(depth).sort_by_file_name() {
        match entry {
            Ok(entry) => {
                let is_match = entry.path().strip_prefix(root).is_ok_and(|path| matcher.is_match(path));
                if is_match && !entry.path().is_dir() {
                    found.push(Ok(entry.into_path()));
                }
            }
            // Another job may be clearing a folder of a shared `workdir`.
            Err(cause) if cause.io_error().is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound) => {}
            Err(cause) => found.push(Err(format!("cannot be searched for: {cause}"))),
        }
    }
    Ok(found)
}

/// Where `path` really leads, if that is under `root`.
fn within(path: &Path, root: &Path) -> Result<PathBuf, String> {
    let real = path.canonicalize().map_err(|_| "is a symlink that leads nowhere")?;
    if real.starts_with(root) { Ok(real) } else { Err("is a symlink that leaves its folder".into()) }
}
