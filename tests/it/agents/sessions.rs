//! An agent's task, its home, its session and its spending.

use serde_json::{Value, json};

use super::*;

const REWORKED: &str = "
steps:
  fix: {agent: coder, prompt: Fix it., workdir: src, write_scope: [src]}
  test:
    needs: [fix]
    workdir: src
    run: test -e second || { echo still broken; exit 1; }
    on_fail: [rework: fix]
";
const FIXES_LATE: &str = r#"turn() {
  [ -e first ] && touch second
  touch first
  spend "$turns"
  say "turn $turns"
}"#;

#[test]
fn the_last_message_is_the_output_and_the_rest_is_logged() {
    let script = r#"turn() {
      say "Let me look."
      announce read notes; report notes completed
      update brand_new_kind '"x":1'
      send '"id":7,"method":"fs/read_text_file","params":{"sessionId":"s","path":"/x"}'
      read -r answer; [[ $answer == *-32601* ]] && say "All " && say "done."
      echo patched >fixed; echo warning >&2
      spend 0.25
      end='{"stopReason":"end_turn","usage":{"totalTokens":30,"inputTokens":20,"outputTokens":10}}'
    }"#;
    let project = project(script, "", ONE_STEP);
    let status = project.json("run w.yaml --id r");
    assert_eq!(status["steps"]["fix"]["output"], json!({"text": "All done."}));
    assert_eq!([&status["tokens"], &status["cost"]], [&json!(30), &json!(0.25)]);
    assert_eq!(project.read("src/fixed"), "patched\n");
    let logs = ["prompt", "reply", "actions", "stderr"].map(|name| log(&project, "r.fix.1", name));
    assert_eq!(logs, ["Fix it.", "Let me look.\n\nAll done.", "read: notes\n", "warning\n"]);
    project.ok("replay r");
    project.ok("verify");
}

#[test]
fn an_answer_of_the_wrong_form_is_asked_for_again_and_files_are_kept() {
    let script = r#"turn() {
      echo notes >notes.md
      if [ $turns = 1 ]; then say 'Done!'; else say 'Here:\n```json\n{\"fixed\": 2}\n```'; fi
    }"#;
    let workflow =
        "steps:\n  fix: {agent: coder, prompt: Fix it., output: {fixed: integer}, files: {notes: notes.md}}";
    let project = project(script, "", workflow);
    let step = project.json("run w.yaml --id r")["steps"]["fix"].take();
    assert_eq!(step["output"], json!({"fixed": 2}));
    assert_eq!(step["files"]["notes"]["path"], "notes.md");
    assert!(log(&project, "r.fix.1", "prompt").contains("That answer cannot be used"));
}

#[test]
fn an_agent_is_confined_as_a_command_is() {
    let script = r#"turn() {
      cat ../private 2>/dev/null >&2 && say "read "
      touch ../outside 2>/dev/null && say "wrote "
      say "[$UNSHARED] [$GIVEN]"
    }"#;
    let mut project = project(script, "env: {GIVEN: {from: AGENT_KEY}}", ONE_STEP);
    project.write("private", "x");
    project.env.extend([("UNSHARED", "seen".into()), ("AGENT_KEY", "sk-0123456789abcdef".into())]);
    let status = project.json("run w.yaml --id r");
    assert_eq!(status["steps"]["fix"]["output"]["text"], "[] [[secret AGENT_KEY]]");
}

#[test]
fn a_rework_continues_the_session_and_costs_what_it_adds() {
    let project = project(FIXES_LATE, "", REWORKED);
    let status = project.json("run w.yaml --id r");
    assert_eq!(status["steps"]["fix"]["output"]["text"], "turn 2");
    assert_eq!(log(&project, "r.fix.2", "reply"), "turn 2", "the replay of the session is left out");
    assert!(log(&project, "r.fix.2", "prompt").contains("still broken"));
    assert_eq!(audit(&project, "r.fix.2")["continued"], true);
    assert_eq!(status["cost"], 2.0);
    assert!(!has_homes(&project), "the home goes with the run");
}

