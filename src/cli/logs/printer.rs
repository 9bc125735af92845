//! Log entries as text for people: each line after the names of its job and its log.

use anstream::adapter::StripStr;

use crate::api::LogEntry;
use crate::cli::text::{DIM, Styled, Text};
use crate::contract::Id;

/// Prints entries as they come, and so also the start of a line whose end has yet to.
pub(in crate::cli) struct LogPrinter {
    /// The job or the run that was asked for. A job's own lines do not repeat its id.
    subject: Id,
    /// Only one log was asked for, so no line names it.
    is_one_log: bool,
    open_line: Option<OpenLine>,
    /// The last text ended with a carriage return, so a line feed that follows ends no further line.
    is_after_return: bool,
}

/// A line that has been begun.
struct OpenLine {
    job_id: Id,
    log: String,
    /// Drops a program's colours and cursor movements, which may span two entries.
    stripper: StripStr,
}

impl LogPrinter {
    pub fn new(subject: Id, is_one_log: bool) -> Self {
        Self { subject, is_one_log, open_line: None, is_after_return: false }
    }

    pub fn print(&mut self, text: &mut Text, entries: &[LogEntry]) {
        for entry in entries {
            if self
                .open_line
                .as_ref()
                .is_some_and(|line| line.job_id != entry.job_id || line.log != entry.log)
            {
                self.end_line(text);
            }
            // A progress bar draws each of its states after a carriage return. Here each gets a line.
            for piece in entry.text.split_inclusive(['\n', '\r']) {
                let was_after_return = std::mem::replace(&mut self.is_after_return, piece.ends_with('\r'));
                let is_idle_return = piece == "\r" && self.open_line.is_none();
                if is_idle_return {
                    self.is_after_return = was_after_return;
                } else if !(piece == "\n" && was_after_return) {
                    self.print_piece(text, entry, piece);
                }
            }
        }
    }

    pub fn is_within_line(&self) -> bool {
        self.open_line.is_some()
    }

    /// Ends the line that has been begun, if there is one, so that something else can be printed.
    pub fn end_line(&mut self, text: &mut Text) {
        if self.open_line.take().is_some() {
            text.line("");
        }
    }

    /// `piece` has no line ending, or one at its end.
    fn print_piece(&mut self, text: &mut Text, entry: &LogEntry, piece: &str) {
        if self.open_line.is_none() {
            text.add(self.label(entry).styled(DIM));
        }
        let line = self.open_line.get_or_insert_with(|| OpenLine {
            job_id: entry.job_id.clone(),
            log: entry.log.clone(),
            stripper: StripStr::new(),
        });
        let content = piece.trim_end_matches(['\n', '\r']);
        let shown: String = line.stripper.strip_next(content).collect();
        text.add(shown.replace('\t', "    "));
        if content.len() < piece.len() {
            self.end_line(text);
        }
    }

    fn label(&self, entry: &LogEntry) -> String {
        match (entry.job_id == self.subject, self.is_one_log) {
            (true, true) => String::new(),
            (true, false) => format!("{} | ", entry.log),
            (false, true) => format!("{} | ", entry.job_id),
            (false, false) => format!("{} {} | ", entry.job_id, entry.log),
        }
    }
}
