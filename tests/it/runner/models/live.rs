//! A model's reply and its cost while its request is still under way.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::live::{Background, until, until_logged};
use crate::model_server::{ModelServer, anthropic, anthropic_events, stream};
use crate::support::Project;

fn project(mut model: serde_json::Value) -> Project {
    model["price"] = json!({"input": 1000, "output": 1000});
    let project = Project::new();
    project.write("jobledger.yaml", json!({"models": {"it": model}}).to_string());
    project.write("w.yaml", "steps: {ask: {prompt: Say hello.}}");
    project
}

#[test]
fn a_reply_shows_as_it_arrives_and_a_kill_leaves_its_cost_as_an_estimate() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let project = project(json!({"provider": "anthropic", "id": "m", "url": url}));
    let run = Background::start(&project, "run w.yaml --id r");
    let (mut connection, _) = listener.accept().unwrap();
    connection.read_exact(&mut [0]).unwrap();
    connection.write_all(stream(&anthropic_events("Hello, world", "end_turn")[..6]).as_bytes()).unwrap();

    until_logged(&project, "r.ask.1 --only reply", "Hello,");
    until_logged(&project, "r.ask.1 --only reasoning", "Hmm.");
    until_logged(&project, "r.ask.1 --only prompt", "Say hello.");
    // The server has counted 440 tokens of the prompt, and 10 bytes have come.
    until(|| project.json("status r")["tokens"] == 443);
    drop(run);

    let spare = json!({"provider": "anthropic", "id": "m", "url": ModelServer::start([anthropic("Hi")]).url});
    project.write("jobledger.yaml", json!({"models": {"it": spare}}).to_string());
    assert_eq!(project.json("resume r")["tokens"], 443 + 460);
    let audit = project.json("show r.ask.1")["audit"].take();
    assert_eq!(json!([audit["tokens"], audit["cost"], audit["estimated"]]), json!([443, 0.443, true]));
}

#[test]
fn a_programs_reply_shows_as_it_is_printed() {
    let script = "echo first; until [ -e go ]; do sleep 0.02; done; echo second";
    let project = project(json!({"provider": "command", "run": ["sh", "-c", script]}));
    let run = Background::start(&project, "run w.yaml --id r --json");
    until_logged(&project, "r.ask.1 --only reply", "first");
    project.write("go", "");
    assert_eq!(run.finish().exits(0).json()["steps"]["ask"]["output"]["text"], "first\nsecond");
}
