//! Servers that are missing, hang, flood or print garbage.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{configure, has_processes, marker, results, script, with_stand_in};
use crate::server::eventually;
use crate::support::Project;

/// Calls the tool and then `count`. Returns the run's state, and the failure of the first call.
fn call(tool: &str, settings: Value) -> (Project, Value, Value) {
    let project = with_stand_in(&[tool, "count"], settings);
    script(&project, &[&[tool], &["count"]]);
    let state = project.run("run flow.yaml --id r --json").json()["state"].take();
    assert!(!has_processes(&project));
    let failure = project.json("status r.ask.2")["outcome"]["failure"]["message"].take();
    (project, state, failure)
}

#[test]
fn a_server_that_cannot_list_its_tools_starts_no_run() {
    let project = Project::new();
    let shell = |text: &str| json!({"run": ["bash", "-c", text, marker(&project)]});
    let mut silent = shell("sleep 1000; exit");
    silent["start_timeout"] = "200ms".into();
    for (server, cause) in [
        (
            json!({"run": ["no-such-server"]}),
            ": cannot start `no-such-server`: there is no such program on the PATH",
        ),
        (silent, " did not answer within its `start_timeout`, 200ms"),
        (
            shell("echo no licence >&2; exit 2"),
            " ended before it answered (exit status: 2); its standard error ends:\n  no licence",
        ),
        (
            shell("echo Ready; sleep 1000; exit"),
            " printed a line that is not MCP on its standard output: Ready",
        ),
        (shell("yes ''; exit"), " sent more than `limits.output_bytes`, 200000"),
    ] {
        configure(&project, server);
        let error = project.fails("run flow.yaml", 1, "mcp-failed");
        assert_eq!(error["message"], format!("the MCP server `tides`{cause}"));
        assert!(!has_processes(&project));
    }
    project.write("flow.yaml", "steps: {ask: {prompt: When is it?, tools: {mcp: tide}}}");
    assert_eq!(project.fails("run flow.yaml", 2, "unknown-mcp-server")["hint"], "did you mean `tides`?");
    assert_eq!(project.json("runs"), json!([]));
}

#[test]
fn a_server_with_no_tool_to_offer_starts_no_run() {
    for (tools, settings) in [(&[][..], json!({})), (&["count"], json!({"deny": ["*"]}))] {
        let error = with_stand_in(tools, settings).fails("run flow.yaml", 1, "mcp-failed");
        assert_eq!(error["message"], "the MCP server `tides` has no tool to offer");
    }
}

#[test]
fn a_call_waits_for_a_busy_server_beyond_its_start_timeout() {
    let (project, state, _) = call("nap", json!({"allow": ["*"], "start_timeout": "3s"}));
    assert_eq!(state, "succeeded");
    assert_eq!(results(&project), ["back soon", "call 1"]);
}

#[test]
fn after_a_call_that_hangs_or_floods_the_model_goes_on_with_a_fresh_server() {
    let too_much = "the MCP server `tides` sent more than `limits.output_bytes`, 200000";
    for (tool, timeout, expected) in [
        ("hang", "3s", "the job timed out after 3s: the MCP server `tides` did not answer the call"),
        ("spew", "5m", too_much),
        ("chatter", "5m", too_much),
    ] {
        let (project, state, failure) = call(tool, json!({"allow": ["*"], "timeout": timeout}));
        assert_eq!([state, failure], ["succeeded", expected]);
        assert_eq!(results(&project)[1], "call 1");
    }
}

#[test]
fn a_server_that_crashes_or_prints_garbage_interrupts_the_run() {
    for (tool, cause) in [
        (
            "crash",
            "ended before it answered (exit status: 3); its standard error ends:\n  lost the key [secret TIDES_KEY]",
        ),
        ("babble", "printed a line that is not MCP on its standard output: Listening on port 80"),
    ] {
        let (project, state, failure) = call(tool, json!({"allow": ["*"]}));
        assert_eq!([state, failure], ["interrupted", &format!("the MCP server `tides` {cause}")]);

        let mended =
            include_str!("tides.sh").replace(r#"*'"name":"count"'*"#, r#"*'"method":"tools/call"'*"#);
        project.write("server/tides.sh", mended);
        assert_eq!(project.json("resume r")["state"], "succeeded");
        assert_eq!(results(&project), ["call 1", "call 2"]);
    }
}

#[test]
fn a_server_ends_with_the_engine_that_is_killed_and_with_the_run_that_is_cancelled() {
    let project = with_stand_in(&["hang"], json!({"allow": ["hang"]}));
    script(&project, &[&["hang"]]);
    let start = |line: &str, job: &str| {
        let driver = project.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually(|| project.run(&format!("status {job} --json")).json()["phase"] == "started");
        eventually(|| has_processes(&project));
        driver
    };
    let mut driver = start("run flow.yaml --id r", "r.ask.2");
    driver.kill().unwrap();
    driver.wait().unwrap();
    eventually(|| !has_processes(&project));

    let mut driver = start("resume r", "r.ask.3");
    project.ok("cancel r --reason enough");
    driver.wait().unwrap();
    assert!(!has_processes(&project));
}

/// The address of a web server that gives every request this reply.
fn answering(reply: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp?token=in-the-address", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = BufReader::new(&stream);
            let head = request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let lengths: Vec<u64> =
                head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).collect();
            _ = request.take(lengths.iter().sum()).read_to_end(&mut Vec::new());
            _ = stream.write_all(reply.as_bytes());
        }
    });
    url
}

#[test]
fn an_address_that_is_no_mcp_server_is_explained_and_never_quoted() {
    let project = Project::new();
    for (reply, cause) in [
        (
            "HTTP/1.0 401 No\r\nWWW-Authenticate: Bearer\r\n\r\n",
            "refuses the token in `key_env`, or the lack of one",
        ),
        (
            "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>",
            "gave no MCP reply: Unexpected content type: Some(\"text/html\")",
        ),
        (
            "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nContent-Length: 999999\r\n\r\n",
            "sent more than `limits.output_bytes`, 200000",
        ),
        ("", "cannot be reached: connection closed before message completed"),
    ] {
        configure(&project, json!({"url": answering(reply)}));
        let error = project.fails("tools list tides", 1, "mcp-failed");
        assert_eq!(error["message"], format!("the MCP server `tides` {cause}"));
    }
}
