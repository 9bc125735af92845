//! How jobs end: the results of this process's jobs, the finishes of outside workers, and what becomes of
//! them when the ledger refuses a commit.

use std::{mem, ops::Range, sync::Arc};

use serde_json::{Map, Value};

use super::layers::section_edit;
use super::turn::Turn;
use super::{Effect, Lookup, RunMachine};
use crate::contract::{Action, Actor, Command, Failure, Id, Job, Lease, Outcome, RUNNER, RunState, Span};
use crate::engine::{Host, MASKED};
use crate::ledger::{Attachments, Commit, Write};
use crate::value::{FileKind, FileRef, Time};
use crate::workflow::run::{CUT_OFF, Ending, Order, PauseCause, Projection, Record, Run, Spend};
use crate::{Code, Error, Result};

/// What a job that ran in this process came back with.
pub(crate) struct JobResult {
    pub job_id: Id,
    pub outcome: Arc<Outcome>,
    pub audit: Map<String, Value>,
    pub attachments: Attachments,
    /// Why the host would not run it, if it found that out only after the start.
    pub refusal: Option<Error>,
}

/// An outside worker's finish of one of the run's jobs.
pub(crate) struct WorkerFinish {
    /// The job, as the ledger had it when the worker was found to hold it.
    pub job: Job,
    /// The worker's own commit: the finish, and then perhaps the claim of a job that is on offer.
    pub commit: Commit,
    /// What the worker wants next, if nothing was on offer.
    pub next: Option<LeaseRequest>,
}

/// The lease that a worker asks for.
#[derive(Clone)]
pub(crate) struct LeaseRequest {
    pub queue: String,
    pub length: Span,
    pub key: Option<String>,
}

/// A worker whose finish is in the turn, and who has yet to get a reply.
pub(super) struct Claimant {
    number: usize,
    worker: Actor,
    writes: Range<usize>,
    next: Option<LeaseRequest>,
}

impl RunMachine {
    /// Reloads after the ledger has refused a commit, and makes sure that the next one differs.
    ///
    /// Usually another process wrote first, and the fresh projection is remedy enough. If nothing new
    /// explains the refusal, a job's result is blamed, or else the run is interrupted, which still records
    /// the finished jobs. If even that is refused, the error is returned.
    pub fn refused(&mut self, error: Error, projection: Projection) -> Result<()> {
        let position = projection.position;
        self.reload(projection);
        // Each worker now sends a commit of their own, and meets their own refusal.
        if mem::take(&mut self.last_try.has_worker_writes) {
            return Ok(());
        }
        let is_unexplained = self.last_try.refused_at.replace(position) == Some(position);
        if !is_unexplained || self.blame_results(&error) {
            return Ok(());
        }
        if self.pause.is_some() {
            return Err(error);
        }
        let reason = format!("the ledger refused the next step: {error}");
        self.pause = Some(Order::Pause { reason, cause: Some(PauseCause::Fault) });
        Ok(())
    }

    /// Keeps what is left of the jobs that someone closed while they were at work here: their spending in
    /// a record, and their logs and files in commits of their own.
    pub(super) fn settle_cancelled_jobs(&mut self, turn: &mut Turn) {
        let at_work = self.running.iter().chain(self.results.iter().map(|result| &result.job_id));
        for job_id in at_work {
            if self.projection.endings.contains_key(job_id) || self.projection.state == RunState::Cancelled {
                self.cancelled.insert(job_id.clone());
            }
        }
        let mut spent = Spend::default();
        for result in self.results.iter().filter(|result| self.cancelled.contains(&result.job_id)) {
            spent.add(self.spending.unrecorded(result));
            if !result.outcome.logs.is_empty() || !result.outcome.files.is_empty() {
                let salvage = Action::Salvage(Outcome::clone(&result.outcome));
                let command = Command::new(&result.job_id, salvage, "what it had done when it was cancelled");
                let commit =
                    Commit { attachments: result.attachments.clone(), ..Commit::new(&self.mandate.actor) };
                turn.effects.push(Effect::Salvage(commit.with(command)));
            }
        }
        if !spent.is_nothing() {
            self.projection.run.spend(spent);
            let record = Record { spent, ..Record::default() };
            self.record(turn, record, "count what cancelled jobs had spent".into());
        }
    }

