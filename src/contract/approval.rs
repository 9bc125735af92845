//! Where a job's approval stands, and how each event moves it.
//!
//! Invariants:
//! - An event that sets the approval's state also records its terms and its due time. Folding needs no rule.
//! - A job's terms only ever tighten.
//! - Any event that sets the state, other than an approval, voids the approvals so far.
//! - The terms of a plain `required` are not recorded, so such a job has the events that it always had.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Actor, Envelope, Event, EventType, Job, Phase, SnapshotKind, Terms};
use crate::error::listed;
use crate::value::{Time, is_default, words};

/// The state of a job's approval, and who brought it about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Approval {
    pub state: ApprovalState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// What the approval must meet, if that is more than one approver's word at any time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terms: Option<Arc<Terms>>,
    /// Under `terms`, the approvals that count towards them, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub given: Vec<GivenApproval>,
    /// When the wait for a decision, or a valid approval, expires.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due: Option<Time>,
}

/// One actor's approval of the covered fields as they stand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GivenApproval {
    pub actor: String,
    /// The position of its event, and so of its snapshot.
    pub position: u64,
}

words! {
    /// Whether a job needs an approval, and what has become of it.
    ApprovalState {
        NotRequired = "not_required",
        Pending = "pending",
        Valid = "valid",
        Stale = "stale",
        Rejected = "rejected",
        Revoked = "revoked",
    }
}

/// What an event does to an approval.
pub(super) struct Transition {
    pub state: ApprovalState,
    terms: Terms,
    due: Option<Time>,
}

impl Approval {
    /// The approval of a job whose first event has yet to be applied.
    pub(super) fn blank() -> Self {
        let state = ApprovalState::Pending;
        Self { state, actor: None, reason: None, terms: None, given: Vec::new(), due: None }
    }

    /// How many more actors must approve before the job may start.
    pub fn missing(&self) -> usize {
        if self.state.allows_start() { 0 } else { self.count().saturating_sub(self.given.len()) }
    }

    /// Whether its due time has come, though no event says so yet.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// Under terms: who has approved, and how many more must. Each name is written by `spell`.
    pub fn tally(&self, spell: impl Fn(&str) -> String) -> Option<String> {
        let terms = self.terms.as_ref()?;
        let mut parts = Vec::new();
        if !self.given.is_empty() {
            let names: Vec<_> = self.given.iter().map(|given| spell(&given.actor)).collect();
            parts.push(format!("approved by {}", names.join(", ")));
        }
        if self.state.is_undecided() {
            let more = if self.given.is_empty() { "" } else { " more" };
            let groups = listed(terms.groups.iter().map(|group| spell(group)));
            let from = if terms.groups.is_empty() { String::new() } else { format!(" of {groups}") };
            parts.push(format!("{}{more}{from} must approve", self.missing()));
        }
        if parts.is_empty() { None } else { Some(parts.join("; ")) }
    }

    /// Applies the job's next event, after which the job is in `phase`.
    pub(super) fn evolve(&mut self, event: &Event, phase: Phase) {
        if let Some(state) = event.approval {
            self.state = state;
            let cause = Some(event).filter(|event| event.kind != EventType::Created);
            (self.actor, self.reason) =
                cause.map(|event| (event.actor.clone(), event.reason.clone())).unzip();
            self.terms = event.terms.clone();
            self.due = event.due;
            if event.kind == EventType::Approved && self.terms.is_some() {
                self.given.retain(|given| !Actor::same_person(&given.actor, &event.actor));
                self.given.push(GivenApproval { actor: event.actor.clone(), position: event.position });
            } else {
                self.given.clear();
            }
        }
        if !matches!(phase, Phase::Draft | Phase::Queued) {
            self.due = None;
        }
    }

    /// Whether the actor's approval is already counted, while others are still missing.
    pub(super) fn awaits_others_than(&self, actor: &Actor) -> bool {
        self.missing() > 0 && self.given.iter().any(|given| Actor::same_person(&given.actor, actor.name()))
    }

    fn count(&self) -> usize {
        self.terms.as_ref().map_or(1, |terms| terms.count as usize)
    }

