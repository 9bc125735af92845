//! What a step's expressions can see, and the gates behind `run.passed` and `run.score`.

use std::borrow::Cow::{self, Borrowed, Owned};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::draft::as_previous;
use super::group::{GroupId, StepGroup};
use super::node::{NodeId, NodePhase, StepResult};
use super::{ROOT, Run};
use crate::contract::Outcome;
use crate::error::listed;
use crate::value::{Expr, Scope, weight};

/// A failed gate quotes a value that it read only if it is this short.
const QUOTED_BYTES_MAX: usize = 200;

type Found<'a> = Option<(usize, Cow<'a, Value>)>;

pub(super) struct StepScope<'a> {
    run: &'a Run,
    group: GroupId,
    /// Absent for the workflow's outputs.
    node: Option<NodeId>,
    /// The turn of a step that repeats, and what the turn before it produced.
    turn: Option<(u32, Option<&'a Outcome>)>,
    item: Option<(usize, &'a Value)>,
    result: Option<&'a StepResult>,
    upstream: OnceCell<Standing>,
}

/// How some steps have fared.
#[derive(Default)]
pub(super) struct Standing {
    earned: f64,
    possible: f64,
    /// The steps that failed, or whose gate has no result and is not optional.
    pub faults: Vec<NodeId>,
}

impl<'a> StepScope<'a> {
    /// What the outputs of the workflow whose steps are `group` see.
    pub fn of_group(run: &'a Run, group: GroupId) -> Self {
        Self { run, group, node: None, turn: None, item: None, result: None, upstream: OnceCell::new() }
    }

    pub fn new(run: &'a Run, node: NodeId) -> Self {
        Self { node: Some(node), ..Self::of_group(run, run.nodes[node].group) }
    }

    pub fn with_turn(self, turn: u32, previous: Option<&'a Outcome>) -> Self {
        Self { turn: Some((turn, previous)), ..self }
    }

    pub fn with_item(self, item: Option<(usize, &'a Value)>) -> Self {
        Self { item, ..self }
    }

    pub fn with_result(self, result: &'a StepResult) -> Self {
        Self { result: Some(result), ..self }
    }

    /// The deepest value along `path`, and how much of the path leads to it.
    pub fn resolve(&self, path: &[String]) -> Found<'_> {
        let (mut depth, mut value) = self.lookup(path)?;
        while let Some(key) = path.get(depth).filter(|key| value.get(key).is_some()) {
            value = match value {
                Borrowed(value) => Borrowed(&value[key]),
                Owned(mut value) => Owned(value[key].take()),
            };
            depth += 1;
        }
        Some((depth, value))
    }

    /// The short values that a condition read, by their paths.
    pub fn values_read(&self, condition: &Expr) -> BTreeMap<String, Value> {
        let short = |path: &[String]| {
            let (depth, value) = self.resolve(path)?;
            (depth == path.len() && weight(&value) <= QUOTED_BYTES_MAX)
                .then(|| (path.join("."), value.into_owned()))
        };
        condition.paths().filter_map(short).collect()
    }

    /// The same in words, as in ` (output.coverage is 31)`.
    pub fn measured(&self, condition: &Expr) -> String {
        let values =
            self.values_read(condition).into_iter().map(|(path, value)| format!("{path} is {value}"));
        Some(listed(values))
            .filter(|text| !text.is_empty())
            .map_or(String::new(), |text| format!(" ({text})"))
    }

    fn frame(&self) -> &StepGroup {
        &self.run.groups[self.run.groups[self.group].frame]
    }

    fn run_field(&self, name: &str) -> Option<Value> {
        let upstream = || {
            let nodes =
                || self.node.map_or_else(|| self.run.steps_under(self.group), |node| self.run.upstream(node));
            self.upstream.get_or_init(|| self.run.standing(&nodes()))
        };
        Some(match name {
            "id" => self.run.id.as_str().into(),
            "started_at" => self.run.start.started_at?.to_string().into(),
            "date" => self.run.start.date.as_deref()?.into(),
            "state" => self.run.conclusion.as_ref()?.state.name().into(),
            "reworks" if self.frame().subflow.is_some() => self.frame().reworks.total.into(),
            "reworks" => self.run.reworks.into(),
            "passed" => upstream().faults.is_empty().into(),
            "score" => upstream().score().unwrap_or(100.0).into(),
            _ => return None,
        })
    }
}

impl Scope for StepScope<'_> {
    fn lookup(&self, path: &[String]) -> Found<'_> {
        let run = self.run;
        let value = match path.first()?.as_str() {
            "inputs" => Borrowed(run.inputs_of(self.group)),
            "turn" => Owned(self.turn?.0.into()),
            "previous" => Owned(self.turn?.1.map(as_previous).unwrap_or_default()),
            "item" => Borrowed(self.item?.1),
            "index" => Owned(self.item?.0.into()),
            "output" => Borrowed(self.result?.output().unwrap_or(&Value::Null)),
            "files" => Borrowed(run.files(self.node?, self.result?)),
            "stalled" => {
                let StepGroup { reworks, workflow, .. } = self.frame();
                Owned((reworks.total - reworks.calm_at >= workflow.stall_after).into())
            }
            "steps" => return Some(run.lookup_steps(self.group, path, 1)),
            "run" => match path.get(1).and_then(|name| self.run_field(name)) {
                Some(field) => return Some((2, Owned(field))),
                None => Owned(
                    ["id", "reworks", "passed", "score", "started_at", "date", "state"]
                        .into_iter()
                        .filter_map(|name| Some((name, self.run_field(name)?)))
                        .collect(),
                ),
            },
            _ => return None,
        };
        Some((1, value))
    }
}

