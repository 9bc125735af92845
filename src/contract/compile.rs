//! The contract compiler: from a capability and inputs to a conforming first contract.
//!
//! It reads only the declaration, never the capability's name. Files arrive already stored.

use serde_json::{Map, Value, json};

use super::{Capability, Id, ModelTurn, Pin, Policy, shape::SECTIONS};
use crate::Result;
use crate::value::pointer;

/// Completes what the creating layer wrote. Whatever it did write is kept, for the validator to judge.
/// Also returns the pointers of the inputs that took their default.
pub(super) fn compile(
    mut contract: Value,
    job_id: &Id,
    policy: &Policy,
    declared: Option<(&Pin, &Capability)>,
) -> Result<(Value, Vec<String>)> {
    add_missing(&mut contract, "job_id", || job_id.as_str().into());
    add_missing(&mut contract, "contract_revision", || 1.into());
    if policy.has_standard_fields() {
        for section in SECTIONS {
            if contract[section].is_null() {
                contract[section] = Map::new().into();
            }
        }
    }
    let mut defaulted = Vec::new();
    let Some((pin, capability)) = declared else { return Ok((contract, defaulted)) };

    pointer::set(&mut contract, &policy.pointers.capability, pin.to_string().into())?;
    if let Some(schema) = &capability.input
        && !ModelTurn::is_later(contract.get("settings"), capability)
    {
        let mut inputs = pointer::remove(&mut contract, &policy.pointers.inputs).unwrap_or_else(|| json!({}));
        defaulted = schema.fill_and_list_defaults(&mut inputs, &policy.pointers.inputs);
        pointer::set(&mut contract, &policy.pointers.inputs, inputs)?;
    }
    if policy.has_standard_fields() && !capability.files.is_empty() {
        let outputs = capability.files.iter().map(|(name, path)| (name, json!({"path": path})));
        add_missing(&mut contract, "outputs", || outputs.collect());
    }
    if policy.has_standard_fields() && !capability.write_scope.is_empty() {
        add_missing(&mut contract, "write_scope", || capability.write_scope.clone().into());
    }
    Ok((contract, defaulted))
}

pub(super) fn add_missing(contract: &mut Value, key: &str, value: impl FnOnce() -> Value) {
    if let Value::Object(fields) = contract {
        fields.entry(key).or_insert_with(value);
    }
}
