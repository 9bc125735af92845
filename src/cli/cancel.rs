//! `jobledger cancel`

use super::Context;
use super::write::{Why, report};
use crate::{Result, api::CancelJob, contract::Id};

/// Cancel a job that has not finished
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger cancel episode-12 --reason \"superseded by episode-13\"")]
pub(super) struct Cancel {
    /// The job's id
    job: Id,
    #[command(flatten)]
    why: Why,
}

impl Cancel {
    pub fn run(self, context: &Context) -> Result<()> {
        let Why { reason, key } = self.why;
        let request = CancelJob { job_id: self.job, reason, key };
        report(context, "cancelled", &context.client()?.send(request)?);
        Ok(())
    }
}
