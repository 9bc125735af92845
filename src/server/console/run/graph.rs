//! A run's steps as SVG: work flows down, and reworks climb back up on the right.

use std::fmt::Write as _;

use maud::{Markup, html};

use super::layout::{GraphLayout, HEIGHT, ROW_GAP, WIDTH};
use crate::api::RunView;
use crate::engine::run_view::VIEW_STEPS;
use crate::server::console::parts::{clip, tone};
use crate::workflow::run::{StepState, StepStatus};
use crate::workflow::{DiagramEdge, DiagramNode, EdgeKind, NodeKind};

const MARGIN: f64 = 16.0;
const LANE: f64 = 14.0;
const CORNER: f64 = 6.0;
/// How much of a name fits in a step's box.
const NAME_BYTES_MAX: usize = 17;
const FAILURE_BYTES_MAX: usize = 400;

type Point = (f64, f64);

/// An edge between two of the diagram's nodes, by their places.
struct Edge<'a> {
    from: usize,
    to: usize,
    drawn: &'a DiagramEdge,
    taken: u32,
}

pub(super) fn draw(view: &RunView, chosen: Option<&str>, step_path: &dyn Fn(&str) -> String) -> Markup {
    let (mut back, forward): (Vec<_>, Vec<_>) =
        edges(view).into_iter().partition(|edge| edge.drawn.kind == EdgeKind::Rework);
    let nodes = &view.diagram.nodes;
    let forward = without_shortcuts(forward);
    let layout =
        GraphLayout::new(nodes.len(), &forward.iter().map(|edge| (edge.from, edge.to)).collect::<Vec<_>>());
    // Many steps can rework themselves and few do, so an unused loop is only a symbol in the box.
    let looping: Vec<_> = back
        .extract_if(.., |edge| edge.from == edge.to && edge.taken == 0)
        .map(|edge| &edge.drawn.to)
        .collect();
    // The reworks of one step share a lane, and those that were taken are drawn on top.
    let mut targets: Vec<_> = back.iter().map(|edge| edge.to).collect();
    targets.sort_by_key(|to| (std::cmp::Reverse(layout.slots[*to].row), *to));
    targets.dedup();
    back.sort_by_key(|edge| edge.taken);
    let lane = |index: usize| layout.width + 18.0 + LANE * index as f64;
    let right = if back.is_empty() { layout.width } else { lane(targets.len()) };
    let width = right + 2.0 * MARGIN;
    let height = layout.height + 2.0 * MARGIN;
    html! {
        .card.graph {
            svg width=(width) height=(height) viewBox={ (-MARGIN) " " (-MARGIN) " " (width) " " (height) } role="group" aria-label="The run's steps" {
                @for (edge, line) in forward.iter().zip(&layout.lines) { (flow(edge, line, &layout)) }
                @for edge in &back { (rework(edge, lane(targets.iter().position(|to| *to == edge.to).unwrap_or(0)), &layout)) }
                @for ((node, status), slot) in nodes.iter().zip(view.status.steps.values()).zip(&layout.slots) {
                    a.step.(tone(status.state.name())).(status.state) href=(step_path(&node.name)) aria-current=[(chosen == Some(&node.name)).then_some("true")]
                        transform={ "translate(" (slot.x - WIDTH / 2.0) " " (slot.top()) ")" } { (step(node, status, looping.contains(&&node.name))) }
                }
            }
            @if view.diagram.edges.iter().any(DiagramEdge::is_route) {
                p.legend { span.taken { "rework or call, taken" } span.open { "not taken" } }
            }
        }
    }
}

/// One edge for each pair of steps and kind, however many routes lead there.
fn edges(view: &RunView) -> Vec<Edge<'_>> {
    let mut seen = std::collections::HashSet::new();
    let steps = &view.status.steps;
    let distinct = view.diagram.edges.iter().filter(|edge| seen.insert((&edge.from, &edge.to, edge.kind)));
    let placed = distinct.filter_map(|drawn| {
        let taken = view
            .taken
            .iter()
            .find(|(from, to, _)| drawn.is_route() && **from == drawn.from && **to == drawn.to);
        let from = steps.get_index_of(&drawn.from)?;
        let to = steps.get_index_of(&drawn.to)?;
        Some(Edge { from, to, drawn, taken: taken.map_or(0, |(.., count)| *count) })
    });
    placed.collect()
}

