//! A job that is a model call. Its files are restored and collected as a command's are.

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Attempt, Finished, Record, Runner, Work, bounded, folder::JobFolder, outage};
use crate::contract::Failure;

impl Attempt {
    pub(super) async fn run_prompt(self, cancel: &CancellationToken) -> Result<Finished, Failure> {
        let (mut attempt, folder, places) = self.prepare_offloaded().await?;
        let timeout = attempt.timeout();
        let asking = attempt.runner.ask_model(&attempt.work, &folder, &mut attempt.record);
        let output = bounded(timeout, cancel, asking).await;
        attempt.close_offloaded(output, folder, places).await
    }
}

impl Runner {
    /// Writes the declared files into `folder`, and returns the job's output.
    async fn ask_model(
        &self,
        _work: &Work,
        _folder: &JobFolder,
        _record: &mut Record,
    ) -> Result<Value, Failure> {
        Err(outage("this host has no model"))
    }
}
