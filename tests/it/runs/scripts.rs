//! What a command's text means, and what it reads and prints.

use serde_json::{Value, json};

use crate::support::Project;

/// The status of a run of these steps, which must replay.
fn run_in(project: &Project, workflow: &str) -> Value {
    project.write("w.yaml", workflow);
    let status = project.run("run w.yaml --json").json();
    project.ok(&format!("replay {}", status["run_id"].as_str().unwrap_or_else(|| panic!("{status}"))));
    status
}

/// The text that a script printed, or why it failed.
fn script(text: &str) -> Result<String, String> {
    let step =
        run_in(&Project::new(), &json!({"steps": {"a": {"run": text}}}).to_string())["steps"]["a"].take();
    match step["failure"].as_str() {
        Some(failure) => Err(failure.to_owned()),
        None => Ok(step["output"]["text"].as_str().unwrap().to_owned()),
    }
}

#[test]
fn a_script_stops_at_its_first_failure_and_may_use_bash() {
    let failed = Err("the command exited with status 1".to_owned());
    assert_eq!(script("false\necho done"), failed);
    assert_eq!(script("false | cat"), failed);
    assert_eq!(script("[[ 1 == 1 ]] && echo yes || echo no"), Ok("yes".into()));
    assert_eq!(script("x=$(false; echo y)"), failed);
    // The writer of a pipe that is left unread dies, which must not pass for a condition that is false.
    for unread in ["if yes | grep -q y; then exit 1; fi", "f() { yes | grep -q y || echo none; }; f; echo on"]
    {
        assert!(script(unread).unwrap_err().contains("exited with status 141"), "{unread}");
    }
    assert_eq!(script("yes | head -n 1 || true"), Ok("y".into()));
    assert_eq!(script("set +o pipefail; if yes | grep -q y; then echo found; fi"), Ok("found".into()));
    assert_eq!(script("if echo n | grep -q y; then echo y; fi; cat <<END | cat\nend\nEND"), Ok("end".into()));
    assert!(script("yes | head -n 1").unwrap_err().contains("write `set +o pipefail`"));
}

#[test]
fn a_first_line_names_the_interpreter() {
    assert_eq!(script("#!/usr/bin/env cat\nnot shell\n"), Ok("#!/usr/bin/env cat\nnot shell".into()));
    assert_eq!(script("\n#! /bin/sh -e\nfalse\necho done"), Err("the command exited with status 1".into()));
    assert!(script("#!/no/such/program\n").unwrap_err().contains("cannot start `/no/such/program`"));
}

#[test]
fn text_drops_its_final_line_endings_and_the_log_keeps_them() {
    let project = Project::new();
    let status = run_in(
        &project,
        r#"steps:
  a: {run: 'printf " v1.2\r\n\n"'}
  b: {needs: a, if: 'steps.a.output.text == " v1.2"', run: echo ran}"#,
    );
    assert_eq!(status["steps"]["b"]["output"], json!({"text": "ran"}));
    let job = project.json(&format!("status {}", status["steps"]["a"]["job_id"].as_str().unwrap()));
    let log = job["outcome"]["logs"]["stdout"]["sha256"].as_str().unwrap();
    assert_eq!(project.ok(&format!("artifact get {log}")), " v1.2\r\n\n");
}

#[test]
fn bytes_that_are_not_text_fail_a_step_only_if_something_reads_them() {
    let project = Project::new();
    let with = |more: &str| run_in(&project, &format!("steps:\n  a: {{run: 'printf \"\\223\\372\"'{more}"));
    assert_eq!(with("}\n  b: {needs: a, if: steps.a.passed, run: 'true'}")["state"], "succeeded");
    for reader in [
        "}\n  b: {needs: a, run: [echo, '${{ steps.a.output.text }}']}",
        "}\n  b: {needs: a, run: cat, with: {all: '${{ steps.a.output }}'}}",
        "}\n  b: {needs: a, if: 'steps.a.output.?text.orValue(\"\") != \"\"', run: 'true'}",
        ", gate: 'output.text != \"\"'}",
        "}\noutputs: {text: '${{ steps.a.output.text }}'}",
    ] {
        let report = with(reader)["report"].take();
        assert!(report.as_str().unwrap().contains("printed is not UTF-8, and `"), "{reader}: {report}");
    }
}

#[test]
fn a_script_file_saved_for_windows_is_named_with_its_line_endings() {
    let project = Project::new();
    for (name, text, run) in [
        ("a.sh", "#!/bin/sh\r\necho hi\r\n", "['${{ assets }}/a.sh']"),
        ("a.sh", "set -e\r\nfalse\r\necho hi\r\n", "[bash, '${{ assets }}/a.sh']"),
        ("a.sh", "echo hi\r\n", "'true; . \"$JOBLEDGER_ASSETS/a.sh\"'"),
        ("a.pl", "#!/usr/bin/env cat\r\n", "'\"${JOBLEDGER_ASSETS}/a.pl\"'"),
    ] {
        let path = project.write(name, text);
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let report =
            run_in(&project, &format!("steps: {{a: {{assets: {name}, run: {run}}}}}"))["report"].take();
        let named = format!("the script `{name}` has Windows line endings (CRLF); save it with LF");
        assert!(report.as_str().unwrap_or_default().contains(&named), "{run}: {report}");
    }
    let reading = run_in(&project, "steps: {a: {assets: a.sh, run: [cat, '${{ assets }}/a.sh']}}");
    assert_eq!(reading["state"], "succeeded");
}

