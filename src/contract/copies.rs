//! A value stands once in the contract of a run's job. Otherwise an amendment could change the place
//! that an approver reads, and leave the copy that the command reads.

use serde_json::Value;

use super::proposal::Proposal;
use super::{Content, Event};
use crate::value::{equal, pointer};
use crate::{Code, Error, Result};

/// Where a run's job keeps what its command reads besides its inputs.
const SCOPE: &str = "/settings/scope";

/// Refuses an amendment after which an input and its copy would differ. `started` is the run's first event.
pub(super) fn require_none_left_behind(before: &Value, after: &Proposal, started: &Event) -> Result<()> {
    let Some(scope) = after.get(SCOPE) else { return Ok(()) };
    // A run of the first edition has copied into the scope everything that its command reads.
    let has_copies = matches!(&started.content, Content::Run(start) if start["edition"].is_null());
    let no_inputs = Value::Null;
    let inputs = after.field("inputs").unwrap_or(&no_inputs);
    let names =
        [&before["inputs"], inputs].into_iter().filter_map(Value::as_object).flat_map(|all| all.keys());
    for name in names {
        let (old, new) = (before["inputs"].get(name), inputs.get(name));
        let is_changed = old.zip(new).is_none_or(|(old, new)| !equal(old, new));
        let namesake = scope["inputs"].get(name).filter(|copy| new.is_none_or(|new| !equal(copy, new)));
        let copy = if namesake.is_some() && (is_changed || !has_copies) {
            Some(pointer::descend(&mut format!("{SCOPE}/inputs"), name, |place| place.clone()))
        } else if has_copies && is_changed {
            old.and_then(|old| place_of(old, scope, &mut SCOPE.to_owned()))
        } else {
            None
        };
        if let Some(place) = copy {
            let message = format!("the input `{name}` would differ from {place}, which the command reads");
            let hint =
                if old.is_some() { "give both the same value in one change" } else { "change it there" };
            return Err(Error::new(Code::BadInput, message).with_hint(hint));
        }
    }
    Ok(())
}

/// The pointer of the first value within `value` that equals `wanted`. `path` is the pointer of `value`.
fn place_of(wanted: &Value, value: &Value, path: &mut String) -> Option<String> {
    if equal(wanted, value) {
        return Some(path.clone());
    }
    let mut fields = value.as_object()?.iter();
    fields.find_map(|(key, field)| pointer::descend(path, key, |path| place_of(wanted, field, path)))
}
