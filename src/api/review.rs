//! What waits for an approver, and what they are shown: the covered fields, the files that those
//! refer to, and what has changed since the last approval.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Call, Request, queries::cut};
use crate::contract::{APPROVER, ApprovalState, Capability, Envelope, EventType, Id, Job, Phase, Pin};
use crate::contract::{Policy, Program, SnapshotKind, Status, check_approval};
use crate::ledger::{At, Filter, JobSummary, Ledger, Listing};
use crate::value::{Digest, FileRef, leaves, pointer, quoted, to_value};
use crate::{Error, Result, engine};

/// A value longer than this is indented over several lines.
const INLINE_BYTES_MAX: usize = 90;
/// The most that is read of the files' text, for the contract and again for its changes.
const TEXT_BYTES_MAX: u64 = 4 << 20;
/// What a file counts for at least, which bounds the number of reads.
const FILE_BYTES_MIN: u64 = 4 << 10;
/// How many of a step's earlier jobs are searched for an approval.
const EARLIER_JOBS_MAX: usize = 20;
const EDITS_MAX: usize = 100;
/// After this a diff is still exact, but may be longer than it need be.
const DIFF_PATIENCE: Duration = Duration::from_millis(200);

/// A page of the jobs that wait for an approval, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListApprovals {
    /// Only those created before this position.
    pub before: Option<u64>,
    /// The most to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
}

/// What an approval of a job would cover, with its files' text, and what has changed since the last one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetReview {
    pub job_id: Id,
    /// Compares with this revision, in place of the last approval.
    pub since: Option<u64>,
}

/// One page of the jobs that wait for an approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalPage {
    pub jobs: Vec<Unapproved>,
    /// If there are more: the `before` of the next page.
    pub next: Option<u64>,
}

/// A job that waits for an approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unapproved {
    #[serde(flatten)]
    pub job: JobSummary,
    /// Why the caller may not approve it, if they may not.
    pub refusal: Option<Error>,
}

/// All that an approver should read before deciding on a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    /// Its `contract_revision` is the one to approve.
    pub status: Status,
    /// As text: what the pinned capability runs, by its keys, and then the covered fields, by pointer.
    pub fields: IndexMap<String, String>,
    /// The files that those refer to, with folders opened up.
    pub files: Vec<ReviewedFile>,
    pub since: Option<Since>,
    /// For a run with a checkout of its own: the changes there that the approval covers, as a unified diff.
    /// One that is too large for this is among `files`.
    pub checkout: Option<String>,
    /// Why the caller may not approve it, if they may not.
    pub refusal: Option<Error>,
}

/// A file that an approval would cover.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewedFile {
    #[serde(flatten)]
    pub file: FileRef,
    /// `null` if it is not stored, not text or too large.
    pub text: Option<String>,
}

/// The comparison with an earlier contract: the job's own, or that of an earlier job of its step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Since {
    pub job_id: Id,
    pub revision: u64,
    pub differences: Vec<UnifiedDiff>,
    /// The latest 100 events that wrote a covered field since, newest first.
    pub edits: Vec<Envelope>,
}

/// A field or a file that differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnifiedDiff {
    /// A key of `fields`, or a file's path.
    pub name: String,
    /// A unified diff without its header. A file that cannot be shown stands as its digest.
    pub diff: String,
}

/// What an approval of one contract covers.
struct Covered {
    fields: IndexMap<String, String>,
    files: Vec<FileRef>,
}

/// Reads files as text, until it has read its fill.
struct Texts<'a> {
    ledger: &'a Ledger,
    budget_bytes: u64,
}

impl Request for ListApprovals {
    type Reply = ApprovalPage;

    fn answer(self, call: Call) -> Result<ApprovalPage> {
        use ApprovalState::{Pending, Revoked, Stale};
        let size = call.page_size(self.limit);
        let listing =
            Listing { after: None, before: self.before, limit: size.checked_add(1), newest_first: true };
        let is_waiting =
            |phase, approval| phase == Phase::Draft && matches!(approval, Pending | Stale | Revoked);
        let mut jobs = call.ledger().jobs(&listing, is_waiting)?;
        let next = cut(&mut jobs, size).map(|last| last.created_position);
        let judged = |job: JobSummary| {
            Ok(Unapproved { refusal: call.refusal(&call.ledger().job(&job.job_id)?)?, job })
        };
        Ok(ApprovalPage { jobs: jobs.into_iter().map(judged).collect::<Result<_>>()?, next })
    }
}

impl Request for GetReview {
    type Reply = Review;

