//! All that a model is sent: the system prompt, the tools and the messages so far.
//!
//! Messages are only ever added. Providers cache a conversation by its start, and bind a model's signed
//! reasoning to all that came before it. So what a turn derives from the earlier messages is kept, and the
//! work of a turn does not grow with their number, beyond copying their bytes into the request.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde_json::Value;

use super::message::{Mask, Message, Part, Reply};
use super::provider::{Encoded, Reader, fewest_tokens};
use crate::contract::Id;
use crate::value::{Digest, to_value};

/// How many conversations are kept between their turns, and how large they may be in all. One that has been
/// dropped is read from the ledger again.
const KEPT_MAX: usize = 1024;
const KEPT_BYTES_MAX: usize = 128 << 20;

/// A conversation with a model. It has tools only if its step has.
#[derive(Debug, Default)]
pub(crate) struct Conversation {
    pub(super) system: Option<String>,
    pub(super) tools: Vec<Tool>,
    /// The number of the turn that is being taken, from 1. `None` in a step without tools.
    pub(super) turn: Option<u32>,
    /// How many of the messages earlier turns have stored.
    pub(super) stored: usize,
    /// The messages in the words of the provider that was last asked.
    pub(super) encoded: Encoded,
    messages: Vec<Message>,
    text_bytes: usize,
    media_bytes: usize,
    /// How many messages [`Self::fewest_tokens`] has counted, and its sum for them.
    counted: (usize, usize),
}

/// A tool as a model sees it.
#[derive(Debug)]
pub(super) struct Tool {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
}

/// The conversations whose calls are at work, oldest first.
#[derive(Debug, Default)]
pub(super) struct Conversations(Mutex<VecDeque<Kept>>);

#[derive(Debug)]
struct Kept {
    /// The last turn, and the digest of the messages that it stored.
    key: (Id, Digest),
    conversation: Conversation,
}

impl Conversation {
    pub(super) fn push(&mut self, mut message: Message) {
        self.text_bytes += message.bytes();
        for part in message.parts_mut() {
            if let Part::Media(media) = part {
                self.media_bytes += media.base64.len();
            }
        }
        self.messages.push(message);
    }

    pub(super) fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub(super) fn last_reply(&self) -> Option<&Reply> {
        self.messages.iter().rev().find_map(Message::reply)
    }

    /// The size of its text, without the files.
    pub(super) fn bytes(&self) -> usize {
        self.system.as_ref().map_or(0, String::len) + self.text_bytes
    }

    pub(super) fn has_media(&self) -> bool {
        self.media_bytes > 0
    }

    /// A number of tokens that no tokenizer goes below for its messages.
    pub(super) fn fewest_tokens(&mut self) -> usize {
        let (counted, sum) = &mut self.counted;
        *sum += self.messages[*counted..].iter().map(|message| fewest_tokens(&message.text())).sum::<usize>();
        *counted = self.messages.len();
        *sum
    }

    /// Brings [`Self::encoded`] up to the last message.
    pub(super) fn encode(&mut self, reader: Reader<'_>) {
        self.encoded.update(&self.messages, reader);
    }

    /// The messages that this turn has added, as its log holds them.
    pub(super) fn added(&self, mask: Mask) -> String {
        let line = |message: &Message| format!("{}\n", to_value(&message.clone().masked(mask)));
        self.messages[self.stored..].iter().map(line).collect()
    }

    fn memory_bytes(&self) -> usize {
        self.text_bytes + self.media_bytes + self.encoded.json().len()
    }
}

impl Conversations {
    pub(super) fn keep(&self, job_id: Id, messages: Digest, mut conversation: Conversation) {
        conversation.stored = conversation.messages.len();
        let mut kept = self.0.lock();
        kept.push_back(Kept { key: (job_id, messages), conversation });
        let mut bytes: usize = kept.iter().map(|one| one.conversation.memory_bytes()).sum();
        while (kept.len() > KEPT_MAX || bytes > KEPT_BYTES_MAX)
            && let Some(oldest) = kept.pop_front()
        {
            bytes -= oldest.conversation.memory_bytes();
        }
    }

    /// The conversation as that turn left it. The digest proves that the ledger has the same.
    pub(super) fn take(&self, job_id: &Id, messages: Digest) -> Option<Conversation> {
        let mut kept = self.0.lock();
        let index = kept.iter().rposition(|one| one.key.0 == *job_id && one.key.1 == messages)?;
        kept.remove(index).map(|one| one.conversation)
    }
}
