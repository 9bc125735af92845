//! Schedules on a virtual clock: across daylight saving and downtime, and with servers that fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::sleep;

use super::world::{Dice, World};
use crate::contract::{Actor, Command, Id, RunState};
use crate::engine::{Call, Engine, Host, NewRun, Runner, Settings, Supervisor, replay, run_status};
use crate::ledger::{Commit, Ledger, Listing, Options, Write};
use crate::value::{Time, to_value};
use crate::workflow::Workflow;

/// Longer than a sweep and a retry together.
const SETTLING: Duration = Duration::from_secs(5);

/// A ledger whose clock moves only when the test sets it.
struct Rig {
    ledger: Ledger,
    micros: Arc<AtomicI64>,
    /// Keeps the function `work` from ending.
    is_stuck: Arc<AtomicBool>,
    _folder: tempfile::TempDir,
}

/// It is killed when dropped.
struct Server {
    supervisor: Arc<Supervisor>,
    serving: JoinHandle<crate::Result<()>>,
}

impl Rig {
    fn at(minute: &str) -> Self {
        let micros = Arc::new(AtomicI64::new(time(minute).micros()));
        let read = micros.clone();
        let options = Options {
            clock: Arc::new(move || Time::from_micros(read.load(Ordering::Relaxed))),
            ..Options::default()
        };
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::init_with(folder.path(), &owner(), options).unwrap();
        Self { ledger, micros, is_stuck: Arc::default(), _folder: folder }
    }

    fn serve(&self) -> Server {
        self.serve_with(Settings::default(), true)
    }

    fn serve_with(&self, settings: Settings, is_public: bool) -> Server {
        let runner = Runner::with_host(self.ledger.clone(), Host::default()).unwrap();
        let is_stuck = self.is_stuck.clone();
        runner.register("work", move |call: Call| {
            let is_stuck = is_stuck.clone();
            async move {
                while is_stuck.load(Ordering::Relaxed) {
                    sleep(Duration::from_secs(1)).await;
                }
                Ok(json!(call.inputs))
            }
        });
        let supervisor = Supervisor::new(self.ledger.clone(), runner, settings);
        supervisor.faults.turn_on(Dice::calm());
        Server { serving: tokio::spawn(supervisor.clone().serve(is_public)), supervisor }
    }

    /// Sets the clock to each time in turn, and lets the servers do what is due.
    async fn pass(&self, minutes: &[&str]) {
        for minute in minutes {
            self.micros.store(time(minute).micros(), Ordering::Relaxed);
            sleep(SETTLING).await;
        }
    }

    /// Each run's id and state, once it is known to replay.
    fn runs(&self) -> Vec<String> {
        let runs = self.ledger.runs(&Listing::default(), |_| true).unwrap();
        assert!(runs.iter().all(|run| replay(&self.ledger, &run.run_id, None).unwrap().agrees));
        runs.iter().map(|run| format!("{} {}", run.run_id, run.state)).collect()
    }

    fn status(&self, run_id: &str) -> crate::workflow::run::RunStatus {
        run_status(&self.ledger, &Id::new(run_id).unwrap()).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.serving.abort();
        self.supervisor.faults.kill.cancel();
    }
}

fn owner() -> Actor {
    Actor::local("owner").unwrap()
}

fn time(minute: &str) -> Time {
    format!("2027-{minute}:00Z").parse().unwrap()
}

/// A workflow `w` with these keys, whose output is its date.
fn workflow(keys: &str) -> Workflow {
    let rest = "outputs: {date: '${{ run.date }}'}\nsteps: {one: {worker: work}}";
    Workflow::parse(&format!("name: w\n{keys}\n{rest}")).unwrap()
}

