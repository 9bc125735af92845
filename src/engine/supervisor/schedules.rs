//! Starts the runs of declared workflows that have a schedule.
//!
//! A schedule has no state of its own. Each due time that a server deals with becomes one run, whose id follows
//! from the workflow and the time. A time that is skipped becomes a run too: one with no steps, cancelled in the
//! commit that starts it. So whether a time has been dealt with is whether its run exists.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::start::{id_stem, start_write};
use super::{Opened, Supervisor, recovery::may_pass, timers::Timer};
use crate::contract::{Actor, Id, RunState};
use crate::engine::machine::record_write;
use crate::engine::{Engine, NewRun, complete_inputs, first_event};
use crate::ledger::{Commit, Declaration, Ledger, RunSearch};
use crate::value::{Time, from_value};
use crate::workflow::run::{Order, Projection, Record, Start};
use crate::workflow::{Schedule, Timetable, Workflow};
use crate::{Code, Error, Result, error::listed};

/// The actor of a scheduled run's events.
const SCHEDULE: &str = "schedule";
/// The labels of a scheduled run: its due time and, if it was skipped, one of the two causes below.
const DUE: &str = "schedule.due";
const SKIPPED: &str = "schedule.skipped";
const LAST_RUN_OPEN: &str = "open";
const START_FAILED: &str = "failed";

const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How long a start is tried again after a fault that may pass, such as a full server.
const RETRY_SPAN_MAX: Duration = Duration::from_secs(600);

/// What a server remembers in order to look at each schedule no more than it must.
#[derive(Default)]
pub(super) struct Schedules {
    /// The position of the declaration by which each workflow's timer was set.
    declared_at: Mutex<HashMap<String, u64>>,
    /// For each workflow whose start has failed: the due time, and the time of the first try.
    first_tries: Mutex<HashMap<String, (Time, Time)>>,
}

/// Where a declared workflow's schedule stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ScheduleStatus {
    pub cron: String,
    pub timezone: String,
    /// When it is next due.
    pub next: Option<Time>,
    /// The latest time that a server has dealt with.
    pub last: Option<ScheduledRun>,
}

/// What came of one due time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ScheduledRun {
    pub due: Time,
    pub run_id: Id,
    pub state: RunState,
    /// Nothing ran. The run is cancelled, and its report says why.
    pub skipped: bool,
}

impl Supervisor {
    /// Has each workflow looked at that has been declared since the last call.
    pub(super) async fn load_schedules(&self) -> Result<()> {
        let declared = self.read(|ledger| ledger.declared_at()).await?;
        let mut known = self.schedules.declared_at.lock();
        for (name, position) in declared {
            if known.insert(name.clone(), position) != Some(position) {
                self.timers.set(Timer::Schedule(name), self.ledger.now());
            }
        }
        Ok(())
    }

    /// Deals with the workflow's latest due time in the background, and sets its timer for the next.
    pub(super) fn check_schedule_soon(self: &Arc<Self>, name: String) {
        let supervisor = self.clone();
        self.spawn(async move {
            let checking = Box::pin(supervisor.check_schedule(&name));
            if let Some(Err(error)) = supervisor.settings.stopping.run_until_cancelled(checking).await {
                if error.code() != Code::RunHeld {
                    tracing::warn!(workflow = name, %error, "cannot start a scheduled run yet");
                }
                supervisor.timers.set(Timer::Schedule(name), supervisor.ledger.now().plus(RETRY_PAUSE));
            }
        });
    }

    async fn check_schedule(self: &Arc<Self>, name: &str) -> Result<()> {
        let wanted = name.to_owned();
        let declaration = self.read(move |ledger| ledger.declaration(&wanted)).await?;
        let mut next = None;
        if let Some(timetable) = timetable_of(&declaration)? {
            let now = self.ledger.now();
            next = timetable.next_after(now);
            if let Some(due) = timetable.latest_between(declaration.at, now) {
                self.deal_with(Arc::new(from_value(&declaration.workflow)?), due, next).await?;
            }
        }
        // If the workflow has been declared again meanwhile, this makes the next sweep look at it again.
        let mut known = self.schedules.declared_at.lock();
        known.insert(name.to_owned(), declaration.position);
        if let Some(next) = next {
            self.timers.set(Timer::Schedule(name.to_owned()), next);
        }
        Ok(())
    }

