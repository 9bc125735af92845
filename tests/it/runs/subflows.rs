//! Steps that include a workflow.

use jobledger::Code;
use jobledger::engine::Fork;

use super::*;
use crate::support::Project;

/// Its gate passes once it has been reworked `n` times, which it allows once.
const REVIEWED: &str = "max_reworks: 1
inputs: {n: {type: integer, default: 0}}
outputs: {n: '${{ inputs.n }}', job: '${{ steps.draft.output.n }}'}
steps:
  draft: {worker: echo}
  review: {worker: echo, needs: draft, gate: run.reworks >= inputs.n, on_fail: {rework: draft}}";

fn each(routes: &str) -> String {
    format!(
        "max_reworks: 0\nsteps:
  each: {{workflow: inner.yaml, for_each: [0, 1, 2], with: {{n: '${{{{ item }}}}'}}, concurrency: 1, {routes}}}
  join: {{worker: echo, needs: each, with: {{all: '${{{{ steps.each.output }}}}'}}}}"
    )
}

#[tokio::test]
async fn each_item_has_its_own_gates_and_reworks_and_an_ignored_one_is_null() {
    let rig = Rig::new();
    let status = rig.start(rig.including(&each("on_fail: ignore"), REVIEWED)).await;
    assert_eq!((status.state, status.reworks, status.score), (RunState::Succeeded, 2, Some(66.67)));
    assert_eq!(status.steps["join"].output["all"], json!([{"n": 0, "job": 1}, {"n": 1, "job": 2}, null]));
    assert_eq!(
        rig.called().join(" "),
        "each.1.draft.1 each.1.review.1 each.2.draft.1 each.2.review.1 each.2.draft.2 each.2.review.2 \
         each.3.draft.1 each.3.review.1 each.3.draft.2 each.3.review.2 join.1"
    );
    assert_eq!(rig.contract("r.join.1")["needs"][0], "r.each.1.draft.1");

    let reserved = Command::create(&id("r.each.4.draft.1"), json!({"capability": "x"}), "in the way");
    assert_eq!(rig.ledger().send(&actor(), reserved).unwrap_err().code(), Code::BadId);
}

#[tokio::test]
async fn a_failure_inside_fails_the_step_and_a_fork_redoes_only_that_item() {
    let rig = Rig::new();
    let status = rig.start(rig.including(&each("on_fail: fail"), REVIEWED)).await;
    let report = status.report.unwrap();
    assert!(report.starts_with("each failed: item 3: each.3.review failed: gate review:"), "{report}");
    assert!(report.ends_with("(max_reworks, 1, is spent)"), "{report}");

    let before = rig.called().len();
    let fork = Fork { id: Some(id("f")), from: "each.3.review".into(), lineup: None };
    rig.checked(rig.engine.fork(&id("r"), fork).await.unwrap().drive(Drive::default()).await.unwrap());
    assert_eq!(rig.called()[before..], ["each.3.review.1", "each.3.draft.1", "each.3.review.2"]);
}

#[tokio::test]
async fn a_person_reworks_one_step_of_one_item_after_the_including_step_has_halted() {
    let rig = Rig::new();
    let status = rig.start(rig.including(&each("on_fail: {halt: help}"), REVIEWED)).await;
    assert_eq!(status.state, RunState::Halted);
    assert!(status.report.unwrap().contains("job: r.each.3.review.2"));

    let before = rig.called().len();
    let status = rig
        .resume(Resume { rework: vec!["each.3.draft".into()], reason: "shorter".into(), budget: None })
        .await;
    assert_eq!((status.state, status.score), (RunState::Succeeded, Some(100.0)));
    assert_eq!(rig.called()[before..], ["each.3.draft.3", "each.3.review.3", "join.1"]);
    assert_eq!(rig.contract("r.each.3.draft.3")["inputs"]["feedback"][0]["reason"], "shorter");
}

#[tokio::test]
async fn a_rework_of_the_including_step_gives_its_first_steps_the_feedback() {
    let rig = Rig::new();
    let body = "steps:
  never: {optional: true, workflow: inner.yaml, if: 'false'}
  sub: {workflow: inner.yaml, gate: output.job == 2, on_fail: {rework: sub}}";
    let status = rig.start(rig.including(body, REVIEWED)).await;
    assert_eq!(
        states(&status),
        "never skipped, sub succeeded, sub.draft succeeded, sub.review succeeded: succeeded"
    );
    let inputs = &rig.contract("r.sub.draft.2")["inputs"];
    assert_eq!(
        (&inputs["feedback"][0]["step"], &inputs["previous"]["output"]),
        (&json!("sub"), &json!({"n": 1}))
    );
    assert_eq!(rig.contract("r.sub.review.2")["inputs"], json!({}));
}

