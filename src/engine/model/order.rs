//! Writes JSON in which each schema has its properties in the order that its author wrote.

use std::{collections::HashMap, fmt};

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use crate::value::Schema;

/// A schema, or a request that holds one. The keyword that pins the order is left out, since servers refuse it.
pub(super) struct InOrder<'a>(pub &'a Value);

/// The entries of an object, in a given order.
struct Entries<'a>(Vec<(&'a String, &'a Value)>);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        let fields = match self.0 {
            Value::Object(fields) => fields,
            Value::Array(items) => return target.collect_seq(items.iter().map(InOrder)),
            scalar => return scalar.serialize(target),
        };
        let Some(order) = self.0[Schema::ORDER_KEYWORD].as_array() else {
            return Entries(fields.iter().collect()).serialize(target);
        };
        let ranks: HashMap<&str, usize> = order.iter().filter_map(Value::as_str).zip(0..).collect();
        let rank = |name: &str| ranks.get(name).copied().unwrap_or(usize::MAX);

        let mut map = target.serialize_map(None)?;
        for (keyword, value) in fields {
            match (keyword.as_str(), value) {
                (Schema::ORDER_KEYWORD, _) => {}
                ("properties", Value::Object(properties)) => {
                    let mut properties: Vec<_> = properties.iter().collect();
                    properties.sort_by_key(|(name, _)| rank(name));
                    map.serialize_entry(keyword, &Entries(properties))?;
                }
                ("required", Value::Array(names)) => {
                    let mut names: Vec<_> = names.iter().collect();
                    names.sort_by_key(|name| name.as_str().map(rank));
                    map.serialize_entry(keyword, &names)?;
                }
                _ => map.serialize_entry(keyword, &InOrder(value))?,
            }
        }
        map.end()
    }
}

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        target.collect_map(self.0.iter().map(|(key, value)| (key, InOrder(value))))
    }
}

impl fmt::Display for InOrder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
