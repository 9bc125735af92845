//! The cost of a model call that a kill cut off before it had recorded any.
//!
//! It is worked out when the run is taken up again. To record it before each request would cost every call a commit.

use super::Supervisor;
use super::jobs::work_of;
use super::workplace::Workplace;
use crate::Result;
use crate::contract::Id;
use crate::workflow::run::{Projection, Spend};

impl Supervisor {
    /// The estimate for a job that was cut off, if it is a model's and its contract has none.
    pub(super) async fn estimate_cut_off_call(
        &self,
        projection: &Projection,
        job_id: &Id,
        workplace: &Workplace,
    ) -> Result<Option<Spend>> {
        let Some(job) = projection.jobs.get(job_id) else { return Ok(None) };
        let contract = job.contract()?;
        let has_model = !contract["settings"]["model"].is_null();
        let has_spend = contract["audit"].as_object().is_some_and(Spend::is_in);
        if !has_model || has_spend || projection.run.is_stubbed(job_id) {
            return Ok(None);
        }
        let pin = contract["capability"].as_str().unwrap_or_default().to_owned();
        let capability = self.read(move |ledger| ledger.capability(&pin)).await?;
        if capability.prompt.is_none() || capability.agent.is_some() {
            return Ok(None);
        }
        let work = work_of(&projection.run, job, capability, workplace)?;
        let runner = self.runner.clone();
        // A prompt that cannot be made was never sent, and the job's replacement will fail with the cause.
        self.read(move |_| Ok(runner.estimate_prompt(work).ok())).await
    }
}
