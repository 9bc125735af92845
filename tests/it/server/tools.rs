//! A step with tools that a server drives, and how the console shows it.

use rustix::process::Signal;
use serde_json::json;

use super::{Served, eventually};
use crate::support::Project;

const WORKFLOW: &str = r#"
name: notes
steps:
  ask:
    prompt: Keep a note.
    tools: [{name: save, description: Saves a line., input: {line: string}, run: cat, approval: required}]"#;

#[test]
fn a_call_waits_through_a_restart_and_the_console_shows_a_models_words_as_text() {
    let project = Project::new();
    let model = json!({"provider": "command", "run": ["sh", "-c", "cat turn-$JOBLEDGER_TURN.json"]});
    let calls =
        json!([{"name": "save", "arguments": {"line": "<b>high</b>"}}, {"name": "<i>", "arguments": {}}]);
    project.write("jobledger.yaml", json!({"models": {"scripted": model}}).to_string());
    project.write("turn-1.json", json!({"calls": calls}).to_string());
    project.write("turn-2.json", json!({"content": "Saved."}).to_string());
    project.write("notes.yaml", WORKFLOW);
    let mut served = Served::start(project, "");
    let ran = served.run("run notes.yaml --id r").exits(5);
    assert!(ran.stderr.contains("r.ask.2 needs an approval to call save"), "{}", ran.stderr);
    assert_eq!(
        served.ask("GET /v1/runs/r", "").is(200)["steps"]["ask"]["tool_calls"],
        json!({"r.ask.2": "save"})
    );
    assert_eq!(served.json("review r.ask.2")["tool"], "save");

    for (page, words) in [
        ("/runs/r", "for an approval to call <code>save</code>"),
        ("/runs/r", "model turn 1"),
        ("/jobs/r.ask.1", "&lt;b&gt;high&lt;/b&gt;"),
        ("/jobs/r.ask.2/approval?revision=1", "call of save"),
    ] {
        let body = served.ask(&format!("GET {page}"), "").body;
        assert!(body.contains(words) && !body.contains("<b>high") && !body.contains("<i>"), "{page}: {body}");
    }

    served.end(Signal::KILL);
    served.restart();
    let approver = served.token("ben", "approver");
    served
        .ask_as(&approver, "POST /v1/jobs/r.ask.2/approve", json!({"revision": 1, "reason": "fine"}))
        .is(200);
    eventually(|| served.json("status r")["state"] == "succeeded");
    assert_eq!(served.json("status r")["steps"]["ask"]["jobs"], json!(["r.ask.1", "r.ask.2", "r.ask.3"]));
    assert_eq!(served.json("replay r")["agrees"], true);
}
