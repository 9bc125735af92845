//! A workflow with everything that it refers to read in: the form that a run pins.
//!
//! It is stored in the ledger, so a field added later must have a default.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::contract::{Capability, Env, Program, Span, Wait};
use crate::value::{Expr, Schema, Template, ValueTemplate, is_default, words};

/// A graph of steps, with the capabilities that they use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Workflow {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// The schema of the object of inputs, with their defaults.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Option<Schema>,
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: BTreeMap<String, ValueTemplate>,
    pub max_reworks: u32,
    /// The reworks after which `stalled` is true.
    pub stall_after: u32,
    /// The most jobs that run at once.
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Budget,
    /// Whether each run gets its own checkout of the workspace's git repository.
    #[serde(skip_serializing_if = "is_default")]
    pub worktree: bool,
    /// The files and folders that git ignores and that a new checkout gets a copy of, from the repository's top.
    #[serde(skip_serializing_if = "is_default")]
    pub worktree_copy: Vec<String>,
    /// When a server starts a run of it, once it is declared.
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: Option<Schedule>,
    /// Where each input that has a `from` gets its value when the run is not given one.
    #[serde(skip_serializing_if = "is_default")]
    pub input_sources: BTreeMap<String, InputSource>,
    /// In the order in which they were written.
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: Vec<Metric>,
    /// In the order in which they were written.
    pub steps: Vec<Step>,
    /// The steps that run once the end is known. They need only each other, and share no name with `steps`.
    #[serde(skip_serializing_if = "is_default")]
    pub finally: Vec<Step>,
    /// Each distinct capability, by the key that [`Step::capability`] and [`Step::plan`] hold.
    pub capabilities: BTreeMap<String, Arc<Capability>>,
    /// Each workflow that one of its own steps includes, by the key that [`Step::workflow`] holds. Each is
    /// whole: it has its own capabilities and included workflows.
    #[serde(skip_serializing_if = "is_default")]
    pub workflows: BTreeMap<String, Arc<Workflow>>,
}

/// The times at which a workflow is due.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// Five fields: minute, hour, day of the month, month and day of the week.
    pub cron: String,
    /// The name of the zone in which `cron` is read, such as `Asia/Tokyo` or `UTC`.
    pub timezone: String,
}

/// The earlier runs from which an input takes its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum InputSource {
    /// That output of the workflow's latest run that succeeded.
    Last { workflow: String, output: String },
    /// A list of that output of each run that succeeded within `since`.
    All { workflow: String, since: Span, output: String },
}

/// One of a workflow's own numbers. Its expression sees what the workflow's `outputs` see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Metric {
    pub name: String,
    pub value: Expr,
}

/// What a run's jobs may spend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Option<u64>,
    /// US dollars.
    #[serde(skip_serializing_if = "is_default")]
    pub usd: Option<f64>,
}

/// One node of the graph. Each execution of it is a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Step {
    pub name: String,
    /// A key of [`Workflow::capabilities`]. A step with neither this nor `workflow` is only a gate.
    #[serde(skip_serializing_if = "is_default")]
    pub capability: Option<String>,
    /// A key of [`Workflow::workflows`]: the workflow whose steps this one runs as a group.
    #[serde(skip_serializing_if = "is_default")]
    pub workflow: Option<String>,
    /// Whether the capability was spelt out in the step, so that its `run` and `env` see the step's scope.
    #[serde(skip_serializing_if = "is_default")]
    pub in_place: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub needs: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub needs_any: Vec<String>,
    #[serde(rename = "if", skip_serializing_if = "is_default")]
    pub condition: Option<Expr>,
    #[serde(skip_serializing_if = "is_default")]
    pub with: BTreeMap<String, ValueTemplate>,
    #[serde(skip_serializing_if = "is_default")]
    pub for_each: Option<ValueTemplate>,
    /// The most jobs of this step's `for_each` that run at once.
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Option<u32>,
    /// The keys of the capabilities that the steps in this one's output may use. Empty if it does not plan.
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Vec<String>,
    /// The keys of the capabilities that the step's model may call. A run adds those of `mcp_servers` as it starts.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Vec<String>,
    /// The host's names for the MCP servers whose tools the step's model may call.
    #[serde(skip_serializing_if = "is_default")]
    pub mcp_servers: Vec<String>,
    /// The most turns that the model of a step with tools may take. The loader writes the default here.
    #[serde(skip_serializing_if = "is_default")]
    pub max_turns: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub gate: Vec<Gate>,
    /// Whether the run can succeed although this step's gate was skipped.
    #[serde(skip_serializing_if = "is_default")]
    pub optional: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub then: Vec<Route>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_fail: Vec<Route>,
    #[serde(skip_serializing_if = "is_default")]
    pub frozen_to: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_error: OnError,
    #[serde(skip_serializing_if = "is_default")]
    pub repeat: Option<Repeat>,
    /// Whether `--reuse` may give the step an earlier run's result.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub reuse: bool,
}

