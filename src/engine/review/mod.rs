//! What an approver is shown: how the job came to be as it is, and all that an approval would cover.
//!
//! The console, the terminal and programs all get the same [`Review`], and only draw it.

mod compare;
mod covered;
mod history;
mod look_alikes;
mod texts;
mod unified;
mod workers;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use covered::{INLINE_BYTES_MAX, value_text, work_of};
pub use history::{Amendment, Baseline, Since};
pub use texts::NotShown;
pub use unified::UnifiedDiff;
pub(crate) use unified::{DiffLine, diff_lines};
pub use workers::UpstreamWorker;

use super::chronicles::Chronicles;
use crate::contract::{Actor, ApprovalState, Id, Job, Status};
use crate::ledger::Ledger;
use crate::value::{FileKind, FileRef};
use crate::workflow::run::{Attempt, Edition};
use crate::{Code, Error, Result, engine};
use covered::Covered;
use history::History;
use texts::Texts;

/// How many of a step's earlier jobs are searched for a decision, besides those known to have one.
const EARLIER_JOBS_MAX: usize = 20;

/// All that an approver should read before deciding on a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Review {
    /// Its `contract_revision` is the one to approve.
    pub status: Status,
    /// The last revision that changed a covered field. A decision on an earlier one is a conflict.
    pub covered_revision: u64,
    /// What has changed since the revision `shown`, if a covered field has.
    pub unseen: Option<Since>,
    /// The comparison with the last decision on this job or on an earlier job of its step. If there was
    /// none, with the job that this one follows.
    pub since: Option<Since>,
    /// What was changed after the job was written, as far as `unseen` and `since` do not reach back to it.
    pub amended: Option<Since>,
    /// The outside workers who finished the jobs that this one needs.
    #[serde(default)]
    pub workers: Vec<UpstreamWorker>,
    /// As text: the pinned capability, by its keys; its command with the values filled in; and the covered
    /// fields, by pointer.
    pub fields: IndexMap<String, String>,
    /// The files that those refer to, with folders opened up.
    pub files: Vec<ReviewedFile>,
    /// For a run with a checkout of its own: the changes there that the approval covers, as a unified diff.
    /// One that is too large for this is the first of `files`.
    pub checkout: Option<String>,
    /// Why the caller may not approve it, if they may not.
    pub refusal: Option<Error>,
    /// The name under which a model called the job's capability, if the job is such a call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// What the job asks a person, if it has asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<engine::Question>,
}

/// A file, a link or an empty folder that an approval would cover.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReviewedFile {
    #[serde(flatten)]
    pub file: FileRef,
    /// The field that refers to it, which tells two files of one name apart.
    pub field: String,
    /// A file's text, or a link's target.
    pub text: Option<String>,
    /// Why there is no `text`.
    pub not_shown: Option<NotShown>,
}

/// What a review needs to know of the job's run.
#[derive(Default)]
struct RunFacts {
    /// `None` outside a run.
    edition: Option<Edition>,
    has_checkout: bool,
    tool: Option<String>,
    /// The earlier jobs that did the same work, latest first: in this run, then in those it was forked from.
    predecessors: Vec<Id>,
}

/// Whom a review is for, and what it is read from.
pub(crate) struct Reviewer<'a> {
    pub ledger: &'a Ledger,
    pub chronicles: &'a Chronicles,
    pub actor: &'a Actor,
    /// Refuses what the actor may not read, as if it did not exist.
    pub require_readable: &'a dyn Fn(Readable) -> Result<()>,
}

