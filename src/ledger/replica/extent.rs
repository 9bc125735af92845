//! Reads the whole log beside its writers, trusting no projection.

use super::Replica;
use crate::Result;
use crate::ledger::last_ack::Ack;
use crate::ledger::log::{Logged, Mark, Reader};
use crate::ledger::projection::lost_events;
use crate::ledger::store::{Purpose, Store, require_generation};

/// The log as it stood, durably, at one moment.
pub(in crate::ledger) struct Extent<'a> {
    pub store: &'a dyn Store,
    pub end: u64,
    pub generation: u64,
    /// The last commit that anyone noted as acknowledged.
    ack: Ack,
}

impl Replica {
    pub fn extent(&self) -> Result<Extent<'_>> {
        let store = &*self.store;
        let _lock = self.lock_log(Purpose::Read)?;
        let generation = store.generation()?;
        let end = store.end()?;
        store.sync()?;
        Ok(Extent { store, end, generation, ack: self.last_ack() })
    }
}

impl Extent<'_> {
    /// Passes each whole commit after `from` and its lines to `visit`, and returns the point after the last.
    pub fn read(&self, from: Mark, mut visit: impl FnMut(Vec<Logged>, &[u8]) -> Result<()>) -> Result<Mark> {
        let mut head = from;
        let mut reader = Reader::new(self.store, head, self.end);
        let mut commit = Vec::new();
        let mut lines = Vec::new();
        while let Some(logged) = reader.next_event()? {
            let mark = logged.mark();
            let is_last = logged.event.end.is_some();
            if self.ack.contradicts(mark.position, &mark.hash) {
                return Err(lost_events(mark.position));
            }
            commit.push(logged);
            lines.extend_from_slice(reader.line());
            if is_last {
                visit(std::mem::take(&mut commit), &lines)?;
                lines.clear();
                head = mark;
            }
        }
        if head.position < self.ack.position {
            return Err(lost_events(reader.mark().position + 1));
        }
        Ok(head)
    }

    /// Passes on what reading the extent gave, unless an erasure has made it meaningless.
    pub fn unless_erased<T>(&self, result: Result<T>) -> Result<T> {
        require_generation(self.store, self.generation).and(result)
    }
}
