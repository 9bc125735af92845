//! What all HTTP requests share: authentication, statuses, the body of an error, logging and metrics.

use std::time::Instant;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use serde::Serialize;
use serde_json::json;

use super::App;
use crate::contract::Actor;
use crate::{Class, Code, Error, Result, value::Digest};

pub(super) type Reply = Response<Body>;

impl App {
    /// The bearer of the request's token, as the ledger knows it at this moment.
    pub(super) async fn authenticate(&self, headers: &HeaderMap) -> Result<Actor> {
        let secret = secret(headers)?;
        let sha256 = Digest::of(secret);
        let found = self.service.authenticate(secret).await;
        match &found {
            Ok(actor) => self.known_tokens.write().insert(sha256, actor.clone()),
            Err(_) => self.known_tokens.write().remove(&sha256),
        };
        found
    }

    /// The bearer as last looked up. That is enough for a request whose commit checks the token again, and in
    /// PostgreSQL it saves that request a round trip to the database.
    pub(super) fn cached_bearer(&self, headers: &HeaderMap) -> Option<Actor> {
        self.known_tokens.read().get(&Digest::of(secret(headers).ok()?)).cloned()
    }

    /// Fails if a cached token no longer holds, so that its bearer is told that and nothing else.
    pub(super) async fn check_token(&self, actor: &Actor) -> Result<()> {
        let checked = self.service.ledger().check_token_async(actor).await;
        if checked.is_err()
            && let Some(token) = actor.token()
        {
            self.known_tokens.write().remove(&token.sha256);
        }
        checked
    }

    /// Runs a handler, and logs and counts its reply under `name`. The handler fills in who the actor is.
    pub(super) async fn account(
        &self,
        name: &'static str,
        exchange: impl AsyncFnOnce(&mut Option<Actor>) -> Result<Reply>,
    ) -> Reply {
        let began = Instant::now();
        let mut actor = None;
        let answered = exchange(&mut actor).await;
        let status =
            answered.as_ref().map_or_else(|error| status_of(error.code()), Response::status).as_u16();
        let seconds = began.elapsed().as_secs_f64();
        let actor = actor.as_ref().map(Actor::name);
        self.metrics.count(name, status, seconds);
        match &answered {
            Ok(_) => tracing::debug!(request = name, status, actor, seconds, "answered"),
            Err(error) if status >= 500 => {
                tracing::error!(request = name, status, actor, seconds, code = error.code().name(), %error, "failed");
            }
            // A refusal's message may quote a contract, which could not be erased from a log.
            Err(error) => {
                tracing::info!(request = name, status, actor, seconds, code = error.code().name(), "refused")
            }
        }
        answered.unwrap_or_else(|error| refusal(&error))
    }
}

pub(super) fn reply(status: u16, content_type: &'static str, body: impl Into<Body>) -> Reply {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = StatusCode::from_u16(status).expect("the list names real statuses");
    let headers = reply.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}

pub(super) fn json_reply(status: u16, value: &impl Serialize) -> Reply {
    let mut body = Vec::with_capacity(512);
    serde_json::to_writer(&mut body, value).expect("our types have only text keys");
    body.push(b'\n');
    reply(status, "application/json", body)
}

/// The HTTP status of a request that fails with this code.
pub fn http_status(code: Code) -> u16 {
    status_of(code).as_u16()
}

pub(super) fn status_of(code: Code) -> StatusCode {
    match (code, code.class()) {
        (Code::Unauthenticated, _) => StatusCode::UNAUTHORIZED,
        (Code::WrongMethod, _) => StatusCode::METHOD_NOT_ALLOWED,
        // The server works; it is the caller's checkpoint that the ledger contradicts.
        (Code::HistoryChanged, _) => StatusCode::CONFLICT,
        (Code::TooSlow, _) => StatusCode::REQUEST_TIMEOUT,
        (_, Class::BadInput) => StatusCode::BAD_REQUEST,
        (_, Class::Forbidden) => StatusCode::FORBIDDEN,
        (_, Class::NotFound) => StatusCode::NOT_FOUND,
        (_, Class::Conflict | Class::Refused) => StatusCode::CONFLICT,
        (_, Class::TooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
        (_, Class::Fault) => StatusCode::INTERNAL_SERVER_ERROR,
        (_, Class::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// The text of a header, which may be in any script.
pub(super) fn header_text<'h>(headers: &'h HeaderMap, name: &'static str) -> Result<Option<&'h str>> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| Error::new(Code::BadInput, format!("the header {name} is not UTF-8")))
}

pub(super) fn refusal(error: &Error) -> Reply {
    let status = status_of(error.code());
    let mut reply = json_reply(status.as_u16(), &json!({"error": error}));
    let advice = match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    reply.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

fn secret(headers: &HeaderMap) -> Result<&str> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    bearer
        .map(|(_, secret)| secret.trim())
        .ok_or_else(|| Error::new(Code::Unauthenticated, "the request has no bearer token"))
}
