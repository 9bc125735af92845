//! Faults that other ledgers and event stores have shipped, each in its smallest case.

use std::sync::Barrier;
use std::thread;

use futures_util::FutureExt;
use jobledger::contract::{Event, EventType, Phase};
use jobledger::ledger::{At, Filter, Follower};
use jobledger::value::{Digest, parse_json};

use super::fold::assert_equals_fold;
use super::*;

fn set_topic(job: &str, revision: u64, topic: &str) -> Command {
    Command::append(&id(job), "materializer", revision, Edit::set("/inputs/topic", topic), "a new topic")
}

/// The positions that a follower delivers, up to `last`.
async fn follow_to(follower: &mut Follower, last: u64) -> Vec<u64> {
    let mut positions = Vec::new();
    while positions.last() < Some(&last) {
        positions.extend(follower.next().await.unwrap().iter().map(|event| event.position));
    }
    positions
}

#[test]
fn the_same_key_with_another_patch_is_refused() {
    let desk = Desk::with_job();
    desk.send(set_topic("j", 1, "moons").with_key("k")).unwrap();
    refused(desk.send(set_topic("j", 2, "stars").with_key("k")), Code::KeyReused);
    refused(desk.ledger.send(&actor("ben"), set_topic("j", 1, "moons").with_key("k")), Code::KeyReused);
    assert_eq!(desk.contract("j")["inputs"]["topic"], "moons");
}

#[test]
fn a_retry_records_one_event_per_job_whatever_its_revision_and_across_restarts() {
    let mut desk = Desk::with_job();
    desk.create("other", json!({"capability": "label"})).unwrap();
    let first = ["j", "other"].map(|job| desk.send(set_topic(job, 1, "moons").with_key("k")).unwrap());
    // First from the log alone, then from the index.
    for _ in 0..2 {
        desk = desk.reopen();
        let position = desk.ledger.position().unwrap();
        for first in &first {
            let job = first.job_id.as_str();
            let retry = set_topic(job, desk.status(job).contract_revision, "moons").with_key("k");
            assert_eq!(desk.send(retry).unwrap(), *first);
        }
        assert_eq!(desk.ledger.position().unwrap(), position);
        desk.lengthen("j", 200);
    }
}

#[test]
fn removing_or_replacing_a_parent_of_anothers_field_is_refused_whole() {
    let desk = Desk::new();
    let fields = json!({"/spec": {"owner": "planner"}, "/spec/hints": {"owner": "scheduler"}});
    desk.set_policy(json!({"fields": fields, "transitions": {"create": "planner"}})).unwrap();
    desk.create("j", json!({"spec": {"goal": 1}})).unwrap();
    desk.edit("j", "scheduler", Edit::set("/spec/hints/zone", "east")).unwrap();
    let before = desk.contract("j");
    for edit in [
        Edit::Patch(json!([{"op": "remove", "path": "/spec"}])),
        Edit::Patch(json!([{"op": "move", "from": "/spec/hints", "path": "/spec/mine"}])),
        Edit::set("/spec", json!({"goal": 2})),
        Edit::Merge(json!({"spec": null})),
    ] {
        let error = refused(desk.edit("j", "planner", edit), Code::NotOwner);
        assert_eq!(error.field("paths"), Some(&json!([{"path": "/spec/hints/zone", "owner": "scheduler"}])));
    }
    assert_eq!(desk.contract("j"), before);
    desk.edit("j", "planner", Edit::set("/spec", json!({"goal": 2, "hints": {"zone": "east"}}))).unwrap();
}

#[test]
fn exactly_the_forbidden_paths_are_listed() {
    let change = json!({"audit": {"mine": 1}, "inputs": {"topic": "x"}, "job_id": "k", "typo": 1});
    let error = refused(Desk::with_job().edit("j", "runner", Edit::Merge(change)), Code::NotOwner);
    let paths = json!([
        {"path": "/inputs/topic", "owner": "materializer"},
        {"path": "/job_id", "owner": "ledger"},
        {"path": "/typo", "owner": null},
    ]);
    assert_eq!(error.field("paths"), Some(&paths));
}

#[test]
fn applying_the_same_contract_again_keeps_the_revision() {
    let desk = Desk::with_job();
    let mut contract = desk.contract("j");
    contract["inputs"]["minutes"] = json!(12);
    let first = desk.edit("j", "materializer", Edit::Replace(contract.clone())).unwrap();
    assert_eq!(desk.edit("j", "materializer", Edit::Replace(contract)).unwrap(), first);
    assert_eq!((first.contract_revision, desk.ledger.position().unwrap()), (2, first.position));
}

