//! The end of a job's live output: it is removed once the job's result is recorded, and it becomes the logs
//! of a job that a kill cut off.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Supervisor;
use crate::Result;
use crate::contract::{Id, Outcome};
use crate::engine::machine::JobResult;
use crate::engine::runner::process::Capture;
use crate::ledger::{Attachments, Ledger};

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

/// An outcome that has only the job's live output, as its logs.
fn attach_live_output(ledger: &Ledger, job_id: &Id, limit_bytes: usize) -> Result<(Outcome, Attachments)> {
    let mut captures = BTreeMap::new();
    for name in ledger.live_parts(job_id)? {
        for piece in ledger.read_live_part(&name)?.into_iter().flat_map(|part| part.pieces) {
            let capture = captures.entry(piece.log).or_insert_with(|| {
                let mut capture = Capture::new(limit_bytes);
                if piece.offset > 0 {
                    capture.push(format!("[… {} bytes left out …]\n", piece.offset).as_bytes());
                }
                capture
            });
            capture.push(piece.text.as_bytes());
        }
    }
    let mut kept = Outcome::default();
    let mut attachments = Attachments::default();
    for (name, capture) in captures {
        let log = ledger.attach_bytes(&mut attachments, &name, &capture.into_bytes())?;
        kept.logs.insert(name, log);
    }
    Ok((kept, attachments))
}
