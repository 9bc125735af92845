//! How `graph` draws included workflows, loops, questions, waits and `finally`.

use jobledger::workflow::Diagram;

use super::check;

fn diagram() -> Diagram {
    let main = "steps:
  each: {workflow: sub.yaml, for_each: [1], on_fail: ignore}
  length: {needs: each, ask: How long}
  pause: {needs: length, wait: 10m}
  poll: {needs: pause, run: a, repeat: {until: turn == 2, max: 20, every: 30s}}
finally:
  tidy: {run: a}";
    let sub =
        "steps:\n  write: {run: a}\n  judge: {needs: write, gate: true, on_fail: {rework: write, max: 2}}";
    Diagram::of(&check(&[("main.yaml", main), ("sub.yaml", sub)]).into_result().unwrap())
}

#[test]
fn mermaid_frames_an_included_workflow_and_finally() {
    assert_eq!(
        diagram().mermaid(),
        r#"flowchart TD
  s1[["each<br>for each<br>workflow sub<br>may fail"]]
  subgraph g1["each"]
    s2["each.write"]
    s3{{"each.judge"}}
  end
  s4[/"length<br>asks How long"/]
  s5(["pause<br>waits 10m"])
  s6["poll<br>every 30s until turn == 2"]
  subgraph g8["finally"]
    s7["tidy"]
  end
  s1 --- s2
  s2 --> s3
  s3 -.->|"rework, at most 2"| s2
  s1 --> s4
  s4 --> s5
  s5 --> s6
  s6 -.->|"repeat, at most 20"| s6
"#
    );
}

#[test]
fn dot_draws_the_same() {
    assert_eq!(
        diagram().dot(),
        r#"digraph "main" {
  node [shape=box, style=rounded];
  "each" [label="each\nfor each\nworkflow sub\nmay fail", peripheries=2];
  subgraph cluster_1 { label="each";
    "each.write" [label="each.write"];
    "each.judge" [label="each.judge", shape=hexagon];
  }
  "length" [label="length\nasks How long", shape=parallelogram];
  "pause" [label="pause\nwaits 10m", shape=ellipse];
  "poll" [label="poll\nevery 30s until turn == 2"];
  subgraph cluster_8 { label="finally";
    "tidy" [label="tidy"];
  }
  "each" -> "each.write" [arrowhead=none];
  "each.write" -> "each.judge";
  "each.judge" -> "each.write" [label="rework, at most 2", style=dashed, constraint=false];
  "each" -> "length";
  "length" -> "pause";
  "pause" -> "poll";
  "poll" -> "poll" [label="repeat, at most 20", style=dashed];
}
"#
    );
}
