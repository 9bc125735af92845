//! Runs that a server drives, through the command line and over HTTP.

use std::io::{Read, Write};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Answer, Served, eventually};
use crate::support::{Project, Ran};

const SHOUT: &str = r#"
name: shout
inputs: {note: {type: file}}
outputs: {loud: "${{ steps.publish.files.final }}"}
steps:
  upper:
    uses: upper
    with: {note: "${{ inputs.note }}"}
  publish:
    needs: [upper]
    approval: required
    with: {loud: "${{ steps.upper.files.loud }}"}
    run: [cp, loud.txt, final.txt]
    files: {final: final.txt}
"#;

const HALTS: &str = "
name: halts
steps:
  try: {run: 'grep -q feedback', on_fail: [{halt: stuck}]}
  ship: {needs: [try], run: 'true', approval: required}
";

/// The workflow's files are where the server could not find them by the same paths.
fn elsewhere(served: &Served) -> Project {
    let mut project = Project::empty();
    project.env = served.env.clone();
    project.write("shout.yaml", SHOUT);
    project.write(
        "capabilities/upper.yaml",
        "{run: 'sh $JOBLEDGER_ASSETS/upper.sh', assets: [upper.sh], files: {loud: loud.txt}}",
    );
    project.write("capabilities/upper.sh", "tr a-z A-Z < note.txt > loud.txt");
    project.write("note.txt", "tides");
    project
}

fn as_bearer(project: &Project, token: &str, line: &str) -> Ran {
    project.command(&format!("{line} --json")).env("JOBLEDGER_TOKEN", token).output().unwrap().into()
}

#[test]
fn the_run_commands_work_through_a_server() {
    let served = Served::new();
    let user = elsewhere(&served);
    user.ok("check shout.yaml");
    let waiting = user.run("run shout.yaml --input note=note.txt --id r --json").exits(5);
    assert_eq!(waiting.json()["waiting"], json!(["r.publish.1"]));
    assert!(
        waiting.stderr.contains("succeeded") && waiting.stderr.contains("needs an approval"),
        "{}",
        waiting.stderr
    );

    user.ok("approve r.publish.1 --revision 1 --reason fine");
    assert_eq!(user.json("resume r")["state"], "succeeded");
    assert_eq!(user.read("runs/r/final.txt"), "TIDES");
    assert_eq!(user.json("replay r --workflow shout.yaml")["agrees"], true);
    served.ask("POST /v1/runs/r/replay\nIdempotency-Key: k", "").is(200);
    user.ok("attempts r --out tries");
    assert_eq!(user.read("tries/upper.1/files/loud.txt"), "TIDES");

    user.write("note.txt", "moons");
    user.fails("run shout.yaml --input note=note.txt --id r", 4, "run-differs");
    assert!(user.run("run gone.yaml --id r").exits(2).stderr.contains("`jobledger resume r` needs no file"));
    user.run("fork r --from publish --id f").exits(5);
    assert_eq!(user.json("cancel f --reason enough")["state"], "cancelled");
    assert_eq!(user.json("runs --state cancelled")[0]["run_id"], "f");
    assert_eq!(user.json("status r")["steps"]["upper"]["job_id"], "r.upper.1");
    user.fails("run shout.yaml --unconfined", 2, "bad-input");
}

#[test]
fn other_tokens_start_only_what_is_declared_and_are_its_authors() {
    let served = Served::new();
    let (user, bot) = (elsewhere(&served), served.token("bot", "run:shout,approver"));
    let refused =
        |line| assert_eq!(as_bearer(&user, &bot, line).exits(4).json()["error"]["code"], "missing-role");
    refused("run shout.yaml --input note=note.txt");
    user.run("run shout.yaml --input note=note.txt --id undeclared").exits(5);
    refused("fork undeclared --from upper");
    refused("resume undeclared --rework upper --reason again");

    user.write("policy.yaml", "approval: {separate: true}");
    user.ok("policy set policy.yaml --reason r");
    user.ok("workflow add shout.yaml --reason reviewed");
    assert_eq!(user.json("workflow list")[0]["name"], "shout");
    refused("run shout --input note=note.txt --max-tokens 9");
    as_bearer(&user, &bot, "run shout --input note=note.txt --id r").exits(5);
    let own = as_bearer(&user, &bot, "approve r.publish.1 --revision 1 --reason mine").exits(4);
    assert_eq!(own.json()["error"]["code"], "own-work");

    user.ok("approve r.publish.1 --revision 1 --reason fine");
    assert_eq!(served.ask("GET /v1/runs/r?wait=50", "").is(200)["state"], "succeeded");
}

