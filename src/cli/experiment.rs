//! `jobledger experiment`

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::drive::{Signals, Spending, engine};
use super::text::{self, BOLD, DIM, PATH, Styled};
use super::{Context, Exit, attempts, inputs, problems};
use crate::api::{Definition, GetExperiment, ListExperiments};
use crate::contract::{Id, RunState};
use crate::engine::Engine;
use crate::engine::experiment::{self, Report, Table, Verdict};
use crate::workflow::run::RunStatus;
use crate::{Code, Error, Result, value::to_value};

const GO_ON: &str = "the same command goes on from here";

/// Run a workflow several times with each lineup of models or agents, and compare them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger experiment workflow.yaml --lineup haiku sonnet opus     # repeat it to resume
  jobledger experiment workflow.yaml --lineup haiku sonnet --repeat 8 --parallel 2
  jobledger experiment                                              # list the experiments
  jobledger experiment --id sdlc-1f0c93ab --out report/             # report on one again

Exit status: 0 every run has a verdict on its work; 1 some were interrupted; 5 some wait for a person")]
pub(super) struct ExperimentArgs {
    /// A workflow. Without one nothing runs: the experiments are listed, or the one that --id names is shown
    #[arg(requires = "lineups")]
    file: Option<PathBuf>,
    /// One of the workflow's inputs, as for `run`
    #[arg(long = "input", short, value_name = "KEY=VALUE", requires = "file")]
    inputs: Vec<String>,
    /// The lineups, models or agents in jobledger.yaml to compare
    #[arg(long = "lineup", value_name = "NAME", num_args = 1.., value_delimiter = ',', requires = "file")]
    lineups: Vec<String>,
    /// The runs of each lineup
    #[arg(long, value_name = "N", default_value = "3")]
    repeat: u32,
    /// The most runs at once
    #[arg(long, value_name = "N", default_value = "1")]
    parallel: NonZeroUsize,
    /// The experiment's id; by default, one that follows from the workflow and its inputs
    #[arg(long, value_name = "NAME")]
    id: Option<Id>,
    /// Where to write the report as HTML, JSON and CSV; after running, by default runs/ID/
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The folder that write scopes are relative to
    #[arg(long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// Let commands write wherever you can. Each contract records it
    #[arg(long)]
    unconfined: bool,
    #[command(flatten)]
    spending: Spending,
}

impl ExperimentArgs {
    pub fn run(self, context: &Context) -> Result<Exit> {
        match (&self.file, &self.id) {
            (None, None) => list(context),
            (None, Some(id)) => {
                let report = context.client()?.send(GetExperiment { experiment_id: id.clone() })?;
                show(context, &report, self.out.as_deref()).map(|()| Exit::Done)
            }
            (Some(file), _) => {
                let ledger =
                    context.ledger_to_run(file, &self.inputs, &[], &self.lineups, Some(&self.workspace))?;
                let engine = engine(context, ledger)?;
                let experiment = self.read(context, file, &engine)?;
                let stop = CancellationToken::new();
                let report = context.block_on(drive(context, &engine, &experiment, &stop))?;
                let folder = Path::new("runs").join(report.experiment_id.as_str());
                show(context, &report, Some(self.out.as_ref().unwrap_or(&folder)))?;
                if stop.is_cancelled() {
                    context.out.note(|text| _ = text.line(format_args!("stopped early; {GO_ON}")));
                    return Ok(Exit::Failed);
                }
                Ok(exit(&report))
            }
        }
    }

    fn read(&self, context: &Context, file: &Path, engine: &Engine) -> Result<experiment::Experiment> {
        let client = context.client()?;
        let mut files = client.files()?;
        let workflow = problems::warn(context, Definition::gather(file, &client, Some(&mut files))?.1)?;
        let lineups = self.lineups.iter().map(|name| engine.runner().models().ladders(Some(name)));
        Ok(experiment::Experiment {
            id: self.id.clone(),
            inputs: inputs::of_run(&self.inputs, &workflow, Some(file), Some(&mut files))?,
            workflow: workflow.into(),
            attachments: files.attachments,
            lineups: lineups.collect::<Result<_>>()?,
            repeat: self.repeat,
            parallel: self.parallel,
            budget: self.spending.budget(),
            workspace: Some(self.workspace.clone()),
            unconfined: self.unconfined,
        })
    }
}

