//! Runs one started job: a command in its fresh, confined folder, a Rust function, a model call or a coding agent.
//!
//! The runner writes nothing of that job to the log. It returns what the job produced, for the caller to commit.

mod agent;
mod collect;
mod command;
mod confine;
mod debug;
mod environment;
mod folder;
mod function;
mod handover;
mod host_paths;
mod invocation;
mod judge;
pub(crate) mod live;
mod mcp;
mod preflight;
pub(crate) mod process;
mod prompt;
mod report;
pub(crate) mod resources;
mod scratch;
mod script;
mod secret_like;
mod secrets;
mod settings;
mod store;
mod threads;
mod traceability;
mod worktree;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Instant,
};

use parking_lot::{Mutex, RwLock};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::{
    Host,
    model::{Models, Planner},
};
use crate::contract::{Capability, Contract, Failure, Id, Outcome, Span};
use crate::ledger::{Attachments, Ledger};
use crate::workflow::run::{Edition, Stub};
use crate::{Error, Result};
pub use agent::AgentContext;
pub(crate) use debug::{JobToRestore, RestoredJob};
pub(super) use folder::Layout;
pub use function::{Call, CallError, Outage};
pub use handover::Claim;
pub(crate) use handover::{check_file_schemas, hand_over, take_back};
pub(super) use handover::{measure_stored, measure_stub};
pub(super) use host_paths::host_name;
pub(super) use judge::judge_file;
use live::Live;
pub(crate) use mcp::{Mask, ServerCommand};
pub use report::read as read_report;
use scratch::{FreshFolder, Scratch};
pub(crate) use secrets::MASKED;
use secrets::Secrets;
use settings::{FileVersion, SettingsCell};
pub(super) use threads::offload;
pub(crate) use worktree::PruneOptions;
pub use worktree::{Checkout, Worktree};

/// Runs jobs on this host, within its grants and limits. Clones share their registered functions.
#[derive(Clone)]
pub struct Runner {
    shared: Arc<RunnerState>,
    settings: Arc<SettingsCell>,
}

/// A runner under one version of the host's settings. A job keeps the executor that it began with, so it
/// never mixes the grants of one version with the hidden paths of another.
struct Executor {
    shared: Arc<RunnerState>,
    host: Arc<Host>,
    models: Models,
    paths: host_paths::HostPaths,
    /// Made when a command is first confined.
    survey: Mutex<Option<Arc<confine::Survey>>>,
}

/// The part of a runner that outlasts a change of settings.
struct RunnerState {
    ledger: Ledger,
    functions: RwLock<HashMap<String, function::Function>>,
    /// Made when a job first needs a folder.
    scratch: Mutex<Option<Arc<Scratch>>>,
    can_cover: OnceLock<bool>,
    /// What git must read outside each checkout that is open.
    borrowed: Mutex<HashMap<PathBuf, Vec<PathBuf>>>,
    /// Every secret that a run on this runner uses.
    secrets: Mutex<Secrets>,
    mcp_servers: mcp::ServerPool,
}

/// Where a run's commands work, and whether they are confined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Site {
    /// The user's own folder, as an absolute path without symlinks.
    pub workspace: PathBuf,
    /// Lets commands read and write wherever the user can.
    pub unconfined: bool,
}

/// A job that has been started in the ledger.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Work {
    pub run_id: Id,
    /// The edition of the job's run.
    pub edition: Edition,
    pub contract: Contract,
    pub capability: Arc<Capability>,
    pub site: Arc<Site>,
    /// `$JOBLEDGER_KEY`: the same for a job and for those that replace it.
    pub key: String,
    /// Set if the job's output is a plan, so that a model is asked again for one that the run would refuse.
    pub planner: Option<Planner>,
    /// The result that it gets in place of its work.
    pub stub: Option<Stub>,
    /// Set if a coding agent does the work.
    pub agent: Option<AgentContext>,
}

/// What a job produced. The attachments belong in the commit that finishes it.
#[doc(hidden)]
pub struct Finished {
    pub outcome: Outcome,
    /// The fields of the contract's `audit` section.
    pub audit: Map<String, Value>,
    pub attachments: Attachments,
    /// Set if the host refused a path that the command asks for, so that it never started. The job is to be
    /// cancelled, as when [`Runner::preflight`] refuses it, since neither a retry nor `on_error` applies.
    pub refusal: Option<Error>,
}

