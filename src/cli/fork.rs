//! `jobledger fork`

use super::drive::{Driving, engine};
use super::{Context, Exit};
use crate::{Result, api::ForkRun, contract::Id, engine::Resume};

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
    /// An idempotency key: the same command again goes on with the same fork
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    driving: Driving,
}

impl Fork {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if context.url().is_some() {
            let Self { run: run_id, from, id: new_id, lineup, key, driving } = self;
            return driving
                .attend(context, |client| client.send(ForkRun { run_id, from, new_id, lineup, key }));
        }
        let engine = engine(context, context.ledger()?)?;
        let lineup = engine.lineup(self.lineup.as_deref())?;
        let fork = crate::engine::Fork { id: self.id, from: self.from, lineup };
        let (fork, made) = engine.keyed_fork(&self.run, fork, self.key.as_deref())?;
        context.block_on(async {
            let driver = match made {
                Some(run_id) => engine.resume(&run_id, Resume::default()).await?,
                None => engine.fork(&self.run, fork).await?,
            };
            self.driving.drive(context, driver).await
        })
    }
}
