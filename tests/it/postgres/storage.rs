//! What is in the tables, and moving it in and out.

use std::os::unix::fs::PermissionsExt;
use std::{fs, path::Path, thread};

use super::*;

fn files_with(folder: &Path, text: &str) -> usize {
    let files =
        walkdir::WalkDir::new(folder).into_iter().filter_map(|entry| fs::read(entry.unwrap().path()).ok());
    files.filter(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some()).count()
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn init_is_safe_to_race_and_each_schema_is_a_ledger_of_its_own() {
    let cluster = Cluster::new();
    let project = Cluster::machine(&cluster.url("one"));
    project.fails("jobs", 2, "no-ledger");
    assert_eq!(cluster.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'one'"), "0");
    let replies = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| project.json("init"))).map(|init| init.join().unwrap())
    });
    assert!(replies.iter().all(|reply| reply["ledger_id"] == replies[0]["ledger_id"]));
    assert_eq!(project.json("init")["created"], false);

    create(&project, "j", "tides");
    let other = format!("--ledger {}", cluster.url("two"));
    assert_ne!(project.json(&format!("init {other}"))["settings"], replies[0]["settings"]);
    project.fails(&format!("show j {other}"), 2, "unknown-job");
    let own = Path::new(replies[0]["settings"].as_str().unwrap()).parent().unwrap();
    assert_eq!(fs::metadata(own).unwrap().permissions().mode() & 0o777, 0o700);
    assert!(!project.path().join(".jobledger").exists());
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn events_can_be_queried_in_sql_whatever_their_text() {
    let cluster = Cluster::new();
    let (project, text) = (cluster.project("s"), "潮\0\\u0000\\\0\n");
    create(&project, "台本", text);
    assert_eq!(Cluster::machine(&cluster.url("s")).json("show 台本")["inputs"]["text"], text);
    let row =
        "SELECT position, type, actor, reason, revision, at <= now() FROM s.events WHERE job_id = '台本'";
    assert_eq!(cluster.sql(row), "2|created|aiko|新規|1|t");
    let shown = cluster.sql("SELECT content #> '{contract,inputs,text}' FROM s.events WHERE position = 2");
    assert_eq!(serde_json::from_str::<Value>(&shown).unwrap(), text.replace('\0', "\u{fffd}"));
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_backup_moves_a_ledger_in_and_out_with_the_same_bytes() {
    let (cluster, folder) = (Cluster::new(), Project::new());
    for n in 0..20 {
        create(&folder, &format!("j{n}"), &format!("{n}\0潮").repeat(1000));
    }
    // One ends exactly at the end of a part.
    for bytes in [2 << 20, (2 << 20) + 1] {
        create(&folder, &format!("large{bytes}"), &"z".repeat(bytes - 2));
    }
    let (head, there) = (folder.json("verify")["head"].take(), format!("backup {}", cluster.url("s")));
    assert_eq!(folder.json(&there)["head"], head);
    assert_eq!(folder.json(&there)["copied"], 0);
    Project::new().fails(&there, 4, "already-exists");
    assert_eq!(
        cluster.sql("SELECT count(*), bool_and(position = (event ->> 'position')::int) FROM s.events"),
        "23|t"
    );

    let database = Cluster::machine(&cluster.url("s"));
    assert_eq!(database.json("backup back")["head"], head);
    let segment = ".jobledger/log/0000000000000001.jsonl";
    assert!(database.read(&format!("back/{segment}")) == folder.read(segment));
    assert_eq!(database.json("verify --ledger back")["artifacts"], 2);

    // Two copies have one id, and must not take each other's index for their own.
    database.ok(&format!("backup {}", cluster.url("copy")));
    create(&database, "only-here", "tides");
    database.fails(&format!("show only-here --ledger {}", cluster.url("copy")), 2, "unknown-job");
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn an_erasure_reaches_the_rows_and_each_machines_index() {
    let cluster = Cluster::new();
    let (here, there) = (cluster.project("s"), Cluster::machine(&cluster.url("s")));
    create(&here, "small", "confidential");
    create(&here, "large", &"confidential".repeat(30_000));
    create(&here, "kept", "tides");
    // The index holds the values only of a job with more than a few events.
    for revision in 1..14 {
        here.ok(&format!("append small --layer runner --expect {revision} --set /audit/n={revision} -m n"));
    }
    there.ok("jobs");
    assert!(files_with(&there.path().join("home"), "confidential") > 0);
    for job in ["small", "large"] {
        here.ok(&format!("cancel {job} --reason over"));
        here.ok(&format!("erase {job} --reason asked"));
    }
    let left = "SELECT (SELECT count(*) FROM s.log WHERE position('confidential' IN lines) > 0), count(*) FROM s.artifacts";
    assert_eq!(cluster.sql(left), "0|0");
    for machine in [here, there] {
        assert_eq!(machine.json("show kept")["inputs"]["text"], "tides");
        assert_eq!(files_with(&machine.path().join("home"), "confidential"), 0);
        machine.ok("verify");
    }
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn rows_that_change_or_go_are_noticed() {
    let cluster = Cluster::new();
    let harms = [
        ("UPDATE log SET lines = overlay(lines PLACING 'X' FROM 200) WHERE position = 2", "damaged"),
        ("DELETE FROM log WHERE position = 2", "damaged"),
        ("INSERT INTO log SELECT start + 5, 2, 0, lines FROM log WHERE position = 2", "damaged"),
        ("DELETE FROM log WHERE position = 3", "lost-events"),
        ("UPDATE artifacts SET bytes = set_byte(bytes, 1, 0)", "damaged"),
        ("DELETE FROM artifacts WHERE part = 1", "damaged"),
    ];
    for (number, (harm, code)) in harms.into_iter().enumerate() {
        let project = cluster.project(&format!("s{number}"));
        create(&project, "a", &"z".repeat(1 << 20));
        create(&project, "b", "tides");
        cluster.sql(&format!("SET search_path = s{number}; {harm}"));
        let error = project.fails("verify", 1, code).to_string();
        assert!(error.contains("position"), "{error}");
        assert!(project.run("log").stdout.contains("a new ledger"), "{harm}");
        project.fails(&format!("backup {}", cluster.url("copy")), 1, code);
        assert_eq!(cluster.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'copy'"), "0");
    }
}

#[test]
#[ignore = "needs PostgreSQL, git and jq; tests/all runs it"]
fn the_manuals_recipe_moves_a_ledger_with_an_open_run() {
    let (cluster, project) = (Cluster::new(), Cluster::machine(""));
    let sh = |script: &str| {
        Ran::from(project.program("sh").args(["-ec", script]).output().unwrap()).exits(0).stdout
    };
    let step = "write_scope: [.], workdir: .";
    let steps = format!(
        "edit: {{{step}, run: echo two > a}}, commit: {{{step}, needs: edit, approval: required, run: git commit -qam two}}"
    );
    project.write("fix.yaml", format!("{{worktree: true, steps: {{{steps}}}}}"));
    project.write("jobledger.yaml", "limits: {jobs: 2}\n");
    sh("git init -q; git config user.name Test; git config user.email test@example.com
        echo one > a; git add a; git commit -qm one; mkdir home");
    project.run("run fix.yaml --id fix").exits(5);
    project.ok("approve fix.commit.1 --revision 2 --reason fine");

    let section = include_str!("../../../docs/postgres.md").split_once("## Moving a ledger there").unwrap().1;
    let block = section.split("```").nth(1).unwrap();
    let recipe = block.split_once("PGPASSWORD=…").unwrap().1;
    let go_on = r#"echo "workspace: $PWD" >> "$own/jobledger.yaml"; jobledger resume fix -q >&2; git show jobledger/fix:a"#;
    assert!(sh(&format!("export JOBLEDGER='{}'{recipe}{go_on}", cluster.url("s"))).ends_with("two\n"));
    assert_eq!(cluster.sql("SELECT count(*) FROM s.events WHERE type = 'finished'"), "2");
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_database_is_searched_and_pruned_and_its_backups_follow() {
    let cluster = Cluster::new();
    let project = cluster.project("s");
    create(&project, "old", &"SECRET ".repeat(4000));
    project.ok("cancel old --reason over");
    let copies = ["folder".to_owned(), cluster.url("copy")];
    for copy in &copies {
        project.ok(&format!("backup {copy}"));
    }
    assert!(project.ok("search secret").contains("/inputs/text"));
    let other_machine = Cluster::machine(&cluster.url("s"));
    other_machine.ok("show old");

    create(&project, "open", "tides");
    assert_eq!(project.json("prune --older-than 1ms --reason old")["jobs"], json!(["old"]));
    other_machine.run("search secret").exits(1);
    assert_eq!(other_machine.json("jobs").as_array().unwrap().len(), 1);
    for copy in &copies {
        assert_eq!(project.json(&format!("backup {copy}"))["copied"], 2);
        assert_eq!(project.json(&format!("verify --ledger {copy}"))["artifacts"], 0);
        project.fails(&format!("show old --ledger {copy}"), 2, "erased");
    }
    project.fails(&format!("backup {}", cluster.url("s")), 4, "already-exists");
}
