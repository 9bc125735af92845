//! Unified diffs: how they are written, and how they are read for drawing.
//!
//! Only a line feed ends a line, so a carriage return is part of its line and shows as a difference.

use std::fmt::Write;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, DiffTag};

use super::look_alikes;
use crate::value::is_default;

const CONTEXT_LINES: usize = 3;
/// After this a diff is still exact, but may be longer than it need be.
pub(super) const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// A field or a file that differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UnifiedDiff {
    /// A key of `fields`, or a file's path.
    pub name: String,
    /// For a file: the field that refers to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field: Option<String>,
    /// A unified diff without its header. A line that starts with `\` tells what the others cannot show,
    /// such as a change of mode or a letter that looks like the one it replaces.
    pub diff: String,
}

/// One line of a unified diff, without its sign.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DiffLine<'a> {
    Removed(&'a str),
    Added(&'a str),
    Same(&'a str),
    Note(&'a str),
    /// The start of a hunk, or a line of git's own.
    Header(&'a str),
}

impl UnifiedDiff {
    /// The difference between two texts. An empty one stands for a side that is absent.
    pub(crate) fn between(name: &str, old: &str, new: &str) -> Self {
        let old_lines: Vec<_> = old.split_inclusive('\n').collect();
        let new_lines: Vec<_> = new.split_inclusive('\n').collect();
        let deadline = Some(Instant::now() + DIFF_TIMEOUT);
        let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old_lines, &new_lines, deadline);
        let endings_differ = !old.is_empty() && !new.is_empty() && old.ends_with('\n') != new.ends_with('\n');

        let mut diff = String::new();
        for hunk in similar::group_diff_ops(steps, CONTEXT_LINES) {
            _ = writeln!(diff, "{}", UnifiedHunkHeader::new(&hunk));
            let mut write = |sign: char, lines: &[&str]| {
                for line in lines {
                    _ = writeln!(diff, "{sign}{}", line.strip_suffix('\n').unwrap_or(line));
                    if endings_differ && !line.ends_with('\n') {
                        diff += "\\ No newline at the end\n";
                    }
                }
            };
            for step in &hunk {
                if step.tag() == DiffTag::Equal {
                    write(' ', &old_lines[step.old_range()]);
                } else {
                    write('-', &old_lines[step.old_range()]);
                    write('+', &new_lines[step.new_range()]);
                }
            }
        }
        Self { name: name.to_owned(), field: None, diff: look_alikes::annotate(&diff) }
    }

    /// Puts a note before the lines.
    pub(super) fn note(&mut self, note: &str) {
        self.diff.insert_str(0, &format!("\\ {}\n", note.replace('\n', "\\n")));
    }
}

impl DiffLine<'_> {
    /// Whether it heads a hunk of a text that has one line or none, which needs no numbers.
    pub(crate) fn is_obvious_start(&self) -> bool {
        matches!(self, Self::Header(line) if line.starts_with("@@ -1 ") || line.starts_with("@@ -0,0 "))
    }
}

/// Reads a diff of ours, or one of git's.
pub(crate) fn diff_lines(diff: &str) -> impl Iterator<Item = DiffLine<'_>> {
    // Git's own lines before a file's first hunk begin with signs too.
    let mut is_before_hunks = false;
    diff.split_terminator('\n').map(move |line| {
        is_before_hunks = line.starts_with("diff ") || is_before_hunks && !line.starts_with("@@");
        match line.split_at_checked(1) {
            _ if is_before_hunks => DiffLine::Header(line),
            Some(("-", rest)) => DiffLine::Removed(rest),
            Some(("+", rest)) => DiffLine::Added(rest),
            Some((" ", rest)) => DiffLine::Same(rest),
            Some(("\\", rest)) => DiffLine::Note(rest.trim_start()),
            _ => DiffLine::Header(line),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_read_alike_get_a_note() {
        for (old, new, expected) in [
            ("a\n", "a", "-a\n+a\n\\ No newline at the end\n"),
            ("a\n", "a\r\n", "-a\n+a\r\n"),
            ("a\rb", "a\rc", "-a\rb\n+a\rc\n"),
            ("pay", "p\u{430}y", "-pay\n+p\u{430}y\n\\ U+0061 became U+0430\n"),
            ("入力", "入カ", "-入力\n+入カ\n\\ U+529B became U+30AB\n"),
            ("\u{e9}", "e\u{301}", "-\u{e9}\n+e\u{301}\n\\ U+00E9 became U+0065 U+0301\n"),
            ("\tx", "  x", "-\tx\n+  x\n\\ U+0009 became U+0020 U+0020\n"),
            ("☀", "☀\u{fe0f}", "-☀\n+☀\u{fe0f}\n\\ U+FE0F was added\n"),
            ("12 min", "90 min", "-12 min\n+90 min\n"),
            ("潮の話", "潮と月の話", "-潮の話\n+潮と月の話\n"),
        ] {
            assert_eq!(UnifiedDiff::between("", old, new).diff, format!("@@ -1 +1 @@\n{expected}"));
        }
    }
}
