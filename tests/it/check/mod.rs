//! Loading and checking workflows.

mod commands;
mod control;
mod diagrams;
mod expressions;
mod including;
mod inline_code;
mod loading;
mod names;
mod order;
mod settings;
mod slips;
mod tools;
mod top_level;

use std::{fs, path::Path};

use jobledger::engine::check_workflow;
use jobledger::workflow::{Checked, NoSources, Problem, Workflow, read_workflow};

/// The workflow of the reference page, with every kind of route.
const CALCULATOR: [(&str, &str); 5] = [
    ("flow.yaml", include_str!("calculator.yaml")),
    (
        "capabilities/pytest.yaml",
        "input: {code: file, tests: file}\nrun: [pytest, '${{ inputs.tests }}']\nreports: {junit: j.xml, cobertura: c.xml}\nassets: conftest.py\n",
    ),
    ("capabilities/conftest.py", "import sys\n"),
    ("prompts/design.md", "Design this:\n{{ request }}\n"),
    ("schemas/diagnosis.json", r#"{"verdict": {"enum": ["PATCH", "REPLAN", "HALT"]}, "report": "string"}"#),
];

fn write_files(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

/// Checks the first of `files`.
fn check(files: &[(&str, &str)]) -> Checked<Workflow> {
    let folder = tempfile::tempdir().unwrap();
    write_files(folder.path(), files);
    check_workflow(&folder.path().join(files[0].0), None).unwrap()
}

fn problems(text: &str) -> Vec<Problem> {
    read_workflow(text.as_bytes(), Path::new("w.yaml"), &mut NoSources).problems
}

/// Each problem as `severity line «marked text» message → hint`.
fn summaries(problems: &[Problem]) -> Vec<String> {
    let summary = |problem: &Problem| {
        let at = problem.excerpt.as_ref().unwrap();
        let marked = &at.source[at.marked[0]..at.marked[1]];
        format!("{} {} «{marked}» {} → {}", problem.severity, at.line, problem.message, problem.hint)
    };
    problems.iter().map(summary).collect()
}

/// Asserts that the workflow has these problems and no others. `…` in an expectation skips text.
#[track_caller]
fn assert_problems(text: &str, expected: &[&str]) {
    assert_summaries(&problems(text), expected);
}

#[track_caller]
fn assert_summaries(problems: &[Problem], expected: &[&str]) {
    let found = summaries(problems);
    let fits = |(found, expected): (&String, &&str)| {
        expected.split('…').try_fold(found.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(fits),
        "found {found:#?}\nexpected {expected:#?}"
    );
}

fn parse(text: &str) -> Workflow {
    Workflow::parse(text).unwrap()
}
