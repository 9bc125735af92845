//! `jobledger diff`

use super::Context;
use super::text::{BOLD, GOOD, PATH, Styled, Text, spelt};
use crate::{Result, api::GetDiff, contract::Id, ledger::FieldChange};

/// Show what differs in a job's contract between two points, or from another job's
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger diff episode-12             # the last change
  jobledger diff episode-12 approval    # everything since it was approved
  jobledger diff episode-12 1 start
  jobledger diff episode-12 --against episode-11")]
pub(super) struct DiffArgs {
    /// The job's id
    job: Id,
    /// A revision, or approval, queue, start or finish; by default, the revision before the latest
    from: Option<String>,
    /// Likewise; by default, the latest revision
    to: Option<String>,
    /// Compare with another job. FROM is then a point in that job's history, by default the latest
    #[arg(long, value_name = "JOB")]
    against: Option<Id>,
}

impl DiffArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { job, from, to, against } = self;
        let diff = context.client()?.send(GetDiff { job_id: job, from, to, against })?;
        context.out.print(&diff, |text| {
            let verdict = if diff.changes.is_empty() { ": no difference" } else { "" };
            text.add(diff.against.as_ref().unwrap_or(&diff.job_id).styled(BOLD));
            text.add(format_args!(", revision {} to ", diff.from_revision));
            if diff.against.is_some() {
                text.add((&diff.job_id).styled(BOLD)).add(", revision ");
            }
            text.line(format_args!("{}{verdict}", diff.to_revision));
            render_changes(text, &diff.changes);
        });
        Ok(())
    }
}

pub(super) fn render_changes(text: &mut Text, changes: &[FieldChange]) {
    let removed = anstyle::AnsiColor::Red.on_default();
    for FieldChange { path, before, after } in changes {
        text.line(spelt(path).styled(PATH));
        for (sign, style, value) in [('-', removed, before), ('+', GOOD, after)] {
            for line in value.as_ref().map(|value| format!("{value:#}")).unwrap_or_default().lines() {
                text.line(format_args!("  {sign} {}", spelt(line)).styled(style));
            }
        }
    }
}
