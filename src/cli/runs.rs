//! `jobledger runs`

use super::filters::{FilterArgs, ListArgs, cost};
use super::output::CsvArgs;
use super::text::{Cell, Styled, state, time};
use super::{Context, inputs};
use crate::ledger::{ListedRun, RunSummary};
use crate::{Result, api::ListRuns, contract::RunState};

const CSV_COLUMNS: &str =
    "run_id workflow state created_at updated_at actor tokens cost cost_partial estimated pruned";

/// List runs, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger runs
  jobledger runs --state waiting
  jobledger runs --workflow daily --since 30d --csv")]
pub(super) struct RunsArgs {
    /// Only runs in this state
    #[arg(long, value_parser = inputs::word(RunState::ALL, RunState::name))]
    state: Option<RunState>,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    list: ListArgs,
    #[command(flatten)]
    csv: CsvArgs,
}

impl RunsArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { state, filter, list, csv } = self;
        let FilterArgs { workflow, capability, model, actor, since, until } = filter;
        let wanted = ListRuns {
            state,
            workflow,
            capability,
            model,
            actor,
            since: since.map(|since| since.moment),
            until: until.map(|until| until.moment),
            id: list.id.clone(),
            pruned: list.pruned,
            newest_first: true,
            ..ListRuns::default()
        };
        let client = context.client_as(|| context.login())?;
        let runs = list.collect(|before, limit| {
            let page = client.send(ListRuns { before, limit: Some(limit), ..wanted.clone() })?;
            Ok((page.runs, page.next))
        })?;
        if csv.is_wanted {
            context.out.csv(&CSV_COLUMNS.split(' ').collect::<Vec<_>>(), &runs);
        } else {
            let headings = ["RUN", "WORKFLOW", "STATE", "STARTED", "UPDATED", "ACTOR", "COST"];
            context.out.list(&runs, "runs", &headings, row);
        }
        Ok(())
    }
}

fn row(run: &ListedRun) -> Vec<Cell> {
    let RunSummary { run_id, workflow, actor, created_at, updated_at, .. } = &run.summary;
    vec![
        run_id.plain(),
        workflow.plain(),
        state(run.state),
        time(*created_at),
        time(*updated_at),
        actor.plain(),
        cost(&run.spent),
    ]
}
