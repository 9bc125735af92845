//! From the pieces of tool calls that a reply brings to calls that the ledger can store.

use serde_json::{Value, json};

use super::{CallFault, PartialReply};
use crate::contract::ToolCall;
use crate::value;

/// Far more calls, and more blocks of any kind, than a model writes in one reply. It bounds what a server can
/// make us hold.
pub(super) const PIECES_MAX: usize = 1000;
/// The arguments of all the calls in one reply: several times the longest reply of any model.
const ARGUMENTS_BYTES_MAX: usize = 4 << 20;
/// The longest id or name that is kept. Some gateways put a signature in the id.
const ID_BYTES_MAX: usize = 16 << 10;
const NAME_BYTES_MAX: usize = 256;

/// As much of a call as has arrived.
#[derive(Debug, Default)]
pub(in crate::engine::model) struct PartialCall {
    /// The number by which the stream's later events mean this call.
    pub(super) index: Option<u64>,
    pub(super) id: String,
    pub name: String,
    pub arguments: String,
    /// What the server wants back with this call, such as Gemini's signature.
    pub(super) extra: Value,
}

impl PartialReply {
    pub(super) fn begin_call(&mut self, call: PartialCall) -> Result<(), CallFault> {
        if self.calls.len() == PIECES_MAX {
            return Err(CallFault::Unusable(format!("the reply has over {PIECES_MAX} tool calls")));
        }
        self.calls.push(call);
        Ok(())
    }

    /// The calls of a whole reply, which will be the message at `index` of its conversation. Each has an id of
    /// its own.
    pub(super) fn whole_calls(&self, index: usize) -> Result<Vec<ToolCall>, CallFault> {
        if self.calls.iter().map(|call| call.arguments.len()).sum::<usize>() > ARGUMENTS_BYTES_MAX {
            let limit = ARGUMENTS_BYTES_MAX >> 20;
            return Err(CallFault::Unusable(format!(
                "the arguments of the reply's calls are over {limit} MiB"
            )));
        }
        let is_usable = |(place, call): (usize, &PartialCall)| {
            let is_repeated = self.calls[..place].iter().any(|earlier| earlier.id == call.id);
            (1..=ID_BYTES_MAX).contains(&call.id.len()) && !is_repeated
        };
        let keeps_ids = self.calls.iter().enumerate().all(is_usable);
        let whole = |(place, call): (usize, &PartialCall)| ToolCall {
            id: if keeps_ids { call.id.clone() } else { new_id(index, place) },
            // A name that is too long is left out whole, since a cut could leave half of a secret.
            name: if call.name.len() <= NAME_BYTES_MAX { call.name.clone() } else { String::new() },
            arguments: arguments(&call.arguments),
        };
        Ok(self.calls.iter().enumerate().map(whole).collect())
    }
}

/// An id for a call of the message at `index`. Nine letters and digits suit the strictest servers.
pub(super) fn new_id(index: usize, place: usize) -> String {
    format!("c{index:05}{place:03}")
}

/// The object that `text` holds, or else the text itself.
fn arguments(text: &str) -> Value {
    if text.trim().is_empty() {
        return json!({});
    }
    // An event holds the arguments a few levels down, and they must be shallow enough there.
    let is_storable = |parsed: &Value| parsed.is_object() && value::check(&json!([[[[[[parsed]]]]]])).is_ok();
    value::parse_json(text).ok().filter(is_storable).unwrap_or_else(|| text.into())
}
