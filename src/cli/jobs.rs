//! `jobledger jobs`

use super::text::{Cell, Styled, state, time};
use super::{Context, inputs};
use crate::contract::{ApprovalState, Id, Phase};
use crate::{Result, api::ListJobs, ledger::JobSummary};

/// List jobs, oldest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger jobs
  jobledger jobs --phase draft --approval pending
  jobledger jobs --phase failed --last 10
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
    /// Only the last N matches
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
}

impl JobsArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let (client, Self { phase, approval, session, last }) = (context.client()?, self);
        let mut jobs = Vec::new();
        let mut before = None;
        let count = last.unwrap_or(usize::MAX);
        while jobs.len() < count {
            let limit = Some(count - jobs.len());
            let mut page = client.send(ListJobs {
                phase,
                approval,
                session: session.clone(),
                after: None,
                before,
                limit,
                newest_first: true,
            })?;
            jobs.append(&mut page.jobs);
            before = page.next;
            if before.is_none() {
                break;
            }
        }
        jobs.reverse();
        context.out.list(&jobs, "jobs", &["JOB", "REV", "PHASE", "APPROVAL", "UPDATED", "CAPABILITY"], row);
        Ok(())
    }
}

fn row(job: &JobSummary) -> Vec<Cell> {
    let JobSummary { job_id, contract_revision, phase, approval, capability, updated_at, .. } = job;
    let name = capability.as_deref().and_then(|pin| pin.split("@sha256:").next()).unwrap_or_default();
    vec![
        job_id.plain(),
        contract_revision.plain(),
        state(phase),
        state(approval),
        time(*updated_at),
        name.plain(),
    ]
}
