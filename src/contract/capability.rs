//! A capability: one declared kind of work, with everything that it refers to read in.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Outcome, Report, ReportPaths, Requirement};
use crate::value::{Digest, Expr, FileRef, Schema, is_default, is_inside, serde_as_text};
use crate::{Code, Error, Result};

/// A capability as the ledger pins it. Its digest covers every field, so a field added later must
/// be left out of the JSON while it has its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Capability {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<Program>,
    /// The text of a Jinja template, for a model.
    #[serde(skip_serializing_if = "is_default")]
    pub prompt: Option<String>,
    /// The text of a Jinja template: the system prompt that goes with `prompt`.
    #[serde(skip_serializing_if = "is_default")]
    pub system: Option<String>,
    /// The host's name for the coding agent that is given `prompt`, in place of a model.
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    /// The tool of an MCP server that does the work.
    #[serde(skip_serializing_if = "is_default")]
    pub mcp: Option<McpTool>,
    /// The queue that outside workers claim from, or the name of a registered function.
    #[serde(skip_serializing_if = "is_default")]
    pub worker: Option<String>,
    /// The text of a Jinja template: a question for a person.
    #[serde(skip_serializing_if = "is_default")]
    pub ask: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Option<Wait>,
    /// The output of a question, or of a wait for a signal, whose `timeout` has passed.
    #[serde(skip_serializing_if = "is_default")]
    pub default: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub input: Option<Schema>,
    #[serde(skip_serializing_if = "is_default")]
    pub output: Option<Schema>,
    /// The files or folders that a job produces: their paths in its folder, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, String>,
    /// The schemas that some of `files`, which hold JSON or YAML, must fit, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub file_schemas: BTreeMap<String, Schema>,
    /// The paths of tool reports to read into the output.
    #[serde(skip_serializing_if = "is_default")]
    pub reports: BTreeMap<Report, ReportPaths>,
    #[serde(skip_serializing_if = "is_default")]
    pub assets: Vec<FileRef>,
    #[serde(skip_serializing_if = "is_default")]
    pub write_scope: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub workdir: Option<String>,
    /// The files and folders of the workspace that a command may read, besides its `workdir` and `write_scope`.
    #[serde(skip_serializing_if = "is_default")]
    pub read_scope: Vec<String>,
    /// `false` takes the network away from a command.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Env>,
    #[serde(skip_serializing_if = "is_default")]
    pub approval: Option<Requirement>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry: Option<Retry>,
}

/// Who or what does a capability's jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkKind {
    Command,
    Model,
    /// A coding agent, which is given the prompt.
    Agent,
    /// A tool of an MCP server.
    Mcp,
    /// An outside worker or a registered function. A capability that names no way to do its work is of this kind.
    Worker,
    /// A person, who answers a question.
    Ask,
    /// Nobody: the job ends at a time, or on a signal.
    Wait,
}

/// One tool of an MCP server, as it was defined when it was pinned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct McpTool {
    /// The host's name for the server.
    pub server: String,
    /// The server's name for the tool.
    pub tool: String,
    /// The digest of the tool's definition: its name, title, description, schemas and hints.
    pub definition: Digest,
}

/// What a job waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// A length of time. The text may hold `${{ }}`, as that of `Until` may.
    For(String),
    /// A time in RFC 3339. The text may hold `${{ }}`, which sees what a command's arguments see.
    Until(String),
    /// The signal of this name.
    Signal(String),
}

/// A command to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Program {
    /// A script: for bash, or for the interpreter that its `#!` line names. It never holds `${{ }}`, so no
    /// value becomes code.
    Shell(String),
    /// A program and its arguments, which may hold `${{ }}`.
    Argv(Vec<String>),
}

/// Where an environment variable's value comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[non_exhaustive]
pub enum Env {
    Value(String),
    /// The host's variable of this name. Its value never reaches the ledger.
    Host {
        from: String,
    },
}

/// How often a failed job is replaced before the failure counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// The retries after the first try.
    pub times: u32,
    /// The wait before the first retry. It doubles each time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backoff: Option<Span>,
}

/// A length of time, written as `30s` or `10m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

/// One version of a capability, written `name@sha256:…`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pin {
    pub name: String,
    pub digest: Digest,
}

impl Pin {
    /// The name in the text of a pin. Any other text is a name already.
    pub(crate) fn name_in(text: &str) -> &str {
        text.split_once("@sha256:").map_or(text, |(name, _)| name)
    }
}

