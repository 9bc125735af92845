//! Events: an envelope that is kept for good, and content that can be erased.
//!
//! An event records its consequences, so folding it needs no rule, and the envelope alone is enough
//! to follow a job's revision, phase and approval.

use std::{collections::BTreeMap, fmt, ops::Deref, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Actor, ApprovalState, Capability, ErasureSummary, Id, Phase, Pin, Policy, Terms, Token};
use crate::value::{self, Change, Digest, FileRef, Time, is_default, pointer, words};
use crate::{Code, Error, Result};

/// One line of the log.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "EventJson")]
#[schemars(into = "EventJson")]
#[non_exhaustive]
pub struct Event {
    pub envelope: Envelope,
    /// The chain's hash up to and including this event.
    pub hash: Digest,
    /// The fingerprint of the request, if it had an idempotency key. It is erased with the content.
    pub request: Option<Digest>,
    pub content: Content,
}

/// Who did what, where, when and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Envelope {
    /// The event's place in the log, from 1 and without gaps.
    pub position: u64,
    pub at: Time,
    pub stream: Stream,
    #[serde(rename = "type")]
    pub kind: EventType,
    pub actor: String,
    pub authenticated: bool,
    pub layer: String,
    pub reason: String,
    /// The run that the event's job belongs to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_id: Option<Id>,
    /// Who made the job, if it is a tool call by an agent that runs elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub caller: Option<String>,
    /// The conversation that such a call is part of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: Option<Id>,
    /// The revision that the actor had read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expected_revision: Option<u64>,
    /// The revision after the event.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<u64>,
    /// The leaves that changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// There were too many leaves to list, so `paths` holds their ancestors.
    #[serde(default, skip_serializing_if = "is_default")]
    pub abridged: bool,
    /// A field that approval covers changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub covered: bool,
    /// The job's phase, if the event set it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<Phase>,
    /// The job's approval, if the event set it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<ApprovalState>,
    /// With `approval`: what the job's approval must meet, if a rule says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terms: Option<Arc<Terms>>,
    /// With `approval`: when that state expires, if it does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due: Option<Time>,
    /// The run's state, if the event set it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Option<RunState>,
    /// The positions of the small artifacts that an erasure takes with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub erases: Vec<u64>,
    /// What an erasure keeps of the values that it removes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub summary: Option<Arc<ErasureSummary>>,
    /// The erasure is part of a pruning, so its job, or its run with its jobs, leaves the lists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pruned: bool,
    /// The request's idempotency key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// Marks the last event of a commit, and gives the last position that was synced before it was written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end: Option<u64>,
}

/// What an event is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stream {
    /// The ledger itself: its policy, capabilities and small artifacts.
    Ledger,
    Job(Id),
    Run(Id),
}

words! {
    /// What an event records.
    #[non_exhaustive]
    EventType {
        LedgerCreated = "ledger_created",
        PolicySet = "policy_set",
        CapabilityDeclared = "capability_declared",
        WorkflowDeclared = "workflow_declared",
        TokenCreated = "token_created",
        TokenRevoked = "token_revoked",
        ArtifactStored = "artifact_stored",
        Created = "created",
        Changed = "changed",
        Approved = "approved",
        Rejected = "rejected",
        Revoked = "revoked",
        Queued = "queued",
        Started = "started",
        Finished = "finished",
        Cancelled = "cancelled",
        RunStarted = "run_started",
        RunDecided = "run_decided",
        Erased = "erased",
        Notified = "notified",
        Expired = "expired",
    }
}

