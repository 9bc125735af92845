//! Questions, timers and signals, as people and programs use them.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use jobledger::api::{AnswerQuestion, Client, Service, SignalRun};
use jobledger::contract::{Actor, Id, RunState};
use jobledger::engine::{Drive, Engine, NewRun, Resume, Runner};
use jobledger::ledger::{Ledger, Options};
use jobledger::value::Time;
use jobledger::workflow::{Workflow, run::RunStatus};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::server::{Served, eventually};
use crate::support::Project;

const QUESTION: &str = "
outputs: {minutes: '${{ steps.length.output.minutes }}'}
steps:
  length:
    ask: How many minutes for {{ topic }}?
    with: {topic: tides}
    output: {minutes: {type: integer, maximum: 60}, code: {type: string, default: none}}
";

const TWO_SIGNALS: &str = "
outputs: {got: ['${{ steps.first.output.n }}', '${{ steps.second.output.n }}']}
steps:
  gate: {ask: 'Ready?'}
  first: {needs: gate, wait: {signal: paid}, output: {n: integer}}
  second: {needs: first, wait: {signal: paid}, output: {n: integer}}
";

/// Starts the run `r` of a workflow, which must be left waiting.
fn start(project: &Project, body: &str) -> Value {
    project.write("w.yaml", format!("name: w\n{body}"));
    project.run("run w.yaml --id r --json").exits(5).json()
}

#[track_caller]
fn assert_replays(project: &Project) {
    assert_eq!(project.json("replay r")["agrees"], true);
    project.ok("verify");
}

/// A ledger whose clock moves only when it is told to.
struct Clocked {
    engine: Engine,
    micros: Arc<AtomicI64>,
    _folder: tempfile::TempDir,
}

impl Clocked {
    fn new() -> Self {
        let micros = Arc::new(AtomicI64::new("2027-01-01T00:00:00Z".parse::<Time>().unwrap().micros()));
        let read = micros.clone();
        let clock = Arc::new(move || Time::from_micros(read.load(Ordering::SeqCst)));
        let folder = tempfile::tempdir().unwrap();
        let actor = Actor::local("aiko").unwrap();
        let ledger =
            Ledger::init_with(folder.path(), &actor, Options { clock, ..Options::default() }).unwrap();
        let engine = Engine::new(ledger.clone(), Runner::new(ledger).unwrap(), actor);
        Self { engine, micros, _folder: folder }
    }

    fn pass_hours(&self, hours: i64) {
        self.micros.fetch_add(hours * 3_600_000_000, Ordering::SeqCst);
    }

    fn client(&self) -> Client {
        Client::local(Service::new(self.engine.ledger().clone()), Actor::local("ben").unwrap())
    }

    async fn run(&self, body: &str) -> RunStatus {
        let workflow = Arc::new(Workflow::parse(&format!("name: w\n{body}")).unwrap());
        self.engine.run(NewRun { id: Some(id("r")), ..NewRun::new(workflow) }).await.unwrap()
    }

    async fn resume(&self, resume: Resume) -> RunStatus {
        let driver = self.engine.resume(&id("r"), resume).await.unwrap();
        let status = driver.drive(Drive::default()).await.unwrap();
        assert_eq!(jobledger::engine::replay(self.engine.ledger(), &id("r"), None).unwrap().divergence, None);
        status
    }

    async fn signal(&self, n: u64) {
        let request =
            SignalRun { run_id: id("r"), name: "paid".into(), output: Some(json!({"n": n})), key: None };
        self.client().send_async(request).await.unwrap();
    }

    fn audit(&self, job: &str) -> Value {
        self.engine.ledger().job(&id(job)).unwrap().contract().unwrap()["audit"].clone()
    }
}

fn id(text: &str) -> Id {
    Id::new(text).unwrap()
}

