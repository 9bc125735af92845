//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::calls::{PIECES_MAX, PartialCall};
use super::encoding::Outgoing;
use super::{CallFault, PartialReply, Question, append, count, ending, excerpt, http::Protocol};
use crate::contract::ToolCall;
use crate::engine::model::{conversation::Tool, media::MediaType, message::Part, settings::Model};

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
    has_system_message: false,
    event,
    verdict,
    fault,
};

fn body(model: &Model, question: &Question<'_>, is_own: bool) -> Value {
    let mut body = json!({
        "model": model.id,
        "max_tokens": model.max_tokens.unwrap_or(MAX_TOKENS_DEFAULT),
        "stream": true,
    });
    let conversation = &*question.conversation;
    if let Some(system) = &conversation.system {
        body["system"] = json!([{"type": "text", "text": system}]);
    }
    if !conversation.tools.is_empty() {
        let tool = |tool: &Tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.input_schema});
        body["tools"] = conversation.tools.iter().map(tool).collect();
        // The next turn reads this whole request from the cache. The step's other jobs share its tools and
        // its system prompt, which comes after them. A lone request would only pay for the writing.
        let breakpoint = json!({"type": "ephemeral"});
        body["cache_control"] = breakpoint.clone();
        match conversation.system {
            Some(_) => body["system"][0]["cache_control"] = breakpoint,
            None => body["tools"][conversation.tools.len() - 1]["cache_control"] = breakpoint,
        }
    }
    if let Some(schema) = question.schema.as_ref().filter(|_| question.sends_schema(is_own)) {
        body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
    }
    if let Some(effort) = &model.effort {
        body["output_config"]["effort"] = json!(effort);
    }
    body
}

pub(super) fn messages(message: Outgoing<'_>) -> Vec<Value> {
    let (role, content) = match message {
        Outgoing::User(content) => ("user", content.encode(part)),
        Outgoing::Assistant { text, calls, .. } if calls.is_empty() => ("assistant", text.into()),
        Outgoing::Assistant { text, calls, state } => ("assistant", blocks(text, &calls, state).into()),
        Outgoing::Tool(results) => {
            let blocks = results.iter().map(|(call, result)| {
                let content = result.content.encode(part);
                json!({"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": result.is_error})
            });
            ("user", blocks.collect())
        }
    };
    vec![json!({"role": role, "content": content})]
}

pub(super) fn part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Media(media) => {
            let kind = if media.media_type == MediaType::Pdf { "document" } else { "image" };
            let source = json!({"type": "base64", "media_type": media.media_type, "data": media.base64});
            json!({"type": kind, "source": source})
        }
    }
}

/// The blocks of a reply with calls. Thinking must go back unchanged, and in its place among the others.
fn blocks(text: &str, calls: &[ToolCall], state: Option<&Value>) -> Vec<Value> {
    let block = |call: &ToolCall| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments});
    let mut calls = calls.iter().map(block);
    let text_alone = vec![json!({"type": "text", "text": text})];
    let mut blocks = Vec::new();
    for block in state.and_then(Value::as_array).unwrap_or(&text_alone) {
        match block["type"].as_str() {
            Some("tool_use") => blocks.extend(calls.next()),
            // The API sends blank texts, and refuses them.
            Some("text") if block["text"].as_str().is_none_or(|text| text.trim().is_empty()) => {}
            _ => blocks.push(block.clone()),
        }
    }
    blocks.extend(calls);
    blocks
}

/// The reply's blocks, in which a call only holds its place. Mere text and calls need no state.
pub(super) fn state(partial: &PartialReply) -> Option<Value> {
    let blocks = || partial.blocks.iter().map(|(_, block)| block);
    let is_plain = blocks().all(|block| block["type"] == "text" || block["type"] == "tool_use");
    (!is_plain).then(|| blocks().cloned().collect())
}

