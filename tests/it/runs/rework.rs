//! Routes: rework, call, continue, halt and fail.

use jobledger::Code;
use jobledger::contract::{Phase, RunState};

use super::*;

/// The V-model in small. `unit` passes once `code` has been written `passes_at` times.
fn v_model(passes_at: u32, verdict: &str) -> String {
    format!(
        "steps:
  design: {{worker: echo}}
  code: {{worker: echo, needs: [design]}}
  tests: {{worker: echo, needs: [code], frozen_to: design}}
  unit:
    worker: echo
    needs: [tests]
    with: {{code: '${{{{ steps.code.output.n }}}}'}}
    gate: output.code >= {passes_at}
    on_fail: [{{if: stalled, call: analyst}}, {{rework: code}}, continue]
  analyst:
    worker: echo
    with: {{verdict: {verdict}}}
    then:
      - {{if: output.verdict == 'REPLAN', rework: design}}
      - {{if: output.verdict == 'HALT', halt: 'no way: ${{{{ output.verdict }}}}'}}
  release: {{worker: echo, needs: [unit], if: run.passed}}"
    )
}

#[tokio::test]
async fn one_rework_rescues_the_run_with_feedback_and_the_frozen_step_stays() {
    let rig = Rig::new();
    let status = rig.run(&v_model(2, "NONE")).await;
    assert_eq!(rig.called(), ["design.1", "code.1", "tests.1", "unit.1", "code.2", "unit.2", "release.1"]);
    assert_eq!((status.state, status.reworks, status.steps["code"].reworks), (RunState::Succeeded, 1, 1));
    let reason = "gate unit: `output.code >= 2` is false (output.code is 1)";
    let feedback = json!({"step": "unit", "reason": reason, "output": {"code": 1, "n": 1}, "log": "", "job_id": "r.unit.1"});
    let inputs = json!({"feedback": [feedback], "previous": {"output": {"n": 1}, "files": {}}});
    assert_eq!(rig.contract("r.code.2")["inputs"], inputs);
}

#[tokio::test]
async fn a_stall_calls_the_analyst_whose_replan_thaws_the_frozen_step() {
    let rig = Rig::new();
    let status = rig.run(&v_model(4, "REPLAN")).await;
    assert_eq!(
        rig.called()[7..],
        ["unit.3", "analyst.1", "design.2", "code.4", "tests.2", "unit.4", "release.1"]
    );
    assert_eq!((status.state, status.reworks), (RunState::Succeeded, 3));
    let feedback = &rig.contract("r.design.2")["inputs"]["feedback"];
    assert_eq!([&feedback[0]["step"], &feedback[1]["step"]], ["analyst", "unit"]);
}

#[tokio::test]
async fn an_unknown_verdict_takes_no_route_and_the_limit_ends_the_run_degraded() {
    let status = Rig::new().run(&v_model(9, "SHRUG")).await;
    let expected = "design succeeded, code succeeded, tests succeeded, unit failed, analyst succeeded, release skipped: degraded";
    assert_eq!((states(&status).as_str(), status.reworks, status.score), (expected, 4, Some(0.0)));
    assert_eq!(status.steps["analyst"].jobs.len(), 2);
}

#[tokio::test]
async fn a_halt_reports_its_cause_and_only_a_rework_that_reaches_it_lifts_it() {
    let rig = Rig::new();
    let halted = rig.run(&v_model(4, "HALT")).await;
    let report = "no way: HALT\n\nunit failed: gate unit: `output.code >= 4` is false (output.code is 3)\njob: r.unit.3";
    assert_eq!((halted.state, halted.report.as_deref()), (RunState::Halted, Some(report)));
    assert_eq!(rig.resume(Resume::default()).await, halted);

    let rework =
        |step: &str| Resume { rework: vec![step.into()], reason: "mind the sign".into(), budget: None };
    for (step, code) in [("release", Code::BadInput), ("analyst", Code::BadInput), ("cod", Code::UnknownStep)]
    {
        assert_eq!(rig.engine.resume(&id("r"), rework(step)).await.err().unwrap().code(), code);
    }
    assert_eq!(rig.resume(rework("code")).await.state, RunState::Succeeded);
    let feedback = &rig.contract("r.code.4")["inputs"]["feedback"][0];
    assert_eq!([&feedback["step"], &feedback["reason"]], ["aiko", "mind the sign"]);
    assert_eq!(rig.engine.resume(&id("r"), rework("code")).await.err().unwrap().code(), Code::RunClosed);
}

