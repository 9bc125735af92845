//! A gateway whose client is on standard input and output.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};
use tokio_util::sync::CancellationToken;

use super::{Gateway, GatewaySettings, Mode};
use crate::engine::mcp::{Link, Message, QUEUED_MESSAGES_MAX};
use crate::server::body::JSON_BYTES_MAX;
use crate::{Error, Result};

/// The time that open requests have once the input has ended, as when a script pipes them in.
const DRAIN_TIME: Duration = Duration::from_secs(10);
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Serves until the input ends, `stop` resolves or the server goes. A replay fails unless it made just the recorded calls.
pub(crate) async fn serve_stdio(
    settings: GatewaySettings,
    link: Link,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (outbox, mut unsent) = mpsc::channel::<String>(QUEUED_MESSAGES_MAX);
    let closing = CancellationToken::new();
    let (gateway, running) = Gateway::start(settings, link, outbox.clone(), closing.clone());

    let stopped = CancellationToken::new();
    let is_stopped = stopped.clone();
    let client_gone = closing.clone();
    let writing = tokio::spawn(async move {
        let mut output = FramedWrite::new(tokio::io::stdout(), LinesCodec::new());
        loop {
            let line = tokio::select! {
                biased;
                Some(line) = unsent.recv() => line,
                () = is_stopped.cancelled() => return,
            };
            if output.send(line).await.is_err() {
                return client_gone.cancel();
            }
        }
    });

    let reader = gateway.clone();
    let reading = tokio::spawn(closing.clone().run_until_cancelled_owned(async move {
        let lines = LinesCodec::new_with_max_length(JSON_BYTES_MAX as usize);
        let mut input = FramedRead::new(tokio::io::stdin(), lines);
        while let Some(line) = input.next().await {
            let line = line.map_err(|cause| Error::io("read the MCP client's message", cause))?;
            if line.trim().is_empty() {
                continue;
            }
            match Message::parse(line) {
                Ok(message) => reader.hear_client(message, &outbox).await,
                Err(cause) => _ = outbox.send(Message::refusal(None, Message::INVALID_REQUEST, cause)).await,
            }
        }
        _ = tokio::time::timeout(DRAIN_TIME, reader.drained()).await;
        Ok(())
    }));
    let read: Result<()> = tokio::select! {
        read = reading => read.ok().flatten().unwrap_or(Ok(())),
        () = stop => Ok(()),
    };
    closing.cancel();
    let ended = running.await.map_err(|cause| Error::io("speak MCP", cause))?;
    stopped.cancel();
    // A client that has stopped reading must not keep the gateway alive.
    _ = tokio::time::timeout(super::call::LAST_REPLY_TIME, writing).await;
    read.and(ended)?;
    match &gateway.settings.mode {
        Mode::Record { .. } => Ok(()),
        Mode::Replay(replay) => replay.verdict().await,
    }
}

impl Gateway {
    /// Returns once every request is answered, except those that wait for a person.
    async fn drained(&self) {
        while self.open.lock().values().any(|request| !request.has_waited.load(Ordering::SeqCst)) {
            tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
        }
    }
}
