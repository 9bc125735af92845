//! Connections to one schema, and waiting out a restart of its server.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio_postgres::{Row, error::SqlState};

use super::Address;
use super::connection::{Connection, Parameters, SqlError};
use crate::{Code, Error, Result, value::Digest};

/// Requests wait this long for a server that has gone. After that they fail at once, until it is back.
const OUTAGE_MAX: Duration = Duration::from_secs(30);
pub(super) const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Pool {
    pub address: Address,
    pub timeout: Duration,
    idle: Mutex<Vec<Connection>>,
    down_since: Mutex<Option<Instant>>,
    /// Each kind of work has its own share of connections, so uploads never hold up queries.
    brief: Semaphore,
    lengthy: Semaphore,
}

struct Semaphore {
    free: Mutex<usize>,
    freed: Condvar,
}

struct Permit<'a>(&'a Semaphore);

impl Pool {
    /// Fails at once if the server cannot be reached, since the address may simply be wrong.
    pub fn open(address: &Address, timeout: Duration) -> Result<Self> {
        let pool = Self {
            address: address.clone(),
            timeout,
            idle: Mutex::default(),
            down_since: Mutex::default(),
            brief: Semaphore::new(4),
            lengthy: Semaphore::new(3),
        };
        pool.give_back(pool.take().map_err(|error| pool.error(error))?);
        Ok(pool)
    }

    /// Runs a statement that is safe to repeat.
    pub fn query(&self, sql: &'static str, parameters: Parameters) -> Result<Vec<Row>> {
        let _permit = self.brief.take();
        self.retry(|| self.once(|connection| connection.query(sql, parameters)))
            .map_err(|error| self.error(error))
    }

    /// The same, but `None` if the server refuses it with `expected`.
    pub fn query_unless(
        &self,
        expected: &SqlState,
        sql: &'static str,
        parameters: Parameters,
    ) -> Result<Option<Vec<Row>>> {
        let _permit = self.brief.take();
        let query = |connection: &mut Connection| match connection.query(sql, parameters) {
            Err(error) if error.is(expected) => Ok(None),
            rows => rows.map(Some),
        };
        self.retry(|| self.once(query)).map_err(|error| self.error(error))
    }

    pub fn digests<C: FromIterator<Digest>>(&self, sql: &'static str) -> Result<C> {
        let rows = self.query(sql, &[])?;
        Ok(rows.iter().filter_map(|row| row.get::<_, &[u8]>(0).try_into().ok().map(Digest)).collect())
    }

    /// Does work that is safe to repeat, and may take long, in a transaction.
    pub fn transact<T>(&self, mut work: impl FnMut(&mut Connection) -> Result<T, SqlError>) -> Result<T> {
        let _permit = self.lengthy.take();
        let mut whole = |connection: &mut Connection| {
            connection.run("BEGIN")?;
            let result = work(connection)?;
            connection.run("COMMIT").map(|()| result)
        };
        self.retry(|| self.once(&mut whole)).map_err(|error| self.error(error))
    }

    /// After a failure the connection is closed, which ends any transaction.
    pub fn once<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T, SqlError>) -> Result<T, SqlError> {
        let mut connection = self.take()?;
        work(&mut connection).inspect(|_| self.give_back(connection))
    }

    /// Repeats `attempt` while connections are lost, for as long as an outage is waited out.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, SqlError>) -> Result<T, SqlError> {
        let mut outage_began = None;
        loop {
            let result = attempt();
            let Err(SqlError::Lost(_)) = result else {
                *self.down_since.lock() = None;
                return result;
            };
            // The idle connections have most likely been lost too.
            self.idle.lock().clear();
            match outage_began {
                // Only the connection may have been stale, so a new one is always tried.
                None => outage_began = Some(*self.down_since.lock().get_or_insert_with(Instant::now)),
                Some(began) if began.elapsed() >= OUTAGE_MAX.min(self.timeout) => return result,
                Some(_) => std::thread::sleep(RECONNECT_PAUSE),
            }
        }
    }

    pub fn take(&self) -> Result<Connection, SqlError> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|idle| !idle.client.is_closed());
        idle.map_or_else(|| Connection::open(&self.address, self.timeout, None), Ok)
    }

    pub fn give_back(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }

    pub fn error(&self, error: SqlError) -> Error {
        let address = &self.address;
        let is_busy = error.is(&SqlState::LOCK_NOT_AVAILABLE);
        match error {
            _ if is_busy => Error::new(Code::Busy, format!("gave up waiting for {address}")),
            SqlError::Lost(cause) => {
                Error::new(Code::Unreachable, format!("cannot reach {address}: {cause}"))
                    .with_hint("check the URL, its sslmode and sslrootcert, and that PostgreSQL is running")
            }
            SqlError::Refused(_, cause) => Error::io(format_args!("use {address}"), cause).with_hint(
                "check the URL, the password in PGPASSWORD, the role's rights and the database's own log",
            ),
        }
    }
}

impl Semaphore {
    fn new(count: usize) -> Self {
        Self { free: Mutex::new(count), freed: Condvar::new() }
    }

    fn take(&self) -> Permit<'_> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        Permit(self)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += 1;
        self.0.freed.notify_one();
    }
}