    /// Records what each job measured and produced, unless it has been closed in the meantime.
    pub(super) fn finish_results(&mut self, turn: &mut Turn) -> Result<()> {
        self.last_try.result_ends.clear();
        for index in 0..self.results.len() {
            let result = &mut self.results[index];
            let job = self.projection.jobs.get(&result.job_id);
            if let (Some(_), Some(refusal)) = (job, result.refusal.clone()) {
                let job_id = result.job_id.clone();
                self.refuse(turn, &job_id, &refusal);
            } else if let Some(job) = job {
                result.fail_if_unusable(&self.projection.run);
                let audit = result.audit_edit(job);
                let finish = Action::Finish(Outcome::clone(&result.outcome));
                turn.commit.push(Command::append(
                    job.id(),
                    RUNNER,
                    job.revision(),
                    audit,
                    "measured while it ran",
                ));
                turn.commit.push(Command::new(job.id(), finish, result.reason()));
                turn.commit.attachments.extend(result.attachments.clone());
                let job_id = result.job_id.clone();
                let ending = Ending::finished(result.outcome.clone(), &result.audit).under(job.contract()?);
                self.take_ending(turn, &job_id, ending);
            }
            self.last_try.result_ends.push(turn.commit.writes.len());
        }
        Ok(())
    }

    /// Adds the workers' commits to the turn's, so that a step of theirs costs one sync too. A finish that
    /// the rules would refuse is left out, for its worker to hear why from the ledger.
    pub(super) async fn finish_for_workers(
        &mut self,
        turn: &mut Turn,
        finishes: Vec<WorkerFinish>,
        lookup: &mut impl Lookup,
    ) -> Result<Vec<Claimant>> {
        let mut claimants = Vec::new();
        for (number, WorkerFinish { job, commit, next }) in finishes.into_iter().enumerate() {
            let Some(Write::Job(finish)) = commit.writes.first() else { continue };
            let is_open = self.capability_or_cancel(turn, job.id(), lookup).await?.is_some();
            let is_allowed = is_open && self.ask(turn, Some(&job), finish, &commit.actor).is_ok();
            let (true, Action::Finish(outcome)) = (is_allowed, &finish.action) else { continue };
            let audit = job.contract()?["audit"].as_object().cloned().unwrap_or_default();
            let ending = Ending::finished(Arc::new(outcome.clone()), &audit);

            // This records nothing, but is refused if a heartbeat has changed the audit that the core is given.
            let nothing = section_edit("audit", Map::new());
            turn.commit.push(Command::append(job.id(), RUNNER, job.revision(), nothing, "as it was read"));
            let first = turn.commit.writes.len();
            for write in commit.writes {
                if let Write::Job(command) = write {
                    turn.commit.push(Write::JobAs(commit.actor.clone(), command));
                }
            }
            turn.commit.attachments.extend(commit.attachments);
            self.last_try.has_worker_writes = true;
            self.take_ending(turn, job.id(), ending);
            let writes = first..turn.commit.writes.len();
            claimants.push(Claimant { number, worker: commit.actor, writes, next });
        }
        Ok(claimants)
    }

    /// Gives each of those workers the first job that the turn offers to their queue, and offers the rest.
    pub(super) fn claim_for_workers(&self, turn: &mut Turn, claimants: Vec<Claimant>, lookup: &impl Lookup) {
        let mut offered = mem::take(&mut turn.offered);
        offered.retain(|(job_id, ..)| self.job(turn, job_id).is_some());
        for Claimant { number, worker, writes, next } in claimants {
            let mut claimed = None;
            if let Some(request) = next.filter(|_| !self.projection.run.is_stopping())
                && let Some(index) = offered.iter().position(|(_, queue, _)| *queue == request.queue)
            {
                let (job_id, _, capability) = offered.remove(index);
                let revision = self.job(turn, &job_id).map_or(0, Job::revision);
                let lease = request.lease(&worker, turn.now, lookup.timeout(&capability));
                for command in lease.commands(&job_id, revision) {
                    turn.commit.push(Write::JobAs(worker.clone(), command));
                }
                claimed = Some(job_id);
            }
            turn.effects.push(Effect::Reply { number, writes, claimed });
        }
        offered.dedup_by(|next, last| next.1 == last.1);
        turn.effects.extend(offered.into_iter().map(|(_, queue, _)| Effect::Offer(queue)));
    }

