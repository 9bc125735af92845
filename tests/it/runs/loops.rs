//! `repeat`, a route's own `max`, and `ignore`.

use super::*;

#[tokio::test]
async fn a_turn_gets_the_last_result_and_a_key_of_its_own_and_is_no_rework() {
    let rig = Rig::new();
    let status = rig
        .run("max_reworks: 0\nsteps:\n  a: {worker: echo, repeat: {until: output.n == 3, max: 3, every: 20ms}}")
        .await;
    assert_eq!((status.state, status.reworks, status.steps["a"].turn), (RunState::Succeeded, 0, Some(3)));
    assert_eq!(rig.contract("r.a.1")["inputs"], json!({"turn": 1}));
    assert_eq!(
        rig.contract("r.a.3")["inputs"],
        json!({"turn": 3, "previous": {"output": {"n": 2, "turn": 2}, "files": {}}})
    );
    assert_eq!(rig.calls.lock().unwrap()[2].key, "r.a.3");
    assert!(gap_ms(&rig, "r.a.1", "r.a.2") >= 20);
}

#[tokio::test]
async fn a_workflow_repeats_on_its_last_outputs_after_the_pause() {
    let rig = Rig::new();
    let body = "steps:
  sub:
    workflow: inner.yaml
    with: {sum: '${{ turn == 1 ? 1 : previous.output.sum }}'}
    repeat: {until: output.sum >= 8, max: 5, every: 20ms}";
    let inner = "inputs: {sum: {type: integer}}\noutputs: {sum: '${{ steps.b.output.sum }}'}\nsteps:
  a: {worker: echo}
  b: {worker: echo, needs: a, with: {sum: '${{ inputs.sum * 2 }}'}}";
    let status = rig.start(rig.including(body, inner)).await;
    assert_eq!((&status.steps["sub"].output, status.steps["sub"].turn), (&json!({"sum": 8}), Some(3)));
    assert!(gap_ms(&rig, "r.sub.b.1", "r.sub.a.2") >= 20 && gap_ms(&rig, "r.sub.b.2", "r.sub.a.3") >= 20);
}

#[tokio::test]
async fn reaching_max_fails_the_step_which_keeps_its_result_and_an_item_which_is_null() {
    let rig = Rig::new();
    let status = rig
        .run(
            "steps:
  one: {worker: echo, repeat: {until: output.n > 5, max: 2}, on_fail: continue}
  each: {worker: echo, for_each: [1, 3, 2], repeat: {until: turn == item, max: 2}, on_fail: continue}",
        )
        .await;
    let one = &status.steps["one"];
    let failure = "`output.n > 5` is still false after turn 2, which is its `max` (output.n is 2)";
    assert_eq!((one.failure.as_deref(), &one.output["n"]), (Some(failure), &json!(2)));
    let turns: Value =
        status.steps["each"].output.as_array().unwrap().iter().map(|item| item["turn"].clone()).collect();
    assert_eq!((status.state, turns), (RunState::Degraded, json!([1, null, 2])));
}

#[tokio::test]
async fn a_route_with_its_own_max_leaves_the_runs_limit_alone() {
    let rig = Rig::new();
    let status = rig
        .run(
            "max_reworks: 1\nsteps:
  a: {worker: echo, gate: output.n > 2, on_fail: {rework: a, max: 2}}
  b: {worker: echo, needs: a, gate: output.n > 1, on_fail: {rework: b}}
  c: {worker: broken, needs: b, on_fail: {rework: c, max: 1}}",
        )
        .await;
    assert_eq!(rig.called().join(" "), "a.1 a.2 a.3 b.1 b.2 c.1 c.2");
    assert_eq!(status.report.unwrap(), "c failed: it broke (the route's max, 1, is spent)");
}

#[tokio::test]
async fn an_ignored_failure_is_null_and_the_run_succeeds() {
    let rig = Rig::new();
    let status = rig
        .run(
            "steps:
  a: {worker: broken, on_fail: ignore}
  b: {worker: echo, needs: a, with: {a: '${{ steps.a.output }}', passed: '${{ run.passed }}', day: '${{ size(run.date) }}'}}",
        )
        .await;
    assert_eq!(states(&status), "a failed, b succeeded: succeeded");
    assert_eq!(status.steps["b"].output, json!({"a": null, "passed": true, "day": 10, "n": 1}));
}

/// From the queueing of one job to that of another.
fn gap_ms(rig: &Rig, earlier: &str, later: &str) -> u128 {
    let queued_at = |job| rig.ledger().job(&id(job)).unwrap().status.snapshots[0].at;
    queued_at(later).since(queued_at(earlier)).as_millis()
}
