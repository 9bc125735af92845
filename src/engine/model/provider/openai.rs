//! Chat completions, as OpenAI, llama.cpp, Ollama and others serve them.

use serde_json::{Value, json};

use super::calls::{PIECES_MAX, PartialCall};
use super::encoding::Outgoing;
use super::{CallFault, PartialReply, Question, Usage, append, count, ending, excerpt, http::Protocol};
use crate::engine::model::message::Part;
use crate::engine::model::{conversation::Tool, media::MediaType, settings::Model, subset};

const SPENT_CODES: [&str; 5] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
];

pub(super) const PROTOCOL: Protocol = Protocol {
    url: "https://api.openai.com/v1",
    url_variable: "OPENAI_BASE_URL",
    key_variables: &["OPENAI_API_KEY"],
    older_key_header: None,
    path: "/chat/completions",
    headers: &[],
    body,
    has_system_message: true,
    event,
    verdict,
    fault,
};

fn body(model: &Model, question: &Question<'_>, is_own: bool) -> Value {
    let mut body = json!({
        "model": model.id,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    if let Some(limit) = model.max_tokens {
        // OpenAI's reasoning models refuse `max_tokens`, and Ollama reads no other name for the limit.
        let name = if is_own || question.avoids_max_tokens { "max_completion_tokens" } else { "max_tokens" };
        body[name] = json!(limit);
    }
    let tools = &question.conversation.tools;
    if !tools.is_empty() {
        let tool = |tool: &Tool| {
            let function =
                json!({"name": tool.name, "description": tool.description, "parameters": tool.input_schema});
            json!({"type": "function", "function": function})
        };
        body["tools"] = tools.iter().map(tool).collect();
    }
    let schema = question.bounded_schema.as_ref().or(question.schema.as_ref());
    if let Some(schema) = schema.filter(|_| question.sends_schema(is_own)) {
        let format = json!({"name": "reply", "schema": schema, "strict": subset::is_strict(schema)});
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    if let Some(effort) = &model.effort {
        body["reasoning_effort"] = json!(effort);
    }
    body
}

pub(super) fn messages(message: Outgoing<'_>) -> Vec<Value> {
    match message {
        Outgoing::User(content) => vec![json!({"role": "user", "content": content.encode(part)})],
        Outgoing::Assistant { text, calls, state } => {
            let state = state.unwrap_or(&Value::Null);
            let mut message = state["message"].as_object().cloned().unwrap_or_default();
            message.insert("role".into(), "assistant".into());
            message.insert("content".into(), if text.is_empty() { Value::Null } else { text.into() });
            let mut tool_calls = Vec::new();
            for (place, call) in calls.iter().enumerate() {
                let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
                let tool_call =
                    tool_calls.push_mut(json!({"id": call.id, "type": "function", "function": function}));
                if !state["calls"][place].is_null() {
                    tool_call["extra_content"] = state["calls"][place].clone();
                }
            }
            if !tool_calls.is_empty() {
                message.insert("tool_calls".into(), tool_calls.into());
            }
            vec![message.into()]
        }
        Outgoing::Tool(results) => {
            let mut messages = Vec::new();
            let mut files = Vec::new();
            for (call, result) in results {
                messages
                    .push(json!({"role": "tool", "tool_call_id": call.id, "content": result.content.text()}));
                for media in result.content.media() {
                    files.extend([Part::Text(media.label()), Part::Media(media.clone())].iter().map(part));
                }
            }
            // A tool's message holds only text, and no other message may come between two results.
            if !files.is_empty() {
                messages.push(json!({"role": "user", "content": files}));
            }
            messages
        }
    }
}

fn part(part: &Part) -> Value {
    let media = match part {
        Part::Text(text) => return json!({"type": "text", "text": text}),
        Part::Media(media) => media,
    };
    let url = format!("data:{};base64,{}", media.media_type, media.base64);
    if media.media_type == MediaType::Pdf {
        json!({"type": "file", "file": {"filename": media.path.rsplit('/').next(), "file_data": url}})
    } else {
        json!({"type": "image_url", "image_url": {"url": url}})
    }
}

/// What servers other than OpenAI's want back: DeepSeek and Kimi the reasoning, OpenRouter its details, and
/// Gemini a signature for each call. A server gets only the fields that it has sent.
pub(super) fn state(partial: &PartialReply) -> Option<Value> {
    let mut state = Value::Null;
    if let Some(field) = partial.reasoning_field {
        state["message"][field] = partial.reasoning.as_str().into();
    }
    if !partial.blocks.is_empty() {
        state["message"]["reasoning_details"] =
            partial.blocks.iter().map(|(_, block)| block.clone()).collect();
    }
    if partial.calls.iter().any(|call| !call.extra.is_null()) {
        state["calls"] = partial.calls.iter().map(|call| call.extra.clone()).collect();
    }
    (!state.is_null()).then_some(state)
}

fn event(chunk: &Value, partial: &mut PartialReply) -> Result<(), CallFault> {
    let choice = &chunk["choices"][0];
    if partial.model.is_none() {
        partial.model = chunk["model"].as_str().filter(|id| !id.is_empty()).map(|id| excerpt(id).to_owned());
    }
    if choice["index"].as_u64().is_some_and(|index| index > 0) {
        return Err(CallFault::Permanent(
            "the server sent several replies; leave `n` out of `options`".into(),
        ));
    }
    let delta = &choice["delta"];
    let bytes_before = partial.bytes();
    // Some servers send the same reasoning under both names.
    let reasoning = [&delta["reasoning_content"], &delta["reasoning"]].into_iter().filter_map(Value::as_str);
    partial.reasoning += reasoning.max_by_key(|text| text.len()).unwrap_or_default();
    let field = ["reasoning_content", "reasoning"].into_iter().find(|field| delta[field].is_string());
    partial.reasoning_field = partial.reasoning_field.or(field);
    for detail in delta["reasoning_details"].as_array().into_iter().flatten() {
        read_reasoning_detail(detail, partial)?;
    }
    read_content(&delta["content"], partial)?;
    for piece in delta["tool_calls"].as_array().into_iter().flatten() {
        read_call(piece, partial)?;
    }
    partial.refusal += delta["refusal"].as_str().unwrap_or_default();

    // A finish reason that marks the reply as incomplete is final, whatever is sent after it.
    let is_whole = partial
        .stop
        .as_ref()
        .is_none_or(|reason| reason == "tool_calls" || ending::check(reason, "").is_ok());
    if is_whole && let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
        partial.stop = Some(reason.to_owned());
    }

    // A running count does not cover what arrives after it.
    if partial.bytes() > bytes_before {
        partial.is_counted = false;
    }
    // A server that does not count sends zeros, which would never spend a budget.
    let usage = usage(&chunk["usage"]);
    if usage.total() > 0 {
        partial.usage = usage;
        partial.is_counted = usage.output > 0;
    }
    Ok(())
}

/// Adds a piece of a call. Some servers give every call the same index, or none, and only its id is new.
fn read_call(piece: &Value, partial: &mut PartialReply) -> Result<(), CallFault> {
    let index = piece["index"].as_u64();
    let id = piece["id"].as_str().unwrap_or_default();
    let name = piece["function"]["name"].as_str().unwrap_or_default();
    let is_continued = |call: &PartialCall| match id {
        "" => index.is_some() || name.is_empty(),
        id => call.id.is_empty() || call.id == id || name.is_empty(),
    };
    let begun = partial.calls.iter().rposition(|call| call.index == index);
    let place = match begun.filter(|place| is_continued(&partial.calls[*place])) {
        Some(place) => place,
        None => {
            partial.begin_call(PartialCall { index, ..PartialCall::default() })?;
            partial.calls.len() - 1
        }
    };
    let call = &mut partial.calls[place];
    if call.id.is_empty() {
        id.clone_into(&mut call.id);
    }
    // Some servers repeat the name in each piece.
    if call.name != name {
        call.name += name;
    }
    match &piece["function"]["arguments"] {
        Value::Null => {}
        Value::String(text) => call.arguments += text,
        whole => call.arguments += &whole.to_string(),
    }
    if !piece["extra_content"].is_null() {
        call.extra = piece["extra_content"].clone();
    }
    Ok(())
}

/// Joins the pieces of a text or a summary, whose signature comes last. An encrypted detail comes whole.
fn read_reasoning_detail(detail: &Value, partial: &mut PartialReply) -> Result<(), CallFault> {
    let Some(fields) = detail.as_object() else { return Ok(()) };
    let index = detail["index"].as_u64();
    if let Some((last_index, last)) = partial.blocks.last_mut()
        && *last_index == index
        && last["type"] == detail["type"]
        && detail["data"].is_null()
    {
        for (key, field) in fields {
            match (key.as_str(), field) {
                (_, Value::Null) => {}
                ("text" | "summary" | "signature", Value::String(piece)) => append(&mut last[key], piece),
                _ => last[key] = field.clone(),
            }
        }
    } else if partial.blocks.len() < PIECES_MAX {
        partial.blocks.push((index, detail.clone()));
    } else {
        return Err(CallFault::Unusable(format!("the reply has over {PIECES_MAX} blocks of reasoning")));
    }
    Ok(())
}

/// Adds content, which is text or a list of parts. To skip an unknown part would be to adopt a reply with a gap.
fn read_content(content: &Value, partial: &mut PartialReply) -> Result<(), CallFault> {
    match (content, content["type"].as_str()) {
        (Value::Null, _) => {}
        (Value::String(text), _) => partial.text += text,
        (Value::Array(parts), _) => parts.iter().try_for_each(|part| read_content(part, partial))?,
        (_, Some("text" | "output_text")) if content["text"].is_string() => {
            read_content(&content["text"], partial)?
        }
        (_, Some("thinking" | "reasoning")) => add_reasoning(content, &mut partial.reasoning),
        (_, Some("refusal")) => {
            partial.refusal += content["refusal"].as_str().unwrap_or("no reason was given")
        }
        _ => {
            let shown = content.to_string();
            return Err(CallFault::Permanent(format!(
                "the server sent content that is not text: {}",
                excerpt(&shown)
            )));
        }
    }
    Ok(())
}

/// Adds the text of a part that holds reasoning, which servers nest in different ways.
fn add_reasoning(part: &Value, reasoning: &mut String) {
    match part {
        Value::String(text) => *reasoning += text,
        Value::Array(parts) => parts.iter().for_each(|part| add_reasoning(part, reasoning)),
        Value::Object(_) => {
            for key in ["thinking", "summary", "text"] {
                add_reasoning(&part[key], reasoning);
            }
        }
        _ => {}
    }
}

/// Here the cache's tokens are a part of `prompt_tokens`.
fn usage(reported: &Value) -> Usage {
    let read = |value: &Value| count(value).unwrap_or(0);
    let details = &reported["prompt_tokens_details"];
    let cache_read = read(&details["cached_tokens"]);
    let cache_write = read(&details["cache_write_tokens"]);
    let input = read(&reported["prompt_tokens"]).saturating_sub(cache_read + cache_write);
    let mut usage = Usage { input, output: read(&reported["completion_tokens"]), cache_read, cache_write };

    // Thinking is billed as output, but some servers leave it out of `completion_tokens`.
    let thinking = read(&reported["completion_tokens_details"]["reasoning_tokens"]);
    if thinking > usage.output {
        usage.output += thinking;
    }
    if usage.prompt() > 0 {
        usage.output = usage.output.max(read(&reported["total_tokens"]).saturating_sub(usage.prompt()));
    }
    usage
}

fn verdict(partial: &PartialReply) -> Result<(), CallFault> {
    // A refusal ends with the ordinary reason, `stop`.
    if !partial.refusal.is_empty() {
        return ending::check("refusal", &partial.refusal);
    }
    ending::check_reply(partial.stop.as_deref().ok_or_else(CallFault::cut_off)?, partial)
}

fn fault(error: &Value, status: Option<u64>, message: String) -> CallFault {
    if SPENT_CODES.iter().any(|spent| error["code"] == *spent || error["type"] == *spent) {
        return CallFault::spent(&message);
    }
    // llama.cpp reports a prompt that is too long under status 500 too, and gives its status as `code`.
    if error["type"] == "exceed_context_size_error" || error["code"] == "context_length_exceeded" {
        return CallFault::context_full(&message);
    }
    let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
    let is_invalid = error["type"] == "invalid_request_error" || error["type"] == "BadRequestError";
    match status.or(code).unwrap_or(if is_invalid { 400 } else { 500 }) {
        400 | 422 => {
            // A limit that is merely too high is also blamed on `max_tokens`, and no other name mends that.
            let is_unsupported = error["param"] == "max_tokens" && error["code"] == "unsupported_parameter";
            let names_max_tokens =
                is_unsupported || message.contains("max_completion_tokens") && message.contains("support");
            CallFault::BadRequest { message, names_max_tokens }
        }
        status => CallFault::of_status(status, message),
    }
}
