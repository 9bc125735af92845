//! Makes a run's checkout, in which git treats files as it does in the user's repository.

use std::fs;
use std::path::Path;

use super::copy::IgnoredCopy;
use super::source::{SourceRepository, write};
use super::{Worktree, lfs};
use crate::{Code, Error, Result};

impl Worktree {
    pub(super) fn create(&self, source: &SourceRepository, copies: &[IgnoredCopy]) -> Result<()> {
        self.runner.shared.ledger.require_in_place()?;
        let unmade = |cause| Error::io(format_args!("make {}", self.checkout.display()), cause);
        // The checkout gets its name only once it is whole, so a resume after a kill never finds half of one.
        let partial = self.checkout.with_extension("partial");
        if partial.exists() {
            fs::remove_dir_all(&partial).map_err(unmade)?;
        }
        for source in source.all() {
            source.make_whole()?;
            self.mark_start(source)?;
            let folder = partial.join(&source.prefix);
            fs::create_dir_all(&folder).map_err(unmade)?;
            self.check_out(source, &folder)?;
        }
        for copy in copies {
            copy.copy_into(&partial)?;
        }
        let within = self.site.workspace.strip_prefix(&self.checkout).unwrap_or(Path::new(""));
        fs::create_dir_all(partial.join(within))
            .and_then(|()| fs::rename(&partial, &self.checkout))
            .map_err(unmade)
    }

    /// Points the checkout at the user's objects again, if their folder has moved.
    pub(super) fn reconnect(&self, source: &SourceRepository) -> Result<()> {
        for source in source.all() {
            let file = self.checkout.join(&source.prefix).join(".git/objects/info/alternates");
            // A step may have put a link or a pipe in its place.
            if !file.is_file() || file.canonicalize().ok().as_ref() != Some(&file) {
                continue;
            }
            let alternates = source.alternates()?;
            if fs::read_to_string(&file).is_ok_and(|found| found != alternates) {
                _ = fs::remove_file(&file);
                write(&file, alternates)?;
            }
        }
        Ok(())
    }

    fn mark_start(&self, source: &SourceRepository) -> Result<()> {
        // This also keeps the borrowed objects safe from the repository's garbage collection.
        let mut updates = format!("update {} {}\n", self.marker("base"), source.base);
        updates += &format!("delete {}\n", self.marker("published"));
        // A run of this name in another ledger may have left work, which publishing would replace.
        let kept = format!("refs/{}", self.branch());
        for (id, name) in source.refs(&[&kept])?.lines().filter_map(|line| line.split_once(' ')) {
            updates +=
                &format!("update {kept}.earlier/{id:.12}{} {id}\ndelete {name}\n", &name[kept.len()..]);
        }
        source.git.feed(&["update-ref", "--stdin"], updates.into()).map(drop)
    }

    /// No step has been in `folder` yet, so git runs there as the user.
    fn check_out(&self, source: &SourceRepository, folder: &Path) -> Result<()> {
        let git = source.git.at(folder);
        let git_dir = folder.join(".git");
        source.init_borrower(&git, &[], &git_dir)?;
        for (key, value) in &source.settings {
            git.run(&["config", "--", key, value])?;
        }
        if let Some(patterns) = source.read("info/exclude")? {
            write(&git_dir.join("info/exclude"), patterns)?;
        }
        lfs::copy_in(source, &git_dir.join(lfs::STORE))?;
        git.run(&["checkout", "-q", "--no-recurse-submodules", "-B", &self.branch(), &source.base])?;
        // Git can leave out a file that it cannot read, and still succeed.
        if let Some(missing) = git.line(&["ls-files", "--deleted"])?.lines().next() {
            return Err(Error::new(
                Code::GitFailed,
                format!("git could not check out `{}{missing}`", source.prefix),
            ));
        }

        // Steps can compare with the user's branch, and `git describe` finds its tags.
        let mut updates = String::new();
        for (id, name) in source.refs(&["refs/tags"])?.lines().filter_map(|line| line.split_once(' ')) {
            updates += &format!("update {name} {id}\n");
        }
        if let Ok(branch) = source.git.line(&["symbolic-ref", "-q", "HEAD"]) {
            updates += &format!("update {branch} {}\n", source.base);
        }
        git.feed(&["update-ref", "--stdin"], updates.into())?;
        // They come last, so that no filter has asked a server for anything while the files were checked out.
        source.copy_remotes(&git)
    }
}
