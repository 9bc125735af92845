//! One connection to an MCP server, on which any number of calls can be under way.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam, ClientCapabilities,
    ClientConfig, ClientRequest, Implementation, ProgressNotificationParam, ProtocolVersion, RequestId,
    ServerResult, Tool,
};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, NotificationContext, PeerRequestOptions,
    RunningService, serve_client_with_lifecycle,
};
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError};
use serde_json::{Map, Value};
use tokio::sync::broadcast;

use super::http;
use super::stdio::StdioTransport;
use crate::engine::runner::process::{Child, ChildProcess, Process, ProcessExit};

/// More than any model could be offered.
pub(crate) const TOOLS_MAX: usize = 1000;
/// Ends a list whose every page names another.
pub(crate) const PAGES_MAX: usize = 100;
/// Progress that no call has taken yet. Beyond this the oldest is dropped.
const PROGRESS_MAX: usize = 256;
/// The time that a server has to take note that the session is over.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Where a server is found.
pub(crate) enum Endpoint {
    /// Its `stdout_bytes` limits each message.
    Program(Box<Process>),
    Http {
        client: reqwest::Client,
        url: reqwest::Url,
        key: Option<String>,
        bytes_max: usize,
    },
}

/// Dropping it ends the server's processes. [`Session::close`] also waits for that.
#[derive(Default)]
pub(crate) struct Session {
    /// `None` until the server has answered.
    client: Option<RunningService<RoleClient, Handler>>,
    process: Option<ChildProcess>,
    /// What the server's program did that ended the session.
    fault: Arc<OnceLock<SessionError>>,
}

/// Why a request has no result. Its text follows the server's name, and may hold the server's own words.
#[derive(Clone, Debug)]
pub(crate) enum SessionError {
    /// The server answered with an error. Only after this one is the session still of use.
    Refused(String),
    /// It sent more than this many bytes.
    TooLarge(usize),
    /// It printed this line, which is no message.
    Garbage(String),
    /// It ended the connection.
    Closed,
    Broken(String),
}

/// Offers the server nothing: no roots, no model and no questions to the user.
struct Handler {
    progress: broadcast::Sender<ProgressNotificationParam>,
}

/// Tells the server to give a request up, unless it has been answered.
struct CancelOnDrop(Option<(Peer<RoleClient>, RequestId)>);

impl Session {
    /// Starts or reaches the server. Whether this succeeds, fails or is dropped, [`Self::close`] applies.
    pub async fn connect(&mut self, endpoint: Endpoint) -> Result<(), SessionError> {
        let handler = Handler { progress: broadcast::Sender::new(PROGRESS_MAX) };
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        let connected = match endpoint {
            Endpoint::Program(process) => {
                let unstarted = |cause| SessionError::Broken(format!("cannot start: {cause}"));
                let Child { input, output, process } = process.spawn().map_err(unstarted)?;
                self.process = Some(process);
                let transport = StdioTransport::new(input, output, self.fault.clone());
                serve_client_with_lifecycle(handler, transport, lifecycle).await
            }
            Endpoint::Http { client, url, key, bytes_max } => {
                let transport = http::transport(client, &url, key, bytes_max);
                serve_client_with_lifecycle(handler, transport, lifecycle).await
            }
        };
        let client = connected.map_err(|error| self.explain_start(error))?;
        // A stored list would hide that a tool has changed.
        client.set_response_cache_config(ClientCacheConfig::disabled()).await;
        self.client = Some(client);
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        self.client.as_ref().is_some_and(|client| !client.is_transport_closed())
    }

    /// The server's tools as it defines them at this moment.
    pub async fn tools(&self) -> Result<Vec<Tool>, SessionError> {
        let listed = self.client()?.list_all_tools_with_max_pages(PAGES_MAX).await;
        let tools = listed.map_err(|error| self.explain(error))?.items;
        if tools.len() > TOOLS_MAX {
            return Err(SessionError::Broken(format!("has more than {TOOLS_MAX} tools")));
        }
        Ok(tools)
    }

