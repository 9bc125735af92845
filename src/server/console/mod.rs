//! The web console: pages drawn on the server from the replies of [`crate::api`], so it holds no rules.
//!
//! Every page works without its script. Only a POST changes anything, and only from a page of this server.

mod approval;
mod audit;
mod changes;
mod context;
mod experiments;
mod files;
mod frame;
mod job;
mod lists;
mod parts;
mod question;
mod run;
mod session;

use std::{sync::Arc, time::Duration};

use axum::Router;
use axum::body::Body;
use axum::extract::Request as Http;
use axum::http::{HeaderValue, header, request::Parts};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use parking_lot::Mutex;

use super::exchange::{Reply, reply};
use super::{App, streams};
use crate::api::Route;
use crate::contract::Actor;
use crate::ledger::Filter;
use crate::{Code, Error, Result};
use context::PageContext;

/// No inline script or style, and nothing from another host.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// Shorter than the time after which proxies commonly give up.
const POLL_TIMEOUT: Duration = Duration::from_secs(25);

/// What the console remembers. None of it outlives the process.
pub(super) struct Console {
    pub sessions: session::Sessions,
    /// Locked while a verification runs, so that there is one at a time.
    verifying: Mutex<()>,
    verification: Mutex<Option<audit::Verification>>,
}

/// Draws a page, or acts on its form. It may block.
type Draw = fn(&PageContext) -> Result<Reply>;

impl Console {
    pub fn new(port: u16, is_encrypted: bool) -> Self {
        let sessions = session::Sessions::new(port, is_encrypted);
        Self { sessions, verifying: Mutex::default(), verification: Mutex::default() }
    }
}

pub(super) fn router(app: &Arc<App>) -> Router {
    let drawn = |method, draw: Draw| {
        route(app, method, move |app, actor, parts, body| async move {
            let context = PageContext::new(app, actor?, parts, body).await?;
            context.app.service.clone().on_thread(move || draw(&context)).await
        })
    };
    let page = |draw| drawn(MethodFilter::GET, draw);
    let form = |draw| drawn(MethodFilter::POST, draw);
    let sign_in = |method| route(app, method, |app, _, parts, body| session::sign_in(app, parts, body));
    Router::new()
        .route("/", page(lists::inbox))
        .route("/jobs", page(lists::jobs))
        .route("/jobs/{id}", page(job::show).merge(form(question::answer)))
        .route("/jobs/{id}/contract", page(job::download))
        .route("/jobs/{id}/approval", page(approval::show).merge(form(approval::decide)))
        .route("/runs", page(lists::runs))
        .route("/runs/{id}", page(run::show).merge(form(run::act)))
        .route("/audit", page(audit::show).merge(form(audit::verify)))
        .route("/audit/export", page(audit::export))
        .route("/experiments", page(experiments::list))
        .route("/experiments/{id}", page(experiments::show))
        .route("/files/{sha256}", page(files::show))
        .route("/files/{sha256}/download", route(app, MethodFilter::GET, download))
        .route("/sign-in", sign_in(MethodFilter::GET).merge(sign_in(MethodFilter::POST)))
        .route(
            "/sign-out",
            route(app, MethodFilter::POST, async |app, _, parts, _| Ok(session::sign_out(&app, &parts))),
        )
        .route("/console/poll", route(app, MethodFilter::GET, poll))
        .route("/console/style.css", get(async || frame::asset("text/css; charset=utf-8", &frame::STYLE)))
        .route(
            "/console/script.js",
            get(async || frame::asset("text/javascript; charset=utf-8", frame::SCRIPT)),
        )
        .route("/console/icon.svg", get(async || frame::asset("image/svg+xml", frame::ICON)))
}

/// Whether a request that no route takes should be answered with a page.
pub(super) fn is_from_browser(http: &Http) -> bool {
    let accepted = http.headers().get(header::ACCEPT).and_then(|accepted| accepted.to_str().ok());
    accepted.is_some_and(|accepted| accepted.contains("text/html")) && !http.uri().path().starts_with("/v1/")
}

pub(super) async fn no_page(app: Arc<App>, http: Http, code: Code) -> Reply {
    let error = Error::new(code, format!("there is no page at {}", http.uri().path()));
    respond(&app, http, |_, _, _, _| std::future::ready(Err(error.with_hint("check the address")))).await
}

fn route<F, Fut>(app: &Arc<App>, method: MethodFilter, answer: F) -> MethodRouter
where
    F: Fn(Arc<App>, Result<Actor>, Parts, Body) -> Fut + Copy + Send + Sync + 'static,
    Fut: Future<Output = Result<Reply>> + Send,
{
    let app = app.clone();
    on(method, async move |http: Http| respond(&app, http, answer).await)
}

/// Checks the origin, finds out who is asking, and shows any error as a page.
async fn respond<F, Fut>(app: &Arc<App>, http: Http, answer: F) -> Reply
where
    F: FnOnce(Arc<App>, Result<Actor>, Parts, Body) -> Fut + Send,
    Fut: Future<Output = Result<Reply>> + Send,
{
    let (parts, body) = http.into_parts();
    let exchange = async |caller: &mut Option<Actor>| {
        let asked = parts.uri.path_and_query().map(ToString::to_string);
        let origin = session::check_origin(&parts);
        let actor = session::identify(app, &parts.headers).await;
        *caller = actor.as_ref().ok().cloned();
        let answered = match origin {
            Ok(()) => answer(app.clone(), actor, parts, body).await,
            Err(refusal) => Err(refusal),
        };
        Ok(answered.unwrap_or_else(|error| match error.code() {
            Code::Unauthenticated => frame::sign_in(asked.as_deref().unwrap_or("/"), None),
            _ => frame::failure(caller.as_ref(), &error),
        }))
    };
    let mut reply = app.account("Console", exchange).await;
    let guards = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    reply.headers_mut().extend(guards.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

async fn download(app: Arc<App>, actor: Result<Actor>, parts: Parts, body: Body) -> Result<Reply> {
    let call = app.service.admit(&actor?, &Route::GET_ARTIFACT)?;
    streams::download(app, call, parts, body).await
}

/// Answers 200 once a matching event is recorded, or 204 after a quiet while. The script then reads the page again.
async fn poll(app: Arc<App>, actor: Result<Actor>, mut parts: Parts, _: Body) -> Result<Reply> {
    let call = app.service.admit(&actor?, &Route::FOLLOW_EVENTS)?;
    let mut follower = call.follow(super::routes::from_url::<Filter>(&mut parts).await?)?;
    let next = tokio::time::timeout(POLL_TIMEOUT, follower.next());
    let events = app.service.stopping().run_until_cancelled(next).await.and_then(Result::ok).transpose()?;
    Ok(reply(if events.is_some() { 200 } else { 204 }, "text/plain", Body::empty()))
}
