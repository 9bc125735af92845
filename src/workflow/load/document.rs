//! From a file's bytes to its value, with a fix for each of YAML's usual slips.

use std::path::Path;

use serde_json::Value;

use crate::value::{Explained, ParserStop, decode, parse_json_or_yaml, pointer, respelt_numbers};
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
        let parsed = parse_json_or_yaml(bytes, name);
        let text = decode(bytes).ok();
        let root = findings.add_file(name, text.as_deref().map(str::to_owned));
        let mut value =
            parsed.map_err(|error| report_syntax(&error, text.as_deref(), &root, findings)).ok()?;
        let text = text?;
        let mut step_order = Vec::new();
        let mut quoted = String::new();
        let mut copied = 0;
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
            value = findings.ok(&root, parse_json_or_yaml((quoted + &text[copied..]).as_bytes(), name))?;
        }
        for (path, error) in respelt_numbers(&text, &value, is_data) {
            findings.error(root.below(&path), error);
        }
        Some(Self { value, root, step_order })
    }
}

/// Whether the value at `path` is the user's own data, where `3.10` may be a version and not a number.
fn is_data(path: &str) -> bool {
    let mut segments = pointer::segments(path);
    match segments.next() {
        Some("steps" | "finally") => matches!(segments.nth(1), Some("with" | "for_each" | "default")),
        section => section == Some("outputs"),
    }
}

fn is_command_word(path: &str) -> bool {
    let depth = match pointer::segments(path).next() {
        Some("steps" | "finally") => 2,
        Some("defaults") => 1,
        _ => 0,
    };
    let below: Vec<_> = pointer::segments(path).skip(depth).collect();
    let declared = match below.as_slice() {
        ["tools", index, rest @ ..] if index.parse::<usize>().is_ok() => rest,
        ["tools", rest @ ..] | rest => rest,
    };
    matches!(declared, ["run" | "env"] | ["run" | "env", _])
}

fn report_syntax(error: &Error, text: Option<&str>, root: &Place, findings: &mut Findings) {
    let mut message = error.message();
    let mut source = "";
    let mut place = root.clone();
    if let Some(stop) = error.cause::<ParserStop>() {
        message = &stop.complaint;
        source = text.map_or("", |text| &text[outline::line_range(text, stop.line)]);
        place = root.line(stop.line, stop.column);
    }
    let mut hint = error.hint();
    if error.code() == Code::BadSyntax && error.cause::<Explained>().is_none() {
        hint = syntax_hint(message, source).unwrap_or(hint);
    }
    findings.error(place, fault(message, hint));
}

/// The likely cause of the parser's `message` about a line.
fn syntax_hint(message: &str, line: &str) -> Option<&'static str> {
    let is_repeat = message.starts_with("duplicate");
    let is_in_block = ["block mapping", "block collection"].iter().any(|part| message.contains(part));
    Some(match () {
        () if line.trim_start_matches(' ').starts_with('\t') || message.contains("found a tab") => {
            "indent with spaces, not tabs"
        }
        () if is_repeat && message.contains("`000`") => "write the number without commas",
        () if is_repeat => "rename or remove one of the two",
        () if message.contains("unknown value") => "define it earlier with `&NAME`, or put it in quotes",
        () if line.contains(": {{") => "an expression is written `${{ … }}`; other text needs quotes",
        () if line.contains(": !") || line.contains(" ? ") => "put the expression in quotes",
        () if is_in_block && !line.contains(['"', '\'']) => {
            "indent this line, and the one above, like the keys that they belong with"
        }
        () if line.contains("${{") => "put the value in quotes: YAML gives `{`, `}` and `: ` meanings",
        () if message.contains("mapping values") && line.matches(": ").count() > 1 => {
            "put text that holds `: ` in quotes"
        }
        () if is_in_block || message.contains("mapping values") => {
            "check the indentation and the quotes of this line and the one above"
        }
        () => return None,
    })
}

pub(super) fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
