//! One request for a page: who is asking, what they asked for, and their client of the API.

use std::{fmt::Display, str::FromStr, sync::Arc};

use axum::body::Body;
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::{HeaderValue, header, request::Parts};

use crate::api::{Client, Request};
use crate::contract::Actor;
use crate::server::App;
use crate::server::exchange::{Reply, reply};
use crate::{Code, Error, Result, value::Time};

#[derive(Clone)]
pub(super) struct PageContext {
    pub app: Arc<App>,
    pub actor: Actor,
    pub client: Client,
    pub query: Params,
    pub form: Params,
    /// The log's last position before anything was read, so that no later event is missed.
    pub position: u64,
    pub now: Time,
    path: String,
    /// What the path names: a job, a run, an experiment or a file.
    subject: String,
}

/// The fields of a query or a form. An empty one counts as absent.
#[derive(Clone, Default)]
pub(super) struct Params(Vec<(String, String)>);

impl PageContext {
    pub async fn new(app: Arc<App>, actor: Actor, mut parts: Parts, body: Body) -> Result<Self> {
        let named = RawPathParams::from_request_parts(&mut parts, &()).await;
        let named = named.map_err(|cause| Error::new(Code::BadInput, cause.body_text()))?;
        let ledger = app.service.ledger();
        Ok(Self {
            client: Client::local(app.service.clone(), actor.clone()),
            query: Params::of_query(&parts),
            form: Params::of_form(&app, body).await?,
            now: ledger.now(),
            position: ledger.position_async().await?,
            path: parts.uri.path().to_owned(),
            subject: named.iter().map(|(_, text)| text).collect(),
            app,
            actor,
        })
    }

    pub fn send<R: Request>(&self, request: R) -> Result<R::Reply> {
        self.client.send(request)
    }

    pub fn subject<T: FromStr<Err = Error>>(&self) -> Result<T> {
        self.subject.parse()
    }

    /// The same context, with a field that every link made by [`Self::with`] passes on.
    pub fn keeping(&self, name: &str, value: impl Display) -> Self {
        Self { query: self.query.clone().with(name, value), ..self.clone() }
    }

    /// This page's address with one field of its query set or, if `value` is empty, removed.
    pub fn with(&self, name: &str, value: impl Display) -> String {
        self.query.clone().with(name, value).at(&self.path)
    }
}

impl Params {
    pub fn of_query(parts: &Parts) -> Self {
        Self::read(parts.uri.query().unwrap_or_default().as_bytes())
    }

    pub async fn of_form(app: &App, body: Body) -> Result<Self> {
        Ok(Self::read(&app.read_form(body).await?))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|cause| Error::new(Code::BadInput, format!("{name}: {cause}")))
    }

    /// A place in a list, which is 0 unless given. It is small enough to add to.
    pub fn offset(&self, name: &str) -> Result<usize> {
        Ok(self.get::<u32>(name)?.unwrap_or(0) as usize)
    }

    /// What was typed as the reason, with a browser's line endings undone.
    pub fn reason(&self) -> String {
        self.text("reason").unwrap_or_default().trim().replace("\r\n", "\n")
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.0.retain(|(found, _)| found != name);
        self.0.extend(Some((name.to_owned(), value.to_string())).filter(|(_, value)| !value.is_empty()));
        self
    }

    /// The address of `path` with these fields as its query.
    pub fn at(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }

    fn read(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().filter(|(_, value)| !value.is_empty()).collect())
    }
}

/// The address of `path` with one field.
pub(super) fn address(path: &str, name: &str, value: impl Display) -> String {
    Params::default().with(name, value).at(path)
}

/// The path of one member of a collection, such as `/jobs/ID`.
pub(super) fn path_of(collection: &str, id: impl Display) -> String {
    let id: String = form_urlencoded::byte_serialize(id.to_string().as_bytes()).collect();
    format!("/{collection}/{}", id.replace('+', "%20"))
}

pub(super) fn redirect(path: &str) -> Reply {
    let mut reply = reply(303, "text/plain", Body::empty());
    reply.headers_mut().insert(header::LOCATION, HeaderValue::try_from(path).expect("paths are encoded"));
    reply
}

/// A reply that a browser saves and never shows.
pub(super) fn attachment(
    disposition: &'static str,
    content_type: &'static str,
    body: impl Into<Body>,
) -> Reply {
    let mut reply = reply(200, content_type, body);
    reply.headers_mut().insert(header::CONTENT_DISPOSITION, HeaderValue::from_static(disposition));
    reply
}
