//! The rules that differ from job to job: a step's scopes, its run's checkout and the shared memory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::landlock::Ruleset;
use super::search::{Area, has_login, search};
use super::withheld::{self, Reason, Withheld};
use super::{CommandAccess, Confinement, Right, SHARED_MEMORY};
use super::{allow, allow_if_present};
use crate::engine::runner::{Executor, Site};
use crate::{Code, Error, Result};

/// Tools look for these in every folder above their own, and stop at one that they cannot read.
const MANIFESTS: [&str; 16] = [
    ".cargo/config.toml",
    ".editorconfig",
    ".gitignore",
    ".node-version",
    ".nvmrc",
    ".python-version",
    ".tool-versions",
    "Cargo.toml",
    "go.mod",
    "go.work",
    "package.json",
    "pom.xml",
    "pyproject.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
    "tsconfig.json",
];

/// The paths that a mount must cover, each after the writable folder that holds it.
type CoveredPaths = Vec<(PathBuf, PathBuf)>;

impl Confinement {
    /// Git works on a whole checkout, so a step that may commit, or read the whole workspace, gets all of it.
    pub(super) fn allow_checkout(
        &mut self,
        executor: &Executor,
        site: &Site,
        ruleset: &Ruleset,
    ) -> Result<()> {
        let Some(checkout) = executor.paths.checkout_of(site) else { return Ok(()) };
        if self.access.write.is_empty()
            && !self.access.read.iter().any(|scope| site.workspace.starts_with(scope))
        {
            return Ok(());
        }
        self.access.read.push(checkout.to_owned());
        let borrowed = executor.shared.borrowed.lock().get(checkout).cloned().unwrap_or_default();
        borrowed.iter().try_for_each(|path| allow_if_present(ruleset, path, Right::Read))
    }

    /// Allows the step's scopes.
    pub(super) fn allow_scopes(
        &mut self,
        executor: &Executor,
        site: &Site,
        ruleset: &Ruleset,
    ) -> Result<CoveredPaths> {
        self.withheld = self.find_withheld(executor.paths.checkout_of(site));
        let left_out: Vec<&Path> = self.withheld.iter().map(|withheld| &*withheld.path).collect();
        for scope in &self.access.read {
            let split = withheld::split(scope, &left_out);
            if !split.opened.is_empty() {
                allow(ruleset, scope, Right::List)?;
            }
            split.whole.iter().try_for_each(|path| allow_if_present(ruleset, path, Right::Read))?;
        }
        // A ledger's `.gitignore` stays readable. Without it, git would try to add the ledger, and fail.
        for ledger in self.withheld.iter().filter(|withheld| withheld.reason == Reason::Ledger) {
            allow_if_present(ruleset, &ledger.path.join(".gitignore"), Right::Read)?;
        }
        if let Some(workdir) = &self.access.workdir {
            for file in self.manifests_above(workdir) {
                allow_if_present(ruleset, &file, Right::Read)?;
            }
        }

        let mut covered = Vec::new();
        for scope in &self.access.write {
            allow(ruleset, scope, Right::Write)?;
            // A scope that is a socket, such as a database's, is there to be talked to.
            if !self.access.lacks_network && !scope.is_dir() {
                allow(ruleset, scope, Right::Connect)?;
            }
            for withheld in &self.withheld {
                if withheld.path.starts_with(scope) && withheld.path.exists() {
                    if !executor.can_cover() {
                        return Err(cannot_cover(scope, withheld));
                    }
                    covered.push((scope.clone(), withheld.path.clone()));
                }
            }
        }
        Ok(covered)
    }

    fn find_withheld(&self, checkout: Option<&Path>) -> Vec<Withheld> {
        let CommandAccess { read, write, .. } = &self.access;
        let scopes = || read.iter().chain(write);
        let is_in_scope = |withheld: &Withheld| scopes().any(|scope| withheld.path.starts_with(scope));
        let mut found: Vec<_> =
            self.survey.withheld.iter().filter(|known| is_in_scope(known)).cloned().collect();
        let mut searched: Vec<&PathBuf> = Vec::new();
        for scope in scopes() {
            // A checkout holds only what is committed, and what the run's own steps have made.
            if checkout.is_some_and(|checkout| scope.starts_with(checkout)) || searched.contains(&scope) {
                continue;
            }
            searched.push(scope);
            for withheld in search(scope, Area::Given) {
                // Below the workspace's top, a `.env` that the step may change is likely one that it wrote.
                let is_own = withheld.reason == Reason::Credentials
                    && withheld.path.parent() != Some(&self.workspace)
                    && write.iter().any(|scope| withheld.path.starts_with(scope));
                if !is_own && is_in_scope(&withheld) && !found.iter().any(|known| known.path == withheld.path)
                {
                    found.push(withheld);
                }
            }
        }
        found.retain(|withheld| !withheld.is_released_by(scopes().chain(&self.survey.granted)));
        found
    }

    fn manifests_above(&self, workdir: &Path) -> Vec<PathBuf> {
        let mut manifests = Vec::new();
        for folder in workdir.ancestors().skip(1) {
            manifests.extend(MANIFESTS.iter().map(|name| folder.join(name)).filter(|file| file.is_file()));
        }
        for hidden in self.survey.withheld.iter().filter(|withheld| withheld.reason == Reason::Hidden) {
            manifests.retain(|file| !file.starts_with(&hidden.path));
        }
        // Of these files only Cargo's settings have a place for a token.
        manifests.retain(|file| !file.ends_with(".cargo/config.toml") || !has_login(file));
        manifests
    }

    /// Allows the shared memory, unless it holds something withheld that cannot be covered.
    pub(super) fn allow_shared_memory(&self, executor: &Executor, ruleset: &Ruleset) -> Result<CoveredPaths> {
        let folder = Path::new(SHARED_MEMORY);
        let Some(rule) = &self.survey.shared_memory else { return Ok(Vec::new()) };
        let mut known = self.survey.withheld.iter().map(|withheld| &withheld.path).chain([&self.workspace]);
        if known.any(|path| path.starts_with(folder)) {
            return Ok(Vec::new());
        }
        // A folder's count of hard links is 2 if it has no folder in it, and so no other project's ledger or jobs.
        let mut found = Vec::new();
        if fs::metadata(folder).is_ok_and(|facts| facts.nlink() != 2) {
            found = search(folder, Area::Given);
            found.retain(|withheld| withheld.path.starts_with(folder));
        }
        if !found.is_empty() && !executor.can_cover() {
            return Ok(Vec::new());
        }
        ruleset.add(rule)?;
        Ok(found.into_iter().map(|withheld| (folder.to_owned(), withheld.path)).collect())
    }
}

fn cannot_cover(scope: &Path, withheld: &Withheld) -> Error {
    let message = format!(
        "write_scope: {} holds {}, which {}, and this machine gives a command no mount namespace in which to cover it",
        scope.display(),
        withheld.path.display(),
        withheld.reason.text()
    );
    let mut hint = "move it out of the scope, or name only the folders that the step changes".to_owned();
    if withheld.reason == Reason::Credentials {
        hint += "; if the step may read it, name it in `read_scope`";
    }
    Error::new(Code::NotGranted, message).with_hint(hint)
}
