//! The four protocols. Each turns a question into one request, and what comes back into a [`PartialReply`].
//!
//! A reply is whole only if its provider says so. Anything less is a [`CallFault`].

mod anthropic;
mod calls;
mod claude_cli;
mod cut_prompt;
mod encoding;
mod ending;
mod http;
mod openai;
mod program;
mod reasoning;

use std::{path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use crate::engine::net::Clients;

pub(super) use claude_cli::NO_TOOLS;
pub(super) use cut_prompt::fewest_tokens;
pub(super) use encoding::{Encoded, Reader};

use super::conversation::Conversation;
use super::message::{Message, Reply};
use super::settings::{Model, Price, Provider};
use crate::contract::ToolCall;
use crate::engine::runner::live::Live;
use crate::{Code, Error, Result};

/// Far above any real count, and low enough that sums stay exact in JSON.
const COUNT_MAX: u64 = 1 << 40;

/// A conversation that ends with our turn.
pub(super) struct Question<'a> {
    pub conversation: &'a mut Conversation,
    /// The part of the reply's schema that providers can enforce.
    pub schema: Option<Value>,
    /// The same with its bounds, for a provider that enforces them, until its server refuses it.
    pub bounded_schema: Option<Value>,
    /// The server wants the limit of a reply's length under its newer name.
    pub avoids_max_tokens: bool,
    /// The server has refused the request, perhaps for the state of earlier replies, which is left out.
    pub avoids_state: bool,
    /// The model has given its final reply, and is asked only to correct the form of that.
    pub is_correcting: bool,
    /// Variables that tell a `command` model which job it serves.
    pub job_env: &'a [(&'static str, String)],
}

/// As much of a reply as has arrived.
#[derive(Debug, Default)]
pub(super) struct PartialReply {
    pub text: String,
    /// What the model thought before it answered, which is never part of a result.
    pub reasoning: String,
    pub calls: Vec<calls::PartialCall>,
    pub usage: Usage,
    /// The model has begun to work, so the request costs something.
    pub has_begun: bool,
    /// The provider has counted all of the reply that has arrived.
    pub is_counted: bool,
    /// The model that the provider says it used.
    pub model: Option<String>,
    /// The provider's word for why the reply ended.
    stop: Option<String>,
    /// The model's or the provider's words on a refusal.
    refusal: String,
    /// The stream's closing event has arrived.
    is_closed: bool,
    /// What the provider may want back: Anthropic's blocks, or the details of reasoning in a chat completion.
    /// Each has the stream's number for it.
    blocks: Vec<(Option<u64>, Value)>,
    /// The field in which a chat completion's reasoning came.
    reasoning_field: Option<&'static str>,
}

/// Token counts. No token is in two of them, whatever the provider's own convention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Usage {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

/// Why a request gave no reply to adopt.
#[derive(Debug, PartialEq)]
pub(super) enum CallFault {
    /// The same request may succeed later, perhaps after a wait that the provider names.
    Transient { message: String, wait: Option<Duration> },
    /// The machinery failed, and asking again will not help: a bad request, a spent quota.
    Permanent(String),
    /// The server refused the request's form, and may take the same question in another.
    BadRequest { message: String, names_max_tokens: bool },
    /// The conversation is longer than the model can read.
    ContextFull(String),
    /// The model failed at the work: it refused, or ran out of room.
    Unusable(String),
    /// The reply has the wrong form, and the model may be told so.
    Malformed(String),
}

/// The way to one model.
pub(super) struct ModelConnection<'a> {
    /// The host's name for the model.
    pub name: &'a str,
    pub model: &'a Model,
    pub clients: &'a Clients,
    /// The folder of the host settings, which a `run` is relative to.
    pub home: &'a Path,
    pub live: &'a Live,
}

/// Is told each time that more of a reply has arrived.
pub(super) type Listener<'a> = &'a mut (dyn FnMut(&PartialReply) + Send);

/// Reads what a provider sent with a successful status, and gives the reply's text if it is whole.
///
/// # Errors
/// [`Code::ModelFailed`] if the reply is cut off, refused or truncated, or reports an error.
#[doc(hidden)]
pub fn read_reply(provider: Provider, bytes: &[u8]) -> Result<String> {
    read_whole(provider, bytes, false).map(|reply| reply.text)
}

