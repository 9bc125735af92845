//! `jobledger worktree`

use super::text::{DIM, Styled};
use super::{Context, Exit};
use crate::Result;
use crate::contract::Id;
use crate::engine::{PruneOptions, Runner, Worktree};

/// Look after the checkouts that runs have on this machine
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger worktree prune --dry-run
  jobledger worktree prune fix-1 fix-2")]
pub(super) struct WorktreeArgs {
    #[command(subcommand)]
    action: WorktreeCommand,
}

#[derive(clap::Subcommand)]
enum WorktreeCommand {
    /// Remove each checkout whose run is over and whose work is all in your repository
    Prune {
        /// Only the checkouts of these runs. The exit status is 4 if one has to stay
        #[arg(value_name = "RUN")]
        runs: Vec<Id>,
        /// Say what would be removed, and remove nothing
        #[arg(long)]
        dry_run: bool,
        /// Read the checkouts without confinement, on a system that has none
        #[arg(long)]
        unconfined: bool,
    },
}

impl WorktreeArgs {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let WorktreeCommand::Prune { runs, dry_run, unconfined } = self.action;
        let runner = Runner::new(context.ledger()?.clone())?;
        let pruned = Worktree::prune(&runner, &runs, PruneOptions { is_dry_run: dry_run, unconfined })?;
        let removed = if dry_run { "would be removed" } else { "removed" };
        context.out.list(&pruned, "checkouts", &["RUN", "CHECKOUT", "WHY"], |one| match &one.kept {
            Some(reason) => vec![(&one.run_id).plain(), "kept".plain(), reason.styled(DIM)],
            None => vec![(&one.run_id).plain(), removed.plain()],
        });
        let is_refused = !runs.is_empty() && pruned.iter().any(|one| one.kept.is_some());
        Ok(if is_refused { Exit::Refused } else { Exit::Done })
    }
}
