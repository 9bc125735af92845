//! The end of a job's live output: it is removed once the job's result is recorded, and it becomes the logs
//! of a job that a kill cut off.

use std::sync::Arc;

use super::Supervisor;
use crate::contract::Id;
use crate::engine::logs::attach_live_output;
use crate::engine::machine::JobResult;

impl Supervisor {
    /// Gives a job that was cut off the output that it had published, and returns whether there was any.
    pub(super) async fn keep_live_output(&self, result: &mut JobResult) -> bool {
        let job_id = result.job_id.clone();
        let limit_bytes = self.runner.host().limits.log_bytes;
        match self.read(move |ledger| attach_live_output(ledger, &job_id, limit_bytes)).await {
            Ok((kept, attachments)) => {
                Arc::make_mut(&mut result.outcome).logs = kept.logs;
                result.attachments = attachments;
                !result.outcome.logs.is_empty()
            }
            Err(error) => {
                tracing::warn!(job_id = %result.job_id, %error, "cannot keep the output of a job that was cut off");
                false
            }
        }
    }

    /// Removes the output of jobs whose results are recorded. What this cannot remove, a later sweep does.
    pub(super) async fn remove_live_output(&self, job_ids: Vec<Id>) {
        for job_id in job_ids {
            if let Err(error) = self.read(move |ledger| ledger.remove_live(&job_id)).await {
                tracing::warn!(%error, "cannot remove a job's live output");
            }
        }
    }
}
