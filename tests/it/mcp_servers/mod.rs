//! MCP servers as the tools of a scripted model.

mod access;
mod faults;
pub mod gateway;
pub mod outside;

use serde_json::{Value, json};

use crate::server::{Served, eventually};
use crate::support::{Project, Ran};

/// It keeps what it was last sent, and makes the calls that are scripted for the turn, if there are any.
const MODEL: &str =
    r#"cat > sent.json; cat "turn$JOBLEDGER_TURN.json" 2>/dev/null || echo '{"content": "done"}'"#;
const KEY: &str = "s3cr3t-of-the-tides";

/// A project whose workflow offers the server `tides`, a stand-in with these tools and these further settings.
fn with_stand_in(tools: &[&str], settings: Value) -> Project {
    add_stand_in(Project::new(), tools, settings)
}

pub fn add_stand_in(mut project: Project, tools: &[&str], settings: Value) -> Project {
    project.env.push(("TIDES_KEY", KEY.into()));
    project.write("server/tides.sh", include_str!("tides.sh"));
    define(&project, tools.iter().map(|name| tool(name, "Tells of tides.")).collect());
    configure_stand_in(&project, settings);
    project
}

pub fn configure_stand_in(project: &Project, settings: Value) {
    let run = json!(["bash", "server/tides.sh", marker(project)]);
    let mut server = json!({"run": run, "read": ["server"], "env": {"KEY": {"from": "TIDES_KEY"}}});
    server.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    configure(project, server);
}

fn configure(project: &Project, server: Value) {
    let host = json!({
        "mcp": {"tides": server},
        "models": {"scripted": {"provider": "command", "run": ["sh", "-c", MODEL]}},
        "limits": {"output_bytes": 200_000},
    });
    project.write("jobledger.yaml", host.to_string());
    project.write("flow.yaml", "steps: {ask: {prompt: When is high water?, tools: {mcp: tides}}}");
}

fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

fn define(project: &Project, tools: Vec<Value>) {
    project.write("server/tools.json", Value::from(tools).to_string());
}

/// Has the model call these tools without arguments, a list for each turn.
pub fn script(project: &Project, turns: &[&[&str]]) {
    for (number, names) in (1..).zip(turns) {
        script_turn(project, number, names.iter().map(|name| (*name, json!({}))));
    }
}

fn script_turn<'n>(project: &Project, number: u32, calls: impl IntoIterator<Item = (&'n str, Value)>) {
    let call = |(name, arguments)| json!({"name": format!("tides_{name}"), "arguments": arguments});
    let calls: Vec<_> = calls.into_iter().map(call).collect();
    project.write(&format!("turn{number}.json"), json!({"calls": calls}).to_string());
}

fn sent(project: &Project) -> Value {
    serde_json::from_str(&project.read("sent.json")).unwrap()
}

/// The results that the model was last sent.
fn results(project: &Project) -> Vec<String> {
    let sent = sent(project);
    let results = sent["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "tool");
    results.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
}

/// What the stand-in's processes have in their command lines, and no others do.
fn marker(project: &Project) -> String {
    format!("tides-of{}", project.path().file_name().unwrap().display())
}

fn has_processes(project: &Project) -> bool {
    count_processes(project) > 0
}

fn count_processes(project: &Project) -> usize {
    let marker = marker(project);
    let lines = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path().join("cmdline"));
    lines.filter_map(|path| std::fs::read_to_string(path).ok()).filter(|line| line.contains(&marker)).count()
}

fn approve(project: &Project, job: &str) {
    let revision = &project.json(&format!("status {job}"))["contract_revision"];
    project.ok(&format!("approve {job} --revision {revision} --reason fine"));
}

