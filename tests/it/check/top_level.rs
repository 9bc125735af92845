//! `defaults`, `schedule`, `from`, `metrics`, schemas for files, and the keys of other languages.

use jobledger::value::to_value;
use jobledger::workflow::InputSource;
use serde_json::json;

use super::{assert_problems, check, parse};

#[test]
fn defaults_fill_only_what_a_step_and_its_capability_leave_open() {
    let text = "defaults: {timeout: 5m, retry: 2, env: {A: 3.10, B: b}}
steps:
  own: {run: a, timeout: 1s, env: {B: own}}
  used: {uses: slow}
  model: {prompt: Say hello, plan: slow}
  question: {ask: Well?}";
    let slow = ("capabilities/slow.yaml", "run: a\ntimeout: 1h");
    let workflow = check(&[("w.yaml", text), slow]).into_result().unwrap();
    let settings = |at: usize| {
        let found = to_value(workflow.capability(&workflow.steps[at]).unwrap());
        json!([found["name"], found["timeout"], found["retry"]["times"], found["env"]])
    };
    assert_eq!(settings(0), json!(["w.own", "1s", 2, {"A": "3.10", "B": "own"}]));
    assert_eq!(settings(1), json!(["slow+defaults", "1h", 2, {"A": "3.10", "B": "b"}]));
    assert_eq!(settings(2), json!(["w.model", "5m", 2, null]));
    assert_eq!(settings(3), json!(["w.question", null, null, null]));
    let plan = workflow.plan(&workflow.steps[2], &json!({"steps": {"s": {"uses": "slow"}}})).unwrap();
    assert_eq!(plan.capability(&plan.steps[0]), workflow.capability(&workflow.steps[1]));
    assert_problems(
        "defaults:\n  env: {A: '${{ inputs.a }}'}\nsteps: {a: {run: a}, b: {run: b}}",
        &["error 2 «a» `inputs` has no `a`"],
    );
}

#[test]
fn a_bad_schedule_is_refused_at_its_key() {
    let with = |schedule: &str| format!("schedule: {schedule}\nsteps: {{a: {{run: a}}}}");
    assert_eq!(parse(&with("{cron: 0 7 * * *}")).schedule.unwrap().timezone, "UTC");
    assert_problems(&with("{cron: 0 25 * * *}"), &["error 1 «0 25 * * *»"]);
    assert_problems(&with("{cron: 0 7 * * *, timezone: Asia/Tokio}"), &["error 1 «Asia/Tokio»…Asia/Tokyo"]);
    assert_problems(&with("{timezone: UTC}"), &["error 1…has no `cron`"]);
    assert_problems(&with("0 7 * * *"), &["error 1…is not a map"]);
}

#[test]
fn a_from_is_pinned_beside_the_schema_and_checked_against_the_workflows_own_outputs() {
    let with = |input: &str| {
        format!(
            "inputs: {{n: {input}}}\noutputs: {{count: '${{{{ 1 }}}}'}}\nname: w\nsteps: {{a: {{run: a}}}}"
        )
    };
    let workflow = parse(&with("{type: integer, from: {last: w, output: count}}"));
    assert_eq!(
        workflow.input_sources["n"],
        InputSource::Last { workflow: "w".into(), output: "count".into() }
    );
    assert_eq!(workflow.inputs.unwrap().source()["properties"]["n"], json!({"type": "integer"}));
    for (input, expected) in [
        ("{from: {last: w, output: cuont}}", "error 1 «cuont»…did you mean `count`?"),
        ("{type: file, from: {last: w, output: count}}", "error 1 «from» `n` must be a file"),
        ("{type: integer, from: {all: other, since: 7d, output: x}}", "error 1 «from»…`all` gives a list"),
        ("{from: {all: w, output: count}}", "error 1 «from» `all` has no `since`"),
        ("{from: {last: w}}", "error 1 «from» `from` has no `output`"),
        ("{from: {last: flows/w.yaml, output: x}}", "error 1 «flows/w.yaml»…not its file"),
    ] {
        assert_problems(&with(input), &[expected]);
    }
    assert_problems(
        "steps: {a: {run: a, input: {n: {default: 1, from: {last: w, output: n}}}}}",
        &["error 1 «from» only a workflow's input"],
    );
}

#[test]
fn metrics_keep_their_order_and_are_numbers() {
    let steps = "steps: {a: {run: a, output: {items: array}}}";
    let workflow =
        parse(&format!("metrics: {{z: size(steps.a.output.items), b: '${{{{ run.score }}}}'}}\n{steps}"));
    let metrics: Vec<_> = workflow.metrics.iter().map(|m| (m.name.as_str(), m.value.source())).collect();
    assert_eq!(metrics, [("z", "size(steps.a.output.items)"), ("b", "run.score")]);
    assert_problems(
        &format!("metrics:\n  a: steps.a.output.items\n  b: steps.a.output.itms\n{steps}"),
        &["error 2…must be a number…`size(…)`", "error 3 «itms»"],
    );
}

#[test]
fn a_file_may_have_a_schema_and_a_checkout_a_list_of_files_to_copy() {
    let workflow = parse(
        "worktree: {copy: [.env]}\nsteps: {a: {run: a, files: {x: {path: x.json, schema: {n: integer}}, y: y.md}}}",
    );
    let capability = workflow.capability(&workflow.steps[0]).unwrap();
    assert_eq!(to_value(&capability.files), json!({"x": "x.json", "y": "y.md"}));
    assert_eq!(capability.file_schemas["x"].source()["required"], json!(["n"]));
    assert!(workflow.worktree);
    assert_eq!(workflow.worktree_copy, [".env"]);
    assert_problems(
        "worktree: {copy: [../x, .git/config]}
steps:
  a: {run: a, files: {x: {path: x/, schema: {}}}}
  b: {run: a, files: {x: {path: x.json, schema: {n: int}}}}
  c: {run: a, files: {x: {path: x.json, shema: {}}}}",
        &[
            "error 1 «../x»",
            "error 1 «.git/config»",
            "error 3 «schema» a folder",
            "error 4 «int» that is not a type",
            "error 5…`{path: PATH, schema: SCHEMA}`",
        ],
    );
}

#[test]
fn a_key_of_github_actions_is_answered_with_ours() {
    assert_problems(
        "on: push
env: {A: b}
defaults: {run: {shell: bash}}
jobs: {build: {run: a}}",
        &[
            "error 1 «on»…`schedule",
            "error 2 «env»…`defaults: {env",
            "error 3 «run»…`workdir`",
            "error 4 «jobs»…`steps`",
        ],
    );
    assert_problems(
        "steps:
  build:
    runs-on: ubuntu-latest
    strategy: {matrix: {v: [1]}}
    continue-on-error: true
    timeout-minutes: 5
    working-directory: src
    shell: bash
  checkout: {uses: actions/checkout@v4}
  report: {run: a, if: always()}",
        &[
            "error 3 «runs-on»…`worker: QUEUE`",
            "error 4 «strategy»…`for_each",
            "error 5 «continue-on-error»…`on_fail: ignore`",
            "error 6 «timeout-minutes»…`timeout: 10m`",
            "error 7 «working-directory»…`workdir`",
            "error 8 «shell»…`#!`",
            "error 9…`worktree: true`",
            "error 10 «always»…`finally`",
        ],
    );
}
