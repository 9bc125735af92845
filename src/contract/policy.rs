//! A policy: who owns which field, who makes each transition, and who approves.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ADMIN, APPROVER, CALLER, GROUP_APPROVER, Pin, READER, Requirement, id::check_name};
use crate::value::{Schema, is_default, pointer};
use crate::{Code, Error, Result, error::listed};

/// The default policy's layer that says what a job is.
pub const MATERIALIZER: &str = "materializer";
/// The default policy's layer that delivers a job.
pub const DISPATCHER: &str = "dispatcher";
/// The default policy's layer that prepares and starts a job.
pub const LAUNCHER: &str = "launcher";
/// The default policy's layer that does a job, and measures it.
pub const RUNNER: &str = "runner";
/// The owner of `job_id` and `contract_revision`, as which nobody can act.
pub const LEDGER: &str = "ledger";

/// Bounds the search for ties, which compares every pair.
const FIELDS_MAX: usize = 1000;

/// The shape and ownership of contracts. A part that is left out is the default policy's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// A JSON Schema for the whole contract. A policy file may name a file that holds it.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub schema: Option<Schema>,
    /// Owners by JSON Pointer. `*` is one segment, and the longest match wins.
    pub fields: BTreeMap<String, Field>,
    pub transitions: Transitions,
    pub pointers: Pointers,
    pub approval: ApprovalPolicy,
}

/// Who owns a field, and whether an approval covers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub owner: String,
    /// Whether an approval covers the field.
    #[serde(default = "covered")]
    pub approval: bool,
}

/// The layer that makes each transition of the lifecycle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Transitions {
    pub create: String,
    pub queue: String,
    pub start: String,
    pub finish: String,
    pub cancel: String,
}

/// Where a contract keeps the fields that the ledger itself reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pointers {
    pub capability: String,
    pub inputs: String,
    pub needs: String,
}

/// Which jobs need an approval, and who may give it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalPolicy {
    /// Whether a job outside a run needs approval if its capability does not say, or is not declared.
    pub default: Requirement,
    /// The only actors who may approve, reject or revoke. Without it, every approver may. It cannot be empty.
    #[serde(deserialize_with = "null_as_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub approvers: Option<Vec<String>>,
    /// Whether to refuse an approval from someone who wrote a covered field, or started the job's run.
    /// Without it, that is refused to every token but an admin's.
    #[serde(skip_serializing_if = "is_default")]
    pub separate: Option<bool>,
}

const STANDARD_FIELDS: [(&str, &str); 9] = [
    ("/audit", RUNNER),
    ("/capability", MATERIALIZER),
    ("/dispatch", DISPATCHER),
    ("/inputs", MATERIALIZER),
    ("/launch", LAUNCHER),
    ("/needs", MATERIALIZER),
    ("/outputs", MATERIALIZER),
    ("/settings", MATERIALIZER),
    ("/write_scope", MATERIALIZER),
];

impl Policy {
    /// The policy of the engine's own jobs: the default one, with this one's approvers.
    pub(crate) fn for_runs(&self) -> Self {
        Self { approval: self.approval.clone(), ..Self::default() }
    }

    /// Whether contracts have the default fields, whose types [`super::Contract`] gives.
    pub(crate) fn has_standard_fields(&self) -> bool {
        self.fields.keys().eq(STANDARD_FIELDS.iter().map(|(path, _)| path))
    }

    /// The entry that governs `path`.
    pub fn field(&self, path: &str) -> Option<&Field> {
        let matching = self.fields.iter().filter(|(pattern, _)| covers(pattern, path));
        matching.max_by_key(|(pattern, _)| depth(pattern)).map(|(_, field)| field)
    }

    /// The layer that owns `path`, which is [`LEDGER`] for the ledger's two fields.
    pub fn owner(&self, path: &str) -> Option<&str> {
        if is_ledgers(path) { Some(LEDGER) } else { self.field(path).map(|field| field.owner.as_str()) }
    }

