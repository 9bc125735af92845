//! Times in requests, and leases that a wrong clock has written.

use std::sync::Arc;

use jobledger::api::{ClaimJob, Client, Service};
use jobledger::contract::Actor;
use jobledger::ledger::{Ledger, Options};
use jobledger::value::{Time, from_value};
use serde_json::json;

use super::{Served, eventually};
use crate::support::Project;

#[test]
fn a_time_in_a_query_stands_for_the_whole_of_its_last_unit() {
    let served = Served::new();
    served.ok("create j --capability label --reason 'the only one'");
    let at = served.json("log j")["at"].as_str().unwrap().to_owned();
    for time in [at[..10].to_owned(), at[..16].to_owned(), format!("{}Z", &at[..19]), at.clone()] {
        let query = format!("id=j&since={time}&until={time}");
        assert_eq!(served.ask(&format!("GET /v1/events?{query}"), "").is(200)["events"][0]["at"], at);
        assert!(served.ask(&format!("GET /audit?{query}"), "").body.contains("the only one"), "{time}");
        served.ask(&format!("GET /v1/jobs/j?as_of={time}"), "").is(200);
    }
}

/// A project whose job `j`, with a timeout of an hour, was claimed while the clock was a year ahead.
fn claimed_a_year_ahead(lease: &str) -> Project {
    let project = Project::new();
    project.write("task.yaml", "{worker: q, timeout: 1h, approval: not_required}");
    project.ok("capability add task.yaml --reason r");
    project.ok("create j --capability task --reason r");
    project.ok("queue j --reason r");
    let clock = Arc::new(|| (chrono::Utc::now() + chrono::TimeDelta::days(365)).into());
    let ledger = Ledger::open_with(project.path(), Options { clock, ..Options::default() }).unwrap();
    let client = Client::local(Service::new(ledger), Actor::local("aiko").unwrap());
    let claim: ClaimJob = from_value(&json!({"queue": "q", "lease": lease})).unwrap();
    assert!(client.send(claim).unwrap().claim.is_some());
    project
}

#[test]
fn a_lease_from_a_clock_that_was_ahead_runs_out() {
    let served = Served::start(claimed_a_year_ahead("100ms"), "");
    eventually(|| served.json("status j")["phase"] == "failed");
    let failure = &served.json("status j")["outcome"]["failure"];
    assert_eq!(failure["message"], "the job was cut off: aiko let its lease of 100ms run out");
}

#[test]
fn a_heartbeat_brings_such_a_lease_and_its_timeout_back() {
    let project = claimed_a_year_ahead("30m");
    let lease = project.json("heartbeat j --audit cost=0.50");
    let now: Time = chrono::Utc::now().into();
    for (field, minutes) in [("until", 30), ("deadline", 60)] {
        let left = from_value::<Time>(&lease[field]).unwrap().since(now);
        assert!((1..=minutes * 60).contains(&left.as_secs()), "{lease}");
    }
    project.ok("finish j --reason done");
}
