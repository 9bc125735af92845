//! A run: the projection of its records, and what it does next.
//!
//! The core is a function of the run's `Start`, of the `Order`s that people gave, and of the
//! endings of its jobs in the order in which it took them. It never sees a clock, or whether a job
//! has started. Deciding evaluates expressions and changes nothing that a later decision depends on;
//! applying a `Decision` evaluates none, so an old run folds the same way for ever.

mod chronicle;
mod command_scope;
mod conversation;
mod decide;
mod decision;
mod draft;
mod edition;
mod ending;
mod evolve;
mod fork;
mod group;
mod node;
mod permissions;
mod projection;
mod readers;
mod record;
mod reopen;
mod repeat;
mod replay;
mod reuse;
mod rework;
mod route;
mod scope;
mod signals;
#[cfg(test)]
mod simulation;
mod spend;
mod status;
mod stub;
mod subflow;
mod tool_files;
mod tool_options;
mod tools;
mod undecodable;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub(crate) use chronicle::Chronicle;
pub use chronicle::{Attempt, GateReading, Moment};
pub(crate) use command_scope::with_inputs;
pub use conversation::ConversationPart;
pub(crate) use decision::Decision;
pub(crate) use draft::{Draft, ITEM_NEEDS_MAX, ReadLogEnd, excerpt_of, key_of};
pub use edition::Edition;
use ending::End;
use group::{GroupId, StepGroup};
pub(crate) use node::{CUT_OFF, Ending};
use node::{Node, NodeId, OpenJob};
pub(crate) use permissions::{asker_of, permission_job};
pub(crate) use projection::{Projection, erased, failure_in, queue_of};
pub use record::{Ladders, Origin};
pub(crate) use record::{Order, PauseCause, Record, ReuseSource, Start};
pub(crate) use replay::Replayer;
pub use replay::{Divergence, Replay};
pub(crate) use reuse::{Harvest, Reusable};
use rework::Rework;
use serde_json::Value;
pub(crate) use signals::{KeptSignal, Signal, Signals};
pub(crate) use spend::{Exhausted, Spend};
pub use status::{GateStatus, RunStatus, StepState, StepStatus, WorktreeStatus};
pub use stub::{Stub, Stubs};
pub(crate) use tools::tool_names;

use super::{Budget, Step, Workflow};
use crate::Result;
use crate::contract::{Capability, Id, RunState};
use crate::value::footprint;

/// The group of the workflow's own steps.
const ROOT: GroupId = 0;
/// Whoever reads a run holds all of its outputs. This leaves 100,000 items a few small objects each.
const OUTPUTS_MEMORY_BYTES_MAX: usize = 256 << 20;

/// Where a run stands.
pub(crate) struct Run {
    id: Id,
    start: Arc<Start>,
    nodes: Vec<Node>,
    groups: Vec<StepGroup>,
    /// The group of the steps of `finally`, if there are any.
    finally: Option<GroupId>,
    /// The current node of each step's full name.
    names: HashMap<Arc<str>, NodeId>,
    /// Every job that a step's name has had, oldest first.
    attempts: HashMap<Arc<str>, Vec<Id>>,
    /// The other runs' jobs whose results a step's name has had, oldest first.
    reused: HashMap<Arc<str>, Vec<Id>>,
    reusable: Reusable,
    stubs_used: stub::StubsUsed,
    /// Whether it has had a job after which the world may not be as a reused run found it.
    has_acted: bool,
    /// The jobs whose endings have not been taken.
    jobs: HashMap<Id, OpenJob>,
    /// Those of them whose work is no longer wanted.
    withdrawn: BTreeSet<Id>,
    /// Every node that may have something to decide, those with results first. Since the next
    /// decision is that of the first node that has one, spare entries change nothing.
    agenda: BTreeSet<(Priority, NodeId)>,
    /// The reworks that wait for running jobs.
    pending: Vec<Rework>,
    /// Those that have begun, in every frame.
    reworks: u32,
    budget: Budget,
    spent: Spend,
    /// The memory that its jobs' outputs take beyond what is in proportion to their text.
    outputs_bytes: usize,
    /// The steps that subflows have added, and the size of their inputs and outputs.
    subflow_steps: usize,
    subflow_bytes: usize,
    /// The steps whose machinery failed, and how.
    stuck: BTreeMap<NodeId, String>,
    halt: Option<(NodeId, String)>,
    pause: Option<(String, PauseCause)>,
    /// Why the run will end as failed once its running jobs are over.
    failure: Option<String>,
    /// The reason of a cancel that left the run open for its `finally` steps.
    cancel: Option<String>,
    /// How the run will end, once that is known and its `finally` steps may start.
    conclusion: Option<End>,
    end: Option<End>,
}

/// Steps that have a result to act on are decided before those that may start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Result,
    Start,
}

