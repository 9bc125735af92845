use serde_json::json;

use super::*;
use crate::server::Served;

/// `aside` has nothing to do with the report.
const REPORT: &str = r#"
name: report
inputs: {feed: file, tone: {type: string, default: dry}}
outputs: {report: "${{ steps.write.files.report }}"}
steps:
  gather:
    with: {feed: "${{ inputs.feed }}"}
    run: wc -l < feed.txt
  aside: {run: echo aside}
  write:
    needs: gather
    with: {count: "${{ steps.gather.output.text }}", tone: "${{ inputs.tone }}"}
    run: |
      cat > report.md; echo "$JOBLEDGER_JOB" >> report.md
    files: {report: report.md}
"#;

fn with_report() -> Project {
    let project = with_workflow(REPORT);
    project.write("feed.txt", "one\ntwo\n");
    project.ok("run w.yaml --id r --input feed=feed.txt");
    project
}

/// The sorted names of the nodes of one kind.
fn names(trace: &Value, kind: &str) -> Vec<String> {
    let nodes = trace["nodes"].as_array().unwrap().iter().filter(|node| node["kind"] == kind);
    let mut names: Vec<_> = nodes.map(|node| node["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

fn jobs(project: &Project, arguments: &str) -> Vec<String> {
    names(&project.json(&format!("trace {arguments}")), "job")
}

#[test]
fn a_file_leads_to_its_jobs_inputs_versions_and_approvals() {
    let project =
        with_workflow(&REPORT.replace("    needs: gather\n", "    needs: gather\n    approval: required\n"));
    project.write("feed.txt", "one\ntwo\n");
    project.run("run w.yaml --id r --input feed=feed.txt").exits(5);
    project.ok("approve r.write.1 --revision 1 --actor ben --reason 'reads well'");
    project.ok("resume r");
    project.write("renamed.md", project.read("runs/r/report.md"));

    let trace = project.json("trace renamed.md");
    assert_eq!(names(&trace, "job"), ["r.gather.1", "r.write.1"]);
    assert_eq!(names(&trace, "file"), ["feed.txt", "report.md"]);
    assert_eq!(names(&trace, "capability"), ["report.gather", "report.write"]);
    let write = &trace["nodes"][1];
    assert_eq!(write["inputs"]["tone"], "\"dry\"");
    assert_eq!(
        json!([write["approvals"][0]["actor"], write["approvals"][0]["reason"]]),
        json!(["ben", "reads well"])
    );
    let sha256 = trace["nodes"][0]["sha256"].as_str().unwrap();
    for digits in [sha256, &sha256[..12]] {
        assert_eq!(project.json(&format!("trace {digits}")), trace);
    }

    let tree = project.ok("trace renamed.md");
    assert!(tree.contains("\n  made by r.write.1  succeeded, approved by ben, "), "{tree}");
    assert!(tree.contains("\n      input feed.txt ("), "{tree}");
    assert!(project.ok("trace renamed.md --mermaid").contains("  n2 -->|made| n1\n"));
    assert_eq!(project.ok("trace renamed.md --csv").lines().count(), 7);
    assert_eq!(jobs(&project, "r"), ["r.aside.1", "r.gather.1", "r.write.1"]);

    project.write("renamed.md", "edited");
    project.fails("trace renamed.md", 2, "unknown-artifact");
    project.fails("trace nothing", 2, "unknown-job");
}

#[test]
fn what_was_made_from_a_file_is_followed_across_forks_reuse_and_from() {
    let project = with_report();
    project.ok("fork r --from write --id fork");
    project.ok("run w.yaml --id reuser --reuse r --input feed=feed.txt --input tone=warm");
    let digest = "name: digest\ninputs: {last: {type: file, from: {last: report, output: report}}}
steps: {first: {run: echo 1}, second: {needs: first, run: echo 2}}";
    project.write("digest.yaml", digest);
    project.ok("run digest.yaml --id later");
    project.write("other/feed.txt", "unrelated");
    project.ok("run w.yaml --id unrelated --input feed=other/feed.txt");

    let trace = project.json("trace feed.txt --down");
    let made =
        ["fork.write.1", "later.first.1", "later.second.1", "r.gather.1", "r.write.1", "reuser.write.1"];
    assert_eq!(names(&trace, "job"), made);
    assert_eq!(names(&trace, "run"), ["fork", "later", "r", "reuser"]);
    // The fork did this step again, so it owes nothing to the first attempt.
    assert_eq!(names(&project.json("trace r.write.1 --down"), "run"), ["r"]);
    assert_eq!(jobs(&project, "fork"), ["fork.write.1", "r.aside.1", "r.gather.1"]);
    assert!(jobs(&project, "later.second.1").contains(&"r.gather.1".to_owned()));
}

#[test]
fn a_bad_prompt_leads_to_all_that_its_version_made() {
    let project = with_workflow("name: w\nsteps: {ask: {prompt: ask.md}, use: {needs: ask, run: echo used}}");
    project.write("jobledger.yaml", "models: {one: {provider: command, run: [echo, a scripted reply]}}");
    project.write("ask.md", "A bad prompt, {{ 1 + 1 }}.\n");
    project.write("bad.md", "A bad prompt, {{ 1 + 1 }}.\n");
    project.write("windows.md", "\u{feff}A bad prompt, {{ 1 + 1 }}.\r\n");
    project.ok("run w.yaml --id bad");
    project.write("ask.md", "A good prompt.");
    project.ok("run w.yaml --id good");
    let pin = project.json("capability history w.ask")[0]["pin"].take();
    assert_eq!(
        jobs(&project, &format!("{} --down", &pin.as_str().unwrap()[..25])),
        ["bad.ask.1", "bad.use.1"]
    );
    assert!(project.ok("trace bad.use.1").contains("needs bad.ask.1  succeeded, model one"));
    assert_eq!(jobs(&project, "bad.md --down"), ["bad.ask.1", "bad.use.1"]);
    assert_eq!(jobs(&project, "windows.md --down"), ["bad.ask.1", "bad.use.1"]);
    assert_eq!(jobs(&project, "ask.md --down"), ["good.ask.1", "good.use.1"]);
}

#[test]
fn a_file_is_followed_into_and_out_of_small_and_large_folders() {
    for files in [2, 300] {
        let project = with_workflow(&format!(
            "name: w\ninputs: {{notes: file}}\nsteps:\n  a:\n    with: {{notes: '${{{{ inputs.notes }}}}'}}
    run: mkdir out; for n in $(seq {files}); do echo made $n > out/$n; done\n    files: {{out: out}}"
        ));
        for number in 0..files {
            project.write(&format!("notes/{number}"), format!("note {number}"));
        }
        project.ok("run w.yaml --id r --input notes=notes");
        assert_eq!(jobs(&project, "notes/1 --down"), ["r.a.1"]);
        project.write("one", "made 2\n");
        assert_eq!(names(&project.json("trace one"), "file"), ["2", "notes", "out"]);
    }
}

#[test]
fn reworks_loops_and_wide_steps_lose_no_cause() {
    let project = with_workflow(
        r#"name: w
steps:
  draft: {run: 'grep -c feedback || true'}
  judge:
    needs: draft
    with: {n: "${{ steps.draft.output.text }}"}
    run: grep -q '"1'
    on_fail: {rework: draft}
  each: {needs: judge, for_each: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12], run: echo each}
  again: {needs: each, for_each: [1, 2], run: echo again}
  loop: {needs: again, run: echo turn, repeat: {until: turn == 2, max: 3}}"#,
    );
    project.ok("run w.yaml --id r");
    assert_eq!(jobs(&project, "r.draft.2"), ["r.draft.1", "r.draft.2", "r.judge.1"]);
    let causes = jobs(&project, "r.again.2");
    assert!(
        causes.contains(&"r.each.12".to_owned()) && !causes.contains(&"r.again.1".to_owned()),
        "{causes:?}"
    );
    assert_eq!(
        jobs(&project, "r.each.12 --down"),
        ["r.again.1", "r.again.2", "r.each.12", "r.loop.1", "r.loop.2"]
    );
    assert!(jobs(&project, "r.loop.2").contains(&"r.loop.1".to_owned()));

    let cut = project.run("trace r --limit 4 --json");
    assert_eq!((cut.json()["nodes"].as_array().unwrap().len(), &cut.json()["truncated"]), (4, &json!(true)));
    assert!(cut.stderr.contains("raise --limit"));
}

#[test]
fn jobs_outside_runs_are_followed_by_their_needs_until_one_is_erased() {
    let served = Served::new();
    for (job, needs) in [("a", json!([])), ("b", json!(["a"])), ("c\"]", json!(["b"]))] {
        served.write("contract.json", json!({"capability": "label", "needs": needs}).to_string());
        served.ok(&format!("create {job} --file contract.json --reason new"));
        served.ok(&format!("approve {job} --revision 1 --reason fine"));
        served.ok(&format!("queue {job} --reason ready"));
        served.ok(&format!("start {job} --revision 1 --reason go"));
        served.ok(&format!("finish {job} --reason done"));
    }
    assert_eq!(jobs(&served, "a --down"), ["a", "b", "c\"]"]);
    assert!(served.ok("trace a --down --mermaid").contains("n3[\"c#34;#93;<br>succeeded"));
    served.ok("erase b --reason asked");
    assert_eq!(column(&served.json("trace c\"]")["nodes"], "erased"), json!([null, true]));
}

#[test]
fn bytes_that_were_made_twice_lead_to_the_users_of_both_times() {
    let project = with_workflow("name: w\nsteps: {make: {run: echo bad > o.txt, files: {o: o.txt}}}");
    project.write(
        "u.yaml",
        "name: u\ninputs: {o: file}\nsteps: {eat: {with: {o: '${{ inputs.o }}'}, run: cat o.txt}}",
    );
    project.write("o.txt", "bad\n");
    project.ok("run w.yaml --id first");
    project.ok("run u.yaml --id user --input o=o.txt");
    project.ok("run w.yaml --id second");
    let pin = project.json("capability history w.make")[0]["pin"].take();
    let made = jobs(&project, &format!("{} --down", pin.as_str().unwrap()));
    assert_eq!(made, ["first.make.1", "second.make.1", "user.eat.1"]);
    assert_eq!(jobs(&project, "second --down"), ["second.make.1"]);
}

#[test]
fn a_step_without_a_job_hides_no_cause() {
    let project = with_workflow(
        r#"name: w
steps:
  a: {run: echo a}
  empty: {needs: a, for_each: "${{ [] }}", run: echo never}
  after_empty: {needs: empty, with: {a: "${{ steps.a.output.text }}"}, run: cat}
  skipped: {needs: a, if: "false", run: echo never}
  other: {run: echo other}
  after_skipped: {needs_any: [skipped, other], with: {a: "${{ steps.a.output.text }}"}, run: cat}"#,
    );
    project.ok("run w.yaml --id r");
    for job in ["r.after_empty.1", "r.after_skipped.1"] {
        assert!(jobs(&project, job).contains(&"r.a.1".to_owned()), "{job}");
        assert!(jobs(&project, "r.a.1 --down").contains(&job.to_owned()), "{job}");
    }
}
