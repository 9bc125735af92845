//! What all handles on one ledger share, and how it catches up with the log.

pub(super) mod extent;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::database::Database;
use super::index::Index;
use super::last_ack::{self, LastAck};
use super::log::{Logged, Reader, read_ahead};
use super::projection::{Projection, lost_events};
use super::store::{Purpose, Store, Tip, despite_erasures, disk::RealDisk, failed, is_overtaken};
use super::{Options, TempFolder, TempKind, background::Background, follow::Recent, writer::Queue};
use crate::{Code, Error, Result, value::Digest};

/// A backlog longer than this is read before taking the lock, so that writers need not wait for it.
const LOCKED_BACKLOG_BYTES_MAX: u64 = 256 << 10;
/// How often an open index is checked for a waiting process.
const KEEPER_PAUSE: Duration = Duration::from_millis(2);
/// How long an index that cannot be written is left alone.
const KEEPER_PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

pub(super) struct Shared {
    pub store: Arc<dyn Store>,
    pub folder: PathBuf,
    /// For the notes that this machine keeps in `folder`, whatever the store.
    pub disk: Arc<RealDisk>,
    pub database: Option<Database>,
    pub options: Options,
    pub queue: Queue,
    pub recent: Recent,
    pub writer: Background,
    pub watcher: Background,
    keeper: Background,
    /// The store's lock is between processes. This one is between our own threads.
    log_turn: Mutex<()>,
    state: Mutex<State>,
    /// How far the projections reached when the state was last released.
    reached: AtomicU64,
    index_folder: PathBuf,
    common_index: PathBuf,
    /// Holds the index of someone who may not write the common one.
    _private_index: Option<TempFolder>,
}

pub(super) struct State {
    pub projection: Projection,
    pub witness: LastAck,
    /// Whether the projection has been compared with the log and the witness.
    is_started: bool,
    /// Whether the keeper is awake.
    is_kept: bool,
    /// After a failed sync nothing can be trusted, so this answers every request.
    stopped_by: Option<Error>,
}

/// The log's lock.
pub(super) struct LogLock<'a> {
    store: &'a dyn Store,
    _turn: MutexGuard<'a, ()>,
}

/// The log's lock, and projections that are at its head.
pub(super) type Locked<'a> = (LogLock<'a>, MutexGuard<'a, State>);

impl Shared {
    pub fn new(
        store: Arc<dyn Store>,
        folder: PathBuf,
        database: Option<Database>,
        options: Options,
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
        let projection = Projection::new(store.clone(), index_folder.clone(), options.patience);
        let witness = LastAck::new(disk.clone(), last_ack, &common_index);
        Ok(Arc::new(Self {
            state: Mutex::new(State {
                projection,
                witness,
                is_started: false,
                is_kept: false,
                stopped_by: None,
            }),
            queue: Queue::default(),
            recent: Recent::default(),
            writer: Background::new("jobledger-writer", Self::write_handed_over),
            watcher: Background::new("jobledger-watcher", Self::watch),
            keeper: Background::new("jobledger-index", Self::keep_index),
            log_turn: Mutex::new(()),
            reached: AtomicU64::new(0),
            database,
            _private_index: private_index,
            index_folder,
            store,
            folder,
            disk,
            common_index,
            options,
        }))
    }

    /// Answers a query from projections that include every commit acknowledged so far, by anyone.
    pub fn read<T>(self: &Arc<Self>, query: impl FnOnce(&mut Projection) -> Result<T>) -> Result<T> {
        let mut state = match self.at_head_without_lock()? {
            Some(state) => state,
            None => self.lock_at_head(Purpose::Read)?.1,
        };
        let answer = query(&mut state.projection);
        self.release(state);
        answer
    }

    /// The same without the index. It fails unless nobody is in the way and there is no catching up or upkeep to do.
    pub fn read_if_free<T>(&self, query: impl FnOnce(&mut Projection) -> Result<T>) -> Result<T> {
        match self.state_if_free() {
            Some(mut state) if self.database.is_none() && self.is_at_end(&state)? => {
                state.projection.without_index(query)
            }
            _ => Err(Error::new(Code::Busy, "the ledger is in use")),
        }
    }

