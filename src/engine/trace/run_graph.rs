//! Which of a run's jobs rest on which, as its record tells.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use crate::Result;
use crate::contract::{CallResult, Capability, Content, Event, EventType, Id, ModelTurn};
use crate::ledger::{Filter, Ledger};
use crate::value::from_value;
use crate::workflow::run::{Decision, ITEM_NEEDS_MAX, Projection, asker_of};

/// An erased run has an empty one.
#[derive(Default)]
pub(super) struct RunGraph {
    /// In the order of their creation.
    pub jobs: IndexMap<Id, GraphJob>,
    /// For each job, of this run or another, those of this run that rest on it.
    dependents: HashMap<Id, Vec<Id>>,
    /// The runs whose outputs its inputs took.
    pub sources: Vec<Id>,
    /// It is a fork, or reuses another run.
    pub shares_results: bool,
    /// The latest job of each item of each step.
    latest: HashMap<(Arc<str>, usize), Id>,
    /// The steps that have a `for_each`.
    expanded: Vec<Arc<str>>,
    /// The steps that were skipped or had no items, so that no contract can list a job of theirs.
    jobless: HashSet<Arc<str>>,
    /// The steps that each step of the pinned workflow needs.
    step_needs: HashMap<String, Vec<String>>,
}

#[derive(Default)]
pub(super) struct GraphJob {
    pub step: Arc<str>,
    item: usize,
    pub rests_on: Vec<Id>,
    /// It may have read results that its contract does not list.
    is_open_ended: bool,
    /// The job that did the same work before it.
    forerunner: Option<Id>,
    created_position: u64,
    ended_position: Option<u64>,
}

impl RunGraph {
    pub fn read(ledger: &Ledger, run_id: &Id) -> Result<Self> {
        let mut graph = Self::default();
        ledger.visit(&Filter::of(run_id), |event| graph.add(event))?;
        // A decision may have made a job that is not in the same page of events.
        graph.jobs.retain(|_, job| job.created_position > 0);
        for (job_id, job) in &graph.jobs {
            for need in &job.rests_on {
                graph.dependents.entry(need.clone()).or_default().push(job_id.clone());
            }
        }
        Ok(graph)
    }

    pub fn dependents(&self, job_id: &Id) -> &[Id] {
        self.dependents.get(job_id).map_or(&[], Vec::as_slice)
    }

    /// Whether the job rests on no other of the run. Every job is such a one, or downstream of one.
    pub fn is_first(&self, job: &GraphJob) -> bool {
        !job.rests_on.iter().any(|need| self.jobs.contains_key(need))
    }

    pub fn first_jobs(&self) -> impl Iterator<Item = &Id> {
        self.jobs.iter().filter(|(_, job)| self.is_first(job)).map(|(job_id, _)| job_id)
    }

    /// The jobs on which no other rests. Every job is such a one, or upstream of one.
    pub fn last_jobs(&self) -> impl Iterator<Item = &Id> {
        self.jobs.keys().filter(|job_id| self.dependents(job_id).is_empty())
    }

    /// The jobs that this one may have read without listing them or, with `is_down`, that may so have read it.
    pub fn unlisted<'a>(&'a self, own: &'a GraphJob, is_down: bool) -> impl Iterator<Item = &'a Id> {
        let others = self.jobs.iter().take(if is_down || own.is_open_ended { usize::MAX } else { 0 });
        let is_linked =
            move |other: &GraphJob| if is_down { other.may_have_read(own) } else { own.may_have_read(other) };
        others.filter(move |(_, other)| is_linked(other)).map(|(job_id, _)| job_id)
    }

    fn add(&mut self, event: &Event) -> Result<()> {
        match (&event.content, event.job_id()) {
            (Content::Run(_), _) if event.kind == EventType::RunStarted => {
                let start = Projection::read_start(event)?;
                self.sources = start.sources.values().flatten().cloned().collect();
                self.shares_results = start.source().is_some();
                for step in start.workflow.all_steps() {
                    self.step_needs.insert(step.name.clone(), step.all_needs().cloned().collect());
                }
            }
            (Content::Run(_), _) => {
                Projection::read_record(event)?.decisions.iter().for_each(|decision| self.decide(decision));
            }
            (content, Some(job_id)) if event.kind == EventType::Created => {
                self.jobs.entry(job_id.clone()).or_default().created_position = event.position;
                if let Content::Contract { contract, .. } = content {
                    self.add_contract(job_id, contract);
                }
            }
            (_, Some(job_id)) if event.phase.is_some_and(|phase| phase.is_closed()) => {
                self.jobs.entry(job_id.clone()).or_default().ended_position = Some(event.position);
            }
            _ => {}
        }
        Ok(())
    }

    fn decide(&mut self, decision: &Decision) {
        match decision {
            Decision::Skipped { step, .. } | Decision::Expanded { step, items: 0 } => {
                self.jobless.insert(step.clone());
            }
            Decision::Expanded { step, .. } => self.expanded.push(step.clone()),
            Decision::Reused { step, job_id, item, .. } => {
                self.latest.insert((step.clone(), *item), job_id.clone());
            }
            Decision::Created { step, job_id, item, turn, .. } => {
                let needs_a_jobless_step = self.may_need_a_jobless_step(step);
                let job = self.jobs.entry(job_id.clone()).or_default();
                job.step = step.clone();
                job.item = *item;
                // A loop's next turn is given what any step of the last one produced.
                job.is_open_ended = *turn > 1 || needs_a_jobless_step;
                job.forerunner = self.latest.insert((step.clone(), *item), job_id.clone());
            }
            _ => {}
        }
    }

    /// Such a step can read what the jobless one needed. The needs of an included or planned step are not known here.
    fn may_need_a_jobless_step(&self, step: &str) -> bool {
        match self.step_needs.get(step) {
            Some(needs) => needs.iter().any(|need| self.jobless.contains(need.as_str())),
            None => !self.jobless.is_empty(),
        }
    }

    fn add_contract(&mut self, job_id: &Id, contract: &Value) {
        let [feedback, previous] = Capability::REWORK_INPUTS;
        let inputs = &contract["inputs"];
        let job = &mut self.jobs[job_id];
        job.rests_on = from_value(&contract["needs"]).unwrap_or_default();
        job.is_open_ended |= job.rests_on.len() >= ITEM_NEEDS_MAX && self.expanded.contains(&job.step);
        let critics = inputs[feedback].as_array().into_iter().flatten();
        job.rests_on.extend(critics.filter_map(|entry| from_value::<Id>(&entry["job_id"]).ok()));
        if inputs.get(previous).is_some() {
            job.rests_on.extend(job.forerunner.clone());
        }
        // A model is told of the calls that failed too.
        if let Some(Ok(turn)) = contract.pointer(ModelTurn::PLACE).map(from_value::<ModelTurn>) {
            for result in turn.results {
                if let CallResult::Job(call) = result {
                    job.rests_on.push(call);
                }
            }
        }
        if let Some(asker) = asker_of(job_id).and_then(|asker| self.jobs.get_mut(&asker)) {
            asker.rests_on.push(job_id.clone());
        }
    }
}

impl GraphJob {
    fn may_have_read(&self, other: &Self) -> bool {
        let is_sibling = self.step == other.step && self.item != other.item;
        self.is_open_ended
            && !is_sibling
            && other.ended_position.is_some_and(|end| end < self.created_position)
    }
}
