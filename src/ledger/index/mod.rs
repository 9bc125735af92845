//! The projections' copy on disk. It is written behind the log, and is safe to delete.
//!
//! It maps a [`Key`] to an [`Item`], and has one [`Root`] that says how far into the log it reaches. The
//! entries live in sled (`tree`), several to a value (`pack`). Opening sled takes longer than the rest of a
//! command, so one small file (`front`) holds the root and the entries in recent use.
//!
//! A record is stored under the position of its first event, and its id leads to that position. So records are
//! written in order whatever their ids, and a random id rewrites only a few bytes elsewhere.
//!
//! # Invariants
//!
//! 1. **The log is the only truth.** Folding it gives every item again, so any fault here costs a rebuild and
//!    nothing else. An index of another layout, or from before an erasure, counts as empty.
//! 2. **Only durable events are indexed.** So a root that the log does not contain proves that events were
//!    lost. That is reported, and never mended by a rebuild.
//! 3. **Every item reflects at least the events up to the root.** It may reflect later ones too, because an
//!    update was cut off or another process took the index further. So folding an event into an item that
//!    already has it must do no harm.
//! 4. **What is referred to is written first.** The order is chunks and other leaves, records, their ids, list
//!    pages and then the root. sled recovers a prefix of its inserts, so a cut at any point keeps invariant 3.
//! 5. **The root only moves forwards, and no key is ever removed,** short of throwing the whole index away.
//! 6. **A front belongs to one state of sled.** It names the position of sled's root, and a sled with another
//!    is thrown away. The front's file is invalidated before sled changes, and saved only after sled's update
//!    has ended. Without an intact front, the index is what sled holds.
//! 7. **One handle has the index at a time.** It opens the index when memory cannot answer, and closes it when
//!    idle or when another waits. Closing needs no other lock.
//! 8. **Erased values leave only with the files,** since sled keeps old versions. See [`Index::remove`]. What
//!    remains is copied to new files (`remainder`).
//!
//! Apart from the invalidation in 6 and the removal in 8, nothing here is synced.

mod block;
mod entries;
mod front;
mod item;
mod list_page;
mod offers;
mod pack;
mod read_state;
mod record;
mod reference_page;
mod remainder;
mod tree;
mod usage_page;

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use block::{Block, Terms};
use front::Front;
pub(super) use item::{Catalog, Item, Key, Root, Stored};
pub(super) use list_page::{List, ListPage, ListRow, NameSet, PageHeader, StateSet};
pub(super) use offers::{OfferDirectory, OfferPage};
use pack::Pair;
use parking_lot::{Mutex, ReentrantMutex};
use read_state::ReadState;
pub(super) use record::{Chunk, Entry, StreamRecord, StreamState, key_hash};
pub use record::{JobSummary, RunSummary};
pub(super) use reference_page::{NameHash, ReferencePage, ReferenceRow, Relation, digest_hash, id_hash};
pub(super) use remainder::Remainder;
use tree::{LocationCheck, Tree};
pub(super) use usage_page::{Ending, Name, UsagePage, UsageRow};

use super::store::{Store, disk::Disk, failed, lock::FairLock, owner};
use crate::{Code, Error, Result};

const FRONT: &str = "db/front";
/// A process that has paid for opening sled gets some use of it before the next one does.
const HOLD_MIN: Duration = Duration::from_millis(20);

/// An open index. Dropping it lets the next process in.
pub(super) struct Index {
    tree: Tree,
    front: Mutex<Front>,
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    require_in_place: LocationCheck,
    lock: FairLock,
    opened_at: Instant,
    /// Held through an update or a rebuild, so that the two never interleave.
    pub writing: ReentrantMutex<Writing>,
}

#[derive(Default)]
pub(super) struct Writing {
    /// A rebuild failed, so the index lacks what an update that was begun earlier builds on.
    pub is_half_rebuilt: Cell<bool>,
}

