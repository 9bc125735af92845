//! Pins the written order of the properties in a model's `output` schema.
//!
//! A model writes properties in the order in which it is given them, so `reasoning` must stay before
//! `approved`. Pinned JSON has sorted keys, and so the order is kept as a list beside `properties`.

use std::path::Path;

use serde_json::Value;

use crate::contract::Capability;
use crate::value::Schema;
use crate::workflow::findings::{KeyOrder, Place};
use crate::workflow::load::Loader;

/// The keywords whose values are data, whatever they look like.
const DATA_KEYWORDS: [&str; 4] = ["const", "enum", "default", "examples"];
/// The keywords whose values are maps of schemas, with names of the author's choice as keys.
const MAP_KEYWORDS: [&str; 5] =
    ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];

impl Schema {
    /// The keyword that lists an object's properties in their written order, where that is not alphabetical.
    pub(crate) const ORDER_KEYWORD: &str = "propertyOrdering";
}

impl Loader<'_> {
    /// Adds the order to the `output` that was declared at `place`, if the capability is a prompt.
    pub(in crate::workflow::load) fn pin_property_order(
        &self,
        capability: &mut Capability,
        folder: &Path,
        place: &Place,
    ) {
        let (Some(_), Some(output)) = (&capability.prompt, &capability.output) else { return };
        let Some(written) = self.written_schema(folder, &place.at("output")) else { return };
        let mut schema = output.source().clone();
        add_order(&mut schema, written);
        if schema != *output.source() {
            capability.output = Some(schema.into());
        }
    }

    /// The schema that stands at `place`, or in the file that is named there.
    fn written_schema(&self, folder: &Path, place: &Place) -> Option<&KeyOrder> {
        let written = self.findings.key_order(place)?;
        let KeyOrder::Text(name) = written else { return Some(written) };
        let (_, root) = self.schemas.get(&folder.join(name))?.as_ref()?;
        self.findings.key_order(root)
    }
}

/// Takes the order out of a schema again.
pub(super) fn remove_order(schema: &mut Value) {
    match schema {
        Value::Array(parts) => parts.iter_mut().for_each(remove_order),
        Value::Object(keywords) => {
            keywords.retain(|keyword, value| keyword != Schema::ORDER_KEYWORD || !value.is_array());
            keywords.values_mut().for_each(remove_order);
        }
        _ => {}
    }
}

fn add_order(schema: &mut Value, written: &KeyOrder) {
    if let Value::Array(parts) = schema {
        for (index, part) in parts.iter_mut().enumerate() {
            add_order_below(part, written, &index.to_string());
        }
    }
    let Value::Object(keywords) = schema else { return };
    // The short form of a schema is its map of properties.
    let written_properties = written.get("properties").unwrap_or(written);
    for (keyword, inner) in keywords.iter_mut() {
        if MAP_KEYWORDS.contains(&keyword.as_str()) {
            let written_map = written.get(keyword).unwrap_or(written_properties);
            for (name, named) in inner.as_object_mut().into_iter().flatten() {
                add_order_below(named, written_map, name);
            }
        } else if !DATA_KEYWORDS.contains(&keyword.as_str()) {
            add_order_below(inner, written, keyword);
        }
    }
    let names = written_properties.keys();
    if keywords.contains_key("properties") && !names.is_sorted() {
        keywords.entry(Schema::ORDER_KEYWORD).or_insert(names.into());
    }
}

fn add_order_below(schema: &mut Value, parent: &KeyOrder, key: &str) {
    if let Some(written) = parent.get(key) {
        add_order(schema, written);
    }
}
