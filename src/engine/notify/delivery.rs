//! One try at giving a message to a webhook or a command.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Url, header::CONTENT_TYPE};
use sha2::Sha256;
use tokio_util::sync::CancellationToken;

use super::{Receiver, message::Message};
use crate::engine::host::host_program;
use crate::engine::net::{Clients, root_cause};
use crate::ledger::Ledger;
use crate::{Code, Error, Result};

const TRY_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns once the receiver has taken the message. Dropping the future ends the try.
pub(super) async fn deliver(
    receiver: &Receiver,
    message: &Message,
    clients: &Clients,
    ledger: &Ledger,
) -> Result<()> {
    let trying = async {
        match receiver.address()? {
            Some(address) => post(address, receiver.key()?, message, clients, ledger).await,
            None => run(&receiver.run, message, ledger.root()).await,
        }
    };
    match tokio::time::timeout(TRY_TIMEOUT, trying).await {
        Ok(tried) => tried,
        Err(_) => Err(failure(format!("it took more than {} seconds", TRY_TIMEOUT.as_secs()))),
    }
}

async fn post(
    address: Url,
    key: Option<Vec<u8>>,
    message: &Message,
    clients: &Clients,
    ledger: &Ledger,
) -> Result<()> {
    let body = message.body(Some(&address)).to_string();
    let timestamp = ledger.now().utc().timestamp();
    let mut request = clients
        .to(&address)
        .await?
        .post(address.clone())
        .header(CONTENT_TYPE, "application/json")
        .header("webhook-id", &message.id)
        .header("webhook-timestamp", timestamp);
    if let Some(key) = key {
        request = request.header("webhook-signature", signature(&key, &message.id, timestamp, &body));
    }
    // The reply's body is left unread, since it may quote the address.
    match request.body(body).send().await {
        Ok(reply) if reply.status().is_success() => Ok(()),
        Ok(reply) => Err(failure(format!("it answered {}", reply.status()))),
        Err(error) => Err(failure(format!("it cannot be reached: {}", root_cause(error)))),
    }
}

/// As Standard Webhooks defines it.
fn signature(key: &[u8], message_id: &str, timestamp: i64, body: &str) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(format!("{message_id}.{timestamp}.{body}").as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

async fn run(argv: &[String], message: &Message, folder: &Path) -> Result<()> {
    let program = argv.first().map(String::as_str).unwrap_or_default();
    let mut process = host_program(argv, folder);
    process.env.insert("JOBLEDGER_MESSAGE".into(), message.text().into());
    process.stdin = format!("{}\n", message.body(None)).into_bytes();
    let exit = process.run(&CancellationToken::new()).await;
    let exit = exit.map_err(|cause| failure(format!("`{program}` cannot be started: {cause}")))?;
    if exit.status.success() {
        return Ok(());
    }
    // What it printed is left out, since a program such as curl quotes the address.
    Err(failure(format!("`{program}` failed ({})", exit.status)))
}

fn failure(message: String) -> Error {
    Error::new(Code::Unreachable, message).with_hint("check it under `notify` in jobledger.yaml")
}
