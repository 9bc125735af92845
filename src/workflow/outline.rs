//! Where each value stands in the text of a JSON or YAML file.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser};

use super::Excerpt;
use crate::value::pointer;

/// Keeps a problem in a one-line JSON file from quoting the whole file.
const CONTEXT_BYTES_MAX: usize = 200;

/// A value, by its byte ranges.
#[derive(Clone)]
pub(super) struct Extent {
    /// Its key, if it is in a map.
    pub(super) key: Option<Range<usize>>,
    pub(super) value: Range<usize>,
    pub(super) is_scalar: bool,
    /// Whether it is a scalar that starts with `!`, which YAML takes for a tag and drops.
    pub(super) is_tagged: bool,
}

/// A list or map that has begun and not ended.
struct Open {
    /// The length of its own pointer.
    depth: usize,
    start: usize,
    /// The index of the next item, in a list.
    next: Option<usize>,
    /// The key whose value comes next, in a map.
    key: Option<Range<usize>>,
}

/// Visits every value with its JSON Pointer, each as it ends. An alias counts as a scalar.
pub(super) fn scan(text: &str, mut visit: impl FnMut(&str, Extent)) {
    let (mut path, mut open) = (String::new(), Vec::<Open>::new());
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let range = span.byte_range().unwrap_or_default();
        let (value, is_scalar) = match (&event, open.last_mut()) {
            (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => {
                (open.pop().map_or(0, |ended| ended.start)..range.end, false)
            }
            (Event::Scalar { value: name, .. }, Some(Open { next: None, key: key @ None, .. })) => {
                *key = Some(range);
                path = pointer::descend(&mut path, name, |path| path.clone());
                continue;
            }
            (Event::Scalar { .. } | Event::Alias { .. }, parent) => {
                enter_item(parent, &mut path);
                (range, true)
            }
            (Event::SequenceStart { .. } | Event::MappingStart { .. }, parent) => {
                enter_item(parent, &mut path);
                let next = matches!(event, Event::SequenceStart { .. }).then_some(0);
                open.push(Open { depth: path.len(), start: range.start, next, key: None });
                continue;
            }
            _ => continue,
        };
        let is_tagged = matches!(&event, Event::Scalar { tag: Some(tag), .. } if !tag.is_yaml_core_schema());
        visit(
            &path,
            Extent { key: open.last_mut().and_then(|parent| parent.key.take()), value, is_scalar, is_tagged },
        );
        path.truncate(open.last().map_or(0, |parent| parent.depth));
    }
}

fn enter_item(parent: Option<&mut Open>, path: &mut String) {
    if let Some(index) = parent.and_then(|parent| parent.next.as_mut()) {
        path.push('/');
        path.push_str(&index.to_string());
        *index += 1;
    }
}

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
