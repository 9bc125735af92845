//! Drives one run: commit first, act second.
//!
//! Each turn is one commit. It finishes the jobs that have ended, records what the core makes of
//! that, and takes the new jobs through the dispatcher and the launcher to their start. The
//! projection runs ahead of the ledger during a turn. If the commit is refused, because another
//! process wrote first, the projection is read again and the turn is made anew.

mod checkout;
mod layers;
mod news;
mod publish;
mod relay;
mod turn;
mod work;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::runs::{off_thread, site_in};
use super::{Engine, Site, Worktree};
use crate::Result;
use crate::contract::{Capability, Event, Failure, Id, Job, Phase, RunState};
use crate::ledger::{Commit, Hold, let_ready_tasks_run};
use crate::value::Time;
use crate::workflow::run::{Decision, Order, Projection, RunStatus, Start, WorktreeStatus, queue_of};
pub(crate) use checkout::CHECKOUT;
use news::News;
pub(crate) use relay::{Desk, Relay};
use work::{Done, Running};

/// The report of a run whose driver was told to stop. A server knows by it which runs to pick up.
pub(crate) const STOPPED: &str = "it was stopped before it had finished";

/// The one driver of a run. Dropping it lets the run go, and ends its jobs as a crash would.
pub struct Driver {
    engine: Engine,
    projection: Projection,
    /// Chosen by [`Driver::locate`].
    site: Option<Arc<Site>>,
    worktree: Option<Worktree>,
    /// Where the work in that checkout went, unless a job has run since.
    kept: Option<WorktreeStatus>,
    progress: Option<UnboundedSender<Progress>>,
    /// By pin. Those here are known to be declared.
    capabilities: HashMap<Arc<str>, Arc<Capability>>,
    /// Read only when a job names a file that is not yet among them.
    files: super::RunFiles,
    /// What the next turn records.
    order: Option<Order>,
    /// The idempotency key of that order.
    pub(super) order_key: Option<String>,
    done: Vec<Done>,
    relay: Option<Relay>,
    relays: UnboundedReceiver<Relay>,
    handle: Handle,
    news: News,
    /// The open jobs that the dispatcher has yet to look at since they changed.
    unreviewed: IndexSet<Id>,
    /// The jobs that wait out a backoff.
    delayed: BTreeSet<(Time, Id)>,
    /// The jobs that wait for a place among the running ones.
    queue: VecDeque<Id>,
    running: Running,
    hold: Hold,
}

/// How the rest of this process reaches a driver that is at work.
#[derive(Clone)]
pub(crate) struct Handle {
    pub desk: Desk,
    /// The position up to which the driver has nothing left to do. It is sent again after every turn.
    pub idle_at: watch::Sender<u64>,
    /// Cancelled once any of the run's jobs has had to wait for an approval.
    pub needs_approval: CancellationToken,
}

/// How to drive a run.
#[derive(Clone, Debug, Default)]
pub struct Drive {
    /// Stay while the run waits for an approval or an outside worker.
    pub wait: bool,
    /// Stops the running jobs and leaves the run `interrupted`, or as it is if it was only waiting.
    pub stop: CancellationToken,
    pub progress: Option<UnboundedSender<Progress>>,
}

/// Something that has happened in a run. It is sent once it is durable.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Progress {
    Decided(Decision),
    /// A job cannot start until it is approved.
    NeedsApproval {
        step: Arc<str>,
        job_id: Id,
    },
    /// A job waits for an outside worker.
    Offered {
        step: Arc<str>,
        job_id: Id,
        queue: String,
    },
    Started {
        step: Arc<str>,
        job_id: Id,
        at: Time,
    },
    /// A job finished, or was cancelled.
    Ended {
        step: Arc<str>,
        job_id: Id,
        at: Time,
        failure: Option<Failure>,
    },
    /// The driver can only wait for others, having read the log up to `position`.
    Idle {
        position: u64,
    },
}

