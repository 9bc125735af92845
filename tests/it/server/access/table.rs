//! Every way in, against every role. The expectations are written out here, not read from the list under test.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use jobledger::value::Digest;
use serde_json::{Value, json};

use super::two_parties;
use crate::server::{Answer, Served};

/// Each role by its name in the table. `admin` may do everything, but MCP offers a worker's tools only for a queue.
const ROLES: [(&str, &str); 10] = [
    ("reader", "reader"),
    ("approver", "approver"),
    ("materializer", "materializer"),
    ("dispatcher", "dispatcher"),
    ("launcher", "launcher"),
    ("runner", "runner"),
    ("run", "run:w"),
    ("worker", "worker:q"),
    ("caller", "caller"),
    ("admin", "admin,worker:q"),
];

/// A request, its body, and who may send it.
///
/// `layers` is the four layers, and `all` is those with `reader` and `approver`. `public` needs no token. A role
/// with `=own` is told that another's job, run or file does not exist, and one with `=none` is always told that.
///
/// `{job}`, `{run}`, `{call}` and `{file}` are sent as the caller's own, as another's, and as what does not exist. No request
/// changes them: one that would is stale or ill-formed, which shows only once it has been let in.
#[rustfmt::skip]
const TABLE: &[(&str, &str, &str)] = &[
    ("POST /v1/jobs", r#"{"job_id": "draft", "capability": "c", "reason": "r"}"#, "layers"),
    ("POST /v1/jobs", r#"{"job_id": "new", "contract": {"unowned": 1}, "reason": "r"}"#, "materializer"),
    ("POST /v1/jobs/{draft}/changes", r#"{"layer": "runner", "expected_revision": 9, "unset": [], "reason": "r"}"#, "runner"),
    ("POST /v1/jobs/{draft}/approve", r#"{"revision": 9, "reason": "r"}"#, "approver"),
    ("POST /v1/jobs/{draft}/reject", r#"{"revision": 9, "reason": "r"}"#, "approver"),
    ("POST /v1/jobs/{draft}/revoke", r#"{"reason": "r"}"#, "approver"),
    ("POST /v1/jobs/{draft}/answer", r#"{"output": {}}"#, "approver"),
    ("POST /v1/jobs/{draft}/queue", r#"{"reason": "r"}"#, "dispatcher"),
    ("POST /v1/jobs/{draft}/start", r#"{"revision": 9, "reason": "r"}"#, "launcher"),
    ("POST /v1/jobs/{draft}/finish", r#"{"reason": "r"}"#, "runner worker=none"),
    ("POST /v1/jobs/{job}/finish", r#"{"output": {"n": "one"}, "reason": "r"}"#, "worker=own"),
    ("POST /v1/jobs/{cancelled}/cancel", r#"{"reason": "r"}"#, "dispatcher"),
    ("POST /v1/commits", r#"{"commands": [{"type": "queue", "job_id": "draft", "reason": "r"}]}"#, "dispatcher"),
    ("POST /v1/commits", r#"{"commands": [{"type": "revoke", "job_id": "draft", "reason": "r"}]}"#, "approver"),

    ("POST /v1/claims", r#"{"queue": "q"}"#, "worker"),
    ("POST /v1/claims", r#"{"queue": "another"}"#, ""),
    ("POST /v1/claims", r#"{"queue": "q", "finish": {"job_id": "{job}", "output": {"n": "one"}, "reason": "r"}}"#, "worker=own"),
    ("POST /v1/jobs/{job}/heartbeat", "", "worker=own"),
    ("POST /v1/jobs/{draft}/heartbeat", "", "worker=none"),

    ("POST /v1/calls", r#"{"tool": "a@b"}"#, "caller"),
    ("POST /v1/calls/{call}/finish", r#"{"error": "e"}"#, "caller=own"),
    ("POST /v1/calls/{call}/heartbeat", "", "caller=own"),
    ("POST /v1/calls/{call}/leave", "", "caller=own"),
    ("GET /v1/calls", "", "all caller"),
    ("GET /v1/calls/{call}", "", "all caller=own"),
    ("POST /v1/replays", r#"{"session": "s", "tool": "t"}"#, "all caller"),

    ("GET /v1/jobs", "", "all run"),
    ("GET /v1/jobs/{job}", "", "all run=own worker=own"),
    ("GET /v1/jobs/{draft}", "", "all run=none worker=none"),
    ("GET /v1/jobs/{job}/status", "", "all run=own worker=own"),
    ("GET /v1/jobs/{job}/blame", "", "all run=own"),
    ("GET /v1/jobs/{job}/diff", "", "all run=own"),
    ("GET /v1/jobs/{ours}/diff?against={job}", "", "all run=own"),
    ("GET /v1/jobs/{job}/review", "", "all run=own"),
    ("GET /v1/jobs/{job}/receipt", "", "all"),
    ("GET /v1/approvals", "", "all"),
    ("GET /v1/questions", "", "all"),
    ("GET /v1/events", "", "all run"),
    ("GET /v1/events?id={job}", "", "all run=own"),
    ("GET /v1/events?id={run}", "", "all run=own"),
    ("GET /v1/logs/{job}", "", "all run=own"),
    ("GET /v1/logs/{run}", "", "all run=own"),
    ("GET /v1/events/stream", "", "all run"),
    ("GET /v1/artifacts/{file}", "", "all run=own worker=own"),
    ("POST /v1/artifacts", "text", "layers approver run worker"),

    ("POST /v1/runs", r#"{"workflow": "w", "inputs": {"note": {"path": "n", "sha256": "{file}"}, "n": "one"}}"#, "run=own"),
    ("POST /v1/runs", r#"{"workflow": "v"}"#, ""),
    ("POST /v1/runs", r#"{"definition": {"source": "steps: 1"}}"#, ""),
    ("POST /v1/runs/{run}/resume", r#"{"rework": ["none"], "reason": "r"}"#, "run=own"),
    ("POST /v1/runs/{run}/fork", r#"{"from": "none"}"#, "run=own"),
    ("POST /v1/runs/{run}/cancel", r#"{"reason": " "}"#, "run=own"),
    ("POST /v1/runs/{run}/signal", r#"{"name": "none"}"#, "run=own"),
    ("POST /v1/runs/{run}/replay", "", "all run=own"),
    ("GET /v1/runs", "", "all run"),
    ("GET /v1/runs/{run}", "", "all run=own"),
    ("GET /v1/runs/{run}/result?wait=0", "", "all run=own"),
    ("GET /v1/runs/{run}/view", "", "all run=own"),
    ("GET /v1/experiments", "", "all"),
    ("GET /v1/experiments/{absent}", "", "all"),

    ("GET /v1/workflows", "", "all run"),
    ("GET /v1/workflows/{w}", "", "all run"),
    ("GET /v1/workflows/{v}", "", "all"),
    ("POST /v1/workflows", r#"{"definition": {"source": "steps: 1"}, "reason": "r"}"#, ""),
    ("GET /v1/policy", "", "all run"),
    ("GET /v1/policy?job_id={job}", "", "all run=own"),
    ("PUT /v1/policy", r#"{"policy": {}, "reason": "r"}"#, ""),
    ("GET /v1/capabilities", "", "all"),
    ("GET /v1/capabilities/{absent}", "", "all"),
    ("POST /v1/capabilities", r#"{"capability": {"name": "d", "run": "true"}, "reason": "r"}"#, ""),
    ("GET /v1/mcp-servers/{absent}/tools", "", "approver"),
    ("POST /v1/mcp-servers/{absent}/check", r#"{"tools_json": []}"#, "caller approver"),
    ("POST /v1/mcp-servers/{absent}/check", r#"{"tools_json": [], "first_use": true}"#, "caller"),
    ("POST /mcp/{absent}", r#"{"jsonrpc": "2.0", "id": 1, "method": "initialize"}"#, "caller"),
    ("GET /mcp/{absent}", "", "caller"),
    ("DELETE /mcp/{absent}", "", "caller"),
    ("POST /v1/mcp-servers/{absent}/accept", r#"{"tools": {}, "reason": "r"}"#, ""),

    ("GET /v1/usage", "", "all"),
    ("GET /v1/trace?subject={job}", "", "all"),
    ("GET /v1/search?text=a", "", "all"),

    ("GET /v1/verify", "", "reader"),
    ("GET /v1/checkpoint", "", "reader"),
    ("GET /v1/checkpoint/verify?ledger_id=x&size=1&root={file}", "", "reader"),
    ("GET /v1/checkpoint/consistency?earlier=1", "", "reader"),
    ("GET /metrics", "", "reader"),
    ("POST /v1/erasures", r#"{"id": "draft", "reason": "r"}"#, ""),
    ("POST /v1/prunings", r#"{"older_than": "9y", "reason": "r"}"#, ""),
    ("GET /v1/caller", "", "all run worker caller"),
    ("GET /v1/tokens", "", ""),
    ("POST /v1/tokens", r#"{"actor": "a", "roles": ["reader"]}"#, ""),
    ("POST /v1/tokens/{absent}/revoke", "", ""),
    ("GET /health", "", "public"),
    ("GET /openapi.json", "", "public"),

    ("GET /", "", "all run"),
    ("GET /jobs", "", "all run"),
    ("GET /jobs/{job}", "", "all run=own"),
    ("GET /jobs/{job}/contract", "", "all run=own worker=own"),
    ("GET /jobs/{job}/approval?revision=1", "", "all run=own"),
    ("POST /jobs/{job}/approval", "action=approve&revision=1&reason=r", "approver"),
    ("POST /jobs/{job}", "action=answer", "approver"),
    ("GET /runs", "", "all run"),
    ("GET /runs/{run}", "", "all run=own"),
    ("POST /runs/{run}", "action=cancel", "run=own"),
    ("POST /runs/{run}", "action=replay", "all run=own"),
    ("GET /audit", "", "all run"),
    ("POST /audit", "", "reader"),
    ("GET /audit/export", "", "all run"),
    ("GET /experiments", "", "all"),
    ("GET /experiments/{absent}", "", "all"),
    ("GET /files/{file}", "", "all run=own worker=own"),
    ("GET /files/{file}/download", "", "all run=own worker=own"),
    ("GET /console/poll", "", "all run"),
    ("GET /sign-in", "", "public"),
    ("POST /sign-out", "", "public"),
    ("GET /console/style.css", "", "public"),
    ("GET /console/script.js", "", "public"),
    ("GET /console/icon.svg", "", "public"),

    ("MCP list_jobs", "{}", "all run"),
    ("MCP read_contract", r#"{"job_id": "{job}"}"#, "all run=own worker=own"),
    ("MCP job_status", r#"{"job_id": "{job}"}"#, "all run=own worker=own"),
    ("MCP read_history", "{}", "all run"),
    ("MCP read_history", r#"{"id": "{job}"}"#, "all run=own"),
    ("MCP blame", r#"{"job_id": "{job}"}"#, "all run=own"),
    ("MCP diff", r#"{"job_id": "{job}"}"#, "all run=own"),
    ("MCP list_runs", "{}", "all run"),
    ("MCP run_status", r#"{"run_id": "{run}"}"#, "all run=own"),
    ("MCP read_logs", r#"{"id": "{job}"}"#, "all run=own"),
    ("MCP read_logs", r#"{"id": "{run}"}"#, "all run=own"),
    ("MCP usage", "{}", "all"),
    ("MCP trace", r#"{"subject": "{job}"}"#, "all"),
    ("MCP search", r#"{"text": "a"}"#, "all"),
    ("MCP read_file", r#"{"sha256": "{file}"}"#, "all run=own worker=own"),
    ("MCP append_change", r#"{"job_id": "draft", "layer": "runner", "expected_revision": 9, "unset": ["/audit/a"], "reason": "r"}"#, "runner"),
    ("MCP list_capabilities", "{}", "materializer"),
    ("MCP create_job", r#"{"job_id": "draft", "capability": "c", "reason": "r"}"#, "materializer"),
    ("MCP list_workflows", "{}", "run"),
    ("MCP start_run", r#"{"workflow": "w", "inputs": {"note": {"path": "n", "sha256": "{file}"}, "n": "one"}}"#, "run=own"),
    ("MCP start_run", r#"{"workflow": "v"}"#, ""),
    ("MCP resume_run", r#"{"run_id": "{run}"}"#, "run=own"),
    ("MCP signal_run", r#"{"run_id": "{run}", "name": "none"}"#, "run=own"),
    ("MCP claim_job", r#"{"queue": "q"}"#, "worker"),
    ("MCP heartbeat", r#"{"job_id": "{job}"}"#, "worker=own"),
    ("MCP finish_job", r#"{"job_id": "{job}", "output": {"n": "one"}, "reason": "r"}"#, "worker=own"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    LetIn,
    Hidden,
    Forbidden,
    Unauthenticated,
}

/// A token, and `jobledger mcp` under it.
struct Caller<'a> {
    served: &'a Served,
    token: String,
    mcp: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

#[test]
fn the_table_has_every_route_page_and_tool() {
    let served = Served::new();
    let placeholders = regex::Regex::new(r"\{\w+\}|\?.*").unwrap();
    let shape = |way: &str| {
        placeholders
            .replace_all(way, |found: &regex::Captures| if found[0].starts_with('?') { "" } else { "*" })
            .into_owned()
    };
    let mut ways = BTreeSet::from(["GET /openapi.json".to_owned()]);
    ways.extend(["POST", "GET", "DELETE"].map(|method| format!("{method} /mcp/*")));
    for (path, methods) in served.ask("GET /openapi.json", "").is(200)["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            ways.insert(shape(&format!("{} {path}", method.to_uppercase())));
        }
    }
    // A router cannot list its routes, so the paths come from its source, and each is asked which methods it has.
    let sources = [
        include_str!("../../../../src/server/console/mod.rs"),
        include_str!("../../../../src/server/routes.rs"),
    ];
    let route = regex::Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap();
    for found in sources.iter().flat_map(|source| route.captures_iter(source)) {
        let path = shape(&found[1]);
        for method in ["GET", "POST", "PUT", "DELETE"] {
            if served.ask_as("", &format!("{method} {path}"), "").status != 405 {
                ways.insert(format!("{method} {path}"));
            }
        }
    }
    // Its token is in the form, and the console's own tests send it.
    ways.remove("POST /sign-in");
    let tools =
        Caller::new(&served, served.token("aiko", "admin,worker:q")).rpc("tools/list", json!({})).unwrap();
    for tool in tools["result"]["tools"].as_array().unwrap() {
        ways.insert(format!("MCP {}", tool["name"].as_str().unwrap()));
    }
    let listed: BTreeSet<_> = TABLE.iter().map(|(way, ..)| shape(way)).collect();
    let differing: Vec<_> = ways.symmetric_difference(&listed).collect();
    assert!(differing.is_empty(), "the server and TABLE differ in {differing:?}");
}

#[test]
fn every_way_in_admits_exactly_its_roles() {
    let served = two_parties();
    served.ok("create draft --capability c --reason r");
    served.ok("create cancelled --capability c --reason r");
    served.ok("cancel cancelled --reason r");
    for (actor, party) in [("us", "ours"), ("rival", "theirs")] {
        let token = served.token(actor, "caller");
        let call = json!({"tool": party, "key": "k", "approval": "not_required"});
        assert_eq!(served.ask_as(&token, "POST /v1/calls", call).is(200)["job_id"], call_of(party));
        served.ask_as(&token, &format!("POST /v1/calls/{}/finish", call_of(party)), "").is(200);
    }
    let mut faults = Vec::new();
    // Every token has the name of the own run's starter, since a name without its role must grant nothing.
    for (role, granted) in ROLES {
        let mut caller = Caller::new(&served, served.token("us", granted));
        for (way, body, who) in TABLE {
            for party in ["ours", "theirs"] {
                let (verdict, reply) = caller.ask(way, body, party);
                let mut expected = expected(who, role, party);
                // A page sends several requests, and the first to be refused may be one that reads its subject.
                let is_page = !way.contains(" /v1/") && !way.starts_with("MCP");
                if is_page
                    && party == "theirs"
                    && (expected, verdict) == (Verdict::Forbidden, Verdict::Hidden)
                {
                    expected = Verdict::Hidden;
                }
                let mut require = |holds: bool, fault: &str| {
                    if !holds {
                        faults.push(format!("{way} on {party} as {role} {fault}: {reply:.300}"));
                    }
                };
                require(verdict == expected, &format!("is {verdict:?}, not {expected:?}"));
                require(
                    ["reader", "admin"].contains(&role) || !reply.contains("a token for"),
                    "shows tokens",
                );
                if !["run", "worker", "caller"].contains(&role) {
                    continue;
                }
                let unasked = party == "ours" && reply.contains("theirs");
                require(!unasked && !reply.contains("rival"), "tells of the other party");
                if party == "theirs" && expected == Verdict::Hidden {
                    let absent = caller.ask(way, body, "absent").1.replace("absent", "theirs");
                    let absent = absent.replace(&file_of("absent"), &file_of("theirs"));
                    let absent = absent.replace(&call_of("absent"), &call_of("theirs"));
                    require(reply == absent, "is not the reply for what does not exist");
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn only_what_is_public_needs_no_token() {
    let served = Served::new();
    let revoked = served.token("gone", "admin,worker:q");
    served.ask_as(&revoked, "GET /v1/caller", "").is(200);
    let mut open_session = Caller::new(&served, revoked.clone());
    served.ok(&format!("token revoke {revoked}"));
    let mut strangers = ["", "jl_0"].map(|token| Caller::new(&served, token.to_owned()));
    for caller in strangers.iter_mut().chain([&mut open_session]) {
        for (way, body, who) in TABLE {
            let (verdict, reply) = caller.ask(way, body, "ours");
            let expected = if *who == "public" { Verdict::LetIn } else { Verdict::Unauthenticated };
            assert_eq!(verdict, expected, "{way}: {reply}");
        }
    }
}

fn expected(who: &str, role: &str, party: &str) -> Verdict {
    let words = who.split(' ').map(|word| if word == "all" { "reader approver layers" } else { word });
    let who =
        words.collect::<Vec<_>>().join(" ").replace("layers", "materializer dispatcher launcher runner");
    let has = |suffix: &str| who.split(' ').any(|word| word == format!("{role}{suffix}"));
    if role == "admin" || who == "public" || has("") || has("=own") && party == "ours" {
        Verdict::LetIn
    } else if has("=own") || has("=none") {
        Verdict::Hidden
    } else {
        Verdict::Forbidden
    }
}

/// A call's id follows from its caller, its session and its key.
fn call_of(party: &str) -> String {
    let caller = match party {
        "ours" => "us",
        "theirs" => "rival",
        other => other,
    };
    format!("call-k{:.16}", Digest::of(json!([caller, null, "k"]).to_string()))
}

fn file_of(party: &str) -> String {
    Digest::of(format!("the note of {party}")).to_string()
}

impl<'a> Caller<'a> {
    fn new(served: &'a Served, token: String) -> Self {
        let mut command = served.command("mcp");
        command
            .env("JOBLEDGER_TOKEN", &token)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut mcp = command.spawn().unwrap();
        let replies = BufReader::new(mcp.stdout.take().unwrap()).lines();
        let mut caller = Self { served, token, mcp, replies };
        let client = json!({"name": "test", "version": "1"});
        caller.rpc(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        caller
    }

    /// `None` if `jobledger mcp` has refused to start.
    fn rpc(&mut self, method: &str, params: Value) -> Option<Value> {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        writeln!(self.mcp.stdin.as_ref().unwrap(), "{message}").ok()?;
        Some(serde_json::from_str(&self.replies.next()?.unwrap()).unwrap())
    }

    fn ask(&mut self, way: &str, body: &str, party: &str) -> (Verdict, String) {
        let fill = |text: &str| {
            let text = text.replace("{job}", &format!("{party}.work.1")).replace("{ours}", "ours.work.1");
            text.replace("{run}", party).replace("{file}", &file_of(party)).replace("{call}", &call_of(party))
        };
        let request = fill(way).replace(['{', '}'], "");
        if let Some(tool) = request.strip_prefix("MCP ") {
            let arguments: Value = serde_json::from_str(&fill(body)).unwrap();
            return match self.rpc("tools/call", json!({"name": tool, "arguments": arguments})) {
                None => (Verdict::Unauthenticated, String::new()),
                Some(reply) if reply["error"]["message"].to_string().contains("there is no tool") => {
                    (Verdict::Forbidden, String::new())
                }
                Some(reply) => (by_code(&reply["result"]["structuredContent"]), reply.to_string()),
            };
        }
        let mut stream =
            self.served.begin(&self.token, &format!("{request}\nSec-Fetch-Site: same-origin"), &fill(body));
        let Answer { status, head, body } = if request.ends_with("/stream") {
            // It never ends, so another test reads what it carries.
            let mut start = [0; 12];
            stream.read_exact(&mut start).unwrap();
            let status = str::from_utf8(&start[9..]).unwrap().parse().unwrap();
            Answer { status, head: String::new(), body: String::new() }
        } else {
            Answer::read(stream)
        };
        if request.starts_with("GET")
            && let Some(location) = head.lines().find_map(|line| line.strip_prefix("location: "))
        {
            return self.ask(&format!("GET {location}"), "", party);
        }
        assert!(status < 500, "{request}: {body:.2000}");
        let verdict = match (serde_json::from_str(&body), status) {
            (Ok(reply), 400..) if !way.contains("{absent}") => by_code(&reply),
            // The form to sign in is all that an unknown caller is shown.
            (_, 401) if request != "GET /sign-in" => Verdict::Unauthenticated,
            (_, 403) => Verdict::Forbidden,
            (_, 404) if !way.contains("{absent}") => Verdict::Hidden,
            _ => Verdict::LetIn,
        };
        (verdict, body)
    }
}

fn by_code(reply: &Value) -> Verdict {
    match reply["error"]["code"].as_str() {
        Some("unauthenticated") => Verdict::Unauthenticated,
        Some("missing-role") => Verdict::Forbidden,
        Some("unknown-job" | "unknown-run" | "unknown-artifact") => Verdict::Hidden,
        Some("bad-input" | "unknown-route") => panic!("the table has a request that is not one: {reply}"),
        _ => Verdict::LetIn,
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        _ = self.mcp.kill();
        _ = self.mcp.wait();
    }
}
