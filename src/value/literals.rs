//! The strings and numbers in JSON text, for work that must leave the rest of its bytes alone.

/// Each string, with its quotes, and each number, with its offset. Keys are strings too.
fn all(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let bytes = text.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        let start =
            at + bytes.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
        at = start + 1;
        if bytes[start] == b'"' {
            while *bytes.get(at)? != b'"' {
                at += if bytes[at] == b'\\' { 2 } else { 1 };
            }
            at += 1;
        } else {
            at += bytes[at..].iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
        }
        Some((start, &text[start..at]))
    })
}

/// The text with each literal replaced for which `replace` gives another, or `None` if it gives none.
pub(crate) fn rewrite(text: &str, replace: impl Fn(&str) -> Option<String>) -> Option<String> {
    let mut result = String::new();
    let mut copied = 0;
    for (start, literal) in all(text) {
        if let Some(replacement) = replace(literal) {
            result += &text[copied..start];
            result += &replacement;
            copied = start + literal.len();
        }
    }
    (copied > 0).then(|| result + &text[copied..])
}
