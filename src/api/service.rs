//! The service that answers requests.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{access::FileSets, drivers::Drivers, off_thread};
use crate::contract::{ADMIN, Actor};
use crate::engine::{Runner, Workers, chronicles::Chronicles};
use crate::ledger::Ledger;
use crate::value::{Digest, Time};
use crate::{Code, Error, Result};

/// Half of Tokio's threads for blocking work. A request may wait for another of them, so if requests
/// had them all, none would ever end.
const THREADS_MAX: usize = 256;
const THREAD_TIMEOUT: Duration = Duration::from_secs(10);

/// A ledger as its callers see it. Clones share everything.
#[derive(Clone)]
pub struct Service(Arc<ServiceState>);

struct ServiceState {
    ledger: Ledger,
    stopping: CancellationToken,
    chronicles: Chronicles,
    file_sets: FileSets,
    /// The digest of the private token's secret, and its bearer.
    private: OnceLock<(Digest, Actor)>,
    drivers: Drivers,
    began: Time,
    /// Made when the first worker comes.
    workers: Mutex<Option<Arc<Workers>>>,
    threads: Arc<Semaphore>,
}

impl Service {
    /// A service that reads the host's settings when it is first asked to drive a run.
    pub fn new(ledger: Ledger) -> Self {
        Self::with_drivers(Drivers::default(), ledger)
    }

    /// A service that drives runs with `runner`, and its registered functions. If `unconfined`,
    /// their commands may write wherever this process can.
    pub fn with_runner(ledger: Ledger, runner: Runner, unconfined: bool) -> Self {
        Self::with_drivers(Drivers::new(runner, &ledger, unconfined), ledger)
    }

    fn with_drivers(drivers: Drivers, ledger: Ledger) -> Self {
        Self(Arc::new(ServiceState {
            began: ledger.now(),
            ledger,
            stopping: CancellationToken::new(),
            chronicles: Chronicles::default(),
            file_sets: FileSets::default(),
            private: OnceLock::new(),
            drivers,
            workers: Mutex::default(),
            threads: Arc::new(Semaphore::new(THREADS_MAX)),
        }))
    }

    /// When the service began, and the place of its workers' board.
    pub(super) fn workers(&self) -> (Time, MutexGuard<'_, Option<Arc<Workers>>>) {
        (self.0.began, self.0.workers.lock())
    }

    pub(super) fn drivers(&self) -> &Drivers {
        &self.0.drivers
    }

    pub(super) fn chronicles(&self) -> &Chronicles {
        &self.0.chronicles
    }

    pub(super) fn file_sets(&self) -> &FileSets {
        &self.0.file_sets
    }

    /// The ledger that it answers from.
    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Cancelled once the service is stopping, so that whatever waits for long should end.
    pub(crate) fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    /// Stops the jobs of the runs that it drives, and returns once that is recorded.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.drivers.tasks.close();
        self.0.drivers.tasks.wait().await;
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

    /// Whether a private token has been made, which only a server does.
    pub(super) fn is_private(&self) -> bool {
        self.0.private.get().is_some()
    }

    /// The admin whose private token has this secret, if it has.
    fn private_bearer(&self, secret: &str) -> Option<Actor> {
        let (sha256, actor) = self.0.private.get()?;
        (*sha256 == Digest::of(secret)).then(|| actor.clone())
    }
}
