//! From a parsed map to its as-written form, with serde's complaints put in a user's words.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use crate::Error;
use crate::error::{listed, nearest};
use crate::value::pointer;
use crate::workflow::findings::{Findings, Place, fault};

/// The as-written form of a map, and whether any of it had to be dropped.
///
/// Each key that does not fit gets its own error. A misspelt key is then read as the one that was
/// meant, so that one slip causes one message.
pub(super) fn read_keys<T>(value: &Value, place: &Place, findings: &mut Findings) -> (T, bool)
where
    T: DeserializeOwned + JsonSchema + Default,
{
    read_keys_without(&[], value, place, findings)
}

/// The same for a plan, to which the `withheld` keys are unknown.
pub(super) fn read_keys_without<T>(
    withheld: &[&str],
    value: &Value,
    place: &Place,
    findings: &mut Findings,
) -> (T, bool)
where
    T: DeserializeOwned + JsonSchema + Default,
{
    let known_keys = || -> Vec<String> {
        keys_of::<T>().into_iter().filter(|key| !withheld.contains(&key.as_str())).collect()
    };
    let Value::Object(given) = value else {
        let hint = format!("write a map with some of these keys: {}", listed(known_keys()));
        findings.error(place.clone(), fault("expected a map", hint));
        return (T::default(), true);
    };
    if !withheld.iter().any(|key| given.contains_key(*key))
        && let Ok(whole) = T::deserialize(value)
    {
        return (whole, false);
    }
    let known = known_keys();
    let mut kept = Map::new();
    let mut blanks = 0;
    for (key, field) in given {
        if findings.is_full() {
            break;
        }
        // The fixes for foreign keys name ones that a plan cannot use.
        if withheld.is_empty()
            && !known.contains(key)
            && let Some(hint) = super::foreign::fix(key, &known)
        {
            findings.error(place.key(key), fault(format!("unknown key `{key}`"), hint));
            continue;
        }
        let meant = if known.contains(key) { Some(key) } else { meant_key(key, &known) };
        if meant != Some(key) {
            findings.error(place.key(key), unknown_key(key, &known));
        }
        let Some(meant) = meant.filter(|meant| *meant == key || !given.contains_key(*meant)) else {
            continue;
        };
        match try_key::<T>(meant, field) {
            None => drop(kept.insert(meant.clone(), field.clone())),
            // A key whose entries are all commented out.
            Some(_) if field.is_null() => blanks += 1,
            Some(refused) if meant == key => refused.retried_as_text::<T>(field).report(place, findings),
            Some(_) => {}
        }
    }
    (T::deserialize(&kept).unwrap_or_default(), kept.len() + blanks < given.len())
}

/// The known key that `key` resembles, or that does its job in other workflow languages.
fn meant_key<'k>(key: &str, known: &'k [String]) -> Option<&'k String> {
    let ours = match key {
        "jobs" | "tasks" => "steps",
        "depends_on" | "depends" | "after" => "needs",
        "when" | "condition" => "if",
        "command" | "cmd" | "script" => "run",
        "matrix" | "loop" => "for_each",
        "system_prompt" | "instructions" => "system",
        "max_iterations" | "max_steps" => "max_turns",
        "base_url" | "api_base" | "endpoint" => "url",
        other => other,
    };
    nearest(ours, known)
}

fn unknown_key(key: &str, known: &[String]) -> Error {
    let hint = match (key, meant_key(key, known)) {
        ("model" | "lineup", _) if known.iter().any(|key| key == "prompt") => {
            "the host chooses models: name this step under a lineup's `steps` in jobledger.yaml".to_owned()
        }
        ("tools" | "max_turns", _) if known.iter().any(|key| key == "system") => {
            format!("only a step has `{key}`, so write it there; a tool cannot have tools of its own")
        }
        (_, Some(meant)) => format!("did you mean `{meant}`?"),
        (_, None) => format!("the keys are {}", known.join(", ")),
    };
    fault(format!("unknown key `{key}`"), hint)
}

