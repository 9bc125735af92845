//! Takes up the runs that have lost their driver.
//!
//! Only a server records a run's decisions as authenticated. That is how it knows its own runs after
//! a restart, and leaves alone those that someone drives from a terminal.

use std::{collections::HashSet, time::Duration};

use crate::api::{Service, off_thread};
use crate::contract::{EventType, Id, RunState};
use crate::engine::{self, STOPPED};
use crate::ledger::{Filter, Ledger, Listing, RunSummary};
use crate::workflow::run::RunStatus;
use crate::{Class, Code, Error, Result};

/// The wait before a run is tried again, when another process has it or the ledger was busy.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(2);

impl Service {
    /// Takes up the runs that a server was driving when it stopped or died. In a database there are
    /// other servers, which can die at any time, so it goes on doing that until it is stopped.
    pub(crate) async fn pick_up_runs(&self) -> Result<()> {
        if self.ledger().database().is_none() {
            let open = self.runs_without_driver().await?;
            open.into_iter().for_each(|run| self.pick_up(run.run_id, Duration::ZERO));
            return Ok(());
        }
        let service = self.clone();
        self.drivers().tasks.spawn(async move {
            let mut looked_at = HashSet::new();
            while !service.stopping().is_cancelled() {
                if let Err(error) = service.take_over_runs(&mut looked_at).await {
                    tracing::warn!(%error, "cannot look for runs to take over");
                }
                service.stopping().run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await;
            }
        });
        Ok(())
    }

    /// `passed_over` holds the runs that were not ours to drive, each at the revision that showed it.
    async fn take_over_runs(&self, passed_over: &mut HashSet<(Id, u64)>) -> Result<()> {
        let (runs, before) = (self.runs_without_driver().await?, std::mem::take(passed_over));
        for run in runs.into_iter().take_while(|_| !self.stopping().is_cancelled()) {
            let run = (run.run_id, run.revision);
            let resumed = if before.contains(&run) { Ok(false) } else { self.resume_if_own(&run.0).await };
            match resumed {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) if may_pass(&error) => continue,
                Err(error) => self.fail(&run.0, &error),
            }
            passed_over.insert(run);
        }
        Ok(())
    }

    async fn runs_without_driver(&self) -> Result<Vec<RunSummary>> {
        let service = self.clone();
        off_thread(move || {
            let is_open =
                |state| matches!(state, RunState::Running | RunState::Waiting | RunState::Interrupted);
            let (open, is_driven) =
                (service.ledger().runs(&Listing::default(), is_open)?, service.ledger().driven_runs()?);
            // What failed here may work on another machine.
            service.drivers().failures.lock().retain(|run_id, _| !is_driven(run_id));
            Ok(open.into_iter().filter(|run| !is_driven(&run.run_id)).collect())
        })
        .await
    }

    pub(super) fn pick_up(&self, run_id: Id, pause: Duration) {
        // There, `take_over_runs` finds it.
        if self.ledger().database().is_some() {
            return;
        }
        let service = self.clone();
        self.drivers().tasks.spawn(async move {
            if service.stopping().run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return;
            }
            match service.resume_if_own(&run_id).await {
                Err(error) if may_pass(&error) => {
                    service.pick_up(run_id, RETRY_PAUSE);
                }
                resumed => resumed.map(drop).unwrap_or_else(|error| service.fail(&run_id, &error)),
            }
        });
    }

    /// Returns whether the run is a server's to drive.
    async fn resume_if_own(&self, run_id: &Id) -> Result<bool> {
        let (ledger, id) = (self.ledger().clone(), run_id.clone());
        let Some(name) = off_thread(move || served_for(&ledger, &id)).await? else { return Ok(false) };
        if !self.drivers().driven.lock().contains_key(run_id) {
            let Some(driver) = self.engine_for(&name, true)?.recover(run_id).await? else {
                tracing::warn!(%run_id, "left a run interrupted, because the server ends whenever it takes it up");
                return Ok(false);
            };
            self.take(driver).await?;
            tracing::info!(%run_id, "picked up a run");
        }
        Ok(true)
    }
}

/// Whether the run may be free, or the ledger back, at a later try.
pub(super) fn may_pass(error: &Error) -> bool {
    error.code() == Code::RunHeld || error.code().class() == Class::Unavailable
}

/// In whose name a server was driving the run, if one was and nothing but its own end stopped it.
fn served_for(ledger: &Ledger, run_id: &Id) -> Result<Option<String>> {
    let last = |kind| {
        let filter = Filter { kind: Some(kind), newest_first: true, limit: Some(1), ..Filter::of(run_id) };
        ledger.log(&filter).map(|mut page| page.events.pop())
    };
    let event =
        last(EventType::RunDecided)?.map_or_else(|| last(EventType::RunStarted), |event| Ok(Some(event)))?;
    let Some(event) = event.filter(|event| event.authenticated) else { return Ok(None) };
    if ledger.run(run_id)?.is_some_and(|run| run.state == RunState::Running) {
        return Ok(Some(event.actor.clone()));
    }
    let RunStatus { state, report, .. } = engine::run_status(ledger, run_id)?;
    let was_stopped = state == RunState::Interrupted && report.as_deref() == Some(STOPPED);
    Ok((was_stopped || state == RunState::Waiting).then(|| event.actor.clone()))
}
