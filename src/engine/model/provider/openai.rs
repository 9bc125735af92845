//! Chat completions, as OpenAI, llama.cpp, Ollama and others serve them.

use serde_json::{Value, json};

use super::{CallFault, PartialReply, Question, Usage, count, ending, excerpt, http::Protocol};
use crate::engine::model::{settings::Model, subset};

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
    event,
    verdict,
    fault,
};

fn body(model: &Model, question: &Question<'_>, is_own: bool) -> Value {
    let mut body = json!({
        "model": model.id,
        "messages": question.messages,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    if let Some(limit) = model.max_tokens {
        // OpenAI's reasoning models refuse `max_tokens`, and Ollama reads no other name for the limit.
        let name = if is_own || question.avoids_max_tokens { "max_completion_tokens" } else { "max_tokens" };
        body[name] = json!(limit);
    }
    if let Some(schema) = question.bounded_schema.as_ref().or(question.schema.as_ref()) {
        let format = json!({"name": "reply", "schema": schema, "strict": subset::is_strict(schema)});
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    if let Some(effort) = &model.effort {
        body["reasoning_effort"] = json!(effort);
    }
    body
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
    let bytes_before = partial.reasoning.len() + partial.text.len();
    // Some servers send the same reasoning under both names.
    let reasoning = [&delta["reasoning_content"], &delta["reasoning"]].into_iter().filter_map(Value::as_str);
    partial.reasoning += reasoning.max_by_key(|text| text.len()).unwrap_or_default();
    read_content(&delta["content"], partial)?;
    partial.refusal += delta["refusal"].as_str().unwrap_or_default();

    // A finish reason that marks the reply as incomplete is final, whatever is sent after it.
    let is_whole = partial.stop.as_ref().is_none_or(|reason| ending::check(reason, "").is_ok());
    if is_whole && let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
        partial.stop = Some(reason.to_owned());
    }

    // A running count does not cover what arrives after it.
    if partial.reasoning.len() + partial.text.len() > bytes_before {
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
    ending::check(partial.stop.as_deref().ok_or_else(CallFault::cut_off)?, "")
}

fn fault(error: &Value, status: Option<u64>, message: String) -> CallFault {
    if SPENT_CODES.iter().any(|spent| error["code"] == *spent || error["type"] == *spent) {
        return CallFault::spent(&message);
    }
    // llama.cpp reports a prompt that is too long under status 500 too, and gives its status as `code`.
    if error["type"] == "exceed_context_size_error" {
        return CallFault::Permanent(message);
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
