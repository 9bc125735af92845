//! Runs that release 0.1 recorded, each of which relies on a meaning that has since changed.
//! `tests/fixtures/make-edition-1.sh` has their workflows.

use super::*;
use crate::server::Served;

/// Each finished run, with its state. The run `NAME-open` waits for the approval of its first step.
const RUNS: [(&str, &str); 12] = [
    ("shell", "succeeded"),
    ("text", "succeeded"),
    ("scope", "succeeded"),
    ("folder", "succeeded"),
    ("reports", "succeeded"),
    ("unsatisfied", "succeeded"),
    ("called", "degraded"),
    ("items", "degraded"),
    ("models", "degraded"),
    ("plans", "succeeded"),
    ("refused", "degraded"),
    ("budget", "succeeded"),
];

fn edition_1() -> Project {
    let project = Project::empty();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/edition-1");
    for (path, bytes) in files_under(&fixture) {
        let name = path.strip_prefix(&fixture).unwrap().to_str().unwrap();
        project.write(&name.replace("ledger/", ".jobledger/"), bytes);
    }
    project
}

fn approve_and_resume(project: &Project, run: &str, job: &str) -> Value {
    project.ok(&format!("approve {run}.{job} --revision 1 --reason go"));
    let status = project.run(&format!("resume {run} --json")).json();
    project.ok(&format!("replay {run}"));
    status
}

#[test]
fn every_run_replays_as_it_was_decided() {
    let project = edition_1();
    project.ok("verify");
    for (run, state) in RUNS {
        assert_eq!(project.json(&format!("status {run}"))["state"], state, "{run}");
    }
    let runs = project.json("runs");
    assert_eq!(runs.as_array().unwrap().len(), 2 * RUNS.len() + 3);
    for run in runs.as_array().unwrap() {
        project.ok(&format!("replay {}", run["run_id"].as_str().unwrap()));
    }
    assert_eq!(project.json("status models")["cost_partial"], true);
}

#[test]
fn open_runs_go_on_with_the_meaning_that_they_began_with() {
    let project = edition_1();
    for (run, state) in RUNS {
        let status = approve_and_resume(&project, &format!("{run}-open"), "begin.1");
        let expected = match run {
            // A job is judged by today's runner, which does not take a crashed tool for a pass.
            "reports" => "failed",
            "budget" => "waiting",
            _ => state,
        };
        assert_eq!(status["state"], expected, "{run}: {}", status["report"]);
    }
    for (run, job) in [("rejected", "publish.2"), ("cancelled", "publish.2"), ("waiting", "publish.1")] {
        let status = approve_and_resume(&project, run, job);
        assert_eq!(status["steps"]["publish"]["output"], json!({"text": "first draft"}), "{run}");
    }
    project.ok("verify");
}

#[test]
fn a_new_run_of_a_workflow_that_was_declared_then_has_todays_meaning() {
    let served = Served::start(edition_1(), "");
    let status = served.run("run declared --json").exits(1).json();
    assert_eq!(status["report"], "a failed: the command exited with status 1");
    served.write("w.yaml", "steps: {a: {uses: greet, with: {who: sea}}}");
    served.fails("run w.yaml", 2, "bad-workflow");
}

#[test]
fn an_amendment_of_an_open_run_must_reach_the_copy_that_its_command_reads() {
    let project = edition_1();
    let amend = "append waiting.publish.1 --layer materializer --expect 1 -m other --set /inputs/t=second";
    let refusal = project.fails(amend, 2, "bad-input");
    assert_eq!(
        refusal["message"],
        "the input `t` would differ from /settings/scope/inputs/t, which the command reads"
    );
    project.ok(&format!("{amend} --set /settings/scope/inputs/t=second"));
    project.ok("approve waiting.publish.1 --revision 2 -m go");
    assert_eq!(project.json("resume waiting")["steps"]["publish"]["output"]["text"], "second draft");
}
