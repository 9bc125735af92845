//! Finds the type of an expression, and reports what is wrong with it.
//!
//! After a report the type is [`Type::Any`], so that one mistake causes one message.

use std::rc::Rc;

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr as Node, IdedExpr, LiteralValue, operators,
};

use super::guard::Guards;
use super::order::StepOrder;
use super::types::{Shape, TEXT, Type};
use super::{functions, handoff::Signature};
use crate::Error;
use crate::value::expr::tree::{IN_ORDER, WEIGHED, selection};
use crate::value::{Expr, Template, ValueTemplate};
use crate::workflow::Severity;
use crate::workflow::findings::{Findings, Place, fault};

/// The steps that `steps` holds.
#[derive(Clone, Copy)]
pub(super) struct Graph<'a> {
    pub(super) order: &'a StepOrder<'a>,
    pub(super) signatures: &'a [Rc<Signature>],
    /// The step whose expressions these are. The workflow's outputs have none, and see every step.
    pub(super) reader: Option<usize>,
    pub(super) is_plan: bool,
}

/// The scope of the expressions at one place.
pub(super) struct Inference<'a> {
    pub(super) findings: &'a mut Findings,
    pub(super) graph: Option<Graph<'a>>,
    /// How to report what is legal, but would give a wrong result without a word.
    pub(super) slip: Severity,
    /// The root names and loop variables. The last of a name hides the others.
    pub(super) names: Vec<(String, Type)>,
    pub(super) guards: Guards,
    /// Whether the value goes to a required input, which makes reading an optional field an error.
    pub(super) is_required: bool,
    /// Opens each message, where the place alone does not say which step it is about.
    pub(super) preamble: String,
    /// Set once an expression demands the result of a step that may have none.
    pub(super) may_lack_result: bool,
    /// The step that ignores its failures, if the current expression has read the result of one.
    pub(super) ignoring_step: Option<String>,
    place: Place,
}

impl<'a> Inference<'a> {
    pub(super) fn new(findings: &'a mut Findings, graph: Option<Graph<'a>>, slip: Severity) -> Self {
        Self {
            findings,
            graph,
            slip,
            names: Vec::new(),
            guards: Guards::default(),
            is_required: false,
            preamble: String::new(),
            may_lack_result: false,
            ignoring_step: None,
            place: Place::default(),
        }
    }

    pub(super) fn bind(&mut self, name: &str, kind: Type) {
        self.names.push((name.to_owned(), kind));
    }

    /// Binds `output` and `files`, as far as a step's or a turn's `result` has them.
    pub(super) fn bind_result(&mut self, result: &Type) {
        for name in ["output", "files"] {
            if let Some((kind, _)) = Shape::of(result).field(name) {
                self.bind(name, kind);
            }
        }
    }

    pub(super) fn bound(&self, name: &str) -> Option<&Type> {
        self.names.iter().rfind(|(known, _)| known == name).map(|(_, kind)| kind)
    }

    pub(super) fn expr(&mut self, expr: &Expr, place: &Place) -> Type {
        self.place = place.near(expr.source());
        self.ignoring_step = None;
        let tree = expr.tree().map_err(|error| match unspellable_name(expr.source()) {
            Some(name) if !self.is_in_plan() => error
                .with_hint(format!("CEL spells only a to z after a dot: write `[\"{name}\"]` for `.{name}`")),
            _ => error,
        });
        let tree = self.findings.ok(&self.place, tree);
        tree.map_or(Type::Any, |tree| self.node(&tree.root))
    }

    pub(super) fn is_in_plan(&self) -> bool {
        self.graph.is_some_and(|graph| graph.is_plan)
    }

    pub(super) fn condition(&mut self, condition: &Expr, place: &Place) {
        let kind = self.expr(condition, place);
        self.expect_bool(&kind);
    }

    /// Takes `condition` to be true from here on.
    pub(super) fn assume(&mut self, condition: Option<&Expr>) {
        if let Some(Ok(tree)) = condition.map(Expr::tree) {
            self.guards.assume(&tree.root, true);
        }
    }

