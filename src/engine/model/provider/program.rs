//! A model that is a program: the prompt on standard input, the reply on standard output.
//!
//! Both are plain text, unless there are tools or files to send. Then each is one JSON object.
//!
//! The host settings name it, so it is trusted as the user is: unconfined, with the whole environment.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::calls::PartialCall;
use super::encoding::Outgoing;
use super::{COUNT_MAX, CallFault, PartialReply, Question, Usage, excerpt};
use crate::engine::host::host_program;
use crate::engine::model::{conversation::Tool, message::Part, order::InOrder, settings::Model};
use crate::engine::runner::live::{Channel, Live};
use crate::engine::runner::process::{Process, ProcessExit};
use crate::value::{self, VALUE_BYTES_MAX, decode};

/// `EX_TEMPFAIL`, by which a program asks to be tried again.
const TRANSIENT_STATUS: i32 = 75;

/// A program that has run to its end.
pub(super) struct ProgramOutput {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    /// How it ended and what it said, for when that was a failure.
    pub complaint: String,
}

/// A reply in the JSON form.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JsonReply {
    content: Value,
    calls: Vec<JsonCall>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonCall {
    #[serde(default)]
    id: String,
    name: String,
    #[serde(default)]
    arguments: Value,
}

pub(super) async fn send(
    model: &Model,
    home: &Path,
    live: &Live,
    question: &Question<'_>,
    partial: &mut PartialReply,
) -> Result<(), CallFault> {
    let conversation = &*question.conversation;
    let is_json = conversation.turn.is_some() || conversation.has_media();
    let stdin = match &conversation.system {
        _ if is_json => json_request(question),
        Some(system) => format!("{system}\n\n{}", question.flattened()),
        None => question.flattened(),
    };
    let mut process = Process { stdin: stdin.into_bytes(), ..host_program(&model.run, home) };
    process.env.extend(question.job_env.iter().map(|(name, value)| (name.into(), value.into())));
    process.env.insert("JOBLEDGER_FORMAT".into(), if is_json { "json" } else { "text" }.into());
    process.env.insert("JOBLEDGER_TURN".into(), conversation.turn.unwrap_or(1).to_string().into());
    // Only plain text is a reply while it is still being printed.
    let shown = if is_json { Live::default() } else { live.clone() };
    let ended = run(process, partial, shown).await?;
    let read = if is_json { read_json(&ended.stdout, partial) } else { read(&ended.stdout, partial) };
    match ended.code {
        Some(0) => read,
        Some(TRANSIENT_STATUS) | None => Err(CallFault::transient(ended.complaint)),
        Some(_) => Err(CallFault::Permanent(ended.complaint)),
    }
}

pub(super) fn read(stdout: &[u8], partial: &mut PartialReply) -> Result<(), CallFault> {
    partial.has_begun |= !stdout.is_empty();
    partial.text =
        decode(stdout).map_err(|_| CallFault::Malformed("the reply is not UTF-8 text".into()))?.into_owned();
    Ok(())
}

/// Reads a reply in the JSON form. The program, and not its model, is to blame for one that has another form.
pub(super) fn read_json(stdout: &[u8], partial: &mut PartialReply) -> Result<(), CallFault> {
    // Until it has been understood, all that was printed stands as the reply in the job's log.
    read(stdout, partial)?;
    let parsed = value::parse_json(&partial.text).map_err(|error| error.to_string()).and_then(|reply| {
        let object = Some(reply).filter(Value::is_object).ok_or("it is not an object")?;
        value::from_value::<JsonReply>(&object).map_err(|error| error.to_string())
    });
    let reply = parsed.map_err(|cause| {
        CallFault::Permanent(format!(
            "with JOBLEDGER_FORMAT=json the program must print {{\"content\": …}} or {{\"calls\": […]}}: {}",
            excerpt(&cause)
        ))
    })?;
    partial.text = text_of(reply.content);
    for JsonCall { id, name, arguments } in reply.calls {
        partial.begin_call(PartialCall {
            id,
            name,
            arguments: text_of(arguments),
            ..PartialCall::default()
        })?;
    }
    if let Some(Usage { input, output, cache_read, cache_write }) = reply.usage {
        let [input, output, cache_read, cache_write] =
            [input, output, cache_read, cache_write].map(|count| count.min(COUNT_MAX));
        partial.usage = Usage { input, output, cache_read, cache_write };
        partial.is_counted = output > 0;
    }
    Ok(())
}

/// A field that a program may give as text, or as the JSON that the text would hold.
fn text_of(field: Value) -> String {
    match field {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn json_request(question: &Question<'_>) -> String {
    let conversation = &*question.conversation;
    let tool = |tool: &Tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.input_schema});
    let mut fields = json!({"tools": conversation.tools.iter().map(tool).collect::<Value>()});
    if let Some(system) = &conversation.system {
        fields["system"] = system.as_str().into();
    }
    conversation.encoded.request(&InOrder(&fields).to_string(), None) + "\n"
}

pub(super) fn messages(message: Outgoing<'_>) -> Vec<Value> {
    match message {
        Outgoing::User(content) => vec![json!({"role": "user", "content": content.encode(part)})],
        Outgoing::Assistant { text, calls, .. } => {
            vec![json!({"role": "assistant", "content": text, "calls": calls})]
        }
        Outgoing::Tool(results) => {
            let messages = results.iter().map(|(call, result)| {
                let content = result.content.encode(part);
                json!({"role": "tool", "id": call.id, "name": call.name, "content": content, "is_error": result.is_error})
            });
            messages.collect()
        }
    }
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Media(media) => {
            json!({"type": "file", "path": media.path, "media_type": media.media_type, "base64": media.base64})
        }
    }
}

/// Runs a program, and shows its standard output as the reply on `live`.
pub(super) async fn run(
    process: Process,
    partial: &mut PartialReply,
    live: Live,
) -> Result<ProgramOutput, CallFault> {
    let name = process.argv.first().cloned().unwrap_or_default();
    let name = name.display();
    // A program that is stopped at a timeout has most likely sent its prompt. One that fails in silence has not.
    partial.has_begun = true;
    let show = move |channel, bytes: &[u8]| {
        if channel == Channel::Stdout {
            live.write(Channel::Reply, bytes);
        }
    };
    let exit = process.run_observed(&CancellationToken::new(), show).await;
    partial.has_begun = exit.as_ref().is_ok_and(|exit| exit.status.success());
    let ProcessExit { status, stdout, stderr, .. } =
        exit.map_err(|cause| CallFault::Permanent(format!("cannot start `{name}`: {cause}")))?;
    if stdout.is_cut() {
        return Err(CallFault::Unusable(format!("the reply is larger than {} MiB", VALUE_BYTES_MAX >> 20)));
    }
    // A traceback ends with its cause.
    let stderr = String::from_utf8_lossy(&stderr.into_bytes()).into_owned();
    let last_words = stderr.lines().rfind(|line| !line.trim().is_empty());
    let said = last_words.map(|line| format!(": {}", excerpt(line))).unwrap_or_default();
    Ok(ProgramOutput {
        code: status.code(),
        stdout: stdout.into_bytes(),
        complaint: format!("`{name}` failed ({status}){said}"),
    })
}
