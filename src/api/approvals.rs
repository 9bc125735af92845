//! Requests of approvers: the jobs that wait for them, and the review of one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Request, Subject, queries::cut};
use crate::contract::{Approval, Id, Phase};
use crate::engine::review::{Readable, Review, Reviewer};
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

/// What an approval of a job would cover, with its files' text, and what has changed on the way there.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetReview {
    pub job_id: Id,
    /// Compares with this revision, in place of the last decision.
    pub since: Option<u64>,
    /// A revision that the caller was shown before. What has changed since is given as `unseen`.
    pub shown: Option<u64>,
}

/// One page of the jobs that wait for an approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApprovalPage {
    pub jobs: Vec<Unapproved>,
    /// If there are more: the `before` of the next page.
    pub next: Option<u64>,
}

/// A job that waits for an approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Unapproved {
    #[serde(flatten)]
    pub job: JobSummary,
    /// Why the caller may not approve it, if they may not.
    pub refusal: Option<Error>,
    /// Under an approval rule: its terms, who has approved, and when its time runs out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<Approval>,
}

impl Request for ListApprovals {
    type Reply = ApprovalPage;

    async fn answer(self, call: ApiCall) -> Result<ApprovalPage> {
        call.blocking(move |call| {
            let size = call.page_size(self.limit);
            let listing =
                Listing { after: None, before: self.before, limit: size.checked_add(1), newest_first: true };
            let mut jobs = call.ledger().jobs(&listing, Phase::awaits_approval)?;
            let next = cut(&mut jobs, size).map(|last| last.created_position);
            let mut unapproved = Vec::with_capacity(jobs.len());
            for summary in jobs {
                let job = call.ledger().job(&summary.job_id)?;
                // Its time for a decision has run out, though no server may have recorded that.
                if job.status.approval.is_overdue(call.ledger().now()) {
                    continue;
                }
                let refusal = call.ledger().refusal_to_approve(&job, &call.actor)?;
                let standing = job.status.approval.terms.is_some().then_some(job.status.approval);
                unapproved.push(Unapproved { job: summary, refusal, standing });
            }
            Ok(ApprovalPage { jobs: unapproved, next })
        })
        .await
    }
}

impl GetReview {
    /// The review of a job for someone who has not seen it before.
    pub fn new(job_id: &Id) -> Self {
        Self { job_id: job_id.clone(), since: None, shown: None }
    }
}

impl Request for GetReview {
    type Reply = Review;

    async fn answer(self, call: ApiCall) -> Result<Review> {
        call.expire_if_overdue(&call.job(&self.job_id).await?).await?;
        call.blocking(move |call| {
            let require_readable = |read: Readable| {
                call.check(&[match read {
                    Readable::Job(job_id) => Subject::Job(job_id),
                    Readable::Run(run_id) => Subject::Run(run_id),
                    Readable::Files(files) => Subject::Files(files),
                }])
            };
            let reviewer = Reviewer {
                ledger: call.ledger(),
                chronicles: call.service.chronicles(),
                actor: &call.actor,
                require_readable: &require_readable,
            };
            reviewer.review(&self.job_id, self.since, self.shown)
        })
        .await
    }
}