    fn answer(self, call: Call) -> Result<Review> {
        let ledger = call.ledger();
        let job = ledger.job(&self.job_id)?;
        let (mut candidates, mut checkout) = (vec![self.job_id.clone()], None);
        if let Some(run_id) = &job.status.run_id {
            let has_checkout = call.service.chronicles().read(ledger, run_id, None, |chronicle| {
                candidates.extend(chronicle.forerunners(&self.job_id).take(EARLIER_JOBS_MAX).cloned());
                chronicle.start().worktree
            })?;
            let diff = job.contract()?.pointer(engine::CHECKOUT).map(|checkout| &checkout["diff"]);
            checkout = diff.and_then(FileRef::from_value).filter(|_| has_checkout);
        }
        let earlier = match self.since {
            Some(revision) => Some(ledger.job_at(&self.job_id, At::Revision(revision))?),
            None => last_approved(ledger, &candidates)?,
        };
        let now = Covered::of(ledger, &job)?;
        let since = earlier.map(|earlier| Since::between(ledger, &earlier, &job, &now)).transpose()?;
        let mut texts = Texts::new(ledger);
        let diff = checkout.as_ref().and_then(|file| texts.read(file));
        let files = now.files.into_iter().filter(|file| diff.is_none() || Some(file) != checkout.as_ref());
        let files = files.map(|file| ReviewedFile { text: texts.read(&file), file }).collect();
        Ok(Review {
            refusal: call.refusal(&job)?,
            status: job.status,
            fields: now.fields,
            files,
            since,
            checkout: diff,
        })
    }
}

impl Call {
    fn refusal(&self, job: &Job) -> Result<Option<Error>> {
        let policy = self.ledger().policy_of(job)?;
        Ok(self.actor.require(APPROVER).and_then(|()| check_approval(job, &self.actor, &policy)).err())
    }
}

impl Since {
    fn between(ledger: &Ledger, earlier: &Job, job: &Job, now: &Covered) -> Result<Self> {
        let mut edits = Vec::new();
        let (after, before) = (Some(earlier.status.position), Some(job.status.position + 1));
        let after = after.filter(|_| earlier.id() == job.id());
        ledger.scan(&Filter { after, before, newest_first: true, ..Filter::of(job.id()) }, |event| {
            edits.extend((event.covered || event.kind == EventType::Created).then(|| event.envelope.clone()));
            if edits.len() < EDITS_MAX {
                std::ops::ControlFlow::Continue(())
            } else {
                std::ops::ControlFlow::Break(())
            }
        })?;
        let last = Covered::of(ledger, earlier)?;
        let differences = now.changed_fields(&last).chain(now.changed_files(&last, ledger)).collect();
        Ok(Self { job_id: earlier.id().clone(), revision: earlier.revision(), differences, edits })
    }
}

impl Covered {
    fn of(ledger: &Ledger, job: &Job) -> Result<Self> {
        let (contract, policy) = (job.contract()?, ledger.policy_of(job)?);
        let named = policy.pointers.capability_in(contract);
        // A label is not a pin, even if a capability of that name is declared later.
        let pin = named.filter(|name| name.parse::<Pin>().is_ok());
        let capability = pin.and_then(|pin| ledger.capability(pin).ok()).unwrap_or_default();
        let mut covered = Self { fields: work_of(&capability), files: Vec::new() };
        covered.add(&policy, &mut String::new(), contract);
        let mut seen = HashSet::new();
        let referred = std::mem::take(&mut covered.files).into_iter().chain(capability.assets.clone());
        for referred in referred.filter(|file| seen.insert((file.path.clone(), file.sha256))) {
            covered.files.extend(ledger.files_of(&referred).unwrap_or_else(|_| vec![referred]));
        }
        Ok(covered)
    }

    /// Adds the members of each section, or the parts of them that the policy covers.
    fn add(&mut self, policy: &Policy, path: &mut String, value: &Value) {
        let (mut some, mut all) = (false, true);
        leaves(value, path, &mut |leaf, _| if policy.is_covered(leaf) { some = true } else { all = false });
        let is_near_top = pointer::segments(path).count() < 2 || path == engine::CHECKOUT;
        let is_section = is_near_top && FileRef::from_value(value).is_none();
        match value {
            _ if !some => {}
            Value::Object(parts) if !parts.is_empty() && (is_section || !all) => {
                for (key, part) in parts {
                    pointer::descend(path, key, |path| self.add(policy, path, part));
                }
            }
            Value::Array(parts) if !all => {
                for (index, part) in parts.iter().enumerate() {
                    pointer::descend(path, &index.to_string(), |path| self.add(policy, path, part));
                }
            }
            whole => {
                self.fields.insert(path.clone(), value_text(whole));
                self.files.extend(FileRef::all_in(whole));
            }
        }
    }

    fn changed_fields<'a>(&'a self, last: &'a Self) -> impl Iterator<Item = UnifiedDiff> + 'a {
        let removed = last.fields.keys().filter(|name| !self.fields.contains_key(*name));
        self.fields.keys().chain(removed).filter_map(move |name| {
            let [old, new] = [last, self].map(|side| side.fields.get(name).map_or("", String::as_str));
            (old != new).then(|| UnifiedDiff::between(name, old, new))
        })
    }

