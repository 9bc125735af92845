//! Claims: waiting for a job, and starting it for the worker.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{Workers, lease::later, off_thread};
use crate::contract::{Action, Actor, Command, Id, Job, Lease, Outcome, Span};
use crate::engine::driver::{Desk, Relay};
use crate::engine::runner::{Claim, hand_over};
use crate::ledger::{Commit, Write};
use crate::value::Time;
use crate::{Class, Code, Error, Result};

/// What a worker asks for.
#[derive(Clone)]
pub(crate) struct Wish {
    pub queue: String,
    pub lease: Span,
    pub wait: Duration,
    pub key: Option<String>,
}

/// Finds the desk of a run that this process drives.
pub(crate) type Desks<'a> = &'a (dyn Fn(&Id) -> Option<Desk> + Sync);

impl Wish {
    pub fn lease(&self, worker: &Actor, now: Time, timeout: Span) -> Lease {
        Lease {
            worker: worker.name().to_owned(),
            queue: self.queue.clone(),
            length: self.lease,
            until: later(now, self.lease.0),
            deadline: later(now, timeout.0),
            key: self.key.clone(),
        }
    }
}

impl Workers {
    /// Starts the queue's oldest job for the worker. `finish` is a commit from [`Workers::finishing`]:
    /// if a job is ready, or follows from it in a run that is driven here, the claim joins it. Otherwise
    /// it goes ahead of the wait.
    pub async fn claim(
        self: &Arc<Self>,
        worker: &Actor,
        wish: &Wish,
        mut finish: Option<Commit>,
        desks: Desks<'_>,
        stop: &CancellationToken,
    ) -> Result<Option<Claim>> {
        let (mut tending, mut giving_up) = (pin!(self.tend()), pin!(self.give_up(worker, wish.wait, stop)));
        let mut is_last_look = false;
        loop {
            let offered = self.offers.notified();
            if let Some(job) = self.obtain(worker, wish, &mut finish, desks).await? {
                match hand_over(&self.ledger, &job, &*self.capability_of(&job)?).await {
                    Ok(claim) => return Ok(Some(claim)),
                    Err(failure) => {
                        let outcome = Outcome { failure: Some(failure), ..Outcome::default() };
                        let fail =
                            Command::new(job.id(), Action::Finish(outcome), "its files cannot be laid out");
                        self.commit(Commit::new(&worker.vouched_for()).with(fail)).await?;
                        continue;
                    }
                }
            }
            if is_last_look {
                return Ok(None);
            }
            tokio::select! {
                biased;
                () = offered => {}
                waited = &mut giving_up => is_last_look = waited.map(|()| true)?,
                error = &mut tending => return Err(error),
            }
        }
    }

    /// Waits for `wait`, and then until the board knows of every job that was queued by then.
    async fn give_up(&self, worker: &Actor, wait: Duration, stop: &CancellationToken) -> Result<()> {
        stop.run_until_cancelled(tokio::time::sleep(wait)).await;
        let position = self.check_token(worker).await?;
        _ = self.heard.subscribe().wait_for(|heard| *heard >= position).await;
        Ok(())
    }

    /// For answers that come without a commit. Returns the log's position.
    async fn check_token(&self, worker: &Actor) -> Result<u64> {
        let (ledger, worker) = (self.ledger.clone(), worker.clone());
        off_thread(move || ledger.check_token(&worker).and_then(|()| ledger.position())).await
    }

    /// A job that the worker now holds, if one can be had without waiting. It commits `finish` either way.
    async fn obtain(
        &self,
        worker: &Actor,
        wish: &Wish,
        finish: &mut Option<Commit>,
        desks: Desks<'_>,
    ) -> Result<Option<Job>> {
        let repeated = self.claimed_before(worker, wish);
        while repeated.is_none()
            && let Some(job) = self.next_offer(&wish.queue)
        {
            let commit = finish.clone().unwrap_or_else(|| Commit::new(&worker.vouched_for()));
            if let Some(job) = self.start(job, wish, commit).await? {
                *finish = None;
                return Ok(Some(job));
            }
        }
        if let Some(commit) = finish.as_ref().filter(|_| repeated.is_none())
            && let Some(claimed) = self.relay(commit, wish, desks).await
        {
            *finish = None;
            return Ok(claimed);
        }
        match finish.take() {
            Some(commit) => drop(self.finish(commit).await?),
            None if repeated.is_some() => drop(self.check_token(worker).await?),
            None => {}
        }
        Ok(repeated)
    }

