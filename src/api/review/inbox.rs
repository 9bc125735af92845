//! The jobs that wait for an approver.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{Call, Request, queries::cut};
use crate::contract::{ApprovalState, Phase};
use crate::ledger::{JobSummary, Listing};
use crate::{Error, Result};

/// A page of the jobs that wait for an approval, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListApprovals {
    /// Only those created before this position.
    pub before: Option<u64>,
    /// The most to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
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

impl Request for ListApprovals {
    type Reply = ApprovalPage;

    async fn answer(self, call: Call) -> Result<ApprovalPage> {
        call.blocking(move |call| {
            use ApprovalState::{Pending, Revoked, Stale};
            let size = call.page_size(self.limit);
            let listing =
                Listing { after: None, before: self.before, limit: size.checked_add(1), newest_first: true };
            // A revocation leaves a queued job in its queue, where it cannot start.
            let is_waiting = |phase, approval| {
                matches!(phase, Phase::Draft | Phase::Queued) && matches!(approval, Pending | Stale | Revoked)
            };
            let mut jobs = call.ledger().jobs(&listing, is_waiting)?;
            let next = cut(&mut jobs, size).map(|last| last.created_position);
            let judged = |job: JobSummary| {
                Ok(Unapproved { refusal: call.refusal(&call.ledger().job(&job.job_id)?)?, job })
            };
            Ok(ApprovalPage { jobs: jobs.into_iter().map(judged).collect::<Result<_>>()?, next })
        })
        .await
    }
}
