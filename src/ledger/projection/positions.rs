//! Finds lines by their positions or offsets, from the points at which the blocks start.

use std::ops::ControlFlow;

use super::Projection;
use crate::Result;
use crate::contract::Stream;
use crate::ledger::index::{Block, Entry, Key};
use crate::ledger::log::{Mark, Place, Reader};

impl Projection {
    /// The places of the events at `positions`, which are sorted and within the log.
    pub fn places_at(&mut self, positions: &[u64]) -> Result<Vec<Place>> {
        let mut places = Vec::with_capacity(positions.len());
        for within in positions.chunk_by(|a, b| Block::number_of(*a) == Block::number_of(*b)) {
            let start = self.block(Block::number_of(within[0]))?.start;
            let mut reader = Reader::new(self.store(), start, self.head().offset);
            while reader.mark().position < within[within.len() - 1] {
                let place = reader.expect_with(|_, place| Ok(place))?;
                if within.binary_search(&place.position).is_ok() {
                    places.push(place);
                }
            }
        }
        Ok(places)
    }

    /// The places of all the events of a job, or of a run and its jobs, oldest first.
    pub fn places_of(&mut self, stream: &Stream) -> Result<Vec<Place>> {
        let mut places = Vec::new();
        if let Some(record) = Key::record(stream).map_or(Ok(None), |key| self.record(&key))? {
            let keep = |entry: &Entry| {
                places.push(entry.place);
                ControlFlow::Continue(())
            };
            self.walk(stream, &record, |_| false, false, keep)?;
        }
        Ok(places)
    }

    /// The last point at or before `offset` at which a block starts.
    pub fn block_start_before(&mut self, offset: u64) -> Result<Mark> {
        let mut found = Mark::default();
        let mut low = 0;
        let mut high = Block::number_of(self.head().position);
        while low < high {
            let middle = (low + high).div_ceil(2);
            let start = self.block(middle)?.start;
            if start.offset <= offset {
                found = start;
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        Ok(found)
    }
}
