//! Requests about the tools of MCP servers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Recorded, Request};
use crate::contract::{ADMIN, CALLER};
use crate::engine::mcp::{McpServer, McpTools, accepting};
use crate::value::is_default;
use crate::{Code, Error, Result};

/// The tools that one of the host's MCP servers has now, and whether their calls need approval. It starts the
/// server to ask it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListMcpTools {
    pub server: String,
}

/// Accepts the present definitions of some of a server's tools, so that `allow` applies to them in new runs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptMcpTools {
    pub server: String,
    /// By each tool's name, the digest of the definition that was read. Its first 12 digits will do.
    pub tools: BTreeMap<String, String>,
    /// For a server that is not the host's: the JSON text of each tool that it lists now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools_json: Option<Vec<String>>,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// Compares the tools of a caller's own MCP server with the definitions that are accepted. A gateway sends it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckMcpTools {
    /// The caller's name for the server. Only an admin may use the name of one of the host's.
    pub server: String,
    /// The JSON text of each tool that the server lists.
    pub tools_json: Vec<String>,
    /// The tools whose calls are to need no approval: names, or patterns with `*`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
    /// Accepts each allowed tool that has no accepted definition yet. Otherwise nothing is recorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_use: bool,
    /// Ignored, since a repeat does no harm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

impl Request for CheckMcpTools {
    type Reply = McpTools;

    async fn answer(self, call: ApiCall) -> Result<McpTools> {
        let Self { server, tools_json, allow, first_use, key: _ } = self;
        let settings = McpServer { allow, ..McpServer::default() };
        settings.check_access()?;
        if first_use {
            call.actor.require(CALLER)?;
        }
        // What is accepted under such a name also decides for runs.
        if !call.actor.has(ADMIN) && call.engine().await?.runner().host().mcp.contains_key(&server) {
            return Err(Error::new(
                Code::MissingRole,
                format!("`{server}` is one of the host's MCP servers"),
            )
            .with_hint(format!("reach it at /mcp/{server}, or give yours another name")));
        }
        call.blocking(move |call| {
            let tools = McpTools::of_texts(call.ledger(), &server, &settings, &tools_json)?;
            if first_use {
                tools.accept_first_uses(call.ledger(), &call.actor.vouched_for())?;
            }
            Ok(tools)
        })
        .await
    }
}

impl Request for ListMcpTools {
    type Reply = McpTools;

    async fn answer(self, call: ApiCall) -> Result<McpTools> {
        call.engine().await?.mcp_tools(&self.server, "").await
    }
}

impl Request for AcceptMcpTools {
    type Reply = Recorded;

    async fn answer(self, call: ApiCall) -> Result<Recorded> {
        if self.tools.is_empty() {
            return Err(Error::new(Code::BadInput, "`tools` is empty").with_hint("name each tool to accept"));
        }
        let server = self.server;
        let listed = match self.tools_json {
            Some(texts) => {
                let read = move |call: ApiCall| {
                    McpTools::of_texts(call.ledger(), &server, &McpServer::default(), &texts)
                };
                call.clone().blocking(read).await?
            }
            None => call.engine().await?.mcp_tools(&server, "").await?,
        };
        call.record_all(accepting(&listed, &self.tools, &self.reason, self.key)?).await
    }
}
