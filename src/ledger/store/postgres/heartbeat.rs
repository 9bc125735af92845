//! The connection by which a process shows that it is alive, and hears of others' commits.
//!
//! It holds an advisory lock, which the server frees when the process dies or falls silent.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connection::{Connection, STALL_MAX, SqlError};
use super::pool::{Pool, RECONNECT_PAUSE};
use super::tail::Tail;
use crate::Result;

const BEAT: Duration = Duration::from_secs(1);
/// A process that has been silent for this long may lose its runs.
const SILENCE_MAX: Duration = STALL_MAX.saturating_mul(2);

pub(super) struct Heartbeat {
    pub pool: Arc<Pool>,
    /// The key of the advisory lock.
    pub process: i64,
    channel: String,
    tail: Arc<Tail>,
    watcher: Arc<Mutex<Option<Thread>>>,
    session: Mutex<Session>,
    /// The tokens of holds that have ended, and whose rows may remain.
    abandoned: Mutex<Vec<i64>>,
}

#[derive(Default)]
struct Session {
    connection: Option<Connection>,
    beaten_at: Option<Instant>,
}

impl Heartbeat {
    pub fn new(pool: Arc<Pool>, tail: Arc<Tail>, instance: i64) -> Arc<Self> {
        let channel = format!("jobledger_{instance:016x}");
        Arc::new(Self {
            pool,
            process: rand::random(),
            channel,
            tail,
            watcher: Arc::default(),
            session: Mutex::default(),
            abandoned: Mutex::default(),
        })
    }

    pub fn channel(&self) -> &str {
        &self.channel
    }

    /// Starts the heartbeat, unless it is going. A command that neither follows nor drives never needs one.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        self.pool.retry(|| self.beat()).map_err(|error| self.pool.error(error))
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

    fn beat(self: &Arc<Self>) -> Result<(), SqlError> {
        let mut session = self.session.lock();
        if session.beaten_at.is_none() {
            let heartbeat = Arc::downgrade(self);
            let thread = thread::Builder::new().name("jobledger-beat".into());
            thread.spawn(move || keep_beating(&heartbeat)).expect("a thread can start");
        }
        let is_open = session.connection.as_ref().is_some_and(|connection| !connection.client.is_closed());
        if is_open && session.beaten_at.is_some_and(|at| at.elapsed() < BEAT) {
            return Ok(());
        }
        session.beaten_at = Some(Instant::now());
        let mut connection =
            session.connection.take().filter(|_| is_open).map_or_else(|| self.connect(), Ok)?;
        connection.run("SELECT")?;
        let mut abandoned = self.abandoned.lock();
        if !abandoned.is_empty() && delete(&mut connection, &abandoned).is_ok() {
            abandoned.clear();
        }
        session.connection = Some(connection);
        Ok(())
    }

    fn connect(&self) -> Result<Connection, SqlError> {
        let tail = self.tail.clone();
        let watcher = self.watcher.clone();
        let listener = move |end: &str| {
            if end.parse().is_ok_and(|end: u64| end > tail.end())
                && let Some(thread) = &*watcher.lock()
            {
                thread.unpark();
            }
        };
        let connection = Connection::open(&self.pool.address, self.pool.timeout, Some(Arc::new(listener)))?;
        let silence_ms = SILENCE_MAX.as_millis();
        let Self { process, channel, .. } = self;
        connection.run(&format!(
            "SET idle_session_timeout = {silence_ms}; SELECT pg_advisory_lock({process}); LISTEN {channel}"
        ))?;
        Ok(connection)
    }
}

fn keep_beating(heartbeat: &Weak<Heartbeat>) {
    // The pause is short, so that after a restart of the server this process is back before others take its runs.
    while heartbeat.upgrade().map(|heartbeat| heartbeat.beat()).is_some() {
        thread::sleep(RECONNECT_PAUSE);
    }
}

fn delete(connection: &mut Connection, tokens: &[i64]) -> Result<(), SqlError> {
    connection.query("DELETE FROM drivers WHERE token = ANY ($1)", &[&tokens]).map(drop)
}
