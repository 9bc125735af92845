//! The state of one step in a run, and of the jobs that do its work.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

use super::conversation::{Conversation, ConversationPart};
use super::group::GroupId;
use super::tool_files::ToolFiles;
use super::{Priority, Spend};
use crate::contract::{Failure, Id, Outcome, Span};
use crate::value::to_value;

/// The field of `/audit` that marks a job as cut off, so that another takes its place at no cost.
pub(crate) const CUT_OFF: &str = "cut_off";

pub(super) type NodeId = usize;

#[derive(Default)]
pub(super) struct Node {
    /// The full name.
    pub name: Arc<str>,
    pub group: GroupId,
    /// The step's place in its group's workflow.
    pub index: usize,
    pub needs: Vec<NodeId>,
    pub dependents: Vec<NodeId>,
    /// The steps with a route that calls this one. If there are any, it never starts by itself.
    pub callers: Vec<NodeId>,
    /// The name under which each of its tools is offered, once that has been needed.
    pub tool_names: OnceLock<Vec<Arc<str>>>,

    pub phase: NodePhase,
    pub unsettled_needs: usize,
    /// How many pending reworks will take this step's result away.
    pub doomed_by: u32,
    pub open_jobs: HashSet<Id>,
    /// The latest result. It is current only in a phase that has one.
    pub result: Option<Arc<StepResult>>,
    /// The group that its plan added.
    pub plan: Option<GroupId>,
    /// The latest subflow of each item, if the step includes a workflow.
    pub subflows: BTreeMap<usize, GroupId>,
    /// How often it has taken each route that has a `max`, by the route's place among all of its routes.
    pub route_uses: BTreeMap<usize, u32>,
    /// Why a step of `finally` failed, if no route let it go on.
    pub final_failure: Option<String>,
    /// The step whose call it is answering.
    pub caller: Option<NodeId>,
    /// Why the step runs again, or was called.
    pub feedback: Vec<Feedback>,
    /// The feedback of a job whose model's reply was not adopted. The next job is given it again.
    pub unanswered: Vec<Feedback>,
    pub unrevised: Option<Arc<StepResult>>,
    /// How many results it has had.
    pub round: u32,
    /// How many reworks have named the step. That is also its rung on its ladder of models.
    pub rung: u32,
    /// For a frozen step whose result may be kept: the round of its anchor that the result goes with.
    pub frozen_at: Option<u32>,
}

#[derive(Default)]
pub(super) enum NodePhase {
    /// The step waits for its needs, or for a call.
    #[default]
    Pending,
    Working(Box<RoundJobs>),
    /// The step has a result, and its routes from this index on are yet to be tried.
    Routing(usize),
    /// The step waits for a called step, and then goes on with the route at `next_route`.
    Calling {
        callee: NodeId,
        next_route: usize,
    },
    /// The step waits for the steps of its plan.
    Planning,
    /// The step has a result that leads nowhere: it asked for a rework, stopped the run, or answered a call.
    Spent,
    Settled,
    Skipped,
}

/// The jobs of one round of a step. A step without `for_each` has one item.
pub(super) struct RoundJobs {
    pub count: usize,
    /// The size of the large contracts among the open jobs.
    pub open_bytes: usize,
    /// One for each item that has had a job.
    pub slots: Vec<ItemSlot>,
    /// The items that wait for a decision: their latest job did not succeed, their turn is over, or something
    /// is due in their conversation.
    pub troubled: BTreeSet<usize>,
    /// Every subflow that may be ready to close. Spare entries change nothing.
    pub ending_subflows: BTreeSet<GroupId>,
    /// The items that need no more jobs.
    pub done: usize,
    /// The value of `for_each`. Deciding fills it in, since applying evaluates nothing.
    pub items: OnceLock<crate::Result<Vec<Value>>>,
}

#[derive(Clone, Default)]
pub(super) struct ItemSlot {
    pub doer: Doer,
    /// Absent while the latest job is open, and once a resume has set its failure aside.
    pub ending: Option<Ending>,
    /// A failure that no job accounts for: the item's inputs are refused, or its loop came to nothing.
    pub fault: Option<Box<Failure>>,
    pub failures: u32,
    pub cut_offs: u32,
    /// From 1 if the step repeats, and otherwise 0.
    pub turn: u32,
    /// What the turn before this one produced.
    pub previous: Option<Arc<Outcome>>,
    pub before_previous: Option<Arc<Outcome>>,
    /// Present once the model of a step with tools has had a job.
    pub conversation: Option<Box<Conversation>>,
}

