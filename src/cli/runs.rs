//! `jobledger runs`

use super::text::{Cell, Styled, state, time};
use super::{Context, inputs};
use crate::{Result, contract::RunState};
use crate::{api::ListRuns, ledger::RunSummary};

/// List runs, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger runs
  jobledger runs --state waiting")]
pub(super) struct RunsArgs {
    /// Only runs in this state
    #[arg(long, value_parser = inputs::word(RunState::ALL, RunState::name))]
    state: Option<RunState>,
}

impl RunsArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let mut runs = Vec::new();
        let mut after = Some(0);
        while after.is_some() {
            let page = client.send(ListRuns {
                state: self.state,
                after,
                limit: Some(usize::MAX),
                ..ListRuns::default()
            })?;
            runs.extend(page.runs);
            after = page.next;
        }
        context.out.list(&runs, "runs", &["RUN", "WORKFLOW", "STATE", "STARTED", "UPDATED", "ACTOR"], row);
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
