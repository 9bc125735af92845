//! Durable, checked appends through the library, in turn with a bare write-and-sync loop.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use jobledger::contract::{Actor, Capability, Command, Id, MATERIALIZER};
use jobledger::ledger::{Commit, Ledger};
use jobledger::value::Edit;
use serde_json::json;

use crate::Outcome;
use crate::report::{disk_bytes, median, row};

const ROUNDS: usize = 5;
const ROUND_TIME: Duration = Duration::from_secs(1);
const CALLERS: usize = 64;

pub fn measure() -> Outcome {
    let (mut bare, mut alone, mut threads, mut tasks, mut line_bytes) = (vec![], vec![], vec![], vec![], 0.0);
    for _ in 0..ROUNDS {
        let (rate, bytes) = with_threads(1)?;
        line_bytes = bytes;
        alone.push(rate);
        bare.push(bare_loop(bytes as usize)?);
        threads.push(with_threads(CALLERS)?.0);
        tasks.push(with_tasks()?);
    }
    let (bare, alone) = (median(bare), median(alone));
    row("bare write and fdatasync of the same bytes", bare, "/s");
    row("1 caller", alone, "/s");
    row("1 caller, of the bare loop", 100.0 * alone / bare, "%");
    row("64 callers on threads", median(threads), "/s");
    row("64 callers as async tasks", median(tasks), "/s");
    row("log per append", line_bytes, "bytes");
    Ok(())
}

/// A ledger with a capability whose schema every append below has to pass.
pub fn new_ledger(folder: &std::path::Path) -> Outcome<(Ledger, Actor)> {
    let actor = Actor::local("bench")?;
    let ledger = Ledger::init(folder, &actor)?;
    let properties = json!({"topic": {"type": "string"}, "draft": {"type": "integer", "minimum": 0}});
    let input = json!({"type": "object", "required": ["topic"], "properties": properties, "additionalProperties": false});
    let capability =
        Capability { name: "write_script".into(), input: Some(input.into()), ..Capability::default() };
    ledger.declare(&actor, capability, "to be measured")?;
    Ok((ledger, actor))
}

pub fn create(job: &Id) -> Command {
    Command::create(job, json!({"capability": "write_script", "inputs": {"topic": "tides"}}), "a new episode")
}

pub fn append(job: &Id, revision: u64) -> Command {
    Command::append(job, MATERIALIZER, revision, Edit::set("/inputs/draft", revision), "another draft")
}

fn bare_loop(line_bytes: usize) -> Outcome<f64> {
    let folder = tempfile::tempdir()?;
    let (mut file, line) = (File::create(folder.path().join("log"))?, vec![b'x'; line_bytes]);
    let (start, mut count) = (Instant::now(), 0.0);
    while start.elapsed() < ROUND_TIME {
        file.write_all(&line)?;
        file.sync_data()?;
        count += 1.0;
    }
    Ok(count / start.elapsed().as_secs_f64())
}

/// Appends per second, and bytes of log per append.
fn with_threads(callers: usize) -> Outcome<(f64, f64)> {
    let folder = tempfile::tempdir()?;
    let (ledger, actor) = new_ledger(folder.path())?;
    let jobs = create_jobs(&ledger, &actor, callers)?;
    let start = Instant::now();
    let work = |job: &Id| -> Outcome<f64> {
        let mut revision = 1;
        while start.elapsed() < ROUND_TIME {
            revision = ledger.send(&actor, append(job, revision))?.contract_revision;
        }
        Ok(revision as f64 - 1.0)
    };
    let count: f64 = std::thread::scope(|scope| {
        let callers: Vec<_> = jobs.iter().map(|job| scope.spawn(|| work(job))).collect();
        callers.into_iter().map(|caller| caller.join().expect("a caller panicked")).sum::<Outcome<_>>()
    })?;
    Ok((count / start.elapsed().as_secs_f64(), disk_bytes(&ledger.folder().join("log"))? / count))
}

fn with_tasks() -> Outcome<f64> {
    let folder = tempfile::tempdir()?;
    let (ledger, actor) = new_ledger(folder.path())?;
    let jobs = create_jobs(&ledger, &actor, CALLERS)?;
    let start = Instant::now();
    let work = async |job: &Id| -> Outcome<f64> {
        let mut revision = 1;
        while start.elapsed() < ROUND_TIME {
            ledger.submit(Commit::new(&actor).with(append(job, revision))).await?;
            revision += 1;
        }
        Ok(revision as f64 - 1.0)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let counts = runtime.block_on(futures_util::future::try_join_all(jobs.iter().map(work)))?;
    Ok(counts.iter().sum::<f64>() / start.elapsed().as_secs_f64())
}

fn create_jobs(ledger: &Ledger, actor: &Actor, count: usize) -> Outcome<Vec<Id>> {
    let create_one = |number| Ok(ledger.send(actor, create(&Id::new(&format!("job-{number}"))?))?.job_id);
    (0..count).map(create_one).collect()
}
