//! What `run`, `resume` and `fork` share: driving a run in front of a person, or in a pipe.

mod board;
mod prompt;
mod question;
mod stream;
pub(super) mod summary;
mod watch;
pub(super) mod worktree;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::text::{DIM, PATH, Styled};
use super::{Context, Exit};
use crate::api::{Client, GetRun, ListEvents, Service};
use crate::contract::RunState;
use crate::engine::{Engine, Notifier, Runner, Settings, write_outputs};
use crate::ledger::{Filter, Ledger};
use crate::workflow::{Budget, run::RunStatus};
use crate::{Code, Error, Result};
use prompt::Prompter;
use watch::Watcher;

#[derive(clap::Args, Default)]
pub(super) struct Driving {
    /// The folder that write scopes are relative to; by default, the one that the run was started in
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Where to copy the files among the workflow's outputs; by default, runs/RUN/
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Stay until the approvals, answers, signals and outside workers' results have come, and through any timer
    #[arg(long)]
    wait: bool,
    /// Let commands write wherever you can. Each contract records it
    #[arg(long)]
    unconfined: bool,
    /// Print no progress
    #[arg(long, short)]
    quiet: bool,
    /// Print what commands, models and agents say as they work, on standard error
    #[arg(long)]
    stream: bool,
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
    /// Sends the request that sets a run going, and shows the run as far as it goes. A server drives the runs
    /// that it is sent. On any other ledger this process does, so the run stops with it. A new run works in
    /// `start_in` there.
    pub fn set_going(
        &self,
        context: &Context,
        start_in: Option<PathBuf>,
        send: impl FnOnce(&Client) -> Result<RunStatus>,
    ) -> Result<Exit> {
        if context.url().is_some() {
            let client = context.client()?;
            let status = context.block_on(self.watch_server(context, &client, send))?;
            return self.conclude(context, &client, status);
        }
        // A server would use neither `--unconfined` nor a workspace that the run has not pinned.
        let hands_over = !self.unconfined && (self.workspace.is_none() || start_in.is_some());
        let settings = Settings {
            unconfined: self.unconfined,
            start_in,
            workspace: self.workspace.clone(),
            stays: self.wait || Prompter::has_person(),
            hands_over,
            ..Settings::default()
        };
        let ledger = context.ledger()?;
        let service = Service::with_settings(ledger.clone(), Some(Runner::new(ledger.clone())?), settings);
        let client = Client::local(service.clone(), context.actor()?);
        let status = context.block_on(async {
            let notifier = Notifier::start(service.supervisor().await?).await?;
            let driven = self.drive_here(context, &service, &client, send).await;
            for error in notifier.finish().await {
                context.out.note(|text| {
                    text.line(format_args!("warning: {error}"));
                    text.line(format_args!("hint: {}; the next run or server tries again", error.hint()));
                });
            }
            driven
        })?;
        self.conclude(context, &client, status)
    }

    /// Leaving early, as by Ctrl-C, does not stop the run.
    async fn watch_server(
        &self,
        context: &Context,
        client: &Client,
        send: impl FnOnce(&Client) -> Result<RunStatus>,
    ) -> Result<RunStatus> {
        if self.workspace.is_some() || self.unconfined {
            return Err(Error::new(
                Code::BadInput,
                "a server decides where its steps run, and how they are confined",
            )
            .with_hint("leave out --workspace and --unconfined"));
        }
        let mut watcher = self.begin(context, client, send).await?;
        let hint =
            format!("the run is on the server; `jobledger resume {}` watches it again", watcher.run_id);
        watcher.watch(self.wait, &CancellationToken::new()).await.map_err(|error| error.with_hint(hint))
    }

    /// The first Ctrl-C stops the run's jobs and records that, and the second leaves at once.
    async fn drive_here(
        &self,
        context: &Context,
        service: &Service,
        client: &Client,
        send: impl FnOnce(&Client) -> Result<RunStatus>,
    ) -> Result<RunStatus> {
        let mut signals = Signals::listen()?;
        let mut watcher = self.begin(context, client, send).await?;
        let run_id = watcher.run_id.clone();
        let driving = async {
            let supervisor = service.supervisor().await?;
            let watched = tokio::select! {
                watched = watcher.watch(self.wait, service.stopping()) => watched,
                error = supervisor.until_failure(&run_id) => Err(error),
            };
            service.stop().await;
            supervisor.failure(&run_id).map_or(Ok(()), Err)?;
            match watched? {
                status if status.state.is_closed() && status.worktree.is_none() => Ok(status),
                // Letting the run go may have stopped its jobs, and has left it unattended.
                _ => {
                    watcher.show_the_rest().await?;
                    client.send_async(GetRun { run_id: run_id.clone(), wait: None }).await
                }
            }
        };
        tokio::select! {
            status = driving => status,
            () = signals.stop_then_insist(service.stopping()) => {
                Err(Error::new(Code::Io, format!("{run_id} was left before its jobs had stopped"))
                    .with_hint("`jobledger resume RUN` replaces those jobs"))
            }
        }
    }

    /// Sends the request, and returns a watcher of all that follows from it.
    async fn begin<'a>(
        &self,
        context: &'a Context,
        client: &'a Client,
        send: impl FnOnce(&Client) -> Result<RunStatus>,
    ) -> Result<Watcher<'a>> {
        // No event matches, so this costs nothing and gives only the log's last position.
        let before = client.send(ListEvents(Filter { before: Some(1), ..Filter::default() }))?.position;
        let status = send(client)?;
        Watcher::new(context, client, &status, before, self).await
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
