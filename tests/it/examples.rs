//! The examples that need no model, run as their READMEs say.

use serde_json::Value;

use crate::support::Project;

/// Approves the one job that a run waits for, and resumes the run to its success.
fn approve_and_resume(project: &Project, waiting: &Value) {
    let job = waiting["waiting"][0].as_str().unwrap();
    let revision = &project.json(&format!("status {job}"))["contract_revision"];
    project.ok(&format!("approve {job} --revision {revision} --reason 'reads well'"));
    assert_eq!(
        project.json(&format!("resume {}", waiting["run_id"].as_str().unwrap()))["state"],
        "succeeded"
    );
}

#[test]
fn notes_become_a_report_that_is_published_only_after_an_approval() {
    let project = Project::example("notes");
    assert_eq!(project.json("run workflow.yaml --id week")["score"].as_f64(), Some(100.0));
    let (report, todo) = (project.read("runs/week/report.md"), project.read("runs/week/todo.md"));
    assert!(report.contains("Notes: 4. Tasks done: 3. Still open: 6, of which overdue: 1."), "{report}");
    assert!(todo.contains("## Overdue\n\n- [ ] Renew the TLS certificate #ops (due 2026-12-16)\n"), "{todo}");
    project.ok("replay week");

    let waiting = project.run("run publish.yaml --id publish --input report=runs/week/report.md --json");
    assert!(!project.path().join("published/report.md").exists());
    project.write("runs/week/report.md", "changed while it waited");
    approve_and_resume(&project, &waiting.exits(5).json());
    assert_eq!(project.read("published/report.md"), report);
}

#[test]
fn notes_are_read_as_people_save_them() {
    let project = Project::example("notes");
    project.write("my notes/2023-12-01.txt", "- [x] Long done\n* [ ] Call \"Zoë\" due:2024-02-01\n");
    project
        .write("my notes/feb/2024-02-25 plans.md", "\u{feff}- [X] call \"Zoë\"\r\n\r\n- [ ] Pay $(rent)\r\n");
    project.write("my notes/2024-03-02.md", "Decided: 100%s #家");
    project.ok("run workflow.yaml --id mine --input 'notes=my notes'");
    let report = "# Week of 2024-02-25 to 2024-03-02\n\n\
        Notes: 2. Tasks done: 1. Still open: 1, of which overdue: 0.\n\n\
        ## Done\n\n- 2024-02-25: Call \"Zoë\"\n\n## Decisions\n\n- 2024-03-02: 100%s #家\n\n## Topics\n\n- #家: 1\n";
    assert_eq!(project.read("runs/mine/report.md"), report);
    assert_eq!(
        project.read("runs/mine/todo.md"),
        "# To do\n\n## No date\n\n- [ ] Pay $(rent) (since 2024-02-25)\n"
    );
}

#[test]
fn a_note_without_a_date_halts_the_run_and_is_named() {
    let project = Project::example("notes");
    project.write("notes/\"ideas\".md", "- [ ] Not to be lost");
    let run = project.run("run workflow.yaml --json").json();
    assert_eq!(run["state"], "halted");
    assert!(run["report"].as_str().unwrap().contains("ideas"), "{run}");
}

#[test]
fn the_podcasts_plan_grows_with_its_sources() {
    let project = Project::example("podcast");
    project.write("sources/chapters/2z extra.md", "# Extra\r\n\r\nQuestion: bore\r\n");
    project.write("sources/questions/bore.md", "What is a bore?\n\nA tide that runs up a river.\n");
    approve_and_resume(&project, &project.run("run workflow.yaml --id tides --json").exits(5).json());
    let script = project.read("published/episode.md");
    let landmarks =
        ["# Why the sea", "later each day", "lakes", "only in spring", "**Guest:** A tide that", "# Until"];
    assert!(landmarks.map(|text| script.find(text).unwrap()).is_sorted(), "{script}");

    assert_eq!(project.run("run workflow.yaml --input minutes=1 --json").json()["state"], "halted");
}

#[test]
fn the_researcher_saves_a_note_only_after_an_approval() {
    let project = Project::example("research");
    let waiting = project.run("run workflow.yaml --id ferry --json").exits(5).json();
    let found = project.json("status ferry.research.2")["outcome"]["output"]["text"].take();
    assert_eq!(found.as_str().unwrap().lines().count(), 3, "{found}");
    assert!(!project.path().join("notes/ferry-at-low-water.md").exists());
    approve_and_resume(&project, &waiting);
    assert!(project.read("notes/ferry-at-low-water.md").starts_with("Since November the ferry can land"));
    project.ok("replay ferry");
}

#[test]
#[ignore = "needs pytest, pytest-cov, bandit and flit_core; tests/all runs it"]
fn a_package_is_released_only_if_every_gate_passes() {
    let project = Project::example("release");
    approve_and_resume(&project, &project.run("run workflow.yaml --id v1 --json").exits(5).json());
    let mut import = project.program("python3");
    import.env("PYTHONPATH", "dist/slug-1.0.0-py3-none-any.whl");
    import.args(["-c", "import slug; print(slug.slugify('It Works'))"]);
    assert_eq!(import.output().unwrap().stdout, b"it-works\n");

    project.write("requirements.md", project.read("requirements.md") + "- REQ-5: Untested.\n");
    let run = project.run("run workflow.yaml --json").exits(1).json();
    assert_eq!([&run["state"], &run["steps"]["release"]["state"]], ["degraded", "skipped"]);
    assert_eq!(run["steps"]["trace"]["output"]["missing"][0], "REQ-5");
    assert_eq!(run["score"].as_f64(), Some(80.0));
}
