//! This process's use of the index: it is opened when needed, and rebuilt if it cannot answer.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Projector, index_in_use, next_batch};
use crate::ledger::index::{Index, Item, Key, Root, Stored, unreadable};
use crate::ledger::log::{AtPosition, Mark, Reader, damaged, damaged_at, line::Parts};
use crate::ledger::store::{Store, require_generation};
use crate::{Code, Error, Result};

const IDLE_MAX: Duration = Duration::from_millis(500);

pub(super) struct IndexHandle {
    store: Arc<dyn Store>,
    folder: PathBuf,
    generation: u64,
    /// Locked through each question, so that none is put to a half rebuilt index.
    open: Mutex<Option<OpenIndex>>,
    /// Memory relies on the index for the events up to this position, so a rebuild must get that far.
    needed: AtomicU64,
}

struct OpenIndex {
    index: Arc<Index>,
    used_at: Instant,
}

impl IndexHandle {
    pub fn new(store: Arc<dyn Store>, folder: PathBuf, generation: u64) -> Self {
        Self { store, folder, generation, open: Mutex::new(None), needed: AtomicU64::new(0) }
    }

    pub fn exists(&self) -> bool {
        Index::exists(&self.folder)
    }

    /// Whether the index is open, or being opened.
    pub fn is_in_use(&self) -> bool {
        self.open.try_lock().is_none_or(|open| open.is_some())
    }

    pub fn should_close(&self) -> bool {
        let open = self.open.lock();
        open.as_ref().is_some_and(|open| open.used_at.elapsed() >= IDLE_MAX || open.index.should_yield())
    }

    pub fn close(&self) {
        *self.open.lock() = None;
    }

    pub fn rely_on(&self, position: u64) {
        self.needed.fetch_max(position, Ordering::Relaxed);
    }

    /// Asks the index, and rebuilds it once if it cannot answer.
    pub fn ask<T>(&self, timeout: Duration, ask: impl Fn(&Arc<Index>) -> Result<T>) -> Result<T> {
        let began_at = Instant::now();
        let mut open = self.open.try_lock_for(timeout).ok_or_else(index_in_use)?;
        // After an error it stays closed. It may be half rebuilt, which opening it again will mend.
        let index = match open.take() {
            Some(open) => open.index,
            None => self.open(timeout.saturating_sub(began_at.elapsed()))?,
        };
        let answer = ask(&index).or_else(|_| {
            let writing = index.writing.lock();
            require_generation(&*self.store, self.generation)?;
            let rebuilt = index.clear().and_then(|()| self.repair(&index, Root::default()));
            rebuilt.inspect_err(|_| writing.is_half_rebuilt.set(true))?;
            ask(&index)
        })?;
        *open = Some(OpenIndex { index, used_at: Instant::now() });
        Ok(answer)
    }

    /// Reads an item for memory to keep. Memory will skip the events that the item has, so it relies on those.
    pub fn get(&self, index: &Index, key: &Key) -> Result<Option<Stored>> {
        let stored = index.get(key, &*self.store)?;
        match &stored {
            Some(Stored::Whole(item)) => self.rely_on(item.position()),
            Some(Stored::ShortJob(_, history)) => self.rely_on(history.last_position),
            None => {}
        }
        Ok(stored)
    }

    /// Stores the items that have changed, as of `root`.
    pub fn write(&self, index: &Index, items: &[(Key, Item)], root: &Root) -> Result<()> {
        let writing = index.writing.lock();
        if writing.is_half_rebuilt.get() {
            return Err(unreadable("it is half rebuilt"));
        }
        // Another process or thread may have taken the index further already.
        if index.root()?.head.position < root.head.position {
            index.write(items, root, &*self.store)?;
        }
        self.rely_on(root.head.position);
        Ok(())
    }

    fn open(&self, timeout: Duration) -> Result<Arc<Index>> {
        let index = Arc::new(Index::open(&self.folder, self.store.clone(), timeout)?);
        // An erasure waits for the index before it removes it, so erased values cannot be written back.
        require_generation(&*self.store, self.generation)?;
        let mut root = index.root().or_else(|_| index.clear().map(|()| Root::default()))?;
        require_in_log(&root.head, &*self.store)?;
        if root.head.position > 0 && root.generation != self.generation {
            index.clear()?;
            root = Root::default();
        }
        self.repair(&index, root)?;
        Ok(index)
    }

    /// Brings an index that was deleted, or lost its last update, from `root` as far as memory relies on it.
    fn repair(&self, index: &Arc<Index>, root: Root) -> Result<()> {
        let needed = self.needed.load(Ordering::Relaxed);
        if root.head.position >= needed {
            return Ok(());
        }
        let behind = Projector::new(self.store.clone(), self.folder.clone(), self.generation);
        *behind.index.open.lock() = Some(OpenIndex { index: index.clone(), used_at: Instant::now() });
        behind.start_at(root);
        let mut reader = Reader::new(&*self.store, behind.head(), self.store.end()?);
        while behind.head().position < needed {
            let batch = next_batch(&mut reader, needed)?;
            if batch.is_empty() {
                return Err(damaged(reader.mark().position + 1, "its line is cut short"));
            }
            behind.fold(&batch, Duration::ZERO)?;
        }
        behind.update_index(Duration::ZERO)
    }
}

/// An index that is ahead of the log, or disagrees with it, is evidence of loss and is never rebuilt silently.
fn require_in_log(head: &Mark, store: &dyn Store) -> Result<()> {
    if head.position == 0 {
        return Ok(());
    }
    if head.offset <= store.end()? {
        let mut line = vec![0; head.offset.saturating_sub(head.line_offset) as usize];
        let length =
            store.read(head.line_offset, &mut line).map_err(|cause| damaged_at(head.position, cause))?;
        if length == line.len() && Parts::of(&line).is_some_and(|parts| parts.claims(&head.hash)) {
            return Ok(());
        }
    }
    Err(lost_events(head.position))
}

pub(in crate::ledger) fn lost_events(position: u64) -> Error {
    let message =
        format!("the event acknowledged at position {position} is no longer in its place in the log");
    Error::new(Code::LostEvents, message).caused_by(AtPosition { position })
}
