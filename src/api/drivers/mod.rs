//! The runs that this process drives for its callers.

mod pickup;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{ApiCall, Service, off_thread};
use crate::contract::{ADMIN, Actor, Id, RunState};
use crate::engine::{self, Drive, Driver, Engine, Handle, Resume, Runner};
use crate::ledger::{Filter, Ledger};
use crate::workflow::run::RunStatus;
use crate::{Code, Error, Result};
use pickup::{RETRY_PAUSE, may_pass};

/// The longest that a resume waits for its order to be carried out, before it says where the run stands.
const ORDER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Drivers {
    /// Made on first use, since most callers start no run.
    engine: Mutex<Option<Engine>>,
    unconfined: bool,
    driven: Mutex<HashMap<Id, Driven>>,
    runs_max: Mutex<Option<usize>>,
    /// Each run that has been given room, and is not yet driven, holds a clone.
    arriving: Arc<()>,
    /// Why a run that looks alive has no driver.
    failures: Mutex<HashMap<Id, Error>>,
    pub tasks: TaskTracker,
}

#[derive(Clone)]
struct Driven {
    desk: engine::Desk,
    stop: CancellationToken,
    needs_approval: CancellationToken,
    /// See [`Handle::idle_at`]. It closes once the driver has let the run go.
    idle_at: watch::Receiver<u64>,
    /// Where the driver left the run.
    left: watch::Receiver<Option<RunStatus>>,
}

impl Drivers {
    pub fn desk(&self, run_id: &Id) -> Option<engine::Desk> {
        Some(self.driven.lock().get(run_id)?.desk.clone())
    }

    /// Room for one more run, which is kept until the result is dropped.
    fn make_room(&self) -> Result<Arc<()>> {
        let (most, driven) = (*self.runs_max.lock(), self.driven.lock());
        let count = driven.len() + Arc::strong_count(&self.arriving) - 1;
        if let Some(most) = most.filter(|most| count >= *most) {
            return Err(Error::new(Code::Busy, format!("the server drives as many runs as it may: {most}"))
                .with_hint("try again once a run has ended, cancel one, or raise `serve --max-runs`"));
        }
        Ok(self.arriving.clone())
    }

    pub fn new(runner: Runner, ledger: &Ledger, unconfined: bool) -> Self {
        Self {
            engine: Mutex::new(Some(Engine::new(ledger.clone(), runner, nobody()))),
            unconfined,
            ..Self::default()
        }
    }
}

impl ApiCall {
    /// The engine outlives the caller's token, so this is the last check of it.
    pub(super) fn engine(&self) -> Result<Engine> {
        self.ledger().check_token(&self.actor)?;
        self.service.engine_for(self.actor.name(), self.actor.is_authenticated())
    }

    /// Starts a run if there is room, drives it from now on, and says where it stood.
    pub(super) async fn drive(&self, start: impl Future<Output = Result<Driver>>) -> Result<RunStatus> {
        let _room = self.service.drivers().make_room()?;
        let driver = start.await?;
        let status = driver.status();
        self.service.take(driver).await.map(|_| status)
    }

    /// Resumes a run, whether or not it is being driven here.
    pub(super) async fn go_on(&self, run_id: &Id, resume: Resume, key: Option<String>) -> Result<RunStatus> {
        let (engine, ledger) = (self.engine()?, self.ledger());
        let is_repeat = key.as_deref().map_or(Ok(false), |key| engine.has_ordered(run_id, key, &resume))?;
        let has_order = !is_repeat && (!resume.rework.is_empty() || resume.budget.is_some());
        let driven = self.service.drivers().driven.lock().get(run_id).cloned();
        let needs_room = driven.is_none() && ledger.run(run_id)?.is_some_and(|run| !run.state.is_closed());
        let room = needs_room.then(|| self.service.drivers().make_room()).transpose()?;
        if let Some(Driven { stop, mut idle_at, .. }) = driven {
            let status = engine::run_status(ledger, run_id)?;
            match status.state {
                RunState::Running | RunState::Waiting if !has_order => return Ok(status),
                RunState::Running => {
                    return Err(Error::new(Code::RunHeld, format!("{run_id} is at work"))
                        .with_hint("wait until it stops or waits"));
                }
                RunState::Waiting => {
                    engine.check_resume(run_id, &resume).await?;
                    stop.cancel();
                }
                _ => {}
            }
            while idle_at.changed().await.is_ok() {}
        }
        let driver = match engine.resume_once(run_id, resume, key).await {
            // A repeated request may reach any of a database's servers.
            Err(error) if error.code() == Code::RunHeld && !has_order && ledger.database().is_some() => {
                return engine::run_status(ledger, run_id);
            }
            resumed => resumed?,
        };
        let revision = || ledger.run(run_id).map(|run| run.map(|run| run.revision));
        let before = revision()?;
        let mut idle_at = self.service.take(driver).await?;
        drop(room);
        let is_quiet = tokio::time::timeout(ORDER_PATIENCE, idle_at.changed()).await.is_err();
        if is_quiet && has_order && revision()? == before {
            return Err(Error::new(
                Code::OutcomeUnknown,
                format!("the order for {run_id} is not recorded yet"),
            )
            .with_hint("look whether it was recorded; with an idempotency key, it is safe to send again"));
        }
        self.service.failure(run_id).and_then(|()| engine::run_status(ledger, run_id))
    }
}

