//! A worker's hold on a job. It is part of the contract, so every process reads the same one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Actor, Command, Id, Job, LAUNCHER, Span};
use crate::value::{Edit, Time, is_default, pointer, to_value};
use crate::{Code, Error};

/// What a claim writes at `/launch/claim`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Lease {
    /// The actor who holds the job.
    pub worker: String,
    pub queue: String,
    /// How far a heartbeat moves `until` ahead.
    pub length: Span,
    /// When the job is cut off, unless a heartbeat comes first.
    pub until: Time,
    /// When the job times out, whatever the heartbeats.
    pub deadline: Time,
    /// The claim's idempotency key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

impl Lease {
    pub(crate) const PLACE: &str = "/launch/claim";

    /// The lease under which a job was started, if a worker claimed it.
    pub fn of(job: &Job) -> Option<Self> {
        job.snapshot(super::SnapshotKind::Start)?;
        Self::deserialize(pointer::get(job.contract().ok()?, Self::PLACE)?).ok()
    }

    /// Whether the actor is the worker who took the lease, and may claim from its queue.
    pub(crate) fn belongs_to(&self, actor: &Actor) -> bool {
        self.worker == actor.name() && actor.require_queue(&self.queue).is_ok()
    }

    /// What all the ways of writing a queue's name have in common, so that they are one queue.
    pub(crate) fn queue_key(queue: &str) -> std::borrow::Cow<'_, str> {
        super::id::name::key(queue)
    }

    /// The commands that start a job at `revision` under this lease.
    pub(crate) fn commands(&self, job_id: &Id, revision: u64) -> [Command; 2] {
        let edit = Edit::set(Self::PLACE, to_value(self));
        [
            Command::append(job_id, LAUNCHER, revision, edit, "a worker takes a lease"),
            Command::new(job_id, Action::Start { revision: revision + 1 }, "a worker claimed it"),
        ]
    }

    pub(crate) fn held_by_another(&self, job: &Job) -> Error {
        Error::new(Code::NotHolder, format!("{} was claimed by {}", job.id(), self.worker))
            .with("worker", &self.worker)
    }
}
