//! `schemas/` is generated from the Rust types.

use std::{fs, path::Path};

use jobledger::contract::{Contract, Event, Policy};
use jobledger::engine::Host;
use jobledger::value::{Schema, parse_document};
use jobledger::workflow::{CapabilityFile, WorkflowFile};
use schemars::schema_for;
use serde_json::{Value, json};

use crate::support::assert_generated;

#[test]
fn the_published_schemas_match_the_types() {
    for (name, schema) in [
        ("capability", schema_for!(CapabilityFile)),
        ("contract", schema_for!(Contract)),
        ("event", schema_for!(Event)),
        ("host", schema_for!(Host)),
        ("policy", schema_for!(Policy)),
        ("workflow", schema_for!(WorkflowFile)),
    ] {
        assert_generated(&format!("schemas/{name}.schema.json"), &format!("{:#}\n", schema.as_value()));
    }
}

#[test]
fn an_editor_accepts_every_example_and_refuses_a_misspelt_key() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let schemas = [schema_for!(WorkflowFile), schema_for!(CapabilityFile), schema_for!(Host)];
    let [workflow, capability, host] = schemas.map(|schema| Schema::from(Value::from(schema)));
    let files = ["examples", "tests/it/check"]
        .into_iter()
        .flat_map(|folder| walkdir::WalkDir::new(root.join(folder)));
    let mut seen = 0;
    for path in
        files.map(|entry| entry.unwrap().into_path()).filter(|path| path.extension() == Some("yaml".as_ref()))
    {
        let document = parse_document(&fs::read(&path).unwrap(), "example").unwrap();
        let schema = match document.get("steps") {
            Some(_) => &workflow,
            None if path.with_file_name("").ends_with("capabilities") => &capability,
            None if path.ends_with("jobledger.yaml") => &host,
            None => continue,
        };
        assert_eq!(schema.validate(&document, ""), Ok(()), "{}", path.display());
        seen += 1;
    }
    assert!(seen > 0);
    assert!(workflow.validate(&json!({"steps": {"a": {"run": "x", "need": "b"}}}), "").is_err());
    assert!(capability.validate(&json!({"run": "x", "needs": "b"}), "").is_err());
}
