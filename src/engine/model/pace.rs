//! Even spacing of one model's requests, first come, first served.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

#[derive(Debug)]
pub(super) struct Pacer {
    interval: Duration,
    /// Held while waiting. It is fair, and a waiter that is cancelled uses no slot.
    queue: tokio::sync::Mutex<()>,
    next: parking_lot::Mutex<Instant>,
}

impl Pacer {
    pub fn new(interval: Duration) -> Self {
        Self { interval, queue: tokio::sync::Mutex::default(), next: Instant::now().into() }
    }

    /// Returns when the caller may send.
    pub async fn turn(&self) {
        let _first_in_line = self.queue.lock().await;
        while let Some(until) = self.take_slot() {
            sleep_until(until).await;
        }
    }

    /// Keeps every caller back, since a provider that asks one to wait would refuse the others too.
    pub fn hold(&self, wait: Duration) {
        let mut next = self.next.lock();
        *next = (*next).max(Instant::now() + wait);
    }

    /// Takes the next slot if it has come, and otherwise says when it will.
    fn take_slot(&self) -> Option<Instant> {
        let mut next = self.next.lock();
        let now = Instant::now();
        if *next > now {
            return Some(*next);
        }
        *next = now + self.interval;
        None
    }
}
