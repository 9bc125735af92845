//! Status 75, by which a command says that the machinery failed.

use jobledger::engine::Work;
use jobledger::workflow::run::Edition;
use serde_json::json;

use super::Desk;
use crate::support::Project;

#[tokio::test]
async fn status_75_is_an_outage_whatever_the_reports_say_but_not_in_the_first_edition() {
    let desk = Desk::new();
    let reporting = r#"{run: "echo '<testsuite><testcase name=\"a\"/></testsuite>' > r.xml; exit 75", reports: {junit: r.xml}}"#;
    assert!(desk.failure(reporting).await.machinery);
    for (edition, machinery) in [(Edition::First, false), (Edition::CURRENT, true)] {
        let outcome = desk.finish(Work { edition, ..desk.work("run: exit 75", json!({})) }).await;
        assert_eq!(outcome.failure.unwrap().machinery, machinery);
    }
}

#[test]
fn an_outage_takes_no_route_and_the_run_can_be_resumed() {
    let project = Project::new();
    project.write("state/down", "");
    project.write(
        "w.yaml",
        "steps:
  fetch:
    workdir: state
    run: if [ -e down ]; then echo the feed is down >&2; exit 75; fi
    on_fail: [{rework: fetch}, continue]",
    );
    let run = project.run("run w.yaml --id r --json").exits(1).json();
    assert_eq!(
        json!([run["state"], run["reworks"], run["report"]]),
        json!(["interrupted", 0, "r.fetch.1: the command reported an outage (status 75): the feed is down"])
    );
    std::fs::remove_file(project.path().join("state/down")).unwrap();
    assert_eq!(project.json("resume r")["state"], "succeeded");
}
