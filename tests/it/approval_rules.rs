//! Approval rules in runs, on a server and in receipts, as people meet them.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::server::{Served, eventually};
use crate::support::Project;
use crate::trust::{VERIFIER, rewrite_history};

/// Writes `w.yaml`, whose one step has these further keys.
fn write_workflow(project: &Project, keys: &str) {
    let step = format!("{{run: [echo, '${{{{ inputs.env }}}}'], {keys}}}");
    project.write("w.yaml", format!("name: w\ninputs: {{env: string}}\nsteps:\n  ship: {step}\n"));
}

fn expiries(project: &Project, job: &str) -> usize {
    project.ok(&format!("log {job} --json")).matches(r#""type":"expired""#).count()
}

#[test]
fn a_steps_condition_sees_the_inputs_that_its_command_sees() {
    let rule = "approval: {if: inputs.env == 'prod'}";
    for with in ["", "with: {env: '${{ inputs.env }}'},", "with: {place: '${{ inputs.env }}'},"] {
        let project = Project::new();
        write_workflow(&project, &format!("{with} {rule}"));
        project.ok("run w.yaml --id a --input env=test");
        project.run("run w.yaml --id r --input env=prod").exits(5);
        project.ok("approve r.ship.1 --revision 1 -m fine --actor ben");
        project.ok("resume r");
        assert_eq!(project.json("replay r")["agrees"], true);
    }
}

#[test]
fn a_step_adds_to_its_capabilitys_rule_and_check_finds_a_misspelt_input() {
    let project = Project::new();
    project.write("capabilities/ship.yaml", "run: 'true'\ninput: {env: string}\napproval: {group: sre}\n");
    let write = |rule: &str| {
        let step = format!("{{uses: ship, with: {{env: prod}}, approval: {rule}}}");
        project.write("w.yaml", format!("name: w\nsteps:\n  ship: {step}\n"));
    };
    for (rule, fault) in [
        ("{if: inputs.evn == 'prod'}", "`inputs` has no `evn`\n --> w.yaml:3"),
        ("{if: inputs.env}", "must be a boolean"),
        ("{if: steps.a.ok}", "cannot see `steps`"),
        ("{cuont: 2}", "cuont"),
        ("not_required", "cannot remove"),
    ] {
        write(rule);
        let ran = project.run("check w.yaml").exits(2);
        let said = format!("{}{}", ran.stdout, ran.stderr);
        assert!(said.contains(fault), "{rule}: {said}");
    }
    write("{if: inputs.env == 'prod', count: 2}");
    project.run("run w.yaml --id r").exits(5);
    assert_eq!(project.json("status r.ship.1")["approval"]["terms"], json!({"groups": ["sre"], "count": 2}));
}

#[test]
fn a_condition_sees_the_capabilitys_name_whatever_a_step_adds_to_it() {
    let project = Project::new();
    project.write("capabilities/ship.yaml", "run: 'true'\napproval: {if: capability == 'ship'}\n");
    for workflow in [
        "steps: {s: {uses: ship}}",
        "steps: {s: {uses: ship, timeout: 1m}}",
        "defaults: {timeout: 1m}\nsteps: {s: {uses: ship}}",
    ] {
        project.write("w.yaml", workflow);
        project.run("run w.yaml").exits(5);
    }
}

#[test]
fn with_no_server_a_look_at_the_job_or_a_resume_records_the_expiry() {
    let project = Project::new();
    project.write("c.yaml", "name: c\nworker: w\napproval: {within: 1ms}");
    project.ok("capability add c.yaml -m new");
    project.ok("create j --capability c -m new");
    eventually(|| project.json("status j")["approval"]["state"] == "rejected");
    assert_eq!(expiries(&project, "j"), 1);

    write_workflow(&project, "approval: {within: 1s}");
    project.run("run w.yaml --id r --input env=prod");
    eventually(|| {
        project.run("resume r");
        project.json("status r")["state"] == "failed"
    });
    assert_eq!(expiries(&project, "r.ship.1"), 1);
    assert!(project.ok("status r").contains("expired: it was not approved within 1s"));
    assert_eq!(project.json("replay r")["agrees"], true);
    project.ok("verify");
}

#[test]
fn a_server_records_expiries_and_wakes_a_parked_run_even_after_a_kill() {
    let mut served = Served::new();
    served.write("c.yaml", "name: c\nworker: w\napproval: {valid_for: 1ms}");
    served.ok("capability add c.yaml -m new");
    served.ok("create j --capability c -m new");
    served.ok("approve j --revision 1 -m fine");
    eventually(|| expiries(&served, "j") == 1);

    write_workflow(&served, "approval: {within: 3s}");
    served.run("run w.yaml --id r --input env=prod");
    served.end(Signal::KILL);
    served.restart();
    eventually(|| served.json("status r")["state"] == "failed");
    assert_eq!(expiries(&served, "r.ship.1"), 1);
}

#[test]
fn two_of_a_group_approve_a_step_and_every_view_and_the_receipt_say_so() {
    let mut project = Project::new();
    project.env.push(("XDG_CONFIG_HOME", project.path().join("config").display().to_string()));
    project.ok("keygen");
    project.write("jobledger.yaml", "notify:\n  - run: [sh, -c, 'echo \"$JOBLEDGER_MESSAGE\" >> told.txt']");
    project.write("told.txt", "");
    let served = Served::start(project, "");
    write_workflow(&served, "approval: {if: inputs.env == 'prod', group: sre, count: 2, valid_for: 1h}");
    served.run("run w.yaml --id r --input env=prod").exits(5);
    let approve = |token: &str| {
        served.ask_as(token, "POST /v1/jobs/r.ship.1/approve", json!({"revision": 1, "reason": "fine"}))
    };
    approve(&served.token("dee", "approver")).refuses(403, "missing-role");
    let ben = served.token("ben", "approver:sre");
    approve(&ben).is(200);
    approve(&served.token("ben", "approver:sre")).refuses(409, "already-approved");
    served
        .ask_as(&ben, "POST /v1/jobs/r.ship.1/queue", json!({"reason": "now"}))
        .refuses(403, "missing-role");

    let tally = "approved by ben; 1 more of sre must approve";
    for command in ["status r.ship.1", "review r.ship.1"] {
        assert!(served.ok(command).contains(tally), "{}", served.ok(command));
    }
    let told = "Job `r.ship.1` of `w` waits for approval: approved by `ben`; 1 more of `sre` must approve.";
    eventually(|| served.read("told.txt").contains(told));

    approve(&served.token("cy", "approver:sre")).is(200);
    eventually(|| served.json("status r")["state"] == "succeeded");
    served.ok("receipt r.ship.1 --out receipt.json");
    let receipt: Value = serde_json::from_str(&served.read("receipt.json")).unwrap();
    let claims = &receipt["claims"];
    assert_eq!(claims["rule"]["if"], "inputs.env == 'prod'");
    assert_eq!(claims["terms"], json!({"groups": ["sre"], "count": 2, "valid_for": "1h"}));
    assert_eq!([&claims["earlier_approvals"][0]["actor"], &claims["approval"]["actor"]], ["ben", "cy"]);
    let verify = "verify --receipt receipt.json --public-key config/jobledger/signing.key.pub";
    served.ok(verify);
    for (place, forged) in [
        ("/claims/terms/count", json!(3)),
        ("/claims/rule/group", json!("dba")),
        ("/claims/earlier_approvals", json!([])),
        ("/claims/earlier_approvals/0/actor", json!("eve")),
    ] {
        let mut receipt = receipt.clone();
        *receipt.pointer_mut(place).unwrap() = forged;
        served.write("receipt.json", receipt.to_string());
        served.fails(verify, 1, "bad-receipt");
    }
}

#[test]
#[ignore = "needs Python"]
fn the_example_verifier_finds_a_start_that_its_terms_did_not_allow() {
    let project = Project::new();
    project.write("c.yaml", "name: c\nworker: w\napproval: {count: 2, valid_for: 1h}");
    project.ok("capability add c.yaml -m new");
    project.ok("create j --capability c -m new");
    project.ok("approve j --revision 1 -m fine --actor ben");
    project.ok("approve j --revision 1 -m fine --actor eve");
    project.ok("queue j -m next");
    project.ok("start j --revision 1 -m go");
    let verify = || project.program("python3").args([VERIFIER, "."]).output().unwrap();
    assert!(verify().status.success());
    rewrite_history(&project, r#""actor":"eve""#, r#""actor":"ben""#);
    let said = String::from_utf8(verify().stderr).unwrap();
    assert!(said.ends_with("the job started with too few approvals\n"), "{said}");
}
