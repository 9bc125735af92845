//! Keeps memory and the index in step: opening, repairing, writing behind, trimming and closing.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Projection;
use crate::ledger::index::{Index, Item, Key, Root, unreadable};
use crate::ledger::log::{Mark, Reader, damaged_at, line::Parts};
use crate::ledger::store::{Store, require_generation};
use crate::{Code, Error, Result};

/// A tail shorter than this is not worth waiting for the index, or making one.
const WORTH_OPENING_BYTES: u64 = 256 << 10;
/// If the index is open anyway, a tail this long is worth saving the next process.
const WORTH_WRITING_BYTES: u64 = 16 << 10;
/// A busy process writes the index in the background after this much log.
const BEHIND_BYTES_MAX: u64 = 8 << 20;
/// About the memory kept for items that the index also has.
const CACHE_BYTES_MAX: u64 = 48 << 20;
const IDLE_MAX: Duration = Duration::from_millis(500);

/// The items that changed, as of one head, ready to be written without holding up commits.
pub(in crate::ledger) struct Update {
    items: Vec<(Key, Item)>,
    root: Root,
    bytes: u64,
    index: Arc<Index>,
    store: Arc<dyn Store>,
}

/// Proof that the index reaches a head.
pub(in crate::ledger) struct Updated {
    head: Mark,
    bytes: u64,
}

impl Projection {
    /// Skips ahead to where the index reaches, if there is one. For a process that has read nothing yet.
    pub fn start_from_index(&mut self) -> Result<()> {
        self.require_unerased()?;
        if Index::exists(&self.index_folder) {
            let mut root = self.ask_index(|index, _| index.root())?;
            root.generation = self.root.generation;
            (self.is_whole, self.indexed) = (root.head.position == 0, root.head);
            self.root = root;
        }
        Ok(())
    }

    /// Fails if an erasure has begun since these projections were started. They must then be thrown away.
    pub fn require_unerased(&self) -> Result<()> {
        require_generation(&*self.store, self.root.generation)
    }

    /// Whether [`Projection::begin_update`] or [`Projection::close_index`] may have something to do.
    pub fn needs_upkeep(&self) -> bool {
        self.index.is_some() || self.is_behind(1)
    }

    /// Whether the index should be written, where a `slack` above 1 asks whether it is overdue.
    pub fn is_behind(&self, slack: u64) -> bool {
        self.unindexed_bytes >= slack * BEHIND_BYTES_MAX || self.added_bytes >= slack * CACHE_BYTES_MAX / 2
    }

    pub fn should_close_index(&self) -> bool {
        let is_done = |index: &Arc<Index>| self.index_used_at.elapsed() >= IDLE_MAX || index.should_yield();
        self.index.as_ref().is_some_and(is_done)
    }

    /// Saves the tail if that is worth it, and lets the next process in.
    pub fn close_index(&mut self) -> Result<()> {
        let worth = if self.index.is_some() { WORTH_WRITING_BYTES } else { WORTH_OPENING_BYTES };
        let saved = if self.unindexed_bytes >= worth { self.update_index() } else { Ok(()) };
        self.index = None;
        saved
    }

    pub fn update_index(&mut self) -> Result<()> {
        let update = self.begin_update()?;
        self.ask_index(|_, _| update.write()).map(|updated| drop(self.end_update(&updated)))
    }

    pub fn begin_update(&mut self) -> Result<Update> {
        debug_assert!(self.unwritten.is_empty(), "the index never gets ahead of the log");
        let index = self.open_index()?;
        let changed = self.items.iter().filter(|(_, slot)| slot.changed_at > self.indexed.position);
        let items = changed.map(|(key, slot)| (key.clone(), slot.item.clone())).collect();
        let (root, store) = (self.root.clone(), self.store.clone());
        Ok(Update { items, root, bytes: self.unindexed_bytes, index, store })
    }

    /// Returns the items that memory no longer keeps. Freeing them takes long enough to delay commits.
    pub fn end_update(&mut self, updated: &Updated) -> Vec<Item> {
        if updated.head.position > self.indexed.position {
            self.indexed = updated.head;
            self.unindexed_bytes = self.unindexed_bytes.saturating_sub(updated.bytes);
        }
        self.trim()
    }

