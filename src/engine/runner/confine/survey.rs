//! What every confined command may use on this machine: the system, the toolchains and `grants.read`.
//!
//! Finding that out takes milliseconds, so a runner keeps its survey, with the places open. It makes
//! another when a folder that the survey depends on has changed.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::Access;

use super::home::ToolSettings;
use super::landlock::{Rule, Ruleset};
use super::search::{Area, search};
use super::toolchains::Toolchains;
use super::withheld::{self, Reason, Withheld};
use super::{Right, SHARED_MEMORY, probe};
use crate::Result;
use crate::engine::runner::{Executor, environment, resources};

/// The system's programs, libraries, settings and public data.
const SYSTEM: [&str; 22] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/proc",
    "/sys",
    "/nix/store",
    "/gnu/store",
    "/snap",
    "/run/resolvconf",
    "/run/systemd/resolve",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
    "/var/lib/dpkg",
    "/var/lib/texmf",
    "/var/lib/sss/mc",
    // These two may be links out of `/etc`.
    "/etc/resolv.conf",
    "/etc/hosts",
];
/// The parts of the system where people also install projects of their own.
const SHARED_WITH_PROJECTS: [&str; 3] = ["/opt", "/usr/local", "/usr/src"];
const DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];
/// The sockets through which the C library looks up hosts and users.
const NAME_SERVICES: [&str; 4] = [
    "/run/nscd/socket",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/systemd/userdb",
    "/var/lib/sss/pipes/nss",
];

/// Further places are opened for each job, so that the runner never runs out of descriptors.
const PLACES_KEPT_OPEN_MAX: usize = 96;
/// After this, changes that no watched folder shows are noticed too.
const AGE_MAX: Duration = Duration::from_secs(60);

pub(in crate::engine::runner) struct Survey {
    places: Vec<AllowedPath>,
    /// A second ruleset, which keeps back the private files in `/etc`. It has a rule for nearly every name
    /// there, and as a layer of its own it is built only once.
    pub(super) etc_layer: Option<Arc<OwnedFd>>,
    /// What the runner protects, and the credentials that were found.
    pub(super) withheld: Vec<Withheld>,
    pub(super) settings: ToolSettings,
    /// The rule for the shared memory, which not every command gets.
    pub(super) shared_memory: Option<Rule>,
    /// What `grants.read` names.
    pub(super) granted: Vec<PathBuf>,
    /// The user's own home folder, without symlinks.
    pub(super) home: Option<PathBuf>,
    /// The home folder, the workspaces and the temporary folder, which are no part of the system around them.
    private: Vec<PathBuf>,
    /// What [`Executor::survey`] was told to protect, before any link was followed.
    protected_as_named: Vec<PathBuf>,
    watched: Vec<(PathBuf, Option<ChangeStamp>)>,
    made: Instant,
}

struct AllowedPath {
    path: PathBuf,
    right: Right,
    rule: Option<Rule>,
}

/// A file's number and the time of its last change.
type ChangeStamp = (u64, i64, i64);

impl Executor {
    /// The survey for a command that works in `workspace`.
    pub(super) fn survey(&self, workspace: &Path) -> Result<Arc<Survey>> {
        let paths = &self.paths;
        let protected_as_named = paths.changing_paths()?;
        // Jobs that start together wait for one survey.
        let mut last = self.survey.lock();
        let mut workspaces = vec![workspace.to_owned()];
        if let Some(last) = &*last {
            if last.protected_as_named == protected_as_named && !last.exposes(workspace) && last.is_current()
            {
                return Ok(last.clone());
            }
            // Runs in two workspaces must not undo each other's surveys.
            workspaces.extend(last.private.iter().filter(|folder| folder.exists()).cloned());
        }
        let survey = Arc::new(probe::complete(|| Survey::new(self, workspaces, protected_as_named))?);
        *last = Some(survey.clone());
        Ok(survey)
    }
}

