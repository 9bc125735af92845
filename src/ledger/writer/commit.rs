//! What can be written, and what a commit returns.

use std::sync::Arc;

use serde_json::Value;

use crate::contract::{
    ADMIN, Actor, Capability, Command, Event, EventType, Id, Policy, RunState, Status, Stream, Token,
};
use crate::contract::{check_key, check_reason};
use crate::ledger::{attachments::Attachments, store::Fence};
use crate::value::{self, Digest};
use crate::{Error, Result};

/// Writes by one actor that apply all together or not at all. Each sees the ones before it.
#[derive(Clone, Debug)]
pub struct Commit {
    pub actor: Actor,
    pub writes: Vec<Write>,
    /// Small artifacts that the writes refer to. They ride in the same sync.
    pub attachments: Attachments,
    /// A run's driver sets this, so that its commits are refused once another has taken over.
    pub fence: Fence,
}

/// One part of a commit.
#[derive(Clone, Debug)]
pub enum Write {
    Job(Command),
    /// A command of another actor than the commit's. Their roles and their token are checked.
    JobAs(Actor, Command),
    /// Sets the policy of jobs created from now on.
    Policy {
        policy: Arc<Policy>,
        reason: String,
        key: Option<String>,
    },
    /// Declares a capability. One that is `listed` becomes what its name means from now on, and one
    /// that is not, such as a workflow's own, is reached only by its pin.
    Capability {
        capability: Arc<Capability>,
        listed: bool,
        reason: String,
        key: Option<String>,
    },
    /// Declares a workflow, in the form that a run pins, for callers to start by its name.
    Workflow {
        name: String,
        workflow: Arc<Value>,
        reason: String,
        key: Option<String>,
    },
    Token {
        token: Token,
        reason: String,
        key: Option<String>,
    },
    /// Ends a token.
    Revocation {
        token_id: String,
        reason: String,
        key: Option<String>,
    },
    Run(RunWrite),
    /// Moves a receiver's cursor to the position `to`. It changes nothing unless the cursor is at `from`.
    Cursor {
        receiver: String,
        from: Option<u64>,
        to: u64,
        reason: String,
    },
}

/// An event in a run's own stream. The ledger checks its revision, and leaves its meaning to the engine.
#[derive(Clone, Debug)]
pub struct RunWrite {
    pub run_id: Id,
    /// The number of events in the run's own stream so far. 0 starts a run. `None` appends to a run
    /// whatever its revision, unless it has ended.
    pub expected_revision: Option<u64>,
    pub kind: EventType,
    /// The run's new state, if it changes.
    pub state: Option<RunState>,
    pub layer: String,
    pub reason: String,
    /// Lists of runs show the first event's `/workflow/name`.
    pub content: Value,
    pub key: Option<String>,
}

/// A commit's results, one for each write, in order. It is durable.
#[derive(Clone, Debug)]
pub struct Committed {
    /// The position of the log's last event once the commit was applied.
    pub position: u64,
    pub writes: Vec<Written>,
}

/// What one write of a commit did.
#[derive(Clone, Debug, Default)]
pub struct Written {
    /// The event that the write recorded, unless it changed nothing.
    pub event: Option<Arc<Event>>,
    /// The job's status after a job's command.
    pub status: Option<Status>,
    /// The write was a retry under an idempotency key, and this is its first result.
    pub repeated: bool,
}

impl Commit {
    /// An empty commit by `actor`.
    pub fn new(actor: &Actor) -> Self {
        Self {
            actor: actor.clone(),
            writes: Vec::new(),
            attachments: Attachments::default(),
            fence: Fence::default(),
        }
    }

    /// The commit with one more write, which sees those before it.
    #[must_use]
    pub fn with(mut self, write: impl Into<Write>) -> Self {
        self.push(write);
        self
    }

    /// Like [`Commit::with`], in place.
    pub fn push(&mut self, write: impl Into<Write>) {
        self.writes.push(write.into());
    }

    /// Says which write was refused.
    pub(super) fn locate(&self, index: usize, error: Error) -> Error {
        error.at_write(index, self.writes.len())
    }
}

impl Committed {
    /// The events that this commit added for its writes, in order.
    pub fn events(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.writes.iter().filter(|written| !written.repeated).filter_map(|written| written.event.as_ref())
    }
}

impl Write {
    /// Refuses what is wrong whatever the ledger's state, and fingerprints a write that has a key.
    /// This runs on the caller's thread, before the write holds anyone up.
    pub(super) fn prepare(&self, actor: &Actor) -> Result<Option<Digest>> {
        let (reason, content) = match self {
            Self::Job(command) | Self::JobAs(_, command) => {
                let actor = if let Self::JobAs(own, _) = self { own } else { actor };
                return command.check().map(|()| command.key.as_ref().map(|_| command.fingerprint(actor)));
            }
            Self::Policy { policy, reason, .. } => {
                actor.require(ADMIN)?;
                policy.check()?;
                (reason, self.key().map(|_| value::to_value(policy)))
            }
            Self::Capability { capability, listed, reason, .. } => {
                if *listed {
                    actor.require(ADMIN)?;
                }
                capability.check()?;
                (reason, self.key().map(|_| value::to_value(capability)))
            }
            Self::Workflow { name, workflow, reason, .. } => {
                actor.require(ADMIN).and(Id::new(name)).and(value::check(workflow))?;
                (reason, self.key().map(|_| value::to_value(&(name, workflow))))
            }
            Self::Token { token, reason, .. } => {
                actor.require(ADMIN)?;
                (reason, self.key().map(|_| value::to_value(token)))
            }
            Self::Revocation { token_id, reason, .. } => {
                actor.require(ADMIN)?;
                (reason, self.key().map(|_| token_id.as_str().into()))
            }
            Self::Cursor { receiver, reason, .. } => {
                actor.require(ADMIN).and(check_key(receiver))?;
                (reason, None)
            }
            Self::Run(run) => {
                value::check(&run.content)?;
                (&run.reason, self.key().map(|_| run.content.clone()))
            }
        };
        check_reason(reason)?;
        self.key().map_or(Ok(()), check_key)?;
        Ok(content.map(|content| Digest::of_json(&(actor.name(), reason, content))))
    }

    pub(super) fn key(&self) -> Option<&str> {
        match self {
            Self::Job(Command { key, .. })
            | Self::JobAs(_, Command { key, .. })
            | Self::Policy { key, .. }
            | Self::Capability { key, .. }
            | Self::Workflow { key, .. }
            | Self::Token { key, .. }
            | Self::Revocation { key, .. }
            | Self::Run(RunWrite { key, .. }) => key.as_deref(),
            Self::Cursor { .. } => None,
        }
    }

    pub(super) fn stream(&self) -> Stream {
        match self {
            Self::Job(command) | Self::JobAs(_, command) => Stream::Job(command.job_id.clone()),
            Self::Run(run) => Stream::Run(run.run_id.clone()),
            Self::Policy { .. }
            | Self::Capability { .. }
            | Self::Workflow { .. }
            | Self::Token { .. }
            | Self::Revocation { .. }
            | Self::Cursor { .. } => Stream::Ledger,
        }
    }
}

impl From<Command> for Write {
    fn from(command: Command) -> Self {
        Self::Job(command)
    }
}

impl From<RunWrite> for Write {
    fn from(write: RunWrite) -> Self {
        Self::Run(write)
    }
}
