//! Pins servers' tools for a run, and records the definitions that are accepted.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use super::tool::plain_name;
use super::{McpTools, ToolAccess};
use crate::contract::{Actor, Capability, MATERIALIZER};
use crate::engine::{Engine, Site};
use crate::ledger::{Commit, Ledger, Write};
use crate::workflow::ServerTools;
use crate::workflow::run::Start;
use crate::{Code, Error, Result};

/// The fewest digits of a digest by which a person may accept a definition.
const DIGITS_MIN: usize = 12;

impl Engine {
    /// The tools of a server as a run would find them, whose workspace has this path from the host's.
    pub(crate) async fn mcp_tools(&self, server: &str, workspace: &str) -> Result<McpTools> {
        self.runner().mcp_tools(server, &Arc::new(self.host_site(workspace))).await
    }

    /// Where a server works whose workspace has this path from the host's.
    pub(crate) fn host_site(&self, workspace: &str) -> Site {
        let workspace = self.runner().workspace().join(workspace).components().collect();
        Site { workspace, unconfined: self.supervisor.settings.unconfined }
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
        let listed = listed?;
        first_uses.writes.extend(listed.first_uses());
        let McpTools { server, tools, .. } = listed;
        let host = engine.runner().host();
        let settings = host.mcp_server(&server)?;
        let timeout = settings.timeout;
        let offered = pinned.entry(server.clone()).or_default();
        for tool in tools {
            let approval = match tool.access {
                ToolAccess::Allowed | ToolAccess::Approval | ToolAccess::Changed | ToolAccess::New => {
                    settings.requirement(tool.access)
                }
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
    /// Accepts the allowed tools that have no accepted definition yet. It may block.
    pub(crate) fn accept_first_uses(&self, ledger: &Ledger, actor: &Actor) -> Result<()> {
        let writes = self.first_uses();
        if !writes.is_empty() {
            ledger.commit(Commit { writes, ..Commit::new(actor) })?;
        }
        Ok(())
    }

    fn first_uses(&self) -> Vec<Write> {
        let unpinned =
            self.tools.iter().filter(|tool| tool.access == ToolAccess::Allowed && tool.accepted.is_none());
        let reason = "its definition when `allow` first applied to it";
        unpinned.filter_map(|tool| Some(declaration(tool.capability.clone()?, reason, None))).collect()
    }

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
