//! A JSON-RPC message that keeps its text, so that passing it on changes no digit and loses no field.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// One message, on one line.
pub(crate) struct Message {
    pub text: String,
    pub id: Option<MessageId>,
    pub method: Option<String>,
    pub params: Option<Box<RawValue>>,
    pub result: Option<Box<RawValue>>,
    pub error: Option<Box<RawValue>>,
}

/// The id of a request, or a progress token.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum MessageId {
    Number(serde_json::Number),
    Text(String),
}

/// Some parsers ignore the case of a key, or take the last of two. A message with a further or a repeated key
/// could then be a `ping` to us and a call to them, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    #[serde(rename = "jsonrpc")]
    _version: String,
    id: Option<MessageId>,
    method: Option<String>,
    params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
}

impl MessageId {
    /// An id that no client has used, or can foresee.
    pub fn random() -> Self {
        Self::Text(format!("jobledger-{}", uuid::Uuid::new_v4()))
    }
}

impl Message {
    pub const INVALID_REQUEST: i32 = -32600;
    pub const UNKNOWN_METHOD: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL_ERROR: i32 = -32603;

    pub fn parse(mut text: String) -> serde_json::Result<Self> {
        let Envelope { id, method, params, result, error, .. } = read_object(&text)?;
        // In valid JSON these are only white space, but to a program they end the message.
        if text.contains(['\n', '\r']) {
            text = text.replace(['\n', '\r'], " ");
            return Self::parse(text);
        }
        Ok(Self { text, id, method, params, result, error })
    }

    /// Its id, if it expects a reply.
    pub fn request_id(&self) -> Option<&MessageId> {
        self.method.as_ref().and(self.id.as_ref())
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    /// Its parameters, or those of them that `T` names.
    pub fn params<'m, T: Deserialize<'m>>(&'m self) -> serde_json::Result<T> {
        read_object(self.params.as_deref().map_or("{}", RawValue::get))
    }

    /// The text of this reply, as the reply to another request.
    pub fn readdressed(&self, id: &MessageId) -> String {
        match &self.error {
            Some(error) => Self::failure(Some(id), error),
            None => Self::success(id, self.result.as_deref().map_or("null", RawValue::get)),
        }
    }

    /// The text of a request.
    pub fn request(id: &MessageId, method: &str, params: &impl Serialize) -> String {
        let params = serde_json::to_string(params).expect("our types have only text keys");
        format!(r#"{{"jsonrpc":"2.0","id":{},"method":{},"params":{params}}}"#, json!(id), json!(method))
    }

    /// The text of a notification.
    pub fn notification(method: &str, params: Value) -> String {
        json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string()
    }

    /// The text of a reply, whose `result` is JSON text.
    pub fn success(id: &MessageId, result: impl std::fmt::Display) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, json!(id))
    }

    /// The text of a reply, whose `error` is JSON text.
    pub fn failure(id: Option<&MessageId>, error: impl std::fmt::Display) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, json!(id))
    }

    /// The text of a reply with an error of our own.
    pub fn refusal(id: Option<&MessageId>, code: i32, message: impl std::fmt::Display) -> String {
        Self::failure(id, json!({"code": code, "message": message.to_string()}))
    }
}

/// Serde would also fill a struct from a list, which to a server is a batch of messages.
fn read_object<'t, T: Deserialize<'t>>(text: &'t str) -> serde_json::Result<T> {
    if !text.trim_start().starts_with('{') {
        return Err(serde::de::Error::custom("expected one JSON object"));
    }
    serde_json::from_str(text)
}
