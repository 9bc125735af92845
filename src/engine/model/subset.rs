//! The part of a JSON Schema that providers can enforce while they generate.
//!
//! Patterns and formats are left out, since the whole schema is checked afterwards. A schema whose
//! *shape* cannot be expressed, such as a map or a tree, is not sent at all: closing it would keep
//! the model from giving a valid answer.

use serde_json::{Map, Value, json};

use crate::value::Schema;

/// OpenAI's limit of ten levels, less the two that a reply with files adds.
const DEPTH_MAX: usize = 8;
/// Bounds what references can expand to.
const NODES_MAX: usize = 1000;
/// Anthropic's limits.
const OPTIONALS_MAX: usize = 24;
const UNIONS_MAX: usize = 16;
/// llama.cpp enforces nothing at all once a repetition takes 2,000 rules, and a list takes more than one for each item.
const REPEATS_MAX: u64 = 1000;

/// Whether a subset has the bounds on lengths and integers, which only some providers take.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bounds {
    Kept,
    Dropped,
}

/// The subset of `schema`, with its references written out and its objects closed.
pub(super) fn of(schema: &Value, bounds: Bounds) -> Option<Value> {
    let mut walk = Walk { root: schema, bounds, nodes: 0, optionals: 0, unions: 0 };
    walk.subset(schema, 0).filter(|_| walk.optionals <= OPTIONALS_MAX && walk.unions <= UNIONS_MAX)
}

/// Whether a subset meets OpenAI's strict mode, in which every property is required.
pub(super) fn is_strict(schema: &Value) -> bool {
    let properties = schema["properties"].as_object().into_iter().flat_map(Map::values);
    let variants = schema["anyOf"].as_array().into_iter().flatten();
    properties.clone().count() == schema["required"].as_array().map_or(0, Vec::len)
        && properties.chain(variants).chain(schema.get("items")).all(is_strict)
}

struct Walk<'a> {
    root: &'a Value,
    bounds: Bounds,
    nodes: usize,
    optionals: usize,
    unions: usize,
}

impl Walk<'_> {
    fn subset(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        self.nodes += 1;
        if depth > DEPTH_MAX || self.nodes > NODES_MAX {
            return None;
        }
        let has = |keyword: &str| schema.get(keyword).is_some();
        let variants = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        let adds_shape = ["allOf", "then", "else", "patternProperties", "prefixItems", "dependentSchemas"];
        if adds_shape.into_iter().any(has) || (has("properties") && (has("$ref") || variants.is_some())) {
            return None;
        }
        let mut subset = if let Some(reference) = schema["$ref"].as_str() {
            self.subset(self.root.pointer(reference.strip_prefix('#')?)?, depth + 1)?
        } else if let Some(variants) = variants {
            self.unions += 1;
            let variants = variants.iter().map(|variant| self.subset(variant, depth + 1));
            json!({"anyOf": variants.collect::<Option<Vec<_>>>()?})
        } else if let Some(choices) = schema.get("const").map(std::slice::from_ref) {
            literals(choices)?
        } else if let Some(choices) = schema["enum"].as_array() {
            literals(choices)?
        } else {
            self.typed(schema, depth)?
        };
        if let Some(description) = schema.get("description") {
            subset["description"] = description.clone();
        }
        Some(subset)
    }

    fn typed(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        let implied = schema.get("properties").map(|_| json!("object"));
        let named = schema.get("type").cloned().or(implied)?;
        let allows =
            |name: &str| named == name || named.as_array().is_some_and(|all| all.contains(&json!(name)));
        self.unions += usize::from(named.is_array());
        let mut subset = json!({"type": named});
        if allows("file") {
            return None;
        }
        if self.bounds == Bounds::Kept {
            copy_bounds(schema, &mut subset, allows("integer"));
        }
        if allows("array") {
            subset["items"] = self.subset(schema.get("items")?, depth + 1)?;
        }
        if allows("object") {
            let properties = schema["properties"].as_object()?;
            let required = schema["required"].as_array().cloned().unwrap_or_default();
            let is_declared = |name: &Value| name.as_str().is_some_and(|name| properties.contains_key(name));
            let is_open = schema.get("additionalProperties").is_some_and(|more| more != false);
            if is_open || !required.iter().all(is_declared) {
                return None;
            }
            self.optionals += properties.len().saturating_sub(required.len());
            let inner = properties.iter().map(|(name, inner)| Some((name, self.subset(inner, depth + 1)?)));
            subset["properties"] = inner.collect::<Option<Value>>()?;
            subset["required"] = required.into();
            subset["additionalProperties"] = false.into();
            if let Some(order) = schema.get(Schema::ORDER_KEYWORD) {
                subset[Schema::ORDER_KEYWORD] = order.clone();
            }
        }
        Some(subset)
    }
}

fn copy_bounds(schema: &Value, subset: &mut Value, is_integer: bool) {
    for keyword in ["minItems", "maxItems", "minLength", "maxLength"] {
        if let Some(count) = schema[keyword].as_u64().filter(|count| *count <= REPEATS_MAX) {
            subset[keyword] = count.into();
        }
    }
    for keyword in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"] {
        // Some builds of llama.cpp read a bound into 32 bits.
        if is_integer && schema[keyword].as_i64().is_some_and(|bound| i32::try_from(bound).is_ok()) {
            subset[keyword] = schema[keyword].clone();
        }
    }
}

/// A choice among scalars of one type.
fn literals(choices: &[Value]) -> Option<Value> {
    let type_of = |choice: &Value| match choice {
        Value::String(_) => Some("string"),
        Value::Number(_) => Some("number"),
        Value::Bool(_) => Some("boolean"),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    };
    let first = type_of(choices.first()?)?;
    choices
        .iter()
        .all(|choice| type_of(choice) == Some(first))
        .then(|| json!({"type": first, "enum": choices}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_dropped_references_written_out_and_objects_closed() {
        let schema = json!({
            "$defs": {"mark": {"type": "integer", "minimum": 1}},
            "required": ["verdict"],
            "properties": {
                "verdict": {"enum": ["yes", "no"], "description": "Ship it?"},
                "marks": {"type": "array", "minItems": 3, "items": {"oneOf": [{"$ref": "#/$defs/mark"}, {"type": "null"}]}},
            },
        });
        let subset = of(&schema, Bounds::Dropped).unwrap();
        let expected = json!({
            "type": "object",
            "additionalProperties": false,
            "required": ["verdict"],
            "properties": {
                "verdict": {"type": "string", "enum": ["yes", "no"], "description": "Ship it?"},
                "marks": {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"type": "null"}]}},
            },
        });
        assert_eq!(subset, expected);
        assert!(!is_strict(&subset));
    }

    #[test]
    fn a_shape_that_closing_would_change_is_not_sent() {
        for schema in [
            json!({"type": "object"}),
            json!({"properties": {"any": true}}),
            json!({"properties": {}, "additionalProperties": {"type": "string"}}),
            json!({"properties": {}, "required": ["undeclared"]}),
            json!({"properties": {"left": {"$ref": "#"}, "right": {"$ref": "#"}}}),
        ] {
            assert_eq!(of(&schema, Bounds::Dropped), None, "{schema}");
        }
    }
}
