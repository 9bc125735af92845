//! Reads, verification, an index rebuild, CLI calls and pages on a ledger of a given size.
//!
//! A tenth of the events belong to one long job, and the rest to jobs of ten events each.

use std::cell::OnceCell;
use std::{ops::Range, path::Path};

use jobledger::contract::{Actor, Command, Id, RUNNER};
use jobledger::ledger::{At, Commit, Filter, Ledger, Listing};
use jobledger::value::Edit;
use serde_json::json;

use crate::Outcome;
use crate::appends::{append, create, new_ledger};
use crate::load;
use crate::options::{rounds, scaled};
use crate::report::{
    await_sealing, cli, disk_bytes, median, median_seconds, medians, plain_log, row, seconds, seconds_over,
};
use crate::served::Served;
use crate::steps::chain_text;

const SHORT_JOB_EVENTS: u64 = 10;
const JOBS_PER_COMMIT: u64 = 9;
const READS: u64 = 1001;
const CLI_CALLS: u64 = 21;
const PAGE_VIEWS: u64 = 101;

pub fn measure(events: u64) -> Outcome {
    let folder = tempfile::tempdir()?;
    let (commits, jobs) = (events / 100, events / 100 * JOBS_PER_COMMIT);
    fill(folder.path(), commits)?;
    let own = folder.path().join(".jobledger");
    row("log per event", disk_bytes(&own.join("log"))? / events as f64, "bytes");
    row("index per event", disk_bytes(&own.join("index"))? / events as f64, "bytes");
    reads(&Ledger::open(folder.path())?, commits)?;
    whole_log(folder.path())?;

    let empty = tempfile::tempdir()?;
    drop(new_ledger(empty.path())?);
    cli_calls(empty.path(), "first", "on an empty ledger")?;
    cli_calls(folder.path(), "first", "on this ledger")?;
    unused_job_calls(folder.path(), 0..jobs / 4, "on this ledger")?;

    std::fs::write(folder.path().join("weekly.json"), chain_text("weekly", 3, &json!({"run": ["true"]})))?;
    cli(folder.path(), "run weekly.json --id week-1")?;
    let server = Served::start(folder.path())?;
    pages(&server)?;
    under_load(&server, || {
        cli_calls(folder.path(), "second", "beside a saturated server")?;
        unused_job_calls(folder.path(), jobs / 4..jobs / 2, "beside a saturated server")
    })
}

fn fill(folder: &Path, commits: u64) -> Outcome {
    let ((ledger, actor), long) = (new_ledger(folder)?, Id::new("long")?);
    let mut long_revision = ledger.send(&actor, create(&long))?.contract_revision;
    for number in 0..commits {
        let mut commit = Commit::new(&actor);
        for job in 0..JOBS_PER_COMMIT {
            let job = short_job(number * JOBS_PER_COMMIT + job)?;
            commit.push(create(&job));
            (1..SHORT_JOB_EVENTS).for_each(|revision| commit.push(append(&job, revision)));
        }
        for _ in 0..SHORT_JOB_EVENTS {
            commit.push(append(&long, long_revision));
            long_revision += 1;
        }
        ledger.commit(commit)?;
        // A rare actor, whose twenty events are spread over the whole log.
        if number % (commits / 20) == 0 {
            let note =
                Command::append(&long, RUNNER, long_revision, Edit::set("/audit/seen", number), "looked");
            long_revision = ledger.send(&Actor::local("auditor")?, note)?.contract_revision;
        }
    }
    await_sealing(folder)
}

/// A checkpoint, a receipt and a consistency proof, each by a new process and by one that is running.
pub fn measure_proofs() -> Outcome {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    drop(new_ledger(folder)?);
    for line in [
        "keygen key",
        "create early --capability label --reason new",
        "approve early --revision 1 --actor ben --reason fine",
        "queue early --reason ready",
        "start early --revision 1 --reason go",
    ] {
        cli(folder, line)?;
    }
    std::fs::write(folder.join("earlier"), cli(folder, "checkpoint --signing-key key")?)?;
    fill(folder, scaled(10_000_000, 4000) / 100)?;
    std::fs::write(folder.join("later"), cli(folder, "checkpoint --signing-key key")?)?;
    let millis = |what: &str, seconds: f64| row(what, 1e3 * seconds, "ms");
    for (what, line) in [
        ("a checkpoint", "checkpoint --signing-key key"),
        ("a receipt", "receipt early --out - --signing-key key"),
        ("a consistency proof", "consistency earlier later"),
    ] {
        millis(&format!("CLI: {what}"), median_seconds(CLI_CALLS, |_| cli(folder, line))?);
    }
    let ledger = Ledger::open(folder)?;
    let early = Id::new("early")?;
    let events = ledger.position()?;
    millis("library: a checkpoint", median_seconds(101, |_| Ok(ledger.checkpoint()?))?);
    millis("library: a receipt", median_seconds(101, |_| Ok(ledger.receipt(&early)?))?);
    let proof = |round: u64| Ok(ledger.consistency_proof(1 + round * 1_000_003 % events, None)?);
    millis("library: a consistency proof", median_seconds(101, proof)?);
    Ok(())
}

