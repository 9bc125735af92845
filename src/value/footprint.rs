//! The memory that a value takes once it is parsed, which can be a hundred times the length of its text.
//!
//! Every reader of JSON or YAML from outside is held to one estimate and one limit. What the ledger has
//! stored is not, so that it always opens.

use serde_json::Value;

use crate::{Code, Error, Result};

/// About what a key or a value takes, and what a list and an object take besides.
pub(super) const VALUE_BYTES: usize = 32;
pub(super) const LIST_BYTES: usize = 4 * VALUE_BYTES;
pub(super) const OBJECT_BYTES: usize = 640;
/// Any text may take this much. It holds 100,000 small objects, the most that a plan or a `for_each` has.
const BYTES_ALLOWED: usize = 96 << 20;
/// A long text may take more, as long as that stays in proportion.
const GROWTH_ALLOWED: usize = 4;

/// Refuses JSON that would take too much memory, without building any of it.
pub(crate) fn check_json(json: &[u8]) -> Result<()> {
    let bytes_max = allowance(json.len());
    // No byte of JSON costs more memory than an object does, so a short text needs no scan.
    if json.len().saturating_mul(OBJECT_BYTES + 1) <= bytes_max {
        return Ok(());
    }
    check(of_json(json), bytes_max)
}

/// About the memory that parsing `json` would take.
pub(crate) fn of_json(json: &[u8]) -> usize {
    let mut bytes = json.len();
    let mut is_quoted = false;
    let mut rest = json.iter();
    while let Some(byte) = rest.next() {
        match byte {
            b'\\' => _ = rest.next(),
            b'"' => is_quoted = !is_quoted,
            b'{' if !is_quoted => bytes += OBJECT_BYTES,
            b'[' if !is_quoted => bytes += LIST_BYTES,
            b',' | b':' if !is_quoted => bytes += VALUE_BYTES,
            _ => {}
        }
    }
    bytes
}

/// The memory that a parsed value takes beyond what is in proportion to its text.
pub(crate) fn excess(value: &Value) -> usize {
    fn structure_bytes(value: &Value) -> usize {
        match value {
            Value::Array(items) => LIST_BYTES + items.iter().map(structure_bytes).sum::<usize>(),
            Value::Object(fields) => {
                OBJECT_BYTES
                    + fields.values().map(|field| VALUE_BYTES + structure_bytes(field)).sum::<usize>()
            }
            _ => VALUE_BYTES,
        }
    }
    structure_bytes(value).saturating_sub(super::weight(value) * (GROWTH_ALLOWED - 1))
}

/// The most memory that a text of this length may take.
pub(super) fn allowance(text_bytes: usize) -> usize {
    BYTES_ALLOWED.max(text_bytes.saturating_mul(GROWTH_ALLOWED))
}

/// Refuses a footprint of `bytes` if it is over `bytes_max`.
pub(crate) fn check(bytes: usize, bytes_max: usize) -> Result<()> {
    if bytes <= bytes_max {
        return Ok(());
    }
    let limit = bytes_max >> 20;
    // A job's failure keeps only the message, so the remedy is in it.
    let message = format!("the data would take over {limit} MiB of memory as a value; pass it on as a file");
    Err(Error::new(Code::TooLarge, message)
        .with_hint("a step declares its `files`, and a request uploads an artifact"))
}
