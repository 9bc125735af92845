//! Workflows that include others.

use jobledger::value::to_value;
use jobledger::workflow::Workflow;
use serde_json::json;

use super::{assert_summaries, check, write_files};
use crate::server::Served;

const SUMMARISE: (&str, &str) = (
    "parts/summarise.yaml",
    "inputs: {article: file, words: {type: integer, default: 50}, style: {type: file, default: style.md}}
outputs:
  summary: ${{ steps.write.files.summary }}
  length: ${{ steps.count.output }}
  note: ${{ steps.remark.output.text }}
defaults: {timeout: 1m}
steps:
  write: {prompt: write.md, with: {article: '${{ inputs.article }}'}, files: {summary: summary.md}}
  count: {needs: write, uses: count, gate: output <= inputs.words}
  remark: {if: inputs.words > 99, run: echo long}",
);
const BESIDE: [(&str, &str); 4] = [
    ("parts/write.md", "Summarise {{ article }}"),
    ("parts/style.md", "Be brief."),
    ("parts/capabilities/count.yaml", "run: wc -w\noutput: {type: integer}"),
    ("article.md", "Once upon a time"),
];

#[track_caller]
fn assert_caller(text: &str, expected: &[&str]) {
    let files = [&[("main.yaml", text), SUMMARISE], &BESIDE[..]].concat();
    assert_summaries(&check(&files).problems, expected);
}

#[test]
fn a_file_that_two_steps_include_is_pinned_once_with_all_that_it_names() {
    let main = "defaults: {timeout: 9m}
steps:
  a: {workflow: parts/summarise.yaml, with: {article: article.md}}
  b: {workflow: ./parts/summarise.yaml, with: {article: article.md, words: 9}}";
    let workflow = check(&[&[("main.yaml", main), SUMMARISE], &BESIDE[..]].concat()).into_result().unwrap();
    assert_eq!(workflow.workflows.keys().collect::<Vec<_>>(), ["parts/summarise.yaml"]);
    assert_eq!(workflow.steps[0].with["article"].source()["size"], 16);
    let included = workflow.included(&workflow.steps[1]).unwrap();
    let write = included.capability(&included.steps[0]).unwrap();
    assert_eq!(write.prompt.as_deref(), Some("Summarise {{ article }}"));
    assert_eq!(write.timeout.unwrap().to_string(), "1m");
    assert_eq!(included.inputs.as_ref().unwrap().source()["properties"]["style"]["default"]["size"], 9);
    assert_eq!(serde_json::from_value::<Workflow>(to_value(&workflow)).unwrap(), workflow);
}

#[test]
fn types_flow_into_an_included_workflow() {
    assert_caller(
        "steps:
  a: {workflow: parts/summarise.yaml}
  b: {workflow: parts/summarise.yaml, with: {article: '${{ 1 }}', word: 3}}
  c: {workflow: parts/summarise.yaml, with: {article: article.md}, timeout: 1m}",
        &[
            "error 2…`article` is required",
            "error 3…`article` must be a file, but is an integer",
            "error 3 «word»…did you mean `words`?",
            "error 4 «timeout»…the `defaults` of that workflow",
        ],
    );
}

#[test]
fn types_flow_out_of_an_included_workflow_and_become_lists_under_for_each() {
    assert_caller(
        "steps:
  one: {workflow: parts/summarise.yaml, with: {article: article.md}}
  all: {workflow: parts/summarise.yaml, with: {article: article.md}, for_each: [1, 2]}
  good:
    needs: [one, all]
    run: cat
    input: {first: file, rest: {type: array, items: {type: file}}}
    with: {first: '${{ steps.one.output.summary }}', rest: '${{ steps.all.output.map(o, o.summary) }}'}
  typo: {needs: one, gate: steps.one.output.lenght < 9}
  list: {needs: all, gate: steps.all.output.length < 9}
  kind: {needs: one, run: cat, input: {f: file}, with: {f: '${{ steps.one.output.length }}'}}
  skip: {needs: one, run: cat, input: {n: string}, with: {n: '${{ steps.one.output.note }}'}}
  file: {needs: one, run: [cat, '${{ steps.one.files.summary }}']}",
        &[
            "error 9 «lenght»…did you mean `length`?",
            "error 10…is a list",
            "error 11…`f` must be a file, but is an integer",
            "error 12…`steps.one.output.note` is optional",
            "error 13 «files»…among its outputs",
        ],
    );
}

