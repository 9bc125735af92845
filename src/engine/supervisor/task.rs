//! The task of a resident run: it feeds the run's machine, sends each step's commit, and then performs the
//! step's effects.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::recovery::may_pass;
use super::{
    Driver, Supervisor,
    jobs::{Jobs, work_of},
    timers::Timer,
    workplace::{Room, Workplace},
};
use crate::contract::{Event, Id, Job, Phase, RunState};
use crate::engine::history::{catch_up, load};
use crate::engine::machine::{Effect, Input, RunMachine, SpendReport, WorkerFinish};
use crate::engine::waits::SHORT_WAIT;
use crate::engine::{AgentContext, Calls, Work, agents};
use crate::ledger::{Commit, Committed, Filter, Hold, Written};
use crate::value::Time;
use crate::workflow::run::{PauseCause, RunStatus, Spend, WorktreeStatus, queue_of};
use crate::{Class, Code, Error, Result};

/// How long a server keeps a run whose jobs are on offer. A worker that is there claims within this time,
/// and parking the run would cost a fold of all its events for each step.
const LINGER: Duration = Duration::from_secs(1);
/// The pauses after failures of the ledger double from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// After this many failures in a row, a person or a program that awaits the run is told. A server goes on trying.
const FAILURES_MAX: u32 = 6;

/// What the rest of the process sends to a resident run.
pub(super) enum Message {
    /// The run's next events, its own among them.
    Events(Vec<Arc<Event>>),
    /// The backoff of this job has ended.
    Timer(Id),
    /// The reply is dropped if the task does not commit the finish.
    WorkerFinish(Box<WorkerFinish>, WorkerReply),
    /// Read the log now, and then reply.
    CatchUp(Option<oneshot::Sender<()>>),
    /// Reply once no job is at work.
    WhenIdle(oneshot::Sender<()>),
}

/// Gets the results of a worker's writes, and the job that was claimed for them beside those.
pub(super) type WorkerReply = oneshot::Sender<Result<(Vec<Written>, Option<Job>)>>;

/// How long a task goes on.
pub(super) struct Terms {
    /// Whether it stays while the run waits.
    pub stays: bool,
    pub stop: CancellationToken,
}

pub(super) struct RunTask {
    supervisor: Arc<Supervisor>,
    machine: RunMachine,
    workplace: Workplace,
    jobs: Jobs,
    terms: Terms,
    is_stopped: bool,
    /// The run's place in the line for room to start a job.
    room_wait: Option<BoxFuture<'static, Room>>,
    /// One for each worker's finish that the machine has taken since its last step.
    worker_replies: Vec<Option<WorkerReply>>,
    /// Cleared after a refusal that a worker's claim may have caused. Workers at another server take the same
    /// jobs, and each such refusal costs a fold of the whole run.
    takes_claims: bool,
    // Fields are dropped in this order, and those who wait must find the run free when they hear.
    hold: Hold,
    mailbox: Mailbox,
    idle_waiters: Vec<oneshot::Sender<()>>,
}

/// Where a task left its run.
pub(super) struct Left {
    machine: RunMachine,
    published: Option<WorktreeStatus>,
}

/// A run's entry among the supervisor's residents.
struct Mailbox {
    supervisor: Arc<Supervisor>,
    run_id: Id,
    sender: mpsc::UnboundedSender<Message>,
    messages: mpsc::UnboundedReceiver<Message>,
}

impl RunTask {
    /// Makes the run resident at once, and returns the work of driving it, which needs the router beside it.
    pub fn run(driver: Driver, terms: Terms) -> impl Future<Output = Result<Left>> + Send {
        let mailbox = Mailbox::register(&driver.supervisor, driver.id());
        Box::pin(async move {
            let mut task = Self::new(driver, terms, mailbox).await?;
            let driven = task.drive().await;
            task.jobs = Jobs::default();
            // A server will wake a run that it parks, and the next call may rely on what the earlier ones did.
            let is_parked = task.supervisor.is_server()
                && !task.is_stopped
                && task.machine.projection().state == RunState::Waiting;
            if !is_parked {
                task.supervisor.runner.close_mcp_servers(&task.mailbox.run_id).await;
            }
            let published = task.workplace.publish().await;
            driven.and(published)?;
            task.remove_agent_homes().await?;
            Ok(Left { machine: task.machine, published: task.workplace.published })
        })
    }

