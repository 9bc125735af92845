//! JSON values: strict parsing, digests, differences, edits, schemas and expressions. Pure.

mod amounts;
mod canonical;
mod diff;
mod digest;
mod edit;
mod exact;
pub(crate) mod expr;
mod file;
pub(crate) mod footprint;
pub(crate) mod invisible;
pub(crate) mod literals;
pub(crate) mod outline;
mod parse;
mod period;
pub mod pointer;
mod schema;
mod schema_cost;
mod spelling;
#[cfg(feature = "engine")]
mod spreadsheet;
mod text;
mod time;
#[cfg(feature = "engine")]
mod typed;
#[cfg(feature = "engine")]
mod visible;

pub(crate) use amounts::{count, size};
pub use canonical::canonical;
pub(crate) use diff::diff_fields;
pub use diff::{Change, Difference, Op, diff, equal, leaves};
pub use digest::Digest;
pub use edit::Edit;
pub(crate) use exact::Exact;
pub use expr::{Expr, Scope, Template, ValueTemplate};
pub(crate) use file::is_inside;
pub use file::{FileKind, FileRef, Manifest, ManifestEntry};
pub(crate) use parse::{DEPTH_MAX, Explained, ParserStop, VALUE_BYTES_MAX, weight};
pub use parse::{check, from_value, parse_document, parse_json};
pub(crate) use parse::{check_fields, decode, parse_json_or_yaml, parse_stored_json, template_text};
pub(crate) use period::Period;
pub use schema::Schema;
pub(crate) use schema::{InvalidAt, Violations};
pub(crate) use spelling::{check_spelling, is_respelt, respelt_numbers};
#[cfg(feature = "engine")]
pub(crate) use spreadsheet::csv_of;
pub(crate) use text::{is_unsafe, quoted};
pub use time::Time;
#[cfg(feature = "engine")]
pub(crate) use typed::{typed, untyped};
#[cfg(feature = "engine")]
pub(crate) use visible::{Disguise, code_point, disguises};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The JSON form of one of our own types.
pub fn to_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("our types have only text keys")
}

/// For `deserialize_with`: keeps an explicit `null` apart from an absent field.
pub(crate) fn present<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(source).map(Some)
}

/// For `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Gives a type with `Display` and `FromStr` its JSON form and schema, as a string.
macro_rules! serde_as_text {
    ($type:ident, $schema:tt) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
                target.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                source.deserialize_str($crate::value::TextVisitor(std::marker::PhantomData))
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Declares an enum of plain words, which reads the same in JSON, messages and arguments.
macro_rules! words {
    ($(#[$meta:meta])* $type:ident { $($(#[$inner:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $type {
            $($(#[$inner])* #[serde(rename = $word)] $variant,)*
        }

        impl $type {
            /// Every word, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// As JSON and the command line spell it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                Self::ALL.iter().copied().find(|word| word.name() == text).ok_or_else(|| {
                    let known = $crate::error::listed(Self::ALL);
                    $crate::Error::new($crate::Code::BadInput, format!("`{text}` is not one of {known}"))
                })
            }
        }
    };
}
pub(crate) use words;

pub(crate) struct TextVisitor<T>(pub(crate) std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err: std::fmt::Display>> serde::de::Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}
