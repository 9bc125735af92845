//! Live output: `logs`, `run --stream` and the API, while jobs work and after they have ended.

mod models;
mod spending;

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::server::Served;
use crate::support::{Project, Ran};

const SECRET: &str = "sk-made-up-0123456789";

/// A workflow whose steps run these scripts. In them, `await NAME` waits for [`release`].
pub fn scripted(project: &Project, top_level: Value, steps: &[(&str, &str)]) {
    let helper = r#"await() { until [ -e "$JOBLEDGER_WORKSPACE/sync/$1" ]; do sleep 0.02; done; }"#;
    let mut workflow = top_level;
    for (name, script) in steps {
        workflow["steps"][name]["run"] = format!("{helper}\n{script}").into();
        workflow["steps"][name]["write_scope"] = json!(["sync/"]);
    }
    project.write("w.yaml", workflow.to_string());
}

pub fn release(project: &Project, name: &str) {
    project.write(&format!("sync/{name}"), "");
}

/// A command at work, which is killed if its test fails.
pub struct Background(Child);

impl Background {
    pub fn start(project: &Project, line: &str) -> Self {
        Self(project.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn signal(&self, name: &str) {
        let sent = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.0.id())).status();
        assert!(sent.unwrap().success());
    }

    /// Reads just as much of standard output as `expected` is long.
    #[track_caller]
    fn prints(&mut self, expected: &str) {
        let mut printed = vec![0; expected.len()];
        self.0.stdout.as_mut().unwrap().read_exact(&mut printed).unwrap();
        assert_eq!(String::from_utf8_lossy(&printed), expected);
    }

