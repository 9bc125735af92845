//! What the commands that write have in common.

use super::Context;
use super::text::{BOLD, Styled, spelt, state};
use crate::api::JobWritten;

#[derive(clap::Args)]
pub(super) struct ReasonArgs {
    /// Why, for whoever audits this later
    #[arg(long, short = 'm', value_name = "TEXT")]
    pub reason: String,
    /// An idempotency key: the same command again returns its first result
    #[arg(long)]
    pub key: Option<String>,
}

/// Prints where a job stands after the write that `verb` names.
pub(super) fn report(context: &Context, verb: &str, written: &JobWritten) {
    let status = &written.status;
    context.out.print(written, |text| {
        text.add(if written.recorded { verb } else { "nothing changed in" }).add(" ");
        text.add((&status.job_id).styled(BOLD))
            .add(format_args!(": revision {}, ", status.contract_revision));
        text.add(state(status.phase)).add(", approval ").line(state(status.approval.state));
        if status.awaits_approval()
            && let Some(tally) = status.approval.tally(spelt)
        {
            text.line(tally);
        }
    });
}
