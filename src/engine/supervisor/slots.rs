//! The one cap on the commands and model calls that are at work on this host, whichever runs they belong to.
//!
//! A run that finds no free slot joins one line, and gets one slot when its turn comes. So runs take turns.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The right to have one job at work, until it is dropped.
pub(super) type Slot = OwnedSemaphorePermit;

pub(super) struct Slots {
    free: Arc<Semaphore>,
    /// How many there are, free or taken.
    count: Mutex<usize>,
}

impl Slots {
    /// A free slot, given that there should be `cap` in all. The cap can change with the host's settings.
    pub fn try_take(&self, cap: usize) -> Option<Slot> {
        let mut count = self.count.lock();
        if *count < cap {
            self.free.add_permits(cap - *count);
            *count = cap;
        } else {
            // Slots that are taken go at a later call, once they are free.
            *count -= self.free.forget_permits(*count - cap);
        }
        self.free.clone().try_acquire_owned().ok()
    }

    /// Waits in line for a slot. Dropping the future gives up the place.
    pub fn take(&self) -> impl Future<Output = Slot> + Send + use<> {
        let free = self.free.clone();
        async move { free.acquire_owned().await.expect("the semaphore is never closed") }
    }
}

impl Default for Slots {
    fn default() -> Self {
        Self { free: Arc::new(Semaphore::new(0)), count: Mutex::new(0) }
    }
}
