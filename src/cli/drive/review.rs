//! A review, as an approver sees it at the terminal.

use crate::api::{Review, ReviewedFile, Since};
use crate::cli::text::{BOLD, DIM, GOOD, PATH, PLAIN, Styled, Text};

/// How much is shown until the approver asks for it in full.
const BRIEF_LINES: usize = 24;
const BRIEF_FILES: usize = 8;
const BRIEF_CHARS: usize = 200;
/// A value longer than this gets lines of its own.
const INLINE_BYTES_MAX: usize = 90;

pub(super) fn render(text: &mut Text, review: &Review, in_full: bool) {
    let (job_id, revision) = (&review.status.job_id, review.status.contract_revision);
    text.line("").line(format!("{job_id} needs your approval (revision {revision})").styled(BOLD));
    match review.since.as_ref().filter(|_| !in_full) {
        Some(since) => render_changes(text, since),
        None => render_covered(text, review, in_full),
    }
    if let Some(diff) = &review.checkout {
        let heading =
            if diff.is_empty() { "the run's checkout has no changes" } else { "the run's checkout" };
        block(text.line(heading.styled(PATH)), diff, in_full, true);
    }
}

fn render_covered(text: &mut Text, Review { fields, files, .. }: &Review, in_full: bool) {
    let mut widths = vec![fields.keys().map(String::len).max().unwrap_or(0)];
    for (name, value) in fields {
        if value.len() > INLINE_BYTES_MAX && name != "/capability" || value.contains('\n') {
            block(text.line(name.styled(DIM)), value, in_full, false);
        } else {
            text.rows(&mut widths, [vec![name.styled(DIM), value.plain()]]);
        }
    }
    let shown_max = if in_full { usize::MAX } else { BRIEF_FILES };
    for ReviewedFile { file, text: body } in files.iter().take(shown_max) {
        let note = format!("(not shown: `jobledger artifact get {}`)", file.sha256);
        block(text.line((&file.path).styled(PATH)), body.as_ref().unwrap_or(&note), in_full, false);
    }
    if let Some(more @ 1..) = files.len().checked_sub(shown_max) {
        text.line(format_args!("and {more} more files (v shows them)").styled(DIM));
    }
}

fn render_changes(text: &mut Text, Since { job_id, differences, .. }: &Since) {
    let verdict = if differences.is_empty() { "nothing has changed" } else { "what has changed" };
    text.line(format_args!("{verdict} since {job_id} was approved:").styled(DIM));
    for difference in differences {
        let hunks = difference.diff.split_once('\n').map_or("", |(_, hunks)| hunks);
        block(text.line((&difference.name).styled(PATH)), hunks, false, true);
    }
}

/// Indents `body`, and says so wherever it leaves something out.
fn block(text: &mut Text, body: &str, in_full: bool, is_diff: bool) {
    let count = body.lines().count();
    let shown = if in_full || count <= 2 * BRIEF_LINES { count } else { BRIEF_LINES };
    for line in body.lines().take(shown) {
        let style = match line.chars().next().filter(|_| is_diff) {
            Some('+') => GOOD,
            Some('-') => anstyle::AnsiColor::Red.on_default(),
            _ => PLAIN,
        };
        let end = line.char_indices().nth(BRIEF_CHARS).filter(|_| !in_full).map_or(line.len(), |(at, _)| at);
        text.add("  ").add(line[..end].replace('\t', "    ").styled(style));
        text.line(if end < line.len() { " … (v shows the rest)" } else { "" }.styled(DIM));
    }
    if shown < count {
        text.line(format_args!("  … {} more lines (v shows them)", count - shown).styled(DIM));
    }
}
