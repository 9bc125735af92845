//! What refused requests and interrupted commands leave behind.

use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// Starts a command, and waits until it has a file whose path holds `part`.
fn start_until(project: &Project, line: &str, part: &str) -> Child {
    let mut child = project.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while leftovers(project).iter().all(|path| !path.to_string_lossy().contains(part)) {
        assert!(child.try_wait().unwrap().is_none(), "`{line}` ended early");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    child
}

fn leftovers(project: &Project) -> Vec<PathBuf> {
    ["tmp", "copy"].iter().flat_map(|folder| files_under(&project.path().join(folder)).into_keys()).collect()
}

/// A ledger with the closed job `job` and an index, whose commands have a temporary folder of their own.
fn with_own_temporary_folder() -> Project {
    let mut project = project();
    std::fs::create_dir(project.path().join("tmp")).unwrap();
    project.env.push(("TMPDIR", project.path().join("tmp").display().to_string()));
    project.write("a.txt", "SECRET ".repeat(4000));
    finish(&project, "job", "--input a=a.txt");
    fill_index(&project, "other");
    project
}

#[test]
fn an_interrupted_verify_or_backup_cleans_up_and_an_erasure_does_so_for_a_killed_one() {
    for (line, part) in [("verify", "/db/db"), ("backup copy", "-unfinished-")] {
        for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
            let mut project = with_own_temporary_folder();
            // The command stalls at an artifact that is a pipe.
            let pipe = project.path().join(format!(".jobledger/artifacts/{}", Digest::of("pipe")));
            assert!(project.program("mkfifo").arg(&pipe).status().unwrap().success());
            let mut child = start_until(&project, line, part);
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert!(!child.wait().unwrap().success());
            std::fs::remove_file(pipe).unwrap();
            if signal == Signal::KILL {
                assert!(!leftovers(&project).is_empty());
                // The erasure has another temporary folder.
                project.env.pop();
                project.ok("erase job --reason asked");
            }
            assert_eq!(leftovers(&project), [] as [PathBuf; 0], "{line}, {signal:?}");
        }
    }
}

#[test]
fn an_erasure_removes_the_job_folders_of_a_killed_run_and_not_those_of_a_live_one() {
    let project = with_own_temporary_folder();
    project.write("w.yaml", "name: w\nsteps:\n  wait: {run: 'echo SECRET > made.txt; sleep 600'}");
    let mut child = start_until(&project, "run w.yaml --id r --unconfined", "made.txt");
    project.ok("erase job --reason asked");
    assert!(!leftovers(&project).is_empty());
    child.kill().unwrap();
    child.wait().unwrap();
    project.ok("cancel r --reason over");
    project.ok("erase r --reason asked");
    assert_eq!(leftovers(&project), [] as [PathBuf; 0]);
}

#[test]
fn the_files_of_refused_requests_go_and_uploads_stay() {
    let project = project();
    finish(&project, "job", "");
    start(&project, "busy", "");
    let upload = "mine ".repeat(4000);
    project.write("upload.txt", &upload);
    project.write("late.txt", "SECRET late ".repeat(4000));
    project.write("early.txt", "SECRET early ".repeat(4000));
    project.fails("finish job --file late=late.txt --reason late", 4, "wrong-phase");
    // Ben stores a file between two refused requests for the same bytes.
    for _ in 0..2 {
        project
            .run("create new --capability read --input a=early.txt --input b=upload.txt --reason ' '")
            .exits(2);
        project.ok("artifact put upload.txt --actor ben");
    }
    project.run("create new --capability read --input a=upload.txt --reason ' '").exits(2);

    assert_eq!(project.json("erase job --reason asked")["strays_kept"], 1);
    assert_eq!(holders(&project, "SECRET"), [] as [PathBuf; 0]);
    assert_eq!(project.ok(&format!("artifact get {}", Digest::of(&upload))), upload);
    project.ok("verify");
}

#[test]
fn uploads_that_a_refused_request_named_go_with_its_job_and_no_other() {
    let project = project();
    finish(&project, "job", "");
    finish(&project, "other", "");
    // As a server does: each upload is committed, and then a request names it.
    let ledger = Ledger::open(project.path()).unwrap();
    let mut upload = Commit::new(&actor());
    let files = [1, 4000].map(|times| {
        ledger.attach_bytes(&mut upload.attachments, "a", "SECRET ".repeat(times).as_bytes()).unwrap()
    });
    ledger.commit(upload).unwrap();
    ledger.commit(closed_job("job", json!({"files": files}))).unwrap_err();

    assert_eq!(project.json("erase other --reason asked")["strays_kept"], 2);
    assert_eq!(project.json("erase job --reason asked")["artifacts"], 2);
    assert_eq!(holders(&project, "SECRET"), [] as [PathBuf; 0]);
    assert_eq!(files_under(&project.path().join(".jobledger/refused")).len(), 0);
    project.ok("verify");
}

#[test]
fn a_file_that_a_live_process_has_yet_to_commit_stays() {
    let project = project();
    finish(&project, "job", "");
    let ledger = Ledger::open(project.path()).unwrap();
    let mut attachments = Default::default();
    let file = ledger.attach_bytes(&mut attachments, "a", &[7; 20_000]).unwrap();
    assert_eq!(project.json("erase job --reason asked")["strays_kept"], 1);
    ledger.commit(Commit { attachments, ..closed_job("new", json!({"a": file})) }).unwrap();
    project.ok("verify");
}