/// The same for a turn with tools. It gives the reply's calls, and the JSON list in which the next turn would
/// send the reply back.
#[doc(hidden)]
pub fn read_turn(provider: Provider, bytes: &[u8]) -> Result<(Vec<ToolCall>, String)> {
    let reply = read_whole(provider, bytes, true)?;
    let calls = reply.calls.clone();
    let mut encoded = Encoded::default();
    encoded.update(&[Message::Assistant(reply)], Reader { name: "", provider, takes_state: true });
    Ok((calls, format!("[{}]", encoded.json())))
}

fn read_whole(provider: Provider, bytes: &[u8], has_tools: bool) -> Result<Reply> {
    let mut partial = PartialReply::default();
    let read = match provider {
        Provider::Anthropic => anthropic::PROTOCOL.read_all(bytes, &mut partial),
        Provider::OpenAi => openai::PROTOCOL.read_all(bytes, &mut partial),
        Provider::ClaudeCli => {
            claude_cli::read(bytes, &mut partial).unwrap_or_else(|| Err(CallFault::cut_off()))
        }
        Provider::Command if has_tools => program::read_json(bytes, &mut partial),
        Provider::Command => program::read(bytes, &mut partial),
    };
    let read = read.and_then(|()| reasoning::set_aside(&mut partial, ""));
    let reply = read.and_then(|()| partial.whole("", provider, 1, has_tools));
    reply.map_err(|fault| Error::new(Code::ModelFailed, fault.message()))
}

/// The keys that a call of this model could give away, each after the name of its variable.
pub(super) fn keys(model: &Model) -> Vec<(&str, String)> {
    let read = |name| Some((name, std::env::var(name).ok()?));
    let usual = anthropic::PROTOCOL.key_variables.iter().chain(openai::PROTOCOL.key_variables);
    let mut keys: Vec<_> = usual.copied().filter_map(read).collect();
    keys.retain(|(_, key)| !is_placeholder(key));
    keys.extend(model.key_env.as_deref().and_then(read));
    keys
}

/// Whether a value is a word such as `ollama`, which people set for clients that demand a key. Hiding it
/// would change replies that merely use the word.
fn is_placeholder(key: &str) -> bool {
    const BYTES_MAX: usize = 20;
    key.len() <= BYTES_MAX && key.chars().all(|c| c.is_ascii_alphabetic() || matches!(c, '-' | '_'))
}

impl ModelConnection<'_> {
    /// Makes one request. `partial` holds what arrived, also after a fault or a cancel.
    pub async fn send(
        &self,
        question: &mut Question<'_>,
        partial: &mut PartialReply,
        listener: Listener<'_>,
    ) -> Result<Reply, CallFault> {
        let Self { name, model, clients, home, live } = *self;
        if model.media == Some(false) && question.conversation.has_media() {
            return Err(CallFault::Permanent(
                "it has `media: false`, and was given an image or a PDF".into(),
            ));
        }
        let provider = model.provider;
        question.conversation.encode(Reader { name, provider, takes_state: !question.avoids_state });
        let sent = match provider {
            Provider::Anthropic => {
                anthropic::PROTOCOL.send(clients, model, question, partial, listener).await
            }
            Provider::OpenAi => openai::PROTOCOL.send(clients, model, question, partial, listener).await,
            Provider::ClaudeCli => claude_cli::send(model, home, question, partial).await,
            Provider::Command => program::send(model, home, live, question, partial).await,
        };
        let conversation = &mut *question.conversation;
        let prompt = conversation.messages().first().map(Message::text).unwrap_or_default();
        let separated = reasoning::set_aside(partial, &prompt);
        // A cut prompt comes first, since it also explains a reply that is wrong in other ways. A program
        // decides for itself what its model reads.
        if provider != Provider::Command {
            cut_prompt::check(conversation, partial)?;
        }
        sent.and(separated)?;
        partial.whole(name, provider, conversation.messages().len(), conversation.turn.is_some())
    }
}

impl PartialReply {
    /// The size of what the model has written.
    pub fn bytes(&self) -> usize {
        let calls = self.calls.iter().map(|call| call.name.len() + call.arguments.len());
        self.reasoning.len() + self.text.len() + calls.sum::<usize>()
    }

