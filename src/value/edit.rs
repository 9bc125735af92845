//! The ways to ask for a change to a document.

use std::{borrow::Cow, collections::BTreeMap};

use json_patch::PatchOperation;
use serde::Serialize;
use serde_json::Value;

use super::{VALUE_BYTES_MAX, equal, from_value, parse::weigh, pointer};
use crate::{Code, Error, Result};

/// Each insertion or removal may shift a whole list, so their number is bounded.
const OPERATIONS_MAX: usize = 10_000;

/// A requested change. Only its result is judged and recorded.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// An RFC 6902 patch.
    Patch(Value),
    /// An RFC 7396 merge patch.
    Merge(Value),
    /// The whole document.
    Replace(Value),
    /// Pointers to remove if they are there, then pointers to set, with missing parents made as objects.
    Fields { set: Vec<(String, Value)>, unset: Vec<String> },
}

impl Edit {
    /// Sets one field.
    pub fn set(pointer: impl Into<String>, value: impl Into<Value>) -> Self {
        Self::Fields { set: vec![(pointer.into(), value.into())], unset: Vec::new() }
    }

    /// Refuses an edit that is past the limits on size and nesting, before anything walks it.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Patch(value) | Self::Merge(value) | Self::Replace(value) => super::check(value),
            Self::Fields { set, unset } => {
                check_count(set.len() + unset.len())?;
                unset.iter().try_for_each(|path| pointer::check(path))?;
                set.iter().try_for_each(|(path, value)| {
                    pointer::check(path)?;
                    weigh(value, pointer::segments(path).count()).map(drop)
                })
            }
        }
    }

    /// The edited copy of `document`.
    pub(crate) fn apply(&self, document: &Value) -> Result<Value> {
        self.apply_to(if matches!(self, Self::Replace(_)) { Value::Null } else { document.clone() })
    }

    /// The sorted names of the top-level fields that it reads or changes, unless it is about the whole document.
    pub(crate) fn reach(&self) -> Option<Vec<Cow<'_, str>>> {
        let mut reach = Vec::new();
        let mut add = |path| pointer::first(path).map(|name| reach.push(name));
        match self {
            Self::Replace(_) => return None,
            Self::Merge(patch) => reach.extend(patch.as_object()?.keys().map(Cow::from)),
            Self::Patch(patch) => {
                let paths = patch.as_array()?.iter().flat_map(|step| [step.get("path"), step.get("from")]);
                paths.flatten().try_for_each(|path| add(path.as_str()?))?;
            }
            Self::Fields { set, unset } => {
                set.iter().map(|(path, _)| path).chain(unset).try_for_each(|path| add(path))?;
            }
        }
        reach.sort_unstable();
        reach.dedup();
        Some(reach)
    }

    /// Like [`Edit::apply`], to a copy that the caller has made.
    pub(crate) fn apply_to(&self, mut edited: Value) -> Result<Value> {
        match self {
            Self::Replace(whole) => edited = whole.clone(),
            Self::Patch(patch) => apply_patch(&mut edited, patch)?,
            Self::Merge(patch) => json_patch::merge(&mut edited, patch),
            Self::Fields { set, unset } => {
                // Every pointer names a place in the document as it was read, so later items go first.
                let by_place: BTreeMap<_, _> = unset.iter().map(|path| ((path.len(), path), path)).collect();
                for path in by_place.into_values().rev() {
                    pointer::remove(&mut edited, path);
                }
                for (path, value) in set {
                    pointer::set(&mut edited, path, value.clone())?;
                }
            }
        }
        Ok(edited)
    }
}

fn apply_patch(document: &mut Value, patch: &Value) -> Result<()> {
    let Value::Array(operations) = patch else {
        return Err(Error::new(Code::BadPatch, "a JSON Patch is a list of operations")
            .with_hint("to give an object of new values, send it as a merge patch"));
    };
    check_count(operations.len())?;
    let mut carried_bytes = 0;
    for (index, written) in operations.iter().enumerate() {
        let failed = |path: &str, cause: &dyn std::fmt::Display| {
            Error::new(Code::BadPatch, format!("operation {index} failed at `{path}`: {cause}"))
                .with("operation", index)
                .with("path", path)
        };
        // `json_patch` would also read a list as an operation, and `reach` would not see its paths.
        if !written.is_object() {
            return Err(failed("", &"an operation is an object, with `op` and `path`"));
        }
        let operation: PatchOperation = from_value(written)
            .map_err(|error| failed(written["path"].as_str().unwrap_or_default(), &error))?;
        let path = operation.path().as_str();
        let placed = match &operation {
            // `json_patch`'s own `test` tells 1 from 1.0, which the ledger does not.
            PatchOperation::Test(test) => match document.pointer(path) {
                Some(found) if equal(found, &test.value) => continue,
                _ => return Err(failed(path, &"the value is not the one tested for")),
            },
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Copy(copy) => document.pointer(copy.from.as_str()),
            PatchOperation::Move(moved) => document.pointer(moved.from.as_str()),
            PatchOperation::Remove(_) => None,
        };
        // A copy can double the document and a move can deepen it, so both are bounded as they happen.
        if let Some(placed) = placed {
            carried_bytes += weigh(placed, pointer::segments(path).count())?;
            if carried_bytes > VALUE_BYTES_MAX {
                return Err(Error::new(Code::TooLarge, "the patch adds, copies or moves more than 64 MiB"));
            }
        }
        json_patch::patch_unsafe(document, std::slice::from_ref(&operation))
            .map_err(|error| failed(path, &error.kind))?;
    }
    Ok(())
}

fn check_count(operations: usize) -> Result<()> {
    if operations > OPERATIONS_MAX {
        let message = format!("the change has {operations} operations, and the limit is {OPERATIONS_MAX}");
        return Err(Error::new(Code::TooLarge, message).with_hint("replace their parent as a whole"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn set_makes_parents_and_unset_names_places_as_they_were_read() {
        let edit = Edit::Fields {
            set: vec![("/a/0/b".into(), json!(1)), ("/list/-".into(), json!("d"))],
            unset: vec!["/list/0".into(), "/list/1".into(), "/absent".into()],
        };
        let edited = edit.apply(&json!({"list": ["a", "b", "c"]})).unwrap();
        assert_eq!(edited, json!({"a": {"0": {"b": 1}}, "list": ["c", "d"]}));
    }

    #[test]
    fn an_operation_written_as_a_list_is_refused() {
        let patch = Edit::Patch(json!([["move", "/a", "/b"]]));
        assert_eq!(patch.apply(&json!({"a": 1})).unwrap_err().code(), Code::BadPatch);
    }

    #[test]
    fn a_patch_that_keeps_doubling_the_document_is_refused() {
        let copies = (0..60).map(|n| json!({"op": "copy", "from": "/a", "path": format!("/a/{n}")}));
        let document = json!({"a": {"text": "x".repeat(100_000)}});
        assert_eq!(Edit::Patch(copies.collect()).apply(&document).unwrap_err().code(), Code::TooLarge);
    }
}
