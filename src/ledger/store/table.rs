//! The few things that the index asks of sled, so that a simulated table can stand in for it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

pub(in crate::ledger) use sled::IVec as Bytes;

use super::disk::if_found;
use super::lock;

/// sled's own cache only needs to cover what the projections have dropped.
const CACHE_BYTES: u64 = 16 << 20;
/// sled's own lock can outlive its handle for a moment.
const LINGER_MAX: Duration = Duration::from_secs(5);

/// A sorted map on disk that is never synced. After a crash it is as it was after some earlier insert.
pub(in crate::ledger) trait Table: Send + Sync {
    /// The first key that is not below `key`, and its value.
    fn first_from(&self, key: &[u8]) -> io::Result<Option<(Bytes, Bytes)>>;
    /// The last key that is below `key`.
    fn last_before(&self, key: &[u8]) -> io::Result<Option<Bytes>>;
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;
    fn insert(&self, key: &[u8], value: &[u8]) -> io::Result<()>;
    /// Hands all inserts to the system, so that only a power cut can lose them.
    fn flush(&self) -> io::Result<()>;
}

/// Opens the sled in `folder`, or makes one.
pub(super) fn open_sled(folder: &Path) -> io::Result<sled::Db> {
    let path = folder.join("db");
    if let Some(file) = if_found(File::open(&path))? {
        lock::Wait::new(&file, &path, LINGER_MAX).poll().map_err(io::Error::other)?;
        file.unlock()?;
    }
    Ok(sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?)
}

impl Table for sled::Db {
    fn first_from(&self, key: &[u8]) -> io::Result<Option<(Bytes, Bytes)>> {
        Ok(self.range(key..).next().transpose()?)
    }

    fn last_before(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.get_lt(key)?.map(|(key, _)| key))
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(sled::Tree::get(self, key)?)
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        Ok(sled::Tree::insert(self, key, value).map(drop)?)
    }

    fn flush(&self) -> io::Result<()> {
        Ok(sled::Tree::flush(self).map(drop)?)
    }
}
