//! Rust functions as steps.

use std::fs;

use jobledger::engine::Outage;
use serde_json::json;

use super::{Desk, capability};

#[tokio::test]
async fn a_function_without_files_gets_no_folder() {
    let desk = Desk::new();
    assert!(!desk.runner.runs(&capability("worker: echo")));
    desk.runner.register("echo", async |call| Ok(json!([call.inputs, call.key, call.folder])));
    assert!(desk.runner.runs(&capability("worker: echo")));
    assert_eq!(desk.output("worker: echo", json!({"n": 1})).await, json!([{"n": 1}, "the-key", null]));
}

#[tokio::test]
async fn a_function_with_files_reads_and_writes_them_in_its_folder() {
    let desk = Desk::new();
    desk.runner.register_blocking("shout", |call| {
        let folder = call.folder.ok_or("no folder")?;
        fs::write(folder.join("loud"), fs::read_to_string(folder.join("quiet"))?.to_uppercase())?;
        Ok(json!({}))
    });
    let outcome =
        desk.run("{worker: shout, files: {loud: loud}}", json!({"a": desk.file("quiet", "hi")})).await;
    assert_eq!(desk.text(&outcome.files["loud"]), "HI");
}

#[tokio::test]
async fn each_way_for_a_function_to_go_wrong_fails_only_its_job() {
    let desk = Desk::new();
    let claim = desk.file("other", "someone else's");
    desk.runner
        .register("error", async |_| Err("no luck".into()))
        .register("panic", async |_| panic!("in a future"))
        .register_blocking("blocking_panic", |call| panic!("in {}", call.job_id))
        .register("hang", |_| std::future::pending())
        .register("number", async |_| Ok(json!(1)))
        .register_blocking("claim", move |_| Ok(claim.clone()))
        .register("outage", async |_| Err(Outage("the database is down".into()).into()));
    desk.assert_fails("worker: error", "no luck").await;
    desk.assert_fails("worker: panic", "panicked: in a future").await;
    desk.assert_fails("worker: blocking_panic", "panicked: in job").await;
    desk.assert_fails("{worker: hang, timeout: 10ms}", "timed out after 10ms").await;
    desk.assert_fails("{worker: number, output: {type: string}}", "/output").await;
    desk.assert_fails("worker: claim", "that the output names is missing").await;
    assert!(desk.failure("worker: outage").await.machinery);
}

#[tokio::test]
async fn traceability_lists_the_ids_that_no_passing_test_names() {
    let desk = Desk::new();
    let traceability = include_str!("../../../src/engine/builtin/traceability.yaml");
    let tests = json!([
        {"cases": [{"name": "test_req_1_adds", "status": "passed"}, {"name": "test_req_2", "status": "failed"}]},
        {"cases": [{"name": "test_req_3", "status": "skipped"}]},
    ]);
    let requirements = desk.file("needs.md", "\u{feff}REQ-1 adds\r\nREQ-2 subtracts\r\nREQ-3 divides");
    let output = desk.output(traceability, json!({"requirements": requirements, "tests": tests})).await;
    assert_eq!([&output["missing"], &output["percent"]], [&json!(["REQ-2", "REQ-3"]), &json!(33.33)]);

    let no_ids = json!({"requirements": desk.file("needs.md", "It should add."), "tests": tests});
    assert!(desk.run(traceability, no_ids).await.failure.unwrap().message.contains("holds no id"));
}
