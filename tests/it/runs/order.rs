//! What runs when: needs, switches, fan-outs, plans, gates and the score.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use jobledger::contract::RunState;
use jobledger::ledger::Filter;
use jobledger::workflow::run::Ladders;

use super::*;

#[tokio::test]
async fn a_job_passes_the_four_layers_and_one_commit_leads_to_the_next_start() {
    let rig = Rig::new();
    rig.run("steps:\n  a: {worker: echo}\n  b: {worker: echo, needs: [a]}").await;

    let events = rig.ledger().log(&Filter::of(&id("r"))).unwrap().events;
    let commits = events.split_inclusive(|event| event.end.is_some());
    let told =
        |event: &Arc<jobledger::contract::Event>| format!("{} {} {}", event.stream, event.layer, event.kind);
    let commits: Vec<Vec<_>> = commits.map(|commit| commit.iter().map(told).collect()).collect();
    assert_eq!(commits.len(), 4);
    assert_eq!(
        commits[2],
        [
            "job/r.a.1 runner changed",
            "job/r.a.1 runner finished",
            "run/r dispatcher run_decided",
            "job/r.b.1 materializer created",
            "job/r.b.1 dispatcher queued",
            "job/r.b.1 launcher changed",
            "job/r.b.1 launcher started",
        ]
    );
    assert_eq!(rig.contract("r.b.1")["needs"], json!(["r.a.1"]));
}

