//! The jobs on offer to outside workers, by queue and by the position at which each was queued.
//!
//! Each block of positions has one page, for the jobs that were queued within it. The directory says
//! which pages have something for a queue, so a search reads no page in vain.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::contract::Id;

/// The jobs that were queued within one block of positions, and are still on offer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct OfferPage {
    /// By the queue's key, and then by position. No queue is empty.
    queues: BTreeMap<String, BTreeMap<u64, Id>>,
}

/// The pairs of a queue and a page that holds offers in it. A queue is known here by a hash of its key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct OfferDirectory {
    by_queue: BTreeSet<(u32, u64)>,
    by_page: BTreeMap<u64, Vec<u32>>,
}

impl OfferPage {
    /// The offers in `queue` from position `first` on, oldest first.
    pub fn offers(&self, queue: &str, first: u64) -> impl Iterator<Item = (&u64, &Id)> {
        self.queues.get(queue).into_iter().flat_map(move |offers| offers.range(first..))
    }

    /// The queue that holds the offer at `position`, if there is one.
    pub fn queue_at(&self, position: u64) -> Option<&str> {
        let found = self.queues.iter().find(|(_, offers)| offers.contains_key(&position));
        found.map(|(queue, _)| queue.as_str())
    }

    /// Puts the job that was queued at `position` into `queue` alone, or withdraws it.
    pub fn set(&mut self, position: u64, job_id: &Id, queue: Option<&str>) {
        self.queues.retain(|_, offers| {
            offers.remove(&position);
            !offers.is_empty()
        });
        if let Some(queue) = queue {
            self.queues.entry(queue.to_owned()).or_default().insert(position, job_id.clone());
        }
    }

    /// The position of the newest offer, or 0.
    pub fn last_position(&self) -> u64 {
        self.queues.values().filter_map(|offers| offers.keys().next_back().copied()).max().unwrap_or(0)
    }

    pub fn count(&self) -> usize {
        self.queues.values().map(BTreeMap::len).sum()
    }

    fn queue_hashes(&self) -> impl Iterator<Item = u32> {
        self.queues.keys().map(|queue| queue_hash(queue))
    }
}

impl OfferDirectory {
    /// The number of the first page from `first` on that may hold offers in `queue`.
    pub fn next_page(&self, queue: &str, first: u64) -> Option<u64> {
        let hash = queue_hash(queue);
        self.by_queue.range((hash, first)..=(hash, u64::MAX)).next().map(|(_, number)| *number)
    }

    pub fn has_offers_in(&self, number: u64) -> bool {
        self.by_page.contains_key(&number)
    }

    /// Whether the directory lists exactly the queues of this page.
    pub fn describes(&self, number: u64, page: &OfferPage) -> bool {
        self.by_page.get(&number).into_iter().flatten().copied().eq(page.queue_hashes())
    }

    /// Lists exactly the queues of this page.
    pub fn update(&mut self, number: u64, page: &OfferPage) {
        for hash in self.by_page.remove(&number).unwrap_or_default() {
            self.by_queue.remove(&(hash, number));
        }
        for hash in page.queue_hashes() {
            self.by_queue.insert((hash, number));
            self.by_page.entry(number).or_default().push(hash);
        }
    }
}

fn queue_hash(queue: &str) -> u32 {
    crc32fast::hash(queue.as_bytes())
}
