//! MCP servers, as the host settings spell them.

use std::collections::BTreeMap;
use std::time::Duration;

use globset::Glob;
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ToolAccess;
use crate::contract::{Env, McpTool, Requirement, Span};
use crate::engine::Host;
use crate::engine::host::is_variable_name;
use crate::engine::net::is_loopback;
use crate::value::{Template, is_default};
use crate::{Code, Error, Result};

/// Long enough for a launcher such as `npx` to download its package.
const START_TIMEOUT_DEFAULT: Span = Span(Duration::from_secs(60));

/// An MCP server whose tools steps may offer to a model. It has either `run` or `url`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct McpServer {
    /// A program that speaks MCP on its standard input and output, and its arguments. It starts in the folder
    /// of this file. `${{ workspace }}` is the run's workspace, here and in `env`, `read` and `write`.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Vec<String>,
    /// The program's variables: `NAME: value`, or `NAME: {from: HOST_NAME}` for a secret.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Env>,
    /// The files and folders that the program may read: absolute, under `~/`, or relative to this file.
    #[serde(skip_serializing_if = "is_default")]
    pub read: Vec<String>,
    /// Those that it may also change.
    #[serde(skip_serializing_if = "is_default")]
    pub write: Vec<String>,
    /// `false` takes the network away from the program.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<bool>,
    /// Lets the program read and write wherever the user can.
    #[serde(skip_serializing_if = "is_default")]
    pub unconfined: bool,
    /// The address of a server that speaks streamable HTTP.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// The environment variable that holds the bearer token for `url`.
    #[serde(skip_serializing_if = "is_default")]
    pub key_env: Option<String>,
    /// The tools whose calls need no approval: names, or patterns with `*`.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
    /// The tools that are never offered or called. It goes before `allow`.
    #[serde(skip_serializing_if = "is_default")]
    pub deny: Vec<String>,
    /// The rule by which calls of the other tools are approved. By default any one approver decides.
    #[serde(skip_serializing_if = "is_default")]
    pub approval: Option<Requirement>,
    /// The time that one call has. The default is `limits.timeout`.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    /// The time that the server has to start, and to list its tools (1m).
    #[serde(skip_serializing_if = "is_default")]
    pub start_timeout: Option<Span>,
}

impl Host {
    /// The MCP server of that name.
    pub(crate) fn mcp_server(&self, name: &str) -> Result<&McpServer> {
        self.mcp.get(name).ok_or_else(|| {
            Error::new(Code::UnknownMcpServer, format!("{} has no MCP server `{name}`", Self::FILE))
                .suggest(name, self.mcp.keys())
        })
    }
}

/// Refuses the first server whose settings are incomplete or contradict themselves.
pub(in crate::engine) fn check_servers(host: &Host) -> Result<()> {
    for (name, server) in &host.mcp {
        McpTool::check_server_name(name)?;
        server.check().map_err(|error| error.within(format_args!("mcp: {name}")))?;
    }
    Ok(())
}

impl McpServer {
    pub(crate) fn denies(&self, tool: &str) -> bool {
        self.deny.iter().any(|pattern| matches(pattern, tool))
    }

    pub(crate) fn allows(&self, tool: &str) -> bool {
        !self.denies(tool) && self.allow.iter().any(|pattern| matches(pattern, tool))
    }

    /// The entries of `allow` and `deny` that stand for none of `tools`.
    pub(super) fn unmatched(&self, tools: &[&str]) -> Vec<String> {
        let is_unmatched = |pattern: &&String| !tools.iter().any(|tool| matches(pattern, tool));
        self.allow.iter().chain(&self.deny).filter(is_unmatched).cloned().collect()
    }

    pub(crate) fn start_timeout(&self) -> Span {
        self.start_timeout.unwrap_or(START_TIMEOUT_DEFAULT)
    }

    pub(crate) fn lacks_network(&self) -> bool {
        self.network == Some(false)
    }

