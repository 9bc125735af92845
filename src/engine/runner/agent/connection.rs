//! The Agent Client Protocol over an agent's standard input and output.
//!
//! The protocol's crate matches requests with replies. It queues without a bound and passes over what it cannot
//! read, so each line is counted and checked here first. All that the agent sends comes out of one queue, in order.

use std::io;
use std::sync::{Arc, OnceLock};

use agent_client_protocol::schema::{
    CLIENT_METHOD_NAMES, CancelNotification, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SessionId, SessionNotification, SessionUpdate,
};
use agent_client_protocol::{self as acp, ConnectionTo, JsonRpcRequest, Responder, UntypedMessage};
use futures_util::{FutureExt, Sink, SinkExt, Stream, StreamExt, future::BoxFuture, sink, stream};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::LinesCodecError;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::runner::process::{ChildInput, ChildOutput};
use crate::value::to_value;

/// Follows the agent's last line through the crate's queue, so that the end never overtakes a reply.
const END_MARK: &str = "_jobledger/end";

pub(super) struct Connection {
    agent: ConnectionTo<acp::Agent>,
    incoming: mpsc::UnboundedReceiver<Incoming>,
    end: Arc<OnceLock<End>>,
    /// Dropping it closes the agent's standard input.
    _task: AbortOnDropHandle<acp::Result<()>>,
}

/// Something that the agent has sent of its own accord.
pub(super) enum Incoming {
    Update(Box<SessionUpdate>),
    Permission(Box<RequestPermissionRequest>, PermissionReply),
    /// Nothing follows this.
    End,
}

/// Why nothing more is read from the agent.
#[derive(Clone)]
pub(super) enum End {
    Closed,
    /// It printed this line, which is no message of the protocol.
    Garbage(String),
    NotText,
    Flood,
}

/// The way to answer one request for permission.
pub(super) struct PermissionReply(Responder<Value>);

/// The agent's answer to a request.
pub(super) type Reply<T> = BoxFuture<'static, acp::Result<T>>;

impl Connection {
    /// Connects to an agent that may print `bytes_max` in all.
    pub async fn open(input: ChildInput, output: ChildOutput, bytes_max: usize) -> Option<Self> {
        let end = Arc::new(OnceLock::new());
        let transport = acp::Lines::new(outgoing(input), checked(output, bytes_max, end.clone()));
        let (updates, incoming) = mpsc::unbounded_channel();
        let requests = updates.clone();
        let (hand_over, handed) = oneshot::channel();
        let client = acp::Client
            .builder()
            .on_receive_notification(
                async move |message: UntypedMessage, _| {
                    if let Some(incoming) = read_notification(message) {
                        _ = updates.send(incoming);
                    }
                    Ok(())
                },
                acp::on_receive_notification!(),
            )
            .on_receive_request(
                async move |message: UntypedMessage, responder, _| match read_request(message) {
                    Ok(request) => {
                        _ = requests.send(Incoming::Permission(request, PermissionReply(responder)));
                        Ok(())
                    }
                    Err(error) => responder.respond_with_error(error),
                },
                acp::on_receive_request!(),
            );
        let serving = client.connect_with(transport, async move |agent| {
            _ = hand_over.send(agent);
            std::future::pending().await
        });
        let task = AbortOnDropHandle::new(tokio::spawn(serving));
        Some(Self { agent: handed.await.ok()?, incoming, end, _task: task })
    }

