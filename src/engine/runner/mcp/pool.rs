//! The MCP servers that are kept between calls. Each run has its own, so no run sees another's state.
//!
//! A call holds its server, so one that leaves the pool ends when the last call on it has.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::launch::{Ending, Fault, RunningServer};
use crate::contract::Id;
use crate::engine::net::Clients;
use crate::engine::runner::{Executor, RunnerState};

/// Long enough that a server keeps its state while a person approves the next call.
const IDLE_MAX: Duration = Duration::from_secs(30 * 60);
/// An idle server takes none of the host's slots, so beyond this many the one that has been idle longest ends.
const SERVERS_MAX: usize = 64;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::engine::runner) struct ServerPool {
    /// By run, and by the server's name.
    slots: Mutex<HashMap<(Id, String), Arc<Slot>>>,
    pub(super) clients: Clients,
}

/// It is locked while its server starts, so that the calls of one turn start only one.
type Slot = tokio::sync::Mutex<Option<Kept>>;

struct Kept {
    server: Arc<RunningServer>,
    last_used: Instant,
}

impl ServerPool {
    /// The run's server, or else `wanted` once it is started. If that fails, [`Self::discard`] tells how it ended.
    pub(super) async fn get(
        &self,
        run_id: &Id,
        mut wanted: RunningServer,
        executor: &Arc<Executor>,
        cancel: &CancellationToken,
    ) -> (Arc<RunningServer>, Result<(), Fault>) {
        let slot = self.slots.lock().entry((run_id.clone(), wanted.name.clone())).or_default().clone();
        let Some(mut slot) = cancel.run_until_cancelled(slot.lock()).await else {
            return (Arc::new(wanted), Err(Fault::Cancelled));
        };
        if let Some(Kept { server, last_used }) = slot.as_mut()
            && server.is_open()
            && server.settings == wanted.settings
            && server.site == wanted.site
        {
            *last_used = Instant::now();
            return (server.clone(), Ok(()));
        }
        if let Some(outdated) = slot.take() {
            close(outdated.server).await;
        }
        let started =
            cancel.run_until_cancelled(wanted.start(executor)).await.unwrap_or(Err(Fault::Cancelled));
        let server = Arc::new(wanted);
        if started.is_ok() {
            *slot = Some(Kept { server: server.clone(), last_used: Instant::now() });
            tokio::spawn(end_idle_servers(Arc::downgrade(&executor.shared), Arc::downgrade(&server)));
        }
        (server, started)
    }

    /// Takes a server out of the pool, and ends it unless another call is still on it.
    pub(super) async fn discard(&self, run_id: &Id, server: Arc<RunningServer>) -> Ending {
        let slot = self.slots.lock().get(&(run_id.clone(), server.name.clone())).cloned();
        if let Some(slot) = slot {
            slot.lock().await.take_if(|kept| Arc::ptr_eq(&kept.server, &server));
        }
        close(server).await
    }

    pub(super) async fn close_run(&self, run_id: &Id) {
        let slots: Vec<_> = self.slots.lock().extract_if(|(run, _), _| run == run_id).collect();
        let closing = slots.into_iter().map(|(_, slot)| async move {
            let kept = slot.lock().await.take()?;
            close(kept.server).await
        });
        join_all(closing).await;
    }

    /// Takes out the servers that have been idle too long, or are too many.
    fn take_idle(&self) -> Vec<Arc<RunningServer>> {
        let mut slots = self.slots.lock();
        let mut idle = Vec::new();
        for (key, slot) in slots.iter().filter(|(_, slot)| Arc::strong_count(slot) == 1) {
            let Ok(mut slot) = slot.try_lock() else { continue };
            match slot.as_mut() {
                Some(kept) if Arc::strong_count(&kept.server) > 1 => kept.last_used = Instant::now(),
                kept => idle.push((kept.map(|kept| kept.last_used), key.clone())),
            }
        }
        idle.sort();
        let mut taken = Vec::new();
        for (last_used, key) in idle {
            if slots.len() > SERVERS_MAX || last_used.is_none_or(|time| time.elapsed() > IDLE_MAX) {
                let slot = slots.remove(&key).and_then(Arc::into_inner);
                taken.extend(slot.and_then(Slot::into_inner).map(|kept| kept.server));
            }
        }
        taken
    }
}

/// Keeps the pool within its limits, for as long as `server` lasts.
async fn end_idle_servers(runner: Weak<RunnerState>, server: Weak<RunningServer>) {
    while server.strong_count() > 0 {
        let Some(idle) = runner.upgrade().map(|runner| runner.mcp_servers.take_idle()) else { return };
        join_all(idle.into_iter().map(close)).await;
        tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
    }
}

async fn close(server: Arc<RunningServer>) -> Ending {
    Arc::into_inner(server)?.close().await
}
