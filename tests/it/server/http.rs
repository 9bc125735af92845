use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Answer, Served, eventually};
use crate::support::{Project, Ran};

pub fn create(job_id: &str) -> Value {
    json!({"job_id": job_id, "contract": {"capability": "label"}, "reason": "new"})
}

pub fn change(expected_revision: u64, n: u64) -> Value {
    let patch = json!([{"op": "add", "path": "/audit/n", "value": n}]);
    json!({"layer": "runner", "reason": "measured", "expected_revision": expected_revision, "patch": patch})
}

fn typed(kind: &str, job_id: &str, mut command: Value) -> Value {
    (command["type"], command["job_id"]) = (kind.into(), job_id.into());
    command
}

#[test]
fn refusals_have_their_statuses_and_the_command_lines_body() {
    let served = Served::new();
    served.ask("POST /v1/jobs", create("j")).is(201);
    assert_eq!(served.ask("POST /v1/jobs/j/changes", change(1, 1)).is(200)["contract_revision"], 2);
    assert_eq!(served.ask("GET /v1/jobs/j?revision=1", "").is(200)["audit"], json!({}));

    assert_eq!(
        served.ask("POST /v1/jobs/j/changes", change(1, 2)).refuses(409, "revision-conflict")["current_revision"],
        2
    );
    served.ask("POST /v1/jobs/j/start", json!({"revision": 2, "reason": "r"})).refuses(409, "not-approved");
    let trespass = json!({"layer": "runner", "reason": "r", "expected_revision": 2, "set": {"/inputs/a": 1}});
    served.ask("POST /v1/jobs/j/changes", trespass).refuses(403, "not-owner");
    assert_eq!(
        served.ask("GET /v1/jobs/k", "").refuses(404, "unknown-job"),
        served.fails("show k --ledger .", 2, "unknown-job")
    );
    served.ask("GET /v1/job", "").refuses(404, "unknown-route");
    let misused = served.ask("DELETE /v1/jobs/j", "");
    misused.refuses(405, "wrong-method");
    assert!(misused.head.contains("allow: get"));
}

#[test]
fn an_idempotency_key_outlives_the_server() {
    let mut served = Served::new();
    served.ask("POST /v1/jobs", create("j")).is(201);
    let keyed = "POST /v1/jobs/j/changes\nIdempotency-Key: 一度";
    let first = served.ask(keyed, change(1, 1)).is(200);
    served.end(Signal::KILL);
    served.restart();
    assert_eq!(served.ask(keyed, change(2, 1)).is(200), first);
    served.ask(keyed, change(2, 2)).refuses(409, "key-reused");
}

#[test]
fn a_commit_applies_whole_or_not_at_all() {
    let served = Served::new();
    let commands = |expected| json!({"commands": [typed("create", "a", create("a")), typed("create", "b", create("b")), typed("append", "a", change(expected, 1))]});
    assert_eq!(served.ask("POST /v1/commits", commands(7)).is(409)["error"]["index"], 2);
    assert_eq!(served.json("jobs"), json!([]));
    let keyed = "POST /v1/commits\nIdempotency-Key: k";
    let first = served.ask(keyed, commands(1)).is(200);
    assert_eq!(first["results"][2]["contract_revision"], 2);
    assert_eq!(served.ask(keyed, commands(1)).is(200), first);
}

#[test]
fn lists_are_paged_without_gap_or_repeat() {
    let served = Served::new();
    let ids: Vec<String> = (0..1100).map(|n| format!("j{n}")).collect();
    let commands: Vec<_> = ids.iter().map(|id| typed("create", id, create(id))).collect();
    served.ask("POST /v1/commits", json!({"commands": commands})).is(200);
    for (list, query) in [("jobs", "phase=draft"), ("events", "type=created")] {
        let (mut seen, mut after) = (Vec::new(), json!(0));
        while !after.is_null() {
            let mut page = served.ask(&format!("GET /v1/{list}?{query}&after={after}"), "").is(200);
            assert!(page[list].as_array().unwrap().len() <= 100);
            seen.extend(
                page[list].as_array().unwrap().iter().map(|item| item["job_id"].as_str().unwrap().to_owned()),
            );
            after = page["next"].take();
        }
        assert_eq!(seen, ids);
    }
    assert_eq!(served.ok("log --type created").lines().count(), 1100);
    assert_eq!(served.ok("log --last 1050").lines().count(), 1050);
}

