//! `jobledger queue`

use super::Context;
use super::write::{Why, report};
use crate::{Result, api::QueueJob, contract::Id};

/// Queue a job, if it is approved and its needs have succeeded
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger queue episode-12 --reason \"next in line\"")]
pub(super) struct Queue {
    /// The job's id
    job: Id,
    #[command(flatten)]
    why: Why,
}

impl Queue {
    pub fn run(self, context: &Context) -> Result<()> {
        let Why { reason, key } = self.why;
        let request = QueueJob { job_id: self.job, reason, key };
        report(context, "queued", &context.client()?.send(request)?);
        Ok(())
    }
}
