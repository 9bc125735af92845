//! The engine as programs see it, and what a new run pins.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::history::results_to_reuse;
use super::supervisor::{Drive, Driver, Opened, Settings, Supervisor};
use super::{Runner, Site};
use crate::contract::{Actor, Id};
use crate::ledger::{Attachments, Ledger};
use crate::value::{Schema, diff, equal, pointer, quoted, to_value};
use crate::workflow::run::{Edition, Ladders, Run, RunStatus, Start, Stubs};
use crate::workflow::{Budget, ServerTools, Workflow};
use crate::{Code, Error, Result, error::listed};

/// Runs workflows on a ledger. Clones are cheap, and one engine drives any number of runs at once.
///
/// ```
/// use std::sync::Arc;
/// use jobledger::contract::{Actor, RunState};
/// use jobledger::engine::{Call, Engine, NewRun, Runner};
/// use jobledger::{ledger::Ledger, workflow::Workflow};
/// use serde_json::json;
///
/// # #[tokio::main] async fn main() -> jobledger::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// let actor = Actor::local("scheduler")?;
/// let ledger = Ledger::init(folder.path(), &actor)?;
/// let runner = Runner::new(ledger.clone())?;
/// runner.register("double", |call: Call| async move { Ok(json!(call.inputs["n"].as_i64().unwrap_or(0) * 2)) });
///
/// let workflow = Workflow::parse("
/// name: doubles
/// steps:
///   each: {worker: double, for_each: [1, 2, 3], with: {n: '${{ item }}'}}
/// ")?;
/// let status = Engine::new(ledger, runner, actor).run(NewRun::new(Arc::new(workflow))).await?;
/// assert_eq!(status.state, RunState::Succeeded);
/// assert_eq!(status.steps["each"].output, json!([2, 4, 6]));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Engine {
    pub(super) supervisor: Arc<Supervisor>,
    pub(super) actor: Actor,
}

/// A run to start.
#[derive(Clone, Debug)]
pub struct NewRun {
    /// If the same request has started a run with this id already, that run is resumed. `None` makes one up.
    pub id: Option<Id>,
    pub workflow: Arc<Workflow>,
    /// Files are given as references to stored artifacts, or to `attachments`.
    pub inputs: Map<String, Value>,
    /// The small artifacts that the workflow and the inputs refer to.
    pub attachments: Attachments,
    pub lineup: Option<Ladders>,
    /// Fixed results that steps get in place of their work. Their files are given as those of `inputs` are.
    pub stubs: Stubs,
    /// A run whose results it takes in place of jobs with the same capability, inputs and model.
    pub reuse: Option<Id>,
    /// In place of the workflow's.
    pub budget: Option<Budget>,
    /// The most jobs to run at once, in place of the host's and the workflow's limits.
    pub concurrency: Option<u32>,
    pub labels: BTreeMap<String, String>,
    /// The folder that write scopes are relative to. `None` is the host's workspace.
    pub workspace: Option<PathBuf>,
    /// Gives the run its own checkout of the workspace's git repository, even if its workflow does not.
    pub worktree: bool,
    /// The value of `run.date`, as `2027-01-31`. `None` is today in this machine's time zone.
    pub date: Option<String>,
}

/// How to go on with a run. The default replaces the jobs whose machinery failed.
#[derive(Clone, Debug, Default)]
pub struct Resume {
    /// Steps to send the work back to, which also lifts a halt.
    pub rework: Vec<String>,
    /// The feedback that those steps get.
    pub reason: String,
    /// In place of the run's. What has been spent still counts.
    pub budget: Option<Budget>,
}

/// A run to start from another's results.
#[derive(Clone, Debug, Default)]
pub struct Fork {
    /// `None` makes one up.
    pub id: Option<Id>,
    /// This step runs again, and so does everything downstream of it.
    pub from: String,
    /// In place of the other run's.
    pub lineup: Option<Ladders>,
}

impl NewRun {
    /// A run with no inputs, and every default.
    pub fn new(workflow: Arc<Workflow>) -> Self {
        Self {
            id: None,
            workflow,
            inputs: Map::new(),
            attachments: Attachments::default(),
            lineup: None,
            stubs: Stubs::new(),
            reuse: None,
            budget: None,
            concurrency: None,
            labels: BTreeMap::new(),
            workspace: None,
            worktree: false,
            date: None,
        }
    }
}

impl Engine {
    /// An engine whose events are recorded as `actor`'s. The actor must be local, or an admin.
    pub fn new(ledger: Ledger, runner: Runner, actor: Actor) -> Self {
        Self::on(Supervisor::new(ledger, runner, Settings::default()), actor)
    }

