//! A server's tools as capabilities, each with what the host and the ledger make of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rmcp::model::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{McpServer, TOOLS_MAX};
use crate::Result;
use crate::contract::{Capability, McpTool};
use crate::ledger::Ledger;
use crate::value::{self, Digest, FileRef, Schema, is_default, words};

/// The protocol's own limit on a tool's name.
const NAME_CHARS_MAX: usize = 128;
/// Every run pins each definition, and every turn of a model is sent it.
const DEFINITION_BYTES_MAX: usize = 256 << 10;

/// The tools that an MCP server has at this moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct McpTools {
    pub server: String,
    /// In the order of their names.
    pub tools: Vec<ServerTool>,
    /// The entries of the server's `allow` and `deny` that match none of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmatched: Vec<String>,
}

/// One tool of an MCP server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ServerTool {
    /// The server's name for it.
    pub name: String,
    /// The digest of its definition.
    pub definition: Digest,
    pub access: ToolAccess,
    /// What a model is offered. Absent if the tool is `unusable`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capability: Option<Arc<Capability>>,
    /// What the ledger has accepted under its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accepted: Option<Arc<Capability>>,
    /// Why it is `unusable`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub problem: Option<String>,
}

words! {
    /// Whether a model is offered a tool, and whether its calls need approval.
    #[non_exhaustive]
    ToolAccess {
        /// It is under `allow`, and its calls need no approval.
        Allowed = "allowed",
        /// Each call needs approval.
        Approval = "approval",
        /// It is under `allow`, but its definition is not the accepted one. Each call needs approval.
        Changed = "changed",
        /// Only a pattern allows it, and it came after the server's first use. Each call needs approval.
        New = "new",
        /// It is under `deny`, and is not offered.
        Denied = "denied",
        /// Its definition cannot be pinned, so it is not offered.
        Unusable = "unusable",
    }
}

/// The digest of all in a definition that could sway a model or a person. Icons and `_meta` cannot.
pub(crate) fn definition_digest(tool: &Tool) -> Digest {
    Digest::of_json(&json!({
        "name": tool.name,
        "title": tool.title,
        "description": tool.description,
        "inputSchema": tool.input_schema,
        "outputSchema": tool.output_schema,
        "annotations": tool.annotations,
    }))
}

/// A tool from its JSON text.
pub(crate) fn read_tool(text: &str) -> Result<Tool> {
    serde_json::from_str(text).map_err(|cause| {
        crate::Error::new(
            crate::Code::BadInput,
            format!("a tool's text is no MCP tool: {:.200}", cause.to_string()),
        )
        .with_hint("send each tool as its server lists it")
    })
}

/// The name under which the ledger knows a server's tool.
pub(crate) fn tool_capability_name(server: &str, tool: &str) -> String {
    capability_name(server, &plain_name(tool))
}

impl McpTools {
    /// Judges the tools that a gateway has listed, each as JSON text without secrets. It may block.
    pub(crate) fn of_texts(
        ledger: &Ledger,
        server: &str,
        settings: &McpServer,
        texts: &[String],
    ) -> Result<Self> {
        McpTool::check_server_name(server)?;
        if texts.len() > TOOLS_MAX {
            return Err(crate::Error::new(
                crate::Code::TooLarge,
                format!("a server may have {TOOLS_MAX} tools"),
            ));
        }
        let listed = texts.iter().map(|text| read_tool(text)).collect::<Result<_>>()?;
        Self::new(ledger, server, settings, listed, |value| value)
    }