    fn changed_files(&self, last: &Self, ledger: &Ledger) -> Vec<UnifiedDiff> {
        let [were, are] = [last, self].map(|side| side.files.iter().map(identity).collect::<HashSet<_>>());
        let mut gone: IndexMap<_, _> = last
            .files
            .iter()
            .filter(|file| !are.contains(&identity(file)))
            .map(|file| (identity(file), file))
            .collect();
        let mut by_path: HashMap<_, _> = gone.values().map(|file| (file.path.as_str(), *file)).collect();
        let (mut texts, mut differences) = (Texts::new(ledger), Vec::new());
        for file in self.files.iter().filter(|file| !were.contains(&identity(file))) {
            let old = by_path.remove(file.path.as_str()).and_then(|old| gone.swap_remove(&identity(old)));
            differences.push(texts.compare(&file.path, old, Some(file)));
        }
        differences.extend(gone.values().map(|old| texts.compare(&old.path, Some(old), None)));
        differences
    }
}

impl UnifiedDiff {
    pub(crate) fn between(name: &str, old: &str, new: &str) -> Self {
        let lines = similar::TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(old, new);
        Self { name: name.to_owned(), diff: lines.unified_diff().missing_newline_hint(false).to_string() }
    }
}

impl<'a> Texts<'a> {
    fn new(ledger: &'a Ledger) -> Self {
        Self { ledger, budget_bytes: TEXT_BYTES_MAX }
    }

    /// A reference's size is only a claim, so the read itself is bounded.
    fn read(&mut self, file: &FileRef) -> Option<String> {
        if file.size.unwrap_or(0).max(FILE_BYTES_MIN) > self.budget_bytes {
            return None;
        }
        let bytes = self.ledger.read_artifact_start(&file.sha256, self.budget_bytes).ok()?;
        self.budget_bytes -= FILE_BYTES_MIN.max(bytes.len() as u64);
        String::from_utf8(bytes).ok().filter(|text| Digest::of(text) == file.sha256 && !text.contains('\0'))
    }

    fn compare(&mut self, path: &str, old: Option<&FileRef>, new: Option<&FileRef>) -> UnifiedDiff {
        let sides = [old, new];
        let [old, new] = match sides.map(|side| side.map_or(Some(String::new()), |file| self.read(file))) {
            [Some(old), Some(new)] if old != new => [old, new],
            _ => sides.map(|side| {
                side.map(|file| format!("({}, sha256 {})", file.kind, file.sha256)).unwrap_or_default()
            }),
        };
        UnifiedDiff::between(path, &old, &new)
    }
}

/// A value for reading. Text stands bare, unless it could be taken for another type or hides a space.
pub(crate) fn value_text(value: &Value) -> String {
    let is_plain = |text: &str| {
        let bare = text.strip_suffix('\n').unwrap_or(text);
        !bare.is_empty()
            && bare.trim() == bare
            && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err()
    };
    match (value, FileRef::from_value(value)) {
        (Value::String(text), _) if is_plain(text) => text.clone(),
        (_, Some(file)) => {
            let size = file.size.map(|size| format!("{size} bytes, ")).unwrap_or_default();
            format!("{} ({}, {size}{:.12})", file.path, file.kind, file.sha256)
        }
        _ => Some(value.to_string())
            .filter(|line| line.len() <= INLINE_BYTES_MAX)
            .unwrap_or_else(|| format!("{value:#}")),
    }
}

fn identity(file: &FileRef) -> (&str, Digest, crate::value::FileKind) {
    (&file.path, file.sha256, file.kind)
}

/// The first of the jobs that has been approved, as it then stood.
fn last_approved(ledger: &Ledger, candidates: &[Id]) -> Result<Option<Job>> {
    for job_id in candidates {
        let job = ledger.job(job_id)?;
        if job.snapshot(SnapshotKind::Approval).is_some() && !job.status.erased {
            return ledger.job_at(job_id, At::Snapshot(SnapshotKind::Approval)).map(Some);
        }
    }
    Ok(None)
}

/// What the pinned capability does, which the contract names only by its digest.
pub(crate) fn work_of(capability: &Capability) -> IndexMap<String, String> {
    let run = capability.run.as_ref().map(|run| match run {
        Program::Shell(script) => script.clone(),
        Program::Argv(words) => words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
    });
    let env = (!capability.env.is_empty()).then(|| value_text(&to_value(&capability.env)));
    let Capability { prompt, worker, workdir, .. } = capability;
    let parts = [("run", &run), ("prompt", prompt), ("worker", worker), ("workdir", workdir), ("env", &env)];
    parts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text.clone()?))).collect()
}
