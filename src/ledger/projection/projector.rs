//! Holds the latest view, writes its changes to the index, and evicts what the index then has.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::index_handle::IndexHandle;
use super::view::View;
use super::{Projection, Scratch, mark_if_waited};
use crate::Result;
use crate::ledger::index::{Key, Root};
use crate::ledger::log::{Logged, Mark, Reader};
use crate::ledger::store::{Store, require_generation};

/// A tail shorter than this is not worth waiting for the index, or making one.
const WORTH_OPENING_BYTES: u64 = 256 << 10;
/// If the index is open anyway, a tail this long is worth saving the next process.
const WORTH_WRITING_BYTES: u64 = 16 << 10;
/// A busy process writes the index in the background after this much log.
const BEHIND_BYTES_MAX: u64 = 8 << 20;
/// About the memory kept for items that the index also has.
const CACHE_BYTES_MAX: u64 = 36 << 20;
/// About how much of the log is published as one view when catching up.
const BATCH_BYTES: u64 = 128 << 10;

/// The projections of one generation of the log. Every thread may use it.
pub(in crate::ledger) struct Projector {
    pub store: Arc<dyn Store>,
    pub generation: u64,
    pub(super) index: IndexHandle,
    /// Locked only to take the view, or to change it in memory.
    pub(super) view: Mutex<Arc<View>>,
    pub(super) scratch: Mutex<Scratch>,
}

impl Projector {
    /// The projections of an empty log.
    pub fn new(store: Arc<dyn Store>, index_folder: PathBuf, generation: u64) -> Arc<Self> {
        let projector = Self {
            index: IndexHandle::new(store.clone(), index_folder, generation),
            view: Mutex::default(),
            scratch: Mutex::default(),
            store,
            generation,
        };
        projector.start_at(Root::default());
        Arc::new(projector)
    }

    /// Skips ahead to where the index reaches, if there is one. Nothing may have been folded yet.
    pub fn start_from_index(&self, timeout: Duration) -> Result<()> {
        self.require_unerased()?;
        if self.index.exists() {
            self.index.ask(timeout, |index| index.root().map(|root| self.start_at(root)))?;
        }
        Ok(())
    }

    /// Where the latest view ends.
    pub fn head(&self) -> Mark {
        self.view.lock().root.head
    }

    /// A projection of the latest view, for a query.
    pub fn read(self: &Arc<Self>, index_timeout: Option<Duration>) -> Projection {
        let view = self.latest();
        Projection {
            projector: self.clone(),
            root: view.root.clone(),
            index_timeout,
            scratch: Scratch::default(),
            view,
            changes: Default::default(),
            compiled: Default::default(),
            folded_bytes: 0,
            added_bytes: 0,
        }
    }

    /// A projection to apply events to. The caller sees to it that there is one at a time.
    pub fn write(self: &Arc<Self>, index_timeout: Option<Duration>) -> Projection {
        let mut projection = self.read(index_timeout);
        let mut scratch = std::mem::take(&mut *self.scratch.lock());
        let view = &projection.view;
        if scratch.evictions != view.evictions {
            scratch.evictions = view.evictions;
            scratch.keys.retain(|job_id, _| view.items.get(&Key::Job(job_id.clone())).is_some());
        }
        projection.scratch = scratch;
        projection
    }

    /// Applies and publishes durable commits that follow the head.
    pub fn fold(self: &Arc<Self>, commits: &[Logged], timeout: Duration) -> Result<()> {
        let mut projection = self.write(Some(timeout));
        for logged in commits {
            projection.apply(logged)?;
        }
        projection.publish();
        if self.is_behind(2) { self.update_index(timeout).map_err(mark_if_waited) } else { Ok(()) }
    }

    /// Fails if an erasure has begun since these projections were started. They must then be thrown away.
    pub fn require_unerased(&self) -> Result<()> {
        require_generation(&*self.store, self.generation)
    }

    /// Whether the index should be written, where a `slack` above 1 asks whether that is overdue.
    pub fn is_behind(&self, slack: u64) -> bool {
        let view = self.view.lock();
        view.unindexed_bytes() >= slack * BEHIND_BYTES_MAX || view.added_bytes >= slack * CACHE_BYTES_MAX / 2
    }

    /// Whether [`Projector::maintain`] may have something to do.
    pub fn needs_maintenance(&self) -> bool {
        self.index.is_in_use() || self.is_behind(1)
    }

