//! What an approver is shown: the contract and its files, or what has changed since the last approval.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::Value;

use super::summary::quoted;
use crate::Result;
use crate::api::{Client, GetCapability, GetContract, GetStatus};
use crate::cli::text::{BOLD, DIM, GOOD, PATH, PLAIN, Styled, Text};
use crate::contract::{Capability, Id, Program, SnapshotKind, Status};
use crate::engine::Worktree;
use crate::ledger::At;
use crate::value::{FileRef, to_value};

/// How much is shown until the approver asks for it in full.
const BRIEF_LINES: usize = 24;
const BRIEF_FILES: usize = 8;
const BRIEF_CHARS: usize = 200;
/// A value longer than this gets lines of its own.
const INLINE_BYTES_MAX: usize = 90;
/// The most that is read of all the files' text.
const TEXT_BYTES_MAX: u64 = 4 << 20;
/// How many of a step's earlier jobs are searched for an approval.
const EARLIER_JOBS_MAX: u64 = 20;

pub(super) struct Review {
    revision: u64,
    now: Covered,
    last_approved: Option<Covered>,
    worktree_diff: Option<String>,
}

/// What an approval of a job covers, as text.
struct Covered {
    job_id: Id,
    fields: IndexMap<String, String>,
    /// By path and digest. The text is a note if the file is large or not text.
    files: IndexMap<(String, String), String>,
}

impl Review {
    /// `has_history` says that the step's earlier jobs did the same work, as the items of a list do not.
    pub fn gather(
        client: &Client,
        job: &Status,
        has_history: bool,
        worktree: Option<&Worktree>,
    ) -> Result<Self> {
        let last_approved = last_approved(client, &job.job_id, has_history)?
            .map(|job_id| Covered::read(client, &job_id, At::Snapshot(SnapshotKind::Approval)))
            .transpose()?;
        let worktree_diff = worktree
            .map(|worktree| worktree.diff().unwrap_or_else(|error| format!("cannot show it: {error}")));
        let now = Covered::read(client, &job.job_id, At::Revision(job.contract_revision))?;
        Ok(Self { revision: job.contract_revision, now, last_approved, worktree_diff })
    }

    pub fn render(&self, text: &mut Text, in_full: bool) {
        let heading = format!("{} needs your approval (revision {})", self.now.job_id, self.revision);
        text.line("").line(heading.styled(BOLD));
        match self.last_approved.as_ref().filter(|_| !in_full) {
            Some(last) => self.now.render_changes(text, last),
            None => self.now.render(text, in_full),
        }
        if let Some(diff) = &self.worktree_diff {
            text.line(
                if diff.is_empty() { "the run's checkout has no changes" } else { "the run's checkout" }
                    .styled(PATH),
            );
            block(text, diff, in_full, true);
        }
    }
}

impl Covered {
    fn read(client: &Client, job_id: &Id, at: At) -> Result<Self> {
        let contract = &*client.send(GetContract::new(job_id, at))?;
        let name = contract["capability"].as_str().unwrap_or_default().to_owned();
        let capability = match client.send(GetCapability { name }) {
            Err(error) if error.code().class() == crate::Class::NotFound => Default::default(),
            found => found?.capability,
        };
        let mut fields = work_of(&capability);
        for section in ["write_scope", "inputs", "outputs", "settings", "needs", "capability"] {
            match &contract[section] {
                Value::Null => {}
                Value::Object(parts) => {
                    fields.extend(parts.iter().map(|(key, part)| (format!("{section}.{key}"), shown(part))))
                }
                whole => drop(fields.insert(section.into(), shown(whole))),
            }
        }
        let (mut files, mut seen, mut budget_bytes) = (IndexMap::new(), HashSet::new(), TEXT_BYTES_MAX);
        let referred = [FileRef::all_in(contract), capability.assets.clone()].concat();
        for referred in referred.iter().filter(|file| seen.insert((&file.path, file.sha256))) {
            for FileRef { path, sha256, size, .. } in client.files_of(referred).unwrap_or_default() {
                let affordable = size.filter(|size| *size <= budget_bytes);
                budget_bytes -= affordable.unwrap_or(0);
                let text =
                    affordable.and_then(|_| String::from_utf8(client.read_artifact(&sha256).ok()?).ok());
                let note = || format!("(not shown: `jobledger artifact get {sha256}`)");
                files.insert((path, format!("{sha256:.12}")), text.unwrap_or_else(note));
            }
        }
        Ok(Self { job_id: job_id.clone(), fields, files })
    }

