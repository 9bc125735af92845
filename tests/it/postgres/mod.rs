//! Ledgers in PostgreSQL. Each test has a server of its own.

mod access;
mod calls;
mod cluster;
mod failover;
mod faults;
mod logs;
mod mcp_servers;
mod schedules;
mod storage;
mod tools;

use std::process::Command;

use cluster::Cluster;
use serde_json::{Value, json};

use crate::ledger::DATABASE_VARIABLE;
use crate::support::{Project, Ran};

mod cli {
    crate::cli::stories::stories!(super::InDatabase::new(), #[ignore = "needs PostgreSQL; tests/all runs it"]);
}

/// A project whose ledger is in a database of its own.
struct InDatabase {
    project: Project,
    _cluster: Cluster,
}

impl InDatabase {
    fn new() -> Self {
        let cluster = Cluster::new();
        Self { project: cluster.project("s"), _cluster: cluster }
    }
}

impl std::ops::Deref for InDatabase {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// The ledger's tests that reach into a folder's files. This module has their counterparts.
const FOLDER_ONLY: [&str; 6] = [
    "ledger::recovery::",
    "a_large_value_is_stored_once_whatever_surrounds_it",
    "small_artifacts_ride_in_the_log_and_large_ones_are_files",
    "a_changed_or_missing_artifact_is_damage",
    "a_wait_times_out_and_names_the_holder",
    "a_read_only_ledger_answers_queries_and_refuses_writes",
];

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn the_rules_and_properties_hold_as_in_a_folder() {
    let cluster = Cluster::new();
    let mut suite = Command::new(std::env::current_exe().unwrap());
    suite
        .arg("ledger::")
        .args(FOLDER_ONLY.iter().flat_map(|name| ["--skip", name]))
        .args(["--test-threads", "4"]);
    let ran = Ran::from(suite.env(DATABASE_VARIABLE, cluster.url("")).output().unwrap()).exits(0);
    assert!(ran.stdout.contains("every_reply_is_the_models ... ok"), "{ran:?}");
    assert!(
        cluster.sql("SELECT count(*) FROM pg_views WHERE viewname = 'events'").parse::<u32>().unwrap() > 100
    );
}

/// Creates a job whose input `text` is `text`.
fn create(project: &Project, job: &str, text: &str) -> Value {
    project.write("contract.json", json!({"capability": "label", "inputs": {"text": text}}).to_string());
    project.json(&format!("create {job} --file contract.json --reason 新規"))
}
