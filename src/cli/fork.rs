//! `jobledger fork`

use super::drive::{Driving, engine, lineup};
use super::{Context, Exit};
use crate::{Result, contract::Id};

/// Start a new run from another's results, running one step and all downstream of it again
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger fork calc-1 --from implement --lineup opus
  jobledger fork week-12 --from report --id week-12b")]
pub(super) struct Fork {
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
    #[command(flatten)]
    driving: Driving,
}

impl Fork {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let engine = engine(context, context.ledger()?)?;
        let lineup = lineup(&engine, self.lineup.as_deref())?;
        let fork = crate::engine::Fork { id: self.id, from: self.from, lineup };
        context.block_on(async {
            let driver = engine.fork(&self.run, fork).await?;
            self.driving.drive(context, &engine, driver).await
        })
    }
}
