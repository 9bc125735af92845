//! `jobledger mcp`, used with the habits and the limits of real clients.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::Project;

/// Above any reply, with its markers and its note.
const REPLY_BYTES_MAX: usize = 41_000;

struct Session {
    server: Child,
    replies: Lines<BufReader<ChildStdout>>,
    last_id: u64,
}

impl Session {
    fn new(project: &Project) -> Self {
        let mut command = project.command("mcp --layer materializer --queue q --workflow w");
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut session = Self { server, replies, last_id: 0 };
        let client = json!({"name": "test", "version": "1"});
        session.ask(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        session
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        loop {
            let mut reply: Value = serde_json::from_str(&self.replies.next().unwrap().unwrap()).unwrap();
            if reply["id"] == self.last_id {
                return reply["result"].take();
            }
        }
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let reply =
            self.ask("tools/call", json!({"name": tool, "arguments": arguments}))["structuredContent"].take();
        assert!(reply.to_string().len() < REPLY_BYTES_MAX, "{tool} gave {} bytes", reply.to_string().len());
        reply
    }

    fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let reply = self.call(tool, arguments);
        assert_eq!(reply.get("error"), None);
        reply
    }

    fn tools(&mut self) -> Vec<Value> {
        self.ask("tools/list", json!({}))["tools"].as_array().unwrap().clone()
    }

    fn create(&mut self, job_id: &str, inputs: Value) {
        self.ok(
            "create_job",
            json!({"job_id": job_id, "capability": "work", "reason": "r", "inputs": inputs}),
        );
    }

    /// `value`, with each marker in it replaced by what the same call gives for its `part`.
    fn restore(&mut self, tool: &str, arguments: &Value, value: Value) -> Value {
        let Some(part) = value.pointer("/omitted/part") else {
            return match value {
                Value::Array(items) => {
                    items.into_iter().map(|item| self.restore(tool, arguments, item)).collect()
                }
                Value::Object(fields) => Value::Object(
                    fields
                        .into_iter()
                        .map(|(name, field)| (name, self.restore(tool, arguments, field)))
                        .collect(),
                ),
                other => other,
            };
        };
        let mut asked = arguments.clone();
        asked["part"] = part.clone();
        let mut whole = Value::Null;
        loop {
            let mut page = self.ok(tool, asked.clone());
            match (&mut whole, self.restore(tool, arguments, page["value"].take())) {
                (Value::String(text), Value::String(more)) => text.push_str(&more),
                (Value::Array(items), Value::Array(more)) => items.extend(more),
                (Value::Object(fields), Value::Object(more)) => fields.extend(more),
                (_, first) => whole = first,
            }
            if page["next"].is_null() {
                return whole;
            }
            asked["skip"] = page["next"].take();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.server.stdin.take());
        self.server.wait().unwrap();
    }
}

fn project() -> Project {
    let project = Project::new();
    std::fs::write(project.path().join("work.yaml"), "worker: q\napproval: not_required\n").unwrap();
    run(&project, "capability add work.yaml -m r");
    project
}

fn run(project: &Project, line: &str) {
    crate::support::Ran::from(project.command(line).output().unwrap()).exits(0);
}

#[test]
fn every_argument_has_one_type_and_only_plain_keywords() {
    fn check(place: &str, schema: &Value) {
        let plain = "type description enum default items additionalProperties minimum maximum minLength maxLength pattern";
        assert!(schema["type"].is_string(), "{place}: {schema}");
        for (keyword, value) in schema.as_object().unwrap() {
            assert!(plain.split(' ').any(|known| known == keyword) && !value.is_null(), "{place}: {schema}");
            match keyword.as_str() {
                "items" | "additionalProperties" => check(place, value),
                "enum" => assert!(value.as_array().unwrap().iter().all(Value::is_string), "{place}"),
                _ => {}
            }
        }
    }
    let mut objects = Vec::new();
    for tool in Session::new(&project()).tools() {
        for (name, schema) in tool["inputSchema"]["properties"].as_object().unwrap() {
            check(&format!("{}.{name}", tool["name"]), schema);
            if schema["type"] == "object" {
                objects.push(name.clone());
            }
        }
    }
    // A field whose schema is not understood would also be offered as an object.
    assert_eq!(objects, ["set", "contract", "inputs", "inputs", "output", "files", "output"]);
}

