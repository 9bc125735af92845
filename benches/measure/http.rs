//! Checked appends over HTTP, and the server's memory as its log grows.

use std::cell::RefCell;
use std::ops::Range;

use crate::Outcome;
use crate::appends::{contract, new_ledger};
use crate::load::{self, Load};
use crate::options::{load_time, rounds, scaled};
use crate::report::{disk_bytes, medians, peak_memory_mb, row};
use crate::served::Served;

/// Enough that the server always has a large commit waiting.
const BULK_CLIENTS: usize = 4;
const JOB_EVENTS: u64 = 10;
const JOBS_PER_COMMIT: u64 = 10;
/// With room to spare.
const DISK_BYTES_PER_EVENT: u64 = 1200;

pub fn measure() -> Outcome {
    for (what, clients, per_commit) in
        [("1 client", 1, 1), ("64 clients", 64, 1), ("commits of 100", BULK_CLIENTS, 100)]
    {
        let [per_second, p99_ms, bytes] = medians(rounds(), || {
            let folder = tempfile::tempdir()?;
            drop(new_ledger(folder.path())?);
            let server = Served::start(folder.path())?;
            let Load { per_second, p99_ms } = load::appends(&[&server], clients, per_commit, load_time(2))?;
            drop(server);
            let events = jobledger::ledger::Ledger::open(folder.path())?.position()?;
            Ok([per_second, p99_ms, disk_bytes(folder.path())? / events as f64])
        })?;
        row(what, per_second, "/s");
        row(&format!("{what}, p99"), p99_ms, "ms");
        row(&format!("{what}, on disk per event"), bytes, "bytes");
    }
    Ok(())
}

/// One server takes ten million events, in jobs of ten each.
pub fn measure_memory() -> Outcome {
    let (folder, million) = (tempfile::tempdir()?, scaled(1_000_000, 500));
    let (disk, needed) = (rustix::fs::statvfs(folder.path())?, 10 * million * DISK_BYTES_PER_EVENT);
    if disk.f_bavail * disk.f_frsize < needed {
        return Err(format!("this needs {} GB free under TMPDIR", needed / 1_000_000_000).into());
    }
    drop(new_ledger(folder.path())?);
    let (server, mut filled) = (Served::start(folder.path())?, 0);
    for (size, events) in
        [("a million", million), ("three million", 3 * million), ("ten million", 10 * million)]
    {
        let seconds = fill(&server, filled / JOB_EVENTS..events / JOB_EVENTS)?;
        row(&format!("the server's peak at {size} events"), peak_memory_mb(server.pid())?, "MB");
        row(&format!("filling to {size}"), (events - filled) as f64 / seconds, "/s");
        filled = events;
    }
    Ok(())
}

fn fill(server: &Served, jobs: Range<u64>) -> Outcome<f64> {
    let contract = contract().to_string();
    let command = |job: u64, revision: u64| match revision {
        0 => format!(
            r#"{{"type":"create","job_id":"episode-{job}","contract":{contract},"reason":"a new episode"}}"#
        ),
        _ => format!(
            r#"{{"type":"append","job_id":"episode-{job}","layer":"materializer","expected_revision":{revision},"set":{{"/inputs/draft":{revision}}},"reason":"another draft"}}"#
        ),
    };
    let firsts = RefCell::new(jobs.step_by(JOBS_PER_COMMIT as usize));
    let (_, seconds) = load::send(&[server], BULK_CLIENTS, |_, _, _, body| {
        let first = firsts.borrow_mut().next()?;
        let commands =
            (0..JOBS_PER_COMMIT * JOB_EVENTS).map(|n| command(first + n / JOB_EVENTS, n % JOB_EVENTS));
        Some(load::commit(body, commands))
    })?;
    Ok(seconds)
}
