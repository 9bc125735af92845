//! Finds events and past states in one job's or run's history.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::{HashMap, Projection};
use crate::Result;
use crate::contract::{Event, Id, Job, Stream};
use crate::ledger::index::{Chunk, Entry, Item, Key, StreamRecord, key_hash};
use crate::value::Time;

impl Projection {
    /// The job after the last of its events that `is_included` accepts, which must be a prefix of them.
    pub fn job_after(&mut self, job_id: &Id, is_included: impl Fn(&Entry) -> bool) -> Result<Option<Job>> {
        let stream = Stream::Job(job_id.clone());
        let record = self.job_record(job_id)?;
        if record.history.open.last().is_some_and(&is_included) {
            return Ok(record.job().cloned());
        }
        let number = self.first_chunk_beyond(&stream, &record, &is_included)?;
        let mut job = match number.checked_sub(1) {
            Some(previous) => self.chunk(&stream, &record, previous)?.checkpoint.clone(),
            None => None,
        };
        for entry in
            self.chunk(&stream, &record, number)?.entries.iter().take_while(|entry| is_included(entry))
        {
            let event = self.event(&entry.place)?;
            job.get_or_insert_with(|| Job::blank(job_id, &event)).evolve(&event);
        }
        Ok(job)
    }

    /// The job after the last of its events whose time is at or before `time`.
    pub fn job_as_of(&mut self, job_id: &Id, time: Time) -> Result<Option<Job>> {
        let is_in_time = |entry: &Entry| entry.at_micros <= time.micros();
        let record = self.job_record(job_id)?;
        if self.head().ordered_from <= record.history.first_position {
            return self.job_after(job_id, is_in_time);
        }
        // The clock has been set back since the job was created, so its times may be out of order.
        let mut position = 0;
        let find = |entry: &Entry| {
            if !is_in_time(entry) {
                return ControlFlow::Continue(());
            }
            position = entry.place.position;
            ControlFlow::Break(())
        };
        self.walk(&Stream::Job(job_id.clone()), &record, |_| true, true, find)?;
        self.job_after(job_id, |entry| entry.place.position <= position)
    }

    /// Visits a stream's entries after those that `is_before` accepts, which must be a prefix of them.
    /// With `backwards`, it visits that prefix instead, newest first.
    pub fn walk(
        &mut self,
        stream: &Stream,
        record: &StreamRecord,
        is_before: impl Fn(&Entry) -> bool,
        backwards: bool,
        mut visit: impl FnMut(&Entry) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut number = Some(self.first_chunk_beyond(stream, record, &is_before)?);
        while let Some(current) = number.filter(|number| *number <= record.history.chunks) {
            let chunk = self.chunk(stream, record, current)?;
            let (before, after) = chunk.entries.split_at(chunk.entries.partition_point(&is_before));
            let visited = if backwards {
                before.iter().rev().try_for_each(&mut visit)
            } else {
                after.iter().try_for_each(&mut visit)
            };
            if visited.is_break() {
                break;
            }
            number = if backwards { current.checked_sub(1) } else { Some(current + 1) };
        }
        Ok(())
    }

    /// Up to `limit` of a job's events, from the one at `position` backwards.
    pub fn job_events_back_from(&mut self, job_id: &Id, position: u64, limit: usize) -> Result<Vec<Event>> {
        let stream = Stream::Job(job_id.clone());
        let record = self.job_record(job_id)?;
        let mut places = Vec::new();
        self.walk(
            &stream,
            &record,
            |entry| entry.place.position <= position,
            true,
            |entry| {
                places.push(entry.place);
                if places.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            },
        )?;
        places.iter().map(|place| self.event(place)).collect()
    }

    /// A run's first event.
    pub fn run_started(&mut self, run_id: &Id) -> Result<Event> {
        let record = self.record(&Key::Run(run_id.clone()))?.ok_or_else(|| run_id.unknown_run())?;
        let chunk = self.chunk(&Stream::Run(run_id.clone()), &record, 0)?;
        self.event(&chunk.entries.first().ok_or_else(|| run_id.unknown_run())?.place)
    }

    /// The event that was recorded under an idempotency key.
    pub fn keyed_event(&mut self, stream: &Stream, key: &str) -> Result<Option<Event>> {
        let event = match stream {
            Stream::Job(job_id) => match self.keyed_position(job_id, key)? {
                Some(position) => self.job_events_back_from(job_id, position, 1)?.pop(),
                None => None,
            },
            Stream::Run(_) | Stream::Ledger => {
                self.place(&Key::request(stream, key))?.map(|place| self.event(&place)).transpose()?
            }
        };
        Ok(event.filter(|event| event.key.as_deref() == Some(key)))
    }

    fn keyed_position(&mut self, job_id: &Id, key: &str) -> Result<Option<u64>> {
        if !self.scratch.keys.contains_key(job_id) {
            let record = self.record(&Key::Job(job_id.clone()))?;
            let Some(record) = record.filter(|record| record.history.has_keys) else { return Ok(None) };
            let mut keys = HashMap::default();
            self.walk(
                &Stream::Job(job_id.clone()),
                &record,
                |_| false,
                false,
                |entry| {
                    keys.extend(entry.key_hash.map(|hash| (hash, entry.place.position)));
                    ControlFlow::Continue(())
                },
            )?;
            self.scratch.keys.insert(job_id.clone(), keys);
        }
        Ok(self.scratch.keys[job_id].get(&key_hash(key)).copied())
    }

    /// The number of the first chunk that does not lie wholly within the prefix that `is_before` accepts.
    fn first_chunk_beyond(
        &mut self,
        stream: &Stream,
        record: &StreamRecord,
        is_before: impl Fn(&Entry) -> bool,
    ) -> Result<u64> {
        let mut low = 0;
        let mut high = record.history.chunks;
        if record.history.open.first().is_some_and(&is_before) {
            return Ok(high);
        }
        while low < high {
            let middle = low.midpoint(high);
            if self.chunk(stream, record, middle)?.entries.last().is_some_and(&is_before) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// A closed chunk or, after the last of those, the open one.
    fn chunk(&mut self, stream: &Stream, record: &StreamRecord, number: u64) -> Result<Arc<Chunk>> {
        if number >= record.history.chunks {
            return Ok(Arc::new(Chunk { entries: record.history.open.clone(), checkpoint: None }));
        }
        self.expected(&Key::Chunk(stream.clone(), number), |item| {
            if let Item::Chunk(chunk) = item { Some(chunk) } else { None }
        })
    }
}
