//! `schemas/` is generated from the Rust types.

use std::{fs, path::Path};

use jobledger::value::{Schema, parse_document};
use serde_json::{Value, json};

use crate::support::{Project, assert_generated};

#[test]
fn the_published_schemas_match_the_types() {
    for kind in ["capability", "contract", "event", "host", "policy", "stub", "workflow"] {
        let printed = Project::empty().ok(&format!("schema {kind}"));
        assert_generated(&format!("schemas/{kind}.schema.json"), &printed);
    }
}

fn read(path: &Path) -> Value {
    let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    parse_document(&bytes, "example").unwrap()
}

/// Checks each YAML file under `folder` against the schema that its first line names, and counts them.
fn validate_as_an_editor(folder: &Path) -> usize {
    let paths = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    let paths: Vec<_> = paths.filter(|path| path.extension() == Some("yaml".as_ref())).collect();
    for path in &paths {
        let text = fs::read_to_string(path).unwrap();
        let name = text.lines().next().unwrap().strip_prefix("# yaml-language-server: $schema=");
        let name = name.unwrap_or_else(|| panic!("{} names no schema", path.display()));
        let schema = Schema::from(read(&path.with_file_name(name)));
        assert_eq!(schema.validate(&read(path), ""), Ok(()), "{}", path.display());
    }
    paths.len()
}

#[test]
fn an_editor_accepts_every_example_in_the_repository_and_as_init_writes_it() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let names = examples.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let written: usize = names.map(|name| validate_as_an_editor(Project::example(&name).path())).sum();
    assert!(written > 0);
    assert_eq!(validate_as_an_editor(&examples), written);
}

#[test]
fn an_editor_refuses_a_misspelt_key() {
    let schema = |kind| Schema::from(Project::empty().json(&format!("schema {kind}")));
    assert!(schema("workflow").validate(&json!({"steps": {"a": {"run": "x", "need": "b"}}}), "").is_err());
    assert!(schema("capability").validate(&json!({"run": "x", "needs": "b"}), "").is_err());
}
