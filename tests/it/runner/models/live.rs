//! The reply of a model that is a program, while it is still being printed.

use serde_json::json;

use crate::live::{Background, until_logged};
use crate::support::Project;

#[test]
fn a_programs_reply_shows_as_it_is_printed() {
    let script = "echo first; until [ -e go ]; do sleep 0.02; done; echo second";
    let project = Project::new();
    let host = json!({"models": {"it": {"provider": "command", "run": ["sh", "-c", script]}}});
    project.write("jobledger.yaml", host.to_string());
    project.write("w.yaml", "steps: {ask: {prompt: Say hello.}}");
    let run = Background::start(&project, "run w.yaml --id r --json");
    until_logged(&project, "r.ask.1 --only reply", "first");
    project.write("go", "");
    assert_eq!(run.finish().exits(0).json()["steps"]["ask"]["output"]["text"], "first\nsecond");
}
