//! Finding out why a round failed, and how long a run has taken.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use jobledger::contract::{Actor, Id, RunState};
use jobledger::engine::{Engine, NewRun, Runner, cancel_run, run_status};
use jobledger::ledger::{Ledger, Options};
use jobledger::value::Time;
use jobledger::workflow::Workflow;
use serde_json::{Value, json};

use crate::support::Project;

/// Round 1 fails a test, round 2 a step that is only a gate, and round 3 one item of a list.
const WORKFLOW: &str = r#"steps:
  write: {prompt: Write it}
  unit:
    needs: write
    run: >-
      case $JOBLEDGER_JOB in *.1) fault='<failure message="25 is not 10"/>';; esac;
      echo "<testsuite><testcase name='cap'>$fault</testcase></testsuite>" > junit.xml
    reports: {junit: junit.xml}
    gate: output.tests.failed == 0
    on_fail: {rework: write}
  review: {needs: unit, gate: run.reworks > 1, on_fail: {rework: write}}
  each:
    needs: review
    for_each: [a, b]
    run: test $JOBLEDGER_JOB != r.each.1
    on_fail: {rework: write}"#;

#[test]
fn each_round_names_its_failure_although_the_run_went_on_to_succeed() {
    let project = Project::new();
    project.write("jobledger.yaml", "models: {parrot: {provider: command, run: [cat]}}");
    project.write("w.yaml", WORKFLOW);
    project.ok("run w.yaml --id r");
    assert!(project.ok("status r").contains("`jobledger attempts r`"));

    let attempts = project.json("attempts r");
    let failed = attempts.as_array().unwrap().iter().filter(|attempt| attempt["failure"].is_string());
    let failed: Value = failed.map(|one| json!([one["round"], one["step"], one["job_id"]])).collect();
    assert_eq!(
        failed,
        json!([[1, "unit", "r.unit.1"], [2, "review", null], [3, "each", "r.each.1"], [3, "each", null]])
    );
    assert_eq!(attempts[0]["model"], "parrot");

    let cause = "r.unit.1 failed in round 1\n\
        gate unit: `output.tests.failed == 0` is false (output.tests.failed is 1)\n  cap: 25 is not 10\n";
    for command in ["attempts r", "attempts r unit", "status r.unit.1"] {
        let printed = project.ok(command);
        assert!(printed.contains(cause), "{printed}");
    }
    assert!(!project.ok("status r.unit.2").contains("failed in round"));
}

#[tokio::test]
async fn an_open_run_is_measured_to_the_present_and_a_closed_one_to_its_end() {
    let folder = tempfile::tempdir().unwrap();
    let seconds = Arc::new(AtomicI64::new(0));
    let passed = seconds.clone();
    let clock = Arc::new(move || Time::from_micros((1_800_000_000 + passed.load(SeqCst)) * 1_000_000));
    let options = Options { clock, ..Options::default() };
    let actor = Actor::local("tester").unwrap();
    let ledger = Ledger::init_with(folder.path(), &actor, options).unwrap();
    let run_id = Id::new("r").unwrap();

    let runner = Runner::new(ledger.clone()).unwrap();
    let reader = ledger.clone();
    let clock = seconds.clone();
    let id = run_id.clone();
    runner.register_blocking("slow", move |_| {
        clock.store(5, SeqCst);
        let status = run_status(&reader, &id)?;
        Ok(json!({"state": status.state, "ms": status.duration_ms}))
    });
    let workflow = "{name: w, steps: {a: {worker: slow}, b: {needs: a, worker: slow, approval: required}}}";
    let mut run = NewRun::new(Workflow::parse(workflow).unwrap().into());
    run.id = Some(run_id.clone());
    let status = Engine::new(ledger.clone(), runner, actor.clone()).run(run).await.unwrap();
    assert_eq!(status.steps["a"].output, json!({"state": "running", "ms": 5000}));

    let measured = || run_status(&ledger, &run_id).map(|status| (status.state, status.duration_ms)).unwrap();
    seconds.store(60, SeqCst);
    assert_eq!(measured(), (RunState::Waiting, 60_000));
    cancel_run(&ledger, &actor, &run_id, "enough").unwrap();
    seconds.store(90, SeqCst);
    assert_eq!(measured(), (RunState::Cancelled, 60_000));
}

#[test]
fn an_experiment_warns_as_run_does_and_a_server_can_explain_it() {
    let project = Project::new();
    project.write("jobledger.yaml", "models: {parrot: {provider: command, run: [cat]}}");
    project.write("w.yaml", "steps: {a: {prompt: Say it, concurrency: 2, gate: false}}");
    let ran = project.run("experiment w.yaml --id e --lineup parrot --repeat 1").exits(0);
    assert!(ran.stderr.contains("`concurrency` applies only to `for_each`"), "{ran:?}");

    let served = crate::server::Served::start(project, "");
    assert_eq!(served.json("experiment")[0]["lineups"], json!(["parrot"]));
    assert!(served.ok("experiment --id e").contains("`jobledger attempts e-parrot-1`"));
    assert!(served.ok("attempts e-parrot-1").contains("e-parrot-1.a.1 failed in round 1"));
}
