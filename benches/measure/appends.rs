//! Durable, checked appends through the library, in turn with a bare write-and-sync loop.

use std::fs::File;
use std::io::{Seek, Write as _};
use std::sync::LazyLock;
use std::time::Instant;

use base64::prelude::{BASE64_URL_SAFE, Engine as _};
use jobledger::contract::{Actor, Capability, Command, Id, MATERIALIZER, Requirement, Token};
use jobledger::ledger::{Commit, Ledger, Write};
use jobledger::value::{Digest, Edit};
use serde_json::{Value, json};

use crate::Outcome;
use crate::options::{load_time, rounds};
use crate::report::{disk_bytes, medians, row};

const CALLERS: usize = 64;
/// More than a bare loop gets through in its time.
const WRITTEN_BYTES: usize = 32 << 20;
/// With its number and the field names, a result is then 300 bytes.
const PAD_BYTES: usize = 280;

pub fn measure() -> Outcome {
    let [alone, line_bytes, bare, in_place, threads, tasks] = medians(rounds(), || {
        let (alone, line_bytes) = with_threads(1)?;
        let [bare, in_place] = [0, WRITTEN_BYTES].map(|written| bare_loop(line_bytes as usize, written));
        Ok([alone, line_bytes, bare?, in_place?, with_threads(CALLERS)?.0, with_tasks()?])
    })?;
    row("bare write and fdatasync of the same bytes", bare, "/s");
    row("the same, over bytes that are written already", in_place, "/s");
    row("1 caller", alone, "/s");
    row("1 caller, of the bare loop", 100.0 * alone / bare, "%");
    row("64 callers on threads", threads, "/s");
    row("64 callers as async tasks", tasks, "/s");
    row("log per append", line_bytes, "bytes");
    Ok(())
}

/// A ledger with a capability whose schema every append below has to pass.
pub fn new_ledger(folder: &std::path::Path) -> Outcome<(Ledger, Actor)> {
    let actor = Actor::local("bench")?;
    let ledger = Ledger::init(folder, &actor)?;
    let (text, count) = (json!({"type": "string"}), json!({"type": "integer", "minimum": 0}));
    let result =
        json!({"type": "object", "required": ["step", "pad"], "properties": {"step": count, "pad": text}});
    let properties = json!({"topic": text, "draft": count, "result": result});
    let input = json!({"type": "object", "required": ["topic"], "properties": properties, "additionalProperties": false});
    let capability = Capability {
        name: "write_script".into(),
        input: Some(input.into()),
        approval: Some(Requirement::NotRequired),
        ..Capability::default()
    };
    ledger.declare(&actor, capability, "to be measured")?;
    Ok((ledger, actor))
}

/// The same ledger, with an actor whom a token holds to one layer.
fn with_token((ledger, admin): (Ledger, Actor)) -> Outcome<(Ledger, Actor)> {
    let token = Token::new("secret", MATERIALIZER.into(), [MATERIALIZER.into()].into(), None);
    ledger.commit(Commit::new(&admin).with(Write::Token {
        token,
        reason: "to be measured".into(),
        key: None,
    }))?;
    let bearer = ledger.authenticate("secret")?;
    Ok((ledger, bearer))
}

pub fn contract() -> Value {
    json!({"capability": "write_script", "inputs": {"topic": "tides"}})
}

pub fn create(job: &Id) -> Command {
    Command::create(job, contract(), "a new episode")
}

/// A change of one number.
pub fn append(job: &Id, revision: u64) -> Command {
    Command::append(job, MATERIALIZER, revision, Edit::set("/inputs/draft", revision), "another draft")
}

/// Text that does not compress, and differs from one revision to the next.
pub fn pad(revision: u64) -> &'static str {
    static NOISE: LazyLock<String> = LazyLock::new(|| {
        BASE64_URL_SAFE.encode((0..1000).flat_map(|part| Digest::of(part.to_string()).0).collect::<Vec<_>>())
    });
    &NOISE[revision as usize * PAD_BYTES % (NOISE.len() - PAD_BYTES)..][..PAD_BYTES]
}

/// A change as large as the row that the peers insert.
fn append_result(job: &Id, revision: u64) -> Command {
    let edit = Edit::set("/inputs/result", json!({"step": revision, "pad": pad(revision)}));
    Command::append(job, MATERIALIZER, revision, edit, "another result")
}

/// The file starts with `written_bytes`, and grows only once the loop is past those.
fn bare_loop(line_bytes: usize, written_bytes: usize) -> Outcome<f64> {
    let folder = tempfile::tempdir()?;
    let (mut file, line) = (File::create(folder.path().join("log"))?, vec![b'x'; line_bytes]);
    (0..written_bytes >> 12).try_for_each(|_| file.write_all(&[0; 4096]))?;
    file.sync_data().and_then(|()| file.rewind())?;
    let (start, mut count) = (Instant::now(), 0.0);
    while start.elapsed() < load_time(1) {
        file.write_all(&line)?;
        file.sync_data()?;
        count += 1.0;
    }
    Ok(count / start.elapsed().as_secs_f64())
}

/// Appends per second, and bytes of log per append.
fn with_threads(callers: usize) -> Outcome<(f64, f64)> {
    let folder = tempfile::tempdir()?;
    let (ledger, actor) = with_token(new_ledger(folder.path())?)?;
    let jobs = create_jobs(&ledger, &actor, callers)?;
    let start = Instant::now();
    let work = |job: &Id| -> Outcome<f64> {
        let mut revision = 1;
        while start.elapsed() < load_time(1) {
            revision = ledger.send(&actor, append_result(job, revision))?.contract_revision;
        }
        Ok(revision as f64 - 1.0)
    };
    let count: f64 = std::thread::scope(|scope| {
        let callers: Vec<_> = jobs.iter().map(|job| scope.spawn(|| work(job))).collect();
        callers.into_iter().map(|caller| caller.join().expect("a caller panicked")).sum::<Outcome<_>>()
    })?;
    let (per_second, log) = (count / start.elapsed().as_secs_f64(), ledger.folder().join("log"));
    drop(ledger);
    Ok((per_second, disk_bytes(&log)? / count))
}

fn with_tasks() -> Outcome<f64> {
    let folder = tempfile::tempdir()?;
    let (ledger, actor) = with_token(new_ledger(folder.path())?)?;
    let jobs = create_jobs(&ledger, &actor, CALLERS)?;
    let start = Instant::now();
    let work = async |job: &Id| -> Outcome<f64> {
        let mut revision = 1;
        while start.elapsed() < load_time(1) {
            ledger.submit(Commit::new(&actor).with(append_result(job, revision))).await?;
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
