//! Whether each name, field and step that an expression reads will be there.

use cel::common::ast::{Expr as Node, IdedExpr, LiteralValue, operators};

use super::infer::{Graph, Inference};
use super::order::StepOrder;
use super::types::{FieldPresence, Shape, Type};
use crate::error::{listed, nearest};
use crate::value::Expr;
use crate::value::expr::{ENV, tree::path_of};
use crate::workflow::findings::fault;
use crate::workflow::{Effect, OnError, Severity};

/// How a selection treats a field that is not there.
#[derive(Clone, Copy, PartialEq)]
enum Selection {
    Demand,
    Probe,
}

impl Inference<'_> {
    pub(super) fn name(&mut self, name: &str) -> Type {
        if let Some(kind) = self.bound(name) {
            // After `filter(x, x != null)`, or beside that test, `x` is not null.
            if self.guards.tests(name) && matches!(kind, Type::Union(_)) && self.ignoring_step.is_some() {
                return Type::any_of(kind.members().iter().filter(|one| !matches!(one, Type::Null)).cloned());
            }
            return kind.clone();
        }
        if ENV.types().find_type(name).is_some() {
            return Type::Any;
        }
        let mut names: Vec<_> = self.names.iter().map(|(name, _)| name.as_str()).collect();
        names.retain(|name| !name.starts_with(['@', '_']));
        let holds = |root: &&str| {
            self.bound(root).and_then(Type::shape).is_some_and(|shape| shape.fields.contains_key(name))
        };
        let is_step = self.graph.is_some_and(|graph| graph.order.index.contains_key(name));
        let hint = match (name, ["inputs", "output", "item"].into_iter().find(holds)) {
            (_, Some(root)) => format!("did you mean `{root}.{name}`?"),
            _ if is_step => format!("did you mean `steps.{name}`?"),
            ("item" | "index", _) => "it exists only in the `with`, `run` and `env` of a step with `for_each`; to leave items out, use `.filter(…)` there".into(),
            ("output" | "files" | "stalled", _) => {
                "it exists only in a gate or a route, and a gate alone or a prompt with only `files` has no `output`".into()
            }
            ("turn" | "previous", _) if !self.is_in_plan() => {
                "it exists only in the `with`, `run`, `env` and `until` of a step with `repeat`; after a rework, a command has `inputs.previous`".into()
            }
            ("matrix", _) if !self.is_in_plan() => "under `for_each`, the current value is `item`".into(),
            ("github" | "vars", _) if !self.is_in_plan() => "declare what the run needs under `inputs`".into(),
            ("True" | "False" | "None", _) => "write `true`, `false` or `null`".into(),
            ("workspace" | "assets" | "folder", _) => "it exists only in `run` and `env`".into(),
            ("steps" | "run", _) => {
                "a capability sees only its `inputs`; pass the value through `with`".into()
            }
            ("needs" | "jobs", _) => "an earlier step's result is `steps.NAME.output`".into(),
            ("env" | "secrets", _) => "pass a host variable to a command with `env: [NAME]`".into(),
            _ => match nearest(name, &names) {
                Some(similar) => format!("did you mean `{similar}`?"),
                None => format!("text needs quotes; the names here are {}", listed(&names)),
            },
        };
        self.report(Severity::Error, name, fault(format!("`{name}` is not defined here"), hint))
    }

    pub(super) fn selection(&mut self, node: &IdedExpr, operand: &IdedExpr, key: &str) -> Type {
        let is_test = matches!(&node.expr, Node::Select(select) if select.test);
        let owner = self.node(operand);
        let is_optional = matches!(owner, Type::Optional(_))
            || matches!(&node.expr, Node::Call(call) if call.func_name != operators::INDEX);
        let access = if is_test || is_optional { Selection::Probe } else { Selection::Demand };
        let field = match owner.unwrapped() {
            Type::Steps => self.step(key),
            Type::Step(step) => self.step_field(step, key, access),
            owner => self.field(&owner, path_of(node).as_deref().unwrap_or(&[key]), access),
        };
        match (is_test, is_optional) {
            (true, _) => Type::Bool,
            (false, true) => field.optional(),
            (false, false) => field,
        }
    }

    /// The type of the last key of `path` within its `owner`.
    fn field(&mut self, owner: &Type, path: &[&str], access: Selection) -> Type {
        let (key, parent) = path.split_last().expect("a path has its own key");
        if owner.is_unknown() || owner.members().iter().any(|one| matches!(one, Type::Optional(_))) {
            return Type::Any;
        }
        let shapes: Vec<_> = owner.members().iter().filter_map(Type::shape).collect();
        let found: Vec<_> = shapes.iter().filter_map(|shape| shape.field(key)).collect();
        if found.is_empty() && !self.guards.proves(path) {
            let subject =
                if parent.is_empty() { "the value".to_owned() } else { format!("`{}`", self.spell(parent)) };
            if path == ["run", "state"] && !self.is_in_plan() {
                let hint = "only a step of `finally` knows how the run ends; here, read `run.passed`";
                return self.report(Severity::Error, key, fault("`run` has no `state` yet", hint));
            }
            let error = match shapes.first() {
                Some(shape) => fault(
                    format!("{subject} has no `{key}`"),
                    undeclared_hint(shape, path, self.is_in_plan()),
                )
                .suggest(key, shapes.iter().flat_map(|shape| shape.fields.keys())),
                None => fault(
                    format!("{subject} is {owner}, so it has no `{key}`"),
                    match owner {
                        Type::List(_) => {
                            format!("take one item with `[0]`, or all with `.map(each, each.{key})`")
                        }
                        _ => format!("remove `.{key}`"),
                    },
                ),
            };
            let is_misspelt = nearest(key, shapes.iter().flat_map(|shape| shape.fields.keys())).is_some();
            let severity = match access {
                Selection::Demand => Severity::Error,
                Selection::Probe if is_misspelt => self.slip,
                Selection::Probe => Severity::Warning,
            };
            return self.report(severity, key, error);
        }
        let may_lack =
            found.len() < owner.members().len() || found.iter().any(|(_, p)| *p == FieldPresence::Optional);
        let may_be_null = owner.members().iter().any(|one| matches!(one, Type::Null));
        // `.?` and `has` fail on null too.
        if may_be_null && self.report_null(parent, key) {
            return Type::Any;
        }
        if may_lack && access == Selection::Demand && !parent.is_empty() && !self.guards.proves(path) {
            self.report_optional(key, parent, owner.members().len() > 1);
        }
        if found.is_empty() { Type::Any } else { Type::any_of(found.into_iter().map(|(kind, _)| kind)) }
    }

    /// Reports a threshold such as 0.8 on a report's coverage, which nearly any code would pass.
    pub(super) fn check_percent(&mut self, measured: &IdedExpr, threshold: &IdedExpr) {
        let (Some(graph), Node::Literal(LiteralValue::Double(share))) = (self.graph, &threshold.expr) else {
            return;
        };
        let step = match path_of(measured).as_deref() {
            Some(["output", "coverage"]) => graph.reader,
            Some(["steps", name, "output", "coverage"]) => graph.order.index.get(name).copied(),
            _ => None,
        };
        let share = *share.inner();
        if share > 0.0 && share <= 1.0 && step.is_some_and(|step| graph.signatures[step].has_coverage) {
            let hint = format!("did you mean {}?", (share * 1e4).round() / 100.0);
            self.report(self.slip, "coverage", fault("coverage is in percent, from 0 to 100", hint));
        }
    }

    /// Reports reading `key` from a `parent` that the engine itself may leave null. Returns whether it did.
    fn report_null(&mut self, parent: &[&str], key: &str) -> bool {
        if !parent.is_empty() && self.guards.reads(parent) {
            return false;
        }
        let owner =
            if parent.is_empty() { "the value".to_owned() } else { format!("`{}`", self.spell(parent)) };
        let error = if parent == ["previous"] && self.bound("turn").is_some() && !self.guards.reads(&["turn"])
        {
            let hint = format!("write `turn == 1 ? … : previous.{key}`");
            fault(format!("`previous` is null on the first turn, and then has no `{key}`"), hint)
        } else if let Some(step) = &self.ignoring_step {
            let passed = self.spell(&["steps", step, "passed"]);
            let hint =
                format!("guard it with `{passed}`, or leave failed items out with `.filter(x, x != null)`");
            fault(format!("{owner} is null where `{step}` has failed, and then has no `{key}`"), hint)
        } else {
            return false;
        };
        self.report(Severity::Error, key, error);
        true
    }

    /// A path as an expression must write it.
    fn spell(&self, path: &[&str]) -> String {
        let mut spelt = String::new();
        for key in path {
            if spelt.is_empty() {
                spelt.push_str(key);
            } else if key.is_ascii() || self.is_in_plan() {
                spelt.extend([".", key]);
            } else {
                spelt.extend(["[\"", key, "\"]"]);
            }
        }
        spelt
    }

    fn report_optional(&mut self, key: &str, parent: &[&str], has_variants: bool) {
        // A loop may range over a list that was filtered for the field.
        let is_loop_variable = !["inputs", "steps", "output", "item"].contains(&parent[0]);
        // A condition on the same object may be what tells whether the field is there.
        let may_be_guarded = self.guards.reads(parent);
        if is_loop_variable || has_variants && may_be_guarded {
            return;
        }
        let whole = self.spell(&[parent, &[key]].concat());
        let parent = self.spell(parent);
        let hint = if whole.ends_with(']') {
            format!(
                "write `{parent}[?\"{key}\"].orValue(…)`, guard it with `\"{key}\" in {parent}`, or make it required"
            )
        } else {
            format!("write `{parent}.?{key}.orValue(…)`, guard it with `has({whole})`, or make it required")
        };
        let (severity, consequence) = match self.is_required && !may_be_guarded {
            true => (Severity::Error, "there, but required here"),
            false => (Severity::Warning, "there, and this fails without it"),
        };
        self.report(severity, key, fault(format!("`{whole}` is optional {consequence}"), hint));
    }

    fn step(&mut self, name: &str) -> Type {
        let Some(Graph { order, reader, .. }) = self.graph.filter(|_| !self.findings.is_full()) else {
            return Type::Any;
        };
        match (order.index.get(name), reader) {
            (None, _) => self.report(Severity::Error, name, order.unknown(name)),
            (Some(step), _) if order.is_final(*step) && !reader.is_some_and(|at| order.is_final(at)) => {
                self.report(Severity::Error, name, order.runs_last(name))
            }
            (Some(step), Some(reader)) if order.is_final(reader) && !order.is_final(*step) => {
                Type::Step(*step)
            }
            (Some(step), Some(reader)) if order.is_out_of_reach(*step, reader) => {
                self.report(Severity::Error, name, order.not_upstream(name, reader))
            }
            (Some(step), _) => Type::Step(*step),
        }
    }

    fn step_field(&mut self, step: usize, key: &str, access: Selection) -> Type {
        let Some(graph) = self.graph else { return Type::Any };
        let producer = &graph.order.steps[step];
        let name = producer.name.as_str();
        let is_result = matches!(key, "output" | "files" | "steps");
        if is_result && access == Selection::Demand {
            match graph.reader {
                Some(reader) => self.check_has_result(graph.order, step, reader, key),
                None => self.may_lack_result |= graph.order.may_not_run(step) && self.guards.is_empty(),
            }
        }
        if key == "files" && producer.workflow.is_some() {
            let hint = format!("read `{}.NAME`", self.spell(&["steps", name, "output"]));
            return self.report(
                Severity::Error,
                key,
                fault("a workflow's files are among its outputs", hint),
            );
        }
        let mut result = &graph.signatures[step].result;
        let is_known_to_pass = ["passed", "state"].iter().any(|key| self.guards.reads(&["steps", name, key]));
        if is_result
            && !is_known_to_pass
            && producer.on_fail.iter().any(|route| route.effect == Effect::Ignore)
        {
            result = &graph.signatures[step].ignored;
            self.ignoring_step = Some(name.to_owned());
        }
        self.field(result, &["steps", name, key], access)
    }

    /// Reports a step whose result is read although it may have been skipped, or have failed and gone on.
    fn check_has_result(&mut self, order: &StepOrder, step: usize, reader: usize, key: &str) {
        let producer = &order.steps[step];
        let name = &order.steps[step].name;
        // Conditions on steps or on the run are how a workflow tells which branch it is on.
        let is_guarded = self.guards.reads(&["steps"]) || self.guards.reads(&["run"]);
        if is_guarded || self.guards.proves(&["steps", name, key]) || !order.cycles.is_empty() {
            return;
        }
        let whole = self.spell(&["steps", name]);
        let hint = || format!("write `{whole}.?{key}` with `.orValue(…)`, or guard it with `{whole}.passed`");
        if order.is_final(reader) && !order.is_final(step) {
            let message = format!("`finally` also runs when `{name}` has not, and then it has no `{key}`");
            self.report(Severity::Error, name, fault(message, hint()));
            return;
        }
        let cause = order.skipped_by(step, reader).filter(|_| order.is_upstream(step, reader));
        let cause = cause.filter(|cause| {
            !cause.condition.iter().flat_map(Expr::paths).any(|path| self.guards.reads(path))
        });
        let goes_on =
            producer.on_fail.iter().any(|route| route.effect == Effect::Continue) && producer.gate.is_empty();
        if let Some(cause) = cause {
            let severity = if self.guards.is_empty() { Severity::Error } else { Severity::Warning };
            let message =
                format!("`{name}` may be skipped by the `if` of `{}`, and then has no `{key}`", cause.name);
            self.report(severity, name, fault(message, hint()));
        } else if (goes_on || producer.on_error == OnError::Continue) && producer.for_each.is_none() {
            self.report(
                Severity::Warning,
                name,
                fault(format!("`{name}` may fail and go on, and then has no `{key}`"), hint()),
            );
        }
    }
}

fn undeclared_hint(shape: &Shape, path: &[&str], is_in_plan: bool) -> String {
    let fields = &shape.fields;
    let key = path[path.len() - 1];
    match path {
        ["steps", _, "output"] if !is_in_plan => {
            "a timer or a gate alone has none, nor has a prompt with `files` unless it declares `output`"
                .into()
        }
        ["steps", _, "output"] => {
            "a gate alone has none, nor has a prompt with `files` unless it declares `output`".into()
        }
        ["steps", _, "files", _] | ["files", _] if fields.is_empty() => {
            format!("declare it in that step: `files: {{{key}: PATH}}`")
        }
        ["steps", _, "output", _] | ["output", _] if fields.keys().eq(["text"]) => {
            "without an `output` schema, a step's output is {\"text\": …}; declare one to read JSON".into()
        }
        ["inputs", _] if fields.is_empty() => "declare it under `inputs`".into(),
        _ => format!("declare it, or use one of {}", listed(fields.keys())),
    }
}
