//! `jobledger queue`

use super::Context;
use super::write::{ReasonArgs, report};
use crate::{Result, api::QueueJob, contract::Id};

/// Queue a job, if it is approved and its needs have succeeded
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger queue episode-12 --reason \"next in line\"")]
pub(super) struct QueueArgs {
    /// The job's id
    job: Id,
    #[command(flatten)]
    why: ReasonArgs,
}

impl QueueArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let ReasonArgs { reason, key } = self.why;
        let request = QueueJob { job_id: self.job, reason, key };
        report(context, "queued", &context.client()?.send(request)?);
        Ok(())
    }
}
