//! The request for watching a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiCall, Request};
use crate::engine::run_view::{RunView, Selection};
use crate::{Result, contract::Id, engine};

/// A run for drawing, now or at a moment of its history: 60 of its steps, and a page of its jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRunView {
    pub run_id: Id,
    /// As it stood after this many of its moments: its start is the first, and each decision is another.
    pub moment: Option<usize>,
    /// Only this step's jobs.
    pub step: Option<String>,
    /// How many steps to pass over.
    pub skip_steps: Option<usize>,
    /// How many jobs to pass over.
    pub skip_jobs: Option<usize>,
    /// The most jobs to return: 100 by default, and at most 10,000.
    pub limit: Option<usize>,
}

impl GetRunView {
    /// The first page of a run as it is now.
    pub fn new(run_id: Id) -> Self {
        Self { run_id, moment: None, step: None, skip_steps: None, skip_jobs: None, limit: None }
    }
}

impl Request for GetRunView {
    type Reply = RunView;

    async fn answer(self, call: ApiCall) -> Result<RunView> {
        let selection = Selection {
            moment: self.moment,
            step: self.step,
            skip_steps: self.skip_steps.unwrap_or(0),
            skip_jobs: self.skip_jobs.unwrap_or(0),
            jobs_max: call.page_size(self.limit),
        };
        call.blocking(move |call| {
            let mut view = selection.read(call.ledger(), call.service.chronicles(), &self.run_id)?;
            if selection.moment.is_none() {
                view.status = engine::note_driver(call.ledger(), view.status)?;
            }
            Ok(view)
        })
        .await
    }
}
