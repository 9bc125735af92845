//! The machine's commits and effects, step by step, against a real ledger and with nothing running.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use serde_json::{Map, Value, json};

use super::*;
use crate::contract::{Action, Command, Outcome};
use crate::engine::history::load;
use crate::engine::{Engine, NewRun, Runner};
use crate::ledger::Ledger;
use crate::workflow::{Workflow, run::Record};
use crate::{Code, Error};

/// A machine for the run `r`, and its ledger.
struct Bench {
    machine: RunMachine,
    host: FakeHost,
    /// How far the machine's clock is ahead of the ledger's.
    waited: Duration,
    _folder: tempfile::TempDir,
}

/// Runs the function `here`, and has `slots` for it.
struct FakeHost {
    ledger: Ledger,
    slots: usize,
}

impl Lookup for FakeHost {
    async fn log(&mut self, sha256: Digest) -> Result<Vec<u8>> {
        self.ledger.read_artifact(&sha256)
    }
    async fn capability(&mut self, pin: String) -> Result<Arc<Capability>> {
        self.ledger.capability(&pin)
    }
    async fn foreign_file(&mut self, _: Vec<FileRef>, _: &Commit) -> Result<Option<FileRef>> {
        Ok(None)
    }
    async fn checkout(&mut self) -> Result<CheckoutReading> {
        unreachable!("these runs have no checkout")
    }
    async fn waiting(
        &mut self,
        _: Arc<serde_json::Value>,
        _: Arc<Capability>,
        _: Time,
        _: &Commit,
    ) -> Result<crate::contract::Waiting> {
        unreachable!("no step of these tests waits")
    }
    async fn check_files(
        &mut self,
        _: Arc<Capability>,
        _: BTreeMap<String, FileRef>,
        _: &Commit,
    ) -> Result<()> {
        unreachable!("no step of these tests waits")
    }

    fn preflight(&self, _: &Capability) -> Result<Map<String, Value>> {
        Ok(Map::from_iter([("sandbox".to_owned(), json!("none"))]))
    }
    fn runs_here(&self, capability: &Capability) -> bool {
        capability.worker.as_deref() == Some("here")
    }
    fn timeout(&self, _: &Capability) -> Span {
        Span(Duration::from_secs(60))
    }
    fn reserve_slot(&mut self, _: &Id, _: &Capability) -> bool {
        self.slots.checked_sub(1).map(|left| self.slots = left).is_some()
    }
}

fn id(text: &str) -> Id {
    Id::new(text).unwrap()
}

fn aiko() -> Actor {
    Actor::local("aiko").unwrap()
}

impl Bench {
    async fn new(steps: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::init(folder.path(), &aiko()).unwrap();
        let workflow = Workflow::parse(&format!("{{name: w, steps: {{{steps}}}}}")).unwrap();
        let engine = Engine::new(ledger.clone(), Runner::new(ledger.clone()).unwrap(), aiko());
        engine.start(NewRun { id: Some(id("r")), ..NewRun::new(workflow.into()) }).await.unwrap();
        let mandate = Mandate { actor: aiko(), as_of: 1, succession: Succession::Never, must_record: false };
        let machine = RunMachine::new(load(&ledger, &id("r")).unwrap(), mandate);
        Self { machine, host: FakeHost { ledger, slots: 9 }, waited: Duration::ZERO, _folder: folder }
    }

    fn plan(&mut self) -> Step {
        self.machine
            .step(self.host.ledger.now().plus(self.waited), &mut self.host)
            .now_or_never()
            .unwrap()
            .unwrap()
    }

    /// Commits the next step, and returns a line for each event and then for each effect.
    fn step(&mut self) -> Vec<String> {
        let step = self.plan();
        let committed = step.commit.map(|commit| self.host.ledger.commit(commit).unwrap());
        self.machine.committed(committed.as_ref()).unwrap();
        let mut lines = Vec::new();
        for event in committed.iter().flat_map(Committed::events).filter(|event| event.run().is_some()) {
            lines.push(match (event.job_id(), event.state) {
                (Some(job_id), _) => format!("{job_id} {} by {}", event.kind, event.layer),
                (None, Some(state)) => format!("{} [{state}]", event.reason),
                (None, None) => event.reason.clone(),
            });
        }
        for effect in step.effects {
            lines.push(match effect {
                Effect::Start(job_id) => {
                    self.machine.started(&job_id);
                    format!("-> start {job_id}")
                }
                Effect::SetTimer { job_id, .. } => format!("-> timer for {job_id}"),
                other => format!("-> {other:?}"),
            });
        }
        lines
    }

    fn end(&mut self, job_id: &str, outcome: Outcome) {
        let result = JobResult { outcome: Arc::new(outcome), ..JobResult::broken(id(job_id), String::new()) };
        self.machine.take(Input::JobEnded(result)).unwrap();
    }

