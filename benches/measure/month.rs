//! The questions that people ask later, and the upkeep, on a ledger of a million events of runs.
//!
//! Each run has a random id and ten steps. Each step writes a small text file for the next, and no two are alike.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use jobledger::contract::{Actor, Id, RunState};
use jobledger::engine::{Call, Engine, NewRun, Runner};
use jobledger::{ledger::Ledger, workflow::Workflow};
use serde_json::{Map, json};

use crate::Outcome;
use crate::options::{rounds, scaled};
use crate::report::{
    await_sealing, cli, disk_bytes, jobledger, median_seconds, medians, plain_log, row, seconds,
};
use crate::served::Served;

const STEPS: usize = 10;
const RUNS_AT_ONCE: usize = 50;
const CALLS: u64 = 11;

pub fn measure() -> Outcome {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let runs = fill(folder, scaled(1_000_000, 3000))?;
    let steps = (runs.len() * STEPS) as f64;
    row("steps", steps, "");
    row("on disk per step", disk_bytes(folder)? / steps, "bytes");
    row("of which the index", disk_bytes(&folder.join(".jobledger/index"))? / steps, "bytes");
    questions(folder, &runs[runs.len() / 3])?;
    searches(folder)?;
    upkeep(folder, &runs)
}

fn workflow(name: &str) -> Outcome<Arc<Workflow>> {
    let step = |number: usize| {
        let mut step = json!({"worker": "note", "files": {"note": "note.txt"}});
        if let Some(previous) = number.checked_sub(1) {
            step["needs"] = json!([format!("s{previous}")]);
            step["with"] = json!({"last": format!("${{{{ steps.s{previous}.files.note }}}}")});
        }
        (format!("s{number}"), step)
    };
    let steps: Map<_, _> = (0..STEPS).map(step).collect();
    Ok(Arc::new(Workflow::parse(&json!({"name": name, "steps": steps}).to_string())?))
}

/// Returns the ids of the runs.
#[tokio::main]
async fn fill(folder: &Path, events: u64) -> Outcome<Vec<Id>> {
    let actor = Actor::local("bench")?;
    let ledger = Ledger::init(folder, &actor)?;
    let runner = Runner::new(ledger.clone())?;
    runner.register("note", |call: Call| async move {
        let seed = rand::random::<u32>();
        let note = call.folder.ok_or("there is no folder")?.join("note.txt");
        std::fs::write(note, format!("The tide was noted as {}.\n", uuid::Uuid::new_v4()))?;
        Ok(json!({"seed": seed}))
    });
    let engine = Engine::new(ledger.clone(), runner, actor);
    let workflows = [workflow("daily")?, workflow("weekly")?, workflow("monitor")?];
    let mut runs = Vec::new();
    while ledger.position()? < events {
        let mut running = tokio::task::JoinSet::new();
        for workflow in workflows.iter().cycle().take(RUNS_AT_ONCE) {
            let id = Id::new(&uuid::Uuid::new_v4().to_string())?;
            runs.push(id.clone());
            let (engine, run) = (engine.clone(), NewRun { id: Some(id), ..NewRun::new(workflow.clone()) });
            running.spawn(async move { engine.run(run).await });
        }
        for status in running.join_all().await {
            assert_eq!(status?.state, RunState::Succeeded);
        }
    }
    await_sealing(folder).map(|()| runs)
}

/// Each is asked by a new process, on its own and through a server.
fn questions(folder: &Path, run: &Id) -> Outcome {
    let status: serde_json::Value = serde_json::from_slice(&cli(folder, &format!("status {run} --json"))?)?;
    let file = |step: &str| status["steps"][step]["files"]["note"]["sha256"].as_str().unwrap_or_default();
    let lines = [
        ("usage", "usage".to_owned()),
        ("usage by four dimensions", "usage --by workflow,model,actor,day".to_owned()),
        ("trace", format!("trace {}", file("s9"))),
        ("trace --down", format!("trace {} --down", file("s0"))),
        ("the last 100 runs of a workflow", "runs --workflow weekly --last 100".to_owned()),
        ("runs by part of an id", format!("runs --id {}", &run.as_str()[9..23])),
        ("runs of a model that none used", "runs --model absent".to_owned()),
        ("jobs by part of an id", format!("jobs --id {}", &run.as_str()[9..23])),
        ("capability history", "capability history daily.shared".to_owned()),
    ];
    for (what, line) in &lines {
        row(&format!("CLI: {what}"), 1e3 * median_seconds(CALLS, |_| cli(folder, line))?, "ms");
    }
    let server = Served::start(folder)?;
    for (what, line) in &lines {
        let remote = [("JOBLEDGER", &server.url), ("JOBLEDGER_TOKEN", &server.admin_token)];
        let ask = |_| crate::report::run(jobledger(folder).envs(remote).args(line.split(' ')));
        row(&format!("CLI through a server: {what}"), 1e3 * median_seconds(CALLS, ask)?, "ms");
    }
    Ok(())
}

fn searches(folder: &Path) -> Outcome {
    let log = plain_log(folder)?;
    row("the log, uncompressed", log.as_file().metadata()?.len() as f64 / 1e6, "MB");
    // Both exit with 1, since the words are nowhere. grep stops early if it writes to /dev/null.
    let finds_nothing = |command: &mut Command| -> Outcome {
        let status = command.stderr(Stdio::null()).output()?.status;
        if status.code() == Some(1) { Ok(()) } else { Err(format!("{command:?} ended with {status}").into()) }
    };
    for (word, grep_options) in [("estuary", "-Fi"), ("Estuary", "-F"), ("潮汐", "-F")] {
        let [search, grep] = medians(rounds(), || {
            let mut grep = Command::new("grep");
            grep.env("LC_ALL", "C.UTF-8").args([grep_options, word]).arg(log.path());
            Ok([
                seconds(|| finds_nothing(jobledger(folder).args(["search", word])))?,
                seconds(|| finds_nothing(&mut grep))?,
            ])
        })?;
        row(&format!("search {word}, to the end"), 1e3 * search, "ms");
        row(&format!("grep {grep_options} {word}"), 1e3 * grep, "ms");
    }
    row(
        "search, the first 20 hits",
        1e3 * median_seconds(CALLS, |_| cli(folder, "search tide --limit 20"))?,
        "ms",
    );
    Ok(())
}

fn upkeep(folder: &Path, runs: &[Id]) -> Outcome {
    let copy = tempfile::tempdir()?;
    let backup = format!("backup {}", copy.path().display());
    row("a first backup", seconds(|| cli(folder, &backup))?, "s");
    let erase =
        |round: u64| cli(folder, &format!("erase {} --reason asked", runs[round as usize * runs.len() / 5]));
    row("erasing one run", 1e3 * median_seconds(5, erase)?, "ms");
    row("the call after it", 1e3 * seconds(|| cli(folder, &format!("status {}", runs[1])))?, "ms");
    row("the next backup, with those erasures", seconds(|| cli(folder, &backup))?, "s");
    let before = disk_bytes(folder)?;
    row("pruning every run", seconds(|| cli(folder, "prune --older-than 1ms --reason old"))?, "s");
    row("the disk that remains", 100.0 * disk_bytes(folder)? / before, "%");
    Ok(())
}
