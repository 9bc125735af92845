//! Standard output and standard error: JSON for programs, text for people.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::{os::unix::fs::PermissionsExt, path::Path, sync::OnceLock};

use anstream::{AutoStream, ColorChoice};
use serde::Serialize;
use serde_json::json;

use super::inputs::folder_of;
use super::problems;
use super::text::{BAD, BOLD, Cell, DIM, Styled, Text};
use crate::value::{Disguise, csv_of, disguises, to_value};
use crate::workflow::Problem;
use crate::{Code, Error, Result};

pub(super) struct Output {
    pub is_json: bool,
    /// The first failure to write standard output. Nothing is written after it.
    failure: OnceLock<io::Error>,
}

// The option of each command that can print a table for a spreadsheet.
#[derive(clap::Args)]
pub(super) struct CsvArgs {
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(id = "csv", long = "csv", conflicts_with = "json")]
    pub is_wanted: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, failure: OnceLock::new() }
    }

    /// Prints a command's result: `reply` with `--json`, and otherwise what `render` writes.
    pub fn print(&self, reply: &impl Serialize, render: impl FnOnce(&mut Text)) {
        if self.is_json { self.json(reply) } else { self.text(render) }
    }

    /// Prints a list of `things`: as JSON, or as a table if there are any.
    pub fn list<T: Serialize>(
        &self,
        items: &[T],
        things: &str,
        headings: &[&str],
        row: impl Fn(&T) -> Vec<Cell>,
    ) {
        self.print(&items, |text| {
            if items.is_empty() {
                self.note(|note| _ = note.line(format_args!("no {things}").styled(DIM)));
            } else {
                text.table(headings, items.iter().map(row));
            }
        });
    }

    /// Prints one indented JSON document.
    pub fn json(&self, value: &impl Serialize) {
        self.json_text(serde_json::to_string_pretty(value).expect("our types have only text keys") + "\n");
    }

    /// Prints one JSON document a line.
    pub fn json_lines(&self, values: &[impl Serialize]) {
        let line = |value| serde_json::to_string(value).expect("our types have only text keys") + "\n";
        self.json_text(values.iter().map(line).collect());
    }

    /// Prints a header, and a row for each item. A column names a field of its JSON form, with dots to go deeper.
    pub fn csv(&self, columns: &[&str], items: &[impl Serialize]) {
        self.csv_text(&csv_of(columns, items.iter().map(to_value), true));
    }

    /// Prints more rows under the header that [`Output::csv`] has printed.
    pub fn csv_rows(&self, columns: &[&str], items: &[impl Serialize]) {
        self.csv_text(&csv_of(columns, items.iter().map(to_value), false));
    }

    /// Prints CSV as it is, or escaped if a terminal shows it.
    pub fn csv_text(&self, csv: &str) {
        if io::stdout().is_terminal() {
            self.text(|text| _ = text.lines(csv));
        } else {
            self.bytes(csv.as_bytes());
        }
    }

    pub fn text(&self, render: impl FnOnce(&mut Text)) {
        self.bytes(Text::render(AutoStream::choice(&io::stdout()) != ColorChoice::Never, render).as_bytes());
    }

    /// Writes standard output as it is.
    pub fn bytes(&self, bytes: &[u8]) {
        let mut stdout = io::stdout().lock();
        if !self.is_closed()
            && let Err(failure) = stdout.write_all(bytes).and_then(|()| stdout.flush())
        {
            _ = self.failure.set(failure);
        }
    }

    /// Tells the person something on standard error, where it mixes with no result.
    pub fn note(&self, render: impl FnOnce(&mut Text)) {
        let text = Text::render(AutoStream::choice(&io::stderr()) != ColorChoice::Never, render);
        _ = io::stderr().write_all(text.as_bytes());
    }

    pub fn error(&self, error: &Error) {
        if self.is_json {
            self.json(&json!({"error": error}));
        }
        let is_unseen = self.is_closed() || io::stderr().is_terminal() && !io::stdout().is_terminal();
        if !self.is_json || is_unseen {
            self.note(|text| {
                let found = Problem::all_in(error);
                problems::render(text, &found);
                text.add(format_args!("error[{}]", error.code().name()).styled(BAD)).add(": ");
                if found.is_empty() {
                    text.lines(error.message()).add("hint".styled(BOLD)).add(": ").lines(error.hint());
                } else {
                    text.line(problems::tally(&found));
                }
            });
        }
    }

    /// Whether nobody is reading any more, so that a stream should end.
    pub fn is_closed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Fails if output was lost, unless its reader chose to stop.
    pub fn finish(&self) -> Result<()> {
        let failure = self.failure.get().filter(|failure| failure.kind() != ErrorKind::BrokenPipe);
        failure.map_or(Ok(()), |failure| Err(Error::io("write standard output", failure)))
    }

    /// JSON allows some characters that a terminal obeys or does not draw. Escaped, they mean the same.
    fn json_text(&self, json: String) {
        if json.is_ascii() && !json.contains('\u{7f}') {
            return self.bytes(json.as_bytes());
        }
        let mut escaped = String::with_capacity(json.len());
        for (piece, disguise) in disguises(&json) {
            if disguise == Some(Disguise::Invisible) {
                escaped.extend(piece.encode_utf16().map(|unit| format!("\\u{unit:04x}")));
            } else {
                escaped += piece;
            }
        }
        self.bytes(escaped.as_bytes());
    }
}

impl Write for &Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes(bytes);
        if self.is_closed() { Err(ErrorKind::BrokenPipe.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a file that must not exist yet. It appears only once it is whole and durable.
pub(super) fn write_new(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let write = || {
        let mut file = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(mode))
            .tempfile_in(folder_of(path))?;
        file.write_all(bytes).and_then(|()| file.as_file().sync_data())?;
        file.persist_noclobber(path).map(drop).map_err(|refusal| refusal.error)
    };
    write().map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => Error::new(Code::AlreadyExists, format!("{} exists", path.display()))
            .with_hint("name a new path, or remove that one"),
        _ => Error::io(format_args!("write {}", path.display()), cause),
    })
}
