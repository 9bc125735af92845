//! Numbers of things and of bytes, as people read them.

use std::fmt::Display;

/// Such as `1 file` or `12,000 files`.
pub(crate) fn count(number: impl Display, noun: &str) -> String {
    let mut digits = number.to_string();
    let plural = if digits == "1" { "" } else { "s" };
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|place| digits.insert(place, ','));
    format!("{digits} {noun}{plural}")
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes {
        ..10_000 => count(bytes, "byte"),
        10_000..10_000_000 => format!("{} kB", bytes / 1000),
        _ => format!("{} MB", bytes / 1_000_000),
    }
}
