//! Gives each request of the API its route, and reads it from a path, a query, headers and a body.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, RawPathParams, Request as Http};
use axum::http::{Method, request::Parts};
use axum::routing::{MethodFilter, get, on};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::exchange::{Reply, header_text, json_reply, refusal, reply};
use super::{App, gateway, openapi, streams};
use crate::api::{self, Admission, Request, Route, off_thread};
use crate::contract::Actor;
use crate::{Code, Error, Result, value};

struct Routes {
    router: Router,
    app: Arc<App>,
}

pub(super) fn router(app: Arc<App>) -> Router {
    let mut routes = Routes { router: Router::new(), app: app.clone() };
    api::visit_requests(&mut routes);
    routes.add(Route::FOLLOW_EVENTS, false, streams::follow);
    routes.add(Route::GET_ARTIFACT, false, streams::download);
    routes.add(Route::STORE_ARTIFACT, false, streams::upload);
    routes.add(Route::SEND_MCP, false, gateway::http::post);
    routes.add(Route::FOLLOW_MCP, false, gateway::http::get);
    routes.add(Route::END_MCP, false, gateway::http::delete);
    routes.add(Route::GET_METRICS, false, async |app, _, _, _| app.metrics.reply(app.service.ledger()).await);

    let refuse = |code, fault: &'static str| {
        let app = app.clone();
        async move |http: Http| {
            let error = Error::new(code, format!("{} {} {fault}", http.method(), http.uri().path()));
            if super::console::is_from_browser(&http) {
                return super::console::no_page(app, http, code).await;
            }
            app.account("Unknown", async |_| Err(error)).await
        }
    };
    let unknown = refuse(Code::UnknownRoute, "is not a route");
    let misused = refuse(Code::WrongMethod, "has the wrong method");
    routes
        .router
        .merge(super::console::router(&app))
        .route("/openapi.json", get(openapi_document))
        .route("/health", get(async move || app.account("GetHealth", async |_| health(&app).await).await))
        .fallback(unknown)
        .method_not_allowed_fallback(misused)
}

impl Routes {
    /// Serves a route to the callers whom it admits. If `ends_in_commit`, the commit checks the token, so
    /// one that was good before is not looked up first.
    fn add<F, Fut>(&mut self, route: Route, ends_in_commit: bool, answer: F)
    where
        F: Fn(Arc<App>, Admission, Parts, Body) -> Fut + Copy + Send + Sync + 'static,
        Fut: Future<Output = Result<Reply>> + Send,
    {
        let app = self.app.clone();
        let handler = async move |http: Http| {
            let (parts, body) = http.into_parts();
            let exchange = async |caller: &mut Option<Actor>| {
                let cached = if ends_in_commit { app.cached_bearer(&parts.headers) } else { None };
                let is_cached = cached.is_some();
                let actor = caller.insert(match cached {
                    Some(actor) => actor,
                    None => app.authenticate(&parts.headers).await?,
                });
                let answered = match app.service.admit(actor, &route) {
                    Ok(admission) => answer(app.clone(), admission, parts, body).await,
                    Err(refusal) => Err(refusal),
                };
                if is_cached && answered.is_err() {
                    app.check_token(actor).await?;
                }
                answered
            };
            app.account(route.name, exchange).await
        };
        let method =
            route.method.parse::<Method>().ok().and_then(|method| MethodFilter::try_from(method).ok());
        let handler = on(method.expect("the list names real methods"), handler);
        self.router = std::mem::take(&mut self.router).route(route.path, handler);
    }
}

impl api::Visitor for Routes {
    fn visit<R: Request>(&mut self) {
        self.add(R::ROUTE, R::ENDS_IN_COMMIT, answer::<R>);
    }
}

