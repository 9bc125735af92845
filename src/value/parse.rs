//! Strict reading of JSON and YAML: what is accepted keeps its meaning when stored and hashed.

use std::{borrow::Cow, cell::Cell, fmt};

use serde::Serialize;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

use super::footprint::{self, LIST_BYTES, OBJECT_BYTES, VALUE_BYTES};
use crate::{Code, Error, Result};

/// Leaves room, within the parser's own limit of 128, for the event that wraps a value.
pub const DEPTH_MAX: usize = 100;
/// The largest document, contract or output. Larger data travels as a file.
pub const VALUE_BYTES_MAX: usize = 64 << 20;
/// Up to here every integer is exact as a double.
const EXACT_MAX: u64 = 1 << 53;
/// serde_json reads an object with this key as something else, so a log that held one would not open.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// The cause of an error at which a parser stopped. Lines and columns count from 1.
#[derive(Serialize)]
pub(crate) struct ParserStop {
    pub line: usize,
    pub column: usize,
    /// What the parser said, without the place.
    #[serde(skip)]
    pub complaint: String,
}

/// Marks a syntax error whose hint names the likely slip.
#[derive(Serialize)]
pub(crate) struct Explained;

/// The text of a file: UTF-8, or whatever its byte order mark says.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, encoding, true) => Err(Error::new(Code::BadEncoding, format!("not valid {}", encoding.name()))),
    }
}

/// The text of a template's file, which is the same whichever editor saved it.
pub fn template_text(bytes: &[u8]) -> Result<String> {
    Ok(decode(bytes)?.replace("\r\n", "\n"))
}

/// Reads JSON, refusing duplicate keys, integers that RFC 8785 would alter, and more values than memory
/// should hold.
pub fn parse_json(text: &str) -> Result<Value> {
    check_length(text.len())?;
    if let Err(too_large) = footprint::check_json(text.as_bytes()) {
        // The estimate means nothing for text that is not JSON.
        serde_json::from_str::<IgnoredAny>(text).map_err(json_error)?;
        return Err(too_large);
    }
    parse_stored_json(text)
}

/// The same without the limit on memory, for a document that repeats what a ledger has stored.
pub(crate) fn parse_stored_json(text: &str) -> Result<Value> {
    check_length(text.len())?;
    let seen = ParseTotals::new(usize::MAX);
    let mut source = serde_json::Deserializer::from_str(text);
    let value = Strict(&seen).deserialize(&mut source).map_err(json_error)?;
    source.end().map_err(json_error)?;
    finish(value, text, seen.has_huge_number.get())
}

fn json_error(error: serde_json::Error) -> Error {
    let code = if error.to_string().starts_with("recursion") { Code::TooLarge } else { Code::BadSyntax };
    parser_error(code, error.to_string(), error.line(), error.column())
}

fn parser_error(code: Code, message: String, line: usize, column: usize) -> Error {
    // Both parsers end their message with the place.
    let complaint = message.rsplit_once(" at line ").map_or(&*message, |(start, _)| start).to_owned();
    Error::new(code, message).caused_by(ParserStop { line, column, complaint })
}

/// Reads a file of JSON or YAML. It must be JSON if `name` ends in `.json`, or if it opens as a program's
/// output does and `name` does not say YAML.
pub fn parse_document(bytes: &[u8], name: &str) -> Result<Value> {
    parse_json_or_yaml(bytes, name).map_err(|error| error.within(name).with("file", name))
}

/// As [`parse_document`], for a caller who names the file in its own way.
pub(crate) fn parse_json_or_yaml(bytes: &[u8], name: &str) -> Result<Value> {
    check_length(bytes.len())?;
    let text = decode(bytes)?;
    let parsed = match parse_json(&text) {
        Err(error) if error.code() == Code::BadSyntax && !must_be_json(&text, name) => parse_yaml(&text),
        parsed => parsed,
    };
    parsed.map_err(|error| with_likely_cause(error, &text))
}

