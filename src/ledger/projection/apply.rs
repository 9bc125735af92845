//! Folds events into a projection's own changes, and publishes those as the next view.
//!
//! The view's items belong to its readers too, so changing one copies it. A job's record holds its whole
//! contract, which is too much to copy for each append. So an event is added to such a record only if
//! something looks at the record again. Otherwise publishing adds it, in place.

use std::sync::Arc;

use super::view::Slot;
use super::{Projection, missing};
use crate::Result;
use crate::contract::{Content, Event, EventType, Id, Phase, RunState, Status, Stream};
use crate::ledger::index::{Block, Item, Key, List, ListPage, ListRow, PageHeader, StreamRecord, key_hash};
use crate::ledger::log::{self, Logged};

/// A projection's own version of an item.
pub(super) struct Change {
    pub item: Item,
    /// The position of the last event that changed the item, or 0 if it was only read.
    pub changed_at: u64,
    pending: Option<Addition>,
}

/// An event that is to be added to the record of `stream`.
struct Addition {
    stream: Stream,
    logged: Logged,
    /// Where the commit before the event's ended.
    committed: u64,
}

impl Projection {
    /// Folds in the event after the head. After an error the projection must not be published.
    pub fn apply(&mut self, logged: &Logged) -> Result<()> {
        let event = &*logged.event;
        self.add_to_block(event)?;
        self.add_to_record(&event.stream, logged)?;
        if let Some(run_id) = &event.run_id {
            self.add_to_record(&Stream::Run(run_id.clone()), logged)?;
        }
        self.update_lists(event)?;
        self.update_usage(event)?;
        self.update_offers(event)?;
        self.add_references(logged)?;
        self.note_erasure(event)?;
        self.add_key(logged);
        self.add_content(logged);
        self.root.head = logged.mark();
        if event.end.is_some() {
            self.root.committed = event.position;
        }
        self.folded_bytes += logged.bytes;
        Ok(())
    }

    /// The status of a job whose event was just applied.
    pub fn applied_status(&self, job_id: &Id) -> Option<Status> {
        let change = self.changes.get(&Key::Job(job_id.clone()))?;
        let Item::Record(record) = &change.item else { return None };
        let mut status = record.job()?.status.clone();
        if let Some(addition) = &change.pending {
            status.evolve(&addition.logged.event);
        }
        Some(status)
    }

    /// Makes what was applied part of the latest view. It must be durable, and end with a whole commit.
    pub fn publish(mut self) {
        self.scratch.unwritten.clear();
        *self.projector.scratch.lock() = std::mem::take(&mut self.scratch);
        self.merge();
    }

    /// Ends a query. What it read from the index stays in memory for the next, if there is room.
    pub fn finish(self) {
        if self.changes.is_empty() || !self.projector.is_behind(4) {
            self.merge();
        }
    }

    /// This projection's own version of an item, with every event added.
    pub(super) fn own_change(&mut self, key: &Key) -> Option<&mut Change> {
        let change = self.changes.get_mut(key)?;
        if let Some(addition) = change.pending.take()
            && let Some((chunk_key, chunk)) = addition.add_to(&mut change.item)
        {
            self.insert(chunk_key, chunk.item, chunk.changed_at);
        }
        self.changes.get_mut(key)
    }

    /// An item that exists, for the event at `position` to change.
    pub(super) fn item_mut(&mut self, key: &Key, position: u64) -> Result<&mut Item> {
        let change = self.take_over(key, true)?.ok_or_else(|| missing(key))?;
        change.changed_at = position;
        Ok(&mut change.item)
    }

    pub(super) fn insert(&mut self, key: Key, item: Item, changed_at: u64) {
        self.added_bytes += item.memory_bytes();
        self.changes.insert(key, Change { item, changed_at, pending: None });
    }

    /// Makes an item one of this projection's own, if it exists.
    fn take_over(&mut self, key: &Key, must_exist: bool) -> Result<Option<&mut Change>> {
        if self.changes.contains_key(key) {
            return Ok(self.own_change(key));
        }
        let Some(item) = self.load(key, must_exist)? else { return Ok(None) };
        let change = Change { item, changed_at: 0, pending: None };
        Ok(Some(self.changes.entry(key.clone()).or_insert(change)))
    }

