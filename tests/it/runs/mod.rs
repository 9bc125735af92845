//! Workflows driven through the library, with Rust functions as their steps.

mod approval;
mod approved_is_run;
mod commands;
mod defaults;
mod finally;
mod loops;
mod order;
mod recovery;
mod reuse;
mod rework;
mod scripts;
mod size;
mod spending;
mod spent_routes;
mod subflows;
pub mod tool_crashes;
mod tools;

use std::sync::{Arc, Mutex};

use jobledger::contract::{Action, Actor, Command, Id, RunState};
use jobledger::engine::{self, Call, Drive, Engine, NewRun, Resume, Runner};
use jobledger::ledger::Ledger;
use jobledger::workflow::{Workflow, run::RunStatus};
use serde_json::{Value, json};

/// A ledger and an engine whose functions note each call. The run under test is always `r`.
///
/// `worker: echo` returns its inputs and `n`, the number of its job.
struct Rig {
    engine: Engine,
    calls: Arc<Mutex<Vec<Call>>>,
    folder: tempfile::TempDir,
}

fn id(text: &str) -> Id {
    Id::new(text).unwrap()
}

fn actor() -> Actor {
    Actor::local("aiko").unwrap()
}

fn workflow(body: &str) -> Arc<Workflow> {
    Arc::new(Workflow::parse(&format!("name: test\n{body}")).unwrap())
}

fn new_run(body: &str) -> NewRun {
    NewRun { id: Some(id("r")), ..NewRun::new(workflow(body)) }
}

fn number(call: &Call) -> u64 {
    call.job_id.as_str().rsplit('.').next().unwrap().parse().unwrap()
}

impl Rig {
    fn new() -> Self {
        Self::in_folder(tempfile::tempdir().unwrap())
    }

    fn in_folder(folder: tempfile::TempDir) -> Self {
        let ledger = Ledger::init(folder.path(), &actor()).unwrap();
        let engine = Engine::new(ledger.clone(), Runner::new(ledger).unwrap(), actor());
        let rig = Self { folder, engine, calls: Arc::default() };
        rig.function("echo", |call| {
            let mut output = call.inputs.clone();
            output.retain(|name, _| name != "feedback" && name != "previous");
            output.insert("n".into(), number(call).into());
            Ok(output.into())
        });
        rig.function("broken", |_| Err("it broke".into()));
        rig
    }

    fn function(
        &self,
        name: &str,
        work: impl Fn(&Call) -> Result<Value, engine::CallError> + Send + Sync + 'static,
    ) {
        let calls = self.calls.clone();
        self.engine.runner().register(name, move |call| {
            let result = work(&call);
            calls.lock().unwrap().push(call);
            async { result }
        });
    }

    /// Registers `worker: NAME`, whose jobs go on only once `job` has finished.
    fn after(&self, name: &str, job: &'static str) {
        let ledger = self.ledger().clone();
        self.engine.runner().register(name, move |call| {
            let ledger = ledger.clone();
            async move {
                until(|| ledger.job(&id(job)).is_ok_and(|job| job.status.phase.is_closed())).await;
                Ok(json!({"n": number(&call)}))
            }
        });
    }

    fn ledger(&self) -> &Ledger {
        self.engine.ledger()
    }

    async fn run(&self, body: &str) -> RunStatus {
        self.checked(self.engine.run(new_run(body)).await.unwrap())
    }

    /// The run `r` of a workflow that may include `inner.yaml`.
    fn including(&self, body: &str, inner: &str) -> NewRun {
        let path = self.folder.path().join("outer.yaml");
        std::fs::write(&path, format!("name: test\n{body}")).unwrap();
        std::fs::write(path.with_file_name("inner.yaml"), format!("name: inner\n{inner}")).unwrap();
        let workflow = engine::load_workflow(&path, None, &mut Default::default()).unwrap();
        NewRun { id: Some(id("r")), ..NewRun::new(Arc::new(workflow)) }
    }

    async fn start(&self, run: NewRun) -> RunStatus {
        self.checked(self.engine.run(run).await.unwrap())
    }

    async fn resume(&self, resume: Resume) -> RunStatus {
        let driver = self.engine.resume(&id("r"), resume).await.unwrap();
        self.checked(driver.drive(Drive::default()).await.unwrap())
    }

    /// Whatever a driver reports, the ledger alone says the same, and replay agrees with it.
    fn checked(&self, mut status: RunStatus) -> RunStatus {
        let mut recorded = engine::run_status(self.ledger(), &status.run_id).unwrap();
        if status.state == RunState::Waiting {
            // A waiting run is measured to the moment of asking.
            status.duration_ms = 0;
            recorded.duration_ms = 0;
        }
        assert_eq!(recorded, status);
        assert_eq!(engine::replay(self.ledger(), &status.run_id, None).unwrap().divergence, None);
        status
    }

    /// The jobs whose functions were called, without the run's id.
    fn called(&self) -> Vec<String> {
        self.calls
            .lock()
            .unwrap()
            .iter()
            .map(|call| call.job_id.as_str().split_once('.').unwrap().1.to_owned())
            .collect()
    }

    fn contract(&self, job: &str) -> Value {
        Value::clone(self.ledger().job(&id(job)).unwrap().contract().unwrap())
    }

    fn send(&self, job: &str, action: Action, reason: &str) {
        self.ledger().send(&Actor::local("ben").unwrap(), Command::new(&id(job), action, reason)).unwrap();
    }

    fn approve(&self, job: &str) {
        let revision = self.ledger().job(&id(job)).unwrap().revision();
        self.send(job, Action::Approve { revision, overrule: false }, "looks right");
    }
}

/// The size of a ledger's log and artifacts, without the log's padding.
fn stored_bytes(ledger: &Ledger) -> u64 {
    let stored = ["log", "artifacts"].map(|part| walkdir::WalkDir::new(ledger.folder().join(part)));
    let files = stored.into_iter().flatten().flatten().filter(|entry| entry.file_type().is_file());
    let used = |path: &std::path::Path| {
        std::fs::read(path).unwrap().iter().filter(|byte| **byte != b'\t').count() as u64
    };
    files.map(|file| used(file.path())).sum()
}

async fn until(holds: impl Fn() -> bool) {
    for _ in 0..12_000 {
        if holds() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    panic!("it never happened");
}

/// Each step's name and state, and then the run's.
fn states(status: &RunStatus) -> String {
    let steps: Vec<_> = status.steps.iter().map(|(name, step)| format!("{name} {}", step.state)).collect();
    format!("{}: {}", steps.join(", "), status.state)
}
