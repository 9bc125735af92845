//! Random values that get stored. They decide checksums, and so the sizes of the index's entries, which is why
//! the simulation draws them from its seed.

#[cfg(test)]
use super::simulation::seeded_bytes;

pub(super) fn uuid() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(bytes()).into_uuid()
}

pub(super) fn bytes() -> [u8; 16] {
    #[cfg(test)]
    if let Some(bytes) = seeded_bytes() {
        return bytes;
    }
    rand::random()
}