/// Broken JSON can be valid YAML of another meaning: there `NaN` and `None` are text.
fn must_be_json(text: &str, name: &str) -> bool {
    let opening = text.trim_start_matches(|c: char| c == '[' || c.is_whitespace());
    let is_printed = match opening.strip_prefix('{') {
        Some(fields) => fields.trim_start().starts_with(['"', '\'']),
        None => {
            let first = opening.split([',', ']']).next().unwrap_or_default().trim_end();
            let is_item = first.starts_with(['"', '\'']) || first.parse::<f64>().is_ok();
            is_item && text.trim_start().starts_with('[') || ["NaN", "Infinity", "None"].contains(&first)
        }
    };
    name.ends_with(".json") || is_printed && !name.ends_with(".yaml") && !name.ends_with(".yml")
}

/// A parser says what it expected, and seldom what it met instead.
fn with_likely_cause(error: Error, text: &str) -> Error {
    let (line, column) = error.cause::<ParserStop>().map_or((1, 1), |stop| (stop.line, stop.column));
    let line = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let rest = line.get(column.saturating_sub(1)..).unwrap_or_default();
    let meets = |words: &[&str]| words.iter().any(|word| rest.starts_with(word));
    let hint = match error.code() {
        Code::BadSyntax if text.trim().is_empty() => "the file is empty",
        Code::BadSyntax if meets(&["```"]) => "remove the Markdown fence around the document",
        Code::BadSyntax if meets(&["//", "/*"]) => "JSON has no comments; remove it, or use YAML and `#`",
        Code::BadSyntax if meets(&["NaN", "Infinity"]) => {
            "JSON has no NaN or infinity; write null or a string"
        }
        Code::BadSyntax if meets(&["None", "True", "False"]) => "JSON spells these null, true and false",
        Code::BadSyntax if meets(&["'"]) && must_be_json(text, "") => {
            "JSON has double quotes; in Python, print `json.dumps(value)`"
        }
        Code::BadSyntax if text.contains('\u{a0}') => {
            "replace the file's no-break spaces (U+00A0) with plain ones"
        }
        _ => return error,
    };
    error.with_hint(hint).caused_by(Explained)
}

/// Reads a parsed document as one of our types, naming the place that does not fit.
pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T> {
    // Keeping track of the place costs as much as reading, so only a failure pays for it.
    let read = T::deserialize(value).or_else(|_| serde_path_to_error::deserialize(value));
    read.map_err(|error| Error::new(Code::BadInput, error.to_string()))
}

/// Refuses a value that is too large or too deep, or that storing or hashing would alter.
pub fn check(value: &Value) -> Result<()> {
    check_length(weigh(value, 0)?)
}

/// The same for an object with these fields. It returns their [`weight`].
pub(crate) fn check_fields<'v>(fields: impl Iterator<Item = (&'v String, &'v Value)>) -> Result<usize> {
    weigh_fields(fields, 0).and_then(|bytes| check_length(bytes).map(|()| bytes))
}

/// About the length of a value's JSON text.
pub fn weight(value: &Value) -> usize {
    weigh(value, 0).unwrap_or(VALUE_BYTES_MAX)
}

/// Checks and weighs a value that will sit `depth` levels down in a document.
pub(super) fn weigh(value: &Value, depth: usize) -> Result<usize> {
    if depth > DEPTH_MAX {
        return Err(Error::new(Code::TooLarge, format!("the value is nested more than {DEPTH_MAX} deep"))
            .with_hint("flatten it, or pass it as a file"));
    }
    match value {
        Value::Null | Value::Bool(_) => Ok(5),
        Value::Number(number) => {
            let magnitude = number.as_u64().or(number.as_i64().map(i64::unsigned_abs));
            if magnitude.is_some_and(|magnitude| magnitude > EXACT_MAX) {
                check_integer(&number.to_string())?;
            }
            Ok(4)
        }
        Value::String(text) => Ok(text.len() + 3),
        Value::Array(items) => items.iter().try_fold(3, |sum, item| Ok(sum + weigh(item, depth + 1)?)),
        Value::Object(fields) => weigh_fields(fields.iter(), depth),
    }
}

