//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{CallFault, PartialReply, Question, count, ending, excerpt, http::Protocol};
use crate::engine::model::settings::Model;

/// The API demands a limit. This one leaves room for thinking and a long file, and every model takes it.
const MAX_TOKENS_DEFAULT: u32 = 32_000;

pub(super) const PROTOCOL: Protocol = Protocol {
    url: "https://api.anthropic.com",
    url_variable: "ANTHROPIC_BASE_URL",
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    older_key_header: Some("x-api-key"),
    path: "/v1/messages",
    headers: &[("anthropic-version", "2026-10-21")],
    body,
    event,
    verdict,
    fault,
};

fn body(model: &Model, question: &Question<'_>, _is_own: bool) -> Value {
    let mut body = json!({
        "model": model.id,
        "max_tokens": model.max_tokens.unwrap_or(MAX_TOKENS_DEFAULT),
        "messages": question.messages,
        "stream": true,
    });
    if let Some(schema) = &question.schema {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
    }
    if let Some(effort) = &model.effort {
        body["output_config"]["effort"] = json!(effort);
    }
    body
}

fn event(event: &Value, partial: &mut PartialReply) -> Result<(), CallFault> {
    let block = &event["content_block"];
    let delta = &event["delta"];
    match event["type"].as_str().unwrap_or_default() {
        "message_start" => {
            partial.model = event["message"]["model"].as_str().map(|id| excerpt(id).to_owned());
            read_usage(&event["message"]["usage"], partial);
        }
        "content_block_start" if block["type"] == "text" => {
            partial.text += block["text"].as_str().unwrap_or_default();
        }
        "content_block_delta" if delta["type"] == "text_delta" => {
            partial.text += delta["text"].as_str().ok_or_else(CallFault::cut_off)?;
        }
        "content_block_delta" if delta["type"] == "thinking_delta" => {
            partial.reasoning += delta["thinking"].as_str().unwrap_or_default();
        }
        "message_delta" => {
            partial.refusal += delta["stop_details"]["explanation"].as_str().unwrap_or_default();
            partial.stop = delta["stop_reason"].as_str().map(str::to_owned).or(partial.stop.take());
            // A server that does not count sends zeros, which would never spend a budget.
            partial.is_counted |= count(&event["usage"]["output_tokens"]).is_some_and(|tokens| tokens > 0);
            read_usage(&event["usage"], partial);
        }
        "message_stop" => partial.is_closed = true,
        _ => {}
    }
    Ok(())
}

/// The numbers are running totals, and `input_tokens` leaves out what the cache read or wrote.
pub(super) fn read_usage(reported: &Value, partial: &mut PartialReply) {
    let usage = &mut partial.usage;
    for (key, total) in [
        ("input_tokens", &mut usage.input),
        ("output_tokens", &mut usage.output),
        ("cache_read_input_tokens", &mut usage.cache_read),
        ("cache_creation_input_tokens", &mut usage.cache_write),
    ] {
        *total = count(&reported[key]).unwrap_or(*total);
    }
}

fn verdict(partial: &PartialReply) -> Result<(), CallFault> {
    match &partial.stop {
        Some(reason) if partial.is_closed => ending::check(reason, &partial.refusal),
        _ => Err(CallFault::cut_off()),
    }
}

fn fault(error: &Value, status: Option<u64>, message: String) -> CallFault {
    let kind = error["type"].as_str().unwrap_or_default();
    let code = error["details"]["error_code"].as_str().unwrap_or_default();
    if kind == "billing_error" || code.ends_with("spend_limit_reached") {
        return CallFault::spent(&message);
    }
    // An error inside a stream has only its type to tell what happened.
    let implied = match kind {
        "invalid_request_error" | "authentication_error" | "permission_error" | "not_found_error" => 400,
        "request_too_large" => 413,
        _ => 500,
    };
    CallFault::of_status(status.unwrap_or(implied), message)
}
