//! The README and docs/, as a newcomer meets them.

use crate::support::{Project, Ran};

#[test]
#[ignore = "needs Python, curl, git and jq; tests/all runs it"]
fn every_page_does_what_it_says() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/manual.py");
    Ran::from(Project::empty().program(script).output().unwrap()).exits(0);
}
