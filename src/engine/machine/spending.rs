//! What jobs spend while they are at work here: when that is recorded, and whom a budget stops.
//!
//! A running job's spend is appended to its `audit`, as an outside worker's heartbeat does. So every process
//! sees it, it counts against the budget, and it outlives a kill. It is marked as an estimate until the
//! job's result replaces it.

use std::collections::HashMap;
use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::layers::section_edit;
use super::turn::Turn;
use super::{Effect, JobResult, RunMachine};
use crate::contract::{Command, Id, Job, RUNNER};
use crate::value::{Edit, Time};
use crate::workflow::run::{CUT_OFF, Exhausted, Spend};

/// How soon after a job's last event its spend is recorded if that has grown by [`GROWTH`]. A model's
/// estimate grows with every token, and must not cost an event for each.
const PAUSE_IF_GROWN: Duration = Duration::from_millis(250);
const GROWTH: f64 = 1.25;
/// How soon any other change is recorded: of a count, and of an estimate.
const PAUSE_IF_COUNTED: Duration = Duration::from_secs(2);
const PAUSE_IF_ESTIMATED: Duration = Duration::from_secs(30);

/// What a job that is at work here has spent so far.
pub(crate) struct SpendReport {
    pub job_id: Id,
    pub spend: Spend,
    pub at: Time,
}

/// The machine's notes on the jobs that have reported, until their results are committed.
#[derive(Default)]
pub(super) struct Spending {
    latest: IndexMap<Id, Spend>,
    /// What each job's contract last said. A cancel counts that much, and takes the contract away.
    recorded: HashMap<Id, Spend>,
    /// The jobs that the budget stops, each with how much of it was spent then.
    over_budget: IndexMap<Id, String>,
}

impl RunMachine {
    /// Takes in a report, and returns whether it calls for a step.
    pub(super) fn take_spend(&mut self, SpendReport { job_id, spend, at }: SpendReport) -> bool {
        let Some(job) = self.projection.jobs.get(&job_id).filter(|_| self.running.contains(&job_id)) else {
            return false;
        };
        let is_due = is_worth_recording(job, spend, at);
        // A model call is left to finish. Its cost is bounded, and most of it would be paid all the same.
        let is_stoppable = self
            .known_capability(job)
            .is_some_and(|capability| capability.run.is_some() || capability.agent.is_some());
        self.spending.latest.insert(job_id.clone(), spend);
        if is_stoppable
            && !self.spending.over_budget.contains_key(&job_id)
            && let Some(exceeded) = self.exceeded_budget()
        {
            self.spending.over_budget.insert(job_id, exceeded.amount);
            return true;
        }
        is_due
    }

    /// Records what the running jobs have spent, and stops those that have run out of budget.
    pub(super) fn record_spending(&self, turn: &mut Turn) {
        let is_stopping = !self.spending.over_budget.is_empty();
        for (job, spend) in self.running_spends() {
            // The dispatcher goes by the contracts, and must refuse the jobs that replace those stopped here.
            if is_worth_recording(job, spend, turn.now) || is_stopping && has_changed(job, spend) {
                let edit = section_edit("audit", Spend { estimated: true, ..spend }.to_audit());
                turn.commit.push(Command::append(job.id(), RUNNER, job.revision(), edit, "spent so far"));
            }
        }
        turn.effects.extend(self.spending.over_budget.keys().cloned().map(Effect::Stop));
    }

    /// Notes what a commit has recorded.
    pub(super) fn note_recorded_spending(&mut self) {
        for job_id in self.spending.latest.keys() {
            if let Some(job) = self.projection.jobs.get(job_id) {
                self.spending.recorded.insert(job_id.clone(), recorded_spend(job));
            }
        }
    }

    /// The run's budget, if more is spent than it allows, counting what has yet to be recorded.
    fn exceeded_budget(&self) -> Option<Exhausted> {
        if !self.projection.has_budget() {
            return None;
        }
        let mut unrecorded = Spend::default();
        for (job, spend) in self.running_spends() {
            unrecorded.add(spend.beyond(recorded_spend(job)));
        }
        self.projection.exhausted_budget_after(unrecorded).filter(|exhausted| exhausted.is_exceeded)
    }

    /// The open jobs that have reported, each with its latest spend.
    fn running_spends(&self) -> impl Iterator<Item = (&Job, Spend)> {
        let latest = self.spending.latest.iter();
        latest.filter_map(|(job_id, spend)| Some((self.projection.jobs.get(job_id)?, *spend)))
    }
}

impl Spending {
    /// Names the budget as the cause, if that is what cut the job off.
    pub fn explain(&mut self, result: &mut JobResult) {
        if let Some(amount) = self.over_budget.shift_remove(&result.job_id)
            && result.audit.contains_key(CUT_OFF)
            && let Some(failure) = &mut Arc::make_mut(&mut result.outcome).failure
        {
            failure.message = format!("the job was stopped, since the run's budget is spent: {amount}");
        }
    }

    /// What a cancelled job has spent beyond what its contract says.
    pub fn unrecorded(&self, result: &JobResult) -> Spend {
        Spend::of(&result.audit).beyond(self.recorded.get(&result.job_id).copied().unwrap_or_default())
    }

    pub fn forget(&mut self, job_id: &Id) {
        self.latest.shift_remove(job_id);
        self.recorded.remove(job_id);
    }
}

impl JobResult {
    /// The edit that leaves `job` with this result's audit. A result that says nothing of spending, as when
    /// its driver was killed, first takes over the estimate that the contract has.
    pub(super) fn audit_edit(&mut self, job: &Job) -> Edit {
        let has_own_count = Spend::is_in(&self.audit);
        let mut unset = Vec::new();
        for name in Spend::AMOUNTS.into_iter().chain([Spend::ESTIMATED]) {
            match audit_of(job).and_then(|recorded| recorded.get(name)) {
                Some(_) if self.audit.contains_key(name) => {}
                Some(_) if has_own_count => unset.push(format!("/audit/{name}")),
                Some(recorded) => _ = self.audit.insert(name.to_owned(), recorded.clone()),
                None => {}
            }
        }
        let set = self.audit.iter().map(|(name, field)| (format!("/audit/{name}"), field.clone())).collect();
        Edit::Fields { set, unset }
    }
}

fn is_worth_recording(job: &Job, spend: Spend, now: Time) -> bool {
    let recorded = recorded_spend(job);
    let has_grown = spend.tokens as f64 > recorded.tokens as f64 * GROWTH
        || spend.usd.unwrap_or_default() > recorded.usd.unwrap_or_default() * GROWTH;
    let pause = if has_grown {
        PAUSE_IF_GROWN
    } else if spend.estimated {
        PAUSE_IF_ESTIMATED
    } else {
        PAUSE_IF_COUNTED
    };
    has_changed(job, spend) && now.since(job.status.updated_at) >= pause
}

fn has_changed(job: &Job, spend: Spend) -> bool {
    !spend.beyond(recorded_spend(job)).is_nothing()
}

fn recorded_spend(job: &Job) -> Spend {
    audit_of(job).map(Spend::of).unwrap_or_default()
}

fn audit_of(job: &Job) -> Option<&Map<String, Value>> {
    job.contract().ok()?["audit"].as_object()
}
