//! Queries about one job or run. Each sees every commit acknowledged before it.

use std::collections::{HashMap, hash_map};
use std::{str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::index::Key;
use super::projection::Projection;
use super::{Ledger, RunSummary};
use crate::contract::{Actor, Capability, Content, Id, Job, Outcome, Pin, Policy, SnapshotKind};
use crate::contract::{check_answerer, check_approver, is_ledgers, starters};
use crate::value::{self, Time, is_default};
use crate::{Code, Error, Result};

/// A point in a job's history.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum At {
    #[default]
    Latest,
    /// The job as it last stood at this revision.
    Revision(u64),
    /// After the last event whose time is at or before this one.
    Time(Time),
    /// After every event up to this position in the log.
    Position(u64),
    /// At the latest snapshot of this kind.
    Snapshot(SnapshotKind),
}

/// A field, and the change that last set it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blame {
    pub path: String,
    pub value: Value,
    /// The layer that owns the field. At creation, another may have left a placeholder there.
    pub owner: Option<String>,
    /// Whether an approval covers the field.
    pub covered: bool,
    /// The job's creator left the field out, and it holds the default of this capability.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_of: Option<Pin>,
    pub revision: u64,
    pub actor: String,
    pub layer: String,
    pub reason: String,
    pub at: Time,
    pub position: u64,
}

/// A part of a contract that differs between two points. An absent side has no value there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub path: String,
    #[serde(default, deserialize_with = "value::present", skip_serializing_if = "is_default")]
    pub before: Option<Value>,
    #[serde(default, deserialize_with = "value::present", skip_serializing_if = "is_default")]
    pub after: Option<Value>,
}

impl Ledger {
    /// The position of the last event.
    pub fn position(&self) -> Result<u64> {
        self.read(|projection| Ok(projection.head().position))
    }

    /// The id that the first event gave this ledger.
    pub fn id(&self) -> Result<String> {
        self.read(|projection| Ok(projection.root.catalog.ledger_id.clone()))
    }

    /// A job as it stands now.
    pub fn job(&self, job_id: &Id) -> Result<Job> {
        self.job_at(job_id, At::Latest)
    }

    /// A job as it stood in the past. Its status names the position of the last event that it reflects.
    pub fn job_at(&self, job_id: &Id, at: At) -> Result<Job> {
        self.read(|projection| {
            let record = projection.job_record(job_id)?;
            let latest = record.job().ok_or_else(|| job_id.unknown_job())?;
            let missing = |what: String| Error::new(Code::UnknownRevision, format!("{job_id} {what}"));
            let found = match at {
                At::Latest => Some(latest.clone()),
                At::Revision(revision) if !(1..=latest.revision()).contains(&revision) => {
                    return Err(job_id.unknown_revision(revision, latest.revision()));
                }
                At::Revision(revision) => projection.job_after(job_id, |entry| entry.revision <= revision)?,
                At::Time(time) => projection.job_as_of(job_id, time)?,
                At::Position(position) => {
                    projection.job_after(job_id, |entry| entry.place.position <= position)?
                }
                At::Snapshot(kind) => {
                    let snapshot =
                        latest.snapshot(kind).ok_or_else(|| missing(format!("has no {kind} snapshot")))?;
                    projection.job_after(job_id, |entry| entry.place.position <= snapshot.position)?
                }
            };
            found.ok_or_else(|| {
                missing(format!("did not exist yet; it was created at {}", latest.status.created_at))
            })
        })
    }

    /// What a job produced, if it has finished.
    pub fn outcome(&self, job_id: &Id) -> Result<Option<Arc<Outcome>>> {
        self.read(|projection| outcome(projection, job_id))
    }

    /// Why the rules would refuse this actor's approval of the job as it stands, if they would.
    pub(crate) fn refusal_to_approve(&self, job: &Job, actor: &Actor) -> Result<Option<Error>> {
        let policy = self.policy_of(job)?;
        let starters = self.read(|projection| starters(job, |run_id| projection.run_started(run_id)))?;
        Ok(check_approver(job, actor, &policy, &starters).err())
    }

    /// Why the rules would refuse this actor's answer to the job as it stands, if they would.
    pub(crate) fn refusal_to_answer(&self, job: &Job, actor: &Actor) -> Result<Option<Error>> {
        let policy = self.policy_of(job)?;
        Ok(check_answerer(job, actor, &policy).err())
    }

    /// For each field of a job's contract, who last changed it, when and why.
    pub fn blame(&self, job_id: &Id, at: At) -> Result<Vec<Blame>> {
        let job = self.job_at(job_id, at)?;
        self.read(|projection| {
            let policy = projection.policy_of(&job)?;
            let mut events = HashMap::new();
            let mut blamed = Vec::new();
            for (path, value, position) in job.last_changes()? {
                if let hash_map::Entry::Vacant(slot) = events.entry(position) {
                    let event = projection.job_events_back_from(job_id, position, 1)?.pop();
                    let event = event.ok_or_else(|| job_id.unknown_job())?;
                    slot.insert((defaults_taken(event.content, &policy), event.envelope));
                }
                let (defaults, event) = &events[&position];
                let default_of =
                    value::pointer::ancestors(&path).find_map(|path| defaults.get(path)).cloned();
                blamed.push(Blame {
                    owner: policy.owner(&path).map(str::to_owned),
                    covered: policy.is_covered(&path),
                    default_of,
                    path,
                    value: value.clone(),
                    revision: event.revision.unwrap_or(0),
                    actor: event.actor.clone(),
                    layer: event.layer.clone(),
                    reason: event.reason.clone(),
                    at: event.at,
                    position,
                });
            }
            Ok(blamed)
        })
    }

