//! A model's reply and its cost while the reply arrives. The replies are scripted.

use std::io::Write;
use std::net::TcpListener;
use std::sync::mpsc::{Sender, channel};

use serde_json::json;

use super::{Background, until, until_logged};
use crate::model_server::{anthropic, read_request};
use crate::support::Project;

const REPLY: &str = "The tide is rising.";

/// A project whose model sends the first half of each reply, and the rest once it is told to.
fn project_with_slow_model(budget: &str) -> (Project, Sender<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (go_on, told) = channel();
    std::thread::spawn(move || {
        let whole = anthropic(REPLY);
        let second_half = whole.find("is rising").unwrap();
        for mut connection in listener.incoming().flatten() {
            read_request(&connection);
            _ = connection.write_all(&whole.as_bytes()[..second_half]);
            if told.recv().is_err() {
                return;
            }
            _ = connection.write_all(&whole.as_bytes()[second_half..]);
        }
    });
    let project = Project::new();
    let price = json!({"input": 1000, "output": 1000, "cache_read": 1000, "cache_write": 1000});
    let model = json!({"provider": "anthropic", "id": "m", "url": url, "price": price});
    project.write("jobledger.yaml", json!({"models": {"it": model}}).to_string());
    project.write("w.yaml", format!("{budget}\nsteps: {{a: {{prompt: How is the tide}}}}"));
    (project, go_on)
}

#[test]
fn a_reply_shows_as_it_comes_and_a_budget_lets_the_call_finish() {
    let (project, go_on) = project_with_slow_model("budget: {tokens: 10}");
    let run = Background::start(&project, "run w.yaml --id r --json");
    until_logged(&project, "r", "reply | The tide");
    let mut follower = Background::start(&project, "logs r.a.1 -f");
    follower.prints("prompt | How is the tide\nreasoning | Hmm.\nreply | The tide ");
    until(|| project.json("status r")["estimated"] == true);

    go_on.send(()).unwrap();
    assert_eq!(follower.finish().exits(0).stdout, "is rising.\n");
    let status = run.finish().exits(0).json();
    assert_eq!((&status["tokens"], &status["cost"]), (&json!(460), &json!(0.46)));
    assert_ne!(status["estimated"], true);
    project.ok("replay r");
}

#[test]
fn a_call_that_a_kill_cut_off_is_recorded_as_an_estimate_with_its_half_reply() {
    let (project, go_on) = project_with_slow_model("");
    let run = Background::start(&project, "run w.yaml --id r");
    until_logged(&project, "r", "reply | The tide");
    until(|| project.json("status r")["tokens"].as_u64() > Some(440));
    drop(run);

    // Once for the connection that the kill has closed, and once for the next.
    go_on.send(()).unwrap();
    go_on.send(()).unwrap();
    let status = project.json("resume r");
    // The prompt as the provider counted it, and a token for each four bytes of the reply so far.
    let cut_off = &project.json("show r.a.1")["audit"];
    assert_eq!((&cut_off["tokens"], &cut_off["estimated"]), (&json!(444), &json!(true)));
    assert_eq!(
        (&status["tokens"], &status["cost"], &status["estimated"]),
        (&json!(904), &json!(0.904), &json!(true))
    );
    assert_eq!(project.ok("logs r --only reply"), format!("r.a.1 | The tide \nr.a.2 | {REPLY}\n"));
    project.ok("replay r");
}

#[test]
fn a_call_that_is_killed_as_it_begins_is_recorded_as_an_estimate_of_its_prompt() {
    let project = Project::new();
    let script = "case $JOBLEDGER_JOB in *.1) until [ -s pid ]; do :; done; kill -9 $(cat pid); exec sleep 5;; esac; echo Low";
    let price = json!({"input": 1000, "output": 1000});
    let model = json!({"provider": "command", "run": ["sh", "-c", script], "price": price});
    project.write("jobledger.yaml", json!({"models": {"it": model}}).to_string());
    project.write("w.yaml", "steps: {a: {prompt: How is the tide}}");
    let run = Background::start(&project, "run w.yaml --id r");
    project.write("pid", run.0.id().to_string());
    run.finish();

    until(|| project.run("resume r").status == 0);
    let audit = &project.json("show r.a.1")["audit"];
    assert_eq!(json!(["tokens", "cost", "estimated"].map(|key| &audit[key])), json!([4, 0.004, true]));
    assert_eq!(project.json("status r")["tokens"], 9);
    project.ok("replay r");
}

#[test]
fn a_call_that_is_stopped_before_its_first_byte_still_costs_its_prompt() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let model =
        json!({"provider": "openai", "id": "m", "url": url, "price": {"input": 1000, "output": 1000}});
    let project = Project::new();
    project.write("jobledger.yaml", json!({"models": {"it": model}}).to_string());
    project.write("w.yaml", "steps: {a: {prompt: How is the tide}}");
    let run = Background::start(&project, "run w.yaml --id r");
    let (connection, _) = silent.accept().unwrap();
    read_request(&connection);
    run.signal("TERM");
    run.finish();
    let status = project.json("status r");
    assert_eq!(json!(["tokens", "cost", "estimated"].map(|key| &status[key])), json!([4, 0.004, true]));
}

#[test]
fn a_loop_reads_as_its_prompt_each_call_with_its_output_and_the_last_reply() {
    let project = Project::new();
    let call = json!({"calls": [{"name": "gauge", "arguments": {"port": "Kobe"}}]});
    let last = json!({"content": REPLY});
    project.write("model.sh", format!("case $JOBLEDGER_TURN in 1) echo '{call}';; *) echo '{last}';; esac"));
    project.write("jobledger.yaml", "models: {scripted: {provider: command, run: [sh, model.sh]}}");
    project.write(
        "capabilities/gauge.yaml",
        "{name: gauge, description: Reads it., input: {port: string}, run: echo 4.2 m}",
    );
    project.write("w.yaml", "steps: {a: {system: Be brief., prompt: How is the tide, tools: [gauge]}}");
    project.ok("run w.yaml --id r");
    let expected = r#"r.a.1 system | Be brief.
r.a.1 prompt | How is the tide
r.a.1 actions | gauge {"port":"Kobe"}
r.a.2 stdout | 4.2 m
r.a.3 reply | The tide is rising.
"#;
    assert_eq!(project.ok("logs r"), expected);
    assert!(project.ok("logs r.a.3 --only messages").contains("4.2 m"));
}
