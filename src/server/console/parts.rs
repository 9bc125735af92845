//! The small pieces that pages share. Whatever the ledger holds goes through [`text`].

use std::fmt::Display;

use maud::{Markup, html};

use super::visit::{Visit, address, path_of};
use crate::Error;
use crate::api::UnifiedDiff;
use crate::contract::Id;
use crate::value::{Time, is_unsafe};

/// The rows of a list on one page.
pub(super) const PAGE_ROWS: usize = 50;

/// Escaped text, in which a character that hides, or reorders its neighbours, is spelt out.
pub(super) fn text(raw: impl AsRef<str>) -> Markup {
    let is_invisible = |c| matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
    let is_hidden = |c: char| !matches!(c, '\n' | '\t') && is_unsafe(c) || is_invisible(c);
    let raw = raw.as_ref().replace("\r\n", "\n");
    html! {
        @for piece in raw.split_inclusive(is_hidden) {
            @match piece.chars().next_back().filter(|c| is_hidden(*c)) {
                Some(c) => { (piece[..piece.len() - c.len_utf8()]) mark.hidden { (format!("U+{:04X}", u32::from(c))) } }
                None => (piece),
            }
        }
    }
}

/// The start of a text, and whether there is more.
pub(super) fn clip(whole: &str, bytes_max: usize) -> (&str, bool) {
    (&whole[..whole.floor_char_boundary(bytes_max)], whole.len() > bytes_max)
}

/// The class that colours a phase, a state or an event's type.
pub(super) fn tone(word: &str) -> &'static str {
    match word {
        "succeeded" | "valid" | "approved" | "passed" => "good",
        "failed" | "gate failed" | "rejected" | "halted" | "revoked" | "erased" => "bad",
        "waiting" | "stale" | "interrupted" | "degraded" => "warn",
        "running" | "started" | "queued" => "busy",
        _ => "idle",
    }
}

pub(super) fn badge(word: impl Display) -> Markup {
    let word = word.to_string();
    html! { span.badge.(tone(&word)) { (word.replace('_', " ")) } }
}

/// An approval's state in words that stand alone. One that is not required shows nothing.
pub(super) fn approval_badge(state: crate::contract::ApprovalState) -> Markup {
    use crate::contract::ApprovalState::*;
    match state {
        NotRequired => html! {},
        Pending => html! { span.badge.warn { "needs approval" } },
        Stale => html! { span.badge.warn { "changed since approval" } },
        Valid => badge("approved"),
        Rejected | Revoked => badge(state),
    }
}

pub(super) fn job_link(job_id: &Id) -> Markup {
    html! { a.id href=(path_of("jobs", job_id)) { (text(job_id.as_str())) } }
}

pub(super) fn run_link(run_id: &Id) -> Markup {
    html! { a.id href=(path_of("runs", run_id)) { (text(run_id.as_str())) } }
}

pub(super) fn approval_path(job_id: &Id) -> String {
    path_of("jobs", job_id) + "/approval"
}

/// A name, which leads to everything done under it.
pub(super) fn actor(name: &str) -> Markup {
    html! { a.actor href=(address("/audit", "actor", name)) { (text(name)) } }
}

pub(super) fn exact(at: Time) -> Markup {
    html! { time datetime=(at) title=(at) { (at.utc().format("%Y-%m-%d %H:%M:%S")) } }
}

pub(super) fn ago(at: Time, visit: &Visit) -> Markup {
    let words = match visit.now.since(at).as_secs() / 60 {
        0 => "just now".to_owned(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..2880 => format!("{} h ago", minutes / 60),
        _ => at.utc().format("%Y-%m-%d").to_string(),
    };
    html! { time datetime=(at) title=(at) { (words) } }
}

/// A count and its noun, as in `1 job` and `10,000 jobs`.
pub(super) fn count(number: impl Display, noun: &str) -> String {
    let mut digits = number.to_string();
    let plural = if digits == "1" { "" } else { "s" };
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|place| digits.insert(place, ','));
    format!("{digits} {noun}{plural}")
}

