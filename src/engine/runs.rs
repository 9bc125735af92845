//! Starts, resumes and forks runs. Each of these gives a [`Driver`], which does the work.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::driver::{Drive, Driver};
use super::history::load;
use super::{Runner, Site, Worktree};
use crate::contract::{Actor, EventType, Id, MATERIALIZER, RunState, check_reason};
use crate::ledger::{Attachments, Commit, Hold, Ledger, RunWrite};
use crate::value::{Schema, diff, equal, pointer, quoted, to_value};
use crate::workflow::run::{Edition, Ladders, Order, Origin, Projection, Run, RunStatus, Start};
use crate::workflow::{Budget, Workflow};
use crate::{Class, Code, Error, Result, error::listed};

/// Leaves room in a job's id for its step and number.
const RUN_ID_CHARS_MAX: usize = 128;
/// Outlasts a status query, which takes a dead driver's lock for a moment to see that it is free.
const PROBE_PAUSE: Duration = Duration::from_millis(100);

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
    pub(super) ledger: Ledger,
    pub(super) runner: Runner,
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
    /// In place of the workflow's.
    pub budget: Option<Budget>,
    /// The most jobs to run at once, in place of the host's and the workflow's limits.
    pub concurrency: Option<u32>,
    pub labels: BTreeMap<String, String>,
    /// The folder that write scopes are relative to. `None` is the host's workspace.
    pub workspace: Option<PathBuf>,
    /// Gives the run its own checkout of the workspace's git repository, even if its workflow does not.
    pub worktree: bool,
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
        let (id, inputs, attachments, lineup, budget, concurrency, labels, workspace, worktree) =
            Default::default();
        Self { id, workflow, inputs, attachments, lineup, budget, concurrency, labels, workspace, worktree }
    }
}

impl Engine {
    /// An engine whose events are recorded as `actor`'s. The actor must be local, or an admin.
    pub fn new(ledger: Ledger, runner: Runner, actor: Actor) -> Self {
        Self { ledger, runner, actor }
    }

    /// The same engine, with its events recorded as another actor's.
    #[must_use]
    pub(crate) fn acting_as(&self, actor: Actor) -> Self {
        Self { actor, ..self.clone() }
    }

    /// The ledger that it records runs in.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// What does its jobs. Functions can be registered there at any time.
    pub fn runner(&self) -> &Runner {
        &self.runner
    }

    /// The host's models by that name, or `None` to leave the choice to the run.
    pub fn lineup(&self, name: Option<&str>) -> Result<Option<Ladders>> {
        name.map(|name| self.runner.models().ladders(Some(name))).transpose()
    }

    /// Starts a run and drives it until it ends, stops, or has to wait.
    pub async fn run(&self, run: NewRun) -> Result<RunStatus> {
        self.start(run).await?.drive(Drive::default()).await
    }

    /// Records a run, or takes up the one that has its id.
    pub async fn start(&self, mut run: NewRun) -> Result<Driver> {
        let id = run.id.clone().map_or_else(|| self.fresh_id(&run.workflow.name), Ok)?;
        let (hold, attachments) = (self.hold(&id).await?, std::mem::take(&mut run.attachments));
        // Looking for the run first would keep this thread for as long as others are writing.
        let recording = async {
            // A workflow that an earlier release declared has not been through today's checks.
            run.workflow.require_no_code_from_values()?;
            let start = self.pin(&run)?;
            if start.worktree {
                let (runner, site) =
                    (self.runner.clone(), site_in(&self.runner.workspace().join(&start.workspace))?);
                off_thread(move || Worktree::require_repository(&runner, &site)).await?;
            }
            let new = Run::new(id.clone(), Arc::new(start));
            self.record(new, attachments, format!("run {}", run.workflow.name)).await
        };
        match recording.await {
            Ok(projection) => Ok(Driver::new(self, projection, hold, None)),
            Err(error) if error.code().class() == Class::Fault || self.ledger.run(&id)?.is_none() => {
                Err(error)
            }
            Err(_) => {
                let projection = self.load(&id).await?;
                self.require_same(&id, &run, projection.run.start())?;
                self.take_up(projection, hold, Resume { budget: run.budget, ..Resume::default() })
            }
        }
    }

