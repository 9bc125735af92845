//! Any bytes as a log: first as they are, then with a chain that holds, which lets them reach the fold.

#![no_main]

use jobledger::contract::{Actor, Command, Id};
use jobledger::ledger::{At, Filter, Ledger, Listing};
use jobledger::{engine, value::Digest};

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    exercise(log);
    exercise(rechained(&String::from_utf8_lossy(log)).as_bytes());
});

fn exercise(log: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join(".jobledger/log")).unwrap();
    std::fs::write(folder.path().join(".jobledger/log/0000000000000001.jsonl"), log).unwrap();
    let (ledger, actor) = (Ledger::open(folder.path()).unwrap(), Actor::local("fuzzer").unwrap());
    let verified = ledger.verify();
    _ = ledger.log(&Filter { limit: Some(100), ..Filter::default() });
    for job in ledger.jobs(&Listing::default(), |_, _| true).unwrap_or_default() {
        _ = (ledger.blame(&job.job_id, At::Latest), ledger.diff(&job.job_id, At::Revision(1), At::Latest));
        _ = ledger.receipt(&job.job_id);
    }
    for run in ledger.runs(&Listing::default(), |_| true).unwrap_or_default() {
        _ = (engine::run_status(&ledger, &run.run_id), engine::replay(&ledger, &run.run_id, None));
    }
    let create = Command::create(&Id::new("fuzzed").unwrap(), serde_json::json!({"capability": "x"}), "new");
    if verified.is_ok() && ledger.send(&actor, create).is_ok() {
        assert_eq!(ledger.verify().unwrap().incomplete_bytes, 0);
    }
}

/// Also numbers the lines, and drops their large values, which have no files here.
fn rechained(log: &str) -> String {
    let (mut previous, mut position) = (Digest::default(), 0);
    let mut rechain = |line: &str| {
        let (head, rest) = line.split_once(r#","hash":""#)?;
        let (envelope, body) = (head.split_once(',')?.1, rest.split_once('"')?.1);
        let body = match body.split_once(r#","large":{"#) {
            Some((before, large)) => format!("{before}{}", large.split_once('}')?.1),
            None => body.to_owned(),
        };
        position += 1;
        let head = format!(r#"{{"position":{position},{envelope}"#);
        let erased = body.strip_prefix(r#","erased":""#).and_then(|rest| rest.get(..64)?.parse().ok());
        previous = Digest::of_parts(&[&previous.0, &erased.unwrap_or(Digest::of(&body)).0, head.as_bytes()]);
        Some(format!("{head},\"hash\":\"{previous}\"{body}\n"))
    };
    log.lines().filter_map(&mut rechain).collect()
}
