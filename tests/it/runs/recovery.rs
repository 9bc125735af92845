//! Retries, interruptions, stops, cancels and crashes.

use std::fs;

use jobledger::Code;
use jobledger::contract::{EventType, Phase, RunState};
use jobledger::engine::Outage;
use jobledger::ledger::Filter;

use super::*;

fn keys(rig: &Rig) -> Vec<String> {
    rig.calls.lock().unwrap().iter().map(|call| call.key.clone()).collect()
}

/// Starts a run whose step `hang` never ends the first time, and returns once that job is running.
async fn hanging(rig: &Rig, options: Drive) -> tokio::task::JoinHandle<jobledger::Result<RunStatus>> {
    rig.engine.runner().register("hang", |call| async move {
        if number(&call) == 1 { std::future::pending().await } else { Ok(json!(call.key)) }
    });
    let body =
        "steps:\n  a: {worker: echo}\n  hang: {worker: hang}\n  join: {worker: echo, needs: [a, hang]}";
    let driving = tokio::spawn(rig.engine.start(new_run(body)).await.unwrap().drive(options));
    until(|| rig.ledger().outcome(&id("r.a.1")).is_ok_and(|outcome| outcome.is_some())).await;
    driving
}

#[tokio::test]
async fn retries_keep_the_key_wait_longer_each_time_and_then_count_as_a_failure() {
    let rig = Rig::new();
    let status = rig.run("steps:\n  a: {worker: broken, retry: {times: 2, backoff: 20ms}}").await;
    assert_eq!((status.state, keys(&rig)), (RunState::Failed, vec!["r.a.1".to_owned(); 3]));
    for (job, least_ms) in [("r.a.2", 20), ("r.a.3", 40)] {
        let status = rig.ledger().job(&id(job)).unwrap().status;
        assert!(status.snapshots[0].at.since(status.created_at).as_millis() >= least_ms);
    }
}

#[tokio::test]
async fn an_outage_interrupts_the_run_and_costs_no_rework() {
    let rig = Rig::new();
    rig.function("flaky", |call| {
        if number(call) == 1 { Err(Outage("no power".into()).into()) } else { Ok(json!(1)) }
    });
    let status = rig
        .run(
            "steps:
  a: {worker: flaky, on_fail: [{rework: a}]}
  spare: {worker: flaky, on_error: continue, on_fail: [{rework: spare}]}
  other: {worker: echo, needs: [spare]}",
        )
        .await;
    assert_eq!(states(&status), "a interrupted, spare failed, other succeeded: interrupted");
    assert_eq!(status.report.unwrap(), "r.a.1: no power");
    let status = rig.resume(Resume::default()).await;
    assert_eq!(
        (status.state, status.reworks, keys(&rig).pop().unwrap()),
        (RunState::Degraded, 0, "r.a.1".into())
    );
}

#[tokio::test]
async fn a_run_has_one_driver_and_a_kill_between_two_branches_leads_to_one_join() {
    let rig = Rig::new();
    let driving = hanging(&rig, Drive::default()).await;
    assert_eq!(rig.engine.resume(&id("r"), Resume::default()).await.err().unwrap().code(), Code::RunHeld);
    driving.abort();
    assert!(driving.await.unwrap_err().is_cancelled());

    let status = rig.resume(Resume::default()).await;
    assert_eq!((status.state, &status.steps["hang"].output), (RunState::Succeeded, &json!("r.hang.1")));
    assert_eq!(rig.called(), ["a.1", "join.1"]);
    assert_eq!(rig.ledger().job(&id("r.hang.1")).unwrap().status.phase, Phase::Failed);
}

#[tokio::test]
async fn a_stop_interrupts_the_run_and_a_resume_replaces_the_stopped_job() {
    let (rig, options) = (Rig::new(), Drive::default());
    let driving = hanging(&rig, options.clone()).await;
    options.stop.cancel();
    assert_eq!(
        states(&rig.checked(driving.await.unwrap().unwrap())),
        "a succeeded, hang interrupted, join pending: interrupted"
    );
    assert_eq!(rig.resume(Resume::default()).await.steps["hang"].output, "r.hang.1");
}

