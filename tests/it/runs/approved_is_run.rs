//! The invariant of approval, for the jobs of runs: what starts is what its approver was shown.
//!
//! Tokens amend, approve, reject, revoke and rework at random, often from a revision that is out of date.
//! Seeds are fixed. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.

use std::collections::{BTreeMap, BTreeSet};

use jobledger::Code;
use jobledger::api::{Client, GetReview, Service};
use jobledger::contract::{Phase, SnapshotKind};
use jobledger::value::Edit;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// The command reads one value as its own input, one by the step that it came from, and one of the workflow's.
const DEPLOY: &str = "max_reworks: 100
inputs: {own: {type: string, default: a}, outer: {type: string, default: c}}
steps:
  build: {worker: version}
  deploy:
    needs: build
    approval: required
    with: {own: '${{ inputs.own }}', version: '${{ steps.build.output }}'}
    run: [echo, '${{ inputs.own }}', '${{ steps.build.output }}', '${{ inputs.outer }}']
    on_fail: [{rework: build}]";

/// Where the three values stand in the contract, in the order in which the command prints them.
const PLACES: [&str; 3] = ["/inputs/own", "/inputs/version", "/settings/scope/inputs/outer"];

/// `starter` starts the run. `ben` and `cy` may approve, as may she. `agent` may not.
const PEOPLE: [&str; 4] = ["starter", "ben", "cy", "agent"];

#[derive(Clone, Debug)]
enum Move {
    /// Sets one of [`PLACES`], or a second place for the last of those values.
    Amend {
        place: &'static str,
        value: &'static str,
    },
    Read,
    Approve,
    Reject,
    Revoke,
    Resume,
}

fn token(name: &str) -> Actor {
    let roles = if name == "agent" { &["materializer"][..] } else { &["materializer", "approver"] };
    Actor::authenticated(name, roles.iter().map(ToString::to_string).collect()).unwrap()
}

fn moves() -> impl Strategy<Value = Vec<(&'static str, Move)>> {
    let places = select([&PLACES[..], &["/inputs/outer"]].concat());
    let one = prop_oneof![
        4 => (places, select(&["a", "x", "y"][..])).prop_map(|(place, value)| Move::Amend { place, value }),
        5 => Just(Move::Read),
        5 => Just(Move::Approve),
        1 => Just(Move::Reject),
        1 => Just(Move::Revoke),
        2 => Just(Move::Resume),
    ];
    prop::collection::vec((select(&PEOPLE[..]), one), 1..40)
}

/// The line that a reader of the contract expects the command to print.
fn shown(contract: &Value) -> String {
    PLACES.map(|place| contract.pointer(place).unwrap().as_str().unwrap()).join(" ")
}

/// The review shows the command as it would run, and names everyone who has amended the job.
fn check_review(rig: &Rig, job_id: &Id, line: &str, authors: &BTreeSet<(Id, &str)>) {
    let client = Client::local(Service::new(rig.ledger().clone()), actor());
    let review = client.send(GetReview::new(job_id)).unwrap();
    assert_eq!(review.fields["run, filled in"], format!("echo {line}"));
    let edits = review.since.iter().chain(&review.amended).flat_map(|comparison| &comparison.edits);
    let named: BTreeSet<_> = edits.map(|edit| edit.event.actor.as_str()).collect();
    for (_, author) in authors.iter().filter(|(amended, _)| amended == job_id) {
        assert!(named.contains(author), "the review of {job_id} does not name {author}");
    }
}

