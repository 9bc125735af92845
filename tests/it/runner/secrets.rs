//! Which values are masked in which jobs, and that no expression reads a masked one.

use serde_json::{Value, json};

use crate::support::Project;

/// The steps of a run in which `give` takes `variable` from the host, and then `print` prints its value.
fn run(settings: &str, variable: (&'static str, &str), mut steps: Value) -> Value {
    let (name, value) = variable;
    let mut project = Project::new();
    project.env.push((name, value.into()));
    project.write("jobledger.yaml", settings);
    steps["give"] = json!({"env": [name], "run": format!("echo \"${name}\"")});
    if steps["print"].is_null() {
        steps["print"] = json!({"needs": "give", "run": format!("echo '{value}'")});
    }
    project.write("w.json", json!({"steps": steps}).to_string());
    project.run("run w.json --json").json()["steps"].take()
}

fn deploy_if(step: &str, value: &str) -> Value {
    json!({"deploy": {"needs": step, "if": format!("steps.{step}.output.text == '{value}'"), "run": "true"}})
}

#[test]
fn a_setting_is_masked_only_in_the_job_that_is_given_it() {
    let steps = run("", ("STAGE", "production"), deploy_if("print", "production"));
    assert_eq!(steps["give"]["output"]["text"], "[secret STAGE]");
    assert_eq!(steps["deploy"]["state"], "succeeded", "{steps}");

    let print = json!({"needs": "give", "run": "echo '#!/bin/bash' > x.sh", "files": {"x": "x.sh"}});
    assert_eq!(run("", ("SHELL", "/bin/bash"), json!({"print": print}))["print"]["state"], "succeeded");
}

#[test]
fn a_secret_is_masked_in_every_job() {
    for (settings, name, value) in [
        ("grants: {secrets: [WORD]}", "WORD", "swordfish"),
        ("", "DB_PASSWORD", "swordfish"),
        ("", "WORD", "x7f3k9q2m5z8"),
    ] {
        let steps = run(settings, (name, value), json!({}));
        assert_eq!(steps["print"]["output"]["text"], format!("[secret {name}]"), "{steps}");
    }
}

#[test]
fn a_job_fails_if_an_expression_reads_what_was_masked() {
    for (step, name) in [("give", "STAGE"), ("print", "STAGE_TOKEN")] {
        let steps = run("", (name, "production"), deploy_if(step, "production"));
        let failure = steps[step]["failure"].as_str().unwrap_or_else(|| panic!("{steps}"));
        assert!(failure.contains(&format!("secret {name}")) && failure.contains("`grants.env`"), "{failure}");

        let steps =
            run(&format!("grants: {{env: [{name}]}}"), (name, "production"), deploy_if(step, "production"));
        assert_eq!(steps["deploy"]["state"], "succeeded", "{steps}");
    }
}

#[test]
fn a_gate_can_read_the_fields_beside_a_masked_one() {
    for (gate, state) in [("output.count == 1", "succeeded"), ("output.note != 'swordfish'", "failed")] {
        let script = r#"echo '{"count": 1, "note": "swordfish"}'"#;
        let print = json!({"needs": "give", "run": script, "output": {"type": "object"}, "gate": gate});
        let steps = run("", ("DB_PASSWORD", "swordfish"), json!({"print": print}));
        assert_eq!(steps["print"]["state"], state, "{steps}");
    }
}

#[test]
fn a_planned_job_fails_if_the_outer_workflow_reads_what_was_masked() {
    let mut project = Project::new();
    project.env.push(("STAGE_TOKEN", "production".into()));
    project.write("capabilities/give.yaml", "{env: [STAGE_TOKEN], run: 'echo $STAGE_TOKEN'}");
    let plan = json!({"steps": {"give": {"uses": "give"}}}).to_string();
    let mut steps = deploy_if("top", "production");
    steps["deploy"]["if"] = "steps.top.steps.give.output.text == 'production'".into();
    steps["top"] = json!({"run": ["echo", plan], "plan": "give"});
    project.write("w.json", json!({"steps": steps}).to_string());

    let status = project.run("run w.json --json").json();
    assert_eq!(status["state"], "failed", "{status}");
    assert!(status.to_string().contains("the value of the secret STAGE_TOKEN"), "{status}");
}