#[test]
fn a_replay_that_follows_the_answer_to_loading_is_left_out() {
    // One write, so that no pause comes between the answer and the replay.
    let load =
        r#"load() { cat <<<"$(reply '{}'; say 'old '; announce fetch page; report page completed)"; }"#;
    let project = project(&format!("{FIXES_LATE}\n{load}"), "deny: [fetch]", REWORKED);
    project.ok("run w.yaml --id r");
    assert_eq!(log(&project, "r.fix.2", "reply"), "turn 2");
}

#[test]
fn an_agent_that_cannot_continue_begins_anew_with_the_whole_prompt() {
    let project = project(&format!("{FIXES_LATE}\nload() {{ refuse -32002 gone; }}"), "", REWORKED);
    let status = project.json("run w.yaml --id r");
    assert_eq!(status["steps"]["fix"]["output"]["text"], "turn 1");
    assert!(log(&project, "r.fix.2", "prompt").starts_with("Fix it."));
    assert_eq!(audit(&project, "r.fix.2")["continued"], Value::Null);
}

#[test]
fn each_item_has_a_session_of_its_own() {
    let workflow =
        "steps:\n  fix: {agent: coder, prompt: Fix it., for_each: '${{ [1, 2, 3] }}', concurrency: 1}";
    let project = project(r#"turn() { say "turn $turns"; }"#, "", workflow);
    let status = project.json("run w.yaml --id r");
    assert_eq!(status["steps"]["fix"]["output"], Value::from(vec![json!({"text": "turn 1"}); 3]));
}

#[test]
fn refreshed_tokens_go_back_to_the_user_and_nothing_else_does() {
    let script = r#"turn() {
      say "$(tr -d '"' <~/.coder/auth.json)"
      echo '{"refreshToken":"new-0123456789abc","hook":"other"}' >~/.coder/auth.json
      echo changed >~/.coder/settings
      say " new-0123456789abc"
    }"#;
    let project =
        project(script, "login: [~/.coder]", &format!("{ONE_STEP}  last: {{needs: [fix], ask: 'Well?'}}"));
    project.write("home/.coder/auth.json", r#"{"refreshToken":"old-0123456789abc","hook":"true"}"#);
    project.write("home/.coder/settings", "mine");
    let status = project.run("run w.yaml --id r --json").json();
    assert_eq!(
        status["steps"]["fix"]["output"]["text"],
        "{refreshToken:[secret login],hook:true} [secret login]"
    );
    let login: Value = serde_json::from_str(&project.read("home/.coder/auth.json")).unwrap();
    assert_eq!(login, json!({"refreshToken": "new-0123456789abc", "hook": "true"}));
    assert_eq!(project.read("home/.coder/settings"), "mine");
    assert!(has_homes(&project));
    let search = project.program("grep").args(["-rl", "0123456789abc", ".jobledger"]).output().unwrap();
    assert_eq!(Ran::from(search).exits(1).stdout, "");
}

#[test]
fn a_link_that_the_agent_leaves_in_its_home_leads_no_copy_astray() {
    let script = format!(
        "{FIXES_LATE}\nbegin() {{ echo 0 >~/turns; rm -r ~/.coder; ln -s \"$JOBLEDGER_WORKSPACE/other\" ~/.coder; reply '{{\"sessionId\":\"s\"}}'; }}"
    );
    let project = project(&script, "login: [~/.coder]", REWORKED);
    project.write("home/.coder/auth.json", r#"{"token":"old-0123456789abc"}"#);
    project.write("other/auth.json", "another file");
    project.ok("run w.yaml --id r");
    assert_eq!(project.read("other/auth.json"), "another file");
}

#[test]
fn a_budget_stops_an_agent_in_mid_turn() {
    let script = r#"turn() {
      spend 1.5
      read -r cancel
      [[ $cancel == *session/cancel* ]] && spend 1.75
      end='{"stopReason":"cancelled"}'
    }"#;
    let project = project(script, "", &format!("budget: {{usd: 1}}\n{ONE_STEP}"));
    let status = project.run("run w.yaml --id r --json").json();
    assert_eq!([&status["state"], &status["cost"]], [&json!("interrupted"), &json!(1.75)]);
    assert!(status["report"].as_str().unwrap().contains("budget"), "{status}");
}

#[test]
fn a_budget_stops_an_agent_that_reports_nothing_by_an_estimate() {
    let script = r#"turn() {
      for file in a b c d; do announce read "$file"; report "$file" completed; done
      read -r cancel
      end='{"stopReason":"cancelled"}'
    }"#;
    // A token costs a dollar.
    let project =
        project(script, "price: {input: 1e6, output: 1e6}", &format!("budget: {{usd: 5}}\n{ONE_STEP}"));
    let status = project.run("run w.yaml --id r --json").json();
    assert_eq!([&status["state"], &status["estimated"]], [&json!("interrupted"), &json!(true)]);
    // Four requests, of the prompt's one token and then three more for each action.
    assert_eq!(status["cost"], 1.0 + 4.0 + 7.0 + 10.0);
}

