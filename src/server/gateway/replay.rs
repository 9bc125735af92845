//! Answers calls with a session's recorded results, and stands in for the server that gave them.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::GatewaySettings;
use super::call::CallParams;
use super::outcome::{not_made, recorded_reply, tool_error};
use crate::api::{Client, ListCalls, ReplayCall};
use crate::contract::Id;
use crate::engine::mcp::{FromServer, LOG_TARGET, Link, Message, MessageId, tool_capability_name};
use crate::{Code, Error, Result};

/// How far a replay has come.
pub(crate) struct Replay {
    session: Id,
    any_order: bool,
    /// Locked for each call, since each goes on from the last one's cursor.
    place: Mutex<Place>,
}

#[derive(Default)]
struct Place {
    cursor: Option<String>,
    /// How many recorded calls have not come yet. It is known once one has.
    remaining: Option<usize>,
    /// The first call that differed. The calls after it get the same answer.
    difference: Option<Error>,
}

/// What a session's calls tell of their server.
pub(crate) struct Recording {
    pub server: String,
    /// The definitions of the tools that were called, by name.
    tools: BTreeMap<String, Value>,
}

impl Replay {
    pub fn new(session: Id, any_order: bool) -> Self {
        Self { session, any_order, place: Mutex::default() }
    }

    pub(super) async fn answer(
        &self,
        settings: &GatewaySettings,
        params: &CallParams,
        id: &MessageId,
    ) -> String {
        let mut place = self.place.lock().await;
        if let Some(difference) = &place.difference {
            return tool_error(id, not_made(difference));
        }
        let request = ReplayCall {
            inputs_json: Some(params.arguments().to_owned()),
            cursor: place.cursor.clone(),
            any_order: self.any_order,
            ..ReplayCall::new(&self.session, tool_capability_name(&settings.name, &params.name))
        };
        match settings.client.send_async(request).await {
            Ok(replayed) => {
                place.cursor = Some(replayed.cursor);
                place.remaining = Some(replayed.remaining);
                recorded_reply(&replayed.call, id)
            }
            Err(error) => {
                tracing::warn!(target: LOG_TARGET, "{error}");
                let reply = tool_error(id, not_made(&error));
                if error.code() == Code::ReplayDiffers {
                    place.difference = Some(error);
                }
                reply
            }
        }
    }

    /// Fails unless the client has made all the recorded calls and no other.
    pub(super) async fn verdict(&self) -> Result<()> {
        let mut place = self.place.lock().await;
        if let Some(difference) = place.difference.take() {
            return Err(difference);
        }
        let unmade = match place.remaining {
            Some(0) => return Ok(()),
            Some(count) => count.to_string(),
            None => "all".to_owned(),
        };
        let session = &self.session;
        Err(Error::new(
            Code::ReplayDiffers,
            format!("the client ended without making {unmade} of the calls of `{session}`"),
        )
        .with_hint(format!("`jobledger jobs --session {session}` lists them")))
    }
}

impl Recording {
    /// Reads the calls of `server` in a session, or else those of the first server that it called.
    pub async fn read(client: &Client, session: &Id, mut server: Option<String>) -> Result<Self> {
        let mut tools = BTreeMap::new();
        let mut listing =
            ListCalls { session: Some(session.clone()), definitions: true, ..ListCalls::default() };
        loop {
            let page = client.send_async(listing.clone()).await?;
            for (tool, definition) in page.definitions {
                let Some((of, name)) = tool.strip_prefix("mcp.").and_then(|rest| rest.split_once('.')) else {
                    continue;
                };
                if server.get_or_insert_with(|| of.to_owned()) == of {
                    tools.extend(serde_json::from_str(&definition).ok().map(|tool| (name.to_owned(), tool)));
                }
            }
            listing.after = page.next;
            if listing.after.is_none() {
                break;
            }
        }
        match server {
            Some(server) if !tools.is_empty() => Ok(Self { server, tools }),
            Some(_) | None => Err(Error::new(
                Code::BadInput,
                format!("the session `{session}` has no calls of this MCP server"),
            )
            .with_hint("`jobledger jobs` lists the calls; each names its server as mcp.SERVER.TOOL")),
        }
    }

    /// A server that offers the tools that were called, and nothing else.
    pub fn stand_in(self) -> Link {
        Link::spawn(async move |mut end| {
            loop {
                let text = tokio::select! {
                    Some(text) = end.outgoing.recv() => text,
                    () = end.incoming.closed() => return Ok(()),
                };
                let reply = Message::parse(text).ok().and_then(|request| self.answer(&request));
                if let Some(Ok(reply)) = reply.map(Message::parse) {
                    _ = end.incoming.send(FromServer::Message(reply)).await;
                }
            }
        })
    }

    fn answer(&self, request: &Message) -> Option<String> {
        let id = request.request_id()?;
        let result = match request.method.as_deref()? {
            "initialize" => json!({
                "protocolVersion": request.params::<Value>().unwrap_or_default()["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": self.server, "version": "replay"},
            }),
            "tools/list" => json!({"tools": self.tools.values().collect::<Vec<_>>()}),
            "ping" => json!({}),
            _ => return Some(Message::refusal(Some(id), Message::UNKNOWN_METHOD, "a replay has only tools")),
        };
        Some(Message::success(id, result))
    }
}
