//! Who can see the copies of a login, and how refreshed tokens travel.

use serde_json::{Value, json};

use super::*;

const LOGIN: &str = "home/.coder/auth.json";
const OLD: &str = r#"{"refreshToken":"old-0123456789abc"}"#;

/// The files under `folder` that hold any of the tests' tokens.
fn files_with_tokens(project: &Project, folder: &str) -> String {
    Ran::from(project.program("grep").args(["-rl", "0123456789abc", folder]).output().unwrap()).stdout
}

#[test]
fn a_login_or_key_that_an_agent_leaves_behind_is_masked_in_later_steps_after_a_restart() {
    let workflow =
        format!("{ONE_STEP}  show: {{needs: [fix], approval: required, workdir: src, run: 'cat left >&2'}}");
    let script = "turn() { cp ~/.coder/auth.json left; echo $KEY >>left; }";
    let mut project = project(script, "login: [~/.coder], env: {KEY: {from: AGENT_KEY}}", &workflow);
    project.env.push(("AGENT_KEY", "sk-0123456789abcd".into()));
    project.write(LOGIN, OLD);
    project.run("run w.yaml --id r");
    project.ok("approve r.show.1 --revision 1 --reason fine");
    project.run("resume r");
    assert_eq!(
        log(&project, "r.show.1", "stderr"),
        "{\"refreshToken\":\"[secret login]\"}[secret AGENT_KEY]\n"
    );
    assert_eq!(files_with_tokens(&project, ".jobledger"), "");
}

#[test]
fn an_agent_at_work_gets_the_tokens_that_the_user_refreshes_and_no_backup_holds_them() {
    let script = r#"turn() {
      touch began
      until grep -q new- ~/.coder/auth.json; do sleep 0.05; done
      echo '{"refreshToken":"third-0123456789abc"}' >~/.coder/auth.json
    }"#;
    let workflow = ONE_STEP.replace("workdir", "timeout: 2m, workdir");
    let project = project(script, "login: [~/.coder]", &workflow);
    project.write(LOGIN, OLD);
    let run = start(&project);
    until(|| project.path().join("src/began").exists());
    project.ok("backup copy");
    assert_eq!(files_with_tokens(&project, "copy"), "");
    project.write(LOGIN, OLD.replace("old", "new"));
    finish(run).exits(0);
    let login: Value = serde_json::from_str(&project.read(LOGIN)).unwrap();
    assert_eq!(login, json!({"refreshToken": "third-0123456789abc"}));
}

#[test]
fn a_login_cannot_take_in_what_is_hidden() {
    let project = project("turn() { cp ~/.coder/private .; }", "login: [~/.coder]", ONE_STEP);
    project.write("home/.coder/private", "x");
    project.write("jobledger.yaml", project.read("jobledger.yaml") + "hidden: [~/.coder/private]\n");
    let status = project.run("run w.yaml --id r --json").json();
    assert!(status.to_string().contains("login: no step may use"), "{status}");
    assert!(!project.path().join("src/private").exists());
}