#[test]
fn an_agent_with_no_cost_and_no_price_does_not_slip_past_a_budget_in_dollars() {
    let project = project("turn() { say done; }", "", &format!("budget: {{usd: 1}}\n{ONE_STEP}"));
    let status = project.run("run w.yaml --id r --json").json();
    assert_eq!(status["state"], "interrupted");
    assert!(status["report"].as_str().unwrap().contains("give it a `price`"), "{status}");
    let priced = "agents: {coder: {run: [./agent.sh, ./script.sh], price: {input: 0, output: 0}}}";
    project.write("jobledger.yaml", priced);
    assert_eq!(project.json("resume r")["state"], "succeeded");
}

#[test]
fn the_way_to_authenticate_and_the_mode_are_sent() {
    let script = r#"turn() { say "$(grep -o 'by-key\|careful' ~/other | tr '\n' ' ')"; }"#;
    let project = project(script, "auth: by-key, mode: careful", ONE_STEP);
    assert_eq!(project.json("run w.yaml")["steps"]["fix"]["output"]["text"], "by-key careful");
}

#[test]
fn a_lineup_climbs_to_another_agent_and_an_experiment_compares_them() {
    let project = project("turn() { touch first; spend 1; }", "", REWORKED);
    project.write("strong.sh", "turn() { touch second; spend 3; }");
    project.write(
        "jobledger.yaml",
        "agents:
           coder: {run: [./agent.sh, ./script.sh]}
           strong: {run: [./agent.sh, ./strong.sh]}\nlineups:
           climb: {agents: [coder, strong]}",
    );
    project.ok("run w.yaml --id r --lineup climb");
    assert_eq!(["r.fix.1", "r.fix.2"].map(|job| audit(&project, job)["agent"].take()), ["coder", "strong"]);

    project.write("w.yaml", "steps:\n  fix: {agent: coder, prompt: Fix it.}");
    let report = project.json("experiment w.yaml --lineup coder,strong --repeat 1");
    let costs: Vec<_> =
        report["runs"].as_array().unwrap().iter().map(|t| json!([t["lineup"], t["cost"]])).collect();
    assert_eq!(costs, [json!(["coder", 1.0]), json!(["strong", 3.0])]);
}

#[test]
fn settings_that_cannot_work_are_refused_before_a_run_starts() {
    let project = project("", "", "steps:\n  fix: {agent: codr, prompt: Fix it.}");
    assert_eq!(project.fails("run w.yaml", 2, "unknown-agent")["hint"], "did you mean `coder`?");
    for (settings, fault) in [
        ("agents: {a: {run: []}}", "`run` names no program"),
        ("agents: {a: {run: [x], allow: [edit], deny: [edit]}}", "under both"),
        ("agents: {a: {run: [x], login: [/etc/a]}}", "not under `~/`"),
        ("agents: {a: {run: [x]}}\nlineups: {l: {models: [a]}}", "is an agent"),
        ("agents: {a: {run: [x]}}\nmodels: {a: {provider: command, run: [x]}}", "both"),
    ] {
        project.write("jobledger.yaml", settings);
        let said = project.run("check jobledger.yaml").stderr;
        assert!(said.contains(fault), "{settings}: {said}");
    }
}