#[tokio::test]
async fn an_item_whose_inputs_do_not_fit_fails_alone() {
    let rig = Rig::new();
    rig.function("list", |_| Ok(json!(["many", 0])));
    let body = "steps:
  list: {worker: list}
  each: {workflow: inner.yaml, needs: list, for_each: '${{ steps.list.output }}', with: {n: '${{ item }}'}, on_fail: continue}";
    let status = rig.start(rig.including(body, REVIEWED)).await;
    assert_eq!(
        (status.state, &status.steps["each"].output),
        (RunState::Degraded, &json!([null, {"n": 0, "job": 1}]))
    );
}

#[tokio::test]
async fn ten_thousand_items_that_need_no_job_are_recorded_in_parts_and_replay() {
    let rig = Rig::new();
    rig.function("list", |_| Ok((0..10_000).collect()));
    let body = "steps:
  list: {worker: list}
  each: {workflow: inner.yaml, needs: list, for_each: '${{ steps.list.output }}', with: {n: '${{ item }}'}}";
    let inner = "inputs: {n: {type: integer}}\noutputs: {n: '${{ inputs.n }}'}\nsteps:
  a: {gate: inputs.n >= 0}
  b: {needs: a, gate: inputs.n < 10000}";
    let status = rig.start(rig.including(body, inner)).await;
    assert_eq!((status.state, status.steps.len()), (RunState::Succeeded, 20_002));
    assert_eq!(status.steps["each"].output[9999]["n"], 9999);
}

#[test]
fn files_pass_in_and_out_and_the_commands_show_groups_turns_and_metrics() {
    let project = Project::new();
    project.write(
        "shout.yaml",
        "inputs: {text: {type: file}}\noutputs: {loud: '${{ steps.upper.files.loud }}'}\nsteps:
  upper: {with: {text: '${{ inputs.text }}'}, run: tr a-z A-Z < a.txt > loud.txt, files: {loud: loud.txt}}",
    );
    project.write(
        "w.yaml",
        "outputs: {loud: '${{ steps.shout.output.loud }}'}
metrics: {polls: 'int(steps.poll.output.text)'}
steps:
  write: {run: echo tide > a.txt, files: {text: a.txt}}
  shout: {workflow: shout.yaml, needs: write, with: {text: '${{ steps.write.files.text }}'}}
  poll: {needs: shout, run: [echo, '${{ turn }}'], repeat: {until: output.text == '2', max: 3}}",
    );
    let progress = project.run("run w.yaml --id r").exits(0).stderr;
    assert_eq!(project.read("runs/r/loud.txt"), "TIDE\n");
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        words(&progress).contains("shout.upper succeeded")
            && words(&progress).contains("poll repeats turn 2")
    );
    assert!(words(&project.ok("status r")).contains("poll succeeded r.poll.2 turn 2 METRIC VALUE polls 2"));
    assert!(project.ok("attempts r poll").contains("turn 2 of step poll"));
    assert_eq!(project.json("status r")["metrics"]["polls"], 2.0);
}

#[tokio::test]
async fn the_gates_of_a_skipped_workflow_count_as_skipped_unless_they_are_optional() {
    let gated = "steps: {test: {worker: echo, gate: output.n == 1}}";
    let lenient = "steps: {test: {worker: echo, gate: output.n == 1, optional: true}}";
    for (more, inner, state, score) in [
        ("", gated, RunState::Degraded, Some(0.0)),
        ("optional: true", gated, RunState::Succeeded, None),
        ("", lenient, RunState::Succeeded, None),
    ] {
        let rig = Rig::new();
        let body = format!("steps: {{tests: {{workflow: inner.yaml, if: run.reworks > 0, {more}}}}}");
        let status = rig.start(rig.including(&body, inner)).await;
        assert_eq!((status.state, status.score), (state, score), "{body}\n{inner}");
    }
}

#[tokio::test]
async fn a_failure_that_a_called_workflow_lets_through_fails_its_caller() {
    let body = "steps: {work: {worker: echo, then: {call: review}}, review: {workflow: inner.yaml}}";
    for (wanted, state) in [(1, RunState::Succeeded), (2, RunState::Failed)] {
        let rig = Rig::new();
        let inner =
            format!("steps: {{test: {{worker: echo, gate: output.n == {wanted}, on_fail: continue}}}}");
        let status = rig.start(rig.including(body, &inner)).await;
        assert_eq!(status.state, state);
        assert_eq!(status.report.is_some_and(|report| report.contains("review.test failed")), wanted == 2);
    }
}

#[test]
fn a_workflow_with_gates_can_be_optional_and_cannot_be_frozen() {
    let project = Project::new();
    project.write("inner.yaml", "steps: {test: {run: date, gate: output.text != ''}}");
    project.write("w.yaml", "steps: {a: {run: date}, b: {needs: a, workflow: inner.yaml, optional: true}}");
    project.ok("check w.yaml --strict");
    project.write("w.yaml", "steps: {a: {run: date}, b: {needs: a, workflow: inner.yaml, frozen_to: a}}");
    assert!(project.run("run w.yaml").stderr.contains("a gate cannot be frozen"));
}
