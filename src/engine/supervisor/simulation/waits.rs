//! Questions, timers and signals: the steps, those who answer and signal, and what must hold of them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::world::World;
use crate::contract::{Action, Actor, Command, Id, Outcome, Phase, Waiting};
use crate::engine::{history::load, send_signal};
use crate::ledger::{Filter, Listing};
use crate::workflow::run::{Projection, Signal};

const SIGNAL: &str = "go";

/// A timer, or a question or a wait for a signal that may time out.
pub(super) fn random_step(world: &World) -> Value {
    let dice = &world.dice;
    let length = format!("{}ms", 100 + dice.below(3000));
    let mut step = match dice.below(3) {
        0 => return json!({"wait": length}),
        1 => json!({"ask": "How many?"}),
        _ => json!({"wait": {"signal": SIGNAL}}),
    };
    if dice.below(2) == 0 {
        step["timeout"] = length.into();
        if dice.below(2) == 0 {
            step["default"] = json!({"n": 0});
        }
    }
    step
}

/// Answers straight on the ledger, slowly enough that some questions time out first.
pub(super) async fn answer(world: Arc<World>) {
    let answerer = Actor::local("dan").unwrap();
    loop {
        sleep(world.dice.millis(3000)).await;
        for job in world.ledger.open_questions(&Listing::default()).unwrap() {
            let outcome = Outcome { output: Some(json!({"n": 1})), ..Outcome::default() };
            let answer = Command::new(&job.job_id, Action::Answer(outcome), "answered");
            world.ledger.send(&answerer, answer).unwrap();
        }
    }
}

/// Sends the signal to each run that waits for it, and now and then early. It sends each twice under one key.
pub(super) async fn signal(world: Arc<World>) {
    let sender = Actor::local("eve").unwrap();
    for number in 0.. {
        sleep(world.dice.millis(3000)).await;
        for run in world.ledger.runs(&Listing::default(), |state| !state.is_closed()).unwrap() {
            let projection = load(&world.ledger, &run.run_id).unwrap();
            let is_awaited = open_waits(&projection).any(|(_, waiting)| waiting.signal.is_some());
            if !(is_awaited && projection.signals.kept.is_empty() || world.dice.strikes(30)) {
                continue;
            }
            for _ in 0..2 {
                let signal = Signal { name: SIGNAL.into(), output: Some(json!({"n": number})) };
                // A run with no such step refuses it.
                _ = send_signal(
                    &world.ledger,
                    &sender,
                    &run.run_id,
                    signal,
                    Some(format!("signal {number}")),
                );
            }
        }
    }
}

/// A job of the run that should have ended, or ended its backoff, more than `margin` ago.
pub(super) fn overdue_job(world: &World, projection: &Projection, margin: Duration) -> Option<Id> {
    let now = world.ledger.now();
    for (job_id, waiting) in open_waits(projection) {
        if waiting.due.is_some_and(|due| now.since(due) > margin) {
            return Some(job_id.clone());
        }
    }
    for job in projection.jobs.values() {
        let Some(backoff) = projection.run.backoff(job.id()) else { continue };
        let is_held_back = job.status.phase == Phase::Draft && job.status.approval.state.allows_start();
        let due = job.status.created_at.plus(backoff).max(job.status.updated_at);
        if is_held_back && now.since(due) > margin {
            return Some(job.id().clone());
        }
    }
    None
}

/// Checks that no wait ended early, and that no signal was recorded twice or received twice.
pub(super) fn faults_in_the_log(world: &World) -> Vec<String> {
    let mut faults = Vec::new();
    let mut received = HashSet::new();
    let is_finished = |phase, _| matches!(phase, Phase::Succeeded | Phase::Failed);
    for summary in world.ledger.jobs(&Listing::default(), is_finished).unwrap() {
        let job = world.ledger.job(&summary.job_id).unwrap();
        let Some(waiting) = Waiting::of(&job) else { continue };
        let output = world.ledger.outcome(job.id()).unwrap().unwrap().output.clone();
        if let Some(revision) = waiting.received {
            if !received.insert((summary.run_id, revision)) {
                faults.push(format!("{} got a signal that another wait had got", job.id()));
            }
        } else if output != Some(json!({"n": 1})) && waiting.due.is_none_or(|due| job.status.updated_at < due)
        {
            faults.push(format!("{} ended before its time", job.id()));
        }
    }
    let mut sent = HashSet::new();
    for event in world.ledger.log(&Filter::default()).unwrap().events {
        if event.actor == "eve" && !sent.insert((event.stream.clone(), event.key.clone())) {
            faults.push(format!("{:?} was recorded twice for {}", event.key, event.stream));
        }
        if event.actor == "eve" && event.job_id().is_some() {
            faults.push(format!("a signal's sender became the actor of {}", event.stream));
        }
    }
    faults
}

fn open_waits(projection: &Projection) -> impl Iterator<Item = (&Id, Waiting)> {
    projection.jobs.iter().filter_map(|(job_id, job)| Some((job_id, Waiting::of_open(job)?)))
}
