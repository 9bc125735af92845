//! `claude -p` as a plain text generator: no tools, no settings, no memory of the session.

use std::{ffi::OsStr, fs, path::Path};

use serde_json::{Value, json};

use super::{CallFault, PartialReply, Question, Usage, anthropic, count, ending, excerpt, program};
use crate::Error;
use crate::engine::host::host_program;
use crate::engine::model::message::{Message, Part};
use crate::engine::model::{order::InOrder, settings::Model};
use crate::engine::runner::{live::Live, offload};
use crate::ledger::{TempFolder, TempKind};
use crate::value::footprint;

/// `--bare` would do as much, but it never reads the subscription login.
const FLAGS: [&str; 11] = [
    "-p",
    "--input-format",
    "stream-json",
    "--output-format",
    "stream-json",
    "--verbose",
    "--tools",
    "",
    "--strict-mcp-config",
    "--setting-sources=",
    "--no-session-persistence",
];

/// Stands in for a step's `system`, since the program's own system prompt is that of a coding agent.
const SYSTEM_DEFAULT: &str =
    "You carry out one step of a workflow. A program reads your reply, so give exactly what is asked for.";
const SYSTEM_FILE: &str = "system.md";

/// Why a step with tools cannot use this provider.
pub(in crate::engine::model) const NO_TOOLS: &str = "the provider claude_cli cannot call a step's `tools`; \
    choose a model of the provider anthropic, openai or command, or make the step an `agent`";

pub(super) async fn send(
    model: &Model,
    home: &Path,
    question: &Question<'_>,
    partial: &mut PartialReply,
) -> Result<(), CallFault> {
    let conversation = &*question.conversation;
    if conversation.turn.is_some() {
        return Err(CallFault::Permanent(NO_TOOLS.into()));
    }
    let system = conversation.system.clone();
    let empty = offload(move || {
        let folder = TempFolder::new(TempKind::Other).map_err(|cause| Error::io("make a folder", cause))?;
        // An argument is limited in length, and other users of the machine can read it.
        if let Some(system) = system {
            let written = fs::write(folder.path().join(SYSTEM_FILE), system);
            written.map_err(|cause| Error::io("write the system prompt", cause))?;
        }
        Ok(folder)
    });
    let empty = empty.await.flatten().map_err(|error| CallFault::Permanent(error.to_string()))?;
    let default = ["claude".to_owned()];
    let mut process = host_program(if model.run.is_empty() { &default } else { &model.run }, home);
    process.cwd = empty.path().to_owned();
    // As plain input, `@path` in a prompt would attach that file, and a leading `/name` would run a command.
    let mut content = vec![json!({"type": "text", "text": question.flattened()})];
    if let Some(Message::User { content: prompt }) = conversation.messages().first() {
        for media in prompt.media() {
            content
                .extend([Part::Text(media.label()), Part::Media(media.clone())].iter().map(anthropic::part));
        }
    }
    let message = json!({
        "type": "user",
        "session_id": "",
        "parent_tool_use_id": null,
        "message": {"role": "user", "content": content},
        "client_composed": true,
    });
    process.stdin = format!("{message}\n").into_bytes();
    // Versions before 2.1.248 ignore `client_composed`.
    process.env.insert("CLAUDE_CODE_DISABLE_ATTACHMENTS".into(), "1".into());
    process.argv.extend(FLAGS.map(Into::into));
    let system = match conversation.system {
        Some(_) => ["--system-prompt-file", SYSTEM_FILE],
        None => ["--system-prompt", SYSTEM_DEFAULT],
    };
    process.argv.extend(system.map(Into::into));
    let schema = question.schema.as_ref().map(|schema| InOrder(schema).to_string());
    for (flag, value) in [("--model", &model.id), ("--effort", &model.effort), ("--json-schema", &schema)] {
        process.argv.extend(value.iter().flat_map(|value| [flag.into(), value.into()]));
    }
    // A key in the environment would win over the subscription, and be billed.
    for name in anthropic::PROTOCOL.key_variables.iter().chain(&["CLAUDECODE"]) {
        process.env.remove(OsStr::new(name));
    }
    if let Some(name) = &model.key_env {
        let key = std::env::var_os(name).ok_or_else(|| CallFault::no_key(name))?;
        process.env.insert("ANTHROPIC_API_KEY".into(), key);
    }
    let ended = program::run(process, partial, Live::default()).await;
    _ = offload(|| drop(empty)).await;
    let ended = ended?;
    read(&ended.stdout, partial).unwrap_or(match ended.code {
        Some(1..) => Err(CallFault::Permanent(ended.complaint)),
        Some(_) | None => Err(CallFault::cut_off()),
    })
}

