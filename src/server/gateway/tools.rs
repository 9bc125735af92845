//! The server's tools as the gateway knows them: which are offered, and which need no approval.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Gateway, Mode, Origin, after};
use crate::api::{CheckMcpTools, off_thread};
use crate::contract::{Actor, MATERIALIZER};
use crate::engine::mcp::{
    LOG_TARGET, McpTools, Message, MessageId, PAGES_MAX, ServerTool, TOOLS_MAX, ToolAccess, read_tool,
};
use crate::value::Digest;
use crate::{Code, Error, Result};

pub(super) const METHOD: &str = "tools/list";
/// The time that a list still has once the gateway is stopping.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// The fields of a JSON object, each with its own text.
pub(super) type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Default)]
pub(super) struct Tools {
    /// The latest list, by name. It is locked while the next is fetched.
    listed: tokio::sync::Mutex<HashMap<String, Arc<ServerTool>>>,
    /// The server has announced a change since then.
    is_stale: AtomicBool,
    /// The definitions that the client was shown and that were not accepted. They may have swayed the model, whatever
    /// the server lists later.
    shown_unaccepted: Mutex<HashMap<String, Digest>>,
}

/// All pages of the server's list.
struct Listing {
    /// The first page's fields other than its tools.
    rest: Fields,
    /// Each tool's name and text, without those under `deny`.
    tools: Vec<(String, Box<RawValue>)>,
}

#[derive(Serialize)]
struct ListParams<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<Box<RawValue>>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<&'a Fields>,
}

impl Tools {
    pub fn forget(&self) {
        self.is_stale.store(true, Ordering::SeqCst);
    }
}

impl Gateway {
    /// Answers with all the tools in one page, so that the client sees just what was checked.
    pub(super) async fn answer_list(&self, message: &Message, id: &MessageId) -> String {
        let listing = async {
            let mut listed = self.tools.listed.lock().await;
            let Listing { mut rest, tools } = self.fetch_tools(message, &mut listed).await?;
            let unaccepted =
                listed.values().filter(|tool| matches!(tool.access, ToolAccess::Changed | ToolAccess::New));
            *self.tools.shown_unaccepted.lock() =
                unaccepted.map(|tool| (tool.name.clone(), tool.definition)).collect();
            let tools: Vec<_> = tools.into_iter().map(|(_, text)| text).collect();
            rest.insert("tools".to_owned(), to_raw_value(&tools).map_err(malformed)?);
            to_raw_value(&rest).map_err(malformed)
        };
        match listing.await {
            Ok(result) => Message::success(id, result),
            Err(error) => match error.field("reply") {
                Some(refusal) => Message::failure(Some(id), refusal),
                None => Message::refusal(Some(id), Message::INTERNAL_ERROR, error),
            },
        }
    }

    /// The tool that `call` names, and its access. Only an allowed tool is taken from the last list, and only unless
    /// `afresh`: beside a person's decision, a new list costs nothing.
    pub(super) async fn find_tool(
        &self,
        name: &str,
        call: &Message,
        afresh: bool,
    ) -> Result<Option<(Arc<ServerTool>, ToolAccess)>> {
        let mut listed = self.tools.listed.lock().await;
        let is_allowed = listed.get(name).is_some_and(|tool| tool.access == ToolAccess::Allowed);
        if afresh || !is_allowed || self.tools.is_stale.load(Ordering::SeqCst) {
            self.fetch_tools(call, &mut listed).await?;
        }
        let Some(tool) = listed.get(name) else { return Ok(None) };
        let saw_other =
            self.tools.shown_unaccepted.lock().get(name).is_some_and(|shown| *shown != tool.definition);
        let access =
            if saw_other && tool.access == ToolAccess::Allowed { ToolAccess::Changed } else { tool.access };
        Ok(Some((tool.clone(), access)))
    }

