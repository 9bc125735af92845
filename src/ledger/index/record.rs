//! One job's or run's record: its state, and where its events are.
//!
//! A history is cut into chunks, each closed by a checkpoint of the state. Any past state is one
//! checkpoint and part of one chunk away, however long the history.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ReadState;
use crate::contract::{ApprovalState, Content, Event, EventType, Id, Job, Phase, RunState, Stream};
use crate::ledger::log::{Logged, Place};
use crate::value::{Digest, Time};

/// A chunk also has to outweigh the state, so checkpoints never take more room than the log.
const CHUNK_EVENTS_MIN: usize = 64;
/// A history within these bounds is folded in some tens of microseconds, apart from its first event.
const SHORT_EVENTS_MAX: usize = 12;
const SHORT_BYTES_MAX: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::ledger) struct StreamRecord {
    pub state: StreamState,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::ledger) enum StreamState {
    Job(Job),
    Run(RunRecord),
}

/// What the projections know of a run.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::ledger) struct RunRecord {
    pub summary: RunSummary,
    pub read_state: ReadState,
    pub is_erased: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct History {
    pub first_position: u64,
    /// Events up to here are already applied, which makes replaying them harmless.
    pub last_position: u64,
    /// The number of closed chunks.
    pub chunks: u64,
    /// The events since the last closed chunk.
    #[serde(with = "super::entries")]
    pub open: Vec<Entry>,
    pub has_keys: bool,
    /// About the size of the last checkpoint, and of the events since.
    pub checkpoint_bytes: u64,
    pub open_bytes: u64,
}

/// One event in a history, with what a search for a past state compares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::ledger) struct Entry {
    pub place: Place,
    pub revision: u64,
    pub at_micros: i64,
    pub key_hash: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub(in crate::ledger) struct Chunk {
    pub entries: Vec<Entry>,
    /// A job's state after the last entry. A run has none.
    pub checkpoint: Option<Job>,
}

/// A row in a list of jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobSummary {
    pub job_id: Id,
    pub contract_revision: u64,
    pub phase: Phase,
    pub approval: ApprovalState,
    /// The capability that its contract names, if it names one.
    pub capability: Option<String>,
    pub run_id: Option<Id>,
    /// For a call by an agent that runs elsewhere: who made it.
    pub caller: Option<String>,
    /// The conversation that such a call is part of.
    pub session: Option<Id>,
    /// The position of the job's first event, by which lists are ordered.
    pub created_position: u64,
    pub updated_at: Time,
}

/// A row in a list of runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunSummary {
    pub run_id: Id,
    /// The workflow's name.
    pub workflow: String,
    pub state: RunState,
    /// The number of the run's own events, not counting its jobs'.
    pub revision: u64,
    /// Who started it.
    pub actor: String,
    /// The position of the run's first event, by which lists are ordered.
    pub created_position: u64,
    pub created_at: Time,
    pub updated_at: Time,
}

impl StreamRecord {
    /// The record of a stream that starts with `event`, before that event is added, if one can start so.
    pub fn new(event: &Event) -> Option<Self> {
        let state = match (&event.stream, event.kind) {
            (Stream::Job(job_id), EventType::Created) => StreamState::Job(Job::blank(job_id, event)),
            (Stream::Run(run_id), EventType::RunStarted) => StreamState::Run(RunRecord {
                summary: RunSummary::blank(run_id, event),
                read_state: ReadState::default(),
                is_erased: false,
            }),
            _ => return None,
        };
        Some(Self { state, history: History { first_position: event.position, ..History::default() } })
    }

