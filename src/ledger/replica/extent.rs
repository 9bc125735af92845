//! Reads the whole log beside its writers, trusting no projection.

use crate::ledger::log::{Logged, Mark, Reader};
use crate::ledger::projection::lost_events;
use crate::ledger::replica::Shared;
use crate::ledger::store::{Purpose, Store, require_generation};
use crate::{Result, value::Digest};

/// The log as it stood, durably, at one moment.
pub(in crate::ledger) struct Extent<'a> {
    pub store: &'a dyn Store,
    pub end: u64,
    pub generation: u64,
    /// The last commit that anyone noted as acknowledged.
    witnessed: (u64, Digest),
}

impl Shared {
    pub fn extent(&self) -> Result<Extent<'_>> {
        let (store, _lock) = (&*self.store, self.lock_log(Purpose::Read)?);
        let (generation, end) = (store.generation()?, store.end()?);
        store.sync()?;
        Ok(Extent { store, end, generation, witnessed: self.witnessed().unwrap_or_default() })
    }
}

impl Extent<'_> {
    /// Passes each whole commit and its lines to `visit`, and returns the point after the last.
    pub fn read(&self, mut visit: impl FnMut(Vec<Logged>, &[u8]) -> Result<()>) -> Result<Mark> {
        let (mut reader, mut head) = (Reader::new(self.store, Mark::default(), self.end), Mark::default());
        let (mut commit, mut lines) = (Vec::new(), Vec::new());
        while let Some(logged) = reader.next_event()? {
            let (mark, is_last) = (logged.mark(), logged.event.end.is_some());
            if mark.position == self.witnessed.0 && mark.hash != self.witnessed.1 {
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
        match head.position < self.witnessed.0 {
            true => Err(lost_events(reader.mark().position + 1)),
            false => Ok(head),
        }
    }

    /// Passes on what reading the extent gave, unless an erasure has made it meaningless.
    pub fn unless_erased<T>(&self, result: Result<T>) -> Result<T> {
        require_generation(self.store, self.generation).and(result)
    }
}
