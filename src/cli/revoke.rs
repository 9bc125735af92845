//! `jobledger revoke`

use super::Context;
use super::write::{ReasonArgs, report};
use crate::{Result, api::RevokeApproval, contract::Id};

/// Withdraw the approval of a job that has not started
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger revoke episode-12 --reason \"the guest withdrew\"")]
pub(super) struct RevokeArgs {
    /// The job's id
    job: Id,
    /// Revoke only the approval at this position of the log, and not one that has replaced it
    #[arg(long, value_name = "POSITION")]
    approval: Option<u64>,
    #[command(flatten)]
    why: ReasonArgs,
}

impl RevokeArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let ReasonArgs { reason, key } = self.why;
        let request = RevokeApproval { job_id: self.job, reason, key, approval: self.approval };
        report(context, "revoked the approval of", &context.client()?.send(request)?);
        Ok(())
    }
}
