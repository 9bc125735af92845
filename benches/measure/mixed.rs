//! What else a server is asked to do under load: reads, new jobs, and appends beside runs that wait.

use std::time::Duration;

use jobledger::api::{Definition, StartRun};
use jobledger::ledger::Ledger;
use serde_json::json;
use uuid::Uuid;

use crate::Outcome;
use crate::appends::{contract, new_ledger};
use crate::load::{self, Load};
use crate::options::{load_time, rounds, scaled};
use crate::report::{disk_bytes, medians, row};
use crate::served::Served;
use crate::steps::chain_text;

pub fn measure() -> Outcome {
    let folder = tempfile::tempdir()?;
    drop(new_ledger(folder.path())?);
    let server = Served::start(folder.path())?;
    let creation = || {
        json!({"job_id": Uuid::new_v4().to_string(), "contract": contract(), "reason": "a new episode"})
            .to_string()
    };
    rows("new jobs with random ids, 64 clients", || {
        repeat(&server, 64, load::CREATE_JOB, creation, load_time(2))
    })?;
    let jobs = Ledger::open(folder.path())?.position()? as f64;
    row(
        "index per job with a random id",
        disk_bytes(&folder.path().join(".jobledger/index"))? / jobs,
        "bytes",
    );
    rows("appends, 1 client", || load::appends(&[&server], 1, 1, load_time(2)))?;

    let admin = server.client()?;
    let source = chain_text("waits", 1, &json!({"worker": "nobody"}));
    let definition = Some(Definition { source, ..Definition::default() });
    let start = || admin.send(StartRun { definition: definition.clone(), ..StartRun::default() });
    let status = format!("GET /v1/jobs/{}.s0.1/status", start()?.run_id);
    (1..scaled(900, 3)).try_for_each(|_| start().map(drop))?;
    rows("appends, 1 client, beside 900 waiting runs", || load::appends(&[&server], 1, 1, load_time(2)))?;
    rows("a job's status, 1 client", || repeat(&server, 1, &status, String::new, load_time(1)))?;
    rows("a job's status, 64 clients", || repeat(&server, 64, &status, String::new, load_time(1)))
}

fn rows(what: &str, load: impl Fn() -> Outcome<Load>) -> Outcome {
    let [per_second, p99_ms] = medians(rounds(), || load().map(|load| [load.per_second, load.p99_ms]))?;
    row(what, per_second, "/s");
    row(&format!("{what}, p99"), p99_ms, "ms");
    Ok(())
}

fn repeat(
    server: &Served,
    clients: usize,
    target: &str,
    text: impl Fn() -> String,
    time: Duration,
) -> Outcome<Load> {
    let (latencies, seconds) = load::send(&[server], clients, |_, _, elapsed, body| {
        body.push_str(&text());
        (elapsed < time).then(|| target.to_owned())
    })?;
    Load::of(&latencies, seconds, 1)
}
