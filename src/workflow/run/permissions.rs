//! The jobs of a coding agent's requests for permission.
//!
//! They belong to the run, but the agent's own job makes and ends them while it works. The core never hears of
//! them, so they change no decision. Each is known by its id, which holds that of the agent's job.

use super::{Projection, Run};
use crate::Result;
use crate::contract::{Event, EventType, Id, Job};

/// The id of any job that the core makes ends in a dot and a number, so none has this before its number.
const INFIX: &str = ".permission-";

/// The id of the `number`th request of the agent in the job `parent`.
pub(crate) fn permission_job(parent: &Id, number: u32) -> Result<Id> {
    Id::new(&format!("{parent}{INFIX}{number}"))
}

/// The agent's job, if `job_id` is that of a run's request for permission.
pub(crate) fn asker_of(job_id: &Id) -> Option<Id> {
    let (parent, number) = job_id.as_str().rsplit_once(INFIX)?;
    number.parse::<u32>().ok().and_then(|_| Id::new(parent).ok())
}

impl Projection {
    /// Applies an event of a request.
    pub(super) fn evolve_permission(&mut self, job_id: &Id, event: &Event) {
        if event.phase.is_some_and(|phase| phase.is_closed()) {
            self.permissions.remove(job_id);
        } else if event.kind == EventType::Created {
            self.permissions.entry(job_id.clone()).or_insert_with(|| Job::blank(job_id, event)).evolve(event);
        } else if let Some(job) = self.permissions.get_mut(job_id)
            && event.position > job.status.position
        {
            job.evolve(event);
        }
    }

    /// The requests that wait for approval, each after the open job whose agent waits for it.
    pub(super) fn undecided_permissions(&self) -> impl Iterator<Item = (Id, &Job)> {
        let undecided = self.permissions.values().filter(|job| job.status.awaits_approval());
        undecided
            .filter_map(|job| Some((asker_of(job.id()).filter(|asker| self.jobs.contains_key(asker))?, job)))
    }
}

impl Run {
    /// Which item of its step an open job does.
    pub(crate) fn item_of(&self, job_id: &Id) -> Option<usize> {
        self.jobs.get(job_id).map(|job| job.item)
    }
}
