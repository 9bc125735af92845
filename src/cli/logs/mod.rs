//! `jobledger logs`

mod printer;

use super::Context;
use super::text::{DIM, Styled};
use crate::Result;
use crate::api::GetLogs;
use crate::contract::Id;
pub(super) use printer::LogPrinter;

/// How long each request of `--follow` waits for more.
const WAIT_SECONDS: u64 = 30;

/// Print what a job or a run's jobs have printed, been asked and replied, also while they work
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger logs week-12 --follow
  jobledger logs week-12.report.1 --only prompt
  jobledger logs week-12 --only stdout,stderr --json | jq -j .text")]
pub(super) struct LogsArgs {
    /// A job, or a run with all of its jobs
    #[arg(value_name = "JOB|RUN")]
    id: Id,
    /// Stay, and print the output as it comes, until the job or the run has ended or stopped
    #[arg(long, short)]
    follow: bool,
    /// Only the logs of these names: stdout, stderr, prompt, reasoning, reply, actions or another that a job stored
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
}

impl LogsArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let out = &context.out;
        let mut request = GetLogs {
            only: (!self.only.is_empty()).then(|| self.only.join(",")),
            wait: self.follow.then_some(WAIT_SECONDS),
            ..GetLogs::new(self.id.clone())
        };
        let mut printer = LogPrinter::new(self.id.clone(), self.only.len() == 1);
        let mut is_empty = true;
        loop {
            let page = client.send(request.clone())?;
            let is_last = page.done || !page.more && !self.follow;
            is_empty &= page.entries.is_empty();
            if out.is_json {
                out.json_lines(&page.entries);
            } else {
                out.text(|text| {
                    printer.print(text, &page.entries);
                    if is_last {
                        printer.end_line(text);
                    }
                });
            }
            if is_last || out.is_closed() {
                break;
            }
            request.after = Some(page.next);
        }
        if is_empty && !out.is_json {
            let named = request.only.map(|only| format!(" named {only}")).unwrap_or_default();
            out.note(|note| _ = note.line(format_args!("{} has no logs{named}", self.id).styled(DIM)));
        }
        Ok(())
    }
}
