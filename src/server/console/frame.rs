//! What surrounds every page, and the pages that show no part of the ledger.

use std::sync::LazyLock;

use axum::http::{HeaderValue, header};
use maud::{DOCTYPE, Markup, html};

use super::context::{PageContext, Params};
use super::parts::{refusal, text};
use crate::api::{ListApprovals, ListEvents, ListExperiments, ListJobs, ListRuns, Route, Routed};
use crate::contract::{Actor, Id};
use crate::engine::experiment::charts;
use crate::server::exchange::{Reply, reply, status_of};
use crate::{Error, value::Digest};

pub(super) static STYLE: LazyLock<String> =
    LazyLock::new(|| [charts::STYLE, include_str!("style.css")].concat());
pub(super) const SCRIPT: &str = include_str!("script.js");
pub(super) const ICON: &str = include_str!("icon.svg");
/// A digest of the assets. It is part of their URLs, so that browsers can cache them for ever.
static VERSION: LazyLock<String> =
    LazyLock::new(|| format!("{:.8}", Digest::of([&STYLE, SCRIPT, ICON].concat())));

/// Each section's name and path, and the request that a caller must be allowed for it to be offered.
const SECTIONS: [(&str, &str, Route); 5] = [
    ("Inbox", "/", ListApprovals::ROUTE),
    ("Runs", "/runs", ListRuns::ROUTE),
    ("Jobs", "/jobs", ListJobs::ROUTE),
    ("Audit", "/audit", ListEvents::ROUTE),
    ("Experiments", "/experiments", ListExperiments::ROUTE),
];

pub(super) struct HtmlPage {
    title: String,
    section: &'static str,
    body: Markup,
    status: u16,
    /// The URL that the page's script long-polls, to learn when to reload the page.
    poll_url: Option<String>,
}

impl HtmlPage {
    pub fn new(section: &'static str, title: impl ToString, body: Markup) -> Self {
        Self { title: title.to_string(), section, body, status: 200, poll_url: None }
    }

    /// Keeps the parts marked `data-live` up to date with one job or run, or else with the whole ledger.
    pub fn live(self, context: &PageContext, id: Option<&Id>) -> Self {
        let filter = Params::default().with("after", context.position).with("id", id.map_or("", Id::as_str));
        Self { poll_url: Some(filter.at("/console/poll")), ..self }
    }

    /// Gives the page the status of the error that it shows, if it shows one.
    pub fn despite(self, error: Option<&Error>) -> Self {
        Self { status: error.map_or(self.status, |error| status_of(error.code()).as_u16()), ..self }
    }

    pub fn show(self, context: &PageContext) -> Reply {
        self.reply(Some(&context.actor))
    }

    fn reply(self, actor: Option<&Actor>) -> Reply {
        let asset = |name| format!("/console/{name}?v={}", *VERSION);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · jobledger" }
                    link rel="stylesheet" href=(asset("style.css"));
                    link rel="icon" href=(asset("icon.svg"));
                    script defer src=(asset("script.js")) {}
                }
                body data-poll=[&self.poll_url] {
                    a.skip href="#main" { "Skip to the content" }
                    header.top {
                        a.brand href="/" { img src=(asset("icon.svg")) alt="" width="22" height="22"; "jobledger" }
                        @if let Some(actor) = actor { (self.navigation(actor)) }
                    }
                    p #offline role="status" hidden { "Updates have stopped. " a href="" { "Reload" } }
                    main #main tabindex="-1" { (self.body) }
                }
            }
        };
        reply(self.status, "text/html; charset=utf-8", page.into_string())
    }

    fn navigation(&self, actor: &Actor) -> Markup {
        let roles = actor.roles().map_or("any role".to_owned(), crate::error::listed);
        html! {
            nav aria-label="Sections" {
                @for (name, path, _) in SECTIONS.into_iter().filter(|(.., route)| route.access.admits(actor)) {
                    a href=(path) aria-current=[(name == self.section).then_some("page")] { (name) }
                }
            }
            form.account method="post" action="/sign-out" {
                span title=(roles) { (text(actor.name())) }
                button.quiet { "Sign out" }
            }
        }
    }
}

pub(super) fn asset(content_type: &'static str, body: &'static str) -> Reply {
    let mut reply = reply(200, content_type, body);
    reply
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("max-age=31536000, immutable"));
    reply
}

/// The form that leads on to `next`.
pub(super) fn sign_in(next: &str, refused: Option<&Error>) -> Reply {
    let body = html! {
        form.card.sign-in method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if let Some(error) = refused { p.notice.bad role="alert" { "Not signed in: " (error.message()) "." } }
            input type="hidden" name="next" value=(next);
            label { "Token" input type="password" name="token" required autofocus autocomplete="current-password" placeholder="jl_…"; }
            button.primary { "Sign in" }
            p.dim { "No token? Open the link that " code { "jobledger serve" } " printed, or have an administrator run:" }
            pre.command { "jobledger token create --actor NAME --role approver" }
        }
    };
    let mut reply = HtmlPage { status: 401, ..HtmlPage::new("", "Sign in", body) }.reply(None);
    reply.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    reply
}

pub(super) fn failure(actor: Option<&Actor>, error: &Error) -> Reply {
    let status = status_of(error.code());
    if status.is_server_error() {
        tracing::error!(code = error.code().name(), %error, "a page failed");
    }
    let title = status.canonical_reason().unwrap_or_default();
    let body = html! { h1 { (title) } (refusal("", error)) p { a href="/" { "Back to the inbox" } } };
    HtmlPage::new("", title, body).despite(Some(error)).reply(actor)
}