#[test]
fn a_problem_in_an_included_file_is_reported_once_and_there() {
    let main = "steps:\n  a: {workflow: sub.yaml}\n  b: {workflow: sub.yaml}\n  c: {needs: a, gate: steps.a.output.x}";
    let problems = check(&[("main.yaml", main), ("sub.yaml", "steps:\n\n  x: {run: a, neds: y}")]).problems;
    assert_summaries(&problems, &["error 3 «neds»", "error 3…no step `y`"]);
    assert!(problems.iter().all(|problem| problem.file.ends_with("sub.yaml")));
    assert_summaries(
        &check(&[("main.yaml", "steps: {a: {workflow: sbu.yaml}}"), ("sub.yaml", "")]).problems,
        &["error 1 «sbu.yaml» there is no file…did you mean `sub.yaml`?"],
    );
}

#[test]
fn a_workflow_cannot_include_itself() {
    assert_summaries(
        &check(&[("a.yaml", "steps: {x: {workflow: a.yaml}}")]).problems,
        &["error 1 «a.yaml» a.yaml includes itself: a.yaml → a.yaml…`repeat"],
    );
    let files =
        [("a.yaml", "steps: {x: {workflow: d/b.yaml}}"), ("d/b.yaml", "steps:\n  y: {workflow: ../a.yaml}")];
    let problems = check(&files).problems;
    assert_summaries(&problems, &["error 2 «../a.yaml»…a.yaml → b.yaml → a.yaml"]);
    assert!(problems[0].file.ends_with("b.yaml"));
}

#[test]
fn depth_and_size_are_bounded() {
    // Each file includes the next from `width` steps.
    let chain = |depth: usize, width: usize| {
        let mut files = Vec::new();
        for at in 0..depth {
            let steps: String =
                (0..width).map(|n| format!("\n  s{n}: {{workflow: {}.yaml}}", at + 1)).collect();
            files.push((format!("{at}.yaml"), format!("steps:{steps}")));
        }
        files.push((format!("{depth}.yaml"), "steps: {last: {run: a}}".to_owned()));
        check(&files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect::<Vec<_>>()).problems
    };
    assert_summaries(&chain(8, 1), &[]);
    assert_summaries(&chain(9, 1), &["error 2 «9.yaml»…more than 8 deep"]);
    assert_summaries(&chain(8, 10), &["error 1 «steps»…more than 100000 steps"]);
}

#[test]
fn nothing_that_an_included_workflow_asks_for_is_silently_dropped() {
    let sub = "worktree: true
budget: {tokens: 5}
steps: {x: {run: a}}
finally: {y: {run: b}}";
    assert_summaries(
        &check(&[("main.yaml", "budget: {usd: 1}\nsteps: {a: {workflow: sub.yaml}}"), ("sub.yaml", sub)])
            .problems,
        &["error 1 «worktree»…main.yaml a `worktree` too", "error 4 «finally»…outermost"],
    );
    let sub =
        "inputs: {n: {type: integer, default: 0, from: {last: other, output: n}}}\nsteps: {x: {run: a}}";
    assert_summaries(
        &check(&[("main.yaml", "steps: {a: {workflow: sub.yaml}}"), ("sub.yaml", sub)]).problems,
        &["error 1 «workflow» the input `n` has a `from`"],
    );
}

#[test]
fn included_files_travel_to_a_server_with_a_run_a_declaration_and_a_replay() {
    let served = Served::new();
    let part = "inputs: {end: {type: file, default: end.txt}}
outputs: {text: '${{ steps.say.output.text }}'}
steps: {say: {uses: say, with: {end: '${{ inputs.end }}'}}}";
    let say =
        "input: {end: file}\nrun: [cat, '${{ assets }}/word.txt', '${{ inputs.end }}']\nassets: word.txt";
    let main = "outputs: {text: '${{ steps.a.output.text }}'}\nsteps: {a: {workflow: ../parts/part.yaml}}";
    write_files(
        served.path(),
        &[
            ("flows/main.yaml", main),
            ("parts/part.yaml", part),
            ("parts/end.txt", "!"),
            ("parts/capabilities/say.yaml", say),
            ("parts/capabilities/word.txt", "hello"),
        ],
    );
    assert_eq!(served.json("run flows/main.yaml --id sent")["outputs"], json!({"text": "hello!"}));
    assert_eq!(served.json("replay sent --workflow flows/main.yaml")["agrees"], true);
    served.ok("workflow add flows/main.yaml -m shared");

    served.write("parts/capabilities/word.txt", "changed");
    assert_eq!(served.run("replay sent --workflow flows/main.yaml --json").json()["agrees"], false);
    std::fs::remove_dir_all(served.path().join("parts")).unwrap();
    assert_eq!(served.json("run main")["outputs"], json!({"text": "hello!"}));
}