fn weigh_fields<'v>(
    mut fields: impl Iterator<Item = (&'v String, &'v Value)>,
    depth: usize,
) -> Result<usize> {
    fields.try_fold(3, |sum, (key, field)| {
        if key == RESERVED_KEY {
            return Err(Error::new(Code::BadInput, format!("the key `{RESERVED_KEY}` is reserved"))
                .with_hint("rename it, or pass the value as a string or a file"));
        }
        Ok(sum + key.len() + 3 + weigh(field, depth + 1)?)
    })
}

/// The settings under which all YAML is read: `no` and dates stay text, and aliases are bounded.
pub(crate) fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_aliases: 50_000, max_depth: DEPTH_MAX + 1, enforce_alias_anchor_ratio: false },
    }
}

fn parse_yaml(text: &str) -> Result<Value> {
    // Aliases hide a YAML value's size, so its memory is counted as it is built.
    let seen = ParseTotals::new(footprint::allowance(text.len()));
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(text, yaml_options(), |source| {
        Strict(&seen).deserialize(source)
    });
    footprint::check(seen.bytes.get(), seen.bytes_max)?;
    let value = parsed.map_err(|cause| {
        let message = cause.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        match cause.location() {
            Some(place) => {
                parser_error(Code::BadSyntax, message, place.line() as usize, place.column() as usize)
            }
            None => Error::new(Code::BadSyntax, message),
        }
    })?;
    finish(value, text, seen.has_huge_number.get())
}

fn finish(value: Value, text: &str, saw_huge_number: bool) -> Result<Value> {
    check(&value)?;
    if saw_huge_number {
        check_huge_integers(&value, text)?;
    }
    Ok(value)
}

/// The parsers round an integer past 64 bits to a double, so its digits survive only in the text.
fn check_huge_integers(value: &Value, text: &str) -> Result<()> {
    let mut doubles = std::collections::HashSet::new();
    super::leaves(value, &mut String::new(), &mut |_, leaf| {
        doubles.extend(leaf.as_f64().filter(|_| leaf.is_f64()).map(f64::to_bits));
    });
    text.split(|c: char| c.is_whitespace() || ",:[]{}".contains(c))
        .filter(|word| word.len() > 18 && word.trim_start_matches('-').bytes().all(|b| b.is_ascii_digit()))
        .filter(|word| word.parse().is_ok_and(|double: f64| doubles.contains(&double.to_bits())))
        .try_for_each(check_integer)
}

fn check_integer(digits: &str) -> Result<()> {
    if digits.parse().is_ok_and(|double: f64| super::canonical(&double.into()) == digits.as_bytes()) {
        return Ok(());
    }
    Err(Error::new(Code::UnsafeInteger, format!("the integer {digits} would lose digits when hashed"))
        .with_hint(format!("write it as a string: \"{digits}\"")))
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes > VALUE_BYTES_MAX {
        return Err(Error::new(Code::TooLarge, format!("the value is over {} MiB", VALUE_BYTES_MAX >> 20)));
    }
    Ok(())
}

/// Builds a value without duplicate keys.
#[derive(Clone, Copy)]
struct Strict<'a>(&'a ParseTotals);

/// What has gone into a value so far.
struct ParseTotals {
    /// Whether any number was past 64 bits.
    has_huge_number: Cell<bool>,
    /// About the value's memory, and the most that it may take.
    bytes: Cell<usize>,
    bytes_max: usize,
}

impl ParseTotals {
    fn new(bytes_max: usize) -> Self {
        Self { has_huge_number: Cell::new(false), bytes: Cell::new(0), bytes_max }
    }

