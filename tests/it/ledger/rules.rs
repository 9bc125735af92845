//! The rules as stories. The numbers are those of docs/rules.md.

use jobledger::contract::{ApprovalState, EventType, Phase, SnapshotKind};
use jobledger::ledger::{At, Filter, RunWrite};
use jobledger::value::{Digest, to_value};

use super::*;

fn set_topic(desk: &Desk, topic: &str) -> Result<Status> {
    desk.edit("j", "materializer", Edit::set("/inputs/topic", topic))
}

fn standing(status: Result<Status>) -> (Phase, ApprovalState) {
    status.map(|status| (status.phase, status.approval.state)).unwrap()
}

#[test]
fn rule_1_a_change_says_who_as_what_why_and_on_which_revision() {
    let desk = Desk::with_job();
    let change = |reason| Command::append(&id("j"), "runner", 1, Edit::set("/audit/tokens", 5), reason);
    refused(desk.send(change(" \n\u{3000}")), Code::BlankReason);
    desk.send(change("measured")).unwrap();
    let event = to_value(desk.ledger.log(&Filter::of(&id("j"))).unwrap().events.last().unwrap());
    let told = ["actor", "authenticated", "layer", "reason", "expected_revision", "revision", "paths"];
    assert_eq!(
        json!(told.map(|key| &event[key])),
        json!(["aiko", false, "runner", "measured", 1, 2, ["/audit/tokens"]])
    );
}

#[test]
fn rule_2_a_conflict_says_what_changed_since_and_by_whom() {
    let desk = Desk::with_job();
    let change = |layer, path| Command::append(&id("j"), layer, 1, Edit::set(path, "x"), "moved");
    desk.ledger.send(&actor("ben"), change("launcher", "/launch/host")).unwrap();
    let error = refused(desk.send(change("runner", "/audit/note")), Code::RevisionConflict);
    let told = "j is at revision 2, not 1; in revision 2, ben as launcher changed /launch/host (moved)";
    assert_eq!((error.message(), error.field("current_revision")), (told, Some(&json!(2))));
}

#[test]
fn rule_2_an_edited_copy_of_an_old_revision_is_a_conflict() {
    let desk = Desk::with_job();
    let mut copy = desk.contract("j");
    set_topic(&desk, "moons").unwrap();
    copy["inputs"]["minutes"] = json!(12);
    refused(desk.edit("j", "materializer", Edit::Replace(copy)), Code::RevisionConflict);
}

#[test]
fn rule_3_shifting_a_list_touches_everything_that_moves() {
    let desk = Desk::new();
    let fields = json!({"/tasks": {"owner": "materializer"}, "/tasks/*/state": {"owner": "runner"}});
    desk.set_policy(json!({"fields": fields})).unwrap();
    desk.create("j", json!({"tasks": [{"name": "a"}, {"name": "b"}]})).unwrap();
    desk.edit("j", "runner", Edit::set("/tasks/1/state", "done")).unwrap();
    let shift = Edit::Patch(json!([{"op": "remove", "path": "/tasks/0"}]));
    let error = refused(desk.edit("j", "materializer", shift), Code::NotOwner);
    let told =
        "materializer may not change /tasks/0/state (owned by runner), /tasks/1/state (owned by runner)";
    assert_eq!(error.message(), told);
}

#[test]
fn rule_3_creation_may_leave_only_placeholders_for_other_layers() {
    let desk = Desk::new();
    refused(desk.create("j", json!({"capability": "label", "audit": {"tokens": 0}})), Code::NotOwner);
    refused(desk.create("j", json!({"capability": "label", "typo": null})), Code::NotOwner);
    refused(desk.create("j", json!({"capability": "label", "contract_revision": 7})), Code::NotOwner);
    desk.create("j", json!({"capability": "label", "audit": {"tokens": null, "runs": []}})).unwrap();
}

#[test]
fn rule_4_numbers_compare_by_value_and_empties_differ() {
    let desk = Desk::with_job();
    let revisions = [json!(1), json!(1.0), json!(null), json!([]), json!({}), json!({})]
        .map(|value| desk.edit("j", "runner", Edit::set("/audit/x", value)).unwrap().contract_revision);
    assert_eq!(revisions, [2, 2, 3, 4, 5, 5]);
}

