//! `jobledger attempts`

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::Context;
use super::drive::elapsed;
use super::text::{BAD, Cell, DIM, Styled, Text, state};
use crate::api::{Client, GetContract, GetRun, GetStatus, JobStatus, ListEvents};
use crate::contract::{EventType, Id, Outcome, Phase, SnapshotKind};
use crate::engine::write_attempt;
use crate::ledger::{At, Filter};
use crate::value::{Time, quoted};
use crate::workflow::{Attempts, RoundEntry, evidence, run::Projection};
use crate::{Code, Error, Result};

/// The failed tests and findings that are named under one failure.
const EVIDENCE_LINES_MAX: usize = 5;

/// List a run's jobs round by round, say why each failure came about, and copy out what they produced
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger attempts calc-1
  jobledger attempts calc-1 implement --out tries
  diff -r tries/implement.1/files tries/implement.2/files")]
pub(super) struct AttemptsArgs {
    /// The run's id
    run: Id,
    /// Only this step's jobs
    step: Option<String>,
    /// Write each job's contract.json, outcome.json, files/ and logs/ to DIR/STEP.N/
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Serialize)]
struct AttemptReport {
    #[serde(flatten)]
    entry: RoundEntry,
    #[serde(flatten)]
    job: Option<JobFacts>,
}

#[derive(Serialize)]
struct JobFacts {
    /// Why the job was created.
    reason: String,
    phase: Phase,
    model: Option<String>,
    /// It got a fixed result in place of its work.
    stubbed: bool,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    outcome: Option<Arc<Outcome>>,
}

impl AttemptsArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let status = client.send(GetRun { run_id: self.run.clone(), wait: None })?;
        let steps = &status.steps;
        if let Some(name) = self.step.as_ref().filter(|name| !steps.contains_key(*name)) {
            return Err(Error::new(Code::UnknownStep, format!("{} has no step `{name}`", self.run))
                .suggest(name, steps.keys()));
        }
        let mut entries = entries(&client, &self.run)?;
        entries.retain(|entry| self.step.as_ref().is_none_or(|wanted| *wanted == *entry.step));
        let mut attempts = Vec::new();
        let mut counts = HashMap::<_, usize>::new();
        for mut entry in entries {
            let job = entry.job_id.as_ref().map(|job_id| {
                let number = counts.entry(entry.step.clone()).and_modify(|count| *count += 1).or_insert(1);
                let folder = self.out.as_ref().map(|out| out.join(format!("{}.{number}", entry.step)));
                JobFacts::read(&client, job_id, folder.as_deref())
            });
            let job = job.transpose()?;
            let own = || Some(job.as_ref()?.outcome.as_ref()?.failure.as_ref()?.message.clone());
            entry.failure = entry.failure.or_else(own);
            attempts.push(AttemptReport { entry, job });
        }
        context.out.print(&attempts, |text| self.render(text, &attempts, status.measured_to()));
        Ok(())
    }

    fn render(&self, text: &mut Text, attempts: &[AttemptReport], now: Time) {
        text.table(
            &["ROUND", "JOB", "RESULT", "TIME", "MODEL", "WHY IT RAN"],
            attempts.iter().map(|attempt| attempt.row(now)),
        );
        for AttemptReport { entry, job } in attempts {
            render_failure(text, entry, job.as_ref().and_then(|job| job.outcome.as_deref()));
        }
        let next = match &self.out {
            Some(out) => format!("each job's contract, outcome, files and logs are in {}", out.display()),
            None => "`jobledger status JOB` shows what one produced, and --out DIR copies them all".into(),
        };
        text.line("").line(next.styled(DIM));
    }
}

/// A run's jobs and failures, in the order in which it decided them.
pub(super) fn entries(client: &Client, run_id: &Id) -> Result<Vec<RoundEntry>> {
    let mut attempts = Attempts::default();
    client.visit(Filter { kind: Some(EventType::RunDecided), ..Filter::of(run_id) }, |event| {
        for decision in &Projection::read_record(event)?.decisions {
            attempts.apply(decision, event.at);
        }
        Ok(())
    })?;
    Ok(attempts.into_entries())
}

/// Why the step failed, if it did, with the tests and findings behind that.
pub(super) fn render_failure(text: &mut Text, entry: &RoundEntry, outcome: Option<&Outcome>) {
    let Some(failure) = &entry.failure else { return };
    text.line("")
        .line(format_args!("{} failed in round {}", name(entry), entry.round).styled(BAD))
        .lines(failure);
    let mut lines = outcome.and_then(|outcome| outcome.output.as_ref()).into_iter().flat_map(evidence);
    lines.by_ref().take(EVIDENCE_LINES_MAX).for_each(|line| _ = text.add("  ").line(line));
    if let more @ 1.. = lines.count() {
        text.line(format_args!("  and {more} more").styled(DIM));
    }
}

pub(super) fn point_to(text: &mut Text, run_id: &Id) {
    let run = quoted(run_id.as_str());
    text.line("")
        .line(format_args!("`jobledger attempts {run}` shows what failed in each round").styled(DIM));
}

fn name(entry: &RoundEntry) -> &str {
    entry.job_id.as_ref().map_or(&entry.step, Id::as_str)
}

impl JobFacts {
    /// Also copies what the job produced, if there is a `folder` for it.
    fn read(client: &Client, job_id: &Id, folder: Option<&Path>) -> Result<Self> {
        let JobStatus { status, outcome, .. } = client.send(GetStatus::new(job_id, At::Latest))?;
        let created = client.send(ListEvents(Filter { limit: Some(1), ..Filter::of(job_id) }))?.events.pop();
        let contract =
            (!status.erased).then(|| client.send(GetContract::new(job_id, At::Latest))).transpose()?;
        if let Some((folder, contract)) = folder.zip(contract.as_ref()) {
            write_attempt(client, contract, outcome.as_deref(), folder)?;
        }
        let stubbed = contract.as_ref().is_some_and(|contract| !contract["settings"]["stub"].is_null());
        let model = contract.and_then(|contract| {
            let audit = &contract["audit"];
            Some(audit["model"].as_str().or(audit["agent"].as_str())?.to_owned())
        });
        let [started_at, finished_at] =
            [SnapshotKind::Start, SnapshotKind::Finish].map(|kind| Some(status.snapshot(kind)?.at));
        let reason = created.map(|event| event.reason.clone()).unwrap_or_default();
        Ok(Self { reason, phase: status.phase, model, stubbed, started_at, finished_at, outcome })
    }
}

impl AttemptReport {
    /// A job at work is measured to `now`.
    fn row(&self, now: Time) -> Vec<Cell> {
        let Self { entry, job } = self;
        let phase = match job {
            Some(job) if entry.failure.is_none() => job.phase,
            _ => Phase::Failed,
        };
        let mut row = vec![entry.round.plain(), name(entry).plain(), state(phase)];
        if let Some(job) = job {
            let end = if job.phase == Phase::Started { Some(now) } else { job.finished_at };
            let took = job.started_at.zip(end).map(|(start, end)| elapsed(end.since(start)));
            let took = took.filter(|_| !entry.reused);
            let why = if entry.reused { format!("reused for {}", entry.step) } else { job.reason.clone() };
            let model = if job.stubbed { Some("(stubbed)".to_owned()) } else { job.model.clone() };
            row.extend([took, model, Some(why)].map(|fact| fact.unwrap_or_default().plain()));
        }
        row
    }
}
