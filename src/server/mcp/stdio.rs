//! Standard input and output, with each message checked as text before `rmcp` parses it.
//!
//! `rmcp` builds whatever it is sent, and rounds an integer past 64 bits. By the time that a tool sees
//! its arguments, the memory is spent and the digits are gone.

use std::io;

use axum::body::Bytes;
use futures_util::stream;
use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage, ServerResult};
use rmcp::service::RoleServer;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::{AsyncRwTransport, DEFAULT_MAX_LINE_LENGTH};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, Stdin, Stdout};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use crate::{Code, Error, value};

/// The transport of `jobledger mcp`.
pub(super) struct Stdio {
    inner: AsyncRwTransport<RoleServer, Box<dyn AsyncRead + Send + Unpin>, Stdout>,
    /// The answers to the messages that were kept from `inner`.
    refusals: mpsc::UnboundedReceiver<ServerJsonRpcMessage>,
    /// Cancelled at the end of the input.
    input_ended: CancellationToken,
}

/// As much of a message as it takes to answer it.
#[derive(Deserialize)]
struct MessageHead {
    id: Option<RequestId>,
    method: Option<String>,
}

impl Stdio {
    pub fn new(input_ended: CancellationToken) -> Self {
        let (refuse, refusals) = mpsc::unbounded_channel();
        let lines = stream::try_unfold(BufReader::new(tokio::io::stdin()), move |input| {
            next_line(input, refuse.clone())
        });
        let input: Box<dyn AsyncRead + Send + Unpin> = Box::new(StreamReader::new(Box::pin(lines)));
        Self { inner: AsyncRwTransport::new(input, tokio::io::stdout()), refusals, input_ended }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            tokio::select! {
                biased;
                // The caller may drop this future at any moment, so the write gets a task of its own.
                Some(refusal) = self.refusals.recv() => drop(tokio::spawn(self.inner.send(refusal))),
                message = self.inner.receive() => {
                    if message.is_none() {
                        self.input_ended.cancel();
                    }
                    return message;
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}

/// The next line that is safe to parse. A line past `rmcp`'s own limit passes in pieces, for it to refuse.
async fn next_line(
    mut input: BufReader<Stdin>,
    refuse: mpsc::UnboundedSender<ServerJsonRpcMessage>,
) -> io::Result<Option<(Bytes, BufReader<Stdin>)>> {
    loop {
        let mut line = Vec::new();
        if (&mut input).take(DEFAULT_MAX_LINE_LENGTH as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(None);
        }
        let Some((head, error)) = fault_in(&line) else { return Ok(Some((line.into(), input))) };
        // A notification gets no answer.
        let Some(id) = head.id else { continue };
        _ = refuse.send(match head.method.as_deref() {
            Some("tools/call") => {
                ServerJsonRpcMessage::response(ServerResult::CallToolResult(super::refusal(error)), id)
            }
            _ => ServerJsonRpcMessage::error(ErrorData::invalid_params(error.to_string(), None), Some(id)),
        });
    }
}

/// Why a message must not be parsed, if it must not. Any other fault is for `rmcp` to report.
fn fault_in(line: &[u8]) -> Option<(MessageHead, Error)> {
    let error = value::parse_json(&value::decode(line).ok()?).err()?;
    if !matches!(error.code(), Code::TooLarge | Code::UnsafeInteger) {
        return None;
    }
    Some((serde_json::from_slice(line).ok()?, error))
}
