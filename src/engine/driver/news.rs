//! What others write to a run while it is being driven.

use std::{pin::Pin, sync::Arc, time::Duration};

use tokio::time::{Sleep, sleep};

use crate::Result;
use crate::contract::Event;
use crate::engine::Engine;
use crate::ledger::{Committed, Filter, Follower, Ledger};
use crate::workflow::run::Projection;

/// How long that may go unheard if the run has no outside workers, so that quick steps never pay for a follower.
const PAUSE: Duration = Duration::from_millis(10);

pub(super) struct News {
    /// Its `after` is the position up to which nothing has been missed.
    unheard: Filter,
    /// Made when it is first needed, since following makes the ledger watch for other processes.
    follower: Option<Follower>,
    is_urgent: bool,
    pause: Option<Pin<Box<Sleep>>>,
}

impl News {
    /// The events that `projection` has yet to see.
    pub fn new(engine: &Engine, projection: &Projection) -> Self {
        let unheard = Filter { after: Some(projection.position), ..Filter::of(projection.run.id()) };
        let mut capabilities = projection.run.start().workflow.capabilities.values();
        let is_urgent = !capabilities.all(|capability| engine.runner.runs(capability));
        Self { unheard, follower: None, is_urgent, pause: None }
    }

    /// It may repeat the driver's own events. It loses nothing if cancelled.
    pub async fn next(&mut self, ledger: &Ledger) -> Result<Vec<Arc<Event>>> {
        if !self.is_urgent {
            self.pause.get_or_insert_with(|| Box::pin(sleep(PAUSE))).await;
        }
        let events = self.follower.get_or_insert_with(|| ledger.follow(self.unheard.clone())).next().await;
        self.pause = None;
        events
    }

    /// Passes over the driver's own commit, unless something unheard lies before it.
    pub fn skip(&mut self, own: &Committed) {
        let heard = self.follower.as_ref().map(Follower::position).or(self.unheard.after);
        if heard == Some(own.position - own.events().count() as u64) {
            self.unheard.after = Some(own.position);
            self.follower.iter_mut().for_each(|follower| follower.skip_to(own.position));
        }
    }
}
