//! Copies all the work in a checkout to the user's repository, and keeps a note of where it went.
//!
//! Everything is first fetched to refs under `refs/jobledger/RUN/`, which nobody else writes. Only then is
//! the branch moved, so a branch that cannot be moved loses nothing.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::PathBuf;

use super::git::text;
use super::snapshot::{CheckoutSnapshot, WorkingFiles};
use super::source::{SourceRepository, write};
use super::{WORKTREES, Worktree, lfs, plain_name};
use crate::contract::Id;
use crate::workflow::run::WorktreeStatus;
use crate::{Code, Error, Result, ledger::Ledger};

/// The last parts of the refs that hold the checked-out commit, and the edits on top of it.
const HEAD: &str = "head";
const UNCOMMITTED: &str = "uncommitted";

impl Worktree {
    /// Copies the checkout's commits to a branch of the user's repository, and the rest of its work to refs
    /// beside that. It never overwrites commits that someone else has put on the branch. If it fails, the
    /// status has no `branch` and says why.
    pub fn publish(&self) -> Result<WorktreeStatus> {
        let mut status = self.unpublished();
        let published = self.source().and_then(|source| {
            // Submodules go first, so that the branch never names a commit that they lack.
            let snapshots: Vec<_> = self.snapshots(&source).collect();
            let mut result = Ok(());
            for snapshot in snapshots.into_iter().rev() {
                let published = snapshot.and_then(|snapshot| self.publish_one(&snapshot, &mut status));
                result = result.and(published);
            }
            result
        });
        match published {
            Ok(()) => status.branch = Some(self.branch()),
            Err(error) => status.error = Some(format!("{:.1000}", error.to_string())),
        }
        self.note(&status)?;
        Ok(status)
    }

    /// Where the work of a run's checkout is, if this machine has had that checkout.
    pub fn status(ledger: &Ledger, run_id: &Id) -> Option<WorktreeStatus> {
        serde_json::from_slice(&fs::read(Self::status_note(ledger, run_id)).ok()?).ok()
    }

    /// Removes the note of a run whose checkout and values have gone. One that stays does no harm.
    pub(in crate::engine) fn forget_status(ledger: &Ledger, run_id: &Id) {
        _ = fs::remove_file(Self::status_note(ledger, run_id));
    }

    fn status_note(ledger: &Ledger, run_id: &Id) -> PathBuf {
        note_of(ledger.folder().join(WORKTREES).join(plain_name(run_id.as_str())))
    }

    /// Notes that steps may change the checkout, so that a crash does not leave it looking published.
    pub(in crate::engine) fn note_unpublished(&self) -> Result<()> {
        self.note(&self.unpublished())
    }

    fn unpublished(&self) -> WorktreeStatus {
        WorktreeStatus { checkout: self.checkout.display().to_string(), ..WorktreeStatus::default() }
    }

    fn note(&self, status: &WorktreeStatus) -> Result<()> {
        self.runner.shared.ledger.require_in_place()?;
        let draft = self.checkout.with_extension("tmp");
        write(&draft, crate::value::to_value(status).to_string())?;
        fs::rename(&draft, note_of(self.checkout.clone()))
            .map_err(|cause| Error::io(format_args!("rename {}", draft.display()), cause))
    }

    fn publish_one(&self, snapshot: &CheckoutSnapshot, status: &mut WorktreeStatus) -> Result<()> {
        let source = snapshot.source;
        let files = snapshot.files();
        let refs = self.refs_to_keep(snapshot, files.as_ref().ok())?;
        let head = refs[HEAD].clone();
        self.fetch(snapshot, &refs)?;

        let is_top = source.prefix.is_empty();
        let place = if is_top { String::new() } else { format!(" in {}", source.prefix) };
        for name in refs.keys().filter(|name| *name != HEAD) {
            let kept = format!("{}/{name}{place}", self.branch());
            if is_top && name == UNCOMMITTED {
                status.uncommitted = Some(kept);
            } else {
                status.other_refs.push(kept);
            }
        }
        // A submodule in which no step has committed gets no branch.
        if is_top || head != source.base || source.git.commit_of(&self.marker("published")).is_some() {
            self.move_branch(snapshot, &head).inspect_err(|_| {
                status.other_refs.push(format!("{}/{HEAD}{place}", self.branch()));
            })?;
            if !is_top {
                status.other_refs.push(format!("{}{place}", self.branch()));
            }
        }
        // The commits are kept even if a file could not be read.
        files.map(drop)
    }

