//! `jobledger status`

use super::text::{BAD, BOLD, Cell, DIM, Styled, Text, state, time};
use super::{Context, answer, attempts, drive::summary, review};
use crate::api::{Client, GetContract, GetRun, GetStatus, JobStatus};
use crate::contract::{Id, Outcome, Phase, RunState, Snapshot};
use crate::workflow::{RoundEntry, run::RunStatus};
use crate::{Code, Error, Result, ledger::At};

/// Show where a job or a run stands, and what it produced
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger status episode-12
  jobledger status episode-12 --json | jq -r .approval.state")]
pub(super) struct StatusArgs {
    /// The id of a job or a run
    #[arg(value_name = "JOB|RUN")]
    id: Id,
}

impl StatusArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match find(&client, &self.id)? {
            JobOrRun::Job(job) => context.out.print(&job, |text| {
                render_job(text, &job);
                if is_stubbed(&client, &job) {
                    text.line("")
                        .line("it is stubbed: it gets a fixed result in place of its work".styled(BOLD));
                }
                if let Some(question) = &job.question {
                    answer::render(text.line(""), &self.id, question);
                    answer::render_wanted(text, question);
                    answer::render_next(text, context, &self.id, question);
                }
                if let Some(entry) = judged(&client, &job) {
                    attempts::render_failure(text, &entry, job.outcome.as_deref());
                }
            }),
            JobOrRun::Run(run) => context.out.print(&run, |text| {
                summary::render(text, &run, true);
                super::drive::worktree::render(text, &run);
                summary::render_next(text, context, &run, "");
                if run.reworks > 0 && !matches!(run.state, RunState::Degraded | RunState::Failed) {
                    attempts::point_to(text, &run.run_id);
                }
            }),
        }
        Ok(())
    }
}

/// What an id names.
pub(super) enum JobOrRun {
    Job(Box<JobStatus>),
    Run(Box<RunStatus>),
}

pub(super) fn find(client: &Client, id: &Id) -> Result<JobOrRun> {
    match client.send(GetStatus::new(id, At::Latest)) {
        Err(no_job) if no_job.code() == Code::UnknownJob => {
            match client.send(GetRun { run_id: id.clone(), wait: None }) {
                Err(no_run) if no_run.code() == Code::UnknownRun => {
                    Err(Error::new(no_job.code(), format!("there is no job or run `{id}`"))
                        .with_hint("`jobledger jobs` and `jobledger runs` list them"))
                }
                run => run.map(|run| JobOrRun::Run(Box::new(run))),
            }
        }
        job => job.map(|job| JobOrRun::Job(Box::new(job))),
    }
}

/// Whether its contract says so. One that has been erased says nothing.
fn is_stubbed(client: &Client, JobStatus { status, .. }: &JobStatus) -> bool {
    let contract = || client.send(GetContract::new(&status.job_id, At::Latest));
    status.run_id.is_some() && contract().is_ok_and(|contract| !contract["settings"]["stub"].is_null())
}

/// What its run made of a job that succeeded, which may be that its gate failed. A job's status does
/// not depend on its run's record, so there is none if that cannot be read.
fn judged(client: &Client, JobStatus { status, .. }: &JobStatus) -> Option<RoundEntry> {
    if status.phase != Phase::Succeeded {
        return None;
    }
    let run_id = status.run_id.as_ref()?;
    let entries = attempts::entries(client, run_id).ok()?;
    entries.into_iter().find(|entry| entry.job_id.as_ref() == Some(&status.job_id))
}

fn render_job(text: &mut Text, JobStatus { status, outcome, unmet_needs, .. }: &JobStatus) {
    let row = |name: &str, value: Cell| vec![name.styled(DIM), value];
    let mut rows = vec![row("job", (&status.job_id).styled(BOLD))];
    rows.extend(status.run_id.iter().map(|run_id| row("run", run_id.plain())));
    rows.extend(status.caller.iter().map(|caller| row("caller", caller.plain())));
    rows.extend(status.session.iter().map(|session| row("session", session.plain())));
    rows.push(row("revision", status.contract_revision.plain()));
    rows.push(row("phase", state(status.phase)));
    rows.push(row("approval", state(status.approval.state)));
    if let Some((actor, reason)) = status.approval.actor.as_ref().zip(status.approval.reason.as_ref()) {
        rows.push(row("", format_args!("{actor}: {reason}").plain()));
    }
    rows.extend(review::terms_rows(status));
    for (need, phase) in unmet_needs {
        rows.push(row(
            "needs",
            format_args!("{need} ({})", phase.map_or("no such job", Phase::name)).plain(),
        ));
    }
    rows.extend([row("created", time(status.created_at)), row("updated", time(status.updated_at))]);
    rows.extend(status.erased.then(|| row("content", "erased".styled(BAD))));
    text.table(&[], rows);
    if !status.snapshots.is_empty() {
        let headings = ["SNAPSHOT", "REVISION", "SHA256", "TIME", "ACTOR", "REASON"];
        text.line("").table(&headings, status.snapshots.iter().map(snapshot_row));
    }
    if let Some(outcome) = outcome {
        render_outcome(text, outcome);
    }
}

fn snapshot_row(Snapshot { kind, revision, sha256, actor, reason, at, .. }: &Snapshot) -> Vec<Cell> {
    let digest = sha256.map_or("erased".to_owned(), |sha256| format!("{sha256:.12}"));
    vec![kind.plain(), revision.plain(), digest.styled(DIM), time(*at), actor.plain(), reason.plain()]
}

fn render_outcome(text: &mut Text, Outcome { output, files, logs, calls, failure }: &Outcome) {
    if let Some(failure) = failure {
        text.line("").line("FAILURE".styled(BAD)).lines(&failure.message).lines(&failure.log);
    }
    if let Some(output) = output {
        text.line("").line("OUTPUT".styled(DIM)).lines(&format!("{output:#}"));
    }
    if !calls.is_empty() {
        let rows = calls.iter().map(|call| vec![(&call.name).plain(), (&call.arguments).plain()]);
        text.line("").table(&["CALLS", "ARGUMENTS"], rows);
    }
    for (heading, stored) in
        [("FILE", files), ("LOG", logs)].into_iter().filter(|(_, stored)| !stored.is_empty())
    {
        let rows = stored.iter().map(|(name, file)| {
            let size = file.size.map(|size| size.to_string()).unwrap_or_default();
            vec![name.plain(), (&file.path).plain(), size.plain(), file.sha256.styled(DIM)]
        });
        text.line("").table(&[heading, "PATH", "BYTES", "SHA256"], rows);
    }
}
