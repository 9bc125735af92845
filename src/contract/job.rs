//! A job's state: the fold of its events.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Approval, ApprovalState, Content, Event, EventType, Id};
use crate::value::{Change, Digest, Time, is_default, leaves, pointer, words};
use crate::{Code, Error, Result};

/// A job as of one of its events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub status: Status,
    /// `null` once erased.
    contract: Arc<Value>,
    /// The position of the policy that the job was created under, or 0 for the default one.
    pub(crate) policy: u64,
    /// The last revision that changed a covered field.
    pub(crate) covered_revision: u64,
    /// Everyone who has written a covered field.
    pub(super) authors: BTreeSet<String>,
    created_position: u64,
    /// The position of the last change to each subtree since. A deeper entry is always the later one.
    changed_at: BTreeMap<String, u64>,
}

/// Where a job stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    pub job_id: Id,
    pub contract_revision: u64,
    pub phase: Phase,
    pub approval: Approval,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_id: Option<Id>,
    /// Who made the job, if it is a tool call by an agent that runs elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub caller: Option<String>,
    /// The conversation that such a call is part of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: Option<Id>,
    /// The position of the job's last event.
    pub position: u64,
    pub created_at: Time,
    pub updated_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub erased: bool,
}

/// The contract as it stood at a moment that matters. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Snapshot {
    pub kind: SnapshotKind,
    pub revision: u64,
    /// The digest of the contract's RFC 8785 form, unless it was erased.
    pub sha256: Option<Digest>,
    pub actor: String,
    pub reason: String,
    pub at: Time,
    pub position: u64,
}

