//! `jobledger prune`

use super::Context;
use super::text::{BOLD, DIM, Styled, Text};
use crate::contract::{Id, Span};
use crate::value::{count, size};
use crate::{Result, api::PruneLedger, ledger::Pruning};

/// How many runs and jobs the text names, of those that go and of those that stay.
const ROWS_MAX: usize = 20;

/// Erase the closed runs and jobs that have reached an age, and free their space
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger prune --older-than 90d --dry-run
  jobledger prune --older-than 7d --workflow monitor --reason \"kept for a week\"

Who did what, the outcome and the spend remain. So does whatever a fork, a `from` or an open job still needs.
A server does the same by itself, given `retention` in jobledger.yaml.")]
pub(super) struct PruneArgs {
    /// The time since the last event of a run or a job, such as 12h, 90d or 1y
    #[arg(long, value_name = "AGE")]
    older_than: Span,
    /// Only this workflow's runs
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Say what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Why, for whoever audits this later
    #[arg(long, short = 'm', value_name = "TEXT", required_unless_present = "dry_run")]
    reason: Option<String>,
}

impl PruneArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { older_than, workflow, dry_run, reason } = self;
        let reason = reason.unwrap_or_else(|| "a dry run".to_owned());
        let pruning =
            context.client()?.send(PruneLedger { older_than, workflow, dry_run, reason, key: None })?;
        context.out.print(&pruning, |text| {
            summarise(text, &pruning);
            if dry_run {
                let going = pruning.runs.iter().chain(&pruning.jobs);
                list(text, &["WOULD GO"], going.map(|id| (id, None)).collect());
            }
            let kept = pruning.kept.iter().map(|kept| (&kept.id, Some(kept.reason.as_str())));
            list(text, &["KEPT", "WHY"], kept.collect());
        });
        Ok(())
    }
}

fn summarise(text: &mut Text, pruning: &Pruning) {
    if pruning.runs.is_empty() && pruning.jobs.is_empty() {
        text.line("nothing to prune");
        return;
    }
    let subjects = [(pruning.runs.len(), "run"), (pruning.jobs.len(), "job")];
    let subjects: Vec<_> =
        subjects.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun)).collect();
    text.add(if pruning.dry_run { "would prune " } else { "pruned " })
        .add(subjects.join(" and ").styled(BOLD));
    let events = count(pruning.events, "event");
    let artifacts = count(pruning.artifacts, "artifact");
    text.add(format_args!(": {} in {events} and {artifacts}", size(pruning.bytes)));
    if pruning.checkouts > 0 {
        text.add(format_args!(", and {}", count(pruning.checkouts, "checkout")));
    }
    text.line("");
}

fn list(text: &mut Text, headings: &[&str], rows: Vec<(&Id, Option<&str>)>) {
    if rows.is_empty() {
        return;
    }
    let cells = |(id, reason): &(&Id, Option<&str>)| {
        let mut cells = vec![id.plain()];
        cells.extend(reason.map(|reason| reason.styled(DIM)));
        cells
    };
    text.line("").table(headings, rows.iter().take(ROWS_MAX).map(cells));
    if rows.len() > ROWS_MAX {
        text.line(format_args!("and {} more, which --json lists", rows.len() - ROWS_MAX).styled(DIM));
    }
}
