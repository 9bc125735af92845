//! `run --stub`: fixed results in place of work.

use serde_json::{Value, json};

use crate::server::Served;
use crate::support::Project;

const POST: &str = "
name: post
outputs: {words: '${{ steps.count.output.text }}'}
steps:
  write:
    prompt: Write it.
    output: {title: string}
    files: {post: post.md, tags: {path: tags.json, schema: {type: array, items: {type: string}}}}
    gate: size(output.title) <= 5
    on_fail: {rework: write}
  count:
    needs: write
    with: {post: '${{ steps.write.files.post }}'}
    run: wc -w < post.md | tr -d ' '
  judge: {needs: count, gate: 'true'}
";
const RESULTS: &str = "
- {output: {title: Too long}, files: {post: {text: one}, tags: {text: '[]'}}}
- {output: {title: Tides}, files: {post: second.md, tags: {text: '[\"sea\"]'}}}
";

fn gives_successive_results(project: &Project) {
    project.write("post.yaml", POST);
    project.write("stubs/write.yaml", RESULTS);
    project.write("stubs/second.md", "one two three");
    let command = "run post.yaml --id r --stub write=stubs/write.yaml";
    let run = project.json(command);
    assert_eq!(
        json!([run["outputs"], run["reworks"], run["stubs"], run["lineup"]]),
        json!([{"words": "3"}, 1, ["write"], null])
    );
    assert_eq!(
        json!([run["steps"]["write"]["stubbed"], run["steps"]["count"]["stubbed"]]),
        json!([true, null])
    );
    assert_eq!(project.json("show r.write.2")["settings"], json!({"stub": 2}));
    let attempts = project.json("attempts r");
    let stubbed: Vec<_> = attempts.as_array().unwrap().iter().map(|job| &job["stubbed"]).collect();
    assert_eq!(stubbed, [true, true, false]);
    for shown in ["status r", "status r.write.1", "attempts r"] {
        assert!(project.ok(shown).contains("stubbed"), "{shown}");
    }
    project.ok("replay r");
    project.ok("verify");

    project.ok(command);
    project.write("stubs/second.md", "changed");
    project.run(command).exits(4);
    let fork = project.json("fork r --from write --id f");
    assert_eq!(json!([fork["outputs"], fork["stubs"]]), json!([{"words": "3"}, ["write"]]));
}

#[test]
fn a_model_step_gets_successive_results_with_no_model() {
    gives_successive_results(&Project::new());
}

#[test]
fn stubs_and_their_files_go_through_a_server() {
    gives_successive_results(&Served::new());
}

#[test]
fn a_stub_that_does_not_fit_is_refused_before_anything_is_recorded() {
    let project = Project::new();
    project.write("post.yaml", POST);
    let before = project.ok("log --json");
    let files = "files: {post: {text: a}, tags: {text: '[]'}}";
    for (step, stub, code, said) in [
        ("wirte", "output: {}", "unknown-step", "did you mean `write`?"),
        ("judge", "output: {}", "bad-input", "only a gate"),
        ("write", &format!("{{output: {{title: 3}}, {files}}}"), "schema-violation", "/output/title"),
        ("write", "output: {title: a}", "schema-violation", "lacks the files post, tags"),
        (
            "write",
            "{output: {title: a}, files: {psot: {text: a}}}",
            "schema-violation",
            "did you mean `post`?",
        ),
        (
            "write",
            "[{fail: nope}, {output: {title: a}, files: {post: {text: a}, tags: {text: '[1]'}}}]",
            "schema-violation",
            "result 2 in the stub of `write`: the file `tags.json` does not fit its schema: /0",
        ),
        ("write", "title: a", "bad-input", "a result has `output` and `files`"),
        ("write", "[]", "bad-input", "has no result"),
        ("write", "{fail: nope, output: {}}", "schema-violation", "both `fail` and a result"),
        ("count", "output: three", "schema-violation", "output: {text: …}"),
    ] {
        project.write("stub.yaml", stub);
        let error = project.fails(&format!("run post.yaml --stub {step}=stub.yaml"), 2, code);
        assert!(error.to_string().contains(said), "{stub}: {error}");
    }
    assert_eq!(project.ok("log --json"), before);
}

