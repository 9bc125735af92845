//! Where a run stands, as people and programs read it.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::node::{ItemSlot, NodeId, NodePhase};
use super::{Origin, Projection, Run, queue_of};
use crate::contract::{self, Id, Job, RunState, Waiting};
use crate::error::listed;
use crate::value::{Time, is_default, words};

/// Where a run stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunStatus {
    pub run_id: Id,
    /// The workflow's name.
    pub workflow: String,
    pub state: RunState,
    /// It is recorded as running, but its driver has gone. A resume takes it further.
    #[serde(default, skip_serializing_if = "is_default")]
    pub abandoned: bool,
    /// It is waiting, and a driver such as a server stays with it, so it needs no resume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attended: bool,
    /// How it will end, while it waits for its `finally` steps. A failure of those makes a success `degraded`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ending: Option<RunState>,
    pub reworks: u32,
    /// The weight of the gates that pass, from 0 to 100. `null` if there are no gates.
    pub score: Option<f64>,
    /// The jobs that wait for an approval, an outside worker, an answer, a signal or a time.
    pub waiting: Vec<Id>,
    /// Those of them that wait for an approval, each with the revision to approve.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvals: IndexMap<Id, u64>,
    /// Those of them that wait for an answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub questions: IndexMap<Id, Waiting>,
    /// Those of them that wait for a signal or a time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits: IndexMap<Id, Waiting>,
    /// The earliest time at which one of the `questions` or `waits` ends by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due: Option<Time>,
    /// In the workflow's order. The steps of a plan follow their planner, as `PLANNER.STEP`. Those of an
    /// included workflow follow the step that includes it, as `PARENT.STEP` or `PARENT.ITEM.STEP`.
    pub steps: IndexMap<String, StepStatus>,
    /// The workflow's outputs, once it has succeeded or ended degraded.
    pub outputs: Map<String, Value>,
    /// The workflow's own numbers, once it has ended or halted. One that its results do not give is left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metrics: IndexMap<String, f64>,
    /// Why the run is interrupted, halted, degraded, failed or cancelled, and why a metric is left out.
    pub report: Option<String>,
    /// The sum of its jobs' `/audit/tokens`.
    pub tokens: u64,
    /// The sum of its jobs' `/audit/cost`, in US dollars, if any has one.
    pub cost: Option<f64>,
    /// Some jobs used tokens that have no price, so the run cost more than `cost`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost_partial: bool,
    /// Some of the tokens, and so their cost, are estimated because a provider gave no count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub estimated: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lineup: Option<String>,
    /// The steps that get fixed results in place of their work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stubs: Vec<String>,
    /// For each input that was left to its `from`, the runs whose outputs it got. There may have been none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: BTreeMap<String, Vec<Id>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fork: Option<Origin>,
    /// The run whose results it reuses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reuse: Option<Id>,
    /// Where the work in its own checkout is. Only the machine that has the checkout knows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<WorktreeStatus>,
    pub started_at: Time,
    pub updated_at: Time,
    /// From its start to the present while it is running or waiting, and otherwise to its last event.
    #[serde(default)]
    pub duration_ms: u64,
}

/// Where the work of a run with its own checkout is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct WorktreeStatus {
    /// The checkout's folder.
    pub checkout: String,
    /// The branch that has its commits. `null` while some of the work is only in the checkout.
    pub branch: Option<String>,
    /// The ref that has the edits which no step committed.
    pub uncommitted: Option<String>,
    /// The refs that have the rest: other branches, tags, stashes, and work in submodules.
    pub other_refs: Vec<String>,
    /// Why the work could not be copied to the repository.
    pub error: Option<String>,
}

/// Where one step of a run stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StepStatus {
    pub state: StepState,
    /// The output of its current result, or `null`.
    pub output: Value,
    /// The files of its current result, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Map<String, Value>,
    /// Its latest job or, if an item has failed, that item's. For a result that a fork shares, that is a job of the other run.
    pub job_id: Option<Id>,
    /// Every job that it has had in this run, oldest first.
    pub jobs: Vec<Id>,
    /// The jobs of other runs whose results it has reused, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reused: Vec<Id>,
    /// For a `repeat`: its latest turn or, under `for_each`, the highest of its items.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn: Option<u32>,
    /// For a step with tools: its model's latest turn or, under `for_each`, the highest of its items.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model_turn: Option<u32>,
    /// The calls of its model that have not ended, each with the name of its tool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool_calls: BTreeMap<Id, String>,
    /// It failed, and its route says that this does not count against the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored: bool,
    /// How many reworks have named it.
    pub reworks: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gates: Vec<GateStatus>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<String>,
    /// For a `for_each`: the items that are done, and how many there are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Option<(usize, usize)>,
    /// It runs only when another step calls it, or the step that includes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub called: bool,
    /// Its jobs get fixed results in place of their work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stubbed: bool,
}