    fn merge(self) {
        if self.changes.is_empty() && self.compiled.is_empty() {
            return;
        }
        let evictions = self.view.evictions;
        // Unless a reader has it too, the view can then be changed in place.
        drop(self.view);
        let mut latest = self.projector.view.lock();
        let view = Arc::make_mut(&mut latest);
        if self.root.head.position > view.root.head.position {
            view.root = self.root;
        }
        view.folded_bytes += self.folded_bytes;
        view.added_bytes += self.added_bytes;
        if !self.compiled.is_empty() {
            Arc::make_mut(&mut view.compiled).extend(self.compiled);
        }
        for (key, Change { item, changed_at, pending }) in self.changes {
            // An item that was only read is out of date if it has changed since, and perhaps been evicted.
            if changed_at == 0 && (view.evictions != evictions || view.items.get(&key).is_some()) {
                continue;
            }
            let slot = view.items.insert(key, Slot { item, changed_at });
            if let Some(addition) = pending
                && let Some((chunk_key, chunk)) = addition.add_to(&mut slot.item)
            {
                view.added_bytes += chunk.item.memory_bytes();
                view.items.insert(chunk_key, chunk);
            }
        }
    }

    fn add_to_block(&mut self, event: &Event) -> Result<()> {
        let number = Block::number_of(event.position);
        if self.root.head.position.is_multiple_of(Block::EVENTS) {
            let block = Arc::new(Block::new(self.root.head));
            self.insert(Key::Block(number), Item::Block(block), event.position);
            self.insert(Key::Offers(number), Item::Offers(Arc::default()), event.position);
        }
        let mut subtrees = Vec::new();
        Arc::make_mut(&mut self.root.frontier).push(&event.hash, |events, root| {
            if events >= Block::EVENTS {
                subtrees.push(root.0);
            }
        });
        if let Item::Block(block) = self.item_mut(&Key::Block(number), event.position)? {
            let block = Arc::make_mut(block);
            block.add(event);
            if !subtrees.is_empty() {
                block.subtrees = subtrees;
            }
        }
        Ok(())
    }

    fn add_to_record(&mut self, stream: &Stream, logged: &Logged) -> Result<()> {
        let Some(key) = Key::record(stream) else { return Ok(()) };
        let position = logged.place.position;
        // A first event needs no index, whose record could only be this one folded further.
        if let Some(first) = StreamRecord::new(&logged.event)
            && *stream == logged.event.stream
            && self.in_memory(&key).is_none()
        {
            self.added_bytes += 4 * logged.bytes;
            self.insert(key.clone(), Item::Record(Arc::new(first)), position);
        }
        let committed = self.root.committed;
        let Some(change) = self.take_over(&key, false)? else {
            return Err(log::damaged(position, "its job or run has no first event"));
        };
        if change.item.position() >= position {
            return Ok(());
        }
        change.changed_at = position;
        let addition = Addition { stream: stream.clone(), logged: logged.clone(), committed };
        if matches!(&change.item, Item::Record(record) if Arc::strong_count(record) > 1) {
            change.pending = Some(addition);
        } else if let Some((chunk_key, chunk)) = addition.add_to(&mut change.item) {
            self.insert(chunk_key, chunk.item, position);
        }
        Ok(())
    }

    fn update_lists(&mut self, event: &Event) -> Result<()> {
        if event.phase.is_some()
            || event.approval.is_some()
            || event.state.is_some()
            || matches!(event.kind, EventType::Created | EventType::RunStarted | EventType::Erased)
            || self.may_change_due_time(event)
        {
            self.update_list_row(&event.stream, event)?;
        }
        // Any event may wake a waiting run, or show that it has read everything.
        if let Some(run_id) = event.run()
            && event.kind != EventType::RunStarted
            && let Some(record) = self.record(&Key::Run(run_id.clone()))?
            && record.run().is_some_and(|run| run.state == RunState::Waiting)
        {
            self.update_list_row(&Stream::Run(run_id.clone()), event)?;
        }
        Ok(())
    }

    /// Whether an event that was just applied changed `/launch` of a started job.
    fn may_change_due_time(&self, event: &Event) -> bool {
        if event.kind != EventType::Changed || !event.touches("/launch") {
            return false;
        }
        let status = event.job_id().and_then(|job_id| self.applied_status(job_id));
        status.is_some_and(|status| status.phase == Phase::Started)
    }

    fn update_list_row(&mut self, stream: &Stream, event: &Event) -> Result<()> {
        let position = event.position;
        let Some(key) = Key::record(stream) else { return Ok(()) };
        let Some(record) = self.record(&key)? else { return Ok(()) };
        let (list, row) = ListRow::of(&record);
        if row.created_position == position {
            let headers = self.root.headers_mut(list);
            match headers.last_mut().filter(|header| header.rows < ListPage::ROWS_MAX) {
                Some(header) => header.rows += 1,
                None => {
                    let key = Key::ListPage(list, headers.len());
                    headers.push(PageHeader { first_position: position, rows: 1, ..PageHeader::default() });
                    self.insert(key, Item::ListPage(Arc::default()), position);
                }
            }
        }
        let number = self.page_number(list, row.created_position);
        let header = &mut self.root.headers_mut(list)[number];
        header.names.add(row.names);
        if event.state.is_some_and(RunState::is_closed) {
            header.last_end_micros = header.last_end_micros.max(event.at.micros());
        }
        self.change_list_page(list, number, position, |page| page.put(row))
    }