    /// Starts or skips the run for `due`, unless some server has.
    async fn deal_with(
        self: &Arc<Self>,
        workflow: Arc<Workflow>,
        due: Time,
        next: Option<Time>,
    ) -> Result<()> {
        let name = workflow.name.clone();
        // Without the hold, two servers could each find the last run closed, and start one for different times.
        let hold_name = format!("the schedule of {name}");
        let _hold = self.ask_holds(move |ledger| ledger.hold_name(&hold_name)).await?;
        let wanted = name.clone();
        let Some(run_id) = self.read(move |ledger| unused_id(ledger, &wanted, due)).await? else {
            return Ok(());
        };
        let engine = Engine::on(self.clone(), Actor::engine_for(SCHEDULE, true));
        let labels = BTreeMap::from([(DUE.to_owned(), due.to_string())]);
        let run = NewRun { id: Some(run_id.clone()), labels, ..NewRun::new(workflow) };

        let wanted = name.clone();
        if let Some(open) =
            self.read(move |ledger| latest_run(ledger, &wanted, |state| !state.is_closed())).await?
        {
            let reason = format!("skipped, since the run {} is still {}", open.run_id, open.state);
            return engine.record_skip(run_id, run, LAST_RUN_OPEN, reason.clone(), reason).await;
        }
        match engine.open_for(run.clone(), None, Some(due)).await {
            Ok(Opened::New(driver)) => {
                tracing::info!(%run_id, "started a scheduled run");
                // If its workspace cannot be used, the sweep interrupts the run and says why.
                _ = driver.spawn().await;
                Ok(())
            }
            Ok(Opened::Earlier(run_id)) => Err(run_id.taken()),
            Err(error) if may_pass(&self.ledger, &error) && self.has_time_to_retry(&name, due, next) => {
                Err(error)
            }
            Err(error) => {
                let reason = format!("skipped, since it could not be started ({})", error.code().name());
                let report = format!("skipped, since it could not be started: {error} ({})", error.hint());
                engine.record_skip(run_id, run, START_FAILED, reason, report).await
            }
        }
    }

    /// Whether the start for `due` may wait for another try. It must be on the record before the `next` is due.
    fn has_time_to_retry(&self, name: &str, due: Time, next: Option<Time>) -> bool {
        let now = self.ledger.now();
        let mut first_tries = self.schedules.first_tries.lock();
        let first_try = match first_tries.get(name) {
            Some((tried_due, first_try)) if *tried_due == due => *first_try,
            _ => now,
        };
        first_tries.insert(name.to_owned(), (due, first_try));
        now.since(first_try) < RETRY_SPAN_MAX && next.is_none_or(|next| now.plus(5 * RETRY_PAUSE) < next)
    }
}

impl Engine {
    /// Records that `run` did not start. The `report` may quote values, but the `reason` outlives erasure.
    async fn record_skip(
        &self,
        run_id: Id,
        run: NewRun,
        cause: &str,
        reason: String,
        report: String,
    ) -> Result<()> {
        let empty = Workflow { name: run.workflow.name.clone(), ..Workflow::default() };
        let mut labels = run.labels;
        labels.insert(SKIPPED.to_owned(), cause.to_owned());
        let start = self.pin(&NewRun { labels, ..NewRun::new(Arc::new(empty)) })?;
        let cancel = Record { order: Some(Order::Cancel { reason: report }), ..Record::default() };
        let commit = Commit::new(&self.actor)
            .with(start_write(&run_id, &start, format!("run {}", start.workflow.name)))
            .with(record_write(&run_id, Some(1), &cancel, Some(RunState::Cancelled), reason.clone()));
        self.supervisor.commit(commit).await?;
        tracing::warn!(%run_id, reason, "skipped a scheduled run");
        Ok(())
    }
}

