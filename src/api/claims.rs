//! Requests of outside workers.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ApiCall, CommitWritten, FinishJob, JobCommand, Request, Routed};
use crate::contract::{Id, Lease, Span, check_key};
use crate::engine::{Claim, HeldFinish, LeaseRequest};
use crate::ledger::Committed;
use crate::value::is_default;
use crate::{Code, Error, Result};

const LEASE: Span = Span(Duration::from_secs(30));
const LEASES: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(86_400);
/// Proxies give up on a request that is quiet for a minute.
const WAIT_MAX: Duration = Duration::from_secs(50);

/// Starts the oldest job of a queue for the caller, who then holds it by a lease.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimJob {
    pub queue: String,
    /// How long to wait for a job: not at all by default, and 50s at most.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<Span>,
    /// How long the job stays the caller's without a heartbeat: 30s by default, from 100ms to 24h.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease: Option<Span>,
    /// A held job to finish first. If that is refused, nothing is claimed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish: Option<FinishJob>,
    /// A repeat under this key returns the same job, for as long as it is held.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// Renews the lease on a job that the caller holds. It records nothing while most of the lease is left.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {
    pub job_id: Id,
    /// Fields to set in the contract's `audit`. A run adds up `tokens` and `cost`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audit: Map<String, Value>,
    /// Ignored, since a repeat does no harm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// The reply to a claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Claimed {
    /// Null if no job came in time.
    pub claim: Option<Claim>,
}

impl Request for ClaimJob {
    type Reply = Claimed;
    /// A claim that ends without one checks the token itself.
    const ENDS_IN_COMMIT: bool = true;

    async fn answer(self, mut call: ApiCall) -> Result<Claimed> {
        let Self { queue, wait, lease, finish, key } = self;
        call.actor.require_queue(&queue)?;
        let lease = check_lease(lease.unwrap_or(LEASE))?;
        let wait = if call.is_large { Duration::ZERO } else { wait_of(wait) };
        key.as_deref().map_or(Ok(()), check_key)?;
        let finish = match finish {
            Some(finish) => {
                Some(call.check_finish(FinishJob { key: finish.key.or(key.clone()), ..finish }).await?)
            }
            None => None,
        };
        let request = LeaseRequest { queue, length: lease, key };
        let claim = call.service.supervisor().await?.claim(&call.actor, &request, wait, finish).await?;
        Ok(Claimed { claim })
    }
}

impl Request for Heartbeat {
    type Reply = Lease;

    async fn answer(self, call: ApiCall) -> Result<Lease> {
        call.service.supervisor().await?.heartbeat(&call.actor, &self.job_id, self.audit).await
    }
}

impl ApiCall {
    /// Whether only [`ApiCall::finish_claimed`] can finish the job: a worker has claimed it, or the caller is no layer.
    pub(super) async fn is_claimed(&self, job_id: &Id) -> bool {
        !self.actor.has_layer() || self.job(job_id).await.is_ok_and(|job| Lease::of(&job).is_some())
    }

    pub(super) async fn finish_claimed(mut self, finish: FinishJob) -> Result<CommitWritten> {
        ClaimJob::ROUTE.access.check(&self.actor)?;
        let finish = self.check_finish(finish).await?;
        let writes = self.service.supervisor().await?.finish(finish).await?;
        Ok(Committed { position: 0, writes }.into())
    }

    async fn check_finish(&mut self, finish: FinishJob) -> Result<HeldFinish> {
        let command = JobCommand::Finish(finish).into_command(self.ledger())?;
        let attachments = std::mem::take(&mut self.attachments);
        self.service.supervisor().await?.check_finish(&self.actor, command, attachments).await
    }
}

pub(super) fn check_lease(length: Span) -> Result<Span> {
    if LEASES.contains(&length.0) {
        return Ok(length);
    }
    Err(Error::new(Code::BadInput, format!("a lease lasts from 100ms to 24h, not {length}")))
}

/// How long a request waits that asks for `wait`.
pub(super) fn wait_of(wait: Option<Span>) -> Duration {
    wait.map_or(Duration::ZERO, |wait| wait.0.min(WAIT_MAX))
}
