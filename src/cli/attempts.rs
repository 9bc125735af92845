//! `jobledger attempts`

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Context;
use super::drive::elapsed;
use super::text::{Cell, DIM, Styled, state};
use crate::api::{Client, GetContract, GetRun, GetStatus, JobStatus, ListEvents};
use crate::contract::{Id, Outcome, Phase, SnapshotKind};
use crate::engine::write_attempt;
use crate::ledger::{At, Filter};
use crate::{Code, Error, Result, value::Time};

/// List every job that a run's steps have had, and copy out what each produced
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger attempts calc-1
  jobledger attempts calc-1 implement --out tries
  diff -r tries/implement.1/files tries/implement.2/files")]
pub(super) struct Attempts {
    /// The run's id
    run: Id,
    /// Only this step's jobs
    step: Option<String>,
    /// Write each job's contract.json, outcome.json, files/ and logs/ to DIR/STEP.N/
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Serialize)]
struct Attempt {
    job_id: Id,
    step: String,
    /// The position of the job's first event.
    position: u64,
    /// Why the job was created.
    reason: String,
    phase: Phase,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    outcome: Option<std::sync::Arc<Outcome>>,
}

impl Attempts {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let mut steps = client.send(GetRun { run_id: self.run.clone(), wait: None })?.steps;
        if let Some(name) = self.step.as_ref().filter(|name| !steps.contains_key(*name)) {
            return Err(Error::new(Code::UnknownStep, format!("{} has no step `{name}`", self.run))
                .suggest(name, steps.keys()));
        }
        steps.retain(|name, _| self.step.as_ref().is_none_or(|wanted| wanted == name));
        let mut attempts = Vec::new();
        for (step, status) in steps {
            for (number, job_id) in (1..).zip(status.jobs) {
                let attempt = Attempt::read(&client, job_id, step.clone())?;
                if let Some(out) = &self.out {
                    attempt.write(&client, &out.join(format!("{step}.{number}")))?;
                }
                attempts.push(attempt);
            }
        }
        attempts.sort_by_key(|attempt| attempt.position);
        context.out.print(&attempts, |text| {
            text.table(&["JOB", "PHASE", "TIME", "WHY", "FAILURE"], attempts.iter().map(Attempt::row));
            let next = match &self.out {
                Some(out) => format!("each job's contract, outcome, files and logs are in {}", out.display()),
                None => {
                    "`jobledger status JOB` shows what one produced, and --out DIR copies them all".into()
                }
            };
            text.line("").line(next.styled(DIM));
        });
        Ok(())
    }
}

impl Attempt {
    fn read(client: &Client, job_id: Id, step: String) -> Result<Self> {
        let JobStatus { status, outcome } = client.send(GetStatus::new(&job_id, At::Latest))?;
        let created = client.send(ListEvents(Filter { limit: Some(1), ..Filter::of(&job_id) }))?.events.pop();
        let (position, reason) =
            created.map(|event| (event.position, event.reason.clone())).unwrap_or_default();
        let [started_at, finished_at] =
            [SnapshotKind::Start, SnapshotKind::Finish].map(|kind| Some(status.snapshot(kind)?.at));
        Ok(Self { job_id, step, position, reason, phase: status.phase, started_at, finished_at, outcome })
    }

    fn write(&self, client: &Client, folder: &Path) -> Result<()> {
        let contract = client.send(GetContract::new(&self.job_id, At::Latest))?;
        let kept =
            self.outcome.iter().flat_map(|outcome| outcome.files.values().chain(outcome.logs.values()));
        let files = client.fetch(&kept.cloned().collect::<Vec<_>>())?;
        write_attempt(&files.ledger, &contract, self.outcome.as_deref(), folder)
    }

    fn row(&self) -> Vec<Cell> {
        let took = self.started_at.zip(self.finished_at).map(|(start, end)| elapsed(end.since(start)));
        let failure =
            self.outcome.as_ref().and_then(|outcome| outcome.failure.as_ref()?.message.lines().next());
        let (job_id, reason) = (&self.job_id, &self.reason);
        vec![
            job_id.plain(),
            state(self.phase),
            took.unwrap_or_default().plain(),
            reason.plain(),
            failure.unwrap_or_default().plain(),
        ]
    }
}
