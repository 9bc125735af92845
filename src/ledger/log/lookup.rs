//! Reads events by their places in the index, each checked against its place rather than the chain.

use super::{Place, damaged, damaged_at, line::Parts};
use crate::ledger::store::ReadLog;
use crate::{Result, contract::Event};

/// Lines that start within this many bytes of each other are read together, since a system call costs about
/// as much as copying that many.
const NEAR_BYTES: u64 = 6 << 10;

/// Reads the one event at `place`. `unwritten` is what this process is about to append, and its offset.
pub(in crate::ledger) fn read_line(
    store: &dyn ReadLog,
    place: &Place,
    unwritten: Option<(u64, &[u8])>,
) -> Result<Event> {
    if let Some((offset, lines)) = unwritten.filter(|(offset, _)| place.offset >= *offset) {
        return event_within(lines, offset, place, store);
    }
    let read = || {
        let mut line = vec![0; place.length as usize];
        store.read(place.offset, &mut line).map_err(|cause| damaged_at(place.position, cause))?;
        event_within(&line, place.offset, place, store)
    };
    // An erasure may have removed the line's large values since its file was opened.
    read().or_else(|_| store.generation().and_then(|_| read()))
}

/// Reads the durable events at `places`, which run forwards or backwards.
pub(in crate::ledger) fn read_lines<'a>(
    store: &'a dyn ReadLog,
    places: &'a [Place],
) -> impl Iterator<Item = Result<Event>> + 'a {
    places.chunk_by(|a, b| a.offset.abs_diff(b.offset) <= NEAR_BYTES).flat_map(move |near| {
        let one = &near[0];
        let other = &near[near.len() - 1];
        let (first, last) = if one.offset <= other.offset { (one, other) } else { (other, one) };
        let mut lines = vec![0; (last.offset - first.offset) as usize + last.length as usize];
        // One read stays within a segment. A line that it misses fails its check, and is read again alone.
        _ = store.read(first.offset, &mut lines);
        near.iter().map(move |place| {
            event_within(&lines, first.offset, place, store).or_else(|_| read_line(store, place, None))
        })
    })
}

/// The event at `place`, from `lines` that start at `offset`.
fn event_within(lines: &[u8], offset: u64, place: &Place, store: &dyn ReadLog) -> Result<Event> {
    let line = &lines[(place.offset - offset) as usize..][..place.length as usize];
    let parts = line.strip_suffix(b"\n").and_then(Parts::of);
    let parts = parts.filter(|parts| parts.place(place.position, place.offset) == *place);
    let parts = parts.ok_or_else(|| damaged(place.position, "its line has changed since it was indexed"))?;
    parts.event(place.position, store).map(|(event, _)| event)
}
