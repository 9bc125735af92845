//! The right edge of a growing tree: all that is needed to give its root, and to add to it.

use serde::{Deserialize, Serialize};

use super::{leaf, node};
use crate::value::Digest;

/// A tree is a row of complete subtrees, one for each bit that is set in its size. This keeps their roots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "StoredFrontier", try_from = "StoredFrontier")]
pub(in crate::ledger) struct Frontier {
    size: u64,
    /// Largest first.
    subtrees: Vec<Digest>,
}

/// The root gets signed, so it does not rest on the short checksums of the files that hold it.
#[derive(Serialize, Deserialize)]
struct StoredFrontier {
    size: u64,
    subtrees: Vec<[u8; 32]>,
    sha256: [u8; 32],
}

impl Frontier {
    /// Adds an entry. `completed` is told the size and root of each subtree that the entry fills, smallest first.
    pub fn push(&mut self, entry: &Digest, mut completed: impl FnMut(u64, &Digest)) {
        let mut root = leaf(&entry.0);
        for height in 1..=self.size.trailing_ones() {
            let left = self.subtrees.pop().expect("there is a subtree for each bit of the size");
            root = node(&left, &root);
            completed(1 << height, &root);
        }
        self.subtrees.push(root);
        self.size += 1;
    }

    pub fn root(&self) -> Digest {
        let smallest_first = self.subtrees.iter().rev().copied();
        smallest_first.reduce(|right, left| node(&left, &right)).unwrap_or_else(|| super::root(&[]))
    }
}

impl From<Frontier> for StoredFrontier {
    fn from(Frontier { size, subtrees }: Frontier) -> Self {
        let subtrees: Vec<_> = subtrees.iter().map(|root| root.0).collect();
        Self { size, sha256: checksum(size, &subtrees), subtrees }
    }
}

impl TryFrom<StoredFrontier> for Frontier {
    type Error = &'static str;

    fn try_from(StoredFrontier { size, subtrees, sha256 }: StoredFrontier) -> Result<Self, Self::Error> {
        if sha256 != checksum(size, &subtrees) || subtrees.len() != size.count_ones() as usize {
            return Err("the Merkle tree's roots have changed");
        }
        Ok(Self { size, subtrees: subtrees.into_iter().map(Digest).collect() })
    }
}

fn checksum(size: u64, subtrees: &[[u8; 32]]) -> [u8; 32] {
    Digest::of_parts(&[&size.to_be_bytes(), subtrees.as_flattened()]).0
}

#[cfg(test)]
mod tests {
    use super::super::{root, tests::entries};
    use super::*;

    #[test]
    fn it_gives_the_roots_that_the_entries_do() {
        let entries = entries(70);
        let mut frontier = Frontier::default();
        assert_eq!(frontier.root(), root(&[]));
        for (end, entry) in (1..).zip(&entries) {
            let mut filled = 0;
            frontier.push(entry, |size, found| {
                assert_eq!(*found, root(&entries[end - size as usize..end]));
                filled += 1;
            });
            assert_eq!(filled, end.trailing_zeros());
            assert_eq!(frontier.root(), root(&entries[..end]));
        }
    }

    #[test]
    fn a_stored_one_with_any_bit_changed_is_refused() {
        let mut frontier = Frontier::default();
        for entry in entries(11) {
            frontier.push(&entry, |_, _| {});
        }
        let stored = postcard::to_stdvec(&frontier).unwrap();
        assert_eq!(postcard::from_bytes(&stored), Ok(frontier));
        for bit in 0..8 * stored.len() {
            let mut changed = stored.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(postcard::from_bytes::<Frontier>(&changed).is_err(), "bit {bit}");
        }
    }
}
