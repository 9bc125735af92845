//! MCP servers as tools, with the ledger in a database.

use std::{fs, path::PathBuf};

use serde_json::json;

use super::Cluster;
use crate::mcp_servers::{add_stand_in, configure_stand_in, gateway, script};

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_tool_is_accepted_and_called_and_its_server_never_gets_the_databases_url() {
    let cluster = Cluster::new();
    let project = add_stand_in(cluster.project("s"), &["count"], json!({"allow": ["count"]}));
    script(&project, &[&["count"], &["count"]]);
    let settings = PathBuf::from(project.json("init")["settings"].as_str().unwrap());
    let put_in_place = |name| fs::rename(project.path().join(name), settings.with_file_name(name)).unwrap();
    for name in ["jobledger.yaml", "server", "turn1.json", "turn2.json"] {
        put_in_place(name);
    }
    project.ok("run flow.yaml --id r");
    assert_eq!(project.json("status r.ask.4")["outcome"]["output"]["text"], "call 2");
    assert_eq!(project.json("tools show tides count")["accepted"]["name"], "mcp.tides.count");
    project.ok("replay r");

    configure_stand_in(&project, json!({"env": {"DATABASE": {"from": "JOBLEDGER"}}}));
    put_in_place("jobledger.yaml");
    project.fails("run flow.yaml", 4, "not-granted");
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_gateways_calls_are_approved_rejected_and_replayed() {
    let cluster = Cluster::new();
    gateway::approves_rejects_and_replays(&gateway::add_harbour(cluster.project("s")));
}