fn reads(ledger: &Ledger, commits: u64) -> Outcome {
    // Steps of a large prime visit jobs and revisions in no order that a cache could foresee.
    let scattered = |round: u64, count: u64| round * 1_000_003 % count;
    let (long, micros) = (Id::new("long")?, |what, seconds: f64| row(what, seconds * 1e6, "µs"));
    let (jobs, revisions) = (commits * JOBS_PER_COMMIT, ledger.job(&long)?.revision());
    let past = |job: &Id, revision| Ok(ledger.job_at(job, At::Revision(revision))?);
    micros(
        "past revision of a short job",
        median_seconds(READS, |n| past(&short_job(scattered(n, jobs))?, 5))?,
    );
    micros(
        "past revision of the long job",
        median_seconds(READS, |n| past(&long, 1 + scattered(n, revisions)))?,
    );
    micros("blame of the long job", median_seconds(READS, |_| Ok(ledger.blame(&long, At::Latest)?))?);

    let page = |filter: Filter| Ok(ledger.log(&Filter { limit: Some(100), ..filter })?);
    let after = |n| Some(scattered(n, commits * 90));
    let of_field =
        |n| page(Filter { field: Some("/inputs/draft".into()), after: after(n), ..Filter::default() });
    micros("100 events that changed a field", median_seconds(101, of_field)?);
    micros(
        "100 events of the long job",
        median_seconds(101, |n| page(Filter { after: after(n), ..Filter::of(&long) }))?,
    );
    let of_rare_actor = |_| page(Filter { actor: Some("auditor".into()), ..Filter::default() });
    micros("the 20 events of a rare actor", median_seconds(11, of_rare_actor)?);
    let jobs_page = |n| {
        Ok(ledger.jobs(&Listing { after: after(n), limit: Some(100), ..Listing::default() }, |_, _| true)?)
    };
    micros("a page of 100 jobs", median_seconds(101, jobs_page)?);
    Ok(())
}

fn whole_log(folder: &Path) -> Outcome {
    let log = plain_log(folder)?;
    let [verify, sha256sum, rebuild, jq] = medians(rounds(), || {
        let (verify, sha256sum) = (seconds(|| cli(folder, "verify"))?, seconds_over(&log, "sha256sum", &[])?);
        std::fs::remove_dir_all(folder.join(".jobledger/index"))?;
        let rebuild = seconds(|| cli(folder, "show long"))?;
        Ok([verify, sha256sum, rebuild, seconds_over(&log, "jq", &["-c", "."])?])
    })?;
    row("verify", verify, "s");
    row("sha256sum of the log", sha256sum, "s");
    row("index rebuild", rebuild, "s");
    row("jq -c . over the log", jq, "s");
    Ok(())
}

fn cli_calls(folder: &Path, job: &str, place: &str) -> Outcome {
    let create = |n| {
        cli(folder, &format!("create {job}-{n} --capability write_script --input topic=tides --reason new"))
    };
    row(&format!("CLI create {place}"), 1e3 * median_seconds(CLI_CALLS, create)?, "ms");
    let job = format!("{job}-0");
    let append = |n| {
        cli(folder, &format!("append {job} --layer runner --expect {} --set /audit/n={n} --reason n", n + 1))
    };
    row(&format!("CLI append {place}"), 1e3 * median_seconds(CLI_CALLS, append)?, "ms");
    let show = |_| cli(folder, &format!("show {job} --revision 2"));
    row(&format!("CLI show {place}"), 1e3 * median_seconds(CLI_CALLS, show)?, "ms");
    Ok(())
}

/// Each call is for another job, which the index's front lacks.
fn unused_job_calls(folder: &Path, jobs: Range<u64>, place: &str) -> Outcome {
    let job = |n| short_job(jobs.start + n * (jobs.end - jobs.start) / CLI_CALLS);
    let show = |n| cli(folder, &format!("show {} --revision 2", job(n)?));
    row(&format!("CLI show of a job long unused {place}"), 1e3 * median_seconds(CLI_CALLS, show)?, "ms");
    Ok(())
}

fn pages(server: &Served) -> Outcome {
    for (what, path) in [
        ("the first page", "/"),
        ("the list of jobs", "/jobs"),
        ("a short job", "/jobs/episode-7"),
        ("the long job", "/jobs/long"),
        ("a run", "/runs/week-1"),
        ("the audit page", "/audit"),
    ] {
        let views = scaled(PAGE_VIEWS, 3);
        let (latencies, _) =
            load::send(&[server], 1, |_, sent, _, _| (sent < views).then(|| format!("GET {path}")))?;
        let millis = latencies.concat().iter().map(|took| 1e3 * took.as_secs_f64()).collect();
        row(&format!("console: {what}"), median(millis), "ms");
    }
    Ok(())
}

/// Makes calls while 64 clients append through `server` as fast as it answers.
fn under_load(server: &Served, work: impl Fn() -> Outcome + Sync) -> Outcome {
    std::thread::scope(|scope| {
        let calls = OnceCell::new();
        let start_calls = || scope.spawn(&work);
        let load = load::appends_while(&[server], 64, 1, |_| !calls.get_or_init(start_calls).is_finished())?;
        calls.into_inner().ok_or("the load never began")?.join().expect("a call panicked")?;
        row("the server's appends meanwhile", load.per_second, "/s");
        Ok(())
    })
}

fn short_job(number: u64) -> Outcome<Id> {
    Ok(Id::new(&format!("episode-{number}"))?)
}