impl Run {
    pub(crate) fn new(id: Id, start: Arc<Start>) -> Self {
        let mut run = Self {
            id,
            nodes: Vec::new(),
            groups: Vec::new(),
            finally: None,
            names: HashMap::new(),
            attempts: HashMap::new(),
            reused: HashMap::new(),
            reusable: Reusable::default(),
            stubs_used: HashMap::new(),
            has_acted: false,
            jobs: HashMap::new(),
            withdrawn: BTreeSet::new(),
            agenda: BTreeSet::new(),
            pending: Vec::new(),
            reworks: 0,
            budget: start.budget,
            spent: Spend::default(),
            outputs_bytes: 0,
            subflow_steps: 0,
            subflow_bytes: 0,
            stuck: BTreeMap::new(),
            halt: None,
            pause: None,
            failure: None,
            cancel: None,
            conclusion: None,
            end: None,
            start,
        };
        run.add_group(run.start.workflow.clone(), String::new(), None);
        run.add_finally();
        run
    }

    pub(crate) fn id(&self) -> &Id {
        &self.id
    }

    pub(crate) fn start(&self) -> &Arc<Start> {
        &self.start
    }

    pub(crate) fn is_over(&self) -> bool {
        self.end.is_some()
    }

    /// Whether the run starts nothing more, for now or for good.
    pub(crate) fn is_stopping(&self) -> bool {
        let is_ending = self.failure.is_some() || self.cancel.is_some() && self.conclusion.is_none();
        self.halt.is_some() || self.pause.is_some() || is_ending || self.is_over()
    }

    /// Whether a plain [`Order::Resume`] would let the run go on.
    pub(crate) fn is_interrupted(&self) -> bool {
        self.pause.is_some() || !self.stuck.is_empty()
    }

    /// Why the run is paused, if it is.
    pub(crate) fn paused_by(&self) -> Option<PauseCause> {
        self.pause.as_ref().map(|(_, cause)| *cause)
    }

    /// The run's state, given whether any of its jobs is running or about to.
    pub(crate) fn state(&self, is_busy: bool) -> RunState {
        match &self.end {
            Some(end) => end.state,
            None if is_busy => RunState::Running,
            None if self.cancel.is_some() && self.conclusion.is_none() => RunState::Waiting,
            None if self.halt.is_some() && self.failure.is_none() => RunState::Halted,
            None if self.is_interrupted() => RunState::Interrupted,
            None => RunState::Waiting,
        }
    }

    /// The open jobs that should be cancelled unless they have started.
    pub(crate) fn withdrawn(&self) -> &BTreeSet<Id> {
        &self.withdrawn
    }

    /// The step of a job whose ending has not been taken.
    pub(crate) fn step_of(&self, job_id: &Id) -> Option<&Arc<str>> {
        self.jobs.get(job_id).map(|job| &self.nodes[job.node].name)
    }

    /// The definition of an open job's step, and the workflow or plan that holds it. A call has none.
    pub(crate) fn definition_of(&self, job_id: &Id) -> Option<(&Arc<Workflow>, &Step)> {
        let node = self.jobs.get(job_id).filter(|job| job.call().is_none())?.node;
        Some((&self.groups[self.nodes[node].group].workflow, self.step(node)))
    }

    /// How long after its creation an open job may start.
    pub(crate) fn backoff(&self, job_id: &Id) -> Option<std::time::Duration> {
        self.jobs.get(job_id)?.backoff.map(|span| span.0)
    }

    /// Refuses an `output` that would make the run too large to read. Without one, it refuses a run that is.
    pub(crate) fn require_room_for(&self, output: Option<&Value>) -> Result<()> {
        let bytes = self.outputs_bytes + output.map_or(0, footprint::excess);
        footprint::check(bytes, OUTPUTS_MEMORY_BYTES_MAX)
            .map_err(|error| error.within("with the run's earlier outputs"))
    }

    /// Names an item of a `for_each` in a message. Items count from 1, as the step's jobs do.
    fn item_name(&self, item: usize, job_id: Option<&Id>) -> String {
        match (self.start.edition, job_id) {
            (Edition::First, _) => format!("item {item}"),
            (Edition::Second, None) => format!("item {}", item + 1),
            (Edition::Second, Some(job_id)) => format!("item {} ({job_id})", item + 1),
        }
    }

    fn step(&self, node: NodeId) -> &Step {
        let node = &self.nodes[node];
        &self.groups[node.group].workflow.steps[node.index]
    }

    fn capability(&self, node: NodeId) -> Option<&Arc<Capability>> {
        self.groups[self.nodes[node].group].workflow.capability(self.step(node))
    }

    /// The node that `name` means in a step of `node`'s group.
    fn sibling(&self, node: NodeId, name: &str) -> Option<NodeId> {
        self.groups[self.nodes[node].group].by_name.get(name).copied()
    }

    /// Whether the step's frame is not at work: a subflow around it has failed, or the run has concluded
    /// or, for a step of `finally`, has yet to.
    fn is_shut(&self, node: NodeId) -> bool {
        let is_out_of_turn = self.finally.is_some() && self.is_final(node) != self.conclusion.is_some();
        is_out_of_turn || self.subflows_above(node).any(|subflow| subflow.failure.is_some())
    }

    fn wake_all(&mut self) {
        for node in self.all_nodes() {
            self.wake(node);
        }
    }

    fn wake(&mut self, node: NodeId) {
        self.agenda.insert((self.nodes[node].phase.priority(), node));
    }
}
