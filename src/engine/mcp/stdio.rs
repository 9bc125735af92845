//! MCP over a program's standard input and output, with a message on each line.
//!
//! The library's own transport passes over what it cannot read, so a call to a broken server would wait for its
//! timeout and fail with no cause. This one ends the session, and keeps the cause.

use std::sync::{Arc, OnceLock};

use futures_util::{SinkExt, StreamExt};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::net::unix::pipe;
use tokio::sync::Mutex;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};
use tokio_util::sync::CancellationToken;

use super::SessionError;

pub(super) struct StdioTransport {
    /// `None` once it is closed.
    input: Arc<Mutex<Option<FramedWrite<pipe::Sender, LinesCodec>>>>,
    output: FramedRead<pipe::Receiver, LinesCodec>,
    /// Frees `input` from a write to a server that has stopped reading.
    closing: CancellationToken,
    /// The limit on one message, and on all that is no reply between two requests of ours.
    bytes_max: usize,
    unasked_bytes: usize,
    fault: Arc<OnceLock<SessionError>>,
}

impl StdioTransport {
    /// If the server breaks the protocol, the transport ends and `fault` says why.
    pub(super) fn new(
        input: FramedWrite<pipe::Sender, LinesCodec>,
        output: FramedRead<pipe::Receiver, LinesCodec>,
        fault: Arc<OnceLock<SessionError>>,
    ) -> Self {
        Self {
            input: Arc::new(Mutex::new(Some(input))),
            bytes_max: output.decoder().max_length(),
            output,
            closing: CancellationToken::new(),
            unasked_bytes: 0,
            fault,
        }
    }

    /// The next message, or `None` at the end of the output.
    async fn read(&mut self) -> Result<Option<ServerJsonRpcMessage>, SessionError> {
        while let Some(line) = self.output.next().await {
            let line = line.map_err(|cause| match cause {
                LinesCodecError::MaxLineLengthExceeded => SessionError::TooLarge(self.bytes_max),
                LinesCodecError::Io(cause) => {
                    SessionError::Broken(format!("printed what cannot be read: {cause}"))
                }
            })?;
            let message = match line.trim() {
                "" => None,
                text => Some(serde_json::from_str(text).map_err(|_| SessionError::Garbage(line.clone()))?),
            };
            if !matches!(message, Some(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_))) {
                self.unasked_bytes += line.len() + 1;
            }
            if self.unasked_bytes > self.bytes_max {
                return Err(SessionError::TooLarge(self.bytes_max));
            }
            if message.is_some() {
                return Ok(message);
            }
        }
        Ok(None)
    }
}

impl Transport<RoleClient> for StdioTransport {
    type Error = std::io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = std::io::Result<()>> + Send + 'static {
        if matches!(message, JsonRpcMessage::Request(_)) {
            self.unasked_bytes = 0;
        }
        let input = self.input.clone();
        let closing = self.closing.clone();
        async move {
            let line = serde_json::to_string(&message)?;
            let writing = async { input.lock().await.as_mut()?.send(line).await.ok() };
            // A write fails only once the server has gone. What it printed last tells more than a broken pipe
            // does, so the request is left to fail when the output ends.
            closing.run_until_cancelled(writing).await;
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.read().await.unwrap_or_else(|fault| {
            self.fault.get_or_init(|| fault);
            None
        })
    }

    async fn close(&mut self) -> std::io::Result<()> {
        self.closing.cancel();
        self.input.lock().await.take();
        Ok(())
    }
}
