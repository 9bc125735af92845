//! Decides what a confined command may read and write, and builds the sandbox that holds it to that.
//!
//! - It reads only what is listed: the [`Survey`] of the machine, its own folders and its scopes.
//! - What is [`Withheld`] stays so inside anything that is listed.
//! - It can read whatever it can write. So inside a write scope, where new files appear, a withheld path
//!   cannot be left out of the rules. It is covered by a mount instead, or the job is refused.

mod denial;
mod home;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod landlock;
mod survey;
mod toolchains;
mod withheld;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::process::{Network, Sandbox};
use super::{Runner, Site, environment};
use crate::{Code, Error, Result};
pub(super) use home::holds_credential;
use landlock::{Rule, Ruleset};
pub(super) use survey::Survey;
pub(super) use withheld::{Reason, Withheld};

/// How far a scope or a grant is searched for other ledgers and for `.env` files.
const FOLDERS_SEARCHED_MAX: usize = 1_000;
/// Where the C library keeps semaphores, as for Python's `multiprocessing`.
const SHARED_MEMORY: &str = "/dev/shm";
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

/// What a command may do at a place and beneath it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Right {
    /// See the names in folders.
    List,
    Read,
    /// Read and write what is there, and make nothing.
    Device,
    /// Connect to the Unix sockets of other processes.
    Connect,
    /// Read, write, make and remove.
    Write,
}

/// What one command is given. No path holds a symlink.
#[derive(Default)]
pub(super) struct Access {
    /// Its temporary folder, which is also its home.
    pub home: PathBuf,
    /// The job's folder.
    pub folder: Option<PathBuf>,
    pub assets: Option<PathBuf>,
    pub workdir: Option<PathBuf>,
    /// Its `workdir` and `read_scope`.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub lacks_network: bool,
    /// It says that it downloads nothing, so it needs the packages that the user has.
    pub is_offline: bool,
}

/// The limits that one command is under.
pub(super) struct Confinement {
    access: Access,
    survey: Arc<Survey>,
    workspace: PathBuf,
    /// What lies inside its scopes, and is kept from it.
    withheld: Vec<Withheld>,
}

/// Fails unless this machine can confine a command, and take its network away if it asks for that.
pub(super) fn require(site: &Site, lacks_network: bool) -> Result<()> {
    if lacks_network && site.unconfined {
        let message = "the step has `network: false`, which only confinement can enforce";
        return Err(Error::new(Code::CannotConfine, message).with_hint("leave out --unconfined"));
    }
    if lacks_network && !Network::CAN_BE_DENIED {
        return Err(Error::new(Code::CannotConfine, "`network: false` takes Linux on x86-64, Arm or RISC-V")
            .with_hint("run the step on another machine"));
    }
    if site.unconfined { Ok(()) } else { landlock::require() }
}

/// The ledger or the job folders that `path` lies in, whichever project they belong to.
pub(super) fn enclosing(path: &Path) -> Option<Withheld> {
    withheld::enclosing(path)
}

impl Runner {
    /// Prepares the home of a command of `site`, and builds its sandbox.
    pub(super) fn confine(&self, site: &Site, access: Access) -> Result<(Confinement, Sandbox)> {
        let survey = self.survey(&site.workspace)?;
        let mut confinement =
            Confinement { access, survey, workspace: site.workspace.clone(), withheld: Vec::new() };
        let ruleset = Ruleset::for_command()?;
        confinement.allow_own(self, &ruleset)?;
        confinement.allow_checkout(self, site, &ruleset)?;
        let mut covered = confinement.allow_scopes(self, site, &ruleset)?;
        covered.extend(confinement.allow_shared_memory(self, &ruleset)?);

        let network = match (confinement.access.lacks_network, landlock::guards_sockets()) {
            (false, _) => Network::Open,
            (true, true) => Network::UnixOnly,
            (true, false) => Network::None,
        };
        let layers = [Arc::new(ruleset.into_file())].into_iter().chain(confinement.survey.etc_layer.clone());
        let sandbox = Sandbox::new(layers.collect(), network, &covered);
        Ok((confinement, sandbox.map_err(|cause| Error::io("confine the command", cause))?))
    }

    /// Whether this machine lets a command have mounts of its own. Many containers do not.
    fn can_cover(&self) -> bool {
        *self.0.can_cover.get_or_init(Sandbox::can_cover)
    }
}

impl Confinement {
    /// The host's variables, laid over those that the command gets because it has a home of its own.
    pub fn environment(&self, hosts: BTreeMap<OsString, OsString>) -> BTreeMap<OsString, OsString> {
        let mut env = self.survey.settings.variables(&self.access.home);
        for (name, value) in hosts {
            environment::set(&mut env, name, value);
        }
        env
    }

    /// What keeping the file or folder at `real` as a result would give away.
    pub fn given_away_by(&self, real: &Path) -> Option<Withheld> {
        if self.access.folder.as_ref().is_some_and(|folder| real.starts_with(folder)) {
            return None;
        }
        let overlaps =
            |withheld: &&Withheld| withheld.path.starts_with(real) || real.starts_with(&withheld.path);
        self.withheld.iter().find(overlaps).cloned()
    }

