//! The projections' copy on disk, in sled. It is written behind the log, and is safe to delete.
//!
//! sled admits one process, so nobody keeps it: it is opened when memory cannot answer, and closed
//! when idle or when another process is waiting.

mod block;
mod item;
mod pack;
mod record;
mod roster;
mod witness;

use std::fs;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(super) use block::Block;
pub(super) use item::{Catalog, Item, Key, Root, Stored};
use parking_lot::{Mutex, ReentrantMutex, RwLock};
pub(super) use record::{Chunk, Entry, Record, Subject, key_hash};
pub use record::{JobSummary, RunSummary};
pub(super) use roster::{Heading, List, Roster, Row, Standings};
pub(super) use witness::Witness;

use super::store::disk::{Disk, RealDisk, if_found};
use super::store::{Store, failed, lock::FairLock};
use crate::{Code, Error, Result};

/// sled's own cache only needs to cover what ours has dropped.
const CACHE_BYTES: u64 = 16 << 20;
/// How much is written at a time, while readers wait.
const BATCH_BYTES: usize = 128 << 10;
/// sled's own lock can outlive its handle for a moment.
const LINGER_MAX: Duration = Duration::from_secs(5);

/// An open index. Dropping it lets the next process in.
pub(super) struct Index {
    db: Mutex<Option<sled::Db>>,
    /// A reader could miss a key while its pack splits.
    packs: RwLock<()>,
    path: PathBuf,
    lock: FairLock,
    pub opened_at: Instant,
    /// Held through an update or a rebuild, so that the two never interleave.
    pub writing: ReentrantMutex<()>,
}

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

    /// Waits for the index, and starts it afresh if it will not open.
    pub fn open(folder: &Path, patience: Duration) -> Result<Self> {
        let index = Self {
            db: Mutex::new(None),
            packs: RwLock::new(()),
            path: folder.join("db"),
            lock: Self::lock(folder, patience)?,
            opened_at: Instant::now(),
            writing: ReentrantMutex::new(()),
        };
        match index.open_db() {
            Ok(db) => *index.db.lock() = Some(db),
            Err(_) => index.clear()?,
        }
        Ok(index)
    }

    /// Waits until no process has the index open, and keeps them out until the lock is dropped.
    pub fn lock(folder: &Path, patience: Duration) -> Result<FairLock> {
        let lock = fs::create_dir_all(folder).and_then(|()| FairLock::open(folder));
        lock.map_err(failed("open", folder)).and_then(|lock| lock.lock(patience).map(|()| lock))
    }

    /// Removes the index's files, durably. Nothing less takes a value out of sled.
    pub fn remove(folder: &Path, patience: Duration) -> Result<()> {
        let _lock = Self::lock(folder, patience)?;
        remove_db(&folder.join("db"))?;
        RealDisk.sync_folder(folder).map_err(failed("sync", folder))
    }

    pub fn is_wanted(&self) -> bool {
        self.lock.is_wanted()
    }

    /// Throws everything away.
    pub fn clear(&self) -> Result<()> {
        let mut db = self.db.lock();
        close(db.take());
        remove_db(&self.path)?;
        *db = Some(self.open_db()?);
        Ok(())
    }

    /// How far the index reaches. An empty one reaches nowhere.
    pub fn root(&self) -> Result<Root> {
        self.with_db(|db| db.get(Root::KEY))?.map_or(Ok(Root::default()), |bytes| Root::decode(&bytes))
    }

    pub fn get(&self, key: &Key, store: &dyn Store) -> Result<Option<Stored>> {
        self.read(key, |bytes| Stored::decode(key, bytes, store))?.transpose()
    }

    /// Whether the index stores `item` exactly as it would be written now.
    pub fn has_bytes_of(&self, key: &Key, item: &Item, store: &dyn Store) -> bool {
        self.read(key, |stored| item.encode(store).is_ok_and(|bytes| stored == bytes))
            .is_ok_and(|is_same| is_same == Some(true))
    }

    /// The number of items.
    pub fn items(&self) -> Result<usize> {
        self.with_db(|db| pack::count(db, Key::FIRST))
    }

    /// The summary at the front of a record, without reading the rest.
    pub fn summary<T: serde::de::DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        let summary = |bytes: &[u8]| postcard::take_from_bytes(bytes).map(|(summary, _)| summary);
        self.read(key, summary)?.transpose().map_err(unreadable)
    }

    /// Stores `items`, then `root`, in such an order that an update cut off at any point leaves an index
    /// that replaying from the old root completes.
    pub fn write(&self, items: &mut [(Key, Item)], root: &Root, store: &dyn Store) -> Result<()> {
        // A record counts its chunks and a roster names its records, so they are written in that order.
        let turn = |item: &Item| (matches!(item, Item::Roster(_)), matches!(item, Item::Record(_)));
        items.sort_by_cached_key(|(key, item)| (turn(item), key.encode()));
        for together in items.chunk_by(|(_, a), (_, b)| turn(a) == turn(b)) {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for (at, (key, item)) in together.iter().enumerate() {
                let value = item.encode(store)?;
                bytes += value.len();
                entries.push((key.encode(), value));
                if bytes >= BATCH_BYTES || at + 1 == together.len() {
                    let _alone = self.packs.write();
                    self.with_db(|db| pack::put(db, &entries))?;
                    (entries, bytes) = (Vec::new(), 0);
                }
            }
        }
        self.with_db(|db| db.insert(Root::KEY, root.encode()).and_then(|_| db.flush()).map(drop))
    }

    fn read<T>(&self, key: &Key, read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let _unsplit = self.packs.read();
        self.with_db(|db| pack::get(db, &key.encode(), read))
    }

    fn with_db<T>(&self, operation: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T> {
        let db = self.db.lock().clone().ok_or_else(|| unreadable("it is closed"))?;
        let result = guarded(|| operation(&db));
        drop(db);
        result.inspect_err(|_| self.abandon())
    }

    /// Once sled has failed to write a large page, it waits for that page for ever, even to close. So a
    /// handle that has failed is left to a thread of its own, and its files, which it keeps locked, go.
    fn abandon(&self) {
        let db = self.db.lock().take();
        _ = remove_db(&self.path);
        std::thread::spawn(move || close(db));
    }

    fn open_db(&self) -> Result<sled::Db> {
        let config = || sled::Config::new().path(&self.path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let deadline = Instant::now() + LINGER_MAX;
        loop {
            match guarded(|| config().open()) {
                Err(error)
                    if error.message().contains("could not acquire lock") && Instant::now() < deadline =>
                {
                    std::thread::sleep(Duration::from_micros(200));
                }
                opened => return opened,
            }
        }
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        close(self.db.get_mut().take());
        self.lock.unlock();
    }
}

fn remove_db(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(cause) if cause.kind() == ErrorKind::NotADirectory => fs::remove_file(path),
        removed => if_found(removed).map(drop),
    }
    .map_err(failed("remove", path))
}

fn close(db: Option<sled::Db>) {
    _ = catch_unwind(AssertUnwindSafe(|| drop(db)));
}

/// sled panics on some damaged files, and a damaged index must only ever cost a rebuild.
fn guarded<T>(operation: impl FnOnce() -> sled::Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).map_err(|_| unreadable("sled panicked"))?.map_err(unreadable)
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Io, format!("cannot use the index: {cause}"))
        .with_hint("check the free space; .jobledger/index is safe to delete")
}
