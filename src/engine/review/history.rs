//! How a job came to be as it is: the points with which to compare it, and the edits since each.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compare::differences;
use super::covered::Covered;
use super::texts::Texts;
use super::{Reviewer, RunFacts, UnifiedDiff};
use crate::contract::{Envelope, EventType, Id, Job};
use crate::ledger::{At, Filter, Ledger};
use crate::value::{self, pointer, words};
use crate::{Result, engine};

/// The most edits that one comparison lists. The others are counted.
const EDITS_MAX: usize = 100;
/// Bounds the work on single edits, as the weight of the contracts that are read and of their differences.
const EDITS_BYTES_MAX: usize = 16 << 20;

/// The comparison with an earlier contract: the job's own, or that of an earlier job of its step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Since {
    pub job_id: Id,
    pub revision: u64,
    pub baseline: Baseline,
    /// The decision, with its reason; or the creation, for `written`.
    pub event: Option<Envelope>,
    /// The revision at which the comparison ends, if that is not the latest.
    pub until: Option<u64>,
    /// What differs in the end. A change that was changed back shows only among `edits`.
    pub differences: Vec<UnifiedDiff>,
    /// The latest 100 events that wrote a covered field in between, newest first. After an earlier job,
    /// it is this job's creation.
    pub edits: Vec<Amendment>,
    /// How many more such events each actor has.
    pub earlier_edits: BTreeMap<String, u64>,
}

/// An event that wrote a covered field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Amendment {
    #[serde(flatten)]
    pub event: Envelope,
    /// What it changed. `null` if it is the comparison's only edit, or if the edits are too large to compare
    /// one by one.
    pub differences: Option<Vec<UnifiedDiff>>,
}

words! {
    /// What a comparison starts from.
    #[non_exhaustive]
    Baseline {
        /// The job as the engine, or whoever created it, wrote it.
        Written = "written",
        Approved = "approved",
        Rejected = "rejected",
        Revoked = "revoked",
        /// The last job of the step, on which nobody decided.
        Replaced = "replaced",
        /// A revision that the caller named.
        Shown = "shown",
    }
}

/// One job's past, up to the state that is being reviewed.
pub(super) struct History<'a> {
    reviewer: &'a Reviewer<'a>,
    ledger: &'a Ledger,
    job: &'a Job,
    covered: &'a Covered,
    run: &'a RunFacts,
    /// The events that wrote a covered field, oldest first. The first is the creation.
    writes: Vec<Envelope>,
    last_decision: Option<Envelope>,
}

impl Since {
    /// What the comparison is, in words, within the review of `job_id`.
    pub(crate) fn heading(&self, job_id: &Id) -> String {
        let earlier = if self.job_id == *job_id {
            format!("revision {}", self.revision)
        } else {
            self.job_id.to_string()
        };
        let start = match self.baseline {
            Baseline::Written => "the job was written".to_owned(),
            Baseline::Approved => format!("{earlier} was approved"),
            Baseline::Rejected => format!("{earlier} was rejected"),
            Baseline::Revoked => format!("the approval of {earlier} was revoked"),
            Baseline::Replaced => format!("{earlier}, which this job replaces"),
            Baseline::Shown => format!("{earlier}, which you were shown"),
        };
        match self.until {
            Some(until) => format!("What changed after {start}, up to revision {until}"),
            None => format!("What changed since {start}"),
        }
    }

    /// The edits that are not listed, in words, if there are any.
    pub(crate) fn unlisted(&self) -> Option<String> {
        if self.earlier_edits.is_empty() {
            return None;
        }
        let counts = self.earlier_edits.iter().map(|(actor, count)| format!("{count} by {actor}"));
        Some(format!("Earlier changes, which the job's log lists: {}", crate::error::listed(counts)))
    }
}

impl<'a> History<'a> {
    pub fn read(
        reviewer: &'a Reviewer<'a>,
        job: &'a Job,
        covered: &'a Covered,
        run: &'a RunFacts,
    ) -> Result<Self> {
        let ledger = reviewer.ledger;
        let mut writes = Vec::new();
        let mut last_decision = None;
        // Whatever is recorded while the review is made belongs to a later one.
        ledger.scan(&Filter { before: Some(job.status.position + 1), ..Filter::of(job.id()) }, |event| {
            if event.covered || event.kind == EventType::Created {
                writes.push(event.envelope.clone());
            } else if decided(event.kind).is_some() {
                last_decision = Some(event.envelope.clone());
            }
            ControlFlow::Continue(())
        })?;
        Ok(Self { reviewer, ledger, job, covered, run, writes, last_decision })
    }

    pub fn covered_revision(&self) -> u64 {
        self.writes.last().map_or(1, revision_of)
    }

    pub fn since_revision(&self, revision: u64) -> Result<Since> {
        if revision > self.job.revision() {
            return Err(self.job.id().unknown_revision(revision, self.job.revision()));
        }
        self.own(Baseline::Shown, None, revision, None)
    }

    /// Compares with the last decision on this work, or else with the job that this one replaces.
    pub fn since_last_decision(&self) -> Result<Option<Since>> {
        if let Some(event) = &self.last_decision
            && let Some(baseline) = decided(event.kind)
        {
            return self.own(baseline, Some(event), revision_of(event), None).map(Some);
        }
        let mut replaced = None;
        for job_id in &self.run.predecessors {
            let earlier = self.ledger.job(job_id)?;
            if earlier.status.erased {
                continue;
            }
            if let Some((baseline, event)) = last_decision(self.ledger, job_id)? {
                let earlier = self.ledger.job_at(job_id, At::Position(event.position))?;
                return self.after_predecessor(baseline, Some(event), &earlier).map(Some);
            }
            replaced.get_or_insert(earlier);
        }
        replaced.map(|earlier| self.after_predecessor(Baseline::Replaced, None, &earlier)).transpose()
    }

