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
fn a_backup_is_as_private_as_its_ledger_and_never_overwrites_another() {
    let project = Project::new();
    std::fs::set_permissions(project.path().join(".jobledger"), PermissionsExt::from_mode(0o700)).unwrap();
    project.ok("backup copy");
    assert_eq!(
        project.path().join("copy/.jobledger").metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    project.ok("init --ledger other");
    project.fails("backup other", 4, "already-exists");
    project.fails("backup copy --salvage", 4, "already-exists");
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

fn modified(path: &Path) -> std::time::SystemTime {
    path.metadata().unwrap().modified().unwrap()
}

#[test]
fn an_earlier_backup_gets_only_what_is_new() {
    let project = project();
    project.write("old.txt", "old ".repeat(5000));
    finish(&project, "old", "--input a=old.txt");
    fill_log(&project, "early", 13);
    let first = project.json("backup copy");
    assert_eq!(first["copied"], first["events"]);
    let copy = project.path().join("copy/.jobledger");
    let mut untouched = files_under(&copy).into_keys().collect::<Vec<_>>();
    untouched
        .retain(|path| path.extension() == Some("zst".as_ref()) || path.starts_with(copy.join("artifacts")));
    assert!(untouched.len() >= 3, "{untouched:?}");
    let times: Vec<_> = untouched.iter().map(|path| modified(path)).collect();

    project.write("new.txt", "new ".repeat(5000));
    finish(&project, "new", "--input a=new.txt");
    let second = project.json("backup copy");
    assert_eq!(second["copied"], 6);
    assert_eq!(untouched.iter().map(|path| modified(path)).collect::<Vec<_>>(), times);
    assert_eq!(project.json("backup copy")["copied"], 0);
    assert!(!copy.join("index/db").exists());
    let verified = project.json("verify --ledger copy");
    assert_eq!((&verified["head"], &verified["artifacts"]), (&second["head"], &json!(2)));
}

#[test]
fn erasures_are_carried_into_an_earlier_backup() {
    let project = project();
    project.write("large.txt", "SECRET large ".repeat(2000));
    project.write("small.txt", "SECRET small");
    finish(&project, "job", "--input topic=SECRET --input a=large.txt --input b=small.txt");
    fill_log(&project, "other", 5);
    project.ok("backup copy");
    // This leaves an index there.
    project.ok("show job --ledger copy");
    finish(&project, "since", "--input topic=SECRET-since");
    for job in ["job", "since"] {
        project.ok(&format!("erase {job} --reason asked"));
    }
    let copy = project.path().join("copy");
    assert!(holders_under(&copy, "SECRET").len() >= 2);

    project.ok("backup copy");
    assert_eq!(holders_under(&copy, "SECRET"), [] as [PathBuf; 0]);
    assert_eq!(project.json("verify --ledger copy")["unfinished_erasures"], json!([]));
    project.fails("show job --ledger copy", 2, "erased");
    project.ok("show other-3 --ledger copy");
}

#[test]
fn a_backup_keeps_the_artifact_that_its_ledger_has_lost() {
    let project = project();
    let text = "kept ".repeat(5000);
    project.write("a.txt", &text);
    finish(&project, "job", "--input a=a.txt");
    project.ok("backup copy");
    let sha256 = jobledger::value::Digest::of(&text);
    std::fs::remove_file(project.path().join(format!(".jobledger/artifacts/{sha256}"))).unwrap();
    project.ok("backup copy");
    assert_eq!(project.ok(&format!("artifact get {sha256} --ledger copy")), text);
}

#[test]
fn a_lost_folder_stays_in_the_backup_and_one_lost_before_it_is_copied_stops_the_update() {
    let project = project();
    project.write(
        "w.yaml",
        "name: w\nsteps: {a: {files: {out: out}, run: 'mkdir out; for n in $(seq 200); do
          seq -f \"$JOBLEDGER_JOB $n %g\" 2000 > out/$n; done'}}",
    );
    let lose_artifacts = || {
        for path in files_under(&project.path().join(".jobledger/artifacts")).keys() {
            std::fs::remove_file(path).unwrap();
        }
    };
    project.ok("run w.yaml --id first");
    project.ok("backup copy");
    let verified = project.json("verify --ledger copy");
    assert!(verified["artifacts"].as_u64().unwrap() > 200, "{verified}");
    lose_artifacts();
    project.ok("backup copy");
    assert_eq!(project.json("verify --ledger copy"), verified);

    project.ok("run w.yaml --id second");
    lose_artifacts();
    project.fails("backup copy", 1, "damaged");
    assert_eq!(project.json("verify --ledger copy"), verified);
}

#[test]
fn a_copy_that_has_gone_its_own_way_is_left_alone() {
    for megabytes in [0, 10] {
        let project = Project::new();
        project.ok("backup copy");
        let copy = Ledger::open(project.path().join("copy")).unwrap();
        for number in 0..1 + 100 * megabytes {
            copy.commit(closed_job(&format!("own-{number}"), json!({"text": "y".repeat(10_000)}))).unwrap();
        }
        let head = copy.verify().unwrap().head;
        project.fails("backup copy", 4, "already-exists");
        fill_log(&project, "theirs", 1 + megabytes);
        project.fails("backup copy", 4, "already-exists");
        assert_eq!(copy.verify().unwrap().head, head);
    }
}

#[test]
fn an_update_that_a_crash_tore_is_completed_by_the_next() {
    let project = project();
    project.ok("backup copy");
    let old = project.read(LOG).len();
    finish(&project, "job", "");
    // The start of the write did not reach the disk, and its later lines did.
    let mut torn = project.read(LOG).into_bytes();
    torn[old + 20..old + 80].fill(0);
    project.write(&format!("copy/{LOG}"), torn);
    project.fails("verify --ledger copy", 1, "damaged");
    assert_eq!(project.json("backup copy")["copied"], 6);
    assert_eq!(project.read(&format!("copy/{LOG}")), project.read(LOG));
}