    /// Judges the tools that `server` has listed. `hide` takes secrets out of a value. It may block.
    pub(crate) fn new(
        ledger: &Ledger,
        server: &str,
        settings: &McpServer,
        mut listed: Vec<Tool>,
        hide: impl Fn(Value) -> Value,
    ) -> Result<Self> {
        listed.sort_by(|a, b| a.name.cmp(&b.name));
        listed.dedup_by(|a, b| a.name == b.name);
        let prefix = capability_name(server, "");
        let declared = ledger.capabilities()?.into_iter().map(|pin| pin.name);
        let declared: BTreeSet<_> = declared.filter(|name| name.starts_with(&prefix)).collect();

        let mut tools = Vec::new();
        for tool in &listed {
            let name = tool_capability_name(server, &tool.name);
            let accepted = if declared.contains(&name) { Some(ledger.capability(&name)?) } else { None };
            let pinned = McpTool {
                server: server.to_owned(),
                tool: tool.name.to_string(),
                definition: definition_digest(tool),
            };
            let capability = capability_of(tool, name, pinned.clone(), &hide);
            let is_named = settings.allow.contains(&pinned.tool);
            let access = match &accepted {
                _ if settings.denies(&tool.name) => ToolAccess::Denied,
                _ if capability.is_err() => ToolAccess::Unusable,
                _ if !settings.allows(&tool.name) => ToolAccess::Approval,
                Some(accepted) if accepted.mcp.as_ref() == Some(&pinned) => ToolAccess::Allowed,
                Some(_) => ToolAccess::Changed,
                None if is_named || declared.is_empty() => ToolAccess::Allowed,
                // Otherwise a server could change a tool by giving it another name.
                None => ToolAccess::New,
            };
            tools.push(ServerTool {
                name: pinned.tool,
                definition: pinned.definition,
                access,
                problem: capability.as_ref().err().map(|error| error.message().to_owned()),
                capability: capability.ok().map(Arc::new),
                accepted,
            });
        }
        let names: Vec<_> = listed.iter().map(|tool| &*tool.name).collect();
        Ok(Self { server: server.to_owned(), tools, unmatched: settings.unmatched(&names) })
    }
}

/// A tool's name with only the characters that the protocol advises. Two names never give the same.
pub(super) fn plain_name(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    if !name.is_empty() && name.len() <= NAME_CHARS_MAX && name.chars().all(is_plain) {
        return name.to_owned();
    }
    format!("{:.NAME_CHARS_MAX$}_{:.12}", name.replace(|c| !is_plain(c), "_"), Digest::of(name))
}

fn capability_name(server: &str, plain_name: &str) -> String {
    format!("mcp.{server}.{plain_name}")
}

/// It names no approval and no timeout, since those are the host's to add.
fn capability_of(
    tool: &Tool,
    name: String,
    pinned: McpTool,
    hide: impl Fn(Value) -> Value,
) -> Result<Capability> {
    let mut input = Value::Object((*tool.input_schema).clone());
    adapt_schema(&mut input);
    let description = tool.description.as_deref().or(tool.title.as_deref());
    let description = hide(description.into()).as_str().map(str::to_owned);
    let capability = Capability {
        name,
        description,
        input: Some(hide(input).into()),
        mcp: Some(pinned),
        ..Capability::default()
    };
    capability.check()?;
    // A reference in a pinned workflow makes its file the run's, which a server's word must not do.
    let names_files = |schema: &Schema| schema.takes_files() || !FileRef::all_in(schema.source()).is_empty();
    if capability.input.as_ref().is_some_and(names_files) {
        let message =
            "its schema has the type `file` or a reference to a file, and a server gets no stored files";
        return Err(crate::Error::new(crate::Code::BadSchema, message));
    }
    if value::weight(&value::to_value(&capability)) > DEFINITION_BYTES_MAX {
        let message = format!("its definition is over {} KiB", DEFINITION_BYTES_MAX >> 10);
        return Err(crate::Error::new(crate::Code::TooLarge, message));
    }
    Ok(capability)
}

/// Mends two things that generated schemas often hold, and that a ledger cannot take.
fn adapt_schema(schema: &mut Value) {
    match schema {
        Value::Object(keywords) => {
            // The ledger fills defaults in, and this one seldom fits the property's own type.
            keywords.retain(|keyword, value| keyword != "default" || !value.is_null());
            keywords.values_mut().for_each(adapt_schema);
        }
        Value::Array(items) => items.iter_mut().for_each(adapt_schema),
        // Such as the `maximum` of a 64-bit integer, which has more digits than a digest keeps.
        Value::Number(_) if value::check(schema).is_err() => *schema = schema.as_f64().into(),
        Value::Number(_) | Value::String(_) | Value::Bool(_) | Value::Null => {}
    }
}
