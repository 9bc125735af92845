use jobledger::value::Expr;
use jobledger::workflow::Severity;
use proptest::prelude::*;
use serde_json::json;

use super::{assert_problems, problems};

const PRODUCER: &str = "inputs: {loud: boolean}
steps:
  a:
    worker: w
    files: {doc: d.md}
    output:
      count: integer
      ratio: number
      title: string
      note: {type: string, required: false}
      owner: {type: [string, 'null']}
      kind: {enum: [bug, feature]}
      rows: {type: array, items: {type: object, required: [id], properties: {id: {type: integer}}}}
";

/// A second step, whose one input is `value` and has the given schema.
fn handing(value: &str, schema: &str, condition: &str) -> String {
    let value = json!(format!("${{{{ {value} }}}}"));
    format!(
        "{PRODUCER}  b: {{needs: a, worker: w, if: \"{condition}\", input: {{x: {schema}}}, with: {{x: {value}}}}}"
    )
}

#[test]
fn a_broken_hand_off_is_named_with_its_fix() {
    for (value, schema, expected) in [
        (
            "steps.a.output.titel",
            "string",
            "error 14 «titel» `steps.a.output` has no `titel` → did you mean `title`?",
        ),
        ("steps.a.outputs.title", "string", "error 14 «outputs»…did you mean `output`?"),
        ("steps.a.files.docs", "file", "error…did you mean `doc`?"),
        (
            "steps.a.output.count",
            "string",
            "error…`x` must be a string, but is an integer → convert it with `string(",
        ),
        ("steps.a.files.doc", "string", "error…declare the input as `type: file`"),
        (
            "steps.a.output.note",
            "string",
            "error 14 «note»…optional there, but required here…steps.a.output.?note.orValue(",
        ),
        ("steps.a.output.?note", "string", "error…`x` is required, but the value for it may be absent"),
        ("steps.a.output.owner", "string", "error…may be null"),
        (
            "steps.a.output.rows",
            "{type: array, items: {required: [name], type: object}}",
            "error…`x[].name` is required",
        ),
        ("steps.a.output.rows.map(r, r.idd)", "array", "error 14 «idd»…did you mean `id`?"),
        (
            "steps.a.output.rows.map(r, r.id)",
            "{type: array, items: {type: string}}",
            "error…`x[]` must be a string",
        ),
        ("steps.a.output.rows.id", "array", "error…is a list, so it has no `id`"),
        ("steps.a.output.title >= 50", "boolean", "error 14 «>=»…a string and an integer"),
        ("steps.a.output.count / 2.0", "number", "error…double(x)"),
        ("steps.a.output.title.startswith('x')", "boolean", "error…did you mean `startsWith`?"),
        ("len(steps.a.output.rows)", "integer", "error…did you mean `size`?"),
        ("loud", "boolean", "error…did you mean `inputs.loud`?"),
        ("item", "string", "error…`for_each`"),
        ("1 +", "string", "error…not valid CEL"),
        ("steps.a.output.note", "{type: string, required: false}", "warning…fails without it"),
        ("steps.a.output.ratio * 100", "number", "warning…whole number"),
        ("steps.a.output.kind == 'feture'", "boolean", "error 14 «feture»…did you mean `feature`?"),
        ("steps.a.output.kind", "{enum: [bug]}", "warning…cannot be \"feature\""),
    ] {
        assert_problems(&handing(value, schema, "true"), &[expected]);
    }
}

#[test]
fn a_guarded_or_converted_value_passes() {
    for (value, schema, condition) in [
        ("steps.a.output.?note.orValue('')", "string", "true"),
        ("steps.a.output.?note", "{type: string, default: none}", "true"),
        ("has(steps.a.output.note) ? steps.a.output.note : 'none'", "string", "true"),
        ("!('note' in steps.a.output) || steps.a.output.note == ''", "boolean", "true"),
        ("steps.a.output.note", "string", "inputs.loud && has(steps.a.output.note)"),
        ("steps.a.output.owner", "string", "steps.a.output.owner != null"),
        ("steps.a.output.owner == null ? '' : steps.a.output.owner", "string", "true"),
        ("steps.a.output.count", "number", "type(steps.a.output.ratio) == double"),
        ("steps.a.output.rows.filter(r, r.id > 1).map(r, string(r.id)).join(', ')", "string", "true"),
        (
            "math.ceil(double(steps.a.output.ratio) * 100.0)",
            "number",
            "steps.a.output.rows.exists_one(r, r.id == 1)",
        ),
        ("[steps.a.files.doc]", "{type: array, items: {type: file}}", "steps.a.files.doc.size > 0"),
        ("steps['a'].output", "{type: object, required: [title]}", "steps.a.state == 'succeeded'"),
        ("steps.a.output.title", "{allOf: [{minLength: 3}]}", "steps.a.output.title.matches('^a')"),
    ] {
        assert_problems(&handing(value, schema, condition), &[]);
    }
}

