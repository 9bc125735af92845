//! The Merkle tree of RFC 9162, section 2.1.
//!
//! A subtree is named by the range of its entries, which count from 0. A path says which subtrees' roots make up
//! a proof, so whoever makes the proof can take each root from wherever it is cheapest.

mod frontier;

use std::ops::Range;

pub(super) use frontier::Frontier;

use crate::value::Digest;

pub(super) fn leaf(entry: &[u8]) -> Digest {
    Digest::of_parts(&[&[0], entry])
}

pub(super) fn node(left: &Digest, right: &Digest) -> Digest {
    Digest::of_parts(&[&[1], &left.0, &right.0])
}

/// The root of a tree whose entries are all at hand.
pub(super) fn root(entries: &[Digest]) -> Digest {
    match entries {
        [] => Digest::of([]),
        [entry] => leaf(&entry.0),
        _ => {
            let (left, _) = children(&(0..entries.len() as u64));
            let (left, right) = entries.split_at(left.end as usize);
            node(&root(left), &root(right))
        }
    }
}

/// The two halves of a subtree that has at least two entries. The left has the largest power of two that fits.
pub(super) fn children(subtree: &Range<u64>) -> (Range<u64>, Range<u64>) {
    let middle = subtree.start + (1 << (subtree.end - subtree.start - 1).ilog2());
    (subtree.start..middle, middle..subtree.end)
}

/// The subtrees that lead from the entry at `index` to the root of a tree of `size` entries, lowest first.
pub(super) fn inclusion_path(index: u64, size: u64) -> Vec<Range<u64>> {
    let (_, siblings) = descend(index, size, |subtree| subtree.end - subtree.start <= 1);
    siblings
}

/// The root that `proof` leads to, if it has the right length for that leaf of a tree of that size.
pub(super) fn root_from(leaf: Digest, index: u64, size: u64, proof: &[Digest]) -> Option<Digest> {
    if index >= size {
        return None;
    }
    let path = inclusion_path(index, size);
    if path.len() != proof.len() {
        return None;
    }
    let mut root = leaf;
    for (sibling, hash) in path.iter().zip(proof) {
        root = if sibling.end <= index { node(hash, &root) } else { node(&root, hash) };
    }
    Some(root)
}

/// The subtrees that show a tree of `earlier` entries to be the start of one of `later`, lowest first. It needs
/// `0 < earlier <= later`.
pub(super) fn consistency_path(earlier: u64, later: u64) -> Vec<Range<u64>> {
    let (last_shared, mut path) = descend(earlier - 1, later, |subtree| subtree.end == earlier);
    // If that subtree is the whole earlier tree, the verifier has its root already.
    if last_shared.start > 0 {
        path.insert(0, last_shared);
    }
    path
}

/// Whether `proof` shows that the later tree begins with the earlier one. Each is given by its size and root.
pub(super) fn is_consistent(earlier: (u64, Digest), later: (u64, Digest), proof: &[Digest]) -> bool {
    let (earlier_size, earlier_root) = earlier;
    let (later_size, later_root) = later;
    if earlier_size == 0 || earlier_size > later_size {
        return false;
    }
    let path = consistency_path(earlier_size, later_size);
    if path.len() != proof.len() {
        return false;
    }
    let mut steps = path.iter().zip(proof).peekable();
    let last_shared = match steps.next_if(|(subtree, _)| subtree.end == earlier_size) {
        Some((_, hash)) => *hash,
        None => earlier_root,
    };
    let mut found_earlier = last_shared;
    let mut found_later = last_shared;
    for (sibling, hash) in steps {
        if sibling.end < earlier_size {
            found_earlier = node(hash, &found_earlier);
            found_later = node(hash, &found_later);
        } else {
            found_later = node(&found_later, hash);
        }
    }
    found_earlier == earlier_root && found_later == later_root
}

/// Walks from the root towards the entry at `index`. Returns the first subtree that `is_goal` accepts, and the
/// siblings of those on the way, lowest first.
fn descend(index: u64, size: u64, is_goal: impl Fn(&Range<u64>) -> bool) -> (Range<u64>, Vec<Range<u64>>) {
    let mut subtree = 0..size;
    let mut siblings = Vec::new();
    while !is_goal(&subtree) {
        let (left, right) = children(&subtree);
        if left.contains(&index) {
            siblings.push(right);
            subtree = left;
        } else {
            siblings.push(left);
            subtree = right;
        }
    }
    siblings.reverse();
    (subtree, siblings)
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn entries(size: u64) -> Vec<Digest> {
        (0..size).map(|entry| Digest::of(entry.to_be_bytes())).collect()
    }

    fn proof(entries: &[Digest], path: Vec<Range<u64>>) -> Vec<Digest> {
        path.iter().map(|subtree| root(&entries[subtree.start as usize..subtree.end as usize])).collect()
    }

    #[test]
    fn a_proof_leads_to_the_root_from_its_own_place_only() {
        for size in 1..=20 {
            let entries = entries(size);
            for (index, entry) in (0..).zip(&entries) {
                let proof = proof(&entries, inclusion_path(index, size));
                let leads = |at| root_from(leaf(&entry.0), at, size, &proof) == Some(root(&entries));
                assert_eq!((0..=size).filter(|at| leads(*at)).collect::<Vec<_>>(), [index]);
            }
        }
    }

    #[test]
    fn the_paths_are_those_of_the_rfcs_example() {
        assert_eq!(consistency_path(3, 7), [2..3, 3..4, 0..2, 4..7]);
        assert_eq!(consistency_path(6, 7), [4..6, 6..7, 0..4]);
        assert_eq!(consistency_path(4, 7).pop(), Some(4..7));
        assert_eq!(inclusion_path(4, 7), [5..6, 6..7, 0..4]);
    }

    #[test]
    fn a_consistency_proof_holds_until_any_part_of_it_is_changed() {
        let entries = entries(20);
        let tree = |size: u64| (size, root(&entries[..size as usize]));
        let other = Digest::of("other");
        for later in 1..=20 {
            assert!(!is_consistent(tree(0), tree(later), &[]));
            assert!(!is_consistent(tree(later), tree(later - 1), &[]));
            for earlier in 1..=later {
                let proof = proof(&entries, consistency_path(earlier, later));
                let holds = |proof: &[Digest]| is_consistent(tree(earlier), tree(later), proof);
                assert!(holds(&proof), "{earlier} to {later}");
                assert!(!is_consistent((earlier, other), tree(later), &proof));
                assert!(!is_consistent(tree(earlier), (later, other), &proof));
                assert!(!holds(&[&proof[..], &[other]].concat()));
                for at in 0..proof.len() {
                    let mut changed = proof.clone();
                    changed[at] = other;
                    assert!(!holds(&changed));
                    changed.remove(at);
                    assert!(!holds(&changed));
                }
            }
        }
    }

    #[test]
    fn the_largest_sizes_do_not_overflow() {
        let any = Digest::default();
        assert!(!is_consistent((u64::MAX - 1, any), (u64::MAX, any), &[any; 64]));
        assert_eq!(root_from(any, u64::MAX - 1, u64::MAX, &[]), None);
    }
}
