//! What answers requests, and the record of one request's caller.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{access::FileSets, drivers::Drivers, off_thread};
use crate::contract::{ADMIN, Actor, Id, Job};
use crate::engine::{Runner, Workers, chronicles::Chronicles};
use crate::ledger::{Attachments, Commit, Committed, Ledger, Write};
use crate::value::{Digest, Time};
use crate::{Code, Error, Result};

const PAGE_ITEMS: usize = 100;
/// Bounds what one request over the network can make the server hold.
const PAGE_ITEMS_MAX: usize = 10_000;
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

/// One request's caller, who may ask what they ask.
#[derive(Clone)]
pub struct ApiCall {
    pub(super) service: Service,
    pub(super) actor: Actor,
    /// Small files that the request refers to, which ride in its commit.
    pub(super) attachments: Attachments,
    /// The request holds memory that others may be waiting for, so it should not linger.
    pub(super) is_large: bool,
    /// The request has its thread to itself, so blocking work needs no other.
    pub(super) may_block: bool,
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
        let threads = Arc::new(Semaphore::new(THREADS_MAX));
        let (began, stopping, workers) = (ledger.now(), CancellationToken::new(), Mutex::default());
        Self(Arc::new(ServiceState {
            ledger,
            stopping,
            chronicles: Chronicles::default(),
            file_sets: FileSets::default(),
            private: OnceLock::new(),
            drivers,
            began,
            workers,
            threads,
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
    pub fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    /// Stops the jobs of the runs that it drives, and returns once that is recorded.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.drivers.tasks.close();
        self.0.drivers.tasks.wait().await;
    }

    /// The actor whose token has this secret.
    pub(crate) fn authenticate(&self, secret: &str) -> Result<Actor> {
        match self.private_bearer(secret) {
            Some(actor) => Ok(actor),
            None => self.ledger().authenticate(secret),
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

    /// The admin whose private token has this secret, if it has.
    pub(crate) fn private_bearer(&self, secret: &str) -> Option<Actor> {
        let (sha256, actor) = self.0.private.get()?;
        (*sha256 == Digest::of(secret)).then(|| actor.clone())
    }
}

impl ApiCall {
    /// Does work that may block: in place if this thread may, and otherwise on one of the threads for requests.
    pub(super) async fn blocking<T: Send + 'static>(
        self,
        work: impl FnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.may_block {
            return work(self);
        }
        let threads = self.service.0.threads.clone();
        let Ok(permit) = tokio::time::timeout(THREAD_TIMEOUT, threads.acquire_owned()).await else {
            let busy = Error::new(Code::Busy, "too many requests are in progress");
            return Err(busy.with_hint("try again in a moment"));
        };
        off_thread(move || {
            let _permit = permit;
            work(Self { may_block: true, ..self })
        })
        .await
    }

    /// Returns once the commit is durable.
    pub(super) async fn commit(&self, commit: Commit) -> Result<Committed> {
        if self.may_block { self.ledger().commit(commit) } else { self.ledger().commit_async(commit).await }
    }

    /// A job as it stands.
    pub(super) async fn job(&self, job_id: &Id) -> Result<Job> {
        let job_id = job_id.clone();
        self.clone().read(true, move |ledger| ledger.job(&job_id)).await
    }

    /// Answers a query on a thread too, unless it `is_brief` and can be answered at once.
    pub(super) async fn read<T: Send + 'static>(
        self,
        is_brief: bool,
        query: impl Fn(&Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if is_brief
            && !self.may_block
            && let Some(answer) = self.ledger().at_once(&query)
        {
            // A caller who polls in a loop must not keep other tasks from running.
            tokio::task::coop::consume_budget().await;
            return Ok(answer);
        }
        self.blocking(move |call| query(call.ledger())).await
    }

    pub(super) fn ledger(&self) -> &Ledger {
        self.service.ledger()
    }

    /// Whether the request came to a server, rather than from this process.
    pub(super) fn is_served(&self) -> bool {
        self.actor.token().is_some() || self.service.0.private.get().is_some()
    }

    /// The caller's commit of `writes`, with the request's files.
    pub(super) fn commit_of(&mut self, writes: Vec<Write>) -> Commit {
        Commit { writes, attachments: std::mem::take(&mut self.attachments), ..Commit::new(&self.actor) }
    }

    /// How many items a page gets when `limit` are asked for.
    pub(super) fn page_size(&self, limit: Option<usize>) -> usize {
        let most = if self.actor.is_authenticated() { PAGE_ITEMS_MAX } else { usize::MAX };
        limit.unwrap_or(PAGE_ITEMS).clamp(1, most)
    }
}