    /// Whether an approval covers `path`.
    pub(crate) fn is_covered(&self, path: &str) -> bool {
        !is_ledgers(path) && self.field(path).is_some_and(|field| field.approval)
    }

    /// Whether some entry lies beneath `path`, which makes `path` a container for owned fields.
    pub(super) fn is_container(&self, path: &str) -> bool {
        self.fields.keys().any(|pattern| depth(pattern) > depth(path) && overlap(pattern, path))
    }

    /// The layers that the policy names.
    pub fn layers(&self) -> BTreeSet<&str> {
        let Transitions { create, queue, start, finish, cancel } = &self.transitions;
        let owners = self.fields.values().map(|field| &field.owner);
        owners.chain([create, queue, start, finish, cancel]).map(String::as_str).collect()
    }

    pub(crate) fn check_layer(&self, layer: &str) -> Result<()> {
        if self.fields.values().any(|field| field.owner == layer) || self.layers().contains(layer) {
            return Ok(());
        }
        let message = format!("there is no layer `{layer}`; the policy has {}", listed(self.layers()));
        Err(Error::new(Code::UnknownLayer, message).suggest(layer, self.layers()))
    }

    /// Refuses a policy that is ambiguous or could not work.
    pub fn check(&self) -> Result<()> {
        let bad = |message: String| Err(Error::new(Code::BadPolicy, message));
        if !(1..=FIELDS_MAX).contains(&self.fields.len()) {
            return bad(format!("a policy has 1 to {FIELDS_MAX} fields"));
        }
        for layer in self.layers() {
            check_name("layer's name", layer)?;
            if [LEDGER, ADMIN, APPROVER, CALLER, READER].contains(&layer)
                || layer.starts_with("worker:")
                || layer.starts_with("run:")
                || layer.starts_with(GROUP_APPROVER)
            {
                return bad(format!("`{layer}` is reserved, so no layer can have that name"));
            }
        }
        if self.approval.approvers.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::new(Code::BadPolicy, "the list of `approvers` is empty")
                .with_hint("name at least one, or leave `approvers` out to let every approver decide"));
        }
        self.approval.check_default()?;
        let Pointers { capability, inputs, needs } = &self.pointers;
        if [capability, inputs, needs].iter().any(|path| path.is_empty()) {
            return bad(
                "each of `pointers` names a field, such as /params, and not the whole contract".into()
            );
        }
        for path in self.fields.keys().chain([capability, inputs, needs]) {
            pointer::check(path)?;
            if is_ledgers(path) {
                return bad(format!("the ledger owns {path}, so leave it out of the policy"));
            }
        }
        for (index, (a, field_a)) in self.fields.iter().enumerate() {
            let mut later = self.fields.iter().skip(index + 1);
            if let Some((b, _)) =
                later.find(|(b, field_b)| depth(a) == depth(b) && overlap(a, b) && field_a != *field_b)
            {
                return Err(Error::new(
                    Code::BadPolicy,
                    format!("{a} and {b} tie: both can match one field"),
                )
                .with_hint("name the fields without `*`, or make one pointer longer"));
            }
        }
        crate::value::check(&crate::value::to_value(self))?;
        self.schema.as_ref().map_or(Ok(()), Schema::check)
    }
}

impl ApprovalPolicy {
    fn check_default(&self) -> Result<()> {
        self.default.check().map_err(|error| {
            Error::new(Code::BadPolicy, format!("`approval.default`: {error}")).with_hint(error.hint())
        })?;
        let needed = self.default.rules().iter().filter_map(|rule| rule.count).max();
        if let (Some(needed), Some(approvers)) = (needed, &self.approvers)
            && approvers.len() < needed.get() as usize
        {
            let message = format!("`approval.default` needs {needed} approvers, and `approvers` lists fewer");
            return Err(Error::new(Code::BadPolicy, message).with_hint("list more, or lower `count`"));
        }
        Ok(())
    }

    /// Forgets the values that release 0.1 stored for keys that were left out, so that today's defaults apply.
    pub(super) fn forget_old_defaults(&mut self) {
        self.approvers.take_if(|approvers| approvers.is_empty());
        self.separate.take_if(|separate| !*separate);
    }
}

