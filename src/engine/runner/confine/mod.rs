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
mod probe;
mod scopes;
mod search;
mod survey;
mod toolchains;
mod withheld;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::process::{Network, Sandbox};
use super::{Executor, Site, environment, resources};
use crate::{Code, Error, Result};
pub(super) use home::holds_credential;
pub(super) use landlock::guards_signals;
use landlock::{Rule, Ruleset};
pub(super) use survey::Survey;
pub(super) use withheld::{Reason, Withheld, enclosing};

/// Where the C library keeps semaphores, as for Python's `multiprocessing`.
const SHARED_MEMORY: &str = "/dev/shm";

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
pub(super) struct CommandAccess {
    /// Its home, which is usually its temporary folder.
    pub home: PathBuf,
    /// Its temporary folder, if that is another.
    pub temporary: Option<PathBuf>,
    /// The job's folder.
    pub folder: Option<PathBuf>,
    pub assets: Option<PathBuf>,
    pub workdir: Option<PathBuf>,
    /// The step's `workdir` and `read_scope`.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub lacks_network: bool,
    /// The command says that it downloads nothing, so it may read the user's package caches.
    pub is_offline: bool,
}

/// The limits that one command is under.
pub(super) struct Confinement {
    access: CommandAccess,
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

impl Executor {
    /// Prepares the home of a command of `site`, and builds its sandbox.
    pub(super) fn confine(&self, site: &Site, access: CommandAccess) -> Result<(Confinement, Sandbox)> {
        let survey = self.survey(&site.workspace)?;
        probe::complete(|| self.build_sandbox(survey, site, access))
    }

    fn build_sandbox(
        &self,
        survey: Arc<Survey>,
        site: &Site,
        access: CommandAccess,
    ) -> Result<(Confinement, Sandbox)> {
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
        if let Some(known) = self.shared.can_cover.get() {
            return *known;
        }
        match Sandbox::can_cover() {
            // The trial says nothing about the machine, so the next command tries again.
            Err(cause) if resources::is_shortage(&cause) => {
                probe::note(&cause);
                false
            }
            tried => *self.shared.can_cover.get_or_init(|| tried.unwrap_or(false)),
        }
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
        self.withheld.iter().find(|withheld| withheld.overlaps(real)).cloned()
    }

    /// Allows what every command has, and fills its home.
    fn allow_own(&self, executor: &Executor, ruleset: &Ruleset) -> Result<()> {
        let Self { access, survey, .. } = self;
        survey.allow(ruleset, !access.lacks_network)?;
        for folder in access.folder.iter().chain(&access.temporary).chain([&access.home]) {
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
            if !survey.withheld.iter().any(|withheld| withheld.overlaps(&cache)) {
                allow(ruleset, &cache, Right::Read)?;
            }
        }
        let scopes = access.read.iter().chain(&access.write);
        let given = scopes.filter(|scope| !scope.starts_with(&self.workspace) && enclosing(scope).is_none());
        let given = given.chain(&executor.paths.readable).chain(&caches);
        let furnished = survey.settings.fill_home(&access.home, users_home, given);
        furnished.map_err(|cause| resources::explain("prepare the command's home folder", &cause))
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

fn unavailable() -> Error {
    Error::new(Code::CannotConfine, "confining a command takes Landlock, on Linux 6.2 or later")
}
