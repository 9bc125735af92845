//! Requests that set a run going. Each comes down to a [`Course`], which the answering process drives
//! in the background, and which the command line drives itself on a ledger in a folder.

use std::time::{Duration, Instant};
use std::{path::PathBuf, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ApiCall, Definition, Request, Subject, block_on};
use crate::contract::{ADMIN, Actor, Event, Id};
use crate::engine::{Driver, Engine, Fork, NewRun, Resume, complete_inputs, files_in_inputs};
use crate::ledger::{Attachments, Filter, Ledger};
use crate::value::{self, FileRef};
use crate::workflow::run::{Projection, RunStatus};
use crate::workflow::{Budget, Workflow};
use crate::{Code, Error, Result};

/// How long, and how often, a repeat looks for the result of a first request that is still in progress.
const REPEAT_PATIENCE: Duration = Duration::from_secs(5);
const REPEAT_PAUSE: Duration = Duration::from_millis(20);

/// Starts a run of a declared `workflow` or, for an admin, of a `definition`. The reply comes at once.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StartRun {
    /// If this run exists, the same request resumes it, and any other is refused.
    pub run_id: Option<Id>,
    /// The name of a declared workflow.
    pub workflow: Option<String>,
    pub definition: Option<Definition>,
    /// Files are given as references to stored artifacts.
    pub inputs: Map<String, Value>,
    /// A lineup or a model in the host's settings.
    pub lineup: Option<String>,
    /// In place of the workflow's. It needs `admin`.
    pub budget: Option<Budget>,
    /// The most jobs to run at once. It needs `admin`.
    pub concurrency: Option<u32>,
    /// Gives the run its own checkout of the workspace's git repository. It needs `admin`, unless the
    /// workflow says `worktree: true` itself.
    pub worktree: bool,
    /// An idempotency key. Without a `run_id`, the run's id is derived from it.
    pub key: Option<String>,
}

/// Goes on with a run after an interruption or, with `rework`, after a halt.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeRun {
    pub run_id: Id,
    /// Steps to send the work back to.
    #[serde(default)]
    pub rework: Vec<String>,
    /// The feedback that those steps get.
    #[serde(default)]
    pub reason: String,
    /// In place of the run's. It needs `admin`.
    pub budget: Option<Budget>,
    /// An idempotency key: a repeat orders no second rework.
    pub key: Option<String>,
}

/// Starts a run that shares every result of another that is not `from` or downstream of it. Unless an admin
/// asks, it gets the workflow's own budget and concurrency.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRun {
    pub run_id: Id,
    /// The first step to run again.
    pub from: String,
    pub new_id: Option<Id>,
    /// In place of the other run's.
    pub lineup: Option<String>,
    /// An idempotency key. Without a `new_id`, the run's id is derived from it.
    pub key: Option<String>,
}

/// What the engine is to do for a request, once its key and any earlier run have been considered.
pub(crate) enum Course {
    Start(Box<NewRun>),
    Fork { source: Id, fork: Fork, as_declared: bool },
    Resume { run_id: Id, resume: Resume, key: Option<String> },
}

impl Course {
    pub async fn driver(self, engine: &Engine) -> Result<Driver> {
        match self {
            Self::Start(run) => engine.start(*run).await,
            Self::Fork { source, fork, as_declared } => engine.fork_with(&source, fork, as_declared).await,
            Self::Resume { run_id, resume, key } => engine.resume_once(&run_id, resume, key).await,
        }
    }

    fn go_on(run_id: Id, budget: Option<Budget>) -> Self {
        Self::Resume { run_id, resume: Resume { budget, ..Resume::default() }, key: None }
    }
}

impl Request for StartRun {
    type Reply = RunStatus;

    async fn answer(self, call: ApiCall) -> Result<RunStatus> {
        call.blocking(move |call| {
            let (engine, workflow) = (call.engine()?, Arc::new(self.receive(&call)?));
            unless_overtaken(self.key.is_some(), || {
                let course = self.course(&engine, workflow.clone(), call.attachments.clone(), None)?;
                if let Course::Resume { run_id, .. } = &course {
                    call.require_allowed(run_id, true)?;
                }
                call.pursue(&engine, course)
            })
        })
        .await
    }
}

impl StartRun {
    /// The course for the checked `workflow`.
    pub(crate) fn course(
        &self,
        engine: &Engine,
        workflow: Arc<Workflow>,
        attachments: Attachments,
        workspace: Option<PathBuf>,
    ) -> Result<Course> {
        let keyed = self.key.as_ref().map(|key| engine.keyed_id(&workflow.name, key)).transpose()?;
        let run = NewRun {
            id: self.run_id.clone().or(keyed),
            inputs: self.inputs.clone(),
            attachments,
            lineup: engine.lineup(self.lineup.as_deref())?,
            budget: self.budget,
            concurrency: self.concurrency,
            workspace,
            worktree: self.worktree,
            ..NewRun::new(workflow)
        };
        let run_id = match &run.id {
            Some(run_id) if engine.ledger().run(run_id)?.is_some() => run_id.clone(),
            _ => return Ok(Course::Start(run.into())),
        };
        let pinned = Projection::read_start(&*first_event(engine.ledger(), &run_id)?)?;
        match engine.require_same(&run_id, &run, &pinned) {
            Ok(()) => Ok(Course::go_on(run_id, self.budget)),
            Err(error) if self.key.is_some() && error.code() == Code::RunDiffers => {
                Err(Error::new(Code::KeyReused, error.message()))
            }
            Err(error) => Err(error),
        }
    }

