//! Budgets, what a run says that it cost, and the memory that its open jobs take.

use serde_json::{Value, json};

use crate::support::Project;

/// Claims the next job of the queue `q`, and records what it has spent.
fn claim_and_spend(project: &Project, audit: &str) -> String {
    let job = project.ok("claim q").trim().to_owned();
    let revision = &project.json(&format!("show {job}"))["contract_revision"];
    project.ok(&format!("append {job} --layer runner --expect {revision} {audit} -m spent"));
    job
}

fn resume(project: &Project, options: &str) -> Value {
    let status = project.run(&format!("resume r --json {options}")).json();
    project.ok("replay r");
    status
}

#[test]
fn what_a_worker_spends_stops_every_kind_of_job() {
    for (next, raised) in [("run: 'true'", "succeeded"), ("worker: q", "waiting")] {
        let project = Project::new();
        project.write(
            "w.yaml",
            format!("budget: {{usd: 1}}\nsteps: {{a: {{worker: q}}, b: {{needs: a, {next}}}}}"),
        );
        project.run("run w.yaml --id r").exits(5);
        let job = claim_and_spend(&project, r#"--set /audit/cost="25.0""#);
        project.ok(&format!("finish {job} -m done"));
        let status = resume(&project, "");
        assert_eq!(status["state"], "interrupted");
        assert!(status["report"].as_str().unwrap().contains("budget is spent: $25.0000 of $1"), "{status}");
        assert_eq!(resume(&project, "--max-usd 30")["state"], raised);
    }
}

#[test]
fn what_an_open_job_has_reported_takes_back_the_jobs_on_offer() {
    let project = Project::new();
    project.write("w.yaml", "budget: {tokens: 10}\nsteps: {a: {worker: q, for_each: [1, 2, 3]}}");
    project.run("run w.yaml --id r").exits(5);
    claim_and_spend(&project, "--set /audit/tokens=50");
    let status = resume(&project, "");
    assert_eq!((&status["state"], &status["tokens"]), (&json!("interrupted"), &json!(50)));
    project.run("claim q").exits(5);
}

#[test]
fn a_cost_that_is_partial_or_estimated_is_marked() {
    let project = Project::new();
    project.write("w.yaml", "steps: {a: {worker: q, for_each: [1, 2]}}");
    project.run("run w.yaml --id r").exits(5);
    claim_and_spend(&project, "--set /audit/tokens=50 --set /audit/cost=2");
    assert!(project.ok("status r").contains(", 50 tokens, $2.0000\n"));
    claim_and_spend(&project, "--set /audit/tokens=50 --set /audit/estimated=true");
    assert!(
        project.ok("status r").contains(", ~100 tokens, ~$2.0000 (partial: some tokens have no price)\n")
    );
}

#[test]
fn items_that_share_a_large_value_are_offered_a_few_at_a_time() {
    let project = Project::new();
    let each = json!({"needs": "big", "worker": "q", "concurrency": 300, "for_each": "lists.range(1000)", "with": {"v": "${{ steps.big.output.text }}"}});
    let big = json!({"run": "head -c 2000000 /dev/zero | tr '\\0' x"});
    project.write("w.yaml", json!({"steps": {"big": big, "each": each}}).to_string());
    assert_eq!(
        project.run("run w.yaml --id r --json").exits(5).json()["waiting"].as_array().unwrap().len(),
        17
    );
}

#[test]
#[ignore = "needs half a minute; tests/all runs it"]
fn outputs_that_together_would_exhaust_memory_fail_the_step_and_leave_the_run_readable() {
    let project = Project::new();
    let many = r#"printf '['; seq -f '{"id":%.0f},' 99999; printf '{}]'"#;
    let each =
        json!({"run": many, "output": {"type": "array"}, "for_each": "lists.range(12)", "concurrency": 1});
    project.write("w.yaml", json!({"steps": {"each": each}}).to_string());
    let summary = project.run("run w.yaml --id r").exits(1).stdout;
    let refusal = "item 5 (r.each.5): with the run's earlier outputs: the data would take over 256 MiB";
    assert!(summary.contains(refusal), "{summary}");
}