/// What a review reads besides the job itself.
#[derive(Clone, Copy)]
pub(crate) enum Readable<'a> {
    Job(&'a Id),
    Run(&'a Id),
    Files(&'a [FileRef]),
}

impl Reviewer<'_> {
    /// The review of a job. It compares with the revision `since` in place of the last decision, and with
    /// the revision `shown` too.
    pub fn review(&self, job_id: &Id, since: Option<u64>, shown: Option<u64>) -> Result<Review> {
        let ledger = self.ledger;
        let job = ledger.job(job_id)?;
        let run = self.run_facts(&job)?;
        let covered = self.covered(&job, run.edition)?;
        let history = History::read(self, &job, &covered, &run)?;

        let unseen = shown.map(|revision| history.since_revision(revision)).transpose()?;
        let unseen = unseen.filter(|unseen| !unseen.edits.is_empty());
        let since = match since {
            Some(revision) => Some(history.since_revision(revision)?),
            None => history.since_last_decision()?,
        };
        let amended = history.amendments_before(unseen.iter().chain(&since))?;

        let mut texts = Texts::new(ledger);
        let mut files = covered.opened_files(ledger);
        let mut checkout = None;
        let diff_field = format!("{}/diff", engine::CHECKOUT);
        if run.has_checkout
            && let Some(index) = files.iter().position(|(field, _)| *field == diff_field)
        {
            match texts.read(&files[index].1) {
                Ok(diff) => {
                    checkout = Some(look_alikes::annotate(&diff));
                    files.remove(index);
                }
                Err(_) => files[..=index].rotate_right(1),
            }
        }
        let files = files.into_iter().map(|(field, file)| {
            let read = texts.read(&file);
            ReviewedFile { file, field, not_shown: read.as_ref().err().copied(), text: read.ok() }
        });
        Ok(Review {
            covered_revision: history.covered_revision(),
            unseen,
            since,
            amended,
            workers: self.upstream_workers(&job)?,
            fields: covered.texts(),
            files: files.collect(),
            checkout,
            refusal: ledger.refusal_to_approve(&job, self.actor)?,
            tool: run.tool.clone(),
            question: engine::Question::of(ledger, &job, self.actor)?,
            status: job.status.clone(),
        })
    }
}

impl Review {
    /// The comparisons that have something to tell, in the order in which to read them.
    pub(crate) fn comparisons(&self) -> Vec<&Since> {
        let mut found: Vec<&Since> = self.unseen.iter().collect();
        match &self.since {
            Some(since) if since.job_id != self.status.job_id => {
                found.extend(&self.amended);
                found.push(since);
            }
            since => {
                found.extend(since.iter().filter(|since| !since.edits.is_empty()));
                found.extend(&self.amended);
            }
        }
        found
    }

    /// Says that a model chose the inputs, and what a rejection does, if the job is a call of a tool.
    pub(crate) fn about_call(&self) -> Option<String> {
        let tool = self.tool.as_ref()?;
        Some(format!(
            "This is a model's call of {tool}. After a rejection, the model gets the reason and goes on."
        ))
    }

    /// A warning, if the approval covers files that the review cannot show.
    pub(crate) fn gaps(&self) -> Option<String> {
        let is_gap = |file: &&ReviewedFile| file.not_shown.is_some_and(|why| why != NotShown::EmptyFolder);
        let mut paths: Vec<&str> = self.files.iter().filter(is_gap).map(|found| &*found.file.path).collect();
        for line in diff_lines(self.checkout.as_deref().unwrap_or_default()) {
            if let DiffLine::Header(header) = line
                && let Some(both) = header.strip_prefix("Binary files ")
                && let Some((_, new)) = both.strip_suffix(" differ").and_then(|both| both.split_once(" and "))
                && new != "/dev/null"
            {
                paths.push(new.strip_prefix("b/").unwrap_or(new));
            }
            // The diff names the files that it covers and leaves out, such as ignored ones.
            if let DiffLine::Header(header) = line
                && let Some(name) = header.strip_prefix("#   not shown: ")
            {
                paths.push(name.trim_matches('"'));
            }
        }
        if paths.is_empty() {
            return None;
        }
        Some(format!("The approval also covers what cannot be shown here: {}", crate::error::listed(paths)))
    }
}

impl ReviewedFile {
    /// What its text does not show.
    pub(crate) fn remarks(&self) -> Vec<&'static str> {
        let mut remarks = Vec::new();
        match self.file.kind {
            FileKind::Executable => remarks.push("executable"),
            FileKind::Link => remarks.push("a symlink"),
            FileKind::File | FileKind::Folder => {}
        }
        match self.text.as_deref() {
            Some("") => remarks.push("empty"),
            Some(text) if !text.ends_with('\n') && self.file.kind != FileKind::Link => {
                remarks.push("no newline at the end");
            }
            Some(_) | None => remarks.extend(self.not_shown.map(NotShown::phrase)),
        }
        remarks
    }
}

impl Reviewer<'_> {
    /// A review shows the text of files, so it is refused if the job names one that the caller may not read.
    fn covered(&self, job: &Job, edition: Option<Edition>) -> Result<Covered> {
        let covered = Covered::of(self.ledger, job, edition)?;
        (self.require_readable)(Readable::Files(&covered.named_files()))?;
        Ok(covered)
    }

    fn run_facts(&self, job: &Job) -> Result<RunFacts> {
        let Some(run_id) = &job.status.run_id else { return Ok(RunFacts::default()) };
        let mut facts = RunFacts::default();
        let mut own = None;
        let mut origin = self.chronicles.read(self.ledger, run_id, None, |chronicle| {
            facts.edition = Some(chronicle.start().edition);
            facts.has_checkout = chronicle.start().worktree;
            own = chronicle.attempts.get(job.id()).cloned();
            for job_id in chronicle.forerunners(job.id()) {
                facts.add_predecessor(&chronicle.attempts[job_id]);
            }
            chronicle.start().fork.clone()
        })?;
        let Some(own) = own else { return Ok(facts) };
        facts.tool = own.part.as_ref().and_then(|part| part.tool()).map(str::to_owned);

        // A source is read to its end, since a rejection matters even if it came after the fork.
        while let Some(source) = origin {
            match (self.require_readable)(Readable::Run(&source.run_id)) {
                Err(error) if error.code() == Code::UnknownRun => break,
                checked => checked?,
            }
            origin = self.chronicles.read(self.ledger, &source.run_id, None, |chronicle| {
                for attempt in chronicle.attempts.values().rev() {
                    if attempt.does_the_work_of(&own) {
                        facts.add_predecessor(attempt);
                    }
                }
                chronicle.start().fork.clone()
            })?;
        }
        Ok(facts)
    }
}

impl RunFacts {
    /// A job with a decision always counts, so that no number of reworks or forks buries a rejection.
    fn add_predecessor(&mut self, attempt: &Attempt) {
        let is_decided = !matches!(attempt.approval, ApprovalState::NotRequired | ApprovalState::Pending);
        // One call of a tool does not replace another, so only a decision on it is worth comparing with.
        let is_call = attempt.part.as_ref().is_some_and(|part| part.call().is_some());
        if is_decided || !is_call && self.predecessors.len() < EARLIER_JOBS_MAX {
            self.predecessors.push(attempt.job_id.clone());
        }
    }
}