    fn fresh(&self) -> Projection {
        load(&self.host.ledger, &id("r")).unwrap()
    }
}

#[tokio::test]
async fn one_commit_finishes_a_job_and_takes_its_successors_as_far_as_they_go() {
    let steps =
        "a: {worker: here}, b: {needs: a, worker: q}, c: {needs: a, worker: here, approval: required}";
    let mut bench = Bench::new(steps).await;
    assert_eq!(
        bench.step(),
        [
            "create r.a.1",
            "r.a.1 created by materializer",
            "r.a.1 queued by dispatcher",
            "r.a.1 changed by launcher",
            "r.a.1 started by launcher",
            "-> start r.a.1",
        ]
    );
    bench.end("r.a.1", Outcome::default());
    assert_eq!(
        bench.step(),
        [
            "r.a.1 finished by runner",
            "a passed; create r.b.1; create r.c.1 [waiting]",
            "r.b.1 created by materializer",
            "r.c.1 created by materializer",
            "r.b.1 changed by dispatcher",
            "r.b.1 queued by dispatcher",
            "-> Offer(\"q\")",
        ]
    );
    assert!(bench.step().is_empty() && bench.machine.is_idle());
}

#[tokio::test]
async fn a_retry_waits_for_its_timer_and_then_for_a_slot() {
    let mut bench = Bench::new("a: {worker: here, retry: {times: 1, backoff: 1h}}").await;
    bench.step();
    bench.end("r.a.1", Outcome::failed("it broke"));
    assert_eq!(bench.step().last().unwrap(), "-> timer for r.a.2");
    bench.host.slots = 0;
    bench.waited = Duration::from_hours(1);
    bench.machine.take(Input::Timer(id("r.a.2"))).unwrap();
    assert_eq!(bench.step(), ["r.a.2 queued by dispatcher", "-> AwaitSlot"]);
    bench.host.slots = 1;
    assert_eq!(bench.step(), ["r.a.2 changed by launcher", "r.a.2 started by launcher", "-> start r.a.2"]);
}

#[tokio::test]
async fn a_run_stays_awake_for_an_approval_that_its_last_commit_overtook() {
    let mut bench = Bench::new("a: {worker: here}, b: {worker: here, approval: required}").await;
    bench.step();
    let approve = Command::new(&id("r.b.1"), Action::Approve { revision: 1, overrule: false }, "fine");
    bench.host.ledger.send(&aiko(), approve).unwrap();
    bench.end("r.a.1", Outcome::default());
    assert_eq!(bench.step().last().unwrap(), "a passed [waiting]");
    assert_eq!(bench.host.ledger.awake_runs().unwrap().len(), 1);
}

#[tokio::test]
async fn a_result_outlives_a_failed_commit_and_is_recorded_once_if_that_was_stored_after_all() {
    let mut bench = Bench::new("a: {worker: here}").await;
    bench.step();
    bench.end("r.a.1", Outcome::default());
    bench.plan();
    bench.machine.reload(bench.fresh());
    let stored = bench.plan().commit.unwrap();
    bench.host.ledger.commit(stored).unwrap();
    bench.machine.reload(bench.fresh());
    assert!(bench.step().is_empty());
    assert_eq!(bench.fresh().state, RunState::Succeeded);
}

#[tokio::test]
async fn a_job_whose_stored_file_an_erasure_has_removed_is_run_again() {
    let mut bench = Bench::new("a: {worker: here}").await;
    bench.step();
    let log = FileRef::from_value(&json!({"path": "out", "sha256": Digest::of("large")})).unwrap();
    bench.end("r.a.1", Outcome { logs: [("out".to_owned(), log)].into(), ..Outcome::default() });
    for _ in 0..2 {
        bench.plan();
        let erased = Error::new(Code::UnknownArtifact, "the artifact was erased after it was attached");
        bench.machine.refused(erased, bench.fresh()).unwrap();
    }
    assert_eq!(bench.step().last().unwrap(), "-> start r.a.2");
}

#[tokio::test]
async fn the_jobs_after_a_rework_are_the_orderers_even_if_only_a_reload_shows_the_order() {
    let mut bench = Bench::new("a: {worker: here, approval: required}").await;
    bench.step();
    let order =
        Order::Rework { steps: vec!["a".into()], by: "kim".into(), reason: "again".into(), budget: None };
    let record = Record { order: Some(order), ..Record::default() };
    let write = record_write(&id("r"), None, &record, Some(RunState::Running), "again".into());
    bench.host.ledger.commit(Commit::new(&Actor::engine_for("kim", true)).with(write)).unwrap();
    bench.machine.reload(bench.fresh());
    let actor = bench.plan().commit.unwrap().actor;
    assert_eq!((actor.name(), actor.is_authenticated()), ("kim", false));
}