    /// The workflow, if the caller may start it in this way and its input files have arrived.
    fn receive(&self, call: &ApiCall) -> Result<Workflow> {
        if self.definition.is_some() || self.budget.is_some() || self.concurrency.is_some() {
            call.require_admin("start a workflow that is not declared, or other than as declared")?;
        }
        let workflow: Workflow = match (&self.workflow, &self.definition) {
            (Some(name), None) => value::from_value(&*call.ledger().workflow(name)?)?,
            (None, Some(definition)) => call.receive(definition)?,
            _ => return Err(Error::new(Code::BadInput, "give either `workflow` or `definition`")),
        };
        if self.worktree && !workflow.worktree {
            let hint = "an admin can declare the workflow with `worktree: true`";
            call.require_admin("ask for a worktree").map_err(|error| error.with_hint(hint))?;
        }
        if !call.actor.reads_all() {
            // A default can complete a reference of which the caller gave only the digest.
            let completed = complete_inputs(&workflow, self.inputs.clone())?;
            let declared = FileRef::all_in(&value::to_value(&workflow));
            let mut named = completed.as_object().map(files_in_inputs).unwrap_or_default();
            named.retain(|file| !declared.contains(file));
            call.check(&[Subject::Files(&named)])?;
        }
        let inputs = Value::Object(self.inputs.clone());
        for place in workflow.inputs.iter().flat_map(|schema| schema.file_places(&inputs)) {
            let file = inputs.pointer(&place).and_then(FileRef::from_value);
            file.map_or(Ok(()), |file| call.require_arrived(&file))?;
        }
        Ok(workflow)
    }
}

impl Request for ResumeRun {
    type Reply = RunStatus;

    async fn answer(self, call: ApiCall) -> Result<RunStatus> {
        call.blocking(move |call| {
            if self.budget.is_some() {
                call.require_admin("change a run's budget")?;
            }
            call.require_allowed(&self.run_id, true)?;
            let engine = call.engine()?;
            unless_overtaken(self.key.is_some(), || call.pursue(&engine, self.clone().course()))
        })
        .await
    }
}

impl ResumeRun {
    pub(crate) fn course(self) -> Course {
        let Self { run_id, rework, reason, budget, key } = self;
        Course::Resume { run_id, resume: Resume { rework, reason, budget }, key }
    }
}

impl Request for ForkRun {
    type Reply = RunStatus;

    async fn answer(self, call: ApiCall) -> Result<RunStatus> {
        call.blocking(move |call| {
            call.require_allowed(&self.run_id, false)?;
            let engine = call.engine()?;
            let as_declared = !call.actor.has(ADMIN);
            unless_overtaken(self.key.is_some(), || {
                call.pursue(&engine, self.clone().course_with(&engine, as_declared)?)
            })
        })
        .await
    }
}

impl ForkRun {
    /// The course for someone with direct access.
    pub(crate) fn course(self, engine: &Engine) -> Result<Course> {
        self.course_with(engine, false)
    }

    fn course_with(self, engine: &Engine, as_declared: bool) -> Result<Course> {
        let fork = Fork { id: self.new_id, from: self.from, lineup: engine.lineup(self.lineup.as_deref())? };
        Ok(match engine.keyed_fork(&self.run_id, fork, self.key.as_deref())? {
            (_, Some(made)) => Course::go_on(made, None),
            (fork, None) => Course::Fork { source: self.run_id, fork, as_declared },
        })
    }
}

impl ApiCall {
    /// A key, or an id that another request takes first, can lead to a run that is not the caller's.
    fn pursue(&self, engine: &Engine, course: Course) -> Result<RunStatus> {
        if let Course::Resume { run_id, resume, key } = course {
            self.check(&[Subject::NewRun(&run_id)])?;
            return block_on(self.go_on(&run_id, resume, key));
        }
        block_on(self.drive(async {
            let driver = course.driver(engine).await?;
            self.check(&[Subject::NewRun(driver.id())])?;
            Ok(driver)
        }))
    }

    fn require_admin(&self, action: &str) -> Result<()> {
        self.actor.require(ADMIN).map_err(|error| {
            error
                .followed_by(&format!(", so cannot {action}"))
                .with_hint("an admin can declare it with `jobledger workflow add FILE`")
        })
    }

    /// Whether the caller may set a run going again: one of a declared workflow in the server's own
    /// workspace or, if `own_suffices`, whatever they started here themselves.
    fn require_allowed(&self, run_id: &Id, own_suffices: bool) -> Result<()> {
        let first = first_event(self.ledger(), run_id)?;
        let pinned = Projection::read_start(&first)?;
        let is_own =
            own_suffices && first.authenticated && Actor::same_person(&first.actor, self.actor.name());
        let declared = self.ledger().workflow(&pinned.workflow.name);
        let is_declared =
            declared.is_ok_and(|declared| value::equal(&declared, &value::to_value(&pinned.workflow)));
        if is_own || is_declared && pinned.workspace.is_empty() && pinned.worktree == pinned.workflow.worktree
        {
            return Ok(());
        }
        self.require_admin("go on with a run of a workflow that is not declared")
    }
}

fn first_event(ledger: &Ledger, run_id: &Id) -> Result<Arc<Event>> {
    ledger.run(run_id)?.ok_or_else(|| run_id.unknown_run())?;
    let first = ledger.log(&Filter { limit: Some(1), ..Filter::of(run_id) })?.events.pop();
    first.ok_or_else(|| run_id.unknown_run())
}

/// A repeat under a key can arrive while the first request is recording the run, and so has it.
fn unless_overtaken<T>(has_key: bool, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if has_key && error.code() == Code::RunHeld && began.elapsed() < REPEAT_PATIENCE => {
                std::thread::sleep(REPEAT_PAUSE);
            }
            answered => return answered,
        }
    }
}
