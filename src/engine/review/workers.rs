//! The outside workers whose results a job rests on.

use std::collections::{HashSet, VecDeque};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Readable, Reviewer};
use crate::contract::{Actor, Id, Job, Lease, Phase, needs};
use crate::error::listed;
use crate::{Code, Result};

/// How many of a worker's jobs are named in words.
const NAMED_JOBS_MAX: usize = 5;

/// An outside worker who finished jobs that the reviewed one needs, directly or through others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UpstreamWorker {
    pub actor: String,
    /// The nearest first.
    pub jobs: Vec<Id>,
    /// Whether that is who asked for the review.
    pub is_caller: bool,
}

impl UpstreamWorker {
    /// What introduces the list of them.
    pub(crate) const HEADING: &str = "Outside workers whose results it needs";

    /// Who finished what, in words.
    pub(crate) fn sentence(&self) -> String {
        let mut jobs = listed(self.jobs.iter().take(NAMED_JOBS_MAX));
        if self.jobs.len() > NAMED_JOBS_MAX {
            jobs += &format!(" and {} more", self.jobs.len() - NAMED_JOBS_MAX);
        }
        if self.is_caller {
            format!("You ({}) finished {jobs}, so this job rests on your own work", self.actor)
        } else {
            format!("{} finished {jobs}", self.actor)
        }
    }
}

impl Reviewer<'_> {
    /// The workers behind a job's needs and their needs in turn, as far as the caller may read those jobs.
    pub(super) fn upstream_workers(&self, job: &Job) -> Result<Vec<UpstreamWorker>> {
        let mut finished: IndexMap<String, Vec<Id>> = IndexMap::new();
        let mut seen = HashSet::new();
        let mut unvisited = VecDeque::from(self.needs_of(job)?);
        while let Some(job_id) = unvisited.pop_front() {
            if !seen.insert(job_id.clone()) {
                continue;
            }
            let needed = match (self.require_readable)(Readable::Job(&job_id))
                .and_then(|()| self.ledger.job(&job_id))
            {
                Err(error) if error.code() == Code::UnknownJob => continue,
                found => found?,
            };
            if matches!(needed.status.phase, Phase::Succeeded | Phase::Failed)
                && let Some(lease) = Lease::of(&needed)
            {
                finished.entry(lease.worker).or_default().push(job_id);
            }
            unvisited.extend(self.needs_of(&needed)?);
        }
        let workers = finished.into_iter().map(|(actor, jobs)| {
            let is_caller = Actor::same_person(&actor, self.actor.name());
            UpstreamWorker { actor, jobs, is_caller }
        });
        Ok(workers.collect())
    }

    fn needs_of(&self, job: &Job) -> Result<Vec<Id>> {
        if job.status.erased {
            return Ok(Vec::new());
        }
        needs(job.contract()?, &*self.ledger.policy_of(job)?)
    }
}
