//! Requests of outside workers.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ApiCall, CommitWritten, FinishJob, JobCommand, Request, Routed, Service, off_thread};
use crate::contract::{Id, Lease, Phase, Span, check_key};
use crate::engine::{Claim, Wish, Workers};
use crate::ledger::{Commit, Listing};
use crate::value::is_default;
use crate::{Code, Error, Result};

const LEASE: Span = Span(Duration::from_secs(30));
const LEASES: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(86_400);
/// Proxies give up on a request that is quiet for a minute.
const WAIT_MAX: Duration = Duration::from_secs(50);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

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
        let (lease, wait) = (
            lease.unwrap_or(LEASE),
            wait.filter(|_| !call.is_large).map_or(Duration::ZERO, |wait| wait.0.min(WAIT_MAX)),
        );
        if !LEASES.contains(&lease.0) {
            return Err(Error::new(Code::BadInput, format!("a lease lasts from 100ms to 24h, not {lease}")));
        }
        key.as_deref().map_or(Ok(()), check_key)?;
        let workers = call.workers()?;
        let finish = match finish {
            Some(finish) => {
                Some(call.finishing(FinishJob { key: finish.key.or(key.clone()), ..finish }).await?)
            }
            None => None,
        };
        let wish = Wish { queue, lease, wait, key };
        let desks = |run_id: &Id| call.service.drivers().desk(run_id);
        Ok(Claimed {
            claim: workers.claim(&call.actor, &wish, finish, &desks, call.service.stopping()).await?,
        })
    }
}

impl Request for Heartbeat {
    type Reply = Lease;

    async fn answer(self, call: ApiCall) -> Result<Lease> {
        call.workers()?.heartbeat(&call.actor, &self.job_id, self.audit).await
    }
}

impl ApiCall {
    /// Whether only [`ApiCall::finish_claimed`] can finish the job: a worker has claimed it, or the caller is no layer.
    pub(super) async fn is_claimed(&self, job_id: &Id) -> bool {
        !self.actor.has_layer() || self.job(job_id).await.is_ok_and(|job| Lease::of(&job).is_some())
    }

    pub(super) async fn finish_claimed(mut self, finish: FinishJob) -> Result<CommitWritten> {
        ClaimJob::ROUTE.access.check(&self.actor)?;
        let commit = self.finishing(finish).await?;
        self.workers()?.finish(commit).await.map(CommitWritten::from)
    }

    async fn finishing(&mut self, finish: FinishJob) -> Result<Commit> {
        let command = JobCommand::Finish(finish).into_command(self.ledger())?;
        let attachments = std::mem::take(&mut self.attachments);
        self.workers()?.finishing(&self.actor, command, attachments).await
    }

    fn workers(&self) -> Result<Arc<Workers>> {
        self.service.meet_workers(self.is_served())
    }
}

impl Service {
    /// Watches the leases that were held when the server began, whose workers may never come back.
    pub(crate) async fn pick_up_leases(&self) -> Result<()> {
        let service = self.clone();
        off_thread(move || {
            let ledger = service.ledger();
            for started in ledger.jobs(&Listing::default(), |phase, _| phase == Phase::Started)? {
                if Lease::of(&ledger.job(&started.job_id)?).is_some() {
                    return service.meet_workers(true).map(drop);
                }
            }
            Ok(())
        })
        .await
    }

    /// From then on, a server ends the leases that run out even while no worker is waiting.
    fn meet_workers(&self, is_server: bool) -> Result<Arc<Workers>> {
        let (began, mut slot) = self.workers();
        if let Some(workers) = &*slot {
            return Ok(workers.clone());
        }
        let workers = slot.insert(Arc::new(Workers::new(self.ledger(), is_server.then_some(began))?)).clone();
        if is_server {
            tokio::spawn(self.stopping().clone().run_until_cancelled_owned(tend(workers.clone())));
        }
        Ok(workers)
    }
}

async fn tend(workers: Arc<Workers>) {
    loop {
        let error = workers.tend().await;
        tracing::error!(%error, "cannot keep track of the workers' jobs");
        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
    }
}
