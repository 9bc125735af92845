//! `jobledger search`

use super::output::CsvArgs;
use super::text::{Cell, DIM, PATH, Styled, time};
use super::{Context, Exit};
use crate::{Result, api::SearchLedger, ledger::Hit};

const CSV_COLUMNS: [&str; 10] =
    ["position", "at", "run_id", "job_id", "kind", "pointer", "path", "sha256", "line", "text"];
/// The first page is short, so that it comes at once.
const FIRST_PAGE_HITS: usize = 100;
const PAGE_HITS: usize = 10_000;

/// Find text in ids, reasons, values, logs and text files, newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger search 'connection refused'
  jobledger search 潮汐 --limit 5
  jobledger search invoice --json | jq -r .run_id | uniq

TEXT is plain text, and case counts only if it has a capital letter. --json prints a line for each hit.
Like grep, it exits with 1 if it finds nothing.")]
pub(super) struct SearchArgs {
    /// A word, or a few words from one line
    text: String,
    /// Only the newest N hits
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    csv: CsvArgs,
}

impl SearchArgs {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let client = context.client()?;
        let out = &context.out;
        let wanted = self.limit.unwrap_or(usize::MAX);
        let mut found = 0;
        let mut before = None;
        let mut widths = Vec::new();
        while found < wanted && !out.is_closed() {
            let size = if before.is_none() { FIRST_PAGE_HITS } else { PAGE_HITS };
            let limit = Some(size.min(wanted - found));
            let mut page = client.send(SearchLedger { text: self.text.clone(), before, limit })?;
            page.hits.truncate(wanted - found);
            found += page.hits.len();
            match (self.csv.is_wanted, before) {
                (true, None) => out.csv(&CSV_COLUMNS, &page.hits),
                (true, Some(_)) => out.csv_rows(&CSV_COLUMNS, &page.hits),
                (false, _) if out.is_json => out.json_lines(&page.hits),
                (false, _) => out.text(|text| _ = text.rows(&mut widths, page.hits.iter().map(row))),
            }
            before = page.next;
            if before.is_none() {
                break;
            }
        }
        if found > 0 {
            return Ok(Exit::Done);
        }
        out.note(|note| _ = note.line("no hits".styled(DIM)));
        Ok(Exit::Failed)
    }
}

fn row(hit: &Hit) -> Vec<Cell> {
    let subject = hit.job_id.as_ref().or(hit.run_id.as_ref()).map_or_else(|| "-".styled(DIM), Styled::plain);
    let mut place = hit.path.clone().or(hit.pointer.clone()).unwrap_or_else(|| hit.kind.to_string());
    if let Some(line) = hit.line {
        place += &format!(":{line}");
    }
    vec![hit.position.styled(DIM), time(hit.at), subject, place.styled(PATH), (&hit.text).plain()]
}
