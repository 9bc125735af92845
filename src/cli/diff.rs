//! `jobledger diff`

use super::Context;
use super::text::{BOLD, GOOD, PATH, Styled, Text};
use crate::{Result, api::GetDiff, contract::Id, ledger::FieldChange};

/// Show what differs in a job's contract between two points
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger diff episode-12             # the last change
  jobledger diff episode-12 approval    # everything since it was approved
  jobledger diff episode-12 1 start")]
pub(super) struct Diff {
    /// The job's id
    job: Id,
    /// A revision, or approval, queue, start or finish; by default, the revision before the latest
    from: Option<String>,
    /// Likewise; by default, the latest revision
    to: Option<String>,
}

impl Diff {
    pub fn run(self, context: &Context) -> Result<()> {
        let diff = context.client()?.send(GetDiff { job_id: self.job, from: self.from, to: self.to })?;
        context.out.print(&diff, |text| {
            let verdict = if diff.changes.is_empty() { ": no difference" } else { "" };
            text.add((&diff.job_id).styled(BOLD));
            text.line(format_args!(", revision {} to {}{verdict}", diff.from_revision, diff.to_revision));
            render_changes(text, &diff.changes);
        });
        Ok(())
    }
}

pub(super) fn render_changes(text: &mut Text, changes: &[FieldChange]) {
    let removed = anstyle::AnsiColor::Red.on_default();
    for FieldChange { path, before, after } in changes {
        text.line(path.styled(PATH));
        for (sign, style, value) in [('-', removed, before), ('+', GOOD, after)] {
            for line in value.as_ref().map(|value| format!("{value:#}")).unwrap_or_default().lines() {
                text.line(format_args!("  {sign} {line}").styled(style));
            }
        }
    }
}
