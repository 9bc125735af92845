//! `jobledger approve`

use super::Context;
use super::write::{ReasonArgs, report};
use crate::{Result, api::ApproveJob, contract::Id};

/// Approve a job's covered fields
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger review episode-12
  jobledger approve episode-12 --revision 3 --reason \"script and budget are fine\"")]
pub(super) struct ApproveArgs {
    /// The job's id
    job: Id,
    /// The revision that you read. It is a conflict only if a covered field has changed since
    #[arg(long, value_name = "N")]
    revision: u64,
    /// Approve although the same fields were rejected, or their approval revoked
    #[arg(long)]
    overrule: bool,
    #[command(flatten)]
    why: ReasonArgs,
}

impl ApproveArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let ReasonArgs { reason, key } = self.why;
        let request =
            ApproveJob { job_id: self.job, reason, key, revision: self.revision, overrule: self.overrule };
        report(context, "approved", &context.client()?.send(request)?);
        Ok(())
    }
}
