//! The jobs that are on offer or held, as far as this process has read the log.
//!
//! It is only a guide. Each claim is decided by the ledger, so a board that lags costs a refused commit.

use std::collections::{BTreeMap, HashMap};

use crate::contract::{Id, Job, Lease, Phase, SnapshotKind};

#[derive(Default)]
pub(super) struct Board {
    /// Each with the key of its queue.
    offered: HashMap<Id, (String, Job)>,
    /// By queue, and then by the position at which they were queued. Without those being claimed.
    lines: HashMap<String, BTreeMap<u64, Id>>,
    pub held: HashMap<Id, (Lease, Job)>,
}

impl Board {
    /// Puts up a job that is held, or that waits in `queue`.
    pub fn put(&mut self, job: Job, queue: Option<String>) {
        if let Some(queue) = queue {
            let job_id = job.id().clone();
            self.offered.insert(job_id.clone(), (Lease::queue_key(&queue).into_owned(), job));
            self.put_back(&job_id);
        } else if let Some(lease) = Lease::of(&job).filter(|_| job.status.phase == Phase::Started) {
            self.held.insert(job.id().clone(), (lease, job));
        }
    }

    /// Whether the job is up, and as of that position or a later one.
    pub fn has_heard(&self, job_id: &Id, position: u64) -> bool {
        let job = self.held.get(job_id).map(|(_, job)| job).or_else(|| Some(&self.offered.get(job_id)?.1));
        job.is_some_and(|job| job.status.position >= position)
    }

    pub fn remove(&mut self, job_id: &Id) -> Option<Job> {
        let Some((queue, job)) = self.offered.remove(job_id) else {
            return self.held.remove(job_id).map(|(_, job)| job);
        };
        self.edit_line(&queue, |line| line.remove(&turn_of(&job)));
        Some(job)
    }

    /// Takes the job that has waited longest out of its line.
    pub fn next(&mut self, queue: &str) -> Option<Job> {
        let job_id =
            self.edit_line(&Lease::queue_key(queue), |line| line.pop_first().map(|(_, job_id)| job_id))?;
        self.offered.get(&job_id).map(|(_, job)| job.clone())
    }

    /// Returns a job to its place in line, if it is still on offer.
    pub fn put_back(&mut self, job_id: &Id) {
        if let Some((queue, job)) = self.offered.get(job_id) {
            self.lines.entry(queue.clone()).or_default().insert(turn_of(job), job_id.clone());
        }
    }

    fn edit_line(
        &mut self,
        queue: &str,
        edit: impl FnOnce(&mut BTreeMap<u64, Id>) -> Option<Id>,
    ) -> Option<Id> {
        let line = self.lines.get_mut(queue)?;
        let edited = edit(line);
        if line.is_empty() {
            self.lines.remove(queue);
        }
        edited
    }
}

fn turn_of(job: &Job) -> u64 {
    job.snapshot(SnapshotKind::Queue).map_or(0, |queued| queued.position)
}