/// What does the work of an item's turn.
#[derive(Clone, Default)]
pub(super) enum Doer {
    #[default]
    Nobody,
    /// The id of the `first` job is the key of all those that replace it.
    Job {
        first: Id,
        latest: Id,
    },
    Subflow(GroupId),
}

pub(super) struct OpenJob {
    pub node: NodeId,
    pub item: usize,
    pub backoff: Option<Span>,
    /// The job's share of [`RoundJobs::open_bytes`].
    pub bytes: usize,
    pub part: Option<ConversationPart>,
}

/// How a job ended, which is all that the core learns of it.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub(super) outcome: Arc<Outcome>,
    pub(super) cause: EndCause,
    pub(super) spend: Spend,
    pub(super) exit_code: Option<i64>,
    /// The files that a turn which asks for tools was given, after any amendment.
    pub(super) input_files: ToolFiles,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EndCause {
    Finished,
    CutOff,
    /// The job was rejected or cancelled, which no retry would mend.
    Stopped,
}

/// What one round of a step came to.
#[derive(Clone, Default)]
pub(super) struct StepResult {
    pub slots: Vec<ItemSlot>,
    /// How many items there were, counting those that never got a job.
    pub count: usize,
    /// Whether its output and files are lists, with an entry for each item.
    pub is_list: bool,
    pub gates: Vec<bool>,
    pub failure: Option<String>,
    pub machinery: bool,
    /// The step passed its gate, and failed only while it was trying its `then` routes.
    pub is_overturned: bool,
    /// The step failed, and a route said that this does not count against the run.
    pub is_ignored: bool,
    /// The succeeded jobs that it rests on, for the `needs` of later contracts.
    pub basis: Vec<Id>,
    pub output_list: OnceLock<Value>,
    pub files: OnceLock<Value>,
}

/// One reason for doing a step.
#[derive(Clone)]
pub(super) enum Feedback {
    Step { name: Arc<str>, result: Arc<StepResult> },
    Person { name: String, reason: String },
}

impl Node {
    pub fn is_called(&self) -> bool {
        !self.callers.is_empty()
    }

    pub fn current(&self) -> Option<&Arc<StepResult>> {
        self.result.as_ref().filter(|_| self.phase.has_result())
    }

    pub fn has_failed(&self) -> bool {
        self.current().is_some_and(|result| result.failure.is_some())
    }
}

impl NodePhase {
    fn has_result(&self) -> bool {
        match self {
            Self::Pending | Self::Working(_) | Self::Skipped => false,
            Self::Routing(_) | Self::Calling { .. } | Self::Planning | Self::Spent | Self::Settled => true,
        }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Settled | Self::Skipped)
    }

    pub fn priority(&self) -> Priority {
        if matches!(self, Self::Pending) { Priority::Start } else { Priority::Result }
    }
}

impl RoundJobs {
    pub fn new(count: usize) -> Box<Self> {
        Box::new(Self {
            count,
            open_bytes: 0,
            slots: Vec::new(),
            troubled: BTreeSet::new(),
            ending_subflows: BTreeSet::new(),
            done: 0,
            items: OnceLock::new(),
        })
    }
}

impl Doer {
    pub fn job(job_id: &Id) -> Self {
        Self::Job { first: job_id.clone(), latest: job_id.clone() }
    }
}

impl OpenJob {
    /// Its index among its turn's calls, if it is one.
    pub fn call(&self) -> Option<usize> {
        self.part.as_ref()?.call()
    }
}

impl ItemSlot {
    /// Gives the work to `doer`. A job that replaces another keeps its key.
    pub fn assign(&mut self, doer: Doer) {
        self.ending = None;
        self.doer = match (std::mem::take(&mut self.doer), doer) {
            (Doer::Job { first, .. }, Doer::Job { latest, .. }) => Doer::Job { first, latest },
            (_, doer) => doer,
        };
    }

    pub fn end(&mut self, ending: Ending) {
        match (ending.failure(), ending.cause) {
            (None, _) => {}
            (Some(_), EndCause::CutOff) => self.cut_offs += 1,
            (Some(_), EndCause::Finished | EndCause::Stopped) => self.failures += 1,
        }
        self.ending = Some(ending);
    }

    /// Makes work whose machinery failed due for a new job, with all of its retries.
    pub fn forget_machinery_failure(&mut self) {
        if self.failure().is_some_and(|failure| failure.machinery) {
            self.ending = None;
            self.failures = 0;
            self.cut_offs = 0;
        }
    }

