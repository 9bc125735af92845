//! Requests that read experiments.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Request};
use crate::engine::experiment::{self, Heading, Report};
use crate::{Result, contract::Id};

/// A page of experiments, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListExperiments {
    /// Only those started before this position.
    pub before: Option<u64>,
    /// The most to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
}

/// An experiment's report, computed from its runs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetExperiment {
    pub experiment_id: Id,
}

/// One page of the list of experiments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ExperimentPage {
    pub experiments: Vec<Heading>,
    /// If there may be more: the `before` of the next page.
    pub next: Option<u64>,
}

impl Request for ListExperiments {
    type Reply = ExperimentPage;

    async fn answer(self, call: ApiCall) -> Result<ExperimentPage> {
        call.blocking(move |call| {
            let (experiments, next) =
                experiment::latest(call.ledger(), self.before, call.page_size(self.limit))?;
            Ok(ExperimentPage { experiments, next })
        })
        .await
    }
}

impl Request for GetExperiment {
    type Reply = Report;

    async fn answer(self, call: ApiCall) -> Result<Report> {
        call.blocking(move |call| Report::read(call.ledger(), &self.experiment_id)).await
    }
}
