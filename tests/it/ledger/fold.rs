//! A plain fold of the log's files, which uses none of the ledger's code, and every query compared with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use jobledger::Code;
use jobledger::ledger::{At, Filter, Ledger, Listing};
use jobledger::value::{Time, to_value};
use serde_json::{Value, json};

use super::properties::model::{leaves, pointer_of, same};
use super::{files_in, id, refused};

pub struct Fold {
    /// Each line of the log, with its large values put back.
    pub events: Vec<Value>,
    /// Each job's state after each of its events.
    jobs: BTreeMap<String, Vec<State>>,
}

#[derive(Clone, Default)]
struct State {
    position: u64,
    at: Time,
    revision: u64,
    phase: Value,
    approval: Value,
    snapshots: Vec<Value>,
    contract: Value,
    /// The position of the last event that changed each leaf.
    blame: BTreeMap<String, u64>,
}

/// Checks every query on every job against the log's files.
pub fn assert_equals_fold(ledger: &Ledger) {
    Fold::of(ledger).check(ledger, 1);
}

impl Fold {
    pub fn of(ledger: &Ledger) -> Self {
        let mut fold = Self { events: Vec::new(), jobs: BTreeMap::new() };
        // A database's bytes are read from a copy.
        let copy = ledger.database().map(|_| tempfile::tempdir().unwrap());
        let copied = copy.as_ref().map(|copy| ledger.backup(copy).unwrap().ledger);
        let folder = copied.map_or(ledger.folder().to_owned(), std::path::PathBuf::from);
        let files = files_in(&folder.join("log"));
        for file in files.iter().filter(|file| file.extension().is_some_and(|end| end == "jsonl")) {
            for line in fs::read_to_string(file).unwrap().trim_end_matches('\t').lines() {
                let mut event: Value = serde_json::from_str(line).unwrap();
                for (place, sha256) in event["large"].as_object().cloned().unwrap_or_default() {
                    let bytes = fs::read(folder.join("artifacts").join(sha256.as_str().unwrap()));
                    *event["content"].pointer_mut(&place).unwrap() =
                        serde_json::from_slice(&bytes.unwrap()).unwrap();
                }
                if let Some(job) = event["stream"].as_str().unwrap().strip_prefix("job/") {
                    let states = fold.jobs.entry(job.to_owned()).or_default();
                    states.push(states.last().cloned().unwrap_or_default().after(&event));
                }
                fold.events.push(event);
            }
        }
        fold
    }

    /// Compares the queries. Within a long history it looks at every `stride`th revision, and some moments.
    pub fn check(&self, ledger: &Ledger, stride: usize) {
        assert_eq!(ledger.position().unwrap(), self.events.len() as u64);
        for (job, states) in &self.jobs {
            let stride = if states.len() > 64 { stride } else { 1 };
            for revision in (1..=states[states.len() - 1].revision).rev().step_by(stride) {
                self.last(job, |state| state.revision == revision).check(ledger, job, At::Revision(revision));
            }
            for state in states.iter().step_by(if states.len() > 64 { stride.max(9) } else { 1 }) {
                self.check_past(ledger, job, state);
            }
            self.check_job(ledger, job);
        }
        self.check_list(ledger);
    }

    /// Compares a search, read `limit` events at a time in each direction.
    pub fn check_log(&self, ledger: &Ledger, filter: &Filter, limit: usize) {
        let mut expected: Vec<_> = self.events.iter().filter(|event| matches(filter, event)).collect();
        for newest_first in [false, true] {
            let mut filter = Filter { limit: Some(limit), newest_first, ..filter.clone() };
            let mut found = Vec::new();
            loop {
                let page = ledger.log(&filter).unwrap();
                assert!(page.events.len() <= limit);
                found.extend(page.events);
                let Some(next) = page.next else { break };
                *if newest_first { &mut filter.before } else { &mut filter.after } = Some(next);
            }
            let positions: Vec<_> = expected.iter().map(|event| position(event)).collect();
            assert_eq!(found.iter().map(|event| event.position).collect::<Vec<_>>(), positions, "{filter:?}");
            for (event, line) in found.iter().zip(&expected) {
                assert_eq!(to_value(&event.hash), line["hash"]);
                assert_eq!(to_value(&event.content), line["content"]);
            }
            expected.reverse();
        }
    }

