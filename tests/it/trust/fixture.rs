//! A ledger of format 1, which every later build must open, verify and replay.

use serde_json::json;

use super::*;

fn format_1() -> Project {
    copy_of("format-1")
}

fn copy_of(name: &str) -> Project {
    let project = Project::empty();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    for (path, bytes) in files_under(&fixture) {
        project.write(&format!(".jobledger/{}", path.strip_prefix(&fixture).unwrap().display()), bytes);
    }
    project
}

#[test]
fn it_verifies_with_its_checkpoint_and_its_receipt() {
    let project = format_1();
    let verified = project.json("verify --checkpoint .jobledger/checkpoint --public-key .jobledger/key.pub");
    assert_eq!(verified["events"], log_lines(&project).len());
    let claims = project.json("verify --receipt .jobledger/receipt.json --public-key .jobledger/key.pub");
    assert_eq!(claims["approval"]["reason"], "good after all");
}

#[test]
fn it_answers_queries_and_takes_writes() {
    let project = format_1();
    let topic = project.json("show 台本-1 --revision 1")["inputs"]["topic"].take();
    assert!(topic.as_str().unwrap().ends_with(" 3999 4000"));
    let (contract, status) = (project.json("show 台本-1"), project.json("status 台本-1"));
    assert_eq!(contract["launch"], json!({"weight": 1.5777777777770001}));
    assert_eq!(status["snapshots"][4]["sha256"], json!(jobledger::value::Digest::of_json(&contract)));
    // A retry is recognised, and a capability keeps its pin.
    let retry = format!(
        "create 台本-1 --capability read --input 'topic={}' --key first --actor author",
        topic.as_str().unwrap()
    );
    assert_eq!(project.json(&format!("{retry} --reason 'a large value'"))["contract_revision"], 1);
    project.ok("create new --capability read --input topic=moon --reason new");
    assert_eq!(project.json("show new")["capability"], contract["capability"]);
    project.fails("show gone", 2, "erased");
    project.ok("verify");
}

#[test]
fn its_policy_has_todays_default_where_it_said_nothing() {
    assert_eq!(
        format_1().json("policy show")["approval"],
        json!({"default": "required", "approvers": ["approver"]})
    );
}

#[test]
fn its_run_replays() {
    let project = format_1();
    project.ok("replay episode");
    let status = project.json("status episode");
    assert_eq!((&status["state"], &status["reworks"]), (&json!("succeeded"), &json!(1)));
    let script = status["outputs"]["script"]["sha256"].as_str().unwrap();
    assert_eq!(project.ok(&format!("artifact get {script}")), "attempt 2\n");
    project.fails("replay gone-run", 2, "erased");
}

#[test]
fn a_sealed_one_is_read_and_goes_on() {
    let project = copy_of("sealed-1");
    assert_eq!(project.json("verify")["events"], 27);
    assert!(project.ok("show job-12").contains("199 200"));
    project.fails("show job-2", 2, "erased");
    project.ok("erase job-1 --reason asked");
    project.ok("verify");
}

#[test]
fn it_is_searched_traced_added_up_and_pruned() {
    let project = format_1();
    assert!(project.ok("search 'attempt 2'").contains("episode"));
    let script = project.json("status episode")["outputs"]["script"]["sha256"].take();
    assert!(project.ok(&format!("trace {}", script.as_str().unwrap())).contains("made by episode."));
    let usage = project.json("usage --by workflow,capability");
    project.ok("prune --older-than 1ms --reason old");
    assert_eq!(project.json("usage --by workflow,capability"), usage);
    project.ok("verify --checkpoint .jobledger/checkpoint --public-key .jobledger/key.pub");
}
