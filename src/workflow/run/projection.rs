//! Folds a run's events, and its jobs', into the core and the jobs that are still open.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Ending, Exhausted, Order, Record, Run, Signals, Spend, Start, asker_of};
use crate::contract::{
    ApprovalState, Content, Envelope, Event, EventType, Failure, Id, Job, Phase, RunState, Stream, Waiting,
};
use crate::value::{Time, from_value};
use crate::workflow::Budget;
use crate::{Code, Error, Result};

/// A run as of one of its events.
pub(crate) struct Projection {
    pub run: Run,
    /// The open jobs, as they stand.
    pub jobs: HashMap<Id, Job>,
    /// The open jobs of its agents' requests for permission. A driver does not keep these up to date.
    pub permissions: HashMap<Id, Job>,
    /// The jobs that have ended but that no record has taken, in the order in which they ended.
    pub endings: IndexMap<Id, Ending>,
    pub signals: Signals,
    /// The revision of the run's own stream.
    pub revision: u64,
    /// The position of the last event seen.
    pub position: u64,
    /// The state that was last recorded.
    pub state: RunState,
    /// The event of the latest order to resume or to rework.
    pub last_resume: Option<Box<Envelope>>,
    pub started_at: Time,
    pub updated_at: Time,
}

impl Projection {
    /// The projection after `started`, which is the first event of `run`.
    pub fn new(run: Run, started: &Event) -> Self {
        Self {
            run,
            jobs: HashMap::new(),
            permissions: HashMap::new(),
            endings: IndexMap::new(),
            signals: Signals::default(),
            revision: 1,
            position: started.position,
            state: RunState::Running,
            last_resume: None,
            started_at: started.at,
            updated_at: started.at,
        }
    }

    /// What a `run_started` event pins.
    pub fn read_start(started: &Event) -> Result<Arc<Start>> {
        read(started)
    }

    /// What a `run_decided` event records.
    pub fn read_record(decided: &Event) -> Result<Record> {
        read(decided)
    }

    /// Applies an event of the run or of one of its jobs, unless it has been applied already.
    pub fn evolve(&mut self, event: &Event) -> Result<()> {
        if let Some(record) = self.admit(event)? {
            record.decisions.iter().for_each(|decision| self.run.apply(decision));
        }
        Ok(())
    }

    /// Whether a driver has something to do: the run is at work, or has news that it has not acted on.
    pub fn can_go_on(&self) -> bool {
        let needs_dispatch = |job: &Job| {
            let is_on_offer = job.status.phase == Phase::Queued && queue_of(job).is_some();
            let is_rejected = job.status.approval.state == ApprovalState::Rejected;
            job.status.phase != Phase::Started
                && !job.status.awaits_approval()
                && (is_rejected || !is_on_offer)
        };
        let has_expired = |job: &Job| Waiting::of_open(job).is_some_and(|waiting| waiting.expired);
        match self.state {
            RunState::Running => true,
            RunState::Waiting => {
                !self.endings.is_empty()
                    || self.signals.has_unread()
                    || self.jobs.values().any(|job| needs_dispatch(job) || has_expired(job))
            }
            _ => false,
        }
    }

    /// Whether the run's budget limits its cost.
    pub(crate) fn has_dollar_budget(&self) -> bool {
        self.run.budget.usd.is_some()
    }

    /// The run's budget, if it is spent. What open jobs have reported so far counts too.
    pub fn exhausted_budget(&self) -> Option<Exhausted> {
        if self.run.budget == Budget::default() {
            return None;
        }
        self.spent().exhausts(self.run.budget)
    }

    /// All that the run's jobs have recorded, whether or not they have ended.
    pub(super) fn spent(&self) -> Spend {
        let mut spent = self.run.spent;
        for ending in self.endings.values() {
            spent.add(ending.spend);
        }
        for audit in self.jobs.values().filter_map(|job| job.contract().ok()?["audit"].as_object()) {
            spent.add(Spend::of(audit));
        }
        spent
    }

