//! The run commands, with real processes as steps.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Project, Ran};

const PUBLISH: &str = "name: publish
inputs: {title: {type: string, default: tides}}
outputs: {draft: '${{ steps.write.files.draft }}'}
steps:
  write:
    run: [sh, '${{ assets }}/write.sh', '${{ inputs.title }}']
    assets: [write.sh]
    files: {draft: draft.md}
    write_scope: [calls/]
  publish:
    needs: [write]
    approval: required
    with: {draft: '${{ steps.write.files.draft }}'}
    run: [sh, '${{ assets }}/publish.sh']
    assets: [publish.sh]
    write_scope: [dist/]
    on_fail: [{rework: write}]
";

/// Its first job notes its grandchild, which holds standard output, and never ends.
const HANG: &str = r#"name: hang
steps:
  work:
    run: |
      case $JOBLEDGER_JOB in *.1) sleep 600 & echo $! > "$JOBLEDGER_WORKSPACE/pids/.new"; cd "$JOBLEDGER_WORKSPACE/pids"; mv .new child; wait;; esac
      printf %s "$JOBLEDGER_KEY"
    write_scope: [pids/]
"#;

fn publishing() -> Project {
    let project = Project::empty();
    project.write("w.yaml", PUBLISH);
    project.write(
        "write.sh",
        r#"echo "$1 $JOBLEDGER_JOB" | tee -a "$JOBLEDGER_WORKSPACE/calls/log" > draft.md"#,
    );
    project.write("publish.sh", r#"cp draft.md "$JOBLEDGER_WORKSPACE/dist/""#);
    project
}

fn spawn(project: &Project, line: &str) -> Child {
    project.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finished(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

#[track_caller]
fn until(holds: impl Fn() -> bool) {
    assert!(
        (0..6000).any(|_| holds() || (std::thread::sleep(std::time::Duration::from_millis(10)), false).1)
    );
}

#[test]
fn a_run_waits_with_the_command_that_approves_and_then_uses_the_bytes_that_it_pinned() {
    let project = publishing();
    let waiting = project.run("run w.yaml --id r --out result").exits(5);
    assert!(waiting.stderr.contains("publish  waiting      r.publish.1 needs an approval\n"), "{waiting:?}");
    assert!(
        waiting.stdout.ends_with("  jobledger review r.publish.1\n  jobledger resume r --out result\n"),
        "{waiting:?}"
    );
    let status = project.json("status r");
    assert_eq!(
        [&status["state"], &status["waiting"], &status["steps"]["write"]["job_id"]],
        [&json!("waiting"), &json!(["r.publish.1"]), &json!("r.write.1")]
    );

    project.write("publish.sh", "exit 1");
    project.write("w.yaml", PUBLISH.replace("approval: required", ""));
    project.fails("run w.yaml --id r", 4, "run-differs");
    project.write("w.yaml", "steps: [");
    project.ok("approve r.publish.1 --revision 1 --reason fine");
    assert_eq!(project.json("resume r")["files"], json!(["runs/r/draft.md"]));
    assert_eq!(
        ["dist/draft.md", "runs/r/draft.md", "calls/log"].map(|name| project.read(name)),
        ["tides r.write.1\n"; 3]
    );
    assert_eq!(
        (&project.json("replay r")["agrees"], &project.json("runs")[0]["state"]),
        (&json!(true), &json!("succeeded"))
    );
}

#[test]
fn wait_stays_for_an_approval_from_another_process_and_a_second_driver_is_told_who_has_the_run() {
    let project = publishing();
    let driver = spawn(&project, "run w.yaml --id r --wait --json");
    until(|| project.run("status r.publish.1").status == 0);
    assert!(
        project.fails("resume r", 4, "run-held")["message"]
            .as_str()
            .unwrap()
            .contains(&driver.id().to_string())
    );
    project.ok("reject r.publish.1 --revision 1 --reason dull");
    until(|| project.run("approve r.publish.2 --revision 1 --reason better").status == 0);
    assert_eq!(finished(driver).exits(0).json()["reworks"], 1);

    let attempts = project.json("attempts r write --out tries");
    assert_eq!(
        [&attempts[0]["reason"], &attempts[1]["reason"]],
        ["step write is ready", "sent back by publish"]
    );
    assert_eq!(project.read("tries/write.1/files/draft.md"), "tides r.write.1\n");
    assert_eq!(
        project.run("fork r --from publish --id f --json").exits(5).json()["steps"]["write"]["job_id"],
        "r.write.2"
    );
}

#[test]
fn no_process_is_left_after_ctrl_c_a_kill_or_a_cancel() {
    for (signal, state) in
        [(Some(Signal::INT), "interrupted"), (Some(Signal::KILL), "running"), (None, "cancelled")]
    {
        let project = Project::empty();
        project.write("w.yaml", HANG);
        let driver = spawn(&project, "run w.yaml --id r");
        until(|| project.path().join("pids/child").exists());
        match signal {
            Some(signal) => kill_process(Pid::from_child(&driver), signal).unwrap(),
            None => drop(project.ok("cancel r --reason enough")),
        }
        finished(driver).exits(if signal == Some(Signal::KILL) { -1 } else { 1 });
        let stat = format!("/proc/{}/stat", project.read("pids/child").trim());
        until(|| std::fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z ")));
        assert_eq!(project.json("status r")["state"], state);
        if signal.is_some() {
            let work = &project.json("resume r")["steps"]["work"];
            assert_eq!([&work["job_id"], &work["output"]["text"]], ["r.work.2", "r.work.1"]);
        }
    }
}

#[test]
fn a_halt_shows_the_log_and_a_rework_with_a_reason_lifts_it() {
    let project = Project::empty();
    let plan = "steps:
  try:
    run: 'grep -q please || { echo no manners >&2; exit 3; }'
    on_fail: [{halt: ask nicely}]";
    let halted = project.run_with_input("run - --id r", plan).exits(5).stdout;
    assert!(halted.contains("\nask nicely\n\ntry failed: ") && halted.contains("no manners"), "{halted}");
    project.fails("resume r --rework tyr --reason please", 2, "unknown-step");
    assert_eq!(project.json("resume r --rework try --reason please")["state"], "succeeded");

    project.write("edited.yaml", plan.replace("{halt: ask nicely}", "continue"));
    let differs = project.run("replay r --workflow edited.yaml --json").exits(1).json();
    assert_eq!(differs["divergence"]["step"], "try");
}

#[test]
fn a_megabyte_of_shell_syntax_arrives_as_it_is_and_nothing_runs() {
    let project = Project::empty();
    let text =
        "'\"`touch \"$JOBLEDGER_WORKSPACE/out/ran\"`$(touch \"$JOBLEDGER_WORKSPACE/out/ran\")${{ 1 }}\n"
            .repeat(12_000);
    project.write("value.txt", &text);
    project.write("w.yaml", "inputs: {value: {type: file}}\nsteps:
  read: {run: [cat, '${{ inputs.value }}']}
  pass: {needs: [read], run: cat, with: {text: '${{ steps.read.output.text }}'}, output: {type: object}, write_scope: [out/]}");
    assert!(
        project.json("run w.yaml --input value=value.txt")["steps"]["pass"]["output"]["text"]
            == text.trim_end()
    );
    assert!(text.len() > 1_000_000 && !project.path().join("out/ran").exists());
}

#[test]
fn a_first_run_reads_its_workflow_from_a_pipe_and_says_that_it_waits_for_a_worker() {
    let waiting = Project::empty().run_with_input("run /dev/stdin --id r", "steps: {a: {worker: outside}}");
    let said = waiting.exits(5).stdout;
    assert!(said.contains("no worker has claimed r.a.1") && said.contains("jobledger show r.a.1"), "{said}");
}

#[test]
fn bad_input_starts_no_run() {
    let project = publishing();
    project.write("bad.yaml", "steps: {a: {run: 'true', needs: [b]}}");
    project.fails("run bad.yaml", 2, "bad-workflow");
    assert_eq!(project.fails("run w.yaml --input titel=x", 2, "bad-input")["hint"], "did you mean `title`?");
    project.write("plain.yaml", "steps: {a: {run: 'true'}}");
    project.fails("run plain.yaml --input title=x", 2, "bad-input");
    project.write("file.yaml", "{inputs: {note: file}, steps: {a: {run: 'true'}}}");
    project.fails("run file.yaml --input note=absent.txt", 2, "bad-input");
    project.fails("run file.yaml", 2, "schema-violation");
    project.fails("run w.yaml --workspace nowhere", 2, "bad-input");
    project.write("asks.yaml", "steps: {a: {prompt: Say hello}}");
    for line in ["run plain.yaml --lineup absent", "run asks.yaml", "experiment asks.yaml --lineup absent"] {
        project.run(line).exits(2);
    }
    assert!(!project.path().join(".jobledger").exists());
    project.ok("init");
    for command in ["resume r", "replay r", "fork r --from a", "attempts r"] {
        project.fails(command, 2, "unknown-run");
    }
    assert_eq!(project.json("runs"), json!([]));
    project.ok("run plain.yaml --id r");
    project.fails("run w.yaml --id r", 4, "run-differs");
    project.fails("cancel r --reason late", 4, "run-closed");
}

#[test]
fn output_files_that_share_a_path_are_all_copied() {
    let project = Project::empty();
    project.write(
        "w.yaml",
        "outputs: {parts: '${{ steps.each.files.part }}'}\nsteps:
  each: {for_each: [a, b], run: [sh, -c, 'echo $0 > part.txt', '${{ item }}'], files: {part: part.txt}}",
    );
    project.ok("run w.yaml --out out");
    assert_eq!([project.read("out/parts/0/part.txt"), project.read("out/parts/1/part.txt")], ["a\n", "b\n"]);
}

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_worktree_run_commits_to_a_branch_and_its_fork_cannot_skip_the_edits() {
    let project = Project::new();
    project.write("f.txt", "one\n");
    let setup = "git init -q && git config user.name t && git config user.email t@example.com && git add f.txt && git commit -qm one";
    Ran::from(project.program("sh").args(["-c", setup]).output().unwrap()).exits(0);
    project.write(
        "w.yaml",
        "steps:
  edit: {run: 'echo two >> f.txt; git commit -qam two', workdir: ., write_scope: [.]}
  read: {needs: [edit], run: cat f.txt, workdir: .}",
    );
    assert_eq!(project.json("run w.yaml --id r --worktree")["branch"], "jobledger/r");
    assert_eq!(project.read("f.txt"), "one\n");
    assert_eq!(
        project.fails("fork r --from read", 2, "bad-input")["hint"],
        "fork from edit, or a step upstream of it"
    );
    assert_eq!(project.json("fork r --from edit")["steps"]["read"]["output"]["text"], "one\ntwo");
}

#[test]
#[ignore = "needs script from util-linux; tests/all runs it"]
fn a_terminal_is_shown_the_contract_and_its_files_and_asked() {
    let project = publishing();
    let mut script = project.program("script");
    script.args(["-qec", "jobledger run w.yaml --id r", "/dev/null"]).env("NO_COLOR", "1");
    let mut terminal = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut keyboard, mut screen) = (terminal.stdin.take().unwrap(), terminal.stdout.take().unwrap());
    let mut answer = |typed: &str| {
        let (mut shown, mut byte) = (Vec::new(), [0]);
        while !shown.ends_with(b"[l]ater: ") {
            screen.read_exact(&mut byte).unwrap();
            shown.push(byte[0]);
        }
        writeln!(keyboard, "{typed}").unwrap();
        String::from_utf8(shown).unwrap().replace('\r', "")
    };
    let first = answer("n too dull");
    assert!(
        first.contains("[\"dist/\"]")
            && first.contains("\ndraft.md in /inputs/draft\n  tides r.write.1\n")
            && first.contains("  cp draft.md"),
        "{first}"
    );
    assert!(answer("y").contains("r.publish.2 needs your approval"));
    assert!(terminal.wait().unwrap().success());
    assert_eq!(
        project.json("show r.write.2")["inputs"]["feedback"][0]["reason"],
        "rejected by aiko: too dull"
    );
}

#[test]
fn status_says_when_a_running_run_has_lost_its_driver() {
    let project = Project::new();
    project.write("w.yaml", HANG);
    let mut driver = spawn(&project, "run w.yaml --id r");
    until(|| project.path().join("pids/child").exists());
    assert_eq!(project.json("status r").get("abandoned"), None);
    driver.kill().unwrap();
    driver.wait().unwrap();
    until(|| project.json("status r")["abandoned"] == true);
    assert!(project.ok("status r").ends_with("NEXT\n  jobledger resume r\n"));
    project.ok("resume r");
}

#[test]
fn a_run_is_erased_only_after_its_forks() {
    let project = Project::new();
    project.write("w.yaml", "steps:\n  a: {run: date}\n  b: {needs: a, run: date}");
    project.ok("run w.yaml --id r");
    project.ok("fork r --from b --id f");
    project.ok("fork f --from b --id g");
    assert_eq!(project.fails("erase r --reason asked", 4, "wrong-phase")["forks"], json!(["g", "f"]));
    project.ok("erase r.a.1 --reason asked");
    assert_eq!(project.json("status g")["state"], "succeeded");
    for run in ["g", "f", "r"] {
        project.ok(&format!("erase {run} --reason asked"));
    }
}

#[test]
fn a_prompt_that_is_edited_while_its_run_waits_is_sent_as_it_was_pinned() {
    let project = Project::new();
    project.write("jobledger.yaml", "models: {parrot: {provider: command, run: [cat]}}");
    project.write("w.yaml", "steps: {ask: {prompt: ask.md, approval: required}}");
    project.write("ask.md", "as pinned");
    project.run("run w.yaml --id r").exits(5);
    project.write("ask.md", "as edited");
    project.ok("approve r.ask.1 --revision 1 --reason fine");
    let reply = project.json("resume r")["steps"]["ask"]["output"]["text"].to_string();
    assert!(reply.contains("as pinned") && !reply.contains("as edited"), "{reply}");
}

#[test]
fn what_a_cancelled_job_had_spent_is_counted() {
    for subject in ["r", "r.ask.1"] {
        let project = Project::new();
        // Its first reply is refused and counts. It never gives the second.
        let script = "cat > /dev/null; test -e asked && touch again && sleep 600; touch asked; echo prose";
        let script = format!("cd '{}'; {script}", project.path().display());
        let model = json!({"provider": "command", "run": ["sh", "-c", script]});
        project.write("jobledger.yaml", json!({"models": {"it": model}}).to_string());
        project.write("w.yaml", "steps: {ask: {prompt: Give a number, output: {n: integer}}}");
        let driver = spawn(&project, "run w.yaml --id r --json");
        until(|| project.path().join("again").exists());
        project.ok(&format!("cancel {subject} --reason enough"));
        let tokens = finished(driver).exits(1).json()["tokens"].take();
        assert!(tokens.as_u64().unwrap() > 0, "{subject}");
        assert_eq!(project.json("status r")["tokens"], tokens);
        assert_eq!(project.json("replay r")["agrees"], true);
    }
}
