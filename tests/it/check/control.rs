//! Loops, limits on routes, ignored failures, `finally`, questions and waits.

use jobledger::contract::{Wait, WorkKind};
use jobledger::value::to_value;
use serde_json::json;

use super::{assert_problems, check, parse};

#[test]
fn a_loop_needs_its_condition_and_its_limit() {
    assert_problems(
        "steps:
  a: {run: a, repeat: {until: 'true'}}
  b: {run: a, repeat: {max: 3}}
  c: {run: a, repeat: 3}
  d: {run: a, repeat: {until: 'true', max: 0}}
  e: {run: a, repeat: {until: 'true', max: 100001}}
  f: {gate: true, repeat: {until: 'true', max: 100000}}",
        &[
            "error 2 «repeat» the loop has no `max`…`max: 10`",
            "error 3 «repeat» the loop has no `until`",
            "error 4…`for_each: lists.range(3)`",
            "error 5 «0»…from 1",
            "error 6 «100001»…too many turns",
            "error 7 «repeat» the step is only a gate",
        ],
    );
}

#[test]
fn a_turn_sees_its_number_the_last_result_and_its_own() {
    assert_problems(
        "steps:
  good:
    for_each: [1, 2]
    prompt: Try {{ turn }} after {{ n }}
    with: {n: '${{ turn == 1 ? item : previous.output.n }}'}
    output: {n: integer}
    repeat: {until: 'output.n > item || previous != null && previous.output.n == output.n', max: 5}
    gate: size(output) == 2
  first: {run: [a, '${{ previous.output.text }}'], repeat: {until: turn > 2, max: 5}}
  typo: {run: a, output: {done: boolean}, repeat: {until: output.don, max: 5}}
  kind: {run: a, repeat: {until: output.text, max: 5}}
  none: {run: [a, '${{ turn }}']}",
        &[
            "error 9 «output» `previous` is null on the first turn",
            "error 10 «don»…did you mean `done`?",
            "error 11…must be a boolean",
            "error 12 «turn»…a step with `repeat`",
        ],
    );
}

#[test]
fn only_a_rework_has_a_limit_and_only_a_failed_job_is_ignored() {
    let step = &parse("steps: {a: {run: a, on_fail: [{rework: a, max: 2}, {if: stalled, ignore}, ignore]}}")
        .steps[0];
    assert_eq!(
        to_value(&step.on_fail),
        json!([{"effect": {"rework": ["a"]}, "max": 2}, {"if": "stalled", "effect": "ignore"}, {"effect": "ignore"}])
    );
    assert_problems(
        "steps:
  a: {run: a, on_fail: {halt: stop, max: 2}}
  b: {run: a, gate: true, on_fail: ignore}
  c: {run: a, then: ignore}
  d: {run: a, gate: true, on_fail: {call: e}}
  e: {run: a, on_fail: ignore}",
        &[
            "error 2 «max» only a `rework`",
            "error 3 «ignore» a step with a gate…`continue`",
            "error 4 «ignore»…`on_fail`",
            "error 6 «ignore»…`d`, whose gate",
        ],
    );
}

#[test]
fn an_ignored_failure_is_null() {
    assert_problems(
        "steps:
  one: {run: a, output: {n: integer}, on_fail: ignore}
  all: {run: a, output: {n: integer}, on_fail: ignore, for_each: [1, 2]}
  a: {needs: one, gate: steps.one.output.n > 0}
  b: {needs: all, gate: 'steps.all.output.all(o, o.n > 0)'}
  c: {needs: one, run: a, input: {x: object}, with: {x: '${{ steps.one.output }}'}}
  d: {needs: one, if: steps.one.passed, gate: steps.one.output.n > 0}
  e: {needs: one, gate: steps.one.output == null || steps.one.output.n > 0}
  f: {needs: all, gate: 'steps.all.output.filter(o, o != null).all(o, o.n > 0)'}
  g: {needs: all, for_each: 'steps.all.output.filter(o, o != null)', run: [a, '${{ item.n }}']}
  h: {needs: one, gate: steps.one.output.?n.hasValue()}
  made: {run: a, files: {f: f.txt}, on_fail: ignore}
  i: {needs: made, run: a, input: {f: file}, with: {f: '${{ steps.made.files.f }}'}}",
        &[
            "error 4 «n» `steps.one.output` is null where `one` has failed",
            "error 5 «n» `o` is null where `all` has failed…`.filter(x, x != null)`",
            "error 6…`x` may be null",
            "error 11 «n» `steps.one.output` is null",
            "error 13 «f» `steps.made.files.f` is optional",
        ],
    );
}