/// What is kept of a job however it ends.
#[derive(Default)]
pub(crate) struct AuditAndLogs {
    pub audit: Map<String, Value>,
    pub logs: BTreeMap<String, Vec<u8>>,
}

/// A job on its way from [`Work`] to [`Finished`].
struct Execution {
    executor: Arc<Executor>,
    work: Work,
    began: Instant,
    secrets: Secrets,
    /// Set once a command has been confined.
    confinement: Option<confine::Confinement>,
    live: Live,
    record: AuditAndLogs,
    outcome: Outcome,
    attachments: Attachments,
}

impl Site {
    /// A confined site in the folder `workspace`.
    pub fn new(workspace: impl AsRef<Path>) -> Result<Self> {
        let named = workspace.as_ref();
        let unusable = |cause| Error::io(format_args!("use {} as the workspace", named.display()), cause);
        // With the trailing dot, the path of a plain file fails to resolve.
        Ok(Self { workspace: named.join(".").canonicalize().map_err(unusable)?, unconfined: false })
    }
}

impl Runner {
    /// A runner with the settings in the `jobledger.yaml` beside the ledger, if there is one. It follows
    /// edits of that file: see [`Self::reload`].
    pub fn new(ledger: Ledger) -> Result<Self> {
        let version = FileVersion::of(ledger.root());
        let host = Host::load(ledger.root())?;
        Self::with_source(ledger, host, Some(version))
    }

    /// A runner with the given settings, which never change.
    pub fn with_host(ledger: Ledger, host: Host) -> Result<Self> {
        Self::with_source(ledger, host, None)
    }

    fn with_source(ledger: Ledger, host: Host, file: Option<FileVersion>) -> Result<Self> {
        resources::raise_open_file_limit();
        let shared = Arc::new(RunnerState {
            ledger,
            functions: RwLock::default(),
            scratch: Mutex::default(),
            can_cover: OnceLock::new(),
            borrowed: Mutex::default(),
            secrets: Mutex::default(),
            mcp_servers: mcp::ServerPool::default(),
        });
        let models = host.models()?;
        let executor = Executor::new(shared.clone(), host, models)?;
        let runner = Self { shared, settings: Arc::new(SettingsCell::new(executor, file)) };
        runner.register_blocking(crate::workflow::TRACEABILITY_WORKER, traceability::trace);
        Ok(runner)
    }

    /// The settings as they were last read.
    pub fn host(&self) -> Arc<Host> {
        self.executor().host.clone()
    }

    /// The folder from which the workspace that a run pins leads.
    pub(super) fn workspace(&self) -> PathBuf {
        self.executor().paths.workspace.clone()
    }

    /// The host's models as they were last read. Every run on this runner shares their pacing.
    pub fn models(&self) -> Models {
        self.executor().models.clone()
    }

    /// Whether this runner does that kind of work, rather than an outside worker.
    pub fn runs(&self, capability: &Capability) -> bool {
        capability.worker.as_ref().is_none_or(|name| self.shared.functions.read().contains_key(name))
    }

    /// Runs a job to its end, its timeout or `cancel`. Whatever goes wrong is in the outcome's `failure`.
    ///
    /// When it returns, none of the job's processes is left. Dropping the future ends them too.
    #[doc(hidden)]
    pub async fn run(&self, work: Work, cancel: &CancellationToken) -> Finished {
        self.run_with(work, cancel, Live::default()).await
    }

    async fn run_with(&self, work: Work, cancel: &CancellationToken, live: Live) -> Finished {
        let mut execution = Execution::new(self.executor(), work, live);
        let stub = execution.work.stub.take();
        let capability = &execution.work.capability;
        let finished = if cancel.is_cancelled() {
            Err(cancelled())
        } else if let Some(stub) = stub {
            Ok(execution.give(stub))
        } else if capability.run.is_some() {
            execution.run_command(cancel).await
        } else if capability.agent.is_some() {
            Box::pin(execution.run_agent(cancel)).await
        } else if let Some(tool) = capability.mcp.clone() {
            Box::pin(execution.run_mcp_tool(tool, cancel)).await
        } else if capability.prompt.is_some() {
            Box::pin(execution.run_prompt(cancel)).await
        } else {
            execution.run_function(cancel).await
        };
        finished.unwrap_or_else(|failure| Finished {
            outcome: Outcome { failure: Some(failure), ..Outcome::default() },
            audit: Map::new(),
            attachments: Attachments::default(),
            refusal: None,
        })
    }
}

