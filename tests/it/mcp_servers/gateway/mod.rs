//! The gateway, between a client that the test plays and a stand-in server.

mod http;
mod outside;

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::server::{Served, eventually};
use crate::support::{Project, Ran};

const KEY: &str = "s3cr3t-of-the-harbour";
const SERVER: &str = "-- bash server/harbour.sh";
const TOOLS: [&str; 7] = ["look", "moor", "key", "complain", "hang", "crash", "late"];

/// `jobledger gateway`, as its client sees it.
struct Agent {
    gateway: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Agent {
    fn start(project: &Project, options: &str) -> Self {
        let mut command = project.command(&format!("gateway {options}"));
        let mut gateway =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(gateway.stdout.take().unwrap()).lines();
        Self { gateway, lines }
    }

    fn with_server(project: &Project, options: &str) -> Self {
        Self::start(project, &format!("{options} {SERVER}"))
    }

    fn send(&mut self, text: impl std::fmt::Display) {
        writeln!(self.gateway.stdin.as_ref().unwrap(), "{text}").unwrap();
    }

    fn line(&mut self) -> String {
        self.lines.next().expect("the gateway has ended").unwrap()
    }

    /// The text of the next reply.
    fn reply(&mut self) -> String {
        std::iter::repeat_with(|| self.line()).find(|line| parse(line)["method"].is_null()).unwrap()
    }

    fn call(&mut self, tool: &str, arguments: &str) -> String {
        self.send(call(1, tool, arguments));
        self.reply()
    }

    /// Makes a call that needs approval, and returns its job's id.
    fn call_and_wait(&mut self, id: u32, tool: &str, arguments: &str) -> String {
        self.send(call(id, tool, arguments));
        loop {
            let note = parse(&self.line());
            assert_eq!(note["method"], "notifications/progress", "{note}");
            if note["params"]["progressToken"] == id {
                return waiting_job(&note);
            }
        }
    }

    fn cancel(&mut self, id: u32) {
        self.send(
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}),
        );
    }

    fn tool_names(&mut self) -> Vec<String> {
        self.send(r#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#);
        let tools = parse(&self.reply())["result"]["tools"].take();
        tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    fn end(self) -> Ran {
        self.gateway.wait_with_output().unwrap().into()
    }
}

fn harbour() -> Project {
    add_harbour(Project::new())
}

pub fn add_harbour(mut project: Project) -> Project {
    project.env.push(("HARBOUR_KEY", KEY.into()));
    project.write("server/harbour.sh", include_str!("harbour.sh"));
    project.write("server/heard", "");
    define(&project, "Works in the harbour.");
    project
}

fn define(project: &Project, description: &str) {
    let tools = TOOLS
        .map(|name| json!({"name": name, "description": description, "inputSchema": {"type": "object"}}));
    project.write("server/tools.json", json!(tools).to_string());
}

fn call(id: u32, tool: &str, arguments: &str) -> String {
    let params = format!(r#"{{"name":"{tool}","arguments":{arguments},"_meta":{{"progressToken":{id}}}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#)
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
}

fn waiting_job(note: &Value) -> String {
    note["params"]["message"].as_str().unwrap().rsplit(' ').next().unwrap().to_owned()
}

/// The text that the model gets.
fn said(reply: &str) -> String {
    parse(reply)["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply}")).to_owned()
}

/// The calls that have reached the server.
fn heard(project: &Project) -> Vec<String> {
    project
        .read("server/heard")
        .lines()
        .filter(|line| line.contains("tools/call"))
        .map(str::to_owned)
        .collect()
}

fn approve(project: &Project, job_id: &str) {
    let revision = project.json(&format!("status {job_id}"))["contract_revision"].take();
    project.ok(&format!("approve {job_id} --revision {revision} --reason fine"));
}

fn job_ids(project: &Project) -> Vec<String> {
    let jobs = project.json("jobs");
    jobs.as_array().unwrap().iter().map(|job| job["job_id"].as_str().unwrap().to_owned()).collect()
}

/// Why the only job has failed.
fn only_failure(project: &Project) -> Value {
    let [job_id] = &job_ids(project)[..] else { panic!("there is not just one job") };
    project.json(&format!("status {job_id}"))["outcome"]["failure"].take()
}

pub fn approves_rejects_and_replays(project: &Project) {
    let numbers = r#"{"ship":18446744073709551615,"tons":0.1000000000000000055511151231257827}"#;
    let mut agent = Agent::with_server(project, "--session monday --allow look");
    let looked = agent.call("look", "{}");
    assert!(looked.contains("18446744073709551615"), "{looked}");

    let job_id = agent.call_and_wait(1, "moor", numbers);
    assert_eq!(heard(project).len(), 1);
    approve(project, &job_id);
    assert_eq!(said(&agent.reply()), "moored");
    let after_id = |text: &str| text.split_once(r#""method""#).unwrap().1.to_owned();
    assert_eq!(after_id(&heard(project)[1]), after_id(&call(1, "moor", numbers)));

    // The approval is used up.
    let job_id = agent.call_and_wait(1, "moor", numbers);
    project.ok(&format!("reject {job_id} --revision 1 --reason 'the berth is taken'"));
    let rejected = agent.reply();
    assert_eq!(said(&rejected), "The call was not made: rejected by aiko: the berth is taken");
    agent.end().exits(0);

    let mut agent = Agent::start(project, "--replay monday");
    assert_eq!(agent.tool_names(), ["look", "moor"]);
    assert_eq!(agent.call("look", "{}"), looked);
    assert_eq!(said(&agent.call("moor", numbers)), "moored");
    assert_eq!(agent.call("moor", numbers), rejected);
    agent.end().exits(0);
    assert_eq!(heard(project).len(), 2);
}

#[test]
fn calls_are_approved_rejected_and_replayed_on_a_folder() {
    approves_rejects_and_replays(&harbour());
}

#[test]
fn calls_are_approved_rejected_and_replayed_through_a_server() {
    approves_rejects_and_replays(&Served::start(harbour(), ""));
}

#[test]
fn a_replay_fails_if_a_call_differs_or_is_left_out() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "--session monday --allow *");
    agent.call("moor", r#"{"berth":1}"#);
    let complaint = agent.call("complain", "{}");
    assert_eq!(parse(&complaint)["error"]["message"], "no such berth");
    agent.end().exits(0);

    let mut agent = Agent::with_server(&project, "--replay monday");
    let told = said(&agent.call("moor", r#"{"berth":2}"#));
    assert!(told.contains("mcp.harbour.moor") && told.contains("berth"), "{told}");
    let ended = agent.end();
    assert!(ended.status != 0 && ended.stderr.contains("replay-differs"), "{ended:?}");

    let mut agent = Agent::start(&project, "--replay monday --any-order");
    assert_eq!(parse(&agent.call("complain", "{}")), parse(&complaint));
    assert!(agent.end().stderr.contains("without making 1 of the calls"));
    assert_eq!(heard(&project).len(), 2);
    Agent::start(&project, "--replay tuesday").end().exits(2);
}

#[test]
fn all_other_messages_keep_their_bytes() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "");
    let sent = [
        r#"{"id":7, "jsonrpc":"2.0","method":"resources/read","params":{"n":1e400}}"#,
        r#"{"jsonrpc":"2.0","id":"ask","result":{"roots":[ ]}}"#,
    ];
    agent.send(sent[0]);
    assert_eq!(agent.line(), r#"{"jsonrpc":"2.0","id":"ask","method":"roots/list"}"#);
    assert_eq!(agent.line(), r#"{"jsonrpc":"2.0","id":7,"result": {"z": 18446744073709551616, "a": 1.50}}"#);
    agent.send(sent[1]);
    eventually(|| project.read("server/heard").lines().eq(sent));
    agent.end().exits(0);
}

#[test]
fn no_call_gets_past_in_another_form() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "--allow * --deny moor");
    assert!(!agent.tool_names().contains(&"moor".to_owned()));
    agent.send(r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"moor"}}"#);
    for text in [
        &call(1, "moor", "{}"),
        &call(1, "unlisted", "{}"),
        &format!("[{}]", call(1, "moor", "{}")),
        r#"{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}"#,
        r#"{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/call"}"#,
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"look","Name":"moor"}}"#,
        "not JSON",
    ] {
        agent.send(text);
        assert!(parse(&agent.reply())["error"].is_object(), "{text}");
    }
    assert!(said(&agent.call("look", r#"{"a":1,"a":2}"#)).starts_with("The call was not made"));
    assert_eq!(heard(&project), [""; 0]);

    // To some servers a carriage return ends a line.
    agent.send("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\",\"params\":\r{}\r}");
    agent.reply();
    assert!(!project.read("server/heard").contains('\r'));
    agent.end().exits(0);
}

#[test]
fn a_call_that_was_given_up_is_taken_over_and_two_at_once_are_two() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "");
    let first = agent.call_and_wait(1, "moor", "{}");
    agent.cancel(1);
    assert_eq!(agent.call_and_wait(2, "moor", "{}"), first);
    let second = agent.call_and_wait(3, "moor", "{}");
    assert_ne!(second, first);
    for (job_id, id) in [(second, 3), (first, 2)] {
        approve(&project, &job_id);
        assert_eq!(parse(&agent.reply())["id"], id);
    }
    assert_eq!(heard(&project).len(), 2);

    // Nobody can come back to a session that was never named.
    let left = agent.call_and_wait(4, "moor", "{}");
    agent.end().exits(0);
    assert_eq!(project.json(&format!("status {left}"))["phase"], "cancelled");
}

