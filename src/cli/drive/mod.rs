//! What `run`, `resume` and `fork` share: driving a run in front of a person, or in a pipe.

mod board;
mod prompt;
mod served;
pub(super) mod summary;
pub(super) mod worktree;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::sync::CancellationToken;

use super::text::{DIM, PATH, Styled};
use super::{Context, Exit};
use crate::api::{Client, Course, ResumeRun};
use crate::contract::RunState;
use crate::engine::{Drive, Driver, Engine, Progress, Runner, write_outputs};
use crate::workflow::{Budget, run::RunStatus};
use crate::{Code, Error, Result, ledger::Ledger};
use board::Board;
use prompt::Prompter;

const REDRAW_PAUSE: Duration = Duration::from_millis(100);
const EVENTS_PER_DRAW_MAX: usize = 4096;

#[derive(clap::Args)]
pub(super) struct Driving {
    /// The folder that write scopes are relative to; by default, the one that the run was started in
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Where to copy the files among the workflow's outputs; by default, runs/RUN/
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Stay until the approvals and the outside workers' results have come
    #[arg(long)]
    wait: bool,
    /// Let commands write wherever you can. Each contract records it
    #[arg(long)]
    unconfined: bool,
    /// Print no progress
    #[arg(long, short)]
    quiet: bool,
}

#[derive(clap::Args)]
pub(super) struct Spending {
    /// The tokens that the run's model calls may use in all, in place of its budget
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// The same in US dollars, by the prices in jobledger.yaml
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    max_usd: Option<f64>,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Driven {
    #[serde(flatten)]
    status: RunStatus,
    /// The output files that were copied.
    files: Vec<String>,
    /// The branch that has the commits of the run's checkout.
    #[serde(skip_serializing_if = "Option::is_none")]
    branch: Option<String>,
}

/// The engine of a command that drives a run.
pub(super) fn engine(context: &Context, ledger: &Ledger) -> Result<Engine> {
    Ok(Engine::new(ledger.clone(), Runner::new(ledger.clone())?, context.actor()?))
}

/// Such as `40ms`, `1.2s` or `3m 5s`.
pub(super) fn elapsed(time: Duration) -> String {
    match time.as_millis() {
        millis @ ..1000 => format!("{millis}ms"),
        ..60_000 => format!("{:.1}s", time.as_secs_f64()),
        _ => humantime::format_duration(Duration::from_secs(time.as_secs())).to_string(),
    }
}

impl Driving {
    /// Sets a run going and shows it. A server is sent the request, and drives the run. On any other
    /// ledger this process takes the request's course, so that the run stops with it.
    pub fn set_going<R>(
        &self,
        context: &Context,
        request: R,
        send: impl FnOnce(&Client, R) -> Result<RunStatus>,
        course: impl FnOnce(R, &Engine) -> Result<Course>,
    ) -> Result<Exit> {
        if context.url().is_some() {
            return self.attend(context, |client| send(client, request));
        }
        let engine = engine(context, context.ledger()?)?;
        let course = course(request, &engine)?;
        context.block_on(async { self.drive(context, course.driver(&engine).await?).await })
    }

    pub fn resume(&self, context: &Context, request: ResumeRun) -> Result<Exit> {
        self.set_going(context, request, Client::send, |request, _| Ok(request.course()))
    }

    /// Drives the run as far as it goes, copies its outputs and prints where it stands.
    async fn drive(&self, context: &Context, mut driver: Driver) -> Result<Exit> {
        let before = driver.status();
        driver.locate(self.workspace.as_deref(), self.unconfined).await?;
        let mut signals = Signals::listen()?;
        let client = context.client()?;
        let mut prompter = Prompter::at_terminal(context, &client);
        let (progress, mut events) = unbounded_channel();
        let options = Drive {
            wait: self.wait || prompter.is_some(),
            stop: CancellationToken::new(),
            progress: Some(progress),
        };
        let (stop, mut board) = (options.stop.clone(), Board::new(&context.out, &before, self.quiet));
        let driving = tokio::spawn(driver.drive(options));

        let watching = self.watch(&mut events, &mut board, prompter.as_mut(), &stop);
        tokio::select! {
            watched = watching => watched?,
            () = signals.stop_then_insist(&stop) => {
                driving.abort();
                let message = format!("{} was left before its jobs had stopped", before.run_id);
                return Err(Error::new(Code::Io, message).with_hint("`jobledger resume RUN` replaces those jobs"));
            }
        }
        drop(board);
        let status = driving.await.map_err(|cause| Error::io("drive the run", cause))??;
        self.conclude(context, &client, status)
    }

