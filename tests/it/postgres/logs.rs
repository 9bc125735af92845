//! Live output in a database.

use super::Cluster;
use crate::live::{erase_what_a_kill_left, follow_from_live_to_stored, keep_what_a_kill_cut_off};

fn count_live(cluster: &Cluster, schema: &str) -> usize {
    cluster.sql(&format!("SELECT count(*) FROM {schema}.live")).parse().unwrap()
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn another_machine_follows_a_run_even_in_a_ledger_that_was_made_without_the_table() {
    let cluster = Cluster::new();
    let driver = cluster.project("s");
    cluster.sql("DROP TABLE s.live");
    follow_from_live_to_stored(&driver, &Cluster::machine(&cluster.url("s")));
    assert_eq!(count_live(&cluster, "s"), 0);
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn what_a_kill_leaves_is_kept_by_a_resume_and_removed_by_an_erasure() {
    let cluster = Cluster::new();
    keep_what_a_kill_cut_off(&cluster.project("kept"), || count_live(&cluster, "kept"));
    erase_what_a_kill_left(&cluster.project("erased"), || count_live(&cluster, "erased"));
}
