//! What a workflow gets without asking: failures that count, and files found where they were named.

use serde_json::json;

use crate::support::Project;

const FAILING: &str =
    r#"<testsuite><testcase name="req_1"/><testcase name="req_2"><failure/></testcase></testsuite>"#;

/// A project whose capability `suite` reports one failed test of two, and exits with 1.
fn with_failing_suite() -> Project {
    let project = Project::new();
    let suite = json!({"run": format!("echo '{FAILING}' > j.xml; exit 1"), "reports": {"junit": "j.xml"}});
    project.write("capabilities/suite.json", suite.to_string());
    project
}

/// The run's state and report, once replay has agreed with it.
fn verdict(project: &Project, steps: &str) -> String {
    project.write("w.yaml", format!("steps:\n{steps}"));
    let status = project.run("run w.yaml --json").json();
    let text = |field: &str| status[field].as_str().unwrap_or_default();
    assert_eq!(project.json(&format!("replay {}", text("run_id")))["agrees"], true);
    format!("{} {}", text("state"), text("report").replace(text("run_id"), "RUN"))
}

#[test]
fn failed_tests_count_unless_a_gate_reads_them() {
    let project = with_failing_suite();
    let failed = "failed t failed: tests failed: req_2";
    for (steps, expected) in [
        ("  t: {uses: suite}", failed),
        ("  t: {uses: suite}\n  g: {needs: t, gate: steps.t.passed}", failed),
        ("  t: {uses: suite}\n  g: {needs: t, gate: \"steps.t.output.text == ''\"}", failed),
        ("  t: {uses: suite}\n  ship: {needs: t, if: steps.t.output.tests.failed == 0, run: 'true'}", failed),
        ("  t: {uses: suite, for_each: [1]}", "failed t failed: item 1 (RUN.t.1): tests failed: req_2"),
        ("  t: {uses: suite, on_fail: continue}", "degraded t failed: tests failed: req_2"),
        ("  t: {uses: suite, gate: true}", "succeeded "),
        ("  t: {uses: suite, gate: output.exit_code == 1 && output.tests.failed == 1}", "succeeded "),
        ("  t: {uses: suite}\n  g: {needs: t, gate: steps.t.output.tests.failed < 2}", "succeeded "),
        ("  t: {uses: suite, then: {if: output.tests.failed > 1, fail}}", "succeeded "),
    ] {
        assert_eq!(verdict(&project, steps), expected, "{steps}");
    }
}

#[test]
fn without_a_gate_the_exit_status_and_missing_requirements_count() {
    let project = with_failing_suite();
    let coverage =
        r#"  t: {run: "printf 'SF:a\\nDA:1,1\\nend_of_record\\n' > l; exit 3", reports: {lcov: l}}"#;
    assert_eq!(
        verdict(&project, coverage),
        "failed t failed: the command exited with status 3, and no failed test or finding in its reports explains that"
    );

    project.write("needs.md", "REQ-1 and REQ-2");
    let trace = "  t: {uses: suite, gate: true}
  trace: {needs: t, uses: traceability, with: {requirements: needs.md, tests: '${{ steps.t.output.tests }}'}}";
    assert_eq!(verdict(&project, trace), "failed trace failed: no passing test names REQ-2");
    let lenient = format!("{trace}\n  g: {{needs: trace, gate: steps.trace.output.percent >= 50}}");
    assert_eq!(verdict(&project, &lenient), "succeeded ");
}

#[test]
fn run_shows_the_warnings_about_what_could_pass_unnoticed() {
    let project = Project::new();
    project.write("w.yaml", "steps:\n  t: {run: 'true', concurrency: 2}");
    let shown = project.run("run w.yaml --json").exits(0).stderr;
    assert!(shown.contains("warning: `concurrency` applies only to `for_each`"), "{shown}");
}

#[test]
fn a_path_leads_from_the_file_that_names_it() {
    let project = Project::new();
    for (path, text) in [("flow/a", "1"), ("flow/capabilities/b", "2"), ("flow/c", "3"), ("a", "typed")] {
        project.write(path, text);
    }
    project.write("flow/schemas/inputs.yaml", "a: {type: file, default: ../a}");
    project.write(
        "flow/capabilities/join.yaml",
        "input: {a: file, b: {type: file, default: b}, more: {type: array, items: {type: file}, default: []}}\nrun: cat *",
    );
    let flow =
        "inputs: schemas/inputs.yaml\nsteps:\n  s: {uses: join, with: {a: '${{ inputs.a }}', more: [c]}}";
    project.write("flow/w.yaml", flow);
    let text = |line| project.json(line)["steps"]["s"]["output"]["text"].take();
    assert_eq!([text("run flow/w.yaml"), text("run flow/w.yaml --input a=a")], ["123", "typed23"]);

    project.ok("capability add flow/capabilities/join.yaml --reason first");
    project.ok("create j --capability join --input a=a --reason try");
    let digest = project.json("show j")["inputs"]["b"]["sha256"].take();
    assert_eq!(project.ok(&format!("artifact get {}", digest.as_str().unwrap())), "2");

    // Whoever declared it must not choose which of the caller's files are stored.
    project.ok("workflow add flow/w.yaml --reason first");
    assert_eq!(
        project.fails("run w", 2, "bad-input")["message"],
        "the input /a needs a stored file, and has only a path"
    );

    project.write("flow/w.yaml", flow.replace("[c]", "[d]"));
    let problems = project.fails("check flow/w.yaml", 2, "bad-workflow")["problems"].take();
    assert_eq!(
        (problems.as_array().unwrap().len(), &problems[0]["message"]),
        (1, &json!("there is no file `flow/d`"))
    );
}

#[test]
fn a_script_that_is_not_in_the_job_folder_points_to_assets() {
    let project = Project::new();
    for run in ["[./go.sh]", "cat go.sh"] {
        assert!(
            verdict(&project, &format!("  s: {{run: {run}}}")).contains("name scripts under `assets`"),
            "{run}"
        );
    }
}

#[test]
fn blame_and_the_console_tell_a_steps_defaults_from_what_it_was_given() {
    let served = crate::server::Served::new();
    let input =
        "{words: {type: integer, default: 200}, style: {type: object, properties: {tone: {default: dry}}}}";
    served.write("capabilities/sum.yaml", format!("run: cat\ninput: {input}"));
    assert_eq!(verdict(&served, "  a: {uses: sum, with: {style: {voice: active}}}"), "succeeded ");
    let job_id = served.json("jobs")[0]["job_id"].as_str().unwrap().to_owned();
    let blame = served.json(&format!("blame {job_id}"));
    let defaults = blame.as_array().unwrap().iter().filter(|field| field["default_of"].is_string());
    assert_eq!(
        defaults.map(|field| &field["path"]).collect::<Vec<_>>(),
        ["/inputs/style/tone", "/inputs/words"]
    );
    assert_eq!(served.ask(&format!("GET /jobs/{job_id}"), "").body.matches("the default of sum").count(), 2);
}
