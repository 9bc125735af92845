//! The Merkle tree of RFC 9162, section 2.1.

use crate::value::Digest;

pub(super) fn root(entries: &[impl AsRef<[u8]>]) -> Digest {
    match entries {
        [] => Digest::of([]),
        [entry] => leaf(entry.as_ref()),
        _ => {
            let (left, right) = entries.split_at(left_size(entries.len() as u64) as usize);
            node(&root(left), &root(right))
        }
    }
}

/// The hashes that lead from the entry at `index` to the root, lowest first.
pub(super) fn inclusion_proof(entries: &[impl AsRef<[u8]>], index: usize) -> Vec<Digest> {
    if entries.len() < 2 {
        return Vec::new();
    }
    let (left, right) = entries.split_at(left_size(entries.len() as u64) as usize);
    let (mut proof, other) = match index.checked_sub(left.len()) {
        None => (inclusion_proof(left, index), right),
        Some(index) => (inclusion_proof(right, index), left),
    };
    proof.push(root(other));
    proof
}

/// The root that `proof` leads to, if it has the right length for that leaf of a tree of that size.
pub(super) fn root_from(leaf: Digest, index: u64, size: u64, proof: &[Digest]) -> Option<Digest> {
    if index >= size {
        return None;
    }
    if size == 1 {
        return proof.is_empty().then_some(leaf);
    }
    let (other, below) = proof.split_last()?;
    let left = left_size(size);
    Some(match index.checked_sub(left) {
        None => node(&root_from(leaf, index, left, below)?, other),
        Some(index) => node(other, &root_from(leaf, index, size - left, below)?),
    })
}

pub(super) fn leaf(entry: &[u8]) -> Digest {
    Digest::of_parts(&[&[0], entry])
}

fn node(left: &Digest, right: &Digest) -> Digest {
    Digest::of_parts(&[&[1], &left.0, &right.0])
}

/// The largest power of two below `size`.
fn left_size(size: u64) -> u64 {
    1 << (size - 1).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_leads_to_the_root_from_its_own_place_only() {
        for size in 1..=20_u8 {
            let entries: Vec<_> = (0..size).map(|entry| [entry]).collect();
            for (index, entry) in entries.iter().enumerate() {
                let proof = inclusion_proof(&entries, index);
                let leads = |at| root_from(leaf(entry), at, size.into(), &proof) == Some(root(&entries));
                assert_eq!((0..=u64::from(size)).filter(|at| leads(*at)).collect::<Vec<_>>(), [index as u64]);
            }
        }
    }
}
