//! Any bytes as a workflow, a capability or a policy. A workflow that passes can be drawn and stored.

#![no_main]

use std::path::Path;

use jobledger::value::{from_value, to_value};
use jobledger::workflow::{Diagram, NoSources, Workflow, read_capability, read_policy, read_workflow};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = Path::new("file.yaml");
    _ = read_capability(bytes, path, &mut NoSources).into_result();
    _ = read_policy(bytes, path, &mut NoSources).into_result();
    if let Ok(workflow) = read_workflow(bytes, path, &mut NoSources).into_result() {
        let diagram = Diagram::of(&workflow);
        _ = (diagram.mermaid(), diagram.dot());
        let stored = to_value(&workflow);
        assert_eq!(to_value(&from_value::<Workflow>(&stored).unwrap()), stored);
    }
});