    /// Replaces the results that caused a refusal by failures, and returns whether any did.
    fn blame_results(&mut self, error: &Error) -> bool {
        if error.code() == Code::UnknownArtifact && error.write_index().is_none() {
            // An erasure has removed equal bytes since they were attached. Running the job again brings them back.
            let mut found = false;
            for result in self.results.iter_mut().filter(|result| result.has_files_stored_apart()) {
                let cause = "an erasure removed a file that it had just stored";
                result.replace_with(JobResult::cut_off(result.job_id.clone(), cause));
                found = true;
            }
            return found;
        }
        let Some(write) = error.write_index() else { return false };
        let Some(index) = self.last_try.result_ends.iter().position(|end| write < *end) else { return false };
        let result = &mut self.results[index];
        let outcome = Outcome::failed(format!("the ledger refused the job's result: {error}"));
        if *result.outcome == outcome {
            return false;
        }
        result.replace_with(JobResult::of(result.job_id.clone(), outcome));
        true
    }
}

impl JobResult {
    /// A job that never came to its own end. The core replaces it at no cost in retries.
    pub fn cut_off(job_id: Id, cause: &str) -> Self {
        let mut result = Self::broken(job_id, format!("the job was cut off: {cause}"));
        result.audit.insert(CUT_OFF.into(), true.into());
        result
    }

    /// A failure of the machinery.
    pub fn broken(job_id: Id, message: String) -> Self {
        let failure = Some(Failure { message, machinery: true, ..Failure::default() });
        Self::of(job_id, Outcome { failure, ..Outcome::default() })
    }

    fn of(job_id: Id, outcome: Outcome) -> Self {
        let attachments = Attachments::default();
        Self { job_id, outcome: Arc::new(outcome), audit: Map::new(), attachments, refusal: None }
    }

    /// Takes another outcome, and keeps what the job measured, since that was spent all the same.
    fn replace_with(&mut self, other: Self) {
        self.outcome = other.outcome;
        self.attachments = other.attachments;
        self.refusal = None;
        self.audit.extend(other.audit);
    }

    fn reason(&self) -> &'static str {
        match &self.outcome.failure {
            None => "the work is done",
            Some(_) if self.audit.contains_key(CUT_OFF) => "it was cut off",
            Some(failure) if failure.machinery => "the machinery failed",
            Some(_) => "the work failed",
        }
    }

    /// Whether any of its files is too large to ride in the commit.
    fn has_files_stored_apart(&self) -> bool {
        let in_output = self.outcome.output.iter().flat_map(FileRef::all_in);
        let mut files =
            self.outcome.files.values().chain(self.outcome.logs.values()).cloned().chain(in_output);
        files.any(|file| file.kind == FileKind::Folder || self.attachments.get(&file.sha256).is_none())
    }

    /// Fails the job if the run has no room for its output, or reads a part of it in which a secret was
    /// masked. That expression would get other text than the job produced, and could take the wrong branch.
    fn fail_if_unusable(&mut self, run: &Run) {
        let Some(output) = &self.outcome.output else { return };
        if let Some(mut message) = self.masked_read(run) {
            let outcome = Arc::make_mut(&mut self.outcome);
            let earlier = outcome.failure.take().unwrap_or_default();
            if !earlier.message.is_empty() {
                message = format!("{}, and {message}", earlier.message);
            }
            outcome.failure = Some(Failure { message, ..earlier });
            outcome.output = None;
        } else if let Err(error) = run.require_room_for(Some(output)) {
            let logs = self.outcome.logs.clone();
            self.outcome = Arc::new(Outcome { logs, ..Outcome::failed(error.message()) });
        }
    }

    /// What to say if the run reads a masked part of the output.
    fn masked_read(&self, run: &Run) -> Option<String> {
        self.audit.get(MASKED)?.as_object()?.iter().find_map(|(pointer, name)| {
            let reader = run.reader_in_job(&self.job_id, pointer)?;
            Some(format!(
                "the output holds the value of the secret {}, which is masked, and `{reader}` reads it; \
                 keep it out of the output, or if it is no secret, list it under `grants.env` in {}",
                name.as_str().unwrap_or_default(),
                Host::FILE
            ))
        })
    }
}

impl LeaseRequest {
    /// The lease that the worker gets at `now`, on a job that may take `timeout` in all.
    pub fn lease(&self, worker: &Actor, now: Time, timeout: Span) -> Lease {
        Lease {
            worker: worker.name().to_owned(),
            queue: self.queue.clone(),
            length: self.length,
            until: now.plus(self.length.0),
            deadline: now.plus(timeout.0),
            key: self.key.clone(),
        }
    }
}
