//! A workflow as a picture: Mermaid or DOT, with its routes as dashed edges.

use std::collections::{HashMap, HashSet};
use std::fmt::Write as _;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Effect, Step, Workflow};
use crate::contract::{Wait, WorkKind};
use crate::value::{is_default, words};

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
    /// Absent for a step that does its own work, or is only a gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Option<NodeKind>,
    /// The step that includes this one's workflow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: Option<String>,
    /// Whether it is a step of `finally`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finally: bool,
}

words! {
    /// The key by which a step waits for something else to do its work.
    #[non_exhaustive]
    NodeKind { Ask = "ask", Wait = "wait", Workflow = "workflow", }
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
    /// The route's own limit, or the most turns of a `repeat`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max: Option<u32>,
}

words! {
    /// The key that an edge comes from.
    #[non_exhaustive]
    EdgeKind { Needs = "needs", NeedsAny = "needs_any", Rework = "rework", Call = "call", Repeat = "repeat", Includes = "includes", }
}

impl Diagram {
    /// The diagram of every step. That of an included workflow is named after its caller, as `CALLER.STEP`.
    pub fn of(workflow: &Workflow) -> Self {
        let mut diagram = Self { name: workflow.name.clone(), nodes: Vec::new(), edges: Vec::new() };
        diagram.add(workflow, None);
        diagram
    }

