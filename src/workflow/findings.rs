//! Collects problems by their JSON Pointers, and works out their lines only at the end.

mod key_order;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

pub(super) use key_order::KeyOrder;

use super::outline::{self, ByteRanges};
use super::{Problem, Severity};
use crate::value::pointer;
use crate::{Code, Error};

/// Bounds the report, and the searches for similar names that go into it.
pub(super) const PROBLEMS_MAX: usize = 100;

/// A spot in one of the files that were read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Place {
    file: usize,
    pointer: String,
    focus: Focus,
    /// Each narrows the spot, if it can be found there.
    words: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Focus {
    #[default]
    Value,
    Key,
    /// The file is plain text, or does not parse.
    Text,
    /// A line, from a column on.
    Line(usize, usize),
}

impl Place {
    pub(super) fn at(&self, key: impl ToString) -> Self {
        let pointer = pointer::descend(&mut self.pointer.clone(), &key.to_string(), |path| path.clone());
        Self { file: self.file, pointer, ..Self::default() }
    }

    /// The key itself, as opposed to its value.
    pub(super) fn key(&self, key: &str) -> Self {
        self.at(key).as_key()
    }

    pub(super) fn as_key(&self) -> Self {
        Self { focus: Focus::Key, ..self.clone() }
    }

    pub(super) fn below(&self, pointer: &str) -> Self {
        Self { file: self.file, pointer: format!("{}{pointer}", self.pointer), ..Self::default() }
    }

    pub(super) fn near(&self, words: &str) -> Self {
        let mut place = self.clone();
        place.words.push(words.to_owned());
        place
    }

    pub(super) fn as_text(&self) -> Self {
        Self { focus: Focus::Text, ..self.clone() }
    }

    /// A line of the file, if the place is a whole file.
    pub(super) fn line(&self, line: usize, column: usize) -> Self {
        let focus = if self.pointer.is_empty() { Focus::Line(line, column) } else { self.focus };
        Self { focus, ..self.clone() }
    }
}

/// An error about a workflow, with its fix.
pub(super) fn fault(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new(Code::BadWorkflow, message).with_hint(hint)
}

#[derive(Default)]
pub(super) struct Findings {
    files: Vec<File>,
    found: Vec<(Severity, Place, Error)>,
    errors: usize,
}

struct File {
    name: String,
    text: Option<String>,
    /// Read on first use, since only the schemas of model steps need it.
    key_order: OnceCell<KeyOrder>,
}

impl Findings {
    /// Registers a file, and returns the place of its root.
    pub(super) fn add_file(&mut self, name: &str, text: Option<String>) -> Place {
        self.files.push(File { name: name.to_owned(), text, key_order: OnceCell::new() });
        Place { file: self.files.len() - 1, ..Place::default() }
    }

    /// What was written at a place, with its keys in their order.
    pub(super) fn key_order(&self, place: &Place) -> Option<&KeyOrder> {
        let file = self.files.get(place.file)?;
        let text = file.text.as_deref()?;
        file.key_order.get_or_init(|| KeyOrder::read(text)).at(&place.pointer)
    }

    pub(super) fn error(&mut self, place: Place, error: Error) {
        self.add(Severity::Error, place, error);
    }

    pub(super) fn warn(&mut self, place: Place, error: Error) {
        self.add(Severity::Warning, place, error);
    }

    pub(super) fn add(&mut self, severity: Severity, place: Place, error: Error) {
        let count = if severity == Severity::Error { self.errors } else { self.found.len() - self.errors };
        let is_same = |(_, at, known): &(_, Place, Error)| *at == place && known.message() == error.message();
        if count < PROBLEMS_MAX && !self.found.iter().any(is_same) {
            self.errors += usize::from(severity == Severity::Error);
            self.found.push((severity, place, error));
        }
    }

    /// The value, or `None` once its error is recorded.
    pub(super) fn ok<T>(&mut self, place: &Place, result: crate::Result<T>) -> Option<T> {
        result.map_err(|error| self.error(place.clone(), error)).ok()
    }

    pub(super) fn has_errors(&self) -> bool {
        self.errors > 0
    }

    pub(super) fn error_count(&self) -> usize {
        self.errors
    }

    pub(super) fn has_error_at(&self, place: &Place) -> bool {
        self.found.iter().any(|(severity, at, _)| *severity == Severity::Error && at == place)
    }

    /// Whether further errors would be dropped, so that looking for them is wasted.
    pub(super) fn is_full(&self) -> bool {
        self.errors >= PROBLEMS_MAX
    }

    /// The problems, by file and then by line.
    pub(super) fn into_problems(self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (file, File { name, text, .. }) in self.files.iter().enumerate() {
            let found: Vec<_> = self.found.iter().filter(|(_, place, _)| place.file == file).collect();
            let extents =
                extents(text.as_deref().unwrap_or_default(), found.iter().map(|(_, place, _)| place));
            let first = problems.len();
            problems.extend(found.into_iter().map(|(severity, place, error)| {
                Problem {
                    severity: *severity,
                    message: error.message().to_owned(),
                    hint: error.hint().to_owned(),
                    file: name.clone(),
                    path: pointer::ancestors(&place.pointer)
                        .find(|path| extents.contains_key(path))
                        .unwrap_or(&place.pointer)
                        .to_owned(),
                    excerpt: text
                        .as_ref()
                        .and_then(|text| outline::excerpt(text, &locate(text, place, &extents)?)),
                }
            }));
            problems[first..].sort_by_key(|problem| problem.excerpt.as_ref().map(|at| (at.line, at.column)));
        }
        problems
    }
}

fn extents<'p>(text: &str, places: impl Iterator<Item = &'p Place>) -> HashMap<&'p str, ByteRanges> {
    let parsed = places.filter(|place| matches!(place.focus, Focus::Key | Focus::Value));
    let wanted: HashSet<&str> = parsed.flat_map(|place| pointer::ancestors(&place.pointer)).collect();
    let mut extents = HashMap::new();
    if !wanted.is_empty() {
        outline::scan(text, |path, extent| extents.extend(wanted.get(path).map(|path| (*path, extent))));
    }
    extents
}

/// A shorthand or a missing key leaves a pointer without a value, and then its nearest ancestor stands in.
fn locate(text: &str, place: &Place, extents: &HashMap<&str, ByteRanges>) -> Option<Range<usize>> {
    let whole =
        |range: Range<usize>| ByteRanges { key: None, value: range, is_scalar: true, is_tagged: false };
    let extent = match place.focus {
        Focus::Text => whole(0..text.len()),
        Focus::Line(line, column) => {
            let line = outline::line_range(text, line);
            let lead = text[line.clone()].chars().take(column.saturating_sub(1));
            whole(line.start + lead.map(char::len_utf8).sum::<usize>()..line.end)
        }
        Focus::Key | Focus::Value => {
            pointer::ancestors(&place.pointer).find_map(|path| extents.get(path))?.clone()
        }
    };
    let narrowed = place.words.iter().fold(None, |range: Option<Range<usize>>, words| {
        outline::find_words(text, range.as_ref().unwrap_or(&extent.value), words).or(range)
    });
    let shows_value = place.focus != Focus::Key && extent.is_scalar && !extent.value.is_empty();
    Some(narrowed.or(extent.key.filter(|_| !shows_value)).unwrap_or(extent.value))
}
