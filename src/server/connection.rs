//! Sockets, TLS and HTTP/1.1, with a bound on what any one client can hold.

use std::{io, net::SocketAddr, path::Path, pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::{sync::Semaphore, time::timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use super::{App, routes};
use crate::engine::{net, raise_open_file_limit};
use crate::{Code, Error, Result};

const CONNECTIONS_MAX: u64 = 10_000;
/// Connections that wait for their turn to be accepted.
const BACKLOG: u32 = 4096;
/// Bounds a request's line and headers.
const HEAD_BYTES_MAX: usize = 64 << 10;
/// How long a client may leave what it was sent unread.
#[cfg(target_os = "linux")]
const UNREAD_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the rest of a refused request is discarded, so that its sender gets to read the refusal.
const LINGER: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub(super) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(super) fn tls(certificates: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unusable = |path: &Path, cause: &dyn std::fmt::Display| {
        Error::new(Code::BadInput, format!("cannot use {}: {cause}", path.display()))
            .with_hint("give a certificate chain and its private key, both in PEM")
    };
    let chain = CertificateDer::pem_file_iter(certificates).and_then(Iterator::collect);
    let chain = chain.map_err(|cause| unusable(certificates, &cause))?;
    crate::ledger::key_files::note(key);
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable(key, &cause))?;
    let builder = rustls::ServerConfig::builder_with_provider(net::cryptography())
        .with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
    Ok(Arc::new(config.map_err(|cause| unusable(certificates, &cause))?).into())
}

pub(super) async fn accept_all(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    app: &Arc<App>,
    tasks: &TaskTracker,
) {
    let router = routes::router(app.clone());
    let room = Arc::new(Semaphore::new(room_for_connections()));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(cause) => {
                tracing::warn!(%cause, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        let app = app.clone();
        let router = router.clone();
        let tls = tls.clone();
        tasks.spawn(async move {
            let _held = (permit, app.metrics.connections.hold());
            tune(&stream);
            match tls {
                None => serve_connection(stream, router, &app).await,
                Some(tls) => match timeout(app.stall_timeout, tls.accept(stream)).await {
                    Ok(Ok(stream)) => serve_connection(stream, router, &app).await,
                    Ok(Err(cause)) => tracing::info!(%cause, "a TLS handshake failed"),
                    Err(_stalled) => {}
                },
            }
        });
    }
}

/// Half of the files that the process may open, so that clients can never starve the ledger of them.
fn room_for_connections() -> usize {
    (raise_open_file_limit() / 2).min(CONNECTIONS_MAX) as usize
}

fn tune(stream: &TcpStream) {
    _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(stream).set_tcp_user_timeout(Some(UNREAD_TIMEOUT));
}

async fn serve_connection(mut stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, app: &App) {
    let stopping = app.service.stopping().child_token();
    {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(app.stall_timeout).max_buf_size(HEAD_BYTES_MAX);
        let mut connection =
            pin!(http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
            return;
        }
    }
    let discard =
        async { stream.shutdown().await.and(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await) };
    stopping.run_until_cancelled(timeout(LINGER, discard)).await;
}