impl McpTool {
    /// Leaves most of the 64 characters that providers allow in a tool's name to the tool itself.
    const SERVER_CHARS_MAX: usize = 32;

    /// Refuses what cannot be the host's name for a server. The name begins those of the server's tools.
    pub fn check_server_name(name: &str) -> Result<()> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        if name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(is_allowed)
            && name.len() <= Self::SERVER_CHARS_MAX
        {
            return Ok(());
        }
        let most = Self::SERVER_CHARS_MAX;
        Err(Error::new(Code::BadInput, format!("`{name}` cannot be the name of an MCP server"))
            .with_hint(format!("start with a letter, and use at most {most} of a to z, digits, `_` and `-`")))
    }
}

impl Capability {
    /// The inputs that the engine adds on a rework or a call, which no schema need declare.
    pub(crate) const REWORK_INPUTS: [&str; 2] = ["feedback", "previous"];
    /// The input that numbers the turns of a `repeat`, which no schema need declare either.
    pub(crate) const TURN_INPUT: &str = "turn";
    /// The field of the output in which a command with reports has its exit status.
    pub(crate) const EXIT_CODE: &str = "exit_code";

    /// The name and the digest of exactly this declaration.
    pub fn pin(&self) -> Pin {
        Pin { name: self.name.clone(), digest: Digest::of_json(self) }
    }

    /// The texts of its prompts and its question. A workflow may have had each in a file of its own.
    pub(crate) fn templates(&self) -> impl Iterator<Item = &String> {
        [&self.prompt, &self.system, &self.ask].into_iter().flatten()
    }

    /// Who or what does its jobs.
    pub fn kind(&self) -> WorkKind {
        if self.run.is_some() {
            WorkKind::Command
        } else if self.agent.is_some() {
            WorkKind::Agent
        } else if self.prompt.is_some() {
            WorkKind::Model
        } else if self.mcp.is_some() {
            WorkKind::Mcp
        } else if self.ask.is_some() {
            WorkKind::Ask
        } else if self.wait.is_some() {
            WorkKind::Wait
        } else {
            WorkKind::Worker
        }
    }

    /// Whether its jobs are questions or waits, which nothing works on.
    pub(crate) fn only_waits(&self) -> bool {
        matches!(self.kind(), WorkKind::Ask | WorkKind::Wait)
    }

    /// Whether its jobs, or those of them that meet a rule's `if`, must be approved before they are queued.
    pub fn needs_approval(&self) -> bool {
        self.approval.as_ref().is_some_and(|approval| *approval != Requirement::NotRequired)
    }

    /// Its name without what a run adds to that, as in `pytest+timeout` or `mcp.tides.forecast+changed`.
    pub fn base_name(&self) -> &str {
        self.name.split_once('+').map_or(&self.name, |(base, _)| base)
    }

    /// The `if` of each of its approval rules.
    pub fn approval_conditions(&self) -> impl Iterator<Item = &Expr> {
        let rules = match &self.approval {
            Some(Requirement::Rules(rules)) => rules.as_slice(),
            Some(Requirement::Required | Requirement::NotRequired) | None => &[],
        };
        rules.iter().filter_map(|rule| rule.condition.as_ref())
    }

    /// Whether its command must run without the network.
    pub(crate) fn lacks_network(&self) -> bool {
        self.network == Some(false)
    }

    /// Whether its jobs' outputs hold [`Self::EXIT_CODE`]. Any other command succeeds only with 0.
    pub(crate) fn has_exit_code(&self) -> bool {
        self.run.is_some() && !self.reports.is_empty()
    }