#[test]
fn a_definition_cannot_make_the_server_read_its_own_files() {
    let served = Served::new();
    served.write("private.json", r#"{"type": "object"}"#);
    let source = "steps: {a: {run: 'true', output: private.json}}";
    served.ask("POST /v1/runs", json!({"definition": {"source": source}})).refuses(400, "bad-workflow");
    let brought = json!({"definition": {"source": source, "files": {"private.json": "true"}}});
    served.ask("POST /v1/runs", brought).is(201);
}

#[test]
fn keys_make_runs_reworks_and_forks_safe_to_repeat() {
    let (served, local) = (Served::new(), Project::new());
    for project in [&*served, &local] {
        project.write("halts.yaml", HALTS);
        let twice = |line: &str| [(); 2].map(|()| project.run(&format!("{line} --json")).exits(5).json());
        let [first, second] = twice("run halts.yaml --key once");
        assert_eq!((&first["state"], &first["run_id"]), (&json!("halted"), &second["run_id"]));
        let run = first["run_id"].as_str().unwrap();
        let [_, reworked] = twice(&format!("resume {run} --rework try --reason again --key once"));
        assert_eq!(
            (&reworked["state"], &reworked["steps"]["try"]["reworks"]),
            (&json!("waiting"), &json!(1))
        );
        for other in ["--rework try --reason other", "--rework ship --reason again", ""] {
            project.fails(&format!("resume {run} {other} --key once"), 4, "key-reused");
        }
        project.fails(&format!("resume {run} --rework absent --reason again"), 2, "unknown-step");
        let [_, again] = twice(&format!("resume {run} --rework try --reason more --key other"));
        assert_eq!(again["steps"]["try"]["reworks"], 2);
        twice(&format!("fork {run} --from ship --key forked"));
        assert_eq!(project.json("runs").as_array().unwrap().len(), 2);
        project.write("halts.yaml", HALTS.replace("stuck", "edited"));
        project.fails("run halts.yaml --key once", 4, "key-reused");
    }
}

#[test]
fn a_server_picks_up_its_own_runs_and_no_others() {
    for signal in [Signal::KILL, Signal::TERM] {
        let mut served = Served::new();
        let source = format!(
            "steps: {{a: {{run: 'until test -e {}/go; do sleep 0.02; done'}}}}",
            served.path().display()
        );
        served.ask("POST /v1/runs", json!({"run_id": "busy", "definition": {"source": source}})).is(201);
        served.write("waits.yaml", "steps: {a: {run: 'true', approval: required}}");
        served.run("run waits.yaml --id served").exits(5);
        served.run("run waits.yaml --id local --ledger . --unconfined").exits(5);
        eventually(|| served.json("status busy")["steps"]["a"]["state"] == "running");

        served.end(signal);
        served.write("go", "");
        for run in ["served", "local"] {
            served.ok(&format!("approve {run}.a.1 --revision 1 --reason fine --ledger ."));
        }
        served.restart();
        eventually(|| served.json("runs --state succeeded").as_array().unwrap().len() == 2);
        assert_eq!(served.json("status busy")["steps"]["a"]["job_id"], "busy.a.2");
        assert_eq!(served.json("status local.a.1")["phase"], "draft");
        served.ok("resume local --ledger .");
    }
}

#[test]
fn a_token_amends_a_runs_job_only_if_an_approver_will_see_it() {
    let served = Served::new();
    served
        .write("w.yaml", "steps: {free: {worker: outside}, reviewed: {worker: outside, approval: required}}");
    served.run("run w.yaml --id r").exits(5);
    let bot = served.token("bot", "materializer,approver");
    let amend = |token, job: &str| {
        let revision = served.json(&format!("status {job}"))["contract_revision"].take();
        let change = json!({"layer": "materializer", "expected_revision": revision, "reason": "r", "set": {"/settings/a": 1}});
        served.ask_as(token, &format!("POST /v1/jobs/{job}/changes"), change)
    };
    amend(&bot, "r.free.1").refuses(403, "missing-role");
    amend(&bot, "r.reviewed.1").is(200);
    amend(&served.admin, "r.free.1").is(200);
}

#[test]
fn no_layers_token_can_redirect_start_or_finish_a_job_of_a_run() {
    let served = Served::new();
    served.write("other.yaml", "{name: other, run: 'true'}");
    served.ok("capability add other.yaml --reason r");
    served.write("w.yaml", "steps: {gate: {run: 'false', approval: required}, offered: {worker: outside}}");
    // A server leaves a run that was started unconfined, so the approval below does not end this one.
    served.run("run w.yaml --id r --ledger . --unconfined").exits(5);
    let bot = served.token("bot", "materializer,dispatcher,launcher,runner,approver");
    let ask = |step: &str, mut body: Value| {
        body["reason"] = "r".into();
        served.ask_as(&bot, &format!("POST /v1/jobs/r.{step}"), body)
    };
    for (layer, set) in [
        ("materializer", json!({"/capability": "other"})),
        ("dispatcher", json!({"/dispatch/queue": "mine"})),
        ("launcher", json!({"/launch/sandbox": "none"})),
        ("runner", json!({"/audit/tokens": 0})),
    ] {
        ask("gate.1/changes", json!({"layer": layer, "expected_revision": 1, "set": set}))
            .refuses(403, "missing-role");
    }
    ask("gate.1/approve", json!({"revision": 1})).is(200);
    ask("gate.1/queue", json!({})).refuses(403, "missing-role");
    ask("offered.1/start", json!({"revision": 1})).refuses(403, "missing-role");
    served.ok("start r.offered.1 --revision 1 --reason r");
    ask("offered.1/finish", json!({"output": {"passed": true}})).refuses(403, "missing-role");
    let dispatcher = served.token("other", "dispatcher");
    served
        .ask_as(&dispatcher, "POST /v1/jobs/r.offered.1/cancel", json!({"reason": "r"}))
        .refuses(403, "missing-role");
    ask("offered.1/cancel", json!({})).is(200);
}

#[test]
fn a_token_pins_only_what_a_name_means_now() {
    let served = Served::new();
    let declare = |text: &str| {
        served.write("deploy.yaml", text);
        served.json("capability add deploy.yaml --reason r")["pin"].take()
    };
    let earlier = declare("{name: deploy, worker: ops}");
    let latest = declare("{name: deploy, worker: ops, approval: required}");
    served.write("w.yaml", "steps: {own: {worker: ops}}");
    served.run("run w.yaml --id r").exits(5);
    let bot = served.token("bot", "materializer");
    let create = |token, job_id: &str, pin: &Value| {
        served.ask_as(token, "POST /v1/jobs", json!({"job_id": job_id, "capability": pin, "reason": "r"}))
    };
    create(&bot, "a", &earlier).refuses(403, "missing-role");
    create(&bot, "a", &served.json("show r.own.1")["capability"]).refuses(403, "missing-role");
    assert_eq!(create(&bot, "a", &latest).is(201)["approval"]["state"], "pending");
    create(&served.admin, "b", &earlier).is(201);
}

#[test]
fn a_crowd_of_repeats_all_get_the_one_run() {
    let served = Served::new();
    let start = json!({"key": "once", "definition": {"source": "steps: {a: {run: 'true'}}"}}).to_string();
    let streams: Vec<_> = (0..32).map(|_| served.begin(&served.admin, "POST /v1/runs", &start)).collect();
    let ids: Vec<_> =
        streams.into_iter().map(|stream| Answer::read(stream).is(201)["run_id"].take()).collect();
    assert!(ids.iter().all(|id| *id == ids[0]));
    assert_eq!(served.json("runs").as_array().unwrap().len(), 1);
}

#[test]
fn no_run_starts_without_its_files_or_after_its_token_is_revoked() {
    let served = Served::new();
    served.write("w.yaml", "{inputs: {note: {type: file}}, steps: {a: {run: 'true'}}}");
    served.ok("workflow add w.yaml --reason r");
    let start =
        |sha256: &Value| json!({"workflow": "w", "inputs": {"note": {"path": "n", "sha256": sha256}}});
    served.ask("POST /v1/runs", start(&"0".repeat(64).into())).refuses(404, "unknown-artifact");

    let start = start(&served.ask("POST /v1/artifacts", "tides").is(201)["sha256"]).to_string();
    let bot = served.json("token create --actor bot --role run:w,reader");
    let (token, length) = (bot["token"].as_str().unwrap(), start.len());
    let mut late = served.open(format!(
        "POST /v1/runs HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\
         Expect: 100-continue\r\nConnection: close\r\n\r\n"
    ));
    late.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    served.ask(&format!("POST /v1/tokens/{}/revoke", bot["token_id"].as_str().unwrap()), "").is(200);
    late.write_all(start.as_bytes()).unwrap();
    Answer::read(late).refuses(401, "unauthenticated");
    assert_eq!(served.json("runs"), json!([]));
}

fn start_waiting(served: &Served, run_id: &str) -> Answer {
    let source = "steps: {a: {run: 'true', approval: required}, b: {needs: [a], run: 'true'}}";
    served.ask("POST /v1/runs", json!({"run_id": run_id, "definition": {"source": source}}))
}

#[test]
fn nobody_can_take_the_id_of_a_runs_next_job() {
    let served = Served::new();
    let bot = served.token("bot", "materializer");
    let create = |job_id| served.ask_as(&bot, "POST /v1/jobs", super::http::create(job_id));
    start_waiting(&served, "v1.r").is(201);
    create("v1.r.b.1").refuses(400, "bad-id");
    create("v1.r.planner.b.12").refuses(400, "bad-id");
    start_waiting(&served, "v1.r.b.1").refuses(400, "bad-id");
    for free in ["v1.r.1", "v1.r.2.3", "v1.r.b.notes", "v1.other.b.1"] {
        create(free).is(201);
    }
    served.ask("GET /v1/runs/v1.r?wait=50", "").is(200);
    served.ok("approve v1.r.a.1 --revision 1 --reason fine");
    assert_eq!(served.ask("GET /v1/runs/v1.r?wait=50", "").is(200)["state"], "succeeded");
}

#[test]
fn status_suggests_a_resume_only_for_a_run_that_nobody_drives() {
    let served = Served::new();
    served.write("w.yaml", "steps: {a: {run: 'true', approval: required}}");
    served.run("run w.yaml --id served").exits(5);
    served.run("run w.yaml --id left --ledger . --unconfined").exits(5);
    for ledger in ["", "--ledger ."] {
        assert!(!served.ok(&format!("status served {ledger}")).contains("jobledger resume"));
        assert!(served.ok(&format!("status left {ledger}")).contains("jobledger resume left"));
    }
}

#[test]
fn a_job_that_kills_its_server_is_not_replaced_for_ever() {
    let mut served = Served::new();
    served.write("w.yaml", "name: w\nsteps: {a: {run: sleep 600}}");
    served.ok("workflow add w.yaml --reason new");
    served.ask("POST /v1/runs", json!({"workflow": "w", "run_id": "r"})).is(201);
    for job in 1..=6 {
        eventually(|| served.run(&format!("status r.a.{job} --json")).json()["phase"] == "started");
        served.end(Signal::KILL);
        served.restart();
    }
    eventually(|| served.json("status r")["state"] == "interrupted");
    let report = served.json("status r")["report"].take();
    assert!(
        report.as_str().unwrap().ends_with("6 times in a row; the job itself may be the cause"),
        "{report}"
    );
    served.ok("replay r");
}

#[test]
fn a_run_that_ends_each_server_that_takes_it_up_is_left_for_a_person() {
    use jobledger::contract::{Actor, EventType, Id};
    use jobledger::ledger::{Commit, Ledger, RunWrite};

    let mut served = Served::new();
    served.write("w.yaml", "name: w\nsteps: {a: {run: '[ $JOBLEDGER_JOB != r.a.1 ] || sleep 600'}}");
    served.ok("workflow add w.yaml --reason new");
    served.ask("POST /v1/runs", json!({"workflow": "w", "run_id": "r"})).is(201);
    eventually(|| served.run("status r.a.1 --json").json()["phase"] == "started");
    served.end(Signal::KILL);
    // What three servers leave that each die while they read the run.
    let ledger = Ledger::open(served.path()).unwrap();
    let server = Actor::authenticated("aiko", ["admin".to_owned()].into()).unwrap();
    for _ in 0..3 {
        let recovery = RunWrite {
            run_id: Id::new("r").unwrap(),
            expected_revision: None,
            kind: EventType::RunDecided,
            state: None,
            layer: "dispatcher".into(),
            reason: "take the run up".into(),
            content: json!({"read": 0, "recovery": true}),
            key: None,
        };
        ledger.commit(Commit::new(&server).with(recovery)).unwrap();
    }
    served.restart();
    eventually(|| served.json("status r")["state"] == "interrupted");
    assert!(
        served.json("status r")["report"].as_str().unwrap().starts_with("the server ended 3 times in a row")
    );
    served.ok("resume r");
    served.ok("replay r");
}