    async fn new(driver: Driver, terms: Terms, mailbox: Mailbox) -> Result<Self> {
        let Driver { supervisor, mandate, mut projection, workplace, hold, admission } = driver;
        // Events may have been recorded since the driver read the run. With no open job, they can only be records.
        let summary = supervisor.ledger.run_async(projection.run.id()).await?;
        if !projection.jobs.is_empty()
            || summary.is_none_or(|summary| summary.revision != projection.revision)
        {
            let reading =
                supervisor.read(move |ledger| catch_up(ledger, &mut projection, None).map(|()| projection));
            projection = reading.await?;
        }
        let mut workplace = match workplace {
            Some(workplace) => workplace,
            None => Workplace::open(&supervisor, &projection, None, false).await?,
        };
        workplace.admission = admission;
        // The agents that asked for these ended with an earlier driver.
        for job_id in std::mem::take(&mut projection.permissions).keys() {
            let calls = Calls::of_run(&supervisor.ledger, &mandate.actor, projection.run.id(), hold.fence());
            calls.withdraw(job_id, "its agent was cut off").await?;
        }
        // An earlier process may have run the step that was given a secret.
        let capabilities = projection.run.start().workflow.all_capabilities();
        supervisor.runner.note_secrets(capabilities.map(|shared| &**shared));
        for job in projection.jobs.values() {
            supervisor.watch_lease(job);
            supervisor.watch_wait(job);
        }
        let mut machine = RunMachine::new(projection, mandate);
        let mut jobs = Jobs::default();
        for index in 0..machine.pending_results().len() {
            let job_id = machine.pending_results()[index].job_id.clone();
            let estimate =
                supervisor.estimate_cut_off_call(machine.projection(), &job_id, &workplace).await?;
            let cut_off = &mut machine.pending_results()[index];
            cut_off.audit.extend(estimate.into_iter().flat_map(Spend::to_audit));
            if supervisor.keep_live_output(cut_off).await {
                jobs.published.push(job_id);
            }
        }
        Ok(Self {
            machine,
            supervisor,
            workplace,
            jobs,
            terms,
            is_stopped: false,
            room_wait: None,
            worker_replies: Vec::new(),
            takes_claims: true,
            hold,
            mailbox,
            idle_waiters: Vec::new(),
        })
    }

    async fn drive(&mut self) -> Result<()> {
        let mut needs_step = true;
        loop {
            needs_step |= self.notice_stop()?;
            if self.machine.may_leave() {
                return Ok(());
            }
            if needs_step {
                self.step().await?;
            }
            if !self.machine.is_at_work() {
                self.workplace.admission = None;
            }
            if !self.machine.is_idle() {
                needs_step = self.wait().await?;
                continue;
            }
            self.workplace.publish().await?;
            if self.machine.projection().state != RunState::Waiting || self.is_stopped {
                return Ok(());
            }
            match self.wait_while_idle().await? {
                Some(has_news) => needs_step = has_news,
                None => return Ok(()),
            }
        }
    }

    /// Like [`RunTask::wait`], for a run that can only wait for others. `None` if the task should end instead.
    async fn wait_while_idle(&mut self) -> Result<Option<bool>> {
        if self.terms.stays || !self.supervisor.is_server() && self.has_short_wait() {
            self.idle_waiters.clear();
            return self.wait().await.map(Some);
        }
        if !self.supervisor.is_server() {
            // Nothing will wake the run, so it must not miss what has just been recorded.
            return Ok(self.catch_up().await?.then_some(true));
        }
        let Some(linger) = self.linger_time() else { return Ok(None) };
        let Ok(_permit) = self.supervisor.lingering.clone().try_acquire_owned() else { return Ok(None) };
        self.idle_waiters.clear();
        match tokio::time::timeout(linger, self.next_input()).await {
            Ok(first) => self.take_inputs(first).await.map(Some),
            Err(_) => Ok(None),
        }
    }

