//! A conversation's messages in one provider's words. Each message is encoded once, however many turns send it.

use serde_json::{Value, json};

use super::calls::new_id;
use super::{anthropic, openai, program};
use crate::contract::ToolCall;
use crate::engine::model::message::{Content, Message, ToolResult};
use crate::engine::model::settings::Provider;

/// The longest name of a tool that the providers take.
const NAME_CHARS_MAX: usize = 64;

/// The model that messages are encoded for.
#[derive(Clone, Copy)]
pub(in crate::engine::model) struct Reader<'a> {
    pub name: &'a str,
    pub provider: Provider,
    /// Whether it is sent back the state of its own replies.
    pub takes_state: bool,
}

/// The items of a JSON list of messages, for one reader.
#[derive(Debug, Default)]
pub(in crate::engine::model) struct Encoded {
    reader: Option<(String, Provider, bool)>,
    /// How many of the conversation's messages `json` covers.
    count: usize,
    json: String,
    has_state: bool,
}

/// A message as one reader may be sent it.
pub(super) enum Outgoing<'a> {
    User(&'a Content),
    Assistant { text: &'a str, calls: Vec<ToolCall>, state: Option<&'a Value> },
    Tool(Vec<(ToolCall, &'a ToolResult)>),
}

impl Encoded {
    /// Adds the messages that are new since the last time. For another reader it starts again.
    pub fn update(&mut self, messages: &[Message], reader: Reader<'_>) {
        let key = Some((reader.name.to_owned(), reader.provider, reader.takes_state));
        if self.reader != key {
            *self = Self { reader: key, ..Self::default() };
        }
        let encode = match reader.provider {
            Provider::Anthropic | Provider::ClaudeCli => anthropic::messages,
            Provider::OpenAi => openai::messages,
            Provider::Command => program::messages,
        };
        for index in self.count..messages.len() {
            let outgoing = reader.outgoing(messages, index);
            self.has_state |= matches!(outgoing, Outgoing::Assistant { state: Some(_), .. });
            for item in encode(outgoing) {
                if !self.json.is_empty() {
                    self.json.push(',');
                }
                self.json += &item.to_string();
            }
        }
        self.count = messages.len();
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    /// Whether any reply is sent with its provider's state.
    pub fn has_state(&self) -> bool {
        self.has_state
    }

    /// A request: these messages, with `first` before them, and then the fields of the JSON object `fields`.
    pub(super) fn request(&self, fields: &str, first: Option<Value>) -> String {
        let first = first.map(|message| format!("{message},")).unwrap_or_default();
        let separator = if fields == "{}" { "" } else { "," };
        ["{\"messages\":[", &first, &self.json, "]", separator, &fields[1..]].concat()
    }
}

impl Reader<'_> {
    fn outgoing(self, messages: &[Message], index: usize) -> Outgoing<'_> {
        match &messages[index] {
            Message::User { content } => Outgoing::User(content),
            Message::Assistant(reply) => {
                let is_own = reply.model == self.name && reply.provider == self.provider;
                let state = reply.state.as_ref().filter(|_| is_own && self.takes_state);
                Outgoing::Assistant { text: &reply.text, calls: self.calls(messages, index), state }
            }
            Message::Tool { results } => {
                let calls = self.calls(messages, index.saturating_sub(1));
                Outgoing::Tool(calls.into_iter().zip(results).collect())
            }
        }
    }

    /// The calls of the message at `index`, in a form that no provider refuses. A call that had to be changed
    /// for that was never made, and its result says why.
    fn calls(self, messages: &[Message], index: usize) -> Vec<ToolCall> {
        let Some(reply) = messages[index].reply() else { return Vec::new() };
        let is_own = reply.model == self.name && reply.provider == self.provider;
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let sendable = |(place, call): (usize, &ToolCall)| {
            let name: String = call.name.chars().take(NAME_CHARS_MAX).map(plain).collect();
            ToolCall {
                // Providers have their own rules for ids, so another model's are replaced.
                id: if is_own { call.id.clone() } else { new_id(index, place) },
                name: if name.is_empty() { "_".to_owned() } else { name },
                arguments: if call.arguments.is_object() { call.arguments.clone() } else { json!({}) },
            }
        };
        reply.calls.iter().enumerate().map(sendable).collect()
    }
}