    pub(super) fn template(&mut self, template: &Template, place: &Place) -> Type {
        if let Some(expr) = template.sole_expr() {
            return self.expr(expr, place);
        }
        if template.exprs().next().is_some() {
            template.exprs().for_each(|expr| drop(self.expr(expr, place)));
            return TEXT;
        }
        if self.findings.ok(place, template.check()).is_none() {
            return Type::Any;
        }
        if self.looks_like_an_expression(template.source()) {
            let hint = "write `${{ … }}`, or `${{ '…' }}` for the text itself";
            self.findings.add(self.slip, place.clone(), fault("this is plain text, not an expression", hint));
        }
        Type::one_of([template.source()])
    }

    /// Whether text has the wrong braces, or none around a step or input that exists.
    fn looks_like_an_expression(&self, text: &str) -> bool {
        let is_bare = match text.splitn(3, '.').collect::<Vec<_>>()[..] {
            ["steps", name, _] => self.graph.is_some_and(|graph| graph.order.index.contains_key(name)),
            ["inputs", name, ..] => {
                self.bound("inputs").and_then(Type::shape).is_some_and(|all| all.fields.contains_key(name))
            }
            _ => false,
        };
        is_bare
            || ["{{ steps.", "{{ inputs.", "${ steps.", "${ inputs."].iter().any(|start| text.contains(start))
    }

    pub(super) fn value(&mut self, value: &ValueTemplate, place: &Place) -> Type {
        match value {
            ValueTemplate::Plain(plain) => Type::of_value(plain),
            ValueTemplate::Text(template) => self.template(template, place),
            ValueTemplate::List(items) => {
                let items: Vec<_> =
                    items.iter().enumerate().map(|(at, item)| self.value(item, &place.at(at))).collect();
                Type::list(Type::any_of(items.into_iter().map(Type::unwrapped)))
            }
            ValueTemplate::Object(fields) => {
                if fields.iter().any(|(key, _)| key == "sha256") && value.exprs().next().is_some() {
                    self.place = place.clone();
                    self.refuse_claim();
                }
                Type::object(fields.iter().map(|(key, field)| (key, self.value(field, &place.at(key)))))
            }
        }
    }

    /// Records a problem at `words` in the current expression.
    pub(super) fn report(&mut self, severity: Severity, words: &str, error: Error) -> Type {
        let error = if self.preamble.is_empty() { error } else { error.within(&self.preamble) };
        self.findings.add(severity, self.place.near(words), error);
        Type::Any
    }

    pub(super) fn expect_bool(&mut self, kind: &Type) {
        if !kind.is_unknown() && !kind.members().iter().any(|one| matches!(one, Type::Bool)) {
            let hint = match kind {
                Type::Optional(_) => "end it with `.hasValue()` or `.orValue(false)`",
                _ => "compare it with something, as in `size(x) > 0` or `x != \"\"`",
            };
            self.report(
                Severity::Error,
                "",
                fault(format!("a condition must be a boolean, but this is {kind}"), hint),
            );
        }
    }

    pub(super) fn node(&mut self, node: &IdedExpr) -> Type {
        if let Some((operand, key)) = selection(node) {
            return self.selection(node, operand, key);
        }
        match &node.expr {
            Node::Ident(name) => self.name(name),
            Node::Literal(LiteralValue::Boolean(_)) => Type::Bool,
            Node::Literal(LiteralValue::Int(_)) => Type::Int,
            Node::Literal(LiteralValue::Double(_)) => Type::Double,
            Node::Literal(LiteralValue::Null) => Type::Null,
            Node::Literal(LiteralValue::String(text)) => Type::one_of([text.inner()]),
            Node::Call(call) => self.call(call),
            Node::Comprehension(each) => self.comprehension(each),
            Node::List(list) => {
                let items: Vec<_> = list.elements.iter().map(|item| self.node(item).unwrapped()).collect();
                Type::list(Type::any_of(items))
            }
            Node::Map(map) => self.map(map.entries.iter().map(|entry| &entry.expr)),
            Node::Struct(_) => self.report(
                Severity::Error,
                "{",
                fault("there are no message types", "write a map: `{\"key\": value}`"),
            ),
            Node::Literal(_) | Node::Select(_) | Node::Unspecified => Type::Any,
        }
    }

