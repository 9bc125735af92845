//! Searching the log, exporting what was found, and verifying the whole.

use axum::body::Body;
use futures_util::stream;
use maud::{Markup, html};

use super::context::{PageContext, attachment, redirect};
use super::frame::HtmlPage;
use super::parts::{
    PAGE_ROWS, actor, ago, approval_badge, badge, count, empty, exact, job_link, older, refusal, run_link,
    table, text,
};
use crate::api::{ListEvents, Routed, VerifyLedger, off_thread};
use crate::contract::{Envelope, Event, EventType, Stream, events_csv};
use crate::ledger::{Filter, Verified};
use crate::server::exchange::Reply;
use crate::value::{Period, Time, to_value};
use crate::{Code, Error, Result};

const EXPORT_PAGE_EVENTS: usize = 1000;
const PATHS_SHOWN_MAX: usize = 4;
/// Each field of the search: its name in the query, its label and an example.
const SEARCH: [(&str, &str, &str); 7] = [
    ("id", "Job or run", ""),
    ("session", "Session", ""),
    ("actor", "Actor", ""),
    ("layer", "Layer", ""),
    ("field", "Field", "/inputs"),
    ("since", "Since (UTC)", "2h, or a date"),
    ("until", "Until (UTC)", "2027-01-31 14:05"),
];

/// The latest verification that was asked for here.
#[derive(Clone)]
pub(super) struct Verification {
    at: Time,
    found: Result<Verified>,
}

pub(super) fn show(context: &PageContext) -> Result<Reply> {
    let searched = filter(context).and_then(|filter| {
        Ok((
            context.send(ListEvents(Filter {
                limit: Some(PAGE_ROWS),
                newest_first: true,
                ..filter.clone()
            }))?,
            filter,
        ))
    });
    let body = html! {
        h1 { "Audit" }
        (verification(context))
        form.search action="/audit" role="search" {
            @for (name, label, example) in SEARCH {
                label { (label) input name=(name) value=[context.query.text(name)] placeholder=(example); }
            }
            label {
                "Event"
                select name="type" {
                    option value="" { "any" }
                    @for kind in EventType::ALL {
                        option value=(kind) selected[context.query.text("type") == Some(kind.name())] { (kind.name().replace('_', " ")) }
                    }
                }
            }
            button.primary { "Search" }
        }
        @match &searched {
            Ok((page, filter)) => (results(context, page, filter)),
            Err(error) => (refusal("Cannot search:", error)),
        }
    };
    Ok(HtmlPage::new("Audit", "Audit", body).despite(searched.as_ref().err()).show(context))
}

pub(super) fn verify(context: &PageContext) -> Result<Reply> {
    VerifyLedger::ROUTE.access.check(&context.actor)?;
    let console = &context.app.console;
    let _turn = console.verifying.try_lock().ok_or_else(|| {
        Error::new(Code::Busy, "a verification is under way")
            .with_hint("the audit page shows its result once it ends")
    })?;
    let found = context.send(VerifyLedger {});
    *console.verification.lock() = Some(Verification { at: context.now, found });
    Ok(redirect("/audit"))
}

/// Every match, oldest first and a page at a time. An error breaks the download, so none looks whole that is not.
pub(super) fn export(context: &PageContext) -> Result<Reply> {
    let mut filter = filter(context)?;
    let is_csv = context.query.text("format") == Some("csv");
    (filter.before, filter.limit) = (filter.before.or(Some(context.position + 1)), Some(EXPORT_PAGE_EVENTS));
    context.send(ListEvents(Filter { limit: Some(1), ..filter.clone() }))?;
    let client = context.client.clone();
    let app = context.app.clone();
    let actor = context.actor.clone();
    let pages = stream::try_unfold(Some(filter), move |filter| {
        let client = client.clone();
        let ledger = app.service.ledger().clone();
        let actor = actor.clone();
        off_thread(move || {
            let Some(filter) = filter else { return Ok(None) };
            ledger.check_token(&actor)?;
            let page = client.send(ListEvents(filter.clone()))?;
            let lines = if is_csv {
                events_csv(&page.events, filter.after.is_none())
            } else {
                page.events.iter().map(|event| format!("{}\n", to_value(event))).collect()
            };
            Ok(Some((lines, page.next.map(|next| Filter { after: Some(next), ..filter }))))
        })
    });
    Ok(if is_csv {
        attachment("attachment; filename=audit.csv", "text/csv; charset=utf-8", Body::from_stream(pages))
    } else {
        attachment("attachment; filename=audit.jsonl", "application/jsonl", Body::from_stream(pages))
    })
}

/// What an event did, in a word. A finish says how it went.
pub(super) fn action_name(event: &Envelope) -> &'static str {
    match event.phase {
        Some(phase) if event.kind == EventType::Finished => phase.name(),
        _ => event.kind.name(),
    }
}

