//! JSON Pointers (RFC 6901), kept as text.

use std::borrow::Cow;

use json_patch::jsonptr::{Pointer, Token};
use serde_json::{Map, Value};

use crate::{Code, Error, Result};

/// As a list it is compared in place. The search for a lone character costs more than a short segment.
const SLASH: [char; 1] = ['/'];

/// Refuses text that is not a JSON Pointer.
pub fn check(pointer: &str) -> Result<()> {
    Pointer::parse(pointer).map(drop).map_err(|_| {
        Error::new(Code::BadPointer, format!("`{pointer}` is not a JSON Pointer")).with("path", pointer)
    })
}

/// Whether `path` is `ancestor` or lies beneath it.
pub(crate) fn is_within(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The segments of a pointer, still escaped.
pub fn segments(pointer: &str) -> impl Iterator<Item = &str> {
    pointer.split(SLASH).skip(1)
}

/// The key that a pointer starts with and the pointer that follows it, unless it names the root.
pub(crate) fn split_first(pointer: &str) -> Option<(Cow<'_, str>, &str)> {
    let rest = pointer.strip_prefix('/')?;
    let (first, within) = rest.split_at(rest.bytes().position(|byte| byte == b'/').unwrap_or(rest.len()));
    Some((unescape(first), within))
}

/// Only that key.
pub(crate) fn first(pointer: &str) -> Option<Cow<'_, str>> {
    split_first(pointer).map(|(first, _)| first)
}

/// The pointer itself, then each of its ancestors up to the root.
pub fn ancestors(pointer: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(pointer), |path| path.rsplit_once(SLASH).map(|(parent, _)| parent))
}

/// Runs `visit` with `path` extended by one key or index.
pub(crate) fn descend<T>(path: &mut String, key: &str, visit: impl FnOnce(&mut String) -> T) -> T {
    let length = path.len();
    path.push('/');
    path.push_str(Token::new(key).encoded());
    let result = visit(path);
    path.truncate(length);
    result
}

/// The value at `pointer`, as [`Value::pointer`] finds it, but without allocating.
pub fn get<'v>(document: &'v Value, pointer: &str) -> Option<&'v Value> {
    let root = (pointer.is_empty() || pointer.starts_with('/')).then_some(document)?;
    segments(pointer).try_fold(root, |place, segment| match place {
        Value::Object(fields) => fields.get(&*unescape(segment)),
        Value::Array(items) => items.get(index(segment)?),
        _ => None,
    })
}

/// Stores `value` at `pointer`, making missing parents as objects. `-` appends to an array.
pub fn set(document: &mut Value, pointer: &str, value: Value) -> Result<()> {
    check(pointer)?;
    let mut place = document;
    for segment in segments(pointer) {
        if place.is_null() {
            *place = Value::Object(Map::new());
        }
        place = match place {
            Value::Object(fields) => fields.entry(unescape(segment)).or_insert(Value::Null),
            Value::Array(items) => {
                let index = if segment == "-" { Some(items.len()) } else { index(segment) };
                let Some(index) = index.filter(|index| *index <= items.len()) else {
                    return Err(dead_end(pointer, segment, &format!("a list of {}", items.len())));
                };
                if index == items.len() {
                    items.push(Value::Null);
                }
                &mut items[index]
            }
            _ => return Err(dead_end(pointer, segment, "a value that is not an object")),
        };
    }
    *place = value;
    Ok(())
}

/// Takes out the value at `pointer`, if there is one.
pub fn remove(document: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, last) = pointer.rsplit_once('/')?;
    match document.pointer_mut(parent)? {
        Value::Object(fields) => fields.remove(&*unescape(last)),
        Value::Array(items) => index(last).filter(|at| *at < items.len()).map(|at| items.remove(at)),
        _ => None,
    }
}

pub(crate) fn unescape(segment: &str) -> Cow<'_, str> {
    let escaped = segment.bytes().any(|byte| byte == b'~').then(|| Token::from_encoded(segment).ok());
    escaped.flatten().map_or(segment.into(), |token| token.decoded().into_owned().into())
}

fn index(segment: &str) -> Option<usize> {
    segment.parse().ok().filter(|index: &usize| index.to_string() == segment)
}

fn dead_end(pointer: &str, segment: &str, found: &str) -> Error {
    Error::new(Code::BadPointer, format!("cannot set {pointer}: there is no `{segment}` in {found}"))
        .with_hint("set the parent as a whole, or append to a list with /-")
        .with("path", pointer)
}
