//! `jobledger tools`

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::text::{BAD, BOLD, Cell, DIM, GOOD, OPEN, Styled, Text, spelt};
use super::{Context, diff::render_changes, write::ReasonArgs};
use crate::api::{AcceptMcpTools, CheckMcpTools, Client, ListMcpTools};
use crate::engine::ServerCommand;
use crate::engine::mcp::{McpTools, ServerTool, ToolAccess};
use crate::ledger::FieldChange;
use crate::value::{quoted, to_value};
use crate::{Code, Error, Result};

/// A table shows this much of a description. `show` has all of it.
const SUMMARY_CHARS_MAX: usize = 70;

/// Show the tools of an MCP server, and accept those that have changed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger tools list tides
  jobledger tools show tides forecast
  jobledger tools accept tides forecast@3fa9c1d2e4b5 --reason \"adds a unit\"
  jobledger tools show files read_file -- mcp-server-filesystem notes")]
pub(super) struct ToolsArgs {
    #[command(subcommand)]
    action: ToolsCommand,
}

#[derive(clap::Subcommand)]
enum ToolsCommand {
    /// List a server's tools, and whether their calls need approval
    List {
        /// A server under `mcp` in jobledger.yaml
        server: String,
        #[command(flatten)]
        own: OwnServer,
    },
    /// Show what a model is told of a tool, and how that differs from what was accepted
    Show {
        /// A server under `mcp` in jobledger.yaml
        server: String,
        /// The server's name for the tool
        tool: String,
        #[command(flatten)]
        own: OwnServer,
    },
    /// Accept the definitions of tools, so that `allow` applies to them in new runs
    Accept {
        /// A server under `mcp` in jobledger.yaml
        server: String,
        /// Each tool with the digest of the definition that you have read, as `show` prints it
        #[arg(required = true, value_name = "TOOL@DIGEST", value_parser = tool_and_digest)]
        tools: Vec<(String, String)>,
        #[command(flatten)]
        why: ReasonArgs,
        #[command(flatten)]
        own: OwnServer,
    },
}

/// A server that stands behind `jobledger gateway`, and not in the host's settings.
#[derive(clap::Args)]
struct OwnServer {
    /// With COMMAND: the gateway's own --allow
    #[arg(long, value_name = "TOOL", value_delimiter = ',', requires = "command")]
    allow: Vec<String>,
    /// For a server behind `jobledger gateway`: its command. SERVER is then the gateway's --name
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl OwnServer {
    /// The text of each tool that the command lists, if there is a command.
    fn tool_texts(&self, context: &Context, server: &str) -> Result<Option<Vec<String>>> {
        if self.command.is_empty() {
            return Ok(None);
        }
        context.block_on(ServerCommand(self.command.clone()).tools(server)).map(Some)
    }

    fn list(self, context: &Context, client: &Client, server: String) -> Result<McpTools> {
        let Some(tools_json) = self.tool_texts(context, &server)? else {
            return client.send(ListMcpTools { server });
        };
        client.send(CheckMcpTools { server, tools_json, allow: self.allow, first_use: false, key: None })
    }

    /// What a further command needs at its end to reach the same server.
    fn suffix(&self) -> String {
        let words: String =
            self.command.iter().map(|word| format!(" {}", quoted(&word.to_string_lossy()))).collect();
        if words.is_empty() { words } else { format!(" --{words}") }
    }
}

impl ToolsArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self.action {
            ToolsCommand::List { server, own } => {
                let suffix = own.suffix();
                let listed = own.list(context, &client, server)?;
                context.out.print(&listed, |text| render_list(text, &listed, &suffix));
            }
            ToolsCommand::Show { server, tool, own } => {
                let suffix = own.suffix();
                let listed = own.list(context, &client, server)?;
                let tool = listed.tool(&tool)?;
                context.out.print(tool, |text| render_tool(text, &listed.server, tool, &suffix));
            }
            ToolsCommand::Accept { server, tools, why: ReasonArgs { reason, key }, own } => {
                let tools_json = own.tool_texts(context, &server)?;
                let tools = BTreeMap::from_iter(tools);
                let names = crate::error::listed(tools.keys());
                let event = client.send(AcceptMcpTools { server, tools, tools_json, reason, key })?;
                let verb = if event.recorded { "accepted " } else { "already accepted: " };
                context.out.print(&event, |text| _ = text.add(verb).line(names));
            }
        }
        Ok(())
    }
}

