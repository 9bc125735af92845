//! `jobledger heartbeat`

use super::text::{BOLD, Styled, time};
use super::{Context, inputs};
use crate::{Result, api, contract::Id};

/// Renew the lease on a job that you have claimed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger heartbeat episode.render.1
  jobledger heartbeat episode.render.1 --audit tokens=5120")]
pub(super) struct HeartbeatArgs {
    /// The job's id
    job: Id,
    /// Record something that you measured in the contract's `audit`
    #[arg(long, value_name = "NAME=VALUE")]
    audit: Vec<String>,
}

impl HeartbeatArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let field = |text: &String| {
            let (name, value) = inputs::pair(text)?;
            // A run adds these up, so `cost=0.50` is a number.
            let types: &[&str] = if ["cost", "tokens"].contains(&name) { &["number"] } else { &[] };
            Ok((name.to_owned(), inputs::typed(value, types)?))
        };
        let audit = self.audit.iter().map(field).collect::<Result<_>>()?;
        let lease = context.client()?.send(api::Heartbeat { job_id: self.job.clone(), audit, key: None })?;
        context.out.print(&lease, |text| {
            text.add(self.job.styled(BOLD))
                .add(" is yours until ")
                .line(time(lease.until.min(lease.deadline)));
        });
        Ok(())
    }
}
