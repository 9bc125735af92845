//! The latest events, for followers who keep up, and what wakes the followers who wait for more.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::SetOnce;

use crate::contract::{Event, EventType, Id};
use crate::ledger::{HashMap, log::Logged};

/// The bytes of log whose events stay in memory, so that followers who keep up read nothing back.
const RECENT_BYTES_MAX: u64 = 1 << 20;

/// Set when a follower is woken, to the last position that it may skip.
pub(in crate::ledger) type Wakeup = Arc<SetOnce<u64>>;

/// The latest durable events, without gaps.
#[derive(Default)]
pub(in crate::ledger) struct Recent {
    /// Each follower holds a clone.
    pub followers: Arc<()>,
    /// Locked before the window, so that a follower either is woken by an event or finds it there.
    sleepers: Mutex<Sleepers>,
    window: RwLock<Window>,
}

/// The followers that have caught up, under the job or run that they follow, if any.
#[derive(Default)]
struct Sleepers {
    of_all: Vec<Sleeper>,
    by_id: HashMap<Id, Vec<Sleeper>>,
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

impl Recent {
    /// Adds durable events to the window, and wakes the followers who want them.
    pub fn publish(&self, events: impl IntoIterator<Item = Logged>) {
        let mut sleepers = self.sleepers.lock();
        let mut window = self.window.write();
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
    pub fn clear(&self) {
        let mut sleepers = self.sleepers.lock();
        let mut window = self.window.write();
        sleepers.wake_all(window.position);
        *window = Window::default();
    }

    /// Sends followers to the log for any events up to `position` that were never published.
    pub fn skip_to(&self, position: u64) {
        let mut sleepers = self.sleepers.lock();
        let mut window = self.window.write();
        if window.position < position {
            sleepers.wake_all(window.position);
            *window = Window { position, ..Window::default() };
        }
    }

    /// Says whether the log has just failed to be read.
    pub fn set_stale(&self, is_stale: bool) {
        let mut sleepers = self.sleepers.lock();
        let mut window = self.window.write();
        window.is_stale = is_stale;
        if is_stale {
            sleepers.wake_all(window.position);
        }
    }

    /// The position of the last event published.
    pub fn position(&self) -> u64 {
        self.window.read().position
    }

    /// The events after a position that `keep` accepts, and the position reached, if all of them are here.
    pub fn after(&self, position: u64, keep: impl Fn(&Event) -> bool) -> Option<(Vec<Arc<Event>>, u64)> {
        let window = self.window.read();
        if window.position == 0 || window.is_stale {
            return None;
        }
        let unseen = usize::try_from(window.position.checked_sub(position)?).ok()?;
        let seen = window.events.len().checked_sub(unseen)?;
        let kept = window.events.range(seen..).filter(|logged| keep(&logged.event));
        Some((kept.map(|logged| logged.event.clone()).collect(), window.position))
    }

    /// Puts a follower to sleep, unless there are events beyond `after`. With an `id`, it follows a job or run.
    pub fn sleep(&self, after: u64, id: Option<&Id>, wanted: fn(&Event) -> bool) -> Option<Wakeup> {
        let mut sleepers = self.sleepers.lock();
        if self.position() > after {
            return None;
        }
        let wakeup = Wakeup::default();
        let sleeper = Sleeper { wanted, wakeup: wakeup.clone() };
        match id {
            Some(id) => sleepers.by_id.entry(id.clone()).or_default().push(sleeper),
            None => sleepers.of_all.push(sleeper),
        }
        Some(wakeup)
    }

    /// Forgets the sleepers whose follower has been dropped.
    pub fn prune(&self) {
        self.sleepers.lock().prune();
    }

    pub fn follower_count(&self) -> usize {
        Arc::strong_count(&self.followers) - 1
    }
}

impl Sleepers {
    /// Wakes those who want `event`.
    fn wake_for(&mut self, event: &Event) {
        let wake_among = |sleepers: &mut Vec<Sleeper>| {
            for sleeper in sleepers.extract_if(.., |sleeper| (sleeper.wanted)(event)) {
                _ = sleeper.wakeup.set(event.position - 1);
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

    fn prune(&mut self) {
        let prune = |sleepers: &mut Vec<Sleeper>| {
            sleepers.retain(|sleeper| Arc::strong_count(&sleeper.wakeup) > 1);
            !sleepers.is_empty()
        };
        prune(&mut self.of_all);
        self.by_id.retain(|_, sleepers| prune(sleepers));
    }
}

impl Window {
    fn trim(&mut self, bytes_max: u64) {
        while self.bytes > bytes_max {
            self.bytes -= self.events.pop_front().map_or(self.bytes, |dropped| dropped.bytes);
        }
    }
}
