//! A ledger in one schema of a PostgreSQL database, with the same bytes as in a folder.
//!
//! Whatever a query can see has been committed, so there is never an incomplete end to recover from.

mod address;
mod artifacts;
mod connection;
mod heartbeat;
mod holds;
mod live;
mod locked;
mod pool;
mod pooling;
mod tables;
mod tail;
mod tls;

use std::{collections::HashSet, io, sync::Arc, thread, time::Duration};

pub(in crate::ledger) use address::Address;
use parking_lot::Mutex;
pub(in crate::ledger) use tables::Opening;

use super::{
    Artifacts, Hold, Holds, LocalFiles, Locking, Overwrite, Purpose, ReadLog, Sealing, Tip, WriteArtifacts,
    WriteLog, lock_lost,
};
use crate::{Code, Error, Result, value::Digest};
use heartbeat::Heartbeat;
use holds::Holder;
use locked::LockedSession;
use pool::Pool;
use tail::{TIP_QUERY, Tail};

/// How often the log is looked at in case a notification was missed.
const WATCH_PAUSE: Duration = Duration::from_millis(500);

pub(in crate::ledger) struct Postgres {
    pool: Arc<Pool>,
    instance: i64,
    tail: Arc<Tail>,
    heartbeat: Arc<Heartbeat>,
    session: Arc<Mutex<Option<LockedSession>>>,
}

impl Postgres {
    pub fn open(address: &Address, opening: Opening, timeout: Duration) -> Result<Self> {
        let pool = Arc::new(Pool::open(address, timeout)?);
        let tail = Arc::<Tail>::default();
        let instance = tables::open(&pool, opening)?;
        let heartbeat = Heartbeat::new(pool.clone(), tail.clone(), instance);
        Ok(Self { pool, instance, tail, heartbeat, session: Arc::default() })
    }

    /// Tells this log from every other, even from a copy that has the same ledger id.
    pub fn identity(&self) -> Digest {
        Digest::of(format!("{} {}", self.instance, self.pool.address.place()))
    }

    pub fn no_ledger(&self) -> Error {
        super::no_ledger(&self.pool.address)
    }

    /// Turns a draft into a ledger that anyone can open.
    pub fn publish(&self) -> Result<()> {
        tables::publish(&self.pool, self.instance)
    }

    /// Drops a draft's tables.
    pub fn discard(&self) -> Result<()> {
        tables::discard(&self.pool, self.instance)
    }

    /// The tip as of the log's lock, if this thread holds that. Asking keeps the lock alive.
    fn locked_tip(&self) -> Option<Tip> {
        let mut session = self.session.lock();
        let session = session.as_mut().filter(|session| session.thread == thread::current().id())?;
        session.keep_alive();
        Some(session.head.tip)
    }

    fn tip(&self) -> Result<Tip> {
        if let Some(tip) = self.locked_tip() {
            return Ok(tip);
        }
        let from = self.tail.end();
        let rows = self.pool.query(TIP_QUERY, &[&self.instance, &(from as i64)])?;
        Ok(self.tail.note(from, rows.first().ok_or_else(|| tables::replaced(&self.pool))?).tip)
    }

    /// The pool, for work that may be done under the log's lock. Asking for it keeps that lock alive.
    fn pool(&self) -> &Arc<Pool> {
        self.locked_tip();
        &self.pool
    }

    fn change(&self, change: impl FnOnce(LockedSession) -> Result<Option<LockedSession>>) -> Result<()> {
        let session = self.session.lock().take().ok_or_else(lock_lost)?;
        change(session).map(|session| *self.session.lock() = session)
    }
}

impl Artifacts for Postgres {
    fn open_artifact(&self, sha256: &Digest) -> Result<Option<Box<dyn io::Read + Send>>> {
        artifacts::open(self.pool(), sha256)
    }
}

impl Locking for Postgres {
    fn lock(&self, purpose: Purpose) -> Result<()> {
        LockedSession::begin(self, purpose).map(|session| *self.session.lock() = Some(session))
    }

