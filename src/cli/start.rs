//! `jobledger start`

use super::Context;
use super::write::{ReasonArgs, report};
use crate::{Result, api::StartJob, contract::Id};

/// Start a queued job, which seals its covered fields
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger start episode-12 --revision 4 --reason \"preflight passed\"

Of racing starts, one wins. Racers must not share a --key: a repeat succeeds, and only says that it is one.")]
pub(super) struct StartArgs {
    /// The job's id
    job: Id,
    /// The revision that you read. It is a conflict only if a covered field has changed since
    #[arg(long, value_name = "N")]
    revision: u64,
    #[command(flatten)]
    why: ReasonArgs,
}

impl StartArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let ReasonArgs { reason, key } = self.why;
        let request = StartJob { job_id: self.job, reason, key, revision: self.revision };
        let written = context.client()?.send(request)?;
        report(
            context,
            if written.repeated { "an earlier request with this key started" } else { "started" },
            &written,
        );
        Ok(())
    }
}
