//! What an approver is shown: the contract and its files, or what has changed since the last approval.

use serde_json::{Map, Value};

use crate::Result;
use crate::cli::diff::render_changes;
use crate::cli::text::{BOLD, DIM, GOOD, PATH, PLAIN, Styled, Text};
use crate::contract::{Id, Job, Program, SnapshotKind};
use crate::engine::Worktree;
use crate::ledger::{At, FieldChange, Ledger};
use crate::value::{FileRef, to_value};

/// How much of each part is shown until the approver asks for it in full.
const BRIEF_LINES: usize = 24;
const BRIEF_FILES: usize = 8;
const LINE_CHARS: usize = 200;
/// The most that is read of all the files' text.
const TEXT_BYTES_MAX: u64 = 4 << 20;
/// How many of a step's earlier jobs are searched for an approval.
const EARLIER_JOBS_MAX: u64 = 20;

pub(super) struct Review {
    heading: String,
    /// What the job does, and the fields that the approval covers.
    contract: Value,
    files: Vec<Shown>,
    last: Option<LastApproval>,
    worktree_diff: Option<String>,
}

struct Shown {
    file: FileRef,
    /// Absent if it is large or not text.
    text: Option<String>,
}

struct LastApproval {
    job_id: Id,
    contract: Value,
    files: Vec<Shown>,
}

impl Review {
    /// `has_history` says that the step's earlier jobs did the same work, as the items of a list do not.
    pub fn gather(
        ledger: &Ledger,
        job: &Job,
        has_history: bool,
        worktree: Option<&Worktree>,
    ) -> Result<Self> {
        let last = last_approved(ledger, job, has_history)?.map(|approved| {
            let (contract, files) = covered(ledger, &approved)?;
            Result::<_>::Ok(LastApproval { job_id: approved.id().clone(), contract, files })
        });
        let (contract, files) = covered(ledger, job)?;
        let worktree_diff = worktree
            .map(|worktree| worktree.diff().unwrap_or_else(|error| format!("cannot show it: {error}")));
        let heading = format!("{} needs your approval (revision {})", job.id(), job.revision());
        Ok(Self { heading, contract, files, last: last.transpose()?, worktree_diff })
    }

    pub fn render(&self, text: &mut Text, in_full: bool) {
        text.line("").line((&self.heading).styled(BOLD));
        match self.last.as_ref().filter(|_| !in_full) {
            Some(last) => self.render_changes(text, last),
            None => {
                block(text, &format!("{:#}", self.contract), in_full, false);
                for shown in self.files.iter().take(if in_full { usize::MAX } else { BRIEF_FILES }) {
                    shown.heading(text);
                    block(text, shown.text.as_deref().unwrap_or_default(), in_full, false);
                }
                if let (false, Some(more @ 1..)) = (in_full, self.files.len().checked_sub(BRIEF_FILES)) {
                    text.line(format_args!("and {more} more files").styled(DIM));
                }
            }
        }
        if let Some(diff) = &self.worktree_diff {
            text.line(
                if diff.is_empty() { "the run's checkout has no changes" } else { "the run's checkout" }
                    .styled(PATH),
            );
            block(text, diff, in_full, true);
        }
    }

    fn render_changes(&self, text: &mut Text, last: &LastApproval) {
        let changes = FieldChange::between(&last.contract, &self.contract);
        let verdict = if changes.is_empty() { "nothing has changed" } else { "what has changed" };
        text.line(format_args!("{verdict} since {} was approved", last.job_id).styled(DIM));
        render_changes(text, &changes);
        for shown in self.files.iter().filter(|shown| !last.files.iter().any(|old| old.file == shown.file)) {
            shown.heading(text);
            let old = last
                .files
                .iter()
                .find(|old| old.file.path == shown.file.path)
                .and_then(|old| old.text.as_deref());
            if let Some(new) = &shown.text {
                block(
                    text,
                    &similar::TextDiff::from_lines(old.unwrap_or_default(), new.as_str())
                        .unified_diff()
                        .to_string(),
                    false,
                    true,
                );
            }
        }
    }
}

