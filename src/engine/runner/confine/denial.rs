//! Tells from a failed command's complaints what it was denied, and which grant would allow it.
//!
//! The kernel tells an unprivileged process nothing of its denials, so the paths come from the logs.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::{Confinement, Reason, enclosing};
use crate::engine::Host;
use crate::engine::runner::machine::resolve;

/// How tools report `EACCES` and `EPERM`, in lower case.
const DENIED: [&str; 4] = ["permission denied", "eacces", "accessdenied", "operation not permitted"];
/// How they report a host that cannot be found or reached.
const UNREACHABLE: [&str; 7] =
    ["resolve", "resolution", "getaddrinfo", "connect", "socket", "network", "unknownhost"];
/// Some tools name the path a few lines before the cause.
const LINES_BEFORE_MAX: usize = 4;

const GENERAL: &str = "a step reads only its `workdir`, its `read_scope` and what `grants.read` lists, \
                       writes only in its `write_scope`, and reaches no other process";

/// What a failed command seems to have been denied.
pub(in crate::engine::runner) struct Denial {
    pub advice: String,
    /// The file or folder that it could not read, if `grants.read` would let it.
    pub unread: Option<PathBuf>,
}

/// What a command lacks at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lack {
    /// Nothing can grant it.
    Forbidden(Reason),
    Read,
    /// The path is in the user's home, and the command looked for it in its own.
    Home,
    Create,
    Change,
    Connect,
}

impl Confinement {
    /// What a command that failed with these `logs` was denied, if its confinement may be the cause.
    pub fn explain(&self, logs: &str) -> Option<Denial> {
        let lines: Vec<&str> = logs.lines().collect();
        let mut is_denied = false;
        for (number, line) in lines.iter().enumerate().rev() {
            let mut lacking = None;
            if says(line, &DENIED) {
                is_denied = true;
                lacking = self.lack_in(line, &lines[number.saturating_sub(LINES_BEFORE_MAX)..number]);
            } else if says(line, &["not a git repository"]) {
                lacking = self.unread_repository().map(|top| (top.to_owned(), Lack::Read));
            } else if says(line, &["no such file", "enoent"]) {
                lacking = paths_in(line)
                    .find_map(|path| self.only_in_users_home(Path::new(path)))
                    .map(|path| (path, Lack::Home));
            }
            if let Some((path, lack)) = lacking {
                let advice = self.advice(&path, lack);
                return Some(Denial {
                    advice,
                    unread: matches!(lack, Lack::Read | Lack::Home).then_some(path),
                });
            }
        }
        if self.access.lacks_network && (is_denied || says(logs, &UNREACHABLE)) {
            return Some(Denial { advice: "the step has `network: false`".into(), unread: None });
        }
        is_denied.then(|| Denial { advice: GENERAL.into(), unread: None })
    }

    /// Why the command's own program, which it calls `named`, may not have started.
    pub fn advice_on_program(&self, named: &str) -> String {
        match self.lack_at(named) {
            Some((path, lack @ (Lack::Forbidden(_) | Lack::Read))) => self.advice(&path, lack),
            _ => "it must be executable, and it and its interpreter must lie where the step can read".into(),
        }
    }

    /// The path that a complaint, or the lines `before` it, may be about.
    fn lack_in(&self, line: &str, before: &[&str]) -> Option<(PathBuf, Lack)> {
        if let Some(found) = paths_in(line).find_map(|named| self.lack_at(named)) {
            return Some(found);
        }
        // A traceback names the source files, which the command had no wish to change.
        let earlier = before.iter().rev().flat_map(|line| paths_in(line)).filter(|named| named.contains('/'));
        earlier.filter_map(|named| self.lack_at(named)).find(|(_, lack)| *lack != Lack::Change)
    }

    /// Git takes a repository that it cannot read for none at all.
    fn unread_repository(&self) -> Option<&Path> {
        let start = self.access.workdir.as_ref().unwrap_or(&self.workspace);
        let top = start.ancestors().find(|folder| folder.join(".git").exists())?;
        let is_read = self.access.read.iter().any(|scope| top.starts_with(scope))
            || self.survey.can_read(&top.join(".git"));
        (!is_read).then_some(top)
    }

