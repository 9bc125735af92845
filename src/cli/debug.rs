//! `jobledger debug`

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, process};

use serde_json::Value;

use super::Context;
use super::status::{JobOrRun, find};
use super::text::{DIM, PATH, Styled, Text};
use crate::api::{Client, GetCapability, GetContract, ListEvents};
use crate::contract::{Capability, Id, Pin, WorkKind};
use crate::engine::{Host, JobToRestore, RestoredJob, site_in};
use crate::ledger::{At, Filter};
use crate::value::quoted;
use crate::workflow::run::{Edition, Projection, Start};
use crate::{Code, Error, Result};

/// Restore a job's folder, environment and standard input, and open a shell there. Nothing is recorded
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger debug week-12.report.1
  jobledger debug week-12.report.1 --print --out case && case/run")]
pub(super) struct DebugArgs {
    /// The job's id
    job: Id,
    /// Restore it in this new or empty folder; by default, in a new temporary one
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the command and open no shell, as when there is no terminal
    #[arg(long)]
    print: bool,
    /// The folder that `workdir` and the scopes lead from; by default, the job's own, or through a server this one
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl DebugArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let JobOrRun::Job(job) = find(&client, &self.job)? else {
            let hint = format!("`jobledger attempts {}` lists its jobs", quoted(self.job.as_str()));
            return Err(
                Error::new(Code::UnknownJob, format!("{} is a run, not a job", self.job)).with_hint(hint)
            );
        };
        let contract = client.send(GetContract::new(&self.job, At::Latest))?;
        let start = job.status.run_id.as_ref().map(|run_id| start_of(&client, run_id)).transpose()?;
        let capability = capability_of(&client, &contract, start.as_deref())?;
        let is_local = context.url().is_none();
        let host = if is_local { Host::load(context.ledger()?.root())? } else { Host::default() };
        // A server's paths mean nothing on this machine.
        let recorded = contract["launch"]["workspace"].as_str().map(Path::new);
        let recorded = recorded.filter(|folder| is_local && folder.is_dir());
        let is_checkout_missing = recorded.is_none() && start.as_ref().is_some_and(|start| start.worktree);
        let is_in_workspace = capability.workdir.is_some() || !capability.write_scope.is_empty();
        let changes_workspace = is_in_workspace && capability.kind() == WorkKind::Command;
        // A command that is meant for a disposable checkout may reset, clean or commit whatever it finds.
        if is_checkout_missing && changes_workspace && self.workspace.is_none() {
            let message = format!("{} worked in its run's own checkout, which is not here", self.job);
            return Err(Error::new(Code::BadInput, message).with_hint(
                "name a folder that its command may change with --workspace, such as a new clone",
            ));
        }
        let workspace = site_in(self.workspace.as_deref().or(recorded).unwrap_or(Path::new(".")))?.workspace;

        let top = self.make_folder()?;
        let restoring = JobToRestore {
            source: &client,
            edition: start.map_or(Edition::CURRENT, |start| start.edition),
            contract: &contract,
            capability: &capability,
            host: &host,
            workspace: &workspace,
        };
        let restored = restoring.restore(&top).inspect_err(|_| _ = fs::remove_dir_all(&top))?;

        let is_at_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let opens_shell = is_at_terminal && !self.print && !context.out.is_json && restored.script.is_some();
        context.out.print(&restored, |text| render(text, &restored, &top, opens_shell));
        if opens_shell { Err(become_shell(&restored)) } else { Ok(()) }
    }

    /// An empty folder, by its absolute path.
    fn make_folder(&self) -> Result<PathBuf> {
        let Some(out) = &self.out else {
            let made = tempfile::Builder::new().prefix("debug-job-").tempdir();
            let made = made.and_then(|folder| folder.keep().canonicalize());
            return made.map_err(|cause| Error::io("make a temporary folder", cause));
        };
        if out.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::new(Code::AlreadyExists, format!("{} is not empty", out.display()))
                .with_hint("name a new folder, or leave out --out"));
        }
        let made = fs::create_dir_all(out).and_then(|()| out.canonicalize());
        made.map_err(|cause| Error::io(format_args!("make {}", out.display()), cause))
    }
}

fn start_of(client: &Client, run_id: &Id) -> Result<Arc<Start>> {
    let first = client.send(ListEvents(Filter { limit: Some(1), ..Filter::of(run_id) }))?.events.pop();
    Projection::read_start(&*first.ok_or_else(|| run_id.unknown_run())?)
}

/// The run's own copy comes first, since whoever started a run may lack the role to read declared capabilities.
fn capability_of(client: &Client, contract: &Value, start: Option<&Start>) -> Result<Arc<Capability>> {
    let name = contract["capability"].as_str().unwrap_or_default();
    let Ok(pin) = name.parse::<Pin>() else {
        return Ok(Arc::default());
    };
    let mut pinned = start.into_iter().flat_map(|start| start.workflow.all_capabilities());
    match pinned.find(|capability| capability.name == pin.name && capability.pin() == pin) {
        Some(capability) => Ok(capability.clone()),
        None => Ok(client.send(GetCapability { name: name.to_owned() })?.capability),
    }
}

fn render(text: &mut Text, job: &RestoredJob, top: &Path, opens_shell: bool) {
    let row = |name: &str, path: &PathBuf| vec![name.styled(DIM), path.display().styled(PATH)];
    let mut rows = vec![row("folder", &job.folder)];
    rows.extend(job.assets.iter().map(|assets| row("assets", assets)));
    rows.push(row("inputs", &job.stdin));
    rows.extend(job.script.iter().map(|script| row("command", script)));
    text.table(&[], rows);
    if let Some(prompt) = &job.prompt {
        text.line("").line("PROMPT".styled(DIM)).lines(prompt);
    }
    if job.script.is_none() && job.prompt.is_none() {
        text.line("").line(
            "it has no command or prompt, since it is for a worker, an MCP server, an answer or a wait",
        );
    }
    if let Some(command) = job.command.as_ref().filter(|_| !opens_shell) {
        text.line("").line("COMMAND".styled(DIM)).lines(command);
    }
    if !job.differences.is_empty() {
        text.line("").line("UNLIKE THE REAL JOB".styled(DIM));
        for difference in &job.differences {
            text.add("  ").line(difference);
        }
    }
    text.line("");
    if opens_shell {
        text.line(
            "this shell has the job's environment; `$JOBLEDGER_RUN` runs its command, and `exit` leaves",
        );
    }
    text.line(format_args!("nothing is recorded; delete {} when you are done", top.display()).styled(DIM));
}

/// Replaces this process by the user's shell, and returns only if that fails.
fn become_shell(job: &RestoredJob) -> Error {
    let program = env::var_os("SHELL").unwrap_or_else(|| "/bin/sh".into());
    let mut shell = process::Command::new(&program);
    shell.env_clear().envs(&job.env).current_dir(&job.cwd);
    // The script reads each secret under the host's name for it.
    for name in job.secrets.iter().map(String::as_str).chain(["TERM", "SHELL"]) {
        shell.envs(env::var_os(name).map(|value| (name, value)));
    }
    shell.envs(job.script.iter().map(|script| ("JOBLEDGER_RUN", script)));
    Error::io(format_args!("start {}", program.display()), shell.exec())
}
