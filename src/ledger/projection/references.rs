//! Keeps the pages of references, which say what each event names.

use std::sync::Arc;

use super::Projection;
use crate::Result;
use crate::contract::{Content, Event, EventType, Id, needs};
use crate::ledger::index::{Item, Key, ReferencePage, ReferenceRow, Relation, digest_hash, id_hash};
use crate::ledger::log::Logged;
use crate::value::{Digest, from_value};

/// How a run rests on an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inheritance {
    /// It is a fork of that run, or reuses it. It cannot be read without it.
    Shares,
    /// An input's `from` took one of its outputs.
    Copies,
}

impl Projection {
    pub fn reference_page(&mut self, number: u64) -> Result<Arc<ReferencePage>> {
        self.expected(&Key::References(number), |item| match item {
            Item::References(page) => Some(page),
            _ => None,
        })
    }

    /// Adds what an event names. Its record must have it already.
    pub(super) fn add_references(&mut self, Logged { event, place, mentions, .. }: &Logged) -> Result<()> {
        let key = Key::References(ReferencePage::number_of(place.position));
        if self.root.head.position.is_multiple_of(ReferencePage::EVENTS) {
            self.insert(key.clone(), Item::References(Arc::default()), place.position);
        }
        let mut hashes: Vec<_> = mentions.digests.iter().map(digest_hash).collect();
        if let Content::Capability { capability, .. } = &event.content {
            hashes.extend(capability.templates().map(|text| digest_hash(&Digest::of(text))));
        }
        hashes.extend(runs_named(event).iter().map(|(run_id, _)| id_hash(run_id)));
        hashes.extend(self.needs_named(event)?.iter().map(id_hash));
        if hashes.is_empty() {
            return Ok(());
        }
        let kind = match &event.content {
            Content::Artifact { text: Some(_), .. } => Relation::StoresText,
            Content::Artifact { .. } => Relation::StoresBytes,
            Content::Finish { .. } => Relation::Makes,
            _ => Relation::Uses,
        };
        self.added_bytes += size_of_val(hashes.as_slice()) as u64;
        if let Item::References(page) = self.item_mut(&key, place.position)? {
            Arc::make_mut(page).add(ReferenceRow {
                place: *place,
                kind,
                hashes: &hashes,
                folders: mentions.folders,
            });
        }
        Ok(())
    }

    /// What a job outside any run needed when it started. A run's own record tells that of its jobs.
    fn needs_named(&mut self, event: &Event) -> Result<Vec<Id>> {
        let is_start = event.kind == EventType::Started && event.run_id.is_none() && event.caller.is_none();
        let Some(job_id) = event.job_id().filter(|_| is_start) else { return Ok(Vec::new()) };
        let record = self.job_record(job_id)?;
        let Some(job) = record.job() else { return Ok(Vec::new()) };
        let Ok(contract) = job.contract() else { return Ok(Vec::new()) };
        Ok(needs(contract, &*self.policy_of(job)?).unwrap_or_default())
    }
}

/// The runs that a run rests on, if this is its first event.
pub(in crate::ledger) fn runs_named(event: &Event) -> Vec<(Id, Inheritance)> {
    let (EventType::RunStarted, Content::Run(start)) = (event.kind, &event.content) else {
        return Vec::new();
    };
    let mut named = Vec::from(["fork", "reuse"].map(|key| (&start[key]["run_id"], Inheritance::Shares)));
    for run_ids in start["sources"].as_object().into_iter().flat_map(|sources| sources.values()) {
        named.extend(run_ids.as_array().into_iter().flatten().map(|run_id| (run_id, Inheritance::Copies)));
    }
    named.retain(|(run_id, _)| run_id.is_string());
    named.into_iter().filter_map(|(run_id, how)| Some((from_value(run_id).ok()?, how))).collect()
}
