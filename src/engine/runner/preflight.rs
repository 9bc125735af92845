//! Holds what a contract requests against what the host grants, before the job starts.

use std::{
    ffi::{CStr, OsString},
    fs, io,
    path::{Component, Path, PathBuf},
};

use serde_json::{Map, Value};

use super::confine::{self, Reason, Withheld};
use super::{Runner, Site, worktree::WORKTREES};
use crate::contract::{Capability, Env};
use crate::engine::Host;
use crate::ledger::{Ledger, TempKind, key_files, opens_database};
use crate::{Code, Error, Result};

/// What a runner learns of its machine once.
pub(super) struct Machine {
    name: String,
    ledger_folder: PathBuf,
    /// The folder that holds the ledger and the settings file.
    pub root: PathBuf,
    pub workspace: PathBuf,
    /// The system's temporary folder.
    pub temporary: PathBuf,
    /// The ledger and the settings file, both where they are named and where any links lead, and the folders
    /// of jobs.
    guarded: Vec<Withheld>,
    /// What `grants.write` names.
    pub granted: Vec<PathBuf>,
    /// What `grants.read` names.
    pub readable: Vec<PathBuf>,
    /// What `hidden` names, as absolute paths that may hold links.
    hidden: Vec<PathBuf>,
}

impl Machine {
    pub(super) fn survey(ledger: &Ledger, host: &Host) -> Result<Self> {
        let (root, ledger_folder) = (resolve(ledger.root())?, resolve(ledger.folder())?);
        let mut guarded = vec![Withheld::new(&ledger_folder, Reason::Ledger)];
        for part in fs::read_dir(&ledger_folder).into_iter().flatten().flatten() {
            if part.file_name() != WORKTREES
                && let Ok(real) = part.path().canonicalize()
                && !real.starts_with(&ledger_folder)
            {
                guarded.push(Withheld::new(real, Reason::Ledger));
            }
        }
        let settings = root.join(Host::FILE);
        guarded.extend(settings.canonicalize().ok().map(|real| Withheld::new(real, Reason::Settings)));
        guarded.push(Withheld::new(settings, Reason::Settings));
        // No folder has just this name. It stands for those of all runners, whenever they are made.
        let temporary = resolve(&std::env::temp_dir())?;
        guarded.push(Withheld::new(temporary.join(TempKind::Jobs.prefix()), Reason::Jobs));

        let locate_all =
            |names: &[String]| names.iter().map(|named| locate(named, &root)).collect::<Result<_>>();
        Ok(Self {
            name: host_name(),
            ledger_folder,
            workspace: locate(host.workspace.as_deref().unwrap_or_default(), &root)?,
            temporary,
            guarded,
            granted: locate_all(&host.grants.write)?,
            readable: locate_all(&host.grants.read)?,
            hidden: host.hidden.iter().map(|named| expand(named, &root)).collect(),
            root,
        })
    }

    /// What no step may read, whatever it is granted. A key can be made at any time, so it need not exist.
    pub(super) fn protected(&self) -> Result<Vec<Withheld>> {
        let mut protected = self.unchangeable();
        protected.extend(self.hidden()?.into_iter().map(|path| Withheld::new(path, Reason::Hidden)));
        Ok(protected)
    }

    /// The keys and the hidden paths, which tell cheaply whether [`Self::protected`] has changed.
    pub(super) fn changing_paths(&self) -> Result<Vec<PathBuf>> {
        Ok([key_files::all(), self.hidden()?].concat())
    }

    /// Refuses a grant that names something `protected`.
    pub(super) fn check_read_grants(&self, protected: &[Withheld]) -> Result<()> {
        self.readable.iter().try_for_each(|grant| {
            require_unprotected(grant, protected).map_err(|error| error.within("grants.read"))
        })
    }

    /// What no write scope may overlap.
    fn unchangeable(&self) -> Vec<Withheld> {
        let mut paths = self.guarded.clone();
        for key in key_files::all() {
            // Replacing a link on the way to a key would change the key too.
            let links = key.ancestors().filter(|path| path.is_symlink());
            let links = links.filter_map(|link| Some(resolve(link.parent()?).ok()?.join(link.file_name()?)));
            paths.extend(resolve(&key).into_iter().chain(links).map(|path| Withheld::new(path, Reason::Key)));
        }
        paths
    }

    /// Where the hidden paths lead. One that leads nowhere is mistyped or was moved, and hides nothing.
    fn hidden(&self) -> Result<Vec<PathBuf>> {
        let find = |path: &PathBuf| {
            path.canonicalize().map_err(|cause| {
                let hint = format!(
                    "correct or remove it in {}; a relative path starts from that file's folder",
                    self.root.join(Host::FILE).display()
                );
                Error::new(Code::NotGranted, format!("hidden: cannot find {}: {cause}", path.display()))
                    .with_hint(hint)
            })
        };
        self.hidden.iter().map(find).collect()
    }

    pub(super) fn worktrees(&self) -> PathBuf {
        self.ledger_folder.join(WORKTREES)
    }

