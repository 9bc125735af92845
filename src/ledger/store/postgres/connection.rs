//! One connection, and blocking on it from any thread, inside a Tokio runtime or not.
//!
//! Sockets are served by a thread of their own, so no caller's runtime is needed or held up by another's.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, atomic::Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{error::Error as _, future::poll_fn, io, pin::pin};

use futures_util::FutureExt;
use parking_lot::{Condvar, Mutex};
use tokio::{runtime::Runtime, task::AbortHandle};
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{AsyncMessage, Client, Row, Statement, types::ToSql};

use super::{Address, pooling};

/// The server ends a transaction, and so frees the head, once its client has been silent for this long.
pub(super) const STALL_MAX: Duration = Duration::from_secs(5);
/// How long the server may take to answer, on top of any wait for a lock.
const ANSWER_MAX: Duration = Duration::from_secs(30);

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("jobledger-sql").enable_all().build().expect("a thread can start")
});

pub(super) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];
/// Told of each notification's payload.
pub(super) type Listener = Arc<dyn Fn(&str) + Send + Sync>;

pub(super) struct Connection {
    pub client: Arc<Client>,
    statements: HashMap<&'static str, Statement>,
    socket: AbortHandle,
    answer_max: Duration,
}

/// Why a request failed.
#[derive(Debug)]
pub(super) enum SqlError {
    /// The connection is gone, and the request may or may not have been carried out.
    Lost(String),
    /// The server said no, and will again.
    Refused(Option<SqlState>, String),
}

/// Wakes a blocked thread. Parking would use up the signals that the ledger's own threads wait for.
#[derive(Default)]
struct ThreadWaker {
    is_woken: Mutex<bool>,
    woken: Condvar,
}

impl Connection {
    pub fn open(address: &Address, timeout: Duration, listener: Option<Listener>) -> Result<Self, SqlError> {
        let connecting = RUNTIME.spawn(connect_to_session(address.clone(), listener));
        let attempt = connecting.abort_handle();
        let connected = block_on(connecting, ANSWER_MAX).and_then(Result::ok);
        attempt.abort();
        let (client, socket) = connected.ok_or_else(SqlError::silence)??;
        let client = Arc::new(client);
        let answer_max = timeout.saturating_add(ANSWER_MAX);
        let connection = Self { client, statements: HashMap::new(), socket, answer_max };
        connection.run(&settings(&address.schema, timeout)).map(|()| connection)
    }

    /// Waits for requests on this connection. Those that are joined travel together, in their order.
    pub fn wait<T>(
        &self,
        requests: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, SqlError> {
        let answer = block_on(requests, self.answer_max).ok_or_else(SqlError::silence);
        let answer = answer.and_then(|answer| Ok(answer?));
        if let Err(SqlError::Lost(_)) = answer {
            self.socket.abort();
        }
        answer
    }

    pub fn prepare(&mut self, sql: &'static str) -> Result<Statement, SqlError> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.wait(self.client.prepare(sql))?;
        Ok(self.statements.entry(sql).or_insert(statement).clone())
    }

    pub fn query(&mut self, sql: &'static str, parameters: Parameters) -> Result<Vec<Row>, SqlError> {
        let statement = self.prepare(sql)?;
        self.wait(self.client.query(&statement, parameters))
    }

    pub fn run(&self, script: &str) -> Result<(), SqlError> {
        self.wait(self.client.batch_execute(script))
    }

    /// Sends a script ahead of any later request, and ignores its answer.
    pub fn post(&self, script: &str) {
        _ = self.client.batch_execute(script).now_or_never();
    }
}

impl SqlError {
    pub fn is(&self, state: &SqlState) -> bool {
        matches!(self, Self::Refused(Some(found), _) if found == state)
    }

