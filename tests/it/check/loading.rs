use std::fs;

use jobledger::Code;
use jobledger::engine::load_policy;
use jobledger::value::to_value;
use jobledger::workflow::Workflow;
use serde_json::json;

use super::{CALCULATOR, assert_problems, assert_summaries, check, parse, write_files};

#[test]
fn a_workflow_with_files_loads_whole_and_survives_being_stored() {
    let checked = check(&CALCULATOR);
    assert_eq!(checked.problems, []);
    let workflow = checked.value.unwrap();
    let names: Vec<_> = workflow.steps.iter().map(|step| step.name.as_str()).collect();
    assert_eq!(names, ["design", "implement", "write_tests", "unit", "analyst", "release"]);
    assert_eq!(workflow.capabilities["pytest"].assets[0].size, Some(11));
    assert_eq!(workflow.capability(&workflow.steps[0]).unwrap().name, "calculator.design");
    assert_eq!(serde_json::from_value::<Workflow>(to_value(&workflow)).unwrap(), workflow);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let saved = CALCULATOR.map(|(name, text)| match name.ends_with(".py") {
        true => text.to_owned(),
        false => format!("\u{feff}{}", text.replace('\n', "\r\n")),
    });
    let files: Vec<_> =
        CALCULATOR.iter().zip(&saved).map(|((name, _), text)| (*name, text.as_str())).collect();
    assert_eq!(check(&files).into_result(), check(&CALCULATOR).into_result());
}

#[test]
fn shorthands_expand_and_command_words_keep_their_spelling() {
    let workflow = parse(
        "steps:
  a:
    run: [tail, -n, +2, 3.10, 0x1F, true]
    env: {VERSION: 3.10, TOKEN: , KEY: {from: HOST_KEY}}
    retry: 3
    input: {type: string, n: {type: integer, default: 1}}
    with: {type: x}
    if: ${{ true }}
  b: {run: true, env: [HOME], needs: , on_fail: [{if: stalled, continue}, {fail: true}]}",
    );
    let [a, b] = [0, 1].map(|at| to_value(workflow.capability(&workflow.steps[at]).unwrap()));
    assert_eq!(a["run"], json!(["tail", "-n", "+2", "3.10", "0x1F", "true"]));
    assert_eq!(a["env"], json!({"VERSION": "3.10", "TOKEN": {"from": "TOKEN"}, "KEY": {"from": "HOST_KEY"}}));
    assert_eq!((&a["retry"], &a["input"]["required"]), (&json!({"times": 3}), &json!(["type"])));
    assert_eq!(
        to_value(&workflow.steps[1].on_fail),
        json!([{"if": "stalled", "effect": "continue"}, {"effect": "fail"}])
    );
    assert_eq!((&b["run"], &b["env"]), (&json!("true"), &json!({"HOME": {"from": "HOME"}})));
}

#[test]
fn each_slip_causes_one_message() {
    let text = "max_reworks: lots
steps:
  first: {run: a, timeout: 30, output: {n: int}}
  Second-Step:
    need: first
    run: [echo, '${{ steps.first.output.n }}']
    on_fail: [{rewrok: first}, contine]
  third: {}
  fourth: {run: a, worker: b, files: {f: ../f}}";
    assert_problems(
        text,
        &[
            "error 1 «lots»…write a whole number",
            "error 3 «30» `timeout`",
            "error 3 «int» that is not a type",
            "error 4 «Second-Step»…`second_step`",
            "error 5 «need» unknown key `need` → did you mean `needs`?",
            "error 7 «rewrok»…did you mean `rework`?",
            "error 7 «contine»…did you mean `continue`?",
            "error 8 «third» the step does nothing",
            "error 9 «worker»…second way",
            "error 9 «../f»…leaves its folder",
        ],
    );
    assert_problems("steps:\n  a: {run: [echo, ${{ 1 }}]}", &["error 2…put the value in quotes"]);
    assert_problems("[]", &["error 1…expected a map"]);
}

#[test]
fn a_problem_in_another_file_is_reported_there() {
    let mut files = CALCULATOR.to_vec();
    let flow = files[0].1.replace("schemas/diagnosis.json", "schemas/diagnose.json");
    files[0].1 = &flow;
    files[1].1 =
        "input: {code: file, tests: file}\nrun: [pytest, '${{ inputs.test }}']\nreports: {junit: j, lcov: l}";
    files[3].1 = "The reqest:\n{{ reqest }}";
    let problems = check(&files).problems;
    assert_summaries(
        &problems,
        &["error 38…did you mean `diagnosis.json`?", "error 2 «reqest»…`request`", "error 2 «test»…`tests`"],
    );
    assert!(problems[1].file.ends_with("design.md") && problems[2].file.ends_with("pytest.yaml"));
}