    /// Writes the index if it is behind, and closes it if it is idle or another process wants it.
    pub fn maintain(&self, timeout: Duration) -> Result<()> {
        if self.is_behind(1) {
            self.update_index(timeout)?;
        }
        if self.index.should_close() { self.close_index(timeout) } else { Ok(()) }
    }

    /// Waits for the index, which then stays open for a moment.
    pub fn open_index(&self, timeout: Duration) -> Result<()> {
        self.index.ask(timeout, |_| Ok(()))
    }

    /// Saves the tail if that is worth it, and lets the next process in.
    pub fn close_index(&self, timeout: Duration) -> Result<()> {
        let worth = if self.index.is_in_use() { WORTH_WRITING_BYTES } else { WORTH_OPENING_BYTES };
        let is_worth_saving = self.view.lock().unindexed_bytes() >= worth;
        let saved = if is_worth_saving { self.update_index(timeout) } else { Ok(()) };
        self.index.close();
        saved
    }

    /// Brings the index up to the latest view. Reads and commits go on meanwhile.
    pub fn update_index(&self, timeout: Duration) -> Result<()> {
        let index = self.index.ask(timeout, |index| Ok(index.clone()))?;
        let view = self.latest();
        let changed = view.items.iter().filter(|(_, slot)| slot.changed_at > view.indexed);
        let items: Vec<_> = changed.map(|(key, slot)| (key.clone(), slot.item.clone())).collect();
        let root = view.root.clone();
        let folded_bytes = view.folded_bytes;
        drop(view);

        let written = self.index.write(&index, &items, &root);
        drop(index);
        if written.is_err() {
            self.index.ask(timeout, |index| self.index.write(index, &items, &root))?;
        }
        drop(items);
        self.evict(root.head.position, folded_bytes);
        Ok(())
    }

    /// Begins with a view that has no items, over an index with this root.
    pub(super) fn start_at(&self, mut root: Root) {
        let indexed = root.head.position;
        root.generation = self.generation;
        self.index.rely_on(indexed);
        *self.view.lock() = Arc::new(View { root, indexed, is_partial: indexed > 0, ..View::default() });
    }

    fn latest(&self) -> Arc<View> {
        self.view.lock().clone()
    }

    /// Notes how far the index reaches, and takes out the longest-unchanged of its items until the rest fit.
    fn evict(&self, indexed: u64, indexed_bytes: u64) {
        let surplus = surplus_keys(self.latest(), indexed);
        // Freeing the items takes long enough to delay readers, so it comes after the unlocking.
        let mut evicted = Vec::with_capacity(surplus.len());
        let mut latest = self.view.lock();
        let view = Arc::make_mut(&mut latest);
        for key in &surplus {
            if view.items.get(key).is_some_and(|slot| slot.changed_at <= indexed) {
                evicted.push(view.items.remove(key));
            }
        }
        if !evicted.is_empty() {
            view.is_partial = true;
            view.evictions += 1;
        }
        view.indexed = view.indexed.max(indexed);
        view.indexed_bytes = view.indexed_bytes.max(indexed_bytes);
        view.added_bytes = 0;
    }
}

/// The next few whole commits, for [`Projector::fold`]. None begins beyond the position `last`.
pub(in crate::ledger) fn next_batch(reader: &mut Reader, last: u64) -> Result<Vec<Logged>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES && reader.mark().position < last {
        let commit = reader.next_commit()?;
        if commit.is_empty() {
            break;
        }
        bytes += commit.iter().map(|logged| logged.bytes).sum::<u64>();
        batch.extend(commit);
    }
    Ok(batch)
}

/// The keys of the items, unchanged since `indexed`, that the cache has no room for.
fn surplus_keys(view: Arc<View>, indexed: u64) -> Vec<Key> {
    let saved = view.items.iter().filter(|(_, slot)| slot.changed_at <= indexed);
    let mut saved: Vec<_> =
        saved.map(|(key, slot)| (slot.item.position(), slot.item.memory_bytes(), key)).collect();
    saved.sort_unstable_by_key(|(position, ..)| std::cmp::Reverse(*position));
    let mut surplus = Vec::new();
    let mut total_bytes = 0;
    for (_, bytes, key) in saved {
        total_bytes += bytes;
        if total_bytes > CACHE_BYTES_MAX {
            surplus.push(key.clone());
        }
    }
    surplus
}