    /// Adds an event of the subject or, for a run, of one of its jobs. Returns the chunk that this closes.
    /// The commit before the event ended at the position `committed`.
    pub fn add(&mut self, logged: &Logged, committed: u64) -> Option<Chunk> {
        let event = &*logged.event;
        let history = &mut self.history;
        let mut key_hash = None;
        match &mut self.state {
            StreamState::Job(job) => {
                job.evolve(event);
                key_hash = event.key.as_deref().map(self::key_hash);
                history.has_keys |= key_hash.is_some();
                let is_first = history.last_position == 0;
                *if is_first { &mut history.checkpoint_bytes } else { &mut history.open_bytes } +=
                    logged.bytes;
            }
            StreamState::Run(run) => run.evolve(event, committed),
        }
        history.last_position = event.position;
        let revision = event.revision.unwrap_or(0);
        history.open.push(Entry { place: logged.place, revision, at_micros: event.at.micros(), key_hash });
        if history.open.len() < CHUNK_EVENTS_MIN || history.open_bytes < history.checkpoint_bytes {
            return None;
        }
        let checkpoint = if let StreamState::Job(job) = &self.state { Some(job.clone()) } else { None };
        let contract = checkpoint.as_ref().and_then(|job| job.contract().ok());
        history.checkpoint_bytes = contract.map_or(0, |contract| crate::value::weight(contract) as u64);
        history.chunks += 1;
        history.open_bytes = 0;
        Some(Chunk { entries: history.open.drain(..).collect(), checkpoint })
    }

    pub fn job(&self) -> Option<&Job> {
        if let StreamState::Job(job) = &self.state { Some(job) } else { None }
    }

    pub fn run(&self) -> Option<&RunSummary> {
        if let StreamState::Run(run) = &self.state { Some(&run.summary) } else { None }
    }

    pub fn is_awake_run(&self) -> bool {
        matches!(&self.state, StreamState::Run(run) if run.is_awake())
    }

    pub fn job_summary(&self) -> Option<JobSummary> {
        let job = self.job()?;
        let status = &job.status;
        Some(JobSummary {
            job_id: status.job_id.clone(),
            contract_revision: status.contract_revision,
            phase: status.phase,
            approval: status.approval.state,
            capability: job
                .contract()
                .ok()
                .and_then(|contract| contract["capability"].as_str())
                .map(str::to_owned),
            run_id: status.run_id.clone(),
            caller: status.caller.clone(),
            session: status.session.clone(),
            created_position: self.history.first_position,
            updated_at: status.updated_at,
        })
    }
}

impl History {
    pub fn is_short(&self) -> bool {
        self.chunks == 0 && self.open.len() <= SHORT_EVENTS_MAX && self.open_bytes <= SHORT_BYTES_MAX
    }
}

impl RunRecord {
    /// Whether a driver has, or may have, something to do for the run.
    pub fn is_awake(&self) -> bool {
        match self.summary.state {
            _ if self.is_erased => false,
            RunState::Running => true,
            RunState::Waiting => self.read_state.has_unread(),
            RunState::Interrupted
            | RunState::Halted
            | RunState::Succeeded
            | RunState::Degraded
            | RunState::Failed
            | RunState::Cancelled => false,
        }
    }

    fn evolve(&mut self, event: &Event, committed: u64) {
        self.summary.updated_at = event.at;
        self.read_state.add(event, committed);
        if matches!(event.stream, Stream::Run(_)) {
            self.summary.revision = event.revision.unwrap_or(self.summary.revision);
            self.summary.state = event.state.unwrap_or(self.summary.state);
            if event.kind == EventType::Erased {
                // From here on the record is the same, whether or not the earlier events still had their content.
                self.is_erased = true;
                self.read_state = ReadState::default();
                let workflow = event.summary.as_ref().and_then(|summary| summary.workflow.clone());
                self.summary.workflow = workflow.unwrap_or_default();
            }
        }
    }
}

impl RunSummary {
    pub(in crate::ledger) fn blank(run_id: &Id, first: &Event) -> Self {
        let workflow = if let Content::Run(record) = &first.content {
            record["workflow"]["name"].as_str()
        } else {
            None
        };
        Self {
            run_id: run_id.clone(),
            workflow: workflow.unwrap_or_default().to_owned(),
            state: RunState::Running,
            revision: 0,
            actor: first.actor.clone(),
            created_position: first.position,
            created_at: first.at,
            updated_at: first.at,
        }
    }
}

pub(in crate::ledger) fn key_hash(key: &str) -> u64 {
    u64::from_le_bytes(*Digest::of(key).0.first_chunk().expect("a digest has 32 bytes"))
}
