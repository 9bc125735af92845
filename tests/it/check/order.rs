use std::fmt::Write;

use jobledger::workflow::{Diagram, Workflow};

use super::{assert_problems, parse, problems};

#[test]
fn every_wrong_link_between_steps_is_reported_at_once() {
    let text = "steps:
  draft: {run: a, with: {x: '${{ steps.side.output }}'}}
  side: {run: a, frozen_to: draft}
  check:
    needs: [draft, helper]
    run: a
    gate: 'true'
    frozen_to: draft
    on_fail:
      - {rework: [draft, side]}
      - {call: helper}
      - continue
      - {rework: drafts}
  helper: {run: a, then: {call: other}}
  other: {run: a}";
    assert_problems(
        &text.replace("[draft, helper]", "[draft]"),
        &[
            "error 2 «side» `side` is not upstream of `draft` → add `side` to the `needs` of `draft`",
            "error 3 «draft»…not upstream of `side`",
            "error 8 «draft» a gate cannot be frozen",
            "warning 13…never reached",
            "error 13 «drafts»…did you mean `draft`?",
            "error 14 «other» a called step cannot call",
        ],
    );
    assert!(problems(text).iter().any(|problem| problem.message.contains("`helper` runs only when called")));
}

#[test]
fn a_cycle_is_spelt_out() {
    let text = "steps:\n  a: {run: x, needs: c}\n  b: {run: x, needs: a}\n  c: {run: x, needs_any: b}\n  d: {run: x, needs: d}";
    assert_problems(text, &["error 2 «c» `a` waits for itself: a → c → b → a", "error 5 «d»…d → d"]);
}

#[test]
fn a_step_that_may_be_skipped_needs_a_guard() {
    let join = |value: &str| {
        format!(
            "inputs: {{on: boolean, fast: boolean}}
steps:
  root: {{run: x, if: inputs.on}}
  quick: {{run: x, needs: root, if: inputs.fast}}
  slow: {{run: x, needs: root, if: '!inputs.fast'}}
  join: {{run: x, needs_any: [quick, slow], with: {{x: '${{{{ {value} }}}}'}}}}
  after: {{run: x, needs: join, with: {{x: '${{{{ steps.root.output.text + steps.join.output.text }}}}'}}}}"
        )
    };
    assert_problems(&join("steps.quick.output.text"), &["error 6 «quick» `quick` may be skipped"]);
    for guarded in [
        "steps.root.output.text",
        "steps.quick.?output.text.or(steps.slow.?output.text)",
        "steps.quick.passed ? steps.quick.output : steps.slow.output",
        "inputs.fast ? steps.quick.output : steps.slow.output",
    ] {
        assert_problems(&join(guarded), &[]);
    }
}

#[test]
fn long_and_wide_graphs_are_checked_and_share_their_capability() {
    const COUNT: usize = 10_000;
    let mut text = String::from(r#"{"steps": {"s0": {"run": "x"}"#);
    for at in 1..COUNT {
        let with = format!(r#"{{"half": "${{{{ steps.s{}.output.text }}}}"}}"#, at / 2);
        write!(text, r#", "s{at}": {{"run": "x", "needs": "s{}", "with": {with}}}"#, at - 1).unwrap();
    }
    let all: Vec<_> = (0..COUNT).map(|at| format!("s{at}")).collect();
    write!(text, r#", "join": {{"gate": "run.passed", "needs": {all:?}}}}}}}"#).unwrap();
    let workflow = parse(&text);
    assert!(workflow.steps.iter().map(|step| &step.name).take(COUNT).eq(&all));
    assert_eq!(workflow.capabilities.len(), 1);
}

#[test]
fn the_report_ends_at_a_hundred_errors() {
    let steps: String = (0..500).map(|at| format!("  s{at}: {{run: x, needs: nobody}}\n")).collect();
    assert_eq!(problems(&format!("steps:\n{steps}")).len(), 100);
}

#[test]
fn diagrams_show_routes_and_keep_conditions_as_text() {
    let text = r#"{name: 'a "b"', steps: {
        end: {run: x},
        test: {run: x, needs: end, gate: 'true', on_fail: {if: 'output.text == "<b>\\"', rework: end}}}}"#;
    let diagram = Diagram::of(&Workflow::parse(text).unwrap());
    let mermaid = r#"flowchart TD
  s1["end"]
  s2{{"test"}}
  s1 --> s2
  s2 -.->|"rework if output.text == #34;#60;b#62;#92;#92;#34;"| s1
"#;
    let dot = r#"digraph "a \"b\"" {
  node [shape=box, style=rounded];
  "end" [label="end"];
  "test" [label="test", shape=hexagon];
  "end" -> "test";
  "test" -> "end" [label="rework if output.text == \"<b>\\\\\"", style=dashed, constraint=false];
}
"#;
    assert_eq!((diagram.mermaid().as_str(), diagram.dot().as_str()), (mermaid, dot));
}
