//! What an amendment of a run's job must keep, so that the command gets what the approver reads: each
//! value stands once in the contract, and a file stays a file.

use serde_json::Value;

use super::proposal::Proposal;
use super::{Content, Event, ModelTurn};
use crate::value::{FileRef, equal, pointer};
use crate::{Code, Error, Result};

/// Where a run's job keeps what its command reads besides its inputs.
const SCOPE: &str = "/settings/scope";

/// Refuses an amendment after which an input and its copy would differ. `started` is the run's first event.
pub(super) fn require_no_stale_copy(before: &Value, after: &Proposal, started: &Event) -> Result<()> {
    require_twins_equal(after)?;
    let Some(scope) = after.get(SCOPE) else { return Ok(()) };
    // A run of the first edition has copied into the scope everything that its command reads.
    let has_copies = matches!(&started.content, Content::Run(start) if start["edition"].is_null());
    let no_inputs = Value::Null;
    let inputs = after.field("inputs").unwrap_or(&no_inputs);
    let names =
        [&before["inputs"], inputs].into_iter().filter_map(Value::as_object).flat_map(|all| all.keys());
    for name in names {
        let old = before["inputs"].get(name);
        let new = inputs.get(name);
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

/// Refuses an amendment after which two inputs that stand for one value of the command differ, or one is gone.
fn require_twins_equal(after: &Proposal) -> Result<()> {
    let Some(aliases) = after.get("/settings/aliases").and_then(Value::as_object) else { return Ok(()) };
    let aliases: Vec<(String, &str)> = aliases
        .iter()
        .filter_map(|(source, place)| Some((format!("/inputs/{source}"), place.as_str()?)))
        .collect();
    for (whole, outer) in &aliases {
        for (part, inner) in aliases.iter().filter(|(part, _)| part != whole) {
            let Some(within) = inner.strip_prefix(outer).filter(|_| pointer::is_within(inner, outer)) else {
                continue;
            };
            let twin = format!("{whole}{within}");
            if !after.get(&twin).zip(after.get(part)).is_some_and(|(one, other)| equal(one, other)) {
                let message =
                    format!("{part} and {twin} would differ, and the command reads them as one value");
                return Err(
                    Error::new(Code::BadInput, message).with_hint("give both the same value in one change")
                );
            }
        }
    }
    Ok(())
}

/// Refuses an amendment that puts text where a file was. The command would take the text for a path, and
/// the approver would not be shown what is there.
pub(super) fn require_files_kept(before: &Value, after: &Proposal) -> Result<()> {
    for section in ["/inputs", SCOPE] {
        let Some((old, new)) = pointer::get(before, section).zip(after.get(section)) else { continue };
        if let Some(place) = file_made_text(old, new, &mut section.to_owned()) {
            return Err(Error::new(Code::BadInput, format!("{place} holds a file, and cannot become text"))
                .with_hint("store the new file, and set the reference to it; `append --set` does both"));
        }
    }
    Ok(())
}

/// Refuses an amendment of what a model's turn follows, which would show the model the results of other jobs.
pub(super) fn require_conversation_kept(before: &Value, after: &Proposal) -> Result<()> {
    let place = ModelTurn::PLACE;
    if pointer::get(before, place) == after.get(place) {
        return Ok(());
    }
    Err(Error::new(
        Code::BadInput,
        format!("{place} says where the job stands in its conversation, and cannot be changed"),
    )
    .with_hint("to begin the conversation again, rework its step"))
}

/// The pointer of the first file within `old` where `new` has text. `path` is the pointer of both.
fn file_made_text(old: &Value, new: &Value, path: &mut String) -> Option<String> {
    let mut within = |key: &str, old, new| pointer::descend(path, key, |path| file_made_text(old, new, path));
    match (old, new) {
        (_, Value::String(_)) => FileRef::from_value(old).map(|_| path.clone()),
        (Value::Object(old), Value::Object(new)) => {
            old.iter().find_map(|(key, old)| within(key, old, new.get(key)?))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.iter().zip(new).enumerate().find_map(|(at, (old, new))| within(&at.to_string(), old, new))
        }
        _ => None,
    }
}

/// The pointer of the first value within `value` that equals `wanted`. `path` is the pointer of `value`.
fn place_of(wanted: &Value, value: &Value, path: &mut String) -> Option<String> {
    if equal(wanted, value) {
        return Some(path.clone());
    }
    let mut fields = value.as_object()?.iter();
    fields.find_map(|(key, field)| pointer::descend(path, key, |path| place_of(wanted, field, path)))
}
