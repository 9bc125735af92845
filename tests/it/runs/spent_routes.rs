//! What happens once `max_reworks` is spent, and when a called step comes to nothing.

use jobledger::contract::RunState;

use super::*;

async fn reviewed(routes: &str, more: &str) -> (RunStatus, Vec<String>) {
    let rig = Rig::new();
    let body = format!(
        "max_reworks: 1
steps:
  write: {{worker: echo}}
  review: {{needs: write, worker: echo, {routes}}}
  publish: {{needs: review, worker: echo}}
  {more}"
    );
    (rig.run(&body).await, rig.called())
}

#[tokio::test]
async fn a_reviewer_who_is_never_satisfied_fails_the_run() {
    let (status, called) = reviewed("then: [{if: output.n < 9, rework: write}]", "").await;
    assert_eq!(states(&status), "write succeeded, review failed, publish pending: failed");
    assert_eq!(
        status.report.unwrap(),
        "review failed: review still asks for a rework, since `output.n < 9` is true (output.n is 2) \
         (max_reworks, 1, is spent)"
    );
    assert_eq!(called, ["write.1", "review.1", "write.2", "review.2"]);
}

#[tokio::test]
async fn the_failed_reviewer_takes_its_later_routes_and_then_its_on_fail() {
    for (routes, state) in [
        ("then: [{if: output.n < 9, rework: write}, {if: output.n < 9, halt: stuck}]", RunState::Halted),
        ("then: [{if: output.n < 9, rework: write}, continue]", RunState::Degraded),
        ("then: [{if: output.n < 9, rework: write}], on_fail: continue", RunState::Degraded),
        ("then: [{if: output.n < 2, rework: write}], on_fail: continue", RunState::Succeeded),
        ("then: [{if: run.reworks < 1, rework: write}]", RunState::Succeeded),
    ] {
        assert_eq!(reviewed(routes, "").await.0.state, state, "{routes}");
    }
}

#[tokio::test]
async fn a_step_whose_routes_are_all_spent_is_not_called() {
    let triage = "triage: {worker: echo, then: [{rework: write}]}";
    for routes in
        ["then: [{if: output.n < 9, call: triage}]", "gate: output.n > 9, on_fail: [{call: triage}]"]
    {
        let (status, called) = reviewed(routes, triage).await;
        assert_eq!(called, ["write.1", "review.1", "triage.1", "write.2", "review.2"], "{routes}");
        assert_eq!(status.state, RunState::Failed);
        assert_eq!(status.report.unwrap().matches("(max_reworks, 1, is spent)").count(), 1);
    }
}

#[tokio::test]
async fn a_step_that_may_be_satisfied_judges_the_last_round_too() {
    for (limit, state) in [(2, RunState::Succeeded), (9, RunState::Failed)] {
        let critic = format!("critic: {{worker: echo, then: [{{if: output.n < {limit}, rework: write}}]}}");
        let (status, called) = reviewed("then: [{if: output.n > 0, call: critic}]", &critic).await;
        assert_eq!(status.state, state);
        assert!(called.contains(&"critic.2".to_owned()));
    }
}

#[tokio::test]
async fn a_called_step_that_fails_does_not_let_its_caller_pass() {
    let (status, _) = reviewed("then: [{call: critic}]", "critic: {worker: broken}").await;
    assert_eq!(status.report.unwrap(), "review failed: critic failed: it broke");
    let (status, _) = reviewed("then: [{call: critic}]", "critic: {worker: broken, on_fail: continue}").await;
    assert_eq!(status.state, RunState::Degraded);
}