    fn last(&self, job: &str, is_included: impl Fn(&State) -> bool) -> &State {
        self.jobs[job].iter().rfind(|state| is_included(state)).unwrap()
    }

    fn check_past(&self, ledger: &Ledger, job: &str, state: &State) {
        state.check(ledger, job, At::Position(state.position));
        self.last(job, |other| other.at <= state.at).check(ledger, job, At::Time(state.at));
    }

    fn check_job(&self, ledger: &Ledger, job: &str) {
        let states = &self.jobs[job];
        let (first, middle, latest) = (&states[0], &states[states.len() / 2], &states[states.len() - 1]);
        latest.check(ledger, job, At::Latest);
        let too_early =
            At::Time(Time::from_micros(states.iter().map(|state| state.at.micros()).min().unwrap() - 1));
        for at in [At::Revision(0), At::Revision(latest.revision + 1), too_early] {
            refused(ledger.job_at(&id(job), at), Code::UnknownRevision);
        }
        for kind in ["approval", "queue", "start", "finish"] {
            let at = kind.parse().unwrap();
            match latest.snapshots.iter().rfind(|snapshot| snapshot["kind"] == kind) {
                Some(pin) => self.last(job, |state| state.position == position(pin)).check(ledger, job, at),
                None => drop(refused(ledger.job_at(&id(job), at), Code::UnknownRevision)),
            }
        }
        for (from, to) in [(first, latest), (latest, middle)] {
            check_diff(ledger, job, from, to);
            self.check_blame(ledger, job, to);
        }
    }

    fn check_blame(&self, ledger: &Ledger, job: &str, state: &State) {
        let blamed = ledger.blame(&id(job), At::Position(state.position)).unwrap();
        let found: BTreeMap<_, _> = blamed.iter().map(|field| (field.path.clone(), field.position)).collect();
        assert_eq!(found, state.blame, "blame of {job}");
        for field in blamed {
            assert_eq!(Some(&field.value), state.contract.pointer(&field.path));
            let (told, event) = (to_value(&field), &self.events[field.position as usize - 1]);
            for key in ["revision", "actor", "layer", "reason", "at"] {
                assert_eq!(told[key], event[key]);
            }
        }
    }

    pub fn check_list(&self, ledger: &Ledger) {
        let mut jobs: Vec<_> = self.jobs.iter().collect();
        jobs.sort_by_key(|(_, states)| states[0].position);
        let filters: [fn(&str, &str) -> bool; 3] =
            [|_, _| true, |phase, _| phase == "draft", |_, approval| approval == "valid"];
        for keep in filters {
            let latest = jobs.iter().map(|(job, states)| (job, states.last().unwrap()));
            let kept = latest.filter(|(_, s)| keep(s.phase.as_str().unwrap(), s.approval.as_str().unwrap()));
            let mut expected: Vec<_> =
                kept.map(|(job, s)| json!([job, s.revision, s.phase, s.approval, s.at])).collect();
            for newest_first in [false, true] {
                let mut listing =
                    Listing { limit: Some(1 + jobs.len() / 3), newest_first, ..Listing::default() };
                let mut found = Vec::new();
                loop {
                    let page =
                        ledger.jobs(&listing, |phase, approval| keep(phase.name(), approval.name())).unwrap();
                    let Some(last) = page.last() else { break };
                    *if newest_first { &mut listing.before } else { &mut listing.after } =
                        Some(last.created_position);
                    found.extend(
                        page.iter().map(|j| {
                            json!([j.job_id, j.contract_revision, j.phase, j.approval, j.updated_at])
                        }),
                    );
                }
                assert_eq!(found, expected);
                expected.reverse();
            }
        }
    }
}

