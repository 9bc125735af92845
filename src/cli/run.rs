//! `jobledger run`

use std::path::PathBuf;

use super::drive::{Driving, Spending};
use super::{Context, Exit, inputs, problems, stubs};
use crate::api::{Client, Definition, Files, GetRun, GetWorkflow, StartRun};
use crate::workflow::Workflow;
use crate::{Class, Error, Result, contract::Id, value};

/// Run a workflow, or go on with the run that has the same id
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger run workflow.yaml --input notes=notes/
  jobledger run weekly.yaml --id week-12        # safe to repeat, as from cron
  jobledger run weekly.yaml --reuse week-12     # pay only for what has changed
  make-plan | jobledger run - --json

Exit status: 0 succeeded; 1 degraded, failed, interrupted or cancelled; 5 waiting or halted")]
pub(super) struct RunArgs {
    /// A workflow's file, the name of a declared one, or `-` for a one-off plan on standard input
    file: PathBuf,
    /// One of the workflow's inputs. Its declared type decides how VALUE is read; a file is given by its path
    #[arg(long = "input", short, value_name = "KEY=VALUE")]
    inputs: Vec<String>,
    /// The run's id. If that run exists, the same command goes on with it, and any other is refused
    #[arg(long, value_name = "RUN")]
    id: Option<Id>,
    /// The models for its model steps: a lineup or a model in jobledger.yaml; by default, the lineup `default`
    #[arg(long, value_name = "NAME")]
    lineup: Option<String>,
    /// Take this run's results for the jobs whose capability, inputs and model are the same
    #[arg(long, value_name = "RUN")]
    reuse: Option<Id>,
    /// Give a step the fixed result in FILE in place of its work. A step of an included workflow is CALLER.STEP
    #[arg(long = "stub", value_name = "STEP=FILE")]
    stubs: Vec<String>,
    /// An idempotency key. Without --id, the run's id is derived from it
    #[arg(long)]
    key: Option<String>,
    /// Work in a checkout of the workspace's git repository that only this run uses
    #[arg(long)]
    worktree: bool,
    /// The most jobs to run at once; by default, the lower of the host's limit and the workflow's
    #[arg(long, short = 'j', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: Option<u32>,
    #[command(flatten)]
    spending: Spending,
    #[command(flatten)]
    driving: Driving,
}

impl RunArgs {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if context.url().is_none() {
            context.ledger_to_run(
                &self.file,
                &self.inputs,
                &self.stubs,
                self.lineup.as_slice(),
                self.driving.workspace.as_deref(),
            )?;
        }
        let client = context.client()?;
        let mut files = client.files()?;
        let request =
            self.read(context, &client, &mut files).map_err(|error| self.point_to_resume(&client, error))?;
        let start_in = self.driving.workspace.clone().unwrap_or_else(|| ".".into());
        self.driving.set_going(context, Some(start_in), |client| client.send_with(request, files))
    }

    /// The request, once its workflow has been checked. The files that it names are added to `files`.
    fn read(&self, context: &Context, client: &Client, files: &mut Files) -> Result<StartRun> {
        let (definition, workflow) = match self.declared(client)? {
            Some(declared) => (None, declared),
            None => {
                let (definition, checked) = Definition::gather(&self.file, client, Some(files))?;
                (Some(definition), problems::warn(context, checked)?)
            }
        };
        let file = definition.as_ref().map(|_| &*self.file);
        Ok(StartRun {
            run_id: self.id.clone(),
            stubs: stubs::read(&self.stubs, &workflow, Some(files))?,
            inputs: inputs::of_run(&self.inputs, &workflow, file, Some(files))?,
            workflow: definition.is_none().then(|| workflow.name.clone()),
            definition,
            lineup: self.lineup.clone(),
            reuse: self.reuse.clone(),
            budget: self.spending.budget(),
            concurrency: self.concurrency,
            worktree: self.worktree,
            key: self.key.clone(),
        })
    }

    /// The declared workflow that the argument names, unless it names a file.
    fn declared(&self, client: &Client) -> Result<Option<Workflow>> {
        let name = self.file.to_str().filter(|name| *name != "-" && !self.file.is_file());
        let Some(name) = name.filter(|name| Id::new(name).is_ok()) else { return Ok(None) };
        match client.send(GetWorkflow { name: name.to_owned() }) {
            Err(error) if error.code().class() == Class::NotFound => Ok(None),
            found => value::from_value(&*found?).map(Some),
        }
    }

    /// A run that exists has pinned all that it needs, whatever has become of its files since.
    fn point_to_resume(&self, client: &Client, error: Error) -> Error {
        let exists = |run_id: &&Id| client.send(GetRun { run_id: (*run_id).clone(), wait: None }).is_ok();
        let Some(run_id) = self.id.as_ref().filter(exists) else { return error };
        let run = value::quoted(run_id.as_str());
        let hint =
            format!("{}; the run {run} exists, and `jobledger resume {run}` needs no file", error.hint());
        error.with_hint(hint)
    }
}
