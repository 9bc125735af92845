//! `/mcp/NAME`.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{approve, call, harbour, heard, job_ids, parse, said, waiting_job};
use crate::server::{Answer, Served, eventually};

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{}}"#;

struct Session<'s> {
    served: &'s Served,
    token: String,
    /// The line and the header of its requests.
    request: String,
}

impl<'s> Session<'s> {
    fn start(served: &'s Served, query: &str) -> Self {
        let token = served.token("bot", "caller");
        let answer = served.ask_as(&token, &format!("POST /mcp/harbour{query}"), INITIALIZE);
        assert!(answer.body.contains("serverInfo"), "{answer:?}");
        let header = answer.head.lines().find(|line| line.starts_with("mcp-session-id")).unwrap();
        Self { served, token, request: format!("POST /mcp/harbour{query}\n{header}") }
    }

    fn ask(&self, message: String) -> Answer {
        self.served.ask_as(&self.token, &self.request, message)
    }

    fn begin(&self, message: &str) -> BufReader<TcpStream> {
        BufReader::new(self.served.begin(&self.token, &self.request, message))
    }

    fn call(&self, tool: &str) -> String {
        said(&next_event(&mut self.begin(&call(1, tool, "{}"))))
    }
}

fn next_event(stream: &mut impl BufRead) -> String {
    stream.lines().find_map(|line| line.unwrap().strip_prefix("data: ").map(str::to_owned)).unwrap()
}

fn host(allow: Value) -> String {
    let env = json!({"HARBOUR_KEY": {"from": "HARBOUR_KEY"}});
    let server =
        json!({"run": ["bash", "server/harbour.sh"], "write": ["server"], "env": env, "allow": allow});
    json!({"mcp": {"harbour": server}}).to_string()
}

fn served() -> Served {
    let project = harbour();
    project.write("jobledger.yaml", host(json!(["key", "hang"])));
    Served::start(project, "")
}

#[test]
fn the_agent_never_gets_the_servers_secret_and_can_replay_its_session() {
    let served = served();
    let masked = "the key is [secret HARBOUR_KEY], and the token is unset";
    assert_eq!(Session::start(&served, "?session=monday").call("key"), masked);
    assert_eq!(Session::start(&served, "?replay=monday").call("key"), masked);
    assert_eq!(heard(&served).len(), 1);
}

#[test]
fn a_call_whose_stream_was_dropped_is_made_once_for_the_next() {
    let served = served();
    let session = Session::start(&served, "");
    let mut first = session.begin(&call(1, "moor", "{}"));
    let job_id = waiting_job(&parse(&next_event(&mut first)));
    session.ask(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})
            .to_string(),
    );
    drop(first);
    let mut second = session.begin(&call(2, "moor", "{}"));
    assert_eq!(waiting_job(&parse(&next_event(&mut second))), job_id);
    approve(&served, &job_id);
    let reply = std::iter::repeat_with(|| next_event(&mut second)).find(|event| parse(event)["id"] == 2);
    assert_eq!(said(&reply.unwrap()), "moored");
    assert_eq!(heard(&served).len(), 1);
}

#[test]
fn a_session_is_its_tokens_alone_and_ends_when_the_settings_change() {
    let served = served();
    let session = Session::start(&served, "");
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}).to_string();
    assert_eq!(served.ask_as(&served.token("rival", "caller"), &session.request, &ping).status, 404);
    served
        .ask_as(&served.token("auditor", "reader"), "POST /mcp/harbour", INITIALIZE)
        .refuses(403, "missing-role");
    served.ask_as("", "POST /mcp/harbour", INITIALIZE).refuses(401, "unauthenticated");
    assert_eq!(session.ask(ping.clone()).status, 200);
    served.write("jobledger.yaml", host(json!([])));
    assert_eq!(session.ask(ping).status, 404);
}

#[test]
fn the_agents_token_neither_writes_a_result_nor_accepts_a_hosts_tool() {
    let served = served();
    let session = Session::start(&served, "");
    let _stream = session.begin(&call(1, "hang", "{}"));
    eventually(|| heard(&served).len() == 1);
    let finish = format!("POST /v1/calls/{}/finish", job_ids(&served)[0]);
    assert!(served.ask_as(&session.token, &finish, json!({"output": "made up"})).status >= 400);
    let check = json!({"tools_json": [], "first_use": true});
    served.ask_as(&session.token, "POST /v1/mcp-servers/harbour/check", check).refuses(403, "missing-role");
}
