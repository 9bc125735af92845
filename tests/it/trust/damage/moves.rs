//! A ledger whose folder is moved, deleted or replaced while a process has it open.

use std::fs;

use jobledger::Code;

use super::*;

/// A handle on the ledger of `old`, which has an index and holds a run.
fn in_use(project: &Project) -> (Ledger, jobledger::ledger::Hold) {
    let ledger = Ledger::init(project.path().join("old"), &actor()).unwrap();
    for number in 0..60 {
        ledger.commit(closed_job(&format!("job-{number}"), json!({"text": "x".repeat(10_000)}))).unwrap();
        if number == 29 {
            Ledger::open(project.path().join("old")).unwrap().position().unwrap();
        }
    }
    let hold = ledger.hold_run(&id("r")).unwrap();
    (ledger, hold)
}

fn assert_all_is_refused(ledger: &Ledger) {
    let large = "y".repeat(20_000);
    let codes = [
        ledger.commit(closed_job("small", json!({}))).map(drop),
        ledger.commit(closed_job("large", json!({"text": large}))).map(drop),
        ledger.attach_bytes(&mut Default::default(), "a", large.as_bytes()).map(drop),
        ledger.job(&id("job-0")).map(drop),
        ledger.hold_run(&id("another")).map(drop),
        ledger.verify().map(drop),
        ledger.erase(&actor(), &id("job-0"), "asked", Strays::Keep).map(drop),
    ]
    .map(|result| result.map_err(|error| error.code()));
    assert_eq!(codes, [Err(Code::LedgerMoved); 7]);
}

#[test]
fn nothing_is_made_at_the_old_path_and_the_moved_ledger_is_whole() {
    let project = Project::empty();
    let (ledger, hold) = in_use(&project);
    let position = ledger.position().unwrap();
    fs::rename(project.path().join("old"), project.path().join("new")).unwrap();
    assert_all_is_refused(&ledger);
    project.fails("resume r --ledger new", 2, "unknown-run");
    drop((ledger, hold));
    assert!(!project.path().join("old").exists());
    assert_eq!(project.json("verify --ledger new")["events"], position);
}

#[test]
fn a_ledger_that_is_moved_back_goes_on() {
    let project = Project::empty();
    let (ledger, _hold) = in_use(&project);
    fs::rename(project.path().join("old"), project.path().join("new")).unwrap();
    assert_all_is_refused(&ledger);
    fs::rename(project.path().join("new"), project.path().join("old")).unwrap();
    ledger.commit(closed_job("large", json!({"text": "y".repeat(20_000)}))).unwrap();
    ledger.verify().unwrap();
}

#[test]
fn a_backup_or_a_new_ledger_at_the_old_path_is_left_alone() {
    for replacement in ["backup other --ledger old", "init --ledger other"] {
        let project = Project::empty();
        let (ledger, hold) = in_use(&project);
        project.ok(replacement);
        let old = project.path().join("old");
        fs::rename(&old, project.path().join("aside")).unwrap();
        fs::rename(project.path().join("other"), &old).unwrap();
        let successor = Ledger::open(&old).unwrap();
        let _held = successor.hold_run(&id("r")).unwrap();
        let before = files_under(&old);
        assert_all_is_refused(&ledger);
        drop((ledger, hold));
        assert!(files_under(&old) == before, "{replacement}");
    }
}

#[test]
fn a_deleted_ledger_log_or_lock_takes_no_write() {
    for part in ["", ".jobledger/log", ".jobledger/lock"] {
        let project = Project::empty();
        let (ledger, hold) = in_use(&project);
        let path = project.path().join("old").join(part);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
        assert_all_is_refused(&ledger);
        drop((ledger, hold));
        assert!(!path.exists(), "{part}");
    }
}

#[test]
fn a_ledger_that_is_half_deleted_is_not_begun_again() {
    let project = Project::new();
    let ledger = Ledger::open(project.path()).unwrap();
    ledger.position().unwrap();
    for file in [LOG, ".jobledger/acknowledged"] {
        fs::remove_file(project.path().join(file)).unwrap();
    }
    for _ in 0..2 {
        assert_eq!(ledger.commit(closed_job("job", json!({}))).unwrap_err().code(), Code::LedgerMoved);
    }
}

#[test]
fn a_run_whose_project_is_moved_stops_and_is_resumed_in_the_new_place() {
    let project = Project::empty();
    let top = project.path().display();
    let steps = format!(
        "
  move: {{run: 'test ! -d {top}/old || mv {top}/old {top}/new; seq 9000'}}
  write: {{needs: [move], write_scope: [out], run: 'echo done > {top}/new/out/a.txt'}}"
    );
    project.write("old/w.yaml", format!("name: w\nsteps:{steps}"));
    let run_in = |folder: &str, line: &str| {
        let output = project.command(line).current_dir(project.path().join(folder)).output();
        crate::support::Ran::from(output.unwrap())
    };
    let stopped = run_in("old", "run w.yaml --id r --unconfined").exits(1);
    assert!(stopped.stderr.contains("ledger-moved"), "{stopped:?}");
    project.ok("verify --ledger new");
    run_in("new", "resume r --unconfined").exits(0);
    assert_eq!(project.read("new/out/a.txt"), "done\n");
    assert!(!project.path().join("old").exists());
}
