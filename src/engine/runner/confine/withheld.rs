//! What a command may not read even inside a folder that it may, and how such a folder is allowed.
//!
//! Landlock can only allow. So a folder is split: everything beside a withheld path is allowed, and beside
//! each folder above it, as those stand when the command starts.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::engine::Host;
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

/// Folders that hold many files, and no project of the user's.
const NOT_SEARCHED: [&str; 4] = [".git", "node_modules", "site-packages", "__pycache__"];
/// A folder with more names than this holds data, and reading them all would delay every step.
const NAMES_SEARCHED_MAX: usize = 5_000;
/// The last parts of the names of `.env` files that are written to be shared.
const SAMPLES: [&str; 6] = ["example", "sample", "template", "dist", "defaults", "schema"];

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
    real.map(|path| Withheld::new(path, Reason::Credentials)).collect()
}

/// The ledger or the job folders that `path` lies in, whichever project they belong to.
pub(in crate::engine::runner) fn enclosing(path: &Path) -> Option<Withheld> {
    path.ancestors().find_map(|folder| Some(Withheld::new(folder, ours(folder.file_name()?)?)))
}

/// The ledgers with their settings, the job folders and the `.env` files beneath `top`. It looks into at
/// most `folders_max` folders, those nearest the top first.
pub(super) fn search(top: &Path, folders_max: usize) -> Vec<Withheld> {
    let mut found = Vec::new();
    let mut queue = VecDeque::from([top.to_owned()]);
    for _ in 0..folders_max {
        let Some(folder) = queue.pop_front() else { break };
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten().take(NAMES_SEARCHED_MAX) {
            let name = entry.file_name();
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if let Some(reason) = ours(&name) {
                found.extend(real(&entry.path(), reason));
                if reason == Reason::Ledger {
                    found.extend(real(&folder.join(Host::FILE), Reason::Settings));
                }
            } else if is_folder && !NOT_SEARCHED.iter().any(|skipped| name == *skipped) {
                queue.push_back(entry.path());
            } else if !is_folder && is_env_file(&name) {
                // A link to a sample withholds nothing, and one to a virtual environment is no file.
                let file = real(&entry.path(), Reason::Credentials);
                found.extend(file.filter(|file| file.path.is_file() && !is_sample(&file.path)));
            }
        }
    }
    found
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
        for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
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
fn ours(name: &OsStr) -> Option<Reason> {
    if name == FOLDER {
        return Some(Reason::Ledger);
    }
    TempKind::of(name).map(|kind| match kind {
        TempKind::Jobs => Reason::Jobs,
        TempKind::Backup | TempKind::Other => Reason::Ledger,
    })
}

fn real(path: &Path, reason: Reason) -> Option<Withheld> {
    Some(Withheld::new(path.canonicalize().ok()?, reason))
}

fn is_env_file(name: &OsStr) -> bool {
    name == ".env" || name == ".envrc" || name.as_encoded_bytes().starts_with(b".env.")
}

fn is_sample(file: &Path) -> bool {
    file.extension().is_some_and(|last| SAMPLES.iter().any(|sample| last == *sample))
}