    fn terms(&self) -> Terms {
        self.terms.as_deref().cloned().unwrap_or_default()
    }
}

impl ApprovalState {
    /// Whether the job may be queued and started.
    pub fn allows_start(self) -> bool {
        matches!(self, Self::NotRequired | Self::Valid)
    }

    /// Whether an approver has yet to decide. A rejected job has had its answer.
    pub(crate) fn is_undecided(self) -> bool {
        matches!(self, Self::Pending | Self::Stale | Self::Revoked)
    }
}

impl Transition {
    /// For a new job, which needs an approval if it has `terms`.
    pub fn created(terms: Option<Terms>, now: Time) -> Self {
        let state = if terms.is_some() { ApprovalState::Pending } else { ApprovalState::NotRequired };
        Self::to(state, terms.unwrap_or_default(), None, now)
    }

    /// For a change, after which the job's declarations ask for `asked`. `None` if the approval is left alone.
    pub fn changed(job: &Job, is_covered: bool, asked: Option<Terms>, now: Time) -> Option<Self> {
        let approval = &job.status.approval;
        let before = approval.terms();
        let terms = asked.as_ref().map_or_else(|| before.clone(), |asked| asked.and(&before));
        let is_stricter = terms != before;
        let is_moved = match approval.state {
            ApprovalState::NotRequired => asked.is_some(),
            ApprovalState::Pending | ApprovalState::Stale => {
                is_stricter || is_covered && !approval.given.is_empty()
            }
            ApprovalState::Valid | ApprovalState::Rejected | ApprovalState::Revoked => {
                is_covered || is_stricter
            }
        };
        if !is_moved {
            return None;
        }
        let state = match approval.state {
            // Only a covered change undoes a person's refusal.
            refused @ (ApprovalState::Rejected | ApprovalState::Revoked) if !is_covered => refused,
            _ if job.snapshot(SnapshotKind::Approval).is_some() => ApprovalState::Stale,
            _ => ApprovalState::Pending,
        };
        Some(Self::to(state, terms, Some(approval), now))
    }

    /// For an approval by someone whose earlier one, if any, is not still waiting for others.
    pub fn approved(approval: &Approval, now: Time) -> Self {
        let state = if approval.missing() > 1 { ApprovalState::Pending } else { ApprovalState::Valid };
        Self::to(state, approval.terms(), Some(approval), now)
    }

    /// For a rejection or a revocation, which leaves the job in `state`.
    pub fn refused(approval: &Approval, state: ApprovalState, now: Time) -> Self {
        Self::to(state, approval.terms(), Some(approval), now)
    }

    /// For an approval that is overdue, with the event's reason.
    pub fn expired(approval: &Approval, now: Time) -> (Self, String) {
        let terms = approval.terms();
        let (state, lapse, limit) = match approval.state {
            ApprovalState::Valid => (ApprovalState::Stale, "it did not start", terms.valid_for),
            _ => (ApprovalState::Rejected, "it was not approved", terms.within),
        };
        let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
        (Self::to(state, terms, Some(approval), now), format!("expired: {lapse} within {limit}"))
    }

    pub fn record_in(self, envelope: &mut Envelope) {
        envelope.approval = Some(self.state);
        envelope.terms = if self.terms == Terms::default() { None } else { Some(Arc::new(self.terms)) };
        envelope.due = self.due;
    }

    /// A time limit that is running is never put off, or one person could keep a job waiting, or valid, for ever.
    fn to(state: ApprovalState, terms: Terms, before: Option<&Approval>, now: Time) -> Self {
        let (limit, is_running) = match state {
            ApprovalState::NotRequired | ApprovalState::Rejected => (None, false),
            ApprovalState::Valid => (terms.valid_for, before.is_some_and(|before| before.state == state)),
            ApprovalState::Pending | ApprovalState::Stale | ApprovalState::Revoked => {
                (terms.within, before.is_some_and(|before| before.state.is_undecided()))
            }
        };
        let running = if is_running { before.and_then(|before| before.due) } else { None };
        let due = limit.map(|limit| now.plus(limit.0)).into_iter().chain(running).min();
        Self { state, terms, due }
    }
}