    /// Applies all of an event but a record's decisions, and returns that record.
    pub(super) fn admit(&mut self, event: &Event) -> Result<Option<Record>> {
        if event.position >= self.position {
            self.position = event.position;
            self.updated_at = event.at;
        }
        match &event.stream {
            Stream::Job(job_id) if asker_of(job_id).is_some() => self.evolve_permission(job_id, event),
            Stream::Job(job_id) => self.evolve_job(job_id, event),
            Stream::Run(_) if event.revision > Some(self.revision) => {
                let record: Record = read(event)?;
                self.revision = event.revision.unwrap_or_default();
                self.state = event.state.unwrap_or(self.state);
                self.signals.take_record(event, &record);
                for job_id in &record.took {
                    let ending = self.endings.swap_remove(job_id).ok_or_else(|| {
                        let message = format!("event {} takes {job_id}, which had not ended", event.position);
                        Error::new(Code::Damaged, message)
                    })?;
                    self.run.take(job_id, ending);
                }
                self.run.spend(record.spent);
                if let Some(order) = &record.order {
                    self.run.obey(order);
                }
                if let Some(Order::Resume { .. } | Order::Rework { .. }) = record.order {
                    self.last_resume = Some(Box::new(event.envelope.clone()));
                }
                return Ok(Some(record));
            }
            Stream::Run(_) | Stream::Ledger => {}
        }
        Ok(None)
    }

    fn evolve_job(&mut self, job_id: &Id, event: &Event) {
        self.signals.take_job_event(event);
        let is_new = match self.jobs.get(job_id) {
            Some(job) => event.position > job.status.position,
            None => {
                event.kind == EventType::Created
                    && self.run.step_of(job_id).is_some()
                    && !self.endings.contains_key(job_id)
            }
        };
        if !is_new {
            return;
        }
        let job = self.jobs.remove(job_id);
        let contract =
            job.as_ref().and_then(|job| job.contract().ok()).map_or(&Value::Null, |contract| contract);
        let no_audit = Map::new();
        let audit = contract["audit"].as_object().unwrap_or(&no_audit);
        let ending = match (&event.content, event.kind) {
            (Content::Finish { outcome, .. }, _) => Ending::finished(outcome.clone(), audit).under(contract),
            (_, EventType::Cancelled | EventType::Finished) => Ending::cancelled(failure_in(event), audit),
            _ => {
                let mut job = job.unwrap_or_else(|| Job::blank(job_id, event));
                job.evolve(event);
                self.jobs.insert(job_id.clone(), job);
                return;
            }
        };
        self.endings.insert(job_id.clone(), ending);
    }
}

/// The queue of outside workers to which the dispatcher has given a job, if it has.
pub(crate) fn queue_of(job: &Job) -> Option<&str> {
    job.contract().ok()?["dispatch"]["queue"].as_str()
}

/// The failure of a job that `event` closes without an outcome.
pub(crate) fn failure_in(event: &Event) -> Failure {
    match &event.content {
        Content::Cancel { failure } => failure.clone(),
        _ if event.kind == EventType::Finished => Failure::cancelled("its outcome was erased"),
        // Release 0.1 recorded no failure, and marked a rejection only by the start of the reason.
        _ if event.reason.starts_with("rejected by ") => {
            Failure { message: event.reason.clone(), ..Failure::default() }
        }
        _ => Failure::cancelled(&event.reason),
    }
}

pub(crate) fn erased(event: &Event) -> Error {
    Error::new(Code::Erased, format!("the record of {} was erased", event.stream))
}

fn read<T: DeserializeOwned>(event: &Event) -> Result<T> {
    let content: &Value = match &event.content {
        Content::Run(content) => content,
        _ => return Err(erased(event)),
    };
    from_value(content).map_err(|error| {
        Error::new(Code::UnknownFormat, format!("event {} is not a run record: {error}", event.position))
    })
}