fn event(event: &Value, partial: &mut PartialReply) -> Result<(), CallFault> {
    let index = event["index"].as_u64();
    let delta = &event["delta"];
    match event["type"].as_str().unwrap_or_default() {
        "message_start" => {
            partial.model = event["message"]["model"].as_str().map(|id| excerpt(id).to_owned());
            read_usage(&event["message"]["usage"], partial);
        }
        "content_block_start" => begin_block(index, &event["content_block"], partial)?,
        "content_block_delta" => extend_block(index, delta, partial)?,
        "content_block_stop" => {
            // A call whose input came whole in its first event has had no delta.
            if let Some((_, block)) = partial.blocks.iter_mut().rfind(|(number, _)| *number == index)
                && block["type"] == "tool_use"
                && let Some(input) = block.as_object_mut().and_then(|fields| fields.remove("input"))
                && let Some(call) = partial.calls.iter_mut().rfind(|call| call.index == index)
                && call.arguments.is_empty()
            {
                call.arguments = input.to_string();
            }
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

fn begin_block(index: Option<u64>, block: &Value, partial: &mut PartialReply) -> Result<(), CallFault> {
    let text_at = |key: &str| block[key].as_str().unwrap_or_default();
    match text_at("type") {
        "" => return Ok(()),
        "text" => partial.text += text_at("text"),
        "thinking" => partial.reasoning += text_at("thinking"),
        "tool_use" => {
            let id = text_at("id").to_owned();
            partial.begin_call(PartialCall {
                index,
                id,
                name: text_at("name").to_owned(),
                ..PartialCall::default()
            })?;
        }
        _ => {}
    }
    // A call may have a block of thinking and one of text before it.
    if partial.blocks.len() > 3 * PIECES_MAX {
        return Err(CallFault::Unusable(format!("the reply has over {} blocks", 3 * PIECES_MAX)));
    }
    partial.blocks.push((index, block.clone()));
    Ok(())
}

fn extend_block(index: Option<u64>, delta: &Value, partial: &mut PartialReply) -> Result<(), CallFault> {
    let block = partial.blocks.iter_mut().rfind(|(number, _)| *number == index).map(|(_, block)| block);
    let (key, piece) = match delta["type"].as_str().unwrap_or_default() {
        "text_delta" => {
            let piece = delta["text"].as_str().ok_or_else(CallFault::cut_off)?;
            partial.text += piece;
            ("text", piece)
        }
        "thinking_delta" => {
            let piece = delta["thinking"].as_str().unwrap_or_default();
            partial.reasoning += piece;
            ("thinking", piece)
        }
        "signature_delta" => {
            if let Some(block) = block {
                block["signature"] = delta["signature"].clone();
            }
            return Ok(());
        }
        "input_json_delta" => {
            let piece = delta["partial_json"].as_str().ok_or_else(CallFault::cut_off)?;
            match partial.calls.iter_mut().rfind(|call| call.index == index) {
                Some(call) => call.arguments += piece,
                // The block is a call of one of the provider's own tools, or its start was lost.
                None if block.is_some() => {}
                None => return Err(CallFault::cut_off()),
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    if let Some(block) = block {
        append(&mut block[key], piece);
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
        Some(reason) if partial.is_closed => ending::check_reply(reason, partial),
        _ => Err(CallFault::cut_off()),
    }
}

fn fault(error: &Value, status: Option<u64>, message: String) -> CallFault {
    let kind = error["type"].as_str().unwrap_or_default();
    let code = error["details"]["error_code"].as_str().unwrap_or_default();
    if kind == "billing_error" || code.ends_with("spend_limit_reached") {
        return CallFault::spent(&message);
    }
    // The API has no code for this, only these words. llama.cpp serves this protocol too, and has a type.
    let is_too_long = error["message"].as_str().is_some_and(|words| words.starts_with("prompt is too long"));
    if is_too_long || kind == "exceed_context_size_error" {
        return CallFault::context_full(&message);
    }
    // An error inside a stream has only its type to tell what happened.
    let implied = match kind {
        "invalid_request_error" | "authentication_error" | "permission_error" | "not_found_error" => 400,
        "request_too_large" => 413,
        _ => 500,
    };
    match status.unwrap_or(implied) {
        400 if kind == "invalid_request_error" => CallFault::BadRequest { message, names_max_tokens: false },
        status => CallFault::of_status(status, message),
    }
}
