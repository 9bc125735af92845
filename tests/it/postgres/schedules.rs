//! Two servers keep one schedule and tell one receiver, on a clock that the test sets.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jobledger::api::{Client, DeclareWorkflow, Definition, Service};
use jobledger::contract::{Actor, RunState};
use jobledger::engine::{Call, Runner};
use jobledger::ledger::{Ledger, Listing, Options};
use jobledger::server::{self, Server, Transport};
use jobledger::value::Time;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use super::*;
use crate::server::{eventually, notifications::Webhook};

const WORKFLOW: &str = "
name: night
schedule: {cron: '30 1,2 * * *', timezone: America/New_York}
steps: {one: {worker: work}}
";

/// A server with a handle and a folder of its own, as on a machine of its own.
struct Machine {
    stop: oneshot::Sender<()>,
    serving: tokio::task::JoinHandle<jobledger::Result<()>>,
    _state: tempfile::TempDir,
}

fn open(url: &str, now: &Arc<Mutex<Time>>) -> (Ledger, tempfile::TempDir) {
    let state = tempfile::tempdir().unwrap();
    let now = now.clone();
    let clock = Arc::new(move || *now.lock().unwrap());
    let options = Options { clock, state_folder: Some(state.path().into()), ..Options::default() };
    (Ledger::init_with(url, &Actor::local("aiko").unwrap(), options).unwrap(), state)
}

impl Machine {
    fn start(runtime: &Runtime, url: &str, now: &Arc<Mutex<Time>>, webhook: &Webhook) -> Self {
        let (ledger, state) = open(url, now);
        let host = serde_json::from_value(json!({"notify": [{"on": ["succeeded"], "url": webhook.url}]}));
        let runner = Runner::with_host(ledger.clone(), host.unwrap()).unwrap();
        runner.register("work", |_: Call| async { Ok(json!(1)) });
        let options = server::Options {
            listen: ([127, 0, 0, 1], 0).into(),
            transport: Transport::Loopback,
            patience: Duration::from_secs(10),
        };
        let server = runtime.block_on(Server::bind(Service::with_runner(ledger, runner, false), options));
        let (stop, stopped) = oneshot::channel();
        let serving = runtime.spawn(server.unwrap().run(async { _ = stopped.await }));
        Self { stop, serving, _state: state }
    }

    fn stop(self, runtime: &Runtime) {
        self.stop.send(()).unwrap();
        runtime.block_on(self.serving).unwrap().unwrap();
    }
}

#[test]
#[ignore = "needs PostgreSQL; tests/all runs it"]
fn two_servers_start_each_time_once_and_send_each_message_once() {
    let cluster = Cluster::new();
    let url = cluster.url("s");
    let time = |minute: &str| format!("2027-{minute}:00Z").parse::<Time>().unwrap();
    let now = Arc::new(Mutex::new(time("03-14T00:00")));
    let (ledger, _state) = open(&url, &now);
    let definition = Definition { source: WORKFLOW.into(), ..Definition::default() };
    let client = Client::local(Service::new(ledger.clone()), Actor::local("aiko").unwrap());
    client.send(DeclareWorkflow { definition, reason: "reviewed".into(), key: None }).unwrap();

    let runtime = Runtime::new().unwrap();
    let webhook = Webhook::new();
    let start = || Machine::start(&runtime, &url, &now, &webhook);
    let set_clock = |minute: &str| *now.lock().unwrap() = time(minute);
    let await_messages = |count: usize| eventually(|| webhook.summaries().len() >= count);
    let machines = [start(), start()];
    set_clock("03-14T06:30");
    await_messages(1);
    // The clocks go from 02:00 to 03:00.
    set_clock("03-14T07:00");
    await_messages(2);
    machines.into_iter().for_each(|machine| machine.stop(&runtime));

    // Months later, it is 01:45 for the second time in one night.
    set_clock("11-07T06:45");
    let [first, second] = [start(), start()];
    await_messages(3);
    first.stop(&runtime);
    set_clock("11-07T07:30");
    await_messages(4);
    second.stop(&runtime);

    let expected =
        ["0314T0630", "0314T0700", "1107T0530", "1107T0730"].map(|due| format!("night-2027{due}Z"));
    let runs = ledger.runs(&Listing::default(), |_| true).unwrap();
    assert_eq!(runs.iter().map(|run| run.run_id.to_string()).collect::<Vec<_>>(), expected);
    assert!(runs.iter().all(|run| run.state == RunState::Succeeded));
    assert_eq!(
        webhook.summaries(),
        expected.map(|run_id| format!("Run `{run_id}` of `night` has succeeded."))
    );
}