impl Service {
    /// Refuses to start or resume a run while `most` are being driven. A run that is picked up was
    /// accepted before, so it counts but is never refused.
    pub(crate) fn limit_runs(&self, most: usize) {
        *self.drivers().runs_max.lock() = Some(most);
    }

    /// The last status of a run that is driven here to its end, which spares reading the run again.
    /// `None` as soon as it is known to need an approval, to stop short, or not to be driven here.
    pub(super) async fn until_over(&self, run_id: &Id) -> Option<RunStatus> {
        let Driven { needs_approval, mut left, .. } = self.drivers().driven.lock().get(run_id)?.clone();
        let left = needs_approval.run_until_cancelled(left.wait_for(Option::is_some)).await?.ok()?.clone();
        left.filter(|status| status.state.is_closed())
    }

    /// Returns once nothing more will happen in the run without someone's help.
    pub(super) async fn until_at_rest(&self, run_id: &Id) -> Result<()> {
        loop {
            let mut idle_at = self.drivers().driven.lock().get(run_id).map(|driven| driven.idle_at.clone());
            let reached = idle_at.as_mut().map(|idle_at| *idle_at.borrow_and_update());
            let (ledger, id) = (self.ledger().clone(), run_id.clone());
            let (state, last) = off_thread(move || {
                let state = ledger.run(&id)?.ok_or_else(|| id.unknown_run())?.state;
                let last = ledger
                    .log(&Filter { newest_first: true, limit: Some(1), ..Filter::of(&id) })?
                    .events
                    .pop();
                Ok((state, last.map(|event| event.position)))
            })
            .await?;
            match idle_at {
                Some(_) if reached >= last => return Ok(()),
                Some(mut idle_at) => _ = idle_at.wait_for(|position| Some(*position) >= last).await,
                None if state != RunState::Running => return Ok(()),
                None => {
                    self.failure(run_id)?;
                    let mut news = self.ledger().follow(Filter { after: last, ..Filter::of(run_id) });
                    news.next().await?;
                }
            }
        }
    }

    /// An engine that records a run in its caller's name, but not under their token or roles.
    fn engine_for(&self, name: &str, is_authenticated: bool) -> Result<Engine> {
        let roles = [ADMIN.to_owned()].into();
        let actor = if is_authenticated { Actor::authenticated(name, roles)? } else { Actor::local(name)? };
        let mut engine = self.drivers().engine.lock();
        let engine = match &mut *engine {
            Some(engine) => engine,
            unmade => unmade.insert(Engine::new(
                self.ledger().clone(),
                Runner::new(self.ledger().clone())?,
                nobody(),
            )),
        };
        Ok(engine.acting_as(actor))
    }

    fn failure(&self, run_id: &Id) -> Result<()> {
        self.drivers().failures.lock().get(run_id).cloned().map_or(Ok(()), Err)
    }

    /// Drives a run in the background, and waits for nothing but its workspace.
    async fn take(&self, mut driver: Driver) -> Result<watch::Receiver<u64>> {
        let (run_id, drivers) = (driver.id().clone(), self.drivers());
        drivers.failures.lock().remove(&run_id);
        driver.locate(None, drivers.unconfined).await.inspect_err(|error| self.fail(&run_id, error))?;
        let (Handle { desk, idle_at: idle, needs_approval }, (leaving, left)) =
            (driver.handle(), watch::channel(None));
        let (idle_at, stop) = (idle.subscribe(), self.stopping().child_token());
        let driven = Driven { desk, stop: stop.clone(), needs_approval, idle_at: idle_at.clone(), left };
        drivers.driven.lock().insert(run_id.clone(), driven);
        let driving = tokio::spawn(driver.drive(Drive { wait: true, stop, progress: None }));
        let service = self.clone();
        drivers.tasks.spawn(async move {
            let driven = driving.await.unwrap_or_else(|cause| Err(Error::io("drive the run", cause)));
            match driven {
                Ok(status) => {
                    tracing::info!(%run_id, state = %status.state, "let a run go");
                    leaving.send_replace(Some(status));
                }
                Err(error) if may_pass(&error) => {
                    tracing::warn!(%run_id, %error, "lost a run");
                    service.pick_up(run_id.clone(), RETRY_PAUSE)
                }
                Err(error) => service.fail(&run_id, &error),
            }
            let mut driven = service.drivers().driven.lock();
            // The run may have its next driver already.
            if driven.get(&run_id).is_some_and(|driven| driven.idle_at.same_channel(&idle.subscribe())) {
                driven.remove(&run_id);
            }
        });
        Ok(idle_at)
    }

    fn fail(&self, run_id: &Id, error: &Error) {
        tracing::error!(%run_id, code = error.code().name(), %error, "cannot drive a run");
        self.drivers().failures.lock().insert(run_id.clone(), error.clone());
    }
}

/// The actor of the engine that the others are cloned from. It has no role, and writes nothing.
fn nobody() -> Actor {
    Actor::authenticated("nobody", [].into()).expect("the name is valid")
}
