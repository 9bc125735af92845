//! The run machine: what one run commits next, and what may be done once that is durable.
//!
//! It takes in [`Input`]s, and [`RunMachine::step`] turns all that it has taken into one commit and a list
//! of [`Effect`]s. That commit finishes the jobs that have ended, records what the run core makes of
//! them, and takes the new jobs through the layers to their start. The machine does no I/O and reads no
//! clock. What it cannot know, such as the end of a stored log, it asks through [`Lookup`].
//!
//! Invariants:
//! - An effect is performed only after its step's commit is durable.
//! - Effects follow from the log. A machine that is made anew from the log repeats those that still
//!   matter, and fails the jobs that were started for a process which has gone.
//! - A step changes the projection ahead of the ledger. So each step is followed by
//!   [`RunMachine::committed`], or else by a fresh projection through [`RunMachine::reload`].
//! - A job's result is kept until a commit has recorded it, however many commits fail first.
//! - A record's `read` never passes an event that the machine has not heard. The index relies on that to
//!   tell which parked runs must wake.

mod checkout;
mod layers;
mod results;
mod spending;
#[cfg(test)]
mod tests;
mod turn;
mod waits;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

pub(crate) use checkout::{CHECKOUT, CheckoutReading};
pub(super) use layers::rejection;
pub(crate) use results::{JobResult, LeaseRequest, WorkerFinish};
pub(crate) use spending::SpendReport;
pub(crate) use turn::record_write;

use crate::Result;
use crate::contract::{
    Actor, Capability, Event, EventType, Id, Job, Phase, RunState, SnapshotKind, Span, Waiting,
};
use crate::ledger::{Commit, Committed};
use crate::value::{Digest, FileRef, Time};
use crate::workflow::run::{Order, PauseCause, Projection, queue_of};

/// The state of one run between two of its commits.
pub(crate) struct RunMachine {
    projection: Projection,
    mandate: Mandate,
    /// Every event of the run up to this position has been taken in.
    heard: u64,
    /// The declared capabilities that the run has used, by pin.
    capabilities: HashMap<Arc<str>, Arc<Capability>>,

    /// The open jobs that the dispatcher has not looked at since they changed.
    unreviewed: IndexSet<Id>,
    /// The retries that wait for their timer.
    backing_off: HashSet<Id>,
    /// The retries whose timer has fired.
    backed_off: HashSet<Id>,
    /// The queued jobs that wait for their turn to start here.
    ready: VecDeque<Id>,
    /// The jobs that are at work in this process.
    running: IndexSet<Id>,
    /// The open questions and waits, oldest first.
    waits: IndexMap<Id, Waiting>,
    /// The jobs that someone closed while they were at work here.
    cancelled: HashSet<Id>,
    spending: spending::Spending,

    results: Vec<JobResult>,
    worker_finishes: Vec<WorkerFinish>,
    /// Set once this process has been told to let the run go.
    stopped_by: Option<PauseCause>,
    /// A pause for the next step to record.
    pause: Option<Order>,
    /// Another process has written in the run's own stream since the last commit.
    was_overtaken: bool,
    last_try: LastTry,
}

/// Something that has happened to a run.
pub(crate) enum Input {
    /// A job that was at work in this process has ended.
    JobEnded(JobResult),
    /// Such a job says what it has spent so far. It does so again and again, whether or not that has changed.
    Spent(SpendReport),
    /// The run's next event. People's orders and approvals arrive this way, from any process.
    Event(Arc<Event>),
    /// An outside worker hands back a job, and waits for a [`Effect::Reply`].
    WorkerFinish(Box<WorkerFinish>),
    /// The timer of an [`Effect::SetTimer`] has fired.
    Timer(Id),
    /// This process must stop the run's jobs and let it go.
    Stop(PauseCause),
}

/// A commit, and what to do once it is durable.
pub(crate) struct Step {
    /// `None` if there is nothing to write or to check.
    pub commit: Option<Commit>,
    pub effects: Vec<Effect>,
}

/// Work for the supervisor.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Run a job that the commit has started, on the contract as the ledger has it.
    Start(Id),
    /// Stop a job that is at work here.
    Stop(Id),
    /// Tell the workers who wait on this queue that it has a new job.
    Offer(String),
    /// Send [`Input::Timer`] for this job when its backoff ends.
    SetTimer { job_id: Id, due: Time },
    /// Step again once the host has room for another job.
    AwaitSlot,
    /// Answer the `number`th of the workers' finishes since the last step, counting from 0. Its writes
    /// are at `writes` in the commit. A finish that gets no reply has not been committed.
    Reply { number: usize, writes: Range<usize>, claimed: Option<Id> },
    /// Send this commit too. The run goes on even if it is refused.
    Salvage(Commit),
}