words! {
    /// Where a run is in its life.
    #[non_exhaustive]
    RunState {
        Running = "running",
        Waiting = "waiting",
        Interrupted = "interrupted",
        Halted = "halted",
        Succeeded = "succeeded",
        Degraded = "degraded",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

/// An event's values. The event's type says which variant it has.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Content {
    /// The event has no values.
    None,
    /// The values were erased.
    Erased,
    Ledger {
        ledger_id: String,
        format: u32,
    },
    Policy {
        policy: Arc<Policy>,
        /// Always true: `approval` holds only the keys that were set. Release 0.1 filled in the others.
        sparse: bool,
    },
    /// A capability that is not `listed` belongs to a workflow, and is reached only by its pin.
    Capability {
        pin: Pin,
        listed: bool,
        capability: Arc<Capability>,
    },
    /// A workflow that callers may start by its name. `sha256` is the digest of its RFC 8785 form.
    Workflow {
        name: String,
        sha256: Digest,
        workflow: Arc<Value>,
    },
    Token {
        token: Arc<Token>,
    },
    Revocation {
        token_id: String,
    },
    Artifact {
        sha256: Digest,
        #[serde(skip_serializing_if = "is_default")]
        text: Option<String>,
        #[serde(skip_serializing_if = "is_default")]
        base64: Option<String>,
    },
    /// `policy` is the position of the policy's event, or 0 for the default one.
    Contract {
        policy: u64,
        contract: Arc<Value>,
        /// The pointers of the inputs that were left out, and took the capability's default.
        #[serde(default, skip_serializing_if = "is_default")]
        defaulted: Vec<String>,
    },
    Patch {
        patch: Vec<Change>,
    },
    /// The digest of the contract that the event pins.
    Snapshot {
        sha256: Digest,
    },
    Finish {
        sha256: Digest,
        outcome: Arc<Outcome>,
    },
    /// What the cancel of a run's job means for its step. Unlike the reason, it may quote values.
    Cancel {
        failure: Failure,
    },
    /// A run's record, which the `workflow` module reads.
    Run(Arc<Value>),
    /// The artifacts that an erasure removes. Its last step erases this list too.
    Erasure {
        artifacts: Vec<Digest>,
    },
    /// A receiver of notifications needs no message about any event up to `position`.
    Cursor {
        receiver: String,
        position: u64,
    },
}

/// What a job produced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outcome {
    #[serde(deserialize_with = "value::present", skip_serializing_if = "is_default")]
    pub output: Option<Value>,
    /// The declared files, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, FileRef>,
    /// The record of the work, by name: `stdout`, `stderr`, reports, a prompt and a reply.
    #[serde(skip_serializing_if = "is_default")]
    pub logs: BTreeMap<String, FileRef>,
    /// The tools that a model's turn asks for. A turn that has any has no output or files.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<super::ToolCall>,
    /// Present if the job failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
}

/// Why a job failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Failure {
    pub message: String,
    /// The machinery failed rather than the work: a missing program, an outage, a spent budget.
    #[serde(skip_serializing_if = "is_default")]
    pub machinery: bool,
    /// The end of the job's log, as feedback for whoever redoes the work.
    #[serde(skip_serializing_if = "is_default")]
    pub log: String,
}

impl Event {
    /// The refusal of another request under this event's idempotency key.
    pub(crate) fn key_reused(&self) -> crate::Error {
        let key = self.key.as_deref().unwrap_or_default();
        let actor = &self.actor;
        let position = self.position;
        let message =
            format!("the key `{key}` was used by {actor} at position {position} for another request");
        crate::Error::new(crate::Code::KeyReused, message).with("key", key).with("position", position)
    }

    /// An event that the ledger has yet to give a position, a time and a hash.
    pub fn new(
        stream: Stream,
        kind: EventType,
        actor: &Actor,
        layer: &str,
        reason: &str,
        content: Content,
    ) -> Self {
        let envelope = Envelope {
            position: 0,
            at: Time::default(),
            stream,
            kind,
            actor: actor.name().to_owned(),
            authenticated: actor.is_authenticated(),
            layer: layer.to_owned(),
            reason: reason.to_owned(),
            run_id: None,
            caller: None,
            session: None,
            expected_revision: None,
            revision: None,
            paths: Vec::new(),
            abridged: false,
            covered: false,
            phase: None,
            approval: None,
            terms: None,
            due: None,
            state: None,
            erases: Vec::new(),
            summary: None,
            pruned: false,
            key: None,
            end: None,
        };
        Self { envelope, hash: Digest::default(), request: None, content }
    }
}

