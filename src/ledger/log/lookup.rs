//! Reads events by their places in the index, each checked against its place rather than the chain.

use super::{Place, damaged, damaged_at, line::Parts};
use crate::ledger::store::{Overwrite, ReadLog};
use crate::{Result, contract::Event};

/// Lines that start within this many bytes of each other are read together, since a system call costs about
/// as much as copying that many.
const NEAR_BYTES: u64 = 6 << 10;
/// Bounds the memory of one such read.
const LINES_PER_READ_MAX: usize = 256;

/// Reads the one event at `place`. `unwritten` is what this process is about to append, and its offset.
pub(in crate::ledger) fn read_line(
    store: &dyn ReadLog,
    place: &Place,
    unwritten: Option<(u64, &[u8])>,
) -> Result<Event> {
    match unwritten.filter(|(offset, _)| place.offset >= *offset) {
        Some((offset, lines)) => event(&parts_within(lines, offset, place)?, place, store),
        None => read_alone(store, place, |parts, place| event(parts, place, store)),
    }
}

/// Reads the durable events at `places`, which run forwards or backwards.
pub(in crate::ledger) fn read_lines<'a>(
    store: &'a dyn ReadLog,
    places: &'a [Place],
) -> impl Iterator<Item = Result<Event>> + 'a {
    read_parts(store, places, move |parts, place| event(parts, place, store))
}

/// The changes that erase whichever of the lines at `places` have values.
pub(in crate::ledger) fn blanks_at(store: &dyn ReadLog, places: &[Place]) -> Result<Vec<Overwrite>> {
    let blanks = read_parts(store, places, |parts, place| Ok(parts.erasure(place.offset)));
    blanks.filter_map(Result::transpose).collect()
}

/// Like [`read_lines`], and leaves parsing each line to `read`.
pub(in crate::ledger) fn read_parts<'a, T>(
    store: &'a dyn ReadLog,
    places: &'a [Place],
    read: impl Fn(&Parts, &Place) -> Result<T> + Copy + 'a,
) -> impl Iterator<Item = Result<T>> + 'a {
    let stretches = places.chunk_by(|a, b| a.offset.abs_diff(b.offset) <= NEAR_BYTES);
    stretches.flat_map(|near| near.chunks(LINES_PER_READ_MAX)).flat_map(move |near| {
        let one = &near[0];
        let other = &near[near.len() - 1];
        let (first, last) = if one.offset <= other.offset { (one, other) } else { (other, one) };
        let mut lines = vec![0; (last.offset - first.offset) as usize + last.length as usize];
        // One read stays within a segment. A line that it misses fails its check, and is read again alone.
        _ = store.read(first.offset, &mut lines);
        near.iter().map(move |place| {
            let found = parts_within(&lines, first.offset, place).and_then(|parts| read(&parts, place));
            found.or_else(|_| read_alone(store, place, read))
        })
    })
}

fn read_alone<T>(
    store: &dyn ReadLog,
    place: &Place,
    read: impl Fn(&Parts, &Place) -> Result<T>,
) -> Result<T> {
    let attempt = || {
        let mut line = vec![0; place.length as usize];
        store.read(place.offset, &mut line).map_err(|cause| damaged_at(place.position, cause))?;
        read(&parts_within(&line, place.offset, place)?, place)
    };
    // An erasure may have removed the line's large values since its file was opened.
    attempt().or_else(|_| store.generation().and_then(|_| attempt()))
}

/// The line at `place`, from `lines` that start at `offset`.
fn parts_within<'a>(lines: &'a [u8], offset: u64, place: &Place) -> Result<Parts<'a>> {
    let line = &lines[(place.offset - offset) as usize..][..place.length as usize];
    let parts = line.strip_suffix(b"\n").and_then(Parts::of);
    let parts = parts.filter(|parts| parts.place(place.position, place.offset) == *place);
    parts.ok_or_else(|| damaged(place.position, "its line has changed since it was indexed"))
}

fn event(parts: &Parts, place: &Place, store: &dyn ReadLog) -> Result<Event> {
    parts.event(place.position, store).map(|(event, _)| event)
}
