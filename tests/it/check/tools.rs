//! `tools`, `max_turns`, `system` and `agent`.

use jobledger::contract::{Program, WorkKind};
use jobledger::workflow::Diagram;
use serde_json::json;

use super::{assert_problems, assert_summaries, check, parse};

const SEARCH: (&str, &str) = (
    "capabilities/search.yaml",
    "description: Searches.\ninput: {word: string}\nrun: [grep, '${{ inputs.word }}']",
);

#[test]
fn each_form_of_a_tool_is_pinned_under_its_name() {
    let flow = "steps:
  ask:
    prompt: Find it.
    tools:
      - search
      - {uses: save, approval: required}
      - {name: version, description: Tells the version., run: [echo, 3.10]}
      - {mcp: tides}
  fix: {agent: coder, prompt: Fix it.}";
    let save = ("capabilities/save.yaml", "description: Saves.\nrun: cat");
    let workflow = check(&[("w.yaml", flow), SEARCH, save]).into_result().unwrap();
    let step = &workflow.steps[0];
    let tools: Vec<_> = step.tools.iter().map(|key| &workflow.capabilities[key]).collect();
    let pinned: Vec<_> = tools.iter().map(|tool| (tool.name.as_str(), tool.needs_approval())).collect();
    assert_eq!(pinned, [("search", false), ("save+approval", true), ("w.version", false)]);
    assert_eq!(tools[2].run, Some(Program::Argv(vec!["echo".into(), "3.10".into()])));
    assert_eq!((&step.mcp_servers[..], step.max_turns), (&["tides".to_owned()][..], Some(25)));
    assert_eq!(workflow.capability(&workflow.steps[1]).unwrap().kind(), WorkKind::Agent);
    assert_eq!(
        Diagram::of(&workflow).mermaid(),
        "flowchart TD\n  s1[\"ask<br>tools search, save, version, mcp tides\"]\n  s2[\"fix<br>agent coder\"]\n"
    );
}

#[test]
fn a_tool_must_exist_and_have_a_description() {
    let flow = "steps:
  ask:
    prompt: Find it.
    tools:
      - serch
      - mute
      - {uses: nested, description: Asks again.}";
    let mute = ("capabilities/mute.yaml", "run: cat");
    let nested = ("capabilities/nested.yaml", "prompt: Find it.\ntools: [search]");
    assert_summaries(
        &check(&[("w.yaml", flow), SEARCH, mute, nested]).problems,
        &[
            "error 5 «serch» there is no capability `serch` → did you mean `search`?",
            "error 6 «mute» the tool `mute` has no `description`",
            "error 2 «tools» unknown key `tools` → …a tool cannot have tools of its own",
        ],
    );
}

#[test]
fn an_entry_of_tools_is_one_tool() {
    assert_problems(
        "steps:
  ask:
    prompt: Find it.
    tools:
      - {run: cat}
      - {name: idle, description: Idles.}
      - {mcp: tides, approval: required}
      - {mcp: tides}
      - {mcp: a.b}
      - 3
  none: {prompt: Find it., tools: []}",
        &[
            "error 5 …exactly one of `uses`, `name` and `mcp`",
            "error 6 …the tool `idle` does nothing",
            "error 7 «approval» an MCP server's tools take no `approval` → …`allow`",
            "error 8 …`tides` is among the tools already",
            "error 9 «a.b» `a.b` cannot be the name of an MCP server",
            "error 10 «3» this is not a tool",
            "error 11 …`tools` is empty",
        ],
    );
}

#[test]
fn keys_that_do_not_go_together_are_refused() {
    assert_problems(
        "steps:
  a: {run: cat, tools: {mcp: tides}}
  b: {prompt: Do it., max_turns: 3}
  c: {run: cat, system: Be brief.}
  d: {agent: coder}
  e: {agent: coder, prompt: Do it., system: Be brief.}
  f: {agent: coder, prompt: Do it., tools: {mcp: tides}}
  g: {gate: true, tools: {mcp: tides}}
  h: {prompt: Do it., tools: {mcp: tides}, max_turns: 100001}
  i: {prompt: Do it., tools: {mcp: tides}, max_turns: 100000}",
        &[
            "error 2 «tools» only a model can call `tools`",
            "error 3 «max_turns» `max_turns` needs `tools`",
            "error 4 «system» `system` needs a `prompt`",
            "error 5 «agent» `agent` needs a `prompt`",
            "error 6 «system» a coding agent has its own system prompt",
            "error 7 «tools» a coding agent has its own tools",
            "error 8 «tools» the step is only a gate",
            "error 9 «100001» the step has too many turns",
        ],
    );
}

#[test]
fn a_system_prompt_reads_the_jobs_inputs() {
    assert_problems(
        "steps: {a: {prompt: Do it., system: 'Write in {{ tongue }}.', with: {tongue: Thai}}}",
        &[],
    );
    assert_problems(
        "steps: {a: {prompt: Do it., system: 'Write in {{ tongue }}.'}}",
        &["error 1 «tongue» the system prompt uses `tongue`, which is not an input of `a`"],
    );
    let files = [("w.yaml", "steps: {a: {prompt: Do it., system: rules.md}}"), ("rules.md", "Be brief.")];
    let workflow = check(&files).into_result().unwrap();
    assert_eq!(workflow.capability(&workflow.steps[0]).unwrap().system.as_deref(), Some("Be brief."));
}

#[test]
fn a_tool_reads_only_its_own_arguments() {
    assert_problems(
        "inputs: {word: string}
steps:
  a:
    prompt: Find it.
    tools: {name: find, description: Finds., run: [grep, '${{ inputs.word }}']}",
        &["error 5 …has no `word`"],
    );
}

#[test]
fn a_file_may_be_passed_for_the_tools_alone() {
    assert_problems(
        "inputs: {notes: file}
steps:
  a: {prompt: Find it., tools: {mcp: tides}, with: {notes: '${{ inputs.notes }}', word: tide}}",
        &["error 3 «word» the prompt does not use `word`"],
    );
}

#[test]
fn a_plan_cannot_give_itself_tools_or_an_agent() {
    let workflow = parse("steps: {a: {run: cat}}");
    for key in ["tools", "max_turns", "system", "agent"] {
        let plan = json!({"steps": {"b": {"gate": true, key: "x"}}});
        let refusal = workflow.plan(&workflow.steps[0], &plan).unwrap_err();
        assert_eq!(refusal.message(), format!("the plan at /steps/b/{key}: unknown key `{key}`"));
    }
}
