//! What every client and server of ours agrees on about the network.

mod clients;
mod sse;

use std::{net::IpAddr, sync::Arc};

use reqwest::Url;
use rustls::crypto::CryptoProvider;

pub(crate) use clients::{Clients, root_cause};
pub(crate) use sse::SseReader;

/// The process's cryptography for TLS. It is ours unless the program has chosen its own.
pub(crate) fn cryptography() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the other provider needs a long C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().expect("one was just installed").clone()
}

/// Whether a request to `url` stays on this machine.
pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
