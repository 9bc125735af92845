//! Reads the log's Merkle tree. The root of a subtree of whole blocks comes from the index, and a smaller one from
//! the lines of its block. So a proof reads a few blocks, however long the log is.
//!
//! Every proof is checked against the tree's root before it is given out, so a fault in the index gives an error,
//! and never a wrong proof.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use super::Checkpoint;
use crate::Result;
use crate::ledger::index::Block;
use crate::ledger::log::Reader;
use crate::ledger::merkle;
use crate::ledger::projection::{Projection, index_differs_at, lost_events};
use crate::value::Digest;

/// The tree as of one view.
pub(super) struct Tree<'a> {
    projection: &'a mut Projection,
    pub latest: Checkpoint,
    /// The events' hashes in the blocks that have been read, by block number.
    blocks: BTreeMap<u64, Vec<Digest>>,
}

impl<'a> Tree<'a> {
    /// Fails unless the log still ends with the event that the projections last took in.
    pub fn new(projection: &'a mut Projection) -> Result<Self> {
        let head = projection.head();
        let latest = Checkpoint {
            ledger_id: projection.root.catalog.ledger_id.clone(),
            size: head.position,
            root: projection.root.frontier.root(),
        };
        let mut tree = Self { projection, latest, blocks: BTreeMap::new() };
        // The last hash stands for the whole chain, so it ties the index to this history.
        if head.position > 0 && tree.hash_at(head.position)? != head.hash {
            return Err(lost_events(head.position));
        }
        Ok(tree)
    }

    /// The hash of the event at `position`. At 0, it is what the first event follows.
    pub fn hash_at(&mut self, position: u64) -> Result<Digest> {
        let Some(index) = position.checked_sub(1) else { return Ok(Digest::default()) };
        Ok(self.entries(&(index..position))?[0])
    }

    /// The line of the event at `position`, without its newline.
    pub fn line_at(&mut self, position: u64) -> Result<String> {
        let start = self.projection.block(Block::number_of(position))?.start;
        let mut reader = Reader::new(self.projection.store(), start, self.projection.head().offset);
        for _ in start.position..position {
            reader.expect_with(|_, _| Ok(()))?;
        }
        Ok(String::from_utf8_lossy(reader.line()).trim_end().to_owned())
    }

    /// The hashes that lead from the event at `position` to the latest root.
    pub fn inclusion_proof(&mut self, position: u64) -> Result<Vec<Digest>> {
        let Checkpoint { size, root, .. } = self.latest;
        let proof = self.roots_of(merkle::inclusion_path(position - 1, size))?;
        let leaf = merkle::leaf(&self.hash_at(position)?.0);
        if merkle::root_from(leaf, position - 1, size, &proof) != Some(root) {
            return Err(index_differs_at(position));
        }
        Ok(proof)
    }

    /// The checkpoint as it was at `size` events, which is from 1 up to the latest size.
    pub fn checkpoint_at(&mut self, size: u64) -> Result<Checkpoint> {
        let latest = self.latest.clone();
        let earlier = Checkpoint { size, root: self.root_of(0..size)?, ..latest.clone() };
        self.consistency_proof(&earlier, &latest)?;
        Ok(earlier)
    }

    /// The hashes that show the later of two of this tree's checkpoints to extend the earlier.
    pub fn consistency_proof(&mut self, earlier: &Checkpoint, later: &Checkpoint) -> Result<Vec<Digest>> {
        let proof = self.roots_of(merkle::consistency_path(earlier.size, later.size))?;
        if !merkle::is_consistent((earlier.size, earlier.root), (later.size, later.root), &proof) {
            return Err(index_differs_at(earlier.size));
        }
        Ok(proof)
    }

    fn roots_of(&mut self, path: Vec<Range<u64>>) -> Result<Vec<Digest>> {
        path.into_iter().map(|subtree| self.root_of(subtree)).collect()
    }

    fn root_of(&mut self, subtree: Range<u64>) -> Result<Digest> {
        let size = subtree.end - subtree.start;
        if size < Block::EVENTS {
            return Ok(merkle::root(self.entries(&subtree)?));
        }
        if size.is_power_of_two() {
            let last = self.projection.block(Block::number_of(subtree.end))?;
            return last.subtree_root(size).ok_or_else(|| index_differs_at(subtree.end));
        }
        let (left, right) = merkle::children(&subtree);
        Ok(merkle::node(&self.root_of(left)?, &self.root_of(right)?))
    }

    /// The entries of a subtree that lies within one block.
    fn entries(&mut self, subtree: &Range<u64>) -> Result<&[Digest]> {
        let number = subtree.start / Block::EVENTS;
        let hashes = match self.blocks.entry(number) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unread) => unread.insert(read_hashes(self.projection, number)?),
        };
        let first = number * Block::EVENTS;
        Ok(&hashes[(subtree.start - first) as usize..(subtree.end - first) as usize])
    }
}

/// The hashes of a block's events, each checked against the chain.
fn read_hashes(projection: &mut Projection, number: u64) -> Result<Vec<Digest>> {
    let start = projection.block(number)?.start;
    let head = projection.head();
    let first = number * Block::EVENTS;
    let mut reader = Reader::new(projection.store(), start, head.offset);
    let mut hashes = Vec::new();
    for _ in first..head.position.min(first + Block::EVENTS) {
        reader.expect_with(|_, _| Ok(()))?;
        hashes.push(reader.mark().hash);
    }
    Ok(hashes)
}