    fn silence() -> Self {
        Self::Lost("it does not answer".into())
    }
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(said) = error.as_db_error() {
            // Classes 28 and 3D are a wrong login and a wrong database.
            let is_final = ["28", "3D", "42"].iter().any(|class| said.code().code().starts_with(class));
            return match said.parsed_severity() {
                Some(Severity::Fatal | Severity::Panic) if !is_final => Self::Lost(said.message().into()),
                _ => Self::Refused(Some(said.code().clone()), said.message().into()),
            };
        }
        let text = error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        let is_network = error.source().is_some_and(<dyn std::error::Error>::is::<io::Error>);
        if error.is_closed() || is_network { Self::Lost(text) } else { Self::Refused(None, text) }
    }
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        *self.is_woken.lock() = true;
        self.woken.notify_one();
    }
}

/// Connects and, the first time, makes sure with a second connection that the address gives real sessions.
async fn connect_to_session(
    address: Address,
    listener: Option<Listener>,
) -> Result<(Client, AbortHandle), SqlError> {
    if address.keeps_sessions.load(Ordering::Relaxed) {
        return connect(address, listener).await;
    }
    let both = tokio::join!(connect(address.clone(), listener.clone()), connect(address.clone(), listener));
    let mut connections = <[_; 2]>::from(both);
    // A database with room for only one more connection may have given it to either.
    connections.sort_by_key(Result::is_err);
    let [first, second] = connections;
    let first = first?;
    if let Ok((second, _)) = second {
        pooling::require_sessions(&first.0, &second).await?;
        address.keeps_sessions.store(true, Ordering::Relaxed);
    }
    Ok(first)
}

async fn connect(
    mut address: Address,
    listener: Option<Listener>,
) -> Result<(Client, AbortHandle), SqlError> {
    let mut first_error = None;
    for mode in address.tls.attempts {
        match address.config.ssl_mode(*mode).connect(address.tls.connector.clone()).await {
            Ok((client, mut socket)) => {
                let serving = tokio::spawn(async move {
                    while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                        if let (AsyncMessage::Notification(notification), Some(listener)) =
                            (message, &listener)
                        {
                            listener(notification.payload());
                        }
                    }
                });
                return Ok((client, serving.abort_handle()));
            }
            Err(error) => {
                // Going on in plain text would give up TLS that the server has offered, without a word.
                if let Some(refusal) = tls_refusal(&error) {
                    return Err(refusal);
                }
                first_error.get_or_insert(error.into());
            }
        }
    }
    Err(first_error.expect("every mode makes an attempt"))
}

/// Why TLS could not be set up, if that is what `error` is.
fn tls_refusal(error: &tokio_postgres::Error) -> Option<SqlError> {
    let cause = error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<rustls::Error>()?;
    let message = if format!("{cause:?}").contains("UnsupportedCertVersion") {
        "its certificate is of X.509 version 1, which cannot be checked; issue it again with an extension \
         such as subjectAltName, or write sslmode=disable to do without TLS"
            .to_owned()
    } else {
        format!("{error}: {cause}")
    };
    Some(SqlError::Refused(None, message))
}

/// All that the protocol relies on, whatever the defaults of the server, the database and the role.
/// Plans are kept for good, so none may be made for a table that happens to be small today.
fn settings(schema: &str, timeout: Duration) -> String {
    let stall_ms = STALL_MAX.as_millis();
    let timeout_ms = timeout.as_millis().clamp(1, i32::MAX as u128);
    format!(
        "SET search_path = \"{schema}\";
         SELECT set_config('synchronous_commit',
             CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false);
         SET default_transaction_isolation = 'read committed';
         SET idle_in_transaction_session_timeout = {stall_ms};
         SET lock_timeout = {timeout_ms};
         SET statement_timeout = 0;
         SET plan_cache_mode = force_generic_plan;
         SET enable_seqscan = off;
         SET jit = off"
    )
}

/// `None` if the future takes longer than `limit`.
fn block_on<T>(future: impl Future<Output = T>, limit: Duration) -> Option<T> {
    let thread_waker = Arc::new(ThreadWaker::default());
    let start = Instant::now();
    // The caller's task may have used up its Tokio budget, and cannot yield from here.
    let waker = Waker::from(thread_waker.clone());
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        let mut is_woken = thread_waker.is_woken.lock();
        thread_waker.woken.wait_while_for(
            &mut is_woken,
            |is_woken| !*is_woken,
            limit.checked_sub(start.elapsed())?,
        );
        *is_woken = false;
    }
}