#[test]
fn an_answer_is_typed_checked_and_recorded_once_in_its_givers_name() {
    let project = Project::new();
    let status = start(&project, QUESTION);
    assert_eq!(status["questions"], json!({"r.length.1": {"question": "How many minutes for tides?"}}));
    for command in ["review r.length.1", "status r.length.1"] {
        let shown = project.ok(command);
        assert!(shown.contains("How many minutes for tides?"), "{shown}");
        assert!(shown.contains("jobledger answer r.length.1 "), "{shown}");
    }

    let error = project.fails("answer r.length.1 minutes=90", 2, "schema-violation");
    assert_eq!(error["message"], "/output/minutes: 90 is greater than the maximum of 60");
    assert!(error["hint"].as_str().unwrap().contains("minutes (integer, at most 60)"), "{error}");
    project.fails("answer r.length.1 minutes=15 cod=x", 2, "schema-violation");
    for slip in ["r", "r.length"] {
        let error = project.fails(&format!("answer {slip} minutes=15"), 2, "unknown-job");
        assert_eq!(error["hint"], "name the question's job: r.length.1");
    }
    project.fails("answer r.length.1", 2, "schema-violation");
    project.fails("finish r.length.1 --reason forged", 4, "wrong-layer");

    let answer = "answer r.length.1 minutes=15 code=007 --key k --actor ben";
    assert_eq!(project.json(answer), project.json(answer));
    project.fails("answer r.length.1 minutes=16 --key k --actor ben", 4, "key-reused");
    project.fails("answer r.length.1 minutes=16", 4, "wrong-phase");
    let job = project.json("status r.length.1");
    assert_eq!(job["outcome"]["output"], json!({"minutes": 15, "code": "007"}));
    assert_eq!(job["snapshots"].as_array().unwrap().last().unwrap()["actor"], "ben");
    assert_eq!(project.json("resume r")["outputs"], json!({"minutes": 15}));
    assert_replays(&project);
}

#[test]
fn only_the_policys_approvers_answer() {
    let project = Project::new();
    project.write("policy.yaml", "approval: {approvers: [chie]}");
    project.ok("policy set policy.yaml --reason r");
    start(&project, QUESTION);
    project.fails("answer r.length.1 minutes=15", 4, "not-approver");
    project.ok("answer r.length.1 minutes=15 --actor chie");
}

#[test]
fn a_declared_file_starts_as_the_input_at_its_path() {
    let body = "
outputs: {kept: '${{ steps.edit.files.kept }}', edited: '${{ steps.edit.files.edited }}'}
steps:
  write: {run: 'echo one > a.md; echo two > b.md', files: {a: a.md, b: b.md}}
  edit:
    needs: write
    ask: Is {{ a }} right?
    with: {a: '${{ steps.write.files.a }}', b: '${{ steps.write.files.b }}'}
    files: {kept: a.md, edited: b.md}
";
    let served = Served::new();
    assert_eq!(start(&served, body)["questions"]["r.edit.1"]["question"], "Is one\n right?");
    served.write("mine.md", "three\n");
    served.fails("answer r.edit.1 --file other=mine.md", 2, "schema-violation");
    let mut answer = served.command("answer r.edit.1 --file edited=mine.md");
    assert!(
        answer.env("JOBLEDGER_TOKEN", served.token("ben", "approver")).output().unwrap().status.success()
    );
    served.ok("resume r --out out --wait");
    assert_eq!([served.read("out/a.md"), served.read("out/b.md")], ["one\n", "three\n"]);
}

