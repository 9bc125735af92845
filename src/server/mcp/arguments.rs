//! A tool's arguments: their schema, in the plain dialect that every client takes, and the reading of what
//! clients really send.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::contract::Span;
use crate::value::{parse_json, typed};
use crate::{Code, Error, Result};

/// The keywords that pass into a schema as they are. Some client refuses or warns of each of the others.
const PLAIN_KEYWORDS: [&str; 6] = ["description", "minimum", "maximum", "minLength", "maxLength", "pattern"];
/// Arguments that count from 1, so that 0 can only mean that they are unused.
const NEVER_ZERO: [&str; 4] = ["revision", "before", "limit", "max_bytes"];
/// Arguments that are lengths of time. Some requests take seconds, and others text such as `30s`.
const DURATIONS: [&str; 2] = ["wait", "lease"];
/// The argument that may be any JSON value, for which the plain dialect has no type. It is offered as an object.
const OUTPUT: &str = "output";
/// The argument that carries any other output, as JSON text.
const OUTPUT_JSON: &str = "output_json";

/// A request's schema with only `fields`. Each has one type, and there is no reference, union or `null`.
pub(super) fn schema_of<T: JsonSchema>(fields: &[&str]) -> Map<String, Value> {
    let generator =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    let whole = generator.into_root_schema_for::<T>().to_value();
    let mut properties: Map<_, _> =
        fields.iter().map(|name| ((*name).to_owned(), plain(&whole["properties"][name]))).collect();
    if properties.contains_key(OUTPUT) {
        let description =
            "In place of `output`, for one that is not an object: its JSON, such as [1, 2] or \"yes\".";
        properties.insert(OUTPUT_JSON.into(), json!({"type": "string", "description": description}));
    }
    let required = whole.get("required").cloned().unwrap_or_else(|| json!([]));
    Map::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
        ("required".into(), required),
        ("additionalProperties".into(), false.into()),
    ])
}

/// The arguments as the request takes them: without the unused, with defaults, and each of its declared type
/// wherever the meaning is clear. What is unclear is left for the request to refuse.
pub(super) fn normalize(
    schema: &Map<String, Value>,
    given: Map<String, Value>,
) -> Result<Map<String, Value>> {
    let fields = &schema["properties"];
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
    let mut arguments = Map::new();
    for (name, value) in given {
        let kind = fields[&name]["type"].as_str().unwrap_or_default();
        let value = convert(&name, kind, value).map_err(|error| error.within(&name))?;
        if is_required(&name) || !is_unused(&name, &value) {
            arguments.insert(name, value);
        }
    }
    for (name, field) in fields.as_object().into_iter().flatten() {
        if let Some(default) = field.get("default") {
            arguments.entry(name).or_insert_with(|| default.clone());
        }
    }
    if let Some(text) = arguments.remove(OUTPUT_JSON) {
        if arguments.get(OUTPUT).is_some_and(|output| !is_empty(output)) {
            return Err(Error::new(Code::BadInput, "`output` and `output_json` are both given")
                .with_hint("give an object as `output`, or anything else as `output_json`"));
        }
        let output = match text {
            Value::String(text) => parse_json(&text).map_err(|error| {
                error.within(OUTPUT_JSON).with_hint("write JSON, in which text has double quotes around it")
            })?,
            decoded => decoded,
        };
        arguments.insert(OUTPUT.into(), output);
    }
    Ok(arguments)
}

/// One field's schema in the plain dialect.
fn plain(schema: &Value) -> Value {
    // Of an optional value's choices, the first is the value and the second is `null`.
    let mut field = match schema["anyOf"].get(0) {
        Some(present) => plain(present),
        None => json!({"type": schema["type"].get(0).or(schema.get("type")).unwrap_or(&json!("object"))}),
    };
    for keyword in PLAIN_KEYWORDS {
        if let Some(value) = schema.get(keyword) {
            field[keyword] = value.clone();
        }
    }
    if let Some(words) = schema["enum"].as_array() {
        field["enum"] = words.iter().filter(|word| !word.is_null()).cloned().collect();
    }
    if let Some(items) = schema.get("items") {
        field["items"] = plain(items);
    }
    if schema["additionalProperties"].is_object() {
        field["additionalProperties"] = plain(&schema["additionalProperties"]);
    }
    field
}

/// Reads the argument `name` as a value of the type `kind`.
fn convert(name: &str, kind: &str, value: Value) -> Result<Value> {
    let is_duration = DURATIONS.contains(&name);
    Ok(match (kind, value) {
        ("string", Value::Number(seconds)) if is_duration => format!("{seconds}s").into(),
        ("string", Value::String(seconds)) if is_duration && seconds.parse::<u64>().is_ok() => {
            format!("{seconds}s").into()
        }
        ("string", Value::Number(number)) if !number.is_f64() => number.to_string().into(),
        ("string", value) => value,
        ("integer", Value::String(text)) if is_duration && let Ok(span) = text.parse::<Span>() => {
            span.0.as_secs().into()
        }
        ("integer", Value::Number(number)) => match number.as_f64() {
            Some(whole) if number.is_f64() && whole.fract() == 0.0 => (whole as i64).into(),
            _ => number.into(),
        },
        ("boolean", Value::String(word)) if let Ok(flag) = word.to_lowercase().parse::<bool>() => flag.into(),
        ("array", Value::String(pointer)) if pointer.starts_with('/') => json!([pointer]),
        // An output may be text, so only text that holds an object or a list is decoded.
        (_, Value::String(text)) if name == OUTPUT && !text.trim_start().starts_with(['{', '[']) => {
            text.into()
        }
        (_, Value::String(text)) => typed(&text, &[kind])?,
        (_, value) => value,
    })
}

/// Whether a model gave an optional argument only because it fills in every one.
fn is_unused(name: &str, value: &Value) -> bool {
    match name {
        // An empty object or list is a result like any other.
        OUTPUT => value.is_null() || value == "",
        _ => is_empty(value) || (NEVER_ZERO.contains(&name) && value == 0),
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
