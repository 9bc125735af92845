//! A receipt: what was approved, by whom, and that the job started with the same covered fields.
//!
//! It carries a few lines of the log, each with its path to a signed root. The signature also covers
//! which lines were chosen, so nobody can put an earlier approval in the place of the one that counted.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Checkpoint, PublicKey, SigningKey, merkle};
use crate::contract::{Content, Event, EventType, Id, Policy, SnapshotKind};
use crate::ledger::{At, Ledger, log::line::Parts, store::Artifacts};
use crate::value::{self, Digest, Time};
use crate::{Code, Error, Result, error::listed};

/// A receipt as it is kept and passed on. Nothing in it counts until [`Receipt::verify`] has passed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    claims: Claims,
    evidence: Evidence,
    /// A signed checkpoint, whose extension line gives the positions of the evidence.
    checkpoint: String,
}

/// A receipt as the ledger gives it. The key stays with whoever signs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnsignedReceipt {
    claims: Claims,
    evidence: Evidence,
    checkpoint: Checkpoint,
}

/// What a receipt shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Claims {
    pub ledger_id: String,
    pub job_id: Id,
    /// The declaration that the contracts pin by its digest, and so what the job ran. A mere label has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capability: Option<Value>,
    pub approval: Attested,
    pub start: Attested,
    /// The fields that differ between the two contracts. Approval covers none of them.
    pub uncovered_changes: Vec<String>,
}