#[tokio::test]
async fn after_its_timeout_a_question_takes_its_default_or_fails_and_with_none_it_stays() {
    let rig = Clocked::new();
    let body = "
concurrency: 1
steps:
  lenient: {ask: 'A?', timeout: 2h, default: {n: 10}}
  strict: {ask: 'B?', timeout: 3h, on_fail: continue}
  patient: {ask: 'C?'}
";
    let status = rig.run(body).await;
    assert_eq!((status.state, status.questions.len()), (RunState::Waiting, 3));
    assert_eq!(status.due, Some("2027-01-01T02:00:00Z".parse().unwrap()));

    rig.pass_hours(24 * 365);
    let late = rig.client().send_async(AnswerQuestion::new(&id("r.lenient.1"), json!({"n": 1}))).await;
    assert_eq!(late.unwrap_err().message(), "the time to answer r.lenient.1 has passed");
    let status = rig.resume(Resume::default()).await;
    assert_eq!(status.steps["lenient"].output, json!({"n": 10}));
    assert_eq!(rig.audit("r.lenient.1"), json!({"timed_out": true, "took_default": true}));
    assert_eq!(
        status.steps["strict"].failure.as_deref(),
        Some("no answer came in time (its timeout is 3h), and the step has no `default`")
    );
    assert_eq!(rig.audit("r.strict.1"), json!({"timed_out": true}));
    assert_eq!(status.waiting, [id("r.patient.1")]);
}

#[tokio::test]
async fn a_resume_finds_the_timers_that_are_over() {
    let rig = Clocked::new();
    let body = "
inputs: {day: {type: string, default: '2027-01-02'}, minutes: {type: integer, default: 60}}
steps:
  hour: {wait: '${{ inputs.minutes }}m'}
  day: {needs: hour, wait: {until: '${{ inputs.day }}T09:00:00+09:00'}}
";
    assert_eq!(rig.run(body).await.due, Some("2027-01-01T01:00:00Z".parse().unwrap()));
    assert_eq!(rig.resume(Resume::default()).await.waiting, [id("r.hour.1")]);
    rig.pass_hours(1);
    let due = "2027-01-02T00:00:00Z".parse().unwrap();
    assert_eq!(rig.resume(Resume::default()).await.due, Some(due));
    let timed = rig.engine.ledger().timed_jobs().unwrap();
    assert_eq!(
        timed.iter().map(|job| (job.job_id.as_str(), job.due)).collect::<Vec<_>>(),
        [("r.day.1", due)]
    );
    rig.pass_hours(23);
    assert_eq!(rig.resume(Resume::default()).await.state, RunState::Succeeded);
    assert_eq!(rig.engine.ledger().timed_jobs().unwrap(), []);
}

#[tokio::test]
async fn a_time_that_cannot_be_read_fails_its_step() {
    let body =
        "inputs: {at: {type: string, default: soon}}\nsteps: {nap: {wait: {until: '${{ inputs.at }}'}}}";
    let status = Clocked::new().run(body).await;
    assert_eq!(status.state, RunState::Failed);
    assert_eq!(
        status.steps["nap"].failure.as_deref(),
        Some("`until`: `soon` is not an RFC 3339 time (write it as 2027-01-31T14:05:00Z)")
    );
}

#[test]
fn run_stays_for_short_waits_and_leaves_a_long_one() {
    let project = Project::new();
    let body = "steps:\n  a: {wait: 200ms}\n  b: {needs: a, wait: 200ms}\n  c: {needs: b, wait: {until: '2099-01-01T00:00:00Z'}}";
    project.write("w.yaml", format!("name: w\n{body}"));
    let ran = project.run("run w.yaml --id r").exits(5);
    for told in [ran.stdout, ran.stderr] {
        assert!(told.contains("waits until 2099-01-01 00:00:00"), "{told}");
    }
    assert_eq!(project.json("status r")["waiting"], json!(["r.c.1"]));
    assert_replays(&project);
}

