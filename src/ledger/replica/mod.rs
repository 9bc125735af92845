//! This process's replica of the ledger's state, and how it keeps up with a log that others write too.
//!
//! Invariants:
//! - Only a thread that has `state` folds the log or publishes new events. Others only add to a view's cache, or trim it.
//! - Locks are taken in one order: the log's, `state`, the index's. Out of order, one is only tried.
//! - A process gives up the index without needing the other two, so no two processes wait for each other.
//! - Queries are answered only by a projector that has been compared with the log under the log's lock.
//! - After a sync has failed in a folder, nothing is read or written any more.

pub(super) mod extent;
mod lock;
mod read;
mod recent;
mod sealer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(super) use lock::Locked;
use parking_lot::{Mutex, MutexGuard};
pub(super) use recent::{Recent, Wakeup};
use sealer::Sealer;

use super::background::Background;
use super::index::{Index, Remainder};
use super::last_ack::{self, Ack, LastAck};
use super::log::{Logged, Reader, read_ahead};
use super::projection::{Projector, is_timeout, lost_events, next_batch};
use super::store::{Store, disk::RealDisk, failed};
use super::temporary::{TempFolder, TempKind};
use crate::{Code, Error, Result};

/// A backlog longer than this is read without the lock, and on two threads.
const SHORT_BACKLOG_BYTES_MAX: u64 = 256 << 10;
/// How often an open index is checked for a waiting process.
const INDEXER_PAUSE: Duration = Duration::from_millis(2);
/// How long an index that cannot be written is left alone.
const INDEXER_PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

pub(super) struct Replica {
    pub store: Arc<dyn Store>,
    pub folder: PathBuf,
    /// For the notes that this machine keeps in `folder`, whatever the store.
    pub disk: Arc<RealDisk>,
    pub database: Option<Database>,
    /// How long to wait for another process.
    pub timeout: Duration,
    pub recent: Recent,
    /// While anyone follows the log, it looks for other processes' commits.
    pub watcher: Background<Self>,
    /// It writes the index behind the log, and closes it.
    pub indexer: Background<Self>,
    is_indexer_awake: AtomicBool,
    pub sealer: Sealer,
    /// The store's lock is between processes. This one is between our own threads.
    log_mutex: Mutex<()>,
    state: Mutex<State>,
    current: Mutex<Current>,
    /// Our writer has a folder's lock and has caught up, so the latest view has every acknowledged commit.
    is_appending: AtomicBool,
    index_folder: PathBuf,
    common_index: PathBuf,
    /// Holds the index of someone who may not write the common one.
    _private_index: Option<TempFolder>,
}

/// What a ledger in a database has on this machine, besides its folder.
pub(super) struct Database {
    /// Without the password.
    pub url: String,
    /// Copies of a ledger have its id and share its settings, but go their own ways, so not its index.
    pub index: PathBuf,
    /// Nor its note of the last commit.
    pub last_ack: PathBuf,
}

struct State {
    last_ack: LastAck,
    /// After a failed sync nothing can be trusted, so this answers every request.
    stopped_by: Option<Error>,
}

struct Current {
    projector: Arc<Projector>,
    /// Whether it has caught up under the log's lock, and so may answer queries.
    is_started: bool,
}

impl Replica {
    pub fn new(
        store: Arc<dyn Store>,
        folder: PathBuf,
        database: Option<Database>,
        timeout: Duration,
    ) -> Result<Arc<Self>> {
        let disk = Arc::new(RealDisk::at(&folder).map_err(failed("read", &folder))?);
        let (common_index, last_ack) = match &database {
            Some(database) => (database.index.clone(), database.last_ack.clone()),
            None => (folder.join("index"), folder.join(last_ack::FILE)),
        };
        let mut private_index = None;
        let mut index_folder = common_index.clone();
        if !Index::is_writable(&common_index)
            && let Ok(private) = TempFolder::new(TempKind::Other)
        {
            index_folder = private.path().join("index");
            private_index = Some(private.noted_on(&disk));
        }
        let projector = Projector::new(store.clone(), index_folder.clone(), 0);
        let last_ack = LastAck::new(disk.clone(), last_ack, &common_index);
        Ok(Arc::new(Self {
            recent: Recent::default(),
            watcher: Background::new("jobledger-watcher", Self::watch),
            indexer: Background::new("jobledger-index", Self::maintain_index),
            is_indexer_awake: AtomicBool::new(false),
            sealer: Sealer::new(),
            log_mutex: Mutex::new(()),
            state: Mutex::new(State { last_ack, stopped_by: None }),
            current: Mutex::new(Current { projector, is_started: false }),
            is_appending: AtomicBool::new(false),
            _private_index: private_index,
            store,
            folder,
            disk,
            database,
            timeout,
            index_folder,
            common_index,
        }))
    }

    pub fn index_folder(&self) -> &Path {
        &self.index_folder
    }

    /// Removes the common index, and this handle's own if it has one.
    pub fn remove_indexes(&self) -> Result<()> {
        if self.index_folder != self.common_index {
            Index::remove(&self.index_folder, &*self.store, self.timeout)?;
        }
        Index::remove(&self.common_index, &*self.store, self.timeout)
    }

    /// Makes the index anew from what an erasure left of the old one. Needs the log's lock.
    pub fn refill_index(&self, remainder: Remainder) -> Result<()> {
        let index = Index::open(&self.index_folder, self.store.clone(), self.timeout)?;
        index.refill(remainder, self.store.generation()?)
    }

