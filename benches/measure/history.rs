//! Reads, verification, an index rebuild and CLI calls on a ledger of a given size.
//!
//! A tenth of the events belong to one long job, and the rest to jobs of ten events each.

use std::path::{Path, PathBuf};
use std::process::Command as Process;

use jobledger::contract::{Actor, Command, Id, RUNNER};
use jobledger::ledger::{At, Commit, Filter, Ledger, Listing};
use jobledger::value::Edit;

use crate::Outcome;
use crate::appends::{append, create, new_ledger};
use crate::report::{disk_bytes, jobledger, median_seconds, row, run, seconds};

const SHORT_JOB_EVENTS: u64 = 10;
const JOBS_PER_COMMIT: u64 = 9;
const READS: u64 = 1001;
const CLI_CALLS: u64 = 21;

pub fn measure(events: u64) -> Outcome {
    let folder = tempfile::tempdir()?;
    let commits = events / 100;
    fill(folder.path(), commits)?;
    let own = folder.path().join(".jobledger");
    row("log per event", disk_bytes(&own.join("log"))? / events as f64, "bytes");
    row("index per event", disk_bytes(&own.join("index"))? / events as f64, "bytes");
    reads(&Ledger::open(folder.path())?, commits)?;
    cli_calls(folder.path())?;

    let segments: Vec<PathBuf> =
        std::fs::read_dir(own.join("log"))?.map(|entry| Ok(entry?.path())).collect::<Outcome<_>>()?;
    row("verify", median_seconds(3, |_| run(jobledger(folder.path()).arg("verify")))?, "s");
    row("sha256sum of the log", median_seconds(3, |_| run(Process::new("sha256sum").args(&segments)))?, "s");
    let rebuild = |_| {
        std::fs::remove_dir_all(own.join("index"))?;
        run(jobledger(folder.path()).args(["show", "long"]))
    };
    row("index rebuild", median_seconds(3, rebuild)?, "s");
    row("jq -c . over the log", seconds(|| run(Process::new("jq").args(["-c", "."]).args(&segments)))?, "s");
    Ok(())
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

fn cli_calls(full: &Path) -> Outcome {
    let empty = tempfile::tempdir()?;
    drop(new_ledger(empty.path())?);
    for (name, folder) in [("an empty ledger", empty.path()), ("this ledger", full)] {
        run(jobledger(folder)
            .args("create cli --capability write_script --input topic=tides --reason new".split(' ')))?;
        let append = |round| {
            let line =
                format!("append cli --layer runner --expect {} --set /audit/n={round} --reason n", round + 1);
            run(jobledger(folder).args(line.split(' ')))
        };
        row(&format!("CLI append on {name}"), 1e3 * median_seconds(CLI_CALLS, append)?, "ms");
        let show = |_| run(jobledger(folder).args(["show", "cli", "--revision", "2"]));
        row(&format!("CLI show --revision on {name}"), 1e3 * median_seconds(CLI_CALLS, show)?, "ms");
    }
    Ok(())
}

fn short_job(number: u64) -> Outcome<Id> {
    Ok(Id::new(&format!("episode-{number}"))?)
}
