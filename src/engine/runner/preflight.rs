//! Holds what a contract requests against what the host grants, before the job starts.

use std::{
    ffi::{CStr, OsString},
    fs, io,
    path::{Component, Path, PathBuf},
    sync::OnceLock,
};

use serde_json::{Map, Value};

use super::{Runner, Site, confine, worktree::WORKTREES};
use crate::contract::{Capability, Env};
use crate::engine::Host;
use crate::ledger::{Ledger, key_files, opens_database};
use crate::{Code, Error, Result};

/// What a runner learns of its machine once.
pub(super) struct Machine {
    name: String,
    ledger_folder: PathBuf,
    pub workspace: PathBuf,
    /// The ledger and the settings file, both where they are named and where any links lead.
    guarded: Vec<PathBuf>,
    granted: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    can_confine: OnceLock<Result<()>>,
}

impl Machine {
    pub(super) fn survey(ledger: &Ledger, host: &Host) -> Result<Self> {
        let (root, ledger_folder) = (resolve(ledger.root())?, resolve(ledger.folder())?);
        let parts = fs::read_dir(&ledger_folder).into_iter().flatten().flatten();
        let parts = parts.filter(|part| part.file_name() != WORKTREES).map(|part| part.path());
        let settings = root.join(Host::FILE);
        let linked = parts.chain([settings.clone()]).filter_map(|path| path.canonicalize().ok());
        let guarded = [ledger_folder.clone(), settings].into_iter().chain(linked).collect();
        let granted = host.grants.write.iter().map(|grant| locate(grant, &root)).collect::<Result<_>>()?;
        let hidden = host.hidden.iter().map(|named| locate(named, &root)).collect::<Result<_>>()?;
        let workspace = locate(host.workspace.as_deref().unwrap_or_default(), &root)?;
        Ok(Self {
            name: host_name(),
            ledger_folder,
            workspace,
            guarded,
            granted,
            hidden,
            can_confine: OnceLock::new(),
        })
    }

    /// What no step may read, where it really is. A key can be made at any time, so each job asks again.
    pub(super) fn hidden(&self) -> Vec<PathBuf> {
        key_files::all().iter().chain(&self.hidden).filter_map(|path| path.canonicalize().ok()).collect()
    }

    pub(super) fn worktrees(&self) -> PathBuf {
        self.ledger_folder.join(WORKTREES)
    }

    /// The top of the run's own checkout, if the workspace is in one.
    fn checkout_of<'s>(&self, site: &'s Site) -> Option<&'s Path> {
        let worktrees = self.worktrees();
        site.workspace.ancestors().find(|folder| folder.parent() == Some(&worktrees))
    }

    /// The part of the ledger, or the settings file, that a right to write in `folder` would expose.
    pub(super) fn exposed_by(&self, folder: &Path, site: &Site) -> Option<&Path> {
        if self.checkout_of(site).is_some_and(|checkout| folder.starts_with(checkout)) {
            return None;
        }
        let overlaps = |guarded: &&PathBuf| guarded.starts_with(folder) || folder.starts_with(guarded);
        self.guarded.iter().find(overlaps).map(PathBuf::as_path)
    }
}

impl Runner {
    /// The fields of a job's `launch` section. It refuses a job that asks for more than the host grants,
    /// or that the host cannot confine.
    pub fn preflight(
        &self,
        site: &Site,
        capability: &Capability,
        write_scope: &[String],
    ) -> Result<Map<String, Value>> {
        self.check_timeout(capability)?;
        let machine = &self.0.machine;
        let mut launch = Map::from_iter([("host".to_owned(), machine.name.as_str().into())]);
        let mut sandbox = "none";
        if capability.run.is_some() {
            for source in capability.env.values() {
                if let Env::Host { from } = source {
                    self.secret(from)?;
                }
            }
            self.writable(site, write_scope)?;
            if !site.unconfined {
                machine.can_confine.get_or_init(|| confine::rules([], &[]).map(drop)).clone()?;
                sandbox = "landlock";
            }
            launch.insert("workspace".into(), site.workspace.to_string_lossy().into());
        }
        launch.insert("sandbox".into(), sandbox.into());
        Ok(launch)
    }

