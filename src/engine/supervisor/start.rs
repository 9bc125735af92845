//! Starts, resumes and forks runs. A run is recorded once, under its hold, however many ask for it at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{Driver, has_server, task::Message};
use crate::contract::{EventType, Id, MATERIALIZER, RunState, check_key, check_reason};
use crate::engine::history::{catch_up, closed, first_event, load, note_driver};
use crate::engine::input_sources::{Sources, explain_sources, fill_as_pinned, fill_from_earlier_runs};
use crate::engine::machine::record_write;
use crate::engine::mcp::pin_server_tools;
use crate::engine::runner::offload;
use crate::engine::{Engine, Fork, NewRun, Resume, Worktree, site_in};
use crate::ledger::{Attachments, Commit, Hold, Ledger, RunWrite};
use crate::value::{Digest, Time, to_value};
use crate::workflow::run::{Order, Origin, Projection, Record, Run, RunStatus, Start};
use crate::{Code, Error, Result};

/// Leaves room in a job's id for its step and number.
const RUN_ID_CHARS_MAX: usize = 128;
/// How often, and how many times, a request looks for the run that another is recording under the same id.
const RIVAL_PAUSE: Duration = Duration::from_millis(5);
const RIVAL_LOOKS_MAX: usize = 1000;

/// What came of a request for a new run.
pub(crate) enum Opened {
    New(Box<Driver>),
    /// The same request has made this run before.
    Earlier(Id),
}

impl Engine {
    /// Records a run, unless the same request has. With no id, an idempotency `key` stands for one.
    pub(crate) async fn open(&self, run: NewRun, key: Option<&str>) -> Result<Opened> {
        self.open_for(run, key, None).await
    }

    /// The same for a run that may have been `due` at an earlier time, from which its date and its inputs follow.
    pub(super) async fn open_for(
        &self,
        mut run: NewRun,
        key: Option<&str>,
        due: Option<Time>,
    ) -> Result<Opened> {
        self.runner().refresh().await?;
        let run_id = self.choose_id(run.id.take(), &run.workflow.name, key).await?;
        let Some((hold, admission)) = self.reserve(&run_id).await? else {
            let id = run_id.clone();
            let engine = self.clone();
            let checking = self.supervisor.read(move |ledger| {
                let pinned = Projection::read_start(&*first_event(ledger, &id)?)?;
                fill_as_pinned(&mut run, &pinned);
                engine.require_same(&id, &run, &pinned)
            });
            return match checking.await {
                Ok(()) => Ok(Opened::Earlier(run_id)),
                Err(error) if key.is_some() && error.code() == Code::RunDiffers => {
                    Err(Error::new(Code::KeyReused, error.message()))
                }
                Err(error) => Err(error),
            };
        };
        // A workflow that an earlier release declared has not been through today's checks.
        run.workflow.require_no_code_from_values()?;
        let attachments = run.attachments.clone();
        let reason = format!("run {}", run.workflow.name);
        let reuse = run.reuse.clone();
        if let Some(schedule) = &run.workflow.schedule
            && run.date.is_none()
        {
            run.date = Some(schedule.timetable()?.date_at(due.unwrap_or_else(|| self.ledger().now())));
        }
        let mut sources = Sources::new();
        if !run.workflow.input_sources.is_empty() {
            let filling = move |ledger: &Ledger| Ok((fill_from_earlier_runs(ledger, &mut run, due)?, run));
            (sources, run) = self.supervisor.read(filling).await?;
        }
        let pinned =
            if run.workspace.is_none() && run.stubs.is_empty() && !run.worktree && !run.workflow.worktree {
                self.pin(&run)
            } else {
                let engine = self.clone();
                offload(move || engine.pin_and_check_folders(&run)).await?
            };
        let mut start = pinned.map_err(|error| explain_sources(error, &sources))?;
        start.sources = sources;
        Box::pin(pin_server_tools(self, &mut start)).await?;
        let run = self.new_run(run_id, start, reuse).await?;
        let projection = self.record_start(run, attachments, reason).await?;
        Ok(Opened::New(Box::new(Driver { admission, ..Driver::new(self, projection, hold) })))
    }

