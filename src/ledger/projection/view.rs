//! A view: what memory holds as of one durable commit. Readers share it, and never see it change.

use std::hash::BuildHasher;
use std::sync::Arc;

use crate::contract::{Capability, Pin, Policy};
use crate::ledger::HashMap;
use crate::ledger::index::{Item, Key, Root};

/// A full cache has some 25,000 items, so a shard is copied in a few microseconds.
const SHARDS: usize = 256;

/// The next view is made with [`Arc::make_mut`]. So it is this one changed in place unless a reader has
/// it, and otherwise shares all but the changed shards with it.
#[derive(Clone, Default)]
pub(super) struct View {
    pub root: Root,
    pub items: Items,
    pub compiled: Arc<Compiled>,
    /// Some items are only in the index, so one that `items` lacks may still exist.
    pub is_partial: bool,
    /// The index has every item that has not changed since this position.
    pub indexed: u64,
    /// The bytes of the events that this process has folded, large values included, and of those up to `indexed`.
    pub folded_bytes: u64,
    pub indexed_bytes: u64,
    /// About the memory of the items added since the last eviction.
    pub added_bytes: u64,
    /// How many times items have been evicted.
    pub evictions: u64,
}

#[derive(Clone)]
pub(super) struct Items([Arc<HashMap<Key, Slot>>; SHARDS]);

#[derive(Clone)]
pub(super) struct Slot {
    pub item: Item,
    /// The position of the last event that changed the item in this process, or 0 if it was only read.
    pub changed_at: u64,
}

/// Policies and capabilities, which are slow to read and compile.
#[derive(Clone, Default)]
pub(super) struct Compiled {
    /// By position, and by whether it is the variant for a run's jobs.
    pub policies: HashMap<(u64, bool), Arc<Policy>>,
    pub capabilities: HashMap<Pin, Arc<Capability>>,
}

impl View {
    pub fn unindexed_bytes(&self) -> u64 {
        self.folded_bytes - self.indexed_bytes
    }
}

impl Items {
    pub fn get(&self, key: &Key) -> Option<&Slot> {
        self.0[shard_of(key)].get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Slot)> {
        self.0.iter().flat_map(|shard| shard.iter())
    }

    pub fn insert(&mut self, key: Key, slot: Slot) -> &mut Slot {
        Arc::make_mut(&mut self.0[shard_of(&key)]).entry(key).insert_entry(slot).into_mut()
    }

    pub fn remove(&mut self, key: &Key) -> Option<Slot> {
        Arc::make_mut(&mut self.0[shard_of(key)]).remove(key)
    }
}

impl Default for Items {
    fn default() -> Self {
        let empty = Arc::<HashMap<Key, Slot>>::default();
        Self(std::array::from_fn(|_| empty.clone()))
    }
}

impl Compiled {
    pub fn is_empty(&self) -> bool {
        self.policies.is_empty() && self.capabilities.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.policies.extend(other.policies);
        for (pin, capability) in other.capabilities {
            self.add_capability(pin, capability);
        }
    }

    pub fn add_capability(&mut self, pin: Pin, capability: Arc<Capability>) {
        /// A ledger may see any number of capabilities.
        const CAPABILITIES_MAX: usize = 4096;
        if self.capabilities.len() >= CAPABILITIES_MAX {
            self.capabilities.clear();
        }
        self.capabilities.entry(pin).or_insert(capability);
    }
}

fn shard_of(key: &Key) -> usize {
    foldhash::fast::FixedState::default().hash_one(key) as usize % SHARDS
}