/// One condition of a step's gate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GateStatus {
    pub name: String,
    pub weight: f64,
    /// `null` while the step has no result.
    pub passed: Option<bool>,
}

words! {
    /// A step's state in a run.
    #[non_exhaustive]
    StepState {
        Pending = "pending",
        Running = "running",
        /// Its jobs wait for an approval, an outside worker, an answer, a signal or a time.
        Waiting = "waiting",
        Interrupted = "interrupted",
        Succeeded = "succeeded",
        /// Its job or its gate failed.
        Failed = "failed",
        Skipped = "skipped",
        /// The run ended before the step did.
        Cancelled = "cancelled",
    }
}

impl RunStatus {
    /// How long the run has taken.
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.duration_ms)
    }

    /// The jobs that wait for an outside worker.
    pub(crate) fn unclaimed(&self) -> impl Iterator<Item = &Id> {
        self.waiting.iter().filter(|job_id| {
            !self.approvals.contains_key(*job_id)
                && !self.questions.contains_key(*job_id)
                && !self.waits.contains_key(*job_id)
        })
    }

    /// The name of the tool that an open job calls, if it is a call.
    pub(crate) fn tool_of(&self, job_id: &Id) -> Option<&String> {
        self.steps.values().find_map(|step| step.tool_calls.get(job_id))
    }

    /// The moment at which its duration ends, and so that of its open jobs.
    pub(crate) fn measured_to(&self) -> Time {
        let duration_micros = i64::try_from(self.duration().as_micros()).unwrap_or(i64::MAX);
        Time::from_micros(self.started_at.micros().saturating_add(duration_micros)).max(self.updated_at)
    }

    /// Extends the duration of a run that is going on to `now`. To be called once `abandoned` is known.
    pub(crate) fn measure_to(&mut self, now: Time) {
        if matches!(self.state, RunState::Running | RunState::Waiting) && !self.abandoned {
            self.duration_ms = millis_between(self.started_at, now.max(self.updated_at));
        }
    }

    /// The run's `tokens` as `figure` writes them, with a `~` before an estimate.
    pub(crate) fn marked_tokens(&self, figure: impl Fn(u64) -> String) -> Option<String> {
        let mark = if self.estimated { "~" } else { "" };
        (self.tokens > 0).then(|| format!("{mark}{}", figure(self.tokens)))
    }

    /// The run's `cost` as `figure` writes it, marked if it is an estimate or only a part.
    pub(crate) fn marked_cost(&self, figure: impl Fn(f64) -> String) -> Option<String> {
        let mark = if self.estimated { "~" } else { "" };
        let note = if self.cost_partial { " (partial: some tokens have no price)" } else { "" };
        let cost = self.cost.or(self.cost_partial.then_some(0.0))?;
        Some(format!("{mark}{}{note}", figure(cost)))
    }

    /// The gates that count in the score, with their steps. One that is not named after its step is `STEP.GATE`.
    pub(crate) fn gates(&self) -> impl Iterator<Item = (String, &StepStatus, &GateStatus)> {
        self.steps.iter().filter(|(_, step)| !step.called).flat_map(|(name, step)| {
            step.gates.iter().map(move |gate| {
                let is_own = name.rsplit('.').next() == Some(&gate.name);
                (if is_own { name.clone() } else { format!("{name}.{}", gate.name) }, step, gate)
            })
        })
    }
}

impl Projection {
    pub fn status(&self) -> RunStatus {
        let nodes = self.run.all_nodes();
        self.status_with(&nodes, nodes.iter().map(|node| (*node, self.step_status(*node))))
    }

    /// The status with only some of its steps, and none of their bulk. Then how many steps there are.
    pub fn outline(&self, skip: usize, count: usize) -> (RunStatus, usize) {
        let nodes = self.run.all_nodes();
        let steps = nodes.iter().skip(skip).take(count).map(|node| (*node, self.step_outline(*node)));
        (self.status_with(&nodes, steps), nodes.len())
    }