    /// The commits that hold all of one repository's work, by the names under which they are published.
    pub(super) fn refs_to_keep(
        &self,
        snapshot: &CheckoutSnapshot,
        files: Option<&WorkingFiles>,
    ) -> Result<BTreeMap<String, String>> {
        snapshot.borrow_commits()?;
        // There is no commit to be on after `git switch --orphan`.
        let head = snapshot.clone.commit_of("HEAD").unwrap_or_else(|| snapshot.source.base.clone());
        let mut refs = other_refs(snapshot, &head)?;
        if let Some(files) = files
            && files.tree != snapshot.git.line(&["rev-parse", &format!("{head}^{{tree}}")])?
        {
            let message = format!("Edits that no step of {} committed", self.name);
            let commit = snapshot.git.line(&["commit-tree", "-p", &head, "-m", &message, &files.tree])?;
            refs.insert(UNCOMMITTED.into(), commit);
        }
        refs.insert(HEAD.into(), head);
        Ok(refs)
    }

    /// Makes the run's refs in the user's repository be exactly `refs`, with all the content that they need.
    fn fetch(&self, snapshot: &CheckoutSnapshot, refs: &BTreeMap<String, String>) -> Result<()> {
        let clones_store = snapshot.clone.path_of("objects")?.with_file_name(lfs::STORE);
        lfs::copy_out(&clones_store, snapshot.source)?;
        lfs::copy_out(&snapshot.git_dir.join(lfs::STORE), snapshot.source)?;

        let updates: String =
            refs.iter().map(|(name, id)| format!("update refs/kept/{name} {id}\n")).collect();
        snapshot.git.feed(&["update-ref", "--stdin"], updates.into())?;
        let refspec = format!("+refs/kept/*:refs/{}/*", self.branch());
        fetch(snapshot.source, &["--prune", text(&snapshot.git_dir)?, &refspec])
    }

    /// A fetch moves it, since a fetch refuses a branch that is checked out.
    fn move_branch(&self, snapshot: &CheckoutSnapshot, head: &str) -> Result<()> {
        let source = snapshot.source;
        let branch = format!("refs/heads/{}", self.branch());
        let published = self.marker("published");
        let tip = source.git.commit_of(&branch);
        // Only our own last publication may be replaced, as it is after a step amends a commit.
        let is_ours = tip == source.git.commit_of(&published);
        let has_head = source.git.run(&["merge-base", "--is-ancestor", head, &branch]).is_ok();
        if tip.as_deref() == Some(head) || has_head && !is_ours {
            return Ok(());
        }
        let kept = format!("refs/kept/{HEAD}");
        let force = if is_ours { "+" } else { "" };
        let refspecs = [format!("{force}{kept}:{branch}"), format!("+{kept}:{published}")];
        fetch(source, &["--atomic", text(&snapshot.git_dir)?, &refspecs[0], &refspecs[1]]).map_err(|error| {
            let is_diverged = tip.is_some() && !is_ours;
            let cause = if is_diverged { "it has commits from elsewhere" } else { error.message() };
            Error::new(Code::GitFailed, format!("cannot move the branch {}: {cause}", self.branch()))
        })
    }
}

/// The branches, tags, notes and stashes that steps made and `head` does not hold, by name.
pub(super) fn other_refs(snapshot: &CheckoutSnapshot, head: &str) -> Result<BTreeMap<String, String>> {
    let CheckoutSnapshot { clone, source, .. } = snapshot;
    let list = |options: &[&str]| {
        clone.line(&[&["for-each-ref", "--format=%(objectname) %(refname)"], options].concat())
    };
    let branches = list(&["--no-merged", head, "--no-merged", &source.base, "refs/heads"])?;
    let labels = list(&["refs/tags", "refs/notes"])?;
    let users = source.refs(&["refs/tags"])?;
    let users: HashSet<_> = users.lines().collect();

    let mut refs = BTreeMap::new();
    for line in branches.lines().chain(labels.lines()).filter(|line| !users.contains(line)) {
        if let Some((id, name)) = line.split_once(" refs/") {
            refs.insert(name.to_owned(), id.to_owned());
        }
    }
    if clone.commit_of("refs/stash").is_some() {
        for (index, id) in clone.line(&["rev-list", "--walk-reflogs", "refs/stash"])?.lines().enumerate() {
            refs.insert(format!("stash/{index}"), id.to_owned());
        }
    }
    Ok(refs)
}

fn fetch(source: &SourceRepository, arguments: &[&str]) -> Result<()> {
    let quietly = [
        "fetch",
        "--no-tags",
        "--no-prune-tags",
        "--no-write-fetch-head",
        "--no-auto-gc",
        "--no-recurse-submodules",
    ];
    source.git.clone().with("GIT_ALLOW_PROTOCOL", "file").run(&[&quietly[..], arguments].concat())
}

/// The note lies beside the checkout, where no step can write.
fn note_of(checkout: PathBuf) -> PathBuf {
    checkout.with_extension("json")
}
