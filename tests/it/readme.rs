//! The README's commands and its workflow, as a newcomer meets them.

use crate::support::{Project, Ran};

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let fenced = include_str!("../../README.md").split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language))
}

#[test]
fn the_first_commands_run_the_main_job_and_explain_it() {
    let project = Project::empty();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    Ran::from(project.program("cp").args(["-RL", examples, "."]).output().unwrap()).exits(0);
    let script = blocks("sh\n").take(2).collect::<String>().replace("cargo run --release --", "jobledger");
    let ran = Ran::from(project.program("sh").args(["-ec", &script]).output().unwrap()).exits(0);
    assert!(project.read("runs/week/report.md").contains("2026-12-18"));
    assert!(project.read("runs/week/todo.md").contains("- [ ]"));
    assert!(ran.stdout.contains("/launch/sandbox"), "{}", ran.stdout);
}

#[test]
fn the_workflow_passes_the_checker() {
    let project = Project::empty();
    project.write("fix.yaml", blocks("yaml\n").next().unwrap());
    project.write("test_calculator.py", "");
    project.ok("check fix.yaml --strict");
}