impl Pointers {
    /// What a contract gives as its capability: a name, a pin or a label.
    pub(crate) fn capability_in<'c>(&self, contract: &'c Value) -> Option<&'c str> {
        pointer::get(contract, &self.capability)?.as_str()
    }

    /// The same, if it is a pin.
    pub(crate) fn pin_in(&self, contract: &Value) -> Option<Pin> {
        self.capability_in(contract)?.parse().ok()
    }
}

impl Default for Policy {
    fn default() -> Self {
        let field = |(path, owner): (&str, &str)| {
            (path.to_owned(), Field { owner: owner.to_owned(), approval: owner == MATERIALIZER })
        };
        Self {
            schema: None,
            fields: STANDARD_FIELDS.map(field).into(),
            transitions: Transitions::default(),
            pointers: Pointers::default(),
            approval: ApprovalPolicy::default(),
        }
    }
}

impl Default for Transitions {
    fn default() -> Self {
        Self {
            create: MATERIALIZER.into(),
            queue: DISPATCHER.into(),
            start: LAUNCHER.into(),
            finish: RUNNER.into(),
            cancel: DISPATCHER.into(),
        }
    }
}

impl Default for Pointers {
    fn default() -> Self {
        Self { capability: "/capability".into(), inputs: "/inputs".into(), needs: "/needs".into() }
    }
}

/// Whether `path` is one of the two fields that the ledger writes itself.
pub(crate) fn is_ledgers(path: &str) -> bool {
    pointer::is_within(path, "/job_id") || pointer::is_within(path, "/contract_revision")
}

/// YAML reads a list whose last entry has been deleted as `null`, which must not pass for no limit.
fn null_as_empty<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Option<Vec<String>>, D::Error> {
    Ok(Some(Option::deserialize(source)?.unwrap_or_default()))
}

fn covered() -> bool {
    true
}

fn depth(pointer: &str) -> usize {
    pointer.bytes().filter(|byte| *byte == b'/').count()
}

fn covers(pattern: &str, path: &str) -> bool {
    // Most patterns part from the path within their first letters.
    let same = pattern.bytes().zip(path.bytes()).take_while(|(wanted, found)| wanted == found).count();
    match pattern.as_bytes().get(same) {
        None if path.as_bytes().get(same).is_none_or(|next| *next == b'/') => return true,
        Some(next) if *next != b'*' && !pattern.as_bytes()[..same].contains(&b'*') => return false,
        _ => {}
    }
    let mut path = pointer::segments(path);
    pointer::segments(pattern).all(|wanted| path.next().is_some_and(|found| wanted == "*" || wanted == found))
}

/// Whether two patterns agree as far as the shorter one goes.
fn overlap(a: &str, b: &str) -> bool {
    pointer::segments(a).zip(pointer::segments(b)).all(|(a, b)| a == b || a == "*" || b == "*")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(fields: serde_json::Value) -> Policy {
        crate::value::from_value(&json!({"fields": fields})).unwrap()
    }

    #[test]
    fn the_longest_match_wins() {
        let policy = policy(json!({"/spec": {"owner": "planner"}, "/spec/*/hint": {"owner": "scheduler"}}));
        assert_eq!(policy.owner("/spec/a/hint/0"), Some("scheduler"));
        assert_eq!(policy.owner("/spec/a"), Some("planner"));
        assert_eq!(policy.owner("/special"), None);
    }

    #[test]
    fn the_whole_contract_cannot_be_its_own_inputs() {
        let policy: Policy = crate::value::from_value(&json!({"pointers": {"inputs": ""}})).unwrap();
        assert_eq!(policy.check().unwrap_err().code(), Code::BadPolicy);
    }

    #[test]
    fn a_tie_is_refused() {
        let tied = policy(json!({"/a/*": {"owner": "x"}, "/*/b": {"owner": "y"}}));
        assert_eq!(tied.check().unwrap_err().message(), "/*/b and /a/* tie: both can match one field");
    }
}