/// Does a step again until a condition holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Repeat {
    /// Sees a turn's result as a gate does, and `turn` and `previous`.
    pub until: Expr,
    /// The most turns, at least 1. The step fails if `until` is still false after the last.
    pub max: u32,
    /// The wait between turns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub every: Option<Span>,
}

/// One condition of a step's gate. A gate written as a bare condition has its step's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Gate {
    pub name: String,
    #[serde(rename = "if")]
    pub condition: Expr,
    /// Its share of the run's score.
    pub weight: f64,
}

/// Where the work goes after a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Route {
    #[serde(rename = "if", default, skip_serializing_if = "is_default")]
    pub condition: Option<Expr>,
    pub effect: Effect,
    /// How often a rework route may be taken. With this, it leaves `max_reworks` alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max: Option<u32>,
}

/// What taking a route does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    /// Runs these steps again, and everything downstream of them.
    Rework(Vec<String>),
    /// Runs a step whose routes decide for the caller.
    Call(String),
    /// Records the failure and goes on.
    Continue,
    /// Goes on with a null result, and the run can still succeed.
    Ignore,
    /// Hands the run to a person, with this report.
    Halt(Template),
    /// Ends the run.
    Fail,
}

words! {
    /// What a failure of the machinery does to the run.
    #[derive(Default)]
    #[non_exhaustive]
    OnError { #[default] Interrupt = "interrupt", Continue = "continue", }
}

impl Workflow {
    /// What `step` runs, if it runs anything.
    pub fn capability(&self, step: &Step) -> Option<&Arc<Capability>> {
        self.capabilities.get(step.capability.as_ref()?)
    }

    /// The workflow that `step` includes, if it includes one.
    pub fn included(&self, step: &Step) -> Option<&Arc<Self>> {
        self.workflows.get(step.workflow.as_ref()?)
    }

    /// Those in `steps`, then those in `finally`.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().chain(&self.finally)
    }

    /// This workflow, then each that it includes at any depth.
    pub fn all_workflows(&self) -> Vec<&Self> {
        let mut all = vec![self];
        for included in self.workflows.values() {
            all.extend(included.all_workflows());
        }
        all
    }

    /// The capabilities of this workflow and of each that it includes at any depth.
    pub fn all_capabilities(&self) -> impl Iterator<Item = &Arc<Capability>> {
        self.all_workflows().into_iter().flat_map(|workflow| workflow.capabilities.values())
    }

    /// The gates, at any depth, that a run of this workflow must pass: not optional ones, nor those of called steps.
    pub(crate) fn required_gates(&self) -> Vec<&Gate> {
        let mut called = BTreeSet::new();
        for route in self.steps.iter().flat_map(Step::routes) {
            if let Effect::Call(name) = &route.effect {
                called.insert(name);
            }
        }
        let mut gates = Vec::new();
        for step in self.steps.iter().filter(|step| !step.optional && !called.contains(&step.name)) {
            gates.extend(&step.gate);
            gates.extend(self.included(step).into_iter().flat_map(|included| included.required_gates()));
        }
        gates
    }

    /// Whether it, or a workflow that it includes, has a gate.
    pub(crate) fn has_gates(&self) -> bool {
        self.all_workflows().iter().flat_map(|workflow| &workflow.steps).any(|step| !step.gate.is_empty())
    }

    /// Every expression in the workflow that can read a result of one of its own steps.
    pub(crate) fn exprs(&self) -> Vec<Expr> {
        let mut exprs: Vec<Expr> = self.outputs.values().flat_map(ValueTemplate::exprs).cloned().collect();
        exprs.extend(self.metrics.iter().map(|metric| metric.value.clone()));
        for step in self.all_steps() {
            let values = step.with.values().chain(&step.for_each).flat_map(ValueTemplate::exprs);
            exprs.extend(values.chain(&step.condition).chain(step.verdict_exprs()).cloned());
            exprs.extend(self.capability(step).into_iter().flat_map(|work| command_exprs(work)));
        }
        exprs
    }
}

