//! `--stream`: the output of a run's jobs on standard error, among the lines of progress.

use crate::Result;
use crate::api::{Client, GetLogs};
use crate::cli::logs::LogPrinter;
use crate::cli::output::Output;
use crate::contract::Id;
use crate::engine::logs::LogCursor;

/// What jobs say as they work. Prompts and reports would bury that.
const STREAMED: &str = "stdout,stderr,output,reasoning,reply,actions";

pub(super) struct OutputStream<'a> {
    out: &'a Output,
    request: GetLogs,
    printer: LogPrinter,
}

impl<'a> OutputStream<'a> {
    /// The output of the jobs that have not finished by `position`.
    pub fn new(out: &'a Output, run_id: &Id, position: u64) -> Self {
        let request = GetLogs {
            after: Some(LogCursor::after(position).to_text()),
            only: Some(STREAMED.to_owned()),
            ..GetLogs::new(run_id.clone())
        };
        Self { out, request, printer: LogPrinter::new(run_id.clone(), false) }
    }

    /// Prints all that has come since the last call.
    pub async fn catch_up(&mut self, client: &Client) -> Result<()> {
        loop {
            let page = client.send_async(self.request.clone()).await?;
            self.out.note(|text| self.printer.print(text, &page.entries));
            self.request.after = Some(page.next);
            if !page.more {
                return Ok(());
            }
        }
    }

    /// Whether the last line that was printed has yet to end.
    pub fn is_within_line(&self) -> bool {
        self.printer.is_within_line()
    }

    /// Makes way for a line of progress.
    pub fn end_line(&mut self) {
        self.out.note(|text| self.printer.end_line(text));
    }
}

impl Drop for OutputStream<'_> {
    fn drop(&mut self) {
        self.end_line();
    }
}