/// What a front answers without sled: the root, and the value under each key.
pub(super) struct Answers(Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl Index {
    /// Whether anything has been indexed in `folder`.
    pub fn exists(folder: &Path) -> bool {
        folder.join("db").exists()
    }

    /// Whether this process could keep an index in `folder`.
    pub fn is_writable(folder: &Path) -> bool {
        let access = |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK);
        let files = [folder.join("db/db"), folder.to_owned(), folder.with_file_name("")];
        files.iter().find(|path| path.exists()).is_some_and(|path| access(path).is_ok())
    }

    /// Waits for the index. It opens sled only if there is no front, and starts afresh if that fails.
    pub fn open(folder: &Path, store: Arc<dyn Store>, timeout: Duration) -> Result<Self> {
        let lock = Self::lock(folder, &*store, timeout)?;
        let disk = store.disk_for(folder).map_err(failed("open", folder))?;
        let front = Front::load(&*disk, &folder.join(FRONT));
        let require_in_place: LocationCheck = Arc::new(move || store.require_in_place());
        let base = front.as_ref().map(|front| front.base);
        let tree = Tree::new(disk.clone(), folder.join("db"), base, require_in_place.clone());
        let front = match front {
            Some(front) => front,
            None => empty_front_for(&tree)?,
        };
        Ok(Self {
            tree,
            front: Mutex::new(front),
            disk,
            folder: folder.to_owned(),
            require_in_place,
            lock,
            opened_at: Instant::now(),
            writing: ReentrantMutex::default(),
        })
    }

    /// Waits until no process has the index open, and keeps them out until the lock is dropped.
    pub fn lock(folder: &Path, store: &dyn Store, timeout: Duration) -> Result<FairLock> {
        store.require_in_place()?;
        if !folder.exists() {
            fs::create_dir_all(folder).map_err(failed("create", folder))?;
            owner::hand_over(folder);
        }
        let lock = FairLock::open(folder).map_err(failed("open", folder))?;
        lock.lock(timeout)?;
        store.require_in_place().map(|()| lock)
    }

    /// Removes the index's files, durably. An erasure needs this, because sled keeps overwritten values.
    pub fn remove(folder: &Path, store: &dyn Store, timeout: Duration) -> Result<()> {
        let _lock = Self::lock(folder, store, timeout)?;
        let disk = store.disk_for(folder).map_err(failed("open", folder))?;
        let files = folder.join("db");
        disk.remove_folder(&files).map_err(failed("remove", &files))?;
        disk.sync_folder(folder).map_err(failed("sync", folder))
    }

    /// Whether another process is waiting, and this one has had the index long enough.
    pub fn should_yield(&self) -> bool {
        (!self.tree.is_open() || self.opened_at.elapsed() >= HOLD_MIN) && self.lock.is_wanted()
    }

    /// Throws everything away.
    pub fn clear(&self) -> Result<()> {
        *self.front.lock() = Front::default();
        self.tree.clear()
    }

    /// How far the index reaches. An empty one reaches nowhere.
    pub fn root(&self) -> Result<Root> {
        Root::decode(self.front.lock().root.as_deref())
    }

    /// An item. The front keeps a copy, so that the next process finds it without opening sled.
    pub fn get(&self, key: &Key, store: &dyn Store) -> Result<Option<Stored>> {
        self.read(key, true)?.map(|bytes| Stored::decode(key, &bytes, store)).transpose()
    }

    /// Whether the index stores `item` exactly as it would be written now.
    pub fn has_bytes_of(&self, key: &Key, item: &Item, store: &dyn Store) -> bool {
        let stored = self.read(key, false).ok().flatten();
        stored.is_some_and(|stored| item.encode(store).is_ok_and(|bytes| stored == bytes))
    }

    /// The summary at the start of a record, without decoding the rest.
    pub fn summary<T: serde::de::DeserializeOwned>(&self, first_position: u64) -> Result<Option<T>> {
        let summary = |bytes: Vec<u8>| postcard::take_from_bytes(&bytes).map(|(summary, _)| summary);
        self.read_encoded(Key::of_record_at(first_position), false)?
            .map(summary)
            .transpose()
            .map_err(unreadable)
    }

    /// Fails unless sled opens, and is the one that the front was written over.
    pub fn require_tree(&self) -> Result<()> {
        self.tree.root().map(drop)
    }

    /// What the front would answer now, for [`Index::bears_out`].
    pub fn answers(&self) -> Answers {
        let front = self.front.lock();
        let entries = front.entries().map(|(key, entry)| (key.clone(), entry.value.clone()));
        Answers(front.root.clone(), entries.collect())
    }

    /// Whether sled and the pending entries agree with these answers. That checks the front's copies.
    pub fn bears_out(&self, Answers(root, entries): &Answers) -> bool {
        let front = self.front.lock();
        front.root == *root
            && entries.iter().all(|(key, value)| match front.get(key).filter(|entry| entry.is_pending) {
                Some(pending) => pending.value == *value,
                None => self.tree.get(key).is_ok_and(|stored| stored == *value),
            })
    }

    /// Whether the index lacks every key that these answers say it lacks.
    pub fn bears_out_absences(&self, Answers(_, entries): &Answers) -> Result<bool> {
        for (key, value) in entries {
            if value.is_none() && self.read_encoded(key.clone(), false)?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes the root and the items of these answers the index's own again. It is only for a copy that is being
    /// checked, since the root may move back.
    pub fn put_back(&self, Answers(root, entries): &Answers) {
        let Some(root) = root else { return };
        let items = entries.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
        self.front.lock().update(items.collect(), root.clone(), None);
    }

    /// The number of items.
    pub fn items(&self) -> Result<usize> {
        let front = self.front.lock();
        let mut count = self.tree.count()?;
        for (key, entry) in front.entries() {
            if entry.is_pending && Key::is_of_item(key) && self.tree.get(key)?.is_none() {
                count += 1;
            }
        }
        Ok(count)
    }

    /// Stores `items` and `root`. The caller holds [`Index::writing`].
    pub fn write(&self, items: &[(Key, Item)], root: &Root, store: &dyn Store) -> Result<()> {
        self.write_encoded(self.encode(items, store)?, root)
    }

    fn encode(&self, items: &[(Key, Item)], store: &dyn Store) -> Result<Vec<Pair>> {
        // The front keeps copies of the last items that fit. So the newest go last, and closed chunks, which few
        // commands read, go first. The key settles ties, so that the same items always give the same front.
        let mut items: Vec<_> = items.iter().map(|(key, item)| (key.encode(), item)).collect();
        let rank = |item: &Item| match item {
            Item::Chunk(_) => (false, item.position()),
            // A block knows only where it starts, and every write needs the last one.
            Item::Block(_) => (true, item.position() + Block::EVENTS),
            _ => (true, item.position()),
        };
        items.sort_by(|(key, item), (other_key, other)| (rank(item), key).cmp(&(rank(other), other_key)));
        let indexed = self.root()?.head.position;
        let mut pairs = Vec::with_capacity(items.len());
        for (key, item) in items {
            let Item::Record(record) = item else {
                pairs.push((key, item.encode(store)?));
                continue;
            };
            let position = record.history.first_position;
            pairs.push((Key::of_record_at(position), item.encode(store)?));
            if position > indexed {
                pairs.push((key, postcard::to_stdvec(&position).map_err(unreadable)?));
            }
        }
        Ok(pairs)
    }

    fn write_encoded(&self, new: Vec<Pair>, root: &Root) -> Result<()> {
        let root_bytes = root.encode();
        let overflow = self.front.lock().overflow(&new);
        let mut base = None;
        if let Some(others) = overflow {
            self.require_tree()?;
            self.front.lock().invalidate().map_err(unreadable)?;
            self.tree.write(others.iter().chain(&new).collect(), &root_bytes)?;
            base = Some(root.head.position);
        }
        let mut front = self.front.lock();
        front.update(new, root_bytes, base);
        self.save(&mut front)
    }

    fn save(&self, front: &mut Front) -> Result<()> {
        (self.require_in_place)()?;
        let saved = front.save(&*self.disk, &self.folder.join(FRONT));
        owner::hand_over(&self.folder);
        saved.map_err(unreadable)
    }

    fn read(&self, key: &Key, keeps_copy: bool) -> Result<Option<Vec<u8>>> {
        let value = self.read_encoded(key.encode(), keeps_copy)?;
        let (Key::Job(_) | Key::Run(_), Some(position)) = (key, &value) else { return Ok(value) };
        let position = postcard::from_bytes(position).map_err(unreadable)?;
        let record = self.read_encoded(Key::of_record_at(position), keeps_copy)?;
        record.map(Some).ok_or_else(|| unreadable("an id leads to no record"))
    }

    fn read_encoded(&self, key: Vec<u8>, keeps_copy: bool) -> Result<Option<Vec<u8>>> {
        // The front stays locked, so that no update comes between reading a value and copying it.
        let mut front = self.front.lock();
        if let Some(entry) = front.get(&key) {
            return Ok(entry.value.clone());
        }
        let value = self.tree.get(&key)?;
        if keeps_copy {
            front.copy(key, value.clone());
        }
        Ok(value)
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        self.tree.close();
        // If the save fails, the next process only has more of the log to fold.
        _ = self.save(&mut self.front.lock());
        self.lock.unlock();
    }
}

/// A front with no entries, over whatever sled holds. A sled that cannot be read is thrown away. So is one
/// with entries and no root, since only the root says which layout they have, and which erasures they follow.
fn empty_front_for(tree: &Tree) -> Result<Front> {
    if let Ok(bytes) = tree.root()
        && let Ok(root) = Root::decode(bytes.as_deref())
        && (bytes.is_some() || tree.is_empty().unwrap_or(false))
    {
        return Ok(Front::over(bytes, root.head.position));
    }
    tree.clear()?;
    Ok(Front::default())
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Io, format!("cannot use the index: {cause}"))
        .with_hint("check the free space; .jobledger/index/db is safe to delete")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::store::disk::RealDisk;

    #[test]
    fn a_first_update_that_was_cut_off_is_thrown_away() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(RealDisk::at(folder.path()).unwrap());
        let files = folder.path().join("db");
        let table = disk.open_table(&files).unwrap();
        pack::put(&*table, &[&(b"an erased artifact".to_vec(), vec![7])]).unwrap();
        table.flush().unwrap();
        drop(table);

        let tree = Tree::new(disk, files, None, Arc::new(|| Ok(())));
        assert_eq!(tree.count().unwrap(), 1);
        empty_front_for(&tree).unwrap();
        assert_eq!(tree.count().unwrap(), 0);
    }
}
