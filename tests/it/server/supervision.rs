//! What runs in a process, and what wakes it: parked runs, the host's cap, orders and faults.

use std::process::Stdio;

use jobledger::{contract::Id, ledger::Ledger};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::{Value, json};

use super::{Answer, Served, eventually};
use crate::support::Project;

const WAITS: &str = "steps: {a: {run: 'true', approval: required}}";

fn start(served: &Served, run_id: &str, source: &str) -> Answer {
    served.ask("POST /v1/runs", json!({"run_id": run_id, "definition": {"source": source}}))
}

fn at_rest(served: &Served, run_id: &str) -> Value {
    served.ask(&format!("GET /v1/runs/{run_id}?wait=50"), "").is(200)
}

fn approve(served: &Served, job_id: &str) {
    served.ask(&format!("POST /v1/jobs/{job_id}/approve"), json!({"revision": 1, "reason": "fine"})).is(200);
}

/// A step that runs until the project has a file `go/now`.
fn until_go(project: &Project) -> String {
    project.write("go/not-yet", "");
    format!(
        "{{run: 'echo at work; until test -e {}/go/now; do sleep 0.02; done', read_scope: [go]}}",
        project.path().display()
    )
}

#[test]
fn only_runs_at_work_count_towards_the_limit() {
    let served = Served::start(Project::new(), "--max-runs 1");
    for run_id in ["w1", "w2", "w3"] {
        start(&served, run_id, WAITS).is(201);
        assert_eq!(at_rest(&served, run_id)["state"], "waiting");
    }
    start(&served, "busy", &format!("steps: {{a: {}}}", until_go(&served))).is(201);
    start(&served, "more", WAITS).refuses(503, "busy");
    served.ask("GET /v1/runs/more", "").refuses(404, "unknown-run");

    // A parked run is never refused. It waits for its turn.
    approve(&served, "w1.a.1");
    served.write("go/now", "");
    assert_eq!(at_rest(&served, "w1")["state"], "succeeded");
    start(&served, "more", WAITS).is(201);
}

#[test]
fn a_run_that_only_waits_has_no_driver_until_its_approval_wakes_it() {
    let served = Served::new();
    start(&served, "r", WAITS).is(201);
    assert_eq!(at_rest(&served, "r")["attended"], true);
    assert!(!Ledger::open(served.path()).unwrap().has_driver(&Id::new("r").unwrap()).unwrap());
    approve(&served, "r.a.1");
    assert_eq!(at_rest(&served, "r")["state"], "succeeded");
}

#[test]
fn runs_that_are_approved_at_once_take_turns_under_the_hosts_cap() {
    let project = Project::new();
    project.write("jobledger.yaml", "limits: {host_jobs: 1}");
    project.write("turns/.keep", "");
    let served = Served::start(project, "");
    let script = "mkdir turns/mine && sleep 0.02 && rmdir turns/mine";
    let source =
        format!("steps: {{a: {{run: '{script}', workdir: ., write_scope: [turns], approval: required}}}}");
    let run_ids: Vec<_> = (0..12).map(|number| format!("r{number}")).collect();
    let mut approvals = Vec::new();
    for run_id in &run_ids {
        start(&served, run_id, &source).is(201);
        at_rest(&served, run_id);
        approvals.push(
            json!({"type": "approve", "job_id": format!("{run_id}.a.1"), "revision": 1, "reason": "fine"}),
        );
    }
    served.ask("POST /v1/commits", json!({"commands": approvals})).is(200);
    for run_id in &run_ids {
        assert_eq!(at_rest(&served, run_id)["state"], "succeeded");
    }
}