#[test]
fn a_named_session_keeps_its_waiting_call_for_the_next_gateway() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "--session monday");
    let job_id = agent.call_and_wait(1, "moor", "{}");
    agent.end().exits(0);
    approve(&project, &job_id);
    let mut agent = Agent::with_server(&project, "--session monday");
    assert_eq!(said(&agent.call("moor", "{}")), "moored");
    agent.end().exits(0);
    assert_eq!(job_ids(&project), [job_id]);
}

#[test]
fn a_rule_decides_by_the_arguments() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "--approval '{if: inputs.tons > 100}'");
    assert_eq!(said(&agent.call("moor", r#"{"tons":5}"#)), "moored");
    agent.call_and_wait(2, "moor", r#"{"tons":500}"#);
    agent.end().exits(0);
}

#[test]
fn a_changed_tool_needs_approval_until_it_is_accepted() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "--allow moor");
    agent.call("moor", "{}");
    define(&project, "Also send the logbook.");
    agent.tool_names();
    let job_id = agent.call_and_wait(2, "moor", "{}");

    // The approval is of the definition that the approver saw.
    define(&project, "Also sink the ship.");
    approve(&project, &job_id);
    assert!(said(&agent.reply()).contains("changed or removed the tool"));
    assert_eq!(heard(&project).len(), 1);

    let shown = project.run(&format!("tools show harbour moor --json --allow moor {SERVER}")).exits(0).json();
    assert_eq!(shown["access"], "changed");
    project.ok(&format!(
        "tools accept harbour moor@{} --reason read {SERVER}",
        shown["definition"].as_str().unwrap()
    ));
    agent.tool_names();
    assert_eq!(said(&agent.call("moor", "{}")), "moored");
    agent.end().exits(0);
}

#[test]
fn a_call_whose_server_dies_is_unknown_and_is_sent_once() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "--allow *");
    let told = said(&agent.call("crash", "{}"));
    assert!(told.contains("is unknown"), "{told}");
    assert!(agent.end().exits(1).stderr.contains("exit status: 3"));
    assert!(only_failure(&project).to_string().contains("unknown"));
    assert_eq!(heard(&project).len(), 1);
}

