//! What the `${{ }}` in a command read: how that goes into the job's contract, and how it comes out again.
//!
//! A value stands once in a contract, so that an amendment of it reaches every reader. The command's
//! `inputs` are the contract's `/inputs`. Whatever else it reads is in `/settings/scope`, unless one of
//! those inputs is that very value. Then `/settings/aliases` says which, by its name or as `NAME/KEY` for a
//! part of it, and the scope has no copy.

use serde_json::{Map, Value, json};

use super::Edition;
use super::scope::StepScope;
use crate::contract::{Capability, restore_scope};
use crate::value::{Expr, ValueTemplate, pointer};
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
    restore_scope(scope, inputs, settings)
}

/// The parts of a step's scope that its command and its approval rules read, or `null` if they read none.
fn mentioned(capability: &Capability, scope: &StepScope) -> Value {
    let mut found = Value::Null;
    for expr in command_exprs(capability).into_iter().chain(capability.approval_conditions().cloned()) {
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

/// Removes each value that the job's inputs repeat, and returns its place by where it stands among those.
/// Two inputs can be the same value. The rules then let neither be amended without the other.
fn replace_copies(read: &mut Value, step: &Step, inputs: &Value) -> Map<String, Value> {
    let mut copies = Vec::new();
    for (name, template) in &step.with {
        find_copies(template, inputs.get(name), &mut name.clone(), &mut copies);
    }
    copies.retain(|(_, place)| pointer::get(read, place).is_some());
    let mut aliases = Map::new();
    for (source, place) in copies {
        let parent = place.rsplit_once('/').map_or("", |(parent, _)| parent);
        if pointer::get(read, parent).is_some_and(Value::is_array) {
            // Removing an item would renumber those after it.
            _ = pointer::set(read, &place, Value::Null);
        } else {
            pointer::remove(read, &place);
            pointer::ancestors(&place).for_each(|above| remove_if_empty(read, above));
        }
        aliases.insert(source, place.into());
    }
    aliases
}

/// Adds each part of an input that is a value of the scope unchanged: its `source`, and that value's place.
fn find_copies(
    template: &ValueTemplate,
    given: Option<&Value>,
    source: &mut String,
    copies: &mut Vec<(String, String)>,
) {
    let Some(given) = given else { return };
    match template {
        ValueTemplate::Text(text) => {
            let place = text.sole_expr().and_then(Expr::as_pointer);
            copies.extend(place.map(|place| (source.clone(), place)));
        }
        ValueTemplate::Object(fields) => {
            for (key, field) in fields {
                pointer::descend(source, key, |source| find_copies(field, given.get(key), source, copies));
            }
        }
        // An item that is absent is left out, which moves the later ones.
        ValueTemplate::List(items) if given.as_array().is_some_and(|given| given.len() == items.len()) => {
            for (at, item) in items.iter().enumerate() {
                pointer::descend(source, &at.to_string(), |source| {
                    find_copies(item, given.get(at), source, copies)
                });
            }
        }
        ValueTemplate::List(_) | ValueTemplate::Plain(_) => {}
    }
}

fn remove_if_empty(read: &mut Value, place: &str) {
    let parent = place.rsplit_once('/').map_or("", |(parent, _)| parent);
    let is_item = pointer::get(read, parent).is_some_and(Value::is_array);
    if !is_item && pointer::get(read, place).and_then(Value::as_object).is_some_and(Map::is_empty) {
        pointer::remove(read, place);
    }
}
