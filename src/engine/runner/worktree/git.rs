//! Runs git: as the user in their own repository, and confined wherever a step has been at work.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use crate::engine::runner::confine::CommandAccess;
use crate::engine::runner::process::{ControlSocket, Process};
use crate::engine::runner::{Executor, FreshFolder, Runner, Site};
use crate::{Code, Error, Result};

/// Enough to list the files of the largest repositories.
const LISTING_BYTES_MAX: usize = 1 << 30;

/// The variables that would lead git to another repository, as they do when the engine runs in a hook.
const REDIRECTIONS: [&str; 12] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
    "GIT_PREFIX",
    "GIT_CONFIG",
];

/// A key of git's configuration, and its value.
pub(super) type Setting = (String, String);

/// Git, with a folder and an environment to run in. Clones share one temporary folder.
#[derive(Clone)]
pub(super) struct Git {
    executor: Arc<Executor>,
    temporary: Rc<FreshFolder>,
    env: BTreeMap<OsString, OsString>,
    folder: PathBuf,
    /// If set, git is confined as that site's steps are, reads their checkout, and writes only to its
    /// temporary folder.
    confined_as: Option<Site>,
}

impl Git {
    /// Git with the user's own settings and credentials. It must never run where a step has written.
    pub fn as_user(runner: &Runner, folder: &Path) -> Result<Self> {
        let mut git = Self::new(runner, folder, None)?;
        git.env.extend(std::env::vars_os());
        git.env.retain(|name, _| {
            !REDIRECTIONS.iter().any(|listed| name == listed) && !crate::ledger::opens_database(name)
        });
        Ok(git.with("GIT_TERMINAL_PROMPT", "0"))
    }

    /// Git with no more rights than a step of `site` has, and no way to fetch.
    pub fn confined(runner: &Runner, site: &Site, folder: &Path) -> Result<Self> {
        let git = Self::new(runner, folder, Some(site.clone()))?;
        Ok(git.with("GIT_ALLOW_PROTOCOL", "none"))
    }

    fn new(runner: &Runner, folder: &Path, confined_as: Option<Site>) -> Result<Self> {
        let executor = runner.executor();
        let temporary = Rc::new(executor.fresh_folder()?);
        let is_confined = confined_as.as_ref().is_some_and(|site| !site.unconfined);
        let env = executor.environment(&temporary.path, is_confined);
        Ok(Self { executor, temporary, env, folder: folder.to_owned(), confined_as })
    }