#[test]
fn a_server_takes_over_a_terminals_waiting_run_unless_it_is_unconfined_or_was_stopped() {
    let served = Served::start(Project::new(), "--unconfined");
    served.write("waits.yaml", WAITS);
    served.run("run waits.yaml --id cron --ledger .").exits(5);
    served.run("run waits.yaml --id loose --ledger . --unconfined").exits(5);
    served.write("busy.yaml", format!("steps: {{a: {}}}", until_go(&served)));
    let mut stopped =
        served.command("run busy.yaml --id stopped --ledger . -q").stdout(Stdio::null()).spawn().unwrap();
    eventually(|| served.run("status stopped.a.1 --json").json()["phase"] == "started");
    kill_process(Pid::from_child(&stopped), Signal::INT).unwrap();
    assert_eq!(stopped.wait().unwrap().code(), Some(1));

    for (run_id, is_attended) in [("cron", true), ("loose", false)] {
        let status = served.ok(&format!("status {run_id} --ledger ."));
        assert_eq!(status.contains("jobledger resume"), !is_attended, "{status}");
        approve(&served, &format!("{run_id}.a.1"));
    }
    // The documented `resume` after an approval sees the run through, whichever process drives it.
    served.ok("resume cron --ledger .");
    assert_eq!(at_rest(&served, "loose")["state"], "waiting");
    assert_eq!(at_rest(&served, "stopped")["state"], "interrupted");

    served.run("run waits.yaml --id unwatched --ledger .").exits(5);
    approve(&served, "unwatched.a.1");
    assert_eq!(at_rest(&served, "unwatched")["state"], "succeeded");
    // The server neither loosens the run nor vouches for the name that the terminal gave.
    assert_eq!(served.json("show unwatched.a.1")["launch"]["sandbox"], "landlock");
    let events = served.ask("GET /v1/events?id=unwatched&type=run_decided", "").is(200)["events"].take();
    assert!(events.as_array().unwrap().iter().all(|event| event["authenticated"] != true), "{events}");
}

#[test]
fn a_rework_is_taken_during_a_backoff_whichever_process_drives_the_run() {
    let served = Served::new();
    let source =
        "steps: {a: {run: '[ $JOBLEDGER_JOB != $JOBLEDGER_RUN.a.1 ]', retry: {times: 1, backoff: 1h}}}";
    let source = |run_id: &str| source.replace("$JOBLEDGER_RUN", run_id);
    for (run_id, ledger) in [("here", ""), ("elsewhere", "--ledger .")] {
        start(&served, run_id, &source(run_id)).is(201);
        eventually(|| served.run(&format!("status {run_id}.a.2")).status == 0);
        let status = served.json(&format!("resume {run_id} --rework a --reason now {ledger}"));
        assert_eq!([&status["state"], &status["reworks"]], [&json!("succeeded"), &json!(1)]);
        served.ok(&format!("replay {run_id}"));
    }
}

#[test]
fn of_two_starts_with_one_key_and_different_inputs_one_is_refused() {
    let served = Served::new();
    for round in 0..20 {
        let begin = |n: u32| {
            let source = "{inputs: {n: integer}, steps: {a: {worker: q}}}";
            let start =
                json!({"key": format!("k{round}"), "inputs": {"n": n}, "definition": {"source": source}});
            served.begin(&served.admin, "POST /v1/runs", &start.to_string())
        };
        let mut answers = [begin(1), begin(2)].map(Answer::read);
        answers.sort_by_key(|answer| answer.status);
        let [taken, refused] = answers;
        taken.is(201);
        refused.refuses(409, "key-reused");
    }
}

#[test]
fn a_run_goes_on_by_itself_once_its_disk_has_room_again() {
    // SAFETY: ignoring a signal installs no handler. The server inherits this, so a write past its limit only fails.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let served = Served::new();
    start(&served, "r", &format!("steps: {{a: {}, b: {{needs: a, run: 'true'}}}}", until_go(&served)))
        .is(201);
    // A job is started before its command is, which needs room for its folder.
    eventually(|| served.run("logs r.a.1").stdout.contains("at work"));
    let server = Some(Pid::from_child(&served.server));
    let no_room = Rlimit { current: Some(0), maximum: None };
    let room = prlimit(server, Resource::Fsize, no_room).unwrap();
    served.write("go/now", "");
    let create = json!({"job_id": "probe", "capability": "x", "reason": "r"});
    assert_eq!(served.ask("POST /v1/jobs", create).status / 100, 5);
    assert_eq!(served.ask("GET /v1/runs/r?wait=1", "").is(200)["state"], "running");

    prlimit(server, Resource::Fsize, room).unwrap();
    let status = at_rest(&served, "r");
    assert_eq!([&status["state"], &status["steps"]["a"]["jobs"]], [&json!("succeeded"), &json!(["r.a.1"])]);
}

