//! From a server's reply to a call's recorded outcome, and back to what a model is told.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::Error;
use crate::api::{Call, CallState, FinishCall};
use crate::contract::Id;
use crate::engine::Mask;
use crate::engine::mcp::{Message, MessageId};

/// The text of an error becomes a failure's message, which lists and pages show.
const ERROR_CHARS_MAX: usize = 1000;

/// The fields of a result that say how the call went.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResultHead {
    is_error: Option<bool>,
    result_type: Option<String>,
    request_state: Option<String>,
}

/// A recorded output that is not the tool's result.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Substitute {
    /// The server answered with this error of the protocol.
    McpError(Box<RawValue>),
    /// The ledger could not take the result, for this reason.
    NotRecorded(String),
}

impl ResultHead {
    fn of(reply: &Message) -> Self {
        reply.result.as_ref().and_then(|result| serde_json::from_str(result.get()).ok()).unwrap_or_default()
    }
}

impl Substitute {
    fn text(&self) -> String {
        serde_json::to_string(self).expect("our types have only text keys")
    }
}

/// If the tool needs more from the client, the state that the client will send back with it.
pub(super) fn asks_for_input(reply: &Message) -> Option<Option<String>> {
    let head = ResultHead::of(reply);
    (head.result_type.as_deref() == Some("input_required")).then_some(head.request_state)
}

/// `blank`, with all that records `reply`.
pub(super) fn finishing(blank: FinishCall, reply: &Message, mask: &Mask) -> FinishCall {
    let (output, complaint_at) = match (&reply.error, &reply.result) {
        (Some(error), _) => (Substitute::McpError(error.clone()).text(), Some("/mcp_error/message")),
        (None, result) => {
            let is_error = ResultHead::of(reply).is_error == Some(true);
            (result.as_deref().map_or("{}", RawValue::get).to_owned(), is_error.then_some("/content/0/text"))
        }
    };
    let output = mask.hide_json(&output).unwrap_or(output);
    let error = complaint_at.map(|pointer| {
        let output: Value = serde_json::from_str(&output).unwrap_or_default();
        let complaint = output.pointer(pointer).and_then(Value::as_str).unwrap_or("it gave no reason");
        format!("the tool failed: {complaint:.ERROR_CHARS_MAX$}")
    });
    FinishCall { output_json: Some(output), error, ..blank }
}

/// The output that stands for a result which the ledger has refused.
pub(super) fn unrecorded(refusal: &Error) -> String {
    Substitute::NotRecorded(refusal.to_string()).text()
}

/// The reply for a call that is not to be made now: what the server answered before, or why it never did.
pub(super) fn recorded_reply(call: &Call, id: &MessageId) -> String {
    let reason = call.reason.as_deref().unwrap_or("no reason was recorded");
    match (call.state, &call.output_json) {
        (CallState::Succeeded | CallState::Failed, Some(output)) => match serde_json::from_str(output) {
            Ok(Substitute::McpError(error)) => Message::failure(Some(id), error),
            Ok(Substitute::NotRecorded(why)) => {
                tool_error(id, format!("The call was made, but its result was not recorded: {why}"))
            }
            Err(_) => Message::success(id, output),
        },
        (CallState::Succeeded | CallState::Failed, None) => tool_error(id, reason),
        (CallState::Refused, _) => tool_error(id, not_made(reason)),
        (CallState::Waiting, _) => {
            tool_error(id, not_made(format_args!("{} still waits for approval", call.job_id)))
        }
        (CallState::Unknown | CallState::Started | CallState::InProgress, _) => {
            tool_error(id, unknown(&call.job_id, reason))
        }
    }
}

pub(super) fn not_made(why: impl std::fmt::Display) -> String {
    format!("The call was not made: {why}")
}

pub(super) fn unknown(job_id: &Id, why: &str) -> String {
    format!(
        "The outcome of the call {job_id} is unknown: {why}. It may have taken effect, so check before you repeat it."
    )
}

/// A failed result, since clients show those to the model and keep the protocol's errors from it.
pub(super) fn tool_error(id: &MessageId, text: impl Into<String>) -> String {
    let content = json!([{"type": "text", "text": text.into()}]);
    Message::success(id, json!({"content": content, "isError": true, "resultType": "complete"}))
}
