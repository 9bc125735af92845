//! Claims: finding the oldest job that is on offer in a queue, waiting for one, and starting it for a worker.
//!
//! The ledger's index knows which jobs are on offer, and the ledger decides each claim. This process only
//! keeps its own claims from racing for one job, and wakes those that wait.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{HeldFinish, Supervisor};
use crate::contract::{Action, Actor, Capability, Command, Id, Job, Lease, Outcome, Phase, Pin};
use crate::engine::machine::LeaseRequest;
use crate::engine::runner::{Claim, hand_over};
use crate::ledger::{Commit, Write};
use crate::workflow::run::queue_of;
use crate::{Class, Code, Error, Result};

const CAPABILITIES_CACHED_MAX: usize = 1000;

#[derive(Default)]
pub(super) struct Queues {
    /// The jobs that a claim in this process is committing.
    being_claimed: Mutex<HashSet<Id>>,
    /// What wakes the claims that wait, by their queue's key.
    waiters: Mutex<HashMap<String, Weak<Notify>>>,
    /// By pin, which always means the same. Asking the ledger would cost system calls at each claim and finish.
    capabilities: Mutex<HashMap<String, Arc<Capability>>>,
}

/// A job that other claims pass over. They get another look at it if this is dropped before it is taken.
struct Reservation<'a> {
    queues: &'a Queues,
    queue: &'a str,
    job_id: Id,
    is_settled: bool,
}

impl Supervisor {
    /// Starts the queue's oldest job for the worker, waiting up to `wait` for one. A `finish` shares the
    /// claim's commit if a job is on offer, or follows from it in a resident run. Otherwise it goes first.
    pub async fn claim(
        self: &Arc<Self>,
        worker: &Actor,
        request: &LeaseRequest,
        wait: Duration,
        mut finish: Option<HeldFinish>,
    ) -> Result<Option<Claim>> {
        let waiters = self.queues.waiters_of(&request.queue);
        let mut time_is_up = pin!(self.settings.stopping.run_until_cancelled(tokio::time::sleep(wait)));
        let mut is_last_look = wait.is_zero();
        self.with_router(async {
            self.load_leases().await?;
            loop {
                let offered = waiters.notified();
                if let Some(job) = self.obtain(worker, request, &mut finish).await? {
                    match self.hand_over_or_fail(worker, &job).await? {
                        Some(claim) => return Ok(Some(claim)),
                        None => continue,
                    }
                }
                if is_last_look {
                    // No commit has checked the token since the wait.
                    return self.ledger.check_token_async(worker).await.map(|()| None);
                }
                tokio::select! {
                    biased;
                    () = offered => {}
                    _ = &mut time_is_up => is_last_look = true,
                }
            }
        })
        .await
    }