#[tokio::test]
async fn a_cancel_through_another_handle_stops_the_driver_and_its_jobs() {
    let rig = Rig::new();
    let driving = hanging(&rig, Drive::default()).await;
    let other = Ledger::open(rig.folder.path()).unwrap();
    let cancelled = engine::cancel_run(&other, &actor(), &id("r"), "wrong week").unwrap();
    assert_eq!(states(&cancelled), "a succeeded, hang cancelled, join pending: cancelled");
    assert_eq!(rig.checked(driving.await.unwrap().unwrap()), cancelled);
    assert_eq!(other.job(&id("r.hang.1")).unwrap().status.phase, Phase::Cancelled);
    assert_eq!(engine::cancel_run(&other, &actor(), &id("r"), "again").unwrap(), cancelled);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_gets_through_to_a_run_that_never_pauses() {
    let rig = Rig::new();
    let endless = new_run("max_reworks: 1000000\nsteps:\n  a: {worker: echo, then: [{rework: a}]}");
    let driving = tokio::spawn(rig.engine.start(endless).await.unwrap().drive(Drive::default()));
    until(|| rig.called().len() > 20).await;
    engine::cancel_run(&Ledger::open(rig.folder.path()).unwrap(), &actor(), &id("r"), "enough").unwrap();
    assert_eq!(driving.await.unwrap().unwrap().state, RunState::Cancelled);
    assert_eq!(rig.ledger().jobs(&Default::default(), |phase, _| !phase.is_closed()).unwrap(), []);
}

#[tokio::test]
async fn cancelling_one_job_interrupts_its_step() {
    let rig = Rig::new();
    let driving = hanging(&rig, Drive::default()).await;
    rig.send("r.hang.1", Action::Cancel, "it hangs");
    assert_eq!(rig.checked(driving.await.unwrap().unwrap()).report.unwrap(), "r.hang.1: cancelled: it hangs");
    assert_eq!(rig.resume(Resume::default()).await.state, RunState::Succeeded);
}

#[tokio::test]
async fn a_refusal_by_the_ledger_interrupts_the_run_and_keeps_the_finished_job() {
    let rig = Rig::new();
    rig.ledger()
        .send(&actor(), Command::create(&id("r.b.1"), json!({"capability": "x"}), "in the way"))
        .unwrap();
    let status = rig.run("steps:\n  a: {worker: echo}\n  b: {worker: echo, needs: [a]}").await;
    assert_eq!(states(&status), "a succeeded, b pending: interrupted");
    assert_eq!(status.report.unwrap(), "the ledger refused the next step: the id `r.b.1` is taken");
}

#[tokio::test]
async fn a_kill_after_any_event_resumes_to_the_same_result_and_repeats_no_recorded_job() {
    let body = "outputs: {sum: '${{ steps.join.output.sum }}'}\nsteps:
  code: {worker: echo, with: {round: '${{ run.reworks }}'}}
  fan: {worker: echo, needs: [code], for_each: [1, 2], with: {v: '${{ item + steps.code.output.round }}'}}
  join:
    worker: echo
    needs: [fan]
    with: {sum: '${{ steps.fan.output[0].v + steps.fan.output[1].v }}'}
    gate: output.sum == 5
    on_fail: [{rework: code}]";
    let whole = Rig::new();
    assert_eq!(whole.run(body).await.outputs["sum"], 5);
    for (kept, rig, finished) in after_each_event(&whole) {
        let status = rig.run(body).await;
        assert_eq!(
            (status.state, status.reworks, &status.outputs["sum"]),
            (RunState::Succeeded, 1, &json!(5)),
            "after {kept}"
        );
        assert_eq!(finished + rig.called().len(), whole.called().len(), "after {kept}");
    }
}

#[tokio::test]
async fn a_kill_after_any_event_of_groups_turns_and_finally_repeats_no_recorded_job() {
    let body = "outputs: {all: '${{ steps.each.output }}'}\nsteps:
  each:
    workflow: inner.yaml
    for_each: [1, 2]
    with: {n: '${{ item * turn }}'}
    repeat: {until: output.n >= 2, max: 2, every: 1ms}
  spare: {worker: broken, on_fail: ignore}
finally:
  tidy: {worker: echo, with: {state: '${{ run.state }}'}}";
    let inner = "inputs: {n: {type: integer}}\noutputs: {n: '${{ inputs.n }}'}\nsteps:
  a: {worker: echo, with: {round: '${{ run.reworks }}'}, gate: output.round == 1, on_fail: {rework: a, max: 1}}";
    let whole = Rig::new();
    let expected = whole.start(whole.including(body, inner)).await;
    assert_eq!(
        (expected.state, &expected.outputs["all"]),
        (RunState::Succeeded, &json!([{"n": 2}, {"n": 2}]))
    );
    for (kept, rig, finished) in after_each_event(&whole) {
        let status = rig.start(rig.including(body, inner)).await;
        assert_eq!(
            (states(&status), &status.outputs),
            (states(&expected), &expected.outputs),
            "after {kept}"
        );
        assert_eq!(finished + rig.called().len(), whole.called().len(), "after {kept}");
    }
}

/// For each event of a ledger: its number, a ledger that ends with it, and how many jobs have finished there.
pub(super) fn after_each_event(whole: &Rig) -> impl Iterator<Item = (usize, Rig, usize)> {
    let segments = fs::read_dir(whole.ledger().folder().join("log")).unwrap().flatten();
    let segment = segments
        .map(|entry| entry.path())
        .find(|path| path.extension().is_some_and(|e| e == "jsonl"))
        .unwrap();
    let log = fs::read_to_string(&segment).unwrap();
    let lines: Vec<_> =
        log.split_inclusive('\n').filter(|line| line.starts_with('{')).map(str::to_owned).collect();
    assert_eq!(lines.len(), whole.ledger().log(&Filter::default()).unwrap().events.len());
    (1..=lines.len()).map(move |kept| {
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join(segment.strip_prefix(whole.ledger().root()).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, lines[..kept].concat()).unwrap();
        let rig = Rig::in_folder(folder);
        let finished =
            rig.ledger().log(&Filter { kind: Some(EventType::Finished), ..Filter::default() }).unwrap();
        (kept, rig, finished.events.len())
    })
}