/// The expressions in a capability's `run`, `env` and `wait`.
pub(crate) fn command_exprs(capability: &Capability) -> Vec<Expr> {
    let arguments = match &capability.run {
        Some(Program::Argv(arguments)) => arguments.as_slice(),
        Some(Program::Shell(_)) | None => &[],
    };
    let variables = capability.env.values().filter_map(|env| match env {
        Env::Value(text) => Some(text),
        Env::Host { .. } => None,
    });
    let time = match &capability.wait {
        Some(Wait::For(time) | Wait::Until(time)) => Some(time),
        Some(Wait::Signal(_)) | None => None,
    };
    let mut exprs = Vec::new();
    for text in arguments.iter().chain(variables).chain(time) {
        exprs.extend(Template::new(text).exprs().cloned());
    }
    exprs
}

impl Budget {
    /// These limits, and those of `other` where there is none, so that raising one never lifts the other.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { tokens: self.tokens.or(other.tokens), usd: self.usd.or(other.usd) }
    }
}

impl Default for Workflow {
    fn default() -> Self {
        Self {
            name: String::new(),
            description: None,
            inputs: None,
            outputs: BTreeMap::new(),
            max_reworks: 4,
            stall_after: 2,
            concurrency: None,
            budget: Budget::default(),
            worktree: false,
            worktree_copy: Vec::new(),
            schedule: None,
            input_sources: BTreeMap::new(),
            metrics: Vec::new(),
            steps: Vec::new(),
            finally: Vec::new(),
            capabilities: BTreeMap::new(),
            workflows: BTreeMap::new(),
        }
    }
}

impl Default for Step {
    fn default() -> Self {
        Self {
            name: String::new(),
            capability: None,
            workflow: None,
            in_place: false,
            needs: Vec::new(),
            needs_any: Vec::new(),
            condition: None,
            with: BTreeMap::new(),
            for_each: None,
            concurrency: None,
            plan: Vec::new(),
            tools: Vec::new(),
            mcp_servers: Vec::new(),
            max_turns: None,
            gate: Vec::new(),
            optional: false,
            then: Vec::new(),
            on_fail: Vec::new(),
            frozen_to: None,
            on_error: OnError::default(),
            repeat: None,
            reuse: true,
        }
    }
}

impl Step {
    /// The name of the tool whose key in [`Self::tools`] this is: what it was called in the workflow, or
    /// `SERVER.TOOL` for an MCP server's.
    pub(crate) fn tool_name(key: &str) -> &str {
        key.split_once('+').map_or(key, |(name, _)| name)
    }

    /// The names in `needs`, then those in `needs_any`.
    pub(crate) fn all_needs(&self) -> impl Iterator<Item = &String> {
        self.needs.iter().chain(&self.needs_any)
    }

    /// The expressions that see the step's own result: those of its gate, its routes and its `repeat`.
    pub(crate) fn verdict_exprs(&self) -> impl Iterator<Item = &Expr> {
        let gates = self.gate.iter().map(|gate| &gate.condition);
        let conditions = self.routes().flat_map(|route| &route.condition);
        let reports = self.routes().filter_map(|route| match &route.effect {
            Effect::Halt(report) => Some(report),
            Effect::Rework(_) | Effect::Call(_) | Effect::Continue | Effect::Ignore | Effect::Fail => None,
        });
        let until = self.repeat.iter().map(|repeat| &repeat.until);
        gates.chain(conditions).chain(until).chain(reports.flat_map(Template::exprs))
    }

    /// The routes in `then`, then those in `on_fail`.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.then.iter().chain(&self.on_fail)
    }
}
