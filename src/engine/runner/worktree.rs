//! A run's own checkout of a git repository, in which confined steps can edit and commit.
//!
//! It is a clone that borrows the repository's objects, not a `git worktree`: committing in one of those
//! takes the right to write the main repository's objects and branches. Steps control the clone's hooks
//! and settings, so the engine runs git on it only confined, or as the far end of a fetch.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use super::process::{Line, Process};
use super::{Fresh, Runner, Secrets, Site};
use crate::contract::{Capability, Env, Id};
use crate::value::Digest;
use crate::{Code, Error, Result};

/// A run's checkout, which lasts until someone deletes its folder. Every method blocks.
#[derive(Clone)]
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
pub struct Checkout {
    /// The commit at which the run began.
    pub base: String,
    /// The commit that is checked out.
    pub head: String,
    /// Git's id for its files, committed or not, but for the ignored ones.
    pub tree: String,
    /// From `base` to `tree`, as a unified diff.
    pub diff: String,
}

/// Runs git with none of the engine's own `GIT_` variables.
struct Git<'r> {
    runner: &'r Runner,
    temporary: Fresh,
    env: BTreeMap<OsString, OsString>,
    /// If set, git is confined as that site's steps are, and writes only to its temporary folder.
    confined_as: Option<&'r Site>,
}

impl Worktree {
    /// Checks out the current commit of the repository that holds `site`'s workspace, or finds the checkout
    /// that the run already has.
    pub fn open(runner: &Runner, site: &Site, run_id: &Id) -> Result<Self> {
        let git = Git::new(runner, None)?;
        let worktree = Self::of(&git, site, run_id)?;
        if !worktree.checkout.exists() {
            worktree.create(&git, &git.ask_repository(site, &["--verify", "HEAD^{commit}"])?)?;
        }
        Ok(worktree)
    }

    /// The checkout of a run that has begun its work. A new one would lack what its steps have done.
    pub(in crate::engine) fn reopen(runner: &Runner, site: &Site, run_id: &Id) -> Result<Self> {
        let worktree = Self::of(&Git::new(runner, None)?, site, run_id)?;
        if worktree.checkout.exists() {
            return Ok(worktree);
        }
        let message = format!("the checkout of {run_id} is not at {}", worktree.checkout.display());
        Err(Error::new(Code::NoRepository, message)
            .with_hint("move it there, resume the run on the machine that has it, or cancel the run"))
    }

    /// Refuses a workspace of which no checkout could be made.
    pub(in crate::engine) fn require_repository(runner: &Runner, site: &Site) -> Result<()> {
        Git::new(runner, None)?.ask_repository(site, &["--verify", "HEAD^{commit}"]).map(drop)
    }

    fn of(git: &Git, site: &Site, run_id: &Id) -> Result<Self> {
        let repository = git.ask_repository(site, &["--show-toplevel"])?.into();
        let name = plain_name(run_id.as_str());
        let checkout = git.runner.0.machine.worktrees().join(&name);
        let workspace = checkout.join(git.ask_repository(site, &["--show-prefix"])?).components().collect();
        let site = Site { workspace, ..site.clone() };
        Ok(Self { runner: git.runner.clone(), repository, checkout, site, name })
    }

