//! Any bytes as a sealed segment. Whatever the ledger accepts must be what zstd itself reads there.

#![no_main]

use jobledger::contract::{Actor, Id};
use jobledger::ledger::{Filter, Ledger, Strays};

libfuzzer_sys::fuzz_target!(|sealed: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join(".jobledger/log");
    std::fs::create_dir_all(&log).unwrap();
    std::fs::write(log.join(format!("0000000000000001.{}.jsonl.zst", claimed_length(sealed))), sealed).unwrap();
    let ledger = Ledger::open(folder.path()).unwrap();
    _ = ledger.log(&Filter { limit: Some(100), newest_first: true, ..Filter::default() });
    _ = ledger.search("tide", None, 10);
    let Ok(verified) = ledger.verify() else { return };
    if verified.events > 0 && verified.incomplete_bytes == 0 {
        let lines = zstd::decode_all(sealed).unwrap();
        assert_eq!(lines.iter().filter(|byte| **byte == b'\n').count() as u64, verified.events);
    }
    // An erasure rewrites the file.
    if ledger.erase(&Actor::local("fuzzer").unwrap(), &Id::new("job-1").unwrap(), "asked", Strays::Keep).is_ok() {
        ledger.verify().unwrap();
    }
});

/// The length that the file's table adds up to, which its name must give if the reader is to go on.
fn claimed_length(sealed: &[u8]) -> u64 {
    let Some((rest, footer)) = sealed.split_last_chunk::<9>() else { return 0 };
    let frames = u32::from_le_bytes(*footer.first_chunk().unwrap()) as usize;
    let entries = rest.rchunks_exact(8).take(frames);
    entries.map(|entry| u64::from(u32::from_le_bytes(*entry.last_chunk().unwrap()))).sum()
}
