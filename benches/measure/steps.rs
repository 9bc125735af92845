//! Workflows whose every step is a job that passes all four layers, with a sync before each effect.

use std::path::Path;
use std::process::Command as Process;
use std::sync::Arc;
use std::time::Instant;

use base64::prelude::{BASE64_URL_SAFE, Engine as _};
use jobledger::contract::{Actor, RunState};
use jobledger::engine::{Call, Engine, NewRun, Runner, replay};
use jobledger::{ledger::Ledger, value::Digest, workflow::Workflow};
use serde_json::{Map, Value, json};

use crate::Outcome;
use crate::report::{disk_bytes, median, median_seconds, peak_memory_mb, row, run, seconds};

const ROUNDS: usize = 5;

/// `chain`, `many`, `fan`, and what a step costs as runs grow.
pub fn measure() -> Outcome {
    row("chain: 200 steps", 200.0 / timed(&chain(200, &function())?, 1)?, "steps/s");
    row("many: 100 runs of 10 steps", 1000.0 / timed(&chain(10, &function())?, 100)?, "steps/s");
    row("fan: 100 items and a join", 1e3 * timed(&fan(100)?, 1)?, "ms");

    let bare = median_seconds(201, |_| run(&mut Process::new("/bin/true")))?;
    let command = timed(&chain(200, &json!({"run": ["/bin/true"]}))?, 1)? / 200.0;
    row("starting /bin/true", 1e3 * bare, "ms");
    row("a step of a chain of /bin/true, confined", 1e3 * command, "ms");

    for steps in [200, 2000, 20_000] {
        let folder = tempfile::tempdir()?;
        let took = drive(folder.path(), &chain(steps, &function())?, 1)?;
        row(&format!("a step of a chain of {steps}"), 1e6 * took / steps as f64, "µs");
        row("  on disk", disk_bytes(folder.path())? / steps as f64, "bytes");
        let ledger = Ledger::open(folder.path())?;
        let last = ledger.runs(&Default::default(), |_| true)?.pop().ok_or("the run is missing")?;
        row("  to replay", 1e6 * seconds(|| Ok(replay(&ledger, &last.run_id, None)?))? / steps as f64, "µs");
    }
    Ok(())
}

/// The first group, because a process has only one peak.
pub fn measure_wide() -> Outcome {
    let folder = tempfile::tempdir()?;
    row("for_each over 10,000 items", drive(folder.path(), &fan(10_000)?, 1)?, "s");
    row("peak memory", peak_memory_mb()?, "MB");
    Ok(())
}

fn function() -> Value {
    json!({"worker": "item"})
}

/// Each step takes the number that the one before it returned.
fn chain(length: usize, work: &Value) -> Outcome<Arc<Workflow>> {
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
    parse(&json!({"name": "chain", "steps": (0..length).map(step).collect::<Map<_, _>>()}))
}

fn fan(width: usize) -> Outcome<Arc<Workflow>> {
    let each = json!({"worker": "item", "for_each": (0..width).collect::<Vec<_>>(), "with": {"after": "${{ item }}"}});
    let join = json!({"worker": "count", "needs": ["each"], "with": {"items": "${{ steps.each.output }}"}, "gate": format!("output == {width}")});
    parse(&json!({"name": "fan", "steps": {"each": each, "join": join}}))
}

fn parse(workflow: &Value) -> Outcome<Arc<Workflow>> {
    Ok(Arc::new(Workflow::parse(&workflow.to_string())?))
}

/// About 200 bytes that differ at each step and do not compress.
fn item(step: u64) -> Value {
    let noise: Vec<u8> = (0..5).flat_map(|part| Digest::of(format!("{step}.{part}")).0).take(135).collect();
    json!({"step": step, "pad": BASE64_URL_SAFE.encode(noise)})
}

fn timed(workflow: &Arc<Workflow>, runs: usize) -> Outcome<f64> {
    let round = |_| drive(tempfile::tempdir()?.path(), workflow, runs);
    Ok(median((0..ROUNDS).map(round).collect::<Outcome<_>>()?))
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
    for _ in 0..runs {
        let (engine, run) =
            (engine.clone(), NewRun { concurrency: Some(100), ..NewRun::new(workflow.clone()) });
        running.spawn(async move { engine.run(run).await });
    }
    for status in running.join_all().await {
        assert_eq!(status?.state, RunState::Succeeded);
    }
    Ok(start.elapsed().as_secs_f64())
}
