//! What a worker and a `run:WORKFLOW` token can do with their own, and cannot make their own.

use std::io::{BufRead, BufReader};

use jobledger::contract::Id;
use jobledger::ledger::{Filter, Ledger};
use jobledger::value::Digest;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::two_parties;
use crate::server::Served;
use crate::support::Project;

const CARRY: &str = r#"
name: carry
inputs: {papers: {type: file}}
outputs: {bundle: "${{ steps.pack.files.bundle }}"}
budget: {tokens: 100}
concurrency: 1
steps:
  pack: {uses: pack, with: {papers: "${{ inputs.papers }}"}}
  check: {needs: [pack], run: 'grep -q feedback', on_fail: [{halt: stuck}]}
"#;

/// Another machine, whose commands go to the server under a token.
fn machine(served: &Served, actor: &str, roles: &str) -> Project {
    let mut project = Project::empty();
    project.env = served.env.clone();
    project.env.push(("JOBLEDGER_TOKEN", served.token(actor, roles)));
    project
}

fn declare_carry(served: &Served) {
    served.write("carry.yaml", CARRY);
    served
        .write("capabilities/pack.yaml", "{worker: packing, assets: [rules.txt], files: {bundle: bundle/}}");
    served.write("capabilities/rules.txt", "fold twice");
    served.ok("workflow add carry.yaml --reason r");
}

fn file(text: &str) -> Value {
    json!({"path": "f", "sha256": Digest::of(text)})
}

#[test]
fn a_starter_and_a_worker_need_no_other_role() {
    let served = Served::new();
    declare_carry(&served);
    let starter = machine(&served, "planner", "run:carry");
    let worker = machine(&served, "packer", "worker:packing");
    let large = "tides ".repeat(10_000);
    starter.write("papers/a.txt", "moon");
    starter.write("papers/deep/b.txt", &large);
    starter.run("run carry --input papers=papers --id r").exits(5);

    assert_eq!(worker.ok("claim packing --wait 50s --into work"), "r.pack.1\n");
    assert_eq!(worker.read("work/papers/deep/b.txt"), large);
    assert_eq!(worker.read("work/.assets/rules.txt"), "fold twice");
    assert_eq!(worker.json("status r.pack.1")["phase"], "started");
    worker.write("bundle/new.txt", "packed");
    worker.write("bundle/same.txt", &large);
    worker.ok("finish r.pack.1 --file bundle=bundle --reason done");
    worker.fails("show r.pack.1", 2, "unknown-job");
    worker.fails(&format!("artifact get {}", Digest::of("moon")), 2, "unknown-artifact");

    assert_eq!(starter.run("resume r --json").exits(5).json()["state"], "halted");
    assert_eq!(starter.json("resume r --rework check --reason again")["state"], "succeeded");
    assert_eq!(starter.read("runs/r/bundle/new.txt"), "packed");
    starter.ok("attempts r --out tries");
    assert_eq!(starter.read("tries/pack.1/files/bundle/same.txt"), large);
    assert_eq!(starter.json("status r")["state"], "succeeded");
    assert_eq!(starter.json("replay r")["agrees"], true);
    starter.run("fork r --from pack --id f").exits(5);
    assert_eq!(starter.json("cancel f --reason enough")["state"], "cancelled");
    assert_eq!(starter.json("runs").as_array().unwrap().len(), 2);
    assert!(starter.ok("log r").contains("packer"));
    served.ok("verify");
}

#[test]
fn naming_a_digest_does_not_make_a_file_ones_own() {
    let served = two_parties();
    let token = served.token("us", "run:w,worker:q");
    let ask = |request: &str, body: Value| served.ask_as(&token, request, body);
    let theirs = file("the note of theirs");
    let listing = json!({"stolen": {"sha256": theirs["sha256"], "size": 18}});
    let listing = ask("POST /v1/artifacts", listing).is(201)["sha256"].take();
    let folder = json!({"path": "f", "sha256": listing, "type": "folder"});
    for named in [&theirs, &folder] {
        for mut finish in [json!({"logs": {"l": named}}), json!({"output": {"n": 1, "deep": [named]}})] {
            finish["reason"] = "r".into();
            finish["job_id"] = "ours.work.1".into();
            ask("POST /v1/jobs/ours.work.1/finish", finish.clone()).refuses(404, "unknown-artifact");
            ask("POST /v1/claims", json!({"queue": "q", "finish": finish})).refuses(404, "unknown-artifact");
        }
        ask("POST /v1/runs", json!({"workflow": "w", "inputs": {"note": named}}))
            .refuses(404, "unknown-artifact");
    }
    ask("POST /v1/jobs/ours.work.1/heartbeat", json!({"audit": {"file": theirs}})).is(200);
    let fetch = format!("GET /v1/artifacts/{}", Digest::of("the note of theirs"));
    served.ask_as(&token, &fetch, "").refuses(404, "unknown-artifact");
}

