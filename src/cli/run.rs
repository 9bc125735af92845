//! `jobledger run`

use std::path::PathBuf;

use super::drive::{Driving, Spending, engine};
use super::text::{OPEN, Styled};
use super::{Context, Exit, inputs, problems};
use crate::api::{Client, Definition, GetWorkflow, RunStarted, StartRun};
use crate::engine::{Driver, Engine, NewRun, Resume, load_checked_workflow};
use crate::ledger::Attachments;
use crate::workflow::{Checked, Workflow, run::RunStatus};
use crate::{Class, Code, Error, Result, contract::Id, value};

/// Run a workflow, or go on with the run that has the same id
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger run workflow.yaml --input notes=notes/
  jobledger run weekly.yaml --id week-12        # safe to repeat, as from cron
  make-plan | jobledger run - --json

Exit status: 0 succeeded; 1 degraded, failed, interrupted or cancelled; 5 waiting or halted")]
pub(super) struct Run {
    /// A workflow's file, the name of a declared one, or `-` for a one-off plan on standard input
    file: PathBuf,
    /// One of the workflow's inputs. Its declared type decides how VALUE is read; a file is given by its path
    #[arg(long = "input", short, value_name = "KEY=VALUE")]
    inputs: Vec<String>,
    /// The run's id. If that run exists, it is resumed with the workflow and inputs that it pinned
    #[arg(long, value_name = "RUN")]
    id: Option<Id>,
    /// The models for its model steps: a lineup or a model in jobledger.yaml; by default, the lineup `default`
    #[arg(long, value_name = "NAME")]
    lineup: Option<String>,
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

impl Run {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if context.url().is_some() {
            return self.driving.attend(context, |client| self.submit(context, client));
        }
        let ledger = match self.declared(context)? {
            Some(_) => context.ledger()?,
            None => context.ledger_to_run(&self.file)?,
        };
        let engine = engine(context, ledger)?;
        context.block_on(async {
            let driver = self.start(context, &engine).await?;
            self.driving.drive(context, driver).await
        })
    }

    async fn start(&self, context: &Context, engine: &Engine) -> Result<Driver> {
        let run = match (self.read(context, engine), &self.id) {
            (Err(error), Some(run_id)) if engine.ledger().run(run_id)?.is_some() => {
                let resume = Resume { budget: self.spending.budget(), ..Resume::default() };
                return engine
                    .resume(run_id, resume)
                    .await
                    .inspect(|_| note_unused(context, run_id, error.message()));
            }
            (run, _) => run?,
        };
        let asked = run.id.as_ref().map(|_| NewRun { attachments: Attachments::default(), ..run.clone() });
        let driver = engine.start(run).await?;
        if let Some(differs) = asked.map_or(Ok(None), |asked| asked.difference(driver.pinned()))? {
            if self.key.is_some() {
                return Err(Error::new(Code::KeyReused, format!("{} exists, and {differs}", driver.id())));
            }
            note_unused(context, driver.id(), differs);
        }
        Ok(driver)
    }

    fn read(&self, context: &Context, engine: &Engine) -> Result<NewRun> {
        let (ledger, mut attachments) = (engine.ledger(), Attachments::default());
        let (file, workflow) = match self.declared(context)? {
            Some(declared) => (None, declared),
            None => (
                Some(&*self.file),
                warn(context, load_checked_workflow(&self.file, Some(ledger), &mut attachments)?)?,
            ),
        };
        let keyed = self.key.as_ref().map(|key| engine.keyed_id(&workflow.name, key)).transpose()?;
        Ok(NewRun {
            id: self.id.clone().or(keyed),
            inputs: inputs::parse(&self.inputs, workflow.inputs.as_ref(), file, ledger, &mut attachments)?,
            attachments,
            lineup: engine.lineup(self.lineup.as_deref())?,
            budget: self.spending.budget(),
            concurrency: self.concurrency,
            workspace: Some(self.driving.workspace.clone().unwrap_or_else(|| ".".into())),
            worktree: self.worktree,
            ..NewRun::new(workflow.into())
        })
    }

    /// Hands the run to a server.
    fn submit(&self, context: &Context, client: &Client) -> Result<RunStatus> {
        let mut files = client.files()?;
        let (definition, workflow) = match self.declared(context)? {
            Some(declared) => (None, declared),
            None => {
                let (definition, checked) = Definition::gather(&self.file, client, Some(&mut files))?;
                (Some(definition), warn(context, checked)?)
            }
        };
        let request = StartRun {
            run_id: self.id.clone(),
            inputs: inputs::parse(
                &self.inputs,
                workflow.inputs.as_ref(),
                definition.as_ref().map(|_| &*self.file),
                &files.ledger,
                &mut files.attachments,
            )?,
            workflow: definition.is_none().then_some(workflow.name),
            definition,
            lineup: self.lineup.clone(),
            budget: self.spending.budget(),
            concurrency: self.concurrency,
            worktree: self.worktree,
            key: self.key.clone(),
        };
        let RunStarted { status, differs } = client.send_with(request, files)?;
        differs.inspect(|differs| note_unused(context, &status.run_id, differs));
        Ok(status)
    }

    /// The declared workflow that the argument names, unless it names a file.
    fn declared(&self, context: &Context) -> Result<Option<Workflow>> {
        let name = self.file.to_str().filter(|name| *name != "-" && !self.file.is_file());
        let Some(name) = name.filter(|name| Id::new(name).is_ok()) else { return Ok(None) };
        match context.client().and_then(|client| client.send(GetWorkflow { name: name.to_owned() })) {
            Err(error) if error.code().class() == Class::NotFound => Ok(None),
            found => value::from_value(&*found?).map(Some),
        }
    }
}

fn note_unused(context: &Context, run_id: &Id, why: &str) {
    let why = why.lines().next().unwrap_or_default();
    context.out.note(|text| {
        _ = text.add("note".styled(OPEN)).line(format_args!(": {why}; {run_id} keeps what it started with"))
    });
}

/// The workflow, once its warnings have been shown.
fn warn(context: &Context, checked: Checked<Workflow>) -> Result<Workflow> {
    if checked.value.is_some() {
        context.out.note(|text| problems::render(text, &checked.problems));
    }
    checked.into_result()
}
