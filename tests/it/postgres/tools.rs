//! A step with tools on a ledger in a database.

use std::fs;

use super::InDatabase;
use crate::runs::tool_crashes::{kill_and_resume, prepare, uninterrupted_outputs};

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn a_kill_during_a_turn_or_a_call_repeats_only_that_one() {
    let expected = uninterrupted_outputs();
    for victim in ["turn 4", "call 7"] {
        let project = InDatabase::new();
        prepare(&project);
        let own = fs::read_dir(project.path().join("home/state/jobledger")).unwrap().next().unwrap().unwrap();
        fs::rename(project.path().join("jobledger.yaml"), own.path().join("jobledger.yaml")).unwrap();
        assert_eq!(kill_and_resume(&project, victim), expected, "after a kill in {victim}");
    }
}
