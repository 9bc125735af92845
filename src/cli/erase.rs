//! `jobledger erase`

use super::text::{BOLD, OPEN, Styled};
use super::{Context, write::ReasonArgs};
use crate::{Result, api::EraseValues, contract::Id};

/// Remove a closed job's or run's values and files for good
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger erase episode-12 --reason \"the guest withdrew consent\"

Ids, actors, reasons, the names of changed fields and the spend remain. So do copies in other jobs, and in a backup
until it is brought up to date.")]
pub(super) struct EraseArgs {
    /// A job, or a run with all of its jobs
    #[arg(value_name = "JOB|RUN")]
    id: Id,
    /// Also remove every stored file that no event names, even someone's upload for later
    #[arg(long)]
    strays: bool,
    #[command(flatten)]
    why: ReasonArgs,
}

impl EraseArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let ReasonArgs { reason, key } = self.why;
        let erasure =
            context.client()?.send(EraseValues { id: self.id, reason, strays: self.strays, key })?;
        context.out.print(&erasure, |text| {
            let events = erasure.events;
            let artifacts = erasure.artifacts;
            let kept = erasure.artifacts_kept;
            text.add("erased ").add((&erasure.id).styled(BOLD));
            text.line(format_args!(": the values of {events} events, and {artifacts} artifacts"));
            if kept > 0 {
                text.line(
                    format_args!("{kept} artifacts stay, since something else holds them").styled(OPEN),
                );
            }
            if erasure.strays_kept > 0 {
                let strays = format!("{} artifacts that no event names stay", erasure.strays_kept);
                let next = if self.strays {
                    "erase again when no job is running"
                } else {
                    "they may be uploads for later, and erasing again with --strays removes them"
                };
                text.line(format_args!("{strays}; {next}").styled(OPEN));
            }
            if let Some(run_id) = &erasure.run_id {
                text.line(
                    format_args!("run {run_id} may hold copies; erase it to remove those").styled(OPEN),
                );
            }
        });
        Ok(())
    }
}
