//! Finds what the programs on the host's `PATH` need in order to run.
//!
//! A folder that is plainly one installation is taken whole. Any other may be a home folder or a project,
//! so only its libraries are taken.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::probe;
use rustix::fs::Access;

/// The names of the folders in which an installation keeps its programs.
const PROGRAM_FOLDERS: [&str; 4] = ["bin", "sbin", "shims", "condabin"];
/// A folder that has one of these is an installation, and nothing else.
const MARKS: [&str; 12] = [
    "pyvenv.cfg",
    "conda-meta",
    "include/node",
    "lib/node_modules",
    "lib/rustlib",
    "pkg/tool",
    "lib/jvm.cfg",
    "bin/m2.conf",
    "jre/lib",
    "shims",
    "Cellar",
    "tools/image",
];
/// What programs load from beside their own folder.
const LIBRARIES: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];
/// Where version managers install, under the home folder. A project's own environment leads there, whatever
/// the `PATH` says.
const MANAGED: [&str; 7] = [
    ".pyenv/versions",
    ".local/share/uv/python",
    ".nvm/versions",
    ".sdkman/candidates",
    ".asdf/installs",
    ".local/share/mise/installs",
    ".rustup",
];
/// The variables that name an installation.
const ROOT_VARIABLES: [&str; 7] = [
    "RUSTUP_HOME",
    "PYENV_ROOT",
    "JAVA_HOME",
    "MAVEN_HOME",
    "GOROOT",
    "DOTNET_ROOT",
    "UV_PYTHON_INSTALL_DIR",
];

/// The toolchains found so far.
pub(super) struct Toolchains<'a> {
    /// The system's folders, which are readable already.
    is_readable: &'a dyn Fn(&Path) -> bool,
    /// The home folder, the workspaces and the temporary folder. No folder that holds one is taken whole.
    private: &'a [PathBuf],
    visited: BTreeSet<PathBuf>,
    /// Files and folders, without symlinks.
    pub found: BTreeSet<PathBuf>,
    /// The folders on the `PATH` whose change may change the result.
    pub sources: Vec<PathBuf>,
}

impl<'a> Toolchains<'a> {
    pub fn find(home: Option<&Path>, private: &'a [PathBuf], is_readable: &'a dyn Fn(&Path) -> bool) -> Self {
        let mut toolchains = Self {
            is_readable,
            private,
            visited: BTreeSet::new(),
            found: BTreeSet::new(),
            sources: Vec::new(),
        };
        // A relative entry leads from the step's own folder, which the step can read.
        let entries = std::env::var_os("PATH").unwrap_or_default();
        for entry in std::env::split_paths(&entries).filter(|entry| entry.is_absolute()) {
            let real = entry.canonicalize().unwrap_or_else(|_| entry.clone());
            // The distribution's programs lead nowhere else, and there are thousands of them.
            if real == Path::new("/usr/bin") || real == Path::new("/usr/sbin") {
                continue;
            }
            if !is_readable(&real) && !toolchains.sources.contains(&entry) {
                toolchains.sources.push(entry);
            }
            toolchains.add_programs(&real);
        }
        let managed = home.into_iter().flat_map(|home| MANAGED.map(|name| home.join(name)));
        let named = ROOT_VARIABLES.into_iter().filter_map(std::env::var_os).map(PathBuf::from);
        for folder in managed.chain(named) {
            toolchains.add(&folder);
        }
        toolchains
    }

    /// Takes a folder of programs, its installation, and those of the programs that it links to.
    fn add_programs(&mut self, folder: &Path) {
        if !self.visited.insert(folder.to_owned()) {
            return;
        }
        let is_mixed = self.is_users(folder);
        if !is_mixed {
            self.add(folder);
            self.add_installation(folder);
        }
        for entry in probe::entries(folder) {
            if is_mixed || entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.add_program(&entry.path());
            }
        }
    }

    fn add_program(&mut self, link: &Path) {
        let Ok(program) = link.canonicalize() else { return };
        let Some(folder) = program.parent() else { return };
        let is_taken_whole = self.visited.contains(folder) && !self.is_users(folder);
        if is_taken_whole || (self.is_readable)(&program) || !is_program(&program) {
            return;
        }
        self.found.insert(program.clone());
        if let Some(packages) = folder.ancestors().filter(|above| above.ends_with("node_modules")).last() {
            self.add(packages);
        } else if holds_programs(folder) {
            self.add_programs(folder);
        }
    }

    fn add_installation(&mut self, programs: &Path) {
        let Some(prefix) = programs.parent() else { return };
        if programs.ends_with("node_modules/.bin") {
            return self.add(prefix);
        }
        if !holds_programs(programs) {
            return;
        }
        // `~/.local/share` is where applications keep their data, logins included.
        let is_shared = prefix.ends_with(".local");
        let is_marked = MARKS.iter().any(|mark| prefix.join(mark).exists());
        let may_be_a_project = prefix.join(".git").exists() || self.private.iter().any(|own| own == prefix);
        if is_marked && !is_shared && !self.is_users(prefix) {
            self.add(prefix);
        } else if is_marked || !may_be_a_project {
            let is_data = |name: &str| name == "share" && (is_shared || self.is_users(prefix));
            let libraries: Vec<_> = LIBRARIES.into_iter().filter(|name| !is_data(name)).collect();
            // A step that can write here could have left a link to anywhere.
            for library in libraries.iter().map(|name| prefix.join(name)).filter(|path| !path.is_symlink()) {
                self.add(&library);
            }
        }
        // A virtual environment may hold a copy of its Python, and no link to it.
        let settings = probe::text(prefix.join("pyvenv.cfg")).unwrap_or_default();
        if let Some(base) = settings.lines().find_map(|line| line.strip_prefix("home = ")) {
            self.add_program(&Path::new(base).join("python3"));
        }
    }

    fn add(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize()
            && !(self.is_readable)(&real)
            && !self.is_users(&real)
        {
            self.found.insert(real);
        }
    }

    /// Whether the folder holds the user's own files, besides any programs.
    fn is_users(&self, folder: &Path) -> bool {
        self.private.iter().any(|own| own.starts_with(folder)) || folder.join(crate::ledger::FOLDER).exists()
    }
}

fn holds_programs(folder: &Path) -> bool {
    PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name))
}

/// Goes by the content too, since some file systems mark every file as executable.
fn is_program(path: &Path) -> bool {
    if !path.is_file() || rustix::fs::access(path, Access::EXEC_OK).is_err() {
        return false;
    }
    let mut start = [0; 4];
    let is_read =
        File::open(path).inspect_err(probe::note).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && (start == *b"\x7fELF" || start.starts_with(b"#!"))
}
