//! The order in which a file's keys were written, which a parsed value has sorted away.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::value::pointer;

/// A JSON or YAML value whose maps keep their order. An alias has the order of its anchor.
#[derive(Debug, Default)]
pub(in crate::workflow) enum KeyOrder {
    /// A map, or a list with each index as a key.
    Entries(IndexMap<String, Self>),
    Text(String),
    #[default]
    Other,
}

impl KeyOrder {
    /// Reads a text that has already been parsed once, so that it is valid and within the limits.
    pub(super) fn read(text: &str) -> Self {
        if let Ok(order) = serde_json::from_str(text) {
            return order;
        }
        let options = serde_saphyr::options! { strict_booleans: true, budget: None };
        serde_saphyr::from_str_with_options(text, options).unwrap_or_default()
    }

    /// The value of a key or an index.
    pub(in crate::workflow) fn get(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Entries(entries) => entries.get(key),
            Self::Text(_) | Self::Other => None,
        }
    }

    /// The value at a JSON Pointer.
    pub(super) fn at(&self, path: &str) -> Option<&Self> {
        pointer::segments(path).try_fold(self, |parent, key| parent.get(&pointer::unescape(key)))
    }

    /// The keys of a map, as they were written.
    pub(in crate::workflow) fn keys(&self) -> Vec<&str> {
        match self {
            Self::Entries(entries) => entries.keys().map(String::as_str).collect(),
            Self::Text(_) | Self::Other => Vec::new(),
        }
    }

    /// The keys at every depth, as they were written.
    pub(in crate::workflow) fn all_keys(&self) -> Vec<&str> {
        let mut keys = self.keys();
        if let Self::Entries(entries) = self {
            keys.extend(entries.values().flat_map(Self::all_keys));
        }
        keys
    }
}

impl<'de> Deserialize<'de> for KeyOrder {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(KeyOrderVisitor)
    }
}

struct KeyOrderVisitor;

impl<'de> Visitor<'de> for KeyOrderVisitor {
    type Value = KeyOrder;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<KeyOrder, A::Error> {
        let mut entries = IndexMap::new();
        while let Some((key, value)) = source.next_entry()? {
            entries.insert(key, value);
        }
        Ok(KeyOrder::Entries(entries))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<KeyOrder, A::Error> {
        let mut entries = IndexMap::new();
        while let Some(item) = source.next_element()? {
            entries.insert(entries.len().to_string(), item);
        }
        Ok(KeyOrder::Entries(entries))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<KeyOrder, E> {
        Ok(KeyOrder::Text(text.to_owned()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<KeyOrder, E> {
        Ok(KeyOrder::Other)
    }

    fn visit_none<E: de::Error>(self) -> Result<KeyOrder, E> {
        Ok(KeyOrder::Other)
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<KeyOrder, E> {
        Ok(KeyOrder::Other)
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<KeyOrder, E> {
        Ok(KeyOrder::Other)
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<KeyOrder, E> {
        Ok(KeyOrder::Other)
    }

    fn visit_i128<E: de::Error>(self, _: i128) -> Result<KeyOrder, E> {
        Ok(KeyOrder::Other)
    }

    fn visit_u128<E: de::Error>(self, _: u128) -> Result<KeyOrder, E> {
        Ok(KeyOrder::Other)
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<KeyOrder, E> {
        Ok(KeyOrder::Other)
    }
}