fn declare(ledger: &Ledger, workflow: &Workflow) {
    let name = workflow.name.clone();
    let write =
        Write::Workflow { name, workflow: Arc::new(to_value(workflow)), reason: "new".into(), key: None };
    ledger.commit(Commit::new(&owner()).with(write)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_time_that_daylight_saving_skips_or_repeats_runs_once() {
    let rig = Rig::at("03-14T00:00");
    let _servers = [rig.serve(), rig.serve()];
    declare(&rig.ledger, &workflow("schedule: {cron: '30 2 14 3 *', timezone: America/New_York}"));
    rig.pass(&["03-14T06:30", "03-14T06:59"]).await;
    assert_eq!(rig.runs(), [""; 0]);
    rig.pass(&["03-14T07:00", "03-14T07:30", "11-07T00:00"]).await;
    declare(&rig.ledger, &workflow("schedule: {cron: '30 1 * * *', timezone: America/New_York}"));
    rig.pass(&["11-07T05:30", "11-07T06:00", "11-07T06:30", "11-08T05:30", "11-08T06:30"]).await;
    assert_eq!(
        rig.runs(),
        ["w-20270314T0700Z succeeded", "w-20271107T0530Z succeeded", "w-20271108T0630Z succeeded"]
    );
}

#[tokio::test(start_paused = true)]
async fn after_downtime_only_the_latest_missed_time_runs_and_it_has_that_date() {
    let rig = Rig::at("01-04T23:00");
    declare(&rig.ledger, &workflow("schedule: {cron: '0 7 * * *', timezone: Asia/Tokyo}"));
    let server = rig.serve();
    rig.pass(&["01-04T23:01"]).await;
    assert_eq!(rig.runs(), [""; 0], "the last time was before the declaration");
    drop(server);
    rig.pass(&["01-09T16:00"]).await;
    for _ in 0..2 {
        let _server = rig.serve();
        sleep(SETTLING).await;
        assert_eq!(rig.runs(), ["w-20270108T2200Z succeeded"]);
    }
    assert_eq!(rig.status("w-20270108T2200Z").outputs["date"], "2027-01-09");
}

#[tokio::test(start_paused = true)]
async fn a_later_declaration_changes_or_ends_the_schedule_and_a_clock_set_back_repeats_nothing() {
    let rig = Rig::at("01-04T00:10");
    let _server = rig.serve();
    declare(&rig.ledger, &workflow("schedule: {cron: '0 12 * * *'}"));
    rig.pass(&["01-04T00:11"]).await;
    declare(&rig.ledger, &workflow("schedule: {cron: '@hourly'}"));
    rig.pass(&["01-04T01:00", "01-04T00:30", "01-04T01:00"]).await;
    declare(&rig.ledger, &workflow(""));
    rig.pass(&["01-04T02:00", "01-04T12:00"]).await;
    assert_eq!(rig.runs(), ["w-20270104T0100Z succeeded"]);
}

#[tokio::test(start_paused = true)]
async fn a_time_that_comes_while_the_last_run_is_open_is_skipped_on_the_record() {
    let rig = Rig::at("01-04T00:10");
    let _servers = [rig.serve(), rig.serve()];
    declare(&rig.ledger, &workflow("schedule: {cron: '@hourly'}"));
    rig.is_stuck.store(true, Ordering::Relaxed);
    rig.pass(&["01-04T01:00", "01-04T02:00", "01-04T03:00"]).await;
    rig.is_stuck.store(false, Ordering::Relaxed);
    rig.pass(&["01-04T03:01", "01-04T04:00"]).await;
    assert_eq!(
        rig.runs(),
        [
            "w-20270104T0100Z succeeded",
            "w-20270104T0200Z cancelled",
            "w-20270104T0300Z cancelled",
            "w-20270104T0400Z succeeded"
        ]
    );
    let report = rig.status("w-20270104T0300Z").report.unwrap();
    assert_eq!(report, "skipped, since the run w-20270104T0100Z is still running");
}

#[tokio::test(start_paused = true)]
async fn a_full_server_tries_for_ten_minutes_and_then_records_why_it_skipped() {
    let rig = Rig::at("01-04T00:10");
    let server = rig.serve_with(Settings { runs_max: 1, ..Settings::default() }, true);
    declare(&rig.ledger, &workflow("schedule: {cron: '@hourly'}"));
    let only_place = server.supervisor.admission.try_acquire().unwrap();
    rig.pass(&["01-04T01:00", "01-04T01:10", "01-04T02:00", "01-04T02:08"]).await;
    drop(only_place);
    rig.pass(&["01-04T02:09"]).await;
    assert_eq!(rig.runs(), ["w-20270104T0100Z cancelled", "w-20270104T0200Z succeeded"]);
    let report = rig.status("w-20270104T0100Z").report.unwrap();
    assert!(report.starts_with("skipped, since it could not be started: the server has as many"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn taking_the_id_first_does_not_silence_a_schedule_and_a_private_server_keeps_none() {
    let rig = Rig::at("01-04T00:10");
    let private = rig.serve_with(Settings::default(), false);
    let hourly = workflow("schedule: {cron: '@hourly'}");
    declare(&rig.ledger, &hourly);
    let early = NewRun { id: Id::new("w-20270104T0100Z").ok(), ..NewRun::new(Arc::new(hourly)) };
    Engine::on(private.supervisor.clone(), owner()).run(early).await.unwrap();
    let job =
        Command::create(&Id::new("w-20270104T0100Z-2").unwrap(), json!({"capability": "label"}), "taken");
    rig.ledger.send(&owner(), job).unwrap();
    rig.pass(&["01-04T01:00"]).await;
    assert_eq!(rig.runs(), ["w-20270104T0100Z succeeded"]);
    let _servers = [rig.serve(), rig.serve()];
    sleep(SETTLING).await;
    assert_eq!(rig.runs(), ["w-20270104T0100Z succeeded", "w-20270104T0100Z-3 succeeded"]);
}

#[tokio::test(start_paused = true)]
async fn each_run_is_in_one_span_of_all_by_its_end_however_late_the_report_starts() {
    let rig = Rig::at("01-04T00:10");
    let server = rig.serve();
    declare(&rig.ledger, &workflow("schedule: {cron: '0 23 * * *'}"));
    let report = "
name: report
schedule: {cron: '0 0 6,8 * *'}
inputs: {dates: {type: array, from: {all: w, since: 2d, output: date}}}
outputs: {dates: '${{ inputs.dates }}'}
steps: {one: {gate: 'true'}}";
    declare(&rig.ledger, &Workflow::parse(report).unwrap());
    rig.pass(&["01-04T23:00"]).await;
    rig.is_stuck.store(true, Ordering::Relaxed);
    rig.pass(&["01-05T23:00", "01-06T00:00", "01-06T00:30"]).await;
    rig.is_stuck.store(false, Ordering::Relaxed);
    rig.pass(&["01-06T00:31", "01-06T23:00"]).await;
    drop(server);
    rig.pass(&["01-08T12:00"]).await;
    let _server = rig.serve();
    sleep(SETTLING).await;
    assert_eq!(rig.status("report-20270106T0000Z").outputs["dates"], json!(["2027-01-04"]));
    assert_eq!(rig.status("report-20270108T0000Z").outputs["dates"], json!(["2027-01-05", "2027-01-06"]));
}

#[test]
fn servers_that_are_killed_and_commits_that_fail_leave_one_run_for_each_time() {
    for seed in crate::seeds::seeds(0..3) {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, async {
            // The world begins at 08:00 on 15 January.
            let world = World::new(seed);
            declare(&world.ledger, &workflow("schedule: {cron: '1-3 8 * * *'}"));
            spawn_local(world.clone().keep_server(0));
            spawn_local(world.clone().keep_server(1));
            sleep(Duration::from_secs(200)).await;
            world.dice.calm_down();
            sleep(Duration::from_secs(20)).await;
            let runs = world.ledger.runs(&Listing::default(), |_| true).unwrap();
            let ids: Vec<_> = runs.iter().map(|run| run.run_id.as_str()).collect();
            assert_eq!(ids, ["w-20270115T0801Z", "w-20270115T0802Z", "w-20270115T0803Z"], "seed {seed}");
            assert!(runs.iter().all(|run| run.state != RunState::Running), "seed {seed}: {runs:?}");
            assert_eq!(*world.violations.lock(), [""; 0], "seed {seed}");
        });
    }
}
