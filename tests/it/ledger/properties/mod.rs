//! What holds for any policy and any sequence of commands.
//!
//! Seeds are fixed. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore further.

pub mod model;
mod play;
mod script;
mod terms;

use std::collections::{BTreeMap, BTreeSet};

use jobledger::contract::{Action, ApprovalState, EventType, Phase, SnapshotKind, Status};
use jobledger::ledger::{At, Filter, Ledger};
use jobledger::value::Digest;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::fold::{Fold, time};
use super::id;
use model::{Policy, is_placeholder, leaves, pointer_of, same, touched};
use play::{Played, play};

fn seeded(seed: u64, cases: u32) -> ProptestConfig {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(seed), None);
    ProptestConfig {
        cases,
        rng_seed,
        failure_persistence,
        max_shrink_iters: 400,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(1, 96))]

    #[test]
    fn every_reply_is_the_models(script in script::short()) {
        let played = play(&script);
        let mut model = played.model.clone();
        for moment in &played.moments {
            let commands = &moment.commands;
            model.now_micros = moment.now.micros();
            model.expiries_met = 0;
            match (model.commit(&moment.policy, moment.actor, commands), &moment.result) {
                (Ok(replies), Ok(committed)) => {
                    for ((job, _), written) in replies.iter().zip(&committed.writes) {
                        assert_status(written.status.as_ref().unwrap(), job);
                    }
                    let recorded = replies.iter().filter(|(_, is_recorded)| *is_recorded).count();
                    assert_eq!(moment.events_added, recorded as u64 + model.expiries_met, "{commands:?}");
                }
                (Err(codes), Err(error)) if codes.contains(&error.code()) => {
                    assert_eq!((moment.events_added, &moment.after), (0, &moment.before));
                }
                (expected, found) => panic!("{commands:?}\non {:?}\nmodel: {expected:?}\nledger: {found:?}", moment.before),
            }
            for (name, seen) in &moment.after {
                assert_status(&seen.status, &model.jobs[name]);
                assert!(same(&seen.contract, &model.jobs[name].contract), "{seen:?} after {commands:?}");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(2, 32))]

    #[test]
    fn no_layer_changes_a_field_that_it_does_not_own(script in script::short()) {
        let played = play(&script);
        for (command, before, after) in played.steps() {
            for path in touched(&before.contract, &after.contract) {
                let layer = command.layer.as_deref().unwrap();
                assert!(before.policy.allows(layer, &path, &before.contract, &after.contract), "{layer} changed {path}");
            }
        }
        let creations = played.moments.iter().filter(|moment| moment.before.is_empty() && moment.commands.len() == 1);
        for job in creations.flat_map(|moment| moment.after.values()) {
            for (place, leaf) in leaves(&job.contract) {
                let path = pointer_of(&place);
                let is_ledgers = path == "/job_id" || path == "/contract_revision";
                let is_own = job.policy.owner(&path) == Some(job.policy.transition("create"));
                assert!(is_ledgers || is_own || is_placeholder(&leaf), "creation wrote {path}");
            }
        }
    }

    #[test]
    fn a_job_that_needs_approval_runs_only_what_was_approved(script in script::short()) {
        let played = play(&script);
        let mut gated = BTreeSet::new();
        for (name, job) in played.moments.iter().flat_map(|moment| &moment.after) {
            let has_started = job.status.snapshots.iter().any(|pinned| pinned.kind == SnapshotKind::Start);
            // What a policy leaves uncovered can still change after the start, when no rule looks at it any more.
            let mut judged = job.contract.clone();
            if has_started {
                judged = contract_at(&played.desk.ledger, name, At::Snapshot(SnapshotKind::Start));
            }
            if played.model.needs_approval(&job.policy, &judged) {
                gated.insert(name);
            }
            if has_started && gated.contains(name) {
                let approved = contract_at(&played.desk.ledger, name, At::Snapshot(SnapshotKind::Approval));
                assert_eq!(job.status.approval.state, ApprovalState::Valid);
                assert!(!changes_covered(&job.policy, &approved, &job.contract), "{approved} became {job:?}");
            }
        }
    }

    #[test]
    fn a_change_voids_an_approval_exactly_if_it_is_covered(script in script::short()) {
        let played = play(&script);
        for (command, before, after) in played.steps().filter(|(_, before, _)| !before.is_overdue) {
            let Action::Append { .. } = command.action else { continue };
            let (was, is) = (&before.status, &after.status);
            if !changes_covered(&before.policy, &before.contract, &after.contract) {
                assert_eq!(is.phase, was.phase);
                let rules = |seen: &play::Seen| played.model.rules(&seen.policy, &seen.contract);
                // An uncovered input can still bring another rule to bear.
                if rules(before) == rules(after) {
                    assert_eq!(is.approval, was.approval);
                }
            } else if matches!(was.approval.state, ApprovalState::Valid | ApprovalState::Stale) {
                assert_eq!((is.approval.state, is.phase), (ApprovalState::Stale, Phase::Draft));
            }
        }
    }

    #[test]
    fn the_revision_advances_exactly_on_real_changes(script in script::short()) {
        let played = play(&script);
        for (command, before, after) in played.steps() {
            let asked = match &command.action {
                Action::Append { edit, .. } => played.model.pinned(model::edited(&before.contract, edit).unwrap()),
                _ => before.contract.clone(),
            };
            let is_real = !touched(&before.contract, &asked).is_empty();
            assert_eq!(after.status.contract_revision, before.status.contract_revision + u64::from(is_real));
            assert_eq!(after.contract["contract_revision"], after.status.contract_revision);
            assert_eq!(touched(&asked, &after.contract), BTreeSet::new());
        }
    }

    #[test]
    fn snapshots_never_change(script in script::short()) {
        let played = play(&script);
        let (ledger, mut pinned) = (played.desk.site.handle(), BTreeMap::new());
        for (_, before, after) in played.steps() {
            let added = after.status.snapshots.strip_prefix(&before.status.snapshots[..]).unwrap();
            pinned.extend(added.iter().map(|snapshot| (snapshot.position, (snapshot, after))));
        }
        for (snapshot, then) in pinned.into_values() {
            let job = &then.status.job_id;
            assert!(ledger.job(job).unwrap().status.snapshots.contains(snapshot));
            assert_eq!(contract_at(&ledger, job.as_str(), At::Revision(snapshot.revision)), then.contract);
            let canonical = serde_json_canonicalizer::to_vec(&then.contract).unwrap();
            assert_eq!(snapshot.sha256, Some(Digest::of(canonical)));
        }
    }
}

