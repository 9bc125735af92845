//! Checks what a contract requests against what the host grants, before the job's program starts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::confine::{self, Reason, Withheld};
use super::host_paths::{locate, require_unprotected};
use super::{Executor, Runner, Site, Work};
use crate::contract::{Capability, Env};
use crate::engine::Host;
use crate::ledger::opens_database;
use crate::{Code, Error, Result};

impl Runner {
    /// The fields of a job's `launch` section. It refuses a job that asks for a timeout or a variable that
    /// the host does not grant, or that the host cannot confine.
    ///
    /// It does no I/O. The job itself checks its paths, and reports them in [`Finished::refusal`].
    ///
    /// [`Finished::refusal`]: super::Finished::refusal
    #[doc(hidden)]
    pub fn preflight(&self, site: &Site, capability: &Capability) -> Result<Map<String, Value>> {
        self.executor().preflight(site, capability)
    }
}

/// Where a command's `read_scope` and `write_scope` really lead.
pub(super) struct Scopes {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

impl Executor {
    fn preflight(&self, site: &Site, capability: &Capability) -> Result<Map<String, Value>> {
        self.check_timeout(capability)?;
        let paths = &self.paths;
        let mut launch = Map::from_iter([("host".to_owned(), paths.host_name.as_str().into())]);
        let mut sandbox = "none";
        if capability.run.is_some() || capability.agent.is_some() {
            for source in capability.env.values() {
                if let Env::Host { from } = source {
                    self.secret(from)?;
                }
            }
            confine::require(site, capability.lacks_network())?;
            if !site.unconfined {
                sandbox = "landlock";
            }
            launch.insert("workspace".into(), site.workspace.to_string_lossy().into());
        }
        if let Some(server) = capability.mcp.as_ref().and_then(|tool| self.host.mcp.get(&tool.server))
            && server.url.is_none()
            && !server.unconfined
            && !site.unconfined
        {
            sandbox = "landlock";
        }
        launch.insert("sandbox".into(), sandbox.into());
        Ok(launch)
    }

    /// Follows the links in a command's scopes, and refuses those that the host does not grant.
    pub(super) fn admit(&self, work: &Work) -> Result<Scopes> {
        let site = &work.site;
        confine::require(site, work.capability.lacks_network())?;
        let write = self.writable(site, &work.contract.write_scope)?;
        let read = self.read_scopes(site, &work.capability)?;
        if !site.unconfined {
            self.paths.hidden()?;
        }
        Ok(Scopes { read, write })
    }

    fn writable(&self, site: &Site, write_scope: &[String]) -> Result<Vec<PathBuf>> {
        // A missing scope is created with its parents, which must not recreate a deleted project or workspace.
        self.shared.ledger.require_in_place()?;
        if !write_scope.is_empty() && !site.workspace.is_dir() {
            let action = format!("use {} as the workspace", site.workspace.display());
            return Err(Error::io(action, "it was moved or deleted").with_hint(
                "put it back, or name its new place with `jobledger resume RUN --workspace DIR`",
            ));
        }
        let admit = |scope: &String| {
            let folder =
                self.reachable(site, scope, "write", &[]).map_err(|error| error.within("write_scope"))?;
            let Some(Withheld { path, reason }) = self.paths.exposed_by(&folder, site) else {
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
        let checkout = self.paths.checkout_of(site).filter(|_| !write_scope.is_empty());
        write_scope.iter().map(admit).chain(checkout.map(|top| Ok(top.join(".git")))).collect()
    }

    /// Where the step's `read_scope` really leads.
    fn read_scopes(&self, site: &Site, capability: &Capability) -> Result<Vec<PathBuf>> {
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
        let path = self.reachable(site, named, "read", &self.paths.readable)?;
        self.require_usable(site, &path)?;
        Ok(path)
    }

    /// Where `named` leads, if that is in the workspace, in a folder under `grants.write`, or in one of `also`.
    fn reachable(&self, site: &Site, named: &str, grant: &str, also: &[PathBuf]) -> Result<PathBuf> {
        let folder = locate(named, &site.workspace)?;
        if self.paths.granted.iter().chain(also).chain([&site.workspace]).any(|open| folder.starts_with(open))
        {
            return Ok(folder);
        }
        let message = format!("`{named}` is outside the workspace, at {}", folder.display());
        let hint = format!("to allow it, list that folder under `grants.{grant}` in {}", Host::FILE);
        Err(Error::new(Code::NotGranted, message).with_hint(hint))
    }

    /// Refuses a confined step a scope that lies in something protected.
    fn require_usable(&self, site: &Site, scope: &Path) -> Result<()> {
        let paths = &self.paths;
        if site.unconfined || paths.is_in_checkout(scope, site) {
            return Ok(());
        }
        require_unprotected(scope, &paths.protected()?)
    }

    pub(super) fn secret(&self, name: &str) -> Result<OsString> {
        if opens_database(name.as_ref()) {
            let message = format!("the step asks for {name}, which opens the ledger's database");
            return Err(Error::new(Code::NotGranted, message)
                .with_hint("give the step a token, or a password of its own in another variable"));
        }
        if self.host.notify_variables().any(|variable| variable == name) {
            let message = format!("the step asks for {name}, which `notify` uses");
            return Err(Error::new(Code::NotGranted, message)
                .with_hint("give the step an address or a secret of its own, in another variable"));
        }
        let grants = &self.host.grants;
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
        match capability.timeout.zip(self.host.limits.timeout_max) {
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
