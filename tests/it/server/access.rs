//! Who may do what. The expectations are written out here, not read from the list under test.

use std::collections::BTreeSet;

use jobledger::value::Digest;
use serde_json::{Value, json};

use super::http::{change, create};
use super::{Served, eventually};

const ROLES: [&str; 8] =
    ["reader", "approver", "materializer", "dispatcher", "launcher", "runner", "worker:q", "admin"];
const ANY: &[&str] = &ROLES;
const ONLY_ADMIN: &[&str] = &[];

/// Each route, a body that is well formed, and the roles besides `admin` that may send it.
fn expectations() -> Vec<(&'static str, Value, &'static [&'static str])> {
    let (why, read, none) = (json!({"reason": "r"}), json!({"reason": "r", "revision": 1}), Value::Null);
    vec![
        ("POST /v1/jobs", create("new-{token}"), &["materializer"]),
        ("POST /v1/jobs/{job_id}/changes", change(1, 1), &["runner"]),
        ("POST /v1/jobs/{job_id}/approve", read.clone(), &["approver"]),
        ("POST /v1/jobs/{job_id}/reject", read.clone(), &["approver"]),
        ("POST /v1/jobs/{job_id}/revoke", why.clone(), &["approver"]),
        ("POST /v1/jobs/{job_id}/queue", why.clone(), &["dispatcher"]),
        ("POST /v1/jobs/{job_id}/start", read, &["launcher"]),
        ("POST /v1/jobs/{job_id}/finish", why.clone(), &["runner"]),
        ("POST /v1/jobs/{job_id}/cancel", why.clone(), &["dispatcher"]),
        (
            "POST /v1/commits",
            json!({"commands": [{"type": "queue", "job_id": "x", "reason": "r"}]}),
            &["dispatcher"],
        ),
        ("POST /v1/claims", json!({"queue": "q"}), &["worker:q"]),
        ("POST /v1/jobs/{job_id}/heartbeat", json!({}), &["worker:q"]),
        ("GET /v1/runs/{run_id}/result?wait=0", none.clone(), ANY),
        ("GET /v1/jobs", none.clone(), ANY),
        ("GET /v1/jobs/{job_id}", none.clone(), ANY),
        ("GET /v1/jobs/{job_id}/status", none.clone(), ANY),
        ("GET /v1/jobs/{job_id}/blame", none.clone(), ANY),
        ("GET /v1/jobs/{job_id}/diff", none.clone(), ANY),
        ("GET /v1/events", none.clone(), ANY),
        ("GET /v1/events/stream", none.clone(), ANY),
        ("GET /v1/approvals", none.clone(), ANY),
        ("GET /v1/jobs/{job_id}/review", none.clone(), ANY),
        ("GET /v1/runs/{run_id}/view", none.clone(), ANY),
        ("GET /v1/experiments", none.clone(), ANY),
        ("GET /v1/experiments/{experiment_id}", none.clone(), ANY),
        ("GET /v1/verify", none.clone(), ANY),
        ("GET /v1/checkpoint", none.clone(), ANY),
        ("GET /v1/checkpoint/verify?ledger_id=x&size=1&root={sha256}", none.clone(), ANY),
        ("GET /v1/jobs/{job_id}/receipt", none.clone(), ANY),
        ("POST /v1/erasures", json!({"id": "absent", "reason": "r"}), ONLY_ADMIN),
        ("GET /v1/policy", none.clone(), ANY),
        ("PUT /v1/policy", json!({"policy": {}, "reason": "r"}), ONLY_ADMIN),
        ("GET /v1/capabilities", none.clone(), ANY),
        ("GET /v1/capabilities/{name}", none.clone(), ANY),
        (
            "POST /v1/capabilities",
            json!({"capability": {"name": "c", "run": "true"}, "reason": "r"}),
            ONLY_ADMIN,
        ),
        ("GET /v1/artifacts/{sha256}", none.clone(), ANY),
        ("POST /v1/artifacts", why.clone(), &ROLES[1..]),
        ("POST /v1/runs", json!({"workflow": "x"}), &["materializer"]),
        ("POST /v1/runs", json!({"definition": {"source": "steps: {a: {run: 'true'}}"}}), ONLY_ADMIN),
        ("POST /v1/runs/{run_id}/resume", json!({}), &["materializer"]),
        ("POST /v1/runs/{run_id}/fork", json!({"from": "a"}), &["materializer"]),
        ("POST /v1/runs/{run_id}/cancel", why.clone(), &["dispatcher"]),
        ("POST /v1/runs/{run_id}/replay", json!({}), ANY),
        ("GET /v1/runs", none.clone(), ANY),
        ("GET /v1/runs/{run_id}", none.clone(), ANY),
        ("GET /v1/workflows", none.clone(), ANY),
        ("GET /v1/workflows/{name}", none.clone(), ANY),
        (
            "POST /v1/workflows",
            json!({"definition": {"source": "steps: {a: {run: 'true'}}"}, "reason": "r"}),
            ONLY_ADMIN,
        ),
        ("GET /v1/caller", none.clone(), ANY),
        ("GET /v1/tokens", none.clone(), ONLY_ADMIN),
        ("POST /v1/tokens", json!({"actor": "a", "roles": ["admin"]}), ONLY_ADMIN),
        ("POST /v1/tokens/{token_id}/revoke", why.clone(), ONLY_ADMIN),
        ("GET /metrics", none.clone(), ANY),
    ]
}

/// The status alone, since a stream never ends.
fn status(served: &Served, token: &str, route: &str, body: &Value) -> u16 {
    let route = route.replace("{sha256}", &Digest::of("x").to_string());
    let parts: Vec<_> = route.split('/').map(|part| if part.starts_with('{') { "x" } else { part }).collect();
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string().replace("{token}", &Digest::of(token).to_string())
    };
    let mut start = [0; 12];
    std::io::Read::read_exact(&mut served.begin(token, &parts.join("/"), &body), &mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

#[test]
fn every_route_admits_exactly_its_roles() {
    let served = Served::new();
    served.ask("POST /v1/jobs", create("x")).is(201);
    let tokens = ROLES.map(|role| served.token(role, role));
    let revoked = served.token("gone", "admin");
    served.ask_as(&revoked, "GET /v1/caller", "").is(200);
    served.ok(&format!("token revoke {revoked}"));

    let document = served.ask_as("", "GET /openapi.json", "").is(200);
    let routes = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let expected =
        expectations().into_iter().filter_map(|(route, ..)| route.split('?').next()).chain(["GET /health"]);
    assert_eq!(
        routes.collect::<BTreeSet<_>>(),
        expected.map(String::from).collect(),
        "add the route to `expectations`"
    );

    for (route, body, allowed) in expectations() {
        for stranger in [&revoked, "", "jl_0"] {
            assert_eq!(status(&served, stranger, route, &body), 401, "{route}");
        }
        for (role, token) in ROLES.iter().zip(&tokens) {
            let fitting: &[u16] =
                if allowed.contains(role) || *role == "admin" { &[200, 201, 404, 409] } else { &[403] };
            let status = status(&served, token, route, &body);
            assert!(fitting.contains(&status), "{route} as {role}: {status}");
        }
    }
}

#[test]
fn the_token_decides_the_actor_and_only_its_hash_is_stored() {
    let served = Served::new();
    let token = served.token("planner-bot", "materializer");
    assert!(
        served
            .command("create j --capability c --reason r --actor boss")
            .env("JOBLEDGER_TOKEN", &token)
            .output()
            .unwrap()
            .status
            .success()
    );
    let event = served.json("log j");
    assert_eq!([&event["actor"], &event["authenticated"]], [&json!("planner-bot"), &json!(true)]);
    assert_eq!(served.json("token list")[1]["sha256"], json!(Digest::of(&token)));
    for file in walkdir::WalkDir::new(served.path()).into_iter().flatten() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).contains(&token[3..])
        );
    }
    let made = served.json("log --type token_created --after 2");
    assert_eq!([&made["actor"], &made["content"]["token"]["actor"]], ["aiko", "planner-bot"]);
    assert_eq!(
        served.fails("token create --actor a --role runer", 2, "unknown-layer")["hint"],
        "did you mean `runner`?"
    );
}

