//! Bounds the work of explaining why a value does not fit its schema.
//!
//! The library decides validity with a memory of what it has seen, but lists faults without one. Alternatives
//! that refer to the same part then double the list at each level, of the schema or of the value.

use serde_json::Value;

/// The visits of a schema to a value that are allowed, besides one for each byte of the value.
const VISITS_MAX: usize = 100_000;
/// Ends a schema that refers to itself without descending into the value.
const NESTING_MAX: usize = 1000;

/// Whether every fault of `value` can be listed in time and memory that follow its size.
pub(super) fn can_explain(schema: &Value, value: &Value) -> bool {
    let mut visits_left = VISITS_MAX + super::weight(value);
    let mut waiting = vec![(schema, value, 0)];
    while let Some((part, value, nesting)) = waiting.pop() {
        let Some(next) = applied(schema, part, value) else { return false };
        if next.len() > visits_left || nesting > NESTING_MAX {
            return false;
        }
        visits_left -= next.len();
        waiting.extend(next.into_iter().map(|(part, value)| (part, value, nesting + 1)));
    }
    true
}

/// The schemas that `part` may apply next, each with its value, unless a reference is not a local pointer.
fn applied<'a>(root: &'a Value, part: &'a Value, value: &'a Value) -> Option<Vec<(&'a Value, &'a Value)>> {
    let mut next = Vec::new();
    let fields = || value.as_object().into_iter().flatten();
    let items = || value.as_array().into_iter().flatten();
    for (keyword, argument) in part.as_object().into_iter().flatten() {
        let listed = argument.as_array().into_iter().flatten();
        let named = argument.as_object().into_iter().flatten();
        match keyword.as_str() {
            "$ref" => next.push((root.pointer(argument.as_str()?.strip_prefix('#')?)?, value)),
            "$dynamicRef" | "$recursiveRef" => return None,
            "allOf" | "anyOf" | "oneOf" => next.extend(listed.map(|part| (part, value))),
            "not" | "if" | "then" | "else" => next.push((argument, value)),
            "dependentSchemas" | "dependencies" => next.extend(named.map(|(_, part)| (part, value))),
            "properties" => next.extend(named.filter_map(|(name, part)| Some((part, value.get(name)?)))),
            "patternProperties" => {
                next.extend(named.flat_map(|(_, part)| fields().map(move |(_, field)| (part, field))));
            }
            "additionalProperties" | "unevaluatedProperties" | "propertyNames" => {
                let others = fields().filter(|(name, _)| part["properties"].get(name).is_none());
                next.extend(others.map(|(_, field)| (argument, field)));
            }
            "prefixItems" | "items" if argument.is_array() => next.extend(listed.zip(items())),
            "items" | "additionalItems" | "unevaluatedItems" | "contains" => {
                next.extend(items().map(|item| (argument, item)));
            }
            _ => {}
        }
    }
    Some(next)
}