    fn status_with(&self, nodes: &[NodeId], steps: impl Iterator<Item = (NodeId, StepStatus)>) -> RunStatus {
        let run = &self.run;
        let start = &self.run.start;
        let spent = self.spent();
        let open = self.jobs.values().chain(self.undecided_permissions().map(|(_, job)| job));
        let mut waiting: Vec<_> = open.filter(|job| !run.is_over() && is_waiting(job)).collect();
        waiting.sort_by_key(|job| (job.status.created_at, job.status.position));
        let unapproved = waiting.iter().filter(|job| job.status.awaits_approval());
        let open_waits = waiting.iter().filter_map(|job| Some((job.id().clone(), Waiting::of_open(job)?)));
        let (questions, waits): (IndexMap<_, _>, IndexMap<_, _>) =
            open_waits.partition(|(_, waiting)| waiting.question.is_some());
        let due = questions.values().chain(waits.values()).filter_map(|waiting| waiting.due).min();
        RunStatus {
            run_id: run.id.clone(),
            workflow: start.workflow.name.clone(),
            state: self.state,
            abandoned: false,
            attended: false,
            ending: run.known_end(),
            reworks: run.reworks,
            score: run.standing(nodes).score(),
            waiting: waiting.iter().map(|job| job.id().clone()).collect(),
            approvals: unapproved.map(|job| (job.id().clone(), job.revision())).collect(),
            questions,
            waits,
            due,
            steps: steps.map(|(node, step)| (run.nodes[node].name.to_string(), step)).collect(),
            outputs: run.end.as_ref().map(|end| end.outputs.clone()).unwrap_or_default(),
            metrics: run.metrics(),
            report: run.report_of_state(),
            tokens: spent.tokens,
            cost: spent.usd,
            cost_partial: spent.unpriced && (spent.usd.is_some() || run.budget.usd.is_some()),
            estimated: spent.estimated,
            lineup: start.lineup.as_ref().map(|lineup| lineup.name.clone()),
            stubs: start.stubs.keys().cloned().collect(),
            sources: start.sources.clone(),
            labels: start.labels.clone(),
            fork: start.fork.clone(),
            reuse: start.reuse.as_ref().map(|source| source.run_id.clone()),
            worktree: None,
            started_at: self.started_at,
            updated_at: self.updated_at,
            duration_ms: millis_between(self.started_at, self.updated_at),
        }
    }

    fn step_status(&self, node: NodeId) -> StepStatus {
        let run = &self.run;
        let result = self.run.nodes[node].current();
        StepStatus {
            output: result.and_then(|result| result.output()).cloned().unwrap_or_default(),
            files: result.and_then(|result| run.files(node, result).as_object().cloned()).unwrap_or_default(),
            jobs: run.attempts.get(&run.nodes[node].name).cloned().unwrap_or_default(),
            reused: run.reused.get(&run.nodes[node].name).cloned().unwrap_or_default(),
            ..self.step_outline(node)
        }
    }

    fn step_outline(&self, node: NodeId) -> StepStatus {
        let run = &self.run;
        let state = &run.nodes[node];
        let result = run.nodes[node].current();
        let latest = run.attempts.get(&state.name).and_then(|jobs| jobs.last());
        let gates = run.step(node).gate.iter().enumerate().map(|(index, gate)| GateStatus {
            name: gate.name.clone(),
            weight: gate.weight,
            passed: result.map(|result| result.gates.get(index) == Some(&true)),
        });
        let items = match (&state.phase, result) {
            (NodePhase::Working(work), _) => Some((work.done, work.count)),
            (_, result) => result.map(|result| {
                let is_over = |slot: &&ItemSlot| slot.ending.is_some() || slot.fault.is_some();
                (result.slots.iter().filter(is_over).count(), result.count)
            }),
        };
        let failed_item =
            result.and_then(|result| result.telling_slot()).filter(|slot| slot.failure().is_some());
        let slots = match &state.phase {
            NodePhase::Working(work) => work.slots.as_slice(),
            _ => result.map_or(&[][..], |result| &result.slots),
        };
        let last_job = slots.last().and_then(ItemSlot::job);
        let reused = run.reused.get(&state.name).and_then(|jobs| jobs.last());
        let tool_call = |job_id: &Id| {
            let tool = run.jobs.get(job_id)?.part.as_ref()?.tool()?;
            (!run.is_over() && self.jobs.contains_key(job_id)).then(|| (job_id.clone(), tool.to_owned()))
        };
        StepStatus {
            state: self.step_state(node),
            output: Value::Null,
            files: Map::new(),
            job_id: failed_item
                .and_then(ItemSlot::job)
                .or(last_job.filter(|_| last_job == reused))
                .or(latest)
                .or(last_job)
                .cloned(),
            jobs: Vec::new(),
            reused: Vec::new(),
            turn: slots.iter().map(|slot| slot.turn).max().filter(|turn| *turn > 0),
            model_turn: slots.iter().filter_map(|slot| Some(slot.conversation.as_ref()?.turn.number)).max(),
            tool_calls: state.open_jobs.iter().filter_map(tool_call).collect(),
            ignored: result.is_some_and(|result| result.is_ignored),
            reworks: state.rung,
            gates: gates.collect(),
            failure: result
                .and_then(|result| result.failure.clone())
                .or_else(|| run.stuck.get(&node).cloned()),
            items: items.filter(|_| run.step(node).for_each.is_some()),
            called: run.called_step_around(node).is_some(),
            stubbed: run.stubs_of(node).is_some(),
        }
    }