    /// An engine that shares its runs, and the host's cap on jobs, with the others on `supervisor`.
    pub(crate) fn on(supervisor: Arc<Supervisor>, actor: Actor) -> Self {
        Self { supervisor, actor }
    }

    /// The ledger that it records runs in.
    pub fn ledger(&self) -> &Ledger {
        &self.supervisor.ledger
    }

    /// What does its jobs. Functions can be registered there at any time.
    pub fn runner(&self) -> &Runner {
        &self.supervisor.runner
    }

    /// The host's models by that name, or `None` to leave the choice to the run.
    pub fn lineup(&self, name: Option<&str>) -> Result<Option<Ladders>> {
        name.map(|name| self.runner().models().ladders(Some(name))).transpose()
    }

    /// Starts a run and drives it until it ends, stops, or has to wait.
    pub async fn run(&self, run: NewRun) -> Result<RunStatus> {
        self.start(run).await?.drive(Drive::default()).await
    }

    /// Records a run, or takes up the one that has its id.
    pub async fn start(&self, run: NewRun) -> Result<Driver> {
        let resume = Resume { budget: run.budget, ..Resume::default() };
        let opened = self.open(run, None).await?;
        self.driver_of(opened, resume).await
    }

    /// Records a run that shares every current result of `source` that is not downstream of a step.
    pub async fn fork(&self, source: &Id, fork: Fork) -> Result<Driver> {
        let opened = self.open_fork(source, fork, None, false).await?;
        self.driver_of(opened, Resume::default()).await
    }

    async fn driver_of(&self, opened: Opened, resume: Resume) -> Result<Driver> {
        match opened {
            Opened::New(driver) => Ok(*driver),
            Opened::Earlier(run_id) => self.resume(&run_id, resume).await,
        }
    }

    /// Refuses a request that is not the one which started the run `run_id`, since the run would ignore
    /// whatever differs. A budget may differ: it is passed on, as by a resume.
    pub(super) fn require_same(&self, run_id: &Id, run: &NewRun, pinned: &Start) -> Result<()> {
        let (theirs, ours) = (&pinned.workflow.name, &run.workflow.name);
        if theirs != ours {
            return Err(Error::new(
                Code::RunDiffers,
                format!("{run_id} is a run of {theirs}, not of {ours}"),
            ));
        }
        let as_loaded = |workflow: &Workflow| to_value(&workflow.with_server_tools(&ServerTools::new()));
        if !equal(&as_loaded(&run.workflow), &as_loaded(&pinned.workflow)) {
            return Err(started_otherwise(run_id, "the workflow has been edited since"));
        }
        let asked = self.pin(run)?;
        let lineup_name = |start: &Start| start.lineup.as_ref().map(|lineup| lineup.name.clone());
        let difference = if !equal(&asked.inputs, &pinned.inputs) {
            let changed = diff(&pinned.inputs, &asked.inputs).leaves;
            let names: BTreeSet<_> = changed.iter().filter_map(|path| pointer::first(path)).collect();
            format!("it was started with other inputs: {}", listed(names))
        } else if !equal(&to_value(&asked.stubs), &to_value(&pinned.stubs)) {
            "it was started with other stubs".to_owned()
        } else if lineup_name(&asked) != lineup_name(pinned)
            || run.lineup.is_some() && asked.lineup != pinned.lineup
        {
            "it was started with another lineup".to_owned()
        } else if run.reuse.is_some()
            && run.reuse.as_ref() != pinned.reuse.as_ref().map(|source| &source.run_id)
        {
            "it was not started to reuse that run".to_owned()
        } else if asked.worktree != pinned.worktree {
            format!("it was started {} a worktree", if pinned.worktree { "with" } else { "without" })
        } else if run.workspace.is_some() && asked.workspace != pinned.workspace {
            "it was started in another workspace".to_owned()
        } else if run.concurrency.is_some() && asked.concurrency != pinned.concurrency {
            format!("it was started with a concurrency of {}", pinned.concurrency)
        } else {
            return Ok(());
        };
        Err(started_otherwise(run_id, &difference))
    }

