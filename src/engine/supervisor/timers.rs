//! The one queue of things to do at a time.
//!
//! A timer is only a reminder. Its time follows from the log, and whoever it wakes looks again at what is due.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{contract::Id, ledger::Ledger, value::Time};

/// The longest sleep between two readings of the clock, which may be set, or stop while a machine sleeps.
const CLOCK_PAUSE: Duration = Duration::from_millis(250);
/// A clock that goes back by more than this has been set, and every due time may be wrong.
const CLOCK_SLIP_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A retry's backoff ends.
    Backoff { run_id: Id, job_id: Id },
    /// This job's lease, its timeout or its wait may have run out.
    Due(Id),
    /// This job's `within` or `valid_for` may have run out.
    Approval(Id),
    /// This run could not be taken up before.
    TakeUp(Id),
    /// The declared workflow with this name may be due.
    Schedule(String),
}

#[derive(Default)]
pub(super) struct Timers {
    queue: Mutex<Queue>,
    /// Notified when a timer is due before the next reading of the clock.
    must_look: Notify,
}

#[derive(Default)]
struct Queue {
    by_time: BTreeSet<(Time, Timer)>,
    times: HashMap<Timer, Time>,
    last_reading: Option<Time>,
    /// When the clock will next be read, unless nothing is due at all.
    next_reading: Option<Time>,
}

impl Timers {
    /// Sets a timer, in place of any that is equal to it.
    pub fn set(&self, timer: Timer, due: Time) {
        let mut queue = self.queue.lock();
        queue.remove(&timer);
        if queue.next_reading.is_none_or(|next_reading| due < next_reading) {
            self.must_look.notify_one();
        }
        queue.times.insert(timer.clone(), due);
        queue.by_time.insert((due, timer));
    }

    pub fn cancel(&self, timer: &Timer) {
        self.queue.lock().remove(timer);
    }

    /// Waits for the next timer to be due by the ledger's clock, and takes it out. It loses none if cancelled.
    pub async fn next(&self, ledger: &Ledger) -> Timer {
        loop {
            let now = ledger.now();
            let next_reading = {
                let mut queue = self.queue.lock();
                queue.note_clock(now);
                match queue.by_time.first().cloned() {
                    Some((due, timer)) if due <= now => {
                        queue.remove(&timer);
                        return timer;
                    }
                    first => queue.next_reading = first.map(|(due, _)| due.min(now.plus(CLOCK_PAUSE))),
                }
                queue.next_reading
            };
            let changed = self.must_look.notified();
            match next_reading {
                Some(time) => _ = tokio::time::timeout(time.since(now), changed).await,
                None => changed.await,
            }
        }
    }
}

impl Queue {
    fn remove(&mut self, timer: &Timer) {
        if let Some((timer, due)) = self.times.remove_entry(timer) {
            self.by_time.remove(&(due, timer));
        }
    }

    /// Makes every timer due at once if the clock has been set back.
    fn note_clock(&mut self, now: Time) {
        if self.last_reading.replace(now).is_some_and(|last| last.since(now) > CLOCK_SLIP_MAX) {
            self.times.values_mut().for_each(|due| *due = now);
            self.by_time = self.times.keys().map(|timer| (now, timer.clone())).collect();
        }
    }
}
