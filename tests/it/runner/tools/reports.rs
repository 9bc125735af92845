//! When reports let a gate decide, and how several of them are found.

use serde_json::{Value, json};

use crate::runner::{Desk, capability};

const PASSED: &str = "<testsuite><testcase name='a'/></testsuite>";
const FAILED: &str = "<testsuite><testcase name='a'><failure/></testcase></testsuite>";
const SKIPPED: &str = "<testsuite><testcase name='a'><skipped/></testcase></testsuite>";
const INTERRUPTED: &str = "<testsuite><testcase name='a'><failure/></testcase><testcase/></testsuite>";
const UNCOLLECTED: &str =
    "<testsuite><testcase name='a'><error message='collection failure'/></testcase></testsuite>";
const COVERED: &str = "SF:a\nDA:1,1\nend_of_record";
const WARNED: &str = r#"{"runs": [{"results": [{"level": "warning"}]}]}"#;
const ERRED: &str = r#"{"runs": [{"results": [{"level": "error"}]}]}"#;

/// A command that writes each report at its format's name, and then runs `last`.
fn step(reports: &[(&str, &str)], last: &str) -> Value {
    let env: Value = reports.iter().map(|(format, text)| (*format, *text)).collect();
    let paths: Value = reports.iter().map(|(format, _)| (*format, *format)).collect();
    let writes: String =
        reports.iter().map(|(format, _)| format!("echo \"${format}\" >{format}; ")).collect();
    json!({"run": writes + last, "env": env, "reports": paths})
}

#[tokio::test]
async fn a_status_that_the_reports_explain_is_left_to_the_gate() {
    let desk = Desk::new();
    for (report, status) in [
        (("junit", PASSED), 0),
        (("junit", FAILED), 1),
        (("junit", FAILED), 100),
        (("junit", UNCOLLECTED), 1),
        (("sarif", WARNED), 1),
        (("sarif", ERRED), 4),
    ] {
        let step = step(&[report], &format!("exit {status}")).to_string();
        assert_eq!(desk.output(&step, json!({})).await["exit_code"], status);
    }
}

#[tokio::test]
async fn any_other_end_fails_the_job() {
    let desk = Desk::new();
    let unexplained = "no failed test or finding in its reports explains that";
    for (reports, last, cause) in [
        (&[("junit", PASSED)][..], "exit 1", unexplained),
        (&[("lcov", COVERED)], "exit 1", unexplained),
        (&[("sarif", WARNED)], "exit 2", unexplained),
        (&[("junit", PASSED), ("sarif", WARNED)], "exit 1", unexplained),
        (&[("junit", FAILED)], "exit 137", unexplained),
        (&[("junit", FAILED)], "kill -KILL $$", "signal"),
        (&[("junit", UNCOLLECTED)], "exit 2", "did not all run: a: collection failure"),
        (&[("junit", INTERRUPTED)], "exit 0", "the tool was interrupted"),
        (&[("junit", "<testsuite/>")], "exit 0", "shows no test that ran"),
        (&[("junit", SKIPPED)], "exit 0", "shows no test that ran"),
    ] {
        desk.assert_fails(&step(reports, last).to_string(), cause).await;
    }
}

#[tokio::test]
async fn the_measured_status_passes_a_schema_and_replaces_a_claimed_one() {
    let mut step = step(&[("junit", FAILED)], r#"echo '{"exit_code": 0}'; exit 1"#);
    step["output"] = json!({"type": "object", "additionalProperties": false});
    assert_eq!(Desk::new().output(&step.to_string(), json!({})).await["exit_code"], 1);
}

#[tokio::test]
async fn a_function_whose_report_has_no_test_fails() {
    let desk = Desk::new();
    desk.runner.register_blocking("idle", |call| {
        std::fs::write(call.folder.ok_or("no folder")?.join("r.xml"), "<testsuite/>")?;
        Ok(Value::Null)
    });
    desk.assert_fails("{worker: idle, reports: {junit: '*.xml'}}", "shows no test that ran").await;
}

#[tokio::test]
async fn globs_take_each_new_file_once_and_every_entry_must_match() {
    let desk = Desk::new();
    let inputs = json!({"old": desk.file("old/TEST-old.xml", FAILED)});
    let run = format!(
        "chmod -R u+w .; mkdir -p a/b; echo \"{PASSED}\" | tee TEST-1.xml a/b/TEST-2.xml a/other.xml"
    );
    let step = |paths: Value| json!({"run": run, "reports": {"junit": paths}}).to_string();

    let outcome = desk.run(&step(json!(["./**/TEST-*.xml", "a/*/TEST-?.xml"])), inputs.clone()).await;
    let tests = &outcome.output.unwrap()["tests"];
    assert_eq!([&tests["passed"], &tests["failed"]], [2, 0]);
    let logs: Vec<_> = outcome.logs.keys().filter(|name| name.starts_with("junit")).collect();
    assert_eq!(logs, ["junit-2", "junit.1", "junit.2"]);

    for (glob, fault) in [("b/*.xml", "is missing"), ("old/*", "was there before the job")] {
        let failure = desk.run(&step(json!(["*.xml", glob])), inputs.clone()).await.failure.unwrap();
        assert!(failure.message.starts_with(&format!("the junit report `{glob}` {fault}")), "{failure:?}");
    }
}

#[tokio::test]
async fn two_packages_may_each_have_a_file_of_one_name() {
    let run = "for hits in 0 1; do mkdir -p $hits/coverage; touch $hits/index.js
        printf 'SF:index.js\\nDA:1,%s\\nend_of_record' $hits >$hits/coverage/lcov.info; done";
    let step = json!({"run": run, "reports": {"lcov": "*/coverage/lcov.info"}});
    assert_eq!(Desk::new().output(&step.to_string(), json!({})).await["coverage"], 50.0);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_report_cannot_be_a_link_to_a_hidden_file() {
    let desk = Desk::with_settings("hidden: [app/key]");
    std::fs::create_dir_all(desk.path("app/out")).unwrap();
    std::fs::write(desk.path("app/key"), "private").unwrap();
    let step = "{workdir: app, write_scope: [app/out], run: ln -s ../key out/r.xml, reports: {junit: out/*}}";
    let outcome = desk.run(step, json!({})).await;
    assert!(outcome.failure.unwrap().message.contains("which is hidden"));
    assert!(!outcome.logs.contains_key("junit"));
}

#[test]
fn a_single_path_is_pinned_as_plain_text() {
    let pinned = jobledger::value::to_value(&capability("{run: x, reports: {junit: r.xml}}"));
    assert_eq!(pinned["reports"], json!({"junit": "r.xml"}));
}

#[test]
fn check_refuses_a_bad_glob_before_anything_runs() {
    let project = crate::support::Project::new();
    for (paths, fault) in [
        ("'*[.xml'", "is not a glob"),
        ("'*.{a,b}'", "braces"),
        ("[]", "names no report"),
        ("[a, ../*]", "leaves"),
    ] {
        project.write("w.yaml", format!("steps: {{t: {{run: x, reports: {{junit: {paths}}}}}}}"));
        let problems = project.fails("check w.yaml", 2, "bad-workflow")["problems"].take();
        assert!(problems[0]["message"].as_str().unwrap().contains(fault), "{problems}");
    }
}
