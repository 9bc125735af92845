//! A session that has the log's lock, which is the lock on the head row, and the changes that it makes.
//!
//! A group commit is two round trips: begin, lock and read the tip; then insert, commit and notify. Writers
//! queue for the row on an advisory lock, because PostgreSQL serves those in order and rows not.

use std::thread::{self, ThreadId};
use std::time::Instant;

use futures_util::{FutureExt, future::try_join3};
use tokio_postgres::error::SqlState;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, Parameters, RUNTIME, STALL_MAX, SqlError};
use super::tail::{HeadRow, TIP_QUERY};
use super::{Postgres, tables};
use crate::ledger::store::{Overwrite, Purpose, lock_lost};
use crate::{Code, Error, Result};

/// A row takes whole lines until it has this many bytes, which bounds what an erasure rewrites.
const ROW_BYTES: usize = 64 << 10;
/// How often a holder that is at work shows the server that it has not stalled.
const KEEP_ALIVE: std::time::Duration = STALL_MAX.checked_div(5).unwrap();

pub(super) struct LockedSession {
    connection: Connection,
    pub thread: ThreadId,
    pub head: HeadRow,
    purpose: Purpose,
    heard_at: Instant,
    /// Under [`Purpose::Steps`] the holder may work elsewhere for long. This task keeps the server from ending the
    /// session, unless the whole process stalls.
    _keep_alive: Option<AbortOnDropHandle<()>>,
}

impl LockedSession {
    pub fn begin(store: &Postgres, purpose: Purpose) -> Result<Self> {
        let begun = store.pool.retry(|| Self::try_begin(store, purpose));
        let begun = begun.map_err(|error| {
            if error.is(&SqlState::LOCK_NOT_AVAILABLE) {
                return store.pool.error(error).followed_by(&format!(", held by {}", holder(store)));
            }
            store.pool.error(error)
        });
        begun?.ok_or_else(|| tables::replaced(&store.pool))
    }

    pub fn end(self, store: &Postgres) {
        self.connection.post(match self.purpose {
            Purpose::Read | Purpose::Append => "ROLLBACK",
            Purpose::Steps => "ROLLBACK; SELECT pg_advisory_unlock_all()",
        });
        store.pool.give_back(self.connection);
    }

    pub fn keep_alive(&mut self) {
        if self.heard_at.elapsed() >= KEEP_ALIVE {
            self.heard_at = Instant::now();
            self.connection.post("SELECT");
        }
    }

    /// Returns the session, unless the commit has released its lock.
    pub fn append(
        mut self,
        store: &Postgres,
        offset: u64,
        position: u64,
        lines: &[u8],
    ) -> Result<Option<Self>> {
        let write_id = rand::random::<i64>();
        let (starts, positions, pieces) = rows(offset, position, lines);
        let insert = "INSERT INTO log SELECT start, position, $1, lines
                      FROM unnest($2::bigint[], $3::bigint[], $4::bytea[]) AS piece (start, position, lines)";
        self.head.tip.end = offset + lines.len() as u64;
        match self.commit(store, insert, &[&write_id, &starts, &positions, &pieces]) {
            Ok(()) => Ok(self.keep_if_steps(store)),
            Err(SqlError::Lost(_)) => {
                drop(self);
                resolve(store, offset, write_id).map(|()| None)
            }
            Err(error) => Err(store.pool.error(error)),
        }
    }

    pub fn overwrite(mut self, store: &Postgres, mut changes: &[Overwrite]) -> Result<Option<Self>> {
        let mut rewrite = || {
            while let Some(first) = changes.first() {
                let find = "SELECT start, lines FROM log WHERE start <= $1 ORDER BY start DESC LIMIT 1";
                let found = self.connection.query(find, &[&(first.offset as i64)])?;
                let gone = || SqlError::Refused(None, "a row of the log is missing".into());
                let row = found.first().ok_or_else(gone)?;
                let start: i64 = row.get(0);
                let mut lines: Vec<u8> = row.get(1);
                let end = start as u64 + lines.len() as u64;
                let within = changes;
                let count = changes.partition_point(|change| change.offset < end).max(1);
                changes = &changes[count..];
                for Overwrite { offset, bytes } in &within[..count] {
                    let at = (offset - start as u64) as usize;
                    lines.get_mut(at..at + bytes.len()).ok_or_else(gone)?.copy_from_slice(bytes);
                }
                self.connection.query("UPDATE log SET lines = $2 WHERE start = $1", &[&start, &lines])?;
            }
            self.head.tip.generation += 1;
            self.commit(store, "UPDATE head SET generation = generation + 1", &[])
        };
        rewrite().map_err(|error| store.pool.error(error))?;
        Ok(self.keep_if_steps(store))
    }

    pub fn forget(mut self, store: &Postgres, artifacts: Vec<&[u8]>) -> Result<Option<Self>> {
        let deleted = self.commit(store, "DELETE FROM artifacts WHERE sha256 = ANY ($1)", &[&artifacts]);
        deleted.map_err(|error| store.pool.error(error))?;
        Ok(self.keep_if_steps(store))
    }

