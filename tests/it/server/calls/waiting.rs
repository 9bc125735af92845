//! Calls that wait for approval.

use serde_json::{Value, json};

use super::{Agent, id, with};
use crate::server::{Answer, Served, eventually, notifications::Webhook};
use crate::support::Project;

fn drop_table(attempt: &str) -> Value {
    json!({"tool": "drop", "inputs": {"table": "users"}, "session": "s", "attempt": attempt})
}

/// The next request of an attempt that was told to wait for `call`.
fn again(attempt: &str, call: &Value) -> Value {
    with(&drop_table(attempt), json!({"job_id": id(call), "wait": "50s"}))
}

#[test]
fn a_waiting_call_is_announced_starts_at_its_approval_and_uses_that_up() {
    let webhook = Webhook::new();
    let mut project = Project::new();
    project.write("jobledger.yaml", "notify: [{url: {from: CHAT_URL}}]");
    project.env.extend([("CHAT_URL", webhook.url.clone())]);
    let agent = Agent::of(Served::start(project, ""));
    agent.open(&super::free("read", json!({})));
    let call = agent.open(&drop_table("1"));
    let waiting = agent.begin(&agent.token, "POST /v1/calls", &again("1", &call).to_string());
    eventually(|| webhook.summaries() == [format!("Job `{}` waits for approval.", id(&call))]);
    agent.approve(&call);
    assert_eq!(Answer::read(waiting).is(200), with(&call, json!({"state": "started"})));

    let next = agent.open(&drop_table("2"));
    assert_eq!(next["state"], "waiting");
    assert_ne!(id(&next), id(&call));
}

#[test]
fn a_rejection_and_an_expiry_reach_the_caller_with_their_reasons() {
    let agent = Agent::new();
    let call = agent.open(&drop_table("1"));
    agent.act(&call, "leave", json!({})).is(200);
    agent.ok(&format!("reject {} --revision 1 --reason 'we need it'", id(&call)));
    assert_eq!(agent.open(&drop_table("2"))["reason"], "rejected by aiko: we need it");
    // The rejection has been told, so the same call may be proposed again.
    assert_eq!(agent.open(&drop_table("3"))["state"], "waiting");

    let expired = agent.open(&json!({"tool": "t", "approval": {"within": "1s"}, "wait": "50s"}));
    assert_eq!(expired["state"], "refused");
    assert!(expired["reason"].as_str().unwrap().contains("expired"), "{expired}");
}

#[test]
fn an_amended_call_hands_back_the_inputs_that_were_approved_but_never_another_tool() {
    let agent = Agent::new();
    let amend = |attempt: &str, set: Value| {
        let call = agent.open(&drop_table(attempt));
        let change = json!({"layer": "materializer", "expected_revision": 1, "set": set, "reason": "r"});
        agent.ask(&format!("POST /v1/jobs/{}/changes", id(&call)), change).is(200);
        agent.ok(&format!("approve {} --revision 2 --reason fine", id(&call)));
        agent.open(&again(attempt, &call))
    };
    let started = amend("1", json!({"/inputs/table": "scratch"}));
    assert_eq!([&started["inputs"], &started["amended"]], [&json!({"table": "scratch"}), &json!(true)]);
    assert_eq!(amend("2", json!({"/capability": "list"}))["state"], "refused");
}

#[test]
fn an_identical_call_takes_over_only_from_a_client_that_has_given_up() {
    let agent = Agent::new();
    let first = agent.open(&drop_table("1"));
    agent.act(&first, "leave", json!({"attempt": "1"})).is(200);
    for other in
        [json!({"inputs": {}}), json!({"session": "t"}), json!({"key": "k"}), json!({"definition": {}})]
    {
        let request = with(&drop_table(&other.to_string()), other);
        assert_ne!(id(&agent.open(&request)), id(&first));
    }
    let rival =
        agent.ask_as(&agent.served.token("rival", "caller"), "POST /v1/calls", drop_table("2")).is(200);
    assert_ne!(id(&rival), id(&first));

    agent.approve(&first);
    assert_eq!(id(&agent.open(&drop_table("2"))), id(&first));
    assert_eq!(agent.open(&again("2", &first))["state"], "started");
    // The first client comes back after all, and the approval is used up.
    let late = agent.open(&with(&again("1", &first), json!({"wait": "0s"})));
    assert_eq!(late["state"], "waiting");
    assert_ne!(id(&late), id(&first));
    assert_eq!(agent.act(&late, "leave", json!({"cancel": true})).is(200)["state"], "refused");
}

#[test]
fn a_dropped_connection_gives_its_call_up() {
    let agent = Agent::new();
    let connection = agent.begin(
        &agent.token,
        "POST /v1/calls",
        &with(&drop_table("1"), json!({"wait": "50s"})).to_string(),
    );
    eventually(|| agent.json("jobs") != json!([]));
    let first = agent.json("jobs")[0].take();
    drop(connection);
    let mut attempts = 2..;
    eventually(|| {
        let call = agent.open(&drop_table(&attempts.next().unwrap().to_string()));
        agent.act(&call, "leave", json!({"cancel": true})).is(200);
        id(&call) == id(&first)
    });
}

#[test]
fn identical_calls_at_once_are_each_made_once() {
    two_servers_make_each_call_once(Project::new(), ".");
}

/// Sends identical calls at once to two servers on the project's ledger, which is at `ledger`.
pub fn two_servers_make_each_call_once(project: Project, ledger: &str) {
    let token = project.ok("token create --actor bot --role caller").trim().to_owned();
    let servers = [0, 1].map(|_| crate::server::spawn(&project, &format!("--ledger {ledger} --listen 0")));
    let replies: Vec<_> = std::thread::scope(|scope| {
        let call = |attempt: usize| {
            let endpoint = jobledger::api::Endpoint {
                url: servers[attempt % 2].1.clone(),
                token: token.clone(),
                ca: None,
            };
            let client = jobledger::api::Client::remote(endpoint).unwrap();
            let request = with(&drop_table(&attempt.to_string()), json!({"wait": "50s"}));
            client.send(serde_json::from_value::<jobledger::api::OpenCall>(request).unwrap()).unwrap()
        };
        let calls: Vec<_> = (0..4).map(|attempt| scope.spawn(move || call(attempt))).collect();
        eventually(|| project.json("jobs").as_array().unwrap().len() == 4);
        for job in project.json("jobs").as_array().unwrap() {
            project.ok(&format!("approve {} --revision 1 --reason fine", id(job)));
        }
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    for (mut server, _) in servers {
        server.kill().unwrap();
        server.wait().unwrap();
    }
    assert!(replies.iter().all(|call| call.state == jobledger::api::CallState::Started), "{replies:?}");
    assert_eq!(replies.iter().map(|call| &call.job_id).collect::<std::collections::BTreeSet<_>>().len(), 4);
}