    /// The site for the run's steps: the same folder of the repository, in the checkout.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// What the checkout holds now. The diff hides the secrets that `capabilities` are given.
    pub fn inspect<'c>(&self, capabilities: impl IntoIterator<Item = &'c Capability>) -> Result<Checkout> {
        let mut git = Git::new(&self.runner, Some(&self.site))?;
        let base = git.line(&self.repository, &["rev-parse", "--verify", &self.marker("base")])?;
        // Otherwise git would pass over a damaged `.git`, and answer for a repository further up.
        git.env.insert("GIT_DIR".into(), self.checkout.join(".git").into());
        let head = git.line(&self.checkout, &["rev-parse", "--verify", "HEAD^{commit}"])?;

        // A repository of our own, so that no setting that a step made shapes what the approver sees.
        let viewer = git.temporary.path.join("viewer");
        git.env.remove(OsStr::new("GIT_DIR"));
        git.line(&self.repository, &["clone", "-q", "--bare", "--shared", ".", text(&viewer)?])?;
        // This outranks a `.gitattributes` that would pass a text file off as binary.
        fs::create_dir_all(viewer.join("info"))
            .and_then(|()| fs::write(viewer.join("info/attributes"), "* !diff\n"))
            .map_err(|cause| Error::io("prepare the diff", cause))?;
        git.env.insert("GIT_DIR".into(), viewer.into());
        git.env.insert("GIT_WORK_TREE".into(), self.checkout.clone().into());
        let objects = format!("\"{}/.git/objects\"", text(&self.checkout)?);
        git.env.insert("GIT_ALTERNATE_OBJECT_DIRECTORIES".into(), objects.into());
        git.line(&self.checkout, &["read-tree", "--end-of-options", &head])?;
        git.line(&self.checkout, &["add", "--all"])?;
        let tree = git.line(&self.checkout, &["write-tree"])?;
        let diff = ["diff", "--no-color", "--no-ext-diff", "--no-textconv", &base, &tree];

        let mut secrets = Secrets::default();
        for source in capabilities.into_iter().flat_map(|capability| capability.env.values()) {
            // What every command receives is no secret.
            if let Env::Host { from } = source
                && !git.env.contains_key(OsStr::new(from))
                && let Ok(value) = self.runner.secret(from)
            {
                secrets.add(from, value.as_encoded_bytes());
            }
        }
        let diff = secrets.hide_text(git.output(&self.checkout, &diff)?);
        Ok(Checkout { base, head, tree, diff })
    }

    /// Copies the checkout's commits to a branch of the main repository, and returns the branch's name.
    /// It never overwrites commits that someone else has put on that branch.
    pub fn publish(&self) -> Result<String> {
        let git = Git::new(&self.runner, None)?;
        let (branch, published) = (format!("refs/heads/{}", self.branch()), self.marker("published"));
        let commit_of = |name: &str| git.line(&self.repository, &["rev-parse", "--verify", "-q", name]).ok();
        let force = if commit_of(&branch) == commit_of(&published) { "+" } else { "" };
        let fetch = [
            "fetch",
            "--atomic",
            "--no-tags",
            "--no-write-fetch-head",
            "--no-auto-gc",
            "--no-recurse-submodules",
        ];
        let what = [text(&self.checkout)?, &format!("{force}HEAD:{branch}"), &format!("+HEAD:{published}")];
        git.line(&self.repository, &[&fetch[..], &what].concat())?;
        Ok(self.branch())
    }

    fn create(&self, git: &Git, base: &str) -> Result<()> {
        let unmade = |cause| Error::io(format_args!("make {}", self.checkout.display()), cause);
        // It takes its name only when whole, so a kill leaves nothing for a resume to mistake for it.
        let partial = self.checkout.with_extension("partial");
        if partial.exists() {
            fs::remove_dir_all(&partial).map_err(unmade)?;
        }
        // This also keeps the borrowed objects safe from the repository's garbage collection.
        git.line(&self.repository, &["update-ref", &self.marker("base"), base])?;
        git.line(&self.repository, &["update-ref", "-d", &self.marker("published")])?;
        git.line(
            &self.repository,
            &["clone", "-q", "--shared", "--no-checkout", "-o", "origin", ".", text(&partial)?],
        )?;
        git.line(&partial, &["checkout", "-q", "-B", &self.branch(), base])?;
        git.line(&partial, &["remote", "remove", "origin"])?;
        for setting in ["user.name", "user.email"] {
            if let Ok(value) = git.line(&self.repository, &["config", setting]) {
                git.line(&partial, &["config", "--", setting, &value])?;
            }
        }
        let within = self.site.workspace.strip_prefix(&self.checkout).unwrap_or(Path::new(""));
        fs::create_dir_all(partial.join(within))
            .and_then(|()| fs::rename(&partial, &self.checkout))
            .map_err(unmade)
    }

    fn branch(&self) -> String {
        format!("jobledger/{}", self.name)
    }

    /// A reference in the main repository, out of every step's reach.
    fn marker(&self, what: &str) -> String {
        format!("refs/jobledger-runs/{}/{what}", self.name)
    }
}

impl<'r> Git<'r> {
    fn new(runner: &'r Runner, confined_as: Option<&'r Site>) -> Result<Self> {
        let temporary = runner.fresh_folder()?;
        Ok(Self { runner, env: runner.environment(&temporary.path), temporary, confined_as })
    }

    /// Asks `git rev-parse` about the repository that holds a workspace.
    fn ask_repository(&self, site: &Site, question: &[&str]) -> Result<String> {
        self.line(&site.workspace, &[&["rev-parse"], question].concat())
            .map_err(|error| Error::new(Code::NoRepository, format!("{}: {error}", site.workspace.display())))
    }

    fn line(&self, folder: &Path, arguments: &[&str]) -> Result<String> {
        self.output(folder, arguments).map(|output| output.trim_end_matches('\n').to_owned())
    }

    fn output(&self, folder: &Path, arguments: &[&str]) -> Result<String> {
        let limits = &self.runner.host().limits;
        let rules = self.confined_as.map(|site| self.runner.rules(site, [&*self.temporary.path].into_iter()));
        let process = Process {
            argv: ["git"].iter().chain(arguments).map(OsString::from).collect(),
            env: self.env.clone(),
            cwd: folder.to_owned(),
            stdin: Vec::new(),
            rules: rules.transpose()?.flatten(),
            timeout: Some(limits.timeout.0),
            stdout_bytes: limits.output_bytes,
            stderr_bytes: limits.log_bytes,
        };
        let exit = Line::new()
            .and_then(|line| process.run_on(line, || ()))
            .map_err(|cause| Error::io("run git", cause))?;
        let command = arguments[0];
        if exit.stdout.is_cut() {
            let message = format!("`git {command}` printed more than {} bytes", limits.output_bytes);
            return Err(Error::new(Code::TooLarge, message).with_hint("have .gitignore list generated files"));
        }
        if !exit.status.success() {
            let stderr = exit.stderr.into_bytes();
            let message = format!("`git {command}` failed: {}", String::from_utf8_lossy(&stderr).trim());
            return Err(Error::new(Code::GitFailed, message));
        }
        Ok(String::from_utf8_lossy(&exit.stdout.into_bytes()).into_owned())
    }
}

fn plain_name(run_id: &str) -> String {
    let is_plain = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
    let plain: String = run_id.chars().filter(is_plain).take(48).collect();
    if plain == run_id { plain } else { format!("{plain}_{:.12}", Digest::of(run_id)) }
}

fn text(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Error::new(Code::BadInput, format!("the path {} is not UTF-8", path.display())))
}