    fn call(&mut self, call: &CallExpr) -> Type {
        match (call.func_name.as_str(), call.args.as_slice()) {
            (IN_ORDER | WEIGHED | operators::NOT_STRICTLY_FALSE, [inner]) => self.node(inner),
            (operators::CONDITIONAL, [condition, yes, no]) => {
                let kind = self.node(condition);
                self.expect_bool(&kind);
                Type::any_of([self.under(condition, true, yes), self.under(condition, false, no)])
            }
            // CEL drops an error on either side if the other decides, so each side guards the other.
            (operator @ (operators::LOGICAL_AND | operators::LOGICAL_OR), [left, right]) => {
                for (side, other) in [(left, right), (right, left)] {
                    let kind = self.under(other, operator == operators::LOGICAL_AND, side);
                    self.expect_bool(&kind);
                }
                Type::Bool
            }
            _ => functions::call(self, call),
        }
    }

    /// The type of `node` where `condition` has the given truth.
    fn under(&mut self, condition: &IdedExpr, truth: bool, node: &IdedExpr) -> Type {
        let mark = self.guards.mark();
        self.guards.assume(condition, truth);
        let kind = self.node(node);
        self.guards.restore(mark);
        kind
    }

    fn comprehension(&mut self, each: &ComprehensionExpr) -> Type {
        let range = self.node(&each.iter_range);
        let item = match &range {
            Type::List(item) => (**item).clone(),
            Type::Object(_) | Type::File | Type::Union(_) => Type::Any,
            _ if range.is_unknown() => Type::Any,
            _ => self.report(
                Severity::Error,
                "",
                fault(format!("cannot loop over {range}"), "use a list or a map"),
            ),
        };
        let outer = self.names.len();
        let start = self.node(&each.accu_init);
        self.bind(&each.accu_var, start.clone());
        self.bind(&each.iter_var, item);
        let step = self.node(&each.loop_step);
        self.names.truncate(outer);
        self.bind(&each.accu_var, Type::any_of([start, step]));
        let result = self.node(&each.result);
        self.names.truncate(outer);
        result
    }

    /// A reference in a planner's output is measured from its folder. One computed later would escape that.
    fn refuse_claim(&mut self) {
        if self.is_in_plan() {
            let message = "a plan cannot compute a map that may have the key `sha256`";
            self.report(Severity::Error, "", fault(message, "use fixed keys, and pass a file as a whole"));
        }
    }

    fn map<'e>(&mut self, entries: impl Iterator<Item = &'e EntryExpr>) -> Type {
        let mut fields = Vec::new();
        let mut has_fixed_keys = true;
        for entry in entries {
            let EntryExpr::MapEntry(entry) = entry else { continue };
            match (self.node(&entry.key), self.node(&entry.value)) {
                (Type::Text(Some(key)), value) if key.len() == 1 => fields.push((key[0].clone(), value)),
                _ => has_fixed_keys = false,
            }
        }
        if !has_fixed_keys || fields.iter().any(|(key, _)| key == "sha256") {
            self.refuse_claim();
        }
        if has_fixed_keys { Type::object(fields) } else { Shape::open().into() }
    }
}

/// The first name after a dot in `source` that only brackets can spell.
fn unspellable_name(source: &str) -> Option<&str> {
    let ends_a_name = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_';
    let after_dots = source.split('.').skip(1).map(|rest| rest.trim_start_matches('?'));
    after_dots.filter_map(|rest| rest.split(ends_a_name).next()).find(|name| !name.is_ascii())
}
