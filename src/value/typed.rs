//! Values that people type, in a terminal or in a form.

use serde_json::Value;

use crate::{Code, Result};

/// Reads `text` as one of the declared `types`. What fits none is left for the schema to refuse.
pub(crate) fn typed(text: &str, types: &[&str]) -> Result<Value> {
    if types.is_empty() {
        return untyped(text);
    }
    if !types.iter().any(|name| ["string", "file"].contains(name)) {
        return json_or_text(text);
    }
    let fits = |value: &Value| {
        if super::is_respelt(text.trim(), value) {
            return false;
        }
        types.iter().any(|name| match *name {
            "null" => value.is_null(),
            "boolean" => value.is_boolean(),
            "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
            "number" => value.is_number(),
            "array" => value.is_array(),
            "object" | "file" => value.is_object(),
            _ => false,
        })
    };
    Ok(super::parse_json(text).ok().filter(fits).unwrap_or_else(|| text.into()))
}

/// Reads a value that has no declared type. A word such as `1.10`, which a number would not give back, is refused.
pub(crate) fn untyped(text: &str) -> Result<Value> {
    let value = json_or_text(text)?;
    super::check_spelling(text.trim(), &value, &format!("'\"{}\"'", text.trim()))?;
    Ok(value)
}

/// JSON if `text` parses as JSON, and text otherwise.
fn json_or_text(text: &str) -> Result<Value> {
    match super::parse_json(text) {
        // JSON that is refused for what it holds, such as a repeated key, was not meant as text.
        Err(error) if error.code() == Code::BadSyntax && serde_json::from_str::<Value>(text).is_err() => {
            Ok(text.into())
        }
        // A shell would take bare quotes away.
        Err(error) if error.code() == Code::UnsafeInteger && text.parse::<f64>().is_ok() => {
            Err(error.with_hint(format!("write '\"{text}\"' to give it as text")))
        }
        parsed => parsed,
    }
}
