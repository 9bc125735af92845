//! The small pieces that pages share. Whatever the ledger holds goes through [`text`].

use std::fmt::Display;

use maud::{Markup, html};

use super::context::{PageContext, address, path_of};
use crate::Error;
use crate::contract::Id;
pub(super) use crate::value::count;
use crate::value::{Disguise, Time, code_point, disguises};

/// The rows of a list on one page.
pub(super) const PAGE_ROWS: usize = 50;

/// Escaped text, in which each character that hides, or passes for another, is pointed out.
pub(super) fn text(raw: impl AsRef<str>) -> Markup {
    html! { @for (part, disguise) in disguises(raw.as_ref()) { (piece(part, disguise)) } }
}

/// The same for a name, in which a line break or a tab is out of place too.
pub(super) fn name(raw: &str) -> Markup {
    html! {
        @for part in raw.split_inclusive(['\n', '\t']) {
            @match part.strip_suffix(['\n', '\t']) {
                Some(start) => { (text(start)) (piece(&part[start.len()..], Some(Disguise::Invisible))) }
                None => (text(part)),
            }
        }
    }
}

/// One of the pieces into which [`disguises`] cuts a text.
pub(super) fn piece(part: &str, disguise: Option<Disguise>) -> Markup {
    let number = || part.chars().map(code_point).collect::<String>();
    html! {
        @match disguise {
            None => (part),
            // These characters are common and mostly harmless, so their marks are faint.
            Some(_) if part == " " => mark.blank title="a space at the end of the line" { " " },
            Some(_) if part == "\r" => mark.hidden.mild title="a carriage return" { "CR" },
            Some(Disguise::Space) => mark.hidden.mild { (number()) },
            Some(Disguise::Invisible) => mark.hidden { (number()) },
            Some(Disguise::LookAlike) => { (part) mark.hidden.mild { (number()) } }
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

pub(super) fn ago(at: Time, context: &PageContext) -> Markup {
    let words = match context.now.since(at).as_secs() / 60 {
        0 => "just now".to_owned(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..2880 => format!("{} h ago", minutes / 60),
        _ => at.utc().format("%Y-%m-%d").to_string(),
    };
    html! { time datetime=(at) title=(at) { (words) } }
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
pub(super) fn older(context: &PageContext, next: Option<u64>) -> Markup {
    let is_first = context.query.text("before").is_none();
    html! {
        @if !is_first || next.is_some() {
            nav.pager aria-label="Pages" {
                @if !is_first { a.button href=(context.with("before", "")) { "← Newest" } }
                @if let Some(next) = next { a.button rel="next" href=(context.with("before", next)) { "Older →" } }
            }
        }
    }
}

/// Links through `total` things, `size` at a time, by the offset in the query's field `name`.
pub(super) fn pager(context: &PageContext, name: &str, size: usize, total: usize) -> Markup {
    let skip = context.query.offset(name).unwrap_or(0);
    let last = total.saturating_sub(1) / size * size;
    let link = |label, to| html! { a.button href={ (context.with(name, to)) "#" (name) } { (label) } };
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

/// Hints put commands between backticks.
fn hint(words: &str) -> Markup {
    html! {
        @for (index, part) in words.split('`').enumerate() {
            @if index % 2 == 1 { code { (text(part)) } }
            // The space before a command does not end a line.
            @else if let Some(part) = part.strip_suffix(' ') { (text(part)) " " }
            @else { (text(part)) }
        }
    }
}
