//! Waits for a run to come to rest. It reads only the log, so the run may be driven in any process.

use std::time::Duration;

use super::history::{catch_up, load, note_driver};
use super::supervisor::has_server;
use super::{Supervisor, off_thread};
use crate::contract::{Id, Job, RunState, Waiting};
use crate::ledger::{Filter, Ledger};
use crate::workflow::run::{Projection, RunStatus};
use crate::{Error, Result};

/// How long a run may be quiet before the watcher asks whether anyone still drives it.
const QUIET_MAX: Duration = Duration::from_millis(250);
/// The least time between two batches of events, so that a quick run does not wake its watcher at each step.
const BATCH_PAUSE: Duration = Duration::from_millis(2);

/// What a watcher waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    /// The run has stopped, or can only wait: for people, outside workers, signals or times.
    AtRest,
    /// The same, but it waits through whatever needs no approval and no answer.
    NeedsPerson,
}

/// Returns the run's status once it is as `until` says, or once nobody is there to take it further.
/// `supervisor` is this process's, if it has one.
pub(crate) async fn watch(
    ledger: &Ledger,
    supervisor: Option<&Supervisor>,
    run_id: &Id,
    until: Until,
) -> Result<RunStatus> {
    let mut projection = {
        let ledger = ledger.clone();
        let run_id = run_id.clone();
        off_thread(move || load(&ledger, &run_id)).await?
    };
    let mut follower = ledger.follow(Filter { after: Some(projection.position), ..Filter::of(run_id) });
    let mut is_quiet = true;
    loop {
        let is_resident = supervisor.is_some_and(|supervisor| supervisor.is_resident(run_id));
        if has_arrived(&projection, until) || is_quiet && !is_resident {
            if let Some(supervisor) = supervisor {
                // A checkout is published after the commit that stops its run.
                supervisor.until_idle(run_id).await;
            }
            let failure = supervisor.and_then(|supervisor| supervisor.failure(run_id));
            let ledger = ledger.clone();
            let looking =
                off_thread(move || Ok((look(&ledger, &mut projection, until, failure)?, projection)));
            let (status, current) = looking.await?;
            match status {
                Some(status) => return Ok(status),
                None => projection = current,
            }
        }
        if !is_quiet {
            tokio::time::sleep(BATCH_PAUSE).await;
        }
        let events = tokio::time::timeout(QUIET_MAX, follower.next()).await;
        is_quiet = events.is_err();
        for event in events.unwrap_or(Ok(Vec::new()))? {
            projection.evolve(&event)?;
        }
    }
}

/// Reads the run's last events, and returns its status if there is nothing more to wait for. If nobody drives
/// it because of this process's `failure`, that is the answer.
fn look(
    ledger: &Ledger,
    projection: &mut Projection,
    until: Until,
    failure: Option<Error>,
) -> Result<Option<RunStatus>> {
    let run_id = projection.run.id().clone();
    // This is asked first, since a driver records all that it has done before it leaves.
    let is_undriven = projection.can_go_on() && !ledger.has_driver(&run_id)?;
    let position = projection.position;
    catch_up(ledger, projection, None)?;
    if !has_arrived(projection, until) {
        if !is_undriven || projection.position > position {
            return Ok(None);
        }
        failure.map_or(Ok(()), Err)?;
        if has_server(ledger, &run_id)? {
            return Ok(None);
        }
    }
    note_driver(ledger, projection.status()).map(Some)
}

fn has_arrived(projection: &Projection, until: Until) -> bool {
    let needs_person = |job: &Job| {
        job.status.awaits_approval()
            || Waiting::of_open(job).is_some_and(|waiting| waiting.question.is_some())
    };
    let waits_for_no_person =
        || projection.state == RunState::Waiting && !projection.jobs.values().any(needs_person);
    !projection.can_go_on() && (until == Until::AtRest || !waits_for_no_person())
}
