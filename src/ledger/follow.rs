//! Subscriptions: each matching position once, in order, with no gap.
//!
//! A follower keeps only its own position and pulls from there, so a slow one holds up nobody. One that has
//! caught up sleeps until an event that it wants is published, and then skips the events that it slept through.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::{sync::SetOnce, task::JoinHandle};

use super::{Filter, HashMap, Ledger, log::Logged, replica::Shared};
use crate::contract::{Actor, Event, EventType, Id};
use crate::{Error, Result};

/// The bytes of log whose events stay in memory, so that followers who keep up read nothing back.
const RECENT_BYTES_MAX: u64 = 1 << 20;
/// With no follower awake, enough for one that is about to begin. More would crowd the processor's cache.
const UNFOLLOWED_BYTES_MAX: u64 = 32 << 10;
const BATCH_EVENTS_MAX: usize = 1024;
/// Bounds what each follower that has fallen behind holds.
const BATCH_BYTES_MAX: usize = 256 << 10;

/// Matching events, and the position that was reached.
type Batch = (Vec<Arc<Event>>, u64);

/// Set when a follower is woken, to the last position that it may skip.
type Wakeup = Arc<SetOnce<u64>>;

/// A subscription to the events that match a filter.
pub struct Follower {
    ledger: Ledger,
    /// Its `after` is the last position looked at.
    filter: Filter,
    wanted: fn(&Event) -> bool,
    /// Whoever it is for, if they came with a token.
    bearer: Option<Actor>,
    /// Present from when the follower falls asleep until it has noticed that it was woken.
    wakeup: Option<Wakeup>,
    /// A read of the log that a cancelled call began, so that impatient callers still get to its end.
    reading: Option<JoinHandle<Result<Batch>>>,
    _counted: Arc<()>,
}

/// The latest durable events, without gaps.
#[derive(Default)]
pub(super) struct Recent {
    /// Each follower holds a clone.
    followers: Arc<()>,
    /// Locked before the window, so that a follower either is woken by an event or finds it there.
    sleepers: Mutex<Sleepers>,
    window: RwLock<Window>,
}

/// The followers that have caught up, under the job or run that they follow, if any.
#[derive(Default)]
struct Sleepers {
    of_all: Vec<Sleeper>,
    by_id: HashMap<Id, Vec<Sleeper>>,
    count: usize,
}

struct Sleeper {
    wanted: fn(&Event) -> bool,
    wakeup: Wakeup,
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
        let counted = self.shared.recent.followers.clone();
        self.shared.watcher.wake(&self.shared);
        Follower {
            ledger: self.clone(),
            filter: Filter { before: None, limit: Some(BATCH_EVENTS_MAX), newest_first: false, ..filter },
            wanted: |_| true,
            bearer: None,
            wakeup: None,
            reading: None,
            _counted: counted,
        }
    }

    /// Follows the events after a position that `wanted` accepts. The others do not wake the follower.
    /// The writer calls `wanted` for each event, so it must be quick and must not use the ledger.
    pub fn follow_where(&self, after: u64, wanted: fn(&Event) -> bool) -> Follower {
        Follower { wanted, ..self.follow(Filter { after: Some(after), ..Filter::default() }) }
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
            if let Some(wakeup) = &self.wakeup {
                let slept_through = *wakeup.wait().await;
                self.wakeup = None;
                self.skip_to(slept_through);
            }
            let (events, position) = self.look().await?;
            self.skip_to(position);
            if !events.is_empty() {
                return Ok(events);
            }
            self.wakeup = self.ledger.shared.recent.sleep(&self.filter, self.wanted);
        }
    }

    /// The last position that has been looked at. Every match up to it has been returned.
    pub fn position(&self) -> u64 {
        let looked_at = self.filter.after.unwrap_or(0);
        let Some(wakeup) = &self.wakeup else { return looked_at };
        // A wakeup is set while the window is locked, so the window must be read first.
        let published = self.ledger.shared.recent.window.read().position;
        looked_at.max(wakeup.get().copied().unwrap_or(published))
    }

    /// Passes over the events up to `position`. A read that is under way may still deliver them.
    pub(crate) fn skip_to(&mut self, position: u64) {
        self.filter.after = self.filter.after.max(Some(position));
    }

    async fn look(&mut self) -> Result<Batch> {
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => match self.look_in_memory() {
                Some(found) => return Ok(found),
                None => self.reading.insert(self.read_back()),
            },
        };
        let read = reading.await;
        self.reading = None;
        read.map_err(|cause| Error::io("read the log", cause))?
    }

    /// The next batch, if the window covers it and the follower's token need not be checked again.
    fn look_in_memory(&self) -> Option<Batch> {
        let token = self.bearer.as_ref().and_then(Actor::token);
        if token.is_some_and(|token| token.has_expired(self.ledger.now())) {
            return None;
        }
        let window = self.ledger.shared.recent.window.read();
        let mut matches = Vec::new();
        for event in window.after(self.filter.after.unwrap_or(0))? {
            if token.is_some() && event.kind == EventType::TokenRevoked {
                return None;
            }
            if self.filter.matches(event) && (self.wanted)(event) {
                matches.push(event.clone());
            }
        }
        Some((matches, window.position))
    }

    fn read_back(&self) -> JoinHandle<Result<Batch>> {
        let ledger = self.ledger.clone();
        let filter = self.filter.clone();
        let wanted = self.wanted;
        let bearer = self.bearer.clone();
        tokio::task::spawn_blocking(move || {
            let position = ledger.position()?;
            let page = ledger.log_kept(&filter, BATCH_BYTES_MAX, |event| Ok(wanted(event)));
            if let Some(bearer) = &bearer {
                ledger.check_token(bearer)?;
            }
            match page {
                // The job or run may be yet to come.
                Err(error) if error.code() == crate::Code::UnknownJob => Ok((Vec::new(), position)),
                page => page.map(|page| (page.events, page.next.unwrap_or(page.position))),
            }
        })
    }
}