    fn try_begin(store: &Postgres, purpose: Purpose) -> Result<Option<Self>, SqlError> {
        let mut connection = store.pool.take()?;
        let lock = connection.prepare(match purpose {
            Purpose::Read => "SELECT pg_advisory_xact_lock_shared($1)",
            Purpose::Append => "SELECT FROM head WHERE pg_advisory_xact_lock($1) IS NOT NULL FOR UPDATE",
            Purpose::Steps => "SELECT pg_advisory_lock($1)",
        })?;
        // The query for the tip is a statement of its own, so that it sees what was committed during the wait.
        let tip_query = connection.prepare(TIP_QUERY)?;
        let client = &connection.client;
        let from = store.tail.end();
        let ((), _, row) = connection.wait(try_join3(
            client.batch_execute("BEGIN"),
            client.execute(&lock, &[&store.instance]),
            client.query_opt(&tip_query, &[&store.instance, &(from as i64)]),
        ))?;
        let _keep_alive = (purpose == Purpose::Steps).then(|| {
            let client = client.clone();
            AbortOnDropHandle::new(RUNTIME.spawn(async move {
                while client.batch_execute("SELECT").await.is_ok() {
                    tokio::time::sleep(KEEP_ALIVE).await;
                }
            }))
        });
        let thread = thread::current().id();
        let heard_at = Instant::now();
        Ok(row.map(|row| Self {
            connection,
            thread,
            head: store.tail.note(from, &row),
            purpose,
            heard_at,
            _keep_alive,
        }))
    }

    /// Runs a last statement and commits, in one round trip.
    fn commit(
        &mut self,
        store: &Postgres,
        sql: &'static str,
        parameters: Parameters,
    ) -> Result<(), SqlError> {
        let statement = self.connection.prepare(sql)?;
        let client = &self.connection.client;
        // Between steps the session stays in a transaction, because only there does the server notice a stall.
        let is_last = self.purpose != Purpose::Steps;
        // Inside the transaction, a notification would make all ledgers of the server commit one by one.
        let notify = format!("NOTIFY {}, '{}'", store.heartbeat.channel(), self.head.tip.end);
        self.connection.wait(try_join3(
            client.execute(&statement, parameters),
            client.batch_execute(if is_last { "COMMIT" } else { "COMMIT AND CHAIN" }),
            async { Ok(client.batch_execute(&notify).now_or_never()) },
        ))?;
        store.tail.skip_to(self.head.tip);
        Ok(())
    }

    fn keep_if_steps(self, store: &Postgres) -> Option<Self> {
        if self.purpose == Purpose::Steps {
            return Some(self);
        }
        store.pool.give_back(self.connection);
        None
    }
}

/// Finds out whether a write whose connection was lost is stored. Once the head has been locked
/// again, the lost transaction has ended one way or the other.
fn resolve(store: &Postgres, offset: u64, write_id: i64) -> Result<()> {
    let is_stored = store.pool.transact(|connection| {
        // This also writes, so its commit waits for any standby that the lost one was still waiting for.
        let lock = "UPDATE head SET layout = layout WHERE pg_advisory_xact_lock($1) IS NOT NULL";
        connection.query(lock, &[&store.instance])?;
        let find = "SELECT FROM log WHERE start = $1 AND write_id = $2";
        Ok(!connection.query(find, &[&(offset as i64), &write_id])?.is_empty())
    });
    match is_stored {
        Ok(true) => Ok(()),
        Ok(false) => Err(lock_lost()),
        Err(cause) => Err(Error::new(
            Code::OutcomeUnknown,
            format!("{cause}; the outcome of the last commits is unknown"),
        )
        .with_hint("once the database is back, repeat the request with the same idempotency key")),
    }
}

fn holder(store: &Postgres) -> String {
    let find = "SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
                WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = $1";
    let rows = store.pool.query(find, &[&store.instance]).unwrap_or_default();
    rows.first().and_then(|row| row.get(0)).unwrap_or_else(|| "another session".to_owned())
}

/// The start, first position and bytes of each row.
fn rows(offset: u64, position: u64, mut lines: &[u8]) -> (Vec<i64>, Vec<i64>, Vec<&[u8]>) {
    let mut start = offset as i64;
    let mut position = position as i64;
    let next = || {
        let beyond = lines.get(ROW_BYTES..).and_then(|rest| memchr::memchr(b'\n', rest));
        let piece = lines.split_off(..beyond.map_or(lines.len(), |at| ROW_BYTES + at + 1))?;
        let row = (start, position, piece);
        start += piece.len() as i64;
        position += memchr::memchr_iter(b'\n', piece).count() as i64;
        (!piece.is_empty()).then_some(row)
    };
    std::iter::from_fn(next).collect()
}
