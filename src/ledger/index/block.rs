//! The audit index: for each block of positions, where it starts and which searches can skip it.
//! A block also keeps its part of the Merkle tree.

use serde::{Deserialize, Serialize};

use crate::contract::{Envelope, EventType, Id};
use crate::ledger::log::Mark;
use crate::value::{Digest, pointer};

/// Deeper fields share their ancestor's bit, which keeps data with many keys from filling the filter.
const FIELD_DEPTH_MAX: usize = 3;
const WORDS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct Block {
    /// The point before the block's first event.
    pub start: Mark,
    /// A Bloom filter of the block's actors, layers, types, sessions and changed fields.
    terms: [u64; WORDS],
    /// Once the block is full, the roots of the Merkle subtrees that end with it: of 1 block, of 2, of 4 and so on.
    pub subtrees: Vec<[u8; 32]>,
}

/// The parts of a search that a block's Bloom filter can rule out.
pub(in crate::ledger) struct Terms<'a> {
    pub actor: Option<&'a str>,
    pub layer: Option<&'a str>,
    pub kind: Option<EventType>,
    pub field: Option<&'a str>,
    pub session: Option<&'a Id>,
}

#[derive(Clone, Copy)]
enum Term {
    Actor = 1,
    Layer,
    Type,
    Field,
    /// An event's paths were abridged, so it may have changed any field.
    AnyField,
    Session,
}

impl Block {
    pub const EVENTS: u64 = 512;

    pub fn number_of(position: u64) -> u64 {
        position.saturating_sub(1) / Self::EVENTS
    }

    pub fn new(start: Mark) -> Self {
        Self { start, terms: [0; WORDS], subtrees: Vec::new() }
    }

    /// The root of the subtree of `events` that ends with this block. That number is a power of two.
    pub fn subtree_root(&self, events: u64) -> Option<Digest> {
        self.subtrees.get((events / Self::EVENTS).checked_ilog2()? as usize).copied().map(Digest)
    }

    pub fn add(&mut self, event: &Envelope) {
        let mut add = |term, text| {
            for (word, bit) in bits(term, text) {
                self.terms[word] |= bit;
            }
        };
        add(Term::Actor, &event.actor);
        add(Term::Layer, &event.layer);
        add(Term::Type, event.kind.name());
        if let Some(session) = &event.session {
            add(Term::Session, session.as_str());
        }
        if event.abridged {
            add(Term::AnyField, "");
        }
        for path in &event.paths {
            for field in pointer::ancestors(shallow(path)) {
                add(Term::Field, field);
            }
        }
    }

    pub fn may_match(&self, wanted: &Terms) -> bool {
        let has = |term, text| bits(term, text).all(|(word, bit)| self.terms[word] & bit != 0);
        wanted.actor.is_none_or(|actor| has(Term::Actor, actor))
            && wanted.layer.is_none_or(|layer| has(Term::Layer, layer))
            && wanted.kind.is_none_or(|kind| has(Term::Type, kind.name()))
            && wanted.session.is_none_or(|session| has(Term::Session, session.as_str()))
            && wanted.field.is_none_or(|field| has(Term::Field, shallow(field)) || has(Term::AnyField, ""))
    }
}

fn bits(term: Term, text: &str) -> impl Iterator<Item = (usize, u64)> + use<> {
    let hash = (crc32fast::hash(text.as_bytes()) ^ term as u32).wrapping_mul(0x9e37_79b1) as usize;
    [hash >> 21, hash >> 10].into_iter().map(|bit| (bit / 64 % WORDS, 1 << (bit % 64)))
}

fn shallow(path: &str) -> &str {
    path.match_indices(['/']).nth(FIELD_DEPTH_MAX).map_or(path, |(cut, _)| &path[..cut])
}
