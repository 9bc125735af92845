//! A model's tools in a run's own checkout.

use serde_json::json;

use crate::support::{Project, Ran};

const WORKFLOW: &str = r#"
name: edit
worktree: true
steps:
  ask:
    prompt: Edit the file, and publish it.
    tools:
      - {name: edit, description: Edits., workdir: ., write_scope: [.], run: echo two >> a}
      - {name: publish, description: Publishes., workdir: ., run: cat a, approval: required}
  after: {needs: [ask], run: "true"}"#;

#[test]
#[ignore = "needs git; tests/all runs it"]
fn a_calls_approval_covers_what_earlier_calls_wrote_and_no_fork_goes_on_without_that() {
    let project = Project::new();
    let model = json!({"provider": "command", "run": ["sh", "-c", "cat turn-$JOBLEDGER_TURN.json"]});
    project.write("jobledger.yaml", json!({"models": {"scripted": model}}).to_string());
    for (tool, number) in ["edit", "publish"].iter().zip(1..) {
        project.write(
            &format!("turn-{number}.json"),
            json!({"calls": [{"name": tool, "arguments": {}}]}).to_string(),
        );
    }
    project.write("turn-3.json", json!({"content": "Published."}).to_string());
    project.write("edit.yaml", WORKFLOW);
    let commit = "git init -q; echo one > a; git add a; git -c user.name=Test -c user.email=test@example.com commit -qm one";
    Ran::from(project.program("sh").args(["-ec", commit]).output().unwrap()).exits(0);

    project.run("run edit.yaml --id r").exits(5);
    let review = project.json("review r.ask.4");
    assert!(review["checkout"].as_str().unwrap().ends_with(" one\n+two\n"), "{review}");
    project
        .ok(&format!("approve r.ask.4 --revision {} --reason fine", review["status"]["contract_revision"]));
    project.ok("resume r");
    assert_eq!(project.json("status r.ask.4")["outcome"]["output"], json!({"text": "one\ntwo"}));
    assert_eq!(project.read("a"), "one\n");
    let refusal = project.fails("fork r --from after", 2, "bad-input");
    assert_eq!(refusal["message"], "a fork gets a fresh checkout, without what ask wrote in that of r");
}