#[tokio::test]
async fn requests_merge_into_one_rework_that_waits_for_running_jobs_and_cancels_the_rest() {
    let rig = Rig::new();
    rig.after("slow", "r.quick.1");
    let gate = "needs: [code], gate: steps.code.output.n == 2";
    let status = rig
        .run(&format!(
            "max_reworks: 1\nsteps:
  code: {{worker: echo}}
  quick: {{worker: echo, {gate}, on_fail: [{{rework: code}}]}}
  slow: {{worker: slow, {gate}, on_fail: [{{rework: code}}]}}
  fatal: {{worker: slow, {gate}}}
  unstarted: {{worker: echo, needs: [code], approval: required}}"
        ))
        .await;
    assert_eq!(
        (status.reworks, status.score, &status.waiting[..]),
        (1, Some(100.0), &[id("r.unstarted.2")][..])
    );
    let feedback = &rig.contract("r.code.2")["inputs"]["feedback"];
    assert_eq!(
        [&feedback[0]["step"], &feedback[1]["step"], &feedback[2]],
        [&json!("quick"), &json!("slow"), &Value::Null]
    );
    assert_eq!(rig.ledger().job(&id("r.unstarted.1")).unwrap().status.phase, Phase::Cancelled);
}

#[tokio::test]
async fn a_fan_out_in_a_loop_of_three_rounds_joins_three_times_on_its_own_round() {
    let rig = Rig::new();
    rig.run(
        "steps:
  round: {worker: echo}
  fan: {worker: echo, needs: [round], for_each: [a, b], with: {round: '${{ steps.round.output.n }}'}}
  join:
    worker: echo
    needs: [fan]
    with: {rounds: '${{ steps.fan.output.map(o, o.round) }}'}
    then: [{if: output.n < 3, rework: round}]",
    )
    .await;
    let rounds =
        ["r.join.1", "r.join.2", "r.join.3"].map(|job| rig.contract(job)["inputs"]["rounds"].clone());
    assert_eq!(json!(rounds), json!([[1, 1], [2, 2], [3, 3]]));
}

#[tokio::test]
async fn an_old_pass_does_not_count_once_its_input_is_reworked() {
    let status = Rig::new()
        .run(
            "steps:
  code: {worker: echo}
  first: {needs: [code], gate: steps.code.output.n == 1, on_fail: [continue]}
  second: {needs: [first], gate: steps.code.output.n == 2, on_fail: [{rework: code}]}",
        )
        .await;
    assert_eq!(
        (states(&status).as_str(), status.score),
        ("code succeeded, first failed, second succeeded: degraded", Some(50.0))
    );
}

#[tokio::test]
async fn a_step_that_is_only_a_gate_passes_on_the_failures_of_its_needs() {
    let rig = Rig::new();
    let status = rig
        .run(
            "steps:
  code: {worker: echo}
  lint: {worker: echo, needs: [code], gate: output.n == 2, on_fail: [continue]}
  docs: {worker: echo, needs: [code], gate: output.n > 0}
  verdict: {needs: [lint, docs], gate: run.passed, on_fail: [{rework: code}]}",
        )
        .await;
    assert_eq!(status.state, RunState::Succeeded);
    let feedback = rig.contract("r.code.2")["inputs"]["feedback"].as_array().unwrap().clone();
    assert_eq!(feedback.iter().map(|entry| &entry["step"]).collect::<Vec<_>>(), ["verdict", "lint"]);
}

#[tokio::test]
async fn replay_names_the_first_decision_or_contract_that_an_edit_would_change() {
    let rig = Rig::new();
    rig.run(&v_model(2, "NONE")).await;
    let position = rig.ledger().position().unwrap();
    let replay = |body: &str| {
        engine::replay(rig.ledger(), &id("r"), Some(workflow(body))).unwrap().divergence.map(|d| d.message)
    };
    assert_eq!(replay(&v_model(2, "HALT")), None);
    assert_eq!(
        replay(&v_model(1, "NONE")).unwrap(),
        r#"the run decided "unit failed", and the replay decides "unit passed""#
    );
    let edited = v_model(2, "NONE").replace("needs: [design]", "needs: [design], with: {tone: dry}");
    assert_eq!(replay(&edited).unwrap(), "the contract of r.code.1 differs at /inputs/tone");
    assert_eq!(rig.ledger().position().unwrap(), position);
}

#[tokio::test]
async fn a_fork_shares_what_is_not_downstream_and_can_be_forked_again() {
    let rig = Rig::new();
    rig.run(&v_model(2, "NONE")).await;
    for (source, new, from, jobs) in
        [("r", "f", "tests", &["tests.1", "unit.1", "release.1"][..]), ("f", "g", "release", &["release.1"])]
    {
        rig.calls.lock().unwrap().clear();
        let driver = rig
            .engine
            .fork(&id(source), engine::Fork { id: Some(id(new)), from: from.into(), lineup: None })
            .await;
        let status = rig.checked(driver.unwrap().drive(Drive::default()).await.unwrap());
        assert_eq!(rig.called(), jobs);
        assert_eq!(
            (status.state, status.reworks, &status.steps["code"].job_id),
            (RunState::Succeeded, 0, &Some(id("r.code.2")))
        );
    }
}
