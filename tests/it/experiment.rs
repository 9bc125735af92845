//! `experiment`, with scripted models.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::model_server::{ModelServer, openai};
use crate::support::Project;

const WORKFLOW: &str = "
name: quiz
max_reworks: 1
inputs:
  topic: {type: string, default: tides}
steps:
  say:
    prompt: ask.md
    gate:
      - {name: right, weight: 3, if: output.text == 'yes'}
      - {name: short, weight: 1, if: size(output.text) < 9}
    on_fail: [{rework: say}, continue]";

/// `down` fails as machinery until the file `mended` exists. Every call adds a line to `calls`.
fn project() -> Project {
    let model = |script: &str| json!({"provider": "command", "run": ["/bin/sh", "-c", format!("echo >>calls; {script}")]});
    let mut models = json!({
        "good": model("printf yes"),
        "bad": model("printf no"),
        "down": model("[ -e mended ] && printf yes"),
        "=<b>": model("printf yes"),
    });
    models["good"]["price"] = json!({"input": 1e6, "output": 1e6});
    let project = Project::new();
    project.write("workflow.yaml", WORKFLOW);
    project.write("ask.md", "Say yes.");
    project.write(
        "jobledger.yaml",
        json!({"models": models, "lineups": {"climb": {"models": ["bad", "good"]}}}).to_string(),
    );
    project
}

fn counts(lineup: &Value) -> Value {
    json!([lineup["lineup"], lineup["succeeded"], lineup["failed"], lineup["machinery"]])
}

#[test]
fn each_lineup_runs_three_times_and_the_machinery_is_counted_apart() {
    let project = project();
    let ran = project.run("experiment workflow.yaml --lineup good bad climb down --json").exits(1);
    let report = ran.json();
    let [good, bad, climb, down] = &report["lineups"].as_array().unwrap()[..] else { panic!("{report}") };

    assert_eq!(
        json!([good, bad, climb, down].map(counts)),
        json!([["good", 3, 0, 0], ["bad", 0, 3, 0], ["climb", 3, 0, 0], ["down", 0, 0, 3]])
    );
    assert_eq!(bad["score"], json!({"median": 25.0, "min": 25.0, "max": 25.0}));
    assert_eq!([&bad["gates"]["say.right"]["rate"], &bad["gates"]["say.short"]["rate"]], [0.0, 1.0]);
    assert_eq!(climb["reworks"], json!([{"reworks": 1, "succeeded": 3, "failed": 0}]));
    assert_eq!([&good["tokens"]["median"], &good["cost"]["median"]], [3.0, 3.0]);
    assert_eq!(climb["cost"], Value::Null, "only one of its models has a price");
    assert_eq!(down["success_rate"], Value::Null);
    assert!(report["comparisons"].as_array().unwrap().iter().all(|pair| pair["distinguishable"] == false));
}

#[test]
fn the_same_command_resumes_and_repeats_no_call() {
    let project = project();
    let command = "experiment workflow.yaml --lineup good --lineup down --repeat 2";
    assert!(project.run(command).exits(1).stdout.contains("The machinery stopped 2 of 4 runs"));
    project.write("mended", "");
    project.write("calls", "");
    assert_eq!(counts(&project.json(command)["lineups"][1]), json!(["down", 2, 0, 0]));
    project.ok(command);
    assert_eq!(project.read("calls").lines().count(), 2);
}

#[test]
fn more_runs_tell_apart_what_three_cannot() {
    let project = project();
    let command = "experiment workflow.yaml --lineup good bad";
    let text = project.ok(command);
    assert!(text.contains("Too few runs to tell good from bad") && text.contains("4 runs of each"), "{text}");
    let text = project.ok(&format!("{command} --repeat 4 --parallel 2"));
    assert!(text.contains("good succeeds more often than bad (p = 0.0286)"), "{text}");
}

#[test]
fn runs_of_different_tasks_are_never_mixed() {
    let project = project();
    let command = "experiment workflow.yaml --id e --lineup good --repeat 1";
    project.ok(command);
    project.fails(&format!("{command} --input topic=moons"), 4, "already-exists");
    project.write(
        "jobledger.yaml",
        "models: {good: {provider: command, id: newer, run: [/bin/sh, -c, 'printf yes']}}",
    );
    project.fails(command, 4, "already-exists");
    project.fails("experiment workflow.yaml --id e --lineup good --repeat 0", 2, "bad-input");
    project.fails("experiment workflow.yaml --id e --lineup good good", 2, "bad-input");
}

#[test]
fn the_report_is_found_again_from_the_ledger_alone() {
    let project = project();
    let report = project.json("experiment workflow.yaml --id e --lineup good bad --repeat 1");
    let page = project.read("runs/e/report.html");
    project.ok("fork e-good-1 --from say --id e-good-2");
    for name in ["workflow.yaml", "jobledger.yaml"] {
        std::fs::remove_file(project.path().join(name)).unwrap();
    }
    assert_eq!(project.json("experiment")[0]["experiment_id"], "e");
    assert_eq!(project.json("experiment --id e --out again"), report);
    assert_eq!(project.read("again/report.html"), page);
    project.fails("experiment --id f", 2, "unknown-experiment");
}

#[test]
fn names_stay_text_in_the_page_and_the_spreadsheets() {
    let project = project();
    project.ok("experiment workflow.yaml --id e --lineup =<b> --repeat 1");
    let page = project.read("runs/e/report.html");
    assert!(page.contains("=&lt;b&gt;") && page.contains("<svg"));
    assert!(["<b>", "<script", "src=", "href="].iter().all(|part| !page.contains(part)));
    assert!(project.read("runs/e/runs.csv").contains("\ne-=<b>-1,'=<b>,1,succeeded,succeeded,100,0,"));
    assert!(project.read("runs/e/lineups.csv").contains("\n'=<b>,1,0,0,0,1,100,"));
}

#[test]
fn parallel_runs_share_one_pace() {
    let (project, server) = (project(), ModelServer::start([openai("yes")]));
    let model = json!({"provider": "openai", "id": "m", "url": server.url, "requests_per_minute": 200});
    project.write("jobledger.yaml", json!({"models": {"paced": model}}).to_string());
    let began = Instant::now();
    project.ok("experiment workflow.yaml --lineup paced --repeat 4 --parallel 4");
    assert!(server.requests()[3].at - began >= Duration::from_millis(900));
}

#[test]
fn a_workflows_metrics_are_in_the_tables_and_the_charts() {
    let project = project();
    project.write(
        "workflow.yaml",
        format!("metrics: {{spare: 2.5 - double(size(steps.say.output.text))}}{WORKFLOW}"),
    );
    let printed = project.ok("experiment workflow.yaml --lineup good bad --id e --out report");
    let words = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("spare -0.5 0.5"), "{printed}");
    let report = project.json("experiment workflow.yaml --lineup good bad --id e");
    assert_eq!(report["lineups"][0]["metrics"]["spare"], json!({"median": -0.5, "min": -0.5, "max": -0.5}));
    assert!(project.read("report/runs.csv").lines().next().unwrap().ends_with(",metric:spare"));
    assert!(project.read("report/report.html").contains("<strong>spare</strong>"));
}