#[test]
fn every_kind_of_step_can_be_stubbed_and_an_approval_is_still_needed() {
    let project = Project::empty();
    project.write(
        "w.yaml",
        "
outputs: {all: '${{ [steps.work.output, steps.question.output, steps.sign.output, steps.deploy.output] }}'}
steps:
  work: {worker: q, output: {n: integer}, retry: {times: 1, backoff: 1ms}}
  question: {ask: How many?, output: {n: integer}}
  sign: {wait: {signal: go}, output: {n: integer}}
  pause: {wait: 10h}
  deploy:
    needs: [work, question, sign, pause]
    approval: required
    env: [NOT_SET_ANYWHERE]
    run: exit 1
    output: {n: integer}",
    );
    project.write("n.yaml", "output: {n: 1}");
    project.write("flaky.yaml", "[{fail: not yet}, {output: {n: 2}}]");
    project.write("none.yaml", "{}");
    let stubs = "--stub work=flaky.yaml --stub question=n.yaml --stub sign=n.yaml --stub pause=none.yaml --stub deploy=n.yaml";
    let waiting = project.run(&format!("run w.yaml --id r {stubs} --json")).exits(5).json();
    assert_eq!(waiting["approvals"], json!({"r.deploy.1": 1}));
    project.ok("approve r.deploy.1 --revision 1 --reason fine");
    assert_eq!(project.json("resume r")["outputs"]["all"], json!([{"n": 2}, {"n": 1}, {"n": 1}, {"n": 1}]));
    project.ok("replay r");
}

#[test]
fn results_are_dealt_to_the_items_of_a_step_and_of_an_included_workflow() {
    let project = Project::new();
    project.write(
        "inner.yaml",
        "outputs: {n: '${{ steps.think.output.n }}'}
steps: {think: {prompt: Think hard., output: {n: integer}, gate: output.n != 2, on_fail: {rework: think}}}",
    );
    project.write(
        "w.yaml",
        "outputs: {plain: '${{ steps.plain.output }}', each: '${{ steps.each.output }}', turns: '${{ steps.turns.output }}'}
steps:
  plain: {for_each: [a, b, c], prompt: Think hard., output: {n: integer}}
  each: {for_each: [a, b, c], workflow: inner.yaml}
  turns: {prompt: Think hard., output: {n: integer}, repeat: {until: output.n == 4, max: 9}}",
    );
    let results: Value = (1..=6).map(|n| json!({"output": {"n": n}})).collect();
    project.write("n.json", results.to_string());
    let others = "--stub plain=n.json --stub turns=n.json";
    let run = project.json(&format!("run w.yaml --id r {others} --stub each.think=n.json"));
    assert_eq!(
        run["outputs"],
        json!({"plain": [{"n": 1}, {"n": 2}, {"n": 3}], "each": [{"n": 1}, {"n": 5}, {"n": 3}], "turns": {"n": 4}})
    );
    project.ok("replay r");

    project.fails(&format!("run w.yaml {others}"), 2, "unknown-model");
    for (step, code) in [("each", "bad-input"), ("think", "unknown-step")] {
        let error = project.fails(&format!("run w.yaml --stub {step}=n.json"), 2, code);
        assert!(error["hint"].as_str().unwrap().contains("each.think"), "{error}");
    }
}

#[test]
fn a_planned_step_can_be_stubbed_once_its_plan_is() {
    let project = Project::new();
    project.write("capabilities/think.yaml", "prompt: Think hard.");
    project.write("w.yaml", "steps: {lead: {prompt: Plan it., plan: [think]}}");
    project.write("plan.yaml", "output: {steps: {one: {uses: think}}}");
    project.write("text.yaml", "output: {text: thought}");
    let error = project.fails("run w.yaml --stub lead.one=text.yaml", 2, "unknown-step");
    assert_eq!(error["hint"], "stub `lead` too, so that its plan is known");
    let run = project.json("run w.yaml --stub lead=plan.yaml --stub lead.one=text.yaml");
    assert_eq!(run["steps"]["lead.one"]["output"], json!({"text": "thought"}));
}

#[test]
fn a_real_run_takes_nothing_from_a_stubbed_one() {
    let project = Project::new();
    project.write(
        "w.yaml",
        "inputs: {last: {type: string, default: none, from: {last: w, output: said}}}
outputs: {said: '${{ steps.say.output.text }}', last: '${{ inputs.last }}'}
steps: {say: {run: echo real}}",
    );
    project.write("say.yaml", "output: {text: fixed}");
    project.ok("run w.yaml --id first --stub say=say.yaml");
    assert_eq!(
        project.json("run w.yaml --stub say=say.yaml")["outputs"],
        json!({"said": "fixed", "last": "fixed"})
    );
    assert_eq!(
        project.json("run w.yaml --id real --reuse first")["outputs"],
        json!({"said": "real", "last": "none"})
    );
    assert_eq!(project.json("run w.yaml --reuse real --stub say=say.yaml")["outputs"]["said"], "fixed");
}

#[test]
fn only_an_admin_may_stub() {
    let served = Served::new();
    served.write("w.yaml", "steps: {test: {run: exit 1}}");
    served.ok("workflow add w.yaml --reason r");
    let request = json!({"workflow": "w", "run_id": "r", "stubs": {"test": [{}]}});
    served.ask_as(&served.token("agent", "run:w"), "POST /v1/runs", &request).refuses(403, "missing-role");
    served.ask("POST /v1/runs", &request).is(201);
    assert_eq!(served.ask("GET /v1/runs/r/result?wait=50", "").is(200)["state"], "succeeded");
}
