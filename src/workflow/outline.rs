//! The lines and excerpts of a JSON or YAML file that a problem quotes.

use std::ops::Range;

use super::Excerpt;
pub(super) use crate::value::outline::{ByteRanges, scan};

/// Keeps a problem in a one-line JSON file from quoting the whole file.
const CONTEXT_BYTES_MAX: usize = 200;

/// Where `words` first stand within `range` without being part of a longer name.
pub(super) fn find_words(text: &str, range: &Range<usize>, words: &str) -> Option<Range<usize>> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let within = text.get(range.clone()).filter(|_| !words.is_empty())?;
    let stands_alone = |at: &usize| {
        let joins_before = words.starts_with(is_name) && within[..*at].ends_with(is_name);
        let joins_after = words.ends_with(is_name) && within[at + words.len()..].starts_with(is_name);
        !joins_before && !joins_after
    };
    let at = range.start + within.match_indices(words).map(|(at, _)| at).find(stands_alone)?;
    Some(at..at + words.len())
}

/// The bytes of a line, which counts from 1.
pub(super) fn line_range(text: &str, line: usize) -> Range<usize> {
    let start: usize = text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
    start..text[start..].find('\n').map_or(text.len(), |length| start + length)
}

/// The line on which `range` starts.
pub(super) fn excerpt(text: &str, range: &Range<usize>) -> Option<Excerpt> {
    let (before, after) = text.split_at_checked(range.start)?;
    let lead = before.rsplit('\n').next()?;
    let rest = after.lines().next().unwrap_or_default();
    let shown_lead = &lead[lead.ceil_char_boundary(lead.len().saturating_sub(CONTEXT_BYTES_MAX))..];
    let shown_rest = &rest[..rest.floor_char_boundary(2 * CONTEXT_BYTES_MAX)];
    Some(Excerpt {
        line: memchr::memchr_iter(b'\n', before.as_bytes()).count() + 1,
        column: lead.chars().count() + 1,
        source: format!("{shown_lead}{shown_rest}"),
        marked: [shown_lead.len(), shown_lead.len() + range.len().min(shown_rest.len())],
    })
}
