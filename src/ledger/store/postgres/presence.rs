//! The connection by which a process shows that it is alive, and hears of others' commits.
//!
//! It holds an advisory lock, which the server frees when the process dies or falls silent.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connection::{Connection, Fault, STALL_MAX};
use super::pool::{Pool, RECONNECT_PAUSE};
use super::tail::Tail;
use crate::Result;

const BEAT: Duration = Duration::from_secs(1);
/// A process that has been silent for this long may lose its runs.
const SILENCE_MAX: Duration = STALL_MAX.saturating_mul(2);

pub(super) struct Presence {
    pub pool: Arc<Pool>,
    /// The key of the advisory lock.
    pub process: i64,
    channel: String,
    tail: Arc<Tail>,
    watcher: Arc<Mutex<Option<Thread>>>,
    line: Mutex<Line>,
    /// The tokens of holds that have ended, and whose rows may remain.
    abandoned: Mutex<Vec<i64>>,
}

#[derive(Default)]
struct Line {
    connection: Option<Connection>,
    beaten_at: Option<Instant>,
}

impl Presence {
    pub fn new(pool: Arc<Pool>, tail: Arc<Tail>, instance: i64) -> Arc<Self> {
        let (watcher, line, abandoned) = Default::default();
        let channel = format!("jobledger_{instance:016x}");
        Arc::new(Self { pool, process: rand::random(), channel, tail, watcher, line, abandoned })
    }

    pub fn channel(&self) -> &str {
        &self.channel
    }

    /// Makes the process present from now on. A command that neither follows nor drives never is.
    pub fn show(self: &Arc<Self>) -> Result<()> {
        self.pool.persist(|| self.beat()).map_err(|fault| self.pool.error(fault))
    }

    /// Has the current thread unparked whenever another process commits.
    pub fn watch(self: &Arc<Self>) {
        if self.watcher.lock().replace(thread::current()).is_none() {
            // Polling covers the time until a later beat gets through.
            _ = self.beat();
        }
    }

    /// Ends a hold: now if the server can be reached, and otherwise once it can.
    pub fn release(&self, token: i64) {
        if self.pool.once(|connection| delete(connection, &[token])).is_err() {
            self.abandoned.lock().push(token);
        }
    }

    fn beat(self: &Arc<Self>) -> Result<(), Fault> {
        let mut line = self.line.lock();
        if line.beaten_at.is_none() {
            let presence = Arc::downgrade(self);
            let thread = thread::Builder::new().name("jobledger-beat".into());
            thread.spawn(move || keep_beating(&presence)).expect("a thread can start");
        }
        let is_open = line.connection.as_ref().is_some_and(|connection| !connection.client.is_closed());
        if is_open && line.beaten_at.is_some_and(|at| at.elapsed() < BEAT) {
            return Ok(());
        }
        line.beaten_at = Some(Instant::now());
        let mut connection = line.connection.take().filter(|_| is_open).map_or_else(|| self.connect(), Ok)?;
        connection.run("SELECT")?;
        let mut abandoned = self.abandoned.lock();
        if !abandoned.is_empty() && delete(&mut connection, &abandoned).is_ok() {
            abandoned.clear();
        }
        line.connection = Some(connection);
        Ok(())
    }

    fn connect(&self) -> Result<Connection, Fault> {
        let (tail, watcher) = (self.tail.clone(), self.watcher.clone());
        let listener = move |end: &str| {
            if end.parse().is_ok_and(|end: u64| end > tail.end()) {
                watcher.lock().iter().for_each(Thread::unpark);
            }
        };
        let connection = Connection::open(&self.pool.address, self.pool.patience, Some(Arc::new(listener)))?;
        let (silence_ms, Self { process, channel, .. }) = (SILENCE_MAX.as_millis(), self);
        connection.run(&format!(
            "SET idle_session_timeout = {silence_ms}; SELECT pg_advisory_lock({process}); LISTEN {channel}"
        ))?;
        Ok(connection)
    }
}

fn keep_beating(presence: &Weak<Presence>) {
    // It looks often, so as to be back before others take its runs when the server has restarted.
    while presence.upgrade().map(|presence| presence.beat()).is_some() {
        thread::sleep(RECONNECT_PAUSE);
    }
}

fn delete(connection: &mut Connection, tokens: &[i64]) -> Result<(), Fault> {
    connection.query("DELETE FROM drivers WHERE token = ANY ($1)", &[&tokens]).map(drop)
}
