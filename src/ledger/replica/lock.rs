//! Taking the log's lock and catching up under it, which every change to the log begins with.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::{Replica, SHORT_BACKLOG_BYTES_MAX, State};
use crate::ledger::last_ack::Ack;
use crate::ledger::log::{Logged, Mark, Reader};
use crate::ledger::projection::{Projection, is_timeout, lost_events, next_batch};
use crate::ledger::store::{Purpose, Store, despite_erasures, is_overtaken};
use crate::{Code, Error, Result};

/// The log's lock, with the latest view at the log's last whole commit.
pub(in crate::ledger) struct Locked<'a> {
    replica: &'a Arc<Replica>,
    _lock: LogLock<'a>,
    state: MutexGuard<'a, State>,
}

/// The log's lock alone.
pub(super) struct LogLock<'a> {
    store: &'a dyn Store,
    _among_threads: MutexGuard<'a, ()>,
}

impl Replica {
    /// Waits for the log's lock. For writing, it also sets aside whatever follows the last whole commit.
    pub fn lock(self: &Arc<Self>, purpose: Purpose, index_timeout: Duration) -> Result<Locked<'_>> {
        despite_erasures(|| {
            if self.started_projector().is_none() {
                self.read_backlog()?;
                self.wake_indexer();
            }
            let lock = self.lock_log(purpose)?;
            let mut locked = Locked { replica: self, _lock: lock, state: self.state()? };
            self.catch_up(&mut locked.state, purpose, index_timeout)?;
            Ok(locked.begin(purpose))
        })
    }

    /// The same for an append, if nobody is in the way and there is nothing to read or to index first.
    pub fn try_lock(self: &Arc<Self>) -> Option<Locked<'_>> {
        let state = self.state.try_lock()?;
        let projector = self.started_projector().filter(|projector| !projector.is_behind(2))?;
        let locked = Locked { replica: self, _lock: self.try_lock_log()?, state };
        let is_at_end = self.store.end().ok()? == projector.head().offset;
        is_at_end.then(|| locked.begin(Purpose::Append))
    }

    pub(super) fn lock_log(&self, purpose: Purpose) -> Result<LogLock<'_>> {
        let among_threads = self.log_mutex.lock();
        self.store.lock(purpose)?;
        Ok(LogLock { store: &*self.store, _among_threads: among_threads })
    }

    pub(super) fn try_lock_log(&self) -> Option<LogLock<'_>> {
        let among_threads = self.log_mutex.try_lock()?;
        self.store.try_lock().then(|| LogLock { store: &*self.store, _among_threads: among_threads })
    }

    /// Folds every whole commit. Needs the log's lock.
    pub(super) fn catch_up(&self, state: &mut State, purpose: Purpose, timeout: Duration) -> Result<()> {
        self.try_catch_up(state, purpose, timeout).inspect_err(|error| self.recover(state, error))
    }

    fn try_catch_up(&self, state: &mut State, purpose: Purpose, timeout: Duration) -> Result<()> {
        let end = self.store.end()?;
        let projector = self.projector();
        let is_started = self.current.lock().is_started;
        let head = projector.head();
        // A reader of a database may have folded an erasure's event before the erasure had done its work.
        let is_unerased = || self.database.is_none() || projector.require_unerased().is_ok();
        if is_started && end == head.offset && is_unerased() {
            return Ok(());
        }
        if let Err(error) = projector.require_unerased() {
            self.restart(state, self.store.generation()?);
            return Err(error);
        }
        if end < head.offset {
            return Err(lost_events(head.position));
        }
        if !is_started {
            state.last_ack.move_out_of_index();
        }
        // Another process has written, and may have made the note anew.
        state.last_ack.close();

        let ack = state.last_ack.read().unwrap_or_default();
        if ack.contradicts(head.position, &head.hash) {
            return Err(lost_events(ack.position));
        }
        let mut reader = Reader::new(&*self.store, head, end);
        let mut fold_up_to = |last| -> Result<()> {
            while let batch = next_batch(&mut reader, last)?
                && !batch.is_empty()
            {
                self.fold(&projector, &batch, ack, timeout)?;
            }
            Ok(())
        };
        fold_up_to(ack.position)?;
        // A writer may have died before its sync.
        if projector.head().offset < end {
            self.store.sync()?;
            fold_up_to(u64::MAX)?;
            // A retry under its key now acknowledges that commit without writing, so the note must reach it. A note
            // that has been deleted is left for a writer to make, or that writer would go on with the old file.
            let head = projector.head();
            if self.database.is_none() && (1..head.position).contains(&ack.position) {
                state.last_ack.note(Ack { position: head.position, hash: head.hash });
            }
        }
        let head = projector.head();
        if head.position < ack.position {
            return Err(lost_events(head.position + 1));
        }
        if purpose != Purpose::Read && head.offset < end {
            self.store.set_aside(head.offset)?;
        }
        // Starting from the index publishes nothing, though there may be much that followers have not seen.
        self.recent.skip_to(head.position);
        self.current.lock().is_started = true;
        Ok(())
    }

    /// Does the bulk of a start before the lock is taken, so that writers need not wait for it.
    fn read_backlog(&self) -> Result<()> {
        let mut state = self.state()?;
        if self.started_projector().is_some() {
            return Ok(());
        }
        let Err(error) = self.try_read_backlog(&state) else { return Ok(()) };
        self.recover(&mut state, &error);
        // Only under the lock can an erasure be known to be over.
        if is_overtaken(&error) { Ok(()) } else { Err(error) }
    }

    fn try_read_backlog(&self, state: &State) -> Result<()> {
        let projector = self.projector();
        if projector.head().position == 0 {
            projector.start_from_index(self.timeout)?;
        }
        if self.store.end()?.saturating_sub(projector.head().offset) <= SHORT_BACKLOG_BYTES_MAX {
            return Ok(());
        }
        let ack = state.last_ack.read().unwrap_or_default();
        match self.fold_unlocked(&projector, self.store.end()?, ack, self.timeout, |_| Ok(())) {
            Err(error) if is_timeout(&error) => Err(error),
            // An erasure may be the cause of any other failure, so the read under the lock will judge it.
            _ => Ok(()),
        }
    }
}

