//! Servers that others have written.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::json;

use super::{KEY, approve, configure, results, script_turn};
use crate::support::Project;

/// Where `tests/mcp-servers.sh` installs them.
pub const MODULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/mcp-servers/node_modules");

pub struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs Node.js and the protocol's reference servers; tests/all runs it"]
fn the_filesystem_server_reads_freely_and_writes_once_approved() {
    let project = Project::new();
    let note = project.write("notes/ferry.md", "at noon");
    let run = json!([format!("{MODULES}/.bin/mcp-server-filesystem"), "notes"]);
    let server =
        json!({"run": run, "read": [MODULES], "write": ["notes"], "network": false, "allow": ["read_*"]});
    configure(&project, server);
    script_turn(&project, 1, [("read_text_file", json!({"path": note}))]);
    script_turn(&project, 2, [("write_file", json!({"path": note, "content": "at one"}))]);
    project.run("run flow.yaml --id r").exits(5);
    assert_eq!([&results(&project)[0], &project.read("notes/ferry.md")], ["at noon", "at noon"]);
    approve(&project, "r.ask.4");
    project.ok("resume r");
    assert_eq!(project.read("notes/ferry.md"), "at one");
}

#[test]
#[ignore = "needs Node.js and the protocol's reference servers; tests/all runs it"]
fn the_everything_server_gives_text_images_and_progress() {
    let project = Project::new();
    let run = json!([format!("{MODULES}/.bin/mcp-server-everything"), "stdio"]);
    configure(&project, json!({"run": run, "read": [MODULES], "network": false, "allow": ["*"]}));
    let calls = [
        ("get-sum", json!({"a": 2, "b": 3})),
        ("get-tiny-image", json!({})),
        ("trigger-long-running-operation", json!({"duration": 1, "steps": 2})),
    ];
    script_turn(&project, 1, calls);
    project.ok("run flow.yaml --id r");
    let outcome = |number: u32| project.json(&format!("status r.ask.{number}"))["outcome"].take();
    assert_eq!(outcome(2)["output"]["text"], "The sum of 2 and 3 is 5.");
    assert_eq!(outcome(3)["files"].as_object().unwrap().len(), 1);
    assert!(outcome(4)["logs"]["actions"].is_object());
    let listed = project.json("tools list tides");
    assert!(listed["tools"].as_array().unwrap().iter().all(|tool| tool["access"] == "allowed"), "{listed}");
}

#[test]
#[ignore = "needs the Python package mcp; tests/all runs it"]
fn a_server_made_with_the_python_sdk_works_over_both_transports() {
    let mut project = Project::new();
    project.env.push(("TIDES_KEY", KEY.into()));
    project.write("server.py", include_str!("sdk_server.py"));
    let mut http = project.program("python3");
    let mut http = KillOnDrop(http.args(["server.py", "http"]).stdout(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(http.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    script_turn(&project, 1, [("forecast", json!({"harbour": "Oban"}))]);
    for server in [
        json!({"run": ["python3", "server.py"], "read": ["server.py"], "allow": ["forecast"]}),
        json!({"url": url, "key_env": "TIDES_KEY", "allow": ["forecast"]}),
    ] {
        configure(&project, server);
        project.ok("run flow.yaml");
        assert_eq!(results(&project), ["high water in Oban is at noon, for 1 day"]);
    }
    configure(&project, json!({"url": url}));
    project.fails("run flow.yaml", 1, "mcp-failed");
}