#[tokio::test]
async fn branches_of_one_and_three_steps_join_once_with_both_results() {
    let rig = Rig::new();
    let status = rig
        .run("steps:
  short: {worker: echo, with: {v: s}}
  one: {worker: echo}
  two: {worker: echo, needs: [one]}
  three: {worker: echo, needs: [two], with: {v: l}}
  join: {worker: echo, needs: [short, three], with: {both: '${{ steps.short.output.v + steps.three.output.v }}'}}")
        .await;
    assert_eq!(status.steps["join"].output, json!({"both": "sl", "n": 1}));
    assert_eq!(status.steps["join"].jobs.len(), 1);
}

#[tokio::test]
async fn a_branch_can_block_until_the_second_step_of_another_has_run() {
    let rig = Rig::new();
    rig.after("blocked", "r.b2.1");
    let status = rig
        .run("steps:\n  a: {worker: blocked}\n  b1: {worker: echo}\n  b2: {worker: echo, needs: [b1]}")
        .await;
    assert_eq!(status.state, RunState::Succeeded);
}

#[tokio::test]
async fn a_switch_skips_one_branch_and_needs_any_joins_the_other() {
    let status = Rig::new()
        .run(
            "steps:
  pick: {worker: echo}
  left: {worker: echo, needs: [pick], if: steps.pick.output.n == 1}
  right: {worker: echo, needs: [pick], if: steps.pick.output.n == 2}
  both: {worker: echo, needs: [left, right]}
  either: {worker: echo, needs_any: [left, right], with: {right: '${{ steps.right.state }}'}}
  neither: {worker: echo, needs_any: [right, both]}",
        )
        .await;
    let expected = "pick succeeded, left succeeded, right skipped, both skipped, either succeeded, neither skipped: succeeded";
    assert_eq!(states(&status), expected);
    assert_eq!(status.steps["either"].output["right"], "skipped");
}

#[tokio::test]
async fn for_each_gives_an_ordered_list_within_its_limit_whatever_the_finishing_order() {
    for count in [0_u64, 1, 5, 30] {
        let (rig, active, peak) = (Rig::new(), Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let seen = peak.clone();
        rig.engine.runner().register("slow", move |call| {
            let active = active.clone();
            seen.fetch_max(active.fetch_add(1, SeqCst) + 1, SeqCst);
            async move {
                tokio::time::sleep(std::time::Duration::from_millis(rand::random_range(1..8))).await;
                active.fetch_sub(1, SeqCst);
                Ok(call.inputs["i"].clone())
            }
        });
        let items = json!(Vec::from_iter(0..count));
        let each = format!("for_each: {items}, with: {{i: '${{{{ item }}}}'}}, output: {{type: integer}}");
        let status = rig.run(&format!("concurrency: 3\nsteps:\n  each: {{worker: slow, {each}}}")).await;
        assert_eq!((status.state, &status.steps["each"].output), (RunState::Succeeded, &items));
        assert_eq!(peak.load(SeqCst) as u64, count.min(3));
    }
}

#[tokio::test]
async fn an_item_that_breaks_its_schema_fails_the_step_and_with_a_route_the_others_still_run() {
    let rig = Rig::new();
    rig.function("same", |call| Ok(call.inputs["i"].clone()));
    let each = "worker: same, for_each: [1, x, 3], concurrency: 1, with: {i: '${{ item }}'}, output: {type: integer}";
    let status = rig.run(&format!("steps:\n  each: {{{each}, on_fail: [continue]}}")).await;
    assert_eq!((status.state, &status.steps["each"].output), (RunState::Degraded, &json!([1, null, 3])));
    assert!(status.report.unwrap().starts_with("each failed: item 2 (r.each.2): "));

    let rig = Rig::new();
    rig.function("same", |call| Ok(call.inputs["i"].clone()));
    assert_eq!(rig.run(&format!("steps:\n  each: {{{each}}}")).await.state, RunState::Failed);
    assert_eq!(rig.called(), ["each.1", "each.2"]);
}

#[tokio::test]
async fn a_value_that_does_not_fit_at_the_hand_off_fails_the_step_before_any_job() {
    let status = Rig::new()
        .run("steps:
  a: {worker: echo, with: {v: text}}
  b: {worker: echo, needs: [a], input: {properties: {v: {type: integer}}}, with: {v: '${{ steps.a.output.v }}'}}")
        .await;
    assert_eq!((status.state, status.steps["b"].jobs.len()), (RunState::Failed, 0));
    assert_eq!(status.report.unwrap(), r#"b failed: /inputs/v: "text" is not of type "integer""#);
}

#[tokio::test]
async fn weights_make_the_score_and_only_an_optional_gate_may_be_skipped() {
    let body = |optional| {
        format!(
            "steps:
  a:
    worker: echo
    gate: [{{name: big, if: output.n == 1, weight: 3}}, {{name: small, if: output.n == 2, weight: 1}}]
    on_fail: [continue]
  seen: {{worker: echo, needs: [a], with: {{score: '${{{{ run.score }}}}', passed: '${{{{ run.passed }}}}'}}}}
  unused: {{worker: echo, if: 'false', gate: output.n == 1, optional: {optional}}}"
        )
    };
    let status = Rig::new().run(&body(true)).await;
    assert_eq!((status.state, status.score), (RunState::Degraded, Some(75.0)));
    assert_eq!(
        (status.steps["seen"].output["score"].as_f64(), &status.steps["seen"].output["passed"]),
        (Some(75.0), &json!(false))
    );
    assert_eq!(status.report.unwrap(), "a failed: gate small: `output.n == 2` is false (output.n is 1)");
    assert_eq!(Rig::new().run(&body(false)).await.score, Some(60.0));

    let skipped = Rig::new().run("steps:\n  g: {worker: echo, if: 'false', gate: output.n == 1}").await;
    assert_eq!(
        (skipped.state, skipped.report.as_deref()),
        (RunState::Degraded, Some("the gate of g was skipped"))
    );
}

#[tokio::test]
async fn a_failure_lets_running_jobs_finish_and_starts_no_more() {
    let rig = Rig::new();
    rig.after("slow", "r.bad.1");
    let status = rig
        .run("steps:\n  bad: {worker: broken}\n  slow: {worker: slow}\n  next: {worker: echo, needs: [slow]}")
        .await;
    assert_eq!(states(&status), "bad failed, slow succeeded, next pending: failed");
    assert_eq!(status.report.unwrap(), "bad failed: it broke");
}

#[tokio::test]
async fn a_plan_grows_and_settles_before_anything_downstream() {
    let rig = Rig::new();
    rig.function("planner", |call| {
        Ok(match call.job_id.as_str() {
            "r.top.1" => json!({"steps": {"leaf": {"uses": "unheard_of"}}}),
            "r.top.2" => json!({"steps": {"leaf": {"uses": "leaf"}, "more": {"uses": "planner", "needs": ["leaf"], "plan": ["leaf"]}}}),
            _ => json!({"steps": {"deep": {"uses": "leaf", "with": {"v": 7}}}}),
        })
    });
    let file = |name: &str, text: &str| std::fs::write(rig.folder.path().join(name), text).unwrap();
    std::fs::create_dir(rig.folder.path().join("capabilities")).unwrap();
    file("capabilities/leaf.yaml", "worker: echo");
    file("capabilities/planner.yaml", "worker: planner");
    file(
        "w.yaml",
        "name: w\nsteps:
  top: {uses: planner, plan: [leaf, planner], on_fail: [{rework: top}]}
  last: {uses: leaf, needs: [top], with: {v: '${{ steps.top.steps.more.steps.deep.output.v }}'}}",
    );
    let workflow =
        engine::load_workflow(&rig.folder.path().join("w.yaml"), None, &mut Default::default()).unwrap();
    let status = rig
        .checked(rig.engine.run(NewRun { id: Some(id("r")), ..NewRun::new(workflow.into()) }).await.unwrap());

    assert_eq!(rig.called(), ["top.1", "top.2", "top.leaf.1", "top.more.1", "top.more.deep.1", "last.1"]);
    assert_eq!(status.steps["last"].output["v"], 7);
    assert!(
        rig.contract("r.top.2")["inputs"]["feedback"][0]["reason"].as_str().unwrap().contains("unheard_of")
    );

    let fork = engine::Fork { id: Some(id("f")), from: "top.more.deep".into(), lineup: None };
    let forked =
        rig.checked(rig.engine.fork(&id("r"), fork).await.unwrap().drive(Drive::default()).await.unwrap());
    assert_eq!(
        (forked.state, &rig.called()[6..]),
        (RunState::Succeeded, &["top.more.deep.1".to_owned(), "last.1".into()][..])
    );
}

#[tokio::test]
async fn a_prompt_job_pins_its_rung_of_the_lineup_and_a_spent_budget_outlasts_a_resume() {
    let rig = Rig::new();
    let mut run = new_run(
        "budget: {tokens: 100}\nsteps:\n  spend: {worker: outside}\n  ask: {worker: echo, needs: [spend]}",
    );
    let definition = Arc::make_mut(&mut run.workflow);
    let key = definition.steps[1].capability.clone().unwrap();
    let capability = Arc::make_mut(definition.capabilities.get_mut(&key).unwrap());
    (capability.worker, capability.prompt) = (None, Some("Say hello.".into()));
    run.lineup = Some(Ladders {
        name: "two".into(),
        models: vec![json!("small"), json!("large")],
        ..Default::default()
    });
    rig.engine.run(run).await.unwrap();

    rig.send("r.spend.1", Action::Start { revision: 1 }, "claimed");
    let audit = jobledger::value::Edit::Merge(json!({"audit": {"tokens": 120, "cost": 0.5}}));
    rig.ledger().send(&actor(), Command::append(&id("r.spend.1"), "runner", 2, audit, "measured")).unwrap();
    rig.send("r.spend.1", Action::Finish(Default::default()), "done");
    for resume in
        [Resume::default(), Resume { rework: vec!["ask".into()], reason: "again".into(), budget: None }]
    {
        let status = rig.resume(resume).await;
        assert_eq!((status.state, status.tokens, status.cost), (RunState::Interrupted, 120, Some(0.5)));
        assert!(status.report.unwrap().contains("120 of 100 tokens"));
    }
    assert_eq!(
        ["r.ask.1", "r.ask.2"].map(|job| rig.contract(job)["settings"]["model"].clone()),
        ["small", "large"]
    );
}