    /// What differs in a job's contract between two points, apart from the revision number.
    pub fn diff(&self, job_id: &Id, from: At, to: At) -> Result<Vec<FieldChange>> {
        FieldChange::between_jobs(&self.job_at(job_id, from)?, &self.job_at(job_id, to)?)
    }

    /// The run with this id, if there is one. No job has a run's id.
    pub fn run(&self, run_id: &Id) -> Result<Option<RunSummary>> {
        self.read(|projection| run(projection, run_id))
    }

    /// The policy that new jobs get.
    pub fn policy(&self) -> Result<Arc<Policy>> {
        self.read(|projection| projection.policy(projection.current_policy(), false))
    }

    /// The policy that governs a job: the one in force when it was created.
    pub fn policy_of(&self, job: &Job) -> Result<Arc<Policy>> {
        self.read(|projection| projection.policy_of(job))
    }

    /// The latest version of each listed capability, by name.
    pub fn capabilities(&self) -> Result<Vec<Pin>> {
        self.read(|projection| Ok(projection.root.catalog.capabilities.values().cloned().collect()))
    }

    /// A capability by its pin, or the latest listed under a name.
    pub fn capability(&self, name_or_pin: &str) -> Result<Arc<Capability>> {
        self.read(|projection| capability(projection, name_or_pin))
    }
}

/// The same queries for a Tokio task. They never block its thread, and take no other if memory can answer.
impl Ledger {
    pub(crate) async fn position_async(&self) -> Result<u64> {
        self.read_async(&(), |projection, ()| Ok(projection.head().position)).await
    }

    pub(crate) async fn job_async(&self, job_id: &Id) -> Result<Job> {
        self.read_async(job_id, Projection::job).await
    }

    pub(crate) async fn outcome_async(&self, job_id: &Id) -> Result<Option<Arc<Outcome>>> {
        self.read_async(job_id, outcome).await
    }

    pub(crate) async fn policy_of_async(&self, job: &Job) -> Result<Arc<Policy>> {
        self.read_async(job, Projection::policy_of).await
    }

    pub(crate) async fn run_async(&self, run_id: &Id) -> Result<Option<RunSummary>> {
        self.read_async(run_id, run).await
    }

    pub(crate) async fn capability_async(&self, name_or_pin: &str) -> Result<Arc<Capability>> {
        self.read_async(name_or_pin, capability).await
    }

    /// Fails if the ledger cannot be read. It does not wait for another process that keeps a lock.
    pub(crate) async fn check_health_async(&self) -> Result<()> {
        match self.replica().read_memory(|_| Ok(())) {
            Some(health) => health,
            None => self.on_thread(|ledger| ledger.replica().check_health()).await,
        }
    }
}

fn outcome(projection: &mut Projection, job_id: &Id) -> Result<Option<Arc<Outcome>>> {
    let job = projection.job(job_id)?;
    job.contract()?;
    let Some(finish) = job.snapshot(SnapshotKind::Finish) else { return Ok(None) };
    let event = projection.job_events_back_from(job_id, finish.position, 1)?.pop();
    match event.map(|event| event.content) {
        Some(Content::Finish { outcome, .. }) => Ok(Some(outcome)),
        _ => Ok(None),
    }
}

fn run(projection: &mut Projection, run_id: &Id) -> Result<Option<RunSummary>> {
    let record = projection.record(&Key::Run(run_id.clone()))?;
    Ok(record.and_then(|record| record.run().cloned()))
}

fn capability(projection: &mut Projection, name_or_pin: &str) -> Result<Arc<Capability>> {
    let listed = || projection.root.catalog.capabilities.get(name_or_pin).cloned();
    if let Some(pin) = name_or_pin.parse().ok().or_else(listed)
        && let Some(capability) = projection.capability(&pin)?
    {
        return Ok(capability);
    }
    Err(Error::new(Code::UnknownCapability, format!("there is no capability `{name_or_pin}`"))
        .suggest(name_or_pin, projection.root.catalog.capabilities.keys()))
}

/// The inputs that a job's creation filled in, with the capability that they came from.
fn defaults_taken(content: Content, policy: &Policy) -> HashMap<String, Pin> {
    let Content::Contract { contract, defaulted, .. } = content else { return HashMap::new() };
    let pin = policy.pointers.pin_in(&contract);
    defaulted.into_iter().filter_map(|path| Some((path, pin.clone()?))).collect()
}

impl FieldChange {
    /// The parts that differ between two contracts, apart from the ledger's own fields.
    pub(crate) fn between_jobs(before: &Job, after: &Job) -> Result<Vec<Self>> {
        let mut changes = Self::between(before.contract()?, after.contract()?);
        changes.retain(|change| !is_ledgers(&change.path));
        Ok(changes)
    }

    /// The parts that differ between two documents.
    pub fn between(before: &Value, after: &Value) -> Vec<Self> {
        let changes = value::diff(before, after).changes.into_iter();
        changes
            .map(|change| Self {
                before: before.pointer(&change.path).cloned(),
                after: change.value,
                path: change.path,
            })
            .collect()
    }
}

impl FromStr for At {
    type Err = Error;

    /// Reads a revision's number or a snapshot's kind.
    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self::Revision).or_else(|_| text.parse().map(Self::Snapshot)).map_err(|_| {
            Error::new(Code::BadInput, format!("`{text}` is neither a revision nor a snapshot")).with_hint(
                "give a number, or approval, queue, start or finish; to compare two jobs, use --against",
            )
        })
    }
}
