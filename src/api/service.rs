//! The service that answers requests.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{access::FileSets, off_thread};
use crate::contract::{ADMIN, Actor};
use crate::engine::{Runner, Settings, Supervisor, calls::Waiters, chronicles::Chronicles};
use crate::ledger::Ledger;
use crate::value::Digest;
use crate::{Code, Error, Result};

/// Half of Tokio's threads for blocking work. A request may wait for another of them, so if requests
/// had them all, none would ever end.
const THREADS_MAX: usize = 256;
const THREAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a process that is no server looks for calls whose leases have run out.
const LOST_CALLS_INTERVAL: Duration = Duration::from_secs(5);

/// A ledger as its callers see it. Clones share everything.
#[derive(Clone)]
pub struct Service(Arc<ServiceState>);

struct ServiceState {
    ledger: Ledger,
    settings: Settings,
    chronicles: Chronicles,
    file_sets: FileSets,
    waiters: Waiters,
    /// When to look for lost calls again.
    lost_calls_due: Mutex<Instant>,
    /// The digest of the private token's secret, and its bearer.
    private: OnceLock<(Digest, Actor)>,
    /// Made on first use, since most commands drive no run and serve no worker.
    supervisor: OnceCell<Arc<Supervisor>>,
    threads: Arc<Semaphore>,
}

impl Service {
    /// A service that reads the host's settings when it is first asked to drive a run.
    pub fn new(ledger: Ledger) -> Self {
        Self::with_settings(ledger, None, Settings::default())
    }

    /// A service that drives runs with `runner`, and its registered functions. If `unconfined`,
    /// their commands may write wherever this process can.
    pub fn with_runner(ledger: Ledger, runner: Runner, unconfined: bool) -> Self {
        Self::with_settings(ledger, Some(runner), Settings { unconfined, ..Settings::default() })
    }

    pub(crate) fn with_settings(ledger: Ledger, runner: Option<Runner>, settings: Settings) -> Self {
        let supervisor = runner.map(|runner| Supervisor::new(ledger.clone(), runner, settings.clone()));
        Self(Arc::new(ServiceState {
            ledger,
            settings,
            chronicles: Chronicles::default(),
            file_sets: FileSets::default(),
            waiters: Waiters::default(),
            lost_calls_due: Mutex::new(Instant::now()),
            private: OnceLock::new(),
            supervisor: OnceCell::new_with(supervisor),
            threads: Arc::new(Semaphore::new(THREADS_MAX)),
        }))
    }

    /// What drives this service's runs and meets its workers.
    pub(crate) async fn supervisor(&self) -> Result<&Arc<Supervisor>> {
        let make = async || {
            let ledger = self.0.ledger.clone();
            let settings = self.0.settings.clone();
            off_thread(move || Ok(Supervisor::new(ledger.clone(), Runner::new(ledger)?, settings))).await
        };
        self.0.supervisor.get_or_try_init(make).await
    }

    /// The supervisor, if anything has needed one.
    pub(super) fn supervisor_if_made(&self) -> Option<&Supervisor> {
        self.0.supervisor.get().map(|supervisor| &**supervisor)
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(super) fn chronicles(&self) -> &Chronicles {
        &self.0.chronicles
    }

    pub(super) fn file_sets(&self) -> &FileSets {
        &self.0.file_sets
    }

    pub(super) fn waiters(&self) -> &Waiters {
        &self.0.waiters
    }

    /// Whether it is time to look for calls whose leases have run out. A server has timers for that.
    pub(super) fn should_look_for_lost_calls(&self) -> bool {
        if self.supervisor_if_made().is_some_and(Supervisor::is_server) {
            return false;
        }
        let mut due = self.0.lost_calls_due.lock();
        let is_due = *due <= Instant::now();
        if is_due {
            *due = Instant::now() + LOST_CALLS_INTERVAL;
        }
        is_due
    }

    /// The ledger that it answers from.
    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Cancelled once the service is stopping, so that whatever waits for long should end.
    pub(crate) fn stopping(&self) -> &CancellationToken {
        &self.0.settings.stopping
    }

    /// Stops the jobs of the runs that it drives, and returns once that is recorded.
    pub async fn stop(&self) {
        self.stopping().cancel();
        if let Some(supervisor) = self.supervisor_if_made() {
            supervisor.stopped().await;
        }
    }

    /// Does blocking work for a request, once one of the threads for that is free.
    pub(crate) async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let threads = self.0.threads.clone();
        let Ok(permit) = tokio::time::timeout(THREAD_TIMEOUT, threads.acquire_owned()).await else {
            let busy = Error::new(Code::Busy, "too many requests are in progress");
            return Err(busy.with_hint("try again in a moment"));
        };
        off_thread(move || {
            let _permit = permit;
            work()
        })
        .await
    }

    /// The actor whose token has this secret.
    pub(crate) async fn authenticate(&self, secret: &str) -> Result<Actor> {
        match self.private_bearer(secret) {
            Some(actor) => Ok(actor),
            None => self.ledger().authenticate_async(secret).await,
        }
    }

    /// Makes an admin's token that only this process knows, so that nothing can make it outlive the process.
    pub(crate) fn private_token(&self, name: &str) -> Result<String> {
        let secret = super::tokens::new_secret();
        let actor = Actor::authenticated(name, [ADMIN.to_owned()].into())?;
        let made = self.0.private.set((Digest::of(&secret), actor));
        made.expect("a server makes its private token once");
        Ok(secret)
    }

    /// Whether it serves only the program that was given its private token.
    pub(crate) fn is_private(&self) -> bool {
        self.0.private.get().is_some()
    }

    /// The admin whose private token has this secret, if it has.
    fn private_bearer(&self, secret: &str) -> Option<Actor> {
        let (sha256, actor) = self.0.private.get()?;
        (*sha256 == Digest::of(secret)).then(|| actor.clone())
    }
}
