//! HTTP clients for addresses that the host's settings name. They never follow a redirect.

use std::time::Duration;

use reqwest::{Client, Url, redirect};
use tokio::sync::OnceCell;

use crate::engine::runner::offload;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A stream that is silent for this long is taken as broken.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// Connection pools, made on first use. Loopback addresses bypass any proxy.
#[derive(Debug, Default)]
pub(crate) struct Clients {
    direct: OnceCell<Client>,
    proxied: OnceCell<Client>,
}

impl Clients {
    /// The client for requests to `url`.
    pub async fn to(&self, url: &Url) -> Result<&Client> {
        let is_loopback = super::is_loopback(url);
        let build = move || {
            super::cryptography();
            let mut builder = Client::builder()
                .user_agent(concat!("jobledger/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(IDLE_TIMEOUT);
            if is_loopback {
                builder = builder.no_proxy();
            }
            builder.build().map_err(|error| Error::io("set up HTTP", root_cause(error)))
        };
        let cell = if is_loopback { &self.direct } else { &self.proxied };
        // Building a client reads the system's certificates.
        cell.get_or_try_init(async || offload(build).await?).await
    }
}

/// What went wrong in the end, without the address, which may be a secret.
pub(crate) fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}
