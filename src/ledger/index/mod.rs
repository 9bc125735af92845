//! The projections' copy on disk: sled, and a small file in front of it. It is written behind the log,
//! and is safe to delete.
//!
//! sled admits one process, so nobody keeps the index: it is opened when memory cannot answer, and closed
//! when idle or when another process is waiting.

mod block;
mod front;
mod item;
mod list_page;
mod offers;
mod pack;
mod read_state;
mod record;
mod tree;

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use block::{Block, Terms};
use front::Front;
pub(super) use item::{Catalog, Item, Key, Root, Stored};
pub(super) use list_page::{List, ListPage, ListRow, PageHeader, StateSet};
pub(super) use offers::{OfferDirectory, OfferPage};
use parking_lot::{Mutex, ReentrantMutex};
use read_state::ReadState;
pub(super) use record::{Chunk, Entry, StreamRecord, StreamState, key_hash};
pub use record::{JobSummary, RunSummary};
use tree::{LocationCheck, Tree};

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
        let tree = Tree::new(
            disk.clone(),
            folder.join("db"),
            front.as_ref().map(|front| front.base),
            require_in_place.clone(),
        );
        let bare = || {
            let root = tree.root()?;
            Root::decode(root.as_deref()).map(|decoded| Front::over(root, decoded.head.position))
        };
        let front = front.map_or_else(bare, Ok).or_else(|_| tree.clear().map(|()| Front::default()))?;
        let (front, writing) = (Mutex::new(front), ReentrantMutex::default());
        Ok(Self {
            tree,
            front,
            disk,
            folder: folder.to_owned(),
            require_in_place,
            lock,
            opened_at: Instant::now(),
            writing,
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

    /// Removes the index's files, durably. Nothing less takes a value out of sled.
    pub fn remove(folder: &Path, store: &dyn Store, timeout: Duration) -> Result<()> {
        let _lock = Self::lock(folder, store, timeout)?;
        let disk = store.disk_for(folder).map_err(failed("open", folder))?;
        let files = folder.join("db");
        disk.remove_folder(&files).map_err(failed("remove", &files))?;
        disk.sync_folder(folder).map_err(failed("sync", folder))
    }

    /// Whether another process is waiting, and has waited long enough.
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

    /// An item, which the next process will find without opening sled.
    pub fn get(&self, key: &Key, store: &dyn Store) -> Result<Option<Stored>> {
        self.read(key, true)?.map(|bytes| Stored::decode(key, &bytes, store)).transpose()
    }

    /// Whether the index stores `item` exactly as it would be written now.
    pub fn has_bytes_of(&self, key: &Key, item: &Item, store: &dyn Store) -> bool {
        let stored = self.read(key, false).ok().flatten();
        stored.is_some_and(|stored| item.encode(store).is_ok_and(|bytes| stored == bytes))
    }

    /// The summary at the start of a record, without decoding the rest.
    pub fn summary<T: serde::de::DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        let summary = |bytes: Vec<u8>| postcard::take_from_bytes(&bytes).map(|(summary, _)| summary);
        self.read(key, false)?.map(summary).transpose().map_err(unreadable)
    }

    /// Fails unless sled opens, and is the one that the front was written over.
    pub fn require_tree(&self) -> Result<()> {
        self.tree.root().map(drop)
    }

    pub fn answers(&self) -> Answers {
        let front = self.front.lock();
        let entries = front.entries().map(|(key, entry)| (key.clone(), entry.value.clone()));
        Answers(front.root.clone(), entries.collect())
    }

    /// Whether the index would still give these answers once the front had dropped its copies.
    pub fn bears_out(&self, Answers(root, entries): &Answers) -> bool {
        let front = self.front.lock();
        front.root == *root
            && entries.iter().all(|(key, value)| match front.get(key).filter(|entry| entry.is_pending) {
                Some(pending) => pending.value == *value,
                None => self.tree.get(key).is_ok_and(|stored| stored == *value),
            })
    }

    /// The number of items.
    pub fn items(&self) -> Result<usize> {
        let front = self.front.lock();
        let mut pending = front.entries().filter(|(_, entry)| entry.is_pending);
        pending.try_fold(self.tree.count()?, |items, (key, _)| {
            Ok(items + usize::from(self.tree.get(key)?.is_none()))
        })
    }

    /// Stores `items` and `root`. The caller holds [`Index::writing`].
    pub fn write(&self, items: &[(Key, Item)], root: &Root, store: &dyn Store) -> Result<()> {
        // The front keeps the last that fit, and few commands read a closed chunk.
        let mut items: Vec<_> = items.iter().collect();
        items.sort_by_key(|(_, item)| (!matches!(item, Item::Chunk(_)), item.position()));
        let encoded = items.into_iter().map(|(key, item)| Ok((key.encode(), item.encode(store)?)));
        let (new, root_bytes) = (encoded.collect::<Result<Vec<_>>>()?, root.encode());

        let overflow = self.front.lock().overflow(&new);
        let base = overflow.is_some().then_some(root.head.position);
        if let Some(others) = overflow {
            self.require_tree()?;
            self.front.lock().invalidate().map_err(unreadable)?;
            self.tree.write(others.iter().chain(&new).collect(), &root_bytes)?;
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

    fn read(&self, key: &Key, is_kept: bool) -> Result<Option<Vec<u8>>> {
        // Held throughout, so that no update comes between reading a value and keeping it.
        let (key, mut front) = (key.encode(), self.front.lock());
        if let Some(entry) = front.get(&key) {
            return Ok(entry.value.clone());
        }
        let value = self.tree.get(&key)?;
        if is_kept {
            front.copy(key, value.clone());
        }
        Ok(value)
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        self.tree.close();
        // A failure only costs the next process some time.
        _ = self.save(&mut self.front.lock());
        self.lock.unlock();
    }
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Io, format!("cannot use the index: {cause}"))
        .with_hint("check the free space; .jobledger/index/db is safe to delete")
}
