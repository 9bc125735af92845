//! A run's own checkout of a git repository, in which confined steps can edit and commit.
//!
//! It is a clone that borrows the repository's objects, not a `git worktree`: committing in one of those
//! takes the right to write the main repository's objects and branches. Steps control the clone's hooks
//! and settings, so the engine runs git on it only confined.

mod copy;
mod create;
mod disk;
mod git;
mod ignored;
mod lfs;
mod prune;
mod publish;
mod remotes;
mod repository_state;
mod snapshot;
mod source;

use std::path::{Path, PathBuf};

use super::{Runner, Site};
use crate::contract::{Capability, Id};
use crate::value::Digest;
use crate::{Code, Error, Result};
use copy::IgnoredCopy;
use git::Git;
pub(crate) use prune::PruneOptions;
use source::SourceRepository;

/// The folder in the ledger's own that holds the worktrees of runs, and nothing of the record.
pub(super) const WORKTREES: &str = "worktrees";

/// A run's checkout, which lasts until it is pruned or deleted. Every method blocks.
#[derive(Clone)]
#[doc(hidden)]
pub struct Worktree {
    runner: Runner,
    repository: PathBuf,
    checkout: PathBuf,
    site: Site,
    /// The run's id, as a folder and a branch can spell it.
    name: String,
}

/// What a checkout holds at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkout {
    /// The commit at which the run began.
    pub base: String,
    /// The commit that is checked out.
    pub head: String,
    /// Git's id for its files, committed or not, but for the ignored ones that are not staged.
    pub tree: String,
    /// From `base` to `tree`, as a unified diff, and the same for each submodule. Then whatever else a step
    /// could commit or run: bytes on disk that git converts, ignored files, other versions of files, hooks
    /// and settings.
    pub diff: String,
}

impl Worktree {
    /// Checks out the current commit of the repository that holds `site`'s workspace, or finds the checkout
    /// that the run already has.
    pub fn open(runner: &Runner, site: &Site, run_id: &Id) -> Result<Self> {
        Self::open_with(runner, site, run_id, &[])
    }

    /// Likewise. A new checkout also gets copies of the ignored files in `copy`.
    pub(in crate::engine) fn open_with(
        runner: &Runner,
        site: &Site,
        run_id: &Id,
        copy: &[String],
    ) -> Result<Self> {
        let worktree = Self::of(runner, site, run_id)?;
        if !worktree.checkout.exists() {
            let source = current_source(runner, site)?;
            worktree.create(&source, &IgnoredCopy::find_all(runner, site, &source, copy)?)?;
        }
        worktree.lend();
        Ok(worktree)
    }

    /// The checkout of a run that has begun its work. A new one would lack what its steps have done.
    pub(in crate::engine) fn reopen(runner: &Runner, site: &Site, run_id: &Id) -> Result<Self> {
        let worktree = Self::of(runner, site, run_id)?;
        if !worktree.checkout.exists() {
            let message = format!("the checkout of {run_id} is not at {}", worktree.checkout.display());
            return Err(Error::new(Code::NoRepository, message)
                .with_hint("move it there, resume the run on the machine that has it, or cancel the run"));
        }
        // A repository that cannot be read is reported by whatever needs it.
        if let Ok(source) = worktree.source() {
            worktree.reconnect(&source)?;
        }
        worktree.lend();
        Ok(worktree)
    }

    /// Refuses a workspace of which no whole checkout could be made, with the ignored files in `copy`.
    pub(in crate::engine) fn require_repository(runner: &Runner, site: &Site, copy: &[String]) -> Result<()> {
        let source = current_source(runner, site)?;
        IgnoredCopy::find_all(runner, site, &source, copy)?;
        source.all().into_iter().try_for_each(SourceRepository::make_whole)
    }

    fn of(runner: &Runner, site: &Site, run_id: &Id) -> Result<Self> {
        let git = Git::as_user(runner, &site.workspace)?;
        let repository = ask_repository(&git, &["--show-toplevel"])?.into();
        let name = plain_name(run_id.as_str());
        let checkout = runner.executor().paths.worktrees().join(&name);
        let workspace = checkout.join(ask_repository(&git, &["--show-prefix"])?).components().collect();
        let site = Site { workspace, ..site.clone() };
        Ok(Self { runner: runner.clone(), repository, checkout, site, name })
    }

