mod leftovers;
mod owners;

use jobledger::contract::Content;
use jobledger::ledger::{Filter, Ledger};
use jobledger::{Code, value::Digest};
use serde_json::json;

use super::*;

#[test]
fn values_and_artifacts_leave_every_file_and_the_story_remains() {
    let project = project();
    let (large, value) = ("SECRET large ".repeat(2000), "SECRET value ".repeat(2000));
    project.write("a.txt", &large);
    project.write("notes/small.txt", "SECRET small");
    project.write("notes/large.txt", large.to_lowercase());
    project.write("out.json", json!({"text": value}).to_string());
    start(&project, "job", "--input topic=SECRET --input a=a.txt --input b=notes --key once");
    // The index holds the values only of a job with more than a few events.
    for revision in 2..14 {
        project.ok(&format!(
            "append job --layer runner --expect {revision} --set /audit/n={revision} --reason n"
        ));
    }
    project.ok("finish job --output out.json --reason done");
    fill_index(&project, "other");
    project.write(".jobledger/artifacts/abandoned.tmp", "SECRET");
    project.write(LOG, project.read(LOG) + r#"{"position":99,"torn":"SECRET"#);
    project.ok("create later --capability label --reason 'sets the torn bytes aside'");
    let kinds: Vec<_> = holders(&project, "SECRET").iter().map(|path| path.display().to_string()).collect();
    assert!(["/index/db/", ".torn", ".jsonl"].iter().all(|kind| kinds.concat().contains(kind)), "{kinds:?}");
    let story = project.ok("log job");
    let approved = project.json("status job")["snapshots"][0]["sha256"].as_str().unwrap().to_owned();
    project.write("before", project.ok("checkpoint"));

    let erasure = project.json("erase job --reason 'consent withdrawn'");
    assert_eq!((&erasure["events"], &erasure["artifacts"]), (&json!(18), &json!(5)));
    project.ok("verify --checkpoint before");
    assert!(
        project
            .ok("log job --until 0s")
            .split_whitespace()
            .collect::<String>()
            .starts_with(&story.split_whitespace().collect::<String>())
    );
    assert_eq!(project.json("status job")["erased"], true);
    for query in ["show job", "show job --revision 1", "blame job", "diff job", "receipt job"] {
        project.fails(query, 2, "erased");
    }
    project.fails("create job --capability label --key once --reason new", 2, "erased");
    let digests = [&large, "SECRET small"].map(|bytes| Digest::of(bytes).to_string());
    project.fails(&format!("artifact get {}", digests[1]), 2, "unknown-artifact");
    for trace in ["SECRET", "secret", &digests[0], &digests[1], &approved] {
        assert_eq!(holders(&project, trace), [] as [PathBuf; 0], "{trace}");
    }
    assert_eq!(project.json("erase job --reason again")["position"], erasure["position"]);
}

#[test]
fn an_artifact_stays_while_another_job_holds_it_and_can_be_stored_again() {
    let project = project();
    let [small, large] = [1, 4000].map(|times| "SHARED ".repeat(times));
    project.write("notes/small.txt", &small);
    project.write("notes/large.txt", &large);
    finish(&project, "first", "--input a=notes/small.txt --input b=notes/large.txt");
    finish(&project, "second", "--input a=notes");
    let are_there = || {
        for bytes in [&small, &large] {
            assert_eq!(&project.ok(&format!("artifact get {}", Digest::of(bytes))), bytes);
        }
        project.ok("verify");
    };
    assert_eq!(project.json("erase first --reason asked")["artifacts_kept"], 2);
    are_there();
    assert_eq!(project.json("erase second --reason asked")["artifacts"], 3);
    assert!(holders(&project, "SHARED").is_empty());
    finish(&project, "third", "--input a=notes");
    are_there();
}

#[test]
fn values_that_come_back_from_a_backup_are_reported_and_erased_again() {
    let project = project();
    project.write("a.txt", "small");
    finish(&project, "job", "--input topic=SECRET --input a=a.txt");
    let before = log_lines(&project);
    project.ok("erase job --reason asked");

    let restore = |trace: &str| {
        let (mut lines, at) =
            (log_lines(&project), before.iter().position(|line| line.contains(trace)).unwrap());
        lines[at].clone_from(&before[at]);
        project.write(LOG, lines.concat());
    };
    let small = Digest::of("small").to_string();
    restore(&small);
    assert_eq!(project.json("erase job --reason again")["artifacts"], 1);
    restore("SECRET");
    assert_eq!(project.json("verify")["unfinished_erasures"], json!(["job"]));
    project.ok("erase job --reason again");
    assert_eq!([holders(&project, "SECRET"), holders(&project, &small)].concat(), [] as [PathBuf; 0]);
    assert_eq!(project.json("verify")["unfinished_erasures"], json!([]));
}

#[test]
fn only_what_is_over_can_be_erased_and_only_by_an_administrator() {
    let project = project();
    start(&project, "job", "");
    project.fails("erase job --reason early", 4, "wrong-phase");
    project.fails("erase nobody --reason lost", 2, "unknown-job");
    project.ok("cancel job --reason over");
    project.fails("erase job --reason ' '", 2, "blank-reason");
    let runner = Actor::authenticated("bot", ["runner".to_owned()].into()).unwrap();
    let refusal =
        Ledger::open(project.path()).unwrap().erase(&runner, &id("job"), "tidy", Strays::Keep).unwrap_err();
    assert_eq!(refusal.code(), Code::MissingRole);
    project.ok("show job");
}

#[test]
fn a_process_that_was_running_forgets_too_and_never_writes_it_back() {
    let project = Project::new();
    let [busy, idle] = [(); 2].map(|()| Ledger::open(project.path()).unwrap());
    let with_file = |ledger: &Ledger, job: &str| {
        let mut attachments = Default::default();
        let file = ledger.attach_bytes(&mut attachments, "a", b"SECRET file").unwrap();
        Commit { attachments, ..closed_job(job, json!({"a": file, "topic": format!("SECRET {job}")})) }
    };
    busy.commit(with_file(&busy, "job")).unwrap();
    // Enough that closing would save the index.
    for number in 0..30 {
        idle.commit(closed_job(&format!("other-{number}"), json!({"text": "x".repeat(10_000)}))).unwrap();
    }
    // A backup made of hard links keeps the old segment alive under the other processes.
    std::fs::hard_link(project.path().join(LOG), project.path().join("linked")).unwrap();

    project.ok("erase job --reason asked");
    remove_index(&project);
    drop(idle);
    assert!(holders(&project, "SECRET").is_empty());
    assert_eq!(busy.job(&id("job")).unwrap().contract().unwrap_err().code(), Code::Erased);
    assert_eq!(busy.log(&Filter::of(&id("job"))).unwrap().events[0].content, Content::Erased);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let followed = runtime.block_on(busy.follow(Filter::default()).next()).unwrap();
    assert!(!json!(followed).to_string().contains("SECRET"));

    busy.commit(with_file(&busy, "again")).unwrap();
    assert_eq!(project.ok(&format!("artifact get {}", Digest::of("SECRET file"))), "SECRET file");
    drop(busy);
    assert!(holders(&project, "SECRET job").is_empty());
    project.ok("verify");
}

#[test]
fn a_file_that_is_erased_between_attaching_and_committing_fails_that_commit() {
    let project = Project::new();
    let ledger = Ledger::open(project.path()).unwrap();
    let [first, second] = ["first", "second"].map(|job| {
        let mut attachments = Default::default();
        let file = ledger.attach_bytes(&mut attachments, "a", &[7; 20_000]).unwrap();
        Commit { attachments, ..closed_job(job, json!({"a": file})) }
    });
    ledger.commit(first).unwrap();
    project.ok("erase first --reason asked");
    assert_eq!(ledger.commit(second).unwrap_err().code(), Code::UnknownArtifact);
}

#[test]
fn writers_readers_and_verifiers_carry_on_beside_erasures() {
    let project = Project::new();
    fill_index(&project, "old");
    let open = || Ledger::open(project.path()).unwrap();
    std::thread::scope(|scope| {
        let eraser = scope.spawn(|| {
            let ledger = open();
            for job in (0..8).map(|number| format!("gone-{number}")) {
                ledger.commit(closed_job(&job, json!({"text": job.repeat(4000)}))).unwrap();
                ledger.erase(&actor(), &id(&job), "asked", Strays::Keep).unwrap();
            }
        });
        let (writer, reader) = (open(), open());
        for number in (0..).take_while(|_| !eraser.is_finished()) {
            writer.commit(closed_job(&format!("new-{number}"), json!({}))).unwrap();
            reader.job(&id(&format!("new-{number}"))).unwrap();
            reader.log(&Filter::default()).unwrap();
            if number % 3 == 0 {
                reader.verify().unwrap();
            }
        }
    });
    project.ok("verify");
    assert!(holders(&project, "gone-3gone-3").is_empty());
}

#[test]
fn a_run_is_erased_with_its_jobs_once_it_is_over() {
    let project = Project::new();
    project.write("notes/a.txt", "SECRET notes");
    let steps = "
  read:
    with: {notes: '${{ inputs.notes }}'}
    run: cat notes/a.txt | tee copy.txt >&2; seq -f \"$(cat copy.txt) %g\" 3000
    files: {copy: copy.txt}
  publish: {needs: [read], approval: required, with: {text: '${{ steps.read.output.text }}'}, run: cat}";
    project.write("w.yaml", format!("name: w\ninputs: {{notes: {{type: file}}}}\nsteps:{steps}"));
    project.run("run w.yaml --id r --input notes=notes").exits(5);
    for id in ["r", "r.read.1"] {
        project.fails(&format!("erase {id} --reason early"), 4, "wrong-phase");
    }
    project.ok("approve r.publish.1 --revision 1 --reason fine");
    project.ok("resume r");

    assert_eq!(project.json("erase r.read.1 --reason asked")["run_id"], "r");
    project.fails("replay r", 2, "erased");
    project.ok("verify");
    project.ok("erase r --reason asked");
    assert_eq!(holders(&project, "SECRET"), [] as [PathBuf; 0]);
    for query in ["replay r", "status r", "resume r", "fork r --from read", "show r.publish.1"] {
        project.fails(query, 2, "erased");
    }
    assert!(project.ok("runs").contains("succeeded"));
    project.ok("verify");
    project.run("run w.yaml --id again --input notes=notes").exits(5);
    project.ok("verify");
}

#[test]
fn the_library_refuses_an_erasure_that_would_break_a_fork() {
    let project = Project::new();
    project.write("w.yaml", "name: w\nsteps:\n  a: {run: echo a}\n  b: {needs: [a], run: echo b}");
    project.ok("run w.yaml --id r");
    project.ok("fork r --from b --id f");
    let ledger = Ledger::open(project.path()).unwrap();
    let erase = |run: &str| ledger.erase(&actor(), &id(run), "asked", Strays::Keep);
    assert_eq!(erase("r").unwrap_err().field("forks"), Some(&json!(["f"])));
    project.ok("replay f");
    erase("f").unwrap();
    erase("r").unwrap();
}

#[test]
fn unused_uploads_go_on_request_once_no_running_job_could_hand_it_in() {
    let project = project();
    let linked = "LINKED ".repeat(4000);
    project.write("linked.txt", &linked);
    project.ok("artifact put linked.txt");
    start(&project, "busy", &format!("--input topic=store://{}/linked.txt", Digest::of(&linked)));
    finish(&project, "job", "");
    project.write("large.txt", "SECRET ".repeat(4000));
    project.ok("artifact put large.txt");
    project.write("small.txt", "SECRET");
    project.ok("artifact put small.txt");

    assert_eq!(project.json("erase job --strays --reason asked")["strays_kept"], 2);
    project.ok("finish busy --reason done");
    assert_eq!(project.json("erase job --strays --reason again")["artifacts"], 2);
    assert_eq!(holders(&project, "SECRET"), [] as [PathBuf; 0]);
    assert_eq!(project.ok(&format!("artifact get {}", Digest::of(&linked))), linked);
    project.ok("verify");
}

#[test]
fn what_someone_has_stored_for_later_outlives_another_jobs_erasure() {
    let project = project();
    finish(&project, "job", "");
    let files = [("small.txt", "mine".to_owned()), ("large.txt", "mine ".repeat(4000))];
    for (name, text) in &files {
        project.write(name, text);
        project.ok(&format!("artifact put {name} --actor ben"));
    }
    assert_eq!(project.json("erase job --reason asked")["strays_kept"], 2);
    for (_, text) in &files {
        assert_eq!(&project.ok(&format!("artifact get {}", Digest::of(text))), text);
    }
}
