//! A job that is a call of an MCP server's tool.

mod launch;
mod links;
mod pool;
mod result;

use std::sync::Arc;

use rmcp::model::{CallToolResult, ProgressNotificationParam, Tool};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::live::Channel;
use super::{Execution, Finished, Runner, Site, cancelled, failed, offload, outage, timed_out};
use crate::Result;
use crate::contract::{Capability, Failure, Id, McpTool, Requirement};
use crate::engine::Host;
use crate::engine::mcp::{McpServer, McpTools, SessionError, ToolAccess, definition_digest};
use launch::{Fault, RunningServer};
pub(crate) use links::{Mask, ServerCommand};
pub(super) use pool::ServerPool;

impl Runner {
    /// Starts or reaches the server, lists its tools, and lets it go again.
    pub(crate) async fn mcp_tools(&self, name: &str, site: &Arc<Site>) -> Result<McpTools> {
        let executor = self.executor();
        let mut settings = executor.host.mcp_server(name)?.clone();
        // A run has no checkout yet when it lists its tools, so its workspace is still the user's own folder.
        settings.read.extend(settings.write.extract_if(.., |path| path.contains("${{")));
        let mut server = RunningServer::new(name, &settings, site);
        let listed = match server.start(&executor).await {
            Ok(()) => server.tools().await,
            Err(fault) => Err(fault),
        };
        let ending = server.close().await;
        let secrets = executor.secrets();
        let listed = listed.map_err(|fault| fault.explain(name, ending, &secrets).0)?;
        let name = name.to_owned();
        let hide = move |value| secrets.hide_value(value);
        offload(move || McpTools::new(&executor.shared.ledger, &name, &settings, listed, hide)).await?
    }

    /// Ends the servers that were kept for a run's calls, and returns once their processes are gone.
    pub(in crate::engine) async fn close_mcp_servers(&self, run_id: &Id) {
        self.shared.mcp_servers.close_run(run_id).await;
    }
}

impl Execution {
    pub(super) async fn run_mcp_tool(
        mut self,
        tool: McpTool,
        cancel: &CancellationToken,
    ) -> Result<Finished, Failure> {
        let host = self.executor.host.clone();
        let settings = host.mcp_server(&tool.server)?;
        require_granted(
            settings,
            &tool,
            &self.work.capability,
            &Value::from(self.work.contract.inputs.clone()),
        )?;
        let mut result = self.call_tool(settings, &tool, cancel).await;
        Ok(offload(move || {
            let kept = match &mut result {
                Ok(reply) => self.keep_tool_result(std::mem::take(reply)),
                Err(failure) => Err(failure.clone()),
            };
            self.close(kept)
        })
        .await?)
    }

    async fn call_tool(
        &mut self,
        settings: &McpServer,
        tool: &McpTool,
        cancel: &CancellationToken,
    ) -> Result<CallToolResult, Failure> {
        let executor = self.executor.clone();
        let pool = &executor.shared.mcp_servers;
        let wanted = RunningServer::new(&tool.server, settings, &self.work.site);
        let (server, started) = pool.get(&self.work.run_id, wanted, &executor, cancel).await;
        let mut progress = Vec::new();
        let timeout = self.timeout();
        let called = match started {
            Ok(()) => {
                let calling = cancel.run_until_cancelled(self.call_on(&server, tool, &mut progress));
                match tokio::time::timeout(timeout.0, calling).await {
                    Ok(called) => called.unwrap_or(Err(Fault::Cancelled)),
                    Err(_) => Err(Fault::CallTimeout),
                }
            }
            Err(fault) => Err(fault),
        };
        if !progress.is_empty() {
            self.record.logs.insert(Channel::Actions.name().into(), self.secrets.hide(progress));
        }
        let fault = match called {
            Ok(reply) => return Ok(reply),
            Err(fault) => fault,
        };

        let is_sound =
            matches!(fault, Fault::Changed | Fault::Session(SessionError::Refused(_))) && server.is_open();
        let ending = if is_sound { None } else { pool.discard(&self.work.run_id, server).await };
        let (error, stderr) = fault.clone().explain(&tool.server, ending, &self.secrets);
        if !stderr.is_empty() {
            self.record.logs.insert(Channel::Stderr.name().into(), stderr);
        }
        Err(match fault {
            Fault::Cancelled => cancelled(),
            Fault::CallTimeout => failed(format_args!("{}: {error}", timed_out(timeout).message)),
            // The model can go on without the tool, or ask it for less.
            _ if is_sound => failed(error),
            Fault::Session(SessionError::TooLarge(_)) => failed(error),
            Fault::Launch(_) => error.into(),
            Fault::Changed | Fault::StartTimeout(_) | Fault::Session(_) => outage(error),
        })
    }

    /// Calls the tool, if the server still defines it as it did for the model and for whoever approved the call.
    async fn call_on(
        &self,
        server: &RunningServer,
        tool: &McpTool,
        log: &mut Vec<u8>,
    ) -> Result<CallToolResult, Fault> {
        if !is_as_pinned(tool, &server.session.tools().await.map_err(Fault::Session)?) {
            return Err(Fault::Changed);
        }
        let mut arguments = self.work.contract.inputs.clone();
        let input = self.work.capability.input.as_ref();
        for name in Capability::REWORK_INPUTS.into_iter().chain([Capability::TURN_INPUT]) {
            if !input.is_some_and(|schema| schema.mentions(name)) {
                arguments.remove(name);
            }
        }
        let on_progress = |note| {
            let line = progress_line(&note);
            if log.len() + line.len() <= self.executor.host.limits.log_bytes {
                self.live.write(Channel::Actions, line.as_bytes());
                log.extend(line.bytes());
            }
        };
        server.session.call(&tool.tool, arguments, on_progress).await.map_err(Fault::Session)
    }
}

/// The host's settings may have changed since the capability was pinned, and they have the last word.
fn require_granted(
    settings: &McpServer,
    tool: &McpTool,
    capability: &Capability,
    inputs: &Value,
) -> Result<(), Failure> {
    let McpTool { server, tool, .. } = tool;
    let access = if settings.allows(tool) { ToolAccess::Allowed } else { ToolAccess::Approval };
    let pinned = capability.approval.as_ref().unwrap_or(&Requirement::NotRequired);
    let fault = if settings.denies(tool) {
        "is under `deny`"
    } else if pinned.covers(&settings.requirement(access), capability.base_name(), inputs) {
        return Ok(());
    } else if capability.needs_approval() {
        "was to be called under a weaker rule than the server's `approval`"
    } else {
        "was to be called without approval, and is not under `allow`"
    };
    Err(failed(format_args!("the tool `{tool}` of the MCP server `{server}` {fault} in {}", Host::FILE)))
}

/// Whether the tool is listed, and only with its pinned definition.
fn is_as_pinned(tool: &McpTool, listed: &[Tool]) -> bool {
    let mut namesakes = listed.iter().filter(|listed| listed.name == tool.tool).peekable();
    namesakes.peek().is_some() && namesakes.all(|listed| definition_digest(listed) == tool.definition)
}

fn progress_line(note: &ProgressNotificationParam) -> String {
    let total = note.total.map(|total| format!(" of {total}")).unwrap_or_default();
    let message = note.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    format!("{}{total}{message}\n", note.progress)
}
