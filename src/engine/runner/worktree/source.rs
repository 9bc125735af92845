//! The user's repository, or one of its submodules, from which a checkout is made.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git::{Git, Setting, TreeEntry, setting, text};
use super::lfs;
use crate::{Code, Error, Result};

/// The settings that decide what git checks out and commits. The rest, such as credentials
/// and their helpers, stay out of a step's reach.
const INHERITED: &str = r"^((user|author|committer)\.(name|email)|filter\..*|submodule\..*\.active|core\.(autocrlf|eol|safecrlf|checkroundtripencoding|filemode|symlinks|ignorecase|precomposeunicode))$";

/// The settings that name the user's own files of rules, each with its default name under `~/.config/git`.
const RULE_FILES: [(&str, &str); 2] =
    [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];

/// A repository of the user's, at the commit where a run began. No step can write to it.
pub(super) struct SourceRepository {
    /// Runs at the top of its working tree.
    pub git: Git,
    /// Where it lies in the outermost repository: empty, or a submodule's path with a final slash.
    pub prefix: String,
    pub base: String,
    pub objects: PathBuf,
    /// What git would use here, from whichever file, of the settings that a checkout inherits.
    pub settings: Vec<Setting>,
    /// The submodules that the user has checked out. The others stay empty folders, as they are for the user.
    pub submodules: Vec<SourceRepository>,
}

impl SourceRepository {
    pub fn new(git: Git, prefix: String, base: String) -> Result<Self> {
        let mut submodules = Vec::new();
        // A submodule may lack its commit. `make_whole` refuses to start a run from that.
        let entries = TreeEntry::list(&git, &["ls-tree", "-r", "-d", "-z", &base]).unwrap_or_default();
        for entry in entries.into_iter().filter(TreeEntry::is_submodule) {
            let path = Path::new(OsStr::from_bytes(&entry.path));
            let folder = git.folder().join(path);
            if folder.join(".git").exists() {
                submodules.push(Self::new(git.at(&folder), format!("{prefix}{}/", text(path)?), entry.id)?);
            }
        }
        let objects = git.path_of("objects")?;
        let settings = inherited_settings(&git)?;
        Ok(Self { git, prefix, base, objects, settings, submodules })
    }

    /// This repository, and then its submodules at every depth.
    pub fn all(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.submodules.iter().flat_map(Self::all)).collect()
    }

    /// Whether the repository has the commit `base`.
    pub fn has_base(&self) -> bool {
        self.git.commit_of(&self.base).is_some()
    }

    /// Fetches what a partial clone or Git LFS has left out of `base`, or refuses. A checkout that lacked
    /// a file would commit its deletion.
    pub fn make_whole(&self) -> Result<()> {
        let lacks = |what: &str, hint: &str| {
            let message = format!("{} lacks {what}", self.git.folder().display());
            Error::new(Code::NoRepository, message).with_hint(hint)
        };
        if !self.has_base() {
            return Err(lacks(
                &format!("the commit {}", self.base),
                "run `git submodule update --recursive`",
            ));
        }
        if self.lacks_objects()? {
            // A diff fetches all that it needs in one request.
            let nothing = self.git.line(&["hash-object", "-t", "tree", "--stdin"])?;
            let fetched = self.git.run(&["diff", "--shortstat", &nothing, &self.base]);
            if fetched.is_err() || self.lacks_objects()? {
                let hint = "make its remote reachable, or work in a full clone";
                return Err(lacks("some files of its commit, and git could not fetch them", hint));
            }
        }
        if let Some(path) = lfs::fetch(self)? {
            return Err(lacks(&format!("the Git LFS content of `{path}`"), "run `git lfs fetch`"));
        }
        Ok(())
    }

    fn lacks_objects(&self) -> Result<bool> {
        let tree = format!("{}^{{tree}}", self.base);
        let missing = self.git.line(&["rev-list", "--objects", "--quiet", "--missing=print", &tree])?;
        Ok(!missing.is_empty())
    }

    /// Makes an empty repository that borrows this one's objects. `git clone` would not do: it copies
    /// a shallow repository, and is refused one that `safe.directory` allows.
    pub fn init_borrower(&self, git: &Git, options: &[&str], git_dir: &Path) -> Result<()> {
        let format = format!("--object-format={}", self.git.line(&["rev-parse", "--show-object-format"])?);
        git.run(&[&["init", "-q", &format], options].concat())?;
        write(&git_dir.join("objects/info/alternates"), self.alternates()?)?;
        for name in ["shallow", "info/attributes"] {
            if let Some(bytes) = self.read(name)? {
                write(&git_dir.join(name), bytes)?;
            }
        }
        Ok(())
    }

    /// What `objects/info/alternates` holds in a repository that borrows this one's objects.
    pub fn alternates(&self) -> Result<String> {
        Ok(format!("{}\n", text(&self.objects)?))
    }

    /// One of git's own files, such as `info/exclude`, if the repository has it.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.git.path_of(name)?;
        match fs::read(&path) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(_) if !path.exists() => Ok(None),
            Err(cause) => Err(Error::io(format_args!("read {}", path.display()), cause)),
        }
    }

    /// The repository's objects, those that it borrows in turn, and the user's ignore and attribute files.
    pub fn lent_paths(&self) -> Result<Vec<PathBuf>> {
        let mut paths = vec![self.objects.clone()];
        let git = self.git.clone().with_settings([("core.quotepath", "false")]);
        let counts = git.line(&["count-objects", "-v"])?;
        paths.extend(counts.lines().filter_map(|line| line.strip_prefix("alternate: ")).map(PathBuf::from));
        for (key, value) in &self.settings {
            if RULE_FILES.iter().any(|(name, _)| name == key) {
                paths.push(value.into());
            }
        }
        Ok(paths)
    }

    /// The refs that match `patterns`, each as its id, a space and its name.
    pub fn refs(&self, patterns: &[&str]) -> Result<String> {
        self.git.line(&[&["for-each-ref", "--format=%(objectname) %(refname)"], patterns].concat())
    }
}

fn inherited_settings(git: &Git) -> Result<Vec<Setting>> {
    // Git fails if nothing matches.
    let records = git.records(&["config", "-z", "--get-regexp", INHERITED]).unwrap_or_default();
    let mut settings: Vec<_> = records.iter().map(|record| setting(record)).collect();
    let config_home = match std::env::var_os("XDG_CONFIG_HOME") {
        Some(folder) if !folder.is_empty() => PathBuf::from(folder),
        _ => std::env::home_dir().unwrap_or_default().join(".config"),
    };
    for (key, default) in RULE_FILES {
        let file = match git.line(&["config", "--path", key]) {
            Ok(named) => git.folder().join(named),
            Err(_) => config_home.join("git").join(default),
        };
        if file.is_file() {
            settings.push((key.to_owned(), text(&file)?.to_owned()));
        }
    }
    if git.run(&["config", "lfs.storage"]).is_ok() {
        // A step cannot write to a store that the user's repositories share.
        settings.push(("lfs.storage".into(), "lfs".into()));
    }
    Ok(settings)
}

/// Writes a file, and the folders above it.
pub(super) fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(path, bytes))
        .map_err(|cause| Error::io(format_args!("write {}", path.display()), cause))
}