#[test]
fn rule_5_each_step_pins_the_contract_as_it_stood() {
    let desk = Desk::with_job();
    let steps = [approve(1), Action::Queue, Action::Start { revision: 1 }, succeed()];
    let mut expected = Vec::new();
    for ((step, kind), revision) in steps.into_iter().zip(SnapshotKind::ALL).zip(2..) {
        desk.edit("j", "runner", Edit::set("/audit/step", kind.name())).unwrap();
        expected.push((*kind, revision, Some(Digest::of_json(&desk.contract("j")))));
        desk.act("j", step).unwrap();
    }
    let pinned = desk.status("j").snapshots.into_iter().map(|pin| (pin.kind, pin.revision, pin.sha256));
    assert_eq!(pinned.collect::<Vec<_>>(), expected);
    assert_eq!(desk.ledger.job_at(&id("j"), At::Snapshot(SnapshotKind::Queue)).unwrap().revision(), 3);
}

#[test]
fn rule_6_a_start_may_miss_only_uncovered_changes() {
    let desk = Desk::with_job();
    set_topic(&desk, "moons").unwrap();
    desk.queue("j");
    desk.edit("j", "dispatcher", Edit::set("/dispatch/queue", "night")).unwrap();
    refused(desk.act("j", Action::Start { revision: 1 }), Code::RevisionConflict);
    refused(desk.act("j", Action::Start { revision: 4 }), Code::UnknownRevision);
    assert_eq!(desk.act("j", Action::Start { revision: 2 }).unwrap().snapshots[2].revision, 3);
}

#[test]
fn rule_7_a_covered_change_voids_the_approval_for_good() {
    let desk = Desk::with_job();
    desk.queue("j");
    let uncovered = desk.edit("j", "launcher", Edit::set("/launch/host", "mini"));
    assert_eq!(standing(uncovered), (Phase::Queued, ApprovalState::Valid));
    assert_eq!(standing(set_topic(&desk, "moons")), (Phase::Draft, ApprovalState::Stale));
    assert_eq!(standing(set_topic(&desk, "tides")), (Phase::Draft, ApprovalState::Stale));
    refused(desk.act("j", Action::Queue), Code::NotApproved);
}

#[test]
fn rule_8_a_job_that_once_needed_approval_always_does() {
    let desk = Desk::new();
    desk.declare(json!({"name": "open", "approval": "not_required"}));
    desk.declare(json!({"name": "gated", "approval": "required"}));
    assert_eq!(standing(desk.create("j", json!({"capability": "open"}))).1, ApprovalState::NotRequired);
    for name in ["gated", "open"] {
        let changed = desk.edit("j", "materializer", Edit::set("/capability", name));
        assert_eq!(standing(changed).1, ApprovalState::Pending);
    }
}

#[test]
fn rule_8_approving_what_was_turned_down_takes_an_overrule_or_a_change() {
    let desk = Desk::with_job();
    desk.act("j", Action::Reject { revision: 1 }).unwrap();
    refused(desk.act("j", approve(1)), Code::OverruleNeeded);
    desk.act("j", Action::Approve { revision: 1, overrule: true }).unwrap();
    desk.act("j", Action::Revoke { approval: None }).unwrap();
    desk.edit("j", "runner", Edit::set("/audit/note", "uncovered")).unwrap();
    refused(desk.act("j", approve(2)), Code::OverruleNeeded);
    set_topic(&desk, "moons").unwrap();
    assert_eq!(standing(desk.act("j", approve(3))).1, ApprovalState::Valid);
}

