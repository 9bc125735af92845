//! Declared files that must fit a schema.

use serde_json::json;

use super::Desk;
use crate::model_server::{ModelServer, anthropic};
use crate::support::Project;

const MARKS: &str =
    "{type: object, required: [marks], properties: {marks: {type: array, items: {type: integer}}}}";

/// A capability that does `work`, and declares the file `path` with that schema.
fn declaring(work: &str, path: &str) -> String {
    format!("{work}\nfiles: {{data: {path}}}\nfile_schemas: {{data: {MARKS}}}")
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn a_file_is_judged_alike_however_it_was_saved() {
    let desk = Desk::new();
    for (path, good, bad) in [
        ("d.json", "{\n\"marks\": [1, 2]\n}\n", "{\n\"marks\": [1, \"two\"]\n}\n"),
        ("d.yaml", "marks:\n- 1\n- 2\n", "marks:\n- 1\n- two\n"),
    ] {
        for (text, fits) in [(good, true), (bad, false)] {
            let windows = text.replace('\n', "\r\n");
            for bytes in [text.into(), format!("\u{feff}{windows}").into_bytes(), utf16(&windows)] {
                desk.runner.register_blocking("save", move |call| {
                    std::fs::write(call.folder.ok_or("no folder")?.join(path), &bytes)?;
                    Ok(json!({}))
                });
                let failure = desk.run(&declaring("worker: save", path), json!({})).await.failure;
                let misfit = format!(
                    "the file `{path}` does not fit its schema: /marks/1: \"two\" is not of type \"integer\""
                );
                assert_eq!(failure.map(|failure| failure.message), (!fits).then_some(misfit));
            }
        }
    }
}

#[tokio::test]
async fn a_command_fails_on_a_file_that_is_unfit_unreadable_or_too_large() {
    let desk = Desk::new();
    for (script, cause) in [
        ("echo {} > d.json", "\"marks\" is a required property"),
        ("printf '{\\n\"marks\" 1}' > d.json", "at line 2"),
        ("mkdir d.json", "is a folder"),
        ("dd if=/dev/zero of=d.json bs=1048576 count=0 seek=65", "too large to check"),
    ] {
        desk.assert_fails(&declaring(&format!("run: {}", json!(script)), "d.json"), cause).await;
    }
}

#[tokio::test]
async fn a_model_is_told_the_schema_and_asked_again() {
    let server = ModelServer::start(["marks: [one]", "```yaml\nmarks: [1]\n```"].map(anthropic));
    let model = json!({"provider": "anthropic", "id": "m", "url": server.url});
    let desk = Desk::with_settings(&json!({"models": {"it": model}}).to_string());
    let outcome = desk.run(&declaring("prompt: Mark it.", "d.yaml"), json!({})).await;
    assert_eq!(desk.text(&outcome.files["data"]), "marks: [1]\n");

    let last = &server.requests()[1].body;
    let said = |turn: usize| last["messages"][turn]["content"].as_str().unwrap();
    assert!(
        said(0).contains("`d.yaml` must hold YAML") && said(0).contains(r#""required":["marks"]"#),
        "{last}"
    );
    assert!(said(2).contains("/marks/0"), "{last}");
}

#[test]
fn a_worker_keeps_its_job_until_its_file_fits() {
    let project = Project::new();
    project.write(
        "w.yaml",
        format!("steps: {{a: {{worker: q, files: {{data: {{path: d.json, schema: {MARKS}}}}}}}}}"),
    );
    project.run("run w.yaml --id r").exits(5);
    project.ok("claim q");
    project.write("mine", r#"{"marks": [1.5]}"#);
    let error = project.fails("finish r.a.1 --file data=mine --reason r", 2, "schema-violation");
    assert_eq!(error["violations"][0]["path"], "/marks/0");
    project.write("mine", r#"{"marks": [1]}"#);
    project.ok("finish r.a.1 --file data=mine --reason r");
    project.ok("resume r");
}

#[test]
fn a_finish_with_no_claim_is_checked_too() {
    let project = Project::new();
    let files = format!("files: {{data: {{path: d.json, schema: {MARKS}}}}}");
    project.write("mark.yaml", format!("name: mark\nworker: q\napproval: not_required\n{files}"));
    project.ok("capability add mark.yaml --reason r");
    for line in ["create j --capability mark", "queue j", "start j --revision 1"] {
        project.ok(&format!("{line} --reason r"));
    }
    project.write("mine", r#"{"marks": [1.5]}"#);
    let error = project.fails("finish j --file data=mine --reason r", 2, "schema-violation");
    assert_eq!(error["violations"][0]["path"], "/marks/0");
    project.write("mine", r#"{"marks": [1]}"#);
    for _ in 0..2 {
        project.ok("finish j --file data=mine --reason r --key once");
    }
}