    /// The same git in another folder.
    pub fn at(&self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self.clone() }
    }

    /// The same git with one more variable.
    pub fn with(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().to_owned());
        self
    }

    /// The same git with settings that outrank those of every file.
    pub fn with_settings<'s>(mut self, settings: impl IntoIterator<Item = (&'s str, &'s str)>) -> Self {
        let mut count = 0;
        for (key, value) in settings {
            self = self.with(&format!("GIT_CONFIG_KEY_{count}"), key);
            self = self.with(&format!("GIT_CONFIG_VALUE_{count}"), value);
            count += 1;
        }
        self.with("GIT_CONFIG_COUNT", count.to_string())
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn temporary(&self) -> &Path {
        &self.temporary.path
    }

    /// Runs a command for its effect.
    pub fn run(&self, arguments: &[&str]) -> Result<()> {
        self.feed(arguments, Vec::new()).map(drop)
    }

    /// What a command prints, without the final newline.
    pub fn line(&self, arguments: &[&str]) -> Result<String> {
        let output = self.feed(arguments, Vec::new())?;
        Ok(String::from_utf8_lossy(&output).trim_end_matches('\n').to_owned())
    }

    /// The records that a command prints with `-z`. They are bytes, since a file's name need not be UTF-8.
    pub fn records(&self, arguments: &[&str]) -> Result<Vec<Vec<u8>>> {
        let output = self.feed(arguments, Vec::new())?;
        Ok(output.split(|byte| *byte == 0).filter(|record| !record.is_empty()).map(Vec::from).collect())
    }

    /// The commit that `name` stands for, if there is one.
    pub fn commit_of(&self, name: &str) -> Option<String> {
        self.line(&["rev-parse", "--verify", "-q", &format!("{name}^{{commit}}")]).ok()
    }

    /// Where the repository keeps something, such as `objects`.
    pub fn path_of(&self, name: &str) -> Result<PathBuf> {
        Ok(self.folder.join(self.line(&["rev-parse", "--git-path", name])?))
    }

    /// Runs a command with `input` on its standard input, and returns what it prints.
    pub fn feed(&self, arguments: &[&str], input: Vec<u8>) -> Result<Vec<u8>> {
        self.execute(arguments, input, LISTING_BYTES_MAX)
    }

    /// What a command prints for people to read, which is limited as a step's output is.
    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        let output = self.execute(arguments, Vec::new(), self.executor.host.limits.output_bytes)?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    fn execute(&self, arguments: &[&str], stdin: Vec<u8>, stdout_bytes: usize) -> Result<Vec<u8>> {
        let limits = &self.executor.host.limits;
        let _in_use;
        let mut env = self.env.clone();
        let mut rules = None;
        if let Some(site) = self.confined_as.as_ref().filter(|site| !site.unconfined) {
            // Git's home is made anew for each command, and must not be in the way of the next.
            let home = self.executor.fresh_folder()?;
            let access = CommandAccess {
                home: home.path.clone(),
                folder: Some(self.temporary().to_owned()),
                read: vec![site.workspace.clone()],
                ..CommandAccess::default()
            };
            let (confinement, sandbox) = self.executor.confine(site, access)?;
            env = confinement.environment(env);
            rules = Some(sandbox);
            _in_use = (home, confinement);
        }
        let process = Process {
            argv: ["git"].iter().chain(arguments).map(OsString::from).collect(),
            env,
            cwd: self.folder.clone(),
            stdin,
            rules,
            timeout: Some(limits.timeout.0),
            stdout_bytes,
            stderr_bytes: limits.log_bytes,
        };
        let exit = ControlSocket::new()
            .and_then(|control| process.run_on(control, || ()))
            .map_err(|cause| Error::io("run git", cause))?;
        let command = arguments[0];
        if exit.stdout.is_cut() {
            let message = format!("`git {command}` printed more than {stdout_bytes} bytes");
            return Err(Error::new(Code::TooLarge, message).with_hint("have .gitignore list generated files"));
        }
        // `--no-index` exits with 1 when the files differ.
        let has_compared = arguments.contains(&"--no-index") && exit.status.code() == Some(1);
        let stdout = exit.stdout.into_bytes();
        if exit.status.success() || has_compared && !stdout.is_empty() {
            return Ok(stdout);
        }
        let stderr = exit.stderr.into_bytes();
        let message = format!("`git {command}` failed: {}", String::from_utf8_lossy(&stderr).trim());
        Err(Error::new(Code::GitFailed, message))
    }
}

/// Splits a record of `git config -z`. A key with no value is true.
pub(super) fn setting(record: &[u8]) -> Setting {
    let record = String::from_utf8_lossy(record);
    let (key, value) = record.split_once('\n').unwrap_or((&record, "true"));
    (key.to_owned(), value.to_owned())
}

/// A file or a submodule, in a tree or an index.
#[derive(Clone, PartialEq)]
pub(super) struct TreeEntry {
    pub mode: String,
    pub id: String,
    pub path: Vec<u8>,
}

impl TreeEntry {
    /// The mode of an entry that names a commit of another repository.
    pub const SUBMODULE: &str = "160000";
    /// The mode of a plain file.
    pub const FILE: &str = "100644";
    /// The mode of a file that can be run.
    pub const EXECUTABLE: &str = "100755";
    /// The mode of a symlink.
    pub const LINK: &str = "120000";

    /// The entries that `ls-tree -z` or `ls-files -z --stage` prints.
    pub fn list(git: &Git, arguments: &[&str]) -> Result<Vec<Self>> {
        let id_column = if arguments[0] == "ls-tree" { 2 } else { 1 };
        let parse = |record: &Vec<u8>| {
            let tab = memchr::memchr(b'\t', record)?;
            let columns: Vec<_> = str::from_utf8(&record[..tab]).ok()?.split(' ').collect();
            let id = columns.get(id_column)?.to_string();
            Some(Self { mode: columns[0].to_owned(), id, path: record[tab + 1..].to_vec() })
        };
        Ok(git.records(arguments)?.iter().filter_map(parse).collect())
    }

    /// Adds entries to git's index.
    pub fn stage<'e>(git: &Git, entries: impl IntoIterator<Item = &'e Self>) -> Result<()> {
        let mut input = Vec::new();
        for Self { mode, id, path } in entries {
            input.extend([format!("{mode} {id}\t").as_bytes(), path, b"\0"].concat());
        }
        git.feed(&["update-index", "-z", "--index-info"], input).map(drop)
    }

    /// Whether the last part of its path is `name`, in any case, as some file systems would have it.
    pub fn is_named(&self, name: &str) -> bool {
        let last = self.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        last.eq_ignore_ascii_case(name.as_bytes())
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == Self::SUBMODULE
    }
}

/// A path as an argument for git.
pub(super) fn text(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Error::new(Code::BadInput, format!("the path {} is not UTF-8", path.display())))
}
