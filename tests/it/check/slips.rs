//! The mistakes that people make when they adapt a workflow. Each gets one message, which names the fix.

use super::assert_problems;

#[test]
fn a_slip_in_the_yaml_is_explained() {
    for (text, expected) in [
        ("steps:\n  a:\n    needs: []\n     run: x", "error 4 «run: x»…indent this line"),
        ("steps:\n  a:\n    run: x\n\tgate: ${{ true }}", "error…spaces, not tabs"),
        ("steps:\n  a: {run: x}\n  a: {run: y}", "error 3…rename or remove"),
        ("budget: {tokens: 2,000,000}", "error 1…without commas"),
        ("description: Fees: late ones", "error 1 «: late ones»…in quotes"),
        ("steps:\n  a:\n    with:\n      x: {{ inputs.x }}", "error 4…`${{ … }}`"),
        ("steps:\n  a: {gate: *passes}", "error 2…`&NAME`"),
    ] {
        assert_problems(text, &[expected]);
    }
}

#[test]
fn a_value_that_does_not_fit_is_found_at_any_depth() {
    for (top, step, expected) in [
        ("budget: {tokens: 2M}", "", "error 1 «2M» `tokens`…a whole number"),
        ("budget: {token: 2}", "", "error 1 «token» unknown key `token` → did you mean `tokens`?"),
        ("name: 2027", "", "error 1 «2027»…in quotes"),
        ("", "approval: true", "error 2 «true»…`required`"),
        ("", "timeout: 30", "error 2 «30»…such as 30s"),
        ("", "reports: {junt: j.xml}", "error 2 «junt»…did you mean `junit`?"),
        ("", "model: opus", "error 2 «model»…lineup"),
        ("", "needs: 'b, c'", "error 2…`[b, c]`"),
        ("", "gate: run.passed == True", "error 2 «True»…`true`"),
    ] {
        assert_problems(&format!("{top}\nsteps: {{a: {{run: x, {step}}}}}"), &[expected]);
    }
}

#[test]
fn a_broken_link_is_reported_once_and_not_at_each_step_below_it() {
    let chain = |needs: &str| {
        format!(
            "steps:
  plan: {{run: x}}
  draft: {{run: x, needs: plan}}
  edit: {{run: x, needs: [{needs}], with: {{x: '${{{{ steps.draft.output }}}}'}}}}
  print: {{run: x, needs: edit, with: {{x: '${{{{ steps.plan.output }}}}'}}, on_fail: {{rework: draft}}}}"
        )
    };
    assert_problems(&chain("draft"), &[]);
    assert_problems(&chain("drfat"), &["error 4…did you mean `draft`?"]);
    assert_problems(&chain(""), &["error 4…add `draft` to the `needs` of `edit`"]);
    let uncalled = "steps:\n  a: {run: x}\n  triage: {run: x, then: {rework: a}}";
    assert_problems(uncalled, &["error 3…`a` is not upstream of `triage`…or `call` that step"]);
}

#[test]
fn what_would_run_but_not_as_it_was_meant_is_reported() {
    let step = |keys: &str| {
        format!(
            "inputs: {{topic: string}}\nsteps:\n  a: {{run: x, reports: {{lcov: l}}}}\n  b: {{needs: a, {keys}}}"
        )
    };
    for (keys, expected) in [
        ("run: x, with: {x: steps.a.output.text}", "error 4…plain text"),
        ("run: [echo, inputs.topic]", "error 4 «inputs.topic»…plain text"),
        ("prompt: Say hello, with: {style: brief}", "error 4 «style»…never sees it"),
        ("prompt: Write it, files: {code: src}", "warning 4 «src»…write `src/`"),
        ("gate: steps.a.output.coverage >= 0.8", "error 4 «coverage»…did you mean 80?"),
        ("run: x, reports: {cobertura: c}, gate: 0.57 < output.coverage", "error 4…did you mean 57?"),
        ("run: x, output: {ok: boolean}, gate: 'output.?okk.orValue(true)'", "error 4…did you mean `ok`?"),
        ("prompt: 'The {{ level }} {% if level == 1 %}one{% endif %}'", "error 4…uses `level`"),
    ] {
        assert_problems(&step(keys), &[expected]);
    }
    for keys in [
        "prompt: Write it, files: {code: src/, build: Makefile, tool: bin/count}",
        "run: [cat, inputs.json, steps.old.txt]",
        r#"run: [echo, "${{ 'inputs.topic' }}"]"#,
        "prompt: 'Say {{ inputs }}', with: {style: brief}",
        "prompt: 'Say {% if style %}{{ style }}{% endif %}'",
        "run: x, output: {coverage: number}, gate: output.coverage >= 0.8",
    ] {
        assert_problems(&step(keys), &[]);
    }
}
