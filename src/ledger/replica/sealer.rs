//! When a process seals segments: in the background, a moment after it has written, and before it closes.
//!
//! A process that only reads seals nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Replica;
use crate::Result;
use crate::ledger::background::Background;
use crate::ledger::store::Purpose;

/// The wait before sealing, so that it takes no processor time from a short burst of writes.
const DELAY: Duration = Duration::from_secs(2);
const DELAY_AFTER_ERROR: Duration = Duration::from_secs(60);
/// How long a process that is closing goes on sealing. The next writer takes up the rest.
const CLOSING_MAX: Duration = Duration::from_secs(1);

pub(in crate::ledger) struct Sealer {
    thread: Background<Replica>,
    /// When to seal next, if there is anything to seal.
    due: Mutex<Option<Instant>>,
    is_closing: AtomicBool,
}

impl Sealer {
    pub(super) fn new() -> Self {
        Self {
            thread: Background::new("jobledger-sealer", Replica::seal_when_due),
            due: Mutex::new(None),
            is_closing: AtomicBool::new(false),
        }
    }

    /// Seals what is due, for a short while at most, and stops the thread.
    pub fn close(&self) {
        self.is_closing.store(true, Ordering::SeqCst);
        self.thread.stop();
    }
}

impl Replica {
    /// Seals one segment, and returns whether there was one. Writers wait only while its file is renamed.
    pub fn seal_one(&self) -> Result<bool> {
        let lock = self.lock_log(Purpose::Read)?;
        // After a failed sync, what the files seem to hold cannot be trusted.
        drop(self.state()?);
        let Some(mut seal) = self.store.begin_seal()? else { return Ok(false) };
        drop(lock);
        seal.compress()?;
        let lock = self.lock_log(Purpose::Read)?;
        let finished = self.store.require_in_place().and_then(|()| seal.finish());
        drop(lock);
        finished.map(|()| true)
    }

    /// Leaves any sealing to the background. Whoever has appended calls this.
    pub(super) fn wake_sealer(self: &Arc<Self>) {
        if !self.store.has_unsealed() {
            return;
        }
        let mut due = self.sealer.due.lock();
        if due.is_none() {
            *due = Some(Instant::now() + DELAY);
            self.sealer.thread.wake(self);
        }
    }

    /// The sealer's round.
    fn seal_when_due(self: &Arc<Self>) -> Option<Duration> {
        let due = (*self.sealer.due.lock())?;
        let began_at = Instant::now();
        if self.sealer.is_closing.load(Ordering::SeqCst) {
            while self.seal_one().unwrap_or(false) && began_at.elapsed() < CLOSING_MAX {}
            *self.sealer.due.lock() = None;
            return None;
        }
        if began_at < due {
            return Some(due - began_at);
        }
        let sealed = self.seal_one();
        let mut due = self.sealer.due.lock();
        *due = match sealed {
            Ok(true) => return Some(Duration::ZERO),
            // A segment may have become full since the look.
            Ok(false) => self.store.has_unsealed().then(|| Instant::now() + DELAY),
            Err(error) => {
                tracing::warn!(%error, "cannot seal a segment, which stays as it is");
                Some(Instant::now() + DELAY_AFTER_ERROR)
            }
        };
        due.map(|_| Duration::ZERO)
    }
}
