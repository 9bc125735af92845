//! The request that prunes old runs and jobs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Request};
use crate::{Result, contract::Span, engine::Retention, ledger::Pruning};

/// Erases the closed runs and jobs that have reached an age, removes their checkouts, and takes them off the lists.
/// It passes over whatever is still needed. It cannot be undone.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PruneLedger {
    /// The time since the last event of a run or a job, such as `90d`.
    pub older_than: Span,
    /// Only this workflow's runs.
    #[serde(default)]
    pub workflow: Option<String>,
    /// Says what would go, and changes nothing.
    #[serde(default)]
    pub dry_run: bool,
    pub reason: String,
    /// Accepted as on every write, though a pruning is safe to repeat without one.
    #[serde(default)]
    pub key: Option<String>,
}

impl Request for PruneLedger {
    type Reply = Pruning;

    async fn answer(self, call: ApiCall) -> Result<Pruning> {
        let supervisor = call.service.supervisor().await?.clone();
        let retention = Retention::of(self.older_than, self.workflow, self.reason);
        call.blocking(move |call| supervisor.prune(&call.actor, &retention, self.dry_run)).await
    }
}