/// What the machine asks about the ledger and the host. An answer may take time, but changes no record.
pub(crate) trait Lookup {
    /// A stored log.
    async fn log(&mut self, sha256: Digest) -> Result<Vec<u8>>;
    /// The declared capability that a contract pins.
    async fn capability(&mut self, pin: String) -> Result<Arc<Capability>>;
    /// The first of `files` that does not belong to the run, counting the results in `unsent`.
    async fn foreign_file(&mut self, files: Vec<FileRef>, unsent: &Commit) -> Result<Option<FileRef>>;
    /// What the run's checkout holds now.
    async fn checkout(&mut self) -> Result<CheckoutReading>;
    /// What a question or a wait with this contract waits for, if it starts `now`. The files that a
    /// question quotes may be in `unsent`.
    async fn waiting(
        &mut self,
        contract: Arc<Value>,
        capability: Arc<Capability>,
        now: Time,
        unsent: &Commit,
    ) -> Result<Waiting>;
    /// Refuses a file that does not fit its schema. The files may be in `unsent`.
    async fn check_files(
        &mut self,
        capability: Arc<Capability>,
        files: BTreeMap<String, FileRef>,
        unsent: &Commit,
    ) -> Result<()>;
    /// The fields of a job's `launch` section, or why the host refuses the job.
    fn preflight(&self, capability: &Capability) -> Result<Map<String, Value>>;
    /// Whether this process does that kind of work, rather than an outside worker.
    fn runs_here(&self, capability: &Capability) -> bool;
    /// How long such a job may take.
    fn timeout(&self, capability: &Capability) -> Span;
    /// Reserves what the job needs under the host's caps on runs and jobs, if there is room.
    fn reserve_slot(&mut self, job_id: &Id, capability: &Capability) -> bool;
}

/// On whose behalf a process drives a run.
pub(crate) struct Mandate {
    /// In whose name the commits are made, until someone else resumes the run.
    pub actor: Actor,
    /// The run's revision when that actor was chosen.
    pub as_of: u64,
    pub succession: Succession,
    /// Whether the next turn must leave a record even if it does nothing, to show that this process has the run.
    pub must_record: bool,
}

/// When a server on this machine may take the run over. Any server may if the actor is authenticated.
#[derive(Clone, Default)]
pub(crate) enum Succession {
    /// The run needs this process, for its functions or because its commands are unconfined.
    #[default]
    Never,
    /// Once it waits. A terminal's run that dies at work may have been killed on purpose.
    OnceWaiting { host: String },
    /// At any time, since a server drives it already.
    Always { host: String },
}

/// What explains a refusal of the latest commit.
#[derive(Default)]
struct LastTry {
    /// For each of the results, the index after its last write.
    result_ends: Vec<usize>,
    has_worker_writes: bool,
    /// Where the run's events ended at the refusal before this one.
    refused_at: Option<u64>,
}

impl RunMachine {
    /// The machine for a run that no other process drives. `projection` must have missed no event.
    pub fn new(projection: Projection, mandate: Mandate) -> Self {
        let mut machine = Self {
            heard: projection.position,
            projection,
            mandate,
            capabilities: HashMap::new(),
            unreviewed: IndexSet::new(),
            backing_off: HashSet::new(),
            backed_off: HashSet::new(),
            ready: VecDeque::new(),
            running: IndexSet::new(),
            waits: IndexMap::new(),
            cancelled: HashSet::new(),
            spending: Default::default(),
            results: Vec::new(),
            worker_finishes: Vec::new(),
            stopped_by: None,
            pause: None,
            was_overtaken: false,
            last_try: LastTry::default(),
        };
        machine.review_all();
        machine
    }

    pub fn projection(&self) -> &Projection {
        &self.projection
    }

    /// In whose name the commits are made.
    pub fn actor(&self) -> &Actor {
        &self.mandate.actor
    }

    /// The position up to which it has taken in every event of the run.
    pub fn heard(&self) -> u64 {
        self.heard
    }

    /// Takes in an input, and returns whether it calls for a step.
    pub fn take(&mut self, input: Input) -> Result<bool> {
        match input {
            Input::Event(event) => return self.hear(&event),
            Input::Spent(report) => return Ok(self.take_spend(report)),
            Input::JobEnded(mut result) => {
                self.spending.explain(&mut result);
                self.running.swap_remove(&result.job_id);
                self.results.push(result);
            }
            Input::WorkerFinish(finish) => self.worker_finishes.push(*finish),
            Input::Timer(job_id) => {
                self.backing_off.remove(&job_id);
                self.backed_off.insert(job_id.clone());
                self.review(job_id);
            }
            Input::Stop(cause) => self.stopped_by = Some(cause),
        }
        Ok(true)
    }

    /// Takes in what the last step's commit recorded.
    pub fn committed(&mut self, committed: Option<&Committed>) -> Result<()> {
        for result in self.results.drain(..) {
            self.cancelled.remove(&result.job_id);
            self.spending.forget(&result.job_id);
        }
        self.pause = None;
        self.mandate.must_record = false;
        self.was_overtaken = false;
        self.last_try = LastTry::default();
        for event in committed.into_iter().flat_map(Committed::events) {
            // A worker's part of the commit may claim a job of another run.
            if event.run() == Some(self.projection.run.id()) {
                self.projection.evolve(event)?;
            }
        }
        self.note_recorded_spending();
        Ok(())
    }

