//! The HTTP server: it carries the requests of [`crate::api`], and decides nothing itself.

mod body;
mod connection;
mod console;
mod exchange;
pub(crate) mod gateway;
mod mcp;
mod metrics;
mod openapi;
mod routes;
mod streams;

use std::collections::HashMap;
use std::sync::Arc;
use std::{net::SocketAddr, path::PathBuf, time::Duration};

use parking_lot::RwLock;
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

#[doc(hidden)]
pub use exchange::http_status;
pub(crate) use mcp::Toolbox;
pub use openapi::openapi;

use crate::api::{Service, off_thread};
use crate::contract::Actor;
use crate::engine::Notifier;
use crate::{Code, Error, Result, value::Digest};

/// How long requests in progress get to finish once the server is told to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// Where and how a server listens.
#[derive(Clone, Debug)]
pub struct Options {
    pub listen: SocketAddr,
    pub transport: Transport,
    /// How long a client may stall in sending a request.
    pub patience: Duration,
}

/// What keeps tokens from being read on the way.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Transport {
    /// They never leave the machine. Any other address is refused.
    Loopback,
    /// TLS, with these PEM files.
    Tls { certificates: PathBuf, key: PathBuf },
    /// The operator states that a proxy provides TLS.
    BehindProxy,
}

/// A server that is listening, and answers once it is run.
///
/// ```
/// use jobledger::api::{Client, CreateToken, Endpoint, GetCaller, Service};
/// use jobledger::server::{Options, Server, Transport};
/// use jobledger::{contract::Actor, ledger::Ledger};
///
/// # #[tokio::main] async fn main() -> jobledger::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// let owner = Actor::local("aiko")?;
/// let service = Service::new(Ledger::init(folder.path(), &owner)?);
/// let (actor, roles) = ("auditor".into(), ["reader".into()].into());
/// let grant = CreateToken { actor, roles, expires_at: None, reason: None, key: None };
/// let token = Client::local(service.clone(), owner).send_async(grant).await?.token;
///
/// let (listen, patience) = (([127, 0, 0, 1], 0).into(), std::time::Duration::from_secs(10));
/// let server = Server::bind(service, Options { listen, transport: Transport::Loopback, patience }).await?;
/// let client = Client::remote(Endpoint { url: server.url().into(), token, ca: None })?;
/// tokio::spawn(server.run(std::future::pending()));
/// assert_eq!(client.send_async(GetCaller {}).await?.actor, "auditor");
/// # Ok(()) }
/// ```
pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    url: String,
    app: Arc<App>,
}

/// What all requests share.
struct App {
    service: Service,
    stall_timeout: Duration,
    metrics: metrics::Metrics,
    console: console::Console,
    gateways: gateway::http::Sessions,
    /// Tokens that were good when last looked up, by the digest of their secret.
    known_tokens: RwLock<HashMap<Digest, Actor>>,
    /// One permit for each byte of large JSON bodies that may be held at once.
    body_bytes: Arc<Semaphore>,
    /// Likewise for what they take once parsed.
    parsed_bytes: Arc<Semaphore>,
    /// One permit for each upload that may occupy a thread.
    uploads: Semaphore,
}

impl Server {
    /// Takes the address. Nothing is answered until [`Server::run`].
    pub async fn bind(service: Service, Options { listen, transport, patience }: Options) -> Result<Self> {
        let is_encrypted = !matches!(transport, Transport::Loopback);
        let tls = match transport {
            Transport::Tls { certificates, key } => {
                Some(off_thread(move || connection::tls(&certificates, &key)).await?)
            }
            Transport::Loopback if !listen.ip().is_loopback() => {
                return Err(Error::new(
                    Code::BadInput,
                    format!("{listen} is beyond loopback, so it needs TLS"),
                )
                .with_hint("give --tls-cert and --tls-key, or --behind-tls-proxy if a proxy provides it"));
            }
            Transport::Loopback | Transport::BehindProxy => None,
        };
        let failed = |cause| {
            Error::io(format_args!("listen on {listen}"), cause)
                .with_hint("choose another address with --listen")
        };
        let listener = connection::listen(listen).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let app = App {
            service,
            stall_timeout: patience.min(Duration::from_secs(86_400)),
            metrics: metrics::Metrics::new(),
            console: console::Console::new(address.port(), is_encrypted),
            gateways: gateway::http::Sessions::default(),
            known_tokens: RwLock::default(),
            body_bytes: Semaphore::new(body::HELD_BYTES_MAX).into(),
            parsed_bytes: Semaphore::new(body::PARSED_BYTES_MAX).into(),
            uploads: Semaphore::new(streams::UPLOADS_MAX),
        };
        Ok(Self { listener, tls, url, app: Arc::new(app) })
    }

    /// Where it listens, with the port that it got.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A link that signs one browser in to the console as `actor`, once and within an hour.
    pub(crate) fn sign_in_link(&self, actor: Actor) -> String {
        format!("{}{}", self.url, self.app.console.sessions.link(actor))
    }

    /// Answers until `stop` resolves, then lets the requests in progress finish.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { listener, tls, url, app } = self;
        let connections = TaskTracker::new();
        let supervisor = app.service.supervisor().await?.clone();
        let mut notifier = Notifier::start(&supervisor).await?;
        let pruning = supervisor.clone().apply_retention();
        let supervising = supervisor.serve(!app.service.is_private());
        tracing::info!(url, "listening");
        tokio::select! {
            biased;
            failed = supervising => failed?,
            () = connection::accept_all(listener, tls, &app, &connections) => {}
            () = stop => {}
            never = notifier.follow_settings() => match never {},
            // A server that lives no longer than one program leaves the ledger's upkeep to others.
            never = pruning, if !app.service.is_private() => match never {},
        }
        tracing::info!("stopping");
        connections.close();
        _ = tokio::time::timeout(STOP_TIMEOUT, async {
            tokio::join!(app.service.stop(), app.gateways.stopped(), connections.wait())
        })
        .await;
        for error in notifier.finish().await {
            tracing::warn!(%error, "left notifications for the next server or run to send");
        }
        tracing::info!(cut_off = connections.len(), "stopped");
        Ok(())
    }
}
