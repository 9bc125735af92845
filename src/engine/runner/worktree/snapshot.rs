//! Reads a checkout through a repository of our own, so that no setting that a step made shapes the result.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::{ffi::OsStrExt, fs::symlink};
use std::path::{Path, PathBuf};

use super::Worktree;
use super::git::{Git, TreeEntry, text};
use super::source::{SourceRepository, write};
use crate::{Error, Result};

/// Settings that outrank the user's, which could hide a change, run a program or refuse a file.
const SETTINGS: [(&str, &str); 11] = [
    ("core.fsmonitor", "false"),
    ("core.hookspath", "/dev/null"),
    ("core.ignorestat", "false"),
    ("core.safecrlf", "false"),
    ("core.quotepath", "false"),
    // An LFS pointer whose content is not here stays a pointer, and no server is asked.
    ("lfs.url", "file:///dev/null"),
    ("lfs.skipdownloaderrors", "true"),
    ("author.name", "jobledger"),
    ("author.email", "jobledger@localhost"),
    ("committer.name", "jobledger"),
    ("committer.email", "jobledger@localhost"),
];

/// The options that make a diff show the stored bytes of every file.
pub(super) const PLAIN_DIFF: [&str; 5] =
    ["--no-color", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none", "--submodule=short"];

/// An empty folder from which the temporary repository borrows, until it is made a link to the steps' objects.
const STEPS_OBJECTS: &str = "steps-objects";

/// One repository of a checkout, with a temporary repository that takes in its files.
pub(super) struct CheckoutSnapshot<'a> {
    pub worktree: &'a Worktree,
    pub source: &'a SourceRepository,
    /// Reads the repository that the steps control.
    pub clone: Git,
    /// Works in the temporary repository, on the checkout's files.
    pub git: Git,
    /// The temporary repository.
    pub git_dir: PathBuf,
}

/// What a working tree holds.
pub(super) struct WorkingFiles {
    /// Git's id for what `git add --all` would stage. A repository that a step made counts by its files.
    pub tree: String,
    /// The paths of the repositories that steps made in it, each with a final slash.
    pub nested: Vec<String>,
    /// The files of those that `tree` holds as a commit, since they are as the base commit names them.
    pub linked: Vec<TreeEntry>,
}

impl Worktree {
    /// Snapshots of the checkout's own repository, and then of its submodules.
    pub(super) fn snapshots<'a>(
        &'a self,
        source: &'a SourceRepository,
    ) -> impl Iterator<Item = Result<CheckoutSnapshot<'a>>> {
        let present =
            source.all().into_iter().filter(|source| source.prefix.is_empty() || self.holds(source));
        present.map(|source| CheckoutSnapshot::new(self, source))
    }

    /// Git in a repository that the steps control.
    pub(super) fn git_in(&self, folder: &Path) -> Result<Git> {
        let git = Git::confined(&self.runner, &self.site, folder)?;
        // Otherwise git would pass over a damaged `.git`, and answer for a repository further up.
        let git = git.with("GIT_DIR", folder.join(".git")).with("GIT_WORK_TREE", folder);
        Ok(git.with_settings([("core.fsmonitor", "false")]))
    }

    fn holds(&self, submodule: &SourceRepository) -> bool {
        self.checkout.join(&submodule.prefix).join(".git").exists() && submodule.has_base()
    }
}

impl<'a> CheckoutSnapshot<'a> {
    fn new(worktree: &'a Worktree, source: &'a SourceRepository) -> Result<Self> {
        let folder: PathBuf = worktree.checkout.join(&source.prefix).components().collect();
        let clone = worktree.git_in(&folder)?;
        let git = Git::confined(&worktree.runner, &worktree.site, &folder)?;
        let git_dir = git.temporary().join("snapshot");
        source.init_borrower(&git, &["--bare", "--template=", text(&git_dir)?], &git_dir)?;
        // This outranks a `.gitattributes` that would pass a text file off as binary.
        let attributes = source.read("info/attributes")?.unwrap_or_default();
        write(&git_dir.join("info/attributes"), [&attributes, &b"\n* !diff\n"[..]].concat())?;
        symlink(clone.path_of("info/exclude")?, git_dir.join("info/exclude")).map_err(unprepared)?;
        let steps_objects = git.temporary().join(STEPS_OBJECTS);
        fs::create_dir(&steps_objects).map_err(unprepared)?;
        let alternates = format!("{}{}\n", source.alternates()?, text(&steps_objects)?);
        write(&git_dir.join("objects/info/alternates"), alternates)?;

        let inherited = source.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let git = git.with_settings(inherited.chain(SETTINGS));
        let git = git.with("GIT_DIR", &git_dir).with("GIT_WORK_TREE", &folder);
        // With one date, the same files always make the same commit.
        let date =
            source.git.line(&["log", "-1", "--no-show-signature", "--format=@%ct +0000", &source.base])?;
        let git = git.with("GIT_AUTHOR_DATE", &date).with("GIT_COMMITTER_DATE", &date);
        Ok(Self { worktree, source, clone, git, git_dir })
    }

    /// The commit that is checked out.
    pub fn head(&self) -> Result<String> {
        self.clone.line(&["rev-parse", "--verify", "HEAD^{commit}"])
    }

    /// Stores the working tree's files.
    pub fn files(&self) -> Result<WorkingFiles> {
        self.files_in("", &self.clone)
    }

    /// Lets the temporary repository read the steps' commits. A step can forge an object, so the files are
    /// stored and compared before this.
    pub fn borrow_commits(&self) -> Result<()> {
        let link = self.git.temporary().join(STEPS_OBJECTS);
        let objects = self.clone.path_of("objects")?;
        fs::remove_dir(&link).and_then(|()| symlink(objects, &link)).map_err(unprepared)
    }