#[test]
fn hints_say_what_each_tool_can_do() {
    let tools = Session::new(&project()).tools();
    let with = |hint: &str, value: bool| -> Vec<&str> {
        let hinted = tools.iter().filter(|tool| tool["annotations"][hint] == value);
        hinted.map(|tool| tool["name"].as_str().unwrap()).collect()
    };
    let runs = ["start_run", "resume_run", "signal_run"];
    assert_eq!(with("openWorldHint", true), runs);
    assert_eq!(with("destructiveHint", true), [&["append_change"], &runs[..], &["finish_job"]].concat());
    assert_eq!(
        with("readOnlyHint", false),
        [&["append_change", "create_job"], &runs[..], &["claim_job", "heartbeat", "finish_job"]].concat()
    );
}

#[test]
fn arguments_are_taken_wherever_their_meaning_is_clear() {
    let project = project();
    let mut session = Session::new(&project);
    let create = json!({"job_id": 12, "capability": "work", "reason": "r", "contract": {}, "key": "",
        "inputs": r#"{"old": 0, "text": "[1]", "blank": ""}"#});
    session.ok("create_job", create);
    let change = json!({"job_id": "12", "layer": "materializer", "expected_revision": "1", "reason": "r",
        "set": r#"{"/inputs/n": 1}"#, "unset": "/inputs/old", "patch": []});
    session.ok("append_change", change);
    let read = json!({"job_id": "12", "revision": 0, "snapshot": "", "as_of": null, "part": "", "skip": 0});
    assert_eq!(session.ok("read_contract", read)["inputs"], json!({"n": 1, "text": "[1]", "blank": ""}));
    let history =
        json!({"id": "12", "actor": "", "type": "", "before": 0, "limit": 0, "newest_first": "True"});
    let events = session.ok("read_history", history)["events"].take();
    assert_eq!([&events[0]["type"], &events[1]["type"]], ["changed", "created"]);
    assert_eq!(
        session.ok("diff", json!({"job_id": "12", "from": 1, "to": 2}))["changes"][1]["path"],
        "/inputs/n"
    );
    assert_eq!(
        session.ok("claim_job", json!({"queue": "q", "wait": 0, "lease": "60"})),
        json!({"claim": null})
    );

    let mut refusal = |inputs: &str| {
        let create = json!({"job_id": "k", "capability": "work", "reason": "r", "inputs": inputs});
        session.call("create_job", create)["error"]["code"].take()
    };
    assert_eq!(refusal("not JSON"), "bad-input");
    assert_eq!(refusal(r#"{"id": 100000000000000000000001}"#), "unsafe-integer");
}

#[test]
fn an_output_of_any_type_is_stored_as_it_was_meant() {
    let project = project();
    let mut session = Session::new(&project);
    let cases = [
        (json!({"output": {"n": 1}, "output_json": ""}), json!({"n": 1})),
        (json!({"output": r#"{"n": 1}"#}), json!({"n": 1})),
        (json!({"output": {}}), json!({})),
        (json!({"output": [1]}), json!([1])),
        (json!({"output": "12"}), json!("12")),
        (json!({"output": "[draft] notes"}), json!("[draft] notes")),
        (json!({"output": {}, "output_json": "12"}), json!(12)),
        (json!({"output_json": r#""{}""#}), json!("{}")),
    ];
    for (number, (mut finish, stored)) in cases.into_iter().enumerate() {
        let job_id = format!("j{number}");
        session.create(&job_id, json!({}));
        run(&project, &format!("queue {job_id} -m r"));
        session.ok("claim_job", json!({"queue": "q", "wait": 50}));
        finish["job_id"] = job_id.clone().into();
        finish["reason"] = "done".into();
        session.ok("finish_job", finish);
        assert_eq!(session.ok("job_status", json!({"job_id": job_id}))["outcome"]["output"], stored);
    }
    let both = json!({"job_id": "j0", "reason": "r", "output": {"n": 1}, "output_json": "1"});
    assert_eq!(session.call("finish_job", both)["error"]["code"], "bad-input");
}

#[test]
fn a_cancelled_claim_takes_nothing() {
    let project = project();
    let mut session = Session::new(&project);
    let claim = json!({"name": "claim_job", "arguments": {"queue": "q", "wait": "50s", "lease": "1h"}});
    session.send(json!({"id": "first", "method": "tools/call", "params": claim}));
    session.create("j", json!({}));
    session.send(json!({"method": "notifications/cancelled", "params": {"requestId": "first"}}));
    session.ask("ping", json!({}));

    // Claims are woken in order, so the first would get the job if it still waited.
    let claim = json!({"name": "claim_job", "arguments": {"queue": "q", "wait": "20s"}});
    session.send(json!({"id": "second", "method": "tools/call", "params": claim}));
    run(&project, "queue j -m r");
    let mut replies =
        session.replies.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let second = replies.find(|reply| reply["id"] == "second").unwrap();
    assert_eq!(second["result"]["structuredContent"]["claim"]["job_id"], "j");
}

#[test]
fn a_claim_that_waits_when_the_session_ends_is_given_up() {
    let project = project();
    let mut session = Session::new(&project);
    let claim = json!({"name": "claim_job", "arguments": {"queue": "q", "wait": "50s"}});
    session.send(json!({"id": "left", "method": "tools/call", "params": claim}));
    drop(session.server.stdin.take());
    let reply: Value = serde_json::from_str(&session.replies.next().unwrap().unwrap()).unwrap();
    assert_eq!(reply["error"]["message"], "the client gave up on the call");
}

#[test]
fn long_replies_are_bounded_and_every_part_can_be_had() {
    let project = project();
    let mut session = Session::new(&project);
    let rows: Vec<Value> = (0..3000).map(|n| json!({"n": n, "s": "ab"})).collect();
    let wide: serde_json::Map<_, _> = (0..4000).map(|n| (format!("field {n}"), json!(n))).collect();
    let inputs = json!({"a/b~": "潮\"\u{1}".repeat(20_000), "rows": rows, "wide": wide, "topic": "tides"});
    session.create("j", inputs.clone());

    let job = json!({"job_id": "j"});
    let mut contract = session.ok("read_contract", job.clone());
    assert_eq!(contract["inputs"]["topic"], "tides");
    assert_eq!(contract["inputs"]["a/b~"]["omitted"]["part"], "/inputs/a~1b~0");
    assert_eq!(session.restore("read_contract", &job, contract["inputs"].take()), inputs);
    let one = json!({"job_id": "j", "part": "/inputs/rows/7/n"});
    assert_eq!(session.ok("read_contract", one), json!({"value": 7, "next": null}));
    let absent = json!({"job_id": "j", "part": "/nothing"});
    assert_eq!(session.call("read_contract", absent)["error"]["code"], "bad-input");

    assert_eq!(session.ok("read_history", json!({"id": "j"}))["events"][0]["type"], "created");
    assert_eq!(session.ok("blame", job)["items"]["omitted"]["part"], "/items");
    run(&project, "queue j -m r");
    let claim = session.ok("claim_job", json!({"queue": "q", "wait": 50}));
    assert_eq!(claim["claim"]["contract"]["inputs"]["topic"], "tides");
    let long_name = json!({"job_id": "j", "x".repeat(100_000): 1});
    assert_eq!(session.call("blame", long_name)["error"]["code"], "bad-input");
}