pub(super) fn author(event: &Envelope) -> Markup {
    html! {
        (actor(&event.actor))
        @if event.authenticated { span.token title="Authenticated by a token" role="img" aria-label="authenticated" { " ✓" } }
        " " span.dim { "as " (text(&event.layer)) }
    }
}

/// The fields that a change touched, and what else followed from the event.
pub(super) fn effects(event: &Envelope) -> Markup {
    html! {
        @if event.kind == EventType::Changed {
            p.paths {
                @for path in event.paths.iter().take(PATHS_SHOWN_MAX) { code { (text(path)) } " " }
                @if let Some(more @ 1..) = event.paths.len().checked_sub(PATHS_SHOWN_MAX) { span.dim { "and " (more) " more " } }
                @if let Some(approval) = event.approval { (approval_badge(approval)) }
            }
        }
        @if let Some(state) = event.state { p { (badge(state)) } }
    }
}

fn filter(context: &PageContext) -> Result<Filter> {
    let query = &context.query;
    let period = |name| {
        query.text(name).map(|typed| Period::parse_typed(typed, context.now, &chrono::Utc)).transpose()
    };
    Ok(Filter {
        id: query.get("id")?,
        session: query.get("session")?,
        actor: query.get("actor")?,
        layer: query.get("layer")?,
        field: query.get("field")?,
        kind: query.get("type")?,
        since: period("since")?.map(|period| period.first),
        until: period("until")?.map(|period| period.last),
        before: query.get("before")?,
        ..Filter::default()
    })
}

fn results(context: &PageContext, page: &crate::ledger::Page, filter: &Filter) -> Markup {
    if page.events.is_empty() {
        return empty(
            "No events match",
            "Names must match exactly. Leave a field empty to widen the search.",
            "",
        );
    }
    // An age such as `2h` is fixed to a time, so that the link shows others the same.
    let [since, until] =
        [filter.since, filter.until].map(|time| time.map(|time| time.to_string()).unwrap_or_default());
    let fixed = context.query.clone().with("since", since).with("until", until);
    let export = |format| fixed.clone().with("before", "").with("format", format).at("/audit/export");
    html! {
        h2 {
            "Events"
            span.aside {
                a href=(fixed.clone().with("before", filter.before.unwrap_or(page.position + 1)).at("/audit")) { "Permanent link" }
                " · Export all matches: " a href=(export("csv")) { "CSV" } " · " a href=(export("jsonl")) { "JSON Lines" }
            }
        }
        .events { (table(&["#", "Time (UTC)", "Event", "Job or run", "Who", "Why"], html! { @for event in &page.events { (row(event)) } })) }
        (older(context, page.next))
    }
}

fn row(event: &Event) -> Markup {
    html! {
        tr {
            td.dim title={ "hash " (event.hash) } { (event.position) }
            td.dim { (exact(event.at)) }
            td { (badge(action_name(event))) }
            td {
                @match &event.stream {
                    Stream::Job(job_id) => { (job_link(job_id)) @if let Some(revision) = event.revision { " " span.dim { "r" (revision) } } }
                    Stream::Run(run_id) => (run_link(run_id)),
                    Stream::Ledger => span.dim { "the ledger" },
                }
            }
            td { (author(event)) }
            td.wide { p.prose { (text(&event.reason)) } (effects(event)) }
        }
    }
}

fn verification(context: &PageContext) -> Markup {
    if !context.client.admits(&VerifyLedger::ROUTE) {
        return html! {};
    }
    let last = context.app.console.verification.lock().clone();
    let tone = last.as_ref().map_or("idle", |last| if last.found.is_ok() { "good" } else { "bad" });
    html! {
        form.notice.split.(tone) method="post" action="/audit" {
            .grow {
                @match &last {
                    None => p { strong { "Not verified since the server started. " } "The log holds " (count(context.position, "event")) "." },
                    Some(Verification { at, found: Ok(found) }) => {
                        p { strong { "Verified " (ago(*at, context)) ". " } "The chain of " (count(found.events, "event")) " is intact, with " (count(found.artifacts, "artifact")) "." }
                        p.dim {
                            "Head " code { (found.head) }
                            @if let Some(later @ 1..) = context.position.checked_sub(found.events) { " · " (count(later, "event")) " since" }
                            @for id in &found.unfinished_erasures { " · the erasure of " (text(id.as_str())) " is unfinished" }
                        }
                    }
                    Some(Verification { at, found: Err(error) }) => {
                        p role="alert" { strong { "Verification failed " (ago(*at, context)) ": " } (text(error.message())) }
                        p.dim { (text(error.hint())) }
                    }
                }
            }
            button { "Verify now" }
        }
    }
}