    pub fn request<R: JsonRpcRequest<Response: Send + 'static>>(&self, request: R) -> Reply<R::Response> {
        self.agent.send_request(request).block_task().boxed()
    }

    /// Asks the agent to end its turn.
    pub fn cancel(&self, session_id: &SessionId) {
        // An agent that cannot be told is ended by its keeper.
        _ = self.agent.send_notification(CancelNotification::new(session_id.clone()));
    }

    /// It loses nothing if cancelled.
    pub async fn next(&mut self) -> Incoming {
        let incoming = self.incoming.recv().await.unwrap_or(Incoming::End);
        self.noting_end(incoming)
    }

    /// What has come already, short of the end.
    pub fn try_next(&mut self) -> Option<Incoming> {
        let incoming = self.incoming.try_recv().ok()?;
        Some(self.noting_end(incoming)).filter(|incoming| !matches!(incoming, Incoming::End))
    }

    /// The cause of an [`Incoming::End`].
    pub fn end(&self) -> End {
        self.end.get().cloned().unwrap_or(End::Closed)
    }

    fn noting_end(&mut self, incoming: Incoming) -> Incoming {
        if matches!(incoming, Incoming::End) {
            self.incoming.close();
        }
        incoming
    }
}

impl PermissionReply {
    pub fn send(self, outcome: RequestPermissionOutcome) {
        // If the agent has gone, the end of its output says so.
        _ = self.0.respond(to_value(&RequestPermissionResponse::new(outcome)));
    }
}

/// An update that this version of the protocol does not know is passed over, as the protocol asks.
fn read_notification(UntypedMessage { method, params }: UntypedMessage) -> Option<Incoming> {
    if method == END_MARK {
        return Some(Incoming::End);
    }
    if method != CLIENT_METHOD_NAMES.session_update {
        return None;
    }
    let notification: SessionNotification = serde_json::from_value(params).ok()?;
    Some(Incoming::Update(Box::new(notification.update)))
}

/// The agent reads files and runs commands by itself, inside its sandbox, so permission is all that it can ask for.
fn read_request(
    UntypedMessage { method, params }: UntypedMessage,
) -> acp::Result<Box<RequestPermissionRequest>> {
    if method != CLIENT_METHOD_NAMES.session_request_permission {
        return Err(acp::Error::method_not_found());
    }
    serde_json::from_value(params).map_err(|cause| acp::Error::invalid_params().data(cause.to_string()))
}

/// A write to an agent that has gone is no error here, since its last lines may tell why it went.
fn outgoing(input: ChildInput) -> impl Sink<String, Error = io::Error> + Send {
    sink::unfold(input, async |mut input, line: String| {
        _ = input.send(line).await;
        Ok(input)
    })
}

/// The agent's lines up to the first that is at fault, and then the [`END_MARK`].
fn checked(
    output: ChildOutput,
    bytes_max: usize,
    end: Arc<OnceLock<End>>,
) -> impl Stream<Item = io::Result<String>> + Send {
    let messages =
        stream::unfold(
            (output, bytes_max, end),
            async |(mut output, mut bytes_left, end)| match next_message(&mut output, &mut bytes_left).await {
                Ok(line) => Some((line, (output, bytes_left, end))),
                Err(cause) => {
                    _ = end.set(cause);
                    None
                }
            },
        );
    let mark = json!({"jsonrpc": "2.0", "method": END_MARK, "params": {}}).to_string();
    messages.chain(stream::iter([mark])).chain(stream::pending()).map(Ok)
}

async fn next_message(output: &mut ChildOutput, bytes_left: &mut usize) -> Result<String, End> {
    loop {
        let line = output.next().await.ok_or(End::Closed)?.map_err(|fault| match fault {
            LinesCodecError::MaxLineLengthExceeded => End::Flood,
            LinesCodecError::Io(cause) if cause.kind() == io::ErrorKind::InvalidData => End::NotText,
            LinesCodecError::Io(_) => End::Closed,
        })?;
        *bytes_left = bytes_left.checked_sub(line.len() + 1).ok_or(End::Flood)?;
        if line.trim().is_empty() {
            continue;
        }
        let is_json_rpc =
            serde_json::from_str::<Value>(&line).is_ok_and(|message| message["jsonrpc"] == "2.0");
        if is_json_rpc && serde_json::from_str::<acp::jsonrpcmsg::Message>(&line).is_ok() {
            return Ok(line);
        }
        return Err(End::Garbage(line));
    }
}