    fn render(&self, text: &mut Text, in_full: bool) {
        let mut widths = vec![self.fields.keys().map(String::len).max().unwrap_or(0)];
        for (name, value) in &self.fields {
            if value.len() > INLINE_BYTES_MAX && name != "capability" || value.contains('\n') {
                block(text.line(name.styled(DIM)), value, in_full, false);
            } else {
                text.rows(&mut widths, [vec![name.styled(DIM), value.plain()]]);
            }
        }
        let shown_max = if in_full { usize::MAX } else { BRIEF_FILES };
        for ((path, _), body) in self.files.iter().take(shown_max) {
            block(text.line(path.styled(PATH)), body, in_full, false);
        }
        if let Some(more @ 1..) = self.files.len().checked_sub(shown_max) {
            text.line(format_args!("and {more} more files (v shows them)").styled(DIM));
        }
    }

    fn render_changes(&self, text: &mut Text, last: &Self) {
        let mut changes = Vec::new();
        for name in
            self.fields.keys().chain(last.fields.keys().filter(|name| !self.fields.contains_key(*name)))
        {
            changes.push((name, last.fields.get(name), self.fields.get(name)));
        }
        for (key @ (path, _), body) in &self.files {
            let old = last
                .files
                .get(key)
                .or_else(|| last.files.iter().find(|((old, _), _)| old == path).map(|(_, body)| body));
            changes.push((path, old, Some(body)));
        }
        let paths: HashSet<_> = self.files.keys().map(|(path, _)| path).collect();
        let removed = last.files.iter().filter(|((path, _), _)| !paths.contains(path));
        changes.extend(removed.map(|((path, _), body)| (path, Some(body), None)));
        changes.retain(|(_, old, new)| old != new);

        let verdict = if changes.is_empty() { "nothing has changed" } else { "what has changed" };
        text.line(format_args!("{verdict} since {} was approved:", last.job_id).styled(DIM));
        for (name, old, new) in changes {
            let [old, new] = [old, new].map(|side| side.map_or("", String::as_str));
            let diff = similar::TextDiff::from_lines(old, new)
                .unified_diff()
                .missing_newline_hint(false)
                .to_string();
            block(
                text.line(name.styled(PATH)),
                diff.split_once('\n').map_or("", |(_, hunks)| hunks),
                false,
                true,
            );
        }
    }
}

/// The job if it has ever been approved, or else the latest earlier job of its step that was.
fn last_approved(client: &Client, job_id: &Id, has_history: bool) -> Result<Option<Id>> {
    let (stem, number) = job_id.as_str().rsplit_once('.').unwrap_or_default();
    let number: u64 = number.parse().unwrap_or(0);
    let first = if has_history { number.saturating_sub(EARLIER_JOBS_MAX).max(1) } else { number };
    for earlier in (first..=number).rev() {
        let job_id = Id::new(&format!("{stem}.{earlier}"))?;
        if client.send(GetStatus::new(&job_id, At::Latest))?.status.snapshot(SnapshotKind::Approval).is_some()
        {
            return Ok(Some(job_id));
        }
    }
    Ok(None)
}

/// What the pinned capability does, which the contract names only by its digest.
fn work_of(capability: &Capability) -> IndexMap<String, String> {
    let run = capability.run.as_ref().map(|run| match run {
        Program::Shell(script) => script.clone(),
        Program::Argv(words) => words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
    });
    let env = (!capability.env.is_empty()).then(|| shown(&to_value(&capability.env)));
    let Capability { prompt, worker, workdir, .. } = capability;
    let parts = [("run", &run), ("prompt", prompt), ("worker", worker), ("workdir", workdir), ("env", &env)];
    parts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text.clone()?))).collect()
}

fn shown(value: &Value) -> String {
    match (value, FileRef::from_value(value), value.to_string()) {
        (Value::String(text), ..) => text.clone(),
        (_, Some(file), _) => {
            format!("{} ({}, {} bytes, {:.12})", file.path, file.kind, file.size.unwrap_or(0), file.sha256)
        }
        (_, None, line) if line.len() <= INLINE_BYTES_MAX => line,
        _ => format!("{value:#}"),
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
