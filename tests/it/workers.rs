//! Outside workers, from a shell and over HTTP.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use jobledger::api::{ClaimJob, Client, Service};
use jobledger::{contract::Actor, ledger::Ledger, value::Digest};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::server::{Answer, Served, eventually};
use crate::support::Project;

const COUNT: &str =
    "worker: counting\ninput: {text: file}\noutput: {words: integer}\nfiles: {table: out/table.txt}\n";
const CHAIN: &str = "
name: chain
outputs: {n: '${{ steps.second.output.n }}'}
steps:
  first: {worker: q, output: {n: integer}}
  second: {worker: q, needs: [first], with: {n: '${{ steps.first.output.n }}'}, output: {n: integer}}
";

/// Declares `task`, and queues a job of it under each id.
fn offer(project: &Project, declaration: &str, ids: &[&str]) {
    project.write("task.yaml", format!("approval: not_required\n{declaration}"));
    project.ok("capability add task.yaml --reason r");
    for id in ids {
        project.ok(&format!("create {id} --capability task --reason r"));
        project.ok(&format!("queue {id} --reason r"));
    }
}

fn claim(served: &Served, token: &str, wish: Value) -> Value {
    served.ask_as(token, "POST /v1/claims", wish).is(200)["claim"].take()
}

fn finish(served: &Served, token: &str, job_id: &str, output: Value) -> Answer {
    served.ask_as(token, &format!("POST /v1/jobs/{job_id}/finish"), json!({"reason": "r", "output": output}))
}

fn events(served: &Served, query: &str) -> Vec<Value> {
    serde_json::from_value(served.ask(&format!("GET /v1/events?{query}"), "").is(200)["events"].take())
        .unwrap()
}

