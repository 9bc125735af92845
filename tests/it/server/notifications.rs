//! `notify`, with a receiver on loopback.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Served, eventually};
use crate::support::{Project, Ran};

const SECRET: &str = "whsec_YSBzZWNyZXQgZm9yIHRoaXMgdGVzdCBvbmx5LCB0b28=";
const SETTINGS: &str = "
public_url: https://ledger.example/
notify:
  - {url: {from: CHAT_URL}, secret: {from: CHAT_SECRET}}
";
const FAILING: &str = "name: w\nsteps: {one: {run: 'echo private-value >&2; exit 1'}}";
/// In place of a status: the receiver keeps the connection and says nothing.
const SILENT: u16 = 0;

/// A webhook that keeps each request, whatever it answers.
pub struct Webhook {
    pub url: String,
    status: Arc<AtomicU16>,
    /// Each as `{headers, body, status}`.
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Webhook {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/hooks/private-path", listener.local_addr().unwrap());
        let webhook = Self { url, status: Arc::new(AtomicU16::new(200)), requests: Arc::default() };
        let status = webhook.status.clone();
        let requests = webhook.requests.clone();
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let Some(mut request) = read_request(&stream) else { continue };
                let status = status.load(Ordering::SeqCst);
                request["status"] = status.into();
                requests.lock().unwrap().push(request);
                if status == SILENT {
                    unanswered.push(stream);
                } else {
                    _ = write!(
                        stream,
                        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
                    );
                }
            }
        });
        webhook
    }

    fn answer(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }

    /// The bodies that it has accepted.
    fn taken(&self) -> Vec<Value> {
        let taken = self.requests().into_iter().filter(|request| request["status"] == 200);
        taken.map(|request| serde_json::from_str(request["body"].as_str().unwrap()).unwrap()).collect()
    }

    /// Their first lines.
    pub fn summaries(&self) -> Vec<String> {
        self.taken()
            .iter()
            .map(|body| body["text"].as_str().unwrap().lines().next().unwrap().to_owned())
            .collect()
    }

    fn project(&self) -> Project {
        let mut project = Project::new();
        project.write("jobledger.yaml", SETTINGS);
        project.write("w.yaml", FAILING);
        project.env.extend([("CHAT_URL", self.url.clone()), ("CHAT_SECRET", SECRET.to_owned())]);
        project
    }
}

