//! Large values and long runs.

use jobledger::contract::RunState;
use jobledger::ledger::Filter;

use super::*;

fn chain(steps: usize, fields: &str) -> String {
    let needs = |index: usize| index.checked_sub(1).map_or(String::new(), |before| format!("s{before}"));
    (0..steps).map(|index| format!("  s{index}: {{needs: [{}], {fields}}}\n", needs(index))).collect()
}

#[tokio::test]
async fn twice_the_steps_take_twice_the_bytes_and_a_large_input_is_stored_once() {
    const INPUT_BYTES: u64 = 1 << 20;
    let mut beyond_the_input = Vec::new();
    for steps in [10, 20] {
        let rig = Rig::new();
        rig.function("length", |call| Ok(json!(call.inputs["text"].as_str().map(str::len))));
        let steps = chain(steps, "worker: length, with: {text: '${{ inputs.text }}'}");
        let mut run = new_run(&format!("inputs: {{text: {{type: string}}}}\nsteps:\n{steps}"));
        run.inputs.insert("text".into(), "x".repeat(INPUT_BYTES as usize).into());
        assert_eq!(rig.engine.run(run).await.unwrap().steps["s9"].output, INPUT_BYTES);

        beyond_the_input.push(stored_bytes(rig.ledger()) - INPUT_BYTES);
    }
    let [ten, twenty] = beyond_the_input[..] else { unreachable!() };
    assert!(
        twenty < INPUT_BYTES / 4 && (ten * 18..ten * 22).contains(&(twenty * 10)),
        "{ten} then {twenty} bytes"
    );
}

#[tokio::test]
async fn status_cancel_and_replay_work_after_a_10_mb_output_and_60_000_events() {
    let rig = Rig::new();
    rig.function("large", |_| Ok("y".repeat(10_000_000).into()));
    rig.function("small", |_| Ok(json!(1)));
    let mut run = new_run(
        "inputs: {items: {type: array}}\nsteps:
  large: {worker: large}
  each: {worker: small, for_each: '${{ inputs.items }}'}
  last: {worker: echo, needs: [large, each], approval: required}",
    );
    run.inputs.insert("items".into(), vec![0; 10_000].into());
    run.concurrency = Some(200);
    assert_eq!(rig.engine.run(run).await.unwrap().state, RunState::Waiting);
    assert!(rig.ledger().position().unwrap() > 60_000);

    let status = engine::cancel_run(rig.ledger(), &actor(), &id("r"), "enough").unwrap();
    assert_eq!(
        (status.state, status.steps["large"].output.as_str().map(str::len)),
        (RunState::Cancelled, Some(10_000_000))
    );
    let replay = engine::replay(rig.ledger(), &id("r"), None).unwrap();
    assert_eq!((replay.agrees, replay.contracts), (true, 10_002));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn jobs_that_end_together_share_commits_on_one_thread_too() {
    let (rig, items) = (Rig::new(), (0..40).collect::<Vec<_>>());
    let run = new_run(&format!("steps:\n  each: {{worker: echo, for_each: {items:?}}}"));
    let engine = rig.engine.clone();
    let running = tokio::spawn(async move { engine.run(NewRun { concurrency: Some(40), ..run }).await });
    rig.checked(running.await.unwrap().unwrap());
    assert_eq!(rig.called().len(), 40);
    let events = rig.ledger().log(&Filter::of(&id("r"))).unwrap().events;
    let commits = events.iter().filter(|event| event.end.is_some()).count();
    assert!((3..=6).contains(&commits), "{commits} commits");
}