    /// The top of the run's own checkout, if the workspace is in one.
    pub(super) fn checkout_of<'s>(&self, site: &'s Site) -> Option<&'s Path> {
        let worktrees = self.worktrees();
        site.workspace.ancestors().find(|folder| folder.parent() == Some(&worktrees))
    }

    fn is_in_checkout(&self, path: &Path, site: &Site) -> bool {
        self.checkout_of(site).is_some_and(|checkout| path.starts_with(checkout))
    }

    /// The ledger, settings file, key or job folders that a right to write in `folder` would expose.
    fn exposed_by(&self, folder: &Path, site: &Site) -> Option<Withheld> {
        if self.is_in_checkout(folder, site) {
            return None;
        }
        let overlaps =
            |guarded: &Withheld| guarded.path.starts_with(folder) || folder.starts_with(&guarded.path);
        self.unchangeable().into_iter().find(overlaps).or_else(|| confine::enclosing(folder))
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
            self.read_scopes(site, capability)?;
            confine::require(site, capability.lacks_network())?;
            if !site.unconfined {
                machine.hidden()?;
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
            let folder =
                self.reachable(site, scope, "write", &[]).map_err(|error| error.within("write_scope"))?;
            let Some(Withheld { path, reason }) = self.0.machine.exposed_by(&folder, site) else {
                self.require_usable(site, &folder).map_err(|error| error.within("write_scope"))?;
                return check_not_a_new_file(scope, &folder).map(|()| folder);
            };
            let exposed = if reason == Reason::Jobs { path.parent().unwrap_or(&path) } else { &path };
            let message = format!(
                "write_scope: `{scope}` would let the step change {}, which {}",
                exposed.display(),
                reason.text()
            );
            let mut hint = "name the folders that the step changes".to_owned();
            if folder == site.workspace {
                hint += ", or give the run its own checkout with `worktree: true` or --worktree";
            }
            Err(Error::new(Code::NotGranted, message).with_hint(hint))
        };
        // In a run's own checkout, a step that may edit may also commit.
        let checkout = self.0.machine.checkout_of(site).filter(|_| !write_scope.is_empty());
        write_scope.iter().map(admit).chain(checkout.map(|top| Ok(top.join(".git")))).collect()
    }

    /// Where the step's `read_scope` really leads.
    pub(super) fn read_scopes(&self, site: &Site, capability: &Capability) -> Result<Vec<PathBuf>> {
        let admit = |scope: &String| {
            let path = self.readable(site, scope)?;
            if !path.exists() {
                return Err(Error::new(Code::NotGranted, format!("there is no {}", path.display()))
                    .with_hint("create it, or correct the path, which starts from the workspace"));
            }
            Ok(path)
        };
        capability
            .read_scope
            .iter()
            .map(|scope| admit(scope).map_err(|error| error.within("read_scope")))
            .collect()
    }

    /// Where `named` leads, if a step may ask to read there.
    pub(super) fn readable(&self, site: &Site, named: &str) -> Result<PathBuf> {
        let path = self.reachable(site, named, "read", &self.0.machine.readable)?;
        self.require_usable(site, &path)?;
        Ok(path)
    }

    /// Where `named` leads, if that is in the workspace, in a folder under `grants.write`, or in one of `also`.
    fn reachable(&self, site: &Site, named: &str, grant: &str, also: &[PathBuf]) -> Result<PathBuf> {
        let folder = locate(named, &site.workspace)?;
        if self
            .0
            .machine
            .granted
            .iter()
            .chain(also)
            .chain([&site.workspace])
            .any(|open| folder.starts_with(open))
        {
            return Ok(folder);
        }
        let message = format!("`{named}` is outside the workspace, at {}", folder.display());
        let hint = format!("to allow it, list that folder under `grants.{grant}` in {}", Host::FILE);
        Err(Error::new(Code::NotGranted, message).with_hint(hint))
    }

    /// Refuses a confined step a scope that lies in something protected.
    fn require_usable(&self, site: &Site, scope: &Path) -> Result<()> {
        let machine = &self.0.machine;
        if site.unconfined || machine.is_in_checkout(scope, site) {
            return Ok(());
        }
        require_unprotected(scope, &machine.protected()?)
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

fn require_unprotected(path: &Path, protected: &[Withheld]) -> Result<()> {
    let around = protected.iter().find(|withheld| path.starts_with(&withheld.path)).cloned();
    let Some(Withheld { reason, .. }) = around.or_else(|| confine::enclosing(path)) else { return Ok(()) };
    let message = format!("no step may use {}, which {}", path.display(), reason.text());
    Err(Error::new(Code::NotGranted, message).with_hint("name another file or folder"))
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
    resolve(&expand(named, base))
}

fn expand(named: &str, base: &Path) -> PathBuf {
    match Path::new(named).strip_prefix("~").ok().zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => base.join(named),
    }
}

/// A path without links or dots. Its last parts need not exist yet.
pub(super) fn resolve(path: &Path) -> Result<PathBuf> {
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
