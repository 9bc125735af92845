//! Jobs that stay open and keep changing, so that an index from the wrong moment gives wrong answers.

use serde_json::json;

use super::Dice;
use crate::contract::{Action, Actor, Command, EventType, Id, Job, Phase, RunState, SnapshotKind};
use crate::ledger::{Commit, Ledger, RunWrite, Write};
use crate::value::Edit;
use crate::{Code, Result};

/// They sort far apart, so that they land in different packs. The last belongs to the run.
const JOBS: [&str; 3] = ["a", "k", "z"];
const QUEUES: [&str; 2] = ["paint", "print"];
const RUN: &str = "run";

#[derive(Default)]
pub(super) struct OpenJobs {
    /// For each job, the position of its latest event that was acknowledged or read.
    known: [u64; JOBS.len()],
}

impl OpenJobs {
    /// Creates, queues, moves or withdraws one of the jobs, and may lengthen its history past a chunk.
    pub fn change_one(&mut self, ledger: &Ledger, actor: &Actor, dice: &mut Dice) -> Result<()> {
        let number = dice.below(JOBS.len() as u64) as usize;
        let id = Id::new(JOBS[number])?;
        let run_id = if number == JOBS.len() - 1 { Some(Id::new(RUN)?) } else { None };
        let job = self.read(ledger, number)?;
        let mut commit = Commit::new(actor);
        if job.is_none() {
            if let Some(run_id) = &run_id {
                commit.push(run_write(run_id, EventType::RunStarted, 0));
            }
            let create = Action::Create { contract: json!({"capability": "c"}), run_id: run_id.clone() };
            commit.push(Command::new(&id, create, "new"));
        }
        let mut revision = job.as_ref().map_or(1, Job::revision);
        let mut change = |commit: &mut Commit, layer, path: &str, value: &str| {
            let edit = Edit::set(path, json!({"queue": value, "revision": revision}));
            commit.push(Command::append(&id, layer, revision, edit, "edit"));
            revision += 1;
            revision
        };
        let dispatched = change(&mut commit, "dispatcher", "/dispatch", dice.pick(&QUEUES));
        if job.is_none_or(|job| job.status.phase == Phase::Draft) {
            commit.push(Command::new(&id, Action::Approve { revision: dispatched, overrule: false }, "fine"));
            commit.push(Command::new(&id, Action::Queue, "go"));
        } else if dice.one_in(2) {
            change(&mut commit, "materializer", "/inputs", "");
        }
        for _ in 0..dice.pick(&[0, 0, 1, 12, 64]) {
            change(&mut commit, "runner", "/audit/note", "");
        }
        if let Some(run_id) = run_id.filter(|_| dice.one_in(2)) {
            commit.push(run_write(&run_id, EventType::RunDecided, dice.pick(&[0, self.known[number]])));
        }
        let committed = ledger.commit(commit)?;
        let last = committed.events().filter(|event| event.job_id().is_some()).last();
        self.known[number] = last.unwrap().position;
        Ok(())
    }

    /// No job has gone back, each past revision can be read, and the queues agree with the jobs.
    pub fn check(&mut self, ledger: &Ledger) -> Result<()> {
        let mut offers = Vec::new();
        for number in 0..JOBS.len() {
            let Some(job) = self.read(ledger, number)? else { continue };
            let middle = job.revision().div_ceil(2);
            assert_eq!(ledger.job_at(job.id(), crate::ledger::At::Revision(middle))?.revision(), middle);
            if job.status.phase == Phase::Queued {
                let queue = job.contract()?["dispatch"]["queue"].as_str().unwrap().to_owned();
                offers.push((queue, (job.snapshot(SnapshotKind::Queue).unwrap().position, job.id().clone())));
            }
        }
        offers.sort();
        let mut found = Vec::new();
        for queue in QUEUES {
            let jobs = ledger.offers(queue, 0, usize::MAX)?.jobs;
            found.extend(jobs.into_iter().map(|offer| (queue.to_owned(), offer)));
        }
        assert_eq!(found, offers);
        Ok(())
    }

    fn read(&mut self, ledger: &Ledger, number: usize) -> Result<Option<Job>> {
        let job = match ledger.job(&Id::new(JOBS[number])?) {
            Err(error) if error.code() == Code::UnknownJob => None,
            job => Some(job?),
        };
        let position = job.as_ref().map_or(0, |job| job.status.position);
        assert!(position >= self.known[number], "{} went back to {position}", JOBS[number]);
        self.known[number] = position;
        Ok(job)
    }
}

fn run_write(run_id: &Id, kind: EventType, read: u64) -> Write {
    Write::Run(RunWrite {
        run_id: run_id.clone(),
        expected_revision: (kind == EventType::RunStarted).then_some(0),
        kind,
        state: Some(RunState::Waiting),
        layer: "dispatcher".into(),
        reason: "step".into(),
        content: json!({"read": read}),
        key: None,
    })
}