#[test]
fn finally_reads_the_end_and_any_step_that_may_not_have_run() {
    let text = "steps: {a: {run: a}}
finally:
  z: {run: [tell, '${{ run.state }}', '${{ run.date }}', '${{ steps.a.state }}', 3.10]}
  b: {needs: z, if: steps.a.passed, run: [b, '${{ steps.a.output.text }}', '${{ steps.z.output.text }}']}";
    assert_problems(text, &[]);
    let workflow = parse(text);
    assert_eq!(workflow.finally.iter().map(|step| &step.name).collect::<Vec<_>>(), ["z", "b"]);
    assert_eq!(to_value(workflow.capability(&workflow.finally[0]).unwrap())["run"][4], "3.10");
    assert_problems(
        "outputs: {o: '${{ steps.x.output }}'}
steps:
  a: {run: a, if: run.state == 'failed'}
  b: {run: a, needs: x}
finally:
  a: {run: a}
  x: {run: [a, '${{ steps.b.output.text }}']}
  y: {run: a, needs: b}
  z: {run: a, if: run.state == 'canceled'}",
        &[
            "error 1 «x» `x` is a step of `finally`",
            "error 3 «state»…only a step of `finally`",
            "error 4 «x» `x` is a step of `finally`",
            "error 6 «a»…already",
            "error 7 «b» `finally` also runs when `b` has not",
            "error 8 «b»…only others of `finally`",
            "error 9…cancelled",
        ],
    );
}

#[test]
fn questions_and_waits_are_kinds_of_work() {
    let workflow = parse(
        "inputs: {at: string}
steps:
  a: {ask: Proceed?, output: {yes: boolean}, timeout: 2h, default: {yes: false}}
  b: {wait: 10m}
  c: {wait: {until: '${{ inputs.at }}'}}
  d: {wait: {signal: deployed}}
  e: {needs: [a, d], gate: steps.a.output.yes && steps.d.output.anything}",
    );
    let [a, b, c, d] = [0, 1, 2, 3].map(|at| workflow.capability(&workflow.steps[at]).unwrap());
    assert_eq!((a.kind(), a.ask.as_deref()), (WorkKind::Ask, Some("Proceed?")));
    assert_eq!(a.default, Some(json!({"yes": false})));
    assert_eq!(b.wait, Some(Wait::For("10m".into())));
    assert_eq!(c.wait, Some(Wait::Until("${{ inputs.at }}".into())));
    assert_eq!(d.wait, Some(Wait::Signal("deployed".into())));
}

#[test]
fn a_question_or_a_wait_that_could_not_work_is_refused() {
    assert_problems(
        "steps:
  a: {ask: How many?, output: {n: {type: integer, maximum: 60}}, timeout: 1h, default: {n: 61}}
  b: {ask: How many?, default: 1}
  c: {ask: 'Ship {{ version }}?'}
  d: {ask: 'Ship ${{ inputs.version }}?'}
  e: {ask: Well?, run: a}
  f: {wait: soon}
  g: {wait: {until: tomorrow}}
  h: {wait: {until: '${{ 5 }}'}}
  i: {wait: {signal: a/b}}
  j: {wait: 1m, output: {n: integer}}
  k: {run: a, default: 1}
  l: {ask: Well?, workdir: src}
  m: {wait: 1m}
  n: {needs: m, gate: steps.m.output == null}",
        &[
            "error 2 «61» the default does not fit `output`",
            "error 3 «default»…add `timeout`",
            "error 4 «version» the question uses `version`",
            "error 5 «${{»…through `with`",
            "error 6 «ask»…second way",
            "error 7 «soon»…`wait: 10m`",
            "error 8 «tomorrow»…not a time",
            "error 9…must be a string",
            "error 10 «a/b»",
            "error 11 «output»…a timer",
            "error 12 «default»…only to `ask`",
            "error 13 «workdir»…a question",
            "error 15 «output»…a timer or a gate alone has none",
        ],
    );
}

#[test]
fn a_plan_gains_nothing_from_these_keys() {
    let files = [
        ("w.yaml", "steps: {p: {prompt: Make a plan, plan: [work, confirm]}}"),
        ("capabilities/work.yaml", "run: a"),
        ("capabilities/confirm.yaml", "ask: Go on?\ntimeout: 1h\ndefault: true"),
    ];
    let workflow = check(&files).into_result().unwrap();
    let plan = |step| workflow.plan(&workflow.steps[0], &json!({"steps": {"s": step}}));
    assert!(plan(json!({"uses": "confirm"})).is_ok());
    for (step, refusal) in [
        (json!({"workflow": "w.yaml"}), "unknown key `workflow`"),
        (json!({"ask": "What is the password?"}), "unknown key `ask`"),
        (json!({"wait": "1000d"}), "unknown key `wait`"),
        (json!({"uses": "work", "repeat": {"until": false, "max": 9}}), "unknown key `repeat`"),
        (json!({"uses": "work", "on_fail": {"rework": "s", "max": 99}}), "unknown key `max`"),
        (json!({"uses": "work", "on_fail": "ignore"}), "`ignore` is not a route"),
        (json!({"uses": "work", "on_fail": {"ignore": null}}), "unknown key `ignore`"),
        (json!({"uses": "confirm", "default": false}), "unknown key `default`"),
        (json!({"uses": "confirm", "timeout": "1ms"}), "cannot set the `timeout`"),
    ] {
        let error = plan(step).unwrap_err();
        assert!(error.message().contains(refusal), "{error}");
    }
}
