//! Removes the checkouts that are no longer needed.
//!
//! A checkout goes only if its run is over, and all that publishing would copy is in the user's repository.
//! That is measured anew, since someone may have worked in the folder after the run.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use serde::Serialize;

use super::git::TreeEntry;
use super::snapshot::{CheckoutSnapshot, WorkingFiles};
use super::{Worktree, plain_name};
use crate::contract::Id;
use crate::engine::history::first_event;
use crate::engine::runner::{Runner, Site};
use crate::ledger::{Listing, remove_folder};
use crate::value::quoted;
use crate::workflow::run::Projection;
use crate::{Code, Error, Result};

/// The extension of a checkout that is being removed. No run's folder has a dot in its name.
const REMOVING: &str = "removing";

/// How to prune.
#[derive(Clone, Copy)]
pub(crate) struct PruneOptions {
    /// Only say what would be removed.
    pub is_dry_run: bool,
    /// Let git read the checkouts unconfined, although steps control their settings.
    pub unconfined: bool,
}

/// What became of one run's checkout.
#[derive(Serialize)]
pub(crate) struct Pruned {
    pub run_id: Id,
    pub checkout: PathBuf,
    /// Why it stays. `None` if it was removed or, in a dry run, would be.
    pub kept: Option<String>,
}

impl Worktree {
    /// Removes each checkout that can go, of the `named` runs or else of all.
    pub(crate) fn prune(runner: &Runner, named: &[Id], options: PruneOptions) -> Result<Vec<Pruned>> {
        let ledger = &runner.shared.ledger;
        let mut runs = Vec::new();
        for run_id in named {
            runs.push(ledger.run(run_id)?.ok_or_else(|| run_id.unknown_run())?);
        }
        if named.is_empty() {
            runs = ledger.runs(&Listing::default(), |_| true)?;
        }
        let mut pruned = Vec::new();
        for run in runs {
            let Some(checkout) = Self::find_checkout(runner, &run.run_id, options) else { continue };
            let kept = if run.state.is_closed() {
                Self::remove(runner, &run.run_id, options).err().map(|error| error.message().to_owned())
            } else {
                Some(format!("its run is {}", run.state))
            };
            pruned.push(Pruned { run_id: run.run_id, checkout, kept });
        }
        Ok(pruned)
    }

    /// Removes the checkout of a run that is over, and returns whether it had one here. The error says why it stays.
    pub(in crate::engine) fn prune_closed(
        runner: &Runner,
        run_id: &Id,
        options: PruneOptions,
    ) -> Result<bool> {
        if Self::find_checkout(runner, run_id, options).is_none() {
            return Ok(false);
        }
        Self::remove(runner, run_id, options).map(|()| true)
    }

    /// The run's checkout, if it has one on this machine. What a killed removal left of one goes on the way.
    fn find_checkout(runner: &Runner, run_id: &Id, options: PruneOptions) -> Option<PathBuf> {
        let checkout = runner.executor().paths.worktrees().join(plain_name(run_id.as_str()));
        let leftover = checkout.with_extension(REMOVING);
        if !options.is_dry_run && leftover.exists() {
            // If this removal fails too, the next tries again.
            _ = remove_folder(&leftover);
        }
        checkout.exists().then_some(checkout)
    }

