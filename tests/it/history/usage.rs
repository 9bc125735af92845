use std::sync::Arc;

use jobledger::contract::{Action, Actor, Command, Id};
use jobledger::ledger::{Commit, Ledger, Options};
use jobledger::value::{Edit, Time};
use serde_json::json;

use super::*;
use crate::server::Served;

const DAILY: &str = r#"
name: daily
inputs: {pass: {type: boolean, default: true}}
steps:
  gather:
    run: echo '{"tokens":100,"cost":0.1}' >> "$JOBLEDGER_AUDIT"
  write:
    needs: gather
    run: echo '{"tokens":1000,"cost":0.2}' >> "$JOBLEDGER_AUDIT"
    gate: inputs.pass
"#;

/// Aiko's `d1` succeeds, Ben's `d2` fails, and `w1` has tokens without a price.
fn with_runs() -> Project {
    let project = with_workflow(DAILY);
    project.ok("run w.yaml --id d1");
    project.run("run w.yaml --id d2 --input pass=false --actor ben").exits(1);
    let weekly = "name: weekly\nsteps:\n  sum:\n    run: echo '{\"tokens\":7}' >> \"$JOBLEDGER_AUDIT\"";
    project.write("weekly.yaml", weekly);
    project.ok("run weekly.yaml --id w1");
    project
}

#[test]
fn usage_adds_up_by_any_dimensions_and_agrees_with_each_runs_status() {
    let project = with_runs();
    let usage = project.json("usage");
    let daily = &usage["groups"][0];
    assert_eq!(json!([daily["workflow"], daily["tokens"], daily["cost"]]), json!(["daily", 2200, 0.6]));
    assert_eq!(
        json!([daily["runs"]["succeeded"], daily["runs"]["failed"], daily["jobs"]["count"]]),
        json!([1, 1, 4])
    );
    assert_eq!(json!([usage["total"]["tokens"], usage["total"]["cost_partial"]]), json!([2207, true]));
    for run in project.json("runs").as_array().unwrap() {
        let status = project.json(&format!("status {}", run["run_id"].as_str().unwrap()));
        assert_eq!((&run["tokens"], &run["cost"]), (&status["tokens"], &status["cost"]));
    }

    let groups = project.json("usage --by actor,capability --workflow daily")["groups"].take();
    assert_eq!(column(&groups, "actor"), json!(["aiko", "aiko", "ben", "ben"]));
    assert_eq!(column(&groups, "capability")[1], "daily.write");
    assert_eq!(column(&groups, "cost"), json!([0.1, 0.2, 0.1, 0.2]));
    assert_eq!(groups[0]["runs"], Value::Null);
    assert_eq!(project.json("usage --actor ben --capability daily.write")["total"]["tokens"], 1000);

    let text = project.ok("usage");
    assert!(text.contains("2 (1 failed)") && text.contains("$0.60+"), "{text}");
    let csv = project.ok("usage --by capability --workflow daily --csv");
    assert!(csv.starts_with("capability,jobs.count,") && csv.contains("\ndaily.write,2,2,0,0,0,"), "{csv}");
    assert!(project.fails("usage --by modle", 2, "bad-input")["hint"].as_str().unwrap().contains("model"));
    project.fails("usage --timezone Mars/Olympus", 2, "bad-input");
}

#[test]
fn an_erasure_and_a_rebuilt_index_change_no_figure() {
    let project = with_runs();
    let ask = || [project.json("usage --by workflow,version,model,actor,day"), project.json("usage")];
    let before = ask();
    project.ok("erase d2.write.1 --reason asked");
    project.ok("erase d1 --reason asked");
    assert_eq!(ask(), before);
    std::fs::remove_dir_all(project.path().join(".jobledger/index")).unwrap();
    assert_eq!(ask(), before);
    assert_eq!(column(&project.json("runs --workflow daily"), "cost"), json!([0.3, 0.3]));
}

#[test]
fn a_day_begins_at_midnight_in_the_zone_that_is_asked_for() {
    let project = Project::new();
    let times = ["2027-01-31T14:59:00Z", "2027-01-31T15:00:00Z", "2027-02-01T00:00:00Z"];
    for (number, time) in times.into_iter().enumerate() {
        let time: Time = time.parse().unwrap();
        let options = Options { clock: Arc::new(move || time), ..Options::default() };
        let job = Id::new(&format!("j{number}")).unwrap();
        let commit = Commit::new(&Actor::local("aiko").unwrap())
            .with(Command::create(&job, json!({"capability": "c"}), "new"))
            .with(Command::append(&job, "runner", 1, Edit::set("/audit/cost", 1), "spent"))
            .with(Command::new(&job, Action::Cancel, "over"));
        Ledger::open_with(project.path(), options).unwrap().commit(commit).unwrap();
    }
    let costs = |project: &Project, options: &str| {
        column(&project.json(&format!("usage {options}"))["groups"], "cost")
    };
    assert_eq!(costs(&project, "--by day"), json!([2.0, 1.0]));
    assert_eq!(costs(&project, "--by month --timezone Asia/Tokyo"), json!([1.0, 2.0]));
    assert_eq!(costs(&project, "--since 2027-02-01"), json!([1.0]));
    assert_eq!(costs(&project, "--since 2027-02-01 --timezone Asia/Tokyo"), json!([2.0]));
    assert_eq!(costs(&project, "--until 2027-01-31 --timezone Asia/Tokyo"), json!([1.0]));
    assert_eq!(column(&project.json("jobs --until 2027-01-31"), "job_id"), json!(["j0", "j1"]));
    let mut in_tokyo = project;
    in_tokyo.env.push(("TZ", "Asia/Tokyo".into()));
    assert_eq!(costs(&in_tokyo, "--by day"), json!([1.0, 2.0]));
}