    /// Allows what every command has, and fills its home.
    fn allow_own(&self, runner: &Runner, ruleset: &Ruleset) -> Result<()> {
        let Self { access, survey, .. } = self;
        survey.allow(ruleset, !access.lacks_network)?;
        for folder in access.folder.iter().chain([&access.home]) {
            allow(ruleset, folder, Right::Write)?;
        }
        if let Some(assets) = &access.assets {
            allow(ruleset, assets, Right::Read)?;
        }
        let Some(users_home) = &survey.home else { return Ok(()) };

        let mut caches = Vec::new();
        if access.is_offline {
            caches.extend(home::caches(users_home));
        }
        for cache in caches.iter().filter_map(|cache| cache.canonicalize().ok()) {
            if !survey
                .withheld
                .iter()
                .any(|withheld| withheld.path.starts_with(&cache) || cache.starts_with(&withheld.path))
            {
                allow(ruleset, &cache, Right::Read)?;
            }
        }
        let scopes = access.read.iter().chain(&access.write);
        let given = scopes.filter(|scope| !scope.starts_with(&self.workspace) && enclosing(scope).is_none());
        let given = given.chain(&runner.0.machine.readable).chain(&caches);
        let furnished = survey.settings.furnish(&access.home, users_home, given);
        furnished.map_err(|cause| Error::io("prepare the command's home folder", cause))
    }

    /// Git works on a whole checkout, so a step that may commit, or read the whole workspace, gets all of it.
    fn allow_checkout(&mut self, runner: &Runner, site: &Site, ruleset: &Ruleset) -> Result<()> {
        let Some(checkout) = runner.0.machine.checkout_of(site) else { return Ok(()) };
        if self.access.write.is_empty()
            && !self.access.read.iter().any(|scope| site.workspace.starts_with(scope))
        {
            return Ok(());
        }
        self.access.read.push(checkout.to_owned());
        let borrowed = runner.0.borrowed.lock().get(checkout).cloned().unwrap_or_default();
        borrowed.iter().try_for_each(|path| allow_if_present(ruleset, path, Right::Read))
    }

    /// Allows the step's scopes. Returns what must be covered, each with the scope that holds it.
    fn allow_scopes(
        &mut self,
        runner: &Runner,
        site: &Site,
        ruleset: &Ruleset,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        self.withheld = self.find_withheld(runner.0.machine.checkout_of(site));
        let left_out: Vec<&Path> = self.withheld.iter().map(|withheld| &*withheld.path).collect();
        for scope in &self.access.read {
            let split = withheld::split(scope, &left_out);
            if !split.opened.is_empty() {
                allow(ruleset, scope, Right::List)?;
            }
            split.whole.iter().try_for_each(|path| allow_if_present(ruleset, path, Right::Read))?;
        }
        if let Some(workdir) = &self.access.workdir {
            self.manifests_above(workdir)
                .try_for_each(|file| allow_if_present(ruleset, &file, Right::Read))?;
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
                    if !runner.can_cover() {
                        return Err(cannot_cover(scope, withheld));
                    }
                    covered.push((scope.clone(), withheld.path.clone()));
                }
            }
        }
        Ok(covered)
    }

    fn find_withheld(&self, checkout: Option<&Path>) -> Vec<Withheld> {
        let Access { read, write, .. } = &self.access;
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
            for withheld in withheld::search(scope, FOLDERS_SEARCHED_MAX) {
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

    fn manifests_above(&self, workdir: &Path) -> impl Iterator<Item = PathBuf> {
        let files = workdir.ancestors().skip(1).flat_map(|folder| MANIFESTS.map(|name| folder.join(name)));
        files.filter(|file| {
            let is_public = || {
                !file.ends_with(MANIFESTS[0])
                    || fs::read_to_string(file).is_ok_and(|text| !text.lines().any(holds_credential))
            };
            file.is_file()
                && !self.survey.withheld.iter().any(|withheld| {
                    *file == withheld.path
                        || withheld.reason == Reason::Hidden && file.starts_with(&withheld.path)
                })
                && is_public()
        })
    }

    /// Allows the shared memory, unless it holds something withheld that cannot be covered.
    fn allow_shared_memory(&self, runner: &Runner, ruleset: &Ruleset) -> Result<Vec<(PathBuf, PathBuf)>> {
        let folder = Path::new(SHARED_MEMORY);
        let Some(rule) = &self.survey.shared_memory else { return Ok(Vec::new()) };
        let mut known = self.survey.withheld.iter().map(|withheld| &withheld.path).chain([&self.workspace]);
        if known.any(|path| path.starts_with(folder)) {
            return Ok(Vec::new());
        }
        // Two links mean that it has no folder in it, and so no other project's ledger or jobs.
        let mut found = Vec::new();
        if fs::metadata(folder).is_ok_and(|facts| facts.nlink() != 2) {
            found = withheld::search(folder, FOLDERS_SEARCHED_MAX);
            found.retain(|withheld| withheld.path.starts_with(folder));
        }
        if !found.is_empty() && !runner.can_cover() {
            return Ok(Vec::new());
        }
        ruleset.add(rule)?;
        Ok(found.into_iter().map(|withheld| (folder.to_owned(), withheld.path)).collect())
    }
}

fn allow(ruleset: &Ruleset, path: &Path, right: Right) -> Result<()> {
    let rule =
        Rule::open(path, right).map_err(|cause| Error::io(format_args!("open {}", path.display()), cause))?;
    ruleset.add(&rule)
}

/// For a path that another process may have removed since it was found.
fn allow_if_present(ruleset: &Ruleset, path: &Path, right: Right) -> Result<()> {
    Rule::open(path, right).map_or(Ok(()), |rule| ruleset.add(&rule))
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

fn unavailable() -> Error {
    Error::new(Code::CannotConfine, "confining a command takes Landlock, on Linux 6.2 or later")
}
