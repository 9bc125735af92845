//! What happens under a worker's lease: heartbeats, the finish, and the end of a lease that has run out.
//!
//! Who holds a job, and until when, is in its contract. Any process may therefore renew a lease, take the
//! result or end the lease, and the job's revision settles a race between them.

use std::collections::HashMap;
use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::oneshot;

use super::{Supervisor, task::Message, timers::Timer};
use crate::contract::{
    Action, Actor, Command, Event, Failure, Id, Job, Lease, Outcome, Phase, SnapshotKind, Waiting,
};
use crate::contract::{LAUNCHER, LEDGER, RUNNER};
use crate::engine::machine::{LeaseRequest, WorkerFinish};
use crate::engine::runner::take_back;
use crate::ledger::{Attachments, Commit, Written};
use crate::value::{Edit, Time, pointer, to_value};
use crate::workflow::run::CUT_OFF;
use crate::{Class, Code, Error, Result};

/// Keeps servers whose clocks differ a little from correcting each other's leases.
const CLOCK_MARGIN: Duration = Duration::from_secs(10);
pub(super) const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// The leased jobs for which this process has set a timer.
#[derive(Default)]
pub(super) struct Leases {
    watched: Mutex<Watched>,
    /// Whether the ledger's leases have all been read.
    is_loaded: tokio::sync::Mutex<bool>,
}

#[derive(Default)]
struct Watched {
    /// Whether it takes in every lease of the ledger, rather than only those of the resident runs.
    is_whole_ledger: bool,
    jobs: HashMap<Id, Option<ClaimKey>>,
    by_claim: HashMap<ClaimKey, Id>,
}

/// What makes two claims the same request.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ClaimKey {
    worker: String,
    queue: String,
    key: String,
}

/// The finish of a job by the worker who holds it, with the outcome as the ledger has measured it.
pub(crate) struct HeldFinish {
    pub(super) job: Job,
    pub(super) commit: Commit,
}