#[test]
fn a_run_keeps_one_server_for_its_calls_and_ends_it() {
    let project = with_stand_in(&["count"], json!({"allow": ["count"]}));
    script(&project, &[&["count", "count"], &["count"]]);
    for id in ["first", "second"] {
        assert_eq!(project.json(&format!("run flow.yaml --id {id}"))["state"], "succeeded");
        let mut results = results(&project);
        results.sort();
        assert_eq!(results, ["call 1", "call 2", "call 3"]);
        assert!(!has_processes(&project));
    }
    let offered = json!({"name": "tides_count", "description": "Tells of tides.", "input_schema": {"type": "object", "properties": {}}});
    assert_eq!(sent(&project)["tools"], json!([offered]));

    // Neither asks the server, and the same request names the same run although that has pinned more.
    std::fs::remove_dir_all(project.path().join("server")).unwrap();
    project.ok("replay first");
    assert_eq!(project.json("run flow.yaml --id first")["state"], "succeeded");
}

#[test]
fn a_server_keeps_its_state_while_a_parked_run_waits_for_approval() {
    let project = with_stand_in(&["count"], json!({}));
    script(&project, &[&["count"], &["count"]]);
    let served = Served::start(project, "");
    served.run("run flow.yaml --id r").exits(5);
    for job in ["r.ask.2", "r.ask.4"] {
        eventually(|| served.json("status r")["waiting"] == json!([job]));
        approve(&served, job);
    }
    eventually(|| served.json("status r")["state"] == "succeeded");
    assert_eq!(results(&served), ["call 1", "call 2"]);
    eventually(|| !has_processes(&served));
}

#[test]
fn only_the_64_latest_sessions_of_parked_runs_are_kept() {
    let project = with_stand_in(&["count", "key"], json!({"allow": ["count"]}));
    script(&project, &[&["count"], &["key"], &["count"]]);
    let served = Served::start(project, "");
    for number in 1..=65 {
        served.run(&format!("run flow.yaml --id r{number}")).exits(5);
    }
    eventually(|| count_processes(&served) == 64);
    for (run, count) in [("r2", "call 2"), ("r1", "call 1")] {
        approve(&served, &format!("{run}.ask.4"));
        eventually(|| served.json(&format!("status {run}"))["state"] == "succeeded");
        assert_eq!(results(&served)[2], count);
    }
}