impl State {
    fn after(mut self, event: &Value) -> Self {
        (self.position, self.at) = (position(event), time(event));
        self.revision = event["revision"].as_u64().unwrap();
        self.phase = event.get("phase").cloned().unwrap_or(self.phase);
        self.approval = event.get("approval").cloned().unwrap_or(self.approval);
        let (before, content) = (leaves(&self.contract), &event["content"]);
        let mut pin = |kind: &str| {
            self.snapshots.push(json!({
                "kind": kind, "revision": self.revision, "sha256": content["sha256"], "position": self.position,
                "actor": event["actor"], "reason": event["reason"], "at": event["at"],
            }))
        };
        match event["type"].as_str().unwrap() {
            "approved" => pin("approval"),
            "queued" => pin("queue"),
            "started" => pin("start"),
            "finished" => pin("finish"),
            "created" => self.contract = content["contract"].clone(),
            "changed" => {
                let patch: json_patch::Patch = serde_json::from_value(content["patch"].clone()).unwrap();
                json_patch::patch(&mut self.contract, &patch).unwrap();
                self.contract["contract_revision"] = self.revision.into();
            }
            _ => {}
        }
        let blame = leaves(&self.contract).into_iter().map(|(place, leaf)| {
            let (path, is_kept) =
                (pointer_of(&place), before.get(&place).is_some_and(|old| same(old, &leaf)));
            let position = self.blame.get(&path).copied().filter(|_| is_kept);
            (path, position.unwrap_or(self.position))
        });
        self.blame = blame.filter(|(path, _)| path != "/job_id" && path != "/contract_revision").collect();
        self
    }

    #[track_caller]
    fn check(&self, ledger: &Ledger, job: &str, at: At) {
        let found = ledger.job_at(&id(job), at).unwrap();
        let status = &found.status;
        assert_eq!(**found.contract().unwrap(), self.contract, "{job} at {at:?}");
        assert_eq!(
            json!([status.position, status.contract_revision, status.phase, status.approval.state]),
            json!([self.position, self.revision, self.phase, self.approval]),
            "{job} at {at:?}"
        );
        assert_eq!(to_value(&status.snapshots), json!(self.snapshots), "{job} at {at:?}");
    }
}

/// Each listed change is a real one, and together they lead from one contract to the other.
fn check_diff(ledger: &Ledger, job: &str, from: &State, to: &State) {
    let changes = ledger.diff(&id(job), At::Position(from.position), At::Position(to.position)).unwrap();
    let (mut contract, mut paths) = (from.contract.clone(), BTreeSet::new());
    for change in changes {
        assert!(paths.insert(change.path.clone()));
        assert_eq!(change.before.as_ref(), from.contract.pointer(&change.path));
        let op = match (&change.before, &change.after) {
            (Some(before), Some(after)) => (!same(before, after)).then_some("replace").unwrap(),
            (None, _) => "add",
            (_, None) => "remove",
        };
        let operation = json!({"op": op, "path": change.path, "value": change.after});
        json_patch::patch(&mut contract, &[serde_json::from_value(operation).unwrap()]).unwrap();
    }
    contract["contract_revision"] = to.revision.into();
    assert!(same(&contract, &to.contract), "{contract} should be {}", to.contract);
}

fn matches(filter: &Filter, event: &Value) -> bool {
    let paths = event["paths"].as_array().into_iter().flatten();
    let mut paths = paths.map(|path| format!("{}/", path.as_str().unwrap()));
    filter.id.as_ref().is_none_or(|job| event["stream"] == format!("job/{job}"))
        && filter.actor.as_ref().is_none_or(|actor| event["actor"] == *actor)
        && filter.layer.as_ref().is_none_or(|layer| event["layer"] == *layer)
        && filter.kind.is_none_or(|kind| event["type"] == kind.name())
        && filter.field.as_ref().is_none_or(|field| paths.any(|path| path.starts_with(&format!("{field}/"))))
        && filter.since.is_none_or(|since| time(event) >= since)
        && filter.until.is_none_or(|until| time(event) <= until)
        && filter.after.is_none_or(|after| position(event) > after)
        && filter.before.is_none_or(|before| position(event) < before)
}

fn position(event: &Value) -> u64 {
    event["position"].as_u64().unwrap()
}

pub fn time(event: &Value) -> Time {
    event["at"].as_str().unwrap().parse().unwrap()
}