/// An approval or a start, with the contract as it stood then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attested {
    pub actor: String,
    pub authenticated: bool,
    pub reason: String,
    pub at: Time,
    pub position: u64,
    pub revision: u64,
    pub contract: Arc<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Evidence {
    /// The job's policy, unless it is the default one, then its creation, approval and start.
    events: Vec<ProvenLine>,
    /// The JSON text of those events' large values.
    large: BTreeMap<Digest, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ProvenLine {
    position: u64,
    line: String,
    /// The hash of the event before.
    previous: Digest,
    proof: Vec<Digest>,
}

impl Ledger {
    /// The receipt of a job that was approved and has started.
    pub fn receipt(&self, job_id: &Id) -> Result<UnsignedReceipt> {
        let job = self.job(job_id)?;
        job.contract()?;
        let start = job.snapshot(SnapshotKind::Start).ok_or_else(|| {
            Error::new(Code::WrongPhase, format!("{job_id} has not started, so it has no receipt"))
        })?;
        let approval = job.snapshot(SnapshotKind::Approval).ok_or_else(|| {
            Error::new(Code::NotApproved, format!("{job_id} needed no approval, so it has no receipt"))
                .with_hint("`jobledger checkpoint` vouches for the whole history")
        })?;
        let created = self.read(|projection| Ok(projection.job_record(job_id)?.history.first_position))?;
        let wanted = [job.policy, created, approval.position, start.position];
        let mut lines = BTreeMap::new();
        let (checkpoint, hashes) = self.read_tree(|position, line| {
            if wanted.contains(&position) {
                lines.insert(position, String::from_utf8_lossy(line).trim_end().to_owned());
            }
        })?;
        let mut evidence = Evidence::default();
        for (position, line) in lines {
            let index = position as usize - 1;
            let previous = hashes[..index].last().copied().unwrap_or_default();
            evidence.events.push(ProvenLine {
                position,
                line,
                previous,
                proof: merkle::inclusion_proof(&hashes, index),
            });
        }
        for sha256 in evidence.large_values() {
            evidence
                .large
                .insert(sha256, String::from_utf8_lossy(&self.read_artifact(&sha256)?).into_owned());
        }
        let contract = |position| self.job_at(job_id, At::Position(position))?.contract().cloned();
        let approved = contract(approval.position)?;
        let started = contract(start.position)?;
        let capability = match self
            .policy_of(&job)?
            .pointers
            .pin_in(&started)
            .map(|pin| self.capability(&pin.to_string()))
        {
            Some(Err(error)) if error.code() == Code::UnknownCapability => None,
            found => found.transpose()?.map(|capability| value::to_value(&capability)),
        };
        let claims = evidence.supports(&checkpoint, &approved, &started, capability)?;
        Ok(UnsignedReceipt { claims, evidence, checkpoint })
    }
}

impl UnsignedReceipt {
    /// Vouches for the evidence with `key`.
    pub fn sign(self, key: &SigningKey) -> Receipt {
        let checkpoint = key.sign(&self.evidence.text_to_sign(&self.checkpoint, &self.claims));
        Receipt { claims: self.claims, evidence: self.evidence, checkpoint }
    }
}

impl Receipt {
    /// Reads a receipt's file.
    pub fn parse(text: &str) -> Result<Self> {
        value::from_value(&value::parse_stored_json(text)?)
            .map_err(|error| error.within("this is not a receipt"))
    }

    /// Checks the receipt, with no ledger, and returns what it proves.
    pub fn verify(&self, key: &PublicKey) -> Result<&Claims> {
        let signed = key.open(&self.checkpoint)?;
        let checkpoint = Checkpoint::parse(&signed)?;
        if signed != self.evidence.text_to_sign(&checkpoint, &self.claims) {
            return Err(unproven("its events are not the ones that were signed for"));
        }
        if !self.evidence.large.keys().eq(&self.evidence.large_values()) {
            return Err(unproven("its large values are not those of its events"));
        }
        let approved = &self.claims.approval.contract;
        let started = &self.claims.start.contract;
        match self.evidence.supports(&checkpoint, approved, started, self.claims.capability.clone())?
            == self.claims
        {
            true => Ok(&self.claims),
            false => Err(unproven("its claims differ from its events")),
        }
    }
}

impl Evidence {
    fn text_to_sign(&self, checkpoint: &Checkpoint, claims: &Claims) -> String {
        let positions: Vec<_> = self.events.iter().map(|event| event.position.to_string()).collect();
        let capability = if claims.capability.is_some() { " capability" } else { "" };
        format!("{}receipt {}{capability}\n", checkpoint.text(), positions.join(" "))
    }

    fn large_values(&self) -> BTreeSet<Digest> {
        let lines = self.events.iter().filter_map(|event| Parts::of(event.line.as_bytes()));
        lines.flat_map(|parts| parts.large_values()).collect()
    }

    /// What these lines say, if they are in the checkpoint's tree and pin these two contracts.
    fn supports(
        &self,
        checkpoint: &Checkpoint,
        approved: &Arc<Value>,
        started: &Arc<Value>,
        capability: Option<Value>,
    ) -> Result<Claims> {
        let events =
            self.events.iter().map(|line| self.event(line, checkpoint)).collect::<Result<Vec<_>>>()?;
        let [policy @ .., created, approval, start] = &events[..] else {
            return Err(unproven("it lacks events"));
        };
        let is_one_story = [created, approval, start].map(|event| event.kind)
            == [EventType::Created, EventType::Approved, EventType::Started]
            && events.is_sorted_by_key(|event| event.position)
            && [approval, start].iter().all(|event| event.stream == created.stream);
        let job_id = created.job_id().filter(|_| is_one_story);
        let job_id =
            job_id.ok_or_else(|| unproven("its events are not one job's creation, approval and start"))?;
        let policy = policy_of(created, policy)?;
        let approval = Attested::of(approval, approved)?;
        let start = Attested::of(start, started)?;
        let mut changes = value::diff(approved, started).leaves;
        changes.retain(|path| path != "/contract_revision");
        let covered: Vec<_> = changes.iter().filter(|path| policy.is_covered(path)).collect();
        if !covered.is_empty() {
            return Err(unproven(format_args!(
                "{} changed between the approval and the start",
                listed(covered)
            )));
        }
        let pinned = policy.pointers.pin_in(started).map(|pin| pin.digest);
        if capability.as_ref().is_some_and(|capability| Some(Digest::of_value(capability)) != pinned) {
            return Err(unproven("its capability is not the one that the contract pins"));
        }
        let ledger_id = checkpoint.ledger_id.clone();
        let job_id = job_id.clone();
        Ok(Claims { ledger_id, job_id, capability, approval, start, uncovered_changes: changes })
    }

    fn event(&self, proven: &ProvenLine, checkpoint: &Checkpoint) -> Result<Event> {
        let ProvenLine { position, line, previous, proof } = proven;
        let is_included = |parts: &Parts| {
            let leaf = merkle::leaf(&parts.follows(previous)?.0);
            Some(
                merkle::root_from(leaf, position.checked_sub(1)?, checkpoint.size, proof)? == checkpoint.root,
            )
        };
        let parts = Parts::of(line.as_bytes()).filter(|parts| is_included(parts) == Some(true));
        let parts = parts.ok_or_else(|| {
            unproven(format_args!("the event at position {position} is not the signed one"))
        })?;
        parts.event(*position, self).map(|(event, _)| event).map_err(unproven)
    }
}

impl Artifacts for Evidence {
    fn open_artifact(&self, sha256: &Digest) -> Result<Option<Box<dyn Read + Send>>> {
        Ok(self.large.get(sha256).map(|text| Box::new(io::Cursor::new(text.clone())) as _))
    }
}

impl Attested {
    fn of(event: &Event, contract: &Arc<Value>) -> Result<Self> {
        if event.content != (Content::Snapshot { sha256: Digest::of_value(contract) }) {
            return Err(unproven(format_args!("its contract is not the one that was {}", event.kind)));
        }
        Ok(Self {
            actor: event.actor.clone(),
            authenticated: event.authenticated,
            reason: event.reason.clone(),
            at: event.at,
            position: event.position,
            revision: event.revision.unwrap_or(0),
            contract: contract.clone(),
        })
    }
}

/// The policy that governs the job, which is among `events` unless it is the default one.
fn policy_of(created: &Event, events: &[Event]) -> Result<Policy> {
    let policy = match (&created.content, events) {
        (Content::Contract { policy: 0, .. }, []) => Policy::default(),
        (
            Content::Contract { policy: named, .. },
            [event @ Event { content: Content::Policy { policy, .. }, .. }],
        ) if *named == event.position => Policy::clone(policy),
        _ => return Err(unproven("it does not show the job's policy")),
    };
    Ok(if created.run_id.is_some() || created.caller.is_some() { policy.for_runs() } else { policy })
}

fn unproven(fault: impl std::fmt::Display) -> Error {
    Error::new(Code::BadReceipt, format!("the receipt proves nothing: {fault}"))
}