    /// Runs `diff` or `log` with paths that lead from the top of the checkout.
    pub fn compare(&self, command: &str, arguments: &[&str]) -> Result<String> {
        let old = format!("--src-prefix=a/{}", self.source.prefix);
        let new = format!("--dst-prefix=b/{}", self.source.prefix);
        self.git.text(&[&[command, &old, &new], &PLAIN_DIFF[..], arguments].concat())
    }

    /// The temporary repository with an empty index of its own, on the working tree at `within`.
    pub fn with_new_index(&self, within: &str) -> Git {
        let folder = self.clone.folder().join(within);
        let index = self.git_dir.join(format!("index-{}", uuid::Uuid::new_v4()));
        self.git.at(&folder).with("GIT_WORK_TREE", &folder).with("GIT_INDEX_FILE", index)
    }

    /// The temporary repository with an empty index and an empty working tree of its own.
    pub fn with_scratch_tree(&self) -> Result<Git> {
        let folder = self.git.temporary().join(format!("tree-{}", uuid::Uuid::new_v4()));
        fs::create_dir(&folder).map_err(unprepared)?;
        Ok(self.with_new_index("").at(&folder).with("GIT_WORK_TREE", &folder))
    }

    /// The files of rules called `name`, such as `.gitignore`, as they were before any step.
    pub fn original_rules(&self, files: &WorkingFiles, name: &str) -> Result<Vec<TreeEntry>> {
        let mut entries = TreeEntry::list(&self.git, &["ls-tree", "-r", "-z", &self.source.base])?;
        entries.extend(files.linked.iter().cloned());
        entries.retain(|entry| entry.is_named(name));
        Ok(entries)
    }

    /// Stores the files of the repository at `within`, which `clone` reads.
    fn files_in(&self, within: &str, clone: &Git) -> Result<WorkingFiles> {
        let git = self.with_new_index(within);
        // Starting from the steps' index takes in the ignored files that they have added by force.
        let staged = TreeEntry::list(clone, &["ls-files", "-z", "--stage"])?;
        let (mut submodules, files): (Vec<_>, Vec<_>) = staged.into_iter().partition(TreeEntry::is_submodule);
        TreeEntry::stage(&git, &files)?;

        // Git lists another repository as a folder. It is kept out of those, since it would obey their settings.
        let mut repositories = git.records(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        repositories.retain(|path| path.ends_with(b"/"));
        let mut pathspecs = b".\0".to_vec();
        for path in &repositories {
            pathspecs.extend([&b":(exclude,literal)"[..], path, b"\0"].concat());
        }
        git.feed(&["add", "--all", "--pathspec-from-file=-", "--pathspec-file-nul"], pathspecs)?;

        let folder_of = |path: &[u8]| git.folder().join(OsStr::from_bytes(path));
        for submodule in &submodules {
            let path = [&submodule.path[..], b"/"].concat();
            // A pattern may ignore a submodule's folder, which git tracks all the same.
            if folder_of(&path).join(".git").exists() && !repositories.contains(&path) {
                repositories.push(path);
            }
        }
        // A submodule that is not checked out stays as it is, unless a step has put files in its folder.
        submodules.retain(|submodule| {
            folder_of(&submodule.path).read_dir().is_ok_and(|mut entries| entries.next().is_none())
        });

        let mut nested = Vec::new();
        let mut linked = Vec::new();
        for path in repositories {
            let name = text(Path::new(OsStr::from_bytes(&path)))?;
            let inner_path = format!("{within}{name}");
            let inner = self.worktree.git_in(&folder_of(&path))?;
            let link_to = |id| TreeEntry {
                mode: TreeEntry::SUBMODULE.into(),
                id,
                path: name.trim_end_matches('/').into(),
            };
            if self.is_submodule(&inner_path) {
                submodules.push(link_to(inner.line(&["rev-parse", "--verify", "HEAD^{commit}"])?));
                continue;
            }
            let files = self.files_in(&inner_path, &inner)?;
            match self.unchanged_commit(&inner_path, &inner, &files) {
                Some(commit) => {
                    submodules.push(link_to(commit));
                    for entry in TreeEntry::list(&self.git, &["ls-tree", "-r", "-z", &files.tree])? {
                        linked
                            .push(TreeEntry { path: [inner_path.as_bytes(), &entry.path].concat(), ..entry });
                    }
                }
                None => git.run(&["read-tree", &format!("--prefix={name}"), &files.tree])?,
            }
            nested.push(inner_path);
            nested.extend(files.nested);
            linked.extend(files.linked);
        }
        TreeEntry::stage(&git, &submodules)?;
        Ok(WorkingFiles { tree: git.line(&["write-tree"])?, nested, linked })
    }

    /// Whether the repository at `path` has a snapshot of its own.
    fn is_submodule(&self, path: &str) -> bool {
        let prefix = format!("{}{path}", self.source.prefix);
        self.source
            .submodules
            .iter()
            .any(|submodule| submodule.prefix == prefix && self.worktree.holds(submodule))
    }

    /// The commit of a submodule that a step has checked out, if it holds just what the base commit names.
    fn unchanged_commit(&self, path: &str, inner: &Git, files: &WorkingFiles) -> Option<String> {
        let named = format!("{}:{}", self.source.base, path.trim_end_matches('/'));
        let commit = self.source.git.line(&["rev-parse", "--verify", "-q", &named]).ok()?;
        let tree = inner.line(&["rev-parse", "--verify", "-q", &format!("{commit}^{{tree}}")]).ok()?;
        (inner.commit_of("HEAD")? == commit && tree == files.tree).then_some(commit)
    }
}

fn unprepared(cause: std::io::Error) -> Error {
    Error::io("prepare to read the checkout", cause)
}