impl Supervisor {
    /// Renews the worker's lease, and sets fields of the job's `audit`. While two thirds of the lease
    /// are left it is not renewed, so the log grows with a job's length and not with its heartbeats.
    pub async fn heartbeat(&self, worker: &Actor, job_id: &Id, audit: Map<String, Value>) -> Result<Lease> {
        let place = |name: &str| pointer::descend(&mut "/audit".to_owned(), name, |path| path.clone());
        let audit: Vec<_> = audit.into_iter().map(|(name, field)| (place(&name), field)).collect();
        loop {
            let job = self.ledger.job_async(job_id).await?;
            let mut lease = self.require_held(worker, &job).await?;
            if job.status.phase != Phase::Started {
                return Err(lost(job_id, format_args!("its phase is {}", job.status.phase)));
            }
            let now = self.ledger.now();
            if is_ahead(&lease, now) {
                self.commit_unless_overtaken(restart(&job, &lease, now)?).await?;
                continue;
            }
            let mut commit = Commit::new(&worker.vouched_for());
            if lease.until.since(now) < lease.length.0 * 2 / 3 {
                lease.until = now.plus(lease.length.0);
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
            match self.commit_for_worker(None, commit, None).await {
                Err(error) if error.code() == Code::RevisionConflict => {}
                committed => return committed.map(|_| lease),
            }
        }
    }

    /// Checks that the worker holds the job that `finish` is for, and measures what they hand back.
    pub async fn check_finish(
        &self,
        worker: &Actor,
        mut finish: Command,
        attachments: Attachments,
    ) -> Result<HeldFinish> {
        let job = self.ledger.job_async(&finish.job_id).await?;
        self.require_held(worker, &job).await?;
        if let Action::Finish(outcome) = finish.action {
            let capability = self.capability_of(&job).await?;
            let host = self.runner.host();
            let measured = take_back(&self.ledger, &host.limits, &job, &capability, outcome, &attachments);
            finish.action = Action::Finish(measured.await?);
        }
        let commit = Commit { attachments, ..Commit::new(&worker.vouched_for()) }.with(finish);
        Ok(HeldFinish { job, commit })
    }

    /// Commits a worker's finish.
    pub async fn finish(&self, finish: HeldFinish) -> Result<Vec<Written>> {
        Ok(self.commit_for_worker(Some(&finish.job), finish.commit, None).await?.0)
    }

    /// The one route of a worker's writes. If they finish a job of a resident run, they join that run's next
    /// commit, which may also claim the `next` job for the worker. It returns their results and that job.
    pub(super) async fn commit_for_worker(
        &self,
        finished: Option<&Job>,
        commit: Commit,
        next: Option<&LeaseRequest>,
    ) -> Result<(Vec<Written>, Option<Job>)> {
        if let Some(job) = finished
            && let Some(run_id) = job.status.run_id.as_ref().filter(|run_id| self.is_resident(run_id))
        {
            let finish = WorkerFinish { job: job.clone(), commit: commit.clone(), next: next.cloned() };
            let (reply, replied) = oneshot::channel();
            self.send(run_id, Message::WorkerFinish(Box::new(finish), reply));
            if let Ok(result) = replied.await {
                return result;
            }
        }
        let count = commit.writes.len();
        match self.commit(commit).await {
            Ok(committed) => Ok((committed.writes, None)),
            // Someone has closed the job in the meantime.
            Err(error) if error.code() == Code::WrongPhase => {
                let lost = Error::new(Code::LeaseLost, error.message());
                Err(lost.at_write(error.write_index().unwrap_or_default(), count))
            }
            Err(error) => Err(error),
        }
    }

    /// Watches all of the ledger's leases and waits from now on, and ends those that have run out. It needs the router.
    pub(super) async fn load_leases(&self) -> Result<()> {
        let mut is_loaded = self.leases.is_loaded.lock().await;
        if !*is_loaded {
            self.leases.watched.lock().is_whole_ledger = true;
            for job in self.read(|ledger| ledger.timed_jobs()).await? {
                if job.is_leased {
                    // A repeated claim is known by its key, which only the contract has.
                    self.check_due(&job.job_id).await?;
                } else {
                    self.timers.set(Timer::Due(job.job_id), job.due);
                }
            }
            *is_loaded = true;
        }
        Ok(())
    }

    /// Fails a job whose lease has run out, where no timer does.
    pub(crate) async fn end_lease_if_overdue(&self, job_id: &Id) -> Result<()> {
        let job = self.ledger.job_async(job_id).await?;
        match current_lease(&job).and_then(|lease| self.overdue(&lease)) {
            Some(failure) => self.end_lease(&job, failure).await,
            None => Ok(()),
        }
    }

    /// Whether this process should watch the lease or the wait of the event's job. A terminal leaves other runs' leases to
    /// their server, which gives workers time after a restart.
    pub(super) fn answers_for_due_time(&self, event: &Event) -> bool {
        let is_whole_ledger = self.leases.watched.lock().is_whole_ledger;
        is_whole_ledger || event.run().is_some_and(|run_id| self.is_resident(run_id))
    }

    /// Sets the timer for the job's lease, if it is held by one.
    pub(super) fn watch_lease(&self, job: &Job) {
        let Some(lease) = current_lease(job) else { return };
        let now = self.ledger.now();
        let due =
            if is_ahead(&lease, now) { now } else { self.effective_end(&lease, now).min(lease.deadline) };
        // A lease has run out only after its last moment.
        self.timers.set(Timer::Due(job.id().clone()), due.plus(Duration::from_micros(1)));
        let claim = lease.key.map(|key| ClaimKey { worker: lease.worker, queue: lease.queue, key });
        let mut watched = self.leases.watched.lock();
        watched.by_claim.extend(claim.clone().map(|claim| (claim, job.id().clone())));
        watched.jobs.insert(job.id().clone(), claim);
    }

    pub(super) fn forget_lease(&self, job_id: &Id) {
        self.timers.cancel(&Timer::Due(job_id.clone()));
        let mut watched = self.leases.watched.lock();
        let Some(claim) = watched.jobs.remove(job_id) else { return };
        // A key can be used again once its job has ended.
        if let Some(claim) = claim.filter(|claim| watched.by_claim.get(claim) == Some(job_id)) {
            watched.by_claim.remove(&claim);
        }
    }

    pub(super) fn forget_leases(&self) {
        let watched = std::mem::take(&mut *self.leases.watched.lock());
        for job_id in watched.jobs.into_keys() {
            self.timers.cancel(&Timer::Due(job_id));
        }
        // Only a user of the router takes this lock, and the last one is leaving.
        if let Ok(mut is_loaded) = self.leases.is_loaded.try_lock() {
            *is_loaded = false;
        }
    }

    pub(super) fn check_due_soon(self: &Arc<Self>, job_id: Id) {
        let supervisor = self.clone();
        self.spawn(async move {
            let _permit = supervisor.due_checks.acquire().await;
            if supervisor.settings.stopping.is_cancelled() {
                return;
            }
            // Boxed, so that the tasks which wait for a permit stay small.
            if let Err(error) = Box::pin(supervisor.check_due(&job_id)).await {
                tracing::warn!(%job_id, %error, "cannot check a job's due time, and will try again");
                supervisor.check_again_later(&job_id);
            }
        });
    }

    pub(super) fn check_again_later(&self, job_id: &Id) {
        self.timers.set(Timer::Due(job_id.clone()), self.ledger.now().plus(PAUSE_AFTER_ERROR));
    }

    /// The job that an earlier try of this very claim got, if it is still held.
    pub(super) async fn claimed_before(&self, worker: &Actor, request: &LeaseRequest) -> Result<Option<Job>> {
        let Some(key) = request.key.clone() else { return Ok(None) };
        let claim = ClaimKey { worker: worker.name().to_owned(), queue: request.queue.clone(), key };
        let Some(job_id) = self.leases.watched.lock().by_claim.get(&claim).cloned() else { return Ok(None) };
        let job = self.ledger.job_async(&job_id).await?;
        Ok(Some(job).filter(|job| job.status.phase == Phase::Started))
    }

    /// Ends a job's wait, lease or approval if it has run out, or shortens a lease that was written while a clock was ahead.
    /// Otherwise it sets the timer again.
    async fn check_due(&self, job_id: &Id) -> Result<()> {
        let job = self.ledger.job_async(job_id).await?;
        if job.status.approval.due.is_some() {
            return self.check_approval(&job).await;
        }
        if let Some(waiting) = Waiting::of_open(&job) {
            return self.check_wait(&job, &waiting).await;
        }
        let Some(lease) = current_lease(&job) else {
            self.forget_lease(job_id);
            return Ok(());
        };
        let now = self.ledger.now();
        if is_ahead(&lease, now) {
            self.commit_unless_overtaken(restart(&job, &lease, now)?).await?;
        } else if let Some(failure) = self.overdue(&lease) {
            self.end_lease(&job, failure).await?;
        } else {
            self.watch_lease(&job);
            return Ok(());
        }
        // Whether that commit or another came first, the job may still be held.
        self.timers.set(Timer::Due(job_id.clone()), now.plus(PAUSE_AFTER_ERROR.min(lease.length.0)));
        Ok(())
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
        self.end_lease(job, failure).await?;
        Err(refusal)
    }

    /// When a lease ends without another heartbeat. Workers could not reach a server before it began, so
    /// each lease lasts its full length from then.
    fn effective_end(&self, lease: &Lease, now: Time) -> Time {
        match self.server.get() {
            // A start that is still to come was read from a clock that was ahead.
            Some(server) if server.since <= now => lease.until.max(server.since.plus(lease.length.0)),
            _ => lease.until,
        }
    }

    /// Why a job must end, if it must. A lease that ran out is a failure of the machinery.
    fn overdue(&self, lease: &Lease) -> Option<Failure> {
        let Lease { worker, length, deadline, .. } = lease;
        let now = self.ledger.now();
        let end = self.effective_end(lease, now);
        if lease.is_of_call() && end.min(*deadline) < now {
            Some(Failure::unknown_outcome(format_args!(
                "{worker} sent no result before its lease of {length} ran out"
            )))
        } else if end < now && end < *deadline {
            let message = format!("the job was cut off: {worker} let its lease of {length} run out");
            Some(Failure { message, machinery: true, ..Failure::default() })
        } else if *deadline < now {
            Some(Failure { message: format!("the job timed out at {deadline}"), ..Failure::default() })
        } else {
            None
        }
    }

    /// Fails a job, unless it has changed since it was read.
    async fn end_lease(&self, job: &Job, failure: Failure) -> Result<()> {
        let (mark, reason) =
            if failure.machinery { (CUT_OFF, "its lease ran out") } else { ("timed_out", "it timed out") };
        let edit = Edit::set(format!("/audit/{mark}"), true);
        let finish = Action::Finish(Outcome { failure: Some(failure), ..Outcome::default() });
        let commit = Commit::new(&Actor::local(LEDGER)?)
            .with(Command::append(job.id(), RUNNER, job.revision(), edit, reason))
            .with(Command::new(job.id(), finish, reason));
        self.commit_unless_overtaken(commit).await
    }

    /// Sends the ledger's own commit about a job. A refusal means that someone else got there first.
    pub(super) async fn commit_unless_overtaken(&self, commit: Commit) -> Result<()> {
        match self.commit(commit).await {
            Err(error) if matches!(error.code().class(), Class::Fault | Class::Unavailable) => Err(error),
            _ => Ok(()),
        }
    }
}

impl Leases {
    pub fn is_watched(&self, job_id: &Id) -> bool {
        self.watched.lock().jobs.contains_key(job_id)
    }
}

fn current_lease(job: &Job) -> Option<Lease> {
    Lease::of(job).filter(|_| job.status.phase == Phase::Started)
}

/// Whether a lease ends later than any claim or heartbeat could have made it, by this clock.
fn is_ahead(lease: &Lease, now: Time) -> bool {
    lease.until.since(now).saturating_sub(lease.length.0) > lease.length.0 + CLOCK_MARGIN
}

/// The commit that makes a lease run from `now`. If the claim itself lies ahead, so does its timeout.
fn restart(job: &Job, lease: &Lease, now: Time) -> Result<Commit> {
    let mut lease = Lease { until: now.plus(lease.length.0), ..lease.clone() };
    let claimed_at = job.snapshot(SnapshotKind::Start).map_or(now, |start| start.at);
    if now < claimed_at && claimed_at < lease.deadline {
        lease.deadline = now.plus(lease.deadline.since(claimed_at));
    }
    let edit = Edit::set(Lease::PLACE, to_value(&lease));
    let reason = "the lease was written while a clock was ahead";
    let command = Command::append(job.id(), LAUNCHER, job.revision(), edit, reason);
    Ok(Commit::new(&Actor::local(LEDGER)?).with(command))
}

fn lost(job_id: &Id, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::LeaseLost, format!("{job_id} is no longer yours: {cause}"))
}