    /// Shows progress and asks for approvals until the driver has gone.
    async fn watch(
        &self,
        events: &mut UnboundedReceiver<Progress>,
        board: &mut Board<'_>,
        mut prompter: Option<&mut Prompter<'_>>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut batch = Vec::new();
        while tokio::time::timeout(REDRAW_PAUSE, events.recv_many(&mut batch, EVENTS_PER_DRAW_MAX)).await
            != Ok(0)
        {
            board.show(&batch);
            if let Some(prompter) = prompter.as_deref_mut() {
                prompter.ask_all(&batch, board, stop).await?;
                // The driver stays only for the answers, unless it was told to wait.
                let has_heard = matches!(batch.last(), Some(Progress::Idle { position }) if *position >= prompter.answered_at);
                if has_heard && events.is_empty() && !self.wait {
                    stop.cancel();
                }
            }
            batch.clear();
        }
        Ok(())
    }

    fn conclude(&self, context: &Context, client: &Client, status: RunStatus) -> Result<Exit> {
        let folder = self.out.clone().unwrap_or_else(|| Path::new("runs").join(status.run_id.as_str()));
        let files = write_outputs(client, &status, &folder).map_err(|error| {
            error.with_hint(format!(
                "the run is recorded; `jobledger resume {} --out DIR` copies its files",
                status.run_id
            ))
        })?;
        let branch = status.worktree.as_ref().and_then(|kept| kept.branch.clone());
        let driven =
            Driven { status, files: files.iter().map(|path| path.display().to_string()).collect(), branch };
        context.out.print(&driven, |text| {
            summary::render(text, &driven.status, false);
            let rows = driven.files.iter().map(|path| vec!["wrote".styled(DIM), path.styled(PATH)]);
            if !driven.files.is_empty() {
                text.line("").table(&[], summary::abridged(rows.collect()));
            }
            worktree::render(text, &driven.status);
            summary::render_next(text, context, &driven.status, &self.repeated());
        });
        if driven.status.worktree.is_some_and(|kept| kept.error.is_some()) {
            return Ok(Exit::Failed);
        }
        Ok(match driven.status.state {
            RunState::Succeeded => Exit::Done,
            RunState::Waiting | RunState::Halted => Exit::Waiting,
            RunState::Running
            | RunState::Interrupted
            | RunState::Degraded
            | RunState::Failed
            | RunState::Cancelled => Exit::Failed,
        })
    }

    /// The options that a `resume` must be given again.
    fn repeated(&self) -> String {
        let folders = [("--workspace", &self.workspace), ("--out", &self.out)].into_iter();
        let option = |(name, folder): (_, &Option<PathBuf>)| {
            Some(format!(" {name} {}", summary::quoted(&folder.as_ref()?.to_string_lossy())))
        };
        folders.filter_map(option).chain(self.unconfined.then(|| " --unconfined".into())).collect()
    }
}

impl Spending {
    pub fn budget(&self) -> Option<Budget> {
        Some(Budget { tokens: self.max_tokens, usd: self.max_usd })
            .filter(|budget| *budget != Budget::default())
    }
}

fn amount(text: &str) -> Result<f64> {
    let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
    amount.ok_or_else(|| {
        Error::new(Code::BadInput, "it is not an amount").with_hint("give a number, such as 2.50")
    })
}

pub(super) struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(|cause| Error::io("listen for signals", cause));
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }

    /// Stops the run at the first signal, and returns at the second.
    pub async fn stop_then_insist(&mut self, stop: &CancellationToken) {
        for _ in 0..2 {
            self.next().await;
            stop.cancel();
        }
    }
}