    /// Records a run that shares every current result of `source` that is not downstream of a step, unless
    /// the same request has under its `key`. If `as_declared`, the fork gets the workflow's own budget and
    /// concurrency, and not the other run's.
    pub(crate) async fn open_fork(
        &self,
        source: &Id,
        fork: Fork,
        key: Option<&str>,
        as_declared: bool,
    ) -> Result<Opened> {
        self.runner().refresh().await?;
        let Projection { run, position, .. } = self.load(source).await?;
        let mut start = Start::clone(run.start());
        let stem = if key.is_some() { source.as_str() } else { &start.workflow.name };
        let run_id = self.choose_id(fork.id, stem, key).await?;
        let Some((hold, admission)) = self.reserve(&run_id).await? else {
            return self.require_same_fork(run_id, source, &fork.from, key).await;
        };
        if as_declared {
            start.budget = start.workflow.budget;
            start.concurrency = self.concurrency_of(&start.workflow);
        }
        start.fork = Some(Origin { run_id: source.clone(), position, from: fork.from.clone() });
        let models = self.runner().models();
        start.lineup = models.lineup_beside(&start.stubs, &start.workflow, fork.lineup.or(start.lineup))?;
        models.check_budget(start.lineup.as_ref(), start.budget)?;
        start.labels.clear();
        start.reuse = None;
        let run = run.fork(run_id, Arc::new(start), &fork.from)?;
        let reason = format!("fork {source} from {}", fork.from);
        let projection = self.record_start(run, Attachments::default(), reason).await?;
        Ok(Opened::New(Box::new(Driver { admission, ..Driver::new(self, projection, hold) })))
    }

    /// Takes up a run after a crash, a wait, an interruption or a halt.
    pub async fn resume(&self, run_id: &Id, resume: Resume) -> Result<Driver> {
        self.runner().refresh().await?;
        let hold = self.supervisor.hold(run_id).await?;
        let projection = self.load(run_id).await?;
        let projection = self.order(projection, resume, None).await?;
        Ok(Driver::new(self, projection, hold))
    }

    /// Records what `resume` orders, whoever drives the run, and drives it in the background if nobody does.
    pub(crate) async fn set_going(
        &self,
        run_id: &Id,
        resume: Resume,
        key: Option<String>,
    ) -> Result<RunStatus> {
        self.runner().refresh().await?;
        let mut held = self.supervisor.hold(run_id).await;
        let projection = self.load(run_id).await?;
        let has_order = !resume.rework.is_empty() || resume.budget.is_some();
        let admission = match &held {
            Ok(_) if projection.run.is_over() => None,
            Ok(_) => self.admit()?,
            Err(error) if error.code() != Code::RunHeld => return Err(error.clone()),
            Err(_) if has_order || self.may_only_watch(run_id).await? => None,
            Err(error) => return Err(error.clone()),
        };
        let projection = self.order(projection, resume, key).await?;
        // The task that has the run here may be about to end, and would then miss the order.
        while held.is_err() && !self.nudge(run_id).await {
            held = self.supervisor.hold(run_id).await;
            if !self.supervisor.is_resident(run_id) {
                break;
            }
        }
        match held {
            Ok(hold) => {
                let mut driver = Driver { admission, ..Driver::new(self, projection, hold) };
                // A server must leave its mark on a run that was not its own, or it would not wake the run later.
                driver.mandate.must_record = self.supervisor.is_server() && !self.has_server(run_id).await?;
                driver.spawn().await
            }
            Err(_) => {
                let status = projection.status();
                self.supervisor.read(move |ledger| note_driver(ledger, status)).await
            }
        }
    }

    pub(crate) async fn load(&self, run_id: &Id) -> Result<Projection> {
        let run_id = run_id.clone();
        self.supervisor.read(move |ledger| load(ledger, &run_id)).await
    }

