//! Waiting for people and for outside workers.

use jobledger::contract::{Outcome, RunState};
use jobledger::value::Edit;

use super::*;

#[tokio::test]
async fn a_step_before_an_approval_runs_once_across_restarts() {
    let rig = Rig::new();
    let body = "steps:\n  a: {worker: echo}\n  b: {worker: echo, needs: [a], approval: required}";
    let waiting = rig.run(body).await;
    assert_eq!(
        (states(&waiting).as_str(), &waiting.waiting[..]),
        ("a succeeded, b waiting: waiting", &[id("r.b.1")][..])
    );
    assert_eq!(rig.run(body).await, waiting);
    rig.approve("r.b.1");
    assert_eq!(rig.run(body).await.state, RunState::Succeeded);
    assert_eq!(rig.run(body).await.state, RunState::Succeeded);
    assert_eq!(rig.called(), ["a.1", "b.1"]);
    assert_eq!(rig.contract("r.b.1")["dispatch"]["approval"]["actor"], "ben");
}

#[tokio::test]
async fn three_approvals_answered_in_reverse_each_reach_their_own_job() {
    let rig = Rig::new();
    let step = "{worker: echo, approval: required, on_fail: [continue]}";
    let driver = rig
        .engine
        .start(new_run(&format!("concurrency: 1\nsteps:\n  a: {step}\n  b: {step}\n  c: {step}")))
        .await
        .unwrap();
    let driving = tokio::spawn(driver.drive(Drive { wait: true, ..Drive::default() }));
    until(|| rig.ledger().job(&id("r.c.1")).is_ok()).await;
    rig.approve("r.c.1");
    until(|| rig.called() == ["c.1"]).await;
    rig.send("r.b.1", Action::Reject { revision: 1 }, "not this one");
    rig.approve("r.a.1");

    let status = rig.checked(driving.await.unwrap().unwrap());
    assert_eq!(states(&status), "a succeeded, b failed, c succeeded: degraded");
    assert_eq!(
        (rig.called(), status.report.unwrap()),
        (vec!["c.1".into(), "a.1".into()], "b failed: rejected by ben: not this one".into())
    );
}

#[tokio::test]
async fn a_rejection_is_feedback_and_the_reworked_job_waits_again() {
    let rig = Rig::new();
    rig.run("steps:\n  a: {worker: echo}\n  b: {worker: echo, needs: [a], approval: required, on_fail: [{rework: a}]}").await;
    rig.send("r.b.1", Action::Reject { revision: 1 }, "too long");
    for _restart in 0..2 {
        let status = rig.resume(Resume::default()).await;
        assert_eq!((status.state, status.waiting), (RunState::Waiting, vec![id("r.b.2")]));
    }
    assert_eq!(rig.contract("r.a.2")["inputs"]["feedback"][0]["reason"], "rejected by ben: too long");
}

#[tokio::test]
async fn the_contract_runs_as_amended_and_an_amendment_after_approval_waits_again() {
    let rig = Rig::new();
    rig.run("steps:\n  a: {worker: echo, approval: required, with: {to: all}}").await;
    rig.approve("r.a.1");
    let amend =
        Command::append(&id("r.a.1"), "materializer", 1, Edit::set("/inputs/to", "staff"), "fewer people");
    rig.ledger().send(&actor(), amend).unwrap();
    assert_eq!(rig.resume(Resume::default()).await.approvals[&id("r.a.1")], 2);
    rig.approve("r.a.1");
    assert_eq!(rig.resume(Resume::default()).await.steps["a"].output["to"], "staff");
}

#[tokio::test]
async fn a_fork_does_not_inherit_an_approval() {
    let rig = Rig::new();
    rig.run("steps:\n  a: {worker: echo, approval: required}").await;
    rig.approve("r.a.1");
    rig.resume(Resume::default()).await;
    let driver = rig
        .engine
        .fork(&id("r"), engine::Fork { id: Some(id("f")), from: "a".into(), lineup: None })
        .await
        .unwrap();
    assert_eq!(driver.drive(Drive::default()).await.unwrap().waiting, [id("f.a.1")]);
}

#[tokio::test]
async fn a_job_with_no_function_stays_queued_for_an_outside_worker() {
    let rig = Rig::new();
    let status = rig
        .run(
            "steps:\n  a: {worker: gpu}\n  b: {worker: echo, needs: [a], with: {v: '${{ steps.a.output }}'}}",
        )
        .await;
    assert_eq!(
        (status.waiting, &rig.contract("r.a.1")["dispatch"]["queue"]),
        (vec![id("r.a.1")], &json!("gpu"))
    );
    rig.send("r.a.1", Action::Start { revision: 2 }, "claimed");
    assert_eq!(rig.resume(Resume::default()).await.state, RunState::Waiting);
    rig.send("r.a.1", Action::Finish(Outcome { output: Some(json!(7)), ..Outcome::default() }), "done");
    assert_eq!(rig.resume(Resume::default()).await.steps["b"].output["v"], 7);
}

#[tokio::test]
async fn a_revocation_that_races_the_start_wins_and_loses_no_result() {
    let rig = Rig::new();
    let ledger = rig.ledger().clone();
    rig.function("revoke", move |_| {
        Ok(json!(
            ledger
                .send(&actor(), Command::new(&id("r.b.1"), Action::Revoke { approval: None }, "wait"))
                .is_ok()
        ))
    });
    rig.run("concurrency: 1\nsteps:\n  a: {worker: revoke, approval: required}\n  b: {worker: echo, approval: required}").await;
    rig.approve("r.a.1");
    rig.approve("r.b.1");
    let status = rig.resume(Resume::default()).await;
    assert_eq!(
        (states(&status).as_str(), &status.steps["a"].output),
        ("a succeeded, b waiting: waiting", &json!(true))
    );
    assert_eq!(rig.called(), ["a.1"]);
}

#[tokio::test]
async fn an_overrule_counts_until_the_driver_has_acted_on_the_rejection() {
    let rig = Rig::new();
    rig.run("steps:\n  a: {worker: echo, approval: required}").await;
    rig.send("r.a.1", Action::Reject { revision: 1 }, "no");
    let driver = rig.engine.resume(&id("r"), Resume::default()).await.unwrap();
    rig.send("r.a.1", Action::Approve { revision: 1, overrule: true }, "yes");
    let status = rig.checked(driver.drive(Drive::default()).await.unwrap());
    assert_eq!((status.state, rig.called().len()), (RunState::Succeeded, 1));
}