words! {
    /// Where a job is in its life.
    Phase {
        Draft = "draft",
        Queued = "queued",
        Started = "started",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

words! {
    /// The transition that pinned a snapshot.
    SnapshotKind { Approval = "approval", Queue = "queue", Start = "start", Finish = "finish", }
}

impl Job {
    /// The job that `first` creates, before that event is applied.
    pub(crate) fn blank(job_id: &Id, first: &Event) -> Self {
        let status = Status {
            job_id: job_id.clone(),
            contract_revision: 0,
            phase: Phase::Draft,
            approval: Approval::blank(),
            snapshots: Vec::new(),
            run_id: first.run_id.clone(),
            caller: first.caller.clone(),
            session: first.session.clone(),
            position: first.position,
            created_at: first.at,
            updated_at: first.at,
            erased: false,
        };
        Self {
            status,
            contract: Arc::new(Value::Null),
            policy: 0,
            covered_revision: 1,
            authors: BTreeSet::new(),
            created_position: first.position,
            changed_at: BTreeMap::new(),
        }
    }

    /// Applies the job's next event.
    pub(crate) fn evolve(&mut self, event: &Event) {
        self.status.evolve(event);
        if event.covered {
            self.covered_revision = self.status.contract_revision;
            if !self.authors.contains(&event.actor) {
                self.authors.insert(event.actor.clone());
            }
        }
        if let Content::Contract { policy, contract, .. } = &event.content {
            self.policy = *policy;
            self.contract = contract.clone();
        } else if let Content::Patch { patch } = &event.content
            && !self.status.erased
        {
            self.apply(patch, event.position);
        } else if matches!(event.content, Content::Erased | Content::Erasure { .. }) {
            self.status.erased = true;
            self.contract = Arc::new(Value::Null);
        }
    }

    /// The id that it was created with.
    pub fn id(&self) -> &Id {
        &self.status.job_id
    }

    /// The position of its first event.
    pub(crate) fn created_position(&self) -> u64 {
        self.created_position
    }

    /// The contract's revision, which is 1 at creation.
    pub fn revision(&self) -> u64 {
        self.status.contract_revision
    }

    /// The contract at that revision. It is an error if that was erased.
    pub fn contract(&self) -> Result<&Arc<Value>> {
        if self.status.erased {
            return Err(Error::new(Code::Erased, format!("the contract of {} was erased", self.id())));
        }
        Ok(&self.contract)
    }

    /// The latest snapshot of a kind.
    pub fn snapshot(&self, kind: SnapshotKind) -> Option<&Snapshot> {
        self.status.snapshot(kind)
    }

    /// Each leaf that a layer can own, with its value and the position of its last change.
    pub(crate) fn last_changes(&self) -> Result<Vec<(String, &Value, u64)>> {
        let mut found = Vec::new();
        leaves(self.contract()?, &mut String::new(), &mut |path, value| {
            if !super::policy::is_ledgers(path) {
                let mut subtrees = pointer::ancestors(path).take_while(|ancestor| !ancestor.is_empty());
                let changed_at = subtrees.find_map(|subtree| self.changed_at.get(subtree));
                found.push((path.to_owned(), value, *changed_at.unwrap_or(&self.created_position)));
            }
        });
        Ok(found)
    }

    fn apply(&mut self, patch: &[Change], position: u64) {
        let contract = Arc::make_mut(&mut self.contract);
        for change in patch {
            change.apply(contract);
            let mut later = self.changed_at.range::<str, _>((Excluded(&*change.path), Unbounded));
            if later.next().is_some_and(|(next, _)| next.starts_with(&change.path)) {
                // `0` is the character after `/`, so this range is exactly the subtree.
                let subtree = [&change.path, "/"].concat()..[&change.path, "0"].concat();
                self.changed_at.extract_if(subtree, |_, _| true).for_each(drop);
            }
            if change.value.is_some() {
                self.changed_at.insert(change.path.clone(), position);
                continue;
            }
            self.changed_at.remove(&change.path);
            let parent = change.path.rsplit_once('/').map_or("", |(parent, _)| parent);
            if contract.pointer(parent).is_some_and(super::ownership::is_placeholder) {
                self.changed_at.insert(parent.to_owned(), position);
            }
        }
        if let Some(revision) = contract.get_mut("contract_revision") {
            *revision = self.status.contract_revision.into();
        }
    }
}

impl Status {
    /// Whether the job has the default policy's fields whatever the ledger's policy, as a run's jobs and calls do.
    pub(crate) fn has_default_fields(&self) -> bool {
        self.run_id.is_some() || self.caller.is_some()
    }

    /// Whether the job waits for an approver.
    pub fn awaits_approval(&self) -> bool {
        self.phase.awaits_approval(self.approval.state)
    }

    /// The latest snapshot of a kind.
    pub fn snapshot(&self, kind: SnapshotKind) -> Option<&Snapshot> {
        self.snapshots.iter().rfind(|snapshot| snapshot.kind == kind)
    }

    /// Applies the part of a job's next event that concerns its status.
    pub(crate) fn evolve(&mut self, event: &Event) {
        self.position = event.position;
        self.updated_at = event.at;
        self.contract_revision = event.revision.unwrap_or(self.contract_revision);
        self.phase = event.phase.unwrap_or(self.phase);
        self.approval.evolve(event, self.phase);
        let kind = match event.kind {
            EventType::Approved => SnapshotKind::Approval,
            EventType::Queued => SnapshotKind::Queue,
            EventType::Started => SnapshotKind::Start,
            EventType::Finished => SnapshotKind::Finish,
            _ => return,
        };
        let sha256 = match &event.content {
            Content::Snapshot { sha256 } | Content::Finish { sha256, .. } => Some(*sha256),
            _ => None,
        };
        let actor = event.actor.clone();
        let reason = event.reason.clone();
        let revision = self.contract_revision;
        self.snapshots.push(Snapshot {
            kind,
            revision,
            sha256,
            actor,
            reason,
            at: event.at,
            position: event.position,
        });
    }
}

impl Phase {
    /// Whether a job in this phase waits for an approver. A rejected one has had its answer, and a revoked
    /// one may still be queued.
    pub(crate) fn awaits_approval(self, approval: ApprovalState) -> bool {
        matches!(self, Self::Draft | Self::Queued) && approval.is_undecided()
    }

    /// Whether the job is over for good.
    pub fn is_closed(self) -> bool {
        match self {
            Self::Draft | Self::Queued | Self::Started => false,
            Self::Succeeded | Self::Failed | Self::Cancelled => true,
        }
    }
}