#[test]
fn a_terminal_that_waits_ends_the_lease_of_a_worker_that_has_died() {
    let project = Project::new();
    project.write("w.yaml", "steps: {a: {worker: q}}");
    let mut waiting = project.command("run w.yaml --id r --wait -q").stdout(Stdio::null()).spawn().unwrap();
    eventually(|| project.run("status r.a.1").status == 0);
    project.ok("claim q --lease 100ms");
    eventually(|| project.run("status r.a.2").status == 0);
    project.ok("claim q");
    project.ok("finish r.a.2 --reason done");
    assert!(waiting.wait().unwrap().success());
}

#[test]
fn a_run_shows_the_same_lines_through_a_server_as_on_a_folder() {
    let source =
        "steps: {a: {run: 'true'}, b: {needs: a, worker: q}, c: {needs: a, run: 'true', approval: required}}";
    let served = Served::new();
    for project in [&Project::new(), &*served] {
        project.write("w.yaml", source);
        let lines = |command: &str| -> Vec<String> {
            let shown = project.run(command).exits(5).stderr;
            let is_time = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
            shown
                .lines()
                .map(|line| {
                    line.split_whitespace().filter(|word| !is_time(word)).collect::<Vec<_>>().join(" ")
                })
                .collect()
        };
        let waiting = ["b waiting r.b.1 is in the queue q", "c waiting r.c.1 needs an approval"];
        assert_eq!(
            lines("run w.yaml --id r"),
            [&["run r", "a started", "a succeeded"], &waiting[..]].concat()
        );
        assert_eq!(lines("resume r"), [&["run r"], &waiting[..]].concat());
    }
}

#[test]
fn a_tokens_rework_leaves_a_terminals_run_as_confined_as_it_was() {
    let served = Served::start(Project::new(), "--unconfined");
    let steps = format!("a: {}, b: {{needs: a, run: 'true', approval: required}}", until_go(&served));
    served.write("w.yaml", format!("steps: {{{steps}}}"));
    let mut terminal =
        served.command("run w.yaml --id r --ledger . -q").stdout(Stdio::null()).spawn().unwrap();
    eventually(|| served.run("status r.a.1 --json").json()["phase"] == "started");
    let kim = served.token("kim", "admin");
    served.ask_as(&kim, "POST /v1/runs/r/resume", json!({"rework": ["a"], "reason": "again"})).is(200);
    served.write("go/now", "");
    assert_eq!(terminal.wait().unwrap().code(), Some(5));
    approve(&served, "r.b.1");
    assert_eq!(at_rest(&served, "r")["state"], "succeeded");
    assert_eq!(served.json("show r.b.1")["launch"]["sandbox"], "landlock");
    assert_eq!(served.ask("GET /v1/events?id=r.b.1&limit=1", "").is(200)["events"][0]["actor"], "kim");
}

#[test]
fn a_takeover_that_fails_interrupts_the_run_and_says_why() {
    let served = Served::new();
    served.write("w.yaml", WAITS);
    served.write("place/.keep", "");
    served.run("run w.yaml --id r --workspace place --ledger .").exits(5);
    std::fs::remove_dir_all(served.path().join("place")).unwrap();
    approve(&served, "r.a.1");
    let status = at_rest(&served, "r");
    assert_eq!(status["state"], "interrupted");
    assert!(status["report"].as_str().unwrap().contains("as the workspace"), "{status}");
    served.write("place/.keep", "");
    served.ok("resume r");
    served.ok("replay r");
}

#[test]
fn a_run_in_a_backoff_takes_no_place_and_outlasts_any_number_of_crashes() {
    let mut served = Served::start(Project::new(), "--max-runs 1");
    start(&served, "r", "steps: {a: {run: 'false', retry: {times: 1, backoff: 1h}}}").is(201);
    eventually(|| served.run("status r.a.2").status == 0);
    eventually(|| start(&served, "other", WAITS).status == 201);
    let revision =
        |served: &Served| served.ask("GET /v1/runs?limit=1", "").is(200)["runs"][0]["revision"].as_u64();
    for _ in 0..5 {
        let before = revision(&served).unwrap();
        served.end(Signal::KILL);
        served.restart();
        eventually(|| revision(&served) == Some(before + 2));
    }
    assert_eq!(served.json("status r")["state"], "running");
}
