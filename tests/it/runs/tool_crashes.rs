//! A loop of ten turns whose process ends at every point, and is then resumed.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::Project;

const TURNS: usize = 10;

/// Notes the work that `$1` names, and waits to be killed if it is the work in the file `victim`.
const NOTE: &str = r#"echo "$1" >> work/done
if [ "$(cat work/victim 2>/dev/null)" = "$1" ]; then rm work/victim; touch work/waiting; exec sleep 600; fi"#;

/// The last reply is a checksum of the whole conversation.
const MODEL: &str = r#"sum=$(cksum); sh note.sh "turn $JOBLEDGER_TURN"
if [ "$JOBLEDGER_TURN" = 10 ]; then echo "{\"content\": \"$sum\"}"; exit; fi
echo "{\"calls\": [{\"id\": \"c$JOBLEDGER_TURN\", \"name\": \"square\", \"arguments\": {\"n\": $JOBLEDGER_TURN}}]}""#;

const WORKFLOW: &str = r#"
name: squares
outputs: {answer: "${{ steps.ask.output.text }}"}
steps:
  ask:
    prompt: Square the numbers.
    tools:
      - name: square
        description: Squares a number.
        input: {n: integer}
        workdir: .
        write_scope: [work]
        run: [sh, -c, 'sh note.sh "call $0"; echo $(($0 * $0))', "${{ inputs.n }}"]"#;

fn project() -> Project {
    let project = Project::new();
    prepare(&project);
    project
}

pub fn prepare(project: &Project) {
    let model =
        json!({"provider": "command", "run": ["sh", "-c", "cd \"$0\"; . ./model.sh", project.path()]});
    project.write("jobledger.yaml", json!({"models": {"scripted": model}}).to_string());
    project.write("workflow.yaml", WORKFLOW);
    project.write("model.sh", MODEL);
    project.write("note.sh", NOTE);
    project.write("work/done", "");
}

/// `turn 1`, `call 1`, and so on to the last turn.
fn all_work() -> Vec<String> {
    let pairs = (1..=TURNS).flat_map(|number| [format!("turn {number}"), format!("call {number}")]);
    pairs.take(2 * TURNS - 1).collect()
}

fn work_done(project: &Project) -> Vec<String> {
    project.read("work/done").lines().map(String::from).collect()
}

/// Resumes the run `r`, which must replay, and returns its outputs.
fn resumed(project: &Project) -> Value {
    let outputs = project.json("resume r")["outputs"].take();
    assert_eq!(project.json("replay r")["agrees"], true);
    outputs
}

pub fn uninterrupted_outputs() -> Value {
    project().json("run workflow.yaml --id r")["outputs"].take()
}

/// Kills the driver while it does the work `victim`, and returns the resumed run's outputs. Only that work may be
/// done twice.
pub fn kill_and_resume(project: &Project, victim: &str) -> Value {
    project.write("work/victim", victim);
    let mut command = project.command("run workflow.yaml --id r");
    let mut driver = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !project.path().join("work/waiting").exists() {
        assert_eq!(driver.try_wait().unwrap(), None, "the run ended before {victim}");
        std::thread::sleep(Duration::from_millis(5));
    }
    driver.kill().unwrap();
    driver.wait().unwrap();

    let outputs = resumed(project);
    let mut work = all_work();
    work.insert(work.iter().position(|done| done == victim).unwrap(), victim.to_owned());
    assert_eq!(work_done(project), work);
    outputs
}

#[test]
fn a_kill_during_any_turn_or_call_repeats_only_that_one() {
    let expected = uninterrupted_outputs();
    for victim in all_work() {
        assert_eq!(kill_and_resume(&project(), &victim), expected, "after a kill in {victim}");
    }
}

/// A kill leaves the start of the log, so each start is tried. That includes those which end within a commit.
#[test]
fn a_log_that_ends_after_any_event_leads_to_the_same_result_and_repeats_nothing_recorded() {
    let whole = project();
    let expected = whole.json("run workflow.yaml --id r")["outputs"].take();
    let events = whole.ok("log --json");
    let events: Vec<Value> = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let segment = fs::read_dir(whole.path().join(".jobledger/log")).unwrap().next().unwrap().unwrap();
    let log = fs::read_to_string(segment.path()).unwrap();
    let lines: Vec<&str> = log.split_inclusive('\n').collect();

    let started = events.iter().position(|event| event["type"] == "run_started").unwrap();
    // The events after the last whole commit do not count.
    let last_committed =
        |index: usize| events[..=index].iter().rposition(|event| event["end"].is_u64()).unwrap();
    let cuts: Vec<usize> =
        (started..events.len()).filter(|index| last_committed(*index) >= started).collect();
    let recorded_at = |index: usize| {
        events[..=last_committed(index)].iter().filter(|event| event["type"] == "finished").count()
    };
    assert_eq!(
        cuts.iter().map(|index| recorded_at(*index)).collect::<BTreeSet<_>>(),
        (0..2 * TURNS).collect()
    );

    try_each(&cuts, |&index| {
        let project = Project::empty();
        prepare(&project);
        project.write(&format!(".jobledger/log/{}", segment.file_name().display()), lines[..=index].concat());
        project.write(".jobledger/lock", "");
        assert_eq!(resumed(&project), expected, "after event {}", index + 1);
        assert_eq!(work_done(&project), all_work()[recorded_at(index)..], "after event {}", index + 1);
    });
}

/// Tries every case, several at a time, since a run spends much of its time waiting for the disk and its programs.
fn try_each<T: Sync>(cases: &[T], try_one: impl Fn(&T) + Sync) {
    const AT_ONCE: usize = 4;
    std::thread::scope(|scope| {
        for first in 0..AT_ONCE {
            let try_one = &try_one;
            scope.spawn(move || cases.iter().skip(first).step_by(AT_ONCE).for_each(try_one));
        }
    });
}
