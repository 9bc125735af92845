//! Requests that read, await, replay or cancel runs.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::access::owns;
use super::{ApiCall, Definition, Request, queries::cut};
use crate::contract::{Id, RunState};
use crate::engine::Until;
use crate::ledger::{ListFilter, ListedRun, Listing};
use crate::value::Time;
use crate::workflow::run::{Replay, RunStatus};
use crate::{Result, engine};

/// Shorter than the time after which proxies commonly give up.
pub(super) const WAIT_SECONDS_MAX: u64 = 50;

/// Ends a run for good, and cancels its open jobs. A run with `finally` steps stays open until those have run,
/// unless it is cancelled a second time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelRun {
    pub run_id: Id,
    pub reason: String,
    /// An idempotency key: a repeat is not taken for a second cancel.
    pub key: Option<String>,
}

/// Where a run stands.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRun {
    pub run_id: Id,
    /// Waits up to this many seconds, and at most 50, until the run has stopped or can only wait for others.
    pub wait: Option<u64>,
}

/// Where a run stands once it has stopped or needs an approval. This waits for outside workers too.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitRun {
    pub run_id: Id,
    /// The most seconds to wait, up to 50. After that it answers where the run stands then.
    pub wait: u64,
}

/// A page of runs, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListRuns {
    pub state: Option<RunState>,
    /// Only this workflow's.
    pub workflow: Option<String>,
    /// Only those with a job of this capability. A name stands for all of its versions, and a pin or the start of one for that version.
    pub capability: Option<String>,
    /// Only those with a job that this model or coding agent did.
    pub model: Option<String>,
    /// Only those that this actor started.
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
    /// Only those started after this position.
    pub after: Option<u64>,
    /// Only those started before this position.
    pub before: Option<u64>,
    /// The most to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
    pub newest_first: bool,
}

/// Decides a run again from its recorded results, and compares. It runs nothing and writes nothing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayRun {
    pub run_id: Id,
    /// Finds the first decision or contract that this edited workflow would change.
    pub definition: Option<Definition>,
    /// Ignored, for clients that send one with every POST.
    pub key: Option<String>,
}

/// One page of the list of runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunPage {
    pub runs: Vec<ListedRun>,
    /// If there are more: the `after` of the next page or, newest first, its `before`.
    pub next: Option<u64>,
}

impl Request for CancelRun {
    type Reply = RunStatus;

    async fn answer(self, call: ApiCall) -> Result<RunStatus> {
        let Self { run_id, reason, key } = self;
        let cancelling = call.clone().blocking(move |call| {
            // The run is the caller's to steer, and its jobs are cancelled as the dispatcher on their behalf.
            engine::cancel_run_once(call.ledger(), &call.actor.vouched_for(), &run_id, &reason, key)
        });
        let status = cancelling.await?;
        let drives_runs = call.service.supervisor_if_made().is_some();
        if status.state.is_closed() || !drives_runs {
            return Ok(status);
        }
        // The cancel stands even if this server may not run the `finally` steps. The status then says so.
        Ok(call.take_up(&status.run_id).await.unwrap_or(status))
    }
}

impl Request for GetRun {
    type Reply = RunStatus;

    async fn answer(self, call: ApiCall) -> Result<RunStatus> {
        call.run_status(self.run_id, self.wait, Until::AtRest).await
    }
}

impl Request for AwaitRun {
    type Reply = RunStatus;

    async fn answer(self, call: ApiCall) -> Result<RunStatus> {
        call.run_status(self.run_id, Some(self.wait), Until::NeedsPerson).await
    }
}

impl Request for ListRuns {
    type Reply = RunPage;

    async fn answer(self, call: ApiCall) -> Result<RunPage> {
        call.blocking(move |call| {
            let Self { state, after, before, limit, newest_first, .. } = self;
            let Self { workflow, capability, model, actor, since, until, id, pruned, .. } = self;
            let filter =
                ListFilter { workflow, capability, model, actor, session: None, since, until, id, pruned };
            let size = call.page_size(limit);
            let listing = Listing { after, before, limit: size.checked_add(1), newest_first };
            let read = |part: &Listing| {
                call.ledger()
                    .find_runs(&filter, part, |its_state| state.is_none_or(|state| state == its_state))
            };
            let is_seen = |run: &ListedRun| Ok(call.actor.reads_all() || owns(&call.actor, run));
            let mut runs = listing.kept(read, |run| run.created_position, is_seen)?;
            let next = cut(&mut runs, size).map(|last| last.created_position);
            Ok(RunPage { runs, next })
        })
        .await
    }
}

impl Request for ReplayRun {
    type Reply = Replay;

    async fn answer(self, call: ApiCall) -> Result<Replay> {
        call.blocking(move |call| {
            // An edited workflow could name any declared capability, and the differences would show it.
            let catalog = call.actor.reads_all().then_some(call.ledger());
            let edited = self.definition.map(|definition| definition.check(catalog)).transpose()?;
            engine::replay(call.ledger(), &self.run_id, edited.map(Arc::new))
        })
        .await
    }
}

impl ApiCall {
    /// A run's status once it is as `until` says, or when the time is up or the service stops.
    async fn run_status(self, run_id: Id, seconds: Option<u64>, until: Until) -> Result<RunStatus> {
        if let Some(seconds) = seconds {
            let watching = engine::watch(self.ledger(), self.service.supervisor_if_made(), &run_id, until);
            let watching = self.service.stopping().run_until_cancelled(watching);
            let watched =
                tokio::time::timeout(Duration::from_secs(seconds.min(WAIT_SECONDS_MAX)), watching).await;
            // The token may have been revoked during the wait.
            self.ledger().check_token_async(&self.actor).await?;
            if let Ok(Some(status)) = watched {
                return status;
            }
        }
        self.blocking(move |call| {
            call.ledger().check_token(&call.actor)?;
            engine::run_status(call.ledger(), &run_id)
        })
        .await
    }
}
