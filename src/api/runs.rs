//! Requests about runs. A run that is started or resumed here is driven in the answering process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Call, Definition, Request, block_on, queries::cut, unblock};
use crate::contract::{ADMIN, Event, Id, RunState};
use crate::engine::{self, Engine, Fork, NewRun, Resume};
use crate::ledger::{Filter, Listing, RunSummary};
use crate::value::{self, FileRef, is_default};
use crate::workflow::run::{Projection, Replay, RunStatus, Start};
use crate::workflow::{Budget, Workflow};
use crate::{Code, Error, Result};

/// Shorter than the time after which proxies commonly give up.
const WAIT_SECONDS_MAX: u64 = 50;
/// How long, and how often, a repeat looks for the result of a first request that is still in progress.
const REPEAT_PATIENCE: Duration = Duration::from_secs(5);
const REPEAT_PAUSE: Duration = Duration::from_millis(20);

/// Starts a run of a declared `workflow` or, for an admin, of a `definition`. The reply comes at once.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StartRun {
    /// If this run exists, it is resumed with what it pinned.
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
    /// Gives the run its own checkout of the workspace's git repository. It needs `admin`.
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

/// Starts a run that shares every result of another that is not `from` or downstream of it.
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

/// Ends a run for good, and cancels its open jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelRun {
    pub run_id: Id,
    pub reason: String,
    /// Accepted as on every write, though a cancel is safe to repeat without one.
    pub key: Option<String>,
}

/// Where a run stands.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRun {
    pub run_id: Id,
    /// Waits up to this many seconds, and at most 50, until the run has stopped or can only wait for others.
    pub wait: Option<u64>,
}

/// Where a run stands once it has stopped or needs an approval. This waits for outside workers too.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitRun {
    pub run_id: Id,
    /// The most seconds to wait, up to 50. After that it answers where the run stands then.
    pub wait: u64,
}

/// A page of runs, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListRuns {
    pub state: Option<RunState>,
    /// Only those started after this position.
    pub after: Option<u64>,
    /// Only those started before this position.
    pub before: Option<u64>,
    /// The most to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
    pub newest_first: bool,
}

/// Decides a run again from its recorded results, and compares. It runs nothing and writes nothing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayRun {
    pub run_id: Id,
    /// Finds the first decision or contract that this edited workflow would change.
    pub definition: Option<Definition>,
    /// Ignored, for clients that send one with every POST.
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunStarted {
    #[serde(flatten)]
    pub status: RunStatus,
    /// If the run existed already: what in the request differs from what it pinned, and was not used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub differs: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunPage {
    pub runs: Vec<RunSummary>,
    /// If there are more: the `after` of the next page or, newest first, its `before`.
    pub next: Option<u64>,
}

impl Request for StartRun {
    type Reply = RunStarted;

    fn answer(self, call: Call) -> Result<RunStarted> {
        unless_overtaken(self.key.is_some(), || self.clone().start(call.clone()))
    }
}

impl StartRun {
    fn start(self, mut call: Call) -> Result<RunStarted> {
        let (engine, has_key) = (call.engine()?, self.key.is_some());
        let run = self.into_run(&mut call, &engine)?;
        let exists = |run_id: &&Id| call.ledger().run(run_id).is_ok_and(|found| found.is_some());
        let Some(run_id) = run.id.as_ref().filter(exists).cloned() else {
            let status = block_on(call.drive(engine.start(run)))?;
            return Ok(RunStarted { status, differs: None });
        };
        let differs = run.difference(&*call.require_allowed(&run_id, true)?)?;
        if let Some(differs) = differs.filter(|_| has_key) {
            return Err(Error::new(Code::KeyReused, format!("{run_id} exists, and {differs}")));
        }
        let status = block_on(call.go_on(&run_id, Resume { budget: run.budget, ..Resume::default() }, None))?;
        Ok(RunStarted { status, differs: differs.map(str::to_owned) })
    }

    fn into_run(self, call: &mut Call, engine: &Engine) -> Result<NewRun> {
        if self.definition.is_some() || self.budget.is_some() || self.concurrency.is_some() || self.worktree {
            call.require_admin("start a workflow that is not declared, or other than as declared")?;
        }
        let workflow: Workflow = match (&self.workflow, &self.definition) {
            (Some(name), None) => value::from_value(&*call.ledger().workflow(name)?)?,
            (None, Some(definition)) => call.receive(definition)?,
            _ => return Err(Error::new(Code::BadInput, "give either `workflow` or `definition`")),
        };
        let inputs = Value::Object(self.inputs.clone());
        for place in workflow.inputs.iter().flat_map(|schema| schema.file_places(&inputs)) {
            let file = inputs.pointer(&place).and_then(FileRef::from_value);
            file.map_or(Ok(()), |file| call.require_arrived(&file))?;
        }
        let keyed = self.key.map(|key| engine.keyed_id(&workflow.name, &key)).transpose()?;
        Ok(NewRun {
            id: self.run_id.or(keyed),
            inputs: self.inputs,
            attachments: std::mem::take(&mut call.attachments),
            lineup: engine.lineup(self.lineup.as_deref())?,
            budget: self.budget,
            concurrency: self.concurrency,
            worktree: self.worktree,
            ..NewRun::new(Arc::new(workflow))
        })
    }
}

impl Request for ResumeRun {
    type Reply = RunStatus;

    fn answer(self, call: Call) -> Result<RunStatus> {
        let Self { run_id, rework, reason, budget, key } = self;
        if budget.is_some() {
            call.require_admin("change a run's budget")?;
        }
        call.require_allowed(&run_id, true)?;
        let resume = Resume { rework, reason, budget };
        unless_overtaken(key.is_some(), || block_on(call.go_on(&run_id, resume.clone(), key.clone())))
    }
}