    fn change_list_page(
        &mut self,
        list: List,
        number: usize,
        position: u64,
        change: impl FnOnce(&mut ListPage),
    ) -> Result<()> {
        if let Item::ListPage(page) = self.item_mut(&Key::ListPage(list, number), position)? {
            change(Arc::make_mut(page));
            let states = page.states();
            self.root.headers_mut(list)[number].states = states;
        }
        Ok(())
    }

    /// Keeps track of what erasures have left to do, and takes what is pruned off the lists.
    fn note_erasure(&mut self, event: &Event) -> Result<()> {
        let is_blank = event.content == Content::Erased;
        if event.kind == EventType::ArtifactStored && is_blank {
            Arc::make_mut(&mut self.root.unexplained_blanks).insert(event.position);
        }
        let (EventType::Erased, Stream::Job(id) | Stream::Run(id)) = (event.kind, &event.stream) else {
            return Ok(());
        };
        let unexplained = Arc::make_mut(&mut self.root.unexplained_blanks);
        for position in &event.erases {
            unexplained.remove(position);
        }
        if is_blank {
            Arc::make_mut(&mut self.root.half_pruned).remove(id);
        } else if event.pruned {
            Arc::make_mut(&mut self.root.half_pruned).insert(id.clone());
        }
        if !event.pruned {
            return Ok(());
        }
        let work = event.summary.iter().flat_map(|summary| &summary.work);
        let jobs = work.flat_map(|work| &work.jobs).map(|job| (List::Jobs, job.position));
        for (list, created) in self.row_of(&event.stream)?.into_iter().chain(jobs) {
            let number = self.page_number(list, created);
            if number < self.root.headers(list).len() {
                self.change_list_page(list, number, event.position, |page| page.mark_pruned(created))?;
            }
        }
        Ok(())
    }

    fn add_key(&mut self, Logged { event, place, .. }: &Logged) {
        let Some(key) = &event.key else { return };
        match event.job_id() {
            Some(job_id) => {
                if let Some(keys) = self.scratch.keys.get_mut(job_id) {
                    keys.insert(key_hash(key), place.position);
                }
            }
            None => self.insert(Key::request(&event.stream, key), Item::Place(*place), place.position),
        }
    }

    /// Takes in what an event of the ledger's own stream declares or stores.
    fn add_content(&mut self, logged: &Logged) {
        let place = logged.place;
        let catalog = &mut self.root.catalog;
        match &logged.event.content {
            Content::Ledger { ledger_id, .. } => Arc::make_mut(catalog).ledger_id.clone_from(ledger_id),
            Content::Policy { .. } => Arc::make_mut(catalog).policies.push(place),
            Content::Workflow { name, sha256, .. } => {
                Arc::make_mut(catalog).workflows.insert(name.clone(), (*sha256, place));
            }
            Content::Token { token } => {
                Arc::make_mut(catalog).tokens.insert(token.token_id.clone(), (**token).clone());
            }
            Content::Revocation { token_id } => {
                Arc::make_mut(catalog).tokens.remove(token_id);
            }
            Content::Cursor { receiver, position } => {
                Arc::make_mut(catalog).cursors.insert(receiver.clone(), *position);
            }
            Content::Artifact { sha256, .. } => {
                self.insert(Key::Artifact(*sha256), Item::Place(place), place.position);
            }
            Content::Capability { pin, listed, capability } => {
                if *listed {
                    Arc::make_mut(catalog).capabilities.insert(pin.name.clone(), pin.clone());
                }
                self.insert(Key::Capability(pin.digest), Item::Place(place), place.position);
                self.compiled.add_capability(pin.clone(), capability.clone());
            }
            _ => {}
        }
    }
}

impl Addition {
    /// Returns the chunk of history that the event closes, if it closes one.
    fn add_to(self, item: &mut Item) -> Option<(Key, Slot)> {
        let Item::Record(record) = item else { return None };
        let number = record.history.chunks;
        let chunk = Arc::make_mut(record).add(&self.logged, self.committed)?;
        let slot = Slot { item: Item::Chunk(Arc::new(chunk)), changed_at: self.logged.place.position };
        Some((Key::Chunk(self.stream, number), slot))
    }
}
