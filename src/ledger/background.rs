//! A thread that starts when first needed, sleeps while it has nothing to do, and stops with the ledger.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

/// Does one round of work, and says how soon to do another. `None` waits to be woken.
type Round<T> = fn(&Arc<T>) -> Option<Duration>;

/// The thread keeps its owner, a `T`, alive until it is stopped.
pub(super) struct Background<T> {
    name: &'static str,
    round: Round<T>,
    thread: Mutex<Option<JoinHandle<()>>>,
    is_stopping: Arc<AtomicBool>,
}

impl<T: Send + Sync + 'static> Background<T> {
    pub fn new(name: &'static str, round: Round<T>) -> Self {
        Self { name, round, thread: Mutex::new(None), is_stopping: Arc::default() }
    }

    pub fn wake(&self, owner: &Arc<T>) {
        let mut running = self.thread.lock();
        if let Some(running) = &*running {
            return running.thread().unpark();
        }
        if self.is_stopping.load(Ordering::Acquire) {
            return;
        }
        let owner = owner.clone();
        let round = self.round;
        let is_stopping = self.is_stopping.clone();
        let work = move || {
            loop {
                // Read first, so that work handed over before the stop still gets its round.
                let is_last = is_stopping.load(Ordering::Acquire);
                match round(&owner) {
                    _ if is_last => break,
                    Some(pause) => thread::park_timeout(pause),
                    None => thread::park(),
                }
            }
        };
        *running =
            Some(thread::Builder::new().name(self.name.to_owned()).spawn(work).expect("a thread can start"));
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Release);
        let running = self.thread.lock().take();
        if let Some(running) = running.filter(|running| running.thread().id() != thread::current().id()) {
            running.thread().unpark();
            _ = running.join();
        }
    }
}
