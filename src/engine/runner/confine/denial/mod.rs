//! Tells from a failed command's complaints what it was denied, and which grant would allow it.
//!
//! The kernel tells an unprivileged process nothing of its denials, so the paths come from the logs. A wrong
//! grant misleads and widens what a step may do, so in doubt the advice is the general rule.

mod advice;
mod complaint;
mod indirect;

use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::{Confinement, Reason, enclosing};
use crate::engine::runner::host_paths::resolve;
use crate::engine::runner::{Executor, Site};
use complaint::{Complaint, says};

/// How tools report `EACCES`, in lower case. It is the error for a file that confinement keeps from them.
const DENIED: [&str; 3] = ["permission denied", "eacces", "accessdenied"];
/// How they report `EPERM`, as for a signal. No scope cures it.
const NOT_PERMITTED: [&str; 1] = ["operation not permitted"];
/// How they report a host that cannot be found or reached.
const UNREACHABLE: [&str; 7] =
    ["resolve", "resolution", "getaddrinfo", "connect", "socket", "network", "unknownhost"];
/// Some tools name the path a few lines before the cause.
const LINES_BEFORE_MAX: usize = 4;
/// A denial here has other causes than a missing scope. Bash takes `/dev/tcp/HOST/PORT` for a connection.
const NOT_FILES: [&str; 4] = ["/proc", "/sys", "/dev/tcp", "/dev/udp"];

const GENERAL: &str = "a step reads only its `workdir`, its `read_scope` and what `grants.read` lists, \
                       writes only in its `write_scope`, and reaches no other process unless that names its socket";

/// What a failed command seems to have been denied.
pub(in crate::engine::runner) struct Denial {
    pub advice: String,
    /// The file or folder that it could not read, if `grants.read` would let it.
    pub unread: Option<PathBuf>,
}

/// Works out what one failed command was denied.
pub(in crate::engine::runner) struct Diagnosis<'a> {
    confinement: &'a Confinement,
    executor: &'a Executor,
    site: &'a Site,
    /// The step's script or arguments, and the values that it sets in `env`.
    script: &'a str,
    /// Whether the shell found a program and could not start it.
    is_unstarted: bool,
}

/// What a command lacks at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MissingRight {
    /// Nothing can grant it.
    Forbidden(Reason),
    Read,
    /// The path is in the user's home, and the command looked for it in its own.
    Home,
    Change,
    Connect,
    NewFile,
    NewFolder,
    /// The path is a folder, in which the command removes or renames files, or makes temporary ones.
    Entries,
}

impl Confinement {
    /// Prepares to explain the failure of the command that ran `script`.
    pub fn diagnosis<'a>(
        &'a self,
        executor: &'a Executor,
        site: &'a Site,
        script: &'a str,
        is_unstarted: bool,
    ) -> Diagnosis<'a> {
        Diagnosis { confinement: self, executor, site, script, is_unstarted }
    }
}