    fn has_short_wait(&self) -> bool {
        self.machine.next_due().is_some_and(|due| due.since(self.supervisor.ledger.now()) <= SHORT_WAIT)
    }

    /// How long a server keeps an idle run before it parks it: while outside workers are busy with its jobs.
    fn linger_time(&self) -> Option<Duration> {
        let outside_jobs = self.machine.projection().jobs.values().filter(|job| queue_of(job).is_some());
        outside_jobs.map(|job| if job.status.phase == Phase::Started { Duration::MAX } else { LINGER }).max()
    }

    /// Waits for an input, takes in all that have come, and returns whether any calls for a step.
    async fn wait(&mut self) -> Result<bool> {
        let first = self.next_input().await;
        self.take_inputs(first).await
    }

    /// It loses nothing if cancelled.
    async fn next_input(&mut self) -> Arrival {
        let room_wait = &mut self.room_wait;
        let spends = self.jobs.spends.clone();
        tokio::select! {
            biased;
            () = self.terms.stop.cancelled(), if !self.is_stopped => Arrival::Stop,
            Some(result) = self.jobs.next() => Arrival::Input(Input::JobEnded(result)),
            Some(message) = self.mailbox.messages.recv() => Arrival::Message(message),
            Some(room) = async { Some(room_wait.as_mut()?.await) } => Arrival::Room(room),
            reports = spends.take() => Arrival::Spends(reports),
        }
    }

    async fn take_inputs(&mut self, first: Arrival) -> Result<bool> {
        let mut needs_step = match first {
            Arrival::Stop => false,
            Arrival::Input(input) => self.machine.take(input)?,
            Arrival::Message(message) => self.take_message(message).await?,
            Arrival::Spends(reports) => self.take_spends(reports)?,
            Arrival::Room(room) => {
                self.room_wait = None;
                self.workplace.take_room(room);
                true
            }
        };
        while let Some(result) = self.jobs.try_next() {
            needs_step |= self.machine.take(Input::JobEnded(result))?;
        }
        while let Ok(message) = self.mailbox.messages.try_recv() {
            needs_step |= self.take_message(message).await?;
        }
        Ok(needs_step)
    }

    async fn take_message(&mut self, message: Message) -> Result<bool> {
        match message {
            Message::Events(events) => self.take_events(events),
            Message::Timer(job_id) => self.machine.take(Input::Timer(job_id)),
            Message::WorkerFinish(finish, reply) => {
                let has_claim = finish.commit.writes.len() > 1;
                // A worker who has gone must not be given a job.
                if reply.is_closed() || has_claim && !self.takes_claims {
                    return Ok(false);
                }
                self.worker_replies.push(Some(reply));
                self.machine.take(Input::WorkerFinish(finish))
            }
            Message::CatchUp(reply) => {
                let has_news = self.catch_up().await?;
                if let Some(reply) = reply {
                    _ = reply.send(());
                }
                Ok(has_news)
            }
            Message::WhenIdle(reply) => {
                self.idle_waiters.retain(|waiter| !waiter.is_closed());
                self.idle_waiters.push(reply);
                Ok(false)
            }
        }
    }

    fn take_events(&mut self, events: Vec<Arc<Event>>) -> Result<bool> {
        let mut has_news = false;
        for event in events {
            has_news |= self.machine.take(Input::Event(event))?;
        }
        Ok(has_news)
    }

    fn take_spends(&mut self, reports: Vec<(Id, Spend)>) -> Result<bool> {
        let at = self.supervisor.ledger.now();
        let mut needs_step = false;
        for (job_id, spend) in reports {
            needs_step |= self.machine.take(Input::Spent(SpendReport { job_id, spend, at }))?;
        }
        Ok(needs_step)
    }