#[test]
fn lists_filter_in_a_folder_and_through_a_server() {
    let served = Served::start(with_runs(), "");
    let runs = |options: &str| column(&served.json(&format!("runs {options}")), "run_id");
    let jobs = |options: &str| column(&served.json(&format!("jobs {options}")), "job_id");
    for place in ["", "--ledger ."] {
        assert_eq!(runs(&format!("{place} --workflow daily --since 1h")), json!(["d1", "d2"]));
        assert_eq!(runs(&format!("{place} --actor ben")), json!(["d2"]));
        assert_eq!(runs(&format!("{place} --capability weekly.sum")), json!(["w1"]));
        assert_eq!(runs(&format!("{place} --capability daily.write --last 1")), json!(["d2"]));
        assert_eq!(runs(&format!("{place} --id 1")), json!(["d1", "w1"]));
        assert_eq!(runs(&format!("{place} --until 1h")), json!([]));
        assert_eq!(
            jobs(&format!("{place} --workflow daily --capability daily.gather")),
            json!(["d1.gather.1", "d2.gather.1"])
        );
        assert_eq!(jobs(&format!("{place} --actor ben --id write")), json!(["d2.write.1"]));
    }
    assert!(served.ok("jobs --capability daily.write").contains("$0.20"));
    assert!(served.ok("runs --id w1 --csv").ends_with(",aiko,7,,true,,\n"));
    assert_eq!(served.ask("GET /v1/usage?by=day&capability=daily.gather", "").is(200)["total"]["cost"], 0.2);

    let starter = served.token("ben", "run:daily");
    let seen = served.ask_as(&starter, "GET /v1/runs?workflow=daily", "").is(200);
    assert_eq!(column(&seen["runs"], "run_id"), json!(["d2"]));
}

#[test]
fn a_filter_finds_its_rows_on_any_page() {
    let project = Project::new();
    let mut commit = Commit::new(&Actor::local("aiko").unwrap());
    for number in 0..800 {
        let capability = if number % 300 == 7 { "rare" } else { "common" };
        commit.push(Command::create(
            &Id::new(&format!("j{number}")).unwrap(),
            json!({"capability": capability}),
            "new",
        ));
    }
    Ledger::open(project.path()).unwrap().commit(commit).unwrap();
    assert_eq!(column(&project.json("jobs --capability rare"), "job_id"), json!(["j7", "j307", "j607"]));
    assert_eq!(column(&project.json("jobs --capability rare --last 2"), "job_id"), json!(["j307", "j607"]));
    assert_eq!(project.json("usage --by capability")["groups"][0]["jobs"]["open"], 797);
}

#[test]
fn a_capabilitys_history_shows_how_each_version_fared() {
    let project = with_runs();
    project.write("w.yaml", DAILY.replace("0.2}' >> \"$JOBLEDGER_AUDIT\"", "0.2}'; exit 1"));
    project.run("run w.yaml --id d3").exits(1);
    let versions = project.json("capability history daily.write");
    assert_eq!(column(&column(&versions, "jobs"), "failed"), json!([0, 1]));
    assert_eq!(column(&versions, "cost"), json!([0.4, null]));
    assert!(project.ok("capability history daily.write").contains("jobs: 1 (1 failed)"));
    assert_eq!(project.ok("capability history daily.write --csv").lines().count(), 3);
    let start = &versions[1]["pin"].as_str().unwrap()[..31];
    assert_eq!(column(&project.json(&format!("jobs --capability {start}")), "job_id"), json!(["d3.write.1"]));
}

#[test]
fn models_and_sessions_are_told_apart_also_after_an_erasure() {
    let project =
        with_workflow("name: w\nsteps: {ask: {prompt: Say something.}, use: {needs: ask, run: echo used}}");
    let scripted = json!({"provider": "command", "run": ["echo", "a scripted reply"]});
    project.write("jobledger.yaml", json!({"models": {"small": scripted, "large": scripted}}).to_string());
    for (run, model) in [("a", "small"), ("b", "large"), ("c", "small")] {
        project.ok(&format!("run w.yaml --id {run} --lineup {model}"));
    }
    project.ok("erase a --reason asked");
    let groups = project.json("usage --by model")["groups"].take();
    assert_eq!(column(&groups, "model"), json!([null, "large", "small"]));
    assert_eq!(column(&column(&groups, "jobs"), "count"), json!([3, 1, 2]));
    assert_eq!(column(&project.json("runs --model small"), "run_id"), json!(["a", "c"]));
    assert_eq!(column(&project.json("jobs --model large"), "job_id"), json!(["b.ask.1"]));

    let served = Served::start(project, "");
    let caller = served.token("bot", "caller");
    for (number, session) in ["chat-1", "chat-2", "chat-1"].into_iter().enumerate() {
        let call = json!({"tool": "look", "session": session, "inputs": {"n": number}});
        served.ask_as(&caller, "POST /v1/calls", call).is(200);
    }
    let groups = served.json("usage --by session --actor bot")["groups"].take();
    assert_eq!(column(&groups, "session"), json!(["chat-1", "chat-2"]));
    assert_eq!(served.json("jobs --session chat-1").as_array().unwrap().len(), 2);
}