    /// Lists the tools for the client's `request`, and has the ledger check them. If it fails, `listed` is empty.
    async fn fetch_tools(
        &self,
        request: &Message,
        listed: &mut HashMap<String, Arc<ServerTool>>,
    ) -> Result<Listing> {
        listed.clear();
        self.tools.is_stale.store(false, Ordering::SeqCst);
        let timeout = self.settings.server.start_timeout();
        let listing = tokio::select! {
            listing = self.read_pages(request) => listing?,
            () = tokio::time::sleep(timeout.0) => return Err(failed(format!("did not list its tools within {timeout}"))),
            () = after(&self.closing, CLOSING_TIME) => return Err(failed("did not list its tools before the end")),
        };
        if let Mode::Record { .. } = self.settings.mode {
            let checked = self.check_tools(&listing).await?;
            listed.extend(checked.tools.into_iter().map(|tool| (tool.name.clone(), Arc::new(tool))));
        }
        Ok(listing)
    }

    async fn read_pages(&self, request: &Message) -> Result<Listing> {
        #[derive(Default, Deserialize)]
        struct WithMeta {
            #[serde(rename = "_meta")]
            meta: Option<Fields>,
        }
        // Where the protocol has no handshake, each request says in `_meta` which version it speaks.
        let mut meta = request.params::<WithMeta>().unwrap_or_default().meta;
        if let Some(meta) = &mut meta {
            meta.remove("progressToken");
        }
        let mut params = ListParams { cursor: None, meta: meta.as_ref() };
        let mut first = None;
        let mut tools: Vec<(String, Box<RawValue>)> = Vec::new();
        for _ in 0..PAGES_MAX {
            let id = MessageId::random();
            let reply = self.exchange(&id, Message::request(&id, METHOD, &params)).await;
            let reply = reply.map_err(|why| Error::new(Code::McpFailed, why))?;
            let Some(result) = reply.result else {
                return Err(failed("refused to list its tools").with("reply", reply.error));
            };
            let mut page: Fields = serde_json::from_str(result.get()).map_err(malformed)?;
            let texts = page.remove("tools").ok_or_else(|| failed("sent a list without `tools`"))?;
            for text in serde_json::from_str::<Vec<Box<RawValue>>>(texts.get()).map_err(malformed)? {
                let Ok(tool) = read_tool(text.get()) else {
                    tracing::warn!(target: LOG_TARGET, "the MCP server listed what is no tool, and it was left out");
                    continue;
                };
                // Only one definition of a name is checked, so only that one is shown.
                if !self.settings.server.denies(&tool.name)
                    && tools.iter().all(|(name, _)| *name != tool.name)
                {
                    tools.push((tool.name.into_owned(), text));
                }
                if tools.len() > TOOLS_MAX {
                    return Err(failed(format!("has more than {TOOLS_MAX} tools")));
                }
            }
            params.cursor = page.remove("nextCursor").filter(|cursor| cursor.get() != "null");
            let rest = first.take().unwrap_or(page);
            if params.cursor.is_none() {
                return Ok(Listing { rest, tools });
            }
            first = Some(rest);
        }
        Err(failed(format!("lists its tools in more than {PAGES_MAX} pages")))
    }

    async fn check_tools(&self, listing: &Listing) -> Result<McpTools> {
        let hide =
            |text: &RawValue| self.settings.mask.hide_json(text.get()).unwrap_or_else(|| text.to_string());
        let tools_json: Vec<_> = listing.tools.iter().map(|(_, text)| hide(text)).collect();
        let server = self.settings.name.clone();
        match &self.settings.origin {
            Origin::Command => {
                let allow = self.settings.server.allow.clone();
                let request = CheckMcpTools { server, tools_json, allow, first_use: true, key: None };
                self.settings.client.send_async(request).await
            }
            Origin::Host(ledger) => {
                let ledger = ledger.clone();
                let settings = self.settings.server.clone();
                off_thread(move || {
                    let tools = McpTools::of_texts(&ledger, &server, &settings, &tools_json)?;
                    tools.accept_first_uses(&ledger, &Actor::local(MATERIALIZER)?)?;
                    Ok(tools)
                })
                .await
            }
        }
    }
}

fn failed(what: impl std::fmt::Display) -> Error {
    Error::new(Code::McpFailed, format!("the MCP server {what}"))
}

fn malformed(cause: serde_json::Error) -> Error {
    failed(format_args!("sent a list of tools that cannot be read: {cause}"))
}
