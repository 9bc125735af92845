//! A connection to an MCP server that carries whole messages and takes no part in the protocol. The gateway uses it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::codec::LinesCodecError;

use super::{Message, MessageId, SessionError};
use crate::Result;
use crate::engine::net::{SseReader, root_cause};
use crate::engine::runner::process::{Child, ProcessExit};

/// The messages that may queue in each direction. Beyond them the sender is held up.
pub(crate) const QUEUED_MESSAGES_MAX: usize = 64;
/// The target of what a gateway logs. The command line prints it on standard error.
pub(crate) const LOG_TARGET: &str = "jobledger::gateway";
pub(crate) const SESSION_HEADER: &str = "mcp-session-id";
const VERSION_HEADER: &str = "mcp-protocol-version";
/// The time that a server has to take note that the session is over.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// Dropping `from_server` ends the connection, and the server's processes.
pub(crate) struct Link {
    pub to_server: mpsc::Sender<String>,
    pub from_server: mpsc::Receiver<FromServer>,
    /// Resolves once all is gone. It is an error if the server ended the connection.
    pub ended: JoinHandle<Result<()>>,
}

pub(crate) enum FromServer {
    Message(Message),
    /// This request will get no reply, for this reason. It may have been carried out.
    Lost(MessageId, String),
}

/// The other end of a [`Link`], which a transport serves.
pub(crate) struct LinkEnd {
    pub outgoing: mpsc::Receiver<String>,
    pub incoming: mpsc::Sender<FromServer>,
}

/// A session with a server that speaks streamable HTTP.
pub(in crate::engine) struct HttpServer {
    pub client: Client,
    pub url: Url,
    pub key: Option<String>,
    pub bytes_max: usize,
    /// What the reply to `initialize` has settled.
    pub headers: Mutex<HeaderMap>,
}

impl Link {
    /// Starts `transport` as a task.
    pub fn spawn<F>(transport: impl FnOnce(LinkEnd) -> F) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (to_server, outgoing) = mpsc::channel(QUEUED_MESSAGES_MAX);
        let (incoming, from_server) = mpsc::channel(QUEUED_MESSAGES_MAX);
        Self { to_server, from_server, ended: tokio::spawn(transport(LinkEnd { outgoing, incoming })) }
    }
}

impl LinkEnd {
    /// Carries lines until either side ends. It returns the server's fault, if any, and how its program ended.
    pub(in crate::engine) async fn carry_lines(
        self,
        child: Child,
    ) -> (Result<(), SessionError>, std::io::Result<ProcessExit>) {
        let Self { mut outgoing, incoming } = self;
        let Child { mut input, mut output, process } = child;
        let bytes_max = output.decoder().max_length();
        let writing = async {
            while let Some(line) = outgoing.recv().await {
                // A write fails only once the server has gone, and then its output ends too.
                _ = input.send(line).await;
            }
            incoming.closed().await;
        };
        let reading = async {
            loop {
                match output.next().await {
                    Some(Ok(line)) => _ = deliver(line, &incoming).await,
                    Some(Err(LinesCodecError::MaxLineLengthExceeded)) => {
                        return SessionError::TooLarge(bytes_max);
                    }
                    Some(Err(LinesCodecError::Io(cause))) => {
                        return SessionError::Broken(format!("printed what cannot be read: {cause}"));
                    }
                    None => return SessionError::Closed,
                }
            }
        };
        let carried = tokio::select! {
            biased;
            () = incoming.closed() => Ok(()),
            () = writing => Ok(()),
            fault = reading => Err(fault),
        };
        // Nothing can be sent any more by the time that the end is seen.
        drop((outgoing, input, incoming));
        (carried, process.finish().await)
    }

    /// Sends each message in a request of its own, until either side ends the session.
    pub(in crate::engine) async fn carry_http(self, server: HttpServer) -> Result<(), SessionError> {
        let Self { mut outgoing, incoming } = self;
        let server = Arc::new(server);
        let mut streams = JoinSet::new();
        let carrying = async {
            loop {
                let text = tokio::select! {
                    Some(text) = outgoing.recv() => text,
                    Some(Ok(Err(fault))) = streams.join_next() => return Err(fault),
                    else => return Ok(()),
                };
                let Ok(message) = Message::parse(text) else { continue };
                if message.request_id().is_some() {
                    streams.spawn(server.clone().exchange(message, incoming.clone()));
                    continue;
                }
                // A notification is answered at once, and must arrive before whatever follows it.
                let opens_session = message.is("notifications/initialized");
                server.send(server.request(Method::POST).body(message.text)).await?;
                if opens_session {
                    streams.spawn(server.clone().listen(incoming.clone()));
                }
            }
        };
        let carried = tokio::select! {
            carried = carrying => carried,
            () = incoming.closed() => Ok(()),
        };
        drop(outgoing);
        streams.abort_all();
        if server.headers.lock().contains_key(SESSION_HEADER) {
            // Whatever the server makes of it, the session is over.
            _ = server.request(Method::DELETE).timeout(CLOSE_TIMEOUT).send().await;
        }
        carried
    }
}

