//! Keeps every reply a small part of a model's context.
//!
//! A reply that is too long keeps its shape, and its largest values give way to markers. A marker names a
//! `part`, which the same call then returns in pages.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Code, Error, Result};

/// About 10,000 tokens of JSON, well below the 25,000 at which some clients drop a tool's result.
pub(super) const REPLY_BYTES_MAX: usize = 40_000;
/// The least room that a value needs to be shortened into: that of a marker.
const MARKER_BYTES: usize = 300;
/// How much of an omitted text its marker shows.
const START_BYTES: usize = 100;
/// The `part` that is the whole reply. Its JSON Pointer is empty, which would read as unused.
const WHOLE: &str = "/";

/// The arguments that choose a part of a reply.
#[derive(Deserialize)]
pub(super) struct Selection {
    part: Option<String>,
    #[serde(default)]
    skip: usize,
}

impl Selection {
    /// The schemas of its arguments.
    pub fn fields() -> [(&'static str, Value); 2] {
        let part =
            "A JSON Pointer into the reply, such as one that was `omitted`. Only that comes, as `value`.";
        let skip = "With `part`: the `next` of the page before.";
        [
            ("part", json!({"type": "string", "description": part})),
            ("skip", json!({"type": "integer", "minimum": 0, "description": skip})),
        ]
    }

    /// Takes its arguments out of a tool's.
    pub fn take(arguments: &mut Map<String, Value>) -> Result<Self> {
        let own = Self::fields().into_iter().filter_map(|(name, _)| arguments.remove_entry(name));
        let selection: Self = crate::value::from_value(&Value::Object(own.collect()))?;
        if selection.part.is_none() && selection.skip > 0 {
            return Err(Error::new(Code::BadInput, "`skip` is for the pages of a `part`")
                .with_hint("give `part` too, or page a list with `after`"));
        }
        Ok(selection)
    }

    /// The chosen page of `reply`, or else all of it, shortened with the advice `how` if it is too long.
    pub fn apply(&self, reply: Value, how: &str) -> Result<Value> {
        let Some(part) = &self.part else { return Ok(bounded(reply, how)) };
        let pointer = if part == WHOLE { "" } else { part };
        let Some(value) = reply.pointer(pointer) else {
            return Err(Error::new(Code::BadInput, format!("the reply has no part `{part}`"))
                .with_hint("give a JSON Pointer such as /inputs, or leave `part` out to see what there is"));
        };
        let (page, next) = page(value, pointer, self.skip);
        if size(&page) > 2 * REPLY_BYTES_MAX {
            return Err(Error::new(Code::TooLarge, "a field's name there is too long to show")
                .with_hint(format!("pass over it with skip={}", self.skip + 1)));
        }
        Ok(json!({"value": page, "next": next}))
    }
}

/// The object `reply`, shortened if it is too long. It then has `how` as its `note`.
pub(super) fn bounded(reply: Value, how: &str) -> Value {
    if size(&reply) <= REPLY_BYTES_MAX {
        return reply;
    }
    let mut shortened = shorten(&reply, "", REPLY_BYTES_MAX);
    shortened["note"] = format!("This is too long to show whole, so some values are `omitted`. {how}").into();
    shortened
}

/// The longest start of `text` that takes at most `bytes` as JSON.
pub(super) fn start_of(text: &str, bytes: usize) -> &str {
    let mut spent = 0;
    for (at, character) in text.char_indices() {
        spent += match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            ..' ' => "\\u0000".len(),
            _ => character.len_utf8(),
        };
        if spent > bytes {
            return &text[..at];
        }
    }
    text
}

/// The characters, items or fields of `value` from `skip` on that fit in a reply, and where the rest begin.
fn page(value: &Value, pointer: &str, skip: usize) -> (Value, Option<usize>) {
    if let Value::String(text) = value {
        let rest = text.char_indices().nth(skip).map_or("", |(at, _)| &text[at..]);
        let shown = start_of(rest, REPLY_BYTES_MAX);
        return (shown.into(), (shown.len() < rest.len()).then(|| skip + shown.chars().count()));
    }
    let members = members(value);
    let mut shown = Vec::new();
    let mut spent = 0;
    for (name, member) in members.iter().skip(skip) {
        spent += overhead(name) + size(member);
        if spent > REPLY_BYTES_MAX && !shown.is_empty() {
            break;
        }
        shown.push((name.clone(), shorten(member, &child(pointer, name), REPLY_BYTES_MAX)));
    }
    let end = skip + shown.len();
    (rebuild(value, shown), (end < members.len()).then_some(end))
}

/// `value` in about `room` bytes. Its small members stay whole, and the large ones share what is left.
fn shorten(value: &Value, pointer: &str, room: usize) -> Value {
    if size(value) <= room {
        return value.clone();
    }
    let members = members(value);
    let mut sizes: Vec<usize> = members.iter().map(|(_, member)| size(member)).collect();
    sizes.sort_unstable();
    let mut left = room.saturating_sub(members.iter().map(|(name, _)| overhead(name)).sum());
    let mut share = 0;
    for (index, bytes) in sizes.iter().enumerate() {
        share = left / (sizes.len() - index);
        if *bytes > share {
            break;
        }
        left -= bytes;
    }
    let longest_name = members.iter().map(|(name, _)| overhead(name)).max().unwrap_or_default();
    if share < MARKER_BYTES + pointer.len() + longest_name {
        return marker(value, pointer);
    }
    let shortened = members.into_iter().map(|(name, member)| {
        let member = shorten(member, &child(pointer, &name), share);
        (name, member)
    });
    rebuild(value, shortened.collect())
}

/// What stands in the place of a value that is left out.
fn marker(value: &Value, pointer: &str) -> Value {
    let part = if pointer.is_empty() { WHOLE } else { pointer };
    let mut omitted = json!({"part": part, "bytes": size(value)});
    if let Value::String(text) = value {
        omitted["start"] = start_of(text, START_BYTES).into();
    }
    json!({"omitted": omitted})
}

/// An object's fields or a list's items, each with its name in a JSON Pointer. Other values have none.
fn members(value: &Value) -> Vec<(String, &Value)> {
    match value {
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), field)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
        _ => Vec::new(),
    }
}

/// A value like `original` with other members.
fn rebuild(original: &Value, members: Vec<(String, Value)>) -> Value {
    match original {
        Value::Object(_) => Value::Object(members.into_iter().collect()),
        Value::Array(_) => members.into_iter().map(|(_, item)| item).collect(),
        _ => original.clone(),
    }
}

fn child(pointer: &str, name: &str) -> String {
    format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// The most bytes that a member takes beside its value: its name, a colon and a comma.
fn overhead(name: &str) -> usize {
    size(&name.into()) + 2
}

fn size(value: &Value) -> usize {
    value.to_string().len()
}
