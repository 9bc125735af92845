//! The live output that a killed driver has left, which becomes the stored logs of its jobs.

use std::collections::BTreeMap;

use super::has_stored_logs;
use crate::Result;
use crate::contract::{Action, Actor, Command, Failure, Id, Outcome, Phase};
use crate::engine::runner::process::Capture;
use crate::ledger::{Attachments, Commit, Ledger};

/// An outcome that has only the job's live output, as its logs.
pub(in crate::engine) fn attach_live_output(
    ledger: &Ledger,
    job_id: &Id,
    limit_bytes: usize,
) -> Result<(Outcome, Attachments)> {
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

/// Stores the live output of a run's cancelled jobs, unless the run has a driver, which stores their logs itself.
/// The cancel stands even if this fails.
pub(in crate::engine) fn keep_output_of_cancelled_jobs(ledger: &Ledger, actor: &Actor, run_id: &Id) {
    if let Err(error) = salvage_jobs(ledger, actor, run_id) {
        tracing::warn!(%run_id, %error, "cannot keep the output of a cancelled job");
    }
}

fn salvage_jobs(ledger: &Ledger, actor: &Actor, run_id: &Id) -> Result<()> {
    if ledger.has_driver(run_id)? {
        return Ok(());
    }
    let engine = Actor::engine_for(actor.name(), actor.is_authenticated());
    for names in ledger.live_parts(run_id)?.chunk_by(|a, b| a.job == b.job) {
        let Some(part) = ledger.read_live_part(&names[0])? else { continue };
        let job = ledger.job(&part.job_id)?;
        if job.status.phase != Phase::Cancelled || has_stored_logs(&job) {
            continue;
        }
        // A cancel has no host settings to take a limit from, and live output has one of its own.
        let (kept, attachments) = attach_live_output(ledger, &part.job_id, usize::MAX)?;
        let failure = Some(Failure::cancelled("its driver ended before it did"));
        let salvage = Action::Salvage(Outcome { failure, ..kept });
        let command = Command::new(&part.job_id, salvage, "what it had printed when it was cut off");
        ledger.commit(Commit { attachments, ..Commit::new(&engine) }.with(command))?;
        ledger.remove_live(&part.job_id)?;
    }
    Ok(())
}