#[test]
fn a_result_has_its_text_its_files_and_its_progress_and_no_secret() {
    let tools = ["forecast", "chart", "complain", "absent", "key"];
    let project = with_stand_in(&tools, json!({"allow": ["*"]}));
    script(&project, &[&tools]);
    project.ok("run flow.yaml --id r");
    let outcome = |number: u32| project.json(&format!("status r.ask.{number}"))["outcome"].take();
    let read = |file: &Value| project.ok(&format!("artifact get {}", file["sha256"].as_str().unwrap()));

    assert_eq!(outcome(2)["output"], json!({"text": "high water at noon"}));
    assert_eq!(read(&outcome(2)["logs"]["actions"]), "1 of 2\n");
    assert_eq!(outcome(3)["output"], json!({"text": r#"{"n":1}"#}));
    assert_eq!(outcome(3)["files"].as_object().unwrap().values().map(read).collect::<Vec<_>>(), ["chart"]);
    assert_eq!(outcome(4)["failure"]["message"], "the tool failed: no such harbour");
    assert_eq!(outcome(5)["failure"]["message"], "the MCP server `tides` refused the request: not here");
    assert_eq!(results(&project)[4], "the key is [secret TIDES_KEY]");
}

#[test]
fn a_server_reads_and_writes_only_what_its_settings_name() {
    let project = with_stand_in(&["pry"], json!({"allow": ["pry"], "write": ["${{ workspace }}/logbook"]}));
    project.write("private.txt", "private");
    project.write("logbook/old", "");
    script(&project, &[&["pry"]]);
    project.ok("run flow.yaml");
    assert_eq!(results(&project), ["wrote"]);
    assert!(!project.path().join("server/new").exists());

    for (key, path) in [("write", "."), ("read", ".jobledger"), ("read", "absent")] {
        configure_stand_in(&project, json!({key: [path]}));
        project.fails("run flow.yaml", 4, "not-granted");
    }
}

#[test]
fn a_server_works_on_the_runs_own_checkout_as_its_workspace() {
    let settings =
        json!({"allow": ["log"], "write": ["${{ workspace }}"], "env": {"TOP": "${{ workspace }}"}});
    let project = with_stand_in(&["log"], settings);
    let git = |arguments: &str| {
        let output = project.program("git").args(arguments.split(' ')).output().unwrap();
        Ran::from(output).exits(0).stdout
    };
    git("init -q");
    git("add flow.yaml");
    git("-c user.name=Test -c user.email=test@example.com commit -qm start");
    script(&project, &[&["log"]]);
    project.ok("run flow.yaml --id r --worktree");
    assert_eq!(git("show jobledger/r/uncommitted:log.txt"), "logged\n");
    assert!(!project.path().join("log.txt").exists());
}

#[test]
fn an_included_workflow_gets_its_tools_and_a_stubbed_step_needs_no_server() {
    let project = with_stand_in(&["count"], json!({"allow": ["count"]}));
    project.write("outer.yaml", "steps: {inner: {workflow: flow.yaml}}");
    script(&project, &[&["count"]]);
    project.ok("run outer.yaml");
    assert_eq!(results(&project), ["call 1"]);

    project.write("jobledger.yaml", "{}");
    project.write("answer.yaml", "output: {text: noon}");
    assert_eq!(project.json("run outer.yaml --stub inner.ask=answer.yaml")["state"], "succeeded");
}

#[test]
fn a_generated_schema_is_mended_and_one_that_cannot_be_is_left_out() {
    let project = with_stand_in(&[], json!({"allow": ["*"]}));
    let properties = json!({"n": {"type": "integer", "maximum": i64::MAX, "default": null}});
    let count = json!({"name": "count", "description": KEY, "inputSchema": {"type": "object", "properties": properties}});
    let remote = json!({"name": "remote", "inputSchema": {"$ref": "other.json"}});
    let taking =
        |name: &str, chart: Value| json!({"name": name, "inputSchema": {"properties": {"chart": chart}}});
    let stored = json!({"path": "chart.png", "sha256": jobledger::value::Digest::of("chart")});
    let [typed, named] =
        [taking("typed", json!({"type": "file"})), taking("named", json!({"default": stored}))];
    define(&project, vec![count, remote, typed, named, tool("a/b", "Has an odd name.")]);
    script(&project, &[&["count"]]);
    project.ok("run flow.yaml");
    assert_eq!(results(&project), ["call 1"]);
    let offered = sent(&project)["tools"].take();
    let descriptions: Vec<_> = offered.as_array().unwrap().iter().map(|tool| &tool["description"]).collect();
    assert_eq!(descriptions, ["Has an odd name.", "[secret TIDES_KEY]"]);
    for name in ["remote", "typed", "named"] {
        assert_eq!(project.json(&format!("tools show tides {name}"))["access"], "unusable");
    }
}

#[test]
fn settings_that_contradict_themselves_are_refused() {
    let project = Project::new();
    for (server, message) in [
        (json!({}), "a server needs exactly one of `run` and `url`"),
        (json!({"url": "https://example.com", "read": ["."]}), "a server with a `url` takes no `read`"),
        (json!({"run": ["x"], "key_env": "KEY"}), "`key_env` needs a `url`"),
        (json!({"url": "https://me:pw@example.com"}), "`url` cannot hold a password"),
        (
            json!({"url": "http://example.com", "key_env": "KEY"}),
            "the token would cross the network unencrypted",
        ),
    ] {
        configure(&project, server);
        let error = project.fails("check jobledger.yaml", 2, "bad-input");
        assert_eq!(error["message"], format!("jobledger.yaml: mcp: tides: {message}"));
    }
}
