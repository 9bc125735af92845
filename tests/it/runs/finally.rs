//! The steps that run once a run's end is known.

use super::*;
use crate::server::{Served, eventually};
use crate::support::Project;

const TIDY: &str = "finally:\n  tidy: {worker: echo, with: {state: '${{ run.state }}'}}";

/// It waits for an approval that never comes.
const WAITING: &str = "name: w
steps:
  publish: {run: 'true', approval: required}
finally:
  tidy: {run: [echo, '${{ run.state }}']}";

#[tokio::test]
async fn they_run_after_any_end_and_read_it() {
    for (step, end) in
        [("echo", "succeeded"), ("broken, on_fail: continue", "degraded"), ("broken", "failed")]
    {
        let status = Rig::new().run(&format!("steps:\n  a: {{worker: {step}}}\n{TIDY}")).await;
        assert_eq!((status.state.name(), &status.steps["tidy"].output["state"]), (end, &json!(end)));
    }
}

#[tokio::test]
async fn a_failure_there_degrades_a_success_and_stops_only_the_steps_that_need_it() {
    let status = Rig::new()
        .run(
            "outputs: {n: '${{ steps.a.output.n }}'}\nsteps:\n  a: {worker: echo}\nfinally:
  first: {worker: broken}
  second: {worker: echo, needs: first}
  other: {worker: echo, with: {of_a: '${{ steps.a.?output }}'}}",
        )
        .await;
    assert_eq!(states(&status), "a succeeded, first failed, second skipped, other succeeded: degraded");
    assert_eq!(
        (status.report.unwrap().as_str(), &status.outputs["n"]),
        ("first failed: it broke", &json!(1))
    );
    assert_eq!(status.steps["other"].output["of_a"], json!({"n": 1}));
}

#[tokio::test]
async fn a_metric_that_cannot_be_worked_out_is_named_in_the_report() {
    let metrics = "metrics: {n: steps.a.output.n, bad: 1 / (steps.a.output.n - 1)}";
    let status = Rig::new().run(&format!("{metrics}\nsteps:\n  a: {{worker: echo}}\n{TIDY}")).await;
    assert_eq!((status.state, json!(status.metrics)), (RunState::Succeeded, json!({"n": 1.0})));
    assert!(status.report.unwrap().starts_with("the metric bad is left out: "));
}

#[tokio::test]
async fn a_cancel_stops_the_work_and_the_driver_runs_them_even_after_a_kill() {
    let rig = Rig::new();
    rig.engine.runner().register("hang", |_| std::future::pending());
    let body = format!(
        "steps:\n  a: {{worker: echo}}\n  b: {{worker: hang, needs: a}}\n  c: {{worker: echo, needs: b}}\n{TIDY}"
    );
    let driving = tokio::spawn(rig.engine.start(new_run(&body)).await.unwrap().drive(Drive::default()));
    until(|| rig.ledger().job(&id("r.b.1")).is_ok()).await;
    let before_cancel = rig.ledger().log(&Default::default()).unwrap().events.len();
    engine::cancel_run(rig.ledger(), &actor(), &id("r"), "wrong week").unwrap();
    let status = rig.checked(driving.await.unwrap().unwrap());
    let expected = "a succeeded, b cancelled, c pending, tidy succeeded: cancelled";
    assert_eq!((states(&status).as_str(), status.report.as_deref()), (expected, Some("wrong week")));
    assert_eq!(status.steps["tidy"].output["state"], "cancelled");

    for (kept, killed, _) in recovery::after_each_event(&rig).skip(before_cancel) {
        assert_eq!(states(&killed.resume(Resume::default()).await), expected, "after {kept}");
    }
}

#[test]
fn with_no_driver_a_cancel_runs_them_and_a_second_one_ends_the_run() {
    let project = Project::new();
    project.write("w.yaml", WAITING);
    project.run("run w.yaml --id r").exits(5);
    let status = project.json("cancel r --reason late");
    assert_eq!(
        (&status["state"], &status["steps"]["tidy"]["output"]["text"]),
        (&json!("cancelled"), &json!("cancelled"))
    );

    project.write("w.yaml", format!("{WAITING}\n  tell: {{run: 'true', approval: required}}"));
    project.run("run w.yaml --id s").exits(5);
    for _ in 0..2 {
        let status = project.json("cancel s --reason late --key k");
        assert_eq!((&status["state"], &status["ending"]), (&json!("waiting"), &json!("cancelled")));
        assert_eq!(status["steps"]["publish"]["state"], "cancelled");
    }
    let status = project.json("cancel s --reason now");
    assert_eq!(
        (&status["state"], &status["steps"]["tell"]["state"]),
        (&json!("cancelled"), &json!("cancelled"))
    );
    project.ok("replay r");
    project.ok("replay s");
}

#[test]
fn a_server_runs_them_after_a_cancel() {
    let served = Served::new();
    served.write("w.yaml", WAITING);
    served.run("run w.yaml --id r").exits(5);
    served.ok("cancel r --reason late");
    eventually(|| served.json("status r")["state"] == "cancelled");
    assert_eq!(served.json("status r")["steps"]["tidy"]["state"], "succeeded");
}