    /// As a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        // Ids are numbered because a step may be called `end` or `style`, which Mermaid reserves.
        let ids: HashMap<&str, usize> = self.nodes.iter().map(|node| node.name.as_str()).zip(1..).collect();
        let escape = mermaid_text;
        let mut text = String::from("flowchart TD\n");
        for (number, (indent, part)) in self.layout().into_iter().enumerate() {
            let line = match part {
                Part::Open(title) => format!("subgraph g{number}[\"{}\"]", escape(title)),
                Part::Close => "end".to_owned(),
                Part::Node(node) => {
                    let (open, close) = match node.shape() {
                        Shape::Plain => ("[", "]"),
                        Shape::Gate => ("{{", "}}"),
                        Shape::Question => ("[/", "/]"),
                        Shape::Wait => ("([", "])"),
                        Shape::Workflow => ("[[", "]]"),
                    };
                    format!(
                        "s{}{open}\"{}\"{close}",
                        ids[node.name.as_str()],
                        node.lines(escape).join("<br>")
                    )
                }
            };
            let _ = writeln!(text, "{:indent$}{line}", "");
        }
        for edge in &self.edges {
            let (Some(from), Some(to)) = (ids.get(edge.from.as_str()), ids.get(edge.to.as_str())) else {
                continue;
            };
            let label = edge.label().map(|label| format!("|\"{}\"|", escape(&label))).unwrap_or_default();
            let arrow = match edge.kind {
                EdgeKind::Needs | EdgeKind::NeedsAny => "-->",
                EdgeKind::Rework | EdgeKind::Call | EdgeKind::Repeat => "-.->",
                EdgeKind::Includes => "---",
            };
            let _ = writeln!(text, "  s{from} {arrow}{label} s{to}");
        }
        text
    }

    /// In Graphviz's language.
    pub fn dot(&self) -> String {
        let escape =
            |text: &str| printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let mut text = format!("digraph \"{}\" {{\n  node [shape=box, style=rounded];\n", escape(&self.name));
        for (number, (indent, part)) in self.layout().into_iter().enumerate() {
            let line = match part {
                Part::Open(title) => format!("subgraph cluster_{number} {{ label=\"{}\";", escape(title)),
                Part::Close => "}".to_owned(),
                Part::Node(node) => {
                    let shape = match node.shape() {
                        Shape::Plain => "",
                        Shape::Gate => ", shape=hexagon",
                        Shape::Question => ", shape=parallelogram",
                        Shape::Wait => ", shape=ellipse",
                        Shape::Workflow => ", peripheries=2",
                    };
                    format!(
                        "\"{}\" [label=\"{}\"{shape}];",
                        escape(&node.name),
                        node.lines(escape).join("\\n")
                    )
                }
            };
            let _ = writeln!(text, "{:indent$}{line}", "");
        }
        for edge in &self.edges {
            let mut keys = Vec::from_iter(edge.label().map(|label| format!("label=\"{}\"", escape(&label))));
            match edge.kind {
                EdgeKind::Needs | EdgeKind::NeedsAny => {}
                EdgeKind::Call | EdgeKind::Repeat => keys.push("style=dashed".into()),
                EdgeKind::Rework => keys.push("style=dashed, constraint=false".into()),
                EdgeKind::Includes => keys.push("arrowhead=none".into()),
            }
            let keys = if keys.is_empty() { String::new() } else { format!(" [{}]", keys.join(", ")) };
            let _ = writeln!(text, "  \"{}\" -> \"{}\"{keys};", escape(&edge.from), escape(&edge.to));
        }
        text + "}\n"
    }

    /// Adds the steps of a workflow that the step `caller` includes, or of the outermost one.
    fn add(&mut self, workflow: &Workflow, caller: Option<&str>) {
        let full_name =
            |name: &str| caller.map_or_else(|| name.to_owned(), |caller| format!("{caller}.{name}"));
        let called: HashSet<_> = workflow
            .steps
            .iter()
            .flat_map(DiagramEdge::all_of)
            .filter(|edge| edge.kind == EdgeKind::Call)
            .map(|edge| edge.to)
            .collect();
        for step in workflow.all_steps() {
            let name = full_name(&step.name);
            let within = caller.map(str::to_owned);
            self.nodes.push(DiagramNode { name: name.clone(), within, ..DiagramNode::of(workflow, step) });
            if let Some(caller) = caller
                && step.all_needs().next().is_none()
                && !called.contains(&step.name)
            {
                self.edges.push(DiagramEdge::new(caller.to_owned(), name.clone(), EdgeKind::Includes));
            }
            for edge in DiagramEdge::all_of(step) {
                self.edges.push(DiagramEdge { from: full_name(&edge.from), to: full_name(&edge.to), ..edge });
            }
            if let Some(repeat) = &step.repeat {
                let turn = DiagramEdge::new(name.clone(), name.clone(), EdgeKind::Repeat);
                self.edges.push(DiagramEdge { max: Some(repeat.max), ..turn });
            }
            if let Some(included) = workflow.included(step) {
                self.add(included, Some(&name));
            }
        }
    }

    /// The nodes in order, each with its indent, and a frame around each included workflow and `finally`.
    fn layout(&self) -> Vec<(usize, Part<'_>)> {
        let mut parts = Vec::new();
        // The callers whose frames are open. `None` is the frame of `finally`.
        let mut open: Vec<Option<&str>> = Vec::new();
        let indent = |open: &[Option<&str>]| 2 * open.len() + 2;
        for (at, node) in self.nodes.iter().enumerate() {
            let within = node.within.as_deref();
            while open.last().is_some_and(|frame| *frame != within) {
                open.pop();
                parts.push((indent(&open), Part::Close));
            }
            if node.finally && open.is_empty() {
                parts.push((indent(&open), Part::Open("finally")));
                open.push(None);
            }
            parts.push((indent(&open), Part::Node(node)));
            if self.nodes.get(at + 1).is_some_and(|next| next.within.as_ref() == Some(&node.name)) {
                parts.push((indent(&open), Part::Open(&node.name)));
                open.push(Some(&node.name));
            }
        }
        while open.pop().is_some() {
            parts.push((indent(&open), Part::Close));
        }
        parts
    }
}

