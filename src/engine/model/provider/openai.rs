//! Chat completions, as OpenAI, llama.cpp, Ollama and others serve them.

use serde_json::{Value, json};

use super::{Draft, Fault, Question, Usage, count, excerpt, http::Protocol};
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
        // OpenAI's reasoning models refuse the old name, and Ollama reads no other.
        body[if is_own { "max_completion_tokens" } else { "max_tokens" }] = json!(limit);
    }
    if let Some(schema) = &question.schema {
        let format = json!({"name": "reply", "schema": schema, "strict": subset::is_strict(schema)});
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    if let Some(effort) = &model.effort {
        body["reasoning_effort"] = json!(effort);
    }
    body
}

fn event(chunk: &Value, draft: &mut Draft) -> Result<(), Fault> {
    let choice = &chunk["choices"][0];
    if draft.model.is_none() {
        draft.model = chunk["model"].as_str().filter(|id| !id.is_empty()).map(|id| excerpt(id).to_owned());
    }
    if choice["index"].as_u64().is_some_and(|index| index > 0) {
        return Err(Fault::Lasting("the server sent several replies; leave `n` out of `options`".into()));
    }
    draft.text += choice["delta"]["content"].as_str().unwrap_or_default();
    // A refusal ends with the ordinary reason, `stop`.
    let refuses = choice["delta"]["refusal"].as_str().is_some_and(|text| !text.is_empty());
    let stop = if refuses { Some("content_filter") } else { choice["finish_reason"].as_str() };
    if draft.stop.is_none() {
        draft.stop = stop.filter(|reason| !reason.is_empty()).map(str::to_owned);
    }
    // A server that does not count sends zeros, which would never spend a budget.
    let usage = usage(&chunk["usage"]);
    if usage.total() > 0 {
        (draft.usage, draft.is_counted) = (usage, true);
    }
    Ok(())
}

/// Here the cache's tokens are a part of `prompt_tokens`.
fn usage(reported: &Value) -> Usage {
    let read = |value: &Value| count(value).unwrap_or(0);
    let details = &reported["prompt_tokens_details"];
    let (cache_read, cache_write) = (read(&details["cached_tokens"]), read(&details["cache_write_tokens"]));
    let input = read(&reported["prompt_tokens"]).saturating_sub(cache_read + cache_write);
    Usage { input, output: read(&reported["completion_tokens"]), cache_read, cache_write }
}

fn verdict(draft: &Draft) -> Result<(), Fault> {
    match draft.stop.as_deref().ok_or_else(Fault::cut_off)? {
        "stop" => Ok(()),
        "length" => Err(Fault::truncated()),
        "content_filter" => Err(Fault::refused()),
        other => Err(Fault::stopped(other)),
    }
}

fn fault(error: &Value, status: Option<u64>, message: String) -> Fault {
    if SPENT_CODES.iter().any(|spent| error["code"] == *spent || error["type"] == *spent) {
        return Fault::spent(&message);
    }
    // llama.cpp reports a prompt that is too long under status 500 too, and gives its status as `code`.
    if error["type"] == "exceed_context_size_error" {
        return Fault::Lasting(message);
    }
    let implied =
        error["code"].as_u64().unwrap_or(if error["type"] == "invalid_request_error" { 400 } else { 500 });
    Fault::of_status(status.unwrap_or(implied), message)
}
