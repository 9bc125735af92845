//! Lineage: what led to a file or a job, and what was made from it.
//!
//! A file is followed by its digest, and a job by its `needs`. Where the record does not say which results a job
//! read, all that it could have read count. So a trace errs towards showing too much.

mod file_visits;
mod links;
mod node;
mod run_graph;

use std::collections::{HashSet, VecDeque};
use std::fmt::Write;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::contract::{Id, Pin};
use crate::ledger::{Ledger, References};
use crate::value::{Digest, FileRef, is_default, words};
use crate::workflow::mermaid_text;
use crate::{Code, Error, Result};
use file_visits::FileVisits;
use links::{Neighbour, Tracer};
use node::Subject;
pub use node::{TraceApproval, TraceKind, TraceNode};

/// The fewest digits of a digest that name a file.
const DIGITS_MIN: usize = 8;

/// A graph of causes and effects around one subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Trace {
    /// Whether it shows what was made from the subject, rather than what led to it.
    pub down: bool,
    /// The subject is first, and the others follow by their distance from it.
    pub nodes: Vec<TraceNode>,
    pub edges: Vec<TraceEdge>,
    /// There is more than the limit let in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub truncated: bool,
}

/// That `from` led to `to`. Both are ids of nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TraceEdge {
    pub from: String,
    pub to: String,
    pub link: Link,
}

words! {
    /// How one node led to another.
    #[non_exhaustive]
    Link {
        /// A job produced a file.
        Made = "made",
        /// A file was given to a job or a run.
        Input = "input",
        /// A file is in a folder.
        Member = "member",
        /// A job needed another, or was given its result as feedback or as the result of a call.
        Needs = "needs",
        /// A job had ended before another of its run was created, and the record does not rule out that it was read.
        Earlier = "earlier",
        /// A job did the work of a capability.
        Capability = "capability",
        /// A file is a prompt or another asset of a capability.
        Asset = "asset",
        /// A job is among the results of a run.
        Result = "result",
        /// An input's `from` took a run's outputs.
        From = "from",
    }
}

/// Traces `subject`: the id of a job or a run, a file's digest or the start of one, or a capability's pin.
/// The trace has at most `limit` nodes.
pub fn trace(ledger: &Ledger, subject: &str, is_down: bool, limit: usize) -> Result<Trace> {
    let references = ledger.references()?;
    let root = find_subject(ledger, &references, subject, is_down)?;
    let mut tracer = Tracer::new(ledger, references, is_down);
    let mut nodes = IndexMap::from([(root.id(), tracer.describe(&root, 0)?)]);
    let mut linked = HashSet::new();
    let mut edges = Vec::new();
    let mut truncated = false;
    let mut visits = FileVisits::new(is_down);
    visits.add(&root);
    let mut unvisited = VecDeque::from([(root, 0)]);
    while let Some((subject, depth)) = unvisited.pop_front() {
        if visits.is_outdone(&subject) {
            continue;
        }
        let own = subject.id();
        for Neighbour { subject: other, link } in
            tracer.neighbours(&subject, depth == 0, limit.saturating_add(1))?
        {
            let other_id = other.id();
            if nodes.contains_key(&other_id) {
                // Such links are many, and add nothing between two jobs that are both shown.
                if link == Link::Earlier || other_id == own {
                    continue;
                }
                if visits.add(&other) {
                    unvisited.push_back((other, depth + 1));
                }
            } else if nodes.len() < limit {
                visits.add(&other);
                nodes.insert(other_id.clone(), tracer.describe(&other, depth + 1)?);
                unvisited.push_back((other, depth + 1));
            } else {
                truncated = true;
                continue;
            }
            let (from, to) = if is_down { (own.clone(), other_id) } else { (other_id, own.clone()) };
            if linked.insert((from.clone(), to.clone())) {
                edges.push(TraceEdge { from, to, link });
            }
        }
        if truncated {
            break;
        }
    }
    Ok(Trace { down: is_down, nodes: nodes.into_values().collect(), edges, truncated })
}

impl Trace {
    /// A Mermaid flowchart, whose arrows lead from cause to effect.
    pub fn mermaid(&self) -> String {
        let numbers: IndexMap<&str, usize> =
            self.nodes.iter().map(|node| node.id.as_str()).zip(1..).collect();
        let mut text = String::from("flowchart TD\n");
        for (node, number) in self.nodes.iter().zip(1..) {
            let (open, close) = match node.kind {
                TraceKind::Job => ("[", "]"),
                TraceKind::Run => ("[[", "]]"),
                TraceKind::File => ("[/", "/]"),
                TraceKind::Capability => ("{{", "}}"),
            };
            let lines: Vec<_> =
                [node.title()].into_iter().chain(node.facts()).map(|line| mermaid_text(&line)).collect();
            _ = writeln!(text, "  n{number}{open}\"{}\"{close}", lines.join("<br>"));
        }
        for TraceEdge { from, to, link } in &self.edges {
            if let Some((from, to)) = numbers.get(from.as_str()).zip(numbers.get(to.as_str())) {
                let arrow = if *link == Link::Earlier { "-.->" } else { "-->" };
                _ = writeln!(text, "  n{from} {arrow}|{link}| n{to}");
            }
        }
        text
    }
}

fn find_subject(ledger: &Ledger, references: &References, text: &str, is_down: bool) -> Result<Subject> {
    if let Ok(id) = Id::new(text) {
        if ledger.run(&id)?.is_some() {
            return Ok(Subject::Run(id));
        }
        match ledger.job(&id) {
            Err(error) if error.code() == Code::UnknownJob => {}
            found => return found.map(|_| Subject::Job(id)),
        }
    }
    let digits = text.strip_prefix("sha256:").unwrap_or(text).to_ascii_lowercase();
    if digits.len() >= DIGITS_MIN && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        let sha256 = find_file(ledger, references, &digits)?;
        let file = FileRef { path: String::new(), sha256, size: None, kind: Default::default() };
        return Ok(Subject::File { file, at: if is_down { 0 } else { u64::MAX }, user: None });
    }
    match ledger.capability(text) {
        Err(error) if error.code() == Code::UnknownCapability && text.parse::<Pin>().is_err() => {
            Err(Error::new(Code::UnknownJob, format!("there is no job, run, file or capability `{text}`"))
                .with_hint(
                    "give an id, a file's SHA-256, or a pin as `jobledger capability history` shows it",
                ))
        }
        found => Ok(Subject::Capability(found?.pin())),
    }
}

fn find_file(ledger: &Ledger, references: &References, digits: &str) -> Result<Digest> {
    let found = match digits.parse() {
        // An event may name a file that is kept elsewhere.
        Ok(sha256) if ledger.has_artifact(&sha256)? || !references.of_artifact(&sha256).is_empty() => {
            vec![sha256]
        }
        Ok(_) => Vec::new(),
        Err(_) => references.starting_with(digits)?,
    };
    match found[..] {
        [only] => Ok(only),
        [] => {
            Err(Error::new(Code::UnknownArtifact, format!("the ledger has no file with the digest {digits}"))
                .with_hint(
                    "it may have been edited or erased since; `jobledger search` finds a part of its text",
                ))
        }
        _ => Err(Error::new(
            Code::BadInput,
            format!("{} files have digests that begin with {digits}", found.len()),
        )
        .with_hint("give more of the digest")),
    }
}