fn works_from_a_shell(project: &Project) {
    offer(project, COUNT, &[]);
    assert_eq!(project.run("claim counting --json").exits(5).json(), Value::Null);
    project.write("poem.txt", "sea and sky");
    project.ok("create j --capability task --input text=poem.txt --reason r");
    project.run("claim counting").exits(5);
    project.ok("queue j --reason r");
    project.fails("claim counting --into .", 2, "bad-input");

    let claim = project.json("claim counting --into work");
    assert_eq!(claim["contract"], project.json("show j --snapshot start"));
    assert_eq!(project.read("work/poem.txt"), "sea and sky");
    project.run("claim counting").exits(5);
    project.ok("heartbeat j --audit tokens=7");

    project.write("bad.json", r#"{"words": "three"}"#);
    project.write("good.json", r#"{"words": 3}"#);
    project.write("mine.txt", "3");
    project.fails("finish j --output bad.json --file table=mine.txt --reason r", 2, "schema-violation");
    project.fails("finish j --output good.json --reason r", 2, "schema-violation");
    project.ok("finish j --output good.json --file table=mine.txt --reason r");
    let table = json!({"path": "out/table.txt", "sha256": Digest::of("3"), "size": 1});
    assert_eq!(
        project.json("status j")["outcome"],
        json!({"output": {"words": 3}, "files": {"table": table}})
    );
    assert_eq!(project.json("show j")["audit"], json!({"tokens": 7}));
    project.ok("verify");
}

#[test]
fn a_shell_is_a_worker_on_a_folder() {
    works_from_a_shell(&Project::new());
}

#[test]
fn a_shell_is_a_worker_through_a_server() {
    works_from_a_shell(&Served::new());
}

#[test]
fn a_run_on_a_folder_goes_on_after_a_worker_came_too_late() {
    let project = Project::new();
    project.write("chain.yaml", CHAIN);
    project.write("n.json", r#"{"n": 1}"#);
    project.run("run chain.yaml --id r").exits(5);
    assert_eq!(project.ok("claim q --lease 100ms"), "r.first.1\n");
    std::thread::sleep(Duration::from_millis(150));
    project.fails("finish r.first.1 --output n.json --reason r", 4, "lease-lost");
    for job_id in ["r.first.2", "r.second.1"] {
        project.run("resume r").exits(5);
        assert_eq!(project.json("claim q")["job_id"], job_id);
        project.fails(&format!("finish {job_id} --output n.json --reason r --actor ben"), 4, "not-holder");
        project.ok(&format!("finish {job_id} --output n.json --reason r"));
    }
    assert_eq!(project.json("resume r")["outputs"], json!({"n": 1}));
    project.ok("replay r");
}

#[test]
fn a_worker_paused_past_its_lease_comes_back_and_is_refused() {
    let served = Served::new();
    let (slow, quick) = (served.token("slow", "worker:q"), served.token("quick", "worker:q"));
    served.ask("POST /v1/runs", json!({"run_id": "r", "definition": {"source": CHAIN}})).is(201);
    let lost = claim(&served, &slow, json!({"queue": "q", "wait": "50s", "lease": "100ms"}));
    let again = claim(&served, &quick, json!({"queue": "q", "wait": "50s"}));
    assert_eq!([&again["job_id"], &again["key"]], [&json!("r.first.2"), &lost["key"]]);

    finish(&served, &slow, "r.first.1", json!({"n": 13})).refuses(409, "lease-lost");
    served.ask_as(&slow, "POST /v1/jobs/r.first.1/heartbeat", "").refuses(409, "lease-lost");
    finish(&served, &slow, "r.first.2", json!({"n": 13})).refuses(404, "unknown-job");

    let done = json!({"job_id": "r.first.2", "reason": "r", "output": {"n": 1}});
    let next = claim(&served, &quick, json!({"queue": "q", "wait": "50s", "finish": done}));
    assert_eq!(next["contract"]["inputs"], json!({"n": 1}));
    finish(&served, &quick, "r.second.1", json!({"n": 2})).is(200);
    let run = served.ask("GET /v1/runs/r/result?wait=50", "").is(200);
    assert_eq!(
        [&run["state"], &run["outputs"], &run["reworks"]],
        [&json!("succeeded"), &json!({"n": 2}), &json!(0)]
    );
    served.ok("replay r --ledger .");
}

#[test]
fn a_worker_touches_only_what_it_holds() {
    let served = Served::new();
    offer(&served, "worker: q", &["held", "started"]);
    let (holder, runner) =
        (served.token("holder", "worker:q"), served.token("other", "runner,launcher,worker:q"));
    served.ok("start started --revision 1 --reason r");
    assert_eq!(claim(&served, &holder, json!({"queue": "q"}))["job_id"], "held");

    finish(&served, &holder, "started", json!(1)).refuses(404, "unknown-job");
    served.ask_as(&holder, "POST /v1/jobs/started/heartbeat", "").refuses(404, "unknown-job");
    finish(&served, &runner, "held", json!(1)).refuses(403, "not-holder");
    let hidden = json!({"type": "finish", "job_id": "held", "reason": "r"});
    let both = json!({"commands": [{"type": "finish", "job_id": "started", "reason": "r"}, hidden]});
    served.ask_as(&runner, "POST /v1/commits", both).refuses(403, "not-holder");
    for (layer, field) in [("launcher", "/launch/claim/worker"), ("runner", "/audit/cut_off")] {
        let change = json!({"layer": layer, "expected_revision": 2, "reason": "r", "set": {field: "other"}});
        served.ask_as(&runner, "POST /v1/jobs/held/changes", &change).refuses(403, "not-holder");
        served.ask_as(&holder, "POST /v1/jobs/held/changes", &change).refuses(403, "missing-role");
    }
    served.ok("cancel held --reason 'not wanted'");
    served.ask_as(&holder, "POST /v1/jobs/held/heartbeat", "").refuses(409, "lease-lost");
    finish(&served, &holder, "held", json!(1)).refuses(409, "lease-lost");
}

#[test]
fn a_finish_and_the_next_claim_are_one_commit_and_safe_to_repeat() {
    let served = Served::new();
    offer(&served, "worker: q\noutput: {n: integer}", &["a", "b", "c"]);
    let worker = served.token("w", "worker:q");
    assert_eq!(claim(&served, &worker, json!({"queue": "q"}))["job_id"], "a");
    served.ask_as(&worker, "POST /v1/jobs/a/heartbeat", "").is(200);
    let wish = |n: Value| json!({"queue": "q", "key": "k", "finish": {"job_id": "a", "reason": "r", "output": {"n": n}}});
    served.ask_as(&worker, "POST /v1/claims", wish("one".into())).refuses(400, "schema-violation");
    for _ in 0..2 {
        assert_eq!(claim(&served, &worker, wish(1.into()))["job_id"], "b");
    }
    let story = events(&served, "actor=w");
    let story: Vec<_> =
        story.iter().map(|event| json!([event["job_id"], event["type"], event["end"].is_u64()])).collect();
    let first = [json!(["a", "changed", false]), json!(["a", "started", true])];
    let second =
        [json!(["a", "finished", false]), json!(["b", "changed", false]), json!(["b", "started", true])];
    assert_eq!(story, [&first[..], &second].concat());
}

#[test]
fn a_step_of_a_chain_is_one_commit_under_the_same_rules() {
    let served = Served::new();
    let (worker, revoked) = (served.token("w", "worker:q"), served.token("w", "worker:q"));
    served.ask("POST /v1/runs", json!({"run_id": "r", "definition": {"source": CHAIN}})).is(201);
    claim(&served, &revoked, json!({"queue": "q", "wait": "50s"}));
    served.ok(&format!("token revoke {revoked}"));
    let wish = |n: Value| json!({"queue": "q", "key": "k", "finish": {"job_id": "r.first.1", "reason": "r", "output": {"n": n}}});
    served.ask_as(&revoked, "POST /v1/claims", wish(1.into())).refuses(401, "unauthenticated");
    served.ask_as(&worker, "POST /v1/claims", wish("one".into())).refuses(400, "schema-violation");
    served.ask_as(&worker, "POST /v1/jobs/r.first.1/heartbeat", json!({"audit": {"tokens": 5}})).is(200);
    let before = served.ask("GET /v1/runs/r?wait=50", "").is(200);
    assert_eq!(before["state"], "waiting");

    for _ in 0..2 {
        assert_eq!(claim(&served, &worker, wish(1.into()))["contract"], served.json("show r.second.1"));
    }
    let story = events(&served, "id=r&newest_first=true&limit=7");
    let story: Vec<_> = story
        .iter()
        .rev()
        .map(|event| json!([event["type"], event["actor"], event["end"].is_u64()]))
        .collect();
    let expected = json!([
        ["finished", "w", false],
        ["run_decided", "aiko", false],
        ["created", "aiko", false],
        ["changed", "aiko", false],
        ["queued", "aiko", false],
        ["changed", "w", false],
        ["started", "w", true]
    ]);
    assert_eq!(json!(story), expected);
    let last = json!({"job_id": "r.second.1", "reason": "r", "output": {"n": 2}});
    assert_eq!(claim(&served, &worker, json!({"queue": "q", "finish": last})), Value::Null);
    let run = served.ask("GET /v1/runs/r/result?wait=50", "").is(200);
    assert_eq!([&run["outputs"]["n"], &run["tokens"]], [2, 5]);
    served.ok("replay r");
    served.ok("verify");
}

#[test]
fn a_wait_for_the_result_outlasts_a_worker_and_ends_with_the_run_or_at_an_approval() {
    let served = Served::new();
    for (run, second, state) in
        [("a", "gate: 'true'", "succeeded"), ("b", "worker: q, approval: required", "waiting")]
    {
        let source =
            format!("name: t\nsteps:\n  first: {{worker: q}}\n  second: {{needs: [first], {second}}}");
        served.ask("POST /v1/runs", json!({"run_id": run, "definition": {"source": source}})).is(201);
        let result = std::thread::scope(|scope| {
            let waiting =
                scope.spawn(|| served.ask(&format!("GET /v1/runs/{run}/result?wait=50"), "").is(200));
            claim(&served, &served.admin, json!({"queue": "q", "wait": "50s"}));
            finish(&served, &served.admin, &format!("{run}.first.1"), json!(1)).is(200);
            waiting.join().unwrap()
        });
        assert_eq!([&result["state"], &result["steps"]["first"]["output"]], [&json!(state), &json!(1)]);
        let mut status = served.ask(&format!("GET /v1/runs/{run}"), "").is(200);
        status["duration_ms"] = result["duration_ms"].clone();
        assert_eq!(result, status);
    }
}

#[test]
fn what_comes_back_is_measured() {
    let served = Served::new();
    offer(&served, "worker: q\nreports: {junit: junit.xml}", &["j"]);
    claim(&served, &served.admin, json!({"queue": "q"}));
    let store = |text: &str| served.ask("POST /v1/artifacts", text).is(201)["sha256"].take();
    let report = json!({"path": "junit.xml", "sha256": store("<testsuite><testcase name='t'><failure/></testcase></testsuite>")});
    let send = |file: Value| {
        let output = json!({"tests": {"failed": 0}, "file": file});
        served.ask(
            "POST /v1/jobs/j/finish",
            json!({"reason": "r", "output": output, "logs": {"junit": report}}),
        )
    };
    send(json!({"path": "f", "sha256": Digest::of("never sent")})).refuses(404, "unknown-artifact");
    send(json!({"path": "../f", "sha256": store("four")})).refuses(400, "bad-input");
    let listing = json!({"a": {"sha256": store("four"), "size": 1}}).to_string();
    send(json!({"path": "f", "sha256": store(&listing), "type": "folder"})).refuses(400, "bad-input");
    send(json!({"path": "f", "sha256": store("four"), "size": 1})).is(200);
    let output = &served.json("status j")["outcome"]["output"];
    assert_eq!([&output["file"]["size"], &output["tests"]["failed"]], [4, 1]);
}

#[test]
fn a_workers_reports_are_merged_and_one_without_a_test_fails_the_job() {
    let served = Served::new();
    offer(&served, "worker: q\nreports: {junit: [unit.xml, 'more/*.xml']}", &["full", "empty", "failed"]);
    let log = |name: &str, cases: &str| {
        let stored = served.ask("POST /v1/artifacts", format!("<testsuite>{cases}</testsuite>").as_str());
        json!({"path": name, "sha256": stored.is(201)["sha256"]})
    };
    let send = |job: &str, logs: Value| {
        served.ask(&format!("POST /v1/jobs/{job}/finish"), json!({"reason": "r", "logs": logs}))
    };
    let case = "<testcase name='t'/>";

    let claimed = served.ask("POST /v1/claims", json!({"queue": "q"})).is(200);
    assert_eq!(claimed["claim"]["reports"], json!({"junit": "unit.xml", "junit-2": "more/*.xml"}));
    assert_eq!(send("full", json!({"junit": log("a", case)})).status / 100, 4);
    send("full", json!({"junit": log("a", case), "junit-2.1": log("b", case), "junit-2.2": log("c", "")}))
        .is(200);
    let outcome = &served.json("status full")["outcome"];
    assert_eq!(json!([outcome["output"]["tests"]["passed"], outcome["failure"]]), json!([2, null]));

    claim(&served, &served.admin, json!({"queue": "q"}));
    send("empty", json!({"junit": log("a", case), "junit-2": log("b", "")})).is(200);
    let failure = &served.json("status empty")["outcome"]["failure"];
    assert_eq!(failure["message"], "the junit report `more/*.xml` shows no test that ran");

    claim(&served, &served.admin, json!({"queue": "q"}));
    let output = json!({"tests": {"passed": 9}, "note": "kept"});
    let finish = json!({"reason": "r", "output": output, "failure": {"message": "crashed"}});
    served.ask("POST /v1/jobs/failed/finish", finish).is(200);
    assert_eq!(served.json("status failed")["outcome"]["output"], json!({"note": "kept"}));
}

#[test]
fn heartbeats_renew_a_lease_but_not_a_timeout() {
    let served = Served::new();
    offer(&served, "worker: q\ntimeout: 5s", &["j"]);
    claim(&served, &served.admin, json!({"queue": "q", "lease": "3s"}));
    eventually(|| served.ask("POST /v1/jobs/j/heartbeat", "").status == 409);
    let failure = &served.json("status j")["outcome"]["failure"];
    assert!(failure["message"].as_str().unwrap().contains("timed out"), "{failure}");
    assert!(
        (1..=5).contains(&events(&served, "id=j&field=/launch/claim/until&after=0").len().saturating_sub(1))
    );
}

#[test]
fn a_lease_outlasts_its_server_and_holds_at_another() {
    let mut served = Served::new();
    offer(&served, "worker: q", &["a", "b"]);
    let wish = json!({"queue": "q", "lease": "2s", "key": "k"});
    assert_eq!(served.json("claim q")["job_id"], "a");
    assert_eq!(claim(&served, &served.admin, wish.clone())["job_id"], "b");
    served.end(Signal::KILL);
    served.ok("finish a --ledger . --reason r");
    std::thread::sleep(Duration::from_millis(2100));
    served.restart();
    assert_eq!(claim(&served, &served.admin, wish)["job_id"], "b");
    finish(&served, &served.admin, "b", json!(1)).is(200);
}

#[test]
fn racing_workers_in_several_processes_get_each_job_once() {
    let served = Served::new();
    offer(&served, "worker: q", &[]);
    let commands = (0..60).flat_map(|n| {
        let job_id = format!("j{n}");
        let create = json!({"type": "create", "job_id": job_id, "capability": "task", "reason": "r"});
        [create, json!({"type": "queue", "job_id": job_id, "reason": "r"})]
    });
    served.ask("POST /v1/commits", json!({"commands": commands.collect::<Vec<_>>()})).is(200);
    let take = |index| match index {
        0 | 1 => served.run("claim q --ledger . --json").json(),
        _ => claim(&served, &served.admin, json!({"queue": "q"})),
    };
    let taken: Vec<String> = std::thread::scope(|scope| {
        let drain = |index| {
            std::iter::from_fn(|| take(index)["job_id"].as_str().map(String::from)).collect::<Vec<_>>()
        };
        let workers: Vec<_> = (0..6).map(|index| scope.spawn(move || drain(index))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert_eq!((taken.len(), taken.iter().collect::<BTreeSet<_>>().len()), (60, 60));
}

#[test]
fn a_waiting_worker_gets_nothing_once_its_token_is_revoked() {
    let served = Served::new();
    let worker = served.token("w", "worker:q");
    claim(&served, &worker, json!({"queue": "q"}));
    let waiting = served.begin(&worker, "POST /v1/claims", r#"{"queue": "q", "wait": "50s"}"#);
    served.ok(&format!("token revoke {worker}"));
    offer(&served, "worker: q", &["j"]);
    Answer::read(waiting).refuses(401, "unauthenticated");
    assert_eq!(served.json("claim q --wait 1m")["job_id"], "j");
}

#[tokio::test]
async fn a_claim_that_is_dropped_leaves_its_job_on_offer_or_under_a_lease() {
    let project = Project::new();
    let jobs = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
    offer(&project, "worker: q", &jobs);
    let service = Service::new(Ledger::open(project.path()).unwrap());
    let client = Client::local(service, Actor::local("w").unwrap());
    let claim = || client.send_async(serde_json::from_value::<ClaimJob>(json!({"queue": "q"})).unwrap());
    assert_eq!(claim().await.unwrap().claim.unwrap().job_id.as_str(), "a");
    // Most claims are over at their first poll. The others are dropped, before or after their commit is sent.
    assert!(jobs[1..].iter().filter(|_| claim().now_or_never().is_none()).count() > 0);
    while claim().await.unwrap().claim.is_some() {}
    assert_eq!(jobs.map(|job| project.json(&format!("status {job}"))["phase"].take()), ["started"; 9]);
}

#[test]
fn a_lease_runs_out_after_a_restart_though_no_worker_comes_back() {
    let mut served = Served::new();
    offer(&served, "worker: q", &["j"]);
    served.end(Signal::KILL);
    served.ok("claim q --lease 1s --ledger .");
    served.restart();
    eventually(|| served.json("status j")["phase"] == "failed");
}

#[test]
fn a_worker_cannot_lower_what_a_run_has_spent() {
    let served = Served::new();
    served.write("chain.yaml", CHAIN);
    served.run("run chain.yaml --id r").exits(5);
    for cost in ["2", "-5"] {
        let job = served.ok("claim q --wait 1m").trim().to_owned();
        served.ok(&format!("heartbeat {job} --audit cost={cost}"));
        finish(&served, &served.admin, &job, json!({"n": 1})).is(200);
    }
    assert_eq!(served.ask("GET /v1/runs/r/result?wait=50", "").is(200)["cost"], 2.0);
}

#[test]
fn a_file_does_not_pass_for_a_declared_folder() {
    let project = Project::new();
    offer(&project, "worker: q\nfiles: {code: src/}", &["j"]);
    project.ok("claim q");
    project.write("mine/main.py", "pass");
    project.fails("finish j --file code=mine/main.py --reason r", 2, "schema-violation");
    project.ok("finish j --file code=mine --reason r");
}
