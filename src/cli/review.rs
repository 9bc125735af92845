//! `jobledger review`, and the same review as a run shows it when it asks for an approval.

use super::text::{BAD, BOLD, Cell, DIM, GOOD, OPEN, PATH, PLAIN, Styled, Text, spelt, time};
use super::{Context, answer};
use crate::Result;
use crate::api::{Baseline, GetReview, Review, ReviewedFile, Since, UnifiedDiff, UpstreamWorker};
use crate::contract::{ApprovalState, Envelope, Id, Phase, SnapshotKind, Status};
use crate::engine::review::{DiffLine, INLINE_BYTES_MAX, diff_lines};
use crate::value::{FileKind, quoted};

/// How much a run shows until the approver asks for it in full.
const BRIEF_LINES: usize = 24;
const BRIEF_FILES: usize = 8;
const BRIEF_CHARS: usize = 200;

/// Show what an approval of a job would cover and who has changed it, or the question that it asks
#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobledger review episode-12
  jobledger review episode-12 --shown 3    # begin with what changed since you read revision 3")]
pub(super) struct ReviewArgs {
    /// The job's id
    job: Id,
    /// A revision that you read before
    #[arg(long, value_name = "N")]
    shown: Option<u64>,
}

impl ReviewArgs {
    pub fn run(self, context: &Context) -> Result<()> {
        let review = context.client()?.send(GetReview { shown: self.shown, ..GetReview::new(&self.job) })?;
        context.out.print(&review, |text| {
            render(text, &review, true);
            render_next(text, context, &review);
            if let Some(question) = &review.question {
                answer::render_next(text, context, &self.job, question);
            }
        });
        Ok(())
    }
}

/// Unless it is `in_full`, long parts are cut short, and say so.
pub(super) fn render(text: &mut Text, review: &Review, in_full: bool) {
    let mut page = ReviewWriter { text, in_full };
    if let Some(question) = review.question.as_ref().filter(|question| question.open) {
        answer::render(page.text, &review.status.job_id, question);
        page.files(&review.files);
        answer::render_wanted(page.text, question);
        return;
    }
    page.title(review);
    if let Some(about) = review.about_call() {
        page.text.line(about);
    }
    for since in review.comparisons() {
        page.comparison(since, &review.status.job_id);
    }
    page.workers(&review.workers);
    page.heading("What the approval covers");
    page.fields(review);
    page.files(&review.files);
    if let Some(diff) = &review.checkout {
        page.heading(if diff.is_empty() {
            "The run's checkout has no changes"
        } else {
            "The run's checkout"
        });
        page.diff(diff, "  ");
    }
    if let Some(gaps) = review.gaps() {
        page.text.line("").line(spelt(&gaps).styled(OPEN));
    }
}

/// Under an approval rule: what it asks, how far that is met, and when its time runs out.
pub(super) fn terms_rows(status: &Status) -> Vec<Vec<Cell>> {
    let approval = &status.approval;
    let Some(terms) = &approval.terms else { return Vec::new() };
    let row = |name: &str, value: Cell| vec![name.styled(DIM), value];
    let mut rows = vec![row("terms", spelt(&terms.to_string()).plain())];
    if status.awaits_approval() || !approval.given.is_empty() {
        rows.extend(approval.tally(spelt).map(|tally| row("approvers", tally.plain())));
    }
    if let Some(due) = approval.due {
        rows.push(row(if approval.state.allows_start() { "start by" } else { "decide by" }, time(due)));
    }
    rows
}

