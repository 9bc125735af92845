//! An input's `from`.

use serde_json::{Value, json};

use super::Served;
use crate::support::Project;

/// Each run counts one more than the last, and adds a line to its file.
const COUNT: &str = r#"
name: count
inputs:
  n: {type: integer, default: 0, from: {last: count, output: n}}
  log: {type: file, default: first.txt, from: {last: count, output: log}}
  pass: {type: boolean, default: true}
outputs:
  n: ${{ inputs.n + 1 }}
  log: ${{ steps.add.files.log }}
steps:
  add:
    with: {log: "${{ inputs.log }}"}
    env: {LOG: "${{ inputs.log }}"}
    run: old=$(cat "$LOG"); printf '%s\nmore\n' "$old" > new.txt
    files: {log: new.txt}
  check: {needs: add, gate: inputs.pass}
"#;

const REPORT: &str = "
name: report
inputs: {all: {type: array, from: {all: count, since: 7d, output: n}}}
outputs: {all: '${{ inputs.all }}'}
steps: {one: {gate: 'true'}}
";

fn project() -> Project {
    let project = Project::empty();
    project.write("count.yaml", COUNT);
    project.write("report.yaml", REPORT);
    project.write("first.txt", "first\n");
    project
}

/// The run's count, and the runs that it came from.
fn count(project: &Project, options: &str) -> Value {
    let status = project.json(&format!("run count.yaml {options}"));
    json!([status["outputs"]["n"], status["sources"]["n"]])
}

#[test]
fn an_input_is_the_output_of_the_last_success_unless_it_is_given() {
    let project = project();
    assert_eq!(count(&project, "--id a"), json!([1, []]));
    assert_eq!(count(&project, "--id b"), json!([2, ["a"]]));
    project.run("run count.yaml --id failed --input pass=false").exits(1);
    assert_eq!(count(&project, "--id c"), json!([3, ["b"]]));
    assert_eq!(project.read("runs/c/new.txt"), "first\nmore\nmore\nmore\n");
    assert_eq!(count(&project, "--id d --input n=10"), json!([11, null]));

    let report = project.json("run report.yaml");
    assert_eq!(report["outputs"]["all"], json!([1, 2, 3, 11]));
    assert_eq!(report["sources"]["all"], json!(["a", "b", "c", "d"]));
    assert!(project.ok("status c").contains(", log from b, n from b"));
    project.ok("replay c");
    project.ok("verify");
}

#[test]
fn a_required_input_with_no_earlier_run_is_refused_with_or_without_a_ledger() {
    let project = project();
    for _ in 0..2 {
        let error = project.fails("run report.yaml", 2, "schema-violation");
        assert!(
            error["message"].as_str().unwrap().ends_with("no earlier run has a value for `all`"),
            "{error}"
        );
        project.ok("init");
    }
}

#[test]
fn a_misspelt_output_is_refused_and_a_misspelt_workflow_is_noted() {
    let project = project();
    let write = |from: &str| {
        let inputs = format!("inputs: {{x: {{type: array, default: [], from: {{since: 7d, {from}}}}}}}");
        project.write("w.yaml", format!("name: w\n{inputs}\nsteps: {{one: {{gate: 'true'}}}}"));
    };
    write("all: count, output: logs");
    assert!(project.ok("run w.yaml").contains("x from no earlier run"));
    count(&project, "--id a");
    let error = project.fails("run w.yaml", 2, "bad-input");
    assert_eq!(error["message"], "the input `x`: count has no output `logs`");
    assert_eq!(error["hint"], "did you mean `log`?");

    project.ok("workflow add count.yaml --reason reviewed");
    write("all: counts, output: n");
    assert_eq!(
        project.run("workflow add w.yaml --reason reviewed").exits(0).stderr,
        "note: the input `x` is from `counts`, which is not declared; did you mean `count`?\n"
    );
}

#[test]
fn a_repeated_start_is_the_same_run_whatever_has_succeeded_since() {
    let project = project();
    for _ in 0..2 {
        assert_eq!(count(&project, "--id a"), json!([1, []]));
        assert_eq!(count(&project, "--key k"), json!([2, ["a"]]));
    }
    project.fails("run count.yaml --id a --input n=5", 4, "run-differs");
}

#[test]
fn an_erased_run_is_no_source_and_its_takers_keep_their_copies() {
    let project = project();
    for run_id in ["a", "b", "c"] {
        count(&project, &format!("--id {run_id}"));
    }
    project.ok("erase b --reason private");
    assert_eq!(count(&project, "--id d"), json!([4, ["c"]]));
    assert_eq!(project.read("runs/d/new.txt"), "first\nmore\nmore\nmore\nmore\n");
    project.ok("replay c");
    project.ok("erase d --reason private");
    assert_eq!(count(&project, "--id e"), json!([4, ["c"]]));
}

#[test]
fn a_stubbed_run_is_a_source_only_for_another() {
    let project = project();
    project.write("w.yaml", "name: w\ninputs: {n: {type: integer, default: 0, from: {last: w, output: n}}}\noutputs: {n: '${{ inputs.n + 1 }}'}\nsteps: {one: {run: 'true'}}");
    project.write("stub.json", r#"{"output": {"text": ""}}"#);
    let n = |options: &str| project.json(&format!("run w.yaml {options}"))["outputs"]["n"].take();
    assert_eq!([n(""), n("--stub one=stub.json"), n("--stub one=stub.json"), n("")], [1, 2, 3, 2]);
}

#[test]
fn a_token_gets_what_the_declared_workflow_names_and_no_file_that_an_output_only_resembles() {
    let project = project();
    project.ok("init");
    project.write("private.txt", "not for the token");
    let private = project.json("artifact put private.txt");
    project.write("echo.yaml", "name: echo\ninputs: {sha: string, last: {type: file, required: false, from: {last: echo, output: file}}}\noutputs: {file: {path: x, sha256: '${{ inputs.sha }}'}}\nsteps: {one: {gate: 'true'}}");
    for name in ["count", "report", "echo"] {
        project.ok(&format!("workflow add {name}.yaml --reason reviewed"));
    }
    project.ok("run count --id a");
    let served = Served::start(project, "");
    let token = served.token("bot", "run:report --role run:echo");
    let started = served.ask_as(&token, "POST /v1/runs", json!({"workflow": "report"}));
    assert!(started.status < 300, "{started:?}");
    assert_eq!(started.is(started.status)["sources"], json!({"all": ["a"]}));
    assert!(served.ask_as(&token, "GET /v1/runs/a", "").status >= 400);

    let echo =
        |run_id: &str| json!({"workflow": "echo", "run_id": run_id, "inputs": {"sha": private["sha256"]}});
    served.ask_as(&token, "POST /v1/runs", echo("first"));
    super::eventually(|| served.json("status first")["state"] == "succeeded");
    let refused = served.ask_as(&token, "POST /v1/runs", echo("second"));
    assert!(refused.status >= 400 && refused.body.contains("which is no file of that run"), "{refused:?}");
}
