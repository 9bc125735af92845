//! RFC 8785: JSON with sorted keys, and numbers as JavaScript writes them.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, ser::Formatter};

/// A value's RFC 8785 form. Integers keep their digits only if they have passed [`super::check`].
pub fn canonical(value: &Value) -> Vec<u8> {
    let mut text = Vec::with_capacity(1024);
    let mut target = serde_json::Serializer::with_formatter(&mut text, JavaScriptNumbers);
    Sorted(value).serialize(&mut target).expect("a Vec takes every write");
    text
}

struct Sorted<'a>(&'a Value);

struct JavaScriptNumbers;

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Number(number) => number.as_f64().serialize(target),
            Value::Array(items) => target.collect_seq(items.iter().map(Sorted)),
            // A map is sorted already, unless another crate turns on serde_json's `preserve_order`.
            Value::Object(fields) if fields.keys().is_sorted() && fields.keys().all(|key| key.is_ascii()) => {
                target.collect_map(fields.iter().map(|(key, field)| (key, Sorted(field))))
            }
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().map(|(key, field)| (key, Sorted(field))).collect();
                fields.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
                target.collect_map(fields)
            }
            scalar => scalar.serialize(target),
        }
    }
}

impl Formatter for JavaScriptNumbers {
    fn write_f64<W: Write + ?Sized>(&mut self, target: &mut W, number: f64) -> io::Result<()> {
        target.write_all(ryu_js::Buffer::new().format_finite(number).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_sort_by_utf16_and_numbers_read_as_in_javascript() {
        let value = json!({"\u{ff5e}": 1.0, "\u{1f600}": 1e21, "a": [-0.0, 0.000_000_1]});
        assert_eq!(canonical(&value), "{\"a\":[0,1e-7],\"\u{1f600}\":1e+21,\"\u{ff5e}\":1}".as_bytes());
    }

    fn any_value() -> impl Strategy<Value = Value> {
        let text = "(?s).{0,4}";
        let scalar = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<u64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            text.prop_map(Value::from),
        ];
        scalar.prop_recursive(3, 32, 6, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
                prop::collection::vec((text, inner), 0..6).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #[test]
        fn another_implementation_agrees(value in any_value()) {
            prop_assert_eq!(canonical(&value), serde_json_canonicalizer::to_vec(&value).unwrap());
        }
    }
}