/// The commands that decide on exactly what was shown.
fn render_next(text: &mut Text, context: &Context, Review { status, refusal, .. }: &Review) {
    let state = status.approval.state;
    if !matches!(status.phase, Phase::Draft | Phase::Queued) || state == ApprovalState::NotRequired {
        return;
    }
    let job = quoted(status.job_id.as_str());
    let revision = status.contract_revision;
    let mut commands = Vec::new();
    if state == ApprovalState::Valid {
        let approval = status.snapshot(SnapshotKind::Approval).map_or(0, |snapshot| snapshot.position);
        commands.push(format!("revoke {job} --approval {approval} --reason \"what is wrong\""));
    } else {
        let is_overruling = matches!(state, ApprovalState::Rejected | ApprovalState::Revoked);
        let overrule = if is_overruling { " --overrule" } else { "" };
        commands.push(format!("approve {job} --revision {revision}{overrule} --reason \"reviewed\""));
        if state != ApprovalState::Rejected {
            commands.push(format!("reject {job} --revision {revision} --reason \"what is wrong\""));
        }
    }
    if let Some(refusal) = refusal {
        text.line("").line(format_args!("You cannot approve it: {}", refusal.message()).styled(OPEN));
    }
    let ledger =
        context.ledger_option().map(|name| format!(" --ledger {}", quoted(name))).unwrap_or_default();
    text.line("").line("NEXT".styled(DIM));
    for command in commands {
        text.line(format_args!("  jobledger {command}{ledger}"));
    }
}

/// Writes a review. Whatever has lines of its own is indented, so that none can pass for a heading.
struct ReviewWriter<'a> {
    text: &'a mut Text,
    in_full: bool,
}

