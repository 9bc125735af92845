//! The client's side of HTTP.

use std::io::Write;
use std::time::{Duration, Instant};
use std::{path::PathBuf, sync::Arc};

use reqwest::{Body, Certificate, RequestBuilder, Response, StatusCode, Url, header};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use crate::api::{Request, Route, Stored, routes::path_field};
use crate::contract::Event;
use crate::engine::net::{self, SseReader};
use crate::ledger::{Filter, Unstored};
use crate::value::{self, Digest};
use crate::{Class, Code, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the server's, so that no request goes out on a connection that it is closing.
const IDLE_MAX: Duration = Duration::from_secs(4);
/// A stream that is silent for this long is reconnected. The server sends a keep-alive far more often.
const SILENCE_MAX: Duration = Duration::from_secs(60);
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const CHUNK_BYTES: u64 = 256 << 10;

/// Where a server is, and how to be known to it.
#[derive(Clone)]
pub struct Endpoint {
    /// `https://…`, or `http://…` on loopback.
    pub url: String,
    pub token: String,
    /// A PEM file of the certificates to trust, in place of the system's.
    pub ca: Option<PathBuf>,
}

pub(super) struct Remote {
    http: reqwest::Client,
    base: Url,
    token: String,
}

/// Server-sent events, taken up again from the last position whenever the connection breaks.
pub(super) struct RemoteFeed {
    remote: Arc<Remote>,
    filter: Filter,
    response: Option<Response>,
    reader: SseReader,
}

impl Remote {
    pub fn new(Endpoint { url, token, ca }: Endpoint) -> Result<Self> {
        let bad = |fault: &str| Error::new(Code::BadInput, format!("the server's URL {fault}"));
        let base = Url::parse(&url).map_err(|cause| bad(&format!("is malformed: {cause}")))?;
        let is_loopback = net::is_loopback(&base);
        if base.scheme() != "https" && !(base.scheme() == "http" && is_loopback) {
            return Err(bad("must start with https://, or the token would cross the network unprotected"));
        }
        if !base.username().is_empty() || base.password().is_some() {
            return Err(bad("holds a user or a password").with_hint("give the token in JOBLEDGER_TOKEN"));
        }

        net::cryptography();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("jobledger/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(IDLE_MAX)
            .connect_timeout(CONNECT_TIMEOUT);
        if is_loopback {
            builder = builder.no_proxy();
        }
        if let Some(path) = ca {
            let unusable = |cause: String| Error::new(Code::BadInput, cause).within(path.display());
            let pem = std::fs::read(&path).map_err(|cause| unusable(cause.to_string()))?;
            builder = builder.tls_certs_only(
                Certificate::from_pem_bundle(&pem).map_err(|cause| unusable(causes(&cause)))?,
            );
        } else if base.scheme() == "http" {
            // Reading the system's certificates would take longer than the request.
            builder = builder.tls_certs_only([]);
        }
        let http = builder.build().map_err(|cause| Error::io("set up TLS", causes(&cause)))?;
        Ok(Self { http, base, token: token.trim().to_owned() })
    }

    pub async fn send<R: Request>(&self, request: R) -> Result<R::Reply> {
        let response = self.exchange(&R::ROUTE, self.build(&R::ROUTE, value::to_value(&request))).await?;
        self.read_json(&R::ROUTE, response).await
    }

    /// Stores the bytes that were found to have the digest `sha256`.
    pub async fn upload(&self, sha256: Digest, bytes: Unstored) -> Result<()> {
        let mut name = sha256.to_string();
        let body = match bytes {
            Unstored::Bytes(bytes) => Body::from(bytes),
            Unstored::File { path, size } => {
                name = path.display().to_string();
                let file =
                    tokio::fs::File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(&path).await;
                let file = file.map_err(|cause| Error::io(format_args!("read {name}"), cause))?;
                let chunk_bytes = size.clamp(1, CHUNK_BYTES) as usize;
                Body::wrap_stream(ReaderStream::with_capacity(file.take(size), chunk_bytes))
            }
        };
        let route = &Route::STORE_ARTIFACT;
        let request =
            self.address(route, &mut Value::Null).header(header::CONTENT_TYPE, "application/octet-stream");
        let response = self.exchange(route, request.body(body)).await?;
        let stored: Stored = self.read_json(route, response).await?;
        if stored.sha256 != sha256 {
            return Err(Error::new(Code::BadInput, format!("{name} changed while it was being sent"))
                .with_hint("try again once nothing is writing to it"));
        }
        Ok(())
    }

    /// False if the server lacks the artifact. The reply to a HEAD has no body to name any other fault, so
    /// that is left for the download to report.
    pub async fn has_artifact(&self, sha256: &Digest) -> Result<bool> {
        let route = &Route::GET_ARTIFACT;
        let request = self.address(&Route { method: "HEAD", ..*route }, &mut json!({"sha256": sha256}));
        let response = request.send().await.map_err(|cause| self.broken(route, cause))?;
        Ok(response.status() != StatusCode::NOT_FOUND)
    }

    pub async fn download(&self, sha256: &Digest, target: &mut dyn Write) -> Result<u64> {
        let route = &Route::GET_ARTIFACT;
        let mut response = self.exchange(route, self.build(route, json!({"sha256": sha256}))).await?;
        let mut hasher = Sha256::new();
        let mut length = 0;
        while let Some(chunk) = response.chunk().await.map_err(|cause| self.broken(route, cause))? {
            target
                .write_all(&chunk)
                .map_err(|cause| Error::io(format_args!("copy the artifact {sha256}"), cause))?;
            hasher.update(&chunk);
            length += chunk.len() as u64;
        }
        if Digest(hasher.finalize().into()) != *sha256 {
            return Err(Error::new(
                Code::Damaged,
                format!("the server sent other bytes for the artifact {sha256}"),
            ));
        }
        Ok(length)
    }

    /// A request to `route`, with the path's fields taken out of `fields`.
    fn address(&self, route: &Route, fields: &mut Value) -> RequestBuilder {
        let segments = route.path.split('/').skip(1).map(|segment| {
            let field = path_field(segment).and_then(|name| fields.as_object_mut()?.remove(name));
            field.as_ref().map_or(segment.to_owned(), plain)
        });
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        self.http
            .request(route.method.parse().expect("the list names real methods"), url)
            .bearer_auth(&self.token)
    }

    fn build(&self, route: &Route, mut fields: Value) -> RequestBuilder {
        let request = self.address(route, &mut fields);
        if route.has_body() {
            return request.json(&fields);
        }
        let given = fields.as_object().into_iter().flatten().filter(|(_, field)| !field.is_null());
        request.query(&given.map(|(name, field)| (name, plain(field))).collect::<Vec<_>>())
    }

    async fn exchange(&self, route: &Route, request: RequestBuilder) -> Result<Response> {
        #[derive(Deserialize)]
        struct Refusal {
            error: Error,
        }
        let response = request.send().await.map_err(|cause| self.broken(route, cause))?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(self.read_json::<Refusal>(route, response).await?.error)
    }

    async fn read_json<T: DeserializeOwned>(&self, route: &Route, response: Response) -> Result<T> {
        let status = response.status();
        let body = response.bytes().await.map_err(|cause| self.broken(route, cause))?;
        serde_json::from_slice(&body).map_err(|cause| {
            // A proxy that gave up waiting cannot say whether the write went through.
            self.failed(
                route.has_body() && status.is_server_error(),
                format!("it answered {status}, but not as this jobledger would ({cause})"),
            )
        })
    }

    fn broken(&self, route: &Route, cause: reqwest::Error) -> Error {
        let may_have_written = route.has_body() && !cause.is_connect() && !cause.is_builder();
        self.failed(may_have_written, causes(&cause.without_url()))
    }

    fn failed(&self, may_have_written: bool, cause: String) -> Error {
        if may_have_written {
            Error::new(Code::OutcomeUnknown, format!("no answer came from {}: {cause}", self.base))
                .with_hint("look whether it was recorded; with an idempotency key, it is safe to send again")
        } else {
            Error::new(Code::Unreachable, format!("cannot use {}: {cause}", self.base))
        }
    }
}

impl RemoteFeed {
    pub fn new(remote: Arc<Remote>, filter: Filter) -> Self {
        Self { remote, filter, response: None, reader: SseReader::default() }
    }

    pub async fn next(&mut self) -> Result<Vec<Arc<Event>>> {
        let mut failing_since = None;
        loop {
            match tokio::time::timeout(SILENCE_MAX, self.read()).await {
                Ok(Ok(events)) if events.is_empty() => failing_since = None,
                Ok(Err(error))
                    if error.code().class() == Class::Unavailable
                        && failing_since.get_or_insert_with(Instant::now).elapsed() < RECONNECT_TIMEOUT =>
                {
                    self.response = None;
                    tokio::time::sleep(RECONNECT_PAUSE).await;
                }
                Ok(result) => return result,
                Err(_silence) => self.response = None,
            }
        }
    }

    /// The events that the next chunk completes.
    async fn read(&mut self) -> Result<Vec<Arc<Event>>> {
        let remote = &self.remote;
        let route = &Route::FOLLOW_EVENTS;
        let response = match &mut self.response {
            Some(response) => response,
            unconnected => {
                self.reader = SseReader::default();
                unconnected
                    .insert(remote.exchange(route, remote.build(route, value::to_value(&self.filter))).await?)
            }
        };
        let chunk = response.chunk().await.map_err(|cause| remote.broken(route, cause))?;
        let chunk = chunk.ok_or_else(|| remote.failed(false, "it closed the stream".into()))?;
        let mut events = Vec::new();
        for data in self.reader.feed(&chunk) {
            let event: Arc<Event> = serde_json::from_slice(&data)
                .map_err(|cause| Error::new(Code::UnknownFormat, format!("cannot read an event: {cause}")))?;
            events.push(event);
        }
        if let Some(last) = events.last() {
            self.filter.after = Some(last.position);
        }
        Ok(events)
    }
}

/// A field as it is written in a URL.
fn plain(field: &Value) -> String {
    field.as_str().map_or_else(|| field.to_string(), str::to_owned)
}

/// The innermost cause of an error, since reqwest's own message names only the stage that failed.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