/// Leaves out a need that follows from the others.
fn without_shortcuts(mut edges: Vec<Edge<'_>>) -> Vec<Edge<'_>> {
    const { assert!(VIEW_STEPS <= 64, "a set of steps is one word") };
    let mut reach = [0u64; VIEW_STEPS];
    edges.iter().filter(|edge| !edge.drawn.is_route()).for_each(|edge| reach[edge.from] |= 1 << edge.to);
    for (via, from) in (0..VIEW_STEPS).flat_map(|via| (0..VIEW_STEPS).map(move |from| (via, from))) {
        if reach[from] >> via & 1 == 1 {
            reach[from] |= reach[via];
        }
    }
    let has_detour =
        |edge: &Edge| (0..VIEW_STEPS).any(|via| reach[edge.from] >> via & reach[via] >> edge.to & 1 == 1);
    edges.retain(|edge| edge.drawn.is_route() || !has_detour(edge));
    edges
}

fn step(node: &DiagramNode, status: &StepStatus, may_loop: bool) -> Markup {
    // A planned step is named after its planners, so the end of a name says most.
    let short = node.name.rsplit('.').next().unwrap_or_default();
    // The steps of different items differ only in the item's number.
    let of_item = node.within.as_ref().and_then(|parent| node.name.strip_prefix(parent)?.strip_prefix('.'));
    let (short, is_cut) = clip(of_item.unwrap_or(short), NAME_BYTES_MAX);
    let detail = match (status.items, status.reworks) {
        (Some((done, all)), _) => format!(" · {done}/{all}"),
        _ if status.ignored => " · ignored".to_owned(),
        _ if status.turn.is_some() => format!(" · turn {}", status.turn.unwrap_or_default()),
        (None, reworks @ 1..) => format!(" · redone {reworks}×"),
        _ if node.notes.iter().any(|note| note == "approval") => " · approval".to_owned(),
        _ if node.kind == Some(NodeKind::Ask) => " · question".to_owned(),
        _ if node.kind == Some(NodeKind::Wait) => " · wait".to_owned(),
        _ if node.kind == Some(NodeKind::Workflow) => " · workflow".to_owned(),
        _ if node.finally => " · finally".to_owned(),
        _ if node.gate => " · gate".to_owned(),
        _ => String::new(),
    };
    let sign = match status.state {
        StepState::Succeeded => "M-3.5 0l2.5 2.5 4.5-5",
        StepState::Failed | StepState::Cancelled => "M-3-3l6 6m0-6l-6 6",
        StepState::Waiting | StepState::Interrupted => "M-2-3v6m4 0v-6",
        StepState::Running => "M-2-3l5 3-5 3z",
        StepState::Skipped => "M-3 0h6",
        StepState::Pending => "",
    };
    html! {
        title {
            (node.name) ": " (status.state)
            @for note in node.notes.iter().chain(&status.failure) { "\n" (clip(note, FAILURE_BYTES_MAX).0) }
        }
        rect width=(WIDTH) height=(HEIGHT) rx="9" {}
        g.sign transform="translate(17 15)" { circle r="7.5" {} path d=(sign) {} }
        @if may_loop { path.loop d="M148 34a4 4 0 1 0-1.2 2.9M148 31v3h-3" { title { "It may send its own work back" } } }
        text.name x="31" y="19.5" { (short) @if is_cut { "…" } }
        text.detail x="10" y="37" { @if status.called && status.state == StepState::Pending { "runs if called" } @else { (status.state) (detail) } }
    }
}

fn flow(edge: &Edge, line: &[usize], layout: &GraphLayout) -> Markup {
    let mut path = String::new();
    for pair in line.windows(2) {
        let from = layout.slots[pair[0]];
        let to = layout.slots[pair[1]];
        let start = from.top() + HEIGHT;
        let middle = to.top() - ROW_GAP / 2.0 - 2.0;
        let end = to.top() - 5.0;
        let reach = if path.is_empty() { 'M' } else { 'L' };
        _ = write!(path, "{reach}{0} {start}C{0} {middle} {1} {middle} {1} {end}", from.x, to.x);
    }
    let end = layout.slots[edge.to];
    arrow(edge, &path, &head_down((end.x, end.top())), None)
}

/// The line of a rework: out of one box's right side, up the lane, and into the other's. It goes around a box's
/// right-hand neighbour.
fn rework(edge: &Edge, lane: f64, layout: &GraphLayout) -> Markup {
    let [from, to] =
        [edge.from, edge.to].map(|node| (layout.slots[node].x + WIDTH / 2.0, layout.slots[node].top()));
    let mut points = if layout.is_last_in_row(edge.from) {
        vec![(from.0, from.1 + 32.0)]
    } else {
        vec![(from.0 - 16.0, from.1 + HEIGHT), (from.0 - 16.0, from.1 + HEIGHT + 8.0)]
    };
    let out = points[points.len() - 1];
    points.push((lane, out.1));
    let head = if layout.is_last_in_row(edge.to) {
        points.extend([(lane, to.1 + 14.0), (to.0 + 6.0, to.1 + 14.0)]);
        format!("M{} {}l7-4v8z", to.0, to.1 + 14.0)
    } else {
        points.extend([(lane, to.1 - 13.0), (to.0 - 16.0, to.1 - 13.0), (to.0 - 16.0, to.1 - 5.0)]);
        head_down((to.0 - 16.0, to.1))
    };
    arrow(edge, &rounded(&points), &head, (edge.taken > 0).then_some((lane, out.1 - 2.0)))
}

fn arrow(edge: &Edge, path: &str, head: &str, count_at: Option<Point>) -> Markup {
    let DiagramEdge { from, to, kind, .. } = edge.drawn;
    html! {
        g.edge.(kind).taken[edge.taken > 0] {
            @if let Some(label) = edge.drawn.label() { title { (from) " → " (to) ": " (label) } }
            path.line d=(path) {}
            path.head d=(head) {}
            @if let Some((x, y)) = count_at { circle cx=(x) cy=(y) r="10" {} text x=(x) y=(y + 3.5) { (edge.taken) "×" } }
        }
    }
}

fn head_down((x, y): Point) -> String {
    format!("M{x} {y}l-3.5-6h7z")
}

/// A path through points that are joined at right angles.
fn rounded(points: &[Point]) -> String {
    let towards = |from: Point, to: Point| {
        let near = |from: f64, to: f64| from + ((to - from) / 2.0).clamp(-CORNER, CORNER);
        format!("{} {}", near(from.0, to.0), near(from.1, to.1))
    };
    let corner = |at: &[Point]| {
        format!("L{}Q{} {} {}", towards(at[1], at[0]), at[1].0, at[1].1, towards(at[1], at[2]))
    };
    let first = points[0];
    let last = points[points.len() - 1];
    format!(
        "M{} {}{}L{} {}",
        first.0,
        first.1,
        points.windows(3).map(corner).collect::<String>(),
        last.0,
        last.1
    )
}