#[test]
fn early_signals_are_kept_once_and_go_to_the_waits_in_order() {
    let project = Project::new();
    start(&project, TWO_SIGNALS);
    let error = project.fails("signal r payed", 2, "unknown-signal");
    assert_eq!(error["hint"], "the run waits for: paid");
    project.write("bad.json", r#"{"n": "one"}"#);
    project.fails("signal r paid --output bad.json", 2, "schema-violation");

    project.write("1.json", r#"{"n": 73100173101}"#);
    project.write("2.json", r#"{"n": 73100173102}"#);
    for _ in 0..2 {
        project.ok("signal r paid --output 1.json --key one");
    }
    project.ok("answer r.gate.1");
    assert_eq!(
        project.run("resume r --json").exits(5).json()["waits"],
        json!({"r.second.1": {"signal": "paid"}})
    );
    project.ok("signal r paid --output 2.json");
    assert_eq!(project.json("resume r")["outputs"], json!({"got": [73100173101_u64, 73100173102_u64]}));
    project.ok("signal r paid --output 1.json --key one");
    project.fails("signal r paid --output 1.json", 4, "run-closed");
    assert_replays(&project);

    let has_values = || project.ok("log --json").contains("7310017310");
    assert!(has_values());
    project.ok("erase r --reason asked");
    assert!(!has_values());
    project.ok("verify");
}

#[tokio::test]
async fn a_signal_beats_a_timeout_only_if_it_came_first() {
    let body = "steps: {pay: {wait: {signal: paid}, timeout: 2h, default: {n: 0}}}";
    for (hours, n) in [(1, 7), (3, 0)] {
        let rig = Clocked::new();
        rig.run(body).await;
        rig.pass_hours(hours);
        rig.signal(7).await;
        rig.pass_hours(24);
        assert_eq!(rig.resume(Resume::default()).await.steps["pay"].output, json!({"n": n}));
    }
}

#[tokio::test]
async fn a_rework_withdraws_an_open_wait_and_uses_no_signal_twice() {
    let rig = Clocked::new();
    rig.run("steps:\n  a: {wait: {signal: paid}}\n  b: {needs: a, ask: 'Right?'}").await;
    rig.signal(1).await;
    assert_eq!(rig.resume(Resume::default()).await.waiting, [id("r.b.1")]);
    let rework = Resume { rework: vec!["a".into()], reason: "again".into(), budget: None };
    assert_eq!(rig.resume(rework).await.waiting, [id("r.a.2")]);
    rig.signal(2).await;
    let status = rig.resume(Resume::default()).await;
    assert_eq!(status.steps["a"].output, json!({"n": 2}));
    assert_eq!(status.waiting, [id("r.b.2")]);
}

#[test]
fn each_turn_of_a_loop_in_an_included_workflow_takes_one_signal() {
    let project = Project::new();
    let poll = "
name: poll
outputs: {n: '${{ steps.next.output.n }}'}
steps:
  next: {wait: {signal: tick}, output: {n: integer}, repeat: {until: output.n == 3, max: 5}}
";
    project.write("poll.yaml", poll);
    start(&project, "outputs: {n: '${{ steps.poll.output.n }}'}\nsteps: {poll: {workflow: poll.yaml}}");
    for n in 1..=4 {
        project.run_with_input("signal r tick --output -", &json!({"n": n}).to_string()).exits(0);
    }
    let status = project.json("resume r");
    assert_eq!(status["outputs"], json!({"n": 3}));
    assert_eq!(status["steps"]["poll.next"]["jobs"].as_array().unwrap().len(), 3);
    assert_replays(&project);
}

#[test]
fn a_cancel_withdraws_a_question_and_finally_may_wait() {
    let served = Served::new();
    start(&served, "steps: {go: {ask: 'Go?'}}\nfinally: {cool: {wait: 100ms}}");
    served.ok("cancel r --reason enough");
    served.fails("answer r.go.1", 4, "wrong-phase");
    let status = served.ask("GET /v1/runs/r/result?wait=50", "").is(200);
    assert_eq!([&status["state"], &status["steps"]["cool"]["state"]], ["cancelled", "succeeded"]);
    assert_replays(&served);
}

#[test]
fn a_server_that_was_killed_ends_timers_and_wakes_for_answers_and_signals() {
    let mut served = Served::new();
    let source = "name: w\nsteps:\n  nap: {wait: 2s}\n  ask: {needs: nap, ask: 'Go?'}\n  pay: {needs: ask, wait: {signal: paid}}";
    served.ask("POST /v1/runs", json!({"run_id": "r", "definition": {"source": source}})).is(201);
    eventually(|| served.json("status r")["state"] == "waiting");
    served.end(Signal::KILL);
    served.restart();

    let status = served.ask("GET /v1/runs/r/result?wait=50", "").is(200);
    assert_eq!(status["questions"], json!({"r.ask.1": {"question": "Go?"}}));
    assert_eq!(served.ask("GET /v1/questions", "").is(200)["jobs"][0]["job_id"], "r.ask.1");
    served.ask("POST /v1/jobs/r.ask.1/answer", json!({"output": {"text": "yes"}})).is(200);
    assert_eq!(served.ask("GET /v1/runs/r?wait=50", "").is(200)["waiting"], json!(["r.pay.1"]));
    served.ask("POST /v1/runs/r/signal", json!({"name": "paid"})).is(200);
    assert_eq!(served.ask("GET /v1/runs/r/result?wait=50", "").is(200)["state"], "succeeded");
    assert_replays(&served);
}

#[test]
fn the_console_lists_a_question_and_takes_its_answer_from_a_form() {
    let served = Served::new();
    start(&served, QUESTION);
    assert!(served.ask("GET /", "").body.contains("How many minutes for tides?"));
    let page = served.ask("GET /jobs/r.length.1", "").body;
    let field = regex::Regex::new(r#"<input name="(field-\d)" inputmode"#).unwrap();
    let minutes = field.captures(&page).unwrap()[1].to_owned();
    let post = "POST /jobs/r.length.1\nSec-Fetch-Site: same-origin";

    let refused = served.ask(post, format!("action=answer&{minutes}=90"));
    assert_eq!(refused.status, 400, "{}", refused.body);
    assert!(refused.body.contains("greater than the maximum") && refused.body.contains(r#"value="90""#));
    assert_eq!(served.ask(post, format!("action=answer&{minutes}=15")).status, 303);
    assert_eq!(served.json("status r.length.1")["outcome"]["output"], json!({"minutes": 15, "code": "none"}));
    assert!(!served.ask("GET /", "").body.contains("How many minutes"));
}

#[test]
fn a_timeout_passes_on_no_file_that_breaks_its_schema() {
    let project = Project::new();
    for (content, exit_status) in [("[]", 0), ("{}", 1)] {
        let draft = json!({"run": format!("echo '{content}' > c.json"), "files": {"c": "c.json"}});
        let edit = "{needs: draft, ask: Mend it., with: {c: '${{ steps.draft.files.c }}'}, timeout: 10ms, \
            default: {}, files: {c: {path: c.json, schema: {type: array}}}}";
        project.write("w.yaml", format!("steps:\n  draft: {draft}\n  edit: {edit}"));
        project.run(&format!("run w.yaml --id r{exit_status} --wait")).exits(exit_status);
    }
    assert!(project.ok("status r1.edit.1").contains("does not fit its schema"));
}

#[test]
fn a_signal_names_only_whole_files_that_are_stored() {
    let project = Project::new();
    let note = "{type: object, properties: {doc: {type: object, properties: {path: {default: x.txt}}}}}";
    start(&project, &format!("steps: {{a: {{wait: {{signal: s}}, output: {note}}}}}"));
    let sha256 = jobledger::value::Digest::of("text");
    project.write("part.json", json!({"doc": {"sha256": sha256}}).to_string());
    project.write("whole.json", json!({"doc": {"path": "x.txt", "sha256": sha256, "size": 9}}).to_string());
    project.fails("signal r s --output whole.json", 2, "unknown-artifact");

    project.write("x.txt", "text");
    project.ok("artifact put x.txt");
    project.fails("signal r s --output part.json", 2, "bad-input");
    project.ok("signal r s --output whole.json");
    project.ok("resume r");
    assert_eq!(project.json("status r.a.1")["outcome"]["output"]["doc"]["size"], 4);
}

#[test]
fn a_time_that_could_not_be_stored_is_refused() {
    assert!("9999-12-31T23:59:59-01:00".parse::<Time>().is_err());
    let last: Time = "9999-12-31T23:59:59Z".parse().unwrap();
    assert_eq!(last.to_string().parse::<Time>().unwrap(), last);
}
