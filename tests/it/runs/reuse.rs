//! `run --reuse`.

use jobledger::engine::Fork;

use super::*;
use crate::server::Served;
use crate::support::Project;

impl Rig {
    /// The jobs that a run which reuses `source` pays for.
    async fn paid(&self, run_id: &str, source: &str, body: &str) -> String {
        let before = self.called().len();
        self.start(NewRun { id: Some(id(run_id)), reuse: Some(id(source)), ..new_run(body) }).await;
        self.called()[before..].join(" ")
    }
}

/// Ten steps, each of which is given what the one before it was.
fn chain(ninth: &str) -> String {
    let mut body = "steps:\n  s1: {worker: echo, gate: output.n > 1, on_fail: {rework: s1}}\n".to_owned();
    for step in 2..=10 {
        let words = if step == 9 { ninth } else { "usual" };
        let last = step - 1;
        body += &format!(
            "  s{step}: {{worker: echo, needs: s{last}, with: {{words: {words}, last: '${{{{ steps.s{last}.output }}}}'}}}}\n"
        );
    }
    body
}

#[tokio::test]
async fn editing_the_ninth_step_of_ten_pays_for_two_and_what_was_reused_can_be_reused() {
    let rig = Rig::new();
    rig.run(&chain("first")).await;
    assert_eq!(rig.paid("r2", "r", &chain("second")).await, "s9.1 s10.1");
    assert_eq!(rig.paid("r3", "r2", &chain("second")).await, "");
    let status = engine::run_status(rig.ledger(), &id("r3")).unwrap();
    assert_eq!((status.state, status.reuse), (RunState::Succeeded, Some(id("r2"))));
    assert_eq!(status.steps["s1"].reused, [id("r.s1.1"), id("r.s1.2")]);
    assert_eq!(status.steps["s10"].job_id, Some(id("r2.s10.1")));

    let fork = Fork { id: Some(id("f")), from: "s10".into(), lineup: None };
    rig.checked(rig.engine.fork(&id("r3"), fork).await.unwrap().drive(Drive::default()).await.unwrap());
    assert_eq!(rig.called().last().unwrap(), "s10.1");
}

#[tokio::test]
async fn a_result_is_taken_once_and_never_by_a_step_that_must_run() {
    let body = |samples: &str| {
        format!(
            "steps:
  sample: {{worker: echo, for_each: {samples}, concurrency: 1}}
  fresh: {{worker: echo, needs: sample, reuse: false}}
  judged: {{worker: echo, needs: fresh, gate: output.n > 5}}
finally:
  tidy: {{worker: echo}}"
        )
    };
    let rig = Rig::new();
    rig.run(&body("[0, 0]")).await;
    assert_eq!(rig.paid("r2", "r", &body("[0, 0, 0]")).await, "sample.1 fresh.1 judged.1 tidy.1");
}

#[tokio::test]
async fn work_that_polls_or_follows_a_wait_looks_at_the_world_again() {
    let body = "steps:
  plain: {worker: echo}
  poll: {worker: echo, needs: plain, repeat: {until: turn == 2, max: 2, every: 1ms}}
  rollout: {needs: poll, wait: 1ms}
  smoke: {worker: echo, needs: rollout}";
    let rig = Rig::new();
    rig.run(body).await;
    assert_eq!(rig.paid("r2", "r", body).await, "poll.1 poll.2 smoke.1");
}

#[test]
fn a_check_of_the_workspace_sees_an_edit_that_was_made_between_the_runs() {
    let project = Project::new();
    project.write("w.yaml", "steps: {test: {run: cat a.txt, workdir: src, gate: output.text == 'sound'}}");
    project.write("src/a.txt", "sound");
    project.ok("run w.yaml --id r");
    project.write("src/a.txt", "broken");
    assert_eq!(project.run("run w.yaml --id r2 --reuse r --json").json()["state"], "failed");
}

const FILES: &str = "name: files
outputs: {text: '${{ steps.write.files.text }}'}
steps:
  write: {run: echo $JOBLEDGER_JOB > a.txt, files: {text: a.txt}}
  copy: {needs: write, with: {text: '${{ steps.write.files.text }}'}, run: cp a.txt $JOBLEDGER_WORKSPACE/out/, write_scope: [out/]}
  look: {needs: copy, run: cat a.txt, workdir: out}";

#[test]
fn reused_files_are_the_runs_own_and_its_source_cannot_be_erased() {
    let project = Project::new();
    project.write("w.yaml", FILES);
    project.write("out/.keep", "");
    project.ok("run w.yaml --id r");
    project.fails("run w.yaml --reuse q", 2, "unknown-run");
    assert!(project.run("run w.yaml --id r2 --reuse r").exits(0).stderr.contains("reused r.write.1"));
    assert_eq!(project.read("runs/r2/a.txt"), "r.write.1\n");

    let attempts = project.json("attempts r2");
    let jobs: Value =
        attempts.as_array().unwrap().iter().map(|one| json!([one["job_id"], one["reused"]])).collect();
    assert_eq!(jobs, json!([["r.write.1", true], ["r2.copy.1", null], ["r2.look.1", null]]));
    assert!(project.ok("status r2").contains("reuses r"));
    project.ok("replay r2");
    assert_eq!(project.run("erase r --reason private --json").json()["error"]["forks"], json!(["r2"]));
}

#[test]
fn a_caller_reuses_only_a_run_that_they_may_read() {
    let served = Served::new();
    served.write(
        "w.yaml",
        "name: w\noutputs: {a: '${{ steps.a.files.a }}'}\nsteps:\n  a: {run: date > a, files: {a: a}}",
    );
    served.ok("workflow add w.yaml --reason r");
    served.ok("run w --id theirs");
    let mut starter = Project::empty();
    starter.env = served.env.clone();
    starter.env.push(("JOBLEDGER_TOKEN", served.token("ben", "run:w")));
    starter.fails("run w --reuse theirs", 2, "unknown-run");
    starter.ok("run w --id first");
    assert_eq!(starter.json("run w --id second --reuse first")["steps"]["a"]["reused"], json!(["first.a.1"]));
    assert_eq!(starter.read("runs/second/a"), starter.read("runs/first/a"));
}
