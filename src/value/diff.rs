//! What differs between two values.
//!
//! A leaf is a scalar or an empty container. Numbers are equal by value, so `1` equals `1.0`;
//! absent, `null`, `[]` and `{}` all differ.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pointer::{self, descend};

/// How one value became another.
#[derive(Debug, Default, PartialEq)]
pub struct Difference {
    /// The smallest subtrees that differ, as an RFC 6902 patch.
    pub changes: Vec<Change>,
    /// Every leaf that was added, removed or altered, sorted.
    pub leaves: Vec<String>,
}

/// One RFC 6902 operation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub op: Op,
    pub path: String,
    #[serde(default, deserialize_with = "super::present", skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
}

super::words! {
    /// What a change does at its path.
    Op { Add = "add", Replace = "replace", Remove = "remove", }
}

impl Change {
    /// Applies the change to the value that it was computed from.
    pub(crate) fn apply(&self, document: &mut Value) {
        match &self.value {
            // Lists only grow at their end here, so adding and replacing are the same.
            Some(value) => drop(pointer::set(document, &self.path, value.clone())),
            None => drop(pointer::remove(document, &self.path)),
        }
    }
}

/// What differs between two values, by the measure of [`equal`].
pub fn diff(before: &Value, after: &Value) -> Difference {
    let mut difference = Difference::default();
    difference.compare(&mut String::with_capacity(64), Some(before), Some(after));
    difference.sorted()
}

/// The same for two objects, in the fields of these sorted names alone.
pub(crate) fn diff_fields<'n>(
    before: &Value,
    after: &Value,
    names: impl Iterator<Item = &'n str>,
) -> Difference {
    let mut difference = Difference::default();
    let mut path = String::with_capacity(64);
    let mut added = Vec::new();
    for name in names {
        match before.get(name) {
            None => added.push(name),
            old => difference.compare_child(&mut path, || name.into(), old, after.get(name)),
        }
    }
    for name in added {
        difference.compare_child(&mut path, || name.into(), None, after.get(name));
    }
    difference.sorted()
}

/// Whether two values mean the same: `1` equals `1.0`, but absent, `null`, `[]` and `{}` all differ.
pub fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && equal(a.1, b.1))
        }
        _ => a == b,
    }
}

/// Calls `visit` with each leaf of `value` and its pointer, which extends `path`.
pub fn leaves<'v>(value: &'v Value, path: &mut String, visit: &mut impl FnMut(&str, &'v Value)) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, field) in fields {
                descend(path, key, |path| leaves(field, path, visit));
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                descend(path, &index.to_string(), |path| leaves(item, path, visit));
            }
        }
        leaf => visit(path, leaf),
    }
}

impl Difference {
    fn sorted(mut self) -> Self {
        self.leaves.sort_unstable();
        self.leaves.dedup();
        self
    }

    fn compare(&mut self, path: &mut String, before: Option<&Value>, after: Option<&Value>) {
        match (before, after) {
            (Some(Value::Object(before)), Some(Value::Object(after))) => {
                // Most objects keep their keys, and so need no search.
                let mut alongside = after.iter();
                let mut kept = 0;
                for (key, old) in before {
                    let same = alongside.next().filter(|(other, _)| *other == key);
                    let new = same.map(|(_, new)| new).or_else(|| after.get(key));
                    kept += usize::from(new.is_some());
                    self.compare_child(path, || key.into(), Some(old), new);
                }
                let added = after.iter().filter(|(key, _)| !before.contains_key(*key));
                for (key, new) in added.take(after.len() - kept) {
                    self.compare_child(path, || key.into(), None, Some(new));
                }
            }
            (Some(Value::Array(before)), Some(Value::Array(after))) => {
                // Removals run from the end, so that each index is still valid when it is applied.
                for at in (0..after.len()).chain((after.len()..before.len()).rev()) {
                    self.compare_child(path, || at.to_string().into(), before.get(at), after.get(at));
                }
            }
            (Some(before), Some(after)) if equal(before, after) => {}
            _ => {
                for side in before.into_iter().chain(after) {
                    leaves(side, path, &mut |leaf, _| self.leaves.push(leaf.to_owned()));
                }
                let op = match (before, after) {
                    (None, _) => Op::Add,
                    (_, None) => Op::Remove,
                    _ => Op::Replace,
                };
                self.changes.push(Change { op, path: path.clone(), value: after.cloned() });
            }
        }
    }

    fn compare_child<'k>(
        &mut self,
        path: &mut String,
        key: impl FnOnce() -> Cow<'k, str>,
        before: Option<&Value>,
        after: Option<&Value>,
    ) {
        // Most children are untouched, and comparing costs less than building their paths.
        if before != after {
            descend(path, &key(), |path| self.compare(path, before, after));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn changed(before: Value, after: Value) -> Vec<String> {
        let difference = diff(&before, &after);
        let mut patched = before;
        difference.changes.iter().for_each(|change| change.apply(&mut patched));
        assert!(equal(&patched, &after), "{patched} should be {after}");
        difference.leaves
    }

    #[test]
    fn numbers_compare_by_value_and_empties_all_differ() {
        assert!(changed(json!({"a": 1}), json!({"a": 1.0})).is_empty());
        assert_eq!(changed(json!({"a": []}), json!({"a": {}})), ["/a"]);
        assert_eq!(changed(json!({}), json!({"a": null})), ["/a"]);
    }

    #[test]
    fn shifting_a_list_or_removing_a_parent_touches_every_leaf() {
        assert_eq!(changed(json!([1, 2, 3]), json!([3])), ["/0", "/1", "/2"]);
        assert_eq!(changed(json!({"a": {"b/c": 1, "d": {}}}), json!({})), ["/a/b~1c", "/a/d"]);
    }
}
