//! The seeds that a simulation runs.

use std::ops::Range;

/// The `usual` seeds, unless `SEEDS` asks for others: `SEEDS=5000` for that many, or `SEEDS=41..42` for one.
pub(crate) fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(asked) = std::env::var("SEEDS") else { return usual };
    let (first, end) = asked.split_once("..").unwrap_or(("0", &asked));
    first.parse().unwrap()..end.parse().unwrap()
}
