//! Pins servers' tools for a run, and records the definitions that are accepted.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use super::tool::plain_name;
use super::{McpTools, ToolAccess};
use crate::contract::{Actor, Capability, MATERIALIZER, Requirement};
use crate::engine::{Engine, Site};
use crate::ledger::{Commit, Write};
use crate::workflow::ServerTools;
use crate::workflow::run::Start;
use crate::{Code, Error, Result};

/// The fewest digits of a digest by which a person may accept a definition.
const DIGITS_MIN: usize = 12;

impl Engine {
    /// The tools of a server as a run would find them, whose workspace has this path from the host's.
    pub(crate) async fn mcp_tools(&self, server: &str, workspace: &str) -> Result<McpTools> {
        let workspace = self.runner().workspace().join(workspace).components().collect();
        let site = Site { workspace, unconfined: self.supervisor.settings.unconfined };
        self.runner().mcp_tools(server, &Arc::new(site)).await
    }
}

/// Adds to the workflow that `start` pins the tools of each server that a step without a stub names.
pub(crate) async fn pin_server_tools(engine: &Engine, start: &mut Start) -> Result<()> {
    let servers = start.workflow.mcp_servers(&|step| start.stubs.contains_key(step));
    if servers.is_empty() {
        return Ok(());
    }
    let mut pinned = ServerTools::new();
    let mut first_uses = Commit::new(&Actor::local(MATERIALIZER)?);
    for listed in join_all(servers.iter().map(|server| engine.mcp_tools(server, &start.workspace))).await {
        let McpTools { server, tools, .. } = listed?;
        let timeout = engine.runner().host().mcp_server(&server)?.timeout;
        let offered = pinned.entry(server.clone()).or_default();
        for tool in tools {
            let approval = match tool.access {
                ToolAccess::Allowed => Requirement::NotRequired,
                ToolAccess::Approval | ToolAccess::Changed | ToolAccess::New => Requirement::Required,
                ToolAccess::Denied => continue,
                ToolAccess::Unusable => {
                    tracing::warn!(
                        server,
                        tool = tool.name,
                        problem = tool.problem,
                        "an MCP tool is left out"
                    );
                    continue;
                }
            };
            let Some(capability) = tool.capability else { continue };
            // The name tells an approver why the call came to them, and keeps it out of the accepted one's history.
            let name = format!("{}+{}", capability.name, tool.access);
            let for_run =
                Capability { name, approval: Some(approval), timeout, ..Capability::clone(&capability) };
            offered.insert(plain_name(&tool.name), Arc::new(for_run));
            if tool.access == ToolAccess::Allowed && tool.accepted.is_none() {
                first_uses.push(declaration(
                    capability,
                    "its definition when `allow` first applied to it",
                    None,
                ));
            }
        }
        // The model would answer without the tools that its step relies on, and the run would succeed.
        if offered.is_empty() {
            return Err(Error::new(
                Code::McpFailed,
                format!("the MCP server `{server}` has no tool to offer"),
            )
            .with_hint(format!("`jobledger tools list {server}` shows which are denied or unusable")));
        }
    }
    if !first_uses.writes.is_empty() {
        engine.ledger().commit_async(first_uses).await?;
    }
    start.workflow = Arc::new(start.workflow.with_server_tools(&pinned));
    Ok(())
}

/// The writes that accept tools. `read` has the start of the digest of each definition that the person has read.
pub(crate) fn accepting(
    listed: &McpTools,
    read: &BTreeMap<String, String>,
    reason: &str,
    mut key: Option<String>,
) -> Result<Vec<Write>> {
    let server = &listed.server;
    let mut writes = Vec::new();
    for (name, digits) in read {
        let tool = listed.tool(name)?;
        let show = format!("`jobledger tools show {server} {}`", crate::value::quoted(name));
        if digits.len() < DIGITS_MIN {
            let message = format!("`{name}` needs at least {DIGITS_MIN} digits of its definition's digest");
            return Err(Error::new(Code::BadInput, message).with_hint(format!("{show} prints it")));
        }
        if !tool.definition.to_string().starts_with(digits) {
            let message =
                format!("the definition of `{name}` is {:.DIGITS_MIN$}, not {digits}", tool.definition);
            return Err(
                Error::new(Code::RevisionConflict, message).with_hint(format!("read it again with {show}"))
            );
        }
        let Some(capability) = tool.capability.clone() else {
            let message = format!("`{name}` cannot be used: {}", tool.problem.as_deref().unwrap_or_default());
            return Err(
                Error::new(Code::BadCapability, message).with_hint("have the server's author correct it")
            );
        };
        // A commit can use a key only once. On a repeat, the other writes change nothing.
        writes.push(declaration(capability, reason, key.take()));
    }
    Ok(writes)
}

impl McpTools {
    /// The tool that the server calls `name`.
    pub fn tool(&self, name: &str) -> Result<&super::ServerTool> {
        self.tools.iter().find(|tool| tool.name == name).ok_or_else(|| {
            Error::new(
                Code::UnknownCapability,
                format!("the MCP server `{}` has no tool `{name}`", self.server),
            )
            .with_hint(format!("`jobledger tools list {}` lists them", self.server))
            .suggest(name, self.tools.iter().map(|tool| &tool.name))
        })
    }
}

fn declaration(capability: Arc<Capability>, reason: &str, key: Option<String>) -> Write {
    Write::Capability { capability, listed: true, reason: reason.to_owned(), key }
}