    fn unlock(&self) {
        if let Some(session) = self.session.lock().take() {
            session.end(self);
        }
    }
}

impl ReadLog for Postgres {
    fn end(&self) -> Result<u64> {
        Ok(self.tip()?.end)
    }

    fn durable_tip(&self) -> Option<Result<Tip>> {
        Some(self.tip())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        if let Some(length) = self.tail.take(offset, buffer) {
            return Ok(length);
        }
        let slices = "
            SELECT greatest(start, $1),
                   substring(lines FROM (greatest(start, $1) - start + 1)::int FOR ($2 - greatest(start, $1))::int)
            FROM log WHERE start >= (SELECT coalesce(max(start), 0) FROM log WHERE start <= $1) AND start < $2
            ORDER BY start";
        let known_end = self.tail.end();
        let mut length = 0;
        for row in self.pool().query(slices, &[&(offset as i64), &(offset as i64 + buffer.len() as i64)])? {
            let at = (row.get::<_, i64>(0) as u64 - offset) as usize;
            let slice: &[u8] = row.get(1);
            // A row that overlaps the one before is read too, so that the hash chain shows the damage.
            if at <= length {
                length = at + slice.len();
                buffer[at..length].copy_from_slice(slice);
            }
        }
        if length == 0 && !buffer.is_empty() && offset < known_end {
            return Err(Error::new(
                Code::Damaged,
                format!("the row of the log with byte {offset} is missing"),
            ));
        }
        Ok(length)
    }

    fn generation(&self) -> Result<u64> {
        Ok(self.tip()?.generation)
    }

    fn watch(&self) -> Duration {
        self.heartbeat.watch();
        WATCH_PAUSE
    }
}

impl WriteLog for Postgres {
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn append(&self, offset: u64, position: u64, lines: &[u8]) -> Result<()> {
        self.change(|session| session.append(self, offset, position, lines))
    }

    fn set_aside(&self, offset: u64) -> Result<()> {
        Err(Error::new(Code::Damaged, format!("the log's rows from byte {offset} on are not whole commits")))
    }

    fn overwrite(&self, changes: &[Overwrite]) -> Result<()> {
        self.change(|session| session.overwrite(self, changes))
    }
}

impl WriteArtifacts for Postgres {
    fn put_artifact(&self, source: &mut dyn io::Read) -> Result<(Digest, u64)> {
        artifacts::put(self.pool(), source)
    }

    fn has_artifact(&self, sha256: &Digest) -> Result<bool> {
        artifacts::has(self.pool(), sha256)
    }

    fn artifacts(&self) -> Result<Vec<Digest>> {
        self.pool().digests("SELECT sha256 FROM artifacts WHERE part = 0")
    }

    fn artifact_length(&self, sha256: &Digest) -> Result<u64> {
        let length = "SELECT coalesce(sum(length(bytes)), 0)::bigint FROM artifacts WHERE sha256 = $1";
        let rows = self.pool().query(length, &[&&sha256.0[..]])?;
        Ok(rows.first().map_or(0, |row| row.get::<_, i64>(0) as u64))
    }

    fn forget(&self, artifacts: &[Digest]) -> Result<()> {
        self.change(|session| session.forget(self, artifacts.iter().map(|sha256| &sha256.0[..]).collect()))
    }
}

impl Sealing for Postgres {}

impl LocalFiles for Postgres {}

impl Holds for Postgres {
    fn hold_name(&self, name: &str) -> Result<Hold> {
        holds::hold(self, name)
    }

    fn is_name_held(&self, name: &str) -> Result<bool> {
        Ok(matches!(holds::holder(self, name)?, Some(Holder::Present(_))))
    }

    fn driven(&self) -> Result<HashSet<Digest>> {
        self.pool
            .digests("SELECT run_sha256 FROM drivers WHERE NOT pg_try_advisory_xact_lock_shared(process)")
    }
}