impl Diagnosis<'_> {
    /// What a command that failed with these `logs` was denied, if its confinement may be the cause.
    pub fn explain(&self, logs: &str) -> Option<Denial> {
        let lines: Vec<&str> = logs.lines().collect();
        let mut found = Vec::new();
        for (number, line) in lines.iter().enumerate() {
            found.extend(self.lack_in(line, &lines[number.saturating_sub(LINES_BEFORE_MAX)..number]));
        }
        // While a command needs something that is forbidden, no grant makes it work.
        let forbidden = found.iter().rfind(|(_, lack)| matches!(lack, MissingRight::Forbidden(_)));
        if let Some((path, lack)) = forbidden.or(found.last()) {
            let unread = matches!(lack, MissingRight::Read | MissingRight::Home).then(|| path.clone());
            return Some(Denial { advice: self.advice(path, *lack), unread });
        }

        let is_denied = says(logs, &DENIED) || says(logs, &NOT_PERMITTED);
        if is_denied || says(logs, &UNREACHABLE) {
            if self.confinement.access.lacks_network {
                return Some(Denial { advice: "the step has `network: false`".into(), unread: None });
            }
            if let Some(socket) = self.socket_in_script() {
                return Some(Denial { advice: self.advice(&socket, MissingRight::Connect), unread: None });
            }
        }
        is_denied.then(|| Denial { advice: GENERAL.into(), unread: None })
    }

    /// Why the command's own program, which it calls `named`, may not have started.
    pub fn advice_on_program(&self, named: &str) -> String {
        match self.lack_at(named, Complaint("")) {
            Some((path, lack @ (MissingRight::Forbidden(_) | MissingRight::Read))) => {
                self.advice(&path, lack)
            }
            _ => "it must be executable, and it and its interpreter must lie where the step can read".into(),
        }
    }

    /// What a line of the log, with the lines `before` it, shows the command to lack.
    fn lack_in(&self, line: &str, before: &[&str]) -> Option<(PathBuf, MissingRight)> {
        if !says(line, &DENIED) {
            return self.lack_behind(line);
        }
        let complaint = Complaint(line);
        let is_path =
            |named: &&str| named.starts_with('/') || complaint.is_about(named) || self.exists(named);
        let mut paths = complaint.candidates().filter(is_path).peekable();
        if paths.peek().is_some() {
            return paths.find_map(|named| self.lack_at(named, complaint));
        }
        for earlier in before.iter().rev().map(|line| Complaint(line)) {
            for named in earlier.candidates().filter(|named| named.starts_with('/')) {
                // A traceback names the source files, which the command had no wish to change.
                match self.lack_at(named, earlier) {
                    Some((_, MissingRight::Change)) if !earlier.is_of_writing() => {}
                    Some(found) => return Some(found),
                    None => {}
                }
            }
        }
        None
    }

    /// Whether `named` is there, and is more than a word that happens to be a file's name too.
    fn exists(&self, named: &str) -> bool {
        named.contains(['.', '/']) && named != "." && self.locate(named).is_some_and(|path| path.exists())
    }

    /// Where the path that the command calls `named` leads, if that can be known.
    fn locate(&self, named: &str) -> Option<PathBuf> {
        let access = &self.confinement.access;
        let moves = |word: &str| matches!(word, "cd" | "pushd" | "-C");
        if !named.starts_with('/') && self.script.split([' ', '\n', '\t', ';', '(', '&']).any(moves) {
            return None;
        }
        resolve(&access.workdir.as_ref().or(access.folder.as_ref())?.join(named)).ok()
    }

    /// What the command may not do at the path that a `complaint` calls `named`, and where.
    fn lack_at(&self, named: &str, complaint: Complaint) -> Option<(PathBuf, MissingRight)> {
        let access = &self.confinement.access;
        let path = self.locate(named)?;
        let mut own = access.folder.iter().chain(&access.assets).chain([&access.home]);
        if own.any(|folder| path.starts_with(folder)) || NOT_FILES.iter().any(|top| path.starts_with(top)) {
            return None;
        }
        let is_written = complaint.is_of_writing() || self.redirects_to(named);
        let reason = self.reason_against(&path);
        let parent = path.parent().unwrap_or(&path).to_owned();
        let lack = match (reason, path.metadata()) {
            (Some(Reason::Credentials), _) if !is_written => MissingRight::Read,
            (Some(Reason::Credentials) | None, Ok(_)) if complaint.is_of_removing() => {
                return self.if_confinement_denies(parent, MissingRight::Entries);
            }
            (Some(Reason::Credentials), _) => MissingRight::Change,
            (Some(reason), _) => MissingRight::Forbidden(reason),
            (None, Err(_)) if complaint.is_of_temporary_file() => {
                return self.if_confinement_denies(parent, MissingRight::Entries);
            }
            (None, Err(_)) => {
                let (new, lack) = first_missing(&path, complaint);
                // A server's refusal names a route such as `/api/users`, which is no file.
                if new != path && new.parent() == Some(Path::new("/")) {
                    return None;
                }
                return self.if_confinement_denies(new, lack);
            }
            (None, Ok(facts)) if facts.file_type().is_socket() => MissingRight::Connect,
            (None, Ok(_)) if is_written => MissingRight::Change,
            (None, Ok(_)) if !self.can_read(&path) => MissingRight::Read,
            // A script lacks the permission to be run, or a tool begins its complaint with its own path.
            (None, Ok(facts)) if self.is_unstarted || facts.permissions().mode() & 0o111 != 0 => return None,
            (None, Ok(_)) => MissingRight::Change,
        };
        if reason.is_some() {
            return Some((path, lack));
        }
        self.if_confinement_denies(path, lack)
    }

    /// Leaves out what the step has already, and what the file's own permissions deny the user too.
    fn if_confinement_denies(&self, path: PathBuf, lack: MissingRight) -> Option<(PathBuf, MissingRight)> {
        let access = &self.confinement.access;
        if is_in(&path, &access.write) || lack == MissingRight::Connect && access.lacks_network {
            return None;
        }
        let needed = if lack == MissingRight::Read { Access::READ_OK } else { Access::WRITE_OK };
        let existing = path.ancestors().find(|place| place.exists())?;
        rustix::fs::access(existing, needed).ok()?;
        Some((path, lack))
    }

    /// The shell's complaint is the same for `<` and for `>`, so the script must tell them apart.
    fn redirects_to(&self, named: &str) -> bool {
        let targets = self.script.split('>').skip(1);
        targets
            .filter_map(|rest| rest.trim_start_matches([' ', '"', '\'']).strip_prefix(named))
            .any(|after| after.is_empty() || after.starts_with([' ', '\n', ';', '"', '\'', ')']))
    }

    fn is_in_scope(&self, path: &Path) -> bool {
        let access = &self.confinement.access;
        is_in(path, &access.read) || is_in(path, &access.write)
    }

    fn can_read(&self, path: &Path) -> bool {
        self.is_in_scope(path) || self.confinement.survey.can_read(path)
    }

    /// Why `path` is withheld from the command, if it is.
    fn reason_against(&self, path: &Path) -> Option<Reason> {
        if self.executor.paths.is_in_checkout(path, self.site) {
            return None;
        }
        let Confinement { survey, withheld, .. } = self.confinement;
        let known = if self.is_in_scope(path) { withheld } else { &survey.withheld };
        let found = known.iter().find(|withheld| path.starts_with(&withheld.path)).cloned();
        found.or_else(|| enclosing(path)).map(|withheld| withheld.reason)
    }
}

fn is_in(path: &Path, scopes: &[PathBuf]) -> bool {
    scopes.iter().any(|scope| path.starts_with(scope))
}

/// The first thing that must be made on the way to `path`, which does not exist.
fn first_missing(path: &Path, complaint: Complaint) -> (PathBuf, MissingRight) {
    let first = path.ancestors().take_while(|place| !place.exists()).last().unwrap_or(path);
    // Cargo makes `target` under a name with six more characters, and then renames it.
    let name = first.file_name().unwrap_or_default().to_string_lossy();
    if name.strip_prefix("target").is_some_and(|rest| rest.len() == 6) && complaint.0.contains(" at path ") {
        return (first.with_file_name("target"), MissingRight::NewFolder);
    }
    let is_folder = first != path || complaint.is_of_folder();
    (first.to_owned(), if is_folder { MissingRight::NewFolder } else { MissingRight::NewFile })
}
