//! `jobledger serve`

use std::io::IsTerminal;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::process::parent_id;
use std::{path::PathBuf, time::Duration};

use serde_json::json;
use tracing::level_filters::LevelFilter;

use super::text::{BOLD, Styled};
use super::{Context, drive::Signals};
use crate::api::Service;
use crate::contract::Span;
use crate::engine::{Runner, Settings};
use crate::server::{Options, Server, Transport};
use crate::{Code, Error, Result};

/// How often a private server looks whether its owner is still there.
const OWNER_PAUSE: Duration = Duration::from_millis(200);

/// Serve the HTTP API and the web console, and drive the runs that are submitted
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger serve
  jobledger serve --listen 0.0.0.0:7420 --tls-cert cert.pem --tls-key key.pem

Every request needs a token: see `jobledger token create`. Logs are JSON lines on standard error.")]
pub(super) struct ServeArgs {
    /// The address and port, or only a port on loopback. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7420", value_parser = address)]
    listen: SocketAddr,
    /// The certificate chain, in PEM. Listening beyond loopback needs this or --behind-tls-proxy
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// State that a proxy in front provides TLS, and that nothing else can reach this address
    #[arg(long, conflicts_with = "tls_cert")]
    behind_tls_proxy: bool,
    /// Let the commands of runs write wherever this process can. Each contract records it
    #[arg(long)]
    unconfined: bool,
    /// Serve the program that started it: print an admin's token that ends with the server, and stop when that program ends or closes standard input
    #[arg(long)]
    private: bool,
    /// The most runs at work at once, not counting those that wait. A request for one more is refused as busy
    #[arg(long, value_name = "COUNT", default_value_t = 1000)]
    max_runs: usize,
    /// How long a client may stall in sending a request
    #[arg(long, value_name = "SPAN", default_value = "10s")]
    patience: Span,
    /// off, error, warn, info (also each refusal) or debug (also each request)
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl ServeArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let parent = parent_id();
        log_to_stderr(self.log_level);
        let ledger = context.ledger()?;
        let transport = match self.tls_cert.zip(self.tls_key) {
            Some((certificates, key)) => Transport::Tls { certificates, key },
            None if self.behind_tls_proxy => Transport::BehindProxy,
            None => Transport::Loopback,
        };
        let options = Options { listen: self.listen, transport, patience: self.patience.0 };
        let has_tokens = self.private || !ledger.tokens()?.is_empty();
        let settings =
            Settings { unconfined: self.unconfined, runs_max: self.max_runs, ..Settings::default() };
        let service = Service::with_settings(ledger.clone(), Some(Runner::new(ledger.clone())?), settings);
        let token = if self.private { Some(service.private_token(context.actor()?.name())?) } else { None };
        // Only on a terminal, since the link would otherwise end up in a log.
        let owner = std::io::stdout().is_terminal().then(|| context.actor()).transpose()?;
        context.block_on(async {
            let mut signals = Signals::listen()?;
            let server = Server::bind(service, options).await?;
            context.out.print(&json!({"url": server.url(), "token": token}), |text| {
                text.add("listening on ").line(server.url().styled(BOLD));
                if let Some(token) = &token {
                    text.add("with the token ").line(token);
                }
                if let Some(actor) = owner {
                    text.add(format_args!("open the console as {}, once: ", actor.name()));
                    text.line(server.sign_in_link(actor).styled(BOLD));
                }
                if !has_tokens {
                    text.line("there is no token yet: jobledger token create --actor NAME --role admin");
                }
            });
            server
                .run(async {
                    tokio::select! {
                        () = signals.next() => {}
                        () = owner_leaves(parent), if self.private => {}
                    }
                })
                .await
        })
    }
}

/// Returns once the program that started this one has closed its standard input, or has ended. Its end does
/// not close the input if it has forked, because the fork holds the pipe too.
async fn owner_leaves(owner: u32) {
    let ends = async {
        while parent_id() == owner {
            tokio::time::sleep(OWNER_PAUSE).await;
        }
    };
    let closes = async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
    tokio::select! {
        () = ends => {}
        _ = closes => {}
    }
}

fn log_to_stderr(level: LevelFilter) {
    use tracing_subscriber::{filter::Targets, fmt, prelude::*};
    let lines = fmt::layer().json().flatten_event(true).with_target(false).with_writer(std::io::stderr);
    let lines = lines.log_internal_errors(false);
    let subscriber =
        tracing_subscriber::registry().with(lines).with(Targets::new().with_target("jobledger", level));
    _ = tracing::subscriber::set_global_default(subscriber);
}

fn address(text: &str) -> Result<SocketAddr> {
    let on_loopback = text.parse().ok().map(|port| SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port));
    on_loopback.or_else(|| text.to_socket_addrs().ok()?.next()).ok_or_else(|| {
        Error::new(Code::BadInput, "it is not an address")
            .with_hint("write it as 127.0.0.1:7420 or [::1]:7420")
    })
}
