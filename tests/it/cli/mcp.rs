//! `jobledger mcp`, sent messages that no client library would write.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::Project;

#[test]
fn arguments_that_parsing_would_alter_or_that_would_fill_memory_are_refused() {
    let project = Project::new();
    let mut command = project.command("mcp --layer materializer");
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut replies = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut ask = |id: u32, method: &str, params: String| {
        writeln!(input, r#"{{"jsonrpc": "2.0", "id": {id}, "method": "{method}", "params": {params}}}"#)
            .unwrap();
        let mut reply: Value = serde_json::from_str(&replies.next().unwrap().unwrap()).unwrap();
        assert_eq!(reply["id"], id);
        reply["result"]["structuredContent"].take()
    };
    let client = json!({"name": "test", "version": "1"});
    ask(
        1,
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}).to_string(),
    );

    let create = |value: &str| {
        let arguments =
            format!(r#"{{"job_id": "j", "capability": "c", "reason": "r", "inputs": {{"v": {value}}}}}"#);
        format!(r#"{{"name": "create_job", "arguments": {arguments}}}"#)
    };
    let objects = format!("[{}0]", r#"{"id":1},"#.repeat(200_000));
    assert_eq!(ask(2, "tools/call", create(&objects))["error"]["code"], "too-large");
    assert_eq!(ask(3, "tools/call", create("100000000000000000000001"))["error"]["code"], "unsafe-integer");
    assert_eq!(ask(4, "tools/call", create("1"))["contract_revision"], 1);
    drop(input);
    assert!(server.wait().unwrap().success());
}