    /// Compares the job as it was written with the point from which the `others` take over. `None` if no
    /// covered field was changed in between.
    pub fn amendments_before<'s>(&self, others: impl Iterator<Item = &'s Since>) -> Result<Option<Since>> {
        let own = others.filter(|other| other.job_id == *self.job.id());
        let until = own.map(|other| other.revision).min().filter(|until| *until < self.covered_revision());
        let written = self.written_revision();
        if self.edits(written, until).is_empty() {
            return Ok(None);
        }
        self.own(Baseline::Written, self.writes.first(), written, until).map(Some)
    }

    /// The engine writes a run's checkout as a second revision, in the commit that creates the job.
    fn written_revision(&self) -> u64 {
        let [created, second, ..] = &self.writes[..] else { return 1 };
        let is_checkout = |path: &String| pointer::is_within(path, engine::CHECKOUT) || path == "/settings";
        let is_engines = self.run.has_checkout && second.actor == created.actor && revision_of(second) == 2;
        if is_engines && second.paths.iter().all(is_checkout) { 2 } else { 1 }
    }

    /// The writes after one revision, up to another or to the end.
    fn edits(&self, after: u64, until: Option<u64>) -> &[Envelope] {
        let up_to = |revision| self.writes.partition_point(|event| revision_of(event) <= revision);
        let end = until.map_or(self.writes.len(), up_to);
        &self.writes[up_to(after).min(end)..end]
    }

    fn own(
        &self,
        baseline: Baseline,
        event: Option<&Envelope>,
        revision: u64,
        until: Option<u64>,
    ) -> Result<Since> {
        let all = self.edits(revision, until);
        let (earlier, listed) = all.split_at(all.len().saturating_sub(EDITS_MAX));
        let mut since = Since {
            job_id: self.job.id().clone(),
            revision,
            baseline,
            event: event.cloned(),
            until,
            differences: Vec::new(),
            edits: self.one_by_one(listed)?,
            earlier_edits: BTreeMap::new(),
        };
        for event in earlier {
            *since.earlier_edits.entry(event.actor.clone()).or_default() += 1;
        }
        if !all.is_empty() {
            let end = until.map(|until| self.covered_at(until)).transpose()?;
            let end = end.as_ref().unwrap_or(self.covered);
            since.differences = differences(&mut Texts::new(self.ledger), &self.covered_at(revision)?, end);
        }
        Ok(since)
    }

    fn after_predecessor(&self, baseline: Baseline, event: Option<Envelope>, earlier: &Job) -> Result<Since> {
        let covered = self.reviewer.covered(earlier, self.run.edition)?;
        Ok(Since {
            job_id: earlier.id().clone(),
            revision: earlier.revision(),
            baseline,
            event,
            until: None,
            differences: differences(&mut Texts::new(self.ledger), &covered, self.covered),
            edits: self.one_by_one(self.edits(0, Some(1)))?,
            earlier_edits: BTreeMap::new(),
        })
    }

    /// Consecutive writes, newest first. If there are several, each comes with what it changed.
    fn one_by_one(&self, events: &[Envelope]) -> Result<Vec<Amendment>> {
        let newest_first = events.iter().rev();
        let mut edits: Vec<_> =
            newest_first.map(|event| Amendment { event: event.clone(), differences: None }).collect();
        let [_, .., newest] = events else { return Ok(edits) };
        let mut texts = Texts::new(self.ledger);
        let mut after = self.covered_at(revision_of(newest))?;
        let mut spent_bytes = 0;
        for edit in &mut edits {
            let before = self.covered_at(revision_of(&edit.event) - 1)?;
            let found = differences(&mut texts, &before, &after);
            spent_bytes += before.fields.values().map(|field| value::weight(&field.value)).sum::<usize>();
            spent_bytes += found.iter().map(|one| one.name.len() + one.diff.len()).sum::<usize>();
            edit.differences = Some(found);
            if spent_bytes > EDITS_BYTES_MAX {
                break;
            }
            after = before;
        }
        Ok(edits)
    }

    fn covered_at(&self, revision: u64) -> Result<Covered> {
        let job = self.ledger.job_at(self.job.id(), At::Revision(revision))?;
        self.reviewer.covered(&job, self.run.edition)
    }
}

fn revision_of(event: &Envelope) -> u64 {
    event.revision.unwrap_or(1)
}

/// The decision that an event of this type records, if it records one.
fn decided(kind: EventType) -> Option<Baseline> {
    match kind {
        EventType::Approved => Some(Baseline::Approved),
        EventType::Rejected => Some(Baseline::Rejected),
        EventType::Revoked => Some(Baseline::Revoked),
        _ => None,
    }
}

fn last_decision(ledger: &Ledger, job_id: &Id) -> Result<Option<(Baseline, Envelope)>> {
    let mut found = None;
    ledger.scan(&Filter { newest_first: true, ..Filter::of(job_id) }, |event| {
        found = decided(event.kind).map(|baseline| (baseline, event.envelope.clone()));
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(found)
}
