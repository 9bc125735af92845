//! What the `${{ }}` in a command read: how that goes into the job's contract, and how it comes out again.
//!
//! A value stands once in a contract, so that an amendment of it reaches every reader. The command's
//! `inputs` are the contract's `/inputs`. Whatever else it reads is in `/settings/scope`, unless one of
//! those inputs is that very value. Then `/settings/aliases` says which, and the scope has no copy.

use serde_json::{Map, Value, json};

use super::Edition;
use super::scope::StepScope;
use crate::contract::Capability;
use crate::value::{ValueTemplate, pointer};
use crate::workflow::{Step, definition::command_exprs};

/// The fields of `/settings` for the command of a step that is written in place.
pub(super) fn settings(
    edition: Edition,
    step: &Step,
    capability: &Capability,
    scope: &StepScope,
    inputs: &Value,
) -> Map<String, Value> {
    let mut read = mentioned(capability, scope);
    let mut settings = Map::new();
    if edition > Edition::First && !read.is_null() {
        remove_shadowed(&mut read, step, capability, inputs);
        let aliases = replace_copies(&mut read, step, inputs);
        if !aliases.is_empty() {
            settings.insert("aliases".into(), aliases.into());
        }
    }
    if read.as_object().is_some_and(|read| !read.is_empty()) {
        settings.insert("scope".into(), read);
    }
    settings
}

/// All that a command's `${{ }}` see, given the `scope`, `inputs` and `settings` of its contract.
pub(crate) fn with_inputs(
    edition: Edition,
    mut scope: Map<String, Value>,
    inputs: &Map<String, Value>,
    settings: &Map<String, Value>,
) -> Value {
    if edition == Edition::First {
        scope.entry("inputs").or_insert_with(|| inputs.clone().into());
        return scope.into();
    }
    let mut scope = Value::Object(scope);
    let aliases = settings.get("aliases").and_then(Value::as_object).into_iter().flatten();
    let mut places: Vec<(String, &Value)> =
        aliases.filter_map(|(name, place)| Some((place.as_str()?.to_owned(), inputs.get(name)?))).collect();
    // A value goes in before any alias of one of its parts.
    places.sort_by_key(|(place, _)| place.len());
    for (place, value) in places {
        // An amendment can leave no room for the value. Whatever reads it then fails, and names it.
        _ = pointer::set(&mut scope, &place, value.clone());
    }
    let mut all_inputs = scope["inputs"].as_object().cloned().unwrap_or_default();
    all_inputs.extend(inputs.clone());
    scope["inputs"] = all_inputs.into();
    scope
}

/// The parts of a step's scope that its command reads, or `null` if it reads none.
fn mentioned(capability: &Capability, scope: &StepScope) -> Value {
    let mut found = Value::Null;
    for expr in command_exprs(capability) {
        for path in expr.paths() {
            let Some((depth, value)) = scope.resolve(path) else { continue };
            let place = path[..depth].iter().fold(&mut found, |place, key| &mut place[key]);
            if depth == path.len() || !value.is_object() {
                *place = value.into_owned();
            } else if place.is_null() {
                // Only the absence of a field was read.
                *place = json!({});
            }
        }
    }
    found
}

/// Removes the workflow's inputs whose names the job has, or could have, for inputs of its own.
fn remove_shadowed(read: &mut Value, step: &Step, capability: &Capability, inputs: &Value) {
    let Some(Value::Object(of_workflow)) = read.get_mut("inputs") else { return };
    let declared = capability.input.as_ref().map_or(&Value::Null, |schema| &schema.source()["properties"]);
    of_workflow.retain(|name, _| {
        !step.with.contains_key(name) && declared.get(name).is_none() && inputs.get(name).is_none()
    });
    remove_if_empty(read, "/inputs");
}

/// Removes each value that one of the job's inputs repeats, and returns its place by that input's name.
fn replace_copies(read: &mut Value, step: &Step, inputs: &Value) -> Map<String, Value> {
    let given = step.with.iter().filter(|(name, _)| inputs.get(name).is_some());
    let mut copies: Vec<_> = given.filter_map(|(name, value)| Some((name, place_of(value)?))).collect();
    copies.retain(|(_, place)| pointer::get(read, place).is_some());
    copies.sort_by(|(_, a), (_, b)| a.cmp(b));
    copies.dedup_by(|(_, a), (_, b)| a == b);
    let mut aliases = Map::new();
    for (name, place) in copies {
        pointer::remove(read, &place);
        for parent in pointer::ancestors(&place) {
            remove_if_empty(read, parent);
        }
        aliases.insert(name.clone(), place.into());
    }
    aliases
}

/// The place in the scope that an input is taken from, if it is that value unchanged.
fn place_of(input: &ValueTemplate) -> Option<String> {
    let ValueTemplate::Text(template) = input else { return None };
    let path = template.sole_expr()?.as_path()?;
    Some(path.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect())
}

fn remove_if_empty(read: &mut Value, place: &str) {
    if pointer::get(read, place).and_then(Value::as_object).is_some_and(Map::is_empty) {
        pointer::remove(read, place);
    }
}