#[test]
fn a_step_derives_a_capability_but_cannot_remove_its_approval() {
    let deploy = ("capabilities/deploy.yaml", "run: ship\napproval: required");
    let workflow = check(&[("w.yaml", "steps: {a: {uses: deploy, timeout: 1m}}"), deploy]).value.unwrap();
    let derived = workflow.capability(&workflow.steps[0]).unwrap();
    assert_eq!((derived.name.as_str(), derived.needs_approval()), ("deploy+timeout", true));
    let text = "steps:\n  a: {uses: deploy, approval: none}\n  b: {uses: deplyo}\n  c: {uses: traceability}";
    assert_summaries(
        &check(&[("w.yaml", text), deploy]).problems,
        &[
            "error 2…cannot remove",
            "error 3…did you mean `deploy`?",
            "error 4…`requirements` is required",
            "error 4…`tests` is required",
        ],
    );
}

#[test]
fn a_plan_passes_the_same_checker_and_uses_only_what_it_was_granted() {
    let files = [
        ("w.yaml", "steps: {think: {run: x, plan: [say]}, other: {uses: wipe}}"),
        ("capabilities/say.yaml", "run: x\ninput: {text: string}\napproval: required"),
        ("capabilities/wipe.yaml", "run: x"),
    ];
    let workflow = check(&files).value.unwrap();
    let plan = |steps| workflow.plan(&workflow.steps[0], &json!({"steps": steps}));
    let planned = plan(json!({
        "a": {"uses": "say", "with": {"text": "hi"}},
        "b": {"uses": "say", "needs": "a", "with": {"text": "${{ steps.a.output.text }}"}, "plan": ["say"]},
    }));
    let planned = planned.unwrap();
    assert!(planned.steps.iter().all(|step| planned.capability(step).unwrap().needs_approval()));
    assert_eq!(plan(json!({})).unwrap().steps, []);
    for (step, message) in [
        (json!({"uses": "wipe"}), "not among the plan's capabilities"),
        (json!({"run": "x"}), "cannot have `run`"),
        (json!({"uses": "say", "for_each": [{"path": "a", "sha256": "${{ '00' }}"}]}), "`sha256`"),
        (json!({"uses": "say", "for_each": "[{'path': 'a', 'sha' + '256': '00'}]"}), "`sha256`"),
        (json!({"uses": "say", "for_each": [1], "plan": "say"}), "cannot plan"),
        (json!({"uses": "say", "write_scope": ["."]}), "cannot have `write_scope`"),
        (json!({"uses": "say", "with": {"text": "x"}, "plan": ["wipe"]}), "not among"),
        (json!({"uses": "say", "with": {"text": "x"}, "approval": "none"}), "cannot remove"),
        (
            json!({"uses": "say", "with": {"text": 1}}),
            "the plan at /steps/a/with/text: `text` must be a string",
        ),
    ] {
        let error = plan(json!({"a": step})).unwrap_err();
        assert!(error.code() == Code::BadWorkflow && error.message().contains(message), "{error}");
    }
}

#[test]
fn a_policy_takes_its_schema_from_a_file() {
    let folder = tempfile::tempdir().unwrap();
    write_files(
        folder.path(),
        &[("policy.yaml", "schema: s.json"), ("s.json", r#"{"required": ["inputs"]}"#)],
    );
    let path = folder.path().join("policy.yaml");
    assert_eq!(load_policy(&path).unwrap().schema.unwrap().source(), &json!({"required": ["inputs"]}));
    fs::write(&path, "\ntransition: {}").unwrap();
    let error = load_policy(&path).unwrap_err();
    assert_eq!((error.code(), error.hint()), (Code::BadPolicy, "did you mean `transitions`?"));
}

#[test]
fn what_yaml_or_json_schema_would_silently_drop_is_reported() {
    for condition in ["!inputs.dry", "! inputs.dry", "!has(inputs.dry) || true"] {
        let text = format!("inputs: {{dry: boolean}}\nsteps:\n  a:\n    run: x\n    if: {condition}");
        assert!(Workflow::parse(&text).is_err(), "{condition}");
    }
    assert_problems("steps:\n  a:\n    run: x\n    gate: !run.passed", &["error 4 «gate» YAML drops a `!`"]);
    let text = "inputs: {n: {defualt: 1}}\nsteps: {a: {run: x, output: {type: object, requird: [n]}}}";
    assert_problems(text, &["error 1 «defualt»…`default`", "error 2 «requird»…`required`"]);
}

#[test]
fn a_command_keeps_its_spelling_through_an_alias() {
    let workflow = parse("steps:\n  a: &base {run: [sleep, 0.10]}\n  b: {<<: *base, timeout: 1m}");
    assert_eq!(to_value(workflow.capability(&workflow.steps[1]).unwrap())["run"], json!(["sleep", "0.10"]));
}

#[test]
fn a_prompt_cannot_exhaust_the_stack() {
    let prompt =
        |operators| format!("steps: {{a: {{prompt: 'Add {{{{ 1{} }}}}'}}}}", " + range".repeat(operators));
    assert_problems(&prompt(200), &[]);
    assert_problems(&prompt(100_000), &["error 1…more than 200 operators"]);
}