impl Run {
    pub(super) fn files<'r>(&self, node: NodeId, result: &'r StepResult) -> &'r Value {
        result.files(self.capability(node).map(|capability| &capability.files))
    }

    /// Steps that run only when called do not count.
    pub(super) fn standing(&self, nodes: &[NodeId]) -> Standing {
        self.standing_within(None, nodes)
    }

    /// The first step that stands failed in the subflows of a called step.
    pub(super) fn fault_inside(&self, called: NodeId) -> Option<NodeId> {
        let inside = self.with_descendants(self.children(called));
        self.standing_within(Some(called), &inside).faults.first().copied()
    }

    /// Counts the steps that are, or are nearest inside, the `called` step.
    fn standing_within(&self, called: Option<NodeId>, nodes: &[NodeId]) -> Standing {
        let mut standing = Standing::default();
        for &node in nodes {
            let state = &self.nodes[node];
            let step = self.step(node);
            let is_left_out = step.optional && matches!(state.phase, NodePhase::Skipped);
            if is_left_out || self.called_step_around(node) != called {
                continue;
            }
            let held = state.current().map_or(&[][..], |result| &result.gates);
            // A workflow that was never opened has no steps in the run, so its parent answers for their gates.
            let unopened =
                self.included(node).filter(|_| state.current().is_none() && state.subflows.is_empty());
            let unmet = unopened.map(|workflow| workflow.required_gates()).unwrap_or_default();
            standing.possible +=
                step.gate.iter().chain(unmet.iter().copied()).map(|gate| gate.weight).sum::<f64>();
            standing.earned += step
                .gate
                .iter()
                .zip(held)
                .filter(|(_, held)| **held)
                .map(|(gate, _)| gate.weight)
                .sum::<f64>();
            let is_fault = match state.current() {
                Some(result) => result.failure.is_some() && !result.is_ignored,
                None => !step.gate.is_empty() || !unmet.is_empty(),
            };
            // The parent answers for all that is in a subflow which failed.
            if is_fault && self.subflows_above(node).all(|subflow| subflow.failure.is_none()) {
                standing.faults.push(node);
            }
        }
        standing
    }

    /// Every step that `node` rests on: its needs and their plans, its planners, and its caller. A step of
    /// `finally` rests on all the other steps too.
    fn upstream(&self, node: NodeId) -> Vec<NodeId> {
        let mut found = BTreeSet::new();
        if Some(self.frame(node)) == self.finally {
            found.extend(self.steps_under(ROOT));
        }
        let mut stack = vec![node];
        while let Some(node) = stack.pop() {
            let state = &self.nodes[node];
            let needs = self.with_descendants(state.needs.iter().copied());
            let above = needs.into_iter().chain(state.caller).chain(self.groups[state.group].planner);
            stack.extend(above.filter(|node| found.insert(*node)));
        }
        found.into_iter().collect()
    }

    /// Answers for `path`, whose first `depth` names lead to the steps of `group`.
    fn lookup_steps(&self, group: GroupId, path: &[String], depth: usize) -> (usize, Cow<'_, Value>) {
        let Some(name) = path.get(depth) else { return (depth, Owned(self.group_value(group))) };
        let found = self.groups_seen_from(group).find_map(|group| group.by_name.get(name));
        let Some(&node) = found else { return (depth, Owned(json!({}))) };
        let state = &self.nodes[node];
        let field = match (path.get(depth + 1).map(String::as_str), state.current(), state.plan) {
            (Some("output"), Some(result), _) => result.output().map(Borrowed),
            (Some("files"), Some(result), _) => Some(Borrowed(self.files(node, result))),
            (Some("steps"), Some(_), Some(plan)) => return self.lookup_steps(plan, path, depth + 2),
            (Some("state"), ..) => Some(Owned(self.plain_state(node).into())),
            (Some("passed"), ..) => Some(Owned(self.has_passed(node).into())),
            _ => None,
        };
        field.map_or_else(|| (depth + 1, Owned(self.step_value(node))), |field| (depth + 2, field))
    }

    /// The groups whose steps `steps` holds in an expression of `group`.
    fn groups_seen_from(&self, group: GroupId) -> impl Iterator<Item = &StepGroup> {
        let others = (Some(group) == self.finally).then_some(ROOT);
        std::iter::once(group).chain(others).map(|group| &self.groups[group])
    }

    fn group_value(&self, group: GroupId) -> Value {
        let steps = self.groups_seen_from(group).flat_map(|group| &group.by_name);
        steps.map(|(name, node)| (name, self.step_value(*node))).collect()
    }

    fn step_value(&self, node: NodeId) -> Value {
        let mut value = Map::new();
        value.insert("state".into(), self.plain_state(node).into());
        value.insert("passed".into(), self.has_passed(node).into());
        if let Some(result) = self.nodes[node].current() {
            let output = result.output().or(result.is_ignored.then_some(&Value::Null));
            value.extend(output.map(|output| ("output".into(), output.clone())));
            value.insert("files".into(), self.files(node, result).clone());
            value.extend(self.nodes[node].plan.map(|plan| ("steps".into(), self.group_value(plan))));
        }
        value.into()
    }

    fn plain_state(&self, node: NodeId) -> &'static str {
        self.result_state(node).name()
    }

    /// Whether a step passed, and so did the steps below it.
    fn has_passed(&self, node: NodeId) -> bool {
        let state = &self.nodes[node];
        state.current().is_some()
            && !state.has_failed()
            && self.standing(&self.with_descendants(self.children(node))).faults.is_empty()
    }
}

impl Standing {
    /// From 0 to 100, to two decimal places. `None` if there are no gates.
    pub fn score(&self) -> Option<f64> {
        (self.possible > 0.0).then(|| (self.earned / self.possible * 10_000.0).round().abs() / 100.0)
    }
}
