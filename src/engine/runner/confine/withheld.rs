//! What a command may not read even inside a folder that it may, and how such a folder is allowed.
//!
//! Landlock can only allow. So a folder is split: everything beside a withheld path is allowed, and beside
//! each folder above it, as those stand when the command starts.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::probe;
use crate::ledger::{FOLDER, TempKind};

/// Files in a home folder where tools keep logins.
const HOME_CREDENTIALS: [&str; 24] = [
    ".aws",
    ".azure",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".docker/config.json",
    ".gem/credentials",
    ".git-credentials",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kube",
    ".local/share/keyrings",
    ".local/share/python_keyring",
    ".local/share/uv/credentials",
    ".m2/settings-security.xml",
    ".m2/settings.xml",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".yarnrc.yml",
];

/// A path without symlinks that is kept from commands. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::engine::runner) struct Withheld {
    pub path: PathBuf,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine::runner) enum Reason {
    Ledger,
    Settings,
    Key,
    Jobs,
    Hidden,
    /// The only kind that a step or the host can have by naming it.
    Credentials,
}

/// A folder, without some of what it holds.
#[derive(Default)]
pub(super) struct Split {
    /// The files and folders that hold nothing withheld.
    pub whole: Vec<PathBuf>,
    /// The folders on the way to something withheld. What is made in them later is not among `whole`.
    pub opened: Vec<PathBuf>,
}

impl Withheld {
    pub fn new(path: impl Into<PathBuf>, reason: Reason) -> Self {
        Self { path: path.into(), reason }
    }

    /// Whether `path` is this, lies in it or holds it.
    pub fn overlaps(&self, path: &Path) -> bool {
        self.path.starts_with(path) || path.starts_with(&self.path)
    }

    /// Whether a scope or grant among `named` asks for these very credentials.
    pub(super) fn is_released_by<'p>(&self, named: impl IntoIterator<Item = &'p PathBuf>) -> bool {
        self.reason == Reason::Credentials && named.into_iter().any(|path| path.starts_with(&self.path))
    }
}

impl Reason {
    /// Completes "PATH, which …".
    pub fn text(self) -> &'static str {
        match self {
            Self::Ledger => "belongs to a ledger",
            Self::Settings => "holds a host's settings",
            Self::Key => "is a private key",
            Self::Jobs => "holds the folders of other jobs",
            Self::Hidden => "is hidden",
            Self::Credentials => "may hold credentials",
        }
    }
}

/// The usual credentials of the user whose home folder that is.
pub(super) fn credentials_in(home: &Path) -> Vec<Withheld> {
    let real = HOME_CREDENTIALS.iter().filter_map(|name| home.join(name).canonicalize().ok());
    let moved = std::env::var_os("CARGO_HOME").into_iter().flat_map(|cargo| {
        ["credentials", "credentials.toml"].map(|name| Path::new(&cargo).join(name).canonicalize())
    });
    real.chain(moved.flatten()).map(|path| Withheld::new(path, Reason::Credentials)).collect()
}

/// The ledger or the job folders that `path` lies in, whichever project they belong to.
pub(in crate::engine::runner) fn enclosing(path: &Path) -> Option<Withheld> {
    path.ancestors().find_map(|folder| Some(Withheld::new(folder, ours(folder.file_name()?)?)))
}

/// The fewest files and folders that take in all of `top` but `left_out`.
pub(super) fn split(top: &Path, left_out: &[&Path]) -> Split {
    let mut split = Split::default();
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        if left_out.contains(&path.as_path()) {
            continue;
        }
        if !left_out.iter().any(|inner| inner.starts_with(&path)) {
            split.whole.push(path);
            continue;
        }
        for entry in probe::entries(&path) {
            // A link is judged by where it leads.
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) && ours(&entry.file_name()).is_none() {
                pending.push(entry.path());
            }
        }
        split.opened.push(path);
    }
    split
}

/// Why a folder of this name is withheld, if jobledger gives its own folders that name.
pub(super) fn ours(name: &OsStr) -> Option<Reason> {
    if name == FOLDER {
        return Some(Reason::Ledger);
    }
    TempKind::of(name).map(|kind| match kind {
        TempKind::Jobs => Reason::Jobs,
        TempKind::Backup | TempKind::Other => Reason::Ledger,
    })
}