impl Driver {
    pub(super) fn new(engine: &Engine, projection: Projection, hold: Hold, order: Option<Order>) -> Self {
        let (site, progress, capabilities, done, unreviewed, delayed, queue, running) = Default::default();
        let ((desk, relays), (idle_at, needs_approval)) = (unbounded_channel(), Default::default());
        let mut driver = Self {
            engine: engine.clone(),
            news: News::new(engine, &projection),
            projection,
            site,
            worktree: None,
            kept: None,
            progress,
            capabilities,
            files: Default::default(),
            order,
            order_key: None,
            done,
            relay: None,
            relays,
            handle: Handle { desk, idle_at, needs_approval },
            unreviewed,
            delayed,
            queue,
            running,
            hold,
        };
        driver.review_all();
        driver
    }

    /// The run's id.
    pub fn id(&self) -> &Id {
        self.projection.run.id()
    }

    /// What the run pinned when it started.
    pub fn pinned(&self) -> &Arc<Start> {
        self.projection.run.start()
    }

    /// Where the run stands.
    pub fn status(&self) -> RunStatus {
        RunStatus { worktree: self.kept.clone(), ..self.projection.status() }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.projection.run.is_over()
    }

    pub(crate) fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Chooses where the run's commands work, and returns the run's checkout if it has one.
    /// Without this call they are confined, in the workspace that the run was started with.
    pub async fn locate(&mut self, workspace: Option<&Path>, unconfined: bool) -> Result<Option<Worktree>> {
        if self.is_over() && !self.has_work_to_publish().await? {
            return Ok(None);
        }
        let pinned = self.engine.runner.workspace().join(&self.pinned().workspace);
        let site = Site { unconfined, ..site_in(workspace.unwrap_or(&pinned))? };
        if !self.pinned().worktree {
            self.site = Some(Arc::new(site));
            return Ok(None);
        }
        let (runner, run_id) = (self.engine.runner.clone(), self.id().clone());
        let open = if self.projection.revision > 1 { Worktree::reopen } else { Worktree::open };
        let opening = move || {
            let worktree = open(&runner, &site, &run_id)?;
            worktree.note_unpublished().map(|()| worktree)
        };
        let worktree = off_thread(opening).await?;
        self.kept = None;
        self.site = Some(Arc::new(worktree.site().clone()));
        self.worktree = Some(worktree);
        Ok(self.worktree.clone())
    }

    /// Drives the run until it ends, halts, is interrupted or, unless told to wait, can only wait.
    /// However it stops, the work in its checkout is published.
    pub async fn drive(mut self, options: Drive) -> Result<RunStatus> {
        if self.site.is_none() {
            self.locate(None, false).await?;
        }
        // An earlier process may have run the step that was given a secret.
        self.engine.runner.note_secrets(self.pinned().workflow.capabilities.values().map(|shared| &**shared));
        let driven = self.take_turns(options).await;
        let published = self.publish().await;
        driven.and(published)?;
        Ok(self.status())
    }

    async fn take_turns(&mut self, options: Drive) -> Result<()> {
        self.progress = options.progress;
        self.cut_off_strays();
        let mut is_stopped = false;
        loop {
            if options.stop.is_cancelled() && !std::mem::replace(&mut is_stopped, true) {
                if self.projection.state == RunState::Waiting && self.order.is_none() && self.done.is_empty()
                {
                    break;
                }
                if self.order.is_some() {
                    self.turn().await?;
                }
                self.order = Some(Order::Pause { reason: STOPPED.into() });
                self.running.stop_all();
            }
            self.turn().await?;
            let idle_at = (!self.is_busy()).then_some(self.projection.position);
            if !self.running.is_empty() || !self.done.is_empty() {
                self.note_unpublished().await?;
            }
            if let Some(position) = idle_at {
                if self.projection.state != RunState::Waiting
                    || is_stopped
                    || !options.wait && self.is_caught_up()?
                {
                    break;
                }
                if self.kept.is_none() {
                    self.publish().await?;
                }
                self.report(Progress::Idle { position });
            }
            self.handle.idle_at.send_modify(|position| *position = idle_at.unwrap_or(*position));
            self.wait((!is_stopped).then_some(&options.stop)).await?;
        }
        Ok(())
    }

