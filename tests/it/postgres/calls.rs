//! Calls by agents that run elsewhere, with several servers on one database.

use super::Cluster;
use crate::server::calls::two_servers_make_each_call_once;

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn identical_calls_to_two_servers_are_each_made_once() {
    let cluster = Cluster::new();
    two_servers_make_each_call_once(cluster.project("s"), &format!("'{}'", cluster.url("s")));
}