    /// Refuses a declaration that no job could follow.
    pub fn check(&self) -> Result<()> {
        let bad = |fault: String| {
            Err(Error::new(Code::BadCapability, format!("capability {}: {fault}", self.name)))
        };
        super::Id::new(&self.name)?;
        if self.name.contains('@') {
            return bad("a name cannot hold `@`".into());
        }
        let ways = [
            self.run.is_some(),
            self.prompt.is_some(),
            self.worker.is_some(),
            self.ask.is_some(),
            self.wait.is_some(),
        ];
        if ways.iter().filter(|has| **has).count() > 1 {
            return bad("it can have only one of `run`, `prompt`, `worker`, `ask` and `wait`".into());
        }
        if self.mcp.is_some() && ways.contains(&true) {
            return bad("an MCP server's tool has no other way to do its work".into());
        }
        if self.prompt.is_none() && (self.system.is_some() || self.agent.is_some()) {
            return bad("`system` and `agent` need a `prompt`".into());
        }
        if let Some(name) = self.file_schemas.keys().find(|name| !self.files.contains_key(*name)) {
            return bad(format!("`{name}` has a schema, but is not among its `files`"));
        }
        if self.lacks_network() && self.run.is_none() && self.agent.is_none() {
            return bad(
                "`network: false` can be enforced only on a command, which has `run`, or on an `agent`"
                    .into(),
            );
        }
        if let Some((format, _)) = self.reports.iter().find(|(_, paths)| paths.as_slice().is_empty()) {
            return bad(format!("`reports` names no path for `{format}`"));
        }
        let report_paths = self.reports.values().flat_map(ReportPaths::as_slice);
        let asset_paths = self.assets.iter().map(|asset| &asset.path);
        if let Some(path) = self.files.values().chain(report_paths).chain(asset_paths).find(|p| !is_inside(p))
        {
            return bad(format!("the path `{path}` must be relative, without `..`"));
        }
        match &self.run {
            Some(Program::Argv(argv)) if argv.is_empty() => return bad("`run` names no program".into()),
            Some(Program::Shell(text)) if text.contains("${{") => {
                return bad("a `run` string goes to the shell and cannot hold `${{ }}`; use a list".into());
            }
            _ => {}
        }
        if let Some(Err(error)) = self.approval.as_ref().map(Requirement::check) {
            return bad(error.message().to_owned()).map_err(|fault| fault.with_hint(error.hint()));
        }
        crate::value::check(&crate::value::to_value(self))?;
        self.input.iter().chain(&self.output).chain(self.file_schemas.values()).try_for_each(Schema::check)
    }

    /// Validates a job's inputs, which sit at the pointer `place` in its contract.
    pub(crate) fn check_inputs(&self, inputs: &Value, place: &str) -> Result<()> {
        let Some(schema) = &self.input else { return Ok(()) };
        let [feedback, previous] = Self::REWORK_INPUTS;
        validate_without(schema, inputs, &[feedback, previous, Self::TURN_INPUT], place)
    }

    /// Validates what a job that succeeded has produced.
    pub(crate) fn check_outcome(&self, outcome: &Outcome) -> Result<()> {
        let mut measured: Vec<&str> = self.reports.keys().map(|report| report.output_key()).collect();
        if self.has_exit_code() {
            measured.push(Self::EXIT_CODE);
        }
        let output = outcome.output.as_ref().unwrap_or(&Value::Null);
        self.output.as_ref().map_or(Ok(()), |schema| validate_without(schema, output, &measured, "/output"))
    }
}

/// Validates `value` apart from those of the machine's own `keys` that the schema does not declare.
pub(super) fn validate_without(schema: &Schema, value: &Value, keys: &[&str], place: &str) -> Result<()> {
    let hidden: Vec<_> =
        keys.iter().filter(|key| value.get(key).is_some() && !schema.mentions(key)).collect();
    match value.as_object().filter(|_| !hidden.is_empty()) {
        Some(fields) => {
            let shown = fields.iter().filter(|(key, _)| !hidden.contains(&&key.as_str()));
            schema.validate(&shown.map(|(key, field)| (key.clone(), field.clone())).collect(), place)
        }
        None => schema.validate(value, place),
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        humantime::parse_duration(text).map(Self).map_err(|_| {
            Error::new(Code::BadInput, format!("`{text}` is not a length of time, such as 30s or 10m"))
        })
    }
}

serde_as_text!(Span, { "type": "string", "examples": ["30s", "10m"] });

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@sha256:{}", self.name, self.digest)
    }
}

impl FromStr for Pin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('@').filter(|(_, digest)| digest.starts_with("sha256:"));
        let parts = parts.and_then(|(name, digest)| Some((name, digest.parse().ok()?)));
        parts.map(|(name, digest)| Self { name: name.to_owned(), digest }).ok_or_else(|| {
            Error::new(Code::UnknownCapability, format!("`{text}` is not of the form name@sha256:DIGEST"))
        })
    }
}

serde_as_text!(Pin, { "type": "string", "pattern": "^[^@]+@sha256:[0-9a-f]{64}$" });
