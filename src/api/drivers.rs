//! The runs that this process drives for its callers.
//!
//! Only a server records a run's decisions as authenticated. That is how it knows its own runs after
//! a restart, and leaves alone those that someone drives from a terminal.

use std::collections::{HashMap, HashSet};
use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Call, Service, off_thread};
use crate::contract::{ADMIN, Actor, EventType, Id, RunState};
use crate::engine::{self, Drive, Driver, Engine, Handle, Resume, Runner, STOPPED};
use crate::ledger::{Filter, Ledger, Listing, RunSummary};
use crate::workflow::run::RunStatus;
use crate::{Class, Code, Error, Result};

/// The wait before a run is tried again, when another process has it or the ledger was busy.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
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

impl Call {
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
    pub fn limit_runs(&self, most: usize) {
        *self.drivers().runs_max.lock() = Some(most);
    }

    /// Takes up the runs that a server was driving when it stopped or died. In a database there are
    /// other servers, which can die at any time, so it goes on doing that until it is stopped.
    pub(crate) async fn pick_up_runs(&self) -> Result<()> {
        if self.ledger().database().is_none() {
            let open = self.runs_without_driver().await?;
            open.into_iter().for_each(|run| self.pick_up(run.run_id, Duration::ZERO));
            return Ok(());
        }
        let service = self.clone();
        self.drivers().tasks.spawn(async move {
            let mut looked_at = HashSet::new();
            while !service.stopping().is_cancelled() {
                if let Err(error) = service.take_over_runs(&mut looked_at).await {
                    tracing::warn!(%error, "cannot look for runs to take over");
                }
                service.stopping().run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await;
            }
        });
        Ok(())
    }

    /// `passed_over` holds the runs that were not ours to drive, each at the revision that showed it.
    async fn take_over_runs(&self, passed_over: &mut HashSet<(Id, u64)>) -> Result<()> {
        let (runs, before) = (self.runs_without_driver().await?, std::mem::take(passed_over));
        for run in runs.into_iter().take_while(|_| !self.stopping().is_cancelled()) {
            let run = (run.run_id, run.revision);
            let resumed = if before.contains(&run) { Ok(false) } else { self.resume_if_own(&run.0).await };
            match resumed {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) if may_pass(&error) => continue,
                Err(error) => self.fail(&run.0, &error),
            }
            passed_over.insert(run);
        }
        Ok(())
    }

    async fn runs_without_driver(&self) -> Result<Vec<RunSummary>> {
        let service = self.clone();
        off_thread(move || {
            let is_open =
                |state| matches!(state, RunState::Running | RunState::Waiting | RunState::Interrupted);
            let (open, is_driven) =
                (service.ledger().runs(&Listing::default(), is_open)?, service.ledger().driven_runs()?);
            // What failed here may work on another machine.
            service.drivers().failures.lock().retain(|run_id, _| !is_driven(run_id));
            Ok(open.into_iter().filter(|run| !is_driven(&run.run_id)).collect())
        })
        .await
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
        let worktree = match driver.is_over() {
            true => None,
            false => driver
                .locate(None, drivers.unconfined)
                .await
                .inspect_err(|error| self.fail(&run_id, error))?,
        };
        let (Handle { desk, idle_at: idle, needs_approval }, (leaving, left)) =
            (driver.handle(), watch::channel(None));
        let (idle_at, stop) = (idle.subscribe(), self.stopping().child_token());
        let driven = Driven { desk, stop: stop.clone(), needs_approval, idle_at: idle_at.clone(), left };
        drivers.driven.lock().insert(run_id.clone(), driven);
        let driving = tokio::spawn(driver.drive(Drive { wait: true, stop, progress: None }));
        let service = self.clone();
        drivers.tasks.spawn(async move {
            let driven = driving.await.unwrap_or_else(|cause| Err(Error::io("drive the run", cause)));
            let published = off_thread(move || worktree.map(|worktree| worktree.publish()).transpose()).await;
            match published.and(driven) {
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

    fn pick_up(&self, run_id: Id, pause: Duration) {
        // There, `take_over_runs` finds it.
        if self.ledger().database().is_some() {
            return;
        }
        let service = self.clone();
        self.drivers().tasks.spawn(async move {
            if service.stopping().run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return;
            }
            match service.resume_if_own(&run_id).await {
                Err(error) if may_pass(&error) => {
                    service.pick_up(run_id, RETRY_PAUSE);
                }
                resumed => resumed.map(drop).unwrap_or_else(|error| service.fail(&run_id, &error)),
            }
        });
    }

    /// Returns whether the run is a server's to drive.
    async fn resume_if_own(&self, run_id: &Id) -> Result<bool> {
        let (ledger, id) = (self.ledger().clone(), run_id.clone());
        let Some(name) = off_thread(move || served_for(&ledger, &id)).await? else { return Ok(false) };
        if !self.drivers().driven.lock().contains_key(run_id) {
            self.take(self.engine_for(&name, true)?.resume(run_id, Resume::default()).await?).await?;
            tracing::info!(%run_id, "picked up a run");
        }
        Ok(true)
    }
}

/// Whether the run may be free, or the ledger back, at a later try.
fn may_pass(error: &Error) -> bool {
    error.code() == Code::RunHeld || error.code().class() == Class::Unavailable
}

/// In whose name a server was driving the run, if one was and nothing but its own end stopped it.
fn served_for(ledger: &Ledger, run_id: &Id) -> Result<Option<String>> {
    let last = |kind| {
        let filter = Filter { kind: Some(kind), newest_first: true, limit: Some(1), ..Filter::of(run_id) };
        ledger.log(&filter).map(|mut page| page.events.pop())
    };
    let event =
        last(EventType::RunDecided)?.map_or_else(|| last(EventType::RunStarted), |event| Ok(Some(event)))?;
    let Some(event) = event.filter(|event| event.authenticated) else { return Ok(None) };
    let RunStatus { state, report, .. } = engine::run_status(ledger, run_id)?;
    let was_stopped = state == RunState::Interrupted && report.as_deref() == Some(STOPPED);
    Ok((was_stopped || matches!(state, RunState::Running | RunState::Waiting)).then(|| event.actor.clone()))
}

/// The actor of the engine that the others are cloned from. It has no role, and writes nothing.
fn nobody() -> Actor {
    Actor::authenticated("nobody", [].into()).expect("the name is valid")
}
