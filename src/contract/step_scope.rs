//! What a run's job reads beside its own inputs, put together again from its contract.

use serde_json::{Map, Value};

use crate::value::pointer;

/// The `scope` of a contract's `settings` with its aliases filled in, and the job's `inputs` over the workflow's.
pub(crate) fn restore_scope(
    scope: Map<String, Value>,
    inputs: &Map<String, Value>,
    settings: &Map<String, Value>,
) -> Value {
    let mut scope = Value::Object(scope);
    let aliases = settings.get("aliases").and_then(Value::as_object).into_iter().flatten();
    let mut places: Vec<(&str, &Value)> = Vec::new();
    for (source, place) in aliases {
        let (name, within) = source.split_at(source.find('/').unwrap_or(source.len()));
        let value = inputs.get(name).and_then(|input| pointer::get(input, within));
        places.extend(place.as_str().zip(value));
    }
    // A value goes in before any alias of one of its parts.
    places.sort_by_key(|(place, _)| place.len());
    for (place, value) in places {
        // An amendment can leave no room for the value. Whatever reads it then fails, and names it.
        _ = pointer::set(&mut scope, place, value.clone());
    }
    let mut all_inputs = scope["inputs"].as_object().cloned().unwrap_or_default();
    all_inputs.extend(inputs.clone());
    scope["inputs"] = all_inputs.into();
    scope
}

/// What a step's command sees as `inputs`, if its contract pins any of the workflow's. An approval's `if` sees the same.
pub(super) fn inputs_with_workflows(inputs: &Value, settings: Option<&Value>) -> Option<Value> {
    let settings = settings?.as_object()?;
    if !settings.contains_key("scope") && !settings.contains_key("aliases") {
        return None;
    }
    let scope = settings.get("scope").and_then(Value::as_object).cloned().unwrap_or_default();
    Some(restore_scope(scope, inputs.as_object().unwrap_or(&Map::new()), settings)["inputs"].take())
}
