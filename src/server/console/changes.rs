//! Draws what has changed: a review's comparisons, and unified diffs.

use std::ops::Range;

use maud::{Markup, html};

use super::context::{PageContext, address, path_of};
use super::parts::{PAGE_ROWS, actor, ago, count, name, pager, piece, text};
use crate::Result;
use crate::api::{Amendment, Baseline, Since, UnifiedDiff};
use crate::contract::{Envelope, Id};
use crate::engine::review::{DiffLine, diff_lines};
use crate::value::disguises;

/// One comparison in the review of `job_id`. `list` names its section, and its offset in the query.
pub(super) fn comparison(context: &PageContext, list: &str, since: &Since, job_id: &Id) -> Result<Markup> {
    let is_objection = matches!(since.baseline, Baseline::Rejected | Baseline::Revoked);
    let has_several = since.edits.len() > 1;
    Ok(html! {
        section.changes #(list) {
            h2 { span { (text(since.heading(job_id))) } }
            ul.edits {
                @if let Some(event) = &since.event { li.objection[is_objection] { (action_name(context, event)) } }
                @if let Some(unlisted) = since.unlisted() {
                    li { a href=(address("/audit", "id", job_id)) { (text(unlisted)) } }
                }
                @for edit in since.edits.iter().rev() {
                    li { (action_name(context, &edit.event)) @if has_several { (own_changes(edit, job_id)) } }
                }
            }
            @if since.differences.is_empty() { p.notice { "The covered fields and their files are the same as they were then." } }
            @else if has_several { h3 { "In all" } }
            @for found in since.differences.iter().skip(context.query.offset(list)?).take(PAGE_ROWS) { (difference(found)) }
            (pager(context, list, PAGE_ROWS, since.differences.len()))
        }
    })
}

/// A unified diff under its name. Where one line replaces another, the part that differs is marked.
pub(super) fn difference(found: &UnifiedDiff) -> Markup {
    let lines: Vec<_> = diff_lines(&found.diff).filter(|line| !line.is_obvious_start()).collect();
    let at = |index: usize, offset: isize| lines.get(index.checked_add_signed(offset)?).copied();
    let is_change = |line| matches!(line, Some(DiffLine::Removed(_) | DiffLine::Added(_)));
    // The neighbouring line to compare with, if exactly one line replaces one other.
    let partner = |index, step: isize| match at(index, step) {
        _ if is_change(at(index, -step)) || is_change(at(index, 2 * step)) => None,
        Some(DiffLine::Added(other)) if step > 0 => Some(other),
        Some(DiffLine::Removed(other)) if step < 0 => Some(other),
        _ => None,
    };
    html! {
        figure.file {
            figcaption {
                code { (name(&found.name)) }
                @if let Some(field) = &found.field { span.dim { "in " code { (name(field)) } } }
            }
            .diff {
                @for (index, line) in lines.iter().enumerate() {
                    @match *line {
                        DiffLine::Removed(old) => del { (marked(old, partner(index, 1))) },
                        DiffLine::Added(new) => ins { (marked(new, partner(index, -1))) },
                        DiffLine::Same(same) => div { (text(same)) },
                        DiffLine::Note(note) => div.note { (text(note)) },
                        DiffLine::Header(header) => div.hunk { (text(header)) },
                    }
                }
            }
        }
    }
}

/// Who did what, when and why.
fn action_name(context: &PageContext, event: &Envelope) -> Markup {
    html! {
        p {
            strong.verb { (event.kind) } " by " (actor(&event.actor))
            span.dim { " as " (text(&event.layer)) " · revision " (event.revision.unwrap_or(1)) " · " (ago(event.at, context)) }
        }
        p.prose { (text(&event.reason)) }
    }
}

/// What one of several edits changed, with a link for whatever does not fit.
fn own_changes(edit: &Amendment, job_id: &Id) -> Markup {
    let whole = address(&path_of("jobs", job_id), "to", edit.event.revision.unwrap_or(1));
    let Some(differences) = &edit.differences else {
        return html! { p { a href=(whole) { "Show this change" } } };
    };
    html! {
        @for found in differences.iter().take(PAGE_ROWS) { (difference(found)) }
        @if let Some(more @ 1..) = differences.len().checked_sub(PAGE_ROWS) {
            p { a href=(whole) { "And " (count(more, "more difference")) } }
        }
    }
}

/// A line, with the part in which it differs from `other` in bold.
fn marked(line: &str, other: Option<&str>) -> Markup {
    fn shared(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
    }
    let Some(other) = other else { return text(line) };
    let start = shared(line.chars().zip(other.chars()));
    let end = line.len() - shared(line[start..].chars().rev().zip(other[start..].chars().rev()));
    // Whether a character counts as a look-alike depends on its neighbours, so the whole line is checked.
    let pieces = disguises(line);
    let part = |range: Range<usize>| {
        let mut offset = 0;
        let mut drawn = Vec::new();
        for (whole, disguise) in &pieces {
            let from = offset.max(range.start);
            let to = range.end.min(offset + whole.len());
            if from < to {
                drawn.push(piece(&line[from..to], *disguise));
            }
            offset += whole.len();
        }
        html! { @for markup in drawn { (markup) } }
    };
    html! { (part(0..start)) b { (part(start..end)) } (part(end..line.len())) }
}