impl Deref for Event {
    type Target = Envelope;

    fn deref(&self) -> &Envelope {
        &self.envelope
    }
}

impl Envelope {
    /// The job that it belongs to, if it belongs to one.
    pub fn job_id(&self) -> Option<&Id> {
        if let Stream::Job(id) = &self.stream { Some(id) } else { None }
    }

    /// The run that the event is about, or whose job it is about.
    pub fn run(&self) -> Option<&Id> {
        if let Stream::Run(id) = &self.stream { Some(id) } else { self.run_id.as_ref() }
    }

    /// Whether the event changed `field` or anything beneath it. If its paths are abridged, whether it may have.
    pub(crate) fn touches(&self, field: &str) -> bool {
        let reaches = |path: &String| {
            pointer::is_within(path, field) || self.abridged && pointer::is_within(field, path)
        };
        self.paths.iter().any(reaches)
    }
}

impl EventType {
    /// Whether events of this type may lose their content. The ledger's own declarations never do.
    pub(crate) fn can_be_erased(self) -> bool {
        use EventType::*;
        let of_jobs = [Created, Changed, Approved, Rejected, Revoked, Queued, Started, Finished, Cancelled];
        of_jobs.contains(&self) || [Expired, RunStarted, RunDecided, ArtifactStored, Erased].contains(&self)
    }
}

impl RunState {
    /// Whether the run is over for good.
    pub fn is_closed(self) -> bool {
        match self {
            Self::Running | Self::Waiting | Self::Interrupted | Self::Halted => false,
            Self::Succeeded | Self::Degraded | Self::Failed | Self::Cancelled => true,
        }
    }
}

impl Outcome {
    /// A failure of the work itself.
    pub fn failed(message: impl Into<String>) -> Self {
        Self { failure: Some(Failure { message: message.into(), ..Failure::default() }), ..Self::default() }
    }
}

impl Failure {
    /// The failure of a call whose work may or may not have been done.
    pub(crate) fn unknown_outcome(why: impl fmt::Display) -> Self {
        Self { message: format!("the outcome is unknown: {why}"), machinery: true, ..Self::default() }
    }

    /// The failure of a job that was cancelled, which says nothing about its work.
    pub(crate) fn cancelled(why: impl fmt::Display) -> Self {
        Self { message: format!("cancelled: {why}"), machinery: true, ..Self::default() }
    }
}

