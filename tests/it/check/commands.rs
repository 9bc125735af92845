use serde_json::json;

use super::{CALCULATOR, write_files};
use crate::support::Project;

#[test]
fn check_and_graph_need_no_ledger_and_make_none() {
    let project = Project::empty();
    write_files(project.path(), &CALCULATOR);
    assert_eq!(project.ok("check flow.yaml"), "flow.yaml: no problems\n");
    assert_eq!(project.json("check capabilities/pytest.yaml")["problems"], json!([]));
    assert!(project.ok("graph flow.yaml").contains(r#"s4 -.->|"call if stalled"| s5"#));
    assert!(project.ok("graph flow.yaml --format dot").contains(r#""unit" -> "implement" [label="rework""#));
    assert_eq!(
        project.json("graph flow.yaml")["edges"][0],
        json!({"from": "design", "to": "implement", "kind": "needs"})
    );
    assert!(!project.path().join(".jobledger").exists());
}

#[test]
fn a_refusal_shows_each_line_and_its_fix() {
    let project = Project::empty();
    let text =
        "steps:\n  a: {run: x, description: 潮, gate: output.txt == ''}\n  b: {run: x, needs: \"a\\e[2J\"}\n";
    let expected = "\
error: `output` has no `txt`
 --> -:2:44
2 |   a: {run: x, description: 潮, gate: output.txt == ''}
  |                                             ^^^
  = fix: did you mean `text`?

error: there is no step `a\\u{1b}[2J`
 --> -:3:22
3 |   b: {run: x, needs: \"a\\e[2J\"}
  |                      ^^^^^^^^
  = fix: the steps are a, b

error[bad-workflow]: 2 errors
";
    assert_eq!(project.run_with_input("check -", text).exits(2).stderr, expected);
    project.write("w.yaml", text);
    let problem = &project.fails("check w.yaml", 2, "bad-workflow")["problems"][0];
    assert_eq!((&problem["line"], &problem["path"]), (&json!(2), &json!("/steps/a/gate")));
    project.fails("check missing.yaml", 2, "bad-input");
}

#[test]
fn a_warning_refuses_only_under_strict() {
    let project = Project::empty();
    project.write("w.yaml", "steps: {a: {run: x, optional: true}}");
    assert!(project.ok("check w.yaml").ends_with("w.yaml: 1 warning\n"));
    project.fails("check w.yaml --strict", 2, "bad-workflow");
}
