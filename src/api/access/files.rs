//! The files that a worker or a `run:WORKFLOW` token may read: what it uploaded, and those of its own jobs
//! and runs. It may name no others in a request, or it could make any file its own.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::subject::{has_claimed, holds, if_known, owns, sees_run};
use crate::api::ApiCall;
use crate::contract::{Id, Job, Phase, Pin};
use crate::engine::{RunFiles, files_in_contract};
use crate::ledger::{Ledger, Listing, RunSummary};
use crate::value::{Digest, FileKind, FileRef, Manifest};
use crate::{Class, Code, Error, Result};

const KEPT_SETS_MAX: usize = 256;

/// The files of the jobs and runs that callers have lately fetched from, so that a folder of many files is
/// looked up once. A set grants nothing until its job or run is found to be still the caller's.
#[derive(Default)]
pub(in crate::api) struct FileSets(Mutex<VecDeque<Arc<FileSet>>>);

struct FileSet {
    actor: String,
    owner: FileOwner,
    digests: HashSet<Digest>,
}

#[derive(PartialEq)]
enum FileOwner {
    HeldJob(Id),
    OwnRun(Id),
}

impl ApiCall {
    /// Whether the file is one of the caller's own.
    pub(super) fn may_read(&self, sha256: &Digest) -> Result<bool> {
        let ledger = self.ledger();
        for set in self.service.file_sets().with(self.actor.name(), sha256) {
            let is_still_theirs = match &set.owner {
                FileOwner::HeldJob(job_id) => {
                    if_known(ledger.job(job_id))?.is_some_and(|job| holds(&self.actor, &job))
                }
                FileOwner::OwnRun(run_id) => sees_run(ledger, &self.actor, run_id)?,
            };
            if is_still_theirs {
                return Ok(true);
            }
        }
        if self.attachments.holds(sha256) || ledger.has_uploaded(&self.actor, sha256)? {
            return Ok(true);
        }
        Ok(ledger.has_artifact(sha256)? && (self.is_in_held_job(sha256)? || self.is_in_own_run(sha256)?))
    }

    /// Refuses a file, or a member of a folder, that is not the caller's to read. The files of the job
    /// that is `finishing` count even if it has ended, so that a repeated finish gets its first answer.
    pub(super) fn require_readable(&self, named: &[FileRef], finishing: Option<&Id>) -> Result<()> {
        let ledger = self.ledger();
        let mut given = HashSet::new();
        if let Some(job_id) = finishing
            && let Some(job) = if_known(ledger.job(job_id))?
            && has_claimed(&self.actor, &job)
        {
            given = files_of_job(ledger, &job)?;
        }
        for file in named {
            let require = |sha256: &Digest| {
                if given.contains(sha256) || self.may_read(sha256)? {
                    return Ok(());
                }
                let message =
                    format!("{} ({sha256}) is not in the ledger, or is not this token's", file.path);
                Err(Error::new(Code::UnknownArtifact, message)
                    .with_hint("upload it, and send the request again"))
            };
            require(&file.sha256)?;
            if file.kind != FileKind::Folder {
                continue;
            }
            // Whoever wrote a folder's listing could have put any digest in it.
            match self.attachments.get(&file.sha256) {
                Some(listing) => {
                    let manifest: Manifest = serde_json::from_slice(listing).unwrap_or_default();
                    manifest.values().try_for_each(|member| require(&member.sha256))?;
                }
                None => ledger.files_of(file)?.iter().try_for_each(|member| require(&member.sha256))?,
            }
        }
        Ok(())
    }

    fn is_in_held_job(&self, sha256: &Digest) -> Result<bool> {
        if !self.actor.is_worker() {
            return Ok(false);
        }
        let ledger = self.ledger();
        let newest_first = Listing { newest_first: true, ..Listing::default() };
        for started in ledger.jobs(&newest_first, |phase, _| phase == Phase::Started)? {
            let job = ledger.job(&started.job_id)?;
            if has_claimed(&self.actor, &job)
                && self.keep_if_has(sha256, FileOwner::HeldJob(started.job_id), files_of_job(ledger, &job)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_in_own_run(&self, sha256: &Digest) -> Result<bool> {
        if !self.actor.runs_workflows() {
            return Ok(false);
        }
        let ledger = self.ledger();
        let has_file = |run: &RunSummary| {
            if !owns(&self.actor, run) {
                return Ok(false);
            }
            let digests = files_of_run(ledger, &run.run_id)?;
            Ok(self.keep_if_has(sha256, FileOwner::OwnRun(run.run_id.clone()), digests))
        };
        let latest = Listing { limit: Some(1), newest_first: true, ..Listing::default() };
        let found = latest.kept(|part| ledger.runs(part, |_| true), |run| run.created_position, has_file)?;
        Ok(!found.is_empty())
    }

    /// Whether `digests` has the file. If so, the caller is likely to want the others next.
    fn keep_if_has(&self, sha256: &Digest, owner: FileOwner, digests: HashSet<Digest>) -> bool {
        let has_file = digests.contains(sha256);
        if has_file {
            self.service.file_sets().keep(FileSet { actor: self.actor.name().to_owned(), owner, digests });
        }
        has_file
    }
}

impl FileSets {
    fn with(&self, actor: &str, sha256: &Digest) -> Vec<Arc<FileSet>> {
        let sets = self.0.lock();
        sets.iter().filter(|set| set.actor == actor && set.digests.contains(sha256)).cloned().collect()
    }

    fn keep(&self, set: FileSet) {
        let mut sets = self.0.lock();
        sets.retain(|kept| kept.owner != set.owner);
        sets.push_front(Arc::new(set));
        sets.truncate(KEPT_SETS_MAX);
    }
}

/// What a job is given: the files of its contract, and its capability's assets.
fn files_of_job(ledger: &Ledger, job: &Job) -> Result<HashSet<Digest>> {
    let contract = job.contract()?;
    let mut named = files_in_contract(contract);
    if let Some(pin) = contract["capability"].as_str().filter(|name| name.parse::<Pin>().is_ok()) {
        match ledger.capability(pin) {
            Err(error) if error.code() == Code::UnknownCapability => {}
            found => named.extend(found?.assets.iter().cloned()),
        }
    }
    with_members(ledger, named)
}

/// A run's inputs and assets, and what its jobs were given and produced.
fn files_of_run(ledger: &Ledger, run_id: &Id) -> Result<HashSet<Digest>> {
    let mut files = RunFiles::default();
    files.catch_up(ledger, run_id)?;
    with_members(ledger, files.into_own())
}

fn with_members(ledger: &Ledger, named: Vec<FileRef>) -> Result<HashSet<Digest>> {
    let mut digests = HashSet::new();
    let mut opened = HashSet::new();
    for file in named {
        digests.insert(file.sha256);
        if file.kind != FileKind::Folder || !opened.insert(file.sha256) {
            continue;
        }
        match ledger.files_of(&file) {
            // A value can look like a folder that was never stored.
            Err(error) if matches!(error.code().class(), Class::NotFound | Class::BadInput) => {}
            members => digests.extend(members?.iter().map(|member| member.sha256)),
        }
    }
    Ok(digests)
}
