//! Requests about the tools of the host's MCP servers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Recorded, Request};
use crate::engine::mcp::{McpTools, accepting};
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
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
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
        let listed = call.engine().await?.mcp_tools(&self.server, "").await?;
        call.record_all(accepting(&listed, &self.tools, &self.reason, self.key)?).await
    }
}
