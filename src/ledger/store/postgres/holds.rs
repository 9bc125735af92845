//! One driver for each run, across machines.
//!
//! A run is taken from an absent process only under the writers' lock, and the head counts each such
//! takeover. So a commit of the old driver either comes before the takeover or notices it.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};

use super::{Postgres, address::process_name};
use super::{connection::Parameters, heartbeat::Heartbeat, locked::LockedSession};
use crate::ledger::store::{Held, Hold, held_by, lock_lost};
use crate::{Code, Error, Result, value::Digest};

struct HeldRow {
    name: String,
    token: i64,
    heartbeat: Arc<Heartbeat>,
    session: Weak<parking_lot::Mutex<Option<LockedSession>>>,
    /// The head's count of takeovers when the row was last known to be ours.
    confirmed_at: AtomicI64,
}

/// The process whose row names it as a holder.
pub(super) enum Holder {
    /// With the name that it gave itself.
    Present(String),
    /// It has died or fallen silent.
    Absent,
}

pub(super) fn holder(store: &Postgres, name: &str) -> Result<Option<Holder>> {
    let find = "SELECT name, pg_try_advisory_xact_lock_shared(process) FROM drivers WHERE run_sha256 = $1";
    let rows = store.pool.query(find, &[&&Digest::of(name).0[..]])?;
    Ok(rows.first().map(|row| if row.get(1) { Holder::Absent } else { Holder::Present(row.get(0)) }))
}

pub(super) fn hold(store: &Postgres, name: &str) -> Result<Hold> {
    let Postgres { pool, heartbeat, .. } = store;
    let sha256 = Digest::of(name);
    let token = rand::random::<i64>();
    heartbeat.start()?;
    let row: Parameters = &[&&sha256.0[..], &token, &heartbeat.process, &process_name()];
    loop {
        let found = holder(store, name)?;
        if let Some(Holder::Present(holder)) = &found {
            return Err(held_by(name, holder));
        }
        // Each is safe to repeat, since a row with our token is ours.
        let taken = if found.is_none() {
            let insert = "INSERT INTO drivers VALUES ($1, $2, $3, $4) ON CONFLICT (run_sha256)
                          DO UPDATE SET token = $2 WHERE drivers.token = $2 RETURNING (SELECT takeovers FROM head)";
            pool.query(insert, row)
        } else {
            pool.transact(|connection| {
                let count = "UPDATE head SET takeovers = takeovers + 1 WHERE pg_advisory_xact_lock($1) IS NOT NULL";
                connection.query(count, &[&store.instance])?;
                let take = "UPDATE drivers SET token = $2, process = $3, name = $4
                            WHERE run_sha256 = $1 AND (token = $2 OR pg_try_advisory_xact_lock_shared(process))
                            RETURNING (SELECT takeovers FROM head)";
                connection.query(take, row)
            })
        };
        if let Some(taken) = taken.inspect_err(|_| heartbeat.release(token))?.first() {
            return Ok(Hold(Arc::new(HeldRow {
                name: name.to_owned(),
                token,
                heartbeat: heartbeat.clone(),
                session: Arc::downgrade(&store.session),
                confirmed_at: AtomicI64::new(taken.get(0)),
            })));
        }
    }
}

impl Held for HeldRow {
    fn check(&self) -> Result<()> {
        let takeovers =
            self.session.upgrade().and_then(|session| Some(session.lock().as_ref()?.head.takeovers));
        let takeovers = takeovers.ok_or_else(lock_lost)?;
        if takeovers != self.confirmed_at.load(Ordering::Relaxed) {
            if self.heartbeat.pool.query("SELECT FROM drivers WHERE token = $1", &[&self.token])?.is_empty() {
                let message =
                    format!("another process took over run {} while this one was silent", self.name);
                return Err(Error::new(Code::RunHeld, message).with("run_id", &self.name));
            }
            self.confirmed_at.store(takeovers, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl Drop for HeldRow {
    fn drop(&mut self) {
        self.heartbeat.release(self.token);
    }
}