    /// Takes up a run after a crash, a wait, an interruption or a halt.
    pub async fn resume(&self, run_id: &Id, resume: Resume) -> Result<Driver> {
        self.ledger.run(run_id)?.ok_or_else(|| run_id.unknown_run())?;
        let hold = self.hold(run_id).await?;
        self.take_up(self.load(run_id).await?, hold, resume)
    }

    /// Records a run that shares every current result of `source` that is not downstream of a step.
    pub async fn fork(&self, source: &Id, fork: Fork) -> Result<Driver> {
        self.fork_with(source, fork, false).await
    }

    /// The same. If `as_declared`, the fork gets the workflow's own budget and concurrency, not the other run's.
    pub(crate) async fn fork_with(&self, source: &Id, fork: Fork, as_declared: bool) -> Result<Driver> {
        let Projection { run, position, .. } = self.load(source).await?;
        let mut start = Start::clone(run.start());
        if as_declared {
            start.budget = start.workflow.budget;
            start.concurrency = self.concurrency_of(&start.workflow);
        }
        let reason = format!("fork {source} from {}", fork.from);
        start.fork = Some(Origin { run_id: source.clone(), position, from: fork.from.clone() });
        start.lineup = self.runner.models().lineup_for(&start.workflow, fork.lineup.or(start.lineup))?;
        self.runner.models().check_budget(start.lineup.as_ref(), start.budget)?;
        start.labels.clear();
        let id = fork.id.map_or_else(|| self.fresh_id(&start.workflow.name), Ok)?;
        let run = run.fork(id, Arc::new(start), &fork.from)?;
        let hold = self.hold(run.id()).await?;
        Ok(Driver::new(self, self.record(run, Attachments::default(), reason).await?, hold, None))
    }

    pub(super) async fn load(&self, run_id: &Id) -> Result<Projection> {
        let (ledger, run_id) = (self.ledger.clone(), run_id.clone());
        off_thread(move || load(&ledger, &run_id)).await
    }

    pub(super) async fn hold(&self, run_id: &Id) -> Result<Hold> {
        if run_id.as_str().chars().count() > RUN_ID_CHARS_MAX {
            return Err(Error::new(
                Code::BadId,
                format!("a run's id has at most {RUN_ID_CHARS_MAX} characters"),
            ));
        }
        match self.ledger.hold_run(run_id) {
            Err(error) if error.code() == Code::RunHeld => tokio::time::sleep(PROBE_PAUSE).await,
            held => return held,
        }
        self.ledger.hold_run(run_id)
    }

    fn fresh_id(&self, workflow: &str) -> Result<Id> {
        let name = id_stem(workflow);
        loop {
            let id = Id::new(&format!("{name}-{:08x}", rand::random::<u32>()))?;
            if self.ledger.run(&id)?.is_none() {
                return Ok(id);
            }
        }
    }

