//! Offers, leased jobs and awake runs, against a plain reading of the log's files.

use std::collections::BTreeMap;

use jobledger::contract::{Action, Command, EventType, Id, Lease, Phase, RunState, SnapshotKind};
use jobledger::ledger::{Commit, Ledger, RunWrite, Strays, Write};
use jobledger::value::Edit;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::fold::Fold;
use super::{Desk, actor, id, succeed};

/// The last two are one queue, written in two ways.
const QUEUES: [&str; 4] = ["paint", "print", "gpu1", "ｇｐｕ１"];

fn new_desk() -> Desk {
    let desk = Desk::new();
    desk.set_policy(json!({"approval": {"default": "not_required"}})).unwrap();
    desk
}

fn run_write(run: &str, kind: EventType, state: Option<RunState>, read: u64) -> Write {
    Write::Run(RunWrite {
        run_id: id(run),
        expected_revision: (kind == EventType::RunStarted).then_some(0),
        kind,
        state,
        layer: "dispatcher".into(),
        reason: "x".repeat(300),
        content: json!({"read": read}),
        key: None,
    })
}

fn decided(run: &str, state: Option<RunState>, read: u64) -> Write {
    run_write(run, EventType::RunDecided, state, read)
}

fn command(job: &str, action: Action) -> Write {
    Command::new(&id(job), action, "x".repeat(300)).into()
}

fn create(job: &str, run: Option<&str>, capability: &str) -> Write {
    command(job, Action::Create { contract: json!({"capability": capability}), run_id: run.map(id) })
}

fn commit(ledger: &Ledger, writes: impl IntoIterator<Item = Write>) -> jobledger::Result<u64> {
    let commit = writes.into_iter().fold(Commit::new(&actor("aiko")), Commit::with);
    Ok(ledger.commit(commit)?.position)
}

fn awake(ledger: &Ledger) -> Vec<String> {
    ledger.awake_runs().unwrap().iter().map(|run| run.run_id.to_string()).collect()
}

#[test]
fn a_waiting_run_is_awake_until_a_decision_has_read_what_others_wrote() {
    let desk = new_desk();
    let ledger = &desk.ledger;
    let waiting = Some(RunState::Waiting);
    commit(ledger, [run_write("r", EventType::RunStarted, None, 0)]).unwrap();
    assert_eq!(awake(ledger), ["r"]);
    let own = [create("a", Some("r"), "label"), decided("r", waiting, 0), create("b", Some("r"), "label")];
    let read = commit(ledger, own).unwrap();
    assert_eq!(awake(ledger), [""; 0]);

    let cancelled = commit(ledger, [command("a", Action::Cancel)]).unwrap();
    assert_eq!(awake(ledger), ["r"]);
    let run = ledger.awake_run(&id("r")).unwrap().unwrap();
    assert_eq!((run.state, run.position), (RunState::Waiting, cancelled));
    commit(ledger, [create("c", Some("r"), "label"), decided("r", waiting, read)]).unwrap();
    assert_eq!(awake(ledger), ["r"]);
    commit(ledger, [decided("r", None, cancelled)]).unwrap();
    commit(ledger, [decided("r", None, 0)]).unwrap();
    assert_eq!(awake(ledger), [""; 0]);
    assert_eq!(ledger.awake_run(&id("r")).unwrap(), None);
}

#[test]
fn an_erased_run_is_never_awake() {
    let desk = new_desk();
    let start = run_write("r", EventType::RunStarted, None, 0);
    commit(&desk.ledger, [start, decided("r", Some(RunState::Cancelled), 0)]).unwrap();
    desk.ledger.erase(&actor("aiko"), &id("r"), "asked", Strays::Keep).unwrap();
    let Write::Run(reopen) = decided("r", Some(RunState::Running), 0) else { unreachable!() };
    commit(&desk.ledger, [Write::Run(RunWrite { expected_revision: Some(2), ..reopen })]).unwrap();
    assert_eq!(awake(&desk.ledger), [""; 0]);
}

#[test]
fn the_agenda_equals_a_plain_reading_of_the_log() {
    let mut random = StdRng::seed_from_u64(17);
    let mut desk = new_desk();
    desk.declare(json!({"name": "painting", "worker": "paint"}));
    for round in 0..4 {
        // The second handle takes the index ahead of the first one's memory.
        for turn in 0..3 {
            let ledger = if turn == 1 { desk.site.handle() } else { desk.ledger.clone() };
            for _ in 0..450 {
                // Most refusals are for the wrong phase, and change nothing.
                _ = commit(&ledger, random_writes(&ledger, &mut random, round));
            }
        }
        let expected = Agenda::of(&desk.ledger);
        expected.check(&desk.ledger);
        desk = desk.reopen();
        expected.check(&desk.ledger);
        desk.ledger.verify().unwrap();
        if round == 3 {
            assert!(expected.offers.len() == 3 && !expected.leased.is_empty());
            assert!(expected.awake_though_waiting > 0 && expected.parked > 0);
            assert!(desk.site.path("index/db").exists() || desk.ledger.database().is_some());
            let site = desk.close();
            site.delete_index();
            return expected.check(&site.handle());
        }
    }
}