impl Survey {
    fn new(executor: &Executor, mut private: Vec<PathBuf>, protected_as_named: Vec<PathBuf>) -> Result<Self> {
        let paths = &executor.paths;
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        private.extend([paths.root.clone(), paths.workspace.clone(), paths.temporary.clone()]);
        private.extend(home.clone());
        private.sort();
        private.dedup();
        let mut withheld = paths.protected()?;
        paths.check_read_grants(&withheld)?;
        withheld.extend(home.iter().flat_map(|home| withheld::credentials_in(home)));
        let mut survey = Self {
            places: Vec::new(),
            etc_layer: None,
            withheld,
            settings: ToolSettings::default(),
            shared_memory: Rule::open(Path::new(SHARED_MEMORY), Right::Write).ok(),
            granted: paths.readable.clone(),
            home,
            private,
            protected_as_named,
            watched: Vec::new(),
            made: Instant::now(),
        };
        for (paths, right) in [(&DEVICES[..], Right::Device), (&NAME_SERVICES[..], Right::Connect)] {
            for path in existing(paths) {
                survey.add(path, right);
            }
        }
        // The first command of every process waits for the tools' settings, `/etc` and the toolchains, so
        // the three are searched in parallel.
        let home = survey.home.clone();
        let joined = thread::scope(|threads| {
            let gather = || ToolSettings::gather(executor, home.as_deref());
            let settings = thread::Builder::new().spawn_scoped(threads, gather)?;
            let private_in_etc = thread::Builder::new().spawn_scoped(threads, private_in_etc)?;
            survey.add_system();
            survey.add_toolchains();
            Ok((settings.join(), private_in_etc.join()))
        });
        let (settings, private_in_etc) =
            joined.map_err(|cause| resources::explain("start a thread", &cause))?;
        survey.settings = settings.unwrap_or_else(|panic| resume_unwind(panic))?;
        survey.add_settings();
        survey.add_grants(&paths.readable);
        let private_in_etc = private_in_etc.unwrap_or_else(|panic| resume_unwind(panic));
        survey.withhold_etc(private_in_etc, paths.readable.iter().chain(&paths.granted).collect())?;
        Ok(survey)
    }

    /// Adds the survey's rules to a command's ruleset.
    pub(super) fn allow(&self, ruleset: &Ruleset, has_network: bool) -> Result<()> {
        for place in self.places.iter().filter(|place| has_network || place.right != Right::Connect) {
            if let Some(rule) = &place.rule {
                ruleset.add(rule)?;
            } else if let Ok(rule) = Rule::open(&place.path, place.right) {
                ruleset.add(&rule)?;
            }
        }
        Ok(())
    }

    /// Whether every command can read `path`, which holds no symlink.
    pub(super) fn can_read(&self, path: &Path) -> bool {
        self.places.iter().any(|place| place.right == Right::Read && path.starts_with(&place.path))
    }

    fn add_system(&mut self) {
        let mut left_out = self.private.clone();
        for folder in existing(&SHARED_WITH_PROJECTS) {
            for found in search(&folder, Area::System) {
                // The folder around a ledger is a project's workspace.
                let project = found.path.parent().filter(|_| found.reason == Reason::Ledger);
                left_out.extend(project.map(Path::to_owned));
                self.withheld.push(found);
            }
        }
        for folder in existing(&SYSTEM) {
            self.add_readable(&folder, &left_out);
        }
        // The files of resolvers and containers are replaced rather than rewritten.
        if let Ok(resolver) = fs::canonicalize("/etc/resolv.conf")
            && self.places.iter().any(|place| place.path == resolver && !resolver.starts_with("/etc"))
        {
            self.watch(resolver);
        }
    }

    fn add_toolchains(&mut self) {
        let is_readable = |path: &Path| self.can_read(path);
        let Toolchains { found, sources, .. } =
            Toolchains::find(self.home.as_deref(), &self.private, &is_readable);
        sources.into_iter().for_each(|folder| self.watch(folder));
        self.add_installed(found);
    }

    /// Allows the copies of the user's settings, and the files that those or the host's variables name.
    fn add_settings(&mut self) {
        if let Some(copies) = self.settings.folder() {
            self.add(copies.to_owned(), Right::Read);
        }
        let named = environment::named_files().into_iter().chain(self.settings.named_files.clone());
        let mut files: BTreeSet<_> = named.filter_map(|file| file.canonicalize().ok()).collect();
        files.retain(|file| !self.private.iter().any(|own| own.starts_with(file)));
        self.add_installed(files);
    }

    fn add_installed(&mut self, paths: BTreeSet<PathBuf>) {
        // The paths are sorted, so a folder comes before what it holds.
        for path in paths {
            if self.can_read(&path) {
                continue;
            }
            self.withheld.extend(search(&path, Area::Toolchain));
            let is_withheld = self.withheld.iter().any(|withheld| path.starts_with(&withheld.path));
            if !is_withheld && withheld::enclosing(&path).is_none() {
                self.add_readable(&path, &[]);
            }
        }
    }