#[test]
fn a_command_reads_its_own_inputs_before_the_workflows() {
    let status = run_in(
        &Project::new(),
        "inputs: {t: {type: string, default: outer}, u: {type: string, default: other}}
steps:
  own: {with: {t: hi}, run: [echo, '${{ inputs.t }}', '${{ inputs.u }}']}
  only: {with: {v: hi}, env: {V: '${{ inputs.v }}'}, run: echo $V}
  declared: {input: {t: {type: string, default: own}}, run: [echo, '${{ inputs.t }}']}
  absent: {input: {t: {type: string, required: false}}, run: [echo, '${{ inputs.?t.orValue(\"none\") }}']}",
    );
    let texts = ["own", "only", "declared", "absent"].map(|step| &status["steps"][step]["output"]["text"]);
    assert_eq!(texts, ["hi other", "hi", "own", "none"]);
}

#[test]
fn a_cancelled_job_keeps_what_it_had_printed() {
    for target in ["r.a.1", "r"] {
        let project = Project::new();
        let script = r#"echo half; echo oops >&2; touch "$JOBLEDGER_WORKSPACE/begun/it"; sleep 600"#;
        project
            .write("w.yaml", json!({"steps": {"a": {"run": script, "write_scope": "begun/"}}}).to_string());
        let mut running = project.command("run w.yaml --id r --json");
        let running = std::thread::spawn(move || running.output().unwrap());
        crate::server::eventually(|| project.path().join("begun/it").exists());
        project.ok(&format!("cancel {target} --reason enough"));
        assert_eq!(running.join().unwrap().status.code(), Some(1));

        assert_eq!(project.json("status r.a.1")["phase"], "cancelled");
        project.ok("attempts r --out tries");
        assert_eq!(
            [project.read("tries/a.1/logs/stdout"), project.read("tries/a.1/logs/stderr")],
            ["half\n", "oops\n"]
        );
        project.ok("replay r");
        project.ok("verify");
    }
}

#[test]
fn an_id_goes_on_only_with_the_request_that_started_it() {
    let project = Project::new();
    let workflow = "inputs: {n: string}\nsteps: {a: {run: [echo, '${{ inputs.n }}']}}";
    project.write("w.yaml", workflow);
    project.ok("run w.yaml --id r --input n=1");
    project.ok("run w.yaml --id r --input n=1");
    let refused = |options: &str| project.fails(&format!("run w.yaml --id r {options}"), 4, "run-differs");
    assert_eq!(
        refused("--input n=2")["message"],
        "the run r exists, and it was started with other inputs: n"
    );
    refused("--input n=1 --concurrency 3");
    project.write("w.yaml", workflow.replace("echo", "printf"));
    let edited = refused("--input n=1");
    assert_eq!(edited["message"], "the run r exists, and the workflow has been edited since");
    assert!(edited["hint"].as_str().unwrap().contains("`jobledger resume r`"));
    project.write("w.yaml", "steps: [");
    assert!(
        project.fails("run w.yaml --id r", 2, "bad-workflow")["hint"].as_str().unwrap().contains("resume r")
    );
}

#[test]
fn a_failed_item_is_named_by_its_own_job() {
    let project = Project::new();
    project.write(
        "w.yaml",
        "steps: {a: {for_each: [0, 1, 0], run: [test, '${{ item }}', '=', '0'], on_fail: fail}}",
    );
    let summary = project.run("run w.yaml --id r").exits(1).stdout;
    assert!(summary.contains("a failed: item 2 (r.a.2): the command exited with status 1\n"), "{summary}");
    assert!(summary.contains("jobledger status r.a.2\n"), "{summary}");
    assert_eq!(project.json("attempts r")[1]["reason"], "item 2 of a");
}

#[test]
fn the_error_that_refuses_a_job_goes_with_its_erasure() {
    let project = Project::new();
    project.write("w.yaml", "steps: {a: {approval: required, write_scope: [out/], run: 'true'}}");
    project.run("run w.yaml --id r").exits(5);
    project.ok(r#"append r.a.1 --layer materializer --expect 1 --set /write_scope=["out/confidential.txt"] -m narrower"#);
    project.ok("approve r.a.1 --revision 2 -m fine");
    assert!(project.run("resume r").exits(1).stdout.contains("there is no file `out/confidential.txt`"));
    project.ok("cancel r -m over");
    project.ok("erase r -m private");
    assert!(!project.ok("log --json").contains("confidential"));
}

#[test]
fn failed_tests_count_beside_a_gate_that_does_not_read_them() {
    let project = Project::new();
    let report = r#"<testsuite><testcase name="t"><failure/></testcase></testsuite>"#;
    let with = |gate: &str| {
        let step =
            json!({"run": format!("echo '{report}' >j.xml"), "reports": {"junit": "j.xml"}, "gate": gate});
        run_in(&project, &json!({"steps": {"a": step}}).to_string())["report"].take()
    };
    assert_eq!(with("output.text == ''"), "a failed: tests failed: t");
    assert_eq!(with("output.tests.skipped == 0"), "a failed: tests failed: t");
    assert_eq!(with("output.tests.failed <= 1"), Value::Null);
    assert_eq!(with("output.tests.cases.all(c, c.status != 'skipped')"), Value::Null);
    assert_eq!(with("true"), Value::Null);
}