impl Request for ForkRun {
    type Reply = RunStatus;

    fn answer(self, call: Call) -> Result<RunStatus> {
        call.require_allowed(&self.run_id, false)?;
        let engine = call.engine()?;
        let fork = Fork { id: self.new_id, from: self.from, lineup: engine.lineup(self.lineup.as_deref())? };
        unless_overtaken(self.key.is_some(), || {
            match engine.keyed_fork(&self.run_id, fork.clone(), self.key.as_deref())? {
                (_, Some(made)) => block_on(call.go_on(&made, Resume::default(), None)),
                (fork, None) => block_on(call.drive(engine.fork(&self.run_id, fork))),
            }
        })
    }
}

impl Request for CancelRun {
    type Reply = RunStatus;

    fn answer(self, call: Call) -> Result<RunStatus> {
        engine::cancel_run(call.ledger(), &call.actor, &self.run_id, &self.reason)
    }
}

impl Request for GetRun {
    type Reply = RunStatus;

    fn answer(self, call: Call) -> Result<RunStatus> {
        match self.wait {
            Some(_) => block_on(self.answer_async(call)),
            None => engine::run_status(call.ledger(), &self.run_id),
        }
    }

    async fn answer_async(self, call: Call) -> Result<RunStatus> {
        if let Some(seconds) = self.wait {
            call.wait_for(seconds, call.service.until_at_rest(&self.run_id)).await?;
        }
        call.run_status(self.run_id, None).await
    }
}

impl Request for AwaitRun {
    type Reply = RunStatus;

    fn answer(self, call: Call) -> Result<RunStatus> {
        block_on(self.answer_async(call))
    }

    async fn answer_async(self, call: Call) -> Result<RunStatus> {
        let settled = async {
            loop {
                call.service.until_at_rest(&self.run_id).await?;
                let (ledger, run_id) = (call.ledger().clone(), self.run_id.clone());
                let (after, status) =
                    unblock(move || Ok((Some(ledger.position()?), engine::run_status(&ledger, &run_id)?)))
                        .await?;
                if is_stopped(status.state) || !status.approvals.is_empty() {
                    return Ok(status);
                }
                // A status costs the whole run, so it is not read again for each worker's job.
                let mut news = call.ledger().follow(Filter { after, ..Filter::of(&self.run_id) });
                let may_settle = |event: &Arc<Event>| {
                    event.state.is_some_and(is_stopped)
                        || event.approval.is_some_and(|state| !state.allows_start())
                };
                while !news.next().await?.iter().any(may_settle) {}
            }
        };
        let settled = call.wait_for(self.wait, settled).await?;
        call.run_status(self.run_id, settled).await
    }
}

fn is_stopped(state: RunState) -> bool {
    !matches!(state, RunState::Running | RunState::Waiting)
}

impl Request for ListRuns {
    type Reply = RunPage;

    fn answer(self, call: Call) -> Result<RunPage> {
        let Self { state, after, before, limit, newest_first } = self;
        let size = call.page_size(limit);
        let listing = Listing { after, before, limit: size.checked_add(1), newest_first };
        let mut runs =
            call.ledger().runs(&listing, |its_state| state.is_none_or(|state| state == its_state))?;
        let next = cut(&mut runs, size).map(|last| last.created_position);
        Ok(RunPage { runs, next })
    }
}

impl Request for ReplayRun {
    type Reply = Replay;

    fn answer(self, call: Call) -> Result<Replay> {
        let edited = self.definition.map(|definition| definition.check(call.ledger())).transpose()?;
        engine::replay(call.ledger(), &self.run_id, edited.map(Arc::new))
    }
}

impl Call {
    /// `None` if the time is up first, or the service stops.
    async fn wait_for<T>(&self, seconds: u64, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let (work, seconds) =
            (self.service.stopping().run_until_cancelled(work), seconds.min(WAIT_SECONDS_MAX));
        tokio::time::timeout(Duration::from_secs(seconds), work).await.ok().flatten().transpose()
    }

    /// A run's status after a wait, during which the token may have been revoked.
    async fn run_status(self, run_id: Id, known: Option<RunStatus>) -> Result<RunStatus> {
        unblock(move || {
            self.ledger().check_token(&self.actor)?;
            known.map_or_else(|| engine::run_status(self.ledger(), &run_id), Ok)
        })
        .await
    }

    fn require_admin(&self, action: &str) -> Result<()> {
        self.actor.require(ADMIN).map_err(|error| {
            error
                .followed_by(&format!(", so cannot {action}"))
                .with_hint("an admin can declare it with `jobledger workflow add FILE`")
        })
    }

    /// What a run pinned, if the caller may set that going: a declared workflow in the server's own
    /// workspace or, if `own_suffices`, whatever they started here themselves.
    fn require_allowed(&self, run_id: &Id, own_suffices: bool) -> Result<Arc<Start>> {
        self.ledger().run(run_id)?.ok_or_else(|| run_id.unknown_run())?;
        let first = self.ledger().log(&Filter { limit: Some(1), ..Filter::of(run_id) })?.events.pop();
        let first = first.ok_or_else(|| run_id.unknown_run())?;
        let pinned = Projection::read_start(&first)?;
        let is_own = own_suffices && first.authenticated && first.actor == self.actor.name();
        let declared = self.ledger().workflow(&pinned.workflow.name);
        let is_declared =
            declared.is_ok_and(|declared| value::equal(&declared, &value::to_value(&pinned.workflow)));
        if !(is_own || is_declared && pinned.workspace.is_empty() && !pinned.worktree) {
            self.require_admin("go on with a run of a workflow that is not declared")?;
        }
        Ok(pinned)
    }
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
