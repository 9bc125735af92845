//! Those who act on the runs from outside: starters, approvers, operators and workers.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, json};
use tokio::time::sleep;

use super::world::World;
use crate::Result;
use crate::contract::{Action, Actor, ApprovalState, Command, Id, Outcome, RunState, Span};
use crate::engine::history::load;
use crate::engine::{Engine, LeaseRequest, NewRun, Opened, Resume, cancel_run};
use crate::ledger::{Attachments, Listing};
use crate::workflow::{Workflow, run::PauseCause};

const LEASE: Duration = Duration::from_secs(1);

/// Starts a run of a random workflow, asking both servers at once and again until one has answered.
pub(super) async fn start_run(world: Arc<World>, run_id: Id) {
    let workflow = random_workflow(&world);
    let start = async || {
        let run = NewRun { id: Some(run_id.clone()), ..NewRun::new(workflow.clone()) };
        let request = async |engine: Engine| match engine.open(run, None).await? {
            Opened::New(driver) => driver.spawn().await,
            Opened::Earlier(run_id) => engine.set_going(&run_id, Resume::default(), None).await,
        };
        world.request(request).await.is_ok()
    };
    while tokio::join!(biased; start(), start()) == (false, false) {
        sleep(world.dice.millis(200)).await;
    }
}

/// Sends one rework to both servers at once under one key, or cancels the run.
pub(super) async fn give_order(world: Arc<World>, run_id: Id, key: String) {
    if world.dice.below(6) == 0 {
        _ = cancel_run(&world.ledger, &Actor::local("ben").unwrap(), &run_id, "enough");
        return;
    }
    let step = format!("s{}", world.dice.below(3));
    let order = async || {
        let resume = Resume { rework: vec![step.clone()], reason: key.clone(), budget: None };
        _ = world.request(async |engine| engine.set_going(&run_id, resume, Some(key.clone())).await).await;
    };
    tokio::join!(biased; order(), order());
}

/// Approves, rejects and revokes straight on the ledger, as another process would.
pub(super) async fn approve(world: Arc<World>) {
    let approver = Actor::local("chie").unwrap();
    loop {
        sleep(world.dice.millis(300)).await;
        let is_open = |phase: crate::contract::Phase, approval| {
            !phase.is_closed() && approval != ApprovalState::NotRequired
        };
        let jobs = world.ledger.jobs(&Listing::default(), is_open).unwrap();
        let Some(job) = jobs.get(world.dice.below(jobs.len().max(1))) else { continue };
        let status = world.ledger.job(&job.job_id).unwrap().status;
        let revision = status.contract_revision;
        let action = match status.approval.state {
            ApprovalState::Valid if world.dice.strikes(30) => Action::Revoke { approval: None },
            ApprovalState::Valid => continue,
            ApprovalState::Rejected if !world.dice.strikes(50) => continue,
            _ if world.dice.strikes(15) => Action::Reject { revision },
            _ => Action::Approve { revision, overrule: true },
        };
        _ = world.ledger.send(&approver, Command::new(&job.job_id, action, "looked at it"));
    }
}

/// Resumes the runs that are left for a person, and no others: the rest must go on by themselves.
pub(super) async fn operate(world: Arc<World>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        for run in world.ledger.runs(&Listing::default(), |state| !state.is_closed()).unwrap() {
            let is_left = run.state == RunState::Interrupted
                && load(&world.ledger, &run.run_id).unwrap().run.paused_by() != Some(PauseCause::Shutdown);
            if is_left || world.has_given_up(&run.run_id) {
                _ = world
                    .request(async |engine| engine.set_going(&run.run_id, Resume::default(), None).await)
                    .await;
            }
        }
    }
}

/// Claims jobs and finishes them. It is sometimes late, and sometimes never comes back with a job.
pub(super) async fn work(world: Arc<World>, name: &'static str) {
    let worker = Actor::local(name).unwrap();
    let mut done: Option<Id> = None;
    for number in 0.. {
        let request = LeaseRequest {
            queue: "outside".into(),
            length: Span(LEASE),
            key: Some(format!("claim {number}")),
        };
        // The same key goes with each try, so a claim whose reply was lost still gets its job.
        let claim = loop {
            let finish = done.take();
            let claiming = world.request(async |engine| {
                let finish = match &finish {
                    Some(job_id) => Some(check_finish(&engine, &worker, job_id).await?),
                    None => None,
                };
                engine.supervisor.claim(&worker, &request, Duration::from_hours(1), finish).await
            });
            match claiming.await {
                Ok(Some(claim)) => break claim,
                Ok(None) | Err(_) => sleep(world.dice.millis(50)).await,
            }
        };
        world.begin(&claim.job_id);
        sleep(world.dice.millis(300)).await;
        if world.dice.strikes(30) {
            let audit = Map::from_iter([("tokens".to_owned(), json!(1))]);
            _ = world
                .request(async |engine| engine.supervisor.heartbeat(&worker, &claim.job_id, audit).await)
                .await;
        }
        if world.dice.strikes(20) {
            sleep(world.dice.millis(2 * LEASE.as_millis() as usize)).await;
        }
        if world.dice.strikes(10) {
            continue;
        }
        if world.dice.below(2) == 0 {
            done = Some(claim.job_id);
            continue;
        }
        let finish = async |engine: Engine| {
            engine.supervisor.finish(check_finish(&engine, &worker, &claim.job_id).await?).await
        };
        _ = world.request(finish).await;
    }
}

async fn check_finish(engine: &Engine, worker: &Actor, job_id: &Id) -> Result<crate::engine::HeldFinish> {
    let finish = Action::Finish(Outcome { output: Some(json!(1)), ..Outcome::default() });
    engine.supervisor.check_finish(worker, Command::new(job_id, finish, "done"), Attachments::default()).await
}

/// Three to five steps of functions, outside workers, waits and models with tools, with approvals, retries and fans.
fn random_workflow(world: &World) -> Arc<Workflow> {
    let dice = &world.dice;
    let mut steps = Map::new();
    for number in 0..3 + dice.below(3) {
        let worker = if dice.below(3) == 0 { "outside" } else { "work" };
        let mut step =
            json!({"worker": worker, "retry": {"times": 2, "backoff": "700ms"}, "on_fail": ["continue"]});
        if dice.below(3) == 0 {
            step = super::waits::random_step(world);
            step["on_fail"] = json!(["continue"]);
        } else if dice.below(3) == 0 {
            step = super::tools::step();
        }
        if number > 0 && dice.below(4) > 0 {
            step["needs"] = json!([format!("s{}", dice.below(number))]);
        }
        if dice.below(3) == 0 {
            step["approval"] = "required".into();
        }
        if dice.below(5) == 0 {
            step["for_each"] = json!([1, 2, 3]);
        }
        steps.insert(format!("s{number}"), step);
    }
    let source = json!({"name": "simulated", "concurrency": 1 + dice.below(3), "steps": steps});
    Arc::new(Workflow::parse(&source.to_string()).unwrap())
}