fn read_request(stream: &TcpStream) -> Option<Value> {
    let mut reader = BufReader::new(stream);
    let mut headers = BTreeMap::new();
    for line in reader.by_ref().lines().map_while(Result::ok).skip(1) {
        let Some((name, value)) = line.split_once(": ") else { break };
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(json!({"headers": headers, "body": String::from_utf8(body).ok()?}))
}

#[test]
fn a_run_with_no_server_tells_of_each_occasion_once_and_quotes_no_value() {
    let webhook = Webhook::new();
    let project = webhook.project();
    for (run_id, step, status) in [
        ("a", "{run: 'true', approval: required, with: {x: private-value}}", 5),
        ("b", "{ask: 'private-value?'}", 5),
        ("c", "{gate: 'false', on_fail: [{halt: private-value}]}", 5),
        ("d", "{run: [./private-value]}", 1),
        ("e", "{run: 'true'}", 0),
    ] {
        project.write("each.yaml", format!("name: w\nsteps: {{one: {step}}}"));
        project.run(&format!("run each.yaml --id {run_id}")).exits(status);
    }
    project.ok("cancel c --reason private-value");
    project.run("run w.yaml --id '@all <f>'").exits(1);
    assert_eq!(
        webhook.summaries(),
        [
            "Job `a.one.1` of `w` waits for approval.",
            "Job `b.one.1` of `w` waits for an answer.",
            "Run `c` of `w` has halted, and waits for a person.",
            "Run `d` of `w` is interrupted.",
            "Run `＠all ＜f＞` of `w` has failed.",
        ]
    );
    assert!(!json!(webhook.requests()).to_string().contains("private-value"));

    let body = webhook.taken().pop().unwrap();
    let link = "https://ledger.example/runs/%40all%20%3Cf%3E";
    let text = format!("Run `＠all ＜f＞` of `w` has failed.\n{link}");
    let position = &body["data"]["position"];
    assert_eq!(
        body,
        json!({
            "id": webhook.requests()[4]["headers"]["webhook-id"], "event": "failed", "timestamp": body["timestamp"],
            "text": text, "content": text, "allowed_mentions": {"parse": []},
            "data": {"job_id": null, "run_id": "@all <f>", "workflow": "w", "position": position, "link": link},
        })
    );
    assert!(!project.ok("log --json").contains("private-path"));
    project.ok("verify");
}

#[test]
fn what_a_dead_receiver_missed_goes_with_the_next_run_under_the_same_id() {
    let webhook = Webhook::new();
    let project = webhook.project();
    for (run_id, status, cause) in
        [("a", 500, "it answered 500"), ("b", SILENT, "has not taken its messages")]
    {
        webhook.answer(status);
        let ran = project.run(&format!("run w.yaml --quiet --id {run_id}")).exits(1);
        assert!(ran.stderr.contains(cause) && !ran.stderr.contains("private-path"), "{ran:?}");
    }
    webhook.answer(200);
    project.run("run w.yaml --id c").exits(1);
    assert_eq!(
        webhook.summaries(),
        ["a", "b", "c"].map(|run_id| format!("Run `{run_id}` of `w` has failed."))
    );
    assert_eq!(webhook.requests()[0]["headers"]["webhook-id"], webhook.taken()[0]["id"]);
}

#[test]
fn a_killed_server_sends_what_it_owed_and_a_new_receiver_gets_none_of_the_past() {
    let webhook = Webhook::new();
    webhook.answer(503);
    let mut served = Served::start(webhook.project(), "");
    served.run("run w.yaml --id a").exits(1);
    eventually(|| webhook.requests().len() >= 2);
    served.end(Signal::KILL);
    webhook.answer(200);
    served.restart();
    eventually(|| served.ok("log --type notified").contains("was told of"));
    assert_eq!(webhook.summaries(), ["Run `a` of `w` has failed."]);

    served.end(Signal::TERM);
    served.restart();
    served.ok("runs");
    let second = Webhook::new();
    served.write("jobledger.yaml", format!("{SETTINGS}  - {{url: '{}', on: [failed]}}", second.url));
    served.run("run w.yaml --id b").exits(1);
    eventually(|| !second.taken().is_empty());
    assert_eq!(second.summaries(), ["Run `b` of `w` has failed."]);
    let log = served.read("server.log");
    assert!(log.contains("cannot notify") && !log.contains("private-path"), "{log}");
}

#[test]
fn a_command_gets_the_message_and_the_stop_of_a_server_is_none() {
    let project = Project::new();
    project.write("jobledger.yaml", "notify: [{on: [interrupted, succeeded], run: [sh, -c, 'cat >> told']}]");
    let gate = project.path().join("go");
    let step = format!("run: 'until test -e {}; do sleep 0.1; done'", gate.display());
    let definition = json!({"source": format!("name: w\nsteps: {{one: {{{step}}}}}")});
    let mut served = Served::start(project, "--unconfined");
    served.ask("POST /v1/runs", json!({"run_id": "r", "definition": definition}));
    eventually(|| served.json("jobs")[0]["phase"] == "started");
    served.end(Signal::TERM);
    assert_eq!(served.json("runs --ledger .")[0]["state"], "interrupted");
    served.write("go", "");
    served.ok("resume r --ledger . --unconfined");
    let told: Value = serde_json::from_str(&served.read("told")).unwrap();
    assert_eq!(told["text"], "Run `r` of `w` has succeeded.");
}

#[test]
fn no_step_gets_the_address_or_the_secret() {
    let webhook = Webhook::new();
    let project = webhook.project();
    project.write("jobledger.yaml", format!("{SETTINGS}grants: {{env: [CHAT_URL, CHAT_SECRET]}}"));
    project.write("w.yaml", "name: w\nsteps: {one: {run: 'test -z \"${CHAT_URL-}${CHAT_SECRET-}\"'}}");
    project.ok("run w.yaml");
    project.write("w.yaml", "name: w\nsteps: {one: {run: 'true', env: {URL: {from: CHAT_URL}}}}");
    let report = project.run("run w.yaml --json").exits(1).json()["report"].to_string();
    assert!(report.contains("the step asks for CHAT_URL, which `notify` uses"), "{report}");
}

#[test]
fn bad_settings_are_refused_without_quoting_an_address() {
    let project = Project::new();
    for (settings, message) in [
        ("notify: https://chat.example/private-path", "an address belongs under a receiver's `url`"),
        ("notify: [{url: chat.example/private-path}]", "receiver 1 of notify: `url` is not an HTTP address"),
        ("notify: [{url: {from: 'https://chat.example/private-path'}}]", "`from` takes the name"),
        ("notify: [{url: {from: A}, secret: private-path}]", "`secret` cannot be written here"),
        ("notify: [{url: {from: A}, run: [tell]}]", "it needs either `url` or `run`"),
        ("notify: [{run: [tell]}, {run: [tell], on: [failed]}]", "receiver 2 of notify is listed twice"),
        ("notify: [{run: [tell], on: [faild]}]", "did you mean `failed`?"),
        ("public_url: ledger.example", "public_url is not the address of a console"),
    ] {
        project.write("jobledger.yaml", settings);
        let ran = project.run("check jobledger.yaml").exits(2);
        let said = ran.stdout + &ran.stderr;
        assert!(said.contains(message) && !said.contains("private-path"), "{settings}: {said}");
    }
}

#[test]
#[ignore = "needs Python and standardwebhooks; tests/all runs it"]
fn the_standard_webhooks_package_verifies_a_message_and_refuses_a_changed_one() {
    let webhook = Webhook::new();
    let project = webhook.project();
    project.run("run w.yaml --id 朝").exits(1);
    project.write("request.json", webhook.requests()[0].to_string());
    let script = "
import json, os, standardwebhooks
request = json.load(open('request.json', encoding='utf-8'))
webhook = standardwebhooks.Webhook(os.environ['CHAT_SECRET'])
print(webhook.verify(request['body'], request['headers'])['event'])
try:
    webhook.verify(request['body'] + ' ', request['headers'])
except standardwebhooks.WebhookVerificationError:
    print('refused')
";
    let ran = Ran::from(project.program("python3").args(["-c", script]).output().unwrap()).exits(0);
    assert_eq!(ran.stdout, "failed\nrefused\n");
}