    /// Waits for anything that the next turn could act on.
    async fn wait(&mut self, stop: Option<&CancellationToken>) -> Result<()> {
        if !self.done.is_empty() {
            // Functions that return at once never give the runtime a turn.
            tokio::task::coop::consume_budget().await;
            self.relay = self.relays.try_recv().ok();
            return Ok(());
        }
        let backoff = self.delayed.first().map(|(due, _)| due.since(self.engine.ledger.now()));
        let revision = self.projection.revision;
        tokio::select! {
            Some(done) = self.running.next() => self.done.push(done),
            Some(relay) = self.relays.recv() => self.relay = Some(relay),
            events = self.news.next(&self.engine.ledger) => events?.iter().try_for_each(|event| self.hear(event))?,
            Some(()) = async { tokio::time::sleep(backoff?).await; Some(()) } => {}
            Some(()) = async { stop?.cancelled().await; Some(()) } => {}
        }
        if self.projection.revision != revision {
            // Someone else has decided for the run. If that is its new driver, this is refused.
            let nothing = Commit { fence: self.hold.fence(), ..Commit::new(&self.engine.actor) };
            self.engine.ledger.submit(nothing).await?;
        }
        if !self.done.is_empty() && !self.running.is_empty() {
            // Those that are about to end too then share this turn's sync.
            let_ready_tasks_run().await;
        }
        self.done.extend(std::iter::from_fn(|| self.running.try_next()));
        Ok(())
    }

    /// Takes in an event that another process may have written.
    fn hear(&mut self, event: &Event) -> Result<()> {
        let job = event.job_id().and_then(|job_id| self.projection.jobs.get(job_id));
        let changed = job.filter(|job| job.status.position < event.position).map(|job| job.id().clone());
        self.projection.evolve(event)?;
        if let Some(job_id) = changed {
            self.report_start(event);
            self.unreviewed.insert(job_id);
        }
        Ok(())
    }

    /// Whether any job runs here, or will without anyone's help.
    fn is_busy(&self) -> bool {
        let is_due = !self.queue.is_empty() || !self.delayed.is_empty();
        !self.running.is_empty() || !self.done.is_empty() || is_due && !self.projection.run.is_stopping()
    }

    fn is_caught_up(&self) -> Result<bool> {
        for job in self.projection.jobs.values() {
            if self.engine.ledger.job(job.id())?.status.position != job.status.position {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn review_all(&mut self) {
        let mut jobs: Vec<_> =
            self.projection.jobs.values().map(|job| (job.status.position, job.id().clone())).collect();
        jobs.sort_unstable();
        self.unreviewed = jobs.into_iter().map(|(_, job_id)| job_id).collect();
        self.queue.clear();
        self.delayed.clear();
    }

    /// Fails the jobs that an earlier driver started and never finished.
    fn cut_off_strays(&mut self) {
        for job_id in &self.unreviewed {
            let job = &self.projection.jobs[job_id];
            if runs_here(job) {
                self.done.push(Done::cut_off(job_id.clone()));
            }
        }
    }

    fn report_start(&self, event: &Event) {
        if self.progress.is_some()
            && event.phase == Some(Phase::Started)
            && let Some(job_id) = event.job_id()
            && let Some(step) = self.projection.run.step_of(job_id)
        {
            self.report(Progress::Started { step: step.clone(), job_id: job_id.clone(), at: event.at });
        }
    }

    fn report(&self, progress: Progress) {
        // Whoever was watching may have gone.
        _ = self.progress.as_ref().map(|watcher| watcher.send(progress));
    }
}

/// Whether a driver has started the job, rather than an outside worker.
fn runs_here(job: &Job) -> bool {
    job.status.phase == Phase::Started && queue_of(job).is_none()
}
