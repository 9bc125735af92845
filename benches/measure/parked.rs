//! What 100,000 runs that only wait cost a server, and what busy commands cost its requests.

use std::thread::sleep;
use std::time::Duration;

use jobledger::api::{ApproveJob, CancelRun, ClaimJob, Client, GetRun, ListJobs, ListRuns};
use jobledger::contract::{Id, Phase, RunState};
use serde_json::{Value, from_value, json};

use crate::Outcome;
use crate::appends::new_ledger;
use crate::load;
use crate::options::scaled;
use crate::report::{cli, median, median_seconds, peak_memory_mb, row, seconds};
use crate::served::Served;

const APPROVED: &str = "{name: approved, steps: {a: {worker: item, approval: required}}}";
const OFFERED: &str = "{name: offered, steps: {a: {worker: nobody}}}";
const CLIENTS: usize = 16;

pub fn measure() -> Outcome {
    let folder = tempfile::tempdir()?;
    drop(new_ledger(folder.path())?);
    let count = scaled(100_000, 64);
    let mut server = Served::start(folder.path())?;
    let took = start_runs(&mut server, count, |number| if number % 2 == 0 { APPROVED } else { OFFERED })?;
    row("runs started and parked", count as f64 / took, "/s");
    // Those that offer a job stay for a second in case a worker comes.
    sleep(Duration::from_secs(2));
    row("peak memory with 100,000 parked runs", peak_memory_mb(server.pid())?, "MB");
    row("open files", std::fs::read_dir(format!("/proc/{}/fd", server.pid()))?.count() as f64, "files");
    drop(server);

    let claim = median_seconds(11, |_| cli(folder.path(), "claim nobody"))?;
    row("`claim` on the folder, from a queue of 50,000", 1e3 * claim, "ms");

    // The approval is recorded while no server runs, so the restart includes finding it.
    cli(folder.path(), "approve run-0.a.1 --revision 1 --reason fine")?;
    let mut restarted = None;
    let restart = seconds(|| claim_item(&restarted.insert(Served::start(folder.path())?).client()?))?;
    row("restart, to the first woken job", 1e3 * restart, "ms");

    let server = restarted.ok_or("the server did not start")?;
    let admin = server.client()?;
    let mut wakes = Vec::new();
    for number in (2..count).step_by(2 * scaled(499, 8)) {
        let approve = json!({"job_id": format!("run-{number}.a.1"), "revision": 1, "reason": "fine"});
        wakes.push(seconds(|| {
            admin.send(from_value::<ApproveJob>(approve)?)?;
            claim_item(&admin)
        })?);
    }
    row(
        "from an approval to its job's claim, at worst",
        1e3 * wakes.iter().copied().fold(0.0, f64::max),
        "ms",
    );
    row("from an approval to its job's claim", 1e3 * median(wakes), "ms");
    row("peak memory after the restart", peak_memory_mb(server.pid())?, "MB");
    drop(server);
    measure_beside_commands()
}

/// Requests to a server on which 32 runs of 16 commands each are asleep.
fn measure_beside_commands() -> Outcome {
    let folder = tempfile::tempdir()?;
    drop(new_ledger(folder.path())?);
    let mut server = Served::start(folder.path())?;
    let admin = server.client()?;
    let list =
        || median_seconds(101, |_| Ok(admin.send(ListRuns { limit: Some(1), ..ListRuns::default() })?));
    row("a list, with no command at work", 1e3 * list()?, "ms");

    let runs = scaled(32, CLIENTS);
    let items: Vec<usize> = (0..scaled(16, 1)).collect();
    let source =
        json!({"name": "sleeps", "steps": {"a": {"for_each": items, "run": ["sleep", "45"]}}}).to_string();
    start_runs(&mut server, runs, |_| &source)?;
    let started = ListJobs { phase: Some(Phase::Started), limit: Some(1000), ..ListJobs::default() };
    sleep(Duration::from_secs(scaled(3, 1)));
    row("commands at work", admin.send(started)?.jobs.len() as f64, "jobs");
    row("a list, beside them", 1e3 * list()?, "ms");
    let cancel = median_seconds(11, |number| {
        let run_id = Id::new(&format!("run-{number}"))?;
        admin.send(CancelRun { run_id: run_id.clone(), reason: "enough".into(), key: None })?;
        assert_eq!(admin.send(GetRun { run_id, wait: Some(50) })?.state, RunState::Cancelled);
        Ok(())
    })?;
    row("a cancel, until its commands have ended", 1e3 * cancel, "ms");
    Ok(())
}

/// Starts `run-0`, `run-1`, … from each one's source, and returns the seconds that it took.
fn start_runs<'s>(server: &mut Served, count: usize, source: impl Fn(usize) -> &'s str) -> Outcome<f64> {
    // The load is sent with this token, and only an admin may start a workflow that is not declared.
    server.token = server.admin_token.clone();
    let (_, took) = load::send(&[server], CLIENTS, |client, sent, _, body| {
        let number = sent as usize * CLIENTS + client;
        let start: Value =
            json!({"run_id": format!("run-{number}"), "definition": {"source": source(number)}});
        body.push_str(&start.to_string());
        (number < count).then(|| load::START_RUN.to_owned())
    })?;
    Ok(took)
}

fn claim_item(client: &Client) -> Outcome {
    let claim: ClaimJob = from_value(json!({"queue": "item", "wait": "50s", "lease": "1h"}))?;
    client.send(claim)?.claim.ok_or("no job was woken")?;
    Ok(())
}
