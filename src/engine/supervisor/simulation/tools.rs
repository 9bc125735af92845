//! Steps with tools. A function stands in for the model, since a real call would leave the virtual clock.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::world::World;
use crate::contract::{Capability, ModelTurn, Outcome, Phase};
use crate::engine::{Call, Host, Runner, Work};
use crate::ledger::Listing;
use crate::value::from_value;
use crate::workflow::run::key_of;

const MODEL: &str = "simulated-model";
/// The field of that function's output which holds the turn's calls.
const CALLS: &str = "simulated_calls";

/// Gives a model's turn to the function that stands in for it, if the runner is a simulation's.
pub(in crate::engine::supervisor) fn without_model(runner: &Runner, mut work: Work) -> Work {
    let stand_in = Capability { worker: Some(MODEL.into()), ..Capability::default() };
    if work.capability.prompt.is_some() && runner.runs(&stand_in) {
        work.capability = Arc::new(stand_in);
    }
    work
}

/// Makes what that function returned the outcome of a turn.
pub(in crate::engine::supervisor) fn as_turn(outcome: Outcome) -> Outcome {
    match outcome.output.as_ref().and_then(|output| output.get(CALLS)) {
        Some(calls) => Outcome { output: None, calls: from_value(calls).unwrap(), ..outcome },
        None => outcome,
    }
}

/// A host with a model, which a run needs before it can start. Its program is never run.
pub(super) fn host() -> Host {
    from_value(&json!({"models": {MODEL: {"provider": "command", "run": ["false"]}}})).unwrap()
}

pub(super) fn register_model(world: &Arc<World>, runner: &Runner) {
    let world = world.clone();
    runner.register(MODEL, move |turn: Call| {
        let world = world.clone();
        async move {
            world.begin(&turn.job_id);
            sleep(world.dice.millis(400)).await;
            let names = ["here", "here", "away", "guarded", "unheard_of"];
            let call = |id: usize| json!({"id": id.to_string(), "name": names[world.dice.below(5)], "arguments": {}});
            let calls: Vec<Value> = (0..world.dice.below(3)).map(call).collect();
            Ok(if calls.is_empty() { json!({"text": "done"}) } else { json!({CALLS: calls}) })
        }
    });
}

/// A step whose tools are a function, an outside worker and a function that needs approval.
pub(super) fn step() -> Value {
    let tools = json!([
        {"name": "here", "description": "Works.", "worker": "work", "retry": {"times": 1, "backoff": "700ms"}},
        {"name": "away", "description": "Works elsewhere.", "worker": "outside"},
        {"name": "guarded", "description": "Works if it may.", "worker": "work", "approval": "required"},
    ]);
    json!({"prompt": "Go on.", "tools": tools, "max_turns": 4, "on_fail": ["continue"]})
}

/// No work is done again once it has succeeded, and no conversation goes on twice from one turn.
pub(super) fn faults_in_the_log(world: &World) -> Vec<String> {
    let mut faults = Vec::new();
    let mut keys = HashSet::new();
    let mut followed = HashSet::new();
    for listed in world.ledger.jobs(&Listing::default(), |phase, _| phase == Phase::Succeeded).unwrap() {
        let job = world.ledger.job(&listed.job_id).unwrap();
        let contract = job.contract().unwrap();
        let after = contract.pointer(ModelTurn::PLACE).and_then(|turn| turn["after"].as_str());
        if !keys.insert(key_of(job.id(), contract).to_owned()) {
            faults.push(format!("{} repeats work that had succeeded", job.id()));
        }
        if after.is_some_and(|after| !followed.insert(after.to_owned())) {
            faults.push(format!("{} follows a turn that another has followed", job.id()));
        }
    }
    faults
}
