//! The gateway: it stands between one MCP client and one server, and makes each call of a tool a job.
//!
//! - A call reaches the server only once the ledger has recorded its start, and with the inputs that the ledger holds.
//! - A call is sent once. If its reply is lost, it is recorded as unknown.
//! - The list of tools is checked on its way. Every message that is not about a call or a list passes with its own bytes.

mod call;
pub(super) mod http;
mod outcome;
mod replay;
mod stdio;
mod tools;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::Client;
use crate::contract::Id;
use crate::engine::Mask;
use crate::engine::mcp::{FromServer, Link, McpServer, Message, MessageId};
use crate::ledger::Ledger;
use crate::{Error, Result};
pub(crate) use replay::{Recording, Replay};
pub(crate) use stdio::serve_stdio;

/// More requests than any model makes at once. Each holds its arguments in memory until it is answered.
const OPEN_REQUESTS_MAX: usize = 256;

const CANCELLED: &str = "notifications/cancelled";

/// Where messages for the client go.
type Outbox = mpsc::Sender<String>;

/// What a gateway stands in front of, and where it records.
pub(crate) struct GatewaySettings {
    pub client: Client,
    /// The server's name in the ledger.
    pub name: String,
    /// Only its `allow`, `deny`, `approval` and timeouts apply.
    pub server: McpServer,
    pub origin: Origin,
    pub mode: Mode,
    pub mask: Mask,
}

/// Whose server it is.
pub(crate) enum Origin {
    /// The client's own, so the client may see its secrets.
    Command,
    /// The host's of this ledger, so the client may not.
    Host(Ledger),
}

pub(crate) enum Mode {
    /// Calls are made, and recorded in `session`. If the user has named it, a later gateway may go on with it.
    Record { session: Id, is_named: bool },
    /// Calls are answered from the ledger.
    Replay(Replay),
}

struct Gateway {
    settings: GatewaySettings,
    to_server: mpsc::Sender<String>,
    /// For what the server sends while no request is open.
    unprompted: Outbox,
    /// The client's requests that have no reply yet.
    open: Mutex<HashMap<MessageId, OpenRequest>>,
    /// Who gets the reply to each request that the gateway has sent by itself, or why there is none.
    awaited: Mutex<HashMap<MessageId, oneshot::Sender<Result<Message, String>>>>,
    tools: tools::Tools,
    paused_calls: Mutex<Vec<call::PausedCall>>,
    /// The waiting calls that the client has given up on.
    left_calls: Mutex<HashSet<Id>>,
    tasks: TaskTracker,
    /// Cancelled once the client or the server has gone.
    closing: CancellationToken,
}

#[derive(Clone)]
struct OpenRequest {
    id: MessageId,
    outbox: Outbox,
    progress_token: Option<MessageId>,
    /// The server's reply goes straight to the client. Otherwise a task of the gateway's answers.
    is_relayed: bool,
    /// The id under which the server gets it. A call has a random one, since a client that used an id twice could
    /// otherwise have the late reply to another request recorded as the call's result.
    sent_as: MessageId,
    cancelled: CancellationToken,
    /// Cancelled once the request does not wait for an approval, and never will.
    past_waiting: CancellationToken,
    /// It has had to wait for a person, and has not been sent since.
    has_waited: Arc<AtomicBool>,
}

/// The parameters by which one message refers to another.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct References {
    request_id: Option<MessageId>,
    progress_token: Option<MessageId>,
    #[serde(rename = "_meta")]
    meta: Option<Box<References>>,
}

impl Mode {
    /// Records in the named session, or else in a new one.
    pub fn record(session: Option<Id>, server: &str) -> Result<Self> {
        if let Some(session) = session {
            return Ok(Self::Record { session, is_named: true });
        }
        let time = chrono::Utc::now().format("%Y%m%d-%H%M%S");
        let session = format!("{server}-{time}-{:06x}", rand::random::<u32>() >> 8).parse()?;
        Ok(Self::Record { session, is_named: false })
    }
}

impl OpenRequest {
    /// Whether the client has cancelled it, or has dropped the stream for its reply.
    fn is_given_up(&self) -> bool {
        self.cancelled.is_cancelled() || self.outbox.is_closed()
    }

