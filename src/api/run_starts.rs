//! Requests that set a run going, and who may send each. The answering process drives the run in the background.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ApiCall, Definition, Request, Subject};
use crate::contract::{ADMIN, Actor, Id};
use crate::engine::{Engine, Fork, NewRun, Opened, Resume, files_in_inputs, first_event};
use crate::value::{self, FileRef};
use crate::workflow::run::{Projection, RunStatus, Stubs};
use crate::workflow::{Budget, Workflow};
use crate::{Code, Error, Result};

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
    /// Fixed results that steps get in place of their work, by step. It needs `admin`.
    #[serde(skip_serializing_if = "Stubs::is_empty")]
    pub stubs: Stubs,
    /// A run that the caller may read. Its results stand in for jobs with the same capability, inputs and model.
    pub reuse: Option<Id>,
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

impl Request for StartRun {
    type Reply = RunStatus;

    async fn answer(self, mut call: ApiCall) -> Result<RunStatus> {
        let engine = call.engine().await?;
        let receiving = call.clone().blocking(move |call| Ok((self.receive(&call)?, self)));
        let (workflow, request) = receiving.await?;
        let run = NewRun {
            id: request.run_id,
            inputs: request.inputs,
            attachments: std::mem::take(&mut call.attachments),
            lineup: engine.lineup(request.lineup.as_deref())?,
            reuse: request.reuse,
            stubs: request.stubs,
            budget: request.budget,
            concurrency: request.concurrency,
            workspace: call.service.settings().start_in.clone(),
            worktree: request.worktree,
            ..NewRun::new(Arc::new(workflow))
        };
        let opened = engine.open(run, request.key.as_deref()).await?;
        call.set_going(&engine, opened, request.budget).await
    }
}

impl StartRun {
    /// The workflow, if the caller may start it in this way and its input files have arrived.
    fn receive(&self, call: &ApiCall) -> Result<Workflow> {
        if self.definition.is_some() || self.budget.is_some() || self.concurrency.is_some() {
            call.require_admin("start a workflow that is not declared, or other than as declared")?;
        }
        if let Some(source) = &self.reuse {
            call.check(&[Subject::Run(source)])?;
        }
        if !self.stubs.is_empty() {
            let hint = "start the run without stubs, or try them on a ledger of your own";
            call.require_admin("give a step a fixed result").map_err(|error| error.with_hint(hint))?;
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
            let mut completed = Value::Object(self.inputs.clone());
            if let Some(schema) = &workflow.inputs {
                schema.fill_defaults(&mut completed);
            }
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
        let Self { run_id, rework, reason, budget, key } = self;
        if budget.is_some() {
            call.require_admin("change a run's budget")?;
        }
        let id = run_id.clone();
        call.clone().blocking(move |call| call.require_allowed(&id, true)).await?;
        call.engine().await?.set_going(&run_id, Resume { rework, reason, budget }, key).await
    }
}

impl Request for ForkRun {
    type Reply = RunStatus;

    async fn answer(self, call: ApiCall) -> Result<RunStatus> {
        let source = self.run_id.clone();
        call.clone().blocking(move |call| call.require_allowed(&source, false)).await?;
        let engine = call.engine().await?;
        let fork = Fork { id: self.new_id, from: self.from, lineup: engine.lineup(self.lineup.as_deref())? };
        let as_declared = !call.actor.has(ADMIN);
        let opened = engine.open_fork(&self.run_id, fork, self.key.as_deref(), as_declared).await?;
        call.set_going(&engine, opened, None).await
    }
}

impl ApiCall {
    /// An engine that records a run in the caller's name. It outlives their token, so this is the last check of that.
    pub(super) async fn engine(&self) -> Result<Engine> {
        self.ledger().check_token_async(&self.actor).await?;
        let actor = Actor::engine_for(self.actor.name(), self.actor.is_authenticated());
        let engine = Engine::on(self.service.supervisor().await?.clone(), actor);
        // A request may name a lineup that has just been added to the host's settings.
        engine.runner().refresh().await?;
        Ok(engine)
    }

    async fn set_going(self, engine: &Engine, opened: Opened, budget: Option<Budget>) -> Result<RunStatus> {
        let run_id = match opened {
            Opened::New(driver) => return driver.spawn().await,
            Opened::Earlier(run_id) => run_id,
        };
        // A key, or an id that another request took first, can lead to a run that is not the caller's.
        let id = run_id.clone();
        self.blocking(move |call| {
            call.check(&[Subject::NewRun(&id)]).and_then(|()| call.require_allowed(&id, true))
        })
        .await?;
        engine.set_going(&run_id, Resume { budget, ..Resume::default() }, None).await
    }

    /// Drives a run that is the caller's to resume, unless another process does.
    pub(super) async fn take_up(&self, run_id: &Id) -> Result<RunStatus> {
        let id = run_id.clone();
        self.clone().blocking(move |call| call.require_allowed(&id, true)).await?;
        self.engine().await?.set_going(run_id, Resume::default(), None).await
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
        if self.actor.has(ADMIN) {
            return Ok(());
        }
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
