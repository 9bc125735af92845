//! `jobledger prune`, and the `retention` that a server applies.

use serde_json::json;

use super::*;
use crate::server::{Served, eventually};

const PRUNE: &str = "prune --older-than 1ms --reason old";

/// Its runs have no outputs, so no `from` could want them.
const CHORE: &str = r#"
name: chore
inputs: {word: string}
steps:
  a:
    env: {WORD: "${{ inputs.word }}"}
    run: |
      echo "$WORD"; seq -f "$WORD %g" 4000 > long.txt
      echo '{"tokens": 10, "cost": 0.5}' >> "$JOBLEDGER_AUDIT"
    files: {long: long.txt}
  b: {needs: a, run: echo b}
"#;

fn with_chores(runs: &[&str]) -> Project {
    let project = project();
    project.write("chore.yaml", CHORE);
    for run in runs {
        project.ok(&format!("run chore.yaml --id {run} --input word=SECRET-{run}"));
    }
    project
}

fn ids(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[test]
fn old_runs_and_jobs_lose_their_values_and_leave_the_lists_and_their_spend_stays() {
    let project = with_chores(&["r1", "r2"]);
    finish(&project, "closed", "--input topic=SECRET-job");
    start(&project, "open", "--input topic=tides");
    fill_index(&project, "other");
    let usage = project.json("usage --by workflow,capability,model,actor");
    project.write("before", project.ok("checkpoint"));
    assert_eq!(project.json("prune --older-than 1h --reason old")["runs"], json!([]));

    let events = project.json("verify")["events"].take();
    let mut planned = project.json("prune --older-than 1ms --dry-run");
    assert_eq!(project.json("verify")["events"], events);
    let pruning = project.json(PRUNE);
    planned["dry_run"] = json!(false);
    assert_eq!(planned, pruning);
    assert_eq!(pruning["runs"], json!(["r2", "r1"]));
    assert_eq!(pruning["jobs"].as_array().unwrap().len(), 31);

    assert_eq!(holders(&project, "SECRET"), [] as [PathBuf; 0]);
    for _ in 0..2 {
        assert_eq!(project.json("runs"), json!([]));
        assert_eq!(ids(&project.json("jobs"), "job_id"), json!(["open"]));
        let run = &project.json("runs --pruned --workflow chore")[0];
        assert_eq!(json!([run["state"], run["actor"], run["cost"]]), json!(["succeeded", "aiko", 0.5]));
        assert_eq!(project.json("usage --by workflow,capability,model,actor"), usage);
        assert_eq!(project.json("verify --checkpoint before")["unfinished_erasures"], json!([]));
        remove_index(&project);
    }
    assert!(project.ok("log closed").contains("reads well"));
    assert_eq!(project.json(PRUNE)["events"], 0);
}

#[test]
fn pruning_frees_the_space_of_sealed_segments() {
    let project = Project::new();
    let ledger = Ledger::open(project.path()).unwrap();
    for number in 0..500 {
        let noise: String = (0..300).map(|_| format!("{:032x}", rand::random::<u128>())).collect();
        ledger.commit(closed_job(&format!("j{number}"), json!({"text": noise}))).unwrap();
    }
    eventually(|| segments(&project, "jsonl").len() == 1);
    let stored = || segments(&project, "zst").iter().map(|path| path.metadata().unwrap().len()).sum::<u64>();
    let before = stored();
    assert!(project.json(PRUNE)["bytes"].as_u64() > Some(4_500_000));
    assert!(stored() < before / 10, "{} of {before}", stored());
    assert!(ledger.verify().unwrap().index);
}

#[test]
fn one_workflow_can_be_pruned_and_a_slip_in_its_name_is_refused() {
    let project = with_chores(&["r1"]);
    project.write("w.yaml", "name: w\nsteps: {a: {run: echo a}}");
    project.ok("run w.yaml --id other");
    finish(&project, "job", "");
    project.fails(&format!("{PRUNE} --workflow chroe"), 2, "unknown-workflow");
    project.fails("prune --older-than 1ms", 2, "bad-input");
    project.fails("prune --older-than soon --reason old", 2, "bad-input");
    let pruning = project.json(&format!("{PRUNE} --workflow chore"));
    assert_eq!((&pruning["runs"], &pruning["jobs"]), (&json!(["r1"]), &json!([])));
}

#[test]
fn what_a_fork_a_reuse_or_an_open_job_needs_stays() {
    let project = with_chores(&["forked", "reused", "needed", "free"]);
    project.write("asks.yaml", CHORE.replace("run: echo b}", "approval: required, run: echo b}"));
    project.run("run asks.yaml --id open --reuse reused --input word=SECRET-reused").exits(5);
    project.ok("fork forked --from b --id fork");
    project.write("late.json", json!({"capability": "label", "needs": ["needed.a.1"]}).to_string());
    project.ok("create late --file late.json --reason new");

    let pruning = project.json(PRUNE);
    assert_eq!(pruning["runs"], json!(["fork", "free", "forked"]));
    assert_eq!(ids(&pruning["kept"], "id"), json!(["needed", "reused"]));
    assert_eq!(ids(&pruning["kept"], "cause"), json!(["needs", "fork"]));
    project.ok("approve open.b.1 --revision 1 --actor ben --reason fine");
    project.ok("resume open");
    project.ok("replay open");
    assert_eq!(project.json(PRUNE)["runs"], json!(["open", "reused"]));
    project.ok("verify");
}

#[test]
fn what_a_future_from_would_read_stays() {
    let project = project();
    let count = "name: count\ninputs: {n: {type: integer, default: 0, from: {last: count, output: n}}}
outputs: {n: '${{ inputs.n + 1 }}'}\nsteps: {one: {gate: 'true'}}";
    project.write("count.yaml", count);
    for run in ["a", "b", "c"] {
        project.ok(&format!("run count.yaml --id {run}"));
    }
    let report = "name: report\ninputs: {all: {type: array, from: {all: count, since: 7d, output: n}}}
steps: {one: {gate: 'true'}}";
    assert_eq!(project.json("prune --older-than 1ms --dry-run")["runs"], json!(["b", "a"]));
    project.write("report.yaml", report);
    project.ok("workflow add report.yaml --reason weekly");
    assert_eq!(ids(&project.json(PRUNE)["kept"], "cause"), json!(["from", "from", "from"]));

    project.write("report.yaml", "name: report\nsteps: {one: {gate: 'true'}}");
    project.ok("workflow add report.yaml --reason 'reads nothing'");
    assert_eq!(project.json(PRUNE)["runs"], json!(["b", "a"]));
    assert_eq!(project.json("run count.yaml")["outputs"]["n"], 4);
}

#[test]
fn a_pruning_that_was_interrupted_is_completed_by_the_next() {
    let project = with_chores(&["r1", "r2"]);
    // A folder in the place of a part of live output cannot be removed, so the pruning stops before its last step.
    let key = &jobledger::value::Digest::of("r1").to_string()[..24];
    let obstacle = project.write(&format!(".jobledger/live/{key}.{key}.0/x"), "");
    project.fails(PRUNE, 1, "io");
    assert_eq!(project.json("verify")["unfinished_erasures"], json!(["r1", "r2"]));
    std::fs::remove_dir_all(obstacle.parent().unwrap()).unwrap();
    assert_eq!(project.json("prune --older-than 1y --reason again")["runs"], json!(["r1", "r2"]));
    assert_eq!(project.json("verify")["unfinished_erasures"], json!([]));
    assert_eq!(holders(&project, "SECRET"), [] as [PathBuf; 0]);
}

#[test]
fn a_server_prunes_once_its_settings_say_so() {
    let served = Served::start(with_chores(&["r1"]), "");
    served.write("w.yaml", "name: w\nsteps: {a: {gate: 'true'}}");
    served.ok("run w.yaml --id longer");
    served.write("jobledger.yaml", "retention: {older_than: 1s, workflows: {w: 1y}, reason: policy 7}");
    eventually(|| ids(&served.json("runs"), "run_id") == json!(["longer"]));
    let erased = served.ok("log r1 --type erased");
    assert!(erased.contains("retention") && erased.contains("policy 7"), "{erased}");

    let project = with_chores(&[]);
    project.write("jobledger.yaml", "retention: {reason: none}");
    assert!(project.run("run chore.yaml --input word=a").exits(2).stderr.contains("gives no age"));
}
