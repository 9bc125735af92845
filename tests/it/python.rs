//! The Python package and the MCP server. Their tests are in clients/python/tests.

use std::fmt::Write;

use jobledger::{Class, Code};

use crate::support::{Project, Ran, assert_generated};

fn pytest(files: &[&str]) {
    let project = Project::empty();
    let mut pytest = project.program("pytest");
    pytest.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python"));
    pytest.args(["-q", "-p", "no:cacheprovider", "--basetemp"]).arg(project.path().join("tests")).args(files);
    Ran::from(pytest.output().expect("pytest is on PATH")).exits(0);
}

#[test]
#[ignore = "needs Python; tests/all runs it"]
fn the_package_passes_its_tests() {
    pytest(&["--ignore=tests/test_mcp.py"]);
}

#[test]
#[ignore = "needs Python and its MCP SDK; tests/all runs it"]
fn the_official_sdk_can_use_the_mcp_server() {
    pytest(&["tests/test_mcp.py"]);
}

#[test]
fn there_is_an_exception_for_each_code() {
    let mut text = String::from(
        "\"\"\"An exception for each error code. It is generated from src/code.rs.\"\"\"\n\n\
        from ._error import BadRequest, Conflict, Fault, Forbidden, NotFound, Refused, Unavailable\n",
    );
    for code in Code::ALL {
        let kind = match code.class() {
            Class::BadInput | Class::TooLarge => "BadRequest".to_owned(),
            class => format!("{class:?}"),
        };
        let (meaning, name) = (code.meaning(), code.name());
        write!(text, "\n\nclass {code:?}({kind}):\n    \"\"\"{meaning}\"\"\"\n\n    code = \"{name}\"\n")
            .unwrap();
    }
    assert_generated("clients/python/src/jobledger/errors.py", &text);
}
