//! Tool calls by agents that run elsewhere.

mod replay;
mod waiting;

use std::ops::Deref;

use jobledger::api::{CallState, Client, GetCall, OpenCall, Service};
use jobledger::contract::Actor;
use jobledger::ledger::Ledger;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Answer, Served, eventually};
use crate::support::Project;
pub use waiting::two_servers_make_each_call_once;

/// A server, and the token of the caller `bot`.
struct Agent {
    served: Served,
    token: String,
}

impl Agent {
    fn new() -> Self {
        Self::of(Served::new())
    }

    fn of(served: Served) -> Self {
        Self { token: served.token("bot", "caller"), served }
    }

    fn send(&self, request: &str, body: impl ToString) -> Answer {
        self.served.ask_as(&self.token, request, body)
    }

    #[track_caller]
    fn open(&self, call: &Value) -> Value {
        self.send("POST /v1/calls", call).is(200)
    }

    fn act(&self, call: &Value, verb: &str, body: Value) -> Answer {
        self.send(&format!("POST /v1/calls/{}/{verb}", id(call)), body)
    }

    fn read(&self, call: &Value) -> Value {
        self.send(&format!("GET /v1/calls/{}", id(call)), "").is(200)
    }

    fn approve(&self, call: &Value) {
        self.ok(&format!("approve {} --revision 1 --reason fine", id(call)));
    }
}

impl Deref for Agent {
    type Target = Served;

    fn deref(&self) -> &Served {
        &self.served
    }
}

fn id(call: &Value) -> &str {
    call["job_id"].as_str().unwrap()
}

/// `base` with the fields of `more`.
fn with(base: &Value, more: Value) -> Value {
    let mut fields = base.as_object().unwrap().clone();
    fields.extend(more.as_object().unwrap().clone());
    fields.into()
}

fn free(tool: &str, inputs: Value) -> Value {
    json!({"tool": tool, "inputs": inputs, "approval": "not_required", "session": "s"})
}

#[test]
fn a_call_that_needs_no_approval_takes_two_requests_and_two_commits() {
    let agent = Agent::new();
    let definition = json!({"description": "Adds", "inputSchema": {"type": "object"}});
    let before = agent.ask("GET /v1/events", "").is(200)["position"].clone();
    let call = agent.open(&with(&free("add", json!({"a": 1})), json!({"definition": definition})));
    assert_eq!([&call["state"], &call["inputs"]], [&json!("started"), &json!({"a": 1})]);
    for _ in 0..2 {
        assert_eq!(agent.act(&call, "finish", json!({"output": 2})).is(200)["state"], "succeeded");
    }
    agent.act(&call, "finish", json!({"output": 3})).refuses(409, "wrong-phase");

    let events = agent.ask(&format!("GET /v1/events?after={before}"), "").is(200)["events"].take();
    let ends = events.as_array().unwrap().iter().filter(|event| !event["end"].is_null());
    assert_eq!(ends.map(|event| &event["type"]).collect::<Vec<_>>(), ["started", "finished"]);
    let page = agent.send("GET /v1/calls?session=s&definitions=true", "").is(200);
    assert_eq!(page["calls"][0]["output_json"], "2");
    assert_eq!(page["definitions"], json!({"add": definition.to_string()}));
    agent.ok("verify");
}