/// Reads the result object, if there is one.
pub(super) fn read(stdout: &[u8], partial: &mut PartialReply) -> Option<Result<(), CallFault>> {
    if let Err(error) = footprint::check_json(stdout) {
        return Some(Err(CallFault::Permanent(error.to_string())));
    }
    let messages = serde_json::Deserializer::from_slice(stdout).into_iter::<Value>().map_while(Result::ok);
    let mut result = None;
    for message in messages {
        let blocks = message["message"]["content"].as_array().into_iter().flatten();
        partial.reasoning.extend(blocks.filter_map(|block| block["thinking"].as_str()));
        partial.has_begun |= message["type"] == "assistant";
        if message["type"] == "result" {
            result = Some(message);
        }
    }
    let result = result?;

    // `usage` covers the main loop only; `modelUsage` is the one meant for accounting.
    let by_model = result["modelUsage"].as_object().into_iter().flatten();
    let by_model: Vec<_> = by_model.map(|(id, reported)| (id, usage(reported))).collect();
    match by_model.iter().map(|(_, usage)| *usage).reduce(Usage::plus) {
        Some(sum) => partial.usage = sum,
        None => anthropic::read_usage(&result["usage"], partial),
    }
    partial.is_counted = partial.usage.total() > 0;
    partial.has_begun = partial.is_counted || result["is_error"] != true;
    partial.model =
        by_model.iter().max_by_key(|(_, usage)| usage.output).map(|(id, _)| excerpt(id).to_owned());

    if result["subtype"] != "success" || result["is_error"] == true {
        return Some(Err(fault(&result)));
    }
    let structured = Some(&result["structured_output"]).filter(|output| !output.is_null());
    partial.text = structured.map(Value::to_string).or(result["result"].as_str().map(str::to_owned))?;
    Some(match result["stop_reason"].as_str() {
        // Structured output is delivered by a call of a built-in tool.
        Some("tool_use") if structured.is_some() => Ok(()),
        reason => reason.map_or(Ok(()), |reason| ending::check(reason, "")),
    })
}

fn usage(reported: &Value) -> Usage {
    let read = |key| count(&reported[key]).unwrap_or(0);
    Usage {
        input: read("inputTokens"),
        output: read("outputTokens"),
        cache_read: read("cacheReadInputTokens"),
        cache_write: read("cacheCreationInputTokens"),
    }
}

fn fault(result: &Value) -> CallFault {
    let errors = result["errors"].as_array().into_iter().flatten();
    let words: Vec<&str> = errors.chain([&result["result"]]).filter_map(Value::as_str).collect();
    let subtype = result["subtype"].as_str().unwrap_or_default();
    let message = excerpt(&if words.is_empty() { subtype.to_owned() } else { words.join("; ") }).to_owned();
    let reason = result["terminal_reason"].as_str().unwrap_or_default();
    // A subscription's window that is used up has the status of a brief rate limit, but lasts for hours.
    let lowered = message.to_lowercase();
    let is_spent = ["usage limit", "hit your"].iter().any(|phrase| lowered.contains(phrase));

    match (subtype, result["api_error_status"].as_u64()) {
        _ if is_spent || matches!(reason, "five_hour_line_reached" | "budget_exhausted") => {
            CallFault::spent(&message)
        }
        ("error_max_structured_output_retries", _) => CallFault::Malformed(message),
        _ if result["stop_reason"] == "refusal" => {
            CallFault::Unusable(format!("the model refused to answer: {message}"))
        }
        _ if result["stop_reason"] == "max_tokens" => {
            CallFault::Unusable(format!("the reply reached the limit of its length: {message}"))
        }
        (_, Some(status)) => CallFault::of_status(status, format!("HTTP {status}: {message}")),
        ("error_during_execution", None) => CallFault::transient(message),
        (_, None) if matches!(reason, "api_error" | "aborted_streaming") => CallFault::transient(message),
        (_, None) => CallFault::Permanent(message),
    }
}
