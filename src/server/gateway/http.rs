//! `/mcp/NAME`: a gateway to one of the host's servers, over streamable HTTP. Each session has a server of its own.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::DerefMut;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, header, request::Parts};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Gateway, GatewaySettings, Mode, Origin, Replay};
use crate::api::{Admission, Client};
use crate::contract::{Actor, Id};
use crate::engine::mcp::{McpServer, Message, QUEUED_MESSAGES_MAX, SESSION_HEADER};
use crate::server::App;
use crate::server::exchange::{Reply, header_text, reply};
use crate::server::routes::from_url;
use crate::{Code, Error, Result, value};

/// Each session may hold a program, as each run's may.
const SESSIONS_MAX: usize = 64;
/// So that one agent cannot take them all.
const SESSIONS_PER_ACTOR_MAX: usize = 16;
/// Long enough that a server keeps its state while a person thinks.
const IDLE_MAX: Duration = Duration::from_secs(30 * 60);
/// How often a session is checked for being idle, and for a token that was revoked.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// Often enough that no proxy takes a quiet stream for a dead one.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The open sessions, by the id that their client was given.
#[derive(Default)]
pub(in crate::server) struct Sessions {
    open: Mutex<HashMap<String, Arc<Session>>>,
    /// Held while one starts, so that the limits hold.
    starting: tokio::sync::Mutex<()>,
    tasks: TaskTracker,
}