    /// Reads the events that the router has yet to bring, and returns whether any was news.
    async fn catch_up(&mut self) -> Result<bool> {
        let mut failures = 0;
        loop {
            let unheard = Filter { after: Some(self.machine.heard()), ..Filter::of(&self.mailbox.run_id) };
            match self.supervisor.read(move |ledger| ledger.log(&unheard)).await {
                Ok(page) => return self.take_events(page.events),
                Err(error) => self.pause_after(error, &mut failures).await?,
            }
        }
    }

    /// Tells the machine once that it must stop, and returns whether it has just done so.
    fn notice_stop(&mut self) -> Result<bool> {
        if self.is_stopped || !self.terms.stop.is_cancelled() {
            return Ok(false);
        }
        self.is_stopped = true;
        let cause = if self.supervisor.is_server() { PauseCause::Shutdown } else { PauseCause::Person };
        self.machine.take(Input::Stop(cause))
    }

    /// Commits all that can be done now. If that fails, the run is read again and the step is made anew, while
    /// its jobs go on working.
    async fn step(&mut self) -> Result<()> {
        let mut failures = 0;
        loop {
            let tried = self.try_step().await;
            self.workplace.reserved_slots.clear();
            self.workplace.spare_slot = None;
            let unanswered = std::mem::take(&mut self.worker_replies);
            let Err(error) = tried else { return Ok(()) };
            let is_refusal = !matches!(error.code().class(), Class::Fault | Class::Unavailable)
                && error.code() != Code::RunHeld;
            for reply in unanswered.into_iter().flatten() {
                self.takes_claims &= !is_refusal;
                if !is_refusal {
                    _ = reply.send(Err(error.clone()));
                }
            }
            if !is_refusal {
                self.pause_after(error.clone(), &mut failures).await?;
            }
            let projection = loop {
                let run_id = self.mailbox.run_id.clone();
                match self.supervisor.read(move |ledger| load(ledger, &run_id)).await {
                    Ok(projection) => break projection,
                    Err(error) => self.pause_after(error, &mut failures).await?,
                }
            };
            if is_refusal {
                self.machine.refused(error, projection)?;
            } else {
                self.machine.reload(projection);
            }
        }
    }

    async fn try_step(&mut self) -> Result<()> {
        let step = self.machine.step(self.supervisor.ledger.now(), &mut self.workplace).await?;
        let committed = match step.commit {
            Some(commit) => Some(self.commit(commit).await?),
            None => None,
        };
        self.machine.committed(committed.as_ref())?;
        let line_place = self.room_wait.take();
        if step.effects.iter().any(|effect| matches!(effect, Effect::AwaitSlot)) {
            self.room_wait = line_place.or_else(|| Some(self.workplace.await_room()));
        }
        for effect in step.effects {
            self.perform(effect, committed.as_ref()).await?;
        }
        self.supervisor.remove_live_output(std::mem::take(&mut self.jobs.published)).await;
        Ok(())
    }

    async fn perform(&mut self, effect: Effect, committed: Option<&Committed>) -> Result<()> {
        match effect {
            Effect::Start(job_id) => {
                self.workplace.note_unpublished().await?;
                self.start_job(&job_id)?;
            }
            Effect::Stop(job_id) => self.jobs.stop(&job_id),
            Effect::Offer(queue) => self.supervisor.queues.announce(&queue),
            Effect::SetTimer { job_id, due } => {
                self.supervisor
                    .timers
                    .set(Timer::Backoff { run_id: self.mailbox.run_id.clone(), job_id }, due);
            }
            // The place in line outlives the step, so it is taken above.
            Effect::AwaitSlot => {}
            Effect::Reply { number, writes, claimed } => {
                if let (Some(reply), Some(committed)) = (self.worker_replies[number].take(), committed) {
                    let claimed =
                        claimed.and_then(|job_id| self.machine.projection().jobs.get(&job_id).cloned());
                    _ = reply.send(Ok((committed.writes[writes].to_vec(), claimed)));
                }
            }
            Effect::Salvage(commit) => {
                if let Err(error) = self.commit(commit).await {
                    tracing::warn!(run_id = %self.mailbox.run_id, %error, "cannot keep the logs of a cancelled job");
                }
            }
        }
        Ok(())
    }