    async fn given_up(&self) {
        self.cancelled.run_until_cancelled(self.outbox.closed()).await;
    }
}

impl Gateway {
    /// The task ends once `closing` is cancelled or the server has gone, and all that is known is recorded.
    fn start(
        settings: GatewaySettings,
        link: Link,
        unprompted: Outbox,
        closing: CancellationToken,
    ) -> (Arc<Self>, JoinHandle<Result<()>>) {
        let Link { to_server, mut from_server, ended } = link;
        let gateway = Arc::new(Self {
            settings,
            to_server,
            unprompted,
            open: Mutex::default(),
            awaited: Mutex::default(),
            tools: tools::Tools::default(),
            paused_calls: Mutex::default(),
            left_calls: Mutex::default(),
            tasks: TaskTracker::new(),
            closing,
        });
        let this = gateway.clone();
        let running = tokio::spawn(async move {
            let hearing = async {
                while let Some(heard) = from_server.recv().await {
                    this.hear_server(heard).await;
                }
                this.closing.cancel();
                // No reply can come any more, which each waiting task learns from this.
                this.awaited.lock().clear();
                std::future::pending().await
            };
            // Calls that are under way still get a moment for their replies.
            let draining = async {
                this.closing.cancelled().await;
                this.tasks.close();
                this.tasks.wait().await;
                this.cancel_left_calls().await;
            };
            tokio::select! { () = hearing => {}, () = draining => {} }
            drop(from_server);
            let ended = ended.await.map_err(|cause| Error::io("speak MCP", cause))?;
            let why = ended.as_ref().err().map_or("the gateway is stopping", Error::message);
            for (id, request) in this.open.lock().drain() {
                _ = request.outbox.try_send(Message::refusal(Some(&id), Message::INTERNAL_ERROR, why));
            }
            ended
        });
        (gateway, running)
    }

    /// Takes one message of the client's. If it is a request, all that concerns it goes to `outbox`.
    async fn hear_client(self: &Arc<Self>, mut message: Message, outbox: &Outbox) {
        let references: References = message.params().unwrap_or_default();
        let Some(id) = message.request_id().cloned() else {
            if message.is(CANCELLED)
                && let Some(id) = &references.request_id
                && let Some(sent_as) = self.cancel(id)
            {
                let mut params: Value = message.params().unwrap_or_default();
                params["requestId"] = json!(sent_as);
                message.text = Message::notification(CANCELLED, params);
            }
            // A server might carry out even a call that expects no reply.
            if !message.is(call::METHOD) {
                _ = self.to_server.send(message.text).await;
            }
            return;
        };
        let is_relayed = !message.is(call::METHOD) && !message.is(tools::METHOD);
        let request = OpenRequest {
            sent_as: if is_relayed { id.clone() } else { MessageId::random() },
            id,
            outbox: outbox.clone(),
            progress_token: references.meta.and_then(|meta| meta.progress_token),
            is_relayed,
            cancelled: self.closing.child_token(),
            past_waiting: CancellationToken::new(),
            has_waited: Arc::default(),
        };
        if let Err(why) = self.admit(&request) {
            _ = outbox.send(Message::refusal(Some(&request.id), Message::INVALID_REQUEST, why)).await;
        } else if request.is_relayed {
            request.past_waiting.cancel();
            _ = self.to_server.send(message.text).await;
        } else {
            self.tasks.spawn(self.clone().answer(message, request));
        }
    }

    fn admit(&self, request: &OpenRequest) -> Result<(), String> {
        let mut open = self.open.lock();
        if self.closing.is_cancelled() {
            return Err("the gateway is stopping".to_owned());
        }
        // Otherwise the reply to one request could be recorded as the result of another.
        if open.contains_key(&request.id) || self.awaited.lock().contains_key(&request.id) {
            return Err("an open request has this id already".to_owned());
        }
        if open.len() >= OPEN_REQUESTS_MAX {
            return Err(format!("{OPEN_REQUESTS_MAX} requests are open; wait for a reply, or cancel one"));
        }
        open.insert(request.id.clone(), request.clone());
        Ok(())
    }

