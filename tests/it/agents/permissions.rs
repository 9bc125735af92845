//! An agent's requests for permission, as jobs.

use serde_json::json;

use super::*;

const FIRST: &str = "r.fix.1.permission-1";
/// Asks once, and then says what it is told next.
const ASKS: &str = r#"turn() {
  echo $$ >pid
  if [ $turns = 1 ]; then act execute "touch done"; else echo "$line" >told; fi
}"#;

#[test]
fn an_action_waits_for_the_approval_of_its_exact_arguments() {
    let project = project(ASKS, "", ONE_STEP);
    let run = start(&project);
    await_approval(&project, FIRST);
    assert_eq!(
        project.json(&format!("show {FIRST}"))["inputs"],
        json!({"title": "touch done", "arguments": {"command": "touch done"}})
    );
    let status = project.json("status r");
    assert_eq!(
        [&status["approvals"], &status["steps"]["fix"]["state"]],
        [&json!({FIRST: 1}), &json!("waiting")]
    );
    assert!(project.ok("status r").contains(&format!("jobledger review {FIRST}")));
    assert!(project.ok(&format!("review {FIRST}")).contains("touch done"));
    assert!(!project.path().join("src/done").exists());

    project.ok(&format!("approve {FIRST} --revision 1 --reason fine"));
    finish(run).exits(0);
    assert!(project.path().join("src/done").exists());
    assert_eq!(phase(&project, FIRST), "succeeded");
    project.ok("replay r");
    project.ok("verify");
    project.ok("erase r --reason done");
    let search = project.program("grep").args(["-rl", "touch done", ".jobledger"]).output().unwrap();
    assert_eq!(Ran::from(search).exits(1).stdout, "");
}

#[test]
fn a_rejection_reaches_the_agent_with_its_reason() {
    let project = project(ASKS, "", ONE_STEP);
    let run = start(&project);
    await_approval(&project, FIRST);
    project.ok(&format!("reject {FIRST} --revision 1 --reason 'not on Fridays'"));
    finish(run).exits(0);
    assert!(!project.path().join("src/done").exists());
    assert!(project.read("src/told").contains("touch done: rejected by aiko: not on Fridays"));
    assert_eq!(phase(&project, FIRST), "cancelled");
}

#[test]
fn the_approval_of_an_amended_request_does_not_allow_the_original() {
    let project = project(ASKS, "", ONE_STEP);
    let run = start(&project);
    await_approval(&project, FIRST);
    let change = "--set /inputs/arguments/command=ls --reason safer";
    project.ok(&format!("append {FIRST} --layer materializer --expect 1 {change}"));
    project.ok(&format!("approve {FIRST} --revision 2 --reason fine"));
    finish(run).exits(0);
    assert!(!project.path().join("src/done").exists());
    assert!(project.read("src/told").contains("it was amended"));
}

#[test]
fn allowed_and_denied_kinds_are_answered_at_once_and_recorded() {
    let script = r#"turn() {
      [ $turns = 1 ] || return
      act edit "touch edited"; act fetch "touch fetched"; act edit false
    }"#;
    let project = project(script, "allow: [edit], deny: [fetch]", ONE_STEP);
    project.ok("run w.yaml --id r");
    assert_eq!(
        ["edited", "fetched"].map(|name| project.path().join("src").join(name).exists()),
        [true, false]
    );
    let phases = [1, 2, 3].map(|number| phase(&project, &format!("r.fix.1.permission-{number}")));
    assert_eq!(phases, ["succeeded", "cancelled", "failed"]);
}

#[test]
fn nothing_is_allowed_for_always_on_the_strength_of_one_approval() {
    let options = r#"options='[{"optionId":"once","name":"","kind":"allow_always"}]'"#;
    let project = project(&format!("{ASKS}\n{options}"), "", ONE_STEP);
    project.ok("run w.yaml --id r");
    assert!(!project.path().join("src/done").exists());
    assert_eq!(phase(&project, FIRST), "cancelled");
}

#[test]
fn a_denied_action_that_is_done_without_asking_stops_the_job() {
    let project =
        project("turn() { announce fetch page; report page completed; }", "deny: [fetch]", ONE_STEP);
    let status = project.run("run w.yaml --id r --json").json();
    assert!(status["report"].as_str().unwrap().contains("without asking"), "{status}");
}

#[test]
fn a_request_that_nobody_decides_interrupts_the_run() {
    let project = project(ASKS, "", &ONE_STEP.replace("}", ", timeout: 5s}"));
    let status = project.run("run w.yaml --id r --json").json();
    assert_eq!(status["state"], "interrupted");
    assert!(status["report"].as_str().unwrap().contains(&format!("nobody decided {FIRST}")), "{status}");
    assert_eq!(phase(&project, FIRST), "cancelled");
}

#[test]
fn cancelling_the_run_ends_the_agent_and_its_request() {
    let project = project(ASKS, "", ONE_STEP);
    let run = start(&project);
    await_approval(&project, FIRST);
    project.ok("cancel r --reason enough");
    assert_eq!(finish(run).json()["state"], "cancelled");
    assert_eq!(phase(&project, FIRST), "cancelled");
    assert!(!is_alive(&project));
}

#[test]
fn after_a_kill_the_request_is_withdrawn_and_the_session_goes_on() {
    let project = project(ASKS, "", ONE_STEP);
    let mut run = start(&project);
    await_approval(&project, FIRST);
    run.kill().unwrap();
    run.wait().unwrap();
    until(|| !is_alive(&project));

    project.ok("resume r");
    assert_eq!(phase(&project, FIRST), "cancelled");
    assert_eq!(audit(&project, "r.fix.2")["continued"], true);
    project.ok("replay r");
}

#[test]
fn cancelling_a_killed_run_withdraws_its_request_and_removes_its_home() {
    let project = project(ASKS, "", ONE_STEP);
    let mut run = start(&project);
    await_approval(&project, FIRST);
    run.kill().unwrap();
    run.wait().unwrap();
    until(|| !is_alive(&project));
    project.ok("cancel r --reason enough");
    assert_eq!(phase(&project, FIRST), "cancelled");
    assert!(!has_homes(&project));
}
