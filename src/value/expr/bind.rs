//! Copies the mentioned parts of a scope into CEL values.

use std::{collections::HashMap, sync::Arc};

use cel::objects::{Key, Map};
use serde_json::Value;

use super::{Scope, tree::Mention};
use crate::error::nearest;

/// The variables for one evaluation.
#[derive(Default)]
pub(super) struct Bindings<'t> {
    roots: BoundValue,
    /// The mentioned paths whose last key is not there, each with a similar key that is.
    pub(super) missing: Vec<(&'t [String], Option<String>)>,
}

/// A value, or the keys of it that were asked for.
#[derive(Default)]
struct BoundValue {
    whole: Option<cel::Value>,
    keys: HashMap<Key, BoundValue>,
}

impl<'t> Bindings<'t> {
    pub(super) fn add(&mut self, mention: &'t Mention, scope: &dyn Scope) {
        let path = &mention.path;
        let Some((known, value)) = scope.lookup(path) else { return };
        let (reached, value) = follow(&value, path, known);
        let part = path[..reached].iter().fold(&mut self.roots, |part, key| part.at(key.as_str().into()));
        if let (Some(key), Value::Object(fields)) = (path.get(reached), value) {
            return self.missing.push((&path[..=reached], nearest(key, fields.keys()).cloned()));
        }
        let index = mention.indexed_by.as_ref().filter(|_| reached == path.len());
        let index = index.and_then(|name| scope.lookup(std::slice::from_ref(name)));
        // A map of the one item reads the same as its list, and spares each job of a `for_each` the rest.
        let item = index.and_then(|(_, index)| match &*index {
            Value::String(key) => Some((Key::from(key.as_str()), value.get(key)?)),
            index => Some((Key::Int(index.as_i64()?), value.get(usize::try_from(index.as_u64()?).ok()?)?)),
        });
        match item {
            Some((key, item)) => part.at(key).whole.get_or_insert_with(|| to_cel(item)),
            None => part.whole.get_or_insert_with(|| to_cel(value)),
        };
    }

    pub(super) fn take_variables(&mut self) -> impl Iterator<Item = (String, cel::Value)> {
        self.roots.keys.drain().map(|(name, part)| (name.to_string(), part.into_value()))
    }
}

impl BoundValue {
    fn at(&mut self, key: Key) -> &mut Self {
        self.keys.entry(key).or_default()
    }

    fn into_value(self) -> cel::Value {
        self.whole.unwrap_or_else(|| map(self.keys.into_iter().map(|(key, part)| (key, part.into_value()))))
    }
}

/// Descends from the `value` at the first `reached` keys of `path` for as long as the keys exist.
pub(super) fn follow<'v>(mut value: &'v Value, path: &[String], mut reached: usize) -> (usize, &'v Value) {
    while let Some(inner) = path.get(reached).and_then(|key| value.get(key)) {
        value = inner;
        reached += 1;
    }
    (reached, value)
}

fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(truth) => cel::Value::Bool(*truth),
        Value::Number(number) => {
            let double = number.as_f64().unwrap_or_default();
            // 2.0 is stored as 2, so the two must behave alike before and after a resume.
            let whole = (double.fract() == 0.0 && double.abs() < i64::MAX as f64).then_some(double as i64);
            number.as_i64().or(whole).map_or(cel::Value::Float(double), cel::Value::Int)
        }
        Value::String(text) => cel::Value::String(Arc::new(text.clone())),
        Value::Array(items) => cel::Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Object(fields) => map(fields.iter().map(|(key, field)| (key.as_str().into(), to_cel(field)))),
    }
}

fn map(entries: impl Iterator<Item = (Key, cel::Value)>) -> cel::Value {
    cel::Value::Map(Map { map: Arc::new(entries.collect()) })
}
