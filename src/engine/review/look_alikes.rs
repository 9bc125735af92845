//! Notes for the changes in a diff that the eye may not catch.
//!
//! No table of look-alikes is complete, so a change gets a note whenever it might be one. The note gives
//! the characters' numbers, and the lines themselves stay as readable as they were.

use std::time::Instant;

use indexmap::IndexSet;
use similar::{Algorithm, DiffTag};
use unicode_width::UnicodeWidthChar;

use super::unified::{DIFF_TIMEOUT, DiffLine, diff_lines};
use crate::value::code_point;

/// The most notes for one block of changed lines.
const NOTES_MAX: usize = 6;
/// The most numbers for one side of a note.
const CODE_POINTS_MAX: usize = 8;
/// A larger block is compared line by line, since comparing it whole would take too long.
const BLOCK_BYTES_MAX: usize = 8 << 10;

/// The diff, with notes after each block of lines that replace others.
pub(super) fn annotate(diff: &str) -> String {
    let deadline = Instant::now() + DIFF_TIMEOUT;
    let mut annotated = String::with_capacity(diff.len());
    let mut removed = Vec::new();
    let mut added = Vec::new();
    let mut ends_without_newline = false;
    let mut lines = diff.split_inclusive('\n').zip(diff_lines(diff)).peekable();
    while let Some((whole, line)) = lines.next() {
        annotated += whole;
        match line {
            DiffLine::Removed(text) => removed.push(text),
            DiffLine::Added(text) => added.push(text),
            DiffLine::Note(_) => ends_without_newline = true,
            DiffLine::Same(_) | DiffLine::Header(_) => {}
        }
        if matches!(lines.peek(), Some((_, DiffLine::Removed(_) | DiffLine::Added(_) | DiffLine::Note(_)))) {
            continue;
        }
        if !removed.is_empty() && removed == added && !ends_without_newline {
            // Git's diff has had its secrets masked, and its stray bytes replaced.
            annotated += "\\ These lines differ in a secret, or in bytes that are not UTF-8\n";
        }
        for note in block_notes(&removed, &added, deadline) {
            annotated += &format!("\\ {note}\n");
        }
        removed.clear();
        added.clear();
        ends_without_newline = false;
    }
    annotated
}

/// What tells two names apart, if nothing does but characters that may look alike.
pub(super) fn between_names(old: &str, new: &str) -> Option<String> {
    if old.is_ascii() && new.is_ascii() {
        return None;
    }
    let changes = changes(old, new, Instant::now() + DIFF_TIMEOUT);
    let notes: Option<Vec<_>> = changes.iter().map(|(old, new)| note(old, new)).collect();
    notes.filter(|notes| !notes.is_empty()).map(crate::error::listed)
}

fn block_notes(removed: &[&str], added: &[&str], deadline: Instant) -> Vec<String> {
    if removed.is_empty() || added.is_empty() {
        return Vec::new();
    }
    let blocks = [removed.join("\n"), added.join("\n")];
    let pairs: Vec<(&str, &str)> = if blocks.iter().all(|block| block.len() <= BLOCK_BYTES_MAX) {
        vec![(&blocks[0], &blocks[1])]
    } else {
        removed.iter().copied().zip(added.iter().copied()).collect()
    };
    let is_plain = |text: &str| text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~'));
    let mut notes = IndexSet::new();
    for (old, new) in pairs.into_iter().filter(|(old, new)| !is_plain(old) || !is_plain(new)) {
        notes.extend(changes(old, new, deadline).iter().filter_map(|(old, new)| note(old, new)));
    }
    let more = notes.len().saturating_sub(NOTES_MAX);
    let mut notes: Vec<_> = notes.into_iter().take(NOTES_MAX).collect();
    if more > 0 {
        notes.push(format!("and {more} more changes of this kind"));
    }
    notes
}

/// Each run of characters that differs: as it was, and as it is.
fn changes(old: &str, new: &str, deadline: Instant) -> Vec<(Vec<char>, Vec<char>)> {
    let old: Vec<char> = old.chars().collect();
    let new: Vec<char> = new.chars().collect();
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
    let steps = steps.iter().filter(|step| step.tag() != DiffTag::Equal);
    steps.map(|step| (old[step.old_range()].to_vec(), new[step.new_range()].to_vec())).collect()
}

/// Describes one change, unless it is plain to see.
fn note(old: &[char], new: &[char]) -> Option<String> {
    let is_ascii = |side: &[char]| side.iter().all(char::is_ascii);
    let is_indent = |side: &[char]| !side.is_empty() && side.iter().all(|c| matches!(c, ' ' | '\t'));
    let drawn = |side: &[char]| side.iter().filter(|c| c.width() != Some(0)).count();
    let has_undrawn = |side: &[char]| side.iter().any(|c| matches!(c.width(), Some(0) | None) && *c != '\n');
    let may_look_alike = if !old.is_empty() && !new.is_empty() && has_undrawn(old) != has_undrawn(new) {
        // Text can imitate the way in which a hidden character is spelt out.
        true
    } else if is_ascii(old) && is_ascii(new) {
        is_indent(old) && is_indent(new)
    } else if drawn(old) == drawn(new) {
        true
    } else {
        // One sign can pass for a few, as `ﬁ` does for `fi`.
        let lengths = [drawn(old).min(drawn(new)), drawn(old).max(drawn(new))];
        is_ascii(old) != is_ascii(new) && matches!(lengths, [1, 2 | 3])
    };
    if !may_look_alike {
        return None;
    }
    Some(match (old, new) {
        ([], _) => format!("{} was added", numbers(new)),
        (_, []) => format!("{} was removed", numbers(old)),
        _ => format!("{} became {}", numbers(old), numbers(new)),
    })
}

fn numbers(chars: &[char]) -> String {
    let mut numbers: Vec<_> = chars.iter().copied().take(CODE_POINTS_MAX).map(code_point).collect();
    if chars.len() > CODE_POINTS_MAX {
        numbers.push("…".into());
    }
    numbers.join(" ")
}
