//! `jobledger fork`

use super::{Context, Exit, drive::Driving};
use crate::api::ForkRun;
use crate::{Result, contract::Id};

/// Start a new run from another's results, running one step and all downstream of it again
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger fork calc-1 --from implement --lineup opus
  jobledger fork week-12 --from report --id week-12b")]
pub(super) struct ForkArgs {
    /// The run whose results are shared
    run: Id,
    /// The first step to run again
    #[arg(long, value_name = "STEP")]
    from: String,
    /// The new run's id
    #[arg(long, value_name = "RUN")]
    id: Option<Id>,
    /// A lineup or a model in jobledger.yaml, in place of the other run's
    #[arg(long, value_name = "NAME")]
    lineup: Option<String>,
    /// An idempotency key: the same command again goes on with the same fork
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    driving: Driving,
}

impl ForkArgs {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let Self { run: run_id, from, id: new_id, lineup, key, driving } = self;
        let request = ForkRun { run_id, from, new_id, lineup, key };
        driving.set_going(context, None, |client| client.send(request))
    }
}