impl ReviewWriter<'_> {
    fn title(&mut self, Review { status, .. }: &Review) {
        let approval = &status.approval;
        let standing = match approval.state {
            ApprovalState::NotRequired => "needs no approval",
            ApprovalState::Valid => "is approved",
            ApprovalState::Rejected => "was rejected",
            _ if status.phase.is_closed() => "was closed with no valid approval",
            ApprovalState::Pending | ApprovalState::Stale | ApprovalState::Revoked => "needs your approval",
        };
        let job_id = spelt(status.job_id.as_str());
        let revision = status.contract_revision;
        self.text.line(format_args!("{job_id} {standing} (revision {revision})").styled(BOLD));
        if approval.terms.is_some() {
            self.text.table(&[], terms_rows(status));
        }
        let (verb, style) = match approval.state {
            ApprovalState::Valid => ("Approved", GOOD),
            ApprovalState::Rejected => ("Rejected", BAD),
            ApprovalState::Revoked => ("Approval revoked", BAD),
            ApprovalState::NotRequired | ApprovalState::Pending | ApprovalState::Stale => return,
        };
        let actor = spelt(approval.actor.as_deref().unwrap_or_default());
        self.text.add(verb.styled(style)).line(format_args!(" by {actor}:"));
        self.block(approval.reason.as_deref().unwrap_or_default());
    }

    fn heading(&mut self, words: &str) {
        self.text.line("").line(spelt(words).styled(BOLD));
    }

    fn comparison(&mut self, since: &Since, job_id: &Id) {
        self.heading(&since.heading(job_id));
        if let Some(event) = &since.event {
            self.event(event, matches!(since.baseline, Baseline::Rejected | Baseline::Revoked));
        }
        if let Some(unlisted) = since.unlisted() {
            self.text.line(spelt(&unlisted).styled(OPEN));
        }
        for edit in since.edits.iter().rev() {
            self.event(&edit.event, false);
            match &edit.differences {
                Some(differences) => self.differences(differences, "  "),
                None if since.edits.len() > 1 => self.block("(too much has changed to show each change)"),
                None => {}
            }
        }
        if since.differences.is_empty() {
            self.text.line("The covered fields and their files are the same as they were then.");
        } else if since.edits.len() > 1 {
            self.text.line("In all:".styled(BOLD));
        }
        self.differences(&since.differences, "");
    }

    fn workers(&mut self, workers: &[UpstreamWorker]) {
        if !workers.is_empty() {
            self.heading(UpstreamWorker::HEADING);
        }
        for worker in workers {
            let style = if worker.is_caller { OPEN } else { PLAIN };
            self.text.add("  ").line(spelt(&worker.sentence()).styled(style));
        }
    }

    fn event(&mut self, event: &Envelope, is_objection: bool) {
        let revision = event.revision.unwrap_or(1);
        self.text.add(event.kind.styled(if is_objection { BAD } else { PLAIN }));
        self.text.add(" by ").add(spelt(&event.actor).styled(BOLD));
        self.text.add(format_args!(" as {}, revision {revision}, ", event.layer).styled(DIM));
        self.text.add(time(event.at)).line(":");
        self.block(&event.reason);
    }

    fn differences(&mut self, differences: &[UnifiedDiff], indent: &str) {
        for UnifiedDiff { name, field, diff } in differences {
            self.text.add(indent).add(spelt(name).styled(PATH));
            let field = field.as_ref().map(|field| format!(" in {}", spelt(field)));
            self.text.line(field.unwrap_or_default().styled(DIM));
            self.diff(diff, &format!("{indent}  "));
        }
    }

    fn fields(&mut self, review: &Review) {
        let mut widths = vec![review.fields.keys().map(String::len).max().unwrap_or(0)];
        for (name, value) in &review.fields {
            if value.len() > INLINE_BYTES_MAX && name != "/capability" || value.contains('\n') {
                self.text.line(spelt(name).styled(DIM));
                self.block(value);
            } else {
                self.text.rows(&mut widths, [vec![spelt(name).styled(DIM), spelt(value).plain()]]);
            }
        }
    }

    fn files(&mut self, files: &[ReviewedFile]) {
        let shown_max = if self.in_full { usize::MAX } else { BRIEF_FILES };
        for found in files.iter().take(shown_max) {
            let mut facts = format!(" in {}", spelt(&found.field));
            for remark in found.remarks() {
                facts += &format!(", {remark}");
            }
            self.text.line("").add(spelt(&found.file.path).styled(PATH)).line(facts.styled(DIM));
            match &found.text {
                Some(body) => self.block(body),
                None if found.file.kind == FileKind::Folder => {}
                None => self.block(&format!("jobledger artifact get {}", found.file.sha256)),
            }
        }
        if let Some(more @ 1..) = files.len().checked_sub(shown_max) {
            self.text.line(format_args!("and {more} more files (v shows them)").styled(OPEN));
        }
    }

    fn block(&mut self, body: &str) {
        let lines: Vec<_> = body.split_terminator('\n').collect();
        let shown = self.lines_shown(lines.len());
        for line in &lines[..shown] {
            let cut = if self.in_full { None } else { line.char_indices().nth(BRIEF_CHARS) };
            self.text.add("  ");
            match cut {
                Some((end, _)) => {
                    self.text.add(readable(&line[..end])).line(" … (v shows the rest)".styled(OPEN))
                }
                None => self.text.line(readable(line)),
            };
        }
        self.more_lines(lines.len() - shown);
    }

    /// A line of a diff is never cut short, since the difference may lie at its end.
    fn diff(&mut self, diff: &str, indent: &str) {
        let lines: Vec<_> = diff_lines(diff).filter(|line| !line.is_obvious_start()).collect();
        let shown = self.lines_shown(lines.len());
        for line in &lines[..shown] {
            let (sign, style, rest) = match *line {
                DiffLine::Removed(rest) => ("-", anstyle::AnsiColor::Red.on_default(), rest),
                DiffLine::Added(rest) => ("+", GOOD, rest),
                DiffLine::Same(rest) => (" ", PLAIN, rest),
                DiffLine::Note(rest) => ("\\ ", OPEN, rest),
                DiffLine::Header(rest) => ("", DIM, rest),
            };
            self.text.add(indent).line(format_args!("{sign}{}", readable(rest)).styled(style));
        }
        self.more_lines(lines.len() - shown);
    }

    fn lines_shown(&self, count: usize) -> usize {
        if self.in_full || count <= 2 * BRIEF_LINES { count } else { BRIEF_LINES }
    }

    fn more_lines(&mut self, count: usize) {
        if count > 0 {
            self.text.line(format_args!("  … {count} more lines (v shows them)").styled(OPEN));
        }
    }
}

/// A line in which a tab keeps its width, and still differs from spaces.
fn readable(line: &str) -> String {
    spelt(line).replace('\t', "⇥   ")
}