#[test]
fn of_racing_starts_one_wins() {
    let desk = Desk::with_job();
    desk.queue("j");
    let (handles, barrier) = ([desk.site.handle(), desk.site.handle()], Barrier::new(6));
    let start = |racer: usize| {
        barrier.wait();
        handles[racer % 2].send(&actor("ben"), Command::new(&id("j"), Action::Start { revision: 1 }, "go"))
    };
    let results = thread::scope(|scope| {
        [0, 1, 2, 3, 4, 5].map(|racer| scope.spawn(move || start(racer))).map(|racer| racer.join().unwrap())
    });
    let losses: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| error.code()).collect();
    assert_eq!((losses, desk.status("j").phase), (vec![Code::WrongPhase; 5], Phase::Started));
}

#[test]
fn approving_a_revision_that_an_input_has_left_behind_is_a_conflict() {
    let desk = Desk::with_job();
    desk.commit([set_topic("j", 1, "a"), set_topic("j", 2, "b"), set_topic("j", 3, "c")]).unwrap();
    let error = refused(desk.act("j", approve(3)), Code::RevisionConflict);
    assert_eq!(error.field("current_revision"), Some(&json!(4)));
}

#[test]
fn a_long_fraction_keeps_its_value_and_digest() {
    let desk = Desk::new();
    let written = r#"{"capability": "label", "inputs": {"x": 1.5777777777770001}}"#;
    desk.create("j", parse_json(written).unwrap()).unwrap();
    let pinned = desk.act("j", approve(1)).unwrap().snapshots[0].sha256;
    desk.lengthen("j", 200);
    let job = desk.reopen().ledger.job_at(&id("j"), At::Revision(1)).unwrap();
    let contract = job.contract().unwrap();
    assert_eq!(contract["inputs"]["x"].to_string(), "1.5777777777770001");
    assert_eq!(Some(Digest::of_json(contract)), pinned);
}

#[test]
fn nul_survives_in_a_key_a_value_and_a_reason() {
    let desk = Desk::with_job();
    let edit = Edit::set("/inputs/a\0\0b", "c\0\0d");
    let change = Command::append(&id("j"), "materializer", 1, edit, "e\0\0f").with_key("g\0h");
    let first = desk.send(change.clone()).unwrap();
    desk.lengthen("j", 200);
    let desk = desk.reopen();
    let blame = desk.ledger.blame(&id("j"), At::Latest).unwrap();
    let field = blame.iter().find(|field| field.path == "/inputs/a\0\0b").unwrap();
    assert_eq!((&field.value, field.reason.as_str()), (&json!("c\0\0d"), "e\0\0f"));
    assert_eq!(desk.send(change).unwrap(), first);
}

#[test]
fn a_clock_slightly_behind_repeats_the_time_and_as_of_gives_the_later_write() {
    let desk = Desk::with_job();
    let created_at = desk.status("j").created_at;
    desk.site.move_clock(-5);
    let desk = desk.reopen();
    assert_eq!(desk.send(set_topic("j", 1, "a")).unwrap().updated_at, created_at);
    assert_eq!(desk.send(set_topic("j", 2, "b")).unwrap().updated_at, created_at);
    assert_eq!(desk.ledger.job_at(&id("j"), At::Time(created_at)).unwrap().revision(), 3);
}

#[test]
fn an_answer_about_the_future_names_the_position_that_it_used() {
    let desk = Desk::with_job();
    let future = "2999-01-01T00:00:00Z".parse().unwrap();
    assert_eq!(desk.ledger.job_at(&id("j"), At::Time(future)).unwrap().status.position, 2);
    assert_eq!(desk.ledger.log(&Filter { until: Some(future), ..Filter::default() }).unwrap().position, 2);
}

#[test]
fn a_patch_whose_second_operation_fails_leaves_no_trace() {
    let desk = Desk::with_job();
    let before = desk.contract("j");
    let patch =
        json!([{"op": "remove", "path": "/inputs/topic"}, {"op": "remove", "path": "/inputs/absent"}]);
    let error = refused(desk.edit("j", "materializer", Edit::Patch(patch)), Code::BadPatch);
    assert_eq!((error.field("operation"), desk.contract("j")), (Some(&json!(1)), before));
    assert_equals_fold(&desk.ledger);
}

#[tokio::test]
async fn a_follower_sees_no_gap_for_a_refused_append_or_a_stalled_writer() {
    let desk = Desk::with_job();
    let mut follower = desk.ledger.follow(Filter::default());
    assert_eq!(follow_to(&mut follower, 2).await, [1, 2]);
    refused(desk.commit([set_topic("j", 1, "a"), set_topic("j", 1, "b")]), Code::RevisionConflict);

    // A writer reads the clock once it has the lock, so that is where this one stalls.
    let (barrier, options) = (Arc::new(Barrier::new(2)), desk.site.options());
    let (stall, clock) = (barrier.clone(), options.clock.clone());
    let clock = Arc::new(move || (stall.wait(), stall.wait(), clock()).2);
    let slow = Ledger::open_with(&desk.site.location, Options { clock, ..options }).unwrap();
    let stalled = slow.submit(Commit::new(&actor("ben")).with(set_topic("j", 1, "slow")));
    barrier.wait();
    let behind = desk.ledger.submit(Commit::new(&actor("cy")).with(set_topic("j", 2, "quick")));
    barrier.wait();

    assert_eq!(follow_to(&mut follower, 4).await, [3, 4]);
    assert_eq!((stalled.await.unwrap().position, behind.await.unwrap().position), (3, 4));
}