    /// Appends an order to the run's own stream, where its driver hears it in whichever process. The record
    /// holds nothing but the order, so the ledger knows a repeat by its `key`.
    pub(super) async fn record_order(&self, run_id: &Id, order: Order, key: Option<String>) -> Result<()> {
        self.supervisor.commit(self.order_commit(run_id, None, order, key)).await.map(drop)
    }

    fn order_commit(&self, run_id: &Id, revision: Option<u64>, order: Order, key: Option<String>) -> Commit {
        let reason = order.to_string();
        let record = Record { order: Some(order), ..Record::default() };
        let write = record_write(run_id, revision, &record, Some(RunState::Running), reason);
        Commit::new(&self.actor).with(RunWrite { key, ..write })
    }

    /// Records the order that `resume` amounts to, if the run needs one, and returns the run with it.
    async fn order(
        &self,
        mut projection: Projection,
        resume: Resume,
        key: Option<String>,
    ) -> Result<Projection> {
        let run_id = projection.run.id().clone();
        let is_needed = self.needs_order(&projection, &resume);
        let Resume { rework: steps, reason, budget } = resume;
        let order = if steps.is_empty() {
            Order::Resume { budget }
        } else {
            Order::Rework { steps, by: self.actor.name().to_owned(), reason, budget }
        };
        if is_needed.as_ref().is_ok_and(|is_needed| *is_needed) {
            self.record_order(&run_id, order, key).await?;
            return self
                .supervisor
                .read(move |ledger| catch_up(ledger, &mut projection, None).map(|()| projection))
                .await;
        }
        if key.is_some() {
            // The run may have moved on since this very request was taken. No run is at revision 0, so the
            // ledger answers this only if it is a repeat, and records nothing.
            match self.supervisor.commit(self.order_commit(&run_id, Some(0), order, key)).await {
                Ok(_) => return Ok(projection),
                Err(error) if error.code() == Code::RevisionConflict => {}
                Err(error) => return is_needed.and(Err(error)),
            }
        }
        is_needed.map(|_| projection)
    }

    /// Refuses a `resume` that could not be carried out, and says whether it changes anything.
    fn needs_order(&self, projection: &Projection, resume: &Resume) -> Result<bool> {
        let run = &projection.run;
        self.runner()
            .models()
            .check_budget(run.start().lineup.as_ref(), resume.budget.unwrap_or_default())?;
        if resume.rework.is_empty() {
            return Ok(!run.is_over() && (run.is_interrupted() || resume.budget.is_some()));
        }
        if run.is_over() {
            return Err(closed(projection));
        }
        check_reason(&resume.reason)?;
        run.check_rework(&resume.rework)?;
        Ok(true)
    }

    /// Whether a plain resume of a run that has a driver only watches it, rather than failing with `run-held`.
    /// It does if that driver may be a server, which takes runs up without being asked.
    async fn may_only_watch(&self, run_id: &Id) -> Result<bool> {
        if self.supervisor.is_server() || self.supervisor.is_resident(run_id) {
            return Ok(true);
        }
        self.has_server(run_id).await
    }

    async fn has_server(&self, run_id: &Id) -> Result<bool> {
        let run_id = run_id.clone();
        self.supervisor.read(move |ledger| has_server(ledger, &run_id)).await
    }

    /// Has a resident run read the log, and returns whether it has.
    async fn nudge(&self, run_id: &Id) -> bool {
        let (reply, replied) = oneshot::channel();
        self.supervisor.send(run_id, Message::CatchUp(Some(reply))) && replied.await.is_ok()
    }

    /// The hold and the admission for recording a run under this id, or `None` if there is such a run.
    async fn reserve(&self, run_id: &Id) -> Result<Option<(Hold, Option<OwnedSemaphorePermit>)>> {
        let mut looks = 0;
        loop {
            let held = self.supervisor.hold(run_id).await;
            if self.ledger().run_async(run_id).await?.is_some() {
                return Ok(None);
            }
            looks += 1;
            match held {
                Err(error) if error.code() == Code::RunHeld && looks < RIVAL_LOOKS_MAX => {
                    tokio::time::sleep(RIVAL_PAUSE).await;
                }
                held => return Ok(Some((held?, self.admit()?))),
            }
        }
    }

