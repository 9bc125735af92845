//! `jobledger cancel`

use super::write::{Why, report};
use super::{Context, drive::summary};
use crate::{Result, api::CancelJob, contract::Id, engine::cancel_run};

/// Cancel a job that has not finished, or a run with all of its open jobs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger cancel episode-12 --reason \"superseded by episode-13\"")]
pub(super) struct Cancel {
    /// The id of a job or a run
    #[arg(value_name = "JOB|RUN")]
    id: Id,
    #[command(flatten)]
    why: Why,
}

impl Cancel {
    pub fn run(self, context: &Context) -> Result<()> {
        let Why { reason, key } = self.why;
        if context.url().is_none() && context.ledger()?.run(&self.id)?.is_some() {
            let run = cancel_run(context.ledger()?, &context.actor()?, &self.id, &reason)?;
            context.out.print(&run, |text| summary::render(text, &run, true));
            return Ok(());
        }
        let request = CancelJob { job_id: self.id, reason, key };
        report(context, "cancelled", &context.client()?.send(request)?);
        Ok(())
    }
}