    /// Wakes the claims that wait for any of these jobs, which another process may have queued.
    pub(super) fn announce_soon<'a>(self: &Arc<Self>, job_ids: impl ExactSizeIterator<Item = &'a Id>) {
        if job_ids.len() == 0 || !self.queues.has_waiters() {
            return;
        }
        let job_ids: Vec<Id> = job_ids.cloned().collect();
        let supervisor = self.clone();
        self.spawn(async move {
            for job_id in job_ids {
                // A claim that this fails to wake still looks once more when its wait is over.
                if let Ok(Some(queue)) = supervisor.queue_offering(&job_id).await {
                    supervisor.queues.announce(&queue);
                }
            }
        });
    }

    /// The capability that a job pins. A mere label demands nothing.
    pub(super) async fn capability_of(&self, job: &Job) -> Result<Arc<Capability>> {
        let pin = job.contract()?["capability"].as_str().unwrap_or_default();
        if let Some(capability) = self.queues.capabilities.lock().get(pin) {
            return Ok(capability.clone());
        }
        if pin.parse::<Pin>().is_err() {
            return Ok(Arc::default());
        }
        let capability = match self.ledger.capability_async(pin).await {
            Err(error) if error.code() == Code::UnknownCapability => return Ok(Arc::default()),
            found => found?,
        };
        let mut cached = self.queues.capabilities.lock();
        if cached.len() == CAPABILITIES_CACHED_MAX {
            cached.clear();
        }
        cached.insert(pin.to_owned(), capability.clone());
        Ok(capability)
    }

    /// A job that the worker now holds, if one can be had without waiting. It commits `finish` either way.
    async fn obtain(
        self: &Arc<Self>,
        worker: &Actor,
        request: &LeaseRequest,
        finish: &mut Option<HeldFinish>,
    ) -> Result<Option<Job>> {
        if let Some(job) = self.claimed_before(worker, request).await? {
            match finish.take() {
                Some(finish) => _ = self.finish(finish).await?,
                None => self.ledger.check_token_async(worker).await?,
            }
            return Ok(Some(job));
        }
        let mut claimed = self.claim_offered(worker, request, finish.as_ref()).await?;
        if let Some(finish) = finish.take().filter(|_| claimed.is_none()) {
            claimed = self.commit_for_worker(Some(&finish.job), finish.commit, Some(request)).await?.1;
        }
        Ok(claimed.inspect(|job| self.watch_lease(job)))
    }

    /// Claims the oldest job on offer, in one commit with `finish`. If there is none, it commits nothing.
    async fn claim_offered(
        self: &Arc<Self>,
        worker: &Actor,
        request: &LeaseRequest,
        finish: Option<&HeldFinish>,
    ) -> Result<Option<Job>> {
        let mut after = 0;
        while let Some(mut reservation) = self.reserve_next(&request.queue, &mut after).await? {
            let mut job = self.ledger.job_async(&reservation.job_id).await?;
            if job.status.phase != Phase::Queued || !job.status.approval.state.allows_start() {
                reservation.is_settled = true;
                continue;
            }
            let timeout = self.runner.host().limits.timeout_for(self.capability_of(&job).await?.timeout);
            let lease = request.lease(worker, self.ledger.now(), timeout);
            let mut commit =
                finish.map_or_else(|| Commit::new(&worker.vouched_for()), |finish| finish.commit.clone());
            let first_of_claim = commit.writes.len();
            commit.writes.extend(lease.commands(job.id(), job.revision()).map(Write::Job));
            let is_about_the_job = |error: &Error| {
                !matches!(error.code().class(), Class::Fault | Class::Unavailable)
                    && error.write_index().is_some_and(|index| index >= first_of_claim)
            };
            match self.commit_for_worker(finish.map(|finish| &finish.job), commit, None).await {
                Ok((written, _)) => {
                    reservation.is_settled = true;
                    for event in written[first_of_claim..].iter().filter_map(|written| written.event.as_ref())
                    {
                        job.evolve(event);
                    }
                    return Ok(Some(job));
                }
                Err(error) if is_about_the_job(&error) => {
                    reservation.is_settled = true;
                    if !matches!(error.code(), Code::LeaseLost | Code::RevisionConflict) {
                        tracing::warn!(job_id = %job.id(), code = error.code().name(), "a queued job cannot be claimed");
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// The oldest job beyond the position `after` that no other claim here is busy with. It moves `after` on.
    async fn reserve_next<'a>(&'a self, queue: &'a str, after: &mut u64) -> Result<Option<Reservation<'a>>> {
        loop {
            let limit = self.queues.being_claimed.lock().len() + 1;
            let offers = self.ledger.offers_async(queue, *after, limit).await?.jobs;
            let is_last_page = offers.len() < limit;
            let mut being_claimed = self.queues.being_claimed.lock();
            for (position, job_id) in offers {
                *after = position;
                if being_claimed.insert(job_id.clone()) {
                    return Ok(Some(Reservation { queues: &self.queues, queue, job_id, is_settled: false }));
                }
            }
            if is_last_page {
                return Ok(None);
            }
        }
    }

    /// What the worker is given. A job whose files cannot be laid out is failed instead.
    async fn hand_over_or_fail(&self, worker: &Actor, job: &Job) -> Result<Option<Claim>> {
        let capability = self.capability_of(job).await?;
        let failure = match hand_over(&self.ledger, job, &capability).await {
            Ok(claim) => return Ok(Some(claim)),
            Err(failure) => Some(failure),
        };
        let finish = Action::Finish(Outcome { failure, ..Outcome::default() });
        let command = Command::new(job.id(), finish, "its files cannot be laid out");
        self.commit(Commit::new(&worker.vouched_for()).with(command)).await?;
        Ok(None)
    }

    /// The queue in which a job waits, if it does. Outside a run, its capability's will do.
    async fn queue_offering(&self, job_id: &Id) -> Result<Option<String>> {
        let job = self.ledger.job_async(job_id).await?;
        match queue_of(&job) {
            _ if job.status.phase != Phase::Queued => Ok(None),
            None if job.status.run_id.is_none() => Ok(self.capability_of(&job).await?.worker.clone()),
            queue => Ok(queue.map(str::to_owned)),
        }
    }
}

impl Queues {
    /// Wakes the claims that wait on a queue.
    pub fn announce(&self, queue: &str) {
        if let Some(waiters) = self.waiters.lock().get(&*Lease::queue_key(queue)).and_then(Weak::upgrade) {
            waiters.notify_waiters();
        }
    }

    fn waiters_of(&self, queue: &str) -> Arc<Notify> {
        let key = Lease::queue_key(queue);
        let mut all = self.waiters.lock();
        if let Some(waiters) = all.get(&*key).and_then(Weak::upgrade) {
            return waiters;
        }
        all.retain(|_, waiters| waiters.strong_count() > 0);
        let waiters = Arc::new(Notify::new());
        all.insert(key.into_owned(), Arc::downgrade(&waiters));
        waiters
    }

    fn has_waiters(&self) -> bool {
        self.waiters.lock().values().any(|waiters| waiters.strong_count() > 0)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.queues.being_claimed.lock().remove(&self.job_id);
        if !self.is_settled {
            self.queues.announce(self.queue);
        }
    }
}
