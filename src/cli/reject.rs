//! `jobledger reject`

use super::Context;
use super::write::{ReasonArgs, report};
use crate::{Result, api::RejectJob, contract::Id};

/// Refuse a job its approval
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger reject episode-12 --revision 3 --reason \"too long for the slot\"")]
pub(super) struct RejectArgs {
    /// The job's id
    job: Id,
    /// The revision that you read. It is a conflict only if a covered field has changed since
    #[arg(long, value_name = "N")]
    revision: u64,
    #[command(flatten)]
    why: ReasonArgs,
}

impl RejectArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let ReasonArgs { reason, key } = self.why;
        let request = RejectJob { job_id: self.job, reason, key, revision: self.revision };
        report(context, "rejected", &context.client()?.send(request)?);
        Ok(())
    }
}
