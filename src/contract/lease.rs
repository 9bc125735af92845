//! A worker's hold on a job. It is part of the contract, so every process reads the same one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Job, Span};
use crate::value::{Time, is_default};
use crate::{Code, Error};

/// What a claim writes at [`Lease::PLACE`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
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
    pub const PLACE: &str = "/launch/claim";

    /// The lease under which a job was started, if a worker claimed it.
    pub fn of(job: &Job) -> Option<Self> {
        job.snapshot(super::SnapshotKind::Start)?;
        Self::deserialize(job.contract().ok()?.pointer(Self::PLACE)?).ok()
    }

    pub(crate) fn held_by_another(&self, job: &Job) -> Error {
        Error::new(Code::NotHolder, format!("{} was claimed by {}", job.id(), self.worker))
            .with("worker", &self.worker)
    }
}
