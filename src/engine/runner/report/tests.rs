//! Small reports in each shape that tools write.

use serde_json::json;

use super::*;

fn value(format: Report, text: &str) -> Value {
    read(format, text.as_bytes()).unwrap()
}

#[test]
fn cases_are_counted_and_the_totals_that_a_suite_claims_are_not() {
    let report = r#"<testsuites tests="9" failures="0"><testsuite><testsuite>
            <testcase name="a" classname="c"><flakyFailure message="once"/></testcase>
            <testcase name="b"><error>1 &lt; <![CDATA[2]]></error><skipped/></testcase>
            <testcase name="c" status="notrun"/></testsuite></testsuite></testsuites>"#;
    let cases = json!([
        {"name": "a", "class": "c", "status": "passed"},
        {"name": "b", "class": "", "status": "failed", "message": "1 < 2"},
        {"name": "c", "class": "", "status": "skipped"},
    ]);
    assert_eq!(value(Report::Junit, report), json!({"passed": 1, "failed": 1, "skipped": 1, "cases": cases}));
}

#[test]
fn an_error_outside_any_case_is_a_failure() {
    let report = r#"<testsuite name="s"><error message="setup died"/></testsuite>"#;
    assert_eq!(value(Report::Junit, report)["failed"], 1);
}

#[test]
fn a_line_that_two_records_mention_counts_once() {
    let report = "SF:a\r\nDA:1,0\r\nDA:2,0\r\nend_of_record\r\nSF:a\nFNL:0,1\nDA:1,3,abc\nend_of_record\n";
    assert_eq!(value(Report::Lcov, report), 50.0);
    assert_eq!(value(Report::Lcov, &report.replace('\n', "\r")), 50.0);
}

