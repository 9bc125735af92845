//! Where each value stands in the text of a JSON or YAML file.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser};

use super::pointer;

/// A value, by its byte ranges.
#[derive(Clone)]
pub(crate) struct ByteRanges {
    /// Its key, if it is in a map.
    pub(crate) key: Option<Range<usize>>,
    pub(crate) value: Range<usize>,
    pub(crate) is_scalar: bool,
    /// Whether it is a scalar that starts with `!`, which YAML takes for a tag and drops.
    pub(crate) is_tagged: bool,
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
pub(crate) fn scan(text: &str, mut visit: impl FnMut(&str, ByteRanges)) {
    let mut path = String::new();
    let mut open = Vec::<Open>::new();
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
            ByteRanges {
                key: open.last_mut().and_then(|parent| parent.key.take()),
                value,
                is_scalar,
                is_tagged,
            },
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