    /// The latest job.
    pub fn job(&self) -> Option<&Id> {
        match &self.doer {
            Doer::Job { latest, .. } => Some(latest),
            Doer::Nobody | Doer::Subflow(_) => None,
        }
    }

    pub fn subflow(&self) -> Option<GroupId> {
        match self.doer {
            Doer::Subflow(group) => Some(group),
            Doer::Nobody | Doer::Job { .. } => None,
        }
    }

    /// The slot as the next turn finds it. It keeps what [`ItemSlot::reopen`] needs to go back.
    pub fn next_turn(&self) -> Self {
        Self {
            turn: self.turn + 1,
            previous: self.ending.as_ref().map(|ending| ending.outcome.clone()),
            before_previous: self.previous.clone(),
            ..Self::default()
        }
    }

    /// Gives the item back to its latest subflow, even if the next turn was due.
    pub fn reopen(&mut self, group: GroupId) {
        if self.subflow().is_none() {
            self.turn -= 1;
            self.previous = self.before_previous.take();
        }
        self.doer = Doer::Subflow(group);
        self.ending = None;
        self.fault = None;
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.ending.as_ref().map(|ending| &*ending.outcome)
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.fault.as_deref().or_else(|| self.outcome()?.failure.as_ref())
    }

    /// The outcome, if the job succeeded.
    pub fn product(&self) -> Option<&Outcome> {
        self.outcome().filter(|outcome| outcome.failure.is_none())
    }
}

impl Ending {
    /// `audit` is that section of the job's last contract.
    pub(crate) fn finished(outcome: Arc<Outcome>, audit: &Map<String, Value>) -> Self {
        let is_cut_off = outcome.failure.is_some() && audit.get(CUT_OFF) == Some(&Value::Bool(true));
        Self {
            outcome,
            cause: if is_cut_off { EndCause::CutOff } else { EndCause::Finished },
            spend: Spend::of(audit),
            exit_code: audit.get("exit_code").and_then(Value::as_i64),
            input_files: ToolFiles::default(),
        }
    }

    /// Notes what the calls that the job asks for, if any, may be given out of its last `contract`.
    pub(crate) fn under(mut self, contract: &Value) -> Self {
        if !self.outcome.calls.is_empty() {
            self.input_files = ToolFiles::among(&contract["inputs"]);
        }
        self
    }

    /// A job that was cancelled. A `failure` of the machinery interrupts its step, and any other fails it.
    pub(crate) fn cancelled(failure: Failure, audit: &Map<String, Value>) -> Self {
        let outcome = Outcome { failure: Some(failure), ..Outcome::default() };
        Self { cause: EndCause::Stopped, ..Self::finished(Arc::new(outcome), audit) }
    }

    /// The end of a subflow, or of work whose job cannot be read.
    pub(super) fn without_job(outcome: Outcome) -> Self {
        Self { cause: EndCause::Stopped, ..Self::finished(Arc::new(outcome), &Map::new()) }
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.outcome.failure.as_ref()
    }
}

impl StepResult {
    /// A failed item's entry in a list is `null`.
    pub fn output(&self) -> Option<&Value> {
        let output = |slot: &ItemSlot| {
            self.product_of(slot).and_then(|outcome| outcome.output.clone()).unwrap_or_default()
        };
        match self.is_list {
            true => Some(self.output_list.get_or_init(|| self.slots.iter().map(output).collect())),
            false => self.slots.first()?.product()?.output.as_ref(),
        }
    }

    /// The files by name. `declared` lets a list of no items still have its names.
    pub fn files(&self, declared: Option<&BTreeMap<String, String>>) -> &Value {
        let file = |slot: &ItemSlot, name| {
            self.product_of(slot).and_then(|outcome| outcome.files.get(name)).map(to_value)
        };
        let named = |name| match self.is_list {
            true => Some(self.slots.iter().map(|slot| file(slot, name).unwrap_or_default()).collect()),
            false => file(self.slots.first()?, name),
        };
        let names = declared.into_iter().flat_map(BTreeMap::keys);
        let all = || Value::Object(names.filter_map(|name| Some((name.clone(), named(name)?))).collect());
        self.files.get_or_init(all)
    }

    /// A step whose loop came to nothing keeps its last turn's result, as it would one that failed its gate.
    /// An item of a list does not, since `null` is what tells it from the others.
    fn product_of<'s>(&self, slot: &'s ItemSlot) -> Option<&'s Outcome> {
        slot.product().filter(|_| !self.is_list || slot.fault.is_none())
    }
}
