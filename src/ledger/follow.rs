//! Subscriptions: each matching position once, in order, with no gap.
//!
//! A follower keeps only its own position and pulls from there, so a slow one holds up nobody.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::{sync::watch, task::JoinHandle};

use super::{Filter, HashMap, Ledger, log::Logged, shared::Shared};
use crate::contract::{Actor, Event, EventType, Id};
use crate::{Error, Result};

/// The bytes of log whose events stay in memory, so that followers who keep up read nothing back.
const RECENT_BYTES_MAX: u64 = 1 << 20;
/// With no follower yet, enough for one that is about to begin. More would crowd the processor's cache.
const UNFOLLOWED_BYTES_MAX: u64 = 32 << 10;
const BATCH_EVENTS_MAX: usize = 1024;
/// Bounds what each follower that has fallen behind holds.
const BATCH_BYTES_MAX: usize = 256 << 10;

/// Matching events, and the position that was reached.
type Batch = (Vec<Arc<Event>>, u64);

/// A subscription to the events that match a filter.
pub struct Follower {
    ledger: Ledger,
    /// Its `after` is the last position looked at.
    filter: Filter,
    news: watch::Receiver<()>,
    /// Whoever it is for, if they came with a token.
    bearer: Option<Actor>,
    /// A read of the log that a cancelled call began, so that impatient callers still get to its end.
    reading: Option<JoinHandle<Result<Batch>>>,
}

/// The latest durable events, without gaps.
#[derive(Default)]
pub(super) struct Recent {
    /// Locked before the window, so that a new follower either is woken or finds the events there.
    listeners: Mutex<Listeners>,
    window: RwLock<Window>,
}

/// What wakes followers. Those of one job or run sleep through other events, since many runs may be waiting.
#[derive(Default)]
struct Listeners {
    to_all: watch::Sender<()>,
    by_id: HashMap<Id, watch::Sender<()>>,
}

#[derive(Default)]
struct Window {
    events: VecDeque<Logged>,
    bytes: u64,
    /// The position of the last event published, which may itself have been dropped.
    position: u64,
    /// The watcher could not read the log, so followers must look for themselves and learn why.
    is_stale: bool,
}

impl Ledger {
    /// Follows the events after `filter.after` that match it, whichever process writes them.
    pub fn follow(&self, filter: Filter) -> Follower {
        let news = self.shared.recent.listeners.lock().add(filter.id.as_ref());
        self.shared.watcher.wake(&self.shared);
        let filter = Filter { before: None, limit: Some(BATCH_EVENTS_MAX), newest_first: false, ..filter };
        Follower { ledger: self.clone(), filter, news, bearer: None, reading: None }
    }
}

impl Follower {
    /// Makes it fail once the actor's token no longer holds. Nothing recorded after that is delivered.
    #[must_use]
    pub(crate) fn on_behalf_of(self, actor: &Actor) -> Self {
        Self { bearer: actor.token().map(|_| actor.clone()), ..self }
    }

    /// Waits for the next matching events. It needs a Tokio runtime, and loses nothing if cancelled.
    pub async fn next(&mut self) -> Result<Vec<Arc<Event>>> {
        loop {
            let (events, position) = self.look().await?;
            self.skip_to(position);
            if !events.is_empty() {
                return Ok(events);
            }
            self.news.changed().await.expect("the ledger that we hold keeps the sender");
        }
    }

    /// The last position that has been looked at.
    pub fn position(&self) -> u64 {
        self.filter.after.unwrap_or(0)
    }

    /// Passes over the events up to `position`. A read that is under way may still deliver them.
    pub(crate) fn skip_to(&mut self, position: u64) {
        self.filter.after = self.filter.after.max(Some(position));
    }

    async fn look(&mut self) -> Result<Batch> {
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => {
                self.news.mark_unchanged();
                let token = self.bearer.as_ref().and_then(Actor::token);
                let has_expired = token.is_some_and(|token| token.has_expired(self.ledger.now()));
                match self.ledger.shared.recent.after(&self.filter).filter(|_| !has_expired) {
                    Some(found) => return Ok(found),
                    None => self.reading.insert(self.read_back()),
                }
            }
        };
        let read = reading.await;
        self.reading = None;
        read.map_err(|cause| Error::io("read the log", cause))?
    }

    fn read_back(&self) -> JoinHandle<Result<Batch>> {
        let (ledger, filter, bearer) = (self.ledger.clone(), self.filter.clone(), self.bearer.clone());
        tokio::task::spawn_blocking(move || {
            let position = ledger.position()?;
            let page = ledger.log_within(&filter, BATCH_BYTES_MAX);
            bearer.map_or(Ok(()), |bearer| ledger.check_token(&bearer))?;
            match page {
                // The job or run may be yet to come.
                Err(error) if error.code() == crate::Code::UnknownJob => Ok((Vec::new(), position)),
                page => page.map(|page| (page.events, page.next.unwrap_or(page.position))),
            }
        })
    }
}