proptest! {
    #![proptest_config(seeded(3, 16))]

    #[test]
    fn every_query_equals_a_fold_of_the_log(script in script::short(), searches in searches()) {
        check_queries(play(&script), &searches);
    }
}

proptest! {
    #![proptest_config(seeded(4, 2))]

    #[test]
    fn every_query_equals_a_fold_of_a_long_log(script in script::long(), searches in searches()) {
        check_queries(play(&script), &searches);
    }
}

/// A filter whose job and bounds are picked from the log that it meets.
#[derive(Clone, Debug)]
struct Search {
    filter: Filter,
    job: Option<Index>,
    bounds: [Option<Index>; 4],
    pages: usize,
}

fn searches() -> impl Strategy<Value = Vec<Search>> {
    let sometimes =
        |texts: &[&'static str]| prop::option::weighted(0.25, select(texts.to_vec()).prop_map(str::to_owned));
    let fields =
        ["", "/inputs", "/inputs/a", "/inputs/a/0/a", "/dispatch/0", "/audit/count1", "/audit/count"];
    let kind = prop::option::weighted(0.2, select(&[EventType::Changed, EventType::Approved][..]));
    let filter = (sometimes(script::ACTORS), sometimes(script::LAYERS), sometimes(&fields), kind)
        .prop_map(|(actor, layer, field, kind)| Filter { actor, layer, field, kind, ..Filter::default() });
    let bounds = prop::array::uniform4(prop::option::weighted(0.25, any::<Index>()));
    let search = (filter, any::<Option<Index>>(), bounds, 1..8usize)
        .prop_map(|(filter, job, bounds, pages)| Search { filter, job, bounds, pages });
    prop::collection::vec(search, 18)
}

/// Asks both live handles, then a new one that starts from the index, then one that has none.
fn check_queries(Played { desk, other_handle, .. }: Played, searches: &[Search]) {
    let fold = Fold::of(&desk.ledger);
    let times: Vec<_> = fold.events.iter().map(time).collect();
    let is_small_step_back =
        |pair: &[jobledger::value::Time]| (1..=10_000_000).contains(&(pair[0].micros() - pair[1].micros()));
    assert!(
        !times.windows(2).any(is_small_step_back),
        "a clock that is slightly behind repeats the last time"
    );
    let check = |ledger: &Ledger, stride, searches: &[Search]| {
        fold.check(ledger, stride);
        for search in searches {
            fold.check_log(ledger, &search.on(&fold.events), fold.events.len().div_ceil(search.pages * 2));
        }
    };
    check(&desk.ledger, 17, &searches[..4]);
    check(&other_handle, 19, &searches[4..8]);
    drop(other_handle);
    let desk = desk.reopen();
    check(&desk.ledger, 1, &searches[8..14]);
    let site = desk.close();
    site.delete_index();
    check(&site.handle(), 23, &searches[14..]);
    assert_eq!(site.handle().verify().unwrap().events, fold.events.len() as u64);
}

impl Search {
    fn on(&self, events: &[Value]) -> Filter {
        let jobs: Vec<_> =
            events.iter().filter_map(|event| event["stream"].as_str()?.strip_prefix("job/")).collect();
        let [since, until, after, before] = self.bounds;
        let (at, position) =
            (|pick: Index| time(pick.get(events)), |pick: Index| pick.index(events.len()) as u64);
        Filter {
            id: self.job.map(|pick| id(jobs[pick.index(jobs.len())])),
            since: since.map(at),
            until: until.map(at),
            after: after.map(position),
            before: before.map(position),
            ..self.filter.clone()
        }
    }
}

#[track_caller]
fn assert_status(status: &Status, job: &model::Job) {
    let snapshots: Vec<_> = status.snapshots.iter().map(|pinned| (pinned.kind, pinned.revision)).collect();
    assert_eq!(
        json!([status.contract_revision, status.phase, status.approval.state, snapshots]),
        json!([job.revision, job.phase, job.approval, job.snapshots])
    );
    let approval = &status.approval;
    assert_eq!(approval.due.map(|due| due.micros()), job.due_micros, "{approval:?}");
    assert_eq!(approval.terms.is_some(), job.terms != terms::Terms::default(), "{approval:?}");
    if let Some(terms) = &approval.terms {
        let approvers: Vec<_> = approval.given.iter().map(|given| &given.actor).collect();
        assert_eq!(
            json!([terms.groups, terms.count, approvers]),
            json!([job.terms.groups, job.terms.further + 1, job.approvers])
        );
    }
}

fn contract_at(ledger: &Ledger, job: &str, at: At) -> Value {
    Value::clone(ledger.job_at(&id(job), at).unwrap().contract().unwrap())
}

fn changes_covered(policy: &Policy, before: &Value, after: &Value) -> bool {
    touched(before, after).iter().any(|path| policy.covers(path))
}
