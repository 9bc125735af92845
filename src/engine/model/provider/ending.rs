//! What the reason for a reply's end means. Gateways pass on each other's words, so one list serves all protocols.

use super::{CallFault, PartialReply, excerpt};

/// Judges the end of a reply that may call tools. Some servers end such a reply with the ordinary reason.
pub(super) fn check_reply(reason: &str, partial: &PartialReply) -> Result<(), CallFault> {
    match reason {
        "tool_calls" | "tool_use" if partial.calls.is_empty() => {
            Err(CallFault::Malformed("the reply ended to call a tool, and holds no call".into()))
        }
        "tool_calls" | "tool_use" => Ok(()),
        _ => check(reason, &partial.refusal),
    }
}

/// Judges why a reply ended. A reason that is new to us never passes for a whole reply.
///
/// `refusal` holds whatever the provider said about a refusal.
pub(super) fn check(reason: &str, refusal: &str) -> Result<(), CallFault> {
    let unusable = |message: &str| Err(CallFault::Unusable(message.to_owned()));
    match reason.to_ascii_lowercase().as_str() {
        "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "complete" => Ok(()),
        "length" | "max_tokens" => unusable(
            "the reply reached the limit of its length; raise the model's `max_tokens`, or the server's context size",
        ),
        "model_length" | "model_context_window_exceeded" => unusable(
            "the prompt and the reply filled the model's context; give it less, or use a larger model",
        ),
        "refusal" | "content_filter" | "safety" | "sensitive" => match excerpt(refusal) {
            "" => unusable("the model refused to answer"),
            words => unusable(&format!("the model refused to answer: {words}")),
        },
        "error"
        | "abort"
        | "aborted"
        | "cancelled"
        | "timeout"
        | "network_error"
        | "insufficient_system_resource" => {
            Err(CallFault::transient(format!("the server broke off the reply, with the reason `{reason}`")))
        }
        "schema_enforcement_failed" => Err(CallFault::Malformed("the reply does not fit its schema".into())),
        _ => unusable(&format!("the reply stopped early, with the reason `{}`", excerpt(reason))),
    }
}