impl Locked<'_> {
    /// A projection of the log's end, to decide on and apply events to.
    pub fn projection(&self, index_timeout: Option<Duration>) -> Projection {
        self.replica.projector().write(index_timeout)
    }

    /// Appends and syncs the unwritten lines of `projection`, which are those of `events`, and then shows them
    /// to readers and followers.
    pub fn append(&mut self, projection: Projection, events: Vec<Logged>) -> Result<()> {
        if events.is_empty() {
            projection.publish();
            return Ok(());
        }
        self.append_lines(projection.projector.head(), &projection.scratch.unwritten, projection.head())?;
        projection.publish();
        self.replica.recent.publish(events);
        Ok(())
    }

    /// Appends and syncs the `lines` between two points, and leaves memory as it is.
    pub fn append_lines(&mut self, from: Mark, lines: &[u8], to: Mark) -> Result<()> {
        if let Err(error) = self.replica.store.append(from.offset, from.position + 1, lines) {
            // A folder that has refused a write is as it was. A database may have failed over to a standby.
            if error.code() == Code::OutcomeUnknown || self.replica.database.is_some() {
                self.fail(&error);
            }
            return Err(error);
        }
        self.state.last_ack.note(Ack { position: to.position, hash: to.hash });
        self.replica.wake_sealer();
        Ok(())
    }

    /// Throws memory away after `error`, and stops the ledger if the outcome of a write is unknown.
    pub fn fail(&mut self, error: &Error) {
        self.replica.recover(&mut self.state, error);
    }

    /// Throws memory away. The index is closed as soon as no projection uses it.
    pub fn restart(&mut self) {
        let generation = self.replica.projector().generation;
        self.replica.restart(&mut self.state, generation);
    }

    fn begin(self, purpose: Purpose) -> Self {
        // A database takes the lock from a writer that stalls, so having taken it proves nothing there.
        let is_appending = purpose == Purpose::Append && self.replica.database.is_none();
        self.replica.is_appending.store(is_appending, Ordering::Release);
        self
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.replica.is_appending.store(false, Ordering::SeqCst);
        self.replica.wake_indexer();
    }
}

impl Drop for LogLock<'_> {
    fn drop(&mut self) {
        self.store.unlock();
    }
}
