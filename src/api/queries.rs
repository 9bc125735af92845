//! Requests that read jobs and the log.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::access::{if_known, sees_event, sees_run};
use super::{ApiCall, Question, Request};
use crate::contract::{
    ApprovalState, Event, Id, Job, Outcome, Phase, SnapshotKind, Status, Waiting, needs, unmet_needs,
};
use crate::ledger::{At, Blame, FieldChange, Filter, ListFilter, ListedJob, Listing, Page};
use crate::value::{Time, is_default};
use crate::{Code, Error, Result};

/// A page of events ends early once their values weigh this much.
const PAGE_BYTES_MAX: usize = 8 << 20;

/// Declares requests about a job as it is now, or as it stood at one point of its history.
macro_rules! at_a_point {
    ($($(#[$meta:meta])* $request:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $request {
            pub job_id: Id,
            /// As it last stood at this revision.
            pub revision: Option<u64>,
            /// As it stood at the end of this date or time, such as `2027-01-31T14:05:00+01:00`. UTC by default.
            #[serde(default, deserialize_with = "crate::value::Period::read_last")]
            #[schemars(with = "Option<String>")]
            pub as_of: Option<Time>,
            /// At the latest snapshot of this kind.
            pub snapshot: Option<SnapshotKind>,
            /// After every event up to this position in the log.
            pub position: Option<u64>,
        }

        impl $request {
            /// Asks about a job at a point in its history.
            pub fn new(job_id: &Id, at: At) -> Self {
                let mut request =
                    Self { job_id: job_id.clone(), revision: None, as_of: None, snapshot: None, position: None };
                match at {
                    At::Latest => {}
                    At::Revision(revision) => request.revision = Some(revision),
                    At::Time(time) => request.as_of = Some(time),
                    At::Snapshot(kind) => request.snapshot = Some(kind),
                    At::Position(position) => request.position = Some(position),
                }
                request
            }

            fn at(&self) -> Result<At> {
                let revision = self.revision.map(At::Revision);
                let time = self.as_of.map(At::Time);
                one_point([revision, time, self.snapshot.map(At::Snapshot), self.position.map(At::Position)])
            }
        }
    )*};
}

at_a_point! {
    /// A job's contract, now or at a point in its history.
    GetContract;
    /// Where a job stands, and what it produced if it has finished.
    GetStatus;
    /// For each field of a job's contract, who last changed it, when and why.
    GetBlame;
}

/// What differs in a job's contract between two points, or from another job's.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetDiff {
    pub job_id: Id,
    /// A revision, or `approval`, `queue`, `start` or `finish`. By default, the revision before `to`.
    pub from: Option<String>,
    /// Likewise. By default, the latest revision.
    pub to: Option<String>,
    /// Another job to compare with. `from` is then a point in its history, by default the latest.
    pub against: Option<Id>,
}

/// A page of jobs, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListJobs {
    pub phase: Option<Phase>,
    pub approval: Option<ApprovalState>,
    /// Only the calls of this session.
    pub session: Option<Id>,
    /// Only this workflow's.
    pub workflow: Option<String>,
    /// Only this capability's. A name stands for all of its versions, and a pin or the start of one for that version.
    pub capability: Option<String>,
    /// Only those that this model or coding agent did.
    pub model: Option<String>,
    /// Only those that this actor created, or whose run they started.
    pub actor: Option<String>,
    /// Created from the start of this date or time, such as `2027-01-31` or `2027-01-31T14:05:00+01:00`. UTC by default.
    #[serde(deserialize_with = "crate::value::Period::read_first")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Time>,
    /// Created up to the end of this date or time.
    #[serde(deserialize_with = "crate::value::Period::read_last")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Time>,
    /// Only those whose id has this text in it.
    pub id: Option<String>,
    /// Also those that have been pruned.
    pub pruned: bool,
    /// Only those created after this position.
    pub after: Option<u64>,
    /// Only those created before this position.
    pub before: Option<u64>,
    /// The most to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
    pub newest_first: bool,
}

/// A page of the events that match a filter. It holds 100 by default, and at most 10,000.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ListEvents(pub Filter);

/// Where a job stands and, once it has finished, what it produced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct JobStatus {
    #[serde(flatten)]
    pub status: Status,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<Arc<Outcome>>,
    /// In the present status of a job that has yet to start: the phase of each need that has not
    /// succeeded, or `null` if there is no such job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmet_needs: BTreeMap<Id, Option<Phase>>,
    /// In the present status of a job that has asked a person something.
    #[serde(default, skip_serializing_if = "is_default")]
    pub question: Option<Box<Question>>,
}

/// The fields that differ between two revisions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct JobDiff {
    pub job_id: Id,
    /// The job that `from_revision` belongs to, if it is another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub against: Option<Id>,
    pub from_revision: u64,
    pub to_revision: u64,
    pub changes: Vec<FieldChange>,
}

/// One page of the list of jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct JobPage {
    pub jobs: Vec<ListedJob>,
    /// If there are more: the `after` of the next page or, newest first, its `before`.
    pub next: Option<u64>,
}

impl Request for GetContract {
    type Reply = Arc<Value>;

    async fn answer(self, call: ApiCall) -> Result<Arc<Value>> {
        call.job_at(&self.job_id, self.at()?).await?.contract().cloned()
    }
}

impl Request for GetStatus {
    type Reply = JobStatus;

