//! `jobledger resume`

use super::drive::{Driving, Spending};
use super::{Context, Exit};
use crate::{Result, api::ResumeRun, contract::Id};

/// Go on with a run after a crash, a wait, an interruption or a halt
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger resume week-12
  jobledger resume calc-1 --rework design --reason \"2++3 is a syntax error\"
  jobledger resume calc-1 --max-usd 20")]
pub(super) struct ResumeArgs {
    /// The run's id
    run: Id,
    /// Send the work back to this step, whatever the limit on reworks. It lifts a halt
    #[arg(long, value_name = "STEP", requires = "reason")]
    rework: Vec<String>,
    /// The feedback that the reworked step gets
    #[arg(long, short = 'm', value_name = "TEXT", requires = "rework")]
    reason: Option<String>,
    /// An idempotency key: the same command again orders no second rework
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    spending: Spending,
    #[command(flatten)]
    driving: Driving,
}

impl ResumeArgs {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let rework = self.rework;
        let reason = self.reason.unwrap_or_default();
        let budget = self.spending.budget();
        let request = ResumeRun { run_id: self.run, rework, reason, budget, key: self.key };
        self.driving.set_going(context, None, |client| client.send(request))
    }
}
