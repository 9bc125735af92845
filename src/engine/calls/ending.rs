//! How a call by an agent that runs elsewhere ends: with its result, or as unknown once its lease has run out.

use serde_json::json;

use super::{Call, CallState, record::OUTPUT_NUMBERS};
use crate::contract::{Action, Actor, Command, Failure, Id, Lease, Outcome, Phase, RUNNER};
use crate::ledger::{Commit, Ledger};
use crate::value::{Edit, Exact};
use crate::{Code, Error, Result};

/// Records a started call's result. A repeat with the same result records nothing.
///
/// A result is taken even after the lease has run out, as long as nobody has recorded that.
pub(crate) async fn finish(
    ledger: &Ledger,
    caller: &Actor,
    job_id: &Id,
    output: Option<Exact>,
    failure: Option<Failure>,
) -> Result<Call> {
    let Exact { value, numbers } = output.clone().unwrap_or_default();
    let outcome = Outcome { output: output.map(|_| value), failure, ..Outcome::default() };
    let mut job = ledger.job_async(job_id).await?;
    while !job.status.phase.is_closed() {
        let mut commit = Commit::new(&caller.vouched_for());
        if !numbers.is_empty() {
            let edit = Edit::set(OUTPUT_NUMBERS, json!(numbers));
            commit.push(Command::append(job_id, RUNNER, job.revision(), edit, "its output has long numbers"));
        }
        commit.push(Command::new(job_id, Action::Finish(outcome.clone()), "its caller reports the result"));
        let committed = ledger.commit_async(commit).await;
        let read_at = job.status.position;
        job = ledger.job_async(job_id).await?;
        match committed {
            Ok(_) => return Ok(Call::outline(&job, Some(&outcome))),
            Err(error) if job.status.position == read_at => return Err(error),
            // A heartbeat, a cancel or a repeat of this request came first.
            Err(_) => {}
        }
    }
    let recorded = ledger.outcome_async(job_id).await?;
    let call = Call::outline(&job, recorded.as_deref());
    if recorded.as_deref() == Some(&outcome) {
        return Ok(call);
    }
    if call.state == CallState::Unknown || job.status.phase == Phase::Cancelled {
        let cause = call.reason.unwrap_or_default();
        return Err(Error::new(Code::LeaseLost, format!("{job_id} takes no result any more: {cause}"))
            .with_hint("for work that takes long, send heartbeats or ask for a longer `lease`"));
    }
    Err(Error::new(Code::WrongPhase, format!("{job_id} has already finished with another result")))
}

/// The started calls whose leases have run out. It may block.
pub(crate) fn lost(ledger: &Ledger) -> Result<Vec<Id>> {
    let now = ledger.now();
    let mut lost = Vec::new();
    for timed in ledger.timed_jobs()?.into_iter().filter(|timed| timed.is_leased && timed.due < now) {
        if Lease::of(&ledger.job(&timed.job_id)?).is_some_and(|lease| lease.is_of_call()) {
            lost.push(timed.job_id);
        }
    }
    Ok(lost)
}
