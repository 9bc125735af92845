//! Unquoted words that read as numbers, but may be meant as text: the version `1.10`, the commit `1234e56`.
//!
//! A number does not keep its spelling, so where no schema says which is meant, such a word is refused.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{canonical, outline};
use crate::{Code, Error, Result};

/// Refuses `word` if it was read as a number that is written otherwise. `quoted` is the way to give it as text.
pub(crate) fn check_spelling(word: &str, read: &Value, quoted: &str) -> Result<()> {
    if !is_respelt(word, read) {
        return Ok(());
    }
    let number = String::from_utf8_lossy(&canonical(read)).into_owned();
    Err(Error::new(Code::BadInput, format!("`{word}` would be stored as the number {number}"))
        .with_hint(format!("write {quoted} for the text, or {number} for the number")))
}

/// The same for each value of `document` whose JSON Pointer `is_data` accepts. `text` is the document's
/// source. Returns each refusal with its pointer.
pub(crate) fn respelt_numbers(
    text: &str,
    document: &Value,
    is_data: fn(&str) -> bool,
) -> Vec<(String, Error)> {
    let mut found = Vec::new();
    // In JSON, text always has quotes, so a number is meant as one.
    if serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return found;
    }
    outline::scan(text, |path, extent| {
        let (Some(word), Some(read)) = (text.get(extent.value), document.pointer(path)) else { return };
        // An alias is judged where its anchor is.
        if read.is_number()
            && !word.starts_with('*')
            && is_data(path)
            && let Err(error) = check_spelling(word, read, &format!("\"{word}\""))
        {
            found.push((path.to_owned(), error));
        }
    });
    found
}

/// Whether `word` was read as a number, and could not be told from that number again.
pub(crate) fn is_respelt(word: &str, read: &Value) -> bool {
    let Value::Number(number) = read else { return false };
    if word == number.to_string() || word.as_bytes() == canonical(read) {
        return false;
    }
    // Programs print `1e-05` and `1.0E+20`, and people write `.5`. No version or id looks like these.
    let has_signed_exponent = ["e-", "e+", "E-", "E+"].iter().any(|mark| word.contains(mark));
    let lacks_only_a_zero = word.starts_with('.') && format!("0{word}") == number.to_string();
    !has_signed_exponent && !lacks_only_a_zero
}
