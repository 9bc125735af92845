//! Works out what the projections will be after an erasure, without folding the log again.
//!
//! Only three kinds of item depend on values that an erasure removes: a job's record with its chunks, the place of
//! a small artifact, and a page of references. Every other item is the same once the `erased` event is folded,
//! whether or not the events before it had their content. `verify` compares the result with a fresh fold.

use std::sync::Arc;

use super::Projection;
use crate::Result;
use crate::contract::{Content, Id};
use crate::ledger::HashMap;
use crate::ledger::index::{Item, Key, ReferencePage, Remainder, StreamRecord};
use crate::ledger::log::{self, Logged, Mark, Place};
use crate::value::Digest;

/// What an erasure is about to do.
pub(in crate::ledger) struct Forgetting<'a> {
    /// Its own events, which follow the head.
    pub erasures: &'a [Logged],
    /// The earlier events of its subjects, in the log's order for each job.
    pub subject_places: &'a [Place],
    /// The sorted positions of all the lines that lose their content.
    pub blanked: &'a [u64],
    pub artifacts: &'a [Digest],
}

impl Projection {
    /// What the index is to hold afterwards, if there is an index. Needs the log's lock.
    pub fn remainder(mut self, forgetting: &Forgetting) -> Result<Option<Remainder>> {
        let Some(timeout) = self.index_timeout.filter(|_| self.projector.index.exists()) else {
            return Ok(None);
        };
        self.projector.update_index(timeout)?;
        let erasures: Vec<_> = forgetting.erasures.iter().map(Logged::erased).collect();
        for erasure in &erasures {
            self.apply(erasure)?;
        }
        let mut removed = self.refold_jobs(forgetting.subject_places, &erasures)?;
        removed.extend(forgetting.artifacts.iter().copied().map(Key::Artifact));
        self.drop_references(forgetting.blanked)?;

        let changed = self.changed_items();
        let store = self.store();
        let index = self.projector.index.ask(timeout, |index| Ok(index.clone()))?;
        index.remainder(&changed, &removed, &self.root, store).map(Some)
    }

    /// Folds the jobs among these events again, as if they had no content. Returns the keys of their old chunks.
    fn refold_jobs(&mut self, places: &[Place], erasures: &[Logged]) -> Result<Vec<Key>> {
        let store = self.projector.store.clone();
        let head = self.head().position;
        let earlier = log::read_parts(&*store, places, |parts, place| {
            let logged = parts.logged(&Mark::default(), *place, &*store)?;
            Ok(if logged.event.content == Content::None { logged } else { logged.erased() })
        });
        let mut records = HashMap::<Id, StreamRecord>::default();
        let mut old_chunks = Vec::new();
        for logged in earlier.chain(erasures.iter().cloned().map(Ok)) {
            let logged = logged?;
            let stream = &logged.event.stream;
            let Some(job_id) = logged.event.job_id() else { continue };
            if let Some(first) = StreamRecord::new(&logged.event) {
                for number in 0..self.job_record(job_id)?.history.chunks {
                    let key = Key::Chunk(stream.clone(), number);
                    self.changes.remove(&key);
                    old_chunks.push(key);
                }
                records.insert(job_id.clone(), first);
            }
            let Some(record) = records.get_mut(job_id) else { continue };
            let number = record.history.chunks;
            if let Some(chunk) = record.add(&logged, 0) {
                self.insert(Key::Chunk(stream.clone(), number), Item::Chunk(Arc::new(chunk)), head);
            }
        }
        for (job_id, record) in records {
            self.insert(Key::Job(job_id), Item::Record(Arc::new(record)), head);
        }
        Ok(old_chunks)
    }

    fn drop_references(&mut self, positions: &[u64]) -> Result<()> {
        let head = self.head().position;
        for within in positions.chunk_by(|a, b| ReferencePage::number_of(*a) == ReferencePage::number_of(*b))
        {
            let number = ReferencePage::number_of(within[0]);
            let page = self.reference_page(number)?.without(within);
            self.insert(Key::References(number), Item::References(Arc::new(page)), head);
        }
        Ok(())
    }

    fn changed_items(&mut self) -> Vec<(Key, Item)> {
        // Adding a pending event may close a chunk, which is a change too.
        for key in self.changes.keys().cloned().collect::<Vec<_>>() {
            self.own_change(&key);
        }
        let changed = self.changes.iter().filter(|(_, change)| change.changed_at > 0);
        changed.map(|(key, change)| (key.clone(), change.item.clone())).collect()
    }
}