/// A reason why something was not done, and the next step.
pub(super) fn refusal(lead: &str, error: &Error) -> Markup {
    html! {
        .notice.bad role="alert" {
            p { strong { (lead) } " " span.prose { (text(error.message())) } }
            p.dim { (hint(error.hint())) " · " code { (error.code().name()) } }
        }
    }
}

/// What to do next, in place of a list that has nothing in it.
pub(super) fn empty(what: &str, next: &str, command: &str) -> Markup {
    html! { .empty { strong { (what) } p { (next) } @if !command.is_empty() { pre.command { (command) } } } }
}

pub(super) fn table(headings: &[&str], rows: Markup) -> Markup {
    html! { table.list { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } } }
}

/// Links through a list that runs newest first, by the position in the query's `before`.
pub(super) fn older(visit: &Visit, next: Option<u64>) -> Markup {
    let is_first = visit.query.text("before").is_none();
    html! {
        @if !is_first || next.is_some() {
            nav.pager aria-label="Pages" {
                @if !is_first { a.button href=(visit.with("before", "")) { "← Newest" } }
                @if let Some(next) = next { a.button rel="next" href=(visit.with("before", next)) { "Older →" } }
            }
        }
    }
}

/// Links through `total` things, `size` at a time, by the offset in the query's field `name`.
pub(super) fn pager(visit: &Visit, name: &str, size: usize, total: usize) -> Markup {
    let (skip, last) = (visit.query.offset(name).unwrap_or(0), total.saturating_sub(1) / size * size);
    let link = |label, to| html! { a.button href={ (visit.with(name, to)) "#" (name) } { (label) } };
    html! {
        @if total > size || skip > 0 {
            nav.pager aria-label={ "Pages of " (name) } {
                span.dim { (total.min(skip + 1)) "–" (total.min(skip + size)) " of " (total) }
                @if skip > 0 { (link("First", 0)) (link("← Previous", skip.saturating_sub(size))) }
                @if skip < last { (link("Next →", skip + size)) (link("Last", last)) }
            }
        }
    }
}

/// A unified diff under its name. Where one line replaces another, the part that differs is marked.
pub(super) fn difference(UnifiedDiff { name, diff }: &UnifiedDiff) -> Markup {
    let lines: Vec<_> = diff.lines().collect();
    let line = |index: usize, offset: isize, sign: char| {
        lines.get(index.checked_add_signed(offset)?)?.strip_prefix(sign)
    };
    let alone = |index, step: isize, own, other| {
        line(index, step, other)
            .filter(|_| line(index, -step, own).is_none() && line(index, 2 * step, other).is_none())
    };
    // Git's own lines before a file's first hunk begin with signs too.
    let is_header = lines.iter().scan(false, |is_header, line| {
        *is_header = line.starts_with("diff ") || *is_header && !line.starts_with("@@");
        Some(*is_header)
    });
    html! {
        figure.file {
            figcaption { code { (text(name)) } }
            .diff {
                @for (index, (whole, is_header)) in lines.iter().zip(is_header).enumerate() {
                    @match whole.split_at_checked(1).filter(|_| !is_header) {
                        Some(("-", old)) => del { (marked(old, alone(index, 1, '-', '+'))) },
                        Some(("+", new)) => ins { (marked(new, alone(index, -1, '+', '-'))) },
                        Some((" ", same)) => div { (text(same)) },
                        _ if whole.starts_with("@@ -1 ") || whole.starts_with("@@ -0,0 ") => {}
                        _ => div.hunk { (text(whole)) },
                    }
                }
            }
        }
    }
}

fn marked(line: &str, other: Option<&str>) -> Markup {
    fn shared(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
    }
    let Some(other) = other else { return text(line) };
    let start = shared(line.chars().zip(other.chars()));
    let end = line.len() - shared(line[start..].chars().rev().zip(other[start..].chars().rev()));
    html! { (text(&line[..start])) b { (text(&line[start..end])) } (text(&line[end..])) }
}

/// Hints put commands between backticks.
fn hint(words: &str) -> Markup {
    html! { @for (index, part) in words.split('`').enumerate() { @if index % 2 == 1 { code { (text(part)) } } @else { (text(part)) } } }
}