#[test]
fn outputs_follow_from_how_a_step_runs() {
    let text = "steps:
  plain: {run: date, gate: output.day == 1}
  each: {run: [echo, '${{ item.nme }}'], for_each: [{name: a}], files: {f: f}}
  tests: {run: pytest, reports: {junit: j, sarif: s}, gate: output.findings.error == 0 && output.coverage > 1}
  last:
    needs: each
    run: [cat, '${{ steps.each.files.f[0].path }}', '${{ steps.each.output.text }}']
    for_each: steps.each.output[0].text
    gate: size(output)
  model: {prompt: Write it, files: {f: f.txt}, gate: output.text != ''}";
    assert_problems(
        text,
        &[
            "error 2 «day»…declare one to read JSON",
            "error 3 «nme»…did you mean `name`?",
            "error 4 «coverage»…use one of exit_code, findings, tests, text",
            "error 7 «text»…is a list",
            "error 8…`for_each` is a string, not a list",
            "error 9…must be a boolean",
            "error 10 «output»…has no `output`",
        ],
    );
}

#[test]
fn inputs_must_be_declared_supplied_and_valid() {
    let text = "inputs: {pages: {type: integer, default: many}}
steps:
  a:
    worker: w
    input: {topic: string, tone: string, size: {type: integer, minimum: 1}, more: {default: 1}}
    with:
      topik: tides
      size: 0
  b: {prompt: '{{ topic }} {% if extra %}{{ extra }}{% endif %} {{ range(2) }} {{ feedback }}', with: {topics: x}}
  c: {prompt: '{% for %}'}
  d: {run: 'echo ${{ inputs.pages }}'}";
    assert_problems(
        text,
        &[
            "error 1 «many»…not of type \"integer\"",
            "error 6 «with» the input `tone` is required",
            "error 7 «topik»…did you mean `topic`?",
            "error 8 «0»…minimum",
            "error 9 «topic»…did you mean `topics`?",
            "error 10…not a valid template",
            "error 11 «${{»…goes to the shell",
        ],
    );
}

fn expression() -> impl Strategy<Value = String> {
    let leaves = [
        "inputs.n",
        "inputs.r",
        "inputs.s",
        "inputs.b",
        "inputs.l",
        "inputs.o",
        "inputs.?o.k",
        "1",
        "2.5",
        "'t'",
        "[]",
        "null",
        "inputs.any",
    ];
    prop::sample::select(leaves.to_vec()).prop_map(str::to_owned).prop_recursive(2, 8, 2, |inner| {
        let forms = [
            "(A + B)",
            "(A * B)",
            "(A % B)",
            "(A < B)",
            "(A == B)",
            "(A in B)",
            "size(A)",
            "int(A)",
            "double(A)",
            "string(A)",
            "(-A)",
            "(!A)",
            "A.size()",
            "A.contains(B)",
            "A.join(B)",
            "A.split(B)",
            "A.orValue(B)",
            "A.hasValue()",
            "A[B]",
            "A.k",
            "[A, B]",
            "{'k': A}",
            "A.map(x, x)",
            "A.sort()",
            "A.flatten()",
            "A.indexOf(B)",
            "A.reverse()",
            "math.abs(A)",
            "A.format([B])",
            "dyn(A)",
        ];
        let fill = |(form, a, b): (&str, String, String)| {
            form.replace('A', "\u{1}").replace('B', &format!("({b})")).replace('\u{1}', &format!("({a})"))
        };
        (prop::sample::select(forms.to_vec()), inner.clone(), inner).prop_map(fill)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, rng_seed: prop::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn no_expression_that_evaluates_is_refused_but_a_comparison_that_never_holds(source in expression(), ratio in prop::sample::select(vec![2.0, 2.5])) {
        let inputs = json!({"n": 1, "r": ratio, "s": "k", "b": true, "l": ["a", "b"], "o": {"k": 0}, "any": 1});
        let workflow = json!({
            "inputs": {
                "n": "integer", "r": "number", "s": "string", "b": "boolean", "any": {},
                "l": {"type": "array", "items": {"type": "string"}},
                "o": {"type": "object", "required": ["k"], "properties": {"k": {"type": "integer"}}},
            },
            "steps": {"a": {"worker": "w", "with": {"x": format!("${{{{ {source} }}}}")}}},
        });
        if Expr::new(&source).eval(&json!({"inputs": inputs})).is_ok() {
            let is_slip = |message: &str| message.contains(" never equals ") || message.contains("the value is never ");
            let errors: Vec<_> = problems(&workflow.to_string()).into_iter().filter(|p| p.severity == Severity::Error && !is_slip(&p.message)).collect();
            prop_assert!(errors.is_empty(), "{source}: {}", errors[0]);
        }
    }
}