    /// Removes the checkout of a run that is over. The error says why it stays.
    fn remove(runner: &Runner, run_id: &Id, options: PruneOptions) -> Result<()> {
        let ledger = &runner.shared.ledger;
        // The run's driver may still be publishing.
        let _hold = ledger.hold_run(run_id)?;
        if Self::status(ledger, run_id).is_none_or(|status| status.branch.is_none()) {
            let run = quoted(run_id.as_str());
            return Err(stays(format!("its work is not published; `jobledger resume {run}` does that")));
        }
        let site = match Projection::read_start(&*first_event(ledger, run_id)?) {
            // Erasure took the run's workspace. In the wrong repository its refs are missing, so the checkout stays.
            Err(error) if error.code() == Code::Erased => Site::new(runner.workspace())?,
            start => Site::new(runner.workspace().join(&start?.workspace))?,
        };
        let site = Site { unconfined: options.unconfined, ..site };
        let worktree = Self::of(runner, &site, run_id)?;
        worktree.lend();
        worktree.require_nothing_to_lose()?;
        if options.is_dry_run {
            return Ok(());
        }
        // A kill then leaves no half of a checkout under its own name.
        let removing = worktree.checkout.with_extension(REMOVING);
        fs::rename(&worktree.checkout, &removing)
            .and_then(|()| remove_folder(&removing))
            .map_err(|cause| Error::io(format_args!("remove {}", worktree.checkout.display()), cause))
    }

    fn require_nothing_to_lose(&self) -> Result<()> {
        let source = self.source()?;
        let snapshots = self.snapshots(&source).collect::<Result<Vec<_>>>()?;
        self.require_no_other_repository(&snapshots)?;
        for snapshot in snapshots {
            let prefix = &snapshot.source.prefix;
            let files = snapshot.files()?;
            for (name, id) in self.refs_to_keep(&snapshot, Some(&files))? {
                let kept = format!("{}/{name}", self.branch());
                let found =
                    snapshot.source.git.line(&["rev-parse", "--verify", "-q", &format!("refs/{kept}")]);
                if found.ok() != Some(id) {
                    let place = if prefix.is_empty() { String::new() } else { format!(" in {prefix}") };
                    return Err(stays(format!("it has work{place} that {kept} does not hold")));
                }
            }
            require_nothing_only_staged(&snapshot, &files)?;
        }
        Ok(())
    }

    /// Git does not look into ignored folders, where clones and linked worktrees are often put. So this does.
    fn require_no_other_repository(&self, published: &[CheckoutSnapshot]) -> Result<()> {
        let mut entries = walkdir::WalkDir::new(&self.checkout).into_iter();
        while let Some(entry) = entries.next() {
            let unread = |cause| Error::io("read the checkout", cause);
            let entry = entry.map_err(unread)?;
            if entry.file_name() != ".git" {
                continue;
            }
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            } else if entry.metadata().map_err(unread)?.len() == 0 {
                // Some tools mark their caches so.
                continue;
            }
            let folder = entry.path().with_file_name("");
            if !published.iter().any(|snapshot| self.checkout.join(&snapshot.source.prefix) == folder) {
                let path = folder.strip_prefix(&self.checkout).unwrap_or(&folder).display();
                return Err(stays(format!("it holds the repository {path}/, whose history is nowhere else")));
            }
        }
        Ok(())
    }
}

/// Publishing copies the commits and the files on disk, and so misses a version that was staged and then edited.
fn require_nothing_only_staged(snapshot: &CheckoutSnapshot, files: &WorkingFiles) -> Result<()> {
    let CheckoutSnapshot { clone, git, source, .. } = snapshot;
    let head = clone.commit_of("HEAD").unwrap_or_else(|| source.base.clone());
    let changed = ["diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z", &head];
    let changed: HashSet<_> = clone.records(&changed)?.into_iter().collect();
    let on_disk = TreeEntry::list(git, &["ls-tree", "-r", "-z", &files.tree])?;
    let on_disk: HashSet<_> = on_disk.into_iter().map(|entry| entry.id).collect();
    for staged in TreeEntry::list(clone, &["ls-files", "-z", "--stage"])? {
        if changed.contains(&staged.path) && !staged.is_submodule() && !on_disk.contains(&staged.id) {
            let path = String::from_utf8_lossy(&staged.path);
            return Err(stays(format!(
                "a version of {}{path} is staged, and is nowhere else",
                source.prefix
            )));
        }
    }
    Ok(())
}

fn stays(reason: String) -> Error {
    Error::new(Code::GitFailed, reason)
}
