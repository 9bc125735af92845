//! What happens under a lease: heartbeats, the finish, and the end of one that has run out.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value};

use super::{Workers, off_thread};
use crate::contract::{
    Action, Actor, Command, Failure, Id, Job, LAUNCHER, LEDGER, Lease, Outcome, Phase, RUNNER, SnapshotKind,
};
use crate::engine::runner::take_back;
use crate::ledger::{Attachments, Commit, Committed};
use crate::value::{Edit, Time, pointer, to_value};
use crate::workflow::run::CUT_OFF;
use crate::{Class, Code, Error, Result};

const CLOCK_MARGIN: Duration = Duration::from_secs(10);

impl Workers {
    /// Renews the worker's lease, and sets fields of the job's `audit`. While two thirds of the lease
    /// are left it is not renewed, so the log grows with a job's length and not with its heartbeats.
    pub async fn heartbeat(
        self: &Arc<Self>,
        worker: &Actor,
        job_id: &Id,
        audit: Map<String, Value>,
    ) -> Result<Lease> {
        let place = |name: &str| pointer::descend(&mut "/audit".to_owned(), name, |path| path.clone());
        let audit: Vec<_> = audit.into_iter().map(|(name, field)| (place(&name), field)).collect();
        loop {
            let job = self.read_job(job_id).await?;
            let mut lease = self.require_held(worker, &job).await?;
            if job.status.phase != Phase::Started {
                return Err(lost(job_id, format_args!("its phase is {}", job.status.phase)));
            }
            let (mut commit, now) = (Commit::new(&worker.vouched_for()), self.ledger.now());
            if is_ahead(&lease, now) {
                self.finish(reset(&job, &lease, now)?).await.map(drop).or_else(unless_conflict)?;
                continue;
            }
            if lease.until.since(now) < lease.length.0 * 2 / 3 {
                lease.until = later(now, lease.length.0);
                let edit = Edit::set(format!("{}/until", Lease::PLACE), to_value(&lease.until));
                commit.push(Command::append(
                    job_id,
                    LAUNCHER,
                    job.revision(),
                    edit,
                    "the worker is still at it",
                ));
            }
            if !audit.is_empty() {
                let edit = Edit::Fields { set: audit.clone(), unset: Vec::new() };
                let revision = job.revision() + commit.writes.len() as u64;
                commit.push(Command::append(job_id, RUNNER, revision, edit, "measured by the worker"));
            }
            if commit.writes.is_empty() {
                return Ok(lease);
            }
            match self.finish(commit).await {
                Err(error) if error.code() == Code::RevisionConflict => {}
                committed => return committed.map(|_| lease),
            }
        }
    }

    /// The commit that ends a job for the worker who holds it, with the outcome as the ledger measures it.
    pub async fn finishing(
        self: &Arc<Self>,
        worker: &Actor,
        mut finish: Command,
        attachments: Attachments,
    ) -> Result<Commit> {
        let known = self.board.lock().held.get(&finish.job_id).cloned();
        // The board may have missed a renewal, so only the ledger can say that a lease has run out.
        let job = match known.filter(|(lease, _)| self.overdue(lease).is_none()) {
            Some((_, job)) => job,
            None => self.read_job(&finish.job_id).await?,
        };
        self.require_held(worker, &job).await?;
        let commit = Commit { attachments, ..Commit::new(&worker.vouched_for()) };
        if let Action::Finish(outcome) = finish.action {
            let capability = self.capability_of(&job)?;
            let measured =
                take_back(&self.ledger, &self.limits, &job, &capability, outcome, &commit.attachments);
            finish.action = Action::Finish(measured.await?);
        }
        Ok(commit.with(finish))
    }

    /// Sends a worker's commit. If a job in it has been closed meanwhile, the lease is lost.
    pub async fn finish(&self, commit: Commit) -> Result<Committed> {
        self.commit(commit).await.map_err(|error| match error.code() {
            Code::WrongPhase => {
                let lost = Error::new(Code::LeaseLost, error.message());
                error.field("index").into_iter().fold(lost, |lost, index| lost.with("index", index))
            }
            _ => error,
        })
    }

    /// Ends the leases that have run out, and shortens those that were written while a clock was ahead.
    pub(super) async fn end_overdue(&self) -> Result<()> {
        let now = self.ledger.now();
        let ahead: Vec<_> =
            self.board.lock().held.values().filter(|(lease, _)| is_ahead(lease, now)).cloned().collect();
        for (lease, job) in ahead {
            self.commit_if_unchanged(&job, reset(&job, &lease, now)?).await?;
        }
        let overdue = |(lease, job): &(Lease, Job)| Some((job.clone(), self.overdue(lease)?));
        let ended: Vec<_> = self.board.lock().held.values().filter_map(overdue).collect();
        let endings = ended.into_iter().map(async |(job, failure)| self.end(&job, failure).await);
        futures_util::future::join_all(endings).await.into_iter().collect()
    }