#[test]
fn a_revocation_by_another_process_holds_from_the_next_request() {
    let served = Served::new();
    served.ask("POST /v1/jobs", create("j")).is(201);
    for (revision, request, body) in [
        (1, "POST /v1/jobs/j/changes", change(2, 0)),
        (2, "GET /v1/jobs/j", json!({})),
        (3, "POST /v1/jobs", json!([])),
    ] {
        let made = served.json("token create --ledger . --actor bot --role runner");
        let token = made["token"].as_str().unwrap();
        served.ask_as(token, "POST /v1/jobs/j/changes", change(revision, revision)).is(200);
        served.ok(&format!("token revoke --ledger . {}", made["token_id"].as_str().unwrap()));
        served.ask_as(token, request, body).refuses(401, "unauthenticated");
    }
    assert_eq!(served.json("status j")["contract_revision"], 4);
}

#[test]
fn a_token_expires() {
    let served = Served::new();
    served.fails("token create --actor a --role reader --expires 2020-01-01", 2, "bad-input");
    let token = served.token("brief", "materializer --expires 1s");
    eventually(|| served.ask_as(&token, "POST /v1/jobs", create("j")).status == 401);
    assert_eq!(
        served.ask_as(&token, "GET /v1/jobs", "").refuses(401, "unauthenticated")["message"],
        "the token has expired"
    );
}

#[test]
fn a_worker_claims_only_from_the_queues_that_its_token_names() {
    let served = Served::new();
    let error = served.fails("token create --actor bot --role worker", 2, "unknown-layer");
    assert_eq!(error["message"], "`worker` names no queue");
    for (roles, status) in [("worker:coding", 403), ("worker:coding,worker:release", 200), ("worker:*", 200)]
    {
        let token = served.token("bot", roles);
        served.ask_as(&token, "POST /v1/claims", json!({"queue": "release"})).is(status);
    }
}
