//! The default contract's fields, and the one validator that every layer's changes pass.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Capability, Id, Policy, capability::validate_without, proposal::Proposal};
use crate::Result;
use crate::value::{FileRef, Schema, is_inside, pointer};

/// A contract under the default policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Contract {
    pub job_id: Id,
    /// 1 at creation, and one more after each real change.
    pub contract_revision: u64,
    /// `name@sha256:…` for a declared capability, and otherwise a label.
    pub capability: String,
    #[serde(default)]
    pub inputs: Map<String, Value>,
    #[serde(default)]
    pub outputs: Map<String, Value>,
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// The folders of the workspace that the job asks to change.
    #[serde(default)]
    pub write_scope: Vec<String>,
    /// The jobs that must have succeeded before this one is queued.
    #[serde(default)]
    pub needs: Vec<Id>,
    /// The dispatcher's section: delivery, and the reference to the approval.
    #[serde(default)]
    pub dispatch: Map<String, Value>,
    /// The launcher's section: environment and preflight.
    #[serde(default)]
    pub launch: Map<String, Value>,
    /// The runner's section: what was measured at run time.
    #[serde(default)]
    pub audit: Map<String, Value>,
}

/// The sections that start as empty objects.
pub(super) const SECTIONS: [&str; 3] = ["dispatch", "launch", "audit"];
const REQUIRED: [&str; 4] = ["capability", "dispatch", "launch", "audit"];

/// Checks against the policy whatever may have changed.
pub(super) fn check_policy(contract: &Proposal, policy: &Policy) -> Result<()> {
    report(if_standard(policy, standard_faults(contract)))?;
    if contract.may_change(&policy.pointers.needs) {
        needs(&contract.edited, policy)?;
    }
    let contract = &contract.edited;
    let schema = policy.schema.as_ref();
    schema.map_or(Ok(()), |schema| validate_without(schema, contract, &["job_id", "contract_revision"], ""))
}

/// Checks a contract against its declared capability, and returns the files that it must have stored.
pub(super) fn check_capability(
    contract: &Proposal,
    inputs: &Value,
    policy: &Policy,
    capability: &Capability,
    is_later_turn: bool,
) -> Result<Vec<FileRef>> {
    let no_inputs = Value::Object(Map::new());
    let place = &policy.pointers.inputs;
    if !is_later_turn {
        capability.check_inputs(inputs, place)?;
    } else if *inputs != no_inputs {
        report(vec![(place.clone(), "must be empty, since only a model's first turn has inputs".into())])?;
    }

    let mut files = Vec::new();
    let mut faults = Vec::new();
    for path in capability.input.iter().flat_map(|schema| schema.file_places(inputs)) {
        match pointer::get(inputs, &path).filter(|file| file.is_object()).map(FileRef::from_value) {
            Some(Some(file)) if is_inside(&file.path) => files.push(file),
            Some(_) => {
                faults.push((format!("{place}{path}"), "a file has a relative `path` and a `sha256`".into()))
            }
            None => {}
        }
    }
    faults.extend(if_standard(policy, declaration_faults(contract, capability)));
    report(faults).map(|()| files)
}

/// The jobs that a contract needs.
pub(crate) fn needs(contract: &Value, policy: &Policy) -> Result<Vec<Id>> {
    let place = &policy.pointers.needs;
    let listed = pointer::get(contract, place).map_or(Ok(None), Option::<Vec<Id>>::deserialize);
    let fault =
        |cause| Schema::violation(vec![(place.clone(), format!("must be a list of job ids ({cause})"))]);
    listed.map(Option::unwrap_or_default).map_err(fault)
}

/// Drops faults that only the default fields can have. There are seldom any, so the policy is asked last.
fn if_standard(policy: &Policy, faults: Vec<(String, String)>) -> Vec<(String, String)> {
    if faults.is_empty() || policy.has_standard_fields() { faults } else { Vec::new() }
}

fn standard_faults(contract: &Proposal) -> Vec<(String, String)> {
    let mut faults = Vec::new();
    let mut require = |key: &str, value: &Value| {
        let is_texts = || value.as_array().is_some_and(|items| items.iter().all(Value::is_string));
        let (holds, wanted) = match key {
            "capability" => (value.as_str().is_some_and(|name| !name.trim().is_empty()), "a name"),
            "inputs" | "outputs" | "settings" | "dispatch" | "launch" | "audit" => {
                (value.is_object(), "an object")
            }
            "write_scope" | "needs" => (is_texts(), "a list of strings"),
            _ => return,
        };
        if !holds {
            faults.push((format!("/{key}"), format!("must be {wanted}")));
        }
    };
    for (key, value) in contract.edited.as_object().into_iter().flatten() {
        require(key, value);
    }
    for key in REQUIRED.into_iter().filter(|key| contract.reaches(key) && contract.field(key).is_none()) {
        require(key, &Value::Null);
    }
    faults
}

/// A contract may move its outputs and narrow its write scope, but not go beyond the declaration.
fn declaration_faults(contract: &Proposal, capability: &Capability) -> Vec<(String, String)> {
    let mut faults = Vec::new();
    let outputs: BTreeMap<_, _> =
        contract.field("outputs").and_then(Value::as_object).into_iter().flatten().collect();
    for name in capability.files.keys() {
        if !outputs.get(name).and_then(|output| output["path"].as_str()).is_some_and(is_inside) {
            faults.push((format!("/outputs/{name}"), "must have a relative `path`".into()));
        }
    }
    for name in outputs.keys().filter(|name| !capability.files.contains_key(**name)) {
        faults.push((format!("/outputs/{name}"), format!("{} declares no such file", capability.name)));
    }
    let scopes = contract.field("write_scope").and_then(Value::as_array).into_iter().flatten();
    for (index, scope) in scopes.filter_map(Value::as_str).enumerate() {
        if !capability.write_scope.iter().any(|declared| is_narrower(scope, declared)) {
            faults.push((
                format!("/write_scope/{index}"),
                format!("{} does not declare {scope}", capability.name),
            ));
        }
    }
    faults
}

fn is_narrower(scope: &str, declared: &str) -> bool {
    let scope = std::path::Path::new(".").join(scope);
    let declared = std::path::Path::new(".").join(declared);
    let rest = scope.strip_prefix(declared).ok().and_then(|rest| rest.to_str());
    rest.is_some_and(|rest| rest.is_empty() || is_inside(rest))
}

fn report(faults: Vec<(String, String)>) -> Result<()> {
    if faults.is_empty() { Ok(()) } else { Err(Schema::violation(faults)) }
}