#[test]
fn coverage_is_never_rounded_up_to_a_threshold() {
    let report = r#"<coverage line-rate="0.8" lines-covered="79999" lines-valid="100000"/>"#;
    assert_eq!(value(Report::Cobertura, report), 79.99);
    assert_eq!(value(Report::Cobertura, r#"<coverage line-rate="0.57"/>"#), 57.0);
    assert_eq!(
        value(Report::Cobertura, r#"<coverage line-rate="1" lines-valid="0" lines-covered="0"/>"#),
        0.0
    );
}

#[test]
fn a_finding_takes_its_level_from_its_rule_and_a_suppressed_one_is_left_out() {
    let report = json!({"runs": [{
        "tool": {"driver": {"rules": [{"id": "R1", "defaultConfiguration": {"level": "error"}}]}},
        "results": [
            {"ruleId": "R1"}, {"ruleIndex": 0.0}, {"ruleId": "R2"}, {"ruleId": "R1", "kind": "pass"},
            {"ruleId": "R1", "suppressions": [{"kind": "inSource"}]},
        ],
    }]});
    let findings = value(Report::Sarif, &report.to_string());
    assert_eq!([&findings["error"], &findings["warning"], &findings["total"]], [2, 1, 3]);
}

#[test]
fn a_report_that_is_empty_cut_short_or_of_another_format_is_unreadable() {
    let unreadable = [
        (Report::Junit, r#"<testsuite><testcase name="a"/>"#),
        (Report::Junit, "<coverage/>"),
        (Report::Cobertura, r#"<coverage line-rate="NaN"/>"#),
        (Report::Lcov, "SF:a\nDA:1,1\n"),
        (Report::Sarif, r#"{"runs": []}"#),
        (Report::Sarif, r#"{"runs": [{"results": [], "invocations": [{"executionSuccessful": false}]}]}"#),
    ];
    for (format, text) in unreadable.into_iter().chain(Report::ALL.iter().map(|format| (*format, ""))) {
        assert!(read(format, text.as_bytes()).is_err(), "{format}: {text}");
    }
}

/// Each case as `status name: message`.
fn cases(report: &str) -> Vec<String> {
    let line = |case: &Value| {
        let [status, name, message] =
            ["status", "name", "message"].map(|key| case[key].as_str().unwrap_or(""));
        format!("{status} {name}: {message}")
    };
    value(Report::Junit, report)["cases"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_repeated_try_is_no_pass() {
    let tries = r#"<testcase name="bad"/><testcase name="bad"><failure message="no"/></testcase>
        <testcase name="flaky"/><testcase name="flaky"/>"#;
    for suite in [r#"name="pytest" tests="4""#, r#"name="renamed" tests="2""#] {
        assert_eq!(
            cases(&format!("<testsuite {suite}>{tries}</testsuite>")),
            ["failed bad: no", "passed flaky: "]
        );
    }
    let namesakes = value(Report::Junit, &format!(r#"<testsuite tests="4">{tries}</testsuite>"#));
    assert_eq!([&namesakes["passed"], &namesakes["failed"]], [3, 1]);
    assert_eq!(cases(&format!("<testsuite>{tries}</testsuite>"))[0], "failed bad: no");
}

#[test]
fn failures_that_only_totals_show_count_once() {
    let report = r#"<testsuites failures="1" errors="3"><testsuite name="lost" errors="3"/>
        <testsuite failures="1"><testcase name="a"><flakyFailure/></testcase></testsuite></testsuites>"#;
    assert_eq!(
        cases(report),
        ["failed lost: failures or errors that only the suite's totals show: 3", "passed a: "]
    );
    assert_eq!(value(Report::Junit, report)["failed"], 3);
}

#[test]
fn a_failure_has_its_message_and_its_cause() {
    let report = r#"<testsuite>
        <testcase name="go"><failure message="Failed">got 1</failure><system-out>noise</system-out></testcase>
        <testcase name="java"><error message="boom">boom at Main</error></testcase>
        <testcase name="ctest" status="fail"><failure message=""/><system-out>got 2</system-out></testcase>
        <testcase name="slow"><failure type="test timeout"/></testcase>
        <testcase name="unbuilt" status="notrun"><skipped message="Unable to find executable"/></testcase>
        <testcase time="0"/></testsuite>"#;
    let expected = [
        "failed go: Failed\ngot 1",
        "failed java: boom at Main",
        "failed ctest: got 2",
        "failed slow: test timeout",
        "failed unbuilt: Unable to find executable",
        "failed (unnamed): the tool stopped before this test had a result",
    ];
    assert_eq!(cases(report), expected);

    let long = shortened(&format!("first {} last", "é".repeat(MESSAGE_CHARS_MAX)));
    assert!(long.starts_with("first") && long.ends_with("last"));
    assert_eq!(long.chars().count(), MESSAGE_CHARS_MAX);
}

fn findings(run: Value) -> Value {
    let log = json!({"runs": [run]}).to_string();
    to_value(&sarif::read(&log, &["/job".into()]).unwrap())["results"].take()
}

#[test]
fn a_rule_is_found_however_it_is_named_and_its_level_may_be_overridden() {
    let rule =
        |id, level| json!({"id": id, "guid": format!("guid-{id}"), "defaultConfiguration": {"level": level}});
    let change = json!({"descriptor": {"id": "B"}, "configuration": {"level": "error"}});
    let found = findings(json!({
        "tool": {
            "driver": {"rules": [rule("A", "note"), rule("B", "note")]},
            "extensions": [{"name": "pack", "rules": [rule("X", "error"), rule("A", "error")]}],
        },
        "invocations": [{"ruleConfigurationOverrides": [change]}],
        "results": [
            {"rule": {"index": 0, "toolComponent": {"index": 0}}},
            {"ruleId": "X/narrow"},
            {"rule": {"guid": "guid-X"}},
            {"ruleId": "A"},
            {"ruleId": "A", "rule": {"toolComponent": {"name": "pack"}}},
            {"ruleId": "B"},
            {"ruleId": "B", "level": "warning"},
            {"ruleId": "X", "ruleIndex": 0},
            {"rule": {"index": 9, "toolComponent": {"index": 9}}},
        ],
    }));
    let levels: Vec<_> =
        found.as_array().unwrap().iter().map(|found| found["level"].as_str().unwrap()).collect();
    assert_eq!(levels, ["error", "error", "error", "note", "error", "error", "warning", "error", "warning"]);
}

#[test]
fn messages_and_paths_are_resolved() {
    let result = |message: Value, place: Value| json!({"ruleId": "R", "message": message, "locations": [{"physicalLocation": {"artifactLocation": place}}]});
    let found = findings(json!({
        "tool": {"driver": {
            "rules": [{"id": "R", "messageStrings": {"own": {"text": "{1} {{in}} {0}"}}}],
            "globalMessageStrings": {"shared": {"text": "shared"}},
        }},
        "originalUriBaseIds": {"SRC": {"uri": "file:///job/src/"}, "FAR": {"uri": "file:///container/"}},
        "artifacts": [{"location": {"uri": "./c.py"}}],
        "results": [
            result(json!({"id": "own", "arguments": ["f", "x"]}), json!({"uri": "file:///job/a%20b.py"})),
            result(json!({"id": "shared"}), json!({"uri": "b.py", "uriBaseId": "SRC"})),
            result(json!({"text": "{{0}}"}), json!({"index": 0})),
            result(json!({"id": "unknown"}), json!({"uri": "d.py", "uriBaseId": "FAR"})),
        ],
    }));
    let pairs: Value =
        found.as_array().unwrap().iter().map(|at| json!([at["message"], at["file"]])).collect();
    let expected = [["x {in} f", "a b.py"], ["shared", "src/b.py"], ["{{0}}", "c.py"], ["unknown", "d.py"]];
    assert_eq!(pairs, json!(expected));
}

#[test]
fn what_an_analyser_could_not_read_is_an_error() {
    let found = findings(json!({
        "tool": {"driver": {"notifications": [{"id": "N", "defaultConfiguration": {"level": "error"}}]}},
        "results": [],
        "invocations": [{
            "toolExecutionNotifications": [{"descriptor": {"id": "N"}}, {"message": {"text": "slow"}}],
            "toolConfigurationNotifications": [{"level": "error", "message": {"text": "bad syntax"}}],
        }],
    }));
    let expected = json!([
        {"rule": "N", "level": "error", "message": ""},
        {"rule": "tool-error", "level": "error", "message": "bad syntax"},
    ]);
    assert_eq!(found, expected);

    let idle = br#"{"runs": [{"results": [], "properties": {"metrics": {"_totals": {}}}}]}"#;
    assert_eq!(read(Report::Sarif, idle).unwrap_err(), "it says that no file was analysed");
}

fn merged(reports: &[(Report, &str)]) -> Result<Value, String> {
    let mut measurement = Measurement::new(&["/job".into()]);
    for &(format, text) in reports {
        measurement.add(&DeclaredReport { format, pattern: "", log: String::new() }, "", text.as_bytes())?;
    }
    Ok(measurement.fields(None)["coverage"].take())
}

#[test]
fn coverage_is_merged_by_lines() {
    let cobertura = |folder: &str| {
        format!(
            r#"<coverage line-rate="0.5"><sources><source>/job/{folder}</source></sources><class filename="a.py">
            <line number="1" hits="1"/><line number="2" hits="0"/></class></coverage>"#
        )
    };
    let one = cobertura("one");
    let other = cobertura("other");
    let lcov = (Report::Lcov, "SF:one/a.py\nDA:1,0\nDA:2,5\nend_of_record");
    assert_eq!(merged(&[(Report::Cobertura, &one), lcov]).unwrap(), 100.0);
    assert_eq!(merged(&[(Report::Cobertura, &one), (Report::Cobertura, &other), lcov]).unwrap(), 75.0);

    let totals = r#"<coverage lines-covered="0" lines-valid="8"/>"#;
    assert_eq!(merged(&[(Report::Cobertura, totals), lcov]).unwrap(), 10.0);
    assert!(merged(&[(Report::Cobertura, r#"<coverage line-rate="1"/>"#), lcov]).is_err());
}

#[test]
fn jacoco_counts_lines_not_instructions() {
    let report = |first: u8, second: u8| {
        format!(
            r#"<!DOCTYPE report PUBLIC "-//JACOCO//DTD Report 1.1//EN" "report.dtd"><report><package name="p">
            <sourcefile name="A.java"><line nr="1" mi="1" ci="{first}"/><line nr="2" mi="1" ci="{second}"/>
            <counter type="LINE" missed="9" covered="0"/></sourcefile></package>
            <counter type="LINE" missed="1" covered="1"/><counter type="INSTRUCTION" missed="2" covered="7"/></report>"#
        )
    };
    assert_eq!(value(Report::Jacoco, &report(7, 0)), 50.0);
    assert_eq!(merged(&[(Report::Jacoco, &report(7, 0)), (Report::Jacoco, &report(0, 7))]).unwrap(), 100.0);
}