    /// Takes the log's lock, with projections at the log's last whole commit.
    /// For writing, it also sets aside whatever follows that commit.
    pub fn lock_at_head(self: &Arc<Self>, purpose: Purpose) -> Result<Locked<'_>> {
        despite_erasures(|| self.try_lock_at_head(purpose))
    }

    /// The same for an append, if nobody is in the way and there is no catching up or upkeep to do.
    pub fn lock_if_free(&self) -> Option<Locked<'_>> {
        let (turn, state) = (self.log_turn.try_lock()?, self.state_if_free()?);
        let lock = self.store.try_lock().then(|| LogLock { store: &*self.store, _turn: turn })?;
        self.is_at_end(&state).ok()?.then_some((lock, state))
    }

    fn state_if_free(&self) -> Option<MutexGuard<'_, State>> {
        let state = self.state.try_lock()?;
        (state.is_started && state.stopped_by.is_none() && !state.projection.is_behind(2)).then_some(state)
    }

    fn is_at_end(&self, state: &State) -> Result<bool> {
        Ok(self.store.end()? == state.projection.head().offset)
    }

    /// The state, if it is current or the store lets it become so without the lock.
    fn at_head_without_lock(&self) -> Result<Option<MutexGuard<'_, State>>> {
        // A database is asked first, so that nobody waits for the state during the round trip.
        let (reached, tip) = (self.reached.load(Ordering::Acquire), self.store.durable_tip().transpose()?);
        let mut state = self.state()?;
        let Some(Tip { end, generation }) = tip else {
            let is_current = state.is_started && self.is_at_end(&state)?;
            return Ok(is_current.then_some(state));
        };
        if !state.is_started || end < reached || generation != state.projection.root.generation {
            return Ok(None);
        }
        let folded = self.fold_up_to(&mut state.projection, end, Default::default());
        // An erasure may be the cause of a failure. The locked read will judge it.
        let is_current =
            self.unless_failed(&mut state, folded).is_ok() && state.projection.head().offset >= end;
        Ok(is_current.then_some(state))
    }

    fn try_lock_at_head(self: &Arc<Self>, purpose: Purpose) -> Result<Locked<'_>> {
        let (mut state, for_writing) = (self.state()?, purpose != Purpose::Read);
        if !state.is_started || !for_writing {
            let read = self.read_ahead(&mut state);
            // Only under the lock can an erasure be known to be over, so `catch_up` deals with that.
            self.unless_failed(&mut state, read)
                .or_else(|error| if is_overtaken(&error) { Ok(()) } else { Err(error) })?;
        }
        self.release(state);
        let lock = self.lock_log(purpose)?;
        let mut state = self.state()?;
        let caught_up = self.catch_up(&mut state, for_writing);
        self.unless_failed(&mut state, caught_up).map(|()| (lock, state))
    }

    pub fn lock_log(&self, purpose: Purpose) -> Result<LogLock<'_>> {
        let turn = self.log_turn.lock();
        self.store.lock(purpose).map(|()| LogLock { store: &*self.store, _turn: turn })
    }

    /// Notes the last commit of a log that was copied in.
    pub fn note_copied(&self, position: u64, hash: &Digest) {
        self.state.lock().witness.note(position, hash);
    }

    pub fn index_folder(&self) -> &Path {
        &self.index_folder
    }

    /// Removes the common index, and this handle's own if it has one.
    pub fn remove_indexes(&self) -> Result<()> {
        if self.index_folder != self.common_index {
            Index::remove(&self.index_folder, &*self.store, self.options.patience)?;
        }
        Index::remove(&self.common_index, &*self.store, self.options.patience)
    }

    /// The last commit that any process noted as acknowledged.
    pub fn witnessed(&self) -> Option<(u64, Digest)> {
        self.state.lock().witness.read()
    }

    /// Passes `result` on. If it is an error, memory may be half updated and is thrown away.
    pub fn unless_failed<T>(&self, state: &mut State, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            self.forget(state);
            // A database knows what it has stored, and will say when it is back.
            if error.code() == Code::OutcomeUnknown && self.database.is_none() {
                state.stopped_by = Some(error.clone());
            }
        }
        result
    }

    /// Throws memory away, so that the next request starts from the index or the log.
    pub fn forget(&self, state: &mut State) {
        let generation = state.projection.root.generation;
        state.projection =
            Projection::new(self.store.clone(), self.index_folder.clone(), self.options.patience);
        (state.projection.root.generation, state.is_started) = (generation, false);
        state.witness.close();
        self.recent.forget();
    }

    /// Lets go of the state, and leaves any upkeep to the background.
    pub fn release(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        self.reached.store(state.projection.head().offset, Ordering::Release);
        // The keeper has fallen behind, and memory must not grow without bound.
        if state.projection.is_behind(4) {
            _ = state.projection.update_index();
        }
        if !state.is_kept && state.projection.needs_upkeep() {
            state.is_kept = true;
            self.keeper.wake(self);
        }
    }

    pub fn close(&self) {
        [&self.writer, &self.watcher, &self.keeper].into_iter().for_each(Background::stop);
        // An index that cannot be written only costs the next process some time.
        _ = self.state.lock().projection.close_index();
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        state.stopped_by.clone().map_or(Ok(state), Err)
    }

    /// Folds, without the lock, the commits that a later one says were synced.
    fn read_ahead(&self, state: &mut State) -> Result<()> {
        let projection = &mut state.projection;
        if projection.head().position == 0 {
            projection.start_from_index()?;
        }
        let end = self.store.end()?;
        if end.saturating_sub(projection.head().offset) <= LOCKED_BACKLOG_BYTES_MAX {
            return Ok(());
        }
        let (mut reader, mut unproven) = (Reader::new(&*self.store, projection.head(), end), VecDeque::new());
        let read = |pass: &mut dyn FnMut(Logged) -> Result<()>| {
            // Without the lock, a bad line may be a write in progress. The locked read will judge it.
            while let Ok(Some(logged)) = reader.next_event() {
                let synced = logged.event.end.unwrap_or(0);
                unproven.push_back(logged);
                while let Some(logged) = unproven.pop_front_if(|logged| logged.event.position <= synced) {
                    pass(logged)?;
                }
            }
            Ok(())
        };
        read_ahead(read, |logged: &Logged| logged.bytes, |logged| self.fold(projection, logged))
    }

    fn catch_up(&self, state: &mut State, for_writing: bool) -> Result<()> {
        let (end, projection) = (self.store.end()?, &mut state.projection);
        // A reader of a database may have folded an erasure's event before the erasure had done its work.
        let is_unerased = || self.database.is_none() || projection.require_unerased().is_ok();
        if state.is_started && end == projection.head().offset && is_unerased() {
            return Ok(());
        }
        if let Err(error) = projection.require_unerased() {
            projection.root.generation = self.store.generation()?;
            return Err(error);
        }
        if end < projection.head().offset {
            return Err(lost_events(projection.head().position));
        }
        if !state.is_started {
            state.witness.move_out_of_index();
        }
        self.store.sync()?;
        self.fold_up_to(projection, end, state.witness.read().unwrap_or_default())?;
        if for_writing && projection.head().offset < end {
            self.store.set_aside(projection.head().offset)?;
        }
        state.is_started = true;
        Ok(())
    }

    /// Folds the whole commits before `end`, which are durable and must include the `witnessed` one.
    fn fold_up_to(&self, projection: &mut Projection, end: u64, witnessed: (u64, Digest)) -> Result<()> {
        let mut reader = Reader::new(&*self.store, projection.head(), end);
        loop {
            let head = projection.head();
            if head.position == witnessed.0 && head.hash != witnessed.1 {
                return Err(lost_events(witnessed.0));
            }
            let commit = reader.next_commit()?;
            if commit.is_empty() {
                break;
            }
            commit.iter().try_for_each(|logged| self.fold(projection, logged))?;
        }
        if projection.head().position < witnessed.0 {
            return Err(lost_events(projection.head().position + 1));
        }
        Ok(())
    }

    /// Takes in a durable event from the log.
    fn fold(&self, projection: &mut Projection, logged: &Logged) -> Result<()> {
        projection.apply(logged)?;
        let ends_commit = logged.event.end.is_some();
        self.recent.publish([logged.clone()]);
        if ends_commit && projection.is_behind(2) { projection.update_index() } else { Ok(()) }
    }

    /// The keeper's round: writes the index behind the log, and closes it when it should be.
    fn keep_index(self: &Arc<Self>) -> Option<Duration> {
        let mut state = self.state.lock();
        let mut kept = Ok(());
        if state.projection.is_behind(1) {
            let update = state.projection.begin_update();
            let updated = MutexGuard::unlocked(&mut state, || update.and_then(|update| update.write()));
            let surplus = updated.map(|updated| state.projection.end_update(&updated));
            kept = MutexGuard::unlocked(&mut state, || surplus.map(drop));
        }
        if kept.is_err() || state.projection.should_close_index() {
            kept = kept.and(state.projection.close_index());
        }
        state.is_kept = state.projection.needs_upkeep();
        state.is_kept.then_some(if kept.is_ok() { KEEPER_PAUSE } else { KEEPER_PAUSE_AFTER_ERROR })
    }
}

impl Drop for LogLock<'_> {
    fn drop(&mut self) {
        self.store.unlock();
    }
}
