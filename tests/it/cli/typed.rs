//! What people type: times, text that starts with a dash, and words that look like numbers.

use serde_json::json;

use crate::support::Project;

fn project_with_job() -> Project {
    let project = Project::new();
    project.ok("create j --capability label --reason new");
    project
}

#[test]
fn a_time_stands_for_the_whole_of_its_last_unit() {
    let project = project_with_job();
    let at = project.json("log j")["at"].as_str().unwrap().to_owned();
    for typed in ["2027-01-31", "2027-01-31T14:05", "2027-01-31T14:05:07", "2027-01-31T14:05:07.1"] {
        let time = &at[..typed.len()];
        assert_eq!(project.json(&format!("log j --since {time} --until {time}"))["reason"], "new");
        assert_eq!(project.json(&format!("show j --as-of {time}"))["contract_revision"], 1);
    }
}

#[test]
fn a_value_may_start_with_a_dash() {
    let project = Project::new();
    for (job, reason) in [("a", "- first point"), ("b", "--force was needed"), ("c", "-1")] {
        project.ok(&format!("create {job} --capability label --reason '{reason}' --key -k"));
        assert_eq!(project.json(&format!("log {job}"))["reason"], reason);
    }
    project.ok("token create --actor bot --role reader -m '- for the report'");
    project.ok("cancel a --reason=--json");
}

#[test]
fn another_option_is_not_taken_for_a_missing_value() {
    let project = project_with_job();
    let error = project.fails("finish j -m --failed", 2, "bad-input");
    assert_eq!(error["message"], "-m needs a value, but `--failed` follows it");
    assert_eq!(error["hint"], "if that is the value, write --reason=--failed");
    project.fails("cancel j --reason --actor=ben", 2, "bad-input");
    project.fails("cancel j --reason", 2, "bad-input");
}

#[test]
fn with_no_type_a_word_that_a_number_would_respell_is_refused() {
    let project = project_with_job();
    let set = "append j --layer materializer --expect 1 -m r --set";
    for word in ["1234e56", "1.10", "1e3", "-0", "123456789012345678901234567890"] {
        for line in [
            format!("create k --capability label -m r --input v={word}"),
            format!("{set} /inputs/a/v={word}"),
        ] {
            let error = project.run(&format!("{line} --json")).exits(2).json()["error"].take();
            assert!(error["hint"].as_str().unwrap().starts_with(&format!("write '\"{word}\"' ")), "{error}");
        }
    }
    project.fails(&format!("{set} /inputs/v=9007199254740993"), 2, "unsafe-integer");

    project.ok(&format!("{set} '/inputs/a=\"1.10\"' /inputs/b=007 /inputs/c=-1.5 /inputs/d=1.0 /inputs/e=1e-05 /inputs/f=12e4567"));
    let inputs = json!({"a": "1.10", "b": "007", "c": -1.5, "d": 1.0, "e": 0.00001, "f": "12e4567"});
    assert_eq!(project.json("show j")["inputs"], inputs);
}

#[test]
fn a_declared_type_says_whether_a_word_is_a_number() {
    let project = Project::new();
    let properties = json!({
        "price": {"type": "number"},
        "either": {"type": ["string", "number"]},
        "python": {"enum": ["3.9", "3.10"]},
        "source": {"type": "object", "properties": {"commit": {"type": "string"}}},
    });
    project.write("c.json", json!({"input": {"type": "object", "properties": properties}}).to_string());
    project.ok("capability add c.json -m r");
    project.ok("create j --capability c -m r --input price=2.50 --input either=1.10 --input python=3.10");
    project.ok("append j --layer materializer --expect 1 -m r --set /inputs/source/commit=1234e56 /inputs/price=0.50");
    let inputs = json!({"price": 0.5, "either": "1.10", "python": "3.10", "source": {"commit": "1234e56"}});
    assert_eq!(project.json("show j")["inputs"], inputs);
}

#[test]
fn a_yaml_file_is_held_to_the_same_rule() {
    let project = Project::new();
    for word in ["1234e56", "1.10", "-0", "0x1F", "+4930123"] {
        project.write("j.yaml", format!("capability: label\ninputs: {{v: [1, {word}]}}"));
        let error = project.fails("create j --file j.yaml -m r", 2, "bad-input");
        assert!(
            error["message"].as_str().unwrap().starts_with(&format!("j.yaml, at /inputs/v/1: `{word}`")),
            "{error}"
        );
    }
    project.write("j.yaml", "capability: label\ninputs: {1.10: '1.10', b: &b 2.5, c: *b, d: .5}");
    project.ok("create j --file j.yaml -m r");
    assert_eq!(project.json("show j")["inputs"], json!({"1.10": "1.10", "b": 2.5, "c": 2.5, "d": 0.5}));

    project.write("k.json", r#"{"capability": "label", "inputs": {"price": 2.50}}"#);
    project.ok("create k --file k.json -m r");
}

#[test]
fn so_is_the_data_in_a_workflow_but_not_its_settings() {
    let project = Project::new();
    let workflow =
        |items| format!("budget: {{usd: 2.50}}\nsteps: {{a: {{for_each: {items}, run: [echo, 3.10]}}}}");
    project.write("w.yaml", workflow("[3.9, 3.10]"));
    let refusal = project.run("check w.yaml").exits(2).stderr;
    assert!(refusal.contains("`3.10` would be stored as the number 3.1"), "{refusal}");
    project.write("w.yaml", workflow("['3.9', '3.10']"));
    project.ok("check w.yaml");
}
