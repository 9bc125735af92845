//! A worker's hold on a job. It is part of the contract, so every process reads the same one.

use std::time::Duration;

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
    /// Stands for the queue in the lease of a call, which its caller holds.
    const OF_CALL: &str = "(call)";
    /// However many heartbeats a call sends, it ends after a week.
    const CALL_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

    /// The lease of a call that starts `now`. `key` stands for the attempt that starts it.
    pub(crate) fn for_call(caller: &Actor, key: &str, length: Span, now: Time) -> Self {
        Self {
            worker: caller.name().to_owned(),
            queue: Self::OF_CALL.to_owned(),
            length,
            until: now.plus(length.0),
            deadline: now.plus(Self::CALL_TIMEOUT),
            key: Some(key.to_owned()),
        }
    }

    pub(crate) fn is_of_call(&self) -> bool {
        self.queue == Self::OF_CALL
    }

    /// The lease under which a job was started, if a worker claimed it.
    pub fn of(job: &Job) -> Option<Self> {
        job.snapshot(super::SnapshotKind::Start)?;
        Self::deserialize(pointer::get(job.contract().ok()?, Self::PLACE)?).ok()
    }

    /// Whether the actor is the worker who took the lease, and may claim from its queue.
    pub(crate) fn belongs_to(&self, actor: &Actor) -> bool {
        // No worker's role reaches a call. The requests about calls vouch for its caller.
        let has_role = if self.is_of_call() {
            actor.roles().is_none()
        } else {
            actor.require_queue(&self.queue).is_ok()
        };
        self.worker == actor.name() && has_role
    }

    /// What all the ways of writing a queue's name have in common, so that they are one queue.
    pub(crate) fn queue_key(queue: &str) -> std::borrow::Cow<'_, str> {
        super::id::name::key(queue)
    }

    /// The commands that start a job at `revision` under this lease.
    pub(crate) fn commands(&self, job_id: &Id, revision: u64) -> [Command; 2] {
        let edit = Edit::set(Self::PLACE, to_value(self));
        let [why_leased, why_started] = match self.is_of_call() {
            true => ["its caller takes a lease", "its caller does the work"],
            false => ["a worker takes a lease", "a worker claimed it"],
        };
        [
            Command::append(job_id, LAUNCHER, revision, edit, why_leased),
            Command::new(job_id, Action::Start { revision: revision + 1 }, why_started),
        ]
    }

    pub(crate) fn held_by_another(&self, job: &Job) -> Error {
        Error::new(Code::NotHolder, format!("{} was claimed by {}", job.id(), self.worker))
            .with("worker", &self.worker)
    }
}