async fn answer<R: Request>(
    app: Arc<App>,
    admission: Admission,
    mut parts: Parts,
    body: Body,
) -> Result<Reply> {
    let succeed = |answer: R::Reply| json_reply(R::ROUTE.status, &answer);
    if !R::ROUTE.has_body() {
        return admission.answer(from_url::<R>(&mut parts).await?).await.map(succeed);
    }
    let outside = fields_outside_body(&mut parts).await?;
    match app.read_whole(body).await? {
        (small, None) => admission.answer(from_body::<R>(small, outside)?).await.map(succeed),
        // The thread works on even if the client disconnects, so it owns the memory permits.
        (large, Some(shares)) => {
            let answer = move |admission: Admission| {
                let _shares = shares;
                admission.wait_for_answer(from_body::<R>(large, outside)?).map(succeed)
            };
            admission.large(answer).await
        }
    }
}

/// Reads a request from its path and its query.
pub(super) async fn from_url<T: DeserializeOwned>(parts: &mut Parts) -> Result<T> {
    let in_path = path_fields(parts).await?;
    let query = parts.uri.query().unwrap_or_default().to_owned();
    let query = form_urlencoded::Serializer::for_suffix(query, 0).extend_pairs(&in_path).finish();
    let fields = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(fields).map_err(|cause| match parts.uri.query() {
        Some(query) if query.contains('+') => {
            misfit(cause).with_hint("in a query, `+` is a space: write %2B")
        }
        _ => misfit(cause),
    })
}

fn from_body<T: DeserializeOwned>(bytes: Vec<u8>, outside: Vec<(String, String)>) -> Result<T> {
    // Tracking the place of every field is slow, so only a request that does not fit pays for it.
    serde_json::from_value(all_fields(&bytes, &outside)?)
        .or_else(|_| serde_path_to_error::deserialize(all_fields(&bytes, &outside)?).map_err(misfit))
}

fn all_fields(bytes: &[u8], outside: &[(String, String)]) -> Result<Value> {
    let body = if bytes.is_empty() { Map::new().into() } else { value::parse_json(&value::decode(bytes)?)? };
    let Value::Object(mut fields) = body else {
        return Err(Error::new(Code::BadInput, "the body must be a JSON object"));
    };
    for (name, text) in outside {
        if fields.get(name).is_some_and(|inside| !inside.is_null() && inside != text) {
            return Err(Error::new(
                Code::BadInput,
                format!("the body's `{name}` differs from the one in the path or headers"),
            ));
        }
        fields.insert(name.clone(), text.as_str().into());
    }
    Ok(fields.into())
}

async fn fields_outside_body(parts: &mut Parts) -> Result<Vec<(String, String)>> {
    if parts.uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Error::new(Code::BadInput, "this route takes no query")
            .with_hint("put the fields in the JSON body"));
    }
    let mut fields = path_fields(parts).await?;
    fields.extend(
        header_text(&parts.headers, "idempotency-key")?.map(|key| ("key".to_owned(), key.to_owned())),
    );
    Ok(fields)
}

async fn path_fields(parts: &mut Parts) -> Result<Vec<(String, String)>> {
    let fields = RawPathParams::from_request_parts(parts, &()).await;
    let fields = fields.map_err(|cause| Error::new(Code::BadInput, cause.body_text()))?;
    Ok(fields.iter().map(|(name, text)| (name.to_owned(), text.to_owned())).collect())
}

fn misfit(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::BadInput, format!("{:.1000}", cause.to_string()))
        .with_hint("/openapi.json describes each request's fields")
}

async fn openapi_document() -> Reply {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| openapi().to_string());
    // Making the document takes too long for a thread of the runtime.
    match off_thread(|| Ok(DOCUMENT.as_str())).await {
        Ok(document) => reply(200, "application/json", document),
        Err(error) => refusal(&error),
    }
}

async fn health(app: &App) -> Result<Reply> {
    // This route needs no token, so the cause is logged and not returned.
    app.service.ledger().check_health_async().await.map_err(|error| {
        tracing::error!(%error, "the ledger cannot be read");
        Error::new(error.code(), "the ledger cannot be read")
    })?;
    Ok(json_reply(200, &json!({"status": "ok"})))
}
