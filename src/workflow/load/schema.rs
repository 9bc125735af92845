//! Schemas as people write them: whole, or as a map of properties.

mod order;

use serde_json::{Map, Value, json};

use crate::contract::Capability;
use crate::workflow::findings::{Findings, Place, fault};

/// Keywords that are unlikely names for a property, so that a map with one is a whole schema.
const KEYWORDS: [&str; 8] =
    ["allOf", "anyOf", "oneOf", "additionalProperties", "patternProperties", "properties", "const", "enum"];

/// The keywords that are worth a report when misspelt.
const COMMON_KEYWORDS: [&str; 18] = [
    "type",
    "properties",
    "required",
    "default",
    "description",
    "items",
    "enum",
    "pattern",
    "format",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "additionalProperties",
    "uniqueItems",
    "examples",
];

/// What a schema describes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SchemaSubject {
    /// Always an object. A map of properties allows no others.
    Inputs,
    Output,
}

/// The JSON Schema that `written` stands for.
pub(super) fn expand(written: &Value, subject: SchemaSubject) -> Value {
    let Some(fields) = written.as_object().filter(|fields| !is_whole(fields, subject)) else {
        return written.clone();
    };
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, property) in fields {
        let mut property = match property {
            Value::String(_) => json!({"type": property}),
            Value::Null => json!({}),
            other => other.clone(),
        };
        let stated = property["required"].as_bool();
        if let (Some(_), Some(keywords)) = (stated, property.as_object_mut()) {
            keywords.remove("required");
        }
        if stated != Some(false) && property.get("default").is_none() {
            required.push(name);
        }
        properties.insert(name.clone(), property);
    }
    let mut schema = json!({"type": "object", "properties": properties, "required": required});
    if subject == SchemaSubject::Inputs {
        schema["additionalProperties"] = false.into();
    }
    schema
}

fn is_whole(fields: &Map<String, Value>, subject: SchemaSubject) -> bool {
    let names_type = fields.get("type").is_some_and(|named| match subject {
        SchemaSubject::Inputs => named == "object",
        SchemaSubject::Output => !named.is_object(),
    });
    names_type
        || fields.is_empty() && subject == SchemaSubject::Output
        || fields.get("required").is_some_and(Value::is_array)
        || fields.keys().any(|key| key.starts_with('$') || KEYWORDS.contains(&key.as_str()))
}

/// Reports keywords that JSON Schema would ignore, but that are a slip away from one that it knows.
pub(super) fn check_spelling(schema: &Value, place: &Place, properties: &Place, findings: &mut Findings) {
    for (keyword, inner) in schema.as_object().into_iter().flatten() {
        let mut descend = |inner, at: Place| check_spelling(inner, &at, &at.at("properties"), findings);
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(named)) => {
                named.iter().for_each(|(name, inner)| descend(inner, properties.at(name)))
            }
            ("items", _) => descend(inner, place.at(keyword)),
            _ => {
                if let Some(meant) =
                    COMMON_KEYWORDS.iter().find(|known| strsim::osa_distance(known, keyword) == 1)
                {
                    let error =
                        fault(format!("a schema ignores `{keyword}`"), format!("did you mean `{meant}`?"));
                    // A lost annotation, such as OpenAPI's `example`, lets no wrong value through.
                    if matches!(*meant, "description" | "examples") {
                        findings.warn(place.key(keyword), error);
                    } else {
                        findings.error(place.key(keyword), error);
                    }
                }
            }
        }
    }
}

/// The output of a step that plans and declares none. Its descriptions are what a model is told;
/// the checker, not this schema, judges the plan.
pub(super) fn of_plan<'c>(allowed: impl Iterator<Item = (&'c str, &'c Capability)>) -> Value {
    let catalogue = allowed.map(|(name, capability)| {
        let Capability { description, input, output, files, .. } = capability;
        let mut entry = json!({"description": description, "input": input, "output": output, "files": files});
        // The order matters only to the model that writes that output.
        if capability.prompt.is_some() {
            order::remove_order(&mut entry["output"]);
        }
        entry.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        (name, entry)
    });
    let description = format!(
        "The steps to run next, by name ([a-z][a-z0-9_]*); empty if nothing is left to do. A step is an object \
         with `uses` (a capability's name), `with` (its inputs) and perhaps `needs` (names of these steps that \
         must finish first). An input may be \"${{{{ steps.NAME.output.FIELD }}}}\" or \
         \"${{{{ steps.NAME.files.FILE }}}}\" of a step that it needs. The capabilities: {}",
        catalogue.collect::<Value>()
    );
    json!({
        "type": "object",
        "required": ["steps"],
        "properties": {"steps": {"type": "object", "description": description}},
    })
}
