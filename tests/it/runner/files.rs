//! What goes into a job's folder, and what is taken from it.

use std::{path::Path, sync::Arc};

use jobledger::value::{Digest, from_value};
use serde_json::json;

use super::Desk;
use crate::{server::Served, support::Project};

const LIST: &str = "run: find . -type f | LC_ALL=C sort | xargs -r grep -H .";

#[tokio::test]
async fn the_folder_holds_exactly_the_referenced_files_and_is_gone_afterwards() {
    let desk = Desk::new();
    let inputs = json!({
        "source": desk.store("src", &[("src/a.py", "a"), ("src/deep/b.py", "b")]),
        "added": desk.file("src/c.py", "c"),
        "twice": [desk.file("note", "n"), desk.file("note", "n")],
    });
    assert_eq!(
        desk.output(LIST, inputs).await["text"],
        "./note:n\n./src/a.py:a\n./src/c.py:c\n./src/deep/b.py:b"
    );

    let folder = desk.output("run: touch left; mkdir -m 500 locked; printf %s $PWD", json!({})).await;
    assert!(!std::path::Path::new(folder["text"].as_str().unwrap()).exists());
}

#[tokio::test]
async fn different_files_with_one_path_are_kept_apart_and_the_inputs_say_where() {
    let desk = Desk::new();
    let parts = json!({"parts": [desk.file("part", "0"), desk.file("part", "1")]});
    assert_eq!(desk.output(LIST, parts.clone()).await["text"], "./parts/0/part:0\n./parts/1/part:1");
    let seen = desk.output("{run: [cat], output: {}}", parts.clone()).await;
    assert_eq!(seen["parts"][1]["path"], "parts/1/part");
    assert_eq!(desk.output(r#"run: [cat, "${{ inputs.parts[1] }}"]"#, parts).await["text"], "1");

    let nested = json!({"old": desk.store("src", &[("src/a", "old")]), "new": desk.file("src/a", "new")});
    assert_eq!(desk.output(LIST, nested).await["text"], "./new/src/a:new\n./old/src/a:old");
}

#[tokio::test]
async fn an_input_may_fill_anothers_empty_folder_but_is_never_written_through_its_link() {
    let desk = Desk::new();
    let make = "{run: 'mkdir -p src/empty; ln -s empty src/link', files: {src: src}}";
    let source = desk.run(make, json!({})).await.files.remove("src");
    let list = "run: find . -type f -o -type l | LC_ALL=C sort | tr '\\n' ' '";
    let within = json!({"source": source, "more": desk.file("src/empty/a", "a")});
    assert_eq!(desk.output(list, within).await["text"], "./src/empty/a ./src/link ");
    let through = json!({"source": source, "more": desk.file("src/link/a", "a")});
    assert_eq!(desk.output(list, through).await["text"], "./more/src/link/a ./source/src/link ");
}

/// A script that makes the folder `tree`, and what `describe` says of that.
const MAKE_TREE: &str = "mkdir -p tree/empty/inner tree/lib; echo v2 > tree/lib/v2
    ln -s v2 tree/lib/latest; ln -s ../lib/latest tree/lib/up; ln -s lib tree/alias; ln -s . tree/loop
    ln -s nowhere tree/dangling; ln -s $PWD/tree/lib/v2 tree/absolute";
const TREE: &str = "absolute -> lib/v2, alias -> lib, dangling -> nowhere, empty/, empty/inner/, lib/, \
    lib/latest -> v2, lib/up -> ../lib/latest, lib/v2, loop -> .";

fn describe(folder: &Path) -> String {
    let line = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(folder).unwrap().display();
        match entry.path().read_link() {
            Ok(target) => format!("{name} -> {}", target.display()),
            Err(_) if entry.file_type().is_dir() => format!("{name}/"),
            Err(_) => name.to_string(),
        }
    };
    let entries = walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name();
    entries.into_iter().map(|entry| line(entry.unwrap())).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_folder_keeps_its_links_and_empty_folders_on_every_way_in_and_out() {
    let pass_on = json!({
        "inputs": {"tree": "file"},
        "steps": {
            "copy": {"with": {"tree": "${{ inputs.tree }}"}, "run": "mv tree copy", "files": {"tree": "copy"}},
            "work": {"needs": "copy", "worker": "q", "with": {"tree": "${{ steps.copy.files.tree }}"}, "files": {"tree": "copy/"}},
        },
        "outputs": {"tree": "${{ steps.work.files.tree }}"},
    });
    let story = |project: &Project| {
        project.write("w.yaml", pass_on.to_string());
        assert!(project.program("sh").args(["-ec", MAKE_TREE]).status().unwrap().success());
        project.run("run w.yaml --id r --input tree=tree").exits(5);
        project.ok("claim q --into claimed");
        project.ok("finish r.work.1 --file tree=claimed/copy --reason done");
        project.ok("resume r --out out");
        project.ok("attempts r --out attempts");
        let sha256 = project.json("artifact put tree")["sha256"].take();
        project.ok(&format!("artifact get {} --folder --out got", sha256.as_str().unwrap()));
        let attempt = walkdir::WalkDir::new(project.path().join("attempts")).into_iter().flatten();
        let attempt = attempt.map(|entry| entry.into_path()).find(|path| path.ends_with("files/copy"));
        for folder in ["claimed/copy".into(), "out/copy".into(), "got".into(), attempt.unwrap()] {
            assert_eq!(describe(&project.path().join(&folder)), TREE, "{folder:?}");
        }
        project.ok("verify");
    };
    story(&Served::start(Project::new(), ""));

    let project = Project::new();
    story(&project);
    project.ok("backup saved");
    project.ok("resume r --ledger saved --out restored");
    assert_eq!(describe(&project.path().join("restored/copy")), TREE);
    let target = format!("artifact get {}", Digest::of("../lib/latest"));
    assert_eq!(project.ok(&target), "../lib/latest");
    project.ok("erase r --reason asked");
    project.fails(&target, 2, "unknown-artifact");
}

#[tokio::test]
async fn an_earlier_result_cannot_pass_for_a_new_one() {
    let desk = Desk::new();
    let inputs = json!({
        "previous": {"files": {"code": desk.file("code.py", "old")}},
        "feedback": [{"output": {"notes": desk.file("notes", "why")}}],
    });
    assert_eq!(
        desk.output(LIST, inputs.clone()).await["text"],
        "./feedback/0/notes:why\n./previous/code.py:old"
    );
    let idle = desk.run("{run: 'true', files: {code: code.py}}", inputs).await;
    assert_eq!(idle.failure.unwrap().message, "the declared file `code.py` is missing");

    let stale = json!({"old": desk.file("r.xml", "<testsuite/>")});
    let idle = desk.run("{run: 'true', reports: {junit: r.xml}}", stale).await;
    assert!(idle.failure.unwrap().message.contains("was there before the job"));
}

#[tokio::test]
async fn assets_are_beside_the_folder_not_in_it() {
    let desk = Desk::new();
    let mut work = desk.work(r#"run: [sh, "${{ assets }}/bin/go.sh"]"#, json!({}));
    let script = desk.file("bin/go.sh", "ls; ls $JOBLEDGER_ASSETS");
    Arc::make_mut(&mut work.capability).assets.push(from_value(&script).unwrap());
    assert_eq!(desk.finish(work).await.output, Some(json!({"text": "bin"})));
}

#[tokio::test]
async fn a_declared_file_must_be_a_real_file_in_the_folder() {
    let desk = Desk::with_settings("limits: {file_bytes: 1000}");
    let cases = [
        ("true", "is missing"),
        ("ln -s $JOBLEDGER_WORKSPACE/jobledger.yaml out", "is a symlink that leaves"),
        ("mkdir out; ln -s $JOBLEDGER_WORKSPACE out/in", "holds `in`, which is a symlink that leaves"),
        ("ln -s nowhere out", "leads nowhere"),
        ("mkdir out; ln -s . out/here; ln -s here/.. out/up", "holds `up`, which is a symlink that leaves"),
        ("mkfifo out", "not a regular file"),
        ("mkdir out; mkfifo out/pipe", "holds `pipe`"),
        ("seq 1000 > out", "larger than `limits.file_bytes`"),
    ];
    for (script, cause) in cases {
        desk.assert_fails(&format!("run: '{script}'\nfiles: {{out: out}}"), cause).await;
    }
    desk.assert_fails("{run: mkfifo r.xml, reports: {junit: r.xml}}", "not a regular file").await;

    let linked =
        desk.run("{run: mkdir out; echo hi > real; ln -s ../real out/a, files: {a: out/a}}", json!({})).await;
    assert_eq!(desk.text(&linked.files["a"]), "hi\n");
}

#[tokio::test]
async fn a_reference_that_a_command_claims_is_measured_or_refused() {
    let desk = Desk::new();
    let claim = json!({"path": "a.txt", "sha256": desk.file("other", "someone else's")["sha256"]});
    let claiming = |first: &str| json!({"run": format!("{first}; echo '{claim}'"), "output": {}}).to_string();
    desk.assert_fails(&claiming("true"), "the file `a.txt` that the output names is missing").await;

    let measured = json!({"path": "a.txt", "sha256": Digest::of("mine\n"), "size": 5});
    assert_eq!(desk.output(&claiming("echo mine > a.txt"), json!({})).await, measured);

    let by_name = r#"
run: echo mine > a.txt; echo '["a.txt"]'
output: {type: array, items: {type: file}}"#;
    assert_eq!(desk.output(by_name, json!({})).await, json!([measured]));
}

#[tokio::test]
async fn with_a_workdir_reports_count_only_if_this_job_wrote_them() {
    let desk = Desk::new();
    let step = |run: &str| format!("write_scope: [app]\nworkdir: app\nreports: {{junit: r.xml}}\nrun: {run}");
    let inputs = json!({"r": desk.file("given.xml", "<testsuite><testcase name='a'/></testsuite>")});
    assert_eq!(desk.output(&step(r#"[cp, "${{ inputs.r }}", r.xml]"#), inputs).await["tests"]["passed"], 1);
    assert!(desk.path("app/r.xml").exists());
    desk.assert_fails(&step("exit 1"), "status 1, and the junit report `r.xml` was there before").await;
}

#[tokio::test]
async fn a_scope_that_names_a_missing_file_is_refused_and_not_made_a_folder() {
    let desk = Desk::new();
    let step = |scope| format!("write_scope: [{scope}]\nrun: echo new > $JOBLEDGER_WORKSPACE/notes.md");
    let failure = desk.failure(&step("notes.md")).await;
    assert!(failure.machinery && failure.message.contains("no file `notes.md`"), "{failure:?}");
    assert!(!desk.path("notes.md").exists());

    std::fs::write(desk.path("notes.md"), "old").unwrap();
    desk.output(&step("notes.md, v1.2/, out"), json!({})).await;
    assert_eq!(std::fs::read_to_string(desk.path("notes.md")).unwrap(), "new\n");
    assert!(desk.path("v1.2").is_dir() && desk.path("out").is_dir());
}
