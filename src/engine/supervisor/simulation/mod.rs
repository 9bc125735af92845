//! Two real supervisors on one real ledger, on a virtual clock and from a seed.
//!
//! For a while servers are killed and stopped, commits are refused and fail, workers are late, and orders race.
//! Then all is calm, and one server is left. It checks that every run ends, that no job starts twice, that no
//! work is repeated once it has succeeded, that no wake-up or timer is lost, that no wait ends early, that no
//! order or signal counts twice, and that every run replays.
//!
//! `SEEDS=5000 cargo test --lib supervisor::simulation` tries more seeds, and `SEEDS=41..42` replays one.

mod faults;
mod people;
mod schedules;
mod tools;
mod waits;
mod world;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep};

pub(super) use faults::Faults;
pub(super) use tools::{as_turn, without_model};

use crate::contract::{EventType, Id, RunState};
use crate::engine::{history::load, replay};
use crate::ledger::{Filter, Listing};
use world::World;

const SEEDS: u64 = 30;
const TROUBLED_RUNS: usize = 4;
const CALM_RUNS: usize = 2;
/// Long enough for the last server to come up, and for its sweep to find what the troubles have left.
const SETTLING: Duration = Duration::from_secs(10);
/// Far shorter than the pause between sweeps, so a run that only a sweep wakes counts as a lost wake-up.
const WAKE_UP_MAX: Duration = Duration::from_millis(500);
const END_MAX: Duration = Duration::from_secs(300);

#[test]
fn every_run_ends_no_job_starts_twice_and_no_wake_up_is_lost() {
    for seed in crate::seeds::seeds(0..SEEDS) {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let violations = LocalSet::new().block_on(&runtime, simulate(seed));
        assert!(violations.is_empty(), "with the seed {seed}: {violations:#?}");
    }
}

async fn simulate(seed: u64) -> Vec<String> {
    let world = World::new(seed);
    let run_id = |number: usize| Id::new(&format!("r{number}")).unwrap();
    let everyone = [
        spawn_local(world.clone().keep_server(0)),
        spawn_local(people::approve(world.clone())),
        spawn_local(waits::answer(world.clone())),
        spawn_local(waits::signal(world.clone())),
        spawn_local(people::operate(world.clone())),
        spawn_local(people::work(world.clone(), "w1")),
        spawn_local(people::work(world.clone(), "w2")),
    ];
    spawn_local(world.clone().keep_server(1));
    for number in 0..TROUBLED_RUNS {
        spawn_local(people::start_run(world.clone(), run_id(number)));
        sleep(world.dice.millis(1500)).await;
        spawn_local(people::give_order(
            world.clone(),
            run_id(world.dice.below(number + 1)),
            format!("order {number}"),
        ));
    }
    sleep(world.dice.millis(8000)).await;

    world.dice.calm_down();
    sleep(SETTLING).await;
    await_ends(&world, TROUBLED_RUNS, Duration::MAX).await;
    for number in TROUBLED_RUNS..TROUBLED_RUNS + CALM_RUNS {
        spawn_local(people::start_run(world.clone(), run_id(number)));
    }
    await_ends(&world, TROUBLED_RUNS + CALM_RUNS, WAKE_UP_MAX).await;

    let mut violations = std::mem::take(&mut *world.violations.lock());
    if everyone.iter().any(|task| task.is_finished()) {
        violations.push("one of the simulation's own tasks panicked".into());
    }
    violations.extend(faults_in_the_log(&world));
    violations.extend(tools::faults_in_the_log(&world));
    violations.extend(waits::faults_in_the_log(&world));
    violations
}

/// Waits for `count` runs to end. None may have news, or a timer that is due, for longer than `wake_up_max` without acting on it.
async fn await_ends(world: &Arc<World>, count: usize, wake_up_max: Duration) {
    let began = Instant::now();
    let mut news_since = HashMap::new();
    loop {
        sleep(Duration::from_millis(200)).await;
        let runs = world.ledger.runs(&Listing::default(), |_| true).unwrap();
        let open: Vec<_> = runs.iter().filter(|run| !run.state.is_closed()).collect();
        if runs.len() == count && open.is_empty() {
            return;
        }
        if began.elapsed() > END_MAX {
            return world.violations.lock().push(format!("these runs never ended: {open:?}"));
        }
        for run in open.iter().filter(|_| wake_up_max < END_MAX) {
            let projection = load(&world.ledger, &run.run_id).unwrap();
            if let Some(job_id) = waits::overdue_job(world, &projection, wake_up_max) {
                return world.violations.lock().push(format!("the timer of {job_id} was lost"));
            }
            if run.state != RunState::Waiting {
                continue;
            }
            let since = news_since
                .entry((run.run_id.clone(), projection.revision, projection.can_go_on()))
                .or_insert_with(Instant::now);
            if projection.can_go_on() && since.elapsed() > wake_up_max {
                return world.violations.lock().push(format!("{} was not woken", run.run_id));
            }
        }
    }
}

fn faults_in_the_log(world: &World) -> Vec<String> {
    let mut faults = Vec::new();
    for run in world.ledger.runs(&Listing::default(), |_| true).unwrap() {
        if let Some(divergence) = replay(&world.ledger, &run.run_id, None).unwrap().divergence {
            faults.push(format!("{} does not replay: {}", run.run_id, divergence.message));
        }
    }
    let mut orders = HashSet::new();
    for event in
        world.ledger.log(&Filter { kind: Some(EventType::RunDecided), ..Filter::default() }).unwrap().events
    {
        if event.reason.starts_with("order ") && !orders.insert(event.reason.clone()) {
            faults.push(format!("{} was recorded twice", event.reason));
        }
    }
    faults
}