    /// The last commit that anyone noted as acknowledged.
    pub fn last_ack(&self) -> Ack {
        self.state.lock().last_ack.read().unwrap_or_default()
    }

    /// Notes the last commit of a log that was copied in.
    pub fn note_copied(&self, last: Ack) {
        self.state.lock().last_ack.note(last);
    }

    /// Writes the index on this thread if the indexer has fallen far behind, so that memory stays bounded.
    pub fn bound_memory(&self) {
        let projector = self.projector();
        if projector.is_behind(4) {
            _ = projector.update_index(self.timeout);
        }
    }

    /// Waits until the index is free. It needs no other lock.
    pub fn open_index(self: &Arc<Self>) -> Result<()> {
        let opened = self.projector().open_index(self.timeout);
        self.wake_indexer();
        // Whoever uses the index next meets any other failure too, and can deal with it.
        opened.or_else(|error| if is_timeout(&error) { Err(error) } else { Ok(()) })
    }

    pub fn close(&self) {
        self.watcher.stop();
        self.indexer.stop();
        // An index that cannot be written only costs the next process some time.
        _ = self.projector().close_index(self.timeout);
        self.sealer.close();
    }

    pub fn projector(&self) -> Arc<Projector> {
        self.current.lock().projector.clone()
    }

    fn started_projector(&self) -> Option<Arc<Projector>> {
        let current = self.current.lock();
        current.is_started.then(|| current.projector.clone())
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        match &state.stopped_by {
            Some(error) => Err(error.clone()),
            None => Ok(state),
        }
    }

    /// Throws memory away, so that the next request starts from the index or the log.
    fn restart(&self, state: &mut State, generation: u64) {
        let projector = Projector::new(self.store.clone(), self.index_folder.clone(), generation);
        // It is dropped after the unlocking, since that may close the index.
        let _old = std::mem::replace(&mut *self.current.lock(), Current { projector, is_started: false });
        state.last_ack.close();
        self.recent.clear();
    }

    /// Deals with a failure to read or change the log. Unless that was only a wait in vain, the log may no
    /// longer be the one that memory was folded from.
    fn recover(&self, state: &mut State, error: &Error) {
        if is_timeout(error) {
            return;
        }
        let generation = self.projector().generation;
        self.restart(state, generation);
        // A database knows what it has stored, and will say when it is back.
        if error.code() == Code::OutcomeUnknown && self.database.is_none() {
            state.stopped_by = Some(error.clone());
        }
    }

    /// Without the log's lock, folds the commits before `end` that are known to be durable. In a folder, those
    /// are the ones up to `ack`. It fails at the first event that `check` refuses.
    fn fold_unlocked(
        &self,
        projector: &Arc<Projector>,
        end: u64,
        ack: Ack,
        timeout: Duration,
        check: fn(&Logged) -> Result<()>,
    ) -> Result<()> {
        let head = projector.head();
        let last = if self.database.is_some() { u64::MAX } else { ack.position };
        let mut reader = Reader::new(&*self.store, head, end);
        let mut read = |pass: &mut dyn FnMut(Vec<Logged>) -> Result<()>| loop {
            let batch = next_batch(&mut reader, last)?;
            if batch.is_empty() {
                return Ok(());
            }
            batch.iter().try_for_each(check)?;
            pass(batch)?;
        };
        if end.saturating_sub(head.offset) <= SHORT_BACKLOG_BYTES_MAX {
            return read(&mut |batch| self.fold(projector, &batch, ack, timeout));
        }
        let bytes_of = |batch: &Vec<Logged>| batch.iter().map(|logged| logged.bytes).sum();
        read_ahead(read, bytes_of, |batch| self.fold(projector, batch, ack, timeout))
    }

    /// Publishes durable commits to readers and followers, unless they contradict `ack`.
    fn fold(
        &self,
        projector: &Arc<Projector>,
        commits: &[Logged],
        ack: Ack,
        timeout: Duration,
    ) -> Result<()> {
        if commits.iter().any(|logged| ack.contradicts(logged.event.position, &logged.event.hash)) {
            return Err(lost_events(ack.position));
        }
        projector.fold(commits, timeout)?;
        self.recent.publish(commits.iter().cloned());
        Ok(())
    }

    /// Leaves any work on the index to the background. Whoever may have opened the index calls this.
    fn wake_indexer(self: &Arc<Self>) {
        if self.projector().needs_maintenance() && !self.is_indexer_awake.swap(true, Ordering::SeqCst) {
            self.indexer.wake(self);
        }
    }

    /// The indexer's round.
    fn maintain_index(self: &Arc<Self>) -> Option<Duration> {
        let projector = self.projector();
        if projector.maintain(self.timeout).is_err() {
            return Some(INDEXER_PAUSE_AFTER_ERROR);
        }
        // Cleared first, so that whoever makes work after the look below wakes this thread again.
        self.is_indexer_awake.store(false, Ordering::SeqCst);
        if !self.projector().needs_maintenance() {
            return None;
        }
        self.is_indexer_awake.store(true, Ordering::SeqCst);
        Some(INDEXER_PAUSE)
    }

    /// The watcher's round: catching up publishes whatever other processes have written.
    fn watch(self: &Arc<Self>) -> Option<Duration> {
        self.recent.prune();
        if self.recent.follower_count() == 0 {
            return None;
        }
        let pause = self.store.watch();
        self.recent.set_stale(self.read(|_| Ok(())).is_err());
        Some(pause)
    }
}
