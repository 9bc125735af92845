//! `jobledger cancel`

use super::status::{JobOrRun, find};
use super::write::{ReasonArgs, report};
use super::{Context, drive::Driving, drive::summary};
use crate::api::{CancelJob, CancelRun, ResumeRun};
use crate::{Code, Result, contract::Id};

/// Cancel a job that has not finished, or a run with all of its open jobs. The run's `finally` steps still run
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger cancel episode-12 --reason \"superseded by episode-13\"")]
pub(super) struct CancelArgs {
    /// The id of a job or a run
    #[arg(value_name = "JOB|RUN")]
    id: Id,
    #[command(flatten)]
    why: ReasonArgs,
}

impl CancelArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let ReasonArgs { reason, key } = self.why;
        let client = context.client()?;
        if let JobOrRun::Run(_) = find(&client, &self.id)? {
            let run = client.send(CancelRun { run_id: self.id, reason, key })?;
            if run.abandoned && context.url().is_none() {
                // Nobody else is there to run its `finally` steps.
                let resume = ResumeRun {
                    run_id: run.run_id.clone(),
                    rework: Vec::new(),
                    reason: String::new(),
                    budget: None,
                    key: None,
                };
                match Driving::default().set_going(context, None, |client| client.send(resume)) {
                    Err(error) if error.code() == Code::RunHeld => {}
                    driven => return driven.map(drop),
                }
            }
            context.out.print(&run, |text| {
                summary::render(text, &run, true);
                if !run.state.is_closed() {
                    let note = "the run ends once its `finally` steps have run; a second cancel ends it without them";
                    text.line("").line(note);
                    summary::render_next(text, context, &run, "");
                }
            });
            return Ok(());
        }
        let request = CancelJob { job_id: self.id, reason, key };
        report(context, "cancelled", &client.send(request)?);
        Ok(())
    }
}
