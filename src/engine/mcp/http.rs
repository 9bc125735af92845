//! MCP over streamable HTTP.

use reqwest::{Client, Url};
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};

use super::SessionError;
use crate::engine::net::root_cause;

pub(super) fn transport(
    client: Client,
    url: &Url,
    key: Option<String>,
    bytes_max: usize,
) -> StreamableHttpClientTransport<Client> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
    config.auth_header = key;
    config.max_sse_event_size = bytes_max;
    config.max_json_response_size = bytes_max;
    StreamableHttpClientTransport::with_client(client, config)
}

/// Why a request failed, without the address, which may hold a key.
pub(super) fn explain(error: DynamicTransportError) -> SessionError {
    let error = match error.error.downcast::<StreamableHttpError<reqwest::Error>>() {
        Ok(error) => *error,
        Err(other) => return SessionError::Broken(format!("cannot be reached: {other}")),
    };
    match error {
        StreamableHttpError::Client(cause) => {
            SessionError::Broken(format!("cannot be reached: {}", root_cause(cause)))
        }
        StreamableHttpError::ResponseBodyTooLarge { max_size } => SessionError::TooLarge(max_size),
        StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_) => {
            SessionError::Broken("refuses the token in `key_env`, or the lack of one".to_owned())
        }
        other => SessionError::Broken(format!("gave no MCP reply: {other}")),
    }
}
