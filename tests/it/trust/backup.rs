use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use jobledger::ledger::Ledger;
use serde_json::json;

use super::*;

#[test]
fn a_backup_beside_a_writer_is_a_whole_prefix_that_opens_and_verifies() {
    let (project, is_over) = (Project::new(), AtomicBool::new(false));
    let ledger = Ledger::open(project.path()).unwrap();
    let write = |number: u32| {
        let text = number.to_string().repeat(if number.is_multiple_of(50) { 20_000 } else { 1 });
        ledger.commit(closed_job(&format!("job-{number}"), json!({"text": text}))).unwrap();
    };
    write(0);
    let backups = std::thread::scope(|scope| {
        scope.spawn(|| (1..2000).take_while(|_| !is_over.load(Ordering::Relaxed)).for_each(write));
        let backups = ["a", "b/deep", "c"].map(|copy| (copy, project.run(&format!("backup {copy} --json"))));
        is_over.store(true, Ordering::Relaxed);
        backups
    });
    for (copy, backup) in backups {
        let (backup, verified) = (backup.exits(0).json(), project.json(&format!("verify --ledger {copy}")));
        assert_eq!((&verified["head"], &verified["incomplete_bytes"]), (&backup["head"], &json!(0)));
        assert!(project.read(LOG).starts_with(&project.read(&format!("{copy}/{LOG}"))));
        assert_eq!(project.ok(&format!("show job-0 --ledger {copy}")), project.ok("show job-0"));
        project.ok(&format!("create fresh --capability label --reason restored --ledger {copy}"));
    }
}

#[test]
fn a_backup_is_as_private_as_its_ledger_and_never_overwrites() {
    let project = Project::new();
    std::fs::set_permissions(project.path().join(".jobledger"), PermissionsExt::from_mode(0o700)).unwrap();
    project.ok("backup copy");
    assert_eq!(
        project.path().join("copy/.jobledger").metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    project.fails("backup copy", 4, "already-exists");
    project.fails("backup .", 4, "already-exists");
    project.fails("backup .jobledger/copies/today", 2, "bad-input");
    assert_eq!(project.path().join("copy").read_dir().unwrap().count(), 1);
}

#[test]
fn the_log_exports_as_json_lines_and_as_csv_that_runs_nothing() {
    let project = Project::new();
    project.ok("create @job --capability label --actor +ben --reason '=HYPERLINK(\"x\"),\nok'");
    let (json_lines, csv) = (project.ok("log --json"), project.ok("log --csv"));
    let event: Value = serde_json::from_str(json_lines.lines().nth(1).unwrap()).unwrap();
    assert_eq!(event["reason"], "=HYPERLINK(\"x\"),\nok");
    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().flatten().collect();
    let cells = ["position", "job_id", "actor", "reason"].map(|column| rows[1][column].as_str());
    assert_eq!(cells, ["2", "'@job", "'+ben", "'=HYPERLINK(\"x\"),\nok"]);
    assert_eq!(project.ok("log --csv --actor nobody").lines().count(), 1);
}