#[test]
fn long_numbers_keep_their_digits_and_are_judged_as_numbers() {
    let agent = Agent::new();
    agent.write(
        "pay.yaml",
        "{name: pay, input: {to: integer, sum: number}, approval: {if: 'inputs.to == 9007199254740993'}}",
    );
    agent.ok("capability add pay.yaml --reason r");
    let pay = |to: &str| {
        let inputs = format!(r#"{{"sum":0.10000000000000000001,"to":{to}}}"#);
        json!({"tool": "pay", "inputs_json": inputs, "attempt": to})
    };
    assert_eq!(agent.open(&pay("9007199254740995"))["state"], "started");
    let request = pay("9007199254740993");
    let call = agent.open(&request);
    assert_eq!(call["state"], "waiting");
    let fields = &agent.json(&format!("review {}", id(&call)))["fields"];
    assert_eq!(
        [&fields["/inputs/to"], &fields["/inputs/sum"]],
        ["9007199254740993", "0.10000000000000000001"]
    );
    agent.approve(&call);
    assert_eq!(agent.open(&request)["inputs_json"], request["inputs_json"]);
    let output = "[18446744073709551617,\"1\"]";
    agent.act(&call, "finish", json!({"output_json": output})).is(200);
    assert_eq!(agent.read(&call)["output_json"], output);
    agent.ok("verify");
}

#[test]
fn a_caller_can_add_the_need_for_approval_and_never_remove_it() {
    let agent = Agent::new();
    let state = |tool: &str, approval: Value| {
        agent.open(&json!({"tool": tool, "inputs": {"n": 5}, "approval": approval}))["state"].clone()
    };
    for (name, approval) in
        [("strict", ", approval: required"), ("silent", ""), ("open", ", approval: not_required")]
    {
        agent.write("c.yaml", format!("{{name: {name}, description: d{approval}}}"));
        agent.ok("capability add c.yaml --reason r");
    }
    for (tool, approval, expected) in [
        ("new", Value::Null, "waiting"),
        ("new", json!("not_required"), "started"),
        ("new", json!({"if": "inputs.n > 9"}), "started"),
        ("new", json!({"if": "inputs.n > 1"}), "waiting"),
        ("strict", json!("not_required"), "waiting"),
        ("strict", json!({"if": "inputs.n > 9"}), "waiting"),
        ("silent", json!("not_required"), "waiting"),
        ("open", Value::Null, "started"),
        ("open", json!("required"), "waiting"),
    ] {
        assert_eq!(state(tool, approval.clone()), expected, "{tool} with {approval}");
    }
    // A call has the default fields, whatever fields the policy gives to other jobs.
    agent.write(
        "p.yaml",
        "{fields: {/spec: {owner: planner}}, approval: {default: {if: 'capability == \"drop\"'}}}",
    );
    agent.ok("policy set p.yaml --reason r");
    assert_eq!(state("drop", json!("not_required")), "waiting");
    assert_eq!(state("new", json!("not_required")), "started");
    agent.ok("verify");
}

#[test]
fn nobody_but_its_caller_carries_a_call_out_and_the_caller_never_approves_it() {
    let agent = Agent::new();
    let request = json!({"tool": "drop", "attempt": "secret-1", "bound": true});
    let call = agent.open(&request);
    let job = |token: &str, verb: &str, body: Value| {
        agent.ask_as(
            token,
            &format!("POST /v1/jobs/{}/{verb}", id(&call)),
            with(&body, json!({"reason": "r"})),
        )
    };
    job(&agent.served.token("bot", "caller,approver"), "approve", json!({"revision": 1}))
        .refuses(403, "own-work");
    agent.approve(&call);
    job(&agent.served.token("other", "dispatcher"), "queue", json!({})).refuses(403, "missing-role");
    assert_eq!(agent.open(&request)["state"], "started");
    job(&agent.served.token("bot", "worker:*"), "finish", json!({})).refuses(404, "unknown-job");
    job(&agent.served.token("other", "runner"), "finish", json!({})).refuses(403, "missing-role");
    for verb in ["heartbeat", "finish"] {
        agent.act(&call, verb, json!({})).refuses(403, "not-holder");
        agent.act(&call, verb, json!({"attempt": "secret-1"})).is(200);
    }
    assert!(!agent.ok("log --json").contains("secret-1"));
}

#[test]
fn a_key_names_one_call_for_good() {
    let agent = Agent::new();
    let request = with(&free("send", json!({"to": "ben"})), json!({"key": "k", "attempt": "1"}));
    let again = with(&request, json!({"attempt": "2"}));
    let call = agent.open(&request);
    assert_eq!(agent.open(&request), call);
    assert_eq!(agent.open(&again)["state"], "in_progress");
    agent.act(&call, "finish", json!({"error": "no such user", "output": {"code": 4}})).is(200);
    let repeat = agent.open(&again);
    assert_eq!(
        [&repeat["state"], &repeat["reason"], &repeat["output_json"]],
        ["failed", "no such user", r#"{"code":4}"#]
    );
    agent.send("POST /v1/calls", with(&request, json!({"inputs": {}}))).refuses(409, "key-reused");
}

#[test]
fn an_outcome_that_a_crash_hid_is_recorded_as_unknown_and_the_call_is_not_made_again() {
    let mut agent = Agent::new();
    let request = with(&free("send", json!({})), json!({"key": "k", "attempt": "1", "lease": "500ms"}));
    let call = agent.open(&request);
    agent.served.end(Signal::KILL);
    agent.served.restart();
    eventually(|| agent.json(&format!("status {}", id(&call)))["phase"] == "failed");
    let repeat = agent.open(&request);
    assert_eq!(repeat["state"], "unknown");
    assert_eq!(
        repeat["reason"],
        "the outcome is unknown: bot sent no result before its lease of 500ms ran out"
    );
    agent.act(&call, "finish", json!({})).refuses(409, "lease-lost");
    agent.act(&call, "heartbeat", json!({})).refuses(409, "lease-lost");
}

#[test]
fn with_no_server_the_next_process_records_a_lost_call() {
    let project = Project::new();
    let process = || {
        let ledger = Ledger::open(project.path().join(".jobledger")).unwrap();
        Client::local(Service::new(ledger), Actor::local("bot").unwrap())
    };
    let request: OpenCall =
        serde_json::from_value(with(&free("send", json!({})), json!({"lease": "100ms"}))).unwrap();
    let job_id = process().send(request.clone()).unwrap().job_id;
    eventually(|| process().send(GetCall { job_id: job_id.clone() }).unwrap().state == CallState::Unknown);

    let job_id = process().send(request.clone()).unwrap().job_id;
    eventually(|| project.json(&format!("status {job_id}"))["phase"] == "failed");
    process().send(request).unwrap();
    eventually(|| project.json("jobs --phase failed").as_array().unwrap().len() == 3);
}

#[test]
fn a_session_filters_the_lists_the_log_and_the_console() {
    let agent = Agent::new();
    let calls = ["<a>", "b", "<a>"]
        .map(|session| agent.open(&with(&free("t", json!({})), json!({"session": session}))));
    let wanted = [id(&calls[0]), id(&calls[2])];
    let jobs = agent.json("jobs --session '<a>'");
    assert_eq!(jobs.as_array().unwrap().iter().map(id).collect::<Vec<_>>(), wanted);
    let log = agent.ok("log --session '<a>' --type started --json");
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events.iter().map(id).collect::<Vec<_>>(), wanted);
    for page in ["jobs", "audit"] {
        let page = agent.ask(&format!("GET /{page}?session=%3Ca%3E"), "").body;
        assert!(page.contains(wanted[1]) && !page.contains(id(&calls[1])) && !page.contains("<a>"), "{page}");
    }

    agent.act(&calls[0], "finish", json!({"output": "private"})).is(200);
    agent.ask("POST /v1/erasures", json!({"id": wanted[0], "reason": "r"})).is(200);
    let first = agent.send("GET /v1/calls?session=%3Ca%3E&limit=1", "").is(200);
    assert_eq!([&first["calls"][0]["job_id"], &first["calls"][0]["inputs_json"]], [wanted[0], ""]);
    let rest = agent.send(&format!("GET /v1/calls?session=%3Ca%3E&after={}", first["next"]), "").is(200);
    assert_eq!(rest["calls"].as_array().unwrap().iter().map(id).collect::<Vec<_>>(), [wanted[1]]);
}

#[test]
fn a_malformed_call_records_nothing() {
    let agent = Agent::new();
    for (call, code) in [
        (json!({"tool": "a/b"}), "bad-id"),
        (json!({"tool": "a@sha256:1"}), "bad-id"),
        (json!({"tool": "t", "session": "a\u{200b}"}), "bad-id"),
        (json!({"tool": "t", "inputs": {}, "inputs_json": "{}"}), "bad-input"),
        (json!({"tool": "t", "inputs_json": "[]"}), "bad-input"),
        (json!({"tool": "t", "inputs_json": r#"{"a":1,"a":2}"#}), "bad-syntax"),
        (json!({"tool": "t", "definition": 1}), "bad-input"),
        (json!({"tool": "t", "bound": true}), "bad-input"),
        (json!({"tool": "t", "lease": "1ms"}), "bad-input"),
    ] {
        agent.send("POST /v1/calls", call).refuses(400, code);
    }
    let long = json!({"tool": "t", "definition": {"description": "x".repeat(256 << 10)}});
    agent.send("POST /v1/calls", long).refuses(413, "too-large");
    assert_eq!(agent.json("jobs"), json!([]));
}