async fn drive(
    context: &Context,
    engine: &Engine,
    experiment: &experiment::Experiment,
    stop: &CancellationToken,
) -> Result<Report> {
    let mut signals = Signals::listen()?;
    let tell = |run: &RunStatus| {
        context.out.note(|text| {
            text.add(&run.run_id).add("  ").add(text::state(run.state));
            let score = run.score.filter(|_| run.state.is_closed()).map(|score| format!("  score {score}"));
            text.line(score.unwrap_or_default().styled(DIM));
        });
    };
    tokio::select! {
        report = experiment.run(engine, stop, tell) => report,
        () = signals.stop_then_insist(stop) => {
            Err(Error::new(Code::Io, "the experiment was left before its jobs had stopped").with_hint(GO_ON))
        }
    }
}

fn exit(report: &Report) -> Exit {
    let open: Vec<_> = report.runs.iter().filter(|run| !run.verdict.counts()).collect();
    match open.iter().all(|run| run.state == RunState::Waiting) {
        _ if open.is_empty() => Exit::Done,
        true => Exit::Waiting,
        false => Exit::Failed,
    }
}

fn list(context: &Context) -> Result<Exit> {
    let client = context.client()?;
    let mut experiments = Vec::new();
    let mut before = None;
    loop {
        let page = client.send(ListExperiments { before, limit: None })?;
        experiments.extend(page.experiments);
        before = page.next;
        if before.is_none() {
            break;
        }
    }
    experiments.reverse();
    context.out.list(
        &experiments,
        "experiments",
        &["EXPERIMENT", "WORKFLOW", "LINEUPS", "STARTED"],
        |found| {
            let id = found.experiment_id.as_str();
            let lineups = found.lineups.join(", ");
            vec![
                id.styled(BOLD),
                found.workflow.as_str().plain(),
                lineups.plain(),
                text::time(found.started_at),
            ]
        },
    );
    Ok(Exit::Done)
}

fn show(context: &Context, report: &Report, folder: Option<&Path>) -> Result<()> {
    let written = folder.map(|folder| write(report, folder)).transpose()?.unwrap_or_default();
    context.out.print(report, |text| {
        text.add("experiment ").line(report.experiment_id.as_str().styled(BOLD));
        for Table { title, header, rows } in report.tables() {
            let header: Vec<&str> = header.iter().map(String::as_str).collect();
            let rows = rows.iter().map(|row| row.iter().map(Styled::plain).collect());
            text.line("").line(title.styled(BOLD)).table(&header, rows);
        }
        for finding in report.findings() {
            text.line("").lines(&finding);
        }
        let failed = report.runs.iter().find(|run| run.verdict == Verdict::Failed);
        if let Some(run) = failed.or(report.runs.iter().find(|run| run.reworks > 0)) {
            attempts::point_to(text, &run.run_id);
        }
        if !written.is_empty() {
            let rows = written.iter().map(|path| vec!["wrote".styled(DIM), path.display().styled(PATH)]);
            text.line("").table(&[], rows);
        }
    });
    Ok(())
}

fn write(report: &Report, folder: &Path) -> Result<Vec<PathBuf>> {
    let files = [
        ("report.html", report.html()),
        ("report.json", format!("{:#}\n", to_value(report))),
        ("lineups.csv", report.lineups_csv()),
        ("runs.csv", report.runs_csv()),
    ];
    let write = |(name, content)| {
        let path = folder.join(name);
        fs::create_dir_all(folder).and_then(|()| fs::write(&path, content)).map_err(|cause| {
            let again = format!("jobledger experiment --id {} --out DIR", report.experiment_id);
            Error::io(format_args!("write {}", path.display()), cause)
                .with_hint(format!("the runs are recorded; `{again}` writes the report"))
        })?;
        Ok(path)
    };
    files.into_iter().map(write).collect()
}