    fn add_grants(&mut self, grants: &[PathBuf]) {
        for grant in grants {
            self.watch(grant.clone());
            self.withheld.extend(search(grant, Area::Given));
        }
        self.withheld.retain(|withheld| !withheld.is_released_by(grants));
        for grant in grants {
            self.add_readable(grant, &[]);
        }
    }

    /// Keeps back the `private` files in `/etc`, unless they are `granted`.
    fn withhold_etc(&mut self, mut private: Vec<PathBuf>, granted: Vec<&PathBuf>) -> Result<()> {
        // Jobs come and go in a workspace or a temporary folder, which this layer could not follow.
        let exempt: Vec<_> =
            granted.into_iter().chain(&self.private).filter(|named| named.starts_with("/etc")).collect();
        private.retain(|path| !exempt.iter().any(|named| named.starts_with(path) || path.starts_with(named)));
        if private.is_empty() {
            return Ok(());
        }
        let split =
            withheld::split(Path::new("/"), &private.iter().map(PathBuf::as_path).collect::<Vec<_>>());
        let layer = Ruleset::for_reading()?;
        for rule in split.whole.iter().filter_map(|path| Rule::open(path, Right::Read).ok()) {
            layer.add(&rule)?;
        }
        self.etc_layer = Some(Arc::new(layer.into_file()));
        // Deeper folders seldom change, and each one that is watched costs every job a system call.
        for folder in split.opened.into_iter().filter(|folder| folder.components().count() <= 2) {
            self.watch(folder);
        }
        self.withheld.extend(private.into_iter().map(|path| Withheld::new(path, Reason::Credentials)));
        Ok(())
    }

    /// Allows `top`, but for whatever is withheld or `left_out` inside it.
    fn add_readable(&mut self, top: &Path, left_out: &[PathBuf]) {
        if self.can_read(top) {
            return;
        }
        let withheld = self.withheld.iter().map(|withheld| &withheld.path);
        let inner = withheld.chain(left_out.iter().filter(|path| *path != top));
        let split = withheld::split(top, &inner.map(PathBuf::as_path).collect::<Vec<_>>());
        if !split.opened.is_empty() {
            self.add(top.to_owned(), Right::List);
        }
        split.whole.into_iter().for_each(|path| self.add(path, Right::Read));
        split.opened.into_iter().for_each(|folder| self.watch(folder));
    }

    fn add(&mut self, path: PathBuf, right: Right) {
        let mut rule = None;
        if self.places.len() < PLACES_KEPT_OPEN_MAX {
            rule = Rule::open(&path, right).ok();
        }
        self.places.push(AllowedPath { path, right, rule });
    }

    fn watch(&mut self, path: PathBuf) {
        let stamp = stamp(&path);
        self.watched.push((path, stamp));
    }

    /// Whether a workspace that the survey did not know of is readable as part of something else.
    fn exposes(&self, workspace: &Path) -> bool {
        !self.private.iter().any(|known| known == workspace) && self.can_read(workspace)
    }

    fn is_current(&self) -> bool {
        self.made.elapsed() < AGE_MAX
            && self.settings.exist()
            && self.watched.iter().all(|(path, then)| stamp(path) == *then)
    }
}

/// The files and folders in `/etc` that this user can read and others cannot, such as `shadow` and the keys of servers.
fn private_in_etc() -> Vec<PathBuf> {
    let mut private = Vec::new();
    let mut walk = walkdir::WalkDir::new("/etc").min_depth(1).into_iter();
    while let Some(entry) = walk.next() {
        if let Some(cause) = entry.as_ref().err().and_then(walkdir::Error::io_error) {
            probe::note(cause);
        }
        let Some(entry) = entry.ok().filter(|entry| !entry.path_is_symlink()) else { continue };
        let for_others = if entry.file_type().is_dir() { 0o001 } else { 0o004 };
        if entry.metadata().is_ok_and(|facts| facts.mode() & for_others != 0) {
            continue;
        }
        if rustix::fs::access(entry.path(), Access::READ_OK).is_ok() {
            private.push(entry.path().to_owned());
        }
        if entry.file_type().is_dir() {
            walk.skip_current_dir();
        }
    }
    private
}

fn stamp(path: &Path) -> Option<ChangeStamp> {
    let facts = fs::metadata(path).ok()?;
    Some((facts.ino(), facts.ctime(), facts.ctime_nsec()))
}

/// Where those of the paths that exist really are.
fn existing<'p>(paths: &'p [&str]) -> impl Iterator<Item = PathBuf> + use<'p> {
    paths.iter().filter_map(|path| fs::canonicalize(path).ok())
}