    /// Refuses a request that is not the one which started the run `run_id`, since the run would ignore
    /// whatever differs. A budget may differ: it is passed on, as by a resume.
    pub(crate) fn require_same(&self, run_id: &Id, run: &NewRun, pinned: &Start) -> Result<()> {
        let (theirs, ours) = (&pinned.workflow.name, &run.workflow.name);
        if theirs != ours {
            return Err(Error::new(
                Code::RunDiffers,
                format!("{run_id} is a run of {theirs}, not of {ours}"),
            ));
        }
        if !equal(&to_value(&run.workflow), &to_value(&pinned.workflow)) {
            return Err(started_otherwise(run_id, "the workflow has been edited since"));
        }
        let asked = self.pin(run)?;
        let lineup_name = |start: &Start| start.lineup.as_ref().map(|lineup| lineup.name.clone());
        let difference = if !equal(&asked.inputs, &pinned.inputs) {
            let changed = diff(&pinned.inputs, &asked.inputs).leaves;
            let names: BTreeSet<_> = changed.iter().filter_map(|path| pointer::first(path)).collect();
            format!("it was started with other inputs: {}", listed(names))
        } else if lineup_name(&asked) != lineup_name(pinned)
            || run.lineup.is_some() && asked.lineup != pinned.lineup
        {
            "it was started with another lineup".to_owned()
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

    fn pin(&self, run: &NewRun) -> Result<Start> {
        let NewRun { workflow, inputs, lineup, labels, .. } = run.clone();
        let worktree = run.worktree || workflow.worktree;
        let inputs = complete_inputs(&workflow, inputs)?;
        let concurrency = run.concurrency.unwrap_or(self.concurrency_of(&workflow)).max(1);
        let workspace =
            run.workspace.as_ref().map(|folder| self.workspace_name(folder)).transpose()?.unwrap_or_default();
        let budget = run.budget.unwrap_or_default().or(workflow.budget);
        let lineup = self.runner.models().lineup_for(&workflow, lineup)?;
        self.runner.models().check_budget(lineup.as_ref(), budget)?;
        Ok(Start {
            edition: Edition::CURRENT,
            workflow,
            inputs,
            concurrency,
            budget,
            lineup,
            labels,
            workspace,
            worktree,
            fork: None,
        })
    }

    /// The lower of the workflow's limit and the host's.
    fn concurrency_of(&self, workflow: &Workflow) -> u32 {
        let granted = u32::try_from(self.runner.host().limits.jobs.get()).unwrap_or(u32::MAX);
        workflow.concurrency.unwrap_or(granted).clamp(1, granted)
    }

    fn workspace_name(&self, folder: &Path) -> Result<String> {
        let (root, folder) = (self.runner.workspace(), site_in(folder)?.workspace);
        let name = folder.strip_prefix(root).unwrap_or(&folder).to_str().map(str::to_owned);
        name.ok_or_else(|| Error::new(Code::BadInput, format!("the path {} is not UTF-8", folder.display())))
    }

    async fn record(&self, run: Run, attachments: Attachments, reason: String) -> Result<Projection> {
        let write = RunWrite {
            run_id: run.id().clone(),
            expected_revision: Some(0),
            kind: EventType::RunStarted,
            state: Some(RunState::Running),
            layer: MATERIALIZER.into(),
            reason,
            content: to_value(run.start()),
            key: None,
        };
        let committed =
            self.ledger.commit_async(Commit { attachments, ..Commit::new(&self.actor) }.with(write)).await?;
        let started = committed.events().last().expect("a run's write always records an event");
        Ok(Projection::new(run, started))
    }

    pub(super) fn take_up(&self, projection: Projection, hold: Hold, resume: Resume) -> Result<Driver> {
        let order = self.order_for(&projection, resume)?;
        Ok(Driver::new(self, projection, hold, order))
    }

    /// Fails as [`Engine::resume`] would for what `resume` asks, without taking the run from its driver.
    pub(crate) async fn check_resume(&self, run_id: &Id, resume: &Resume) -> Result<()> {
        self.order_for(&self.load(run_id).await?, resume.clone()).map(drop)
    }

    fn order_for(&self, projection: &Projection, resume: Resume) -> Result<Option<Order>> {
        let (run, Resume { rework: steps, reason, budget }) = (&projection.run, resume);
        self.runner.models().check_budget(run.start().lineup.as_ref(), budget.unwrap_or_default())?;
        let order = if steps.is_empty() {
            (!run.is_over() && (run.is_interrupted() || budget.is_some())).then_some(Order::Resume { budget })
        } else if run.is_over() {
            return Err(closed(projection));
        } else {
            check_reason(&reason)?;
            run.check_rework(&steps)?;
            Some(Order::Rework { steps, by: self.actor.name().to_owned(), reason, budget })
        };
        Ok(order)
    }
}

/// The start of a made-up id for a run of this workflow.
pub(super) fn id_stem(workflow: &str) -> String {
    let name: String =
        workflow.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).take(40).collect();
    let name = Id::plain_text(&name);
    match name.trim_start_matches('-') {
        "" => "run".to_owned(),
        stem => stem.to_owned(),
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

pub(super) fn closed(projection: &Projection) -> Error {
    let message = format!("{} has ended as {}", projection.run.id(), projection.state);
    Error::new(Code::RunClosed, message).with("state", projection.state)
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