async fn play(moves: Vec<(&'static str, Move)>) {
    let rig = Rig::new();
    rig.function("version", |call| Ok(json!(format!("v{}", number(call)))));
    let engine =
        Engine::new(rig.ledger().clone(), rig.engine.runner().clone(), Actor::local("starter").unwrap());
    let mut status = engine.run(new_run(DEPLOY)).await.unwrap();
    // What each person last read, and the line that each job's approver had read when they approved it.
    let mut read: BTreeMap<&str, (Id, u64, String)> = BTreeMap::new();
    let mut approved: BTreeMap<Id, (&str, String)> = BTreeMap::new();
    let mut authors: BTreeSet<(Id, &str)> = BTreeSet::new();

    for (who, what) in moves.into_iter().chain([("starter", Move::Resume)]) {
        let job_id = status.steps["deploy"].job_id.clone().unwrap();
        let revision = rig.ledger().job(&job_id).unwrap().revision();
        let send = |job_id, action| rig.ledger().send(&token(who), Command::new(job_id, action, "because"));
        match (what, read.get(who)) {
            (Move::Amend { place, value }, _) => {
                let amend =
                    Command::append(&job_id, "materializer", revision, Edit::set(place, value), "because");
                match rig.ledger().send(&token(who), amend) {
                    Ok(after) if after.contract_revision > revision => {
                        assert!(who != "agent", "a stranger to the run amended it");
                        authors.insert((job_id, who));
                    }
                    Ok(_) => {}
                    Err(error) => {
                        let expected = [Code::MissingRole, Code::BadInput, Code::WrongPhase];
                        assert!(expected.contains(&error.code()), "{error}");
                    }
                }
            }
            (Move::Read, _) => {
                let line = shown(&rig.contract(job_id.as_str()));
                check_review(&rig, &job_id, &line, &authors);
                read.insert(who, (job_id, revision, line));
            }
            (Move::Approve, Some((job_id, revision, line))) => {
                if send(job_id, Action::Approve { revision: *revision, overrule: true }).is_ok() {
                    approved.insert(job_id.clone(), (who, line.clone()));
                }
            }
            (Move::Reject, Some((job_id, revision, _))) => {
                if send(job_id, Action::Reject { revision: *revision }).is_ok() {
                    approved.remove(job_id);
                }
            }
            (Move::Revoke, Some((job_id, ..))) => {
                if send(job_id, Action::Revoke { approval: None }).is_ok() {
                    approved.remove(job_id);
                }
            }
            (Move::Resume, _) => status = rig.resume(Resume::default()).await,
            (Move::Approve | Move::Reject | Move::Revoke, None) => {}
        }
    }

    for job_id in &status.steps["deploy"].jobs {
        let job = rig.ledger().job(job_id).unwrap();
        if job.snapshot(SnapshotKind::Start).is_none() {
            continue;
        }
        assert_eq!(job.status.phase, Phase::Succeeded);
        let (approver, line) = &approved[job_id];
        assert_eq!(status.steps["deploy"].output["text"], *line);
        assert!(*approver != "starter" && !authors.contains(&(job_id.clone(), approver)), "{approver}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(16),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_command_runs_on_what_its_approver_read_and_did_not_write(moves in moves()) {
        tokio::runtime::Runtime::new().unwrap().block_on(play(moves));
    }
}

#[tokio::test]
async fn each_value_stands_once_and_its_amendment_reaches_the_command() {
    let amendments = PLACES.into_iter().map(|place| ("cy", Move::Amend { place, value: "x" }));
    play(amendments.chain([("ben", Move::Read), ("ben", Move::Approve)]).collect()).await;

    let rig = Rig::new();
    rig.function("version", |_| Ok(json!("v1")));
    rig.run(DEPLOY).await;
    let contract = rig.contract("r.deploy.1");
    assert_eq!(contract["inputs"], json!({"own": "a", "version": "v1"}));
    let settings =
        json!({"aliases": {"version": "/steps/build/output"}, "scope": {"inputs": {"outer": "c"}}});
    assert_eq!(contract["settings"], settings);
    let amend =
        Command::append(&id("r.deploy.1"), "materializer", 1, Edit::set("/inputs/version", "v9"), "newer");
    rig.ledger().send(&actor(), amend).unwrap();
    rig.approve("r.deploy.1");
    assert_eq!(rig.resume(Resume::default()).await.steps["deploy"].output["text"], "a v9 c");
}

#[tokio::test]
async fn whoever_started_a_run_or_its_source_cannot_approve_its_later_jobs() {
    let rig = Rig::new();
    rig.run("steps:\n  a: {worker: echo, approval: required}").await;
    let by_ben = Engine::new(rig.ledger().clone(), rig.engine.runner().clone(), Actor::local("ben").unwrap());
    let rework = Resume { rework: vec!["a".into()], reason: "again".into(), budget: None };
    by_ben.resume(&id("r"), rework).await.unwrap().drive(Drive::default()).await.unwrap();
    let fork = engine::Fork { id: Some(id("f")), from: "a".into(), ..Default::default() };
    by_ben.fork(&id("r"), fork).await.unwrap().drive(Drive::default()).await.unwrap();
    for job in ["r.a.2", "f.a.1"] {
        let approve = || Command::new(&id(job), Action::Approve { revision: 1, overrule: false }, "fine");
        assert_eq!(rig.ledger().send(&token("aiko"), approve()).unwrap_err().code(), Code::OwnWork);
        rig.ledger().send(&token("cy"), approve()).unwrap();
    }
}

#[tokio::test]
async fn a_cancel_is_no_rejection_whatever_its_reason_says() {
    let rig = Rig::new();
    rig.run("steps:\n  a: {worker: echo, approval: required}").await;
    rig.send("r.a.1", Action::Cancel, "rejected by the board, for now");
    assert_eq!(states(&rig.resume(Resume::default()).await), "a interrupted: interrupted");
    assert_eq!(rig.resume(Resume::default()).await.waiting, [id("r.a.2")]);
}

#[tokio::test]
async fn a_revocation_that_names_an_approval_leaves_a_later_one_alone() {
    let rig = Rig::new();
    rig.run("steps:\n  a: {worker: echo, approval: required}").await;
    let approve = || {
        rig.approve("r.a.1");
        rig.ledger().job(&id("r.a.1")).unwrap().snapshot(SnapshotKind::Approval).unwrap().position
    };
    let (first, second) = (approve(), approve());
    let revoke = |read| {
        rig.ledger().send(&actor(), Command::new(&id("r.a.1"), Action::Revoke { approval: Some(read) }, "no"))
    };
    assert_eq!(revoke(first).unwrap_err().code(), Code::RevisionConflict);
    revoke(second).unwrap();
}

#[tokio::test]
async fn a_file_cannot_be_amended_into_text() {
    let rig = Rig::new();
    let body = "steps:
  make: {run: echo hi >a.txt, files: {a: a.txt}}
  show: {needs: make, approval: required, with: {all: ['${{ steps.make.files.a }}']}, run: cat a.txt}";
    rig.run(body).await;
    let amend =
        Command::append(&id("r.show.1"), "materializer", 1, Edit::set("/inputs/all/0", "b.txt"), "other");
    let refusal = rig.ledger().send(&actor(), amend).unwrap_err();
    assert_eq!(refusal.message(), "/inputs/all/0 holds a file, and cannot become text");
}

#[tokio::test]
async fn an_amendment_reaches_the_command_through_an_index_a_part_or_a_twin() {
    let (first, topic) = ("${{ steps.a.output.l[0] }}", "${{ steps.a.output.t }}");
    for (with, read, places) in [
        (json!({"v": first}), first, &["/inputs/v"][..]),
        (json!({"v": {"k": [topic]}}), topic, &["/inputs/v/k/0"]),
        (json!({"u": topic, "v": topic}), topic, &["/inputs/u", "/inputs/v"]),
        (json!({"u": "${{ steps.a.output }}", "v": topic}), topic, &["/inputs/u/t", "/inputs/v"]),
    ] {
        let rig = Rig::new();
        let a = json!({"worker": "echo", "with": {"l": ["old", "second"], "t": "old"}});
        let run = ["echo", read, "${{ steps.a.output.l[1] }}"];
        let b = json!({"needs": "a", "approval": "required", "with": with, "run": run});
        rig.run(&format!("steps: {}", json!({"a": a, "b": b}))).await;
        let amend = |places: &[&str]| {
            let set = places.iter().map(|place| ((*place).to_owned(), json!("new"))).collect();
            let edit = Edit::Fields { set, unset: Vec::new() };
            rig.ledger().send(&actor(), Command::append(&id("r.b.1"), "materializer", 1, edit, "newer"))
        };
        if let [one, _] = places {
            assert!(amend(&[one]).unwrap_err().message().contains("reads them as one value"));
        }
        amend(places).unwrap();
        rig.approve("r.b.1");
        assert_eq!(rig.resume(Resume::default()).await.steps["b"].output["text"], "new second", "{with}");
    }
}
