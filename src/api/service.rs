//! What answers requests, and the record of one request's caller.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::watch::Chronicles;
use super::{Route, drivers::Drivers};
use crate::Result;
use crate::contract::Actor;
use crate::engine::{Runner, Workers};
use crate::ledger::{Attachments, Commit, Ledger, Write};
use crate::value::Time;

const PAGE_ITEMS: usize = 100;
/// Bounds what one request over the network can make the server hold.
const PAGE_ITEMS_MAX: usize = 10_000;

/// A ledger as its callers see it. Clones share everything.
#[derive(Clone)]
pub struct Service(Arc<Shared>);

struct Shared {
    ledger: Ledger,
    stopping: CancellationToken,
    chronicles: Chronicles,
    drivers: Drivers,
    began: Time,
    /// Made when the first worker comes.
    workers: Mutex<Option<Arc<Workers>>>,
}

/// One request's caller, whom its route has admitted.
pub struct Call {
    pub(super) service: Service,
    pub(super) actor: Actor,
    /// Small files that the request refers to, which ride in its commit.
    pub(super) attachments: Attachments,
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
        let (began, stopping, workers) = (ledger.now(), CancellationToken::new(), Mutex::default());
        Self(Arc::new(Shared {
            ledger,
            stopping,
            chronicles: Chronicles::default(),
            drivers,
            began,
            workers,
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

    /// The only way to a [`Call`], so that no request is answered unchecked.
    pub fn admit(&self, actor: &Actor, route: &Route) -> Result<Call> {
        route.access.check(actor)?;
        Ok(Call { service: self.clone(), actor: actor.clone(), attachments: Attachments::default() })
    }
}

impl Call {
    pub(super) fn ledger(&self) -> &Ledger {
        self.service.ledger()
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