impl Sleepers {
    /// Wakes those who want `event`.
    fn wake_for(&mut self, event: &Event) {
        let mut wake_among = |sleepers: &mut Vec<Sleeper>| {
            for sleeper in sleepers.extract_if(.., |sleeper| (sleeper.wanted)(event)) {
                _ = sleeper.wakeup.set(event.position - 1);
                self.count -= 1;
            }
        };
        wake_among(&mut self.of_all);
        for id in [event.job_id(), event.run()].into_iter().flatten() {
            if let Some(sleepers) = self.by_id.get_mut(id) {
                wake_among(sleepers);
            }
        }
    }

    /// Wakes everyone, to look at what follows `position`.
    fn wake_all(&mut self, position: u64) {
        let all = std::mem::take(self);
        for sleeper in all.by_id.into_values().flatten().chain(all.of_all) {
            _ = sleeper.wakeup.set(position);
        }
    }

    /// Removes those whose follower has been dropped.
    fn prune(&mut self) {
        self.count = 0;
        let mut prune = |sleepers: &mut Vec<Sleeper>| {
            sleepers.retain(|sleeper| Arc::strong_count(&sleeper.wakeup) > 1);
            self.count += sleepers.len();
            !sleepers.is_empty()
        };
        prune(&mut self.of_all);
        self.by_id.retain(|_, sleepers| prune(sleepers));
    }
}

impl Window {
    /// The events after `position`, if all of them are here.
    fn after(&self, position: u64) -> Option<impl Iterator<Item = &Arc<Event>>> {
        if self.position == 0 || self.is_stale {
            return None;
        }
        let unseen = usize::try_from(self.position.checked_sub(position)?).ok()?;
        let seen = self.events.len().checked_sub(unseen)?;
        Some(self.events.range(seen..).map(|logged| &logged.event))
    }

    fn trim(&mut self, bytes_max: u64) {
        while self.bytes > bytes_max {
            self.bytes -= self.events.pop_front().map_or(self.bytes, |dropped| dropped.bytes);
        }
    }
}

impl Recent {
    /// Adds durable events to the window, and wakes the followers who want them.
    pub fn publish(&self, events: impl IntoIterator<Item = Logged>) {
        let mut sleepers = self.sleepers.lock();
        let mut window = self.window.write();
        // Trimming first leaves these events for the writer to free, which is cheaper than if their callers did.
        if sleepers.count >= self.follower_count() {
            window.trim(UNFOLLOWED_BYTES_MAX);
        }
        for logged in events {
            // Memory was thrown away and is being read again, or has skipped ahead to the index.
            let is_gap = logged.event.position != window.position + 1;
            if is_gap || logged.event.kind == EventType::TokenRevoked {
                sleepers.wake_all(window.position);
            }
            if is_gap {
                *window = Window::default();
            }
            sleepers.wake_for(&logged.event);
            window.position = logged.event.position;
            window.bytes += logged.bytes;
            window.events.push_back(logged);
        }
        window.trim(RECENT_BYTES_MAX);
    }

    /// Sends followers back to the log.
    pub fn forget(&self) {
        let mut sleepers = self.sleepers.lock();
        let mut window = self.window.write();
        sleepers.wake_all(window.position);
        *window = Window::default();
    }

    /// Puts a follower to sleep, unless events have been published since it looked.
    fn sleep(&self, filter: &Filter, wanted: fn(&Event) -> bool) -> Option<Wakeup> {
        let mut sleepers = self.sleepers.lock();
        if self.window.read().position > filter.after.unwrap_or(0) {
            return None;
        }
        let wakeup = Wakeup::default();
        let sleeper = Sleeper { wanted, wakeup: wakeup.clone() };
        match &filter.id {
            Some(id) => sleepers.by_id.entry(id.clone()).or_default().push(sleeper),
            None => sleepers.of_all.push(sleeper),
        }
        sleepers.count += 1;
        Some(wakeup)
    }

    fn follower_count(&self) -> usize {
        Arc::strong_count(&self.followers) - 1
    }
}

impl Shared {
    /// The watcher's round: catching up publishes whatever other processes have written.
    pub fn watch(self: &Arc<Self>) -> Option<Duration> {
        self.recent.sleepers.lock().prune();
        if self.recent.follower_count() == 0 {
            return None;
        }
        let pause = self.store.watch();
        let head = self.read(|projection| Ok(projection.head().position));
        let mut sleepers = self.recent.sleepers.lock();
        let mut window = self.recent.window.write();
        window.is_stale = head.is_err();
        match head {
            Ok(position) if position <= window.position => {}
            // Starting from the index publishes nothing, though there may be much that followers have not seen.
            Ok(position) => {
                sleepers.wake_all(window.position);
                *window = Window { position, ..Window::default() };
            }
            Err(_) => sleepers.wake_all(window.position),
        }
        Some(pause)
    }
}