    /// Calls a tool. Dropping the future tells the server to give the call up.
    pub async fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        mut on_progress: impl FnMut(ProgressNotificationParam),
    ) -> Result<CallToolResult, SessionError> {
        let client = self.client()?;
        let mut progress = client.service().progress.subscribe();
        let params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        let sent = client.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let sent = sent.map_err(|error| self.explain(error))?;
        let token = sent.progress_token.clone();
        let mut unanswered = CancelOnDrop(Some((client.peer().clone(), sent.id.clone())));
        let mut reply = std::pin::pin!(sent.await_response());
        let reply = loop {
            tokio::select! {
                reply = &mut reply => break reply,
                note = progress.recv() => match note {
                    Ok(note) if note.progress_token == token => on_progress(note),
                    // It is another call's, or some were dropped.
                    Ok(_) | Err(_) => {}
                },
            }
        };
        unanswered.0 = None;
        match reply.map_err(|error| self.explain(error))? {
            ServerResult::CallToolResult(result) => Ok(result),
            ServerResult::EmptyResult(_) => Ok(CallToolResult::default()),
            ServerResult::InputRequiredResult(_) => {
                Err(SessionError::Refused("it needs more input than the call's arguments".to_owned()))
            }
            _ => Err(SessionError::Broken(
                "answered the call with something that is no tool's result".to_owned(),
            )),
        }
    }

    /// Returns once the server's processes are gone. If it is a program, this says how it ended, or why it never
    /// started.
    pub async fn close(self) -> Option<std::io::Result<ProcessExit>> {
        if let Some(mut client) = self.client {
            // Whatever the server makes of it, the session is over.
            _ = client.close_with_timeout(CLOSE_TIMEOUT).await;
        }
        Some(self.process?.finish().await)
    }

    fn client(&self) -> Result<&RunningService<RoleClient, Handler>, SessionError> {
        self.client.as_ref().ok_or(SessionError::Closed)
    }

    fn explain(&self, error: ServiceError) -> SessionError {
        match error {
            ServiceError::McpError(refusal) => SessionError::Refused(refusal.message.into_owned()),
            ServiceError::TransportSend(cause) => http::explain(cause),
            ServiceError::TransportClosed => self.why_closed(),
            other => SessionError::Broken(format!("broke the protocol: {other}")),
        }
    }

    fn explain_start(&self, error: ClientInitializeError) -> SessionError {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => self.explain_start(*fallback),
            ClientInitializeError::JsonRpcError(refusal) => {
                SessionError::Refused(refusal.message.into_owned())
            }
            ClientInitializeError::TransportError { error, .. } => http::explain(error),
            ClientInitializeError::ConnectionClosed(_) => self.why_closed(),
            other => SessionError::Broken(format!("broke the protocol: {other}")),
        }
    }

    fn why_closed(&self) -> SessionError {
        if self.process.is_none() {
            // The library ends an HTTP stream at an event that it cannot take, and does not say which it was.
            let causes = "it was cut off, or its reply is not MCP or is over `limits.output_bytes`";
            return SessionError::Broken(format!("gave no reply in its event stream: {causes}"));
        }
        self.fault.get().cloned().unwrap_or(SessionError::Closed)
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            ClientCapabilities::default(),
            Implementation::new("jobledger", env!("CARGO_PKG_VERSION")),
        )
    }

    async fn on_progress(&self, note: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        // This fails only if no call is under way.
        _ = self.progress.send(note);
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some((peer, id)) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await
            });
        }
    }
}

impl fmt::Display for SessionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(message) => write!(f, "refused the request: {message}"),
            Self::TooLarge(limit) => write!(f, "sent more than `limits.output_bytes`, {limit}"),
            Self::Garbage(line) => write!(f, "printed a line that is not MCP on its standard output: {line}"),
            Self::Closed => f.write_str("ended before it answered"),
            Self::Broken(what) => f.write_str(what),
        }
    }
}