impl HttpServer {
    fn request(&self, method: Method) -> RequestBuilder {
        let request = self.client.request(method, self.url.clone()).headers(self.headers.lock().clone());
        let request = request
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json");
        match &self.key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, SessionError> {
        let response = request.send().await.map_err(unreachable)?;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::NOT_FOUND if self.headers.lock().contains_key(SESSION_HEADER) => {
                Err(SessionError::Closed)
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(SessionError::Broken("refuses the token in `key_env`, or the lack of one".to_owned()))
            }
            status => Err(SessionError::Broken(format!("answered with the status {status}"))),
        }
    }

    /// Sends a request, and delivers all that comes in reply. It fails only if the session is over.
    async fn exchange(
        self: Arc<Self>,
        request: Message,
        incoming: mpsc::Sender<FromServer>,
    ) -> Result<(), SessionError> {
        let Some(id) = request.id else { return Ok(()) };
        let reading = async {
            let response = self.send(self.request(Method::POST).body(request.text)).await?;
            if let Some(session) = response.headers().get(SESSION_HEADER) {
                self.headers.lock().insert(SESSION_HEADER, session.clone());
            }
            self.read(response, &incoming).await
        };
        let why = match reading.await {
            Ok(true) => return Ok(()),
            Ok(false) => "gave no reply".to_owned(),
            Err(SessionError::Closed) => return Err(SessionError::Closed),
            Err(fault) => fault.to_string(),
        };
        _ = incoming.send(FromServer::Lost(id, format!("the MCP server {why}"))).await;
        Ok(())
    }

    /// Delivers what the server sends outside any request, if it offers a stream for that.
    async fn listen(self: Arc<Self>, incoming: mpsc::Sender<FromServer>) -> Result<(), SessionError> {
        while let Ok(response) = self.send(self.request(Method::GET)).await {
            // A stream that breaks or stays silent is simply opened again.
            _ = self.read(response, &incoming).await;
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
        Ok(())
    }

    /// Delivers a body's messages up to the first reply, and says whether there was one.
    async fn read(
        &self,
        mut response: Response,
        incoming: &mpsc::Sender<FromServer>,
    ) -> Result<bool, SessionError> {
        let media_type = response.headers().get(CONTENT_TYPE);
        let is_stream = media_type.is_some_and(|name| name.as_bytes().starts_with(b"text/event-stream"));
        let mut events = SseReader::default();
        let mut whole = Vec::new();
        let mut held_bytes = 0;
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            held_bytes += chunk.len();
            if held_bytes > self.bytes_max {
                return Err(SessionError::TooLarge(self.bytes_max));
            }
            if !is_stream {
                whole.extend_from_slice(&chunk);
                continue;
            }
            for data in events.feed(&chunk) {
                held_bytes = 0;
                if self.deliver(&data, incoming).await {
                    return Ok(true);
                }
            }
        }
        Ok(self.deliver(&whole, incoming).await)
    }

    async fn deliver(&self, data: &[u8], incoming: &mpsc::Sender<FromServer>) -> bool {
        let text = String::from_utf8_lossy(data.trim_ascii()).into_owned();
        // The first result is that of `initialize`, and every later request must repeat its version.
        if !self.headers.lock().contains_key(VERSION_HEADER)
            && let Ok(reply) = serde_json::from_str::<Value>(&text)
            && let Some(Ok(version)) = reply["result"]["protocolVersion"].as_str().map(HeaderValue::from_str)
        {
            self.headers.lock().insert(VERSION_HEADER, version);
        }
        deliver(text, incoming).await
    }
}

/// Passes a message on, and says whether it was a reply. Like the protocol's own clients, it skips other text.
async fn deliver(text: String, incoming: &mpsc::Sender<FromServer>) -> bool {
    if text.trim().is_empty() {
        return false;
    }
    let Ok(message) = Message::parse(text) else {
        tracing::warn!(target: LOG_TARGET, "the MCP server sent what is no JSON-RPC message, and it was skipped");
        return false;
    };
    let is_reply = message.method.is_none();
    _ = incoming.send(FromServer::Message(message)).await;
    is_reply
}

fn unreachable(cause: reqwest::Error) -> SessionError {
    SessionError::Broken(format!("cannot be reached: {}", root_cause(cause)))
}