    pub(super) fn pin(&self, run: &NewRun) -> Result<Start> {
        let NewRun { workflow, inputs, lineup, labels, .. } = run.clone();
        let worktree = run.worktree || workflow.worktree;
        let inputs = complete_inputs(&workflow, inputs)?;
        let concurrency = run.concurrency.unwrap_or(self.concurrency_of(&workflow)).max(1);
        let workspace =
            run.workspace.as_ref().map(|folder| self.workspace_name(folder)).transpose()?.unwrap_or_default();
        let budget = run.budget.unwrap_or_default().or(workflow.budget);
        let stubs = self.checked_stubs(run)?;
        let lineup = self.runner().models().lineup_beside(&stubs, &workflow, lineup)?;
        self.runner().models().check_budget(lineup.as_ref(), budget)?;
        let now = self.ledger().now();
        let today = || now.utc().with_timezone(&chrono::Local).date_naive().to_string();
        Ok(Start {
            edition: Edition::CURRENT,
            workflow,
            inputs,
            concurrency,
            budget,
            lineup,
            stubs,
            sources: BTreeMap::new(),
            labels,
            workspace,
            worktree,
            fork: None,
            reuse: None,
            started_at: Some(now),
            date: Some(run.date.clone().unwrap_or_else(today)),
        })
    }

    /// A run that is yet to be recorded, with the results that the run `reuse` has for it by now.
    pub(super) async fn new_run(&self, run_id: Id, mut start: Start, reuse: Option<Id>) -> Result<Run> {
        let Some(source) = reuse else { return Ok(Run::new(run_id, Arc::new(start))) };
        let ledger = self.ledger().clone();
        let (source, reusable) = off_thread(move || results_to_reuse(&ledger, source)).await?;
        start.reuse = Some(source);
        Ok(Run::new(run_id, Arc::new(start)).reusing(reusable))
    }

    /// The lower of the workflow's limit and the host's.
    pub(super) fn concurrency_of(&self, workflow: &Workflow) -> u32 {
        let granted = u32::try_from(self.runner().host().limits.jobs.get()).unwrap_or(u32::MAX);
        workflow.concurrency.unwrap_or(granted).clamp(1, granted)
    }

    fn workspace_name(&self, folder: &Path) -> Result<String> {
        let root = self.runner().workspace();
        let folder = site_in(folder)?.workspace;
        let name = folder.strip_prefix(root).unwrap_or(&folder).to_str().map(str::to_owned);
        name.ok_or_else(|| Error::new(Code::BadInput, format!("the path {} is not UTF-8", folder.display())))
    }
}

/// Fills in the defaults, and refuses inputs that the workflow does not take.
pub(crate) fn complete_inputs(workflow: &Workflow, given: Map<String, Value>) -> Result<Value> {
    let schema = workflow.inputs.as_ref().map_or(&Value::Null, Schema::source);
    let declared: Vec<_> = schema["properties"].as_object().into_iter().flat_map(Map::keys).collect();
    let takes = if declared.is_empty() {
        "it takes none".to_owned()
    } else {
        format!("it takes {}", listed(&declared))
    };
    let is_closed =
        schema.is_null() || schema["additionalProperties"] == false && schema["patternProperties"].is_null();
    if let Some(name) = given.keys().find(|name| is_closed && !declared.contains(name)) {
        let message = format!("{} has no input `{name}`", workflow.name);
        return Err(Error::new(Code::BadInput, message).with_hint(takes).suggest(name, &declared));
    }
    let mut inputs = Value::Object(given);
    if let Some(schema) = &workflow.inputs {
        schema.fill_defaults(&mut inputs);
        if let Some(place) = schema
            .file_places(&inputs)
            .iter()
            .find(|place| inputs.pointer(place).is_some_and(Value::is_string))
        {
            return Err(Error::new(Code::BadInput, format!("the input {place} needs a stored file, and has only a path"))
                .with_hint("give it, as in --input KEY=PATH; a default path is read only when the workflow is run from its file"));
        }
        let hint = "give each input that the workflow declares, as in --input KEY=VALUE";
        schema.validate(&inputs, "/inputs").map_err(|error| error.with_hint(hint))?;
    }
    Ok(inputs)
}

fn started_otherwise(run_id: &Id, difference: &str) -> Error {
    let run = quoted(run_id.as_str());
    Error::new(Code::RunDiffers, format!("the run {run_id} exists, and {difference}")).with_hint(format!(
        "go on with it as it was started by `jobledger resume {run}`, or start another run under a new id"
    ))
}

/// A folder that is not there is the caller's mistake, not a fault.
pub(crate) fn site_in(folder: &Path) -> Result<Site> {
    Site::new(folder).map_err(|error| {
        Error::new(Code::BadInput, error.message()).with_hint("name a folder with --workspace")
    })
}

/// Does blocking work away from the threads that drive runs.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::io("finish a background task", cause))?
}
