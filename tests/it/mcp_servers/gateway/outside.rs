//! The protocol's own clients and servers, on both sides of the gateway.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::mcp_servers::outside::{KillOnDrop, MODULES};
use crate::server::Served;
use crate::support::{Project, Ran};

fn with_sdks() -> Project {
    let project = Project::new();
    project.write("server/harbour.py", include_str!("sdk_server.py"));
    project.write("client.py", include_str!("sdk_client.py"));
    project.write("client.mjs", include_str!("sdk_client.mjs"));
    std::os::unix::fs::symlink(MODULES, project.path().join("node_modules")).unwrap();
    project
}

fn run(project: &Project, line: &str) -> String {
    let mut words = line.split(' ');
    Ran::from(project.program(words.next().unwrap()).args(words).output().unwrap()).exits(0).stdout
}

/// Serves `server` as `/mcp/harbour`, and runs the client on it.
fn run_over_http(project: Project, server: Value, client: &str) {
    project.write("jobledger.yaml", json!({"mcp": {"harbour": server}}).to_string());
    let served = Served::start(project, "");
    run(&served, &format!("{client} {}/mcp/harbour {}", served.url, served.token("bot", "caller")));
}

#[test]
#[ignore = "needs the Python package mcp; tests/all runs it"]
fn the_python_sdk_works_on_standard_input_with_and_without_the_handshake() {
    for (mode, version) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        let line =
            format!("python3 client.py {mode} jobledger gateway --allow look -- python3 server/harbour.py");
        assert_eq!(run(&with_sdks(), &line).trim(), version);
    }
}

#[test]
#[ignore = "needs the Python package mcp; tests/all runs it"]
fn the_python_sdk_works_over_http_in_front_of_a_program_and_of_an_address() {
    let program = json!({"run": ["python3", "server/harbour.py"], "write": ["server"], "allow": ["look"]});
    run_over_http(with_sdks(), program, "python3 client.py auto");

    let project = with_sdks();
    let mut http = project.program("python3");
    let mut http =
        KillOnDrop(http.args(["server/harbour.py", "http"]).stdout(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(http.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    run_over_http(project, json!({"url": url, "allow": ["look"]}), "python3 client.py auto");
}

#[test]
#[ignore = "needs Node.js and the protocol's reference servers; tests/all runs it"]
fn the_typescript_sdk_works_over_both_transports() {
    let everything = format!("{MODULES}/.bin/mcp-server-everything");
    let gateway = format!("jobledger gateway --allow trigger-* --deny get-env -- {everything} stdio");
    run(&with_sdks(), &format!("node client.mjs {gateway}"));
    let server =
        json!({"run": [everything, "stdio"], "read": [MODULES], "allow": ["trigger-*"], "deny": ["get-env"]});
    run_over_http(with_sdks(), server, "node client.mjs");
}
