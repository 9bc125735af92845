//! What commands report through `$JOBLEDGER_AUDIT`, and what a budget, a cancel or a kill makes of it.

use serde_json::{Value, json};

use super::{Background, release, scripted, until};
use crate::support::Project;

/// A line of a script that reports these fields.
fn report(fields: Value) -> String {
    format!("echo '{fields}' >> \"$JOBLEDGER_AUDIT\"\n")
}

/// The `tokens`, `cost` and `estimated` of a run's status or a job's audit.
fn spend(of: &Value) -> Value {
    json!([of["tokens"], of["cost"], of["estimated"] == true])
}

#[track_caller]
fn until_cost(project: &Project, cost: f64) {
    until(|| project.run("status r --json").json()["cost"] == cost);
}

#[test]
fn lines_count_as_they_come_and_the_job_ends_with_their_exact_sum() {
    let project = Project::new();
    let first = report(json!({"tokens": 100, "cost": 0.1, "model": "mine"}));
    let last = r#"printf '\n{"cost": "0.2", "tokens": null}' >> "$JOBLEDGER_AUDIT""#;
    scripted(&project, json!({}), &[("a", &format!("{first}await a\n{last}"))]);
    let run = Background::start(&project, "run w.yaml --id r --json");
    until_cost(&project, 0.1);
    assert_eq!(spend(&project.json("status r")), json!([100, 0.1, true]));
    release(&project, "a");
    assert_eq!(spend(&run.finish().exits(0).json()), json!([100, 0.3, false]));
    assert_eq!(spend(&project.json("show r.a.1")["audit"]), json!([100, 0.3, false]));
    project.ok("replay r");
}

#[test]
fn a_budget_stops_the_jobs_that_together_exceed_it_and_spares_one_that_spends_nothing() {
    let project = Project::new();
    let spender = report(json!({"cost": 0.75})) + "echo spending; await more";
    let top_level = json!({"budget": {"usd": 1}, "concurrency": 3});
    scripted(&project, top_level, &[("a", &spender), ("b", &spender), ("free", "await free")]);
    let run = Background::start(&project, "run w.yaml --id r --json");
    for job in ["r.a.1", "r.b.1"] {
        until(|| project.run(&format!("status {job} --json")).json()["phase"] == "failed");
        let failure = &project.json(&format!("status {job}"))["outcome"]["failure"];
        assert_eq!(failure["message"], "the job was stopped, since the run's budget is spent: $1.5000 of $1");
    }
    release(&project, "free");
    let status = run.finish().exits(1).json();
    assert_eq!((&status["state"], &status["cost"]), (&json!("interrupted"), &json!(1.5)));
    assert_eq!(status["steps"]["free"]["state"], "succeeded");
    assert!(status["report"].as_str().unwrap().contains("budget is spent: $1.5000 of $1"), "{status}");

    release(&project, "more");
    assert_eq!(spend(&project.json("resume r --max-usd 5")), json!([0, 3.0, false]));
    project.ok("replay r");
}

#[test]
fn what_a_job_had_spent_when_a_kill_cut_it_off_stays_as_an_estimate() {
    let project = Project::new();
    scripted(&project, json!({}), &[("a", &(report(json!({"tokens": 10, "cost": 0.5})) + "await a"))]);
    let run = Background::start(&project, "run w.yaml --id r");
    until_cost(&project, 0.5);
    drop(run);
    release(&project, "a");
    assert_eq!(spend(&project.json("resume r")), json!([20, 1.0, true]));
    assert_eq!(spend(&project.json("status r")), json!([20, 1.0, true]));
    assert_eq!(spend(&project.json("show r.a.1")["audit"]), json!([10, 0.5, true]));
    assert_eq!(spend(&project.json("show r.a.2")["audit"]), json!([10, 0.5, false]));
    project.ok("replay r");
}

#[test]
fn a_cancelled_job_is_counted_once_with_what_it_reports_as_it_stops() {
    for cancelled in ["r", "r.a.1"] {
        let project = Project::new();
        let last = report(json!({"cost": 0.25}));
        let script =
            format!("stop() {{\n{last}exit 1; }}; trap stop TERM\n{}await a", report(json!({"cost": 0.5})));
        scripted(&project, json!({}), &[("a", &script)]);
        let run = Background::start(&project, "run w.yaml --id r");
        until_cost(&project, 0.5);
        project.ok(&format!("cancel {cancelled} -m enough"));
        run.finish().exits(1);
        assert_eq!(project.json("status r")["cost"], 0.75, "{cancelled}");
        project.ok("replay r");
    }
}

#[test]
fn spending_that_cannot_be_counted_stops_the_command_with_the_cause() {
    let good = report(json!({"cost": 1}));
    let cases = [
        (format!("{good}echo '$0.50' >> $JOBLEDGER_AUDIT"), "has no JSON object in line 2"),
        (report(json!({"usd": 1})), "has neither `tokens` nor `cost` in line 1"),
        (report(json!({"cost": -1})), "has a `cost` that is not a number of 0 or more in line 1"),
        (report(json!({"tokens": 1e30})), "adds up to over 1e12 in line 1"),
        (report(json!({"cost": 6e11})).repeat(2), "adds up to over 1e12 in line 2"),
        ("head -c 70000 /dev/zero > $JOBLEDGER_AUDIT".into(), "has over 64 KiB in line 1"),
        ("mkfifo $JOBLEDGER_AUDIT".into(), "is not a regular file"),
        ("echo '{\"cost\": 1}' > mine; ln -s $PWD/mine $JOBLEDGER_AUDIT".into(), "cannot be read"),
    ];
    for (script, cause) in cases {
        let project = Project::new();
        scripted(&project, json!({}), &[("a", &format!("{script}\nawait never"))]);
        let status = project.run("run w.yaml --id r --json").exits(1).json();
        let report = status["report"].as_str().unwrap();
        assert!(report.contains(&format!("$JOBLEDGER_AUDIT {cause}")), "{report}");
    }
}

#[test]
fn a_line_that_is_replaced_by_one_of_the_same_length_is_not_passed_over() {
    let project = Project::new();
    let script =
        report(json!({"cost": 0.1})) + "await a\n" + &report(json!({"cost": 0.9})).replace(">>", ">");
    scripted(&project, json!({}), &[("a", &script)]);
    let run = Background::start(&project, "run w.yaml --id r --json");
    until_cost(&project, 0.1);
    release(&project, "a");
    let status = run.finish().exits(1).json();
    assert!(status["report"].as_str().unwrap().contains("$JOBLEDGER_AUDIT was overwritten"), "{status}");
}
