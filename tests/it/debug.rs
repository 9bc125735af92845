//! `jobledger debug`: a job restored outside its run.

use std::path::Path;

use serde_json::json;

use crate::server::Served;
use crate::support::{Project, Ran};

const SECRET: &str = "swordfish-12345678";
const WORKFLOW: &str = r#"
inputs: {note: file, word: string}
steps:
  show:
    with: {note: "${{ inputs.note }}"}
    assets: [tool.sh]
    env: {WORD: "${{ inputs.word }}", TOKEN: {from: MADE_UP_TOKEN}}
    run: |
      cat note.txt - | tr -d '\n'
      sh "$JOBLEDGER_ASSETS/tool.sh"
      echo "$WORD ${#TOKEN} $JOBLEDGER_JOB ${UNRELATED-unset}"
"#;

fn project() -> Project {
    let mut project = Project::new();
    project.env.extend([("MADE_UP_TOKEN", SECRET.into()), ("UNRELATED", "set".into())]);
    project.write("w.yaml", WORKFLOW);
    project.write("note.txt", "as it was");
    project.write("tool.sh", "echo pinned");
    project
}

fn runs_as_the_job_did(project: &Project) {
    let mut run = project.command("run w.yaml --id r --input note=note.txt --json");
    let run =
        Ran::from(run.args(["--input", "word=it's $(touch ran) \"x\""]).output().unwrap()).exits(0).json();
    project.write("note.txt", "edited");
    project.write("tool.sh", "echo edited");
    let before = project.ok("log --json");

    let printed = project.ok("debug r.show.1 --out case");
    assert!(printed.contains("case/job") && printed.contains("not confined"), "{printed}");
    assert!(printed.contains("MADE_UP_TOKEN") && !printed.contains(SECRET), "{printed}");
    assert!(!project.read("case/run").contains(SECRET));
    let again = Ran::from(project.program("sh").arg("case/run").output().unwrap()).exits(0);
    assert_eq!(again.stdout.trim_end(), run["steps"]["show"]["output"]["text"]);
    assert!(again.stdout.ends_with("pinned\nit's $(touch ran) \"x\" 18 r.show.1 unset\n"), "{again:?}");

    let without = project.program("sh").arg("case/run").env_remove("MADE_UP_TOKEN").output().unwrap();
    assert!(Ran::from(without).stderr.contains("MADE_UP_TOKEN: is not set"));
    assert!(!project.json("debug r.show.1 --out other").to_string().contains(SECRET));
    assert_eq!(project.ok("log --json"), before);

    project.run("debug r.show.1 --out case").exits(4);
    assert_eq!(project.read("case/job/note.txt"), "as it was");
    assert_eq!(project.fails("debug r", 2, "unknown-job")["hint"], "`jobledger attempts r` lists its jobs");
}

#[test]
fn a_restored_command_does_what_the_job_did() {
    runs_as_the_job_did(&project());
}

#[test]
fn a_job_is_restored_through_a_server() {
    runs_as_the_job_did(&Served::start(project(), ""));
}

#[test]
fn a_workdir_is_the_real_folder_and_that_is_said() {
    let project = Project::new();
    project.write("app/a", "");
    project.write("w.yaml", "steps: {list: {workdir: app, run: [ls]}}");
    project.ok("run w.yaml --id r");
    let restored = project.json("debug r.list.1 --out case");
    assert_eq!(
        Path::new(restored["cwd"].as_str().unwrap()),
        project.path().join("app").canonicalize().unwrap()
    );
    assert!(restored["differences"].to_string().contains("`workdir` is the real"), "{restored}");
    project.fails("debug r.list.1 --out elsewhere --workspace case", 2, "bad-input");
    assert!(!project.path().join("elsewhere").exists());
}

#[test]
fn a_models_job_shows_the_prompt_that_was_sent() {
    let project = Project::new();
    project.write(
        "jobledger.yaml",
        json!({"models": {"echo": {"provider": "command", "run": ["cat"]}}}).to_string(),
    );
    project.write("note.txt", "tides");
    project.write(
        "w.yaml",
        "inputs: {note: file}
outputs: {sent: '${{ steps.ask.files.sent }}'}
steps: {ask: {prompt: 'Explain {{ note }}.', with: {note: '${{ inputs.note }}'}, files: {sent: sent.md}}}",
    );
    project.ok("run w.yaml --id r --input note=note.txt");
    assert!(project.ok("debug r.ask.1 --out case").contains("Explain tides."));
    assert_eq!(project.read("case/prompt.md"), project.read("runs/r/sent.md"));
}