    /// Returns the id by which the server knows the request, if that is another.
    fn cancel(&self, id: &MessageId) -> Option<MessageId> {
        let mut open = self.open.lock();
        let request = open.get(id)?;
        if request.is_relayed {
            open.remove(id);
            return None;
        }
        request.cancelled.cancel();
        Some(request.sent_as.clone())
    }

    async fn answer(self: Arc<Self>, message: Message, request: OpenRequest) {
        let reply = if message.is(call::METHOD) {
            self.answer_call(&message, &request).await
        } else {
            request.past_waiting.cancel();
            self.answer_list(&message, &request.id).await
        };
        request.past_waiting.cancel();
        self.open.lock().remove(&request.id);
        if self.closing.is_cancelled() {
            _ = request.outbox.try_send(reply);
        } else {
            // A request that was cancelled gets no reply.
            tokio::select! {
                biased;
                _ = request.outbox.send(reply), if !request.cancelled.is_cancelled() => {}
                () = request.cancelled.cancelled() => {}
            }
        }
    }

    async fn hear_server(&self, heard: FromServer) {
        let mut message = match heard {
            FromServer::Message(message) => message,
            FromServer::Lost(id, why) => return self.settle(&id, Err(why)).await,
        };
        if let Origin::Host(_) = self.settings.origin
            && let Some(hidden) = self.settings.mask.hide_json(&message.text)
        {
            let Ok(masked) = Message::parse(hidden) else {
                let why = "the MCP server's reply holds a secret that cannot be masked".to_owned();
                let Some(id) = message.id.filter(|_| message.method.is_none()) else { return };
                return self.settle(&id, Err(why)).await;
            };
            message = masked;
        }
        if message.method.is_some() {
            return self.pass_to_client(message).await;
        }
        if let Some(id) = message.id.clone() {
            self.settle(&id, Ok(message)).await;
        }
    }

    /// Hands a reply to whoever waits for it. A reply to what the server was never sent is dropped.
    async fn settle(&self, id: &MessageId, reply: Result<Message, String>) {
        if let Some(waiter) = self.awaited.lock().remove(id) {
            _ = waiter.send(reply);
            return;
        }
        let relayed = {
            let mut open = self.open.lock();
            if open.get(id).is_some_and(|request| request.is_relayed) { open.remove(id) } else { None }
        };
        let Some(request) = relayed else { return };
        let text = match reply {
            Ok(message) => message.text,
            Err(why) => Message::refusal(Some(id), Message::INTERNAL_ERROR, why),
        };
        _ = request.outbox.send(text).await;
    }

    /// Passes on a request or a notification of the server's. Over HTTP, each open request has a stream of its own.
    async fn pass_to_client(&self, message: Message) {
        if message.is("notifications/tools/list_changed") {
            self.tools.forget();
        }
        let token = message.params::<References>().unwrap_or_default().progress_token;
        let outbox = {
            let open = self.open.lock();
            let listening = open.values().filter(|request| !request.outbox.is_closed());
            let best = listening.max_by_key(|request| {
                (token.is_some() && request.progress_token == token, !request.cancelled.is_cancelled())
            });
            best.map(|request| request.outbox.clone())
        };
        match (outbox, &self.settings.origin) {
            (Some(outbox), _) => _ = outbox.send(message.text).await,
            (None, Origin::Command) => _ = self.unprompted.send(message.text).await,
            // A client need never open the stream for these, and must not hold up its replies by that.
            (None, Origin::Host(_)) => _ = self.unprompted.try_send(message.text),
        }
    }

    /// Sends a request, and waits for its reply or for the reason why none will come.
    async fn exchange(&self, id: &MessageId, request: String) -> Result<Message, String> {
        let (waiter, reply) = oneshot::channel();
        {
            let mut awaited = self.awaited.lock();
            awaited.retain(|_, waiter| !waiter.is_closed());
            awaited.insert(id.clone(), waiter);
        }
        let ended = || "the MCP server ended before it answered".to_owned();
        self.to_server.send(request).await.map_err(|_| ended())?;
        reply.await.map_err(|_| ended())?
    }
}

/// Resolves `grace` after `token` is cancelled.
async fn after(token: &CancellationToken, grace: Duration) {
    token.cancelled().await;
    tokio::time::sleep(grace).await;
}