/// One line of a diagram's list of nodes.
enum Part<'d> {
    /// The start of a frame, with its title.
    Open(&'d str),
    Node(&'d DiagramNode),
    Close,
}

enum Shape {
    Plain,
    Gate,
    Question,
    Wait,
    Workflow,
}

impl DiagramNode {
    pub(super) fn of(workflow: &Workflow, step: &Step) -> Self {
        let capability = workflow.capability(step);
        let kind = match capability.map(|capability| capability.kind()) {
            Some(WorkKind::Ask) => Some(NodeKind::Ask),
            Some(WorkKind::Wait) => Some(NodeKind::Wait),
            Some(
                WorkKind::Command | WorkKind::Model | WorkKind::Agent | WorkKind::Mcp | WorkKind::Worker,
            ) => None,
            None => step.workflow.is_some().then_some(NodeKind::Workflow),
        };
        let notes = [
            step.condition.as_ref().map(|condition| format!("if {condition}")),
            step.for_each.is_some().then(|| "for each".to_owned()),
            workflow.included(step).map(|included| format!("workflow {}", included.name)),
            capability
                .and_then(|found| found.ask.as_ref())
                .map(|question| format!("asks {}", question.trim())),
            capability.and_then(|found| found.wait.as_ref()).map(|wait| match wait {
                Wait::For(length) => format!("waits {length}"),
                Wait::Until(time) => format!("waits until {time}"),
                Wait::Signal(name) => format!("waits for the signal {name}"),
            }),
            step.repeat.as_ref().map(|repeat| match repeat.every {
                Some(every) => format!("every {every} until {}", repeat.until),
                None => format!("until {}", repeat.until),
            }),
            (!step.plan.is_empty()).then(|| format!("plans {}", step.plan.join(", "))),
            capability.and_then(|found| found.agent.as_ref()).map(|agent| format!("agent {agent}")),
            tools_note(workflow, step),
            step.frozen_to.as_ref().map(|anchor| format!("frozen to {anchor}")),
            capability.is_some_and(|found| found.needs_approval()).then(|| "approval".to_owned()),
            step.on_fail.iter().any(|route| route.effect == Effect::Ignore).then(|| "may fail".to_owned()),
        ];
        Self {
            name: step.name.clone(),
            gate: !step.gate.is_empty(),
            notes: notes.into_iter().flatten().collect(),
            kind,
            within: None,
            finally: workflow.finally.iter().any(|last| last.name == step.name),
        }
    }

    fn shape(&self) -> Shape {
        match self.kind {
            _ if self.gate => Shape::Gate,
            Some(NodeKind::Ask) => Shape::Question,
            Some(NodeKind::Wait) => Shape::Wait,
            Some(NodeKind::Workflow) => Shape::Workflow,
            None => Shape::Plain,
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
        Self { from, to, kind, condition: None, max: None }
    }

    pub(super) fn all_of(step: &Step) -> Vec<Self> {
        let mut edges = Vec::new();
        for (needs, kind) in [(&step.needs, EdgeKind::Needs), (&step.needs_any, EdgeKind::NeedsAny)] {
            edges.extend(needs.iter().map(|need| Self::new(need.clone(), step.name.clone(), kind)));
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
                max: route.max,
            }));
        }
        edges
    }

    pub(crate) fn is_route(&self) -> bool {
        matches!(self.kind, EdgeKind::Rework | EdgeKind::Call)
    }

    pub(crate) fn label(&self) -> Option<String> {
        let mut label = match (self.kind, &self.condition) {
            (EdgeKind::Needs | EdgeKind::Includes, _) => return None,
            (EdgeKind::NeedsAny, _) => "any".into(),
            (kind, None) => kind.to_string(),
            (kind, Some(condition)) => format!("{kind} if {}", shorten(condition)),
        };
        if let Some(max) = self.max {
            let _ = write!(label, ", at most {max}");
        }
        Some(label)
    }
}

/// The names of a step's tools, with those of its MCP servers in place of their many tools.
fn tools_note(workflow: &Workflow, step: &Step) -> Option<String> {
    let is_own = |key: &&String| workflow.capabilities.get(*key).is_some_and(|tool| tool.mcp.is_none());
    let own = step.tools.iter().filter(is_own).map(|key| Step::tool_name(key).to_owned());
    let names: Vec<_> = own.chain(step.mcp_servers.iter().map(|server| format!("mcp {server}"))).collect();
    (!names.is_empty()).then(|| format!("tools {}", names.join(", ")))
}

/// `text` on one line.
/// Text that stays text within the quotes of a Mermaid label.
pub(crate) fn mermaid_text(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _.,=!()'+-".contains(c);
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn shorten(text: &str) -> String {
    let line = printable(text);
    line.char_indices()
        .nth(LABEL_CHARS_MAX)
        .map_or_else(|| line.clone(), |(end, _)| format!("{}…", &line[..end]))
}