    /// Its `url`, if it has one. The error never quotes it, since it may hold a key.
    pub(crate) fn address(&self) -> Result<Option<Url>> {
        let Some(text) = &self.url else { return Ok(None) };
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| bad("`url` is not an address", "write one such as https://example.com/mcp"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(bad(
                "`url` cannot hold a password",
                "name a variable with the token under `key_env`",
            ));
        }
        if self.key_env.is_some() && url.scheme() == "http" && !is_loopback(&url) {
            return Err(bad("the token would cross the network unencrypted", "use an https address"));
        }
        Ok(Some(url))
    }

    /// The host's variables that it is given, each with its name for the server.
    pub(crate) fn host_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let passed = self.env.iter().filter_map(|(name, source)| match source {
            Env::Host { from } => Some((name.as_str(), from.as_str())),
            Env::Value(_) => None,
        });
        passed.chain(self.key_env.as_deref().map(|name| (name, name)))
    }

    /// One of its texts, with `${{ workspace }}` filled in.
    pub(crate) fn render(text: &str, workspace: &str) -> Result<String> {
        let rendered = Template::new(text).render(&json!({"workspace": workspace}));
        rendered.map_err(|error| error.with_hint("the only name here is `workspace`"))
    }

    /// Refuses a malformed `allow`, `deny` or `approval`.
    pub(crate) fn check_access(&self) -> Result<()> {
        for pattern in self.allow.iter().chain(&self.deny) {
            let hint = "write a tool's name, or a pattern such as `read_*`";
            Glob::new(pattern).map_err(|cause| bad(cause.to_string(), hint))?;
        }
        if self.approval == Some(Requirement::NotRequired) {
            return Err(bad(
                "`approval` cannot be `not_required` here",
                "list the tools under `allow`, or `*` for all",
            ));
        }
        self.approval.as_ref().map_or(Ok(()), Requirement::check)
    }

    /// The approval that a call needs, of a tool with this access.
    pub(crate) fn requirement(&self, access: ToolAccess) -> Requirement {
        let rule = self.approval.clone().unwrap_or(Requirement::Required);
        match access {
            ToolAccess::Allowed => Requirement::NotRequired,
            ToolAccess::Approval => rule,
            // A rule's `if` must not let a definition pass that nobody has read.
            ToolAccess::Changed | ToolAccess::New | ToolAccess::Unusable | ToolAccess::Denied => {
                rule.and(Requirement::Required)
            }
        }
    }

    fn check(&self) -> Result<()> {
        if self.run.is_empty() == self.url.is_none() {
            let hint = "write `run: [PROGRAM, ARGUMENT…]`, or `url: ADDRESS`";
            return Err(bad("a server needs exactly one of `run` and `url`", hint));
        }
        let program_keys = [
            ("env", !self.env.is_empty()),
            ("read", !self.read.is_empty()),
            ("write", !self.write.is_empty()),
            ("network", self.network.is_some()),
            ("unconfined", self.unconfined),
        ];
        if let Some((key, _)) = program_keys.iter().find(|(_, is_given)| *is_given && self.url.is_some()) {
            return Err(bad(format!("a server with a `url` takes no `{key}`"), format!("remove `{key}`")));
        }
        if self.key_env.is_some() && self.url.is_none() {
            return Err(bad(
                "`key_env` needs a `url`",
                "give a program its key with `env: {NAME: {from: NAME}}`",
            ));
        }
        if self.unconfined && self.lacks_network() {
            return Err(bad("only confinement can enforce `network: false`", "remove one of the two"));
        }
        for (name, from) in self.host_variables() {
            if !is_variable_name(name) || !is_variable_name(from) {
                let hint = "write the name of an environment variable, never the key itself";
                return Err(bad("`key_env` or `env` has something that cannot name a variable", hint));
            }
        }
        self.check_access()?;
        let values = self.env.values().filter_map(|source| match source {
            Env::Value(text) => Some(text),
            Env::Host { .. } => None,
        });
        for text in self.run.iter().chain(&self.read).chain(&self.write).chain(values) {
            Self::render(text, "/")?;
        }
        self.address().map(drop)
    }
}

fn matches(pattern: &str, tool: &str) -> bool {
    // Most entries are plain names, and a matcher takes long to build.
    if !pattern.contains(['*', '?', '[', '{']) {
        return pattern == tool;
    }
    Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(tool))
}

fn bad(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new(Code::BadInput, message).with_hint(hint)
}