impl ScheduleStatus {
    /// That of a declared workflow, if it has a schedule. It blocks.
    pub(crate) fn of(ledger: &Ledger, workflow: &Workflow) -> Result<Option<Self>> {
        let Some(schedule) = &workflow.schedule else { return Ok(None) };
        Ok(Some(Self {
            cron: schedule.cron.clone(),
            timezone: schedule.timezone.clone(),
            next: schedule.timetable()?.next_after(ledger.now()),
            last: latest_run(ledger, &workflow.name, |_| true)?,
        }))
    }
}

/// Refuses a scheduled workflow that needs an input which nobody would be there to give.
pub(crate) fn check_schedulable(workflow: &Workflow) -> Result<()> {
    let (Some(_), Some(schema)) = (&workflow.schedule, &workflow.inputs) else { return Ok(()) };
    let mut defaults = Value::Object(Map::new());
    schema.fill_defaults(&mut defaults);
    let required = schema.source()["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_missing =
        |name: &&str| defaults.get(*name).is_none() && !workflow.input_sources.contains_key(*name);
    let missing: Vec<_> = required.filter(is_missing).collect();
    if !missing.is_empty() {
        let message = format!("{} has a schedule, which cannot give it: {}", workflow.name, listed(&missing));
        return Err(Error::new(Code::BadInput, message)
            .with_hint("give each of those inputs a `default`, a `from` or `required: false`"));
    }
    if workflow.input_sources.is_empty() {
        complete_inputs(workflow, Map::new()).map_err(|error| error.within("a scheduled run"))?;
    }
    Ok(())
}

/// Whether the run stands for a due time at which its workflow could not be started.
pub(in crate::engine) fn has_failed_to_start(start: &Start) -> bool {
    start.labels.get(SKIPPED).is_some_and(|cause| cause == START_FAILED)
}

fn timetable_of(declaration: &Declaration) -> Result<Option<Timetable>> {
    let schedule: Option<Schedule> = from_value(&declaration.workflow["schedule"])?;
    schedule.as_ref().map(Schedule::timetable).transpose()
}

/// The id for the workflow's run at `due`, or `None` if that run exists.
///
/// Anyone who may start a run could take the id first, and must not silence the schedule by that. Then the id
/// gets a number. No id is ever given up, so every server comes to the same one.
fn unused_id(ledger: &Ledger, workflow: &str, due: Time) -> Result<Option<Id>> {
    let plain = format!("{}{}", id_prefix(workflow), due.utc().format("%Y%m%dT%H%MZ"));
    let mut run_id = Id::new(&plain)?;
    for number in 2_u64.. {
        if ledger.run(&run_id)?.is_some() {
            match pinned_by(ledger, &run_id)? {
                Some(start) if start.workflow.name != workflow || due_of(&start) != Some(due) => {}
                // A run that has been erased must not run again.
                Some(_) | None => return Ok(None),
            }
        } else if let Err(error) = ledger.job(&run_id) {
            return if error.code() == Code::UnknownJob { Ok(Some(run_id)) } else { Err(error) };
        }
        run_id = Id::new(&format!("{plain}-{number}"))?;
    }
    Ok(None)
}

/// The latest of the schedule's runs whose state `states` accepts.
fn latest_run(ledger: &Ledger, workflow: &str, states: fn(RunState) -> bool) -> Result<Option<ScheduledRun>> {
    let mut found = None;
    let id_prefix = id_prefix(workflow);
    ledger.search_runs(&RunSearch { workflow, states, id_prefix: &id_prefix, ended_since: None }, |run| {
        if run.actor == SCHEDULE
            && let Some(start) = pinned_by(ledger, &run.run_id)?
            && let Some(due) = due_of(&start)
        {
            let skipped = start.labels.contains_key(SKIPPED);
            found = Some(ScheduledRun { due, run_id: run.run_id, state: run.state, skipped });
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(found)
}

/// What the run pinned, unless it has been erased.
fn pinned_by(ledger: &Ledger, run_id: &Id) -> Result<Option<Arc<Start>>> {
    match Projection::read_start(&*first_event(ledger, run_id)?) {
        Err(error) if error.code() == Code::Erased => Ok(None),
        start => start.map(Some),
    }
}

fn due_of(start: &Start) -> Option<Time> {
    start.labels.get(DUE)?.parse().ok()
}

fn id_prefix(workflow: &str) -> String {
    format!("{}-", id_stem(workflow))
}
