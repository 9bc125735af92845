//! Where things really are on this machine: the ledger, the workspace, the grants, and what no step may touch.

use std::ffi::CStr;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::confine::{self, Reason, Withheld};
use super::{Site, worktree::WORKTREES};
use crate::engine::Host;
use crate::ledger::{Ledger, TempKind, key_files};
use crate::{Code, Error, Result};

/// What a runner learns of its machine once.
pub(super) struct HostPaths {
    pub host_name: String,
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

impl HostPaths {
    pub(super) fn new(ledger: &Ledger, host: &Host) -> Result<Self> {
        let root = resolve(ledger.root())?;
        let ledger_folder = resolve(ledger.folder())?;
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
            host_name: host_name(),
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
    pub(super) fn hidden(&self) -> Result<Vec<PathBuf>> {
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

    pub(super) fn is_in_checkout(&self, path: &Path, site: &Site) -> bool {
        self.checkout_of(site).is_some_and(|checkout| path.starts_with(checkout))
    }

    /// The ledger, settings file, key or job folders that a right to write in `folder` would expose.
    pub(super) fn exposed_by(&self, folder: &Path, site: &Site) -> Option<Withheld> {
        if self.is_in_checkout(folder, site) {
            return None;
        }
        self.unchangeable()
            .into_iter()
            .find(|guarded| guarded.overlaps(folder))
            .or_else(|| confine::enclosing(folder))
    }
}

/// Refuses a path that lies in something `protected`, or in any project's ledger or job folders.
pub(super) fn require_unprotected(path: &Path, protected: &[Withheld]) -> Result<()> {
    let around = protected.iter().find(|withheld| path.starts_with(&withheld.path)).cloned();
    let Some(Withheld { reason, .. }) = around.or_else(|| confine::enclosing(path)) else { return Ok(()) };
    let message = format!("no step may use {}, which {}", path.display(), reason.text());
    Err(Error::new(Code::NotGranted, message).with_hint("name another file or folder"))
}

/// The real place of a path that is absolute, under `~/`, or relative to `base`.
pub(super) fn locate(named: &str, base: &Path) -> Result<PathBuf> {
    resolve(&expand(named, base))
}

/// The path that is named, with any links in it.
pub(super) fn expand(named: &str, base: &Path) -> PathBuf {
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

pub(in crate::engine) fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is longer than the stated length.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}
