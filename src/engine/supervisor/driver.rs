//! A run that this process holds, and the two ways to set its task going: awaited, or in the background.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedSender};
use tokio_util::sync::CancellationToken;

use super::task::{RunTask, Terms};
use super::{Supervisor, workplace::Workplace};
use crate::contract::Id;
use crate::engine::machine::Mandate;
use crate::engine::progress::{Progress, narrate};
use crate::engine::{Engine, Worktree};
use crate::ledger::Hold;
use crate::workflow::run::{Projection, RunStatus, Start};
use crate::{Code, Error, Result};

/// The one driver of a run. Dropping it lets the run go, and ends its jobs as a crash would.
pub struct Driver {
    pub(super) supervisor: Arc<Supervisor>,
    pub(super) mandate: Mandate,
    pub(super) projection: Projection,
    /// Chosen by [`Driver::locate`].
    pub(super) workplace: Option<Workplace>,
    pub(super) hold: Hold,
    /// The run's place among those that may be at work, if a request or a server set it going.
    pub(super) admission: Option<OwnedSemaphorePermit>,
}

/// How to drive a run.
#[derive(Clone, Debug, Default)]
pub struct Drive {
    /// Stay while the run waits for an approval or an outside worker.
    pub wait: bool,
    /// Stops the running jobs and leaves the run `interrupted`, or as it is if it was only waiting.
    pub stop: CancellationToken,
    /// Gets what happens in the run, as the log records it.
    pub progress: Option<UnboundedSender<Progress>>,
}

impl Driver {
    pub(super) fn new(engine: &Engine, projection: Projection, hold: Hold) -> Self {
        let Engine { supervisor, actor } = engine.clone();
        let succession = supervisor.succession();
        let mandate = Mandate { actor, as_of: projection.revision, succession, must_record: false };
        Self { supervisor, mandate, projection, workplace: None, hold, admission: None }
    }

    /// The run's id.
    pub fn id(&self) -> &Id {
        self.projection.run.id()
    }

    /// What the run pinned when it started.
    pub fn pinned(&self) -> &Arc<Start> {
        self.projection.run.start()
    }

    /// Where the run stands.
    pub fn status(&self) -> RunStatus {
        let mut status = self.projection.status();
        status.worktree = self.workplace.as_ref().and_then(|workplace| workplace.published.clone());
        status.measure_to(self.supervisor.ledger.now());
        status
    }

    /// Chooses where the run's commands work, and returns the run's checkout if it has one.
    /// Without this call they are confined, in the workspace that the run was started with.
    pub async fn locate(&mut self, workspace: Option<&Path>, unconfined: bool) -> Result<Option<Worktree>> {
        let workplace = Workplace::open(&self.supervisor, &self.projection, workspace, unconfined).await?;
        Ok(self.workplace.insert(workplace).worktree.clone())
    }

    /// Drives the run until it ends, halts, is interrupted or, unless told to wait, can only wait.
    /// However it stops, the work in its checkout is published.
    pub async fn drive(self, options: Drive) -> Result<RunStatus> {
        let terms = Terms { stays: options.wait, stop: options.stop };
        let supervisor = self.supervisor.clone();
        let Some(progress) = options.progress else {
            return Ok(supervisor
                .with_router(RunTask::run(self, terms))
                .await?
                .status(supervisor.ledger.now()));
        };
        let before = self.status();
        let position = self.projection.position;
        let driving = supervisor.with_router(RunTask::run(self, terms));
        Ok(narrate(&supervisor.ledger, &before, position, progress, driving)
            .await?
            .status(supervisor.ledger.now()))
    }

    /// Drives the run in the background, as the supervisor's settings say, and returns where it stood. It waits
    /// for nothing but the run's workspace, so that the caller hears if that cannot be used.
    pub(crate) async fn spawn(mut self) -> Result<RunStatus> {
        let supervisor = self.supervisor.clone();
        let settings = &supervisor.settings;
        if let Err(error) = self.locate(settings.workspace.as_deref(), settings.unconfined).await {
            supervisor.fail(self.id(), error.clone());
            return Err(error);
        }
        let status = self.status();
        self.spawn_located();
        Ok(status)
    }

    pub(super) fn spawn_located(self) {
        let supervisor = self.supervisor.clone();
        let run_id = self.id().clone();
        supervisor.failures.lock().remove(&run_id);
        let stays = supervisor.settings.stays && !supervisor.is_server();
        let task = RunTask::run(self, Terms { stays, stop: supervisor.settings.stopping.clone() });
        supervisor.clone().spawn(async move {
            let driving = std::panic::AssertUnwindSafe(supervisor.with_router(task));
            let driven = futures_util::FutureExt::catch_unwind(driving).await;
            match driven.unwrap_or_else(|_| Err(Error::io("drive the run", "its task panicked"))) {
                Ok(left) => tracing::debug!(%run_id, state = %left.state(), "let a run go"),
                Err(error) if error.code() == Code::RunHeld && supervisor.is_server() => {
                    tracing::warn!(%run_id, %error, "lost a run");
                }
                Err(error) => supervisor.fail(&run_id, error),
            }
        });
    }
}
