//! Who waits for which call, so that a call is taken over only once its client has given up.
//!
//! A waiter has a hold on the call's name. Every process sees that, and it ends with the process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::contract::Id;
use crate::engine::off_thread;
use crate::ledger::{Hold, Ledger};
use crate::{Code, Result};

/// How long a client has for its next request, before it counts as gone.
const BETWEEN_REQUESTS: Duration = Duration::from_secs(2);

/// The calls that this process's clients wait for. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Waiters(Arc<Mutex<HashMap<Id, Entry>>>);

struct Entry {
    attempt: String,
    /// How many [`Waiter`]s share the entry.
    users: usize,
    left: CancellationToken,
    /// `None` once the client has left.
    hold: Option<Hold>,
}

/// One request's wait for a call. The call is free once the last of these is dropped.
pub(super) struct Waiter {
    waiters: Waiters,
    job_id: Id,
    /// Cancelled when the client says that it has given up.
    pub left: CancellationToken,
}

impl Waiters {
    /// Makes `attempt` the call's waiter. It is `None` if the call has another.
    pub(super) async fn join(&self, ledger: &Ledger, job_id: &Id, attempt: &str) -> Result<Option<Waiter>> {
        let waiter = |left| Waiter { waiters: self.clone(), job_id: job_id.clone(), left };
        if let Some(entry) = self.0.lock().get_mut(job_id).filter(|entry| entry.hold.is_some()) {
            if entry.attempt != attempt {
                return Ok(None);
            }
            entry.users += 1;
            return Ok(Some(waiter(entry.left.clone())));
        }
        let ledger = ledger.clone();
        let name = format!("call/{job_id}");
        let hold = match off_thread(move || ledger.hold_name(&name)).await {
            Err(error) if error.code() == Code::RunHeld => return Ok(None),
            hold => hold?,
        };
        let left = CancellationToken::new();
        let mut entries = self.0.lock();
        // Requests of a client that has left may still be ending.
        let users = 1 + entries.get(job_id).map_or(0, |entry| entry.users);
        let entry = Entry { attempt: attempt.to_owned(), users, left: left.clone(), hold: Some(hold) };
        entries.insert(job_id.clone(), entry);
        Ok(Some(waiter(left)))
    }

    /// Frees the call at once and ends the requests that wait for it, unless they are not `attempt`'s.
    pub fn leave(&self, job_id: &Id, attempt: Option<&str>) {
        let mut entries = self.0.lock();
        let Some(entry) = entries.get_mut(job_id) else { return };
        if attempt.is_some_and(|attempt| attempt != entry.attempt) {
            return;
        }
        entry.left.cancel();
        let hold = entry.hold.take();
        drop(entries);
        drop(hold);
    }
}

impl Waiter {
    /// Keeps the call for the client's next request.
    pub fn linger(self) {
        tokio::spawn(async move {
            tokio::time::sleep(BETWEEN_REQUESTS).await;
            drop(self);
        });
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut entries = self.waiters.0.lock();
        let Some(entry) = entries.get_mut(&self.job_id) else { return };
        entry.users -= 1;
        if entry.users == 0 {
            // Giving a hold up is I/O, so it is done outside the lock.
            let entry = entries.remove(&self.job_id);
            drop(entries);
            drop(entry);
        }
    }
}
