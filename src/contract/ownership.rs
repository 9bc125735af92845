//! Judges the leaves that a change touches, never the paths that its patch names.

use serde_json::{Value, json};

use super::Policy;
use crate::{Code, Error, Result, error::listed, value::pointer};

/// Keeps an envelope short when a change has very many leaves.
const PATHS_MAX: usize = 256;
const PATHS_BYTES_MAX: usize = 64 << 10;

/// Refuses unless `layer` owns every one of `paths`, and lists all that it does not.
pub(super) fn check<'p>(policy: &Policy, layer: &str, paths: impl Iterator<Item = &'p str>) -> Result<()> {
    let foreign: Vec<_> =
        paths.map(|path| (path, policy.owner(path))).filter(|(_, by)| *by != Some(layer)).collect();
    if foreign.is_empty() {
        return Ok(());
    }
    let described = foreign.iter().map(|(path, owner)| match owner {
        Some(owner) => format!("{path} (owned by {owner})"),
        None => format!("{path} (no owner)"),
    });
    let fields: Vec<_> = foreign.iter().map(|(path, owner)| json!({"path": path, "owner": owner})).collect();
    let error = Error::new(Code::NotOwner, format!("{layer} may not change {}", listed(described)));
    let error = match foreign.iter().any(|(_, owner)| owner.is_none()) {
        true => error
            .with_hint("check the spelling; a field needs an owner in the policy before anyone can write it"),
        false if foreign.iter().all(|(_, owner)| *owner == Some(super::LEDGER)) => {
            error.with_hint("the ledger writes `job_id` and `contract_revision`, so leave them out")
        }
        false => error,
    };
    Err(error.with("layer", layer).with("paths", fields))
}

/// Whether a value only keeps a place for later: `null`, `{}` or `[]`.
pub(super) fn is_placeholder(value: &Value) -> bool {
    value.is_null()
        || value.as_object().is_some_and(|o| o.is_empty())
        || value.as_array().is_some_and(Vec::is_empty)
}

/// The paths for an envelope: all the sorted `leaves`, or their deepest ancestors that fit, and which of the two.
pub(super) fn abridge(mut leaves: Vec<String>) -> (Vec<String>, bool) {
    let is_long = |paths: &[String]| {
        paths.len() > PATHS_MAX || paths.iter().map(String::len).sum::<usize>() > PATHS_BYTES_MAX
    };
    let abridged = is_long(&leaves);
    while is_long(&leaves) {
        let deepest = leaves.iter().map(|path| pointer::segments(path).count()).max().unwrap_or(0);
        for path in leaves.iter_mut().filter(|path| pointer::segments(path).count() == deepest) {
            path.truncate(path.rfind('/').unwrap_or(0));
        }
        leaves.sort_unstable();
        leaves.dedup();
    }
    (leaves, abridged)
}