struct Session {
    gateway: Arc<Gateway>,
    actor: Actor,
    /// The server's settings when it was started.
    server: McpServer,
    /// Locked by the client's GET stream, while it has one.
    unprompted: Arc<tokio::sync::Mutex<mpsc::Receiver<String>>>,
    last_used: Mutex<Instant>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Address {
    server: String,
    session: Option<Id>,
    replay: Option<Id>,
    #[serde(default)]
    any_order: bool,
}

/// Takes one message of the client's.
pub(in crate::server) async fn post(
    app: Arc<App>,
    admission: Admission,
    mut parts: Parts,
    body: Body,
) -> Result<Reply> {
    let address: Address = from_url(&mut parts).await?;
    let (bytes, _memory) = app.read_whole(body).await?;
    let message = match Message::parse(value::decode(&bytes)?.into_owned()) {
        Ok(message) => message,
        Err(cause) => return Ok(json(400, Message::refusal(None, Message::INVALID_REQUEST, cause))),
    };
    let (id, session) = if message.is("initialize") {
        start(&app, &admission, address).await?
    } else if parts.headers.contains_key(SESSION_HEADER) {
        let Some(found) = find(&app, &admission, &address, &parts).await? else { return Ok(no_session()) };
        found
    } else {
        // On this answer, a client that first tries the protocol without sessions turns to the handshake.
        let why = "there is no session; begin one with `initialize`";
        return Ok(json(400, Message::refusal(message.id.as_ref(), Message::INVALID_REQUEST, why)));
    };
    let is_request = message.request_id().is_some();
    let (outbox, replies) = mpsc::channel(QUEUED_MESSAGES_MAX);
    session.gateway.hear_client(message, &outbox).await;
    let mut reply = if is_request {
        events(Box::new(replies), CancellationToken::new())
    } else {
        json(202, String::new())
    };
    reply.headers_mut().insert(SESSION_HEADER, HeaderValue::from_str(&id).expect("the id is hexadecimal"));
    Ok(reply)
}

/// Streams what the server sends outside any request.
pub(in crate::server) async fn get(
    app: Arc<App>,
    admission: Admission,
    mut parts: Parts,
    _: Body,
) -> Result<Reply> {
    let address = from_url(&mut parts).await?;
    let Some((_, session)) = find(&app, &admission, &address, &parts).await? else { return Ok(no_session()) };
    let Ok(unprompted) = session.unprompted.clone().try_lock_owned() else {
        return Ok(json(
            409,
            Message::refusal(None, Message::INVALID_REQUEST, "the session has a stream already"),
        ));
    };
    Ok(events(unprompted, session.gateway.closing.clone()))
}

/// Ends a session.
pub(in crate::server) async fn delete(
    app: Arc<App>,
    admission: Admission,
    mut parts: Parts,
    _: Body,
) -> Result<Reply> {
    let address = from_url(&mut parts).await?;
    let Some((_, session)) = find(&app, &admission, &address, &parts).await? else { return Ok(no_session()) };
    session.gateway.closing.cancel();
    Ok(json(204, String::new()))
}

async fn start(app: &Arc<App>, admission: &Admission, address: Address) -> Result<(String, Arc<Session>)> {
    let actor = admission.actor();
    let Address { server: name, session, replay, any_order } = address;
    let client = Client::local(app.service.clone(), actor.clone());
    let mode = match (session, replay) {
        (Some(_), Some(_)) => {
            return Err(
                Error::new(Code::BadInput, "a replay records nothing").with_hint("leave `session` out")
            );
        }
        (None, Some(recorded)) => Mode::Replay(Replay::new(recorded, any_order)),
        (session, None) => Mode::record(session, &name)?,
    };
    let engine = admission.engine().await?;
    let runner = engine.runner();
    let host = runner.host();
    let server = host.mcp_server(&name)?.clone();

    let sessions = &app.gateways;
    let _starting = sessions.starting.lock().await;
    sessions.make_room(actor)?;
    let (link, mask) = runner.mcp_link(&name, &server, engine.host_site("")).await?;
    let mut timed = server.clone();
    timed.timeout = server.timeout.or(Some(host.limits.timeout));
    let origin = Origin::Host(app.service.ledger().clone());
    let settings = GatewaySettings { client, name, server: timed, origin, mode, mask };
    let (outbox, unprompted) = mpsc::channel(QUEUED_MESSAGES_MAX);
    let (gateway, mut running) = Gateway::start(settings, link, outbox, app.service.stopping().child_token());
    let session = Arc::new(Session {
        gateway,
        actor: actor.clone(),
        server,
        unprompted: Arc::new(unprompted.into()),
        last_used: Mutex::new(Instant::now()),
    });
    let id = uuid::Uuid::new_v4().simple().to_string();
    sessions.open.lock().insert(id.clone(), session.clone());

    let started = (id.clone(), session.clone());
    let app = app.clone();
    sessions.tasks.spawn(async move {
        let ended = loop {
            if let Ok(ended) = tokio::time::timeout(CHECK_INTERVAL, &mut running).await {
                break ended;
            }
            let is_idle = session.idle_since().is_some_and(|since| since.elapsed() > IDLE_MAX);
            let checked = app.check_token(&session.actor).await;
            if is_idle || checked.is_err_and(|error| error.code() == Code::Unauthenticated) {
                session.gateway.closing.cancel();
            }
        };
        app.gateways.open.lock().remove(&id);
        if let Ok(Err(error)) = ended {
            tracing::warn!(%error, "an MCP session ended");
        }
    });
    Ok(started)
}

/// The session that the request names, if it is this token's and still holds.
async fn find(
    app: &App,
    admission: &Admission,
    address: &Address,
    parts: &Parts,
) -> Result<Option<(String, Arc<Session>)>> {
    let id = header_text(&parts.headers, SESSION_HEADER)?.unwrap_or_default();
    let Some(session) = app.gateways.open.lock().get(id).cloned() else { return Ok(None) };
    let token_of = |actor: &Actor| actor.token().map(|token| token.sha256);
    if token_of(&session.actor) != token_of(admission.actor())
        || session.gateway.settings.name != address.server
    {
        return Ok(None);
    }
    // The host has the last word, so an edit of `allow` or `deny` must not wait for the client to go.
    if admission.engine().await?.runner().host().mcp_server(&address.server).ok() != Some(&session.server) {
        session.gateway.closing.cancel();
    }
    if session.gateway.closing.is_cancelled() {
        return Ok(None);
    }
    *session.last_used.lock() = Instant::now();
    Ok(Some((id.to_owned(), session)))
}

impl Sessions {
    /// Returns once every session has recorded what it knows, and its server is gone. The service must be stopping.
    pub async fn stopped(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Many clients never end their sessions, so at a limit the actor's longest idle one is ended.
    fn make_room(&self, actor: &Actor) -> Result<()> {
        let open = self.open.lock();
        let live: Vec<_> = open.values().filter(|session| !session.gateway.closing.is_cancelled()).collect();
        let own: Vec<_> = live.iter().filter(|session| session.actor.name() == actor.name()).collect();
        if live.len() < SESSIONS_MAX && own.len() < SESSIONS_PER_ACTOR_MAX {
            return Ok(());
        }
        let idle = own.iter().filter_map(|session| Some((session.idle_since()?, session)));
        let (_, oldest) = idle.min_by_key(|(since, _)| *since).ok_or_else(|| {
            Error::new(Code::Busy, "too many MCP sessions are open").with_hint("end one, or try again later")
        })?;
        oldest.gateway.closing.cancel();
        Ok(())
    }
}

impl Session {
    /// `None` while a request is open.
    fn idle_since(&self) -> Option<Instant> {
        let is_busy = self.gateway.open.lock().values().any(|request| !request.outbox.is_closed());
        if is_busy { None } else { Some(*self.last_used.lock()) }
    }
}

/// Server-sent events, until `messages` has no sender or `closing` is cancelled.
fn events(
    messages: impl DerefMut<Target = mpsc::Receiver<String>> + Send + 'static,
    closing: CancellationToken,
) -> Reply {
    let frames = stream::unfold(messages, async |mut messages| {
        let frame = match tokio::time::timeout(KEEP_ALIVE, messages.recv()).await {
            Ok(message) => format!("event: message\ndata: {}\n\n", message?),
            Err(_quiet) => ":\n\n".to_owned(),
        };
        Some((Ok::<_, Infallible>(frame), messages))
    });
    let mut reply =
        reply(200, "text/event-stream", Body::from_stream(frames.take_until(closing.cancelled_owned())));
    reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    reply.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    reply
}

fn json(status: u16, text: String) -> Reply {
    reply(status, "application/json", text)
}

/// The protocol has a client begin a new session on this status.
fn no_session() -> Reply {
    json(
        404,
        Message::refusal(
            None,
            Message::INVALID_REQUEST,
            "the session has ended; begin another with `initialize`",
        ),
    )
}
