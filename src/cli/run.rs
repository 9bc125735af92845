//! `jobledger run`

use std::path::PathBuf;

use super::drive::{Driving, Spending, engine, lineup};
use super::text::{OPEN, Styled};
use super::{Context, Exit, inputs};
use crate::engine::{Driver, Engine, NewRun, Resume, load_workflow};
use crate::ledger::Attachments;
use crate::{Result, contract::Id, value};

/// Run a workflow, or go on with the run that has the same id
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger run workflow.yaml --input notes=notes/
  jobledger run weekly.yaml --id week-12        # safe to repeat, as from cron
  make-plan | jobledger run - --json

Exit status: 0 succeeded; 1 degraded, failed, interrupted or cancelled; 5 waiting or halted")]
pub(super) struct Run {
    /// A workflow, or `-` for a one-off plan on standard input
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
        let engine = engine(context, context.ledger_to_run(&self.file)?)?;
        context.block_on(async {
            let driver = self.start(context, &engine).await?;
            self.driving.drive(context, &engine, driver).await
        })
    }

    async fn start(&self, context: &Context, engine: &Engine) -> Result<Driver> {
        let known = self.id.as_ref().map(|id| engine.ledger().run(id)).transpose()?.flatten();
        let Some(known) = known else { return engine.start(self.read(engine)?).await };
        let (driver, what) = match self.read(engine) {
            Ok(run) => {
                let (workflow, inputs) = (value::to_value(&run.workflow), run.inputs.clone().into());
                let lineup = run.lineup.clone();
                let driver = engine.start(run).await?;
                let pinned = driver.pinned();
                if !value::equal(&inputs, &pinned.inputs) {
                    (driver, "the inputs have changed".to_owned())
                } else if !value::equal(&workflow, &value::to_value(&pinned.workflow)) {
                    (driver, "the workflow has changed".to_owned())
                } else if lineup.is_some() && lineup != pinned.lineup {
                    (driver, "the lineup has changed".to_owned())
                } else {
                    return Ok(driver);
                }
            }
            Err(error) => {
                let resume = Resume { budget: self.spending.budget(), ..Resume::default() };
                (
                    engine.resume(&known.run_id, resume).await?,
                    error.message().lines().next().unwrap_or_default().to_owned(),
                )
            }
        };
        context.out.note(|text| {
            text.add("note".styled(OPEN))
                .line(format_args!(": {what}; {} keeps what it started with", known.run_id));
        });
        Ok(driver)
    }

    fn read(&self, engine: &Engine) -> Result<NewRun> {
        let ledger = engine.ledger();
        let mut attachments = Attachments::default();
        let workflow = load_workflow(&self.file, Some(ledger), &mut attachments)?;
        Ok(NewRun {
            id: self.id.clone(),
            inputs: inputs::parse(&self.inputs, workflow.inputs.as_ref(), ledger, &mut attachments)?,
            attachments,
            lineup: lineup(engine, self.lineup.as_deref())?,
            budget: self.spending.budget(),
            concurrency: self.concurrency,
            workspace: Some(self.driving.workspace.clone().unwrap_or_else(|| ".".into())),
            worktree: self.worktree,
            ..NewRun::new(workflow.into())
        })
    }
}
