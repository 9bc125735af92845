//! The four protocols. Each turns a question into one request, and what comes back into a [`PartialReply`].
//!
//! A reply is whole only if its provider says so. Anything less is a [`CallFault`].

mod anthropic;
mod claude_cli;
mod cut_prompt;
mod ending;
mod http;
mod openai;
mod program;
mod reasoning;

use std::{path::Path, time::Duration};

use serde::Serialize;
use serde_json::Value;

pub(super) use crate::engine::net::Clients;

use super::settings::{Model, Provider};
use crate::{Code, Error, Result};

/// Far above any real count, and low enough that sums stay exact in JSON.
const COUNT_MAX: u64 = 1 << 40;

/// A conversation that ends with our turn.
pub(super) struct Question<'a> {
    pub messages: Vec<Message>,
    /// The part of the reply's schema that providers can enforce.
    pub schema: Option<Value>,
    /// The same with its bounds, for a provider that enforces them, until its server refuses it.
    pub bounded_schema: Option<Value>,
    /// The server wants the limit of a reply's length under its newer name.
    pub avoids_max_tokens: bool,
    /// Variables that tell a `command` model which job it serves.
    pub job_env: &'a [(&'static str, String)],
}

#[derive(Serialize)]
#[serde(tag = "role", content = "content", rename_all = "lowercase")]
pub(super) enum Message {
    User(String),
    Assistant(String),
}

/// As much of a reply as has arrived.
#[derive(Debug, Default)]
pub(super) struct PartialReply {
    pub text: String,
    /// What the model thought before it answered, which is never part of a result.
    pub reasoning: String,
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
}

/// Token counts. No token is in two of them, whatever the provider's own convention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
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
    /// The model failed at the work: it refused, or ran out of room.
    Unusable(String),
    /// The reply has the wrong form, and the model may be told so.
    Malformed(String),
}

/// The way to one model.
pub(super) struct ModelConnection<'a> {
    pub model: &'a Model,
    pub clients: &'a Clients,
    /// The folder of the host settings, which a `run` is relative to.
    pub home: &'a Path,
}

/// Reads what a provider sent with a successful status, and gives the reply's text if it is whole.
///
/// # Errors
/// [`Code::ModelFailed`] if the reply is cut off, refused or truncated, or reports an error.
#[doc(hidden)]
pub fn read_reply(provider: Provider, bytes: &[u8]) -> Result<String> {
    let mut partial = PartialReply::default();
    let read = match provider {
        Provider::Anthropic => anthropic::PROTOCOL.read_all(bytes, &mut partial),
        Provider::OpenAi => openai::PROTOCOL.read_all(bytes, &mut partial),
        Provider::ClaudeCli => {
            claude_cli::read(bytes, &mut partial).unwrap_or_else(|| Err(CallFault::cut_off()))
        }
        Provider::Command => program::read(bytes, &mut partial),
    };
    let read = read.and_then(|()| reasoning::set_aside(&mut partial, ""));
    read.map(|()| partial.text).map_err(|fault| Error::new(Code::ModelFailed, fault.message()))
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
    pub async fn send(&self, question: &Question<'_>, partial: &mut PartialReply) -> Result<(), CallFault> {
        let Self { model, clients, home } = *self;
        let sent = match model.provider {
            Provider::Anthropic => anthropic::PROTOCOL.send(clients, model, question, partial).await,
            Provider::OpenAi => openai::PROTOCOL.send(clients, model, question, partial).await,
            Provider::ClaudeCli => claude_cli::send(model, home, question, partial).await,
            Provider::Command => program::send(model, home, question, partial).await,
        };
        let separated = reasoning::set_aside(partial, question.messages.first().map_or("", Message::text));
        // A cut prompt comes first, since it also explains a reply that is wrong in other ways.
        cut_prompt::check(question, partial)?;
        sent.and(separated)
    }
}

impl Message {
    pub fn text(&self) -> &str {
        match self {
            Self::User(text) | Self::Assistant(text) => text,
        }
    }
}

impl Question<'_> {
    /// The size of the whole conversation.
    pub fn bytes(&self) -> usize {
        self.messages.iter().map(|message| message.text().len()).sum()
    }

    /// The conversation as one text, for a program that takes no more.
    fn flattened(&self) -> String {
        let parts = self.messages.iter().map(|message| match message {
            Message::User(text) => text.clone(),
            Message::Assistant(text) => format!("<your_reply>\n{text}\n</your_reply>"),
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

    fn spent(message: &str) -> Self {
        Self::Permanent(format!("the quota is spent: {message}"))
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