#[test]
fn rule_8_a_job_keeps_the_approvers_of_the_policy_that_it_was_created_under() {
    let desk = Desk::new();
    desk.set_policy(json!({"approval": {"approvers": ["aiko", "ben"], "separate": true}})).unwrap();
    desk.create("j", json!({"capability": "label"})).unwrap();
    desk.set_policy(json!({})).unwrap();
    let approve_as = |name| desk.ledger.send(&actor(name), Command::new(&id("j"), approve(1), "fine"));
    refused(approve_as("cy"), Code::NotApprover);
    refused(approve_as("aiko"), Code::OwnWork);
    assert_eq!(approve_as("ben").unwrap().approval.actor.as_deref(), Some("ben"));
}

#[test]
fn rule_9_queue_waits_for_the_needs_and_start_checks_the_approval_again() {
    let desk = Desk::with_job();
    desk.create("next", json!({"capability": "label", "needs": ["j"]})).unwrap();
    desk.act("next", approve(1)).unwrap();
    desk.start("j");
    let error = refused(desk.act("next", Action::Queue), Code::NeedsUnmet);
    assert_eq!(error.message(), "next needs j (started)");
    desk.commit([Command::new(&id("j"), succeed(), "done"), Command::new(&id("next"), Action::Queue, "go")])
        .unwrap();
    desk.act("next", Action::Revoke { approval: None }).unwrap();
    refused(desk.act("next", Action::Start { revision: 1 }), Code::NotApproved);
}

#[test]
fn rule_10_a_start_seals_the_covered_fields_and_an_end_seals_everything() {
    let desk = Desk::with_job();
    desk.start("j");
    refused(set_topic(&desk, "moons"), Code::Sealed);
    desk.edit("j", "runner", Edit::set("/audit/tokens", 1)).unwrap();
    desk.act("j", Action::Cancel).unwrap();
    refused(desk.edit("j", "runner", Edit::set("/audit/tokens", 2)), Code::WrongPhase);
    refused(desk.act("j", succeed()), Code::WrongPhase);
    refused(desk.create("j", json!({"capability": "label"})), Code::AlreadyExists);
}

#[test]
fn rule_11_a_retried_start_gets_its_first_answer_after_the_job_has_ended() {
    let desk = Desk::with_job();
    desk.queue("j");
    let start = Command::new(&id("j"), Action::Start { revision: 1 }, "go").with_key("k");
    let first = desk.send(start.clone()).unwrap();
    desk.act("j", succeed()).unwrap();
    let again = desk.commit([start]).unwrap().writes.remove(0);
    assert_eq!((again.repeated, again.status), (true, Some(first)));
}

#[tokio::test]
async fn rule_12_a_commit_applies_whole_and_its_refusal_fails_no_other() {
    let desk = Desk::new();
    let submit = |n: u64| {
        let job = id(&format!("j{n}"));
        let create = Command::create(&job, json!({"capability": "label"}), "new");
        let commit =
            Commit::new(&actor("aiko")).with(create).with(Command::new(&job, approve(1 + n % 2), "fine"));
        desk.ledger.submit(commit)
    };
    for (n, reply) in (0..40).map(submit).collect::<Vec<_>>().into_iter().enumerate() {
        let refused_write =
            reply.await.err().map(|error| (error.write_index(), error.field("index").cloned()));
        assert_eq!(refused_write, (n % 2 == 1).then_some((Some(1), Some(json!(1)))));
    }
    let alone = refused(desk.act("j0", approve(9)), Code::UnknownRevision);
    assert_eq!((alone.write_index(), alone.field("index")), (Some(0), None));
    let jobs = desk.ledger.jobs(&Default::default(), |_, _| true).unwrap().into_iter().map(|job| job.job_id);
    assert_eq!(jobs.collect::<Vec<_>>(), (0..20).map(|n| id(&format!("j{}", 2 * n))).collect::<Vec<_>>());
}

#[test]
fn rule_14_a_contract_asks_for_no_more_than_its_capability_declares() {
    let desk = Desk::new();
    desk.declare(json!({"name": "write", "write_scope": ["out/"]}));
    desk.create("j", json!({"capability": "write"})).unwrap();
    let ask = |scope: &str| desk.edit("j", "materializer", Edit::set("/write_scope", json!([scope])));
    for wider in [".", "/out", "outside", "out/../src"] {
        refused(ask(wider), Code::SchemaViolation);
    }
    ask("out/drafts").unwrap();
}