    /// The job's lease, if it is the worker's and has not run out. The job may have been closed.
    async fn require_held(&self, worker: &Actor, job: &Job) -> Result<Lease> {
        let lease = match Lease::of(job) {
            Some(lease) if lease.belongs_to(worker) => lease,
            // A worker learns nothing about a job that it has not claimed, not even that there is one.
            _ if !worker.reads_all() => return Err(job.id().unknown_job()),
            Some(lease) => return Err(lease.held_by_another(job)),
            None => return Err(Error::new(Code::WrongPhase, format!("no worker has claimed {}", job.id()))),
        };
        let Some(failure) = self.overdue(&lease).filter(|_| job.status.phase == Phase::Started) else {
            return Ok(lease);
        };
        let refusal = lost(job.id(), &failure.message);
        self.end(job, failure).await.and(Err(refusal))
    }

    /// Why a job must end, if it must. A lease that ran out is a failure of the machinery.
    fn overdue(&self, lease: &Lease) -> Option<Failure> {
        let (now, Lease { worker, length, deadline, .. }) = (self.ledger.now(), lease);
        let until = match self.serving_since {
            // A start that is still to come was read from a clock that was ahead.
            Some(since) if since <= now => lease.until.max(later(since, length.0)),
            _ => lease.until,
        };
        let (message, machinery) = if until < now && until < *deadline {
            (format!("the job was cut off: {worker} let its lease of {length} run out"), true)
        } else if *deadline < now {
            (format!("the job timed out at {deadline}"), false)
        } else {
            return None;
        };
        Some(Failure { message, machinery, ..Failure::default() })
    }

    /// Fails a job, unless it has changed since it was read.
    async fn end(&self, job: &Job, failure: Failure) -> Result<()> {
        let (mark, reason) = match failure.machinery {
            true => (CUT_OFF, "its lease ran out"),
            false => ("timed_out", "it timed out"),
        };
        let edit = Edit::set(format!("/audit/{mark}"), true);
        let finish = Action::Finish(Outcome { failure: Some(failure), ..Outcome::default() });
        let commit = Commit::new(&Actor::local(LEDGER)?)
            .with(Command::append(job.id(), RUNNER, job.revision(), edit, reason))
            .with(Command::new(job.id(), finish, reason));
        self.commit_if_unchanged(job, commit).await
    }

    /// Sends the ledger's own commit about a job. A refusal means that someone else got there first.
    async fn commit_if_unchanged(&self, job: &Job, commit: Commit) -> Result<()> {
        match self.commit(commit).await {
            Err(error) if matches!(error.code().class(), Class::Fault | Class::Unavailable) => Err(error),
            Err(error) if error.code() == Code::WrongPhase => {
                self.board.lock().remove(job.id());
                Ok(())
            }
            _ => Ok(()),
        }
    }

    async fn read_job(&self, job_id: &Id) -> Result<Job> {
        let (ledger, job_id) = (self.ledger.clone(), job_id.clone());
        off_thread(move || ledger.job(&job_id)).await
    }
}

/// Whether a lease ends later than any claim or heartbeat could have made it, by this clock. The margin
/// keeps servers whose clocks differ a little from correcting each other.
fn is_ahead(lease: &Lease, now: Time) -> bool {
    lease.until.since(now).saturating_sub(lease.length.0) > lease.length.0 + CLOCK_MARGIN
}

/// The commit that makes a lease run from `now`. If the claim itself lies ahead, so does its timeout.
fn reset(job: &Job, lease: &Lease, now: Time) -> Result<Commit> {
    let mut lease = Lease { until: later(now, lease.length.0), ..lease.clone() };
    let claimed_at = job.snapshot(SnapshotKind::Start).map_or(now, |start| start.at);
    if now < claimed_at && claimed_at < lease.deadline {
        lease.deadline = later(now, lease.deadline.since(claimed_at));
    }
    let edit = Edit::set(Lease::PLACE, to_value(&lease));
    let reason = "the lease was written while a clock was ahead";
    Ok(Commit::new(&Actor::local(LEDGER)?).with(Command::append(
        job.id(),
        LAUNCHER,
        job.revision(),
        edit,
        reason,
    )))
}

fn unless_conflict(error: Error) -> Result<()> {
    if error.code() == Code::RevisionConflict { Ok(()) } else { Err(error) }
}

pub(super) fn later(time: Time, by: Duration) -> Time {
    // A century is for ever, and can still be written as a date.
    let by = by.min(Duration::from_secs(100 * 365 * 86_400));
    Time::from_micros(time.micros() + by.as_micros() as i64)
}

fn lost(job_id: &Id, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::LeaseLost, format!("{job_id} is no longer yours: {cause}"))
}