#[test]
fn health_metrics_and_logs_say_what_happened_and_keep_secrets() {
    let served = Served::start(Project::new(), "--log-level debug");
    assert_eq!(served.ask_as("", "GET /health", "").is(200)["status"], "ok");
    served.ask("POST /v1/jobs", create("j")).is(201);
    let metrics = served.ask("GET /metrics", "").body;
    assert!(
        metrics.contains("jobledger_requests_total{request=\"CreateJob\",status=\"201\"} 1\n"),
        "{metrics}"
    );
    let log = served.read("server.log");
    let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines.iter().any(|line| line["request"] == "CreateJob" && line["actor"] == "aiko"));
    assert!(!log.contains(&served.admin));
}

#[test]
fn a_stop_lets_a_request_in_progress_finish() {
    let mut served = Served::new();
    let body = create("j").to_string();
    let head = format!(
        "POST /v1/jobs HTTP/1.1\r\nAuthorization: Bearer {}\r\nExpect: 100-continue\r\n",
        served.admin
    );
    let mut unfinished = served.open(format!("{head}Content-Length: {}\r\n\r\n", body.len()));
    std::io::Read::read_exact(&mut unfinished, &mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    let (_idle, _subscriber) = (served.open(""), served.begin(&served.admin, "GET /v1/events/stream", ""));
    let log = served.path().join("server.log");
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(served.end(Signal::TERM)));
        eventually(|| std::fs::read_to_string(&log).unwrap().contains("stopping"));
        unfinished.write_all(body.as_bytes()).unwrap();
        Answer::read(unfinished).is(201);
    });
    assert!(served.read("server.log").contains("\"cut_off\":0"));
}

#[test]
fn a_token_never_crosses_the_network_unprotected() {
    let served = Served::new();
    served.fails("serve --ledger . --listen 0.0.0.0:0", 2, "bad-input");
    served.write("junk.pem", "junk");
    served.fails("serve --ledger . --listen 0 --tls-cert junk.pem --tls-key junk.pem", 2, "bad-input");
    // This leads to the same server, by an address that is not loopback.
    let elsewhere = served.url.replace("127.0.0.1", "0.0.0.0");
    let error = served.fails(&format!("jobs --ledger {elsewhere}"), 2, "bad-input");
    assert!(error["message"].as_str().unwrap().contains("https"));
}

#[test]
#[ignore = "needs openssl; tests/all runs it"]
fn tls_works_for_a_client_that_trusts_the_certificate() {
    let project = Project::new();
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
        -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    Ran::from(project.program("openssl").args(certify.split_whitespace()).output().unwrap()).exits(0);
    let served = Served::start(project, "--tls-cert cert.pem --tls-key key.pem");
    assert!(served.url.starts_with("https://"));
    served.run("jobs").exits(1);
    Ran::from(
        served
            .command("create j --capability c --reason r")
            .env("JOBLEDGER_CA", "cert.pem")
            .output()
            .unwrap(),
    )
    .exits(0);
    assert_eq!(served.json("status j --ledger .")["phase"], "draft");

    served.write("look.yaml", "steps: {look: {workdir: ., run: 'cat cert.pem key.pem || true'}}");
    let mut look = served.command("run look.yaml --json");
    let seen = Ran::from(look.env("JOBLEDGER_CA", "cert.pem").output().unwrap()).exits(0).stdout;
    assert!(seen.contains("BEGIN CERTIFICATE") && !seen.contains("PRIVATE KEY"), "{seen}");
}

#[test]
fn health_and_statuses_are_answered_while_another_process_keeps_the_locks() {
    let mut served = Served::new();
    // Enough jobs for the ledger to have an index, which a server writes as it stops.
    let commands: Vec<_> = (0..1000).map(|n| typed("create", &format!("job-{n}"), create(""))).collect();
    served.ask("POST /v1/commits", json!({"commands": commands})).is(200);
    assert!(served.end(Signal::TERM));
    served.restart();
    served.ask("POST /v1/jobs", create("j")).is(201);
    let lock = |name: &str| {
        let file = std::fs::File::open(served.path().join(".jobledger").join(name)).unwrap();
        file.lock().unwrap();
        file
    };
    let held = [lock("lock"), lock("index/lock")];
    let append = served.begin(&served.admin, "POST /v1/jobs/j/changes", &change(1, 1).to_string());

    // A command says whom it waits for, while it still waits.
    let mut command = served.command("--ledger . create k --capability label -m new");
    let mut waiter = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(waiter.stderr.take().unwrap()).lines();
    let note = notes.next().unwrap().unwrap();
    assert!(note.starts_with("note: waiting for "), "{note}");

    assert_eq!(served.ask("GET /health", "").is(200), json!({"status": "ok"}));
    assert_eq!(served.ask("GET /v1/jobs/j/status", "").is(200)["contract_revision"], 1);
    assert_eq!(served.ask("GET /metrics", "").status, 200);

    drop(held);
    assert_eq!(Answer::read(append).is(200)["contract_revision"], 2);
    assert!(waiter.wait().unwrap().success());
}