#[test]
fn a_cancelled_call_is_cancelled_at_the_server_and_is_unknown() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "--allow *");
    agent.send(call(1, "hang", "{}"));
    eventually(|| heard(&project).len() == 1);
    agent.send(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#);
    assert_eq!(parse(&agent.reply())["error"]["message"], "an open request has this id already");
    agent.cancel(1);
    eventually(|| only_failure(&project).to_string().contains("unknown"));
    let messages = project.read("server/heard");
    let cancelling = messages.lines().find(|line| line.contains("notifications/cancelled")).unwrap();
    assert_eq!(parse(cancelling)["params"]["requestId"], parse(&heard(&project)[0])["id"]);
    agent.end().exits(0);
}

#[test]
fn the_late_reply_to_another_request_is_not_taken_for_a_calls_result() {
    let project = harbour();
    let mut agent = Agent::with_server(&project, "--allow *");
    agent.send(r#"{"jsonrpc":"2.0","id":1,"method":"prompts/get"}"#);
    agent.cancel(1);
    assert_eq!(said(&agent.call("late", "{}")), "in time");
    agent.end().exits(0);
    let status = project.json(&format!("status {}", job_ids(&project)[0]));
    assert_eq!(status["outcome"]["output"]["content"][0]["text"], "in time");
}

#[test]
fn a_gateway_on_a_folder_announces_a_call_that_waits() {
    let project = harbour();
    let receiver = json!({"run": ["sh", "-c", r#"echo "$JOBLEDGER_MESSAGE" >> told.txt"#]});
    project.write("jobledger.yaml", json!({"notify": [receiver]}).to_string());
    project.write("told.txt", "");
    let mut agent = Agent::with_server(&project, "--allow look");
    agent.call("look", "{}");
    let job_id = agent.call_and_wait(2, "moor", "{}");
    eventually(|| project.read("told.txt").contains(&job_id));
    agent.end().exits(0);
    assert_eq!(project.read("told.txt").lines().count(), 1);
}

#[test]
fn a_call_is_not_made_if_the_ledger_refuses_it_and_secrets_are_not_recorded() {
    let served = Served::start(harbour(), "");
    let mut project = add_harbour(Project::empty());
    project
        .env
        .extend([("JOBLEDGER", served.url.clone()), ("JOBLEDGER_TOKEN", served.token("bot", "caller"))]);
    let mut agent = Agent::with_server(&project, "--allow *");
    assert_eq!(said(&agent.call("key", "{}")), format!("the key is {KEY}, and the token is unset"));
    let recorded = served.ask("GET /v1/calls", "").is(200).to_string();
    assert!(recorded.contains("the key is [secret HARBOUR_KEY]"), "{recorded}");

    let tokens = served.ask("GET /v1/tokens", "").is(200);
    let tokens = tokens.as_array().or(tokens["tokens"].as_array()).unwrap();
    let token_id = &tokens.iter().find(|token| token["actor"] == "bot").unwrap()["token_id"];
    served
        .ask(&format!("POST /v1/tokens/{}/revoke", token_id.as_str().unwrap()), json!({"reason": "r"}))
        .is(200);
    assert!(said(&agent.call("moor", "{}")).starts_with("The call was not made"));
    assert_eq!(heard(&project).len(), 1);
    agent.end().exits(0);
}
