//! Text for people. Everything added is escaped, so nothing from the ledger can drive a terminal.

use std::fmt::{Display, Write};

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub(super) use crate::value::is_unsafe;
use crate::value::{Disguise, FileRef, Time, disguises};

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const OPEN: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(super) const PATH: Style = AnsiColor::Cyan.on_default();

/// A wider cell pushes its own row out of line, rather than widening every row.
const COLUMN_WIDTH_MAX: usize = 48;

pub(super) struct Text {
    written: String,
    is_coloured: bool,
}

/// Escaped text in one style. Anything that can be displayed converts to a plain one.
#[derive(Clone)]
pub(super) struct Cell {
    text: String,
    style: Style,
}

pub(super) trait Styled: Display + Sized {
    fn styled(self, style: Style) -> Cell {
        Cell { style, ..self.into() }
    }

    fn plain(self) -> Cell {
        self.into()
    }
}

impl<T: Display> Styled for T {}

impl<T: Display> From<T> for Cell {
    fn from(shown: T) -> Self {
        let mut text = shown.to_string();
        if !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            // Spaces and look-alikes stay, so that a name in a command can be pasted.
            text = escaped(&text, |disguise| disguise == Disguise::Invisible);
            text = text.replace('\n', "\\n").replace('\t', "\\t");
        }
        Self { text, style: PLAIN }
    }
}

impl Text {
    pub fn render(is_coloured: bool, render: impl FnOnce(&mut Self)) -> String {
        let mut text = Self { written: String::new(), is_coloured };
        render(&mut text);
        text.written
    }

    /// Adds to the current line.
    pub fn add(&mut self, cell: impl Into<Cell>) -> &mut Self {
        let Cell { text, style } = cell.into();
        let style = if self.is_coloured { style } else { PLAIN };
        _ = write!(self.written, "{style}{text}{style:#}");
        self
    }

    /// Adds to the current line and ends it.
    pub fn line(&mut self, cell: impl Into<Cell>) -> &mut Self {
        self.add(cell).written.push('\n');
        self
    }

    /// Adds text whose line breaks are meant.
    pub fn lines(&mut self, text: &str) -> &mut Self {
        text.lines().fold(self, |text, line| text.line(line.replace('\t', "    ")))
    }

    /// Adds aligned columns, under `headings` unless there are none.
    pub fn table(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> &mut Self {
        let headings: Vec<Cell> = headings.iter().map(|heading| heading.styled(DIM)).collect();
        self.rows(&mut Vec::new(), Some(headings).filter(|row| !row.is_empty()).into_iter().chain(rows))
    }

    /// Adds part of a table that arrives in parts. `widths` carries over, and only grows.
    pub fn rows(&mut self, widths: &mut Vec<usize>, rows: impl IntoIterator<Item = Vec<Cell>>) -> &mut Self {
        let rows: Vec<_> = rows.into_iter().collect();
        for row in &rows {
            widths.resize(widths.len().max(row.len()), 0);
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.text.width().min(COLUMN_WIDTH_MAX).max(*width);
            }
        }
        for row in rows {
            let mut gap = 0;
            for (cell, width) in row.into_iter().zip(&*widths).filter(|(_, width)| **width > 0) {
                let padding = width.saturating_sub(cell.text.width()) + 2;
                if !cell.text.is_empty() {
                    self.written.extend(std::iter::repeat_n(' ', std::mem::take(&mut gap)));
                    self.add(cell);
                }
                gap += padding;
            }
            self.written.push('\n');
        }
        self
    }
}

/// Text for an approver, in which odd spaces and look-alike letters are escaped too.
pub(super) fn spelt(text: &str) -> String {
    escaped(text, |_| true)
}

fn escaped(text: &str, is_wanted: impl Fn(Disguise) -> bool) -> String {
    let mut written = String::with_capacity(text.len());
    for (piece, disguise) in disguises(text) {
        match piece {
            _ if !disguise.is_some_and(&is_wanted) => written += piece,
            " " => written.extend(piece.escape_unicode()),
            _ => written.extend(piece.escape_default()),
        }
    }
    written
}

/// A phase, an approval, an event's type or a run's state, in the colour of what it means.
pub(super) fn state(word: impl Display) -> Cell {
    let word = word.to_string();
    let style = match word.as_str() {
        "succeeded" | "valid" | "approved" | "passed" => GOOD,
        "failed" | "rejected" | "revoked" | "stale" | "halted" | "interrupted" => BAD,
        "pending" | "waiting" | "queued" | "started" | "running" | "degraded" => OPEN,
        "cancelled" | "skipped" | "not_required" => DIM,
        _ => PLAIN,
    };
    word.styled(style)
}

/// A time in the user's zone, in a form that options such as `--since` read back.
pub(super) fn time(at: Time) -> Cell {
    local_time(at).styled(DIM)
}

/// The same, as plain text.
pub(super) fn local_time(at: Time) -> String {
    at.utc().with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M:%S").to_string()
}

/// A value on one line, cut short if it is long. A file shows as its path and the start of its digest.
pub(super) fn brief(value: &Value) -> String {
    let whole = match FileRef::from_value(value) {
        Some(file) => format!("{} ({:.12})", file.path, file.sha256),
        None => value.to_string(),
    };
    if whole.width() <= COLUMN_WIDTH_MAX {
        return whole;
    }
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(1);
        width < COLUMN_WIDTH_MAX
    };
    whole.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_display_width_and_nothing_drives_the_terminal() {
        let rows = [vec!["台本".plain(), "a\u{1b}[2J\n".plain()], vec!["x".styled(BAD), "".plain()]];
        let table =
            |is_coloured| Text::render(is_coloured, |text| _ = text.table(&["JOB", "WHY"], rows.clone()));
        assert_eq!(table(false), "JOB   WHY\n台本  a\\u{1b}[2J\\n\nx\n");
        assert!(table(true).ends_with("\u{1b}[31mx\u{1b}[0m\n"));
    }
}