    fn step_state(&self, node: NodeId) -> StepState {
        let run = &self.run;
        let state = &self.run.nodes[node];
        let mut open = state.open_jobs.iter().filter_map(|job_id| self.jobs.get(job_id)).peekable();
        let is_held_up =
            |job: &Job| is_waiting(job) || self.undecided_permissions().any(|(asker, _)| asker == *job.id());
        let is_cancelled = run.cancel.is_some() && !run.is_final(node);
        match state.phase {
            NodePhase::Working(_) | NodePhase::Planning if run.is_over() => StepState::Cancelled,
            NodePhase::Working(_) | NodePhase::Planning
                if is_cancelled || run.is_shut(node) && state.open_jobs.is_empty() =>
            {
                StepState::Cancelled
            }
            NodePhase::Working(_) if run.stuck.contains_key(&node) => StepState::Interrupted,
            NodePhase::Working(_) if open.peek().is_some() && open.all(is_held_up) => StepState::Waiting,
            NodePhase::Working(_) | NodePhase::Planning => match self.state {
                RunState::Interrupted | RunState::Halted => StepState::Interrupted,
                RunState::Waiting => StepState::Waiting,
                _ => StepState::Running,
            },
            _ => run.result_state(node),
        }
    }
}

impl Run {
    /// A step's state as far as its result tells.
    pub(super) fn result_state(&self, node: NodeId) -> StepState {
        let state = &self.nodes[node];
        match state.current() {
            Some(_) if state.has_failed() => StepState::Failed,
            Some(_) => StepState::Succeeded,
            None if matches!(state.phase, NodePhase::Skipped) => StepState::Skipped,
            None => StepState::Pending,
        }
    }

    /// How a run that is still open will end, if it only has its `finally` steps left to do.
    fn known_end(&self) -> Option<RunState> {
        if self.is_over() {
            return None;
        }
        let concluded = self.conclusion.as_ref().map(|end| end.state);
        concluded.or(self.cancel.as_ref().map(|_| RunState::Cancelled))
    }

    /// In the workflow's order. A halt records none, so they are worked out from the results that it left.
    fn metrics(&self) -> IndexMap<String, f64> {
        let numbers = match self.end.as_ref().or(self.conclusion.as_ref()) {
            Some(end) => end.metrics.clone(),
            None if self.halt.is_some() => self.measure().0,
            None => BTreeMap::new(),
        };
        let names = self.start.workflow.metrics.iter().map(|metric| &metric.name);
        names.filter_map(|name| Some((name.clone(), *numbers.get(name)?))).collect()
    }

    fn report_of_state(&self) -> Option<String> {
        if let Some(end) = &self.end {
            return end.reason.clone();
        }
        let stuck = (!self.stuck.is_empty()).then(|| listed(self.stuck.values()));
        let halt = self.halt.as_ref().map(|(_, report)| report);
        let pause = self.pause.as_ref().map(|(reason, _)| reason);
        let of_end = self.conclusion.as_ref().and_then(|end| end.reason.as_ref()).or(self.cancel.as_ref());
        self.failure.as_ref().or(halt).or(pause).cloned().or(stuck).or(of_end.cloned())
    }
}

fn millis_between(start: Time, end: Time) -> u64 {
    u64::try_from(end.since(start).as_millis()).unwrap_or(u64::MAX)
}

fn is_waiting(job: &Job) -> bool {
    let is_on_offer = job.status.phase == contract::Phase::Queued && queue_of(job).is_some();
    job.status.awaits_approval() || is_on_offer || Waiting::of_open(job).is_some()
}