    /// Fails where `query` would need the index, which may have to be opened or even rebuilt.
    pub fn without_index<T>(&mut self, query: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.may_use_index = false;
        let answer = catch_unwind(AssertUnwindSafe(|| query(self)));
        self.may_use_index = true;
        answer.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Asks the index, and rebuilds it once if it cannot answer.
    pub(super) fn ask_index<T>(&mut self, ask: impl Fn(&Index, &Self) -> Result<T>) -> Result<T> {
        let index = self.open_index()?;
        let answer = ask(&index, self).or_else(|_| {
            let writing = index.writing.lock();
            self.require_unerased()?;
            let rebuilt = index.clear().and_then(|()| self.repair(&index, Root::default()));
            rebuilt.inspect_err(|_| writing.is_half_rebuilt.set(true))?;
            ask(&index, self)
        });
        // It may be half rebuilt, which opening it again will mend.
        answer.inspect_err(|_| self.index = None)
    }

    pub(super) fn open_index(&mut self) -> Result<Arc<Index>> {
        if !self.may_use_index {
            return Err(Error::new(Code::Busy, "memory cannot answer"));
        }
        self.index_used_at = Instant::now();
        if let Some(index) = &self.index {
            return Ok(index.clone());
        }
        let index = Arc::new(Index::open(&self.index_folder, self.store.clone(), self.patience)?);
        // An erasure waits for the index before it removes it, so erased values cannot be written back.
        self.require_unerased()?;
        let mut root = index.root().or_else(|_| index.clear().map(|()| Root::default()))?;
        require_in_log(&root.head, &*self.store)?;
        if root.head.position > 0 && root.generation != self.root.generation {
            root = index.clear().map(|()| Root::default())?;
        }
        self.repair(&index, root)?;
        Ok(self.index.insert(index).clone())
    }

    /// Brings an index that was deleted, or lost its last update, as far as our memory relies on it.
    fn repair(&self, index: &Arc<Index>, root: Root) -> Result<()> {
        let needed = self.indexed.position.max(self.borrowed);
        if root.head.position >= needed {
            return Ok(());
        }
        let mut behind = Self::new(self.store.clone(), self.index_folder.clone(), self.patience);
        (behind.index, behind.indexed, behind.is_whole) =
            (Some(index.clone()), root.head, root.head.position == 0);
        behind.root = root;
        behind.root.generation = self.root.generation;
        let mut reader = Reader::new(&*self.store, behind.head(), self.store.end()?);
        while behind.head().position < needed {
            behind.apply(&reader.expect_event()?)?;
            if behind.is_behind(2) {
                behind.update_index()?;
            }
        }
        behind.update_index()
    }

    /// Takes out the longest-unchanged of the items that the index has, until the rest fit the cache.
    fn trim(&mut self) -> Vec<Item> {
        self.added_bytes = 0;
        let saved = self.items.iter().filter(|(_, slot)| slot.changed_at <= self.indexed.position);
        let mut saved: Vec<_> =
            saved.map(|(key, slot)| (slot.item.position(), slot.item.memory_bytes(), key)).collect();
        saved.sort_unstable_by_key(|(position, ..)| std::cmp::Reverse(*position));
        let mut kept_bytes = 0;
        let surplus = saved.into_iter().filter_map(|(_, bytes, key)| {
            kept_bytes += bytes;
            (kept_bytes > CACHE_BYTES_MAX).then(|| key.clone())
        });
        let mut taken = Vec::new();
        for key in surplus.collect::<Vec<_>>() {
            taken.extend(self.items.remove(&key).map(|slot| slot.item));
            self.is_whole = false;
            if let Key::Job(job_id) = &key {
                self.keys.remove(job_id);
            }
        }
        taken
    }
}

impl Update {
    pub fn write(&self) -> Result<Updated> {
        let writing = self.index.writing.lock();
        if writing.is_half_rebuilt.get() {
            return Err(unreadable("it is half rebuilt"));
        }
        // Another process or thread may have taken the index further already.
        if self.index.root()?.head.position < self.root.head.position {
            self.index.write(&self.items, &self.root, &*self.store)?;
        }
        Ok(Updated { head: self.root.head, bytes: self.bytes })
    }
}

/// An index that is ahead of the log, or disagrees with it, is evidence of loss and is never rebuilt silently.
fn require_in_log(head: &Mark, store: &dyn Store) -> Result<()> {
    let mut line = vec![0; head.offset.saturating_sub(head.line_offset) as usize];
    let is_there = head.position == 0
        || head.offset <= store.end()?
            && store.read(head.line_offset, &mut line).map_err(|cause| damaged_at(head.position, cause))?
                == line.len()
            && Parts::of(&line).is_some_and(|parts| parts.claims(&head.hash));
    if is_there { Ok(()) } else { Err(lost_events(head.position)) }
}

pub(in crate::ledger) fn lost_events(position: u64) -> Error {
    let message =
        format!("the event acknowledged at position {position} is no longer in its place in the log");
    Error::new(Code::LostEvents, message).with("position", position)
}
