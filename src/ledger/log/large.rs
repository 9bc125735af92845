//! Large values, which are stored once as artifacts however many events hold them.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde_json::Value;

use crate::contract::{Content, Outcome};
use crate::ledger::store::{Artifacts, copy_checked};
use crate::value::pointer::{self, descend};
use crate::value::{Digest, to_value, weight};
use crate::{Code, Error, Result};

/// From this size, a value or an artifact is worth a file and a sync of its own.
pub(in crate::ledger) const BYTES_MIN: usize = 16 << 10;
/// A container with more large parts than this is stored whole, which bounds the files per event.
const PARTS_MAX: usize = 32;

/// Decides about one large value, given its digest and JSON text: whether an artifact holds it.
type Keep<'a> = dyn FnMut(&Digest, &[u8]) -> Result<bool> + 'a;

/// Replaces the large parts of `value` that `keep` accepts with `null`, and returns their digests by pointer.
pub(in crate::ledger) fn take_out(value: &mut Value, keep: &mut Keep) -> Result<BTreeMap<String, Digest>> {
    let mut places = BTreeMap::new();
    *value = split(value, &mut String::new(), keep, &mut places)?;
    Ok(places)
}

/// The same for the JSON form of an event's content, which it returns too. An output, a contract or a run's
/// record is cut where it is, because a copy of one can take a hundred times the memory of its text.
pub(super) fn take_out_of(content: &Content, keep: &mut Keep) -> Result<(Value, BTreeMap<String, Digest>)> {
    let (mut rest, path, main) = match content {
        Content::Finish { sha256, outcome } if outcome.output.is_some() => {
            let Outcome { output, files, logs, calls, failure } = &**outcome;
            let hollow = Outcome {
                output: None,
                files: files.clone(),
                logs: logs.clone(),
                calls: calls.clone(),
                failure: failure.clone(),
            };
            (
                to_value(&Content::Finish { sha256: *sha256, outcome: hollow.into() }),
                "/outcome/output",
                output.as_ref().unwrap_or(&Value::Null),
            )
        }
        Content::Contract { policy, contract, defaulted } => {
            let hollow =
                Content::Contract { policy: *policy, contract: Arc::default(), defaulted: defaulted.clone() };
            (to_value(&hollow), "/contract", &**contract)
        }
        Content::Run(record) => (Value::Null, "", &**record),
        other => (Value::Null, "", &to_value(other)),
    };
    let mut places = BTreeMap::new();
    if path.is_empty() {
        return Ok((split(main, &mut String::new(), keep, &mut places)?, places));
    }
    let main = if weight(main) >= BYTES_MIN {
        split(main, &mut path.to_owned(), keep, &mut places)?
    } else {
        main.clone()
    };
    pointer::set(&mut rest, path, main)?;
    if places.is_empty() || weight(&rest) >= BYTES_MIN {
        rest = split(&rest, &mut String::new(), keep, &mut places)?;
    }
    Ok((rest, places))
}

/// Undoes [`take_out`], and returns the bytes read. One part may lie within another, which sorts first.
pub(in crate::ledger) fn put_back(
    value: &mut Value,
    places: &BTreeMap<String, Digest>,
    store: &dyn Artifacts,
) -> Result<u64> {
    let mut total = 0;
    for (path, sha256) in places {
        let fault = |fault: &str| Error::new(Code::Damaged, format!("the artifact {sha256} {fault}"));
        let mut text = Vec::new();
        total += copy_checked(
            store.open_artifact(sha256)?.ok_or_else(|| fault("is missing"))?,
            sha256,
            &mut text,
        )?;
        let place = value.pointer_mut(path).ok_or_else(|| fault("has no place in its event"))?;
        *place = serde_json::from_slice(&text).map_err(|_| fault("is not JSON"))?;
    }
    Ok(total)
}

/// What remains of `value` once its large parts are kept elsewhere. It goes as deep as it can, so that a
/// value is cut the same way whatever surrounds it.
fn split(
    value: &Value,
    path: &mut String,
    keep: &mut Keep,
    places: &mut BTreeMap<String, Digest>,
) -> Result<Value> {
    let weights: Vec<usize> = match value {
        Value::Object(fields) => fields.values().map(weight).collect(),
        Value::Array(items) => items.iter().map(weight).collect(),
        _ => Vec::new(),
    };
    let large_parts = weights.iter().filter(|bytes| **bytes >= BYTES_MIN).count();
    let small_bytes: usize = weights.iter().filter(|bytes| **bytes < BYTES_MIN).sum();

    let mut rest = Cow::Borrowed(value);
    if (1..=PARTS_MAX).contains(&large_parts) {
        let mut cut = |index: usize, key: &str, part: &Value| {
            if weights[index] < BYTES_MIN {
                return Ok(part.clone());
            }
            descend(path, key, |path| split(part, path, keep, places))
        };
        if let Value::Object(fields) = value {
            let fields =
                fields.iter().enumerate().map(|(at, (key, part))| Ok((key.clone(), cut(at, key, part)?)));
            rest = Cow::Owned(Value::Object(fields.collect::<Result<_>>()?));
        } else if let Value::Array(items) = value {
            let items = items.iter().enumerate().map(|(at, part)| cut(at, &at.to_string(), part));
            rest = Cow::Owned(Value::Array(items.collect::<Result<_>>()?));
        }
        if small_bytes < BYTES_MIN {
            return Ok(rest.into_owned());
        }
    }
    let text = rest.to_string();
    let sha256 = Digest::of(&text);
    if !keep(&sha256, text.as_bytes())? {
        return Ok(rest.into_owned());
    }
    places.insert(path.clone(), sha256);
    Ok(Value::Null)
}