#[test]
fn an_upload_counts_after_a_restart_whoever_stored_the_bytes_first() {
    let mut served = two_parties();
    let worker = served.token("us", "worker:q");
    let large = "tides ".repeat(10_000);
    served.ask("POST /v1/artifacts", &large).is(201);
    for text in ["the note of theirs", &large, "new"] {
        served.ask_as(&worker, "POST /v1/artifacts", text).is(201);
    }
    served.end(Signal::KILL);
    served.restart();
    let logs = json!({"a": file("the note of theirs"), "b": file(&large), "c": file("new")});
    let finish = json!({"reason": "r", "output": {"n": 1}, "logs": logs});
    served.ask_as(&worker, "POST /v1/jobs/ours.work.1/finish", finish).is(200);
    served.ok("cancel theirs --reason r");
    assert_eq!(served.json("erase theirs --reason r")["strays_kept"], 0);
}

#[test]
fn a_finish_that_hands_back_an_input_is_safe_to_repeat() {
    let served = two_parties();
    served.write("given.txt", "given");
    served.run("run w --input note=given.txt --id r").exits(5);
    let worker = served.token("third", "worker:q");
    served.ask_as(&worker, "POST /v1/claims", json!({"queue": "q", "wait": "50s"})).is(200);
    let finish = json!({"reason": "r", "key": "k", "output": {"n": 1}, "logs": {"l": file("given")}});
    for _ in 0..2 {
        served.ask_as(&worker, "POST /v1/jobs/r.work.1/finish", &finish).is(200);
    }
}

#[test]
fn lists_and_streams_hold_only_what_the_role_may_see() {
    let served = two_parties();
    let starter = served.token("us", "run:*");
    served
        .ask_as(
            &served.token("rival", "run:v"),
            "POST /v1/runs",
            json!({"workflow": "v", "run_id": "between"}),
        )
        .is(201);
    served.ask_as(&starter, "POST /v1/runs", json!({"workflow": "v", "run_id": "last"})).is(201);
    let get = |token: &str, query: &str| served.ask_as(token, &format!("GET /v1/{query}"), "").is(200);

    let first = get(&starter, "runs?limit=1");
    let second = get(&starter, &format!("runs?limit=1&after={}", first["next"]));
    assert_eq!(
        json!([first["runs"][0]["run_id"], second["runs"][0]["run_id"], second["next"]]),
        json!(["ours", "last", null])
    );
    assert_eq!(
        get(&served.token("us", "run:w"), "runs?newest_first=true&limit=1")["runs"][0]["run_id"],
        "ours"
    );
    assert_eq!(get(&starter, "events?actor=rival&limit=1")["next"], Value::Null);

    let streamed = |token: &str| {
        let mut seen = String::new();
        for line in BufReader::new(served.begin(token, "GET /v1/events/stream", "")).lines() {
            seen += &line.unwrap();
            if seen.contains(r#""last""#) {
                return ["ours", "theirs", "workflow_declared", "token_created"]
                    .map(|word| seen.contains(word));
            }
        }
        panic!("the stream ended: {seen}");
    };
    assert_eq!(streamed(&starter), [true, false, false, false]);
    assert_eq!(streamed(&served.token("ben", "approver")), [true, true, true, false]);
    assert_eq!(streamed(&served.token("eve", "reader")), [true, true, true, true]);
}

#[test]
fn no_id_or_second_role_reaches_anothers_run() {
    let served = two_parties();
    let token = served.token("us", "run:*,reader,dispatcher");
    let ask = |request: &str, body: Value| served.ask_as(&token, request, body);
    let same =
        json!({"workflow": "w", "run_id": "theirs", "inputs": served.json("show theirs.work.1")["inputs"]});
    ask("POST /v1/runs", same).refuses(409, "already-exists");
    ask("POST /v1/runs/theirs/cancel", json!({"reason": "r"})).refuses(403, "missing-role");
    ask("POST /v1/jobs/theirs.work.1/cancel", json!({"reason": "r"})).refuses(403, "missing-role");
    let fork = json!({"from": "work", "new_id": "admins", "key": "k"});
    served.ask("POST /v1/runs/ours/fork", &fork).is(201);
    ask("POST /v1/runs/ours/fork", fork).refuses(409, "already-exists");
}

#[test]
fn only_an_admins_fork_keeps_a_raised_budget_and_concurrency() {
    let served = Served::new();
    declare_carry(&served);
    served.write("papers", "moon");
    served.run("run carry --input papers=papers --id r --max-tokens 9000000 --concurrency 500").exits(5);
    machine(&served, "planner", "run:carry").fails("fork r --from pack", 2, "unknown-run");
    machine(&served, "aiko", "run:carry").run("fork r --from pack --id modest").exits(5);
    served.run("fork r --from pack --id lavish").exits(5);

    let ledger = Ledger::open(served.path()).unwrap();
    let limits = |run_id| {
        let started = ledger.log(&Filter::of(&Id::new(run_id).unwrap())).unwrap().events.remove(0);
        let start = json!(started.content);
        json!([start["budget"]["tokens"], start["concurrency"]])
    };
    assert_eq!([limits("modest"), limits("lavish")], [json!([100, 1]), json!([9_000_000, 500])]);
}