impl Listeners {
    fn add(&mut self, id: Option<&Id>) -> watch::Receiver<()> {
        id.map_or(&self.to_all, |id| self.by_id.entry(id.clone()).or_default()).subscribe()
    }

    fn is_empty(&self) -> bool {
        self.to_all.is_closed() && self.by_id.is_empty()
    }

    fn of<'a>(&'a self, event: &Event) -> impl Iterator<Item = &'a watch::Sender<()>> {
        [event.job_id(), event.run()].into_iter().filter_map(|id| self.by_id.get(id?))
    }

    fn wake_all(&self) {
        self.by_id.values().chain([&self.to_all]).for_each(|news| _ = news.send(()));
    }
}

impl Window {
    fn trim(&mut self, bytes_max: u64) {
        while self.bytes > bytes_max {
            self.bytes -= self.events.pop_front().map_or(self.bytes, |dropped| dropped.bytes);
        }
    }
}

impl Recent {
    pub fn publish(&self, events: impl IntoIterator<Item = Logged>) {
        let (listeners, mut window) = (self.listeners.lock(), self.window.write());
        // Trimming first leaves these events for the writer to free, which is cheaper than if their callers did.
        if listeners.is_empty() {
            window.trim(UNFOLLOWED_BYTES_MAX);
        }
        let (mut concerns_all, mut concerned) = (false, Vec::new());
        for logged in events {
            // Memory was thrown away and is being read again, or has skipped ahead to the index.
            if logged.event.position != window.position + 1 {
                (*window, concerns_all) = (Window::default(), true);
            }
            concerns_all |= logged.event.kind == EventType::TokenRevoked;
            concerned.extend(listeners.of(&logged.event));
            (window.position, window.bytes) = (logged.event.position, window.bytes + logged.bytes);
            window.events.push_back(logged);
        }
        window.trim(RECENT_BYTES_MAX);
        drop(window);
        if concerns_all {
            return listeners.wake_all();
        }
        concerned.dedup_by(|next, last| next.same_channel(last));
        concerned.into_iter().chain([&listeners.to_all]).for_each(|news| _ = news.send(()));
    }

    /// Sends followers back to the log.
    pub fn forget(&self) {
        *self.window.write() = Window::default();
    }

    /// The matches after the filter's position and the position reached, if memory covers them all.
    fn after(&self, filter: &Filter) -> Option<Batch> {
        let (window, after) = (self.window.read(), filter.after.unwrap_or(0));
        let unseen = usize::try_from(window.position.checked_sub(after)?).ok()?;
        let seen =
            window.events.len().checked_sub(unseen).filter(|_| window.position > 0 && !window.is_stale)?;
        // After a revocation every follower goes back to the log, where its token is checked.
        if window.events.range(seen..).any(|logged| logged.event.kind == EventType::TokenRevoked) {
            return None;
        }
        let matches = window.events.range(seen..).filter(|logged| filter.matches(&logged.event));
        Some((matches.map(|logged| logged.event.clone()).collect(), window.position))
    }
}

impl Shared {
    /// The watcher's round: catching up publishes whatever other processes have written.
    pub fn watch(self: &Arc<Self>) -> Option<Duration> {
        let mut listeners = self.recent.listeners.lock();
        listeners.by_id.retain(|_, news| !news.is_closed());
        if listeners.is_empty() {
            return None;
        }
        drop(listeners);
        let pause = self.store.watch();
        let head = self.read(|projection| Ok(projection.head().position));
        let mut window = self.recent.window.write();
        window.is_stale = head.is_err();
        // Starting from the index publishes nothing, though there may be much that followers have not seen.
        let has_skipped = head.as_ref().is_ok_and(|head| *head > window.position);
        if let (true, &Ok(position)) = (has_skipped, &head) {
            *window = Window { position, ..Window::default() };
        }
        drop(window);
        if has_skipped || head.is_err() {
            self.recent.listeners.lock().wake_all();
        }
        Some(pause)
    }
}