    /// Starts again from the ledger, after a step whose commit failed. It keeps the results and the
    /// running jobs. The commit may have been stored all the same.
    pub fn reload(&mut self, projection: Projection) {
        self.heard = projection.position;
        self.projection = projection;
        self.capabilities.clear();
        self.worker_finishes.clear();
        self.note_recorded_spending();
        self.review_all();
    }

    /// The results that the next step will record. In a new machine, they are of the jobs that a kill cut off.
    pub fn pending_results(&mut self) -> &mut [JobResult] {
        &mut self.results
    }

    /// Takes note of the jobs that the supervisor has started for an [`Effect::Start`].
    pub fn started(&mut self, job_id: &Id) {
        self.running.insert(job_id.clone());
    }

    /// Whether nothing more will happen in the run without an event from outside this process.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.results.is_empty() && !self.has_due_jobs()
    }

    /// Whether any of the run's jobs is at work here, or waits only for room to start.
    pub fn is_at_work(&self) -> bool {
        !self.running.is_empty() || !self.ready.is_empty() && !self.projection.run.is_stopping()
    }

    /// Whether a process that was told to stop can let the run go without another step.
    pub fn may_leave(&self) -> bool {
        self.stopped_by.is_some() && self.is_idle() && self.projection.state != RunState::Running
    }

    /// Whether a job will start here once its backoff ends or there is room for it.
    fn has_due_jobs(&self) -> bool {
        let has_any = !self.ready.is_empty() || !self.backing_off.is_empty();
        has_any && !self.projection.run.is_stopping()
    }

    /// Applies an event, and returns whether it was news. The machine's own events come back this way too.
    fn hear(&mut self, event: &Event) -> Result<bool> {
        self.heard = self.heard.max(event.position);
        if let Some(job_id) = event.job_id() {
            let is_known = |job: &Job| event.position <= job.status.position;
            if self.projection.jobs.get(job_id).is_none_or(is_known) && !self.is_new_job(event, job_id) {
                return Ok(false);
            }
            self.review(job_id.clone());
        } else if event.revision > Some(self.projection.revision) {
            self.was_overtaken = true;
        } else {
            return Ok(false);
        }
        self.projection.evolve(event)?;
        if let Some(job_id) = event.job_id() {
            self.note_wait(job_id);
        }
        Ok(true)
    }

    /// Takes the name of whoever has resumed the run since the actor was chosen. The jobs that follow are that
    /// person's work, which they may not approve. A run that began without authentication never gains it.
    fn adopt_last_resumer(&mut self) {
        let Some(resume) = self.projection.last_resume.take() else { return };
        let Some(revision) = resume.revision.filter(|revision| *revision > self.mandate.as_of) else {
            return;
        };
        let is_authenticated = resume.authenticated && self.mandate.actor.is_authenticated();
        self.mandate.actor = Actor::engine_for(&resume.actor, is_authenticated);
        self.mandate.as_of = revision;
    }

    /// Whether the event creates a job that the core has decided on and the projection lacks.
    fn is_new_job(&self, event: &Event, job_id: &Id) -> bool {
        event.kind == EventType::Created
            && !self.projection.jobs.contains_key(job_id)
            && self.projection.run.step_of(job_id).is_some()
    }

    /// Has the dispatcher look at a job again, since its place in line may no longer hold.
    fn review(&mut self, job_id: Id) {
        self.ready.retain(|ready| *ready != job_id);
        self.unreviewed.insert(job_id);
    }

    /// Reviews every open job, oldest change first, and fails those that nobody is running any more.
    fn review_all(&mut self) {
        let mut jobs: Vec<&Job> = self.projection.jobs.values().collect();
        jobs.sort_unstable_by_key(|job| job.status.position);
        self.unreviewed = jobs.iter().map(|job| job.id().clone()).collect();
        self.ready.clear();
        self.backing_off.clear();
        // Signals go to the waits in the order in which they began, which a later change must not upset.
        let mut waits: Vec<_> = jobs.iter().filter_map(|job| Some((*job, Waiting::of_open(job)?))).collect();
        waits.sort_by_key(|(job, _)| job.snapshot(SnapshotKind::Start).map(|start| start.position));
        self.waits = waits.into_iter().map(|(job, waiting)| (job.id().clone(), waiting)).collect();
        for job in jobs.into_iter().filter(|job| is_started_by_engine(job)) {
            let has_result = self.results.iter().any(|result| result.job_id == *job.id());
            if !has_result && !self.running.contains(job.id()) {
                self.results.push(JobResult::cut_off(job.id().clone(), "its driver ended before it did"));
            }
        }
    }
}

/// Whether the job is at work in a driver's process, rather than with an outside worker or only waiting.
fn is_started_by_engine(job: &Job) -> bool {
    job.status.phase == Phase::Started && queue_of(job).is_none() && Waiting::of(job).is_none()
}