    /// The reply that has arrived in full, to be the message at `index` of its conversation.
    fn whole(
        &self,
        model: &str,
        provider: Provider,
        index: usize,
        has_tools: bool,
    ) -> Result<Reply, CallFault> {
        let calls = self.whole_calls(index)?;
        if !has_tools && !calls.is_empty() {
            return Err(CallFault::Unusable("the model called a tool, and the step has no `tools`".into()));
        }
        let state = match provider {
            _ if calls.is_empty() => None,
            Provider::Anthropic => anthropic::state(self),
            Provider::OpenAi => openai::state(self),
            Provider::ClaudeCli | Provider::Command => None,
        };
        // A state that is nested too deep could not be read back from the turn's log.
        let state = state.filter(|state| crate::value::check(state).is_ok());
        Ok(Reply { model: model.to_owned(), provider, text: self.text.clone(), calls, state })
    }
}

impl Question<'_> {
    /// Whether the reply's schema is sent. A server that enforces one with a grammar, as llama.cpp and vLLM do,
    /// then lets no tool be called. So only the provider itself is sent it while a tool may be wanted.
    fn sends_schema(&self, is_own: bool) -> bool {
        is_own || self.is_correcting || self.conversation.tools.is_empty()
    }

    /// The conversation's messages as one text, for a program that takes no more.
    fn flattened(&self) -> String {
        let parts = self.conversation.messages().iter().map(|message| match message {
            Message::User { .. } | Message::Tool { .. } => message.text(),
            Message::Assistant(reply) => format!("<your_reply>\n{}\n</your_reply>", reply.text),
        });
        parts.collect::<Vec<_>>().join("\n\n")
    }
}

impl Usage {
    pub fn total(self) -> u64 {
        self.prompt() + self.output
    }

    /// The tokens of the prompt, cached or not.
    pub fn prompt(self) -> u64 {
        self.input + self.cache_read + self.cache_write
    }

    /// In dollars.
    pub fn cost(self, price: Price) -> f64 {
        price.cost_of([self.input, self.output, self.cache_read, self.cache_write])
    }

    pub fn plus(self, other: Self) -> Self {
        let add = |a: u64, b: u64| (a + b).min(COUNT_MAX);
        Self {
            input: add(self.input, other.input),
            output: add(self.output, other.output),
            cache_read: add(self.cache_read, other.cache_read),
            cache_write: add(self.cache_write, other.cache_write),
        }
    }
}

impl CallFault {
    pub fn message(&self) -> &str {
        match self {
            Self::Transient { message, .. }
            | Self::BadRequest { message, .. }
            | Self::Permanent(message)
            | Self::ContextFull(message)
            | Self::Unusable(message)
            | Self::Malformed(message) => message,
        }
    }

    fn transient(message: impl Into<String>) -> Self {
        Self::Transient { message: message.into(), wait: None }
    }

    fn cut_off() -> Self {
        Self::transient("the reply was cut off before its end")
    }

    /// The fault that an HTTP status stands for, by the rule of both providers' own clients.
    fn of_status(status: u64, message: String) -> Self {
        if matches!(status, 408 | 409 | 429 | 500..) {
            Self::transient(message)
        } else {
            Self::Permanent(message)
        }
    }

    fn no_key(variable: &str) -> Self {
        Self::Permanent(format!("there is no key; set the variable {variable}"))
    }

    fn context_full(message: &str) -> Self {
        Self::ContextFull(format!(
            "the model's context is full; give it less, or use a larger model: {message}"
        ))
    }

    fn spent(message: &str) -> Self {
        Self::Permanent(format!("the quota is spent: {message}"))
    }
}

/// Adds `piece` to the text in a field of a block that arrives in pieces.
fn append(field: &mut Value, piece: &str) {
    match field {
        Value::String(text) => *text += piece,
        other => *other = piece.into(),
    }
}

fn count(value: &Value) -> Option<u64> {
    value.as_u64().map(|count| count.min(COUNT_MAX))
}

/// The start of a provider's own words, for a message.
fn excerpt(text: &str) -> &str {
    const BYTES_MAX: usize = 1000;
    let text = text.trim();
    if text.len() <= BYTES_MAX {
        return text;
    }
    // Cutting between words leaves no part of a key that the removal of secrets would then miss.
    let start = &text[..text.floor_char_boundary(BYTES_MAX)];
    start.trim_end_matches(|c: char| c.is_ascii_graphic())
}
