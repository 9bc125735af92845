//! What a request is about, and whether that is the caller's.
//!
//! A run is a caller's own if it was started in their name and they have the role for its workflow. A job is
//! their own while they hold it, or if it is of such a run. A call is their own if they made it.

use serde_json::{Map, Value};

use crate::api::{ApiCall, FinishJob, block_on};
use crate::contract::{ADMIN, Actor, Id, Job, Lease, Phase};
use crate::engine::{files_in_inputs, files_in_result};
use crate::ledger::{Ledger, RunSummary};
use crate::value::{Digest, FileRef};
use crate::{Code, Error, Result};

/// Something that a request names, with what the caller wants of it.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// A job, to read with its history.
    Job(&'a Id),
    /// A job, to read as its worker may too.
    Task(&'a Id),
    /// A call, to read.
    Call(&'a Id),
    /// A call, to finish, renew or leave.
    OwnCall(&'a Id),
    /// A run, to read.
    Run(&'a Id),
    /// A job or a run, whose events are read.
    Stream(&'a Id),
    /// A declared workflow, to read.
    Workflow(&'a str),
    /// A stored file, to read.
    File(&'a Digest),
    /// Files and folders, to read with their members.
    Files(&'a [FileRef]),
    /// A workflow to start.
    Start(&'a str),
    /// The id for a new run. If a run has it, the request goes on with that run.
    NewRun(&'a Id),
    /// A run to resume, fork, cancel or signal.
    Steer(&'a Id),
    /// A run's inputs. Naming a file there is as good as reading it.
    Inputs(&'a Map<String, Value>),
    /// A signal's output, likewise.
    Output(&'a Value),
    /// A job's result, likewise. Whether the caller holds the job is checked with its lease.
    Finish(&'a FinishJob),
}

impl ApiCall {
    /// Refuses a caller who may not ask about one of `subjects`.
    pub(in crate::api) async fn check_async(&self, subjects: &[Subject<'_>]) -> Result<()> {
        for subject in subjects {
            if !self.is_free_to_name(*subject) {
                self.check_one(*subject).await?;
            }
        }
        Ok(())
    }

    /// The same, within [`ApiCall::blocking`].
    pub(in crate::api) fn check(&self, subjects: &[Subject]) -> Result<()> {
        block_on(self.check_async(subjects))
    }

    /// Whether the caller's roles settle it, with no look at the ledger.
    fn is_free_to_name(&self, subject: Subject) -> bool {
        match subject {
            Subject::Start(_) | Subject::NewRun(_) | Subject::Steer(_) => self.actor.has(ADMIN),
            // The job may be no call at all.
            Subject::Call(_) | Subject::OwnCall(_) => false,
            _ => self.actor.reads_all(),
        }
    }

    async fn check_one(&self, subject: Subject<'_>) -> Result<()> {
        let actor = &self.actor;
        match subject {
            Subject::Job(id) if self.sees_job(id).await? => Ok(()),
            Subject::Task(id) if self.holds(id).await? || self.sees_job(id).await? => Ok(()),
            Subject::Stream(id) if self.owns_run(id).await? || self.sees_job(id).await? => Ok(()),
            Subject::Job(id) | Subject::Task(id) | Subject::Stream(id) => Err(unseen(id.unknown_job())),
            Subject::Call(id) => self.check_call(id, actor.reads_all()).await,
            Subject::OwnCall(id) => self.check_call(id, actor.has(ADMIN)).await,
            Subject::Run(id) if self.owns_run(id).await? => Ok(()),
            Subject::Run(id) => Err(unseen(id.unknown_run())),
            Subject::Workflow(name) | Subject::Start(name) => actor.require_workflow(name),
            Subject::NewRun(id) => match self.run(id).await? {
                Some(run) if !owns(actor, &run) => Err(id.taken()),
                _ => Ok(()),
            },
            Subject::Steer(id) => match self.run(id).await? {
                Some(run) if owns(actor, &run) => Ok(()),
                Some(run) if actor.reads_all() => {
                    actor.require_workflow(&run.workflow)?;
                    Err(not_theirs(actor, &run))
                }
                None if actor.reads_all() => Err(id.unknown_run()),
                _ => Err(unseen(id.unknown_run())),
            },
            Subject::File(&sha256) => {
                if self.clone().blocking(move |call| call.may_read(&sha256)).await? {
                    return Ok(());
                }
                Err(unseen(Error::new(Code::UnknownArtifact, format!("there is no artifact {sha256}"))))
            }
            Subject::Inputs(inputs) => self.check_files(files_in_inputs(inputs), None).await,
            Subject::Output(output) => self.check_files(FileRef::all_in(output), None).await,
            Subject::Files(files) => self.check_files(files.to_vec(), None).await,
            Subject::Finish(finish) => self.check_files(files_in(finish), Some(finish.job_id.clone())).await,
        }
    }

    async fn check_call(&self, job_id: &Id, may_be_anyones: bool) -> Result<()> {
        match if_known(self.job(job_id).await)?.and_then(|job| job.status.caller) {
            Some(caller) if may_be_anyones || caller == self.actor.name() => Ok(()),
            Some(_) | None => Err(job_id.unknown_job().with_hint("give the id of a call that you have made")),
        }
    }

    async fn check_files(&self, named: Vec<FileRef>, finishing: Option<Id>) -> Result<()> {
        if named.is_empty() {
            return Ok(());
        }
        self.clone().blocking(move |call| call.require_readable(&named, finishing.as_ref())).await
    }

    pub(super) async fn owns_run(&self, run_id: &Id) -> Result<bool> {
        Ok(self.run(run_id).await?.is_some_and(|run| owns(&self.actor, &run)))
    }

    /// Whether the job is of one of the caller's own runs.
    async fn sees_job(&self, job_id: &Id) -> Result<bool> {
        match if_known(self.job(job_id).await)?.and_then(|job| job.status.run_id) {
            Some(run_id) => self.owns_run(&run_id).await,
            None => Ok(false),
        }
    }

    async fn holds(&self, job_id: &Id) -> Result<bool> {
        Ok(if_known(self.job(job_id).await)?.is_some_and(|job| holds(&self.actor, &job)))
    }
}

/// Whether the run is the actor's own.
pub(in crate::api) fn owns(actor: &Actor, run: &RunSummary) -> bool {
    Actor::same_person(&run.actor, actor.name()) && actor.require_workflow(&run.workflow).is_ok()
}

/// Whether the actor may read the run, with its jobs and its events.
pub(in crate::api) fn sees_run(ledger: &Ledger, actor: &Actor, run_id: &Id) -> Result<bool> {
    Ok(actor.reads_all() || ledger.run(run_id)?.is_some_and(|run| owns(actor, &run)))
}

/// Whether the job is started under a lease of the actor's.
pub(super) fn holds(actor: &Actor, job: &Job) -> bool {
    job.status.phase == Phase::Started && has_claimed(actor, job)
}

/// Whether the actor claimed the job, even if it has ended since.
pub(super) fn has_claimed(actor: &Actor, job: &Job) -> bool {
    Lease::of(job).is_some_and(|lease| lease.belongs_to(actor))
}

/// The job that was read, or `None` if there is no such job.
pub(in crate::api) fn if_known(read: Result<Job>) -> Result<Option<Job>> {
    match read {
        Err(error) if error.code() == Code::UnknownJob => Ok(None),
        found => found.map(Some),
    }
}

fn files_in(finish: &FinishJob) -> Vec<FileRef> {
    files_in_result(finish.files.values().chain(finish.logs.values()), &finish.output)
}

fn unseen(error: Error) -> Error {
    error.with_hint(
        "`run:WORKFLOW` sees only the runs that it started, and a worker only the jobs that it holds",
    )
}

fn not_theirs(actor: &Actor, run: &RunSummary) -> Error {
    let message = format!("{} was started by {}, so {} cannot steer it", run.run_id, run.actor, actor.name());
    Error::new(Code::MissingRole, message).with("role", ADMIN).with_hint("ask them, or an admin")
}