#[test]
fn an_authenticated_actor_is_held_to_its_roles() {
    let desk = Desk::with_job();
    let worker = Actor::authenticated("worker", ["runner".to_owned()].into()).unwrap();
    let change = |layer, path| Command::append(&id("j"), layer, 1, Edit::set(path, 1), "try");
    refused(desk.ledger.send(&worker, change("materializer", "/inputs/x")), Code::MissingRole);
    refused(desk.ledger.send(&worker, Command::new(&id("j"), approve(1), "try")), Code::MissingRole);
    refused(desk.ledger.set_policy(&worker, Policy::default(), "try"), Code::MissingRole);
    desk.ledger.send(&worker, change("runner", "/audit/x")).unwrap();
}

#[test]
fn the_compiler_fills_and_pins_and_the_pinned_version_judges_every_change() {
    let desk = Desk::new();
    let pin = desk.declare(json!({
        "name": "script",
        "input": {"required": ["topic"], "properties": {"minutes": {"type": "integer", "default": 12}}},
        "output": {"required": ["words"], "type": "object"},
        "files": {"script": "script.md"},
    }));
    refused(desk.create("j", json!({"capability": "script"})), Code::SchemaViolation);
    desk.create("j", json!({"capability": "script", "inputs": {"topic": "tides"}})).unwrap();
    let compiled = json!({
        "job_id": "j", "contract_revision": 1, "capability": pin, "inputs": {"topic": "tides", "minutes": 12},
        "outputs": {"script": {"path": "script.md"}}, "dispatch": {}, "launch": {}, "audit": {},
    });
    assert_eq!(desk.contract("j"), compiled);

    desk.declare(json!({"name": "script"}));
    let error =
        refused(desk.edit("j", "materializer", Edit::set("/inputs/minutes", "x")), Code::SchemaViolation);
    assert!(error.message().starts_with("/inputs/minutes: "), "{error}");
    desk.start("j");
    refused(desk.act("j", succeed()), Code::SchemaViolation);
    let outcome = Outcome { output: Some(json!({"words": 900})), ..Outcome::default() };
    desk.act("j", Action::Finish(outcome.clone())).unwrap();
    assert_eq!(desk.reopen().ledger.outcome(&id("j")).unwrap().as_deref(), Some(&outcome));
}

#[test]
fn a_schema_that_refers_only_to_itself_ends() {
    let desk = Desk::new();
    desk.declare(json!({"name": "loop", "input": {"allOf": [{"$ref": "#"}], "required": ["a"]}}));
    refused(desk.create("j", json!({"capability": "loop"})), Code::SchemaViolation);
}

#[test]
fn a_value_that_would_not_read_back_the_same_is_refused() {
    let desk = Desk::with_job();
    let set = |path: &str, value: Value| desk.edit("j", "runner", Edit::set(path, value));
    refused(set("/audit/x", json!(9_007_199_254_740_993u64)), Code::UnsafeInteger);
    refused(set("/audit/x", json!({"$serde_json::private::RawValue": "{"})), Code::BadInput);
    refused(set("/audit/x/$serde_json::private::RawValue", json!("{")), Code::BadInput);
    refused(set(&"/audit".repeat(101), json!(1)), Code::TooLarge);

    desk.start("j");
    let mut outcome = Outcome::default();
    let file = desk.ledger.attach_bytes(&mut Default::default(), "log", &[0; 20_000]).unwrap();
    outcome.logs.insert("$serde_json::private::RawValue".into(), file);
    refused(desk.act("j", Action::Finish(outcome)), Code::BadInput);
}

#[test]
fn a_small_contract_whose_pointers_would_fill_memory_is_refused() {
    let (desk, inputs) = (Desk::with_job(), json!({"k".repeat(100_000): vec![0; 3_000]}));
    refused(desk.create("wide", json!({"capability": "label", "inputs": inputs})), Code::TooLarge);
    refused(desk.edit("j", "materializer", Edit::set("/inputs", inputs)), Code::TooLarge);
}