    /// A place among the runs that may be at work at once.
    fn admit(&self) -> Result<Option<OwnedSemaphorePermit>> {
        self.supervisor.admission.clone().try_acquire_owned().map(Some).map_err(|_| {
            let most = self.supervisor.settings.runs_max;
            Error::new(Code::Busy, format!("the server has as many runs at work as it may: {most}"))
                .with_hint("try again once a run has ended or waits, cancel one, or raise `serve --max-runs`")
        })
    }

    /// The `given` id, or else the one that this actor's `key` stands for, or else a new one.
    async fn choose_id(&self, given: Option<Id>, name: &str, key: Option<&str>) -> Result<Id> {
        key.map_or(Ok(()), check_key)?;
        let stem = id_stem(name);
        match (given, key) {
            (Some(run_id), _) if run_id.as_str().chars().count() > RUN_ID_CHARS_MAX => {
                Err(Error::new(Code::BadId, format!("a run's id has at most {RUN_ID_CHARS_MAX} characters")))
            }
            (Some(run_id), _) => Ok(run_id),
            (None, Some(key)) => {
                Id::new(&format!("{stem}-{:.16}", Digest::of_json(&(self.actor.name(), key))))
            }
            (None, None) => loop {
                let run_id = Id::new(&format!("{stem}-{:08x}", rand::random::<u32>()))?;
                if self.ledger().run_async(&run_id).await?.is_none() {
                    return Ok(run_id);
                }
            },
        }
    }

    async fn require_same_fork(
        &self,
        run_id: Id,
        source: &Id,
        from: &str,
        key: Option<&str>,
    ) -> Result<Opened> {
        if key.is_none() {
            return Err(run_id.taken());
        }
        let id = run_id.clone();
        let pinned =
            self.supervisor.read(move |ledger| Projection::read_start(&*first_event(ledger, &id)?)).await?;
        if pinned.fork.as_ref().is_some_and(|origin| origin.run_id == *source && origin.from == from) {
            return Ok(Opened::Earlier(run_id));
        }
        Err(Error::new(Code::KeyReused, format!("{run_id} exists, and is not that fork")))
    }

    /// What the run pins, if its workspace exists and can give it the checkout that it needs. It blocks.
    fn pin_and_check_folders(&self, run: &NewRun) -> Result<Start> {
        let start = self.pin(run)?;
        if start.worktree {
            let site = site_in(&self.runner().workspace().join(&start.workspace))?;
            Worktree::require_repository(self.runner(), &site, &start.workflow.worktree_copy)?;
        }
        Ok(start)
    }

    async fn record_start(&self, run: Run, attachments: Attachments, reason: String) -> Result<Projection> {
        let write = start_write(run.id(), run.start(), reason);
        let committed =
            self.supervisor.commit(Commit { attachments, ..Commit::new(&self.actor) }.with(write)).await?;
        let started = committed.events().last().expect("a run's write always records an event");
        Ok(Projection::new(run, started))
    }
}

/// The write that begins a run's own stream.
pub(super) fn start_write(run_id: &Id, start: &Start, reason: String) -> RunWrite {
    RunWrite {
        run_id: run_id.clone(),
        expected_revision: Some(0),
        kind: EventType::RunStarted,
        state: Some(RunState::Running),
        layer: MATERIALIZER.into(),
        reason,
        content: to_value(start),
        key: None,
    }
}

/// The start of a made-up id for a run of this workflow.
pub(super) fn id_stem(workflow: &str) -> String {
    let name: String =
        workflow.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).take(40).collect();
    let name = Id::plain_text(&name);
    match name.trim_start_matches('-') {
        "" => "run".to_owned(),
        stem => stem.to_owned(),
    }
}