fn keys_of<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    let keys = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    keys.cloned().collect()
}

/// A value that serde refused.
struct RefusedValue {
    key: String,
    /// Where it is within that key's value.
    inner: String,
    /// The last key on the way to it.
    name: String,
    cause: String,
}

/// Why `T` cannot have this value at this key.
fn try_key<T: DeserializeOwned>(key: &str, value: &Value) -> Option<RefusedValue> {
    let error = serde_path_to_error::deserialize::<_, T>(&json!({key: value})).err()?;
    let mut inner = String::new();
    let mut name = key.to_owned();
    for segment in error.path().iter().skip(1) {
        if let Segment::Map { key } = segment {
            name.clone_from(key);
        }
        let step = if let Segment::Seq { index } = segment { &index.to_string() } else { &name };
        inner = pointer::descend(&mut inner, step, |path| path.clone());
    }
    Some(RefusedValue { key: key.to_owned(), inner, name, cause: error.inner().to_string() })
}

impl RefusedValue {
    /// Of `timeout: 30`, serde says only that it wants text. Of that text, it says what is wrong.
    fn retried_as_text<T: DeserializeOwned>(self, value: &Value) -> Self {
        let wants_text =
            ["expected a string", "expected string or map"].iter().any(|end| self.cause.ends_with(end));
        let mut value = value.clone();
        match value.pointer_mut(&self.inner) {
            Some(found) if wants_text && (found.is_number() || found.is_boolean()) => {
                *found = found.to_string().into();
            }
            _ => return self,
        }
        try_key::<T>(&self.key, &value).filter(|again| again.inner == self.inner).unwrap_or(self)
    }

    fn report(&self, map: &Place, findings: &mut Findings) {
        let name = &self.name;
        let mut place = map.at(&self.key).below(&self.inner);
        let (found, wanted) = self.cause.rsplit_once("expected ").unwrap_or((&self.cause, ""));
        let found = found.trim_end_matches(", ");
        let quoted = |start: &str| found.strip_prefix(start)?.strip_suffix('`');
        let choices: Vec<_> = wanted.split('`').skip(1).step_by(2).map(str::to_owned).collect();
        let error = if let Some(key) = quoted("unknown field `") {
            place = place.as_key();
            unknown_key(key, &choices)
        } else if let Some(word) = quoted("unknown variant `") {
            place = place.near(word);
            fault(format!("`{name}` does not take `{word}`"), format!("write {wanted}"))
                .suggest(word, &choices)
        } else if let Some(key) = quoted("missing field `") {
            fault(format!("`{name}` has no `{key}`"), "add it")
        } else if self.key == "steps" || self.key == "finally" {
            fault(format!("`{name}` is not a map"), "write each step as `NAME: {…}`, without a dash")
        } else if wanted.is_empty() {
            fault(format!("`{name}`: {found}"), "correct the value")
        } else {
            let found = found.trim_start_matches("invalid type: ").trim_start_matches("invalid value: ");
            let found = if found == "sequence" { "a list" } else { found };
            let detail = if found.is_empty() { String::new() } else { format!(": {found}") };
            fault(format!("`{name}` cannot take this value{detail}"), format!("write {}", in_words(wanted)))
        };
        findings.error(place, error);
    }
}

/// What a Rust type looks like in a file.
fn in_words(wanted: &str) -> &str {
    match wanted {
        "u32" | "u64" | "usize" => "a whole number, without quotes, commas or a unit",
        "f64" => "a number, without quotes or a unit",
        "a string" => "text, in quotes if it looks like something else",
        "a sequence" => "a list, as in `[a, b]`",
        "a boolean" => "true or false",
        "string or map" => "one word",
        _ if wanted.starts_with("a nonzero") => "a whole number from 1, without quotes",
        _ if wanted.starts_with("struct ") => "a map, as in `{key: value}`",
        _ => wanted,
    }
}