    /// The rest of what it prints, and how it ends.
    pub fn finish(mut self) -> Ran {
        let stdout = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        let stderr = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        Ran { status: self.0.wait().unwrap().code().unwrap_or(-1), stdout, stderr }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[track_caller]
pub fn until(holds: impl Fn() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    panic!("it never came to be");
}

/// Waits until `logs` with these arguments has `text`.
#[track_caller]
pub fn until_logged(project: &Project, arguments: &str, text: &str) {
    until(|| project.run(&format!("logs {arguments}")).stdout.contains(text));
}

fn live_files(project: &Project) -> Vec<Vec<u8>> {
    let entries = std::fs::read_dir(project.path().join(".jobledger/live")).into_iter().flatten();
    entries.filter_map(|entry| std::fs::read(entry.unwrap().path()).ok()).collect()
}

/// `driver` runs a workflow, and `reader` follows it. They may be one project.
pub fn follow_from_live_to_stored(driver: &Project, reader: &Project) {
    let first = "printf 'one\\ntw'; await a; echo o; await b; echo three; echo aside >&2";
    scripted(driver, json!({"steps": {"b": {"needs": "a"}}}), &[("a", first), ("b", "printf quick")]);
    let run = Background::start(driver, "run w.yaml --id r");
    until_logged(reader, "r", "tw");
    assert_eq!(reader.ok("logs r.a.1"), "stdout | one\nstdout | tw\n");

    let mut follower = Background::start(reader, "logs r -f");
    follower.prints("r.a.1 stdout | one\nr.a.1 stdout | tw");
    release(driver, "a");
    follower.prints("o\n");
    release(driver, "b");
    let rest = follower.finish().exits(0).stdout;
    let mut lines: Vec<_> = rest.lines().collect();
    // A command's two streams have no order between them.
    lines[..2].sort_unstable();
    assert_eq!(lines, ["r.a.1 stderr | aside", "r.a.1 stdout | three", "r.b.1 stdout | quick"]);
    run.finish().exits(0);
    assert_eq!(reader.ok("logs r.a.1 --only stdout -f"), "one\ntwo\nthree\n");
}

#[test]
fn another_process_follows_a_run_with_no_gap_and_no_repeat() {
    let project = Project::new();
    follow_from_live_to_stored(&project, &project);
    assert_eq!(live_files(&project).len(), 0);
}

#[test]
fn a_client_follows_a_run_through_its_server() {
    let served = Served::new();
    follow_from_live_to_stored(&served, &served);
}

#[test]
fn a_follower_gets_what_a_cancelled_job_prints_as_it_stops() {
    let project = Project::new();
    scripted(&project, json!({}), &[("a", "trap 'await b; echo bye; exit 1' TERM; echo hi; await a")]);
    let run = Background::start(&project, "run w.yaml --id r");
    until_logged(&project, "r", "hi");
    project.ok("cancel r -m over");
    let mut followers =
        ["r", "r.a.1"].map(|id| Background::start(&project, &format!("logs {id} -f --only stdout")));
    followers[0].prints("r.a.1 | hi\n");
    followers[1].prints("hi\n");
    release(&project, "b");
    assert_eq!(followers.map(|follower| follower.finish().exits(0).stdout), ["r.a.1 | bye\n", "bye\n"]);
    run.finish().exits(1);
}

#[test]
fn a_secret_is_masked_even_if_it_comes_in_two_parts() {
    let mut project = Project::new();
    project.env.push(("API_KEY", SECRET.into()));
    let script = r#"printf 'key %s' "${KEY:0:9}"; await a; echo "${KEY:9} and on"; await b"#;
    scripted(&project, json!({"steps": {"a": {"env": {"KEY": {"from": "API_KEY"}}}}}), &[("a", script)]);
    project.write("jobledger.yaml", "grants: {secrets: [API_KEY]}");
    let run = Background::start(&project, "run w.yaml --id r --stream");
    until_logged(&project, "r", "key");
    assert_eq!(project.ok("logs r.a.1 --only stdout"), "key \n");
    release(&project, "a");
    until_logged(&project, "r", "and on");
    assert_eq!(project.ok("logs r.a.1 --only stdout"), "key [secret API_KEY] and on\n");
    assert!(!String::from_utf8_lossy(&live_files(&project).concat()).contains(&SECRET[..9]));
    release(&project, "b");
    let streamed = run.finish().exits(0).stderr;
    assert!(streamed.contains("r.a.1 stdout | key [secret API_KEY] and on\n"), "{streamed}");
}

#[test]
fn output_cannot_drive_a_terminal_or_pass_for_another_jobs() {
    let project = Project::new();
    let script =
        r"printf '\033[31mred\033[0m\033]0;title\007\n10%%\r20%%\r\nr.b.1 stdout | \342\200\256ok\377\n'";
    scripted(&project, json!({}), &[("a", script)]);
    project.ok("run w.yaml --id r");
    let expected = "r.a.1 stdout | red\nr.a.1 stdout | 10%\nr.a.1 stdout | 20%\n\
        r.a.1 stdout | r.b.1 stdout | \\u{202e}ok\u{fffd}\n";
    assert_eq!(project.ok("logs r"), expected);
    assert!(project.json("logs r")["text"].as_str().unwrap().starts_with("\u{1b}[31mred"));
}

#[test]
fn stream_prints_each_jobs_output_before_its_end_and_a_resume_does_not_repeat_it() {
    let project = Project::new();
    let steps = json!({"steps": {"b": {"needs": "a", "approval": "required", "output": {"n": "integer"}}}});
    scripted(&project, steps, &[("a", "printf first"), ("b", r#"echo '{"n": 2}'"#)]);
    let streamed = project.run("run w.yaml --id r --stream").exits(5).stderr;
    let (before, after) = streamed.split_once("r.a.1 stdout | first\n").expect(&streamed);
    assert!(!before.contains("succeeded") && after.contains("succeeded"), "{streamed}");

    project.ok("approve r.b.1 --revision 1 -m fine");
    let resumed = project.run("resume r --stream --quiet --json").exits(0);
    assert_eq!(resumed.stderr, "r.b.1 output | {\"n\":2}\n");
    assert_eq!(resumed.json()["state"], "succeeded");
}

#[test]
fn a_flood_is_bounded_and_its_reader_is_told_what_is_missing() {
    let project = Project::new();
    let flood =
        r#"for n in $(seq 12); do seq -f "$n %.0f" 100000 >&2; sleep 0.3; done; await a; echo end >&2"#;
    scripted(&project, json!({}), &[("a", flood)]);
    let run = Background::start(&project, "run w.yaml --id r");
    until_logged(&project, "r --json", "\\n12 1");
    assert!(live_files(&project).concat().len() < 6 << 20);
    assert!(project.ok("logs r --json").contains(r#""text":"\n[… "#));
    release(&project, "a");
    run.finish().exits(0);
    assert!(project.ok("logs r.a.1 --only stderr").ends_with("12 100000\nend\n"));
}

#[test]
fn small_pages_add_up_to_the_whole_while_a_job_ends_between_them() {
    let served = Served::new();
    scripted(&served, json!({}), &[("a", "seq -f '潮 %.0f' 40; await a; echo end")]);
    let run = Background::start(&served, "run w.yaml --id r");
    until_logged(&served, "r", "潮 40");
    let mut run = Some(run);
    let mut read = String::new();
    let mut after = String::new();
    loop {
        let reply = served.ask(&format!("GET /v1/logs/r?max_bytes=9&wait=50{after}"), "");
        let page: Value = serde_json::from_str(&reply.body).unwrap();
        read.extend(page["entries"].as_array().unwrap().iter().map(|entry| entry["text"].as_str().unwrap()));
        if page["done"] == true {
            break;
        }
        after = format!("&after={}", page["next"].as_str().unwrap());
        if let Some(run) = run.take_if(|_| read.contains("潮 20")) {
            release(&served, "a");
            run.finish().exits(0);
        }
    }
    assert_eq!(read, (1..=40).map(|n| format!("潮 {n}\n")).collect::<String>() + "end\n");
    assert_eq!(served.ask("GET /v1/logs/r?after=nonsense", "").status, 400);
    served.fails("logs absent", 2, "unknown-job");
}

/// The driver of the run `r`, once its job has printed a line.
fn driver_in_mid_job(project: &Project) -> Background {
    scripted(
        project,
        json!({}),
        &[("a", "case $JOBLEDGER_JOB in *.1) printf '%s %s\\n' last words; await a;; esac")],
    );
    let run = Background::start(project, "run w.yaml --id r");
    until_logged(project, "r", "last words");
    run
}

/// Cancels the run `r`, and kills its driver before that has stored the job's logs.
fn kill_in_mid_cancel(project: &Project) {
    let run = driver_in_mid_job(project);
    run.signal("STOP");
    project.ok("cancel r -m over");
}

/// `count_live` says how many parts of live output the store has.
pub fn keep_what_a_kill_cut_off(project: &Project, count_live: impl Fn() -> usize) {
    drop(driver_in_mid_job(project));
    assert_eq!((project.ok("logs r").as_str(), count_live()), ("r.a.1 stdout | last words\n", 1));
    // A database notices the end of a driver a moment late.
    until(|| project.run("resume r").status == 0);
    assert_eq!((project.ok("logs r").as_str(), count_live()), ("r.a.1 stdout | last words\n", 0));
    project.ok("replay r");
}

pub fn erase_what_a_kill_left(project: &Project, count_live: impl Fn() -> usize) {
    kill_in_mid_cancel(project);
    until(|| project.run("erase r -m private").status == 0);
    let erased = project.run("logs r").exits(0);
    assert_eq!((erased.stdout.as_str(), erased.stderr.as_str(), count_live()), ("", "r has no logs\n", 0));
}

#[test]
fn what_a_job_had_printed_when_a_kill_cut_it_off_becomes_its_logs() {
    let project = Project::new();
    keep_what_a_kill_cut_off(&project, || live_files(&project).len());
}

#[test]
fn a_cancel_after_a_kill_keeps_what_the_job_had_printed() {
    let project = Project::new();
    drop(driver_in_mid_job(&project));
    until(|| project.json("status r")["abandoned"] == true);
    project.ok("cancel r -m over");
    assert_eq!(
        (project.ok("logs r").as_str(), live_files(&project).len()),
        ("r.a.1 stdout | last words\n", 0)
    );
    assert_eq!(project.json("status r.a.1")["phase"], "cancelled");
    project.ok("replay r");
    project.ok("verify");
}

#[test]
fn an_erasure_removes_live_output_too() {
    let project = Project::new();
    erase_what_a_kill_left(&project, || live_files(&project).len());
}

#[test]
fn the_next_job_with_live_output_removes_that_of_closed_jobs() {
    let project = Project::new();
    kill_in_mid_cancel(&project);
    assert_eq!(live_files(&project).len(), 1);
    let _run = Background::start(&project, "run w.yaml --id later");
    until_logged(&project, "later", "last words");
    until(|| live_files(&project).len() == 1);
}
