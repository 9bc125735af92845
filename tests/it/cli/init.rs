use serde_json::json;

use crate::support::{Project, Ran};

#[test]
fn init_can_be_repeated_and_the_ledger_is_found_from_below() {
    let project = Project::example("layers");
    let again = project.json("init --example layers");
    assert_eq!([&again["created"], &again["files"]], [&json!(false), &json!([])]);
    let below = project.write("a/b/file", "").with_file_name("");
    Ran::from(project.command("create j --capability c --reason r").current_dir(below).output().unwrap())
        .exits(0);
    assert_eq!(project.json("status j")["phase"], "draft");
}

#[test]
fn an_example_overwrites_nothing() {
    let project = Project::empty();
    project.write("policy.yaml", "mine");
    project.fails("init --example layers", 4, "already-exists");
    assert_eq!(project.read("policy.yaml"), "mine");
    assert_eq!(project.path().read_dir().unwrap().count(), 1);
    project.fails("init --example absent", 2, "bad-input");
}