    /// Counts memory, and stops the parser once that is too much.
    fn add<E: de::Error>(&self, bytes: usize) -> Result<(), E> {
        self.bytes.set(self.bytes.get() + bytes);
        if self.bytes.get() > self.bytes_max { Err(E::custom("too many values")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        self.0.add(VALUE_BYTES)?;
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        if value.abs() >= i64::MAX as f64 {
            self.0.has_huge_number.set(true);
        }
        Number::from_f64(value).map(Value::Number).ok_or_else(|| E::custom("JSON has no infinity or NaN"))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.0.add(value.len())?;
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.0.add(LIST_BYTES)?;
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.0.add(OBJECT_BYTES)?;
        let mut fields = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            self.0.add(VALUE_BYTES + key.len())?;
            match fields.entry(key) {
                serde_json::map::Entry::Vacant(slot) => slot.insert(source.next_value_seed(self)?),
                serde_json::map::Entry::Occupied(slot) => {
                    return Err(de::Error::custom(format_args!("duplicate key `{}`", slot.key())));
                }
            };
        }
        Ok(Value::Object(fields))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn code(text: &str, name: &str) -> Code {
        parse_document(text.as_bytes(), name).unwrap_err().code()
    }

    #[test]
    fn what_would_change_meaning_is_refused_in_both_formats() {
        for name in ["a.json", "a.yaml"] {
            assert_eq!(code(r#"{"a": 1, "a": 2}"#, name), Code::BadSyntax);
            assert_eq!(code("[9007199254740993]", name), Code::UnsafeInteger);
            assert_eq!(code("[-100000000000000000000001]", name), Code::UnsafeInteger);
        }
        assert_eq!(code("a: 9007199254740993", "a.yaml"), Code::UnsafeInteger);
        assert_eq!(code("a: 100000000000000000000001", "a.yaml"), Code::UnsafeInteger);
        assert!(
            parse_json(r#"[9007199254740992, 100000000000000000000, 1e30, "100000000000000000000001"]"#)
                .is_ok()
        );
    }

    #[test]
    fn yaml_words_and_dates_stay_text() {
        let parsed =
            parse_document(b"a: no\nb: 2027-01-02\nc: true\nd: 007\n404: ~\ne: '1'\n", "a.yaml").unwrap();
        assert_eq!(
            parsed,
            json!({"a": "no", "b": "2027-01-02", "c": true, "d": "007", "404": null, "e": "1"})
        );
    }

    #[test]
    fn broken_json_is_not_taken_for_yaml() {
        let text = r#" [{"rate": NaN}]"#;
        for broken in [text, "{'rate': None}", "[1.5, NaN]", "['a', None]", "[None]", "NaN\n"] {
            assert_eq!(code(broken, "standard input"), Code::BadSyntax, "{broken}");
        }
        for yaml in ["[{op: remove, path: /a}]", "[a, b]", "'a': 1", "404: gone", "None: 1"] {
            parse_document(yaml.as_bytes(), "standard input").unwrap();
        }
        assert_eq!(parse_document(text.as_bytes(), "a.yml").unwrap(), json!([{"rate": "NaN"}]));
        assert_eq!(
            parse_document(b"{day: 2027_01_04}", "standard input").unwrap(),
            json!({"day": "2027_01_04"})
        );
    }

    #[test]
    fn a_byte_order_mark_decides_the_encoding() {
        let utf16: Vec<u8> = "\u{feff}{\"潮\": 1}\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse_document(&utf16, "a.json").unwrap(), json!({"潮": 1}));
        assert_eq!(parse_document(b"a: \xe9", "a.yaml").unwrap_err().code(), Code::BadEncoding);
    }

    #[test]
    fn the_memory_of_a_value_is_bounded_in_both_formats() {
        let objects = |count| format!("[{}0]", r#"{"id":1,"name":"a"},"#.repeat(count));
        assert!(parse_json(&objects(100_000)).is_ok());
        assert_eq!(code(&objects(130_000), "a.json"), Code::TooLarge);
        assert_eq!(code(&(objects(130_000) + "]"), "a.json"), Code::BadSyntax);
        assert!(parse_stored_json(&objects(130_000)).is_ok());

        let aliases = |count| format!("- &a [{}]\n{}", "{},".repeat(1000), "- *a\n".repeat(count));
        assert!(parse_document(aliases(10).as_bytes(), "a.yaml").is_ok());
        assert_eq!(code(&aliases(160), "a.yaml"), Code::TooLarge);
    }

    #[test]
    fn nesting_is_bounded() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse_json(&nested(DEPTH_MAX)).is_ok());
        assert_eq!(code(&nested(DEPTH_MAX + 1), "a.json"), Code::TooLarge);
        assert_eq!(code(&nested(100_000), "a.yaml"), Code::TooLarge);
    }
}
