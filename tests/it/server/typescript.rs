//! The TypeScript client. Its tests are in clients/typescript/tests.

use std::process::Command;

use crate::support::{Project, Ran, assert_generated};

fn in_package(project: &Project, program: &str) -> Command {
    let mut command = project.program(program);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/typescript"));
    command
}

#[test]
#[ignore = "needs Node.js; tests/all runs it"]
fn the_types_are_those_of_the_openapi_document() {
    let project = Project::empty();
    let document = project.path().join("openapi.json");
    std::fs::write(&document, jobledger::server::openapi().to_string()).unwrap();
    let mut node = in_package(&project, "node");
    node.arg("generate.js").stdin(std::fs::File::open(document).unwrap());
    let generated = node.output().expect("node is on PATH");
    assert!(generated.status.success(), "{}", String::from_utf8_lossy(&generated.stderr));
    assert_generated("clients/typescript/src/openapi.ts", &String::from_utf8(generated.stdout).unwrap());
}

#[test]
#[ignore = "needs Node.js; tests/all runs it"]
fn the_package_passes_its_tests() {
    let project = Project::empty();
    let mut npm = in_package(&project, "npm");
    npm.args(["test", "--no-update-notifier"]);
    Ran::from(npm.output().expect("npm is on PATH")).exits(0);
}