    /// Where the path that the command calls `named` leads, and what the command may not do there.
    fn lack_at(&self, named: &str) -> Option<(PathBuf, Lack)> {
        let access = &self.access;
        let path = resolve(&access.workdir.as_ref().or(access.folder.as_ref())?.join(named)).ok()?;
        let mut own = access.folder.iter().chain(&access.assets).chain([&access.home]);
        // Bash takes `/dev/tcp/HOST/PORT` for a connection.
        if own.any(|folder| path.starts_with(folder)) || path.starts_with("/dev/tcp") {
            return None;
        }
        let is_in = |scopes: &[PathBuf]| scopes.iter().any(|scope| path.starts_with(scope));
        let reason = self.reason_against(&path, is_in(&access.read) || is_in(&access.write));
        let lack = match (reason, path.metadata()) {
            (Some(Reason::Credentials), _) => Lack::Read,
            (Some(reason), _) => Lack::Forbidden(reason),
            _ if is_in(&access.write) => return None,
            (None, Err(_)) => Lack::Create,
            (None, Ok(facts)) if facts.file_type().is_socket() => Lack::Connect,
            (None, Ok(_)) if is_in(&access.read) => Lack::Change,
            // Tools begin their complaints with the path of their own program.
            (None, Ok(_)) if self.survey.can_read(&path) => return None,
            (None, Ok(_)) => Lack::Read,
        };
        Some((path, lack))
    }

    /// Why `path` is withheld from the command, if it is.
    fn reason_against(&self, path: &Path, is_in_scope: bool) -> Option<Reason> {
        let known = if is_in_scope { &self.withheld } else { &self.survey.withheld };
        // A run's checkout lies in the ledger's folder.
        let is_in_checkout = path.starts_with(&self.workspace) && enclosing(&self.workspace).is_some();
        if is_in_checkout {
            return None;
        }
        let found = known.iter().find(|withheld| path.starts_with(&withheld.path)).cloned();
        found.or_else(|| enclosing(path)).map(|withheld| withheld.reason)
    }

    fn advice(&self, path: &Path, lack: Lack) -> String {
        let shown = path.display();
        let (verb, scope) = match lack {
            Lack::Forbidden(reason) => return format!("no step may use {shown}, which {}", reason.text()),
            Lack::Read => {
                return match self.in_workspace(path) {
                    Some(inner) => format!(
                        "to let the step read {shown}, add `read_scope: [{inner}]`; to change it, `write_scope`"
                    ),
                    None => {
                        format!("to let steps read {shown}, list it under `grants.read` in {}", Host::FILE)
                    }
                };
            }
            Lack::Home => {
                return format!(
                    "a step has a home folder of its own; to give it {shown}, list that under `grants.read` in {}",
                    Host::FILE
                );
            }
            Lack::Connect => ("connect to", path),
            Lack::Change => ("change", path),
            Lack::Create => ("write", path.parent().unwrap_or(path)),
        };
        match self.in_workspace(scope) {
            // The whole workspace usually holds the ledger, and so cannot be a scope.
            Some(_) if scope == self.workspace => format!(
                "to let the step {verb} {shown}, its `write_scope` must name it or a folder that holds it"
            ),
            Some(inner) => format!("to let the step {verb} {shown}, add `write_scope: [{inner}]`"),
            None if scope == Path::new("/tmp") => {
                format!("the step cannot {verb} {shown}; its temporary files belong in $TMPDIR")
            }
            None => format!(
                "to let the step {verb} {shown}, add `write_scope: [{}]`, and list that under `grants.write` in {}",
                scope.display(),
                Host::FILE
            ),
        }
    }

    /// The user's own file, for one that the command missed at `path` in its home.
    fn only_in_users_home(&self, path: &Path) -> Option<PathBuf> {
        let name = path.strip_prefix(&self.access.home).ok().filter(|name| *name != Path::new(""))?;
        Some(self.survey.home.as_ref()?.join(name)).filter(|users| users.exists())
    }

    /// The path as a scope would name it.
    fn in_workspace(&self, path: &Path) -> Option<String> {
        let inner = path.strip_prefix(&self.workspace).ok()?;
        Some(if inner == Path::new("") { ".".into() } else { inner.display().to_string() })
    }
}

fn says(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// What may be paths in a complaint, the last first.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    let pieces = line.rsplit(['\'', '"', '`', '‘', '’', ':', '(', ')', ',']).map(str::trim);
    pieces.filter(|piece| !piece.is_empty()).filter_map(move |piece| {
        let start = if piece.starts_with('/') { Some(0) } else { piece.find(" /").map(|space| space + 1) };
        if let Some(absolute) = start.map(|start| &piece[start..]) {
            // A path may hold spaces, or be followed by words.
            return if Path::new(absolute).exists() { Some(absolute) } else { absolute.split(' ').next() };
        }
        // A bare word is a path only where tools put one.
        let word = piece.rsplit(' ').next()?;
        let usual = [
            format!("'{word}'"),
            format!("‘{word}’"),
            format!(" {word}: Permission denied"),
            format!("open {word}:"),
        ];
        let is_path = word.contains('/') || usual.iter().any(|spelling| line.contains(spelling));
        is_path.then_some(word)
    })
}