#[tokio::test]
async fn a_follower_that_stops_reading_holds_up_nobody_and_catches_up() {
    let desk = Desk::with_job();
    let other = desk.site.handle();
    let mut followers = [desk.ledger.follow(Filter::default()), other.follow(Filter::of(&id("j")))];
    for follower in &mut followers {
        follow_to(follower, 2).await;
    }
    // More than followers can be served from memory, or in one batch.
    desk.lengthen("j", 1200);
    for follower in &mut followers {
        assert_eq!(follow_to(follower, 1202).await, Vec::from_iter(3..=1202));
    }
}

#[tokio::test]
async fn a_lone_caller_leaves_the_runtime_free_while_another_process_has_the_lock() {
    let desk = Desk::with_job();
    let (barrier, options) = (Arc::new(Barrier::new(2)), desk.site.options());
    let (stall, clock) = (barrier.clone(), options.clock.clone());
    let clock = Arc::new(move || (stall.wait(), stall.wait(), clock()).2);
    let slow = Ledger::open_with(&desk.site.location, Options { clock, ..options }).unwrap();
    let stalled = slow.submit(commit_by("ben", [set_topic("j", 1, "slow")]));
    barrier.wait();
    // The lock is let go only by this same thread.
    let release = async {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        barrier.wait();
    };
    let (behind, ()) =
        tokio::join!(desk.ledger.commit_async(commit_by("cy", [set_topic("j", 2, "quick")])), release);
    assert_eq!((stalled.await.unwrap().position, behind.unwrap().position), (3, 4));
}

#[tokio::test]
async fn a_follower_of_one_job_sleeps_through_other_jobs_and_misses_none_of_its_own() {
    let desk = Desk::with_job();
    desk.create("quiet", json!({"capability": "label"})).unwrap();
    let mut follower = desk.ledger.follow(Filter::of(&id("quiet")));
    follow_to(&mut follower, 3).await;
    for (revision, writer) in [(1, desk.ledger.clone()), (2, desk.site.handle())] {
        let meanwhile = async {
            // More than followers can be served from memory.
            desk.lengthen("j", 1200);
            tokio::task::yield_now().await;
            writer.commit(commit_by("ben", counting("quiet", revision, 1, 1))).unwrap().position
        };
        let (heard, position) = tokio::join!(biased; follower.next(), meanwhile);
        assert_eq!(Vec::from_iter(heard.unwrap().iter().map(|event| event.position)), [position]);
    }
    assert!(follower.next().now_or_never().is_none());
    desk.lengthen("j", 1);
    // Had it been woken, it would have stopped before that event.
    assert_eq!(follower.position(), desk.ledger.position().unwrap());
}

#[tokio::test]
async fn a_follower_is_woken_only_by_the_events_that_it_wants() {
    let desk = Desk::with_job();
    let is_creation = |event: &Event| event.kind == EventType::Created;
    let mut follower = desk.ledger.follow_where(0, is_creation);
    assert_eq!(follow_to(&mut follower, 2).await, [2]);
    assert!(follower.next().now_or_never().is_none());
    desk.lengthen("j", 1200);
    assert_eq!(follower.position(), 1202);

    desk.create("k", json!({"capability": "label"})).unwrap();
    desk.lengthen("j", 1);
    assert_eq!(follower.position(), 1202);
    // It is answered from memory, which no longer holds the events that it slept through.
    assert_eq!(follow_to(&mut follower, 1203).now_or_never().unwrap(), [1203]);
    assert_eq!(follower.position(), 1204);
    assert_eq!(follow_to(&mut desk.site.handle().follow_where(0, is_creation), 1203).await, [2, 1203]);
}

#[tokio::test]
async fn a_follower_that_is_behind_takes_large_events_a_few_at_a_time() {
    let desk = Desk::with_job();
    for revision in 1..=8 {
        desk.send(set_topic("j", revision, &revision.to_string().repeat(300_000))).unwrap();
    }
    let desk = desk.reopen();
    let mut follower = desk.ledger.follow(Filter { after: Some(2), ..Filter::default() });
    assert_eq!(follower.next().await.unwrap().len(), 1);
    assert_eq!(follow_to(&mut follower, 10).await, [4, 5, 6, 7, 8, 9, 10]);
}
