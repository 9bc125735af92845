//! Words the advice for a denial. It names only a scope that the runner would accept.

use std::path::Path;

use super::{Diagnosis, GENERAL, MissingRight};
use crate::engine::Host;

impl Diagnosis<'_> {
    pub(super) fn advice(&self, path: &Path, lack: MissingRight) -> String {
        let shown = path.display();
        let parent = path.parent().unwrap_or(path);
        match lack {
            MissingRight::Forbidden(reason) => format!("no step may use {shown}, which {}", reason.text()),
            MissingRight::Read => self.advice_on_reading(path),
            MissingRight::Home => format!(
                "a step has a home folder of its own; to give it {shown}, list that under `grants.read` in {}",
                Host::FILE
            ),
            MissingRight::Connect => {
                format!("to let the step connect to {shown}, {}", self.write_grant(path))
            }
            MissingRight::NewFile | MissingRight::NewFolder if self.is_temporary_folder(parent) => {
                format!("the step cannot write {shown}; its temporary files belong in $TMPDIR")
            }
            MissingRight::Entries if self.is_temporary_folder(path) => {
                format!("the step cannot write in {shown}; its temporary files belong in $TMPDIR")
            }
            MissingRight::Change if self.can_be_scope(path) => {
                format!("to let the step change {shown}, {}", self.write_grant(path))
            }
            MissingRight::Entries if self.can_be_scope(path) => {
                format!("to let the step add and remove files in {shown}, {}", self.write_grant(path))
            }
            MissingRight::Change | MissingRight::Entries => format!(
                "no step can add, remove or replace a file directly in {shown}; \
                 write over a file that `write_scope` names, or work in a folder below{}",
                self.or_worktree(path)
            ),
            MissingRight::NewFile | MissingRight::NewFolder if self.can_be_scope(parent) => {
                format!("to let the step write {shown}, {}", self.write_grant(parent))
            }
            MissingRight::NewFile | MissingRight::NewFolder if !self.can_be_scope(path) => GENERAL.into(),
            MissingRight::NewFolder => {
                // A missing scope with an extension is taken for a file, unless it ends with a slash.
                let scope = if path.extension().is_some() { path.join("") } else { path.to_owned() };
                let grant = self.write_grant(&scope);
                format!("to let the step write in {shown}, {grant}; the folder is then made for it")
            }
            MissingRight::NewFile => format!(
                "no step can add a file directly to {}; create {shown} first and {}, or write in a folder below{}",
                parent.display(),
                self.write_grant(path),
                self.or_worktree(parent)
            ),
        }
    }

    /// Many tools do not say whether they were reading or writing, so this covers both.
    fn advice_on_reading(&self, path: &Path) -> String {
        let shown = path.display();
        let (mut advice, write_grant) = match self.in_workspace(path) {
            Some(inner) => (format!("to let the step read {shown}, add `read_scope: [{inner}]`"), ""),
            None => (
                format!("to let steps read {shown}, list it under `grants.read` in {}", Host::FILE),
                " and `grants.write`",
            ),
        };
        if self.can_be_scope(path) {
            advice += &format!("; to change it, `write_scope`{write_grant}");
        }
        advice
    }

    /// What to add so that a step can write in `scope`.
    fn write_grant(&self, scope: &Path) -> String {
        // One git command writes in several parts of its repository.
        let scope = scope.ancestors().find(|folder| folder.ends_with(".git")).unwrap_or(scope);
        match self.in_workspace(scope) {
            Some(inner) => format!("add `write_scope: [{inner}]`"),
            None => format!(
                "add `write_scope: [{}]`, and list that under `grants.write` in {}",
                scope.display(),
                Host::FILE
            ),
        }
    }

    fn can_be_scope(&self, path: &Path) -> bool {
        self.executor.paths.exposed_by(path, self.site).is_none()
    }

    fn is_temporary_folder(&self, folder: &Path) -> bool {
        folder != self.site.workspace
            && (folder == Path::new("/tmp") || folder == self.executor.paths.temporary)
    }

    /// In a run's own checkout, the whole workspace can be a scope.
    fn or_worktree(&self, folder: &Path) -> &'static str {
        if folder == self.site.workspace { ", or use `worktree: true` with `write_scope: [.]`" } else { "" }
    }

    /// The path as a scope would name it.
    fn in_workspace(&self, path: &Path) -> Option<String> {
        let inner = path.strip_prefix(&self.site.workspace).ok()?;
        if inner == Path::new("") {
            return Some(".".into());
        }
        let slash = if path.to_string_lossy().ends_with('/') { "/" } else { "" };
        Some(format!("{}{slash}", inner.display()))
    }
}
