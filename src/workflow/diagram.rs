//! A workflow as a picture: Mermaid or DOT, with its routes as dashed edges.

use std::collections::HashMap;
use std::fmt::Write as _;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Effect, Step, Workflow};
use crate::value::words;

/// A longer condition is cut short in a label.
const LABEL_CHARS_MAX: usize = 48;

/// The steps of a workflow and the edges between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diagram {
    pub name: String,
    pub nodes: Vec<DiagramNode>,
    pub edges: Vec<DiagramEdge>,
}

/// One box of a diagram.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DiagramNode {
    pub name: String,
    pub gate: bool,
    /// What else sets the step apart, such as `approval` or its `if`.
    pub notes: Vec<String>,
}

/// An edge in the direction that the work moves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DiagramEdge {
    pub from: String,
    pub to: String,
    pub kind: EdgeKind,
    /// The route's condition.
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

words! {
    /// The key that an edge comes from.
    #[non_exhaustive]
    EdgeKind { Needs = "needs", NeedsAny = "needs_any", Rework = "rework", Call = "call", }
}

impl Diagram {
    /// The diagram of every step.
    pub fn of(workflow: &Workflow) -> Self {
        Self {
            name: workflow.name.clone(),
            nodes: workflow.steps.iter().map(|step| DiagramNode::of(workflow, step)).collect(),
            edges: workflow.steps.iter().flat_map(DiagramEdge::all_of).collect(),
        }
    }

    /// As a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        // Ids are numbered because a step may be called `end` or `style`, which Mermaid reserves.
        let ids: HashMap<&str, usize> = self.nodes.iter().map(|node| node.name.as_str()).zip(1..).collect();
        let escape = |text: &str| -> String {
            let is_plain = |c: char| c.is_alphanumeric() || " _.,=!()'+-".contains(c);
            text.chars()
                .map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) })
                .collect()
        };
        let mut text = String::from("flowchart TD\n");
        for (node, id) in self.nodes.iter().zip(1..) {
            let (open, close) = if node.gate { ("{{", "}}") } else { ("[", "]") };
            let _ = writeln!(text, "  s{id}{open}\"{}\"{close}", node.lines(escape).join("<br>"));
        }
        for edge in &self.edges {
            let (Some(from), Some(to)) = (ids.get(edge.from.as_str()), ids.get(edge.to.as_str())) else {
                continue;
            };
            let label = edge.label().map(|label| format!("|\"{}\"|", escape(&label))).unwrap_or_default();
            let _ = writeln!(text, "  s{from} {}{label} s{to}", if edge.is_route() { "-.->" } else { "-->" });
        }
        text
    }

    /// In Graphviz's language.
    pub fn dot(&self) -> String {
        let escape =
            |text: &str| printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let mut text = format!("digraph \"{}\" {{\n  node [shape=box, style=rounded];\n", escape(&self.name));
        for node in &self.nodes {
            let shape = if node.gate { ", shape=hexagon" } else { "" };
            let _ = writeln!(
                text,
                "  \"{}\" [label=\"{}\"{shape}];",
                escape(&node.name),
                node.lines(escape).join("\\n")
            );
        }
        for edge in &self.edges {
            let style = match edge.kind {
                EdgeKind::Needs | EdgeKind::NeedsAny => "",
                EdgeKind::Call => ", style=dashed",
                EdgeKind::Rework => ", style=dashed, constraint=false",
            };
            let keys = edge
                .label()
                .map(|label| format!(" [label=\"{}\"{style}]", escape(&label)))
                .unwrap_or_default();
            let _ = writeln!(text, "  \"{}\" -> \"{}\"{keys};", escape(&edge.from), escape(&edge.to));
        }
        text + "}\n"
    }
}

impl DiagramNode {
    pub(super) fn of(workflow: &Workflow, step: &Step) -> Self {
        let notes = [
            step.condition.as_ref().map(|condition| format!("if {condition}")),
            step.for_each.is_some().then(|| "for each".to_owned()),
            (!step.plan.is_empty()).then(|| format!("plans {}", step.plan.join(", "))),
            step.frozen_to.as_ref().map(|anchor| format!("frozen to {anchor}")),
            workflow
                .capability(step)
                .is_some_and(|found| found.needs_approval())
                .then(|| "approval".to_owned()),
        ];
        Self {
            name: step.name.clone(),
            gate: !step.gate.is_empty(),
            notes: notes.into_iter().flatten().collect(),
        }
    }

    fn lines(&self, escape: impl Fn(&str) -> String) -> Vec<String> {
        std::iter::once(escape(&self.name))
            .chain(self.notes.iter().map(|note| escape(&shorten(note))))
            .collect()
    }
}

impl DiagramEdge {
    pub(super) fn new(from: String, to: String, kind: EdgeKind) -> Self {
        Self { from, to, kind, condition: None }
    }

    pub(super) fn all_of(step: &Step) -> Vec<Self> {
        let mut edges = Vec::new();
        for (needs, kind) in [(&step.needs, EdgeKind::Needs), (&step.needs_any, EdgeKind::NeedsAny)] {
            edges.extend(needs.iter().map(|need| Self {
                from: need.clone(),
                to: step.name.clone(),
                kind,
                condition: None,
            }));
        }
        for route in step.routes() {
            let (targets, kind) = match &route.effect {
                Effect::Rework(targets) => (targets.as_slice(), EdgeKind::Rework),
                Effect::Call(callee) => (std::slice::from_ref(callee), EdgeKind::Call),
                Effect::Continue | Effect::Ignore | Effect::Halt(_) | Effect::Fail => continue,
            };
            let condition = || route.condition.as_ref().map(ToString::to_string);
            edges.extend(targets.iter().map(|to| Self {
                from: step.name.clone(),
                to: to.clone(),
                kind,
                condition: condition(),
            }));
        }
        edges
    }

    pub(crate) fn is_route(&self) -> bool {
        matches!(self.kind, EdgeKind::Rework | EdgeKind::Call)
    }

    pub(crate) fn label(&self) -> Option<String> {
        match (self.kind, &self.condition) {
            (EdgeKind::Needs, _) => None,
            (EdgeKind::NeedsAny, _) => Some("any".into()),
            (kind, None) => Some(kind.to_string()),
            (kind, Some(condition)) => Some(format!("{kind} if {}", shorten(condition))),
        }
    }
}

/// `text` on one line.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn shorten(text: &str) -> String {
    let line = printable(text);
    line.char_indices()
        .nth(LABEL_CHARS_MAX)
        .map_or_else(|| line.clone(), |(end, _)| format!("{}…", &line[..end]))
}
