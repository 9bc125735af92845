//! JSON whose numbers must keep every digit, although RFC 8785 holds only doubles.
//!
//! Such a number is stored as a string of its digits, and its place is listed beside the value.

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};
use serde_json::{Value, value::RawValue};

use super::{leaves, literals, parse_json, pointer};
use crate::Result;

/// A value that can be stored and hashed, and written again with the numbers that it came with.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Exact {
    pub value: Value,
    /// The JSON Pointers of the strings that stand for numbers.
    pub numbers: BTreeSet<String>,
}

impl Exact {
    /// Reads JSON as strictly as [`parse_json`] does, but takes any number.
    pub fn parse(text: &str) -> Result<Self> {
        let rewritten = |write: fn(&str) -> String| {
            literals::rewrite(text, |word| {
                (!word.starts_with('"') && !fits_a_double(word)).then(|| write(word))
            })
        };
        let Some(blanked) = rewritten(|_| "null".to_owned()) else { return parse_json(text).map(Self::from) };
        // The two readings differ exactly where those numbers are.
        let blanked = parse_json(&blanked)?;
        let value = parse_json(rewritten(|word| format!("\"{word}\"")).as_deref().unwrap_or(text))?;
        let mut numbers = BTreeSet::new();
        leaves(&value, &mut String::new(), &mut |path, leaf| {
            if leaf.is_string() && pointer::get(&blanked, path).is_some_and(Value::is_null) {
                numbers.insert(path.to_owned());
            }
        });
        Ok(Self { value, numbers })
    }

    /// A stored value, with the list of pointers that was stored beside it.
    pub fn stored(value: &Value, numbers: &Value) -> Self {
        let numbers = numbers.as_array().into_iter().flatten().filter_map(Value::as_str);
        Self { value: value.clone(), numbers: numbers.map(str::to_owned).collect() }
    }

    /// What lies at a JSON Pointer.
    pub fn part(&self, path: &str) -> Option<Self> {
        let within = self.numbers.iter().filter(|number| pointer::is_within(number, path));
        let numbers = within.filter_map(|number| number.strip_prefix(path)).map(str::to_owned).collect();
        Some(Self { value: pointer::get(&self.value, path)?.clone(), numbers })
    }

    /// The JSON text, with each number as a number again.
    pub fn to_json(&self) -> String {
        if self.numbers.is_empty() {
            return self.value.to_string();
        }
        let whole = Part { value: &self.value, path: String::new(), numbers: &self.numbers };
        serde_json::to_string(&whole).expect("a value has only text keys")
    }

    /// The value for a schema or a condition to judge. Integers are exact up to 64 bits, and other numbers are
    /// rounded to doubles. One that is too large for that stays a string.
    pub fn into_numeric(mut self) -> Value {
        for path in &self.numbers {
            if let Some(leaf) = self.value.pointer_mut(path)
                && let Some(number) = leaf.as_str().and_then(|digits| digits.parse().ok())
            {
                *leaf = Value::Number(number);
            }
        }
        self.value
    }
}

impl From<Value> for Exact {
    fn from(value: Value) -> Self {
        Self { value, numbers: BTreeSet::new() }
    }
}

/// What lies at `path` in an [`Exact`].
struct Part<'a> {
    value: &'a Value,
    path: String,
    numbers: &'a BTreeSet<String>,
}

impl Serialize for Part<'_> {
    fn serialize<S: Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        let within = |key: &str, value| {
            let path = pointer::descend(&mut self.path.clone(), key, |path| path.clone());
            Part { value, path, numbers: self.numbers }
        };
        match self.value {
            Value::Array(items) => {
                target.collect_seq(items.iter().enumerate().map(|(at, item)| within(&at.to_string(), item)))
            }
            Value::Object(fields) => {
                target.collect_map(fields.iter().map(|(key, field)| (key, within(key, field))))
            }
            // An amendment may have put other text there, which must not become JSON of its own.
            Value::String(digits) if self.numbers.contains(&self.path) => match as_number(digits) {
                Some(number) => number.serialize(target),
                None => digits.serialize(target),
            },
            scalar => scalar.serialize(target),
        }
    }
}

fn as_number(word: &str) -> Option<&RawValue> {
    if !word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
        return None;
    }
    serde_json::from_str(word).ok()
}

/// Whether the number reads the same once it is stored and hashed. A malformed one is left to the parser.
fn fits_a_double(word: &str) -> bool {
    /// Any decimal of this many digits survives a double.
    const SAFE_DIGITS: usize = 15;
    let has_exponent = word.contains(['e', 'E']);
    if word.len() <= SAFE_DIGITS && !has_exponent || as_number(word).is_none() {
        return true;
    }
    if !has_exponent && !word.contains('.') {
        // A larger integer could come back with an exponent, which a typed reader refuses.
        return word.parse::<i64>().is_ok_and(|integer| integer.unsigned_abs() <= 1 << 53);
    }
    let significant = |number: &str| {
        let digits = number.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "");
        digits.trim_matches('0').to_owned()
    };
    let double = word.parse::<f64>().unwrap_or(f64::INFINITY);
    double.is_finite() && significant(word) == significant(&format!("{double:e}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Code;

    #[test]
    fn every_number_comes_back_with_its_digits() {
        let inexact = [
            "9007199254740993",
            "-9223372036854775808",
            "18446744073709551615",
            "100000000000000000000000",
            "0.1234567890123456789",
            "1e400",
            "1E-400",
        ];
        for number in inexact {
            let text = format!(r#"{{"a/b":[1,{number}],"c":"\"{number}","d":"{number}","e":null}}"#);
            let exact = Exact::parse(&text).unwrap();
            assert_eq!(exact.value["a/b"][1], number);
            assert_eq!(exact.numbers, ["/a~1b/1".to_owned()].into());
            assert_eq!(exact.to_json(), text);
            assert_eq!(Exact::parse(number).unwrap().to_json(), number);
        }
        let plain = Exact::parse("[9007199254740992,0.30000000000000004,1.0,1e-7,0e0]").unwrap();
        assert_eq!(plain, json!([9_007_199_254_740_992_u64, 0.1 + 0.2, 1.0, 1e-7, 0.0]).into());
    }

    #[test]
    fn what_is_not_json_is_still_refused() {
        for text in
            ["[09007199254740993]", "{9007199254740993:1}", "[1e400e1]", r#"{"a":1e400,"a":1}"#, "\"\\"]
        {
            assert_eq!(Exact::parse(text).unwrap_err().code(), Code::BadSyntax, "{text}");
        }
    }

    #[test]
    fn other_text_in_the_place_of_a_number_stays_text() {
        let amended = Exact::stored(&json!({"a": "1,\"b\":2", "c": "true"}), &json!(["/a", "/c", "/gone"]));
        assert_eq!(amended.to_json(), r#"{"a":"1,\"b\":2","c":"true"}"#);
    }
}