fn random_writes(ledger: &Ledger, random: &mut StdRng, round: u32) -> Vec<Write> {
    let number = random.random_range(0..60 * (round + 1));
    let job = format!("j{number}");
    let run = format!("r{}", number % 40);
    let is_of_run = number % 3 == 0;
    if is_of_run && ledger.run(&id(&run)).unwrap().is_none() {
        return vec![run_write(&run, EventType::RunStarted, None, 0)];
    }
    let Ok(found) = ledger.job(&id(&job)) else {
        return vec![create(&job, is_of_run.then_some(&run), ["label", "painting"][number as usize % 2])];
    };
    let revision = found.revision();
    let change = |layer, edit| Command::append(&id(&job), layer, revision, edit, "x".repeat(300)).into();
    let queue = QUEUES[random.random_range(0..QUEUES.len())];
    let time = "2030-01-01T00:00:00Z";
    let lease = json!({"worker": "aiko", "queue": queue, "length": "1m", "until": time, "deadline": time});
    let mut writes = vec![match random.random_range(0..40) {
        0..=9 => change("dispatcher", Edit::set("/dispatch/queue", queue)),
        10..=12 => change("dispatcher", Edit::set("/dispatch", json!({}))),
        13..=17 => change("materializer", Edit::set("/inputs/take", revision)),
        18..=20 => change("launcher", Edit::set("/launch/claim", lease)),
        21 => change("launcher", Edit::set("/launch", json!({}))),
        22..=35 => command(&job, Action::Queue),
        36..=37 => command(&job, Action::Start { revision }),
        38 => command(&job, succeed()),
        _ => command(&job, Action::Cancel),
    }];
    if is_of_run && random.random_bool(0.6) {
        let states = [RunState::Running, RunState::Interrupted, RunState::Halted];
        let state = states.get(random.random_range(0..12)).copied().unwrap_or(RunState::Waiting);
        let read =
            ledger.position().unwrap().saturating_sub([0, 0, 200, u64::MAX][random.random_range(0..4)]);
        let decision = decided(&run, random.random_bool(0.7).then_some(state), read);
        writes.insert(random.random_range(0..2), decision);
    }
    writes
}

#[derive(Default)]
struct Agenda {
    position: u64,
    offers: BTreeMap<String, Vec<(u64, Id)>>,
    leased: Vec<Id>,
    awake: Vec<String>,
    awake_though_waiting: usize,
    parked: usize,
}

impl Agenda {
    fn of(ledger: &Ledger) -> Self {
        let events = Fold::of(ledger).events;
        let mut agenda = Self { position: events.len() as u64, ..Self::default() };
        for event in &events {
            let name = event["stream"].as_str().unwrap().split_once('/').unwrap_or_default().1;
            if event["type"] == "created" {
                agenda.add_job(ledger, name);
            } else if event["type"] == "run_started" {
                agenda.add_run(&events, name);
            }
        }
        agenda.offers.values_mut().for_each(|offers| offers.sort());
        agenda
    }

    fn add_job(&mut self, ledger: &Ledger, name: &str) {
        let job = ledger.job(&id(name)).unwrap();
        let contract = job.contract().unwrap();
        let mut queue = contract["dispatch"]["queue"].as_str();
        if job.status.run_id.is_none() && contract["capability"].as_str().unwrap().starts_with("painting@") {
            queue = queue.or(Some("paint"));
        }
        if let (Phase::Queued, Some(queue)) = (job.status.phase, queue) {
            let position = job.snapshot(SnapshotKind::Queue).unwrap().position;
            self.offers.entry(queue.replace(QUEUES[3], QUEUES[2])).or_default().push((position, id(name)));
        }
        if job.status.phase == Phase::Started && Lease::of(&job).is_some() {
            self.leased.push(id(name));
        }
    }

    fn add_run(&mut self, events: &[Value], name: &str) {
        let stream = format!("run/{name}");
        let is_decision = |event: &&Value| event["stream"] == stream && event["type"] == "run_decided";
        let decisions = || events.iter().filter(is_decision);
        let read = decisions().map(|event| event["content"]["read"].as_u64().unwrap()).max().unwrap_or(0);
        let has_unread = events
            .split_inclusive(|event| !event["end"].is_null())
            .filter(|commit| !commit.iter().any(|event| is_decision(&event)))
            .flatten()
            .any(|event| event["run_id"] == name && event["position"].as_u64().unwrap() > read);
        match decisions().filter_map(|event| event["state"].as_str()).next_back().unwrap_or("running") {
            "running" => self.awake.push(name.to_owned()),
            "waiting" if has_unread => {
                self.awake.push(name.to_owned());
                self.awake_though_waiting += 1;
            }
            "waiting" => self.parked += 1,
            _ => {}
        }
    }

    fn check(&self, ledger: &Ledger) {
        for queue in QUEUES.into_iter().chain(["unused"]) {
            let expected = self.offers.get(&queue.replace(QUEUES[3], QUEUES[2])).cloned().unwrap_or_default();
            assert_eq!(ledger.offers(queue, 0, usize::MAX).unwrap().jobs, expected);
            let mut after = 0;
            for page in expected.chunks(3).chain([&[][..]]) {
                let found = ledger.offers(queue, after, 3).unwrap();
                assert_eq!((&found.jobs[..], found.position), (page, self.position));
                after = page.last().map_or(after, |(position, _)| *position);
            }
        }
        let timed: Vec<_> = ledger.timed_jobs().unwrap().into_iter().map(|job| job.job_id).collect();
        assert_eq!(timed, self.leased);
        assert_eq!(awake(ledger), self.awake);
    }
}