impl Content {
    /// Reads the content of an event of type `kind`.
    pub(crate) fn read<'de, D: Deserializer<'de>>(kind: EventType, source: D) -> Result<Self, D::Error> {
        macro_rules! read {
            ($variant:ident { $($(#[$meta:meta])* $field:ident: $type:ty),* }) => {{
                #[derive(Deserialize)]
                struct Fields { $($(#[$meta])* $field: $type),* }
                Fields::deserialize(source).map(|Fields { $($field),* }| Self::$variant { $($field),* })
            }};
        }
        match kind {
            EventType::LedgerCreated => read!(Ledger { ledger_id: String, format: u32 }),
            EventType::PolicySet => {
                #[derive(Deserialize)]
                struct Fields {
                    policy: Policy,
                    #[serde(default)]
                    sparse: bool,
                }
                let Fields { mut policy, sparse } = Fields::deserialize(source)?;
                if !sparse {
                    policy.approval.forget_old_defaults();
                }
                Ok(Self::Policy { policy: Arc::new(policy), sparse: true })
            }
            EventType::CapabilityDeclared => {
                read!(Capability { pin: Pin, listed: bool, capability: Arc<Capability> })
            }
            EventType::WorkflowDeclared => {
                read!(Workflow { name: String, sha256: Digest, workflow: Arc<Value> })
            }
            EventType::TokenCreated => read!(Token { token: Arc<Token> }),
            EventType::TokenRevoked => read!(Revocation { token_id: String }),
            EventType::ArtifactStored => {
                read!(Artifact { sha256: Digest, text: Option<String>, base64: Option<String> })
            }
            EventType::Created => {
                read!(Contract { policy: u64, contract: Arc<Value>, #[serde(default)] defaulted: Vec<String> })
            }
            EventType::Changed => read!(Patch { patch: Vec<Change> }),
            EventType::Approved | EventType::Queued | EventType::Started => {
                read!(Snapshot { sha256: Digest })
            }
            EventType::Finished => read!(Finish { sha256: Digest, outcome: Arc<Outcome> }),
            EventType::Rejected | EventType::Revoked | EventType::Expired => {
                <()>::deserialize(source).map(|()| Self::None)
            }
            EventType::Cancelled => {
                #[derive(Deserialize)]
                struct Fields {
                    failure: Failure,
                }
                let fields = Option::<Fields>::deserialize(source)?;
                Ok(fields.map_or(Self::None, |Fields { failure }| Self::Cancel { failure }))
            }
            EventType::RunStarted | EventType::RunDecided => Arc::deserialize(source).map(Self::Run),
            EventType::Erased => read!(Erasure { artifacts: Vec<Digest> }),
            EventType::Notified => read!(Cursor { receiver: String, position: u64 }),
        }
    }
}

/// An event as queries return it.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Event")]
struct EventJson {
    #[serde(flatten)]
    envelope: Envelope,
    /// The job that the event is about.
    #[serde(default, skip_serializing_if = "is_default")]
    #[expect(dead_code, reason = "only the schema needs it, since the stream says the same")]
    job_id: Option<Id>,
    /// The chain's hash up to and including this event.
    hash: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Content")]
    content: Value,
    /// The content was erased.
    #[serde(default, skip_serializing_if = "is_default")]
    erased: bool,
}

// Writes what `EventJson` reads, without a copy of the content.
impl Serialize for Event {
    fn serialize<S: serde::Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Borrowed<'a> {
            #[serde(flatten)]
            envelope: &'a Envelope,
            #[serde(skip_serializing_if = "is_default")]
            job_id: Option<&'a Id>,
            hash: &'a Digest,
            #[serde(skip_serializing_if = "is_default")]
            content: Option<&'a Content>,
            #[serde(skip_serializing_if = "is_default")]
            erased: bool,
        }
        let Self { envelope, hash, content, .. } = self;
        let erased = *content == Content::Erased;
        let content = Some(content).filter(|content| !erased && **content != Content::None);
        Borrowed { envelope, job_id: self.job_id(), hash, content, erased }.serialize(target)
    }
}

impl TryFrom<EventJson> for Event {
    type Error = serde_json::Error;

    fn try_from(json: EventJson) -> Result<Self, Self::Error> {
        let content =
            if json.erased { Content::Erased } else { Content::read(json.envelope.kind, json.content)? };
        Ok(Self { envelope: json.envelope, hash: json.hash, request: None, content })
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ledger => f.write_str("ledger"),
            Self::Job(id) => write!(f, "job/{id}"),
            Self::Run(id) => write!(f, "run/{id}"),
        }
    }
}

impl FromStr for Stream {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/') {
            None if text == "ledger" => Ok(Self::Ledger),
            Some(("job", id)) => Id::new(id).map(Self::Job),
            Some(("run", id)) => Id::new(id).map(Self::Run),
            _ => Err(Error::new(Code::BadInput, format!("`{text}` is not a stream"))),
        }
    }
}

value::serde_as_text!(Stream, { "type": "string", "pattern": "^(ledger|job/.+|run/.+)$" });
