//! From a file's bytes to its as-written form, keeping all that can be read.

use std::path::Path;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{listed, nearest};
use crate::value::{decode, parse_document, pointer};
use crate::workflow::findings::{Findings, Place, fault};
use crate::workflow::outline;
use crate::{Code, Error};

/// A parsed file.
pub(super) struct Document {
    pub(super) value: Value,
    pub(super) root: Place,
    /// The keys of `steps` as they were written, which `value` has sorted.
    pub(super) step_order: Vec<String>,
}

impl Document {
    pub(super) fn parse(bytes: &[u8], name: &str, findings: &mut Findings) -> Option<Self> {
        let (parsed, text) = (parse_document(bytes, name), decode(bytes).ok());
        let root = findings.add_file(name, text.as_deref().map(str::to_owned));
        let mut value =
            parsed.map_err(|error| report_syntax(&error, name, text.as_deref(), &root, findings)).ok()?;
        let (text, mut step_order) = (text?, Vec::new());
        let (mut quoted, mut copied) = (String::new(), 0);
        outline::scan(&text, |path, extent| {
            let step = path.strip_prefix("/steps/").filter(|step| !step.contains('/'));
            step_order.extend(step.map(|step| pointer::unescape(step).into_owned()));
            if extent.is_tagged {
                let error =
                    fault("YAML drops a `!` at the start of a value", "put the whole value in quotes");
                findings.error(root.below(path).as_key(), error);
            }
            // In a command, `3.10` and `+2` are words and not the numbers 3.1 and 2.
            if is_command_word(path)
                && value.pointer(path).is_some_and(|word| {
                    word.is_number() || word.is_boolean() || word.is_null() && path.contains("/run/")
                })
                && let (Some(before), Some(word)) =
                    (text.get(copied..extent.value.start), text.get(extent.value.clone()))
                && !word.is_empty()
                && !word.starts_with('*')
            {
                quoted.extend([before, "\"", word, "\""]);
                copied = extent.value.end;
            }
        });
        if copied > 0 {
            // Quoting the text, as opposed to changing the value, also reaches the aliases of a command.
            value = findings.ok(&root, parse_document((quoted + &text[copied..]).as_bytes(), name))?;
        }
        Some(Self { value, root, step_order })
    }
}

fn is_command_word(path: &str) -> bool {
    let mut segments = pointer::segments(path).skip(if path.starts_with("/steps/") { 2 } else { 0 });
    matches!(segments.next(), Some("run" | "env")) && segments.nth(1).is_none()
}

fn report_syntax(error: &Error, name: &str, text: Option<&str>, root: &Place, findings: &mut Findings) {
    let line = error.field("line").and_then(Value::as_u64).and_then(|line| usize::try_from(line).ok());
    let source = text.zip(line).map_or("", |(text, line)| &text[outline::line_range(text, line)]);
    let hint = match error.code() {
        Code::BadSyntax if source.contains("${{") => {
            "put the value in quotes: YAML gives `{`, `}` and `: ` meanings"
        }
        Code::BadSyntax if source.contains(": !") || source.contains(" ? ") => "put the expression in quotes",
        Code::BadSyntax if text.is_some_and(|text| text.contains('\u{a0}')) => {
            "replace the file's no-break spaces (U+00A0) with plain ones"
        }
        _ => error.hint(),
    };
    let message = error.message().strip_prefix(name).unwrap_or(error.message()).trim_start_matches(": ");
    findings.error(line.map_or_else(|| root.clone(), |line| root.line(line)), fault(message, hint));
}

/// The as-written form of a map, and whether any of it had to be dropped.
///
/// Each key that does not fit gets its own error. A misspelt key is then read as the one that was
/// meant, so that one slip causes one message.
pub(super) fn read_keys<T>(value: &Value, place: &Place, findings: &mut Findings) -> (T, bool)
where
    T: DeserializeOwned + JsonSchema + Default,
{
    let Value::Object(given) = value else {
        let hint = format!("write a map with some of these keys: {}", listed(keys_of::<T>()));
        findings.error(place.clone(), fault("expected a map", hint));
        return (T::default(), true);
    };
    if let Ok(whole) = T::deserialize(value) {
        return (whole, false);
    }
    let (known, mut kept, mut blanks) = (keys_of::<T>(), Map::new(), 0);
    for (key, field) in given {
        if findings.is_full() {
            break;
        }
        let meant = if known.contains(key) { Some(key) } else { meant_key(key, &known) };
        if meant != Some(key) {
            let hint = meant.map_or_else(
                || format!("the keys are {}", known.join(", ")),
                |meant| format!("did you mean `{meant}`?"),
            );
            findings.error(place.key(key), fault(format!("unknown key `{key}`"), hint));
        }
        let Some(meant) = meant.filter(|meant| *meant == key || !given.contains_key(*meant)) else {
            continue;
        };
        let alone = Map::from_iter([(meant.clone(), field.clone())]);
        match T::deserialize(&alone) {
            Ok(_) => kept.extend(alone),
            // A key whose entries are all commented out.
            Err(_) if field.is_null() => blanks += 1,
            Err(cause) if meant == key => findings.error(place.at(key), misfit(key, &cause.to_string())),
            Err(_) => {}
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
        other => other,
    };
    nearest(ours, known)
}

fn misfit(key: &str, cause: &str) -> Error {
    let plain = [
        ("u32", "a whole number"),
        ("u64", "a whole number"),
        ("f64", "a number"),
        ("variant", "word"),
        ("sequence", "list"),
    ];
    let cause = plain
        .iter()
        .fold(cause.replace("a nonzero u32", "1 or more"), |text, (from, to)| text.replace(from, to));
    match cause.rsplit_once("expected ") {
        _ if key == "steps" => {
            fault("`steps` is not a map", "write each step as `NAME: {…}`, without a dash")
        }
        _ if key == "timeout" => {
            fault("`timeout` is not a length of time", "give it a unit, as in 30s or 10m")
        }
        Some((found, wanted)) => {
            let found = found
                .trim_end_matches(", ")
                .trim_start_matches("invalid type: ")
                .trim_start_matches("invalid value: ");
            let detail = if found.is_empty() { String::new() } else { format!(": {found}") };
            fault(format!("`{key}` cannot take this value{detail}"), format!("write {wanted}"))
        }
        None => fault(format!("`{key}`: {cause}"), "correct the value"),
    }
}

fn keys_of<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    let keys = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys);
    keys.cloned().collect()
}

pub(super) fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Steps, inputs and files are named so that an expression can spell them.
pub(super) fn check_name(what: &str, name: &str, place: &Place, findings: &mut Findings) {
    const CHARS_MAX: usize = 100;
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    let hint = if ["in", "true", "false", "null"].contains(&name) {
        "choose a name that is not a word of CEL".to_owned()
    } else if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || name.len() > CHARS_MAX {
        format!("start with a letter from a to z, and use at most {CHARS_MAX} of those, digits and `_`")
    } else if !name.chars().all(is_allowed) {
        format!(
            "use a to z, digits and `_`, as in `{}`",
            name.to_lowercase().replace(|c| !is_allowed(c), "_")
        )
    } else {
        return;
    };
    findings.error(place.key(name), fault(format!("`{name}` cannot be the name of {what}"), hint));
}
