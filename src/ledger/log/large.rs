//! Large values, which are stored once as artifacts however many events hold them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::ledger::{artifacts::copy_checked, store::Artifacts};
use crate::value::{Digest, pointer::descend, weight};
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
    split(value, &mut String::new(), keep, &mut places).map(|()| places)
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

/// Goes as deep as it can, so that a value is cut the same way whatever surrounds it.
fn split(
    value: &mut Value,
    path: &mut String,
    keep: &mut Keep,
    places: &mut BTreeMap<String, Digest>,
) -> Result<()> {
    let parts: Box<dyn Iterator<Item = (String, &mut Value)>> = match &mut *value {
        Value::Object(fields) => Box::new(fields.iter_mut().map(|(key, part)| (key.clone(), part))),
        Value::Array(items) => {
            Box::new(items.iter_mut().enumerate().map(|(at, part)| (at.to_string(), part)))
        }
        _ => Box::new(std::iter::empty()),
    };
    let (mut large, mut small_bytes) = (Vec::new(), 0);
    for (key, part) in parts {
        match weight(part) {
            bytes if bytes >= BYTES_MIN => large.push((key, part)),
            bytes => small_bytes += bytes,
        }
    }
    if (1..=PARTS_MAX).contains(&large.len()) {
        for (key, part) in large {
            descend(path, &key, |path| split(part, path, keep, places))?;
        }
        if small_bytes < BYTES_MIN {
            return Ok(());
        }
    }
    let text = value.to_string();
    let sha256 = Digest::of(&text);
    if keep(&sha256, text.as_bytes())? {
        places.insert(path.clone(), sha256);
        *value = Value::Null;
    }
    Ok(())
}
