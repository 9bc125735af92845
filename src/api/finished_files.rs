//! Checks the files of a job that is finished with no claim against their schemas.
//!
//! The ledger's rules check an output, but read no file, since every other writer would wait for that.

use std::sync::Arc;

use super::ApiCall;
use crate::contract::{Action, Capability, Command, Id, Outcome};
use crate::engine::check_file_schemas;
use crate::ledger::{Commit, Ledger, Write};
use crate::{Class, Code, Result};

/// Gives the commit back, unless a job would succeed in it with a file that does not fit.
pub(super) async fn check(call: &ApiCall, commit: Commit) -> Result<Commit> {
    if !commit.writes.iter().any(|write| success_with_files(write).is_some()) {
        return Ok(commit);
    }
    let check_all = move |call: ApiCall| {
        let ledger = call.ledger();
        // A refusal quotes the file, and a revoked token is otherwise found out only by the commit.
        ledger.check_token(&call.actor)?;
        for (index, write) in commit.writes.iter().enumerate() {
            let Some((job_id, outcome)) = success_with_files(write) else { continue };
            let Some(capability) = capability_of(ledger, job_id, &commit.writes[..index])? else { continue };
            check_file_schemas(ledger, &commit.attachments, &capability, outcome.files.clone())
                .map_err(|error| error.at_write(index, commit.writes.len()))?;
        }
        Ok(commit)
    };
    call.clone().blocking(check_all).await
}

fn success_with_files(write: &Write) -> Option<(&Id, &Outcome)> {
    let Write::Job(Command { job_id, action: Action::Finish(outcome), .. }) = write else { return None };
    (outcome.failure.is_none() && !outcome.files.is_empty()).then_some((job_id, outcome))
}

/// The declared capability of a job that is open, or that one of the `earlier` writes creates.
fn capability_of(ledger: &Ledger, job_id: &Id, earlier: &[Write]) -> Result<Option<Arc<Capability>>> {
    let name =
        match ledger.job(job_id) {
            // The ledger refuses this finish, or knows it for a repeat.
            Ok(job) if job.status.phase.is_closed() => None,
            Ok(job) => ledger.policy_of(&job)?.pointers.pin_in(job.contract()?).map(|pin| pin.to_string()),
            Err(error) if error.code() == Code::UnknownJob => {
                let policy = ledger.policy()?;
                earlier.iter().find_map(|write| match write {
                    Write::Job(Command {
                        job_id: created, action: Action::Create { contract, .. }, ..
                    }) if created == job_id => policy.pointers.capability_in(contract).map(str::to_owned),
                    _ => None,
                })
            }
            Err(error) => return Err(error),
        };
    match name.map(|name| ledger.capability(&name)).transpose() {
        Err(error) if matches!(error.code().class(), Class::Fault | Class::Unavailable) => Err(error),
        // A name that is not declared is only a label.
        found => Ok(found.unwrap_or_default()),
    }
}
