//! The questions that people ask a month later.

mod search;
mod trace;
mod usage;

use serde_json::Value;

use crate::support::Project;

/// One field of each item of a list.
fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

/// A ledger, and the workflow `w.yaml` with this text.
fn with_workflow(text: &str) -> Project {
    let project = Project::new();
    project.write("w.yaml", text);
    project
}