#[test]
fn a_reference_that_is_put_together_from_text_reaches_no_file() {
    let served = two_parties();
    let token = served.token("us", "run:*,worker:built");
    let ask = |request: &str, body: Value| served.ask_as(&token, request, body);
    let theirs = file("the note of theirs");
    let digest = &theirs["sha256"];
    let is_unreadable = || {
        let fetch = format!("GET /v1/artifacts/{}", digest.as_str().unwrap());
        served.ask_as(&token, &fetch, "").refuses(404, "unknown-artifact");
    };
    let start = |name: &str, workflow: &str, inputs: Value| {
        served.write("built.yaml", format!("name: {name}\n{workflow}"));
        served.ok("workflow add built.yaml --reason r");
        ask("POST /v1/runs", json!({"workflow": name, "run_id": name, "inputs": inputs}))
    };
    let settle = |run: &str| served.ask(&format!("GET /v1/runs/{run}?wait=50"), "").is(200);

    // The inputs of the run, and those of its job, have the shape of a reference.
    let whole = "inputs: {path: string, sha256: string}
steps: {a: {worker: built, with: {path: '${{ inputs.path }}', sha256: '${{ inputs.sha256 }}'}}}";
    start("whole", whole, theirs.clone()).is(201);
    let claimed = ask("POST /v1/claims", json!({"queue": "built", "wait": "50s"})).is(200);
    assert_eq!(claimed["claim"]["contract"]["inputs"], theirs);
    is_unreadable();
    assert_eq!(served.ask_as(&token, "GET /v1/jobs/whole.a.1/review", "").is(200)["files"], json!([]));

    let defaulted = "inputs: {f: {type: object, properties: {path: {type: string, default: f}}}}
steps: {a: {worker: built}}";
    start("defaulted", defaulted, json!({"f": {"sha256": digest}})).refuses(404, "unknown-artifact");

    let listing = json!({"stolen": {"sha256": digest, "size": 18}});
    let listing = ask("POST /v1/artifacts", listing).is(201)["sha256"].take();
    for (name, step, given) in [
        (
            "worked",
            "worker: built, with: {f: {path: f, sha256: '${{ inputs.x.sha256 }}'}}",
            json!({"sha256": digest}),
        ),
        (
            "printed",
            "run: 'cat f', with: {f: {path: f, sha256: '${{ inputs.x.sha256 }}'}}",
            json!({"sha256": digest}),
        ),
        (
            "scoped",
            "run: [cat, '${{ inputs.x.path }}', '${{ inputs.x.sha256 }}']",
            json!({"path": "f", "sha256": digest, "note": "no reference yet"}),
        ),
        (
            "opened",
            "worker: built, with: {f: {path: f, type: folder, sha256: '${{ inputs.x.sha256 }}'}}",
            json!({"path": "f", "sha256": listing}),
        ),
    ] {
        let workflow = format!("inputs: {{x: {{type: object}}}}\nsteps: {{a: {{{step}}}}}");
        start(name, &workflow, json!({"x": given})).is(201);
        let status = settle(name).to_string();
        assert!(status.contains("is not one of the run's files"), "{status}");
        assert_eq!(served.json(&format!("status {name}.a.1"))["phase"], "cancelled");
        served
            .ask_as(&token, &format!("GET /v1/jobs/{name}.a.1/review"), "")
            .refuses(404, "unknown-artifact");
        is_unreadable();
    }

    // A worker's output is no reference either, until a later step takes two of its fields.
    let relayed = "steps:
  a: {worker: built, output: {digest: string}}
  b: {needs: a, worker: built, with: {f: {path: f, sha256: '${{ steps.a.output.digest }}'}}}";
    start("relayed", relayed, json!({})).is(201);
    ask("POST /v1/claims", json!({"queue": "built", "wait": "50s"})).is(200);
    ask("POST /v1/jobs/relayed.a.1/finish", json!({"reason": "r", "output": {"digest": digest}})).is(200);
    crate::server::eventually(|| settle("relayed").to_string().contains("is not one of the run's files"));
    is_unreadable();

    let rework = json!({"rework": ["work"], "reason": theirs.to_string()});
    ask("POST /v1/runs/ours/resume", rework).is(200);
    is_unreadable();
}

#[test]
fn a_starter_who_would_amend_is_told_of_the_layer() {
    let served = Served::new();
    served.write("w.yaml", "{name: w, steps: {d: {approval: required, with: {n: 1}, run: 'true'}}}");
    served.ok("workflow add w.yaml --reason r");
    let starter = machine(&served, "planner", "run:w");
    starter.run("run w --id r").exits(5);
    let amend = "append r.d.1 --layer materializer --expect 1 --set /inputs/n=2 --reason r";
    for roles in ["run:w", "run:w,reader", "worker:q"] {
        let error = machine(&served, "planner", roles).run(&format!("{amend} --json")).json()["error"].take();
        assert_eq!(
            error["message"],
            "planner does not have the role `materializer`, so cannot amend a job as that layer"
        );
    }
    let refused = starter.run("create j --capability c --input n=1 --reason r --json").json();
    assert!(refused["error"]["hint"].as_str().unwrap().contains("`materializer` creates a job"), "{refused}");
    machine(&served, "planner", "run:w,materializer").ok(amend);
}
