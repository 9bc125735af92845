//! One driver for each run, across machines.
//!
//! A run is taken from an absent process only under the writers' lock, and the head counts each such
//! takeover. So a commit of the old driver either comes before the takeover or notices it.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};

use super::{Postgres, address::process_name};
use super::{connection::Parameters, presence::Presence, turn::Turn};
use crate::ledger::store::{Held, Hold, lock_lost};
use crate::{Code, Error, Result, contract::Id, value::Digest};

struct Claim {
    run_id: Id,
    token: i64,
    presence: Arc<Presence>,
    turn: Weak<parking_lot::Mutex<Option<Turn>>>,
    /// The head's count of takeovers when the row was last known to be ours.
    confirmed_at: AtomicI64,
}

pub(super) fn hold(store: &Postgres, run_id: &Id) -> Result<Hold> {
    let (pool, presence, run) = (&store.pool, &store.presence, Digest::of(run_id.as_str()));
    let (run, token) = (&run.0[..], rand::random::<i64>());
    presence.show()?;
    let find = "SELECT name, pg_try_advisory_xact_lock_shared(process) FROM drivers WHERE run_sha256 = $1";
    let row: Parameters = &[&run, &token, &presence.process, &process_name()];
    loop {
        let found = pool.query(find, &[&run])?;
        if let Some(holder) = found.first().filter(|holder| !holder.get::<_, bool>(1)) {
            let message = format!("run {run_id} is being driven by {}", holder.get::<_, &str>(0));
            return Err(Error::new(Code::RunHeld, message).with("run_id", run_id));
        }
        // Each is safe to repeat, since a row with our token is ours.
        let taken = if found.is_empty() {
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
        if let Some(taken) = taken.inspect_err(|_| presence.release(token))?.first() {
            let (run_id, presence, turn) = (run_id.clone(), presence.clone(), Arc::downgrade(&store.turn));
            let confirmed_at = AtomicI64::new(taken.get(0));
            return Ok(Hold(Arc::new(Claim { run_id, token, presence, turn, confirmed_at })));
        }
    }
}

impl Held for Claim {
    fn check(&self) -> Result<()> {
        let takeovers = self.turn.upgrade().and_then(|turn| Some(turn.lock().as_ref()?.seen.takeovers));
        let takeovers = takeovers.ok_or_else(lock_lost)?;
        if takeovers != self.confirmed_at.load(Ordering::Relaxed) {
            if self.presence.pool.query("SELECT FROM drivers WHERE token = $1", &[&self.token])?.is_empty() {
                let message =
                    format!("another process took over run {} while this one was silent", self.run_id);
                return Err(Error::new(Code::RunHeld, message).with("run_id", &self.run_id));
            }
            self.confirmed_at.store(takeovers, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.presence.release(self.token);
    }
}
