//! Random values that get stored. They decide checksums, and so the sizes of the index's entries, which is why
//! the simulation draws them from its seed.

pub(super) fn uuid() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(bytes()).into_uuid()
}

pub(super) fn bytes() -> [u8; 16] {
    #[cfg(test)]
    if let Some(bytes) = seeded::bytes() {
        return bytes;
    }
    rand::random()
}

#[cfg(test)]
pub(super) mod seeded {
    use std::cell::RefCell;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    thread_local! {
        static SOURCE: RefCell<Option<StdRng>> = const { RefCell::new(None) };
    }

    /// From now on, this thread's random values follow from `seed`.
    pub fn start(seed: u64) {
        SOURCE.set(Some(StdRng::seed_from_u64(seed)));
    }

    pub fn bytes() -> Option<[u8; 16]> {
        SOURCE.with_borrow_mut(|source| Some(source.as_mut()?.random()))
    }
}
