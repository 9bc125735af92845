//! The index's handle on sled, which is opened when first needed and may fail in any way.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};

use super::pack::{self, Pair};
use super::{Key, Root, unreadable};
use crate::Result;
use crate::ledger::store::{disk::Disk, failed, table::Table};

/// How many bytes of entries are written at a time. If they all go into one pack, readers wait for them all.
const BATCH_BYTES: usize = 128 << 10;

/// Fails if the tree's path may lead into another ledger, or nowhere. sled finds its files by path.
pub(super) type LocationCheck = Arc<dyn Fn() -> Result<()> + Send + Sync>;

pub(super) struct Tree {
    state: Mutex<TreeState>,
    /// Keeps readers out during a change. One could miss a key while its pack splits, or wait for ever in sled
    /// behind a write that has failed.
    packs: RwLock<()>,
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    require_in_place: LocationCheck,
}

enum TreeState {
    /// With the position that sled's root must have, if there is a front that relies on it.
    Unopened(Option<u64>),
    Open(Arc<dyn Table>),
    Abandoned,
}

impl Tree {
    /// The tree in `folder`, which fails unless its root is at the position `base`.
    pub fn new(
        disk: Arc<dyn Disk>,
        folder: PathBuf,
        base: Option<u64>,
        require_in_place: LocationCheck,
    ) -> Self {
        Self {
            state: Mutex::new(TreeState::Unopened(base)),
            packs: RwLock::new(()),
            disk,
            folder,
            require_in_place,
        }
    }

    /// Throws the whole folder away, and starts afresh.
    pub fn clear(&self) -> Result<()> {
        let mut state = self.state.lock();
        close(std::mem::replace(&mut *state, TreeState::Abandoned));
        self.remove_files()?;
        *state = TreeState::Open(self.open(None)?);
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        matches!(*self.state.lock(), TreeState::Open(_))
    }

    pub fn close(&mut self) {
        close(std::mem::replace(self.state.get_mut(), TreeState::Abandoned));
    }

    pub fn root(&self) -> Result<Option<Vec<u8>>> {
        self.with_table(|table| table.get(Root::KEY)).map(|root| root.map(|root| root.to_vec()))
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let _unsplit = self.packs.read();
        self.with_table(|table| pack::get(table, key, <[u8]>::to_vec))
    }

    /// Whether there is neither a root nor an entry.
    pub fn is_empty(&self) -> Result<bool> {
        self.with_table(|table| table.first_from(&[])).map(|first| first.is_none())
    }

    /// The number of items.
    pub fn count(&self) -> Result<usize> {
        self.with_table(|table| pack::count(table, Key::FIRST, Key::is_of_item))
    }

    /// Visits the name and the bytes of each pack, as it would be without the sorted keys `dropped`.
    pub fn visit_packs_without(&self, dropped: &[Vec<u8>], visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        self.with_table(|table| pack::visit_without(table, Key::FIRST, dropped, visit))
    }

    /// Stores a pack from another tree. This one must have no root yet.
    pub fn insert_pack(&self, name: &[u8], pack: &[u8]) -> Result<()> {
        self.with_table(|table| table.insert(name, pack))
    }

    /// Stores `entries`, then `root`, in such an order that an update cut off at any point leaves a tree
    /// that replaying from the old root completes.
    pub fn write(&self, mut entries: Vec<&Pair>, root: &[u8]) -> Result<()> {
        entries.sort_by(|(a, _), (b, _)| (Key::stage(a), a).cmp(&(Key::stage(b), b)));
        let mut bytes = 0;
        let batches = entries.chunk_by(|(key, value), (next, _)| {
            bytes += value.len();
            let goes_on = bytes < BATCH_BYTES && Key::stage(key) == Key::stage(next);
            bytes = if goes_on { bytes } else { 0 };
            goes_on
        });
        for mut batch in batches {
            while !batch.is_empty() {
                batch = self.change(|table| pack::put(table, batch))?;
            }
        }
        self.change(|table| table.insert(Root::KEY, root))?;
        self.with_table(|table| table.flush())
    }

    /// Keeps readers out for one change, and then lets in those who waited, since commits wait for them.
    fn change<T>(&self, operation: impl FnOnce(&dyn Table) -> io::Result<T>) -> Result<T> {
        (self.require_in_place)()?;
        let alone = self.packs.write();
        let changed = self.with_table(operation);
        RwLockWriteGuard::unlock_fair(alone);
        changed
    }

    fn with_table<T>(&self, operation: impl FnOnce(&dyn Table) -> io::Result<T>) -> Result<T> {
        self.table().and_then(|table| guarded(|| operation(&*table))).inspect_err(|_| self.abandon())
    }

    fn table(&self) -> Result<Arc<dyn Table>> {
        let mut state = self.state.lock();
        if let TreeState::Unopened(base) = *state {
            *state = TreeState::Open(self.open(base)?);
        }
        if let TreeState::Open(table) = &*state { Ok(table.clone()) } else { Err(unreadable("it is closed")) }
    }

    /// Once sled has failed to write a large page, it waits for that page for ever, even to close. So a
    /// handle that has failed is closed on a thread of its own. It keeps its files locked, so they are removed.
    fn abandon(&self) {
        let state = std::mem::replace(&mut *self.state.lock(), TreeState::Abandoned);
        _ = self.remove_files();
        std::thread::spawn(move || close(state));
    }

    fn remove_files(&self) -> Result<()> {
        (self.require_in_place)()?;
        self.disk.remove_folder(&self.folder).map_err(failed("remove", &self.folder))
    }

    fn open(&self, base: Option<u64>) -> Result<Arc<dyn Table>> {
        (self.require_in_place)()?;
        let table = guarded(|| self.disk.open_table(&self.folder))?;
        let root = || Root::decode(guarded(|| table.get(Root::KEY))?.as_deref());
        // Neither sled nor its front is synced, so a power cut may leave them from different times.
        if let Some(base) = base
            && !root().is_ok_and(|root| root.head.position == base)
        {
            return Err(unreadable("sled is not where its front left it"));
        }
        Ok(table)
    }
}

fn close(state: TreeState) {
    _ = catch_unwind(AssertUnwindSafe(|| drop(state)));
}

/// sled panics on some damaged files, and a damaged index must only ever cost a rebuild.
fn guarded<T>(operation: impl FnOnce() -> io::Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).map_err(|_| unreadable("sled panicked"))?.map_err(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_misses_nothing_while_packs_change_and_split() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(crate::ledger::store::disk::RealDisk::at(folder.path()).unwrap());
        let tree = Tree::new(disk, folder.path().join("db"), None, Arc::new(|| Ok(())));
        let round = |round: usize| -> Vec<Pair> {
            (0..200).map(|number| (format!("j{number}-{round}").into(), vec![7; 300])).collect()
        };
        let write = |pairs: &[Pair]| tree.write(pairs.iter().collect(), b"root").unwrap();
        let old = round(0);
        write(&old);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (1..20).for_each(|later| write(&round(later))));
            for (key, value) in old.iter().cycle().take_while(|_| !writer.is_finished()) {
                assert_eq!(tree.get(key).unwrap().as_ref(), Some(value));
            }
        });
        assert_eq!(tree.count().unwrap(), 4000);
    }
}
