//! Schedules as users meet them. src/engine/supervisor/simulation/schedules.rs tries them on a virtual clock.

use std::sync::Arc;

use jobledger::api::{Client, DeclareWorkflow, Definition, Service};
use jobledger::contract::Actor;
use jobledger::ledger::{Ledger, Options};
use serde_json::json;

use super::{Served, eventually};
use crate::support::Project;

/// It has been due since [`declare_in_2020`], and is all but never due while a test runs.
const LEAP_DAY: &str = "schedule: {cron: '0 7 29 2 *', timezone: Asia/Tokyo}";

/// Declares a workflow with a clock that is years behind, so that a server finds a time that it has missed.
fn declare_in_2020(project: &Project, source: &str) {
    let clock = Arc::new(|| "2020-01-01T00:00:00Z".parse().unwrap());
    let actor = Actor::local("aiko").unwrap();
    let ledger = Ledger::init_with(project.path(), &actor, Options { clock, ..Options::default() }).unwrap();
    let definition = Definition { source: source.to_owned(), ..Definition::default() };
    let declare = DeclareWorkflow { definition, reason: "reviewed".into(), key: None };
    Client::local(Service::new(ledger), actor).send(declare).unwrap();
}

#[test]
fn a_server_runs_the_missed_time_and_the_list_shows_it() {
    let project = Project::empty();
    declare_in_2020(&project, &format!("name: leap\n{LEAP_DAY}\nsteps: {{one: {{run: 'true'}}}}"));
    assert_eq!(project.json("workflow list")[0]["schedule"]["last"], json!(null));
    let served = Served::start(project, "");
    eventually(|| served.json("workflow list")[0]["schedule"]["last"]["state"] == "succeeded");

    let schedule = served.json("workflow list")[0]["schedule"].take();
    let runs = served.json("runs");
    assert_eq!(runs.as_array().unwrap().len(), 1);
    assert_eq!(runs[0]["actor"], "schedule");
    assert_eq!(schedule["last"]["run_id"], runs[0]["run_id"]);
    for time in [&schedule["last"]["due"], &schedule["next"]] {
        assert!(time.as_str().unwrap().ends_with("-02-28T22:00:00.000000Z"), "{schedule}");
    }
    let listed = served.ok("workflow list");
    assert!(listed.contains("0 7 29 2 * Asia/Tokyo") && listed.contains("22:00:00  succeeded"), "{listed}");
}

#[test]
fn a_start_that_fails_is_on_the_record_with_its_cause_and_someone_is_told() {
    let project = Project::empty();
    let inputs = "inputs: {seen: {type: string, from: {last: other, output: seen}}}";
    declare_in_2020(&project, &format!("name: leap\n{LEAP_DAY}\n{inputs}\nsteps: {{one: {{run: 'true'}}}}"));
    project.write(
        "jobledger.yaml",
        "notify: [{run: [sh, -c, 'echo \"$JOBLEDGER_MESSAGE\" > new; mv new told']}]",
    );
    let served = Served::start(project, "");
    eventually(|| served.path().join("told").exists());

    let last = served.json("workflow list")[0]["schedule"]["last"].take();
    let run_id = last["run_id"].as_str().unwrap();
    assert_eq!(last["skipped"], true);
    assert_eq!(served.read("told"), format!("Run `{run_id}` of `leap` could not be started.\n"));
    let status = served.run(&format!("status {run_id}")).stdout;
    assert!(status.contains("no earlier run has a value for `seen`"), "{status}");
    served.ok(&format!("replay {run_id}"));
}

#[test]
fn a_schedule_that_could_never_start_is_not_declared() {
    let project = Project::new();
    let write =
        |keys: &str| project.write("w.yaml", format!("name: w\n{keys}\nsteps: {{one: {{run: 'true'}}}}"));
    write(&format!("{LEAP_DAY}\ninputs: {{topic: string, n: {{type: integer, default: 1}}}}"));
    let error = project.fails("workflow add w.yaml --reason new", 2, "bad-input");
    assert_eq!(error["message"], "w has a schedule, which cannot give it: topic");
    project.ok("run w.yaml --input topic=tides");

    write("schedule: {cron: '0 25 * * *'}");
    let refused = project.run("workflow add w.yaml --reason new").exits(2).stderr;
    assert!(refused.contains("w.yaml:2:") && refused.contains("has the bad hour `25`"), "{refused}");
    assert_eq!(project.json("workflow list"), json!([]));
}
