//! Keeps the pages of offers in step with the jobs, and reads them.
//!
//! A job's record and a page may each be ahead of the head. So no step here depends on what a job was before
//! the event: it makes the pages agree with the record as it is, which is safe to repeat.

use std::sync::Arc;

use super::Projection;
use crate::Result;
use crate::contract::{Event, EventType, Id, Job, Lease, Phase, SnapshotKind};
use crate::ledger::index::{Block, Item, Key, OfferPage};

impl Projection {
    /// Up to `limit` of the offers in the queue with the key `queue`, beyond the position `after`.
    pub fn offers(&mut self, queue: &str, after: u64, limit: usize) -> Result<Vec<(u64, Id)>> {
        let first = after.saturating_add(1);
        let head = self.head().position;
        let mut found = Vec::new();
        let mut next_number = Block::number_of(first);
        while found.len() < limit
            && let Some(number) = self.root.offers.next_page(queue, next_number)
        {
            let page = self.offer_page(number)?;
            let offers = page.offers(queue, first).take_while(|(position, _)| **position <= head);
            for (position, job_id) in offers.take(limit - found.len()) {
                found.push((*position, job_id.clone()));
            }
            next_number = number + 1;
        }
        Ok(found)
    }

    /// Offers, moves or withdraws the job of an event that its record already has.
    pub(super) fn update_offers(&mut self, event: &Event) -> Result<()> {
        let may_move =
            event.kind == EventType::Changed && (event.touches("/dispatch") || event.touches("/capability"));
        let may_enter_or_leave = event.phase.is_some() && event.kind != EventType::Created;
        let Some(job_id) = event.job_id().filter(|_| may_move || may_enter_or_leave) else { return Ok(()) };
        let record = self.job_record(job_id)?;
        let Some(job) = record.job() else { return Ok(()) };
        let queue = self.queue_of(job)?;
        let last_queued = job.snapshot(SnapshotKind::Queue).map(|snapshot| snapshot.position);
        for snapshot in &job.status.snapshots {
            if snapshot.kind == SnapshotKind::Queue && snapshot.position <= event.position {
                let queue = if Some(snapshot.position) == last_queued { queue.as_deref() } else { None };
                self.set_offer(snapshot.position, job_id, queue, event.position)?;
            }
        }
        Ok(())
    }

    /// The key of the queue in which a job is on offer. Outside a run, its capability may name the queue.
    fn queue_of(&mut self, job: &Job) -> Result<Option<String>> {
        if job.status.phase != Phase::Queued || job.status.erased {
            return Ok(None);
        }
        let contract = job.contract()?;
        let key = |queue: &str| Lease::queue_key(queue).into_owned();
        if let Some(queue) = contract["dispatch"]["queue"].as_str() {
            return Ok(Some(key(queue)));
        }
        if !job.status.has_default_fields()
            && let Some(Ok(pin)) = contract["capability"].as_str().map(str::parse)
            && let Some(capability) = self.capability(&pin)?
        {
            return Ok(capability.worker.as_deref().map(key));
        }
        Ok(None)
    }

    fn set_offer(&mut self, queued_at: u64, job_id: &Id, queue: Option<&str>, position: u64) -> Result<()> {
        let number = Block::number_of(queued_at);
        if queue.is_none() && !self.root.offers.has_offers_in(number) {
            return Ok(());
        }
        let Item::Offers(page) = self.item_mut(&Key::Offers(number), position)? else { return Ok(()) };
        if page.queue_at(queued_at) != queue {
            Arc::make_mut(page).set(queued_at, job_id, queue);
        }
        // A page that is ahead may differ from the directory even though this event did not change it.
        let page = page.clone();
        if !self.root.offers.describes(number, &page) {
            Arc::make_mut(&mut self.root.offers).update(number, &page);
        }
        Ok(())
    }

    fn offer_page(&mut self, number: u64) -> Result<Arc<OfferPage>> {
        self.expected(&Key::Offers(number), |item| match item {
            Item::Offers(page) => Some(page),
            _ => None,
        })
    }
}
