//! Mistakes in `jobledger.yaml`.

use crate::support::Project;

fn project() -> Project {
    let project = Project::new();
    project.write("w.yaml", "steps: {a: {gate: true}}");
    project
}

#[test]
fn check_and_run_name_the_line_and_the_fix() {
    let project = project();
    for (settings, fix) in [
        ("lineup: {}", "did you mean `lineups`?"),
        ("models: {m: {provider: ollama}}", "Ollama"),
        ("models: {m: {provider: opneai}}", "did you mean `openai`?"),
        ("models: {m: {provider: openai, model: q}}", "`id`"),
        ("models: {m: {provider: openai, base_url: u}}", "did you mean `url`?"),
        ("models: {m: {provider: openai, temperature: 0}}", "`options`"),
        ("models: {m: {provider: command, run: my model}}", "a list"),
        ("models: {m: {provider: openai, price: {input: $2}}}", "a number"),
        ("lineups: {cheap: [m]}", "{models: [first, second]}"),
        ("limits: {jobs: '4'}", "without quotes"),
        ("grants: [", "correct the document"),
    ] {
        project.write("jobledger.yaml", format!("# Mine\n{settings}"));
        for command in ["check jobledger.yaml", "run w.yaml"] {
            let error = project.fails(command, 2, "bad-input");
            let [message, hint] = ["message", "hint"].map(|key| error[key].as_str().unwrap());
            assert!(message.contains("jobledger.yaml:2:") && hint.contains(fix), "{settings}: {error}");
        }
    }
    project.write("jobledger.yaml", "lineups: {cheap: {models: [m]}}");
    project.fails("check jobledger.yaml", 2, "unknown-model");
    for commented_out in ["", "# models: {}", "grants:\n  # env: [A]\n"] {
        project.write("jobledger.yaml", commented_out);
        assert_eq!(project.ok("check jobledger.yaml"), "jobledger.yaml: no problems\n");
    }
}

#[test]
fn a_key_that_was_pasted_in_is_not_repeated() {
    let project = project();
    project.write("jobledger.yaml", "models: {m: {provider: openai, id: q, api_key: sk-hush}}");
    for command in ["run w.yaml", "run w.yaml --json"] {
        let ran = project.run(command).exits(2);
        let printed = ran.stdout + &ran.stderr;
        assert!(printed.contains("key_env") && !printed.contains("hush"), "{printed}");
    }
}

#[test]
fn settings_under_the_other_extension_are_not_passed_over() {
    let project = project();
    project.write("jobledger.yml", "grants: {secrets: []}");
    assert_eq!(project.fails("run w.yaml", 2, "bad-input")["hint"], "rename it to jobledger.yaml");
}