    /// Has the job's driver commit the finish, and claim what follows. `None` if it has not.
    async fn relay(&self, commit: &Commit, wish: &Wish, desks: Desks<'_>) -> Option<Option<Job>> {
        let [Write::Job(finish)] = commit.writes.as_slice() else { return None };
        let run_id = self.board.lock().held.get(&finish.job_id)?.1.status.run_id.clone()?;
        let desk = desks(&run_id).filter(|_| commit.attachments.is_empty())?;
        let (reply, replied) = tokio::sync::oneshot::channel();
        desk.send(Relay { worker: commit.actor.clone(), finish: finish.clone(), wish: wish.clone(), reply })
            .ok()?;
        let claimed = replied.await.ok()?;
        // The follower brings the rest of the commit, such as the other jobs that it offers.
        let mut board = self.board.lock();
        board.remove(&finish.job_id);
        if let Some(job) = claimed.as_ref().filter(|job| !board.has_heard(job.id(), job.status.position)) {
            board.remove(job.id());
            board.put(job.clone(), None);
        }
        Some(claimed)
    }

    fn next_offer(&self, queue: &str) -> Option<Job> {
        self.board.lock().next(queue)
    }

    /// The job that an earlier try of this very claim got, if it is still held.
    fn claimed_before(&self, worker: &Actor, wish: &Wish) -> Option<Job> {
        let is_same = |lease: &Lease| {
            lease.key == wish.key && lease.worker == worker.name() && lease.queue == wish.queue
        };
        wish.key.as_ref()?;
        self.board.lock().held.values().find(|(lease, _)| is_same(lease)).map(|(_, job)| job.clone())
    }

    /// Adds the job's start to `commit`. `None`, with nothing written, if the job is no longer to be had.
    async fn start(&self, mut job: Job, wish: &Wish, mut commit: Commit) -> Result<Option<Job>> {
        let (job_id, revision, first) = (job.id().clone(), job.revision(), commit.writes.len() as u64);
        let mut taken = Taken { workers: self, job_id: Some(&job_id) };
        let committed = async {
            let timeout = self.limits.timeout_for(self.capability_of(&job)?.timeout);
            let lease = wish.lease(&commit.actor, self.ledger.now(), timeout);
            commit.writes.extend(lease.commands(&job_id, revision).map(Write::Job));
            self.finish(commit).await
        };
        let is_about_the_job = |error: &Error| {
            !matches!(error.code().class(), Class::Fault | Class::Unavailable)
                && error.field("index").and_then(|index| index.as_u64()).is_some_and(|index| index >= first)
        };
        match committed.await {
            Ok(committed) => {
                taken.job_id = None;
                committed
                    .events()
                    .filter(|event| event.job_id() == Some(&job_id))
                    .for_each(|event| job.evolve(event));
                Ok(Some(job))
            }
            Err(error) if is_about_the_job(&error) => {
                taken.job_id = None;
                if !matches!(error.code(), Code::LeaseLost | Code::RevisionConflict) {
                    tracing::warn!(%job_id, code = error.code().name(), "a queued job cannot be claimed");
                }
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

/// A job that is out of its line. It goes back if the claim fails, or its worker leaves, before it is decided.
struct Taken<'a> {
    workers: &'a Workers,
    job_id: Option<&'a Id>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        if let Some(job_id) = self.job_id {
            self.workers.board.lock().put_back(job_id);
            self.workers.offers.notify_waiters();
        }
    }
}
