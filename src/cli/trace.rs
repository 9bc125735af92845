//! `jobledger trace`

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;

use super::output::CsvArgs;
use super::text::{BOLD, DIM, OPEN, PATH, PLAIN, Styled, Text, local_time};
use super::{Context, capability::completed, inputs};
use crate::api::{Client, GetTrace};
use crate::engine::load::read_bounded;
use crate::engine::trace::{Link, Trace, TraceKind, TraceNode};
use crate::value::{Digest, template_text};
use crate::{Code, Result};

const CSV_COLUMNS: &str =
    "depth kind name sha256 state at actor run_id workflow capability model approvals inputs erased";
/// A longer chain goes on at this depth, so that its lines stay on the screen.
const INDENT_LEVELS_MAX: usize = 24;

/// Show what led to a file or a job, or all that was made from it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger trace out/report.md
  jobledger trace daily-7.summarise.2 --mermaid
  jobledger trace feed.xml --down
  jobledger trace summarise@sha256:4f2a9c01 --down --csv

A file is known by its bytes, wherever it now lies. If a job or a run has the same name, write ./NAME.")]
pub(super) struct TraceArgs {
    /// A file or a folder, its SHA-256 or the start of that, a job, a run, or one version of a capability
    #[arg(value_name = "FILE|SHA256|JOB")]
    subject: String,
    /// Show what was made from it, across runs, forks and reuse
    #[arg(long)]
    down: bool,
    /// Print a Mermaid flowchart
    #[arg(long, conflicts_with_all = ["json", "csv"])]
    mermaid: bool,
    /// The most jobs, runs, files and capabilities to show
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: usize,
    #[command(flatten)]
    csv: CsvArgs,
}

impl TraceArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let trace = self.ask(&context.client()?)?;
        let out = &context.out;
        if self.csv.is_wanted {
            out.csv(&CSV_COLUMNS.split(' ').collect::<Vec<_>>(), &trace.nodes);
        } else if self.mermaid {
            out.text(|text| _ = text.lines(&trace.mermaid()));
        } else {
            out.print(&trace, |text| render(text, &trace));
        }
        if trace.truncated {
            let note = format!("there is more than these {} nodes; raise --limit", trace.nodes.len());
            out.note(|text| _ = text.line(note.styled(OPEN)));
        }
        Ok(())
    }

    /// An id goes before a file of the same name, since the file can be written another way.
    fn ask(&self, client: &Client) -> Result<Trace> {
        let ask = |subject| client.send(GetTrace { subject, down: self.down, limit: Some(self.limit) });
        let path = Path::new(&self.subject);
        let is_path = self.subject.contains('/') && !self.subject.contains("@sha256:");
        if !is_path {
            match ask(completed(client, self.subject.clone())?) {
                Err(error)
                    if path.exists() && matches!(error.code(), Code::UnknownJob | Code::UnknownArtifact) => {}
                Ok(trace) if path.exists() && trace.nodes[0].kind == TraceKind::Capability => {}
                asked => return asked,
            }
        }
        let traced = match ask(inputs::store(path, None)?.sha256.to_string()) {
            Err(error) if error.code() == Code::UnknownArtifact => match digest_as_prompt(path) {
                Some(sha256) => ask(sha256.to_string()),
                None => Err(error),
            },
            traced => traced,
        };
        traced.map_err(|error| error.within(path.display()))
    }
}

/// The ledger has a prompt's text, which is not its file's bytes if an editor saved it with CRLF or as UTF-16.
fn digest_as_prompt(path: &Path) -> Option<Digest> {
    let bytes = File::open(path).and_then(read_bounded).ok()?;
    template_text(&bytes).ok().map(Digest::of)
}

/// Each node stands in full where the walk first comes to it, and by its name wherever else it is linked.
fn render(text: &mut Text, trace: &Trace) {
    let nodes: HashMap<&str, &TraceNode> = trace.nodes.iter().map(|node| (node.id.as_str(), node)).collect();
    let mut children = HashMap::<&str, Vec<(&str, Link)>>::new();
    for edge in &trace.edges {
        let (near, far) = if trace.down { (&edge.from, &edge.to) } else { (&edge.to, &edge.from) };
        children.entry(near).or_default().push((far, edge.link));
    }
    let mut shown = HashSet::new();
    let mut unvisited = Vec::from_iter(trace.nodes.first().map(|root| (root.id.as_str(), None, 0)));
    while let Some((id, link, level)) = unvisited.pop() {
        let Some(node) = nodes.get(id) else { continue };
        let indent = "  ".repeat(INDENT_LEVELS_MAX.min(level));
        text.add(&indent);
        if let Some(link) = link {
            text.add(format_args!("{} ", relation(link, trace.down)).styled(DIM));
        }
        if !shown.insert(id) {
            text.line(format_args!("{} (above)", node.title()).styled(DIM));
            continue;
        }
        render_node(text, node, &indent, trace.down);
        let next = children.get(id).into_iter().flatten().rev();
        unvisited.extend(next.map(|(child, link)| (*child, Some(*link), level + 1)));
    }
    if trace.nodes.len() == 1 && !trace.truncated {
        let note = if trace.down { "nothing was made from it" } else { "no job led to it" };
        text.line(note.styled(DIM));
    }
}

fn render_node(text: &mut Text, node: &TraceNode, indent: &str, is_down: bool) {
    let style = match node.kind {
        TraceKind::Job | TraceKind::Run => BOLD,
        TraceKind::File => PATH,
        TraceKind::Capability => PLAIN,
    };
    text.add(node.title().styled(style));
    let mut facts = node.facts();
    facts.extend(node.at.map(local_time));
    if !facts.is_empty() {
        text.add(format_args!("  {}", facts.join(", ")));
    }
    text.line("");
    for (name, value) in node.inputs.iter().filter(|_| !is_down) {
        text.add(format_args!("{indent}  input ").styled(DIM)).line(format_args!("{name} = {value}"));
    }
}

/// What a node is to the one above it.
fn relation(link: Link, is_down: bool) -> &'static str {
    let (up, down) = match link {
        Link::Made => ("made by", "made"),
        Link::Input => ("input", "given to"),
        Link::Member => ("in the folder", "in the folder"),
        Link::Needs => ("needs", "needed by"),
        Link::Earlier => ("may have read", "may be read by"),
        Link::Capability => ("capability", "used by"),
        Link::Asset => ("asset", "asset of"),
        Link::Result => ("result of", "result in the run"),
        Link::From => ("input from the run", "outputs given to"),
    };
    if is_down { down } else { up }
}