#[test]
fn a_change_to_one_section_is_judged_with_the_sections_that_it_leaves_alone() {
    let fields = json!({"/kind": {"owner": "materializer"}, "/spec": {"owner": "materializer"}});
    let pointers = json!({"capability": "/kind", "inputs": "/spec", "needs": "/spec/after"});
    for schema in [Value::Null, json!({"required": ["kind", "spec"]})] {
        let desk = Desk::new();
        desk.set_policy(json!({"fields": fields, "pointers": pointers, "schema": schema})).unwrap();
        desk.declare(json!({"name": "count", "input": {"properties": {"n": {"type": "integer"}}}}));
        let set = |job, path, value: Value| desk.edit(job, "materializer", Edit::set(path, value));

        desk.create("declared", json!({"kind": "count", "spec": {"n": 1}})).unwrap();
        set("declared", "/spec/n", json!(2)).unwrap();
        refused(set("declared", "/spec/n", json!("two")), Code::SchemaViolation);
        refused(set("declared", "/spec/after", json!(7)), Code::SchemaViolation);
        desk.create("labelled", json!({"kind": "label", "spec": {"n": "two"}})).unwrap();
        refused(set("labelled", "/kind", json!("count")), Code::SchemaViolation);
    }
}

#[test]
fn a_change_with_very_many_leaves_is_still_found_by_field() {
    let desk = Desk::with_job();
    desk.edit("j", "runner", Edit::set("/audit/samples", vec![0; 1000])).unwrap();
    let search = |field: &str| desk.ledger.log(&Filter { field: Some(field.into()), ..Filter::default() });
    assert_eq!(search("/audit/samples/999").unwrap().events[0].paths, ["/audit/samples"]);
    assert_eq!(search("/audit/other").unwrap().events, []);
}

#[test]
fn a_runs_jobs_have_the_default_fields_and_its_history_holds_theirs() {
    let desk = Desk::new();
    desk.set_policy(json!({"fields": {"/spec": {"owner": "planner"}}, "approval": {"approvers": ["ben"]}}))
        .unwrap();
    let record = |kind, expected_revision| {
        let (layer, reason, content) = ("dispatcher".into(), "step".into(), json!({}));
        let write = RunWrite {
            run_id: id("r"),
            expected_revision,
            kind,
            state: None,
            layer,
            reason,
            content,
            key: None,
        };
        desk.ledger.commit(Commit::new(&actor("aiko")).with(write))
    };
    let create = || {
        desk.act("r.a.1", Action::Create { contract: json!({"capability": "label"}), run_id: Some(id("r")) })
    };
    refused(create(), Code::UnknownRun);
    record(EventType::RunStarted, Some(0)).unwrap();
    create().unwrap();
    refused(desk.create("r", json!({})), Code::AlreadyExists);
    refused(desk.act("r.a.1", approve(1)), Code::NotApprover);
    desk.lengthen("r.a.1", 200);
    refused(record(EventType::RunDecided, Some(2)), Code::RevisionConflict);
    record(EventType::RunDecided, Some(1)).unwrap();
    desk.create("apart", json!({})).unwrap();

    let history = desk.reopen().ledger.log(&Filter::of(&id("r"))).unwrap().events;
    assert_eq!(history.iter().map(|event| event.position).collect::<Vec<_>>(), Vec::from_iter(3..=205));
}

#[test]
fn rule_13_a_search_by_time_finds_every_event_of_a_tick() {
    let desk = Desk::with_job();
    // The second tick lies across the edge between two of the index's blocks.
    for count in [400, 200, 10] {
        desk.site.move_clock(1);
        desk.commit(counting("j", desk.status("j").contract_revision, count, 1)).unwrap();
    }
    let tick = Some(desk.ledger.job_at(&id("j"), At::Position(500)).unwrap().status.updated_at);
    for id in [None, Some(id("j"))] {
        let found = desk.ledger.log(&Filter { id, since: tick, until: tick, ..Filter::default() }).unwrap();
        assert_eq!(
            Vec::from_iter(found.events.iter().map(|event| event.position)),
            Vec::from_iter(403..=602)
        );
    }
}
