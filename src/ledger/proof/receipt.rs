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

use super::{Checkpoint, PublicKey, SigningKey, tree::Tree};
use crate::contract::{Actor, Content, Event, EventType, Id, Policy, Requirement, SnapshotKind, Terms};
use crate::ledger::{At, Ledger, log::line::Parts, merkle, store::Artifacts};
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
    /// The approval rules of that declaration, or else of the policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Requirement>,
    /// What the rules that applied to this job came to. The approvals and the start met these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Arc<Terms>>,
    /// Under `terms`, the other actors' approvals of the same covered fields, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_approvals: Vec<Attested>,
    /// The last approval.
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
    /// The job's policy, unless it is the default one, then its creation, the approvals that counted, and its start.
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
        let mut approvals: BTreeSet<_> =
            job.status.approval.given.iter().map(|given| given.position).collect();
        approvals.insert(approval.position);
        let mut wanted = BTreeSet::from([job.policy, created, start.position]);
        wanted.extend(&approvals);
        // The default policy has no event.
        wanted.remove(&0);
        let (checkpoint, events) = self.read(|projection| {
            let mut tree = Tree::new(projection)?;
            let lines = wanted.iter().map(|position| ProvenLine::at(*position, &mut tree));
            let lines = lines.collect::<Result<_>>()?;
            Ok((tree.latest, lines))
        })?;
        let mut evidence = Evidence { events, large: BTreeMap::new() };
        for sha256 in evidence.large_values() {
            evidence
                .large
                .insert(sha256, String::from_utf8_lossy(&self.read_artifact(&sha256)?).into_owned());
        }
        let contract = |position| self.job_at(job_id, At::Position(position))?.contract().cloned();
        let approved = approvals.into_iter().map(contract).collect::<Result<Vec<_>>>()?;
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
        let approved: Vec<_> = self.claims.approvals().map(|approval| approval.contract.clone()).collect();
        let started = &self.claims.start.contract;
        match self.evidence.supports(&checkpoint, &approved, started, self.claims.capability.clone())?
            == self.claims
        {
            true => Ok(&self.claims),
            false => Err(unproven("its claims differ from its events")),
        }
    }
}

impl Claims {
    /// Every approval that counted, oldest first.
    pub fn approvals(&self) -> impl Iterator<Item = &Attested> {
        self.earlier_approvals.iter().chain([&self.approval])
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

    /// What these lines say, if they are in the checkpoint's tree and pin these contracts.
    fn supports(
        &self,
        checkpoint: &Checkpoint,
        approved: &[Arc<Value>],
        started: &Arc<Value>,
        capability: Option<Value>,
    ) -> Result<Claims> {
        let events =
            self.events.iter().map(|line| self.event(line, checkpoint)).collect::<Result<Vec<_>>>()?;
        let policies = events.iter().take_while(|event| event.kind == EventType::PolicySet).count();
        let (policy, of_job) = events.split_at(policies);
        let [created, earlier @ .., last, start] = of_job else {
            return Err(unproven("it lacks events"));
        };
        let approvals = || earlier.iter().chain([last]);
        let is_one_story = created.kind == EventType::Created
            && approvals().all(|event| event.kind == EventType::Approved)
            && start.kind == EventType::Started
            && events.is_sorted_by_key(|event| event.position)
            && of_job.iter().all(|event| event.stream == created.stream);
        let job_id = created.job_id().filter(|_| is_one_story);
        let job_id =
            job_id.ok_or_else(|| unproven("its events are not one job's creation, approval and start"))?;
        let policy = policy_of(created, policy)?;
        if approved.len() != approvals().count() {
            return Err(unproven("its approvals are not those of its events"));
        }
        let mut attested = Vec::new();
        let mut changes = Vec::new();
        for (event, contract) in approvals().zip(approved) {
            attested.push(Attested::of(event, contract)?);
            // Every approval is checked, and the claims list what changed after the last.
            changes = uncovered_changes(contract, started, &policy)?;
        }
        require_terms_met(earlier, last, start)?;
        let pinned = policy.pointers.pin_in(started).map(|pin| pin.digest);
        if capability.as_ref().is_some_and(|capability| Some(Digest::of_value(capability)) != pinned) {
            return Err(unproven("its capability is not the one that the contract pins"));
        }
        Ok(Claims {
            ledger_id: checkpoint.ledger_id.clone(),
            job_id: job_id.clone(),
            rule: rule_of(created, capability.as_ref(), &policy)?,
            capability,
            terms: last.terms.clone(),
            approval: attested.remove(earlier.len()),
            earlier_approvals: attested,
            start: Attested::of(start, started)?,
            uncovered_changes: changes,
        })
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

impl ProvenLine {
    fn at(position: u64, tree: &mut Tree) -> Result<Self> {
        Ok(Self {
            position,
            line: tree.line_at(position)?,
            previous: tree.hash_at(position - 1)?,
            proof: tree.inclusion_proof(position)?,
        })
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

/// The leaves that differ between an approved contract and the started one, unless any of them is covered.
fn uncovered_changes(approved: &Value, started: &Value, policy: &Policy) -> Result<Vec<String>> {
    let mut changes = value::diff(approved, started).leaves;
    changes.retain(|path| path != "/contract_revision");
    let covered: Vec<_> = changes.iter().filter(|path| policy.is_covered(path)).collect();
    if !covered.is_empty() {
        return Err(unproven(format_args!("{} changed between the approval and the start", listed(covered))));
    }
    Ok(changes)
}

/// Refuses approvals that fall short of the terms which the `last` of them records.
fn require_terms_met(earlier: &[Event], last: &Event, start: &Event) -> Result<()> {
    let mut actors = vec![&last.actor];
    for approval in earlier {
        if !actors.iter().any(|actor| Actor::same_person(actor, &approval.actor)) {
            actors.push(&approval.actor);
        }
    }
    if last.terms.as_ref().is_some_and(|terms| actors.len() < terms.count as usize) {
        return Err(unproven("fewer actors approved than its terms ask for"));
    }
    if last.due.is_some_and(|due| due <= start.at) {
        return Err(unproven("the job started after its approval had expired"));
    }
    Ok(())
}

/// The rules that the job's capability declares or, if it says nothing, that the policy has for it.
fn rule_of(created: &Event, capability: Option<&Value>, policy: &Policy) -> Result<Option<Requirement>> {
    let requirement = match capability.and_then(|capability| capability.get("approval")) {
        Some(declared) => value::from_value(declared)?,
        None if created.run_id.is_some() => Requirement::NotRequired,
        None => policy.approval.default.clone(),
    };
    Ok(matches!(requirement, Requirement::Rules(_)).then_some(requirement))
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
