//! Agents that are missing, hang, flood or print garbage.

use super::*;

/// Leaves a process that ignores a polite request to end.
const LEAVES_A_PROCESS: &str = "(trap '' TERM; exec setsid sleep 600) </dev/null & echo $! >pid";

/// The state of a run whose agent follows `script`, and its step's failure. No process may be left.
#[track_caller]
fn failure(script: &str, workflow: &str) -> String {
    let project = project(&format!("{LEAVES_A_PROCESS}\n{script}"), "", workflow);
    project.write("jobledger.yaml", project.read("jobledger.yaml") + "limits: {output_bytes: 100000}\n");
    let status = project.run("run w.yaml --id r --json").json();
    assert!(!is_alive(&project));
    format!("{}: {}", status["state"].as_str().unwrap(), status["steps"]["fix"]["failure"].as_str().unwrap())
}

#[test]
fn a_missing_agent_says_what_to_do() {
    let project = project("", "", ONE_STEP);
    project.write("jobledger.yaml", "agents: {coder: {run: [no-such-agent]}}");
    let status = project.run("run w.yaml --json").json();
    assert_eq!(status["state"], "interrupted");
    let report = status["report"].as_str().unwrap();
    assert!(report.contains("cannot start `no-such-agent`") && report.contains("install it"), "{report}");
}

#[test]
fn a_broken_agent_interrupts_the_run_with_the_cause() {
    for (script, cause) in [
        ("echo Welcome!", "no message of the Agent Client Protocol: Welcome!"),
        (r#"turn() { echo '{"level":"info"}'; }"#, "no message of the Agent Client Protocol"),
        (r"turn() { printf '\xff\n'; }", "not UTF-8"),
        ("turn() { while :; do say more; done; }", "more than `limits.output_bytes`, 100000"),
        ("turn() { cat /dev/zero; }", "more than `limits.output_bytes`, 100000"),
        ("turn() { echo out of memory >&2; exit 3; }", "exit status: 3: out of memory"),
        ("greet() { reply '{\"protocolVersion\":9}'; }", "version 9"),
        ("begin() { refuse -32000 'Log in'; }", "could not open a session: Log in (name its login's files"),
        ("turn() { refuse -32603 Overloaded; read -r; }", "could not do the work: Overloaded"),
    ] {
        let said = failure(script, ONE_STEP);
        assert!(said.starts_with("interrupted: ") && said.contains(cause), "{script}: {said}");
    }
}

#[test]
fn an_agent_that_hangs_is_ended_at_the_timeout() {
    let workflow = ONE_STEP.replace("}", ", timeout: 3s}");
    let said = failure("sleep 600", &workflow);
    assert!(said.starts_with("interrupted: ") && said.contains("opened no session within 3s"), "{said}");
    assert_eq!(failure("turn() { sleep 600; }", &workflow), "failed: agent coder: it timed out after 3s");
}

#[test]
fn an_agent_that_gives_up_fails_its_step() {
    assert_eq!(
        failure(r#"turn() { end='{"stopReason":"refusal"}'; }"#, ONE_STEP),
        "failed: agent coder: its model refused to go on"
    );
}
