//! Workflows and capabilities as people write them. The comments here become the published schemas'.
//!
//! A field that is a bare `Value` is read later, part by part, so that each mistake gets its own message.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::contract::{Report, ReportPaths, Requirement, Retry, Span};
use crate::value::is_default;
use crate::workflow::{Budget, OnError};

/// A graph of steps, each of which runs as a job in the ledger.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "Workflow", extend("required" = ["steps"]))]
pub struct WorkflowFile {
    /// For editors. It has no effect.
    #[serde(rename = "$schema")]
    pub(super) _schema: Option<String>,
    /// Defaults to the file's stem.
    pub(super) name: Option<String>,
    pub(super) description: Option<String>,
    /// What a run is given.
    pub(super) inputs: Option<SchemaSource>,
    /// What a run returns, by name. The files among them are copied out.
    pub(super) outputs: Map<String, Value>,
    /// The most reworks in one run (4).
    pub(super) max_reworks: Option<u32>,
    /// The reworks after which `stalled` is true (2).
    pub(super) stall_after: Option<u32>,
    /// The most jobs that run at once.
    pub(super) concurrency: Option<std::num::NonZeroU32>,
    pub(super) budget: Option<Budget>,
    /// Gives each run its own checkout of the workspace's git repository.
    #[schemars(with = "Option<Short<bool, WorktreeEntry>>")]
    pub(super) worktree: Option<Value>,
    /// When a server starts a run, once the workflow is declared.
    #[schemars(with = "Option<ScheduleEntry>")]
    pub(super) schedule: Option<Value>,
    /// What the steps of this file get unless they say otherwise. Questions and waits get none of it.
    #[schemars(with = "Option<DefaultsEntry>")]
    pub(super) defaults: Option<Value>,
    /// The workflow's own numbers, each a CEL expression.
    #[schemars(with = "BTreeMap<String, Short<String, f64>>")]
    pub(super) metrics: Map<String, Value>,
    #[schemars(with = "BTreeMap<String, StepEntry>")]
    pub(super) steps: Map<String, Value>,
    /// Steps that run once the run's end is known, whatever it is. They can read `run.state`.
    #[schemars(with = "BTreeMap<String, StepEntry>")]
    pub(super) finally: Map<String, Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Worktree")]
pub(super) struct WorktreeEntry {
    /// The files and folders that git ignores and that the checkout gets a copy of.
    pub(super) copy: Names,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Schedule", extend("required" = ["cron"]))]
pub(super) struct ScheduleEntry {
    /// Five fields: minute, hour, day of the month, month and day of the week.
    pub(super) cron: Option<String>,
    /// The zone in which `cron` is read, such as Asia/Tokyo (UTC).
    pub(super) timezone: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Defaults")]
pub(super) struct DefaultsEntry {
    pub(super) timeout: Option<Span>,
    pub(super) retry: Option<Retries>,
    /// Each variable goes to every command that does not name it.
    pub(super) env: Option<Variables>,
}

/// The `from` of a workflow's input.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct FromEntry {
    pub(super) last: Option<String>,
    pub(super) all: Option<String>,
    pub(super) since: Option<Span>,
    pub(super) output: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Repeat", extend("required" = ["until", "max"]))]
pub(super) struct RepeatEntry {
    /// Ends the loop when true. It sees `output`, `files`, `turn` and `previous`.
    pub(super) until: Option<Condition>,
    /// The most turns. The step fails if `until` is still false after the last.
    pub(super) max: Option<std::num::NonZeroU32>,
    /// The wait between turns.
    pub(super) every: Option<Span>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Wait")]
pub(super) struct WaitEntry {
    /// A time in RFC 3339, or `${{ }}` that gives one.
    pub(super) until: Option<String>,
    /// The name of the signal, as `jobledger signal` sends it.
    pub(super) signal: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Step")]
pub(super) struct StepEntry {
    /// A capability: capabilities/NAME.yaml beside the workflow, one in the ledger, or a built-in one.
    pub(super) uses: Option<String>,
    /// The file of a workflow to run as this step. `with` gives its inputs, and its outputs are the `output`.
    pub(super) workflow: Option<String>,
    /// Starts when all of these have settled, and is skipped if any was.
    pub(super) needs: Names,
    /// Starts when all of these have settled, and is skipped only if all were.
    pub(super) needs_any: Names,
    /// Skips the step when false.
    #[serde(rename = "if")]
    pub(super) condition: Option<Condition>,
    /// The job's inputs.
    pub(super) with: Option<Map<String, Value>>,
    /// A list, or an expression that gives one. Each item gets a job, which sees `item` and `index`.
    pub(super) for_each: Option<Value>,
    /// The most jobs of the `for_each` that run at once.
    pub(super) concurrency: Option<std::num::NonZeroU32>,
    /// The capabilities that the steps in this step's output may use.
    pub(super) plan: Option<Names>,
    /// What the step's model may call: capabilities, and the tools of MCP servers.
    #[schemars(with = "Option<OneOrMore<Short<String, ToolEntry>>>")]
    pub(super) tools: Option<Value>,
    /// The most turns that a model with `tools` may take (25).
    pub(super) max_turns: Option<std::num::NonZeroU32>,
    /// A condition on measured output, or a list of them with names and weights.
    #[schemars(with = "Option<OneOrMore<Short<Condition, GateEntry>>>")]
    pub(super) gate: Option<Value>,
    /// Lets the run succeed although this gate was skipped.
    pub(super) optional: bool,
    /// Routes after a pass. The first that applies is taken.
    #[schemars(with = "Option<OneOrMore<Short<Ending, RouteEntry>>>")]
    pub(super) then: Option<Value>,
    /// Routes after a failed gate or job. The first that applies is taken.
    #[schemars(with = "Option<OneOrMore<Short<Ending, RouteEntry>>>")]
    pub(super) on_fail: Option<Value>,
    /// Keeps this step's result through reworks, until the named upstream step runs again.
    pub(super) frozen_to: Option<String>,
    pub(super) on_error: OnError,
    /// Does the step again until a condition holds.
    #[schemars(with = "Option<RepeatEntry>")]
    pub(super) repeat: Option<Value>,
    /// `false` runs the step even when `--reuse` has a result for it.
    pub(super) reuse: Option<bool>,
    #[serde(flatten)]
    pub(super) declaration: Declaration,
}

/// A tool has one of `uses`, `name` and `mcp`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Tool")]
pub(super) struct ToolEntry {
    /// A capability, to which the other keys add as they do in a step.
    pub(super) uses: Option<String>,
    /// The name of a tool that the other keys spell out.
    pub(super) name: Option<String>,
    /// A server under `mcp` in jobledger.yaml. It stands for all of that server's tools that are not denied.
    pub(super) mcp: Option<String>,
    #[serde(flatten)]
    pub(super) declaration: Declaration,
}

/// One kind of work. The file's stem is its name.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "Capability")]
pub struct CapabilityFile {
    /// For editors. It has no effect.
    #[serde(rename = "$schema")]
    pub(super) _schema: Option<String>,
    /// Needed only where there is no file name, as on standard input.
    pub(super) name: Option<String>,
    #[serde(flatten)]
    pub(super) declaration: Declaration,
}

/// The keys that a step and a capability file share.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Declaration {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) description: Option<String>,
    /// A command. A list is argv and may hold `${{ }}`. A string may not: it is a script for bash, or for
    /// the interpreter that its `#!` line names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<RunEntry>,
    /// A Jinja template for a model: a file's name, or the text itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) prompt: Option<String>,
    /// A Jinja template for the model's system prompt: a file's name, or the text itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) system: Option<String>,
    /// A coding agent under `agents` in jobledger.yaml, which is given `prompt` in place of a model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) agent: Option<String>,
    /// The queue that outside workers claim from, or the name of a registered function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) worker: Option<String>,
    /// A question for a person: a Jinja template, or the name of a file that holds one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ask: Option<String>,
    /// A length of time, a time or a signal to wait for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Short<Span, WaitEntry>>")]
    pub(super) wait: Option<Value>,
    /// The output of a question, or of a wait for a signal, once its `timeout` has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) default: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) input: Option<SchemaSource>,
    /// With this, a command's standard output is read as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) output: Option<SchemaSource>,
    /// The paths of the files or folders that a job produces, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) files: BTreeMap<String, FileEntry>,
    /// The tool reports to read into the output, by format: a path, a glob or a list of them.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) reports: BTreeMap<Report, ReportPaths>,
    /// Scripts and data beside this file, which appear under `${{ assets }}`.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) assets: Names,
    /// The folders of the workspace that a job may change.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) write_scope: Names,
    /// The files and folders of the workspace that a command may read, besides its `workdir` and `write_scope`.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) read_scope: Names,
    /// `false` takes the network away from a command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) network: Option<bool>,
    /// Runs the command in this folder of the workspace, which it may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) workdir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) env: Option<Variables>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) approval: Option<Requirement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) timeout: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) retry: Option<Retries>,
}

impl Declaration {
    pub(super) fn says_how_it_runs(&self) -> bool {
        let Self { run, prompt, agent, worker, ask, wait, .. } = self;
        run.is_some() || wait.is_some() || [prompt, agent, worker, ask].iter().any(|text| text.is_some())
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Gate", extend("required" = ["if"]))]
pub(super) struct GateEntry {
    pub(super) name: Option<String>,
    #[serde(rename = "if")]
    pub(super) condition: Option<Condition>,
    /// Its share of the run's score (1).
    pub(super) weight: Option<f64>,
}

/// One effect, perhaps with a condition.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Route")]
pub(super) struct RouteEntry {
    #[serde(rename = "if")]
    pub(super) condition: Option<Condition>,
    /// Runs these steps again: this one, or ones upstream of it.
    pub(super) rework: Option<Names>,
    /// Runs a step whose routes decide for this one.
    pub(super) call: Option<String>,
    /// Stops, and hands the run to a person with this report.
    pub(super) halt: Option<String>,
    /// Records the failure and goes on.
    #[serde(rename = "continue")]
    pub(super) goes_on: Option<bool>,
    /// Goes on with a null result, and the run can still succeed.
    pub(super) ignore: Option<bool>,
    /// Ends the run.
    pub(super) fail: Option<bool>,
    /// How often this `rework` may be taken. It then leaves `max_reworks` alone.
    pub(super) max: Option<std::num::NonZeroU32>,
}

crate::value::words! { Ending { Continue = "continue", Fail = "fail", Halt = "halt", Ignore = "ignore", } }

/// A JSON Schema, a map of properties, or the name of a file that holds either.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a JSON Schema, a map of properties or a file's name")]
pub(super) enum SchemaSource {
    File(String),
    InPlace(Map<String, Value>),
}

/// A path, or a path with the schema that the JSON or YAML in it must fit.
#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a path, or `{path: PATH, schema: SCHEMA}`")]
#[schemars(rename = "File")]
pub(super) enum FileEntry {
    Path(String),
    Checked { path: String, schema: Option<SchemaSource> },
}

impl FileEntry {
    pub(super) fn path(&self) -> &String {
        match self {
            Self::Path(path) | Self::Checked { path, .. } => path,
        }
    }
}

/// A CEL expression.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a condition, such as `output.n > 0`")]
pub(super) enum Condition {
    Source(String),
    Constant(bool),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected shell text, or a list of strings (quote any that holds `: `)")]
#[schemars(rename = "Command")]
pub(super) enum RunEntry {
    Shell(#[schemars(with = "Word")] String),
    Argv(#[schemars(with = "Vec<Word>")] Vec<String>),
}

/// The names of host variables to pass through, or a map of values.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a list of host variables, or a map of `NAME: value` or `NAME: {from: HOST_NAME}`"
)]
pub(super) enum Variables {
    Passed(Vec<String>),
    Set(
        #[schemars(with = "BTreeMap<String, Short<Word, crate::contract::Env>>")]
        BTreeMap<String, Option<crate::contract::Env>>,
    ),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of retries, or `{times: 3, backoff: 2s}`")]
pub(super) enum Retries {
    Times(u32),
    Full(Retry),
}

impl From<Retries> for Retry {
    fn from(written: Retries) -> Self {
        match written {
            Retries::Times(times) => Self { times, backoff: None },
            Retries::Full(retry) => retry,
        }
    }
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a name or a list of names")]
pub(super) enum Names {
    Several(Vec<String>),
    One(String),
}

impl Names {
    pub(super) fn as_slice(&self) -> &[String] {
        match self {
            Self::Several(names) => names,
            Self::One(name) => std::slice::from_ref(name),
        }
    }
}

impl Default for Names {
    fn default() -> Self {
        Self::Several(Vec::new())
    }
}

/// Any scalar, taken as it is spelt.
#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["string", "number", "boolean", "null"]))]
struct Word;

/// For the schemas: either form.
#[derive(JsonSchema)]
#[schemars(untagged, inline, description = "")]
#[expect(dead_code, reason = "it only describes a shape")]
enum Short<S, L> {
    Short(S),
    Long(L),
}

type OneOrMore<T> = Short<T, Vec<T>>;