    /// The site for the run's steps: the same folder of the repository, in the checkout.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The files and folders outside the checkout that git must read to work in it, without symlinks:
    /// the objects that it and its submodules borrow, and the user's files of excludes and attributes.
    /// Git needs none of the user's settings files, since the checkout has its own copy of what matters.
    pub fn borrowed_paths(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for source in self.source()?.all() {
            paths.extend(source.lent_paths()?.iter().filter_map(|path| path.canonicalize().ok()));
        }
        paths.sort();
        paths.dedup();
        Ok(paths)
    }

    /// Lets the run's steps read what the checkout borrows. A repository that cannot be read is reported by
    /// whatever needs it.
    fn lend(&self) {
        let paths = self.borrowed_paths().unwrap_or_default();
        let mut borrowed = self.runner.shared.borrowed.lock();
        borrowed.retain(|checkout, _| checkout.exists());
        borrowed.insert(self.checkout.clone(), paths);
    }

    /// What the checkout holds now. The diff hides the secrets that `capabilities` are given.
    pub fn inspect<'c>(&self, capabilities: impl IntoIterator<Item = &'c Capability>) -> Result<Checkout> {
        let source = self.source()?;
        let mut checkout = Checkout {
            base: source.base.clone(),
            head: String::new(),
            tree: String::new(),
            diff: String::new(),
        };
        let mut beyond = String::new();
        for snapshot in self.snapshots(&source) {
            let snapshot = snapshot?;
            let head = snapshot.head()?;
            let files = snapshot.files()?;
            let mut arguments = vec![snapshot.source.base.as_str(), &files.tree];
            if !snapshot.source.prefix.is_empty() {
                // `tree` does not hold a submodule's files, so only the ids in its diff cover a binary one.
                arguments.insert(0, "--full-index");
            }
            checkout.diff += &snapshot.compare("diff", &arguments)?;
            beyond += &snapshot.beyond(&head, &files)?;
            if snapshot.source.prefix.is_empty() {
                checkout.head = head;
                checkout.tree = files.tree;
            }
        }
        self.runner.note_secrets(capabilities);
        checkout.diff = self.runner.executor().secrets().hide_text(checkout.diff + &beyond);
        Ok(checkout)
    }

    /// The user's repository, at the commit where the run began.
    fn source(&self) -> Result<SourceRepository> {
        let git = Git::as_user(&self.runner, &self.repository)?;
        let base = git.line(&["rev-parse", "--verify", &self.marker("base")])?;
        SourceRepository::new(git, String::new(), base)
    }

    fn branch(&self) -> String {
        format!("jobledger/{}", self.name)
    }

    /// A reference in the main repository, out of every step's reach.
    fn marker(&self, what: &str) -> String {
        format!("refs/jobledger-runs/{}/{what}", self.name)
    }
}

/// The repository that holds `site`'s workspace, at its current commit.
fn current_source(runner: &Runner, site: &Site) -> Result<SourceRepository> {
    let git = Git::as_user(runner, &site.workspace)?;
    let base = ask_repository(&git, &["--verify", "HEAD^{commit}"])?;
    let top = ask_repository(&git, &["--show-toplevel"])?;
    SourceRepository::new(git.at(Path::new(&top)), String::new(), base)
}

/// Asks `git rev-parse` about the repository that holds git's folder.
fn ask_repository(git: &Git, question: &[&str]) -> Result<String> {
    git.line(&[&["rev-parse"], question].concat())
        .map_err(|error| Error::new(Code::NoRepository, format!("{}: {error}", git.folder().display())))
}

fn plain_name(run_id: &str) -> String {
    let is_plain = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
    let plain: String = run_id.chars().filter(is_plain).take(48).collect();
    if plain == run_id { plain } else { format!("{plain}_{:.12}", Digest::of(run_id)) }
}
