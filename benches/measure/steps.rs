//! Workflows whose every step is a job that passes all four layers, with a sync before each effect.

use std::path::Path;
use std::process::Command as Process;
use std::sync::Arc;
use std::time::Instant;

use jobledger::contract::{Actor, Id, RunState};
use jobledger::engine::{Call, Engine, NewRun, Runner};
use jobledger::{ledger::Ledger, workflow::Workflow};
use serde_json::{Map, Value, json};

use crate::Outcome;
use crate::appends::pad;
use crate::options::{rounds, scaled};
use crate::report::{
    cli, disk_bytes, median_seconds, medians, peak_memory_mb, plain_log, row, run, seconds, seconds_over,
};

/// The id of the first of the runs that [`drive`] times.
const FIRST_RUN: &str = "run-0";

/// `chain`, `many` and `fan` with functions as steps, and a chain of commands.
pub fn measure() -> Outcome {
    let (length, width) = (scaled(200, 5), scaled(100, 5));
    row("chain", length as f64 / timed(&chain(length, &function())?, 1)?, "steps/s");
    row("many", 10.0 * width as f64 / timed(&chain(10, &function())?, width)?, "steps/s");
    row("fan", 1e3 * timed(&fan(width)?, 1)?, "ms");

    let bare = median_seconds(201, |_| run(&mut Process::new("/bin/true")))?;
    let command = timed(&chain(length, &json!({"run": ["/bin/true"]}))?, 1)? / length as f64;
    row("starting /bin/true", 1e3 * bare, "ms");
    row("a step of a chain of /bin/true, confined", 1e3 * command, "ms");
    Ok(())
}

/// What a step costs as runs grow, and the replay of the longest.
pub fn measure_growth() -> Outcome {
    let grow = |size: usize| -> Outcome<_> {
        let (folder, steps) = (tempfile::tempdir()?, scaled(size, size / 100));
        let took = drive(folder.path(), &chain(steps, &function())?, 1)?;
        row(&format!("a step of a chain of {size}"), 1e6 * took / steps as f64, "µs");
        row(&format!("on disk per step of {size}"), disk_bytes(folder.path())? / steps as f64, "bytes");
        Ok(folder)
    };
    grow(500)?;
    // One workflow of 25,000 such steps would be past the limit on a definition's size.
    let (folder, steps) = (tempfile::tempdir()?, scaled(5000, 50));
    drive(folder.path(), &chain(steps, &function())?, 5)?;
    row("on disk per step of 25000", disk_bytes(folder.path())? / (5 * steps) as f64, "bytes");
    let longest = grow(10_000)?;
    let log = plain_log(longest.path())?;
    let [replay, jq] = medians(rounds(), || {
        let replay = seconds(|| cli(longest.path(), &format!("replay {FIRST_RUN}")))?;
        Ok([replay, seconds_over(&log, "jq", &["-c", "."])?])
    })?;
    row("replay", replay, "s");
    row("jq -c . over the log", jq, "s");
    Ok(())
}

pub fn measure_wide() -> Outcome {
    let folder = tempfile::tempdir()?;
    row("for_each over 10,000 items", drive(folder.path(), &fan(scaled(10_000, 20))?, 1)?, "s");
    row("peak memory", peak_memory_mb(std::process::id())?, "MB");
    Ok(())
}

/// A step whose input and output are both checked against a schema.
pub fn function() -> Value {
    let input = json!({"after": {"type": "integer", "required": false}});
    json!({"worker": "item", "input": input, "output": {"step": "integer", "pad": "string"}})
}

fn chain(length: usize, work: &Value) -> Outcome<Arc<Workflow>> {
    parse(&chain_text("chain", length, work))
}

/// Steps `s0`, `s1`, … that each do `work`. A worker takes the number that the step before returned.
pub fn chain_text(name: &str, length: usize, work: &Value) -> String {
    let step = |number: usize| {
        let mut step = work.clone();
        if let Some(previous) = number.checked_sub(1) {
            step["needs"] = json!([format!("s{previous}")]);
            if work.get("worker").is_some() {
                step["with"] = json!({"after": format!("${{{{ steps.s{previous}.output.step }}}}")});
            }
        }
        (format!("s{number}"), step)
    };
    json!({"name": name, "steps": (0..length).map(step).collect::<Map<_, _>>()}).to_string()
}

fn fan(width: usize) -> Outcome<Arc<Workflow>> {
    let mut each = function();
    (each["for_each"], each["with"]) = ((0..width).collect(), json!({"after": "${{ item }}"}));
    let join = json!({"worker": "count", "needs": ["each"], "with": {"items": "${{ steps.each.output }}"}, "gate": format!("output == {width}")});
    parse(&json!({"name": "fan", "steps": {"each": each, "join": join}}).to_string())
}

fn parse(text: &str) -> Outcome<Arc<Workflow>> {
    Ok(Arc::new(Workflow::parse(text)?))
}

/// About 200 bytes that differ at each step and do not compress.
pub fn item(step: u64) -> Value {
    json!({"step": step, "pad": pad(step)[..180]})
}

fn timed(workflow: &Arc<Workflow>, runs: usize) -> Outcome<f64> {
    let [took] = medians(rounds(), || Ok([drive(tempfile::tempdir()?.path(), workflow, runs)?]))?;
    Ok(took)
}

/// The seconds that `runs` runs at once take on a new ledger, after a warm-up of three steps.
#[tokio::main]
async fn drive(folder: &Path, workflow: &Arc<Workflow>, runs: usize) -> Outcome<f64> {
    let actor = Actor::local("bench")?;
    let ledger = Ledger::init(folder, &actor)?;
    let runner = Runner::new(ledger.clone())?;
    runner.register("item", |call: Call| async move {
        Ok(item(call.inputs.get("after").and_then(Value::as_u64).map_or(0, |after| after + 1)))
    });
    runner.register(
        "count",
        |call: Call| async move { Ok(json!(call.inputs["items"].as_array().map(Vec::len))) },
    );
    let engine = Engine::new(ledger, runner, actor);
    engine.run(NewRun::new(chain(3, &function())?)).await?;

    let start = Instant::now();
    let mut running = tokio::task::JoinSet::new();
    for number in 0..runs {
        let (engine, id) = (engine.clone(), Some(Id::new(&format!("run-{number}"))?));
        let run = NewRun { id, concurrency: Some(100), ..NewRun::new(workflow.clone()) };
        running.spawn(async move { engine.run(run).await });
    }
    for status in running.join_all().await {
        assert_eq!(status?.state, RunState::Succeeded);
    }
    Ok(start.elapsed().as_secs_f64())
}