impl Executor {
    fn new(shared: Arc<RunnerState>, host: Host, models: Models) -> Result<Self> {
        let paths = host_paths::HostPaths::new(&shared.ledger, &host)?;
        let executor = Self { shared, host: Arc::new(host), models, paths, survey: Mutex::default() };
        executor.note_host_secrets();
        Ok(executor)
    }

    fn fresh_folder(&self) -> Result<FreshFolder> {
        let unmade = |cause| resources::explain("make a job folder in the temporary folder", &cause);
        let mut slot = self.shared.scratch.lock();
        let scratch = match slot.as_ref().filter(|scratch| scratch.exists()) {
            Some(scratch) => scratch.clone(),
            None => slot.insert(Arc::new(Scratch::create(&self.shared.ledger).map_err(unmade)?)).clone(),
        };
        drop(slot);
        scratch.fresh().map_err(unmade)
    }
}

impl Execution {
    fn new(executor: Arc<Executor>, work: Work, live: Live) -> Self {
        Self {
            secrets: executor.secrets(),
            executor,
            work,
            began: Instant::now(),
            confinement: None,
            live,
            record: AuditAndLogs::default(),
            outcome: Outcome::default(),
            attachments: Attachments::default(),
        }
    }

    fn timeout(&self) -> Span {
        self.executor.host.limits.timeout_for(self.work.capability.timeout)
    }

    /// Ends the job with a fixed result, which was checked and stored when its run started.
    fn give(mut self, stub: Stub) -> Finished {
        self.outcome.output = stub.output;
        self.outcome.files = stub.files;
        if let Some(status) =
            self.outcome.output.as_ref().and_then(|output| output.get(Capability::EXIT_CODE))
            && self.work.capability.has_exit_code()
        {
            self.record.audit.insert(Capability::EXIT_CODE.into(), status.clone());
        }
        self.close(stub.fail.map_or(Ok(()), |message| Err(failed(message))))
    }

    /// Stores the logs, and removes the secrets from what a failure says.
    fn close(mut self, mut result: Result<(), Failure>) -> Finished {
        for (name, bytes) in std::mem::take(&mut self.record.logs) {
            match self.executor.shared.ledger.attach_bytes(&mut self.attachments, &name, &bytes) {
                Ok(log) => drop(self.outcome.logs.insert(name, log)),
                Err(error) => result = Err(error.into()),
            }
        }
        let hidden =
            |failure: Failure| Failure { message: self.secrets.hide_text(failure.message), ..failure };
        self.outcome.failure = result.err().map(hidden);
        self.record_spend();
        let duration_ms = u64::try_from(self.began.elapsed().as_millis()).unwrap_or(u64::MAX);
        self.record.audit.insert("duration_ms".into(), duration_ms.into());
        Finished {
            outcome: self.outcome,
            audit: self.record.audit,
            attachments: self.attachments,
            refusal: None,
        }
    }
}

/// Our own errors are failures of the machinery, unless the code that meets one knows better.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        outage(format_args!("{error} ({})", error.hint()))
    }
}

/// A failure of the work, which a rework may mend.
fn failed(message: impl fmt::Display) -> Failure {
    Failure { message: message.to_string(), ..Failure::default() }
}

/// A failure of the machinery, which no rework can mend.
fn outage(message: impl fmt::Display) -> Failure {
    Failure { machinery: true, ..failed(message) }
}

fn cancelled() -> Failure {
    outage("the job was stopped before it finished")
}

fn timed_out(timeout: Span) -> Failure {
    failed(format_args!("the job timed out after {timeout}"))
}

/// Ends `work` at its timeout or at `cancel`, by dropping it.
async fn bounded<T>(
    timeout: Span,
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let result = tokio::time::timeout(timeout.0, cancel.run_until_cancelled(work)).await;
    result.map_err(|_| timed_out(timeout))?.ok_or_else(cancelled)?
}