impl Shown {
    fn heading(&self, text: &mut Text) {
        let FileRef { path, sha256, size, .. } = &self.file;
        let rest =
            if self.text.is_some() { String::new() } else { format!("; `jobledger artifact get {sha256}`") };
        text.add(path.styled(PATH)).line(format_args!(" ({} bytes{rest})", size.unwrap_or(0)).styled(DIM));
    }
}

/// The job as it was last approved, or else the latest earlier job of its step that was.
fn last_approved(ledger: &Ledger, job: &Job, has_history: bool) -> Result<Option<Job>> {
    let (stem, number) = job.id().as_str().rsplit_once('.').unwrap_or_default();
    let number: u64 = number.parse().unwrap_or(0);
    let first = if has_history { number.saturating_sub(EARLIER_JOBS_MAX).max(1) } else { number };
    for earlier in (first..=number).rev() {
        let job_id = Id::new(&format!("{stem}.{earlier}"))?;
        if ledger.job(&job_id)?.snapshot(SnapshotKind::Approval).is_some() {
            return ledger.job_at(&job_id, At::Snapshot(SnapshotKind::Approval)).map(Some);
        }
    }
    Ok(None)
}

/// The covered fields with what the pinned capability does, and the files that either refers to.
fn covered(ledger: &Ledger, job: &Job) -> Result<(Value, Vec<Shown>)> {
    let (contract, policy) = (job.contract()?, ledger.policy_of(job)?);
    let fields = contract.as_object().into_iter().flatten();
    let mut shown: Map<_, _> = fields
        .filter(|(key, _)| policy.is_covered(&format!("/{key}")))
        .map(|(k, v)| (k.clone(), v.clone()))
        .collect();
    let mut referred = FileRef::all_in(contract);
    if let Ok(capability) = ledger.capability(contract["capability"].as_str().unwrap_or_default()) {
        let run = capability.run.as_ref().map(|run| match run {
            Program::Shell(script) => script.clone(),
            Program::Argv(words) => {
                words.iter().map(|word| super::summary::quoted(word)).collect::<Vec<_>>().join(" ")
            }
        });
        let work = [
            ("run", &run),
            ("prompt", &capability.prompt),
            ("worker", &capability.worker),
            ("workdir", &capability.workdir),
        ];
        shown.extend(
            work.into_iter()
                .filter_map(|(key, text)| Some((format!("capability.{key}"), text.clone()?.into()))),
        );
        shown.extend(
            (!capability.env.is_empty()).then(|| ("capability.env".into(), to_value(&capability.env))),
        );
        referred.extend(capability.assets.iter().cloned());
    }
    let (mut files, mut budget_bytes) = (Vec::new(), TEXT_BYTES_MAX);
    let mut seen = std::collections::HashSet::new();
    for referred in referred.iter().filter(|file| seen.insert((&file.path, file.sha256))) {
        for file in ledger.files_of(referred).unwrap_or_default() {
            let size = file.size.filter(|size| *size <= budget_bytes);
            budget_bytes -= size.unwrap_or(0);
            let text = size.and_then(|_| String::from_utf8(ledger.read_artifact(&file.sha256).ok()?).ok());
            files.push(Shown { file, text });
        }
    }
    Ok((shown.into(), files))
}

/// Indents `body`, and says so wherever it leaves something out.
fn block(text: &mut Text, body: &str, in_full: bool, is_diff: bool) {
    let (lines_max, chars_max) =
        if in_full { (usize::MAX, usize::MAX) } else { (2 * BRIEF_LINES, LINE_CHARS) };
    let count = body.lines().count();
    let shown = if count > lines_max { BRIEF_LINES } else { count };
    for line in body.lines().take(shown) {
        let style = match line.chars().next().filter(|_| is_diff) {
            Some('+') => GOOD,
            Some('-') => anstyle::AnsiColor::Red.on_default(),
            _ => PLAIN,
        };
        let end = line.char_indices().nth(chars_max).map_or(line.len(), |(at, _)| at);
        text.add("  ").add(line[..end].replace('\t', "    ").styled(style));
        text.line(if end < line.len() { " … (v shows the rest)" } else { "" }.styled(DIM));
    }
    if shown < count {
        text.line(format_args!("  … {} more lines (v shows them)", count - shown).styled(DIM));
    }
}