    /// Where the scopes really lead. A link can change, so this is asked again when the job runs.
    pub(super) fn writable(&self, site: &Site, write_scope: &[String]) -> Result<Vec<PathBuf>> {
        // A missing scope is made, which must not bring back a project or a workspace that has gone.
        self.0.ledger.require_in_place()?;
        if !write_scope.is_empty() && !site.workspace.is_dir() {
            let action = format!("use {} as the workspace", site.workspace.display());
            return Err(Error::io(action, "it was moved or deleted").with_hint(
                "put it back, or name its new place with `jobledger resume RUN --workspace DIR`",
            ));
        }
        let admit = |scope: &String| {
            let folder = self.reachable(site, scope).map_err(|error| error.within("write_scope"))?;
            let Some(guarded) = self.0.machine.exposed_by(&folder, site) else {
                return check_not_a_new_file(scope, &folder).map(|()| folder);
            };
            let message = format!("write_scope: `{scope}` would let the step change {}", guarded.display());
            Err(Error::new(Code::NotGranted, message).with_hint(
                "name the folders that the step changes, or give the run its own checkout with `worktree: true` or --worktree",
            ))
        };
        // In a run's own checkout, a step that may edit may also commit.
        let checkout = self.0.machine.checkout_of(site).filter(|_| !write_scope.is_empty());
        write_scope.iter().map(admit).chain(checkout.map(|top| Ok(top.join(".git")))).collect()
    }

    /// Where `named` leads, if that is in the workspace or in a granted folder.
    pub(super) fn reachable(&self, site: &Site, named: &str) -> Result<PathBuf> {
        let folder = locate(named, &site.workspace)?;
        if self.0.machine.granted.iter().chain([&site.workspace]).any(|open| folder.starts_with(open)) {
            return Ok(folder);
        }
        let message = format!("`{named}` is outside the workspace, at {}", folder.display());
        let hint = format!("to allow it, list that folder under `grants.write` in {}", Host::FILE);
        Err(Error::new(Code::NotGranted, message).with_hint(hint))
    }

    pub(super) fn secret(&self, name: &str) -> Result<OsString> {
        if opens_database(name.as_ref()) {
            let message = format!("the step asks for {name}, which opens the ledger's database");
            return Err(Error::new(Code::NotGranted, message)
                .with_hint("give the step a token, or a password of its own in another variable"));
        }
        let grants = &self.host().grants;
        let lists = |names: &Vec<String>| names.iter().any(|listed| listed == name);
        if !grants.secrets.as_ref().is_none_or(lists) && !lists(&grants.env) {
            let hint = format!("to allow it, list it under `grants.secrets` in {}", Host::FILE);
            let message = format!("the step asks for the host's variable {name}");
            return Err(Error::new(Code::NotGranted, message).with_hint(hint));
        }
        let unset =
            || Error::new(Code::MissingVariable, format!("the variable {name} is not set on this host"));
        std::env::var_os(name).ok_or_else(unset)
    }

    fn check_timeout(&self, capability: &Capability) -> Result<()> {
        match capability.timeout.zip(self.host().limits.timeout_max) {
            Some((asked, longest)) if asked > longest => {
                let message = format!("the step asks for {asked}, and this host allows {longest}");
                let hint = format!("shorten its `timeout`, or raise `limits.timeout_max` in {}", Host::FILE);
                Err(Error::new(Code::NotGranted, message).with_hint(hint))
            }
            _ => Ok(()),
        }
    }
}

/// A missing scope is made as a folder, which would then stand in the way of a file of that name.
fn check_not_a_new_file(scope: &str, real: &Path) -> Result<()> {
    if scope.ends_with('/') || Path::new(scope).extension().is_none() || real.exists() {
        return Ok(());
    }
    Err(Error::new(Code::NotGranted, format!("write_scope: there is no file `{scope}`"))
        .with_hint("create it first, or name its folder; if it is a folder, end it with `/`"))
}

/// The real place of a path that is absolute, under `~/`, or relative to `base`.
fn locate(named: &str, base: &Path) -> Result<PathBuf> {
    match Path::new(named).strip_prefix("~").ok().zip(std::env::home_dir()) {
        Some((rest, home)) => resolve(&home.join(rest)),
        None => resolve(&base.join(named)),
    }
}

/// A path without links or dots. Its last parts need not exist yet.
fn resolve(path: &Path) -> Result<PathBuf> {
    let unresolved = |cause| Error::io(format_args!("resolve {}", path.display()), cause);
    let mut real = PathBuf::new();
    for part in std::path::absolute(path).map_err(unresolved)?.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        match real.symlink_metadata() {
            Ok(facts) if facts.is_symlink() => real = real.canonicalize().map_err(unresolved)?,
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(unresolved(cause)),
            Ok(_) | Err(_) => {}
        }
    }
    Ok(real)
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is longer than the stated length.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}
