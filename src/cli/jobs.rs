//! `jobledger jobs`

use super::filters::{FilterArgs, ListArgs, cost};
use super::output::CsvArgs;
use super::text::{Cell, Styled, state, time};
use super::{Context, inputs};
use crate::contract::{ApprovalState, Id, Phase, Pin};
use crate::ledger::{JobSummary, ListedJob};
use crate::{Result, api::ListJobs};

const CSV_COLUMNS: &str = "job_id run_id session contract_revision phase approval updated_at capability model \
    tokens cost cost_partial estimated pruned";

/// List jobs, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger jobs
  jobledger jobs --phase draft --approval pending
  jobledger jobs --phase failed --last 10
  jobledger jobs --capability summarise --since 7d --csv
  jobledger jobs --session chat-7")]
pub(super) struct JobsArgs {
    /// Only jobs in this phase
    #[arg(long, value_parser = inputs::word(Phase::ALL, Phase::name))]
    phase: Option<Phase>,
    /// Only jobs whose approval is in this state
    #[arg(long, value_name = "STATE", value_parser = inputs::word(ApprovalState::ALL, ApprovalState::name))]
    approval: Option<ApprovalState>,
    /// Only the calls of this session
    #[arg(long)]
    session: Option<Id>,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    list: ListArgs,
    #[command(flatten)]
    csv: CsvArgs,
}

impl JobsArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { phase, approval, session, filter, list, csv } = self;
        let FilterArgs { workflow, capability, model, actor, since, until } = filter;
        let wanted = ListJobs {
            phase,
            approval,
            session,
            workflow,
            capability,
            model,
            actor,
            since: since.map(|since| since.moment),
            until: until.map(|until| until.moment),
            id: list.id.clone(),
            pruned: list.pruned,
            newest_first: true,
            ..ListJobs::default()
        };
        let client = context.client_as(|| context.login())?;
        let jobs = list.collect(|before, limit| {
            let page = client.send(ListJobs { before, limit: Some(limit), ..wanted.clone() })?;
            Ok((page.jobs, page.next))
        })?;
        if csv.is_wanted {
            context.out.csv(&CSV_COLUMNS.split(' ').collect::<Vec<_>>(), &jobs);
        } else {
            let headings = ["JOB", "REV", "PHASE", "APPROVAL", "UPDATED", "CAPABILITY", "COST"];
            context.out.list(&jobs, "jobs", &headings, row);
        }
        Ok(())
    }
}

fn row(job: &ListedJob) -> Vec<Cell> {
    let JobSummary { job_id, contract_revision, phase, approval, capability, updated_at, .. } = &job.summary;
    let name = capability.as_deref().map(Pin::name_in).unwrap_or_default();
    vec![
        job_id.plain(),
        contract_revision.plain(),
        state(phase),
        state(approval),
        time(*updated_at),
        name.plain(),
        cost(&job.spent),
    ]
}
