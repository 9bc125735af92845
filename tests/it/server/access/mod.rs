//! Who may do what.

mod own;
mod table;

use std::io::Read;
use std::process::Stdio;

use jobledger::value::Digest;
use serde_json::{Value, json};

use super::http::{change, create};
use super::{Served, eventually};
use crate::support::Project;

const WORK: &str = "
name: w
inputs: {note: {type: file}, n: {type: integer, default: 1}}
steps:
  work: {worker: q, with: {note: '${{ inputs.note }}'}, output: {n: integer}}
";

/// A server where `us` has started the run `ours` and holds its job, and `rival` likewise `theirs`.
/// Both are runs of `w`. The workflow `v` is declared too.
fn two_parties() -> Served {
    let served = Served::new();
    served.write("w.yaml", WORK);
    served.write("v.yaml", "{name: v, steps: {a: {worker: elsewhere}}}");
    served.ok("workflow add w.yaml --reason r");
    served.ok("workflow add v.yaml --reason r");
    for (actor, run_id) in [("us", "ours"), ("rival", "theirs")] {
        let token = served.token(actor, "run:w,worker:q");
        let mut note = served.ask_as(&token, "POST /v1/artifacts", format!("the note of {run_id}")).is(201);
        note["path"] = "note.txt".into();
        let start = json!({"workflow": "w", "run_id": run_id, "inputs": {"note": note}});
        served.ask_as(&token, "POST /v1/runs", start).is(201);
        let claim = json!({"queue": "q", "wait": "50s", "lease": "1h"});
        let claimed = served.ask_as(&token, "POST /v1/claims", claim).is(200);
        assert_eq!(claimed["claim"]["job_id"], format!("{run_id}.work.1"));
    }
    served
}

#[test]
fn a_private_servers_token_does_not_outlive_it() {
    let project = Project::new();
    let mut command = project.command("serve --private --listen 0 --json");
    let mut private =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let printed = serde_json::Deserializer::from_reader(private.stdout.take().unwrap());
    let printed: Value = printed.into_iter().next().unwrap().unwrap();
    let token = printed["token"].as_str().unwrap();
    let mut made = project.command("create j --capability c --reason r");
    made.env("JOBLEDGER", printed["url"].as_str().unwrap()).env("JOBLEDGER_TOKEN", token);
    assert!(made.output().unwrap().status.success());
    private.kill().unwrap();
    private.wait().unwrap();
    Served::start(project, "").ask_as(token, "GET /v1/caller", "").refuses(401, "unauthenticated");
}

#[test]
fn a_private_server_ends_with_its_owner_though_its_input_stays_open() {
    let project = Project::new();
    let mut command = project.program("sh");
    command.args(["-c", "jobledger serve --private --listen 0 2>log; true"]);
    let mut owner = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let _input = owner.stdin.take();
    let mut output = owner.stdout.take().unwrap();
    output.read_exact(&mut [0; "listening".len()]).unwrap();
    owner.kill().unwrap();
    owner.wait().unwrap();
    eventually(|| project.read("log").contains("stopped"));
}

#[test]
fn the_token_decides_the_actor_and_only_its_hash_is_stored() {
    let served = Served::new();
    let token = served.token("planner-bot", "materializer");
    assert!(
        served
            .command("create j --capability c --reason r --actor boss")
            .env("JOBLEDGER_TOKEN", &token)
            .output()
            .unwrap()
            .status
            .success()
    );
    let event = served.json("log j");
    assert_eq!([&event["actor"], &event["authenticated"]], [&json!("planner-bot"), &json!(true)]);
    assert_eq!(served.json("token list")[1]["sha256"], json!(Digest::of(&token)));
    for file in walkdir::WalkDir::new(served.path()).into_iter().flatten() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).contains(&token[3..])
        );
    }
    let made = served.json("log --type token_created --after 2");
    assert_eq!([&made["actor"], &made["content"]["token"]["actor"]], ["aiko", "planner-bot"]);
    assert_eq!(
        served.fails("token create --actor a --role runer", 2, "unknown-layer")["hint"],
        "did you mean `runner`?"
    );
}

#[test]
fn a_revocation_by_another_process_holds_from_the_next_request() {
    let served = Served::new();
    served.ask("POST /v1/jobs", create("j")).is(201);
    for (revision, request, body) in [
        (1, "POST /v1/jobs/j/changes", change(2, 0)),
        (2, "GET /v1/jobs/j", json!({})),
        (3, "POST /v1/jobs", json!([])),
    ] {
        let made = served.json("token create --ledger . --actor bot --role runner");
        let token = made["token"].as_str().unwrap();
        served.ask_as(token, "POST /v1/jobs/j/changes", change(revision, revision)).is(200);
        served.ok(&format!("token revoke --ledger . {}", made["token_id"].as_str().unwrap()));
        served.ask_as(token, request, body).refuses(401, "unauthenticated");
    }
    assert_eq!(served.json("status j")["contract_revision"], 4);
}

#[test]
fn a_token_expires() {
    let served = Served::new();
    served.fails("token create --actor a --role reader --expires 2020-01-01", 2, "bad-input");
    let token = served.token("brief", "materializer --expires 1s");
    eventually(|| served.ask_as(&token, "POST /v1/jobs", create("j")).status == 401);
    assert_eq!(
        served.ask_as(&token, "GET /v1/jobs", "").refuses(401, "unauthenticated")["message"],
        "the token has expired"
    );
}

#[test]
fn a_worker_claims_only_from_the_queues_that_its_token_names() {
    let served = Served::new();
    let error = served.fails("token create --actor bot --role worker", 2, "unknown-layer");
    assert_eq!(error["message"], "`worker` names no queue");
    for (roles, status) in [("worker:coding", 403), ("worker:coding,worker:release", 200), ("worker:*", 200)]
    {
        let token = served.token("bot", roles);
        served.ask_as(&token, "POST /v1/claims", json!({"queue": "release"})).is(status);
    }
}
