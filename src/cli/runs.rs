//! `jobledger runs`

use super::text::{Cell, DIM, Styled, state, time};
use super::{Context, inputs};
use crate::ledger::{Listing, RunSummary};
use crate::{Result, contract::RunState};

/// List runs, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger runs
  jobledger runs --state waiting")]
pub(super) struct Runs {
    /// Only runs in this state
    #[arg(long, value_parser = inputs::word(RunState::ALL, RunState::name))]
    state: Option<RunState>,
}

impl Runs {
    pub fn run(self, context: &Context) -> Result<()> {
        let runs = context
            .ledger()?
            .runs(&Listing::default(), |state| self.state.is_none_or(|wanted| wanted == state))?;
        context.out.print(&runs, |text| match runs.is_empty() {
            true => context.out.note(|text| _ = text.line("no runs".styled(DIM))),
            false => {
                _ = text
                    .table(&["RUN", "WORKFLOW", "STATE", "STARTED", "UPDATED", "ACTOR"], runs.iter().map(row))
            }
        });
        Ok(())
    }
}

fn row(run: &RunSummary) -> Vec<Cell> {
    let RunSummary { run_id, workflow, actor, created_at, updated_at, .. } = run;
    vec![
        run_id.plain(),
        workflow.plain(),
        state(run.state),
        time(*created_at),
        time(*updated_at),
        actor.plain(),
    ]
}