    fn start_job(&mut self, job_id: &Id) -> Result<()> {
        let projection = self.machine.projection();
        let Some(job) = projection.jobs.get(job_id) else { return Ok(()) };
        let Some(capability) = self.machine.known_capability(job).cloned() else { return Ok(()) };
        let agent = capability.agent.as_ref().and_then(|_| self.agent_context(job_id));
        let work = Work { agent, ..work_of(&projection.run, job, capability, &self.workplace)? };
        let slot = self.workplace.reserved_slots.remove(job_id);
        self.jobs.start(self.supervisor.runner.clone(), self.mailbox.run_id.clone(), work, slot);
        self.machine.started(job_id);
        Ok(())
    }

    fn agent_context(&self, job_id: &Id) -> Option<AgentContext> {
        let run = &self.machine.projection().run;
        Some(AgentContext {
            step: run.step_of(job_id)?.clone(),
            item: run.item_of(job_id)?,
            calls: Calls::of_run(&self.supervisor.ledger, self.machine.actor(), run.id(), self.hold.fence()),
            needs_cost: self.machine.projection().has_dollar_budget(),
        })
    }

    /// Removes the homes of the run's agents, if the run is over.
    async fn remove_agent_homes(&mut self) -> Result<()> {
        let run = &self.machine.projection().run;
        if !run.is_over() || !agents::are_used_by(run) {
            return Ok(());
        }
        let run_id = run.id().clone();
        let removing = self.supervisor.read(move |ledger| {
            agents::remove_homes(ledger, &run_id);
            Ok(())
        });
        removing.await
    }

    fn commit(&self, commit: Commit) -> impl Future<Output = Result<Committed>> + Send + '_ {
        self.supervisor.commit(Commit { fence: self.hold.fence(), ..commit })
    }

    /// Waits before the next try after a failure of the ledger, or returns the error if none should follow.
    async fn pause_after(&mut self, error: Error, failures: &mut u32) -> Result<()> {
        *failures += 1;
        let keeps_trying = self.supervisor.is_server() && !self.terms.stop.is_cancelled();
        if !may_pass(&self.supervisor.ledger, &error) || *failures >= FAILURES_MAX && !keeps_trying {
            return Err(error);
        }
        if failures.is_power_of_two() {
            tracing::warn!(run_id = %self.mailbox.run_id, %error, "cannot record a run's next step, and will try again");
        }
        tokio::time::sleep(FIRST_PAUSE.saturating_mul(1 << (*failures - 1).min(16)).min(LONGEST_PAUSE)).await;
        Ok(())
    }
}

/// What ends a task's wait.
enum Arrival {
    Stop,
    Input(Input),
    Message(Message),
    Room(Room),
    Spends(Vec<(Id, Spend)>),
}

impl Left {
    pub fn state(&self) -> RunState {
        self.machine.projection().state
    }

    pub fn status(self, now: Time) -> RunStatus {
        let mut status = RunStatus { worktree: self.published, ..self.machine.projection().status() };
        status.measure_to(now);
        status
    }
}

impl Mailbox {
    fn register(supervisor: &Arc<Supervisor>, run_id: &Id) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        supervisor.residents.lock().insert(run_id.clone(), sender.clone());
        Self { supervisor: supervisor.clone(), run_id: run_id.clone(), sender, messages }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        let mut residents = self.supervisor.residents.lock();
        // The run may have its next task already.
        if residents.get(&self.run_id).is_some_and(|sender| sender.same_channel(&self.sender)) {
            residents.remove(&self.run_id);
        }
        drop(residents);
        // What came while the task was ending is news for a parked run.
        if !self.messages.is_empty() {
            self.supervisor.wake(&self.run_id);
        }
    }
}