    async fn answer(self, call: ApiCall) -> Result<JobStatus> {
        let at = self.at()?;
        let mut job = call.job_at(&self.job_id, at).await?;
        if at == At::Latest && job.status.caller.is_some() && job.status.phase == Phase::Started {
            call.end_lost_calls().await;
            job = call.job(&self.job_id).await?;
        }
        if at == At::Latest && call.expire_if_overdue(&job).await? {
            job = call.job(&self.job_id).await?;
        }
        let mut outcome = None;
        if job.snapshot(SnapshotKind::Finish).is_some() && !job.status.erased {
            outcome = call.outcome(&self.job_id).await?;
        }
        let mut unmet_needs = BTreeMap::new();
        if at == At::Latest && matches!(job.status.phase, Phase::Draft | Phase::Queued) {
            unmet_needs = call.unmet_needs(&job).await?;
        }
        let mut question = None;
        if at == At::Latest && Waiting::of(&job).is_some() {
            let job = job.clone();
            question = call.blocking(move |call| Question::of(call.ledger(), &job, &call.actor)).await?;
        }
        Ok(JobStatus { status: job.status, outcome, unmet_needs, question: question.map(Box::new) })
    }
}

impl Request for GetBlame {
    type Reply = Vec<Blame>;

    async fn answer(self, call: ApiCall) -> Result<Vec<Blame>> {
        call.blocking(move |call| call.ledger().blame(&self.job_id, self.at()?)).await
    }
}

impl Request for GetDiff {
    type Reply = JobDiff;

    async fn answer(self, call: ApiCall) -> Result<JobDiff> {
        call.blocking(move |call| {
            let Self { job_id, from, to, against } = self;
            let after = call.ledger().job_at(&job_id, to.as_deref().map_or(Ok(At::Latest), str::parse)?)?;
            let from = match (from, &against) {
                (Some(from), _) => from.parse()?,
                (None, Some(_)) => At::Latest,
                (None, None) => At::Revision(after.revision().saturating_sub(1).max(1)),
            };
            let before = call.ledger().job_at(against.as_ref().unwrap_or(&job_id), from)?;
            let changes = FieldChange::between_jobs(&before, &after)?;
            Ok(JobDiff {
                job_id,
                against,
                from_revision: before.revision(),
                to_revision: after.revision(),
                changes,
            })
        })
        .await
    }
}

impl Request for ListJobs {
    type Reply = JobPage;

    async fn answer(self, call: ApiCall) -> Result<JobPage> {
        call.end_lost_calls().await;
        call.blocking(move |call| {
            let Self { phase, approval, after, before, limit, newest_first, .. } = self;
            let Self { workflow, capability, model, actor, session, since, until, id, pruned, .. } = self;
            let filter = ListFilter { workflow, capability, model, actor, session, since, until, id, pruned };
            let size = call.page_size(limit);
            let listing = Listing { after, before, limit: size.checked_add(1), newest_first };
            let is_wanted = |its_phase, its_approval| {
                phase.is_none_or(|phase| phase == its_phase)
                    && approval.is_none_or(|state| state == its_approval)
            };
            let is_seen = |job: &ListedJob| match &job.run_id {
                Some(run_id) => sees_run(call.ledger(), &call.actor, run_id),
                None => Ok(call.actor.reads_all()),
            };
            let read = |part: &Listing| call.ledger().find_jobs(&filter, part, is_wanted);
            let mut jobs = listing.kept(read, |job| job.created_position, is_seen)?;
            let next = cut(&mut jobs, size).map(|last| last.created_position);
            Ok(JobPage { jobs, next })
        })
        .await
    }
}

impl Request for ListEvents {
    type Reply = Page;

    async fn answer(self, call: ApiCall) -> Result<Page> {
        call.blocking(move |call| {
            let limit = Some(call.page_size(self.0.limit));
            let is_seen = |event: &Event| sees_event(call.ledger(), &call.actor, event);
            call.ledger().log_kept(&Filter { limit, ..self.0 }, PAGE_BYTES_MAX, is_seen)
        })
        .await
    }
}

/// Cuts a list to a page. If that leaves something out, returns the page's last item.
pub(super) fn cut<T>(items: &mut Vec<T>, size: usize) -> Option<&T> {
    if items.len() <= size {
        return None;
    }
    items.truncate(size);
    items.last()
}

impl ApiCall {
    async fn job_at(&self, job_id: &Id, at: At) -> Result<Job> {
        if at == At::Latest {
            return self.job(job_id).await;
        }
        let job_id = job_id.clone();
        self.clone().blocking(move |call| call.ledger().job_at(&job_id, at)).await
    }

    async fn unmet_needs(&self, job: &Job) -> Result<BTreeMap<Id, Option<Phase>>> {
        let policy = self.policy_of(job).await?;
        let needs = needs(job.contract()?, &policy)?;
        let mut phases = BTreeMap::new();
        for need in &needs {
            if let Some(needed) = if_known(self.job(need).await)? {
                phases.insert(need.clone(), needed.status.phase);
            }
        }
        let unmet = unmet_needs(needs, |need| Ok(phases.get(need).copied()))?;
        Ok(unmet.into_iter().collect())
    }
}

fn one_point(points: [Option<At>; 4]) -> Result<At> {
    let mut given = points.into_iter().flatten();
    match (given.next(), given.next()) {
        (at, None) => Ok(at.unwrap_or_default()),
        _ => {
            Err(Error::new(Code::BadInput, "give only one of `revision`, `as_of`, `snapshot` and `position`"))
        }
    }
}