fn tool_and_digest(typed: &str) -> Result<(String, String)> {
    let (tool, digest) = typed.rsplit_once('@').ok_or_else(|| {
        Error::new(Code::BadInput, "a tool is accepted by the digest of its definition")
            .with_hint("write TOOL@DIGEST, as `jobledger tools show SERVER TOOL` prints it")
    })?;
    Ok((tool.to_owned(), digest.to_owned()))
}

fn render_list(text: &mut Text, McpTools { server, tools, unmatched }: &McpTools, suffix: &str) {
    text.table(&["TOOL", "DEFINITION", "ACCESS", "DESCRIPTION"], tools.iter().map(row));
    for entry in unmatched {
        text.line(format_args!("`{entry}` is under `allow` or `deny`, and matches no tool").styled(OPEN));
    }
    if tools.iter().any(awaits_acceptance) {
        let advice = format!(
            "to read a changed or new tool, and accept it: jobledger tools show {server} TOOL{suffix}"
        );
        text.line(advice.styled(OPEN));
    }
}

fn row(tool: &ServerTool) -> Vec<Cell> {
    let description = tool.capability.as_ref().and_then(|capability| capability.description.as_deref());
    let summary = tool.problem.as_deref().or(description).unwrap_or_default().trim().lines().next();
    let summary = summary.unwrap_or_default();
    let more = if summary.chars().count() > SUMMARY_CHARS_MAX { "…" } else { "" };
    vec![
        spelt(&tool.name).plain(),
        format_args!("{:.12}", tool.definition).styled(DIM),
        access(tool.access),
        format_args!("{summary:.SUMMARY_CHARS_MAX$}{more}").plain(),
    ]
}

fn render_tool(text: &mut Text, server: &str, tool: &ServerTool, suffix: &str) {
    let pin = format!("{}@{:.12}", tool.name, tool.definition);
    text.add(spelt(&pin).styled(BOLD)).add("  ").line(access(tool.access));
    let Some(capability) = &tool.capability else {
        text.lines(tool.problem.as_deref().unwrap_or_default());
        return;
    };
    // Text that a terminal would not show can still instruct a model.
    let schema = format!("{:#}", to_value(&capability.input));
    for line in capability.description.as_deref().unwrap_or_default().lines().chain(schema.lines()) {
        text.line(spelt(line));
    }
    if let Some(accepted) = tool.accepted.as_ref().filter(|accepted| accepted.mcp != capability.mcp) {
        let mut changes = FieldChange::between(&to_value(accepted), &to_value(capability));
        changes.retain(|change| change.path != "/mcp/definition");
        text.line("").line("SINCE IT WAS ACCEPTED".styled(BOLD));
        if changes.is_empty() {
            text.line("only its title, its hints or the schema of its output has changed");
        }
        render_changes(text, &changes);
    }
    if awaits_acceptance(tool) {
        text.line("").line(format_args!(
            "to accept it: jobledger tools accept {server} {} --reason TEXT{suffix}",
            quoted(&pin)
        ));
    }
}

fn awaits_acceptance(tool: &ServerTool) -> bool {
    let has_changed = tool
        .accepted
        .as_ref()
        .and_then(|accepted| accepted.mcp.as_ref())
        .is_some_and(|pinned| pinned.definition != tool.definition);
    matches!(tool.access, ToolAccess::Changed | ToolAccess::New)
        || has_changed && tool.access == ToolAccess::Approval
}

fn access(access: ToolAccess) -> Cell {
    access.styled(match access {
        ToolAccess::Allowed => GOOD,
        ToolAccess::Approval => OPEN,
        ToolAccess::Changed | ToolAccess::New | ToolAccess::Unusable => BAD,
        ToolAccess::Denied => DIM,
    })
}
